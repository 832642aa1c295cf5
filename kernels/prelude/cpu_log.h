/* float32 logarithms and powers. */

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
