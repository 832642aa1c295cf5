/* What every CUDA kernel starts with. It includes nothing, so NVRTC needs no headers at run time. */

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
/* Bits only: arithmetic on them goes through float. */
typedef uint16 float16;
typedef uint16 bfloat16;

#define OTC_CUDA
#define OTC_INLINE __device__ __forceinline__
#define OTC_CALLED OTC_INLINE /* a call would spill registers */
#define OTC_INFINITY __uint_as_float(0x7f800000u)
#define OTC_NAN __uint_as_float(0x7fc00000u)

/* ---- Instructions that only a GPU has. The rest of this file is plain C++ over CUDA's built-ins. ---- */
#ifdef __CUDA_ARCH__

OTC_INLINE float otc_from_float16(float16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

OTC_INLINE float16 otc_to_float16(float value) {
  float16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

/* Programmatic dependent launch. Before the wait, a kernel may touch no memory that another kernel does.
 * ptxas moves ld.global.nc across it, so such a kernel has no __restrict__ pointers. */
OTC_INLINE void otc_let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

OTC_INLINE void otc_wait_for_previous() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <int BYTES> struct otc_word { typedef uint4 type; };
template <> struct otc_word<8> { typedef uint2 type; };
template <> struct otc_word<4> { typedef uint32 type; };
template <> struct otc_word<2> { typedef uint16 type; };
template <> struct otc_word<1> { typedef uint8 type; };

/* N is a power of two, and the pointer is aligned to the array's size or to 16 bytes, whichever is less. */
template <typename T, int N> OTC_INLINE void otc_load(T (&to)[N], const T *from) {
  typedef typename otc_word<sizeof to>::type word;
#pragma unroll
  for (unsigned i = 0; i < sizeof to / sizeof(word); i++) {
    word bits = ((const word *)from)[i];
    memcpy((word *)to + i, &bits, sizeof bits);
  }
}

template <typename T, int N> OTC_INLINE void otc_store(T *to, const T (&from)[N]) {
  typedef typename otc_word<sizeof from>::type word;
#pragma unroll
  for (unsigned i = 0; i < sizeof from / sizeof(word); i++) {
    word bits;
    memcpy(&bits, (const char *)from + i * sizeof bits, sizeof bits);
    ((word *)to)[i] = bits;
  }
}

#endif

/* ---- Numbers ---- */

OTC_INLINE float otc_from_bfloat16(bfloat16 bits) { return __uint_as_float((uint32)bits << 16); }

OTC_INLINE bfloat16 otc_to_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
  bfloat16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  uint32 bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bfloat16)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
}

// clang-format off
#define OTC_UNARY_MATH(X)                                                                                    \
  X(fabs) X(floor) X(ceil) X(rint) X(sqrt) X(exp) X(expm1) X(log) X(log1p) X(erf) X(sin) X(cos) X(tan)       \
  X(asin) X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh)
#define OTC_UNARY(name)                                                                                      \
  OTC_INLINE float otc_##name##f(float x) { return name##f(x); }                                             \
  OTC_INLINE double otc_##name(double x) { return name(x); }
#define OTC_BINARY(name, single, twice)                                                                      \
  OTC_INLINE float otc_##name##f(float a, float b) { return single; }                                        \
  OTC_INLINE double otc_##name(double a, double b) { return twice; }
OTC_UNARY_MATH(OTC_UNARY)
OTC_BINARY(fmod, fmodf(a, b), fmod(a, b))
OTC_BINARY(pow, powf(a, b), pow(a, b))
/* Unlike fmin and fmax, these pass a NaN on. */
OTC_BINARY(minimum, a < b || a != a ? a : b, a < b || a != a ? a : b)
OTC_BINARY(maximum, a > b || a != a ? a : b, a > b || a != a ? a : b)
// clang-format on

/* An index read from data. A negative one counts from the end; one out of range sets *fault and gives 0. */
OTC_INLINE int64 otc_checked(int64 index, int64 extent, int32 *fault) {
  if (index < 0) index += extent;
  if ((uint64)index < (uint64)extent) return index;
  *fault = 1;
  return 0;
}

/* ---- Combining a value across threads. Every thread of the block calls, and every one gets a result. ----
 */

/* Integers wrap. */
struct otc_sum {
  OTC_INLINE float operator()(float a, float b) const { return a + b; }
  OTC_INLINE double operator()(double a, double b) const { return a + b; }
  template <typename T> OTC_INLINE T operator()(T a, T b) const { return (T)((uint64)a + (uint64)b); }
};

struct otc_product {
  OTC_INLINE float operator()(float a, float b) const { return a * b; }
  OTC_INLINE double operator()(double a, double b) const { return a * b; }
  template <typename T> OTC_INLINE T operator()(T a, T b) const { return (T)((uint64)a * (uint64)b); }
};

struct otc_least {
  template <typename T> OTC_INLINE T operator()(T a, T b) const { return a < b || a != a ? a : b; }
};

struct otc_greatest {
  template <typename T> OTC_INLINE T operator()(T a, T b) const { return a > b || a != a ? a : b; }
};

/* Over the lanes that are a multiple of STRIDE apart, within each aligned group of SPAN lanes. */
template <int STRIDE, int SPAN, typename T, typename Op> OTC_INLINE T otc_combine_lanes(T value, Op op) {
#pragma unroll
  for (int step = SPAN / 2; step >= STRIDE; step /= 2)
    value = op(value, (T)__shfl_xor_sync(0xffffffffu, value, step));
  return value;
}

/* Over the threads with equal threadIdx.x % COLUMNS, in a block of THREADS. */
template <int COLUMNS, int THREADS, typename T, typename Op> OTC_INLINE T otc_combine_column(T value, Op op) {
  static_assert(THREADS % 32 == 0 && COLUMNS <= THREADS, "a block is whole warps and covers its columns");
  /* If columns tile a warp, shuffles leave one partial result per warp and column; else each thread has one.
   */
  constexpr bool TILED = 32 % COLUMNS == 0;
  constexpr int GROUP = TILED ? 32 : COLUMNS;
  if constexpr (TILED) value = otc_combine_lanes<COLUMNS, 32>(value, op);
  if constexpr (THREADS > GROUP) {
    constexpr int PARTIALS = TILED ? THREADS / 32 * COLUMNS : THREADS;
    /* As many lanes as divide the partial results evenly read them side by side. */
    constexpr int SPAN = !TILED ? COLUMNS : PARTIALS % 32 == 0 ? 32 : PARTIALS & -PARTIALS;
    __shared__ T partials[PARTIALS];
    const int thread = threadIdx.x;
    if (thread % GROUP < COLUMNS) partials[thread / GROUP * COLUMNS + thread % GROUP] = value;
    __syncthreads(); /* all are written */
    value = partials[thread % SPAN];
#pragma unroll 8
    for (int first = SPAN; first < PARTIALS; first += SPAN)
      if (PARTIALS % SPAN == 0 || first + thread % SPAN < PARTIALS)
        value = op(value, partials[first + thread % SPAN]);
    __syncthreads(); /* all are read, so the next call may write */
    value = otc_combine_lanes<COLUMNS, SPAN>(value, op);
  }
  return value;
}

/* Over each aligned group of THREADS lanes or, if THREADS is more than a warp, over the block. */
template <int THREADS, typename T, typename Op> OTC_INLINE T otc_combine_row(T value, Op op) {
  static_assert(THREADS > 32 || 32 % THREADS == 0, "rows tile a warp");
  if constexpr (THREADS <= 32)
    return otc_combine_lanes<1, THREADS>(value, op);
  else
    return otc_combine_column<1, THREADS>(value, op);
}

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
/* Over a cluster of BLOCKS blocks of THREADS. Every thread gets the same bits. Each block sends its partial
 * result to all, and then reads only its own shared memory, so any block may exit after the call. */
template <int BLOCKS, int THREADS, typename T, typename Op> OTC_INLINE T otc_combine_cluster(T value, Op op) {
  static_assert(THREADS % 32 == 0 && BLOCKS <= 8, "a portable cluster is up to 8 blocks of whole warps");
  __shared__ T partials[BLOCKS];
  __cluster_barrier_arrive(); /* early, so that the block's own combine hides the wait */
  value = otc_combine_row<THREADS>(value, op);
  __cluster_barrier_wait(); /* all blocks have started, and have read what the last call sent */
  if (threadIdx.x == 0) {
#pragma unroll
    for (int rank = 0; rank < BLOCKS; rank++)
      *(T *)__cluster_map_shared_rank(&partials[__clusterRelativeBlockRank()], rank) = value;
  }
  __cluster_barrier_arrive();
  __cluster_barrier_wait(); /* all are written */
  value = partials[0];
#pragma unroll
  for (int rank = 1; rank < BLOCKS; rank++) value = op(value, partials[rank]);
  return value;
}
#endif
