/* Accesses that compilers do not vectorise well by themselves. */

/* One float, read together with its neighbour. */
typedef uint64 otc_pair __attribute__((aligned(4), may_alias));
OTC_INLINE float otc_first_of_pair(const float *at) { return otc_real((uint32) * (const otc_pair *)at); }
OTC_INLINE float otc_second_of_pair(const float *at) {
  return otc_real((uint32)(*(const otc_pair *)(at - 1) >> 32));
}

/* ---- Transposing 32-bit elements in registers ---- */

// clang-format off
#if defined(__AVX512F__)
#define OTC_SIDE 16
#define OTC_ZIP(n) n, n + 16, n + 1, n + 17, n + 2, n + 18, n + 3, n + 19, n + 4, n + 20, n + 5, n + 21, n + 6, n + 22, n + 7, n + 23
#elif defined(__AVX2__)
#define OTC_SIDE 8
#define OTC_ZIP(n) n, n + 8, n + 1, n + 9, n + 2, n + 10, n + 3, n + 11
#else
#define OTC_SIDE 4
#define OTC_ZIP(n) n, n + 4, n + 1, n + 5
#endif
// clang-format on

typedef uint32 otc_element __attribute__((may_alias));
typedef uint32 otc_register __attribute__((vector_size(4 * OTC_SIDE), aligned(4), may_alias));

#ifdef __clang__
#define otc_shuffle __builtin_shufflevector
#else
#define otc_shuffle(a, b, ...) __builtin_shuffle(a, b, (otc_register){__VA_ARGS__})
#endif
#define otc_zip(a, b, first) otc_shuffle(a, b, OTC_ZIP(first))

#if OTC_SIDE == 8

#define otc_zip_halves(a, b, n) otc_shuffle(a, b, n, n + 8, n + 1, n + 9, n + 4, n + 12, n + 5, n + 13)

OTC_INLINE otc_register otc_load_two_halves(const otc_element *low, const otc_element *high) {
  typedef uint32 half __attribute__((vector_size(16), aligned(4), may_alias));
  otc_register x;
  __asm__("vmovups %1, %x0\n\tvinsertf128 $1, %2, %0, %0"
          : "=&x"(x)
          : "m"(*(const half *)low), "m"(*(const half *)high));
  return x;
}

/* Shuffles across a register's halves are slow, so the loads do that, and leave squares of four. */
OTC_INLINE void otc_transpose_square(otc_element *to, int64 pitch, const otc_element *from, int64 stride) {
#pragma GCC unroll 2
  for (int side = 0; side < 2; side++, from += 4, to += 4 * pitch) {
    otc_register rows[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) rows[i] = otc_load_two_halves(from + i * stride, from + (i + 4) * stride);
    const otc_register a = otc_zip_halves(rows[0], rows[2], 0), b = otc_zip_halves(rows[0], rows[2], 2),
                       c = otc_zip_halves(rows[1], rows[3], 0), d = otc_zip_halves(rows[1], rows[3], 2);
    *(otc_register *)to = otc_zip_halves(a, c, 0);
    *(otc_register *)(to + pitch) = otc_zip_halves(a, c, 2);
    *(otc_register *)(to + 2 * pitch) = otc_zip_halves(b, d, 0);
    *(otc_register *)(to + 3 * pitch) = otc_zip_halves(b, d, 2);
  }
}

#else

/* Each round of interleaving rotates the bits of (row, column) by one. */
OTC_INLINE void otc_transpose_square(otc_element *to, int64 pitch, const otc_element *from, int64 stride) {
  otc_register rows[OTC_SIDE], zipped[OTC_SIDE];
#pragma GCC unroll 16
  for (int i = 0; i < OTC_SIDE; i++) rows[i] = *(const otc_register *)(from + i * stride);
#pragma GCC unroll 4
  for (int round = 1; round < OTC_SIDE; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < OTC_SIDE / 2; i++) {
      zipped[2 * i] = otc_zip(rows[i], rows[i + OTC_SIDE / 2], 0);
      zipped[2 * i + 1] = otc_zip(rows[i], rows[i + OTC_SIDE / 2], OTC_SIDE / 2);
    }
#pragma GCC unroll 16
    for (int i = 0; i < OTC_SIDE; i++) rows[i] = zipped[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < OTC_SIDE; i++) *(otc_register *)(to + i * pitch) = rows[i];
}

#endif

/* tile[column][row] = from[row][column]. The last squares overlap those before them. */
OTC_INLINE void otc_stage(void *tile, int64 pitch, const void *source, int64 stride, int64 rows,
                          int64 columns) {
  otc_element *to = tile;
  const otc_element *from = source;
  if (rows < OTC_SIDE || columns < OTC_SIDE) {
    for (int64 row = 0; row < rows; row++)
      for (int64 column = 0; column < columns; column++)
        to[column * pitch + row] = from[row * stride + column];
    return;
  }
  for (int64 r = 0; r < rows; r += OTC_SIDE)
    for (int64 c = 0; c < columns; c += OTC_SIDE) {
      int64 row = r + OTC_SIDE > rows ? rows - OTC_SIDE : r,
            column = c + OTC_SIDE > columns ? columns - OTC_SIDE : c;
      otc_transpose_square(to + column * pitch + row, pitch, from + row * stride + column, stride);
    }
}

/* ---- Transposing bytes, in squares of 16 ---- */

typedef uint8 otc_bytes __attribute__((vector_size(16), aligned(1), may_alias));
#define OTC_ZIP_BYTES(n)                                                                                     \
  n, n + 16, n + 1, n + 17, n + 2, n + 18, n + 3, n + 19, n + 4, n + 20, n + 5, n + 21, n + 6, n + 22,       \
      n + 7, n + 23
#ifdef __clang__
#define otc_zip_bytes(a, b, first) __builtin_shufflevector(a, b, OTC_ZIP_BYTES(first))
#else
#define otc_zip_bytes(a, b, first) __builtin_shuffle(a, b, (otc_bytes){OTC_ZIP_BYTES(first)})
#endif

/* As otc_stage. */
OTC_INLINE void otc_stage_bytes(void *tile, int64 pitch, const void *source, int64 stride, int64 rows,
                                int64 columns) {
  uint8 *to = tile;
  const uint8 *from = source;
  if (rows < 16 || columns < 16) {
    for (int64 row = 0; row < rows; row++)
      for (int64 column = 0; column < columns; column++)
        to[column * pitch + row] = from[row * stride + column];
    return;
  }
  for (int64 r = 0; r < rows; r += 16)
    for (int64 c = 0; c < columns; c += 16) {
      const int64 row = r + 16 > rows ? rows - 16 : r, column = c + 16 > columns ? columns - 16 : c;
      otc_bytes lines[16], zipped[16];
#pragma GCC unroll 16
      for (int i = 0; i < 16; i++) lines[i] = *(const otc_bytes *)(from + (row + i) * stride + column);
#pragma GCC unroll 4
      for (int round = 0; round < 4; round++) {
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) {
          zipped[2 * i] = otc_zip_bytes(lines[i], lines[i + 8], 0);
          zipped[2 * i + 1] = otc_zip_bytes(lines[i], lines[i + 8], 8);
        }
#pragma GCC unroll 16
        for (int i = 0; i < 16; i++) lines[i] = zipped[i];
      }
#pragma GCC unroll 16
      for (int i = 0; i < 16; i++) *(otc_bytes *)(to + (column + i) * pitch + row) = lines[i];
    }
}

/* ---- Stores that pass the caches by, and so need not read the line first. The device fences them. ---- */

typedef float otc_floats __attribute__((vector_size(4 * OTC_SIDE), may_alias));

#if defined(__clang__)
#define otc_stream_register(to, value) __builtin_nontemporal_store(value, to)
#elif defined(__AVX512F__)
#define otc_stream_register(to, value) __builtin_ia32_movntps512((float *)(to), value)
#elif defined(__AVX2__)
#define otc_stream_register(to, value) __builtin_ia32_movntps256((float *)(to), value)
#else
#define otc_stream_register(to, value) (*(to) = (value))
#endif

/* Both are whole cache lines. */
OTC_INLINE void otc_stream(void *to, const void *from, int bytes) {
#pragma GCC unroll 16
  for (int i = 0; i < bytes / (int)sizeof(otc_floats); i++)
    otc_stream_register((otc_floats *)to + i, ((const otc_floats *)from)[i]);
}

/* Sixteen bools. */
OTC_INLINE void otc_widen_strip(int32 *to, const uint8 *from) {
  uint8 bytes __attribute__((vector_size(16)));
  __builtin_memcpy(&bytes, from, sizeof bytes);
  typedef int32 words __attribute__((vector_size(64)));
#if defined(__AVX512F__) && !defined(__clang__)
  /* GCC 12 would convert them one by one. */
  typedef char chars __attribute__((vector_size(16)));
  words wide = __builtin_ia32_pmovzxbd512_mask((chars)bytes, (words){0}, 0xffff);
#else
  words wide = __builtin_convertvector(bytes, words);
#endif
  __builtin_memcpy(to, &wide, sizeof wide);
}
