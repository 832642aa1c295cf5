/* Types, conversions and the simplest math for C kernels. It includes no header, so that kernels compile
 * quickly. For the same reason a kernel gets other math only if it calls it (kernels/emit/cpu_math.c).
 *
 * Those functions have no branches, so that loops over them vectorise, and are within 3 ulp. Their
 * polynomials are minimax fits on the interval that each comment gives. */

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef uint16 float16;
typedef uint16 bfloat16;

#define OTC_INLINE static inline __attribute__((always_inline))
#define OTC_CALLED static __attribute__((noinline, unused))
#define OTC_INFINITY __builtin_inff()
#define OTC_NAN __builtin_nanf("")

/* Kernels are compiled without contraction, so only these fuse. */
#if defined(__FP_FAST_FMA) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define OTC_HAS_FMA
#define otc_fmaf __builtin_fmaf
#define otc_fma __builtin_fma
#else
#define otc_fmaf(a, b, c) ((a) * (b) + (c))
#define otc_fma otc_fmaf
#endif

OTC_INLINE int64 otc_checked(int64 index, int64 extent, int32 *fault) {
  int64 position = index + (index < 0 ? extent : 0);
  int64 inside = -(int64)((uint64)position < (uint64)extent);
  *fault |= (int32)inside + 1;
  return position & inside; /* a branch here would keep the reading loop from vectorising */
}

/* For a loop that checks each element, where the branch costs less than the masks. */
OTC_INLINE int64 otc_checked_by_branch(int64 index, int64 extent, int32 *fault) {
  int64 position = index + (index < 0 ? extent : 0);
  if (__builtin_expect((uint64)position < (uint64)extent, 1)) return position;
  *fault = 1;
  return 0;
}

/* A compiler moves the reciprocal out of a loop, where a division would take longer than a short row. It is
 * exact for 0 <= n < 2^51, since n + 0.5 is farther from a multiple of d than two roundings can move it. */
OTC_INLINE uint64 otc_index_quotient(int64 n, int64 d) {
  return (int64)(((double)n + 0.5) * (1.0 / (double)d));
}
OTC_INLINE uint64 otc_index_remainder(int64 n, int64 d) { return n - otc_index_quotient(n, d) * d; }

/* ---- Bits ---- */

typedef union {
  float real;
  uint32 bits;
} otc_word;
OTC_INLINE uint32 otc_bits(float x) { return (otc_word){.real = x}.bits; }
OTC_INLINE float otc_real(uint32 bits) { return (otc_word){.bits = bits}.real; }

/* Unlike `?:`, a mask gives the compiler no branch to move the surrounding arithmetic into. That would stop
 * vectorisation, or feed the arithmetic the very values that it is being guarded from. */
OTC_INLINE uint32 otc_pick_bits(int condition, uint32 yes, uint32 no) {
  uint32 mask = 0U - (uint32)condition;
  return (yes & mask) | (no & ~mask);
}
OTC_INLINE float otc_pick(int condition, float yes, float no) {
  return otc_real(otc_pick_bits(condition, otc_bits(yes), otc_bits(no)));
}

/* ---- 16-bit floats, rounding to nearest even ---- */

OTC_INLINE float otc_from_float16(float16 half) {
  int32 magnitude = half & 0x7fff;
  uint32 rebias = magnitude >= 0x7c00 ? (255 - 31) << 23 : (127 - 15) << 23;
  uint32 denormal = otc_bits((float)magnitude * 0x1p-24f);
  uint32 bits = otc_pick_bits(magnitude < 0x400, denormal, ((uint32)magnitude << 13) + rebias);
  return otc_real(bits | (uint32)(half & 0x8000) << 16);
}

OTC_INLINE float16 otc_to_float16(float x) {
  float a = __builtin_fabsf(x);
  uint32 normal = (otc_bits(a) - ((127 - 15) << 23) + 0xfff + (otc_bits(a) >> 13 & 1)) >> 13;
  /* The last place of 0.5 is worth the least float16, so the addition does the rounding. */
  uint32 denormal = otc_bits(a + 0.5f) - otc_bits(0.5f);
  uint32 finite = otc_pick_bits(a < 0x1p-14f, denormal, normal);
  uint32 half = otc_pick_bits(a < 0x1p16f, finite, a != a ? 0x7e00 : 0x7c00);
  return (float16)(half | (otc_bits(x) >> 16 & 0x8000));
}

OTC_INLINE float otc_from_bfloat16(bfloat16 half) { return otc_real((uint32)half << 16); }

OTC_INLINE bfloat16 otc_to_bfloat16(float x) {
  uint32 bits = otc_bits(x);
  return (bfloat16)(otc_pick_bits(x != x, bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* ---- What the processor does ---- */

// clang-format off
#define OTC_BUILTIN(name)                                                                                    \
  OTC_INLINE double otc_##name(double x) { return __builtin_##name(x); }                                     \
  OTC_INLINE float otc_##name##f(float x) { return __builtin_##name##f(x); }
OTC_BUILTIN(fabs) OTC_BUILTIN(floor) OTC_BUILTIN(ceil) OTC_BUILTIN(rint) OTC_BUILTIN(sqrt)

/* NaN in either operand gives NaN. */
/* Against a number one comparison does, and a clip is not threaded into a maze of masks. */
#define OTC_EXTREME(name, type, word, beats, yields, identity)                                                           \
  OTC_INLINE type otc_##name(type a, type b) {                                                               \
    if (__builtin_constant_p(a) && a == identity) return b;                                                  \
    if (__builtin_constant_p(b) && b == identity) return a;                                                  \
    if (__builtin_constant_p(b) && b == b) return a yields b ? b : a;                                        \
    union { type real; word bits; } best = {a beats b ? a : b};                                              \
    best.bits |= (word)0 - (a != a); /* all ones are a NaN, and cheaper than a blend */                      \
    return best.real;                                                                                        \
  }
OTC_EXTREME(minimumf, float, uint32, <, >=, OTC_INFINITY) OTC_EXTREME(maximumf, float, uint32, >, <=, -OTC_INFINITY)
OTC_EXTREME(minimum, double, uint64, <, >=, OTC_INFINITY) OTC_EXTREME(maximum, double, uint64, >, <=, -OTC_INFINITY)
