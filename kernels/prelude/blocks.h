/* What the blocks of tiled kernels do alike in C, where a block is one thread, and in CUDA. */

#ifdef OTC_CUDA
#define OTC_EACH(i, count) for (int i = threadIdx.x; i < (count); i += OTC_THREADS)
#define OTC_OTHERS volatile /* what other blocks wrote is not in this one's cache */
OTC_INLINE uint32 otc_most_of_block(uint32 x) { return otc_combine_row<OTC_THREADS>(x, otc_greatest()); }

/* Whether all others of the `count` blocks have come here, with what they wrote. It leaves the counter 0. */
OTC_INLINE int32 otc_is_last(int32 *counter, int32 count) {
  __threadfence();
  __syncthreads();
  uint32 is_last =
      otc_most_of_block(threadIdx.x == 0 && atomicInc((uint32 *)counter, count - 1) == (uint32)count - 1);
  __threadfence();
  return is_last;
}
#else
#define OTC_EACH(i, count) for (int64 i = 0; i < (count); i++)
#define OTC_OTHERS
OTC_INLINE uint32 otc_most_of_block(uint32 x) { return x; }

OTC_INLINE int32 otc_is_last(int32 *counter, int32 count) {
  if (__atomic_add_fetch(counter, 1, __ATOMIC_ACQ_REL) < count) return 0;
  __atomic_store_n(counter, 0, __ATOMIC_RELAXED);
  return 1;
}
#endif

enum otc_storage { OTC_AS_float, OTC_AS_float16, OTC_AS_bfloat16, OTC_AS_int8, OTC_AS_uint8 };
/* Bytes are multiplied four at a time. */
OTC_INLINE int otc_size_of(enum otc_storage type) {
  return type == OTC_AS_float16 || type == OTC_AS_bfloat16 ? 2 : 4;
}

OTC_INLINE float otc_from_storage(uint32 bits, enum otc_storage type) {
  return type == OTC_AS_float     ? otc_from_bits32(bits)
         : type == OTC_AS_float16 ? otc_from_float16(bits)
                                  : otc_from_bfloat16(bits);
}

OTC_INLINE void otc_fill(float *to, int count, float value) { OTC_EACH(i, count) to[i] = value; }
OTC_INLINE void otc_copy(float *to, const float *from, int count) { OTC_EACH(i, count) to[i] = from[i]; }

/* The largest magnitude in a matrix, or NaN. Their bits are in that order. */
OTC_INLINE float otc_largest(const void *matrix, enum otc_storage type, int64 pitch, int rows, int columns) {
  uint32 most = 0;
#ifdef OTC_CUDA
  OTC_EACH(i, rows * columns) {
    const int64 at = i / columns * pitch + i % columns;
#else
  for (int64 row = 0; row < rows; row++)
    for (int64 at = row * pitch; at < row * pitch + columns; at++) {
#endif
    uint32 bits = type == OTC_AS_float ? otc_to_bits32(((const float *)matrix)[at]) & 0x7fffffff
                                       : ((const uint16 *)matrix)[at] & 0x7fff;
    most = otc_max(most, bits);
  }
  return otc_from_storage(otc_most_of_block(most), type);
}

/* ---- Softmax ---- */

/* So far below the maximum, a weight would be denormal. */
#define OTC_NEGLIGIBLE (-87.0f)

/* Of a score less the maximum; 0 for NaN. */
OTC_INLINE float otc_weight_of(float difference) {
  float weight = otc_expf(difference);
  return difference >= OTC_NEGLIGIBLE ? weight : 0;
}

OTC_INLINE int32 otc_has_weight(float score, float top) {
  return !((score < top + OTC_NEGLIGIBLE) | (score == -OTC_INFINITY));
}

/* These merge what `splits` blocks found for their keys, which lies `stride` apart, in a fixed order. */
OTC_INLINE void otc_merge_maxima(float *top, const OTC_OTHERS float *tops, int splits, int64 stride,
                                 int rows) {
  OTC_EACH(r, rows) {
    top[r] = tops[r];
    for (int s = 1; s < splits; s++) top[r] = otc_maximumf(tops[s * stride + r], top[r]);
  }
}

OTC_INLINE void otc_merge_sums(float *sums, const OTC_OTHERS float *parts, int pitch, int columns,
                               const float *top, const OTC_OTHERS float *tops, int splits, int64 stride,
                               int rows) {
#ifdef OTC_CUDA
  OTC_EACH(i, rows * columns) {
    const int r = i / columns, at = r * pitch + i % columns;
    float sum = 0;
#pragma unroll 4
    for (int s = 0; s < splits; s++)
      sum += otc_weight_of(tops[s * stride + r] - top[r]) * parts[s * stride + at];
    sums[at] = sum;
  }
#else
  for (int r = 0; r < rows; r++) {
    otc_fill(sums + r * pitch, columns, 0);
    for (int s = 0; s < splits; s++) {
      const float weight = otc_weight_of(tops[s * stride + r] - top[r]);
      OTC_EACH(c, columns) sums[r * pitch + c] += weight * parts[s * stride + r * pitch + c];
    }
  }
#endif
}
