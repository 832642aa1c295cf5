/* float32 exponentials, tanh and erf. Every C kernel has these. */

/* ln 2 in two parts. The first is short, so that its product with an exponent is exact. */
#define OTC_LN2_HIGH 0x1.62e4p-1f
#define OTC_LN2_LOW 0x1.7f7d1cp-20f

/* Weak, so that the compiler cannot fold them: GCC clamps to a constant with a comparison and a slow blend.
 */
__attribute__((weak, visibility("hidden"))) const struct {
  float overflow, negligible, underflow, flat_tanh, flat_erf;
} otc_bounds = {89, -20, -104, 10, 4};

/* Both pass a NaN in x on. */
OTC_INLINE float otc_below(float x, float most) { return most < x ? most : x; }
OTC_INLINE float otc_above(float x, float least) { return x < least ? least : x; }

/* Of a magnitude whose sign bit is clear. */
OTC_INLINE float otc_with_sign_of(float magnitude, float x) {
  return otc_real(otc_bits(magnitude) | (otc_bits(x) & 0x80000000));
}

OTC_INLINE float otc_power_of_two(int32 n) { return otc_real((uint32)(n + 127) << 23); }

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

/* Masked scores get their zero without an underflow, which is slow on most processors. */
OTC_INLINE float otc_unless_tiny(float x, uint32 power) { return otc_pick(x >= -104, otc_real(power), 0); }

/* The power of two comes in halves, so that the result may be denormal or overflow. */
OTC_INLINE float otc_expf(float x) {
  otc_scaled_exp e =
      otc_split_scaled_exp(otc_above(otc_below(x, otc_bounds.overflow), otc_bounds.underflow), 1, 2 * 127);
  uint32 half = e.exponent >> 1 << 23;
  return e.mantissa * otc_unless_tiny(x, half) * otc_real((e.exponent << 23) - half);
}

/* For x <= 0, as in a softmax: one power of two reaches the denormals if the mantissa is small to begin with.
 */
OTC_INLINE float otc_nonpositive_expf(float x) {
  otc_scaled_exp e = otc_split_scaled_exp(otc_above(x, otc_bounds.underflow), 0x1p-64f, 127 + 64);
  return e.mantissa * otc_unless_tiny(x, e.exponent << 23);
}

/* A sigmoid's divisor. It needs no denormals, so one power of two reaches overflow if the mantissa is large.
 */
OTC_INLINE float otc_one_plus_expf(float x) {
  otc_scaled_exp e = otc_split_scaled_exp(otc_above(otc_below(x, otc_bounds.overflow), otc_bounds.negligible),
                                          0x1p20f, 127 - 20);
  return otc_fmaf(e.mantissa, otc_real(e.exponent << 23), 1);
}

OTC_INLINE float otc_expm1f(float x) {
  otc_exp_parts e = otc_split_exp(otc_above(otc_below(x, otc_bounds.overflow), otc_bounds.negligible));
  float half_scale = otc_power_of_two(e.exponent - 1); /* 2^exponent itself may overflow */
  float result = 2 * otc_fmaf(half_scale, e.fraction, half_scale - 0.5f);
  return otc_pick(otc_fabsf(x) < 0x1p-25f, x, result);
}

/* (exp(a) - 1) / 2 for a >= 0, which is finite a little further than exp(a). */
OTC_INLINE float otc_half_expm1f(float a) {
  otc_exp_parts e = otc_split_exp(otc_pick(a > 90, 90, a));
  float eighth = otc_power_of_two(e.exponent - 3);
  return 4 * otc_fmaf(eighth, e.fraction, eighth - 0.125f);
}

/* With h = (exp(2 a) - 1) / 2, tanh(a) = h / (h + 1). One part of ln 2 is enough, since its error grows only
 * where h hardly matters. */
OTC_INLINE float otc_tanhf(float x) {
  const float rounder = 0x1.8p23f + 127, a = otc_below(otc_fabsf(x), otc_bounds.flat_tanh);
  float rounded = otc_fmaf(a, 2 * 1.44269504f, rounder), scale = otc_real(otc_bits(rounded) << 23);
  float r = otc_fmaf(rounded - rounder, -0.34657359f, a);
  float p = otc_fmaf(0.0013870724f * 32, r, 0.008366277f * 16);
  p = otc_fmaf(p, r, 0.041667435f * 8);
  p = otc_fmaf(p, r, 0.16666546f * 4);
  p = otc_fmaf(p, r, 0.49999997f * 2);
  float h = otc_fmaf(scale, otc_fmaf(p * r, r, r), otc_fmaf(scale, 0.5f, -0.5f));
  return otc_with_sign_of(h / (h + 1), x);
}

OTC_INLINE float otc_erff(float x) {
  float a = otc_below(otc_fabsf(x), otc_bounds.flat_erf);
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
  return otc_with_sign_of(otc_pick(a < 1, otc_fmaf(near, a, a), otc_fmaf(-far, far, 1)), x);
}
