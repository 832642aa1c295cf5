// CUDA's built-ins, and the GPU-only parts of kernels/prelude/, for a host compiler. It includes no
// system header, because parsing one would take longer than the kernel.
extern "C" {
#include "kernel.h"

#define UNARY(name)                                                                                          \
  float name##f(float);                                                                                      \
  double name(double);
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p)
UNARY(erf) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
float fmodf(float, float), powf(float, float), fmaf(float, float, float);
double fmod(double, double), pow(double, double), fma(double, double, double);
// clang-format on
#undef UNARY

// The linker's bounds of .bss, where the __shared__ variables are and nothing else that matters.
extern __attribute__((visibility("hidden"))) char __bss_start[], _end[];
}

#ifdef __SANITIZE_THREAD__
constexpr bool otc_traced = true;
// With every call inlined, an address in the code stands for one instruction of the kernel.
#define __global__ __attribute__((flatten))
#else
constexpr bool otc_traced = false;
#define __global__
#endif
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx otc_double_thread
#define blockIdx otc_double_block
#define __syncthreads() otc_double_barrier(__LINE__)
#define __shfl_xor_sync(mask, value, lane_xor) otc_shuffle(__LINE__, mask, value, lane_xor)
#define __cluster_barrier_arrive() otc_double_cluster_arrive(__LINE__)
#define __cluster_barrier_wait() otc_double_cluster_wait(__LINE__)
#define __cluster_map_shared_rank otc_double_cluster_map
#define __clusterRelativeBlockRank otc_double_cluster_rank

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

template <typename T> inline T otc_shuffle(int line, unsigned mask, T value, int lane_xor) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = otc_double_shuffle(line, mask, bits, lane_xor);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

inline float otc_from_float16(unsigned short bits) {
  unsigned magnitude = (bits & 0x7fffu) << 13;
  float value = (bits & 0x7c00) == 0x7c00 ? __uint_as_float(magnitude | 0x7f800000u)
                                          : __uint_as_float(magnitude) * 0x1p112f;
  return bits & 0x8000 ? -value : value;
}

inline unsigned short otc_to_float16(float value) {
  if (value != value) return 0x7fff;
  unsigned sign = __float_as_uint(value) >> 16 & 0x8000;
  float magnitude = __builtin_fabsf(value);
  if (magnitude >= 65520.0f) return sign | 0x7c00;
  if (magnitude < 0x1p-14f) return sign | (unsigned)rintf(magnitude * 0x1p24f);
  unsigned bits = __float_as_uint(magnitude) - (112u << 23);
  return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

template <typename T, int N> inline void otc_require_vector(const T *memory) {
  static_assert(N <= 16 && (N & (N - 1)) == 0, "a vector's length is a power of two up to 16");
  constexpr unsigned long alignment = N * sizeof(T) < 16 ? N * sizeof(T) : 16;
  if ((unsigned long)memory % alignment) otc_double_misaligned(memory, alignment);
}

template <typename T, int N> inline void otc_move_vector(T *to, const T *from) {
  constexpr int STEP = !otc_traced ? 1 : N * sizeof(T) < 16 ? N : 16 / sizeof(T);
  for (int i = 0; i < N; i += STEP)
    if constexpr (otc_traced)
      otc_double_move_word(to + i, from + i, STEP * sizeof(T));
    else
      to[i] = from[i];
}

template <typename T, int N> inline void otc_load(T (&to)[N], const T *from) {
  otc_require_vector<T, N>(from);
  otc_move_vector<T, N>(to, from);
}

template <typename T, int N> inline void otc_store(T *to, const T (&from)[N]) {
  otc_require_vector<T, N>(to);
  otc_move_vector<T, N>(to, from);
}

// Threads take turns, so each step is atomic and seen at once.
inline void __threadfence() {}
inline unsigned atomicInc(unsigned *counter, unsigned most) {
  unsigned before = *counter;
  *counter = before >= most ? 0 : before + 1;
  return before;
}

inline int otc_dot_bytes(unsigned u, unsigned s, int sum) {
  unsigned total = sum;
  for (int shift = 0; shift < 32; shift += 8) total += (unsigned char)(u >> shift) * (signed char)(s >> shift);
  return total;
}

inline void otc_let_next_start() {}
inline void otc_prefetch(const void *) {}
#define otc_wait_for_previous otc_double_wait_for_previous
#define otc_shared_memory otc_double_shared_memory
#define otc_end_copy_group otc_double_end_copy_group
template <int PENDING> inline void otc_wait_for_copies() { otc_double_wait_for_copies(PENDING); }

inline void otc_start_copy(void *to, const void *from, int bytes) {
  alignas(16) char read[16] = {};
  otc_require_vector<char, 16>((const char *)from);
  if (bytes == 16) otc_move_vector<long long, 2>((long long *)read, (const long long *)from);
  for (int i = 0; bytes < 16 && i < bytes; i++) read[i] = ((const char *)from)[i];
  otc_double_start_copy(to, read);
}

template <bool TRANSPOSED> inline void otc_load_fragments(unsigned (&to)[4], const unsigned short *row) {
  otc_double_load_fragments(to, row, TRANSPOSED);
}

template <bool BRAIN> inline void otc_mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  otc_double_mma(c, a, b0, b1, BRAIN);
}

template <typename T> constexpr unsigned char otc_kind = OTC_DOUBLE_NUMBER;
template <typename T> constexpr unsigned char otc_kind<T *> = OTC_DOUBLE_WRITABLE;
template <typename T> constexpr unsigned char otc_kind<const T *> = OTC_DOUBLE_READABLE;

template <auto KERNEL> struct otc_entry;
template <typename... T, void (*KERNEL)(T...)> struct otc_entry<KERNEL> {
  static constexpr int count = sizeof...(T);
  static constexpr unsigned char kinds[] = {otc_kind<T>..., OTC_DOUBLE_NUMBER};
  template <int... I> static void call(void *const *arguments) { KERNEL((T)arguments[I]...); }
  template <int N = count> static constexpr auto run = call<__integer_pack(N)...>;
};

#define OTC_DOUBLE_KERNEL(name, ...)                                                                         \
  extern "C" OTC_DOUBLE_EXPORT const otc_double_kernel otc_double_kernel_##name = {otc_entry<name>::run<>,   \
                                                                                   otc_entry<name>::count,   \
                                                                                   otc_entry<name>::kinds,   \
                                                                                   __VA_ARGS__,              \
                                                                                   otc_traced,               \
                                                                                   __bss_start,              \
                                                                                   _end};
