/* Copies into shared memory, matrix products and the steps of a softmax, for the CUDA kernels that are tiled.
 * All OTC_THREADS of a block make each call. */

/* ---- Instructions that only a GPU has ---- */
#ifdef __CUDA_ARCH__

OTC_INLINE char *otc_shared_memory() {
  extern __shared__ __align__(128) char otc_tiles[];
  return otc_tiles;
}

OTC_INLINE void otc_prefetch(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

/* Of 16 bytes, the first `bytes` come from memory and the others are 0. They are there only after the wait.
 */
OTC_INLINE void otc_start_copy(void *to, const void *from, int bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"((uint32)__cvta_generic_to_shared(to)),
               "l"(__cvta_generic_to_global(from)), "r"(bytes)
               : "memory");
#else
  if (bytes == 16) return (void)(*(uint4 *)to = *(const uint4 *)from);
  for (int i = 0; i < 16; i++) ((uint8 *)to)[i] = i < bytes ? ((const uint8 *)from)[i] : 0;
#endif
}

OTC_INLINE void otc_end_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* For all but this thread's latest groups. */
template <int PENDING> OTC_INLINE void otc_wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

/* Four 8x8 matrices of 16-bit elements. Lane 8 * m + r points to row r of matrix m. */
template <bool TRANSPOSED> OTC_INLINE void otc_load_fragments(uint32 (&to)[4], const uint16 *row) {
  const uint32 address = (uint32)__cvta_generic_to_shared(row);
  if constexpr (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}

/* Adds the products of four unsigned and four signed bytes. */
OTC_INLINE int32 otc_dot_bytes(uint32 u, uint32 s, int32 sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(u), "r"(s));
  return sum;
}

/* 16x8 sums of 16 terms, spread over a warp. */
template <bool BRAIN> OTC_INLINE void otc_mma(float (&c)[4], const uint32 (&a)[4], uint32 b0, uint32 b1) {
#define OTC_MMA(type)                                                                                        \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                 \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (BRAIN)
    OTC_MMA("bf16");
  else
    OTC_MMA("f16");
}

#endif

/* ---- Copies ---- */

template <otc_storage TYPE, typename T> OTC_INLINE float otc_widened(T element) {
  if constexpr (TYPE == OTC_AS_float)
    return element;
  else
    return otc_from_storage(element, TYPE);
}

/* Starts to fill ROWS by COLUMNS, with zeros beyond the matrix. */
template <int ROWS, int COLUMNS, int PITCH, bool ALIGNED, typename T, typename I>
OTC_INLINE void otc_copy_tile(T *tile, const T *from, I stride, int rows, int columns) {
  constexpr int VECTOR = ALIGNED ? 16 / sizeof(T) : 1, ACROSS = COLUMNS / VECTOR;
#pragma unroll 4
  OTC_EACH(i, ROWS * ACROSS) {
    const int row = i / ACROSS, column = i % ACROSS * VECTOR,
              count = row < rows ? otc_min(otc_max(columns - column, 0), VECTOR) : 0;
    if constexpr (ALIGNED)
      otc_start_copy(tile + row * PITCH + column, count ? from + row * stride + column : from,
                     count * sizeof(T));
    else
      tile[row * PITCH + column] = count ? from[row * stride + column] : T();
  }
}

/* Asks the L2 cache for the first bytes of each row. */
template <typename T, typename I>
OTC_INLINE void otc_prefetch_rows(const T *from, I stride, int rows, I length) {
  constexpr int LINE = 128 / sizeof(T), MOST_LINES = 1024;
  const int lines = otc_min((length + LINE - 1) / LINE, (I)(MOST_LINES / rows));
  OTC_EACH(i, rows * lines) otc_prefetch(from + i / lines * stride + i % lines * LINE);
}

template <typename Code, typename Scale, typename I>
OTC_INLINE void otc_prefetch_packed(const Code *codes, const Scale *, const void *, int columns, I bytes) {
  otc_prefetch_rows(codes, bytes, columns, bytes);
}

/* ---- c[row][column] += a[row][term] * b[term][column] ---- */

/* A warp takes a column or two of b, whose terms are contiguous in global memory. */
template <int ROWS, otc_storage TYPE, bool ALIGNED, typename T, typename I>
OTC_INLINE void otc_dot_columns(float *c, int c_pitch, const float *a, int a_pitch, const T *b, I stride,
                                int columns, int terms, bool accumulates) {
  constexpr int VECTOR = ALIGNED ? 16 / sizeof(T) : 1, EACH = ROWS > 1 ? 2 : 1;
  const int lane = threadIdx.x % 32, whole = terms - terms % VECTOR;
  for (int first = threadIdx.x / 32 * EACH; first < columns; first += OTC_THREADS / 32 * EACH) {
    float sums[EACH][ROWS] = {};
    const T *column[EACH];
    for (int n = 0; n < EACH; n++) column[n] = b + otc_min(first + n, columns - 1) * stride;
#pragma unroll(ROWS > 2 ? 2 : 4)
    for (int term = lane * VECTOR; term < whole; term += 32 * VECTOR) {
      T weights[EACH][VECTOR];
      for (int n = 0; n < EACH; n++) otc_load(weights[n], column[n] + term);
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        float x[VECTOR];
        otc_load(x, a + r * a_pitch + term);
#pragma unroll
        for (int i = 0; i < EACH * VECTOR; i++)
          sums[i / VECTOR][r] =
              fmaf(x[i % VECTOR], otc_widened<TYPE>(weights[i / VECTOR][i % VECTOR]), sums[i / VECTOR][r]);
      }
    }
#pragma unroll
    for (int i = 0; i < EACH * ROWS; i++) {
      const int n = i / ROWS, r = i % ROWS;
      if (whole + lane < terms)
        sums[n][r] =
            fmaf(a[r * a_pitch + whole + lane], otc_widened<TYPE>(column[n][whole + lane]), sums[n][r]);
      const float sum = otc_combine_lanes<1, 32>(sums[n][r], otc_sum());
      float *to = c + r * c_pitch + first + n;
      if (lane == 0 && first + n < columns) *to = accumulates ? *to + sum : sum;
    }
  }
}

/* The same for quantised columns of DEPTH terms. A lane takes a word of codes at a time, which is within one
 * block. */
template <int ROWS, int64 DEPTH, int64 BLOCK, int BITS, int ZERO, bool HAS_ZEROS, otc_storage CODE_TYPE,
          otc_storage SCALE_TYPE, typename Code, typename Scale>
OTC_INLINE void otc_dot_packed(float *c, int c_pitch, const float *a, int a_pitch, const Code *codes,
                               const Scale *scales, const void *zeros, int first_term, int columns, int terms,
                               bool accumulates) {
  constexpr int CODES = 32 / BITS, EACH = ROWS > 1 ? 2 : 1;
  const int lane = threadIdx.x % 32;
  for (int first = threadIdx.x / 32 * EACH; first < columns; first += OTC_THREADS / 32 * EACH) {
    float sums[EACH][ROWS] = {};
#pragma unroll(ROWS > 2 ? 1 : 4)
    for (int term = lane * CODES; term < terms; term += 32 * CODES) {
      float weights[EACH][CODES];
#pragma unroll
      for (int n = 0; n < EACH; n++) {
        const int64 column = otc_min(first + n, columns - 1),
                    block = column * (DEPTH / BLOCK) + (uint32)(first_term + term) / BLOCK;
        const uint32 word =
            ((const uint32 *)codes)[column * (DEPTH / CODES) + (uint32)(first_term + term) / CODES];
        const float scale = otc_widened<SCALE_TYPE>(scales[block]),
                    zero = HAS_ZEROS ? ((const Code *)zeros)[block] : ZERO;
#pragma unroll
        for (int k = 0; k < CODES; k++)
          weights[n][k] = ((float)(Code)(word >> k * BITS & ((1 << BITS) - 1)) - zero) * scale;
      }
#pragma unroll
      for (int i = 0; i < ROWS * CODES / 4; i++) {
        const int r = i / (CODES / 4), k = i % (CODES / 4) * 4;
        float x[4];
        otc_load(x, a + r * a_pitch + term + k);
#pragma unroll
        for (int j = 0; j < EACH * 4; j++)
          sums[j / 4][r] = fmaf(x[j % 4], weights[j / 4][k + j % 4], sums[j / 4][r]);
      }
    }
#pragma unroll
    for (int i = 0; i < EACH * ROWS; i++) {
      const float sum = otc_combine_lanes<1, 32>(sums[i / ROWS][i % ROWS], otc_sum());
      float *to = c + i % ROWS * c_pitch + first + i / ROWS;
      if (lane == 0 && first + i / ROWS < columns) *to = accumulates ? *to + sum : sum;
    }
  }
}

/* The next two keep sums in registers. Their operands are tiles in shared memory, of whole multiples of 16.
 * With BY_TERMS, b lies as [column][term]. */

/* Threads stand in a grid of 16 columns, and each takes the elements that are whole grids from its own. */
template <int ROWS, int COLUMNS, typename Sum = float> struct otc_thread_tiles {
  static constexpr int DOWN = OTC_THREADS / 16, TALL = ROWS / DOWN, WIDE = COLUMNS / 16;
  Sum sums[TALL][WIDE] = {};

  /* Bytes lie by terms. */
  template <int TERMS, int A_PITCH, int B_PITCH, bool IS_A_SIGNED>
  OTC_INLINE void multiply_bytes(const uint8 *a, const uint8 *b) {
    for (int term = 0; term < TERMS; term += 16) {
      uint32 x[TALL][4], y[4];
#pragma unroll
      for (int r = 0; r < TALL; r++) otc_load(x[r], (const uint32 *)(a + r * DOWN * A_PITCH + term));
#pragma unroll
      for (int n = 0; n < WIDE; n++) {
        otc_load(y, (const uint32 *)(b + n * 16 * B_PITCH + term));
#pragma unroll
        for (int i = 0; i < 4 * TALL; i++)
          sums[i / 4][n] = IS_A_SIGNED ? otc_dot_bytes(y[i % 4], x[i / 4][i % 4], sums[i / 4][n])
                                       : otc_dot_bytes(x[i / 4][i % 4], y[i % 4], sums[i / 4][n]);
      }
    }
  }

  template <int TERMS, int A_PITCH, int B_PITCH, bool BY_TERMS, otc_storage A_TYPE, otc_storage B_TYPE,
            typename A, typename B>
  OTC_INLINE void multiply(const A *a, const B *b) {
    a += threadIdx.x / 16 * A_PITCH;
    b += threadIdx.x % 16 * (BY_TERMS ? B_PITCH : 1);
    if constexpr (sizeof(A) == 1)
      multiply_bytes<TERMS, A_PITCH, B_PITCH, A_TYPE == OTC_AS_int8>((const uint8 *)a, (const uint8 *)b);
    else
      multiply_floats<TERMS, A_PITCH, B_PITCH, BY_TERMS, A_TYPE, B_TYPE>(a, b);
  }

  template <int TERMS, int A_PITCH, int B_PITCH, bool BY_TERMS, otc_storage A_TYPE, otc_storage B_TYPE,
            typename A, typename B>
  OTC_INLINE void multiply_floats(const A *a, const B *b) {
#pragma unroll 2
    for (int term = 0; term < TERMS; term += 4) {
      A x[TALL][4];
#pragma unroll
      for (int r = 0; r < TALL; r++) otc_load(x[r], a + r * DOWN * A_PITCH + term);
#pragma unroll
      for (int n = 0; n < WIDE; n++) {
        B y[4];
        if constexpr (BY_TERMS) otc_load(y, b + n * 16 * B_PITCH + term);
#pragma unroll
        for (int k = 0; k < 4; k++) {
          if constexpr (!BY_TERMS) y[k] = b[(term + k) * B_PITCH + n * 16];
#pragma unroll
          for (int r = 0; r < TALL; r++)
            sums[r][n] = fmaf(otc_widened<A_TYPE>(x[r][k]), otc_widened<B_TYPE>(y[k]), sums[r][n]);
        }
      }
    }
  }

  template <typename F> OTC_INLINE void visit(F f) {
#pragma unroll
    for (int i = 0; i < TALL * WIDE; i++)
      f(threadIdx.x / 16 + i / WIDE * DOWN, threadIdx.x % 16 + i % WIDE * 16, sums[i / WIDE][i % WIDE]);
  }
};

/* Warps stand in a grid, and each takes TALL by WIDE squares of 16. Those beyond the grid are idle. */
template <int ROWS, int COLUMNS> struct otc_tensor_tiles {
  static constexpr __device__ int share(int squares, int most) {
    return squares % most ? share(squares, most - 1) : most;
  }
  static constexpr int DOWN = share(ROWS / 16, 4), ACROSS = share(COLUMNS / 16, OTC_THREADS / 32 / DOWN);
  static constexpr int TALL = ROWS / 16 / DOWN, WIDE = COLUMNS / 16 / ACROSS;
  float sums[TALL][2 * WIDE][4] = {};

  OTC_INLINE bool is_idle() { return threadIdx.x / 32 >= DOWN * ACROSS; }
  OTC_INLINE int first_row() { return threadIdx.x / 32 / ACROSS * TALL * 16; }
  OTC_INLINE int first_column() { return threadIdx.x / 32 % ACROSS * WIDE * 16; }

  template <int TERMS, int A_PITCH, int B_PITCH, bool BY_TERMS, otc_storage A_TYPE, otc_storage B_TYPE>
  OTC_INLINE void multiply(const uint16 *a, const uint16 *b) {
    if (is_idle()) return;
    const int lane = threadIdx.x % 32;
    a += (first_row() + lane % 16) * A_PITCH + lane / 16 * 8;
    b += BY_TERMS ? (first_column() + lane % 8 + lane / 16 * 8) * B_PITCH + lane / 8 % 2 * 8
                  : lane % 16 * B_PITCH + first_column() + lane / 16 * 8;
#pragma unroll 4
    for (int term = 0; term < TERMS; term += 16) {
      uint32 x[TALL][4], y[4];
#pragma unroll
      for (int r = 0; r < TALL; r++) otc_load_fragments<false>(x[r], a + 16 * r * A_PITCH + term);
#pragma unroll
      for (int n = 0; n < WIDE; n++) {
        otc_load_fragments<!BY_TERMS>(y, b + (BY_TERMS ? 16 * n * B_PITCH + term : term * B_PITCH + 16 * n));
#pragma unroll
        for (int i = 0; i < 2 * TALL; i++)
          otc_mma<A_TYPE == OTC_AS_bfloat16>(sums[i / 2][2 * n + i % 2], x[i / 2], y[i % 2 * 2],
                                             y[i % 2 * 2 + 1]);
      }
    }
  }

  template <typename F> OTC_INLINE void visit(F f) {
    if (is_idle()) return;
    const int row = first_row() + threadIdx.x % 32 / 4, column = first_column() + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < TALL * 2 * WIDE * 4; i++) {
      const int r = i / 4 / (2 * WIDE), n = i / 4 % (2 * WIDE);
      f(row + 16 * r + i % 4 / 2 * 8, column + 8 * n + i % 2, sums[r][n][i % 4]);
    }
  }
};

template <typename Sum, typename Tiles> OTC_INLINE void otc_store_sums(Sum *c, int pitch, Tiles &tiles) {
  tiles.visit([&](int row, int column, Sum &sum) { c[row * pitch + column] = sum; });
}

template <typename Tiles> OTC_INLINE void otc_scale_sums(Tiles &tiles, const float *factors) {
  tiles.visit([&](int row, int, float &sum) { sum *= factors[row]; });
}

/* ---- Softmax, a run of keys at a time ---- */

/* Turns scores into weights against each row's new maximum, and adds those to `sum`. `keep` gets the factors
 * that bring earlier results to that maximum. A row that has met NaN or infinity has only zeros from then on.
 */
template <int ROWS, int KEYS, otc_storage TYPE, typename T>
OTC_INLINE void otc_softmax_run(T *weights, int weights_pitch, const float *scores, int scores_pitch,
                                int rows, int keys, float *top, float *keep, float *sum) {
  constexpr int LANES = ROWS <= OTC_THREADS / 16 ? 16 : ROWS <= OTC_THREADS / 8 ? 8 : 4, EACH = KEYS / LANES;
  const int row = threadIdx.x / LANES, lane = threadIdx.x % LANES;
  if (row >= ROWS) return;
  float x[EACH], before = top[row], most = before, total = 0;
#pragma unroll
  for (int i = 0; i < EACH; i++) {
    x[i] =
        row < rows && lane + i * LANES < keys ? scores[row * scores_pitch + lane + i * LANES] : -OTC_INFINITY;
    most = otc_maximumf(x[i], most);
  }
  most = otc_combine_lanes<1, LANES>(most, otc_greatest());
#pragma unroll
  for (int i = 0; i < EACH; i++) {
    const float weight = otc_weight_of(x[i] - most);
    const T stored = TYPE == OTC_AS_float     ? (T)weight
                     : TYPE == OTC_AS_float16 ? (T)otc_to_float16(weight)
                                              : (T)otc_to_bfloat16(weight);
    weights[row * weights_pitch + lane + i * LANES] = stored;
    total += otc_widened<TYPE>(stored);
  }
  total = otc_combine_lanes<1, LANES>(total, otc_sum());
  if (lane) return;
  keep[row] = otc_weight_of(before - most);
  sum[row] = sum[row] * keep[row] + total;
  top[row] = most;
}
