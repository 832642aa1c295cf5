/* Types, conversions and math for C kernels. It includes no header, so that kernels compile quickly.
 *
 * The float32 functions have no branches or tables, so that loops over them vectorise, and are within 3 ulp.
 * Their polynomials are minimax fits on the interval that each comment gives. */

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
#define otc_fmaf __builtin_fmaf
#define otc_fma __builtin_fma
#else
#define otc_fmaf(a, b, c) ((a) * (b) + (c))
#define otc_fma otc_fmaf
#endif

OTC_INLINE int64 otc_checked(int64 index, int64 extent, int32 *fault) {
  int64 position = index + (index < 0 ? extent : 0);
  int32 outside = (uint64)position >= (uint64)extent;
  *fault |= outside;
  return position & ((int64)outside - 1); /* a branch here would keep the reading loop from vectorising */
}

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

/* ---- What the processor or libm does ---- */

// clang-format off
#define OTC_DOUBLE(name) OTC_INLINE double otc_##name(double x) { return __builtin_##name(x); }
#define OTC_BOTH(name) OTC_DOUBLE(name) OTC_INLINE float otc_##name##f(float x) { return __builtin_##name##f(x); }
OTC_BOTH(fabs) OTC_BOTH(floor) OTC_BOTH(ceil) OTC_BOTH(rint) OTC_BOTH(sqrt)
OTC_BOTH(asin) OTC_BOTH(acos) OTC_BOTH(atan)
OTC_BOTH(sinh) OTC_BOTH(cosh) OTC_BOTH(asinh) OTC_BOTH(acosh) OTC_BOTH(atanh)
OTC_DOUBLE(exp) OTC_DOUBLE(expm1) OTC_DOUBLE(log) OTC_DOUBLE(log1p) OTC_DOUBLE(erf) OTC_DOUBLE(tanh)
OTC_DOUBLE(sin) OTC_DOUBLE(cos) OTC_DOUBLE(tan)

OTC_INLINE double otc_pow(double x, double y) { return __builtin_pow(x, y); }
// clang-format on
OTC_INLINE double otc_fmod(double x, double y) { return __builtin_fmod(x, y); }
OTC_INLINE float otc_fmodf(float x, float y) { return __builtin_fmodf(x, y); }

/* NaN in either operand gives NaN. */
// clang-format off
/* Against a number one comparison does, and a clip is not threaded into a maze of masks. */
#define OTC_EXTREME(name, type, beats, yields)                                                               \
  OTC_INLINE type otc_##name(type a, type b) {                                                               \
    if (__builtin_constant_p(b) && b == b) return a yields b ? b : a;                                        \
    type best = a beats b ? a : b;                                                                           \
    return a != a ? a : best;                                                                                \
  }
OTC_EXTREME(minimumf, float, <, >=) OTC_EXTREME(maximumf, float, >, <=)
OTC_EXTREME(minimum, double, <, >=) OTC_EXTREME(maximum, double, >, <=)
// clang-format on

/* ---- Exponentials ---- */

/* ln 2 in two parts. The first is short, so that its product with an exponent is exact. */
#define OTC_LN2_HIGH 0x1.62e4p-1f
#define OTC_LN2_LOW 0x1.7f7d1cp-20f

    OTC_INLINE float otc_power_of_two(int32 n) {
  return otc_real((uint32)(n + 127) << 23);
}

/* Two steps, so that the result may be denormal or overflow. `n` is within twice the range of exponents. */
OTC_INLINE float otc_scale(float x, int32 n) {
  return x * otc_power_of_two(n >> 1) * otc_power_of_two(n - (n >> 1));
}

/* exp(r) - 1 for |r| <= ln(2) / 2. */
OTC_INLINE float otc_small_expm1(float r) {
  float p = otc_fmaf(0.0013870724f, r, 0.008366277f);
  p = otc_fmaf(p, r, 0.041667435f);
  p = otc_fmaf(p, r, 0.16666546f);
  p = otc_fmaf(p, r, 0.49999997f);
  return otc_fmaf(p * r, r, r);
}

/* exp(x) = (1 + fraction) * 2^exponent. */
typedef struct {
  float fraction;
  int32 exponent;
} otc_exp_parts;

OTC_INLINE otc_exp_parts otc_split_exp(float x) {
  const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
  float rounded = otc_fmaf(x, 1.44269504f, rounder);
  float n = rounded - rounder;
  float r = otc_fmaf(n, -OTC_LN2_LOW, otc_fmaf(n, -OTC_LN2_HIGH, x));
  return (otc_exp_parts){otc_small_expm1(r), (int32)(otc_bits(rounded) - otc_bits(rounder))};
}

/* exp(x) = mantissa / scale * 2^n, with n + bias in the low bits of `exponent`. */
typedef struct {
  float mantissa;
  uint32 exponent;
} otc_scaled_exp;

OTC_INLINE otc_scaled_exp otc_split_scaled_exp(float x, float scale, float bias) {
  float rounded = otc_fmaf(x, 1.44269504f, 0x1.8p23f + bias);
  float n = rounded - (0x1.8p23f + bias);
  float r = otc_fmaf(n, -OTC_LN2_LOW, otc_fmaf(n, -OTC_LN2_HIGH, x));
  float p = otc_fmaf(0.0013870724f * scale, r, 0.008366277f * scale);
  p = otc_fmaf(p, r, 0.041667435f * scale);
  p = otc_fmaf(p, r, 0.16666546f * scale);
  p = otc_fmaf(p, r, 0.49999997f * scale);
  return (otc_scaled_exp){otc_fmaf(otc_fmaf(p, r, scale), r, scale), otc_bits(rounded)};
}

/* Masked scores get their zero without an underflow, which is slow on most processors. The power of two comes
 * in halves, so that the result may be denormal or overflow. */
OTC_INLINE float otc_expf(float x) {
  otc_scaled_exp e = otc_split_scaled_exp(otc_pick(x > 89, 89, x), 1, 2 * 127);
  uint32 half = e.exponent >> 1 << 23;
  return otc_pick(x < -104, 0, e.mantissa) * otc_pick(x < -104, 0, otc_real(half)) *
         otc_pick(x < -104, 0, otc_real((e.exponent << 23) - half));
}

/* For x <= 0, as in a softmax: one power of two reaches the denormals if the mantissa is small to begin with.
 */
OTC_INLINE float otc_nonpositive_expf(float x) {
  otc_scaled_exp e = otc_split_scaled_exp(x, 0x1p-64f, 127 + 64);
  return otc_pick(x < -104, 0, e.mantissa) * otc_pick(x < -104, 0, otc_real(e.exponent << 23));
}

/* A sigmoid's divisor. It needs no denormals, so one power of two reaches overflow if the mantissa is large.
 */
OTC_INLINE float otc_one_plus_expf(float x) {
  otc_scaled_exp e = otc_split_scaled_exp(otc_pick(x < -20, -20, otc_pick(x > 89, 89, x)), 0x1p20f, 127 - 20);
  return otc_fmaf(e.mantissa, otc_real(e.exponent << 23), 1);
}

OTC_INLINE float otc_expm1f(float x) {
  otc_exp_parts e = otc_split_exp(otc_pick(x < -20, -20, otc_pick(x > 89, 89, x)));
  float half_scale = otc_power_of_two(e.exponent - 1); /* 2^exponent itself may overflow */
  float result = 2 * otc_fmaf(half_scale, e.fraction, half_scale - 0.5f);
  return otc_pick(otc_fabsf(x) < 0x1p-25f, x, result);
}

OTC_INLINE float otc_tanhf(float x) {
  float a = otc_fabsf(x);
  otc_exp_parts e = otc_split_exp(otc_pick(a > 10, 20, a + a));
  float scale = otc_power_of_two(e.exponent);
  float expm1 = otc_fmaf(scale, e.fraction, scale - 1);
  return __builtin_copysignf(otc_pick(a > 9.1f, 1, expm1 / (expm1 + 2)), x);
}

OTC_INLINE float otc_erff(float x) {
  float a = otc_pick(otc_fabsf(x) > 4, 4, otc_fabsf(x));
  /* erf(a) / a - 1 on [0, 1], in a^2. */
  float z = a * a;
  float near = otc_fmaf(7.806903e-05f, z, -0.0007997853f);
  near = otc_fmaf(near, z, 0.005187162f);
  near = otc_fmaf(near, z, -0.026853347f);
  near = otc_fmaf(near, z, 0.11283579f);
  near = otc_fmaf(near, z, -0.37612626f);
  near = otc_fmaf(near, z, 0.12837917f);
  /* The eighth root of 1 - erf(a) on [1, 4], in a - 1: three squarings cost less than an exponential. */
  float t = a - 1;
  float far = otc_fmaf(0.00014468515f, t, -0.0015477845f);
  far = otc_fmaf(far, t, 0.0027885244f);
  far = otc_fmaf(far, t, 0.01865537f);
  far = otc_fmaf(far, t, -0.040449485f);
  far = otc_fmaf(far, t, -0.26177913f);
  far = otc_fmaf(far, t, 0.7935802f);
  far *= far;
  far *= far;
  return __builtin_copysignf(otc_pick(a < 1, otc_fmaf(near, a, a), otc_fmaf(-far, far, 1)), x);
}

/* ---- Logarithms and powers ---- */

/* A positive finite x = mantissa * 2^exponent, with the mantissa in [sqrt(1/2), sqrt(2)). */
typedef struct {
  float mantissa, exponent;
} otc_log_parts;

OTC_INLINE otc_log_parts otc_split_log(float x) {
  int denormal = x < 0x1p-126f;
  uint32 bits = otc_bits(x * otc_pick(denormal, 0x1p23f, 1));
  int32 exponent = (int32)(bits - otc_bits(0.70710678f)) >> 23;
  return (otc_log_parts){otc_real(bits - ((uint32)exponent << 23)), (float)(exponent - (-denormal & 23))};
}

/* log(x) + nudge, where the nudge is too small to survive being added last. */
OTC_INLINE float otc_nudged_log(float x, float nudge) {
  otc_log_parts parts = otc_split_log(x);
  /* (log(1 + f) - f) / f^2 over the mantissa's range. */
  float f = parts.mantissa - 1;
  float p = otc_fmaf(-0.07622862f, f, 0.12908499f);
  p = otc_fmaf(p, f, -0.13244689f);
  p = otc_fmaf(p, f, 0.14181219f);
  p = otc_fmaf(p, f, -0.16608763f);
  p = otc_fmaf(p, f, 0.20002f);
  p = otc_fmaf(p, f, -0.250016f);
  p = otc_fmaf(p, f, 0.33333325f);
  p = otc_fmaf(p, f, -0.49999988f);
  float small_terms = otc_fmaf(p * f, f, otc_fmaf(parts.exponent, OTC_LN2_LOW, nudge));
  float result = otc_fmaf(parts.exponent, OTC_LN2_HIGH, small_terms + f);
  float special = otc_pick(x == 0, -OTC_INFINITY, otc_pick(x < 0, OTC_NAN, x));
  return otc_pick((x > 0) & (x < OTC_INFINITY), result, special);
}

OTC_INLINE float otc_logf(float x) { return otc_nudged_log(x, 0); }

OTC_INLINE float otc_log1pf(float x) {
  float sum = 1 + x;
  float lost = x - (sum - 1);
  return __builtin_copysignf(otc_nudged_log(sum, lost / sum), x);
}

/* a^y for a >= 0. The logarithm is a double because y multiplies its error. */
OTC_INLINE float otc_positive_pow(float a, float y) {
  otc_log_parts parts = otc_split_log(a);
  /* log2((1 + s) / (1 - s)) / s over the mantissa's range, in s^2. */
  double s = ((double)parts.mantissa - 1) / ((double)parts.mantissa + 1), z = s * s;
  double p = otc_fma(0.34074028725859545, z, 0.4116721183915315);
  p = otc_fma(p, z, 0.5770835960383072);
  p = otc_fma(p, z, 0.9617966732764766);
  p = otc_fma(p, z, 2.8853900817901463);
  float exponent = otc_pick(a == 0, -OTC_INFINITY, otc_pick(a < OTC_INFINITY, parts.exponent, a));
  double power = y * otc_fma(p, s, (double)exponent);
  float n = otc_rintf((float)power);
  int in_range = otc_fabsf(n) < 160;
  float fraction = otc_small_expm1((float)((power - n) * 0.6931471805599453));
  float result = otc_scale(1 + fraction, (int32)otc_pick(in_range, n, 0));
  return otc_pick(in_range, result, otc_pick(n < 0, 0, n * OTC_INFINITY));
}

OTC_INLINE float otc_powf(float x, float y) {
  if (__builtin_constant_p(y) && y == 2) return x * x;
  if (__builtin_constant_p(y) && y == 3) return x * x * x;
  float a = otc_fabsf(x);
  int whole = otc_rintf(y) == y, odd = whole & (otc_rintf(0.5f * y) != 0.5f * y);
  float result = otc_pick((y == 0) | (a == 1), 1, otc_positive_pow(a, y));
  result = __builtin_copysignf(result, otc_pick(odd, x, 1));
  return otc_pick((x < 0) & (a < OTC_INFINITY) & !whole, OTC_NAN, result);
}

/* ---- Trigonometry ---- */

/* One of four constants, by the size of `a`. */
OTC_INLINE double otc_by_size(float a, double small, double from54, double from84, double from114) {
  double lower = a < 0x1p54f ? small : from54, upper = a < 0x1p114f ? from84 : from114;
  return a < 0x1p84f ? lower : upper;
}

/* sin(a + phase * pi) for any a >= 0 and a phase of 0 or 1/2.
 *
 * a / pi comes from three pieces of 1 / pi, of which the first two have 29 bits and so multiply exactly. For
 * a large `a` the pieces skip the leading bits, which would only add whole turns. */
OTC_INLINE double otc_shifted_sin(float a, double phase) {
  double high = a * otc_by_size(a, 0x1.45f306cp-2, 0x1.9391054p-31, 0x1.3f84eaep-62, 0x1.47d4d37p-91);
  double middle = a * otc_by_size(a, 0x1.c9c882ap-30, 0x1.4fe13abp-60, 0x1.a3ea69bp-90, 0x1.c0db628p-121);
  double low = a * otc_by_size(a, 0x1.4fe13abe8fa9ap-60, 0x1.d1f534ddc0db6p-89, 0x1.7036d8a5664f1p-119,
                               0x1.5993c439041fep-149);
  high -= 2 * otc_rint(0.5 * high);
  double half_turns = otc_rint(high + middle + low + phase);
  double r = (high - (half_turns - phase)) + middle + low;
  double odd = otc_fabs(half_turns - 2 * otc_rint(0.5 * half_turns));
  /* sin(pi r) / r on [-1/2, 1/2], in r^2. */
  double z = r * r;
  double p = otc_fma(0.07755855725623516, z, -0.598241300342138);
  p = otc_fma(p, z, 2.5500696110025305);
  p = otc_fma(p, z, -5.167709679707319);
  p = otc_fma(p, z, 3.1415926368606844);
  return p * r * (1 - 2 * odd);
}

OTC_INLINE float otc_sinf(float x) {
  return (float)otc_shifted_sin(otc_fabsf(x), 0) * __builtin_copysignf(1, x);
}

OTC_INLINE float otc_cosf(float x) { return (float)otc_shifted_sin(otc_fabsf(x), 0.5); }

OTC_INLINE float otc_tanf(float x) { return otc_sinf(x) / otc_cosf(x); }
