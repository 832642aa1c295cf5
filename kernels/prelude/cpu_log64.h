/* float64 logarithms and powers. For a mantissa m near 1, and s = (m - 1) / (m + 1), log(m) = 2 atanh(s). */

#define OTC_SQRT_HALF 0.7071067811865476

/* log(x) + nudge, where the nudge is too small to survive being added last. */
OTC_INLINE double otc_nudged_log64(double x, double nudge) {
  /* (2 atanh(s) - 2 s) / s^3 over the mantissa's range, in s^2. */
  static const double series[] = {0.14796083298081703, 0.15314038088200393, 0.1818356477641096,
                                  0.2222219856527998,  0.2857142874245657,  0.3999999999941441,
                                  0.6666666666666734};
  otc_parts64 parts = otc_split64(x, OTC_SQRT_HALF);
  double f = parts.mantissa - 1, s = f / (f + 2), z = s * s;
  /* 2 s = f - s f, which keeps the division's error out of the leading term. */
  double small_terms =
      otc_fma(s, otc_fma(OTC_HORNER64(series, z), z, -f), otc_fma(parts.exponent, OTC_LN2_LOW64, nudge));
  double result = otc_fma(parts.exponent, OTC_LN2_HIGH64, small_terms + f);
  double special = otc_pick64(x == 0, -OTC_INFINITY64, otc_pick64(x < 0, OTC_NAN, x));
  return otc_pick64((x > 0) & (x < OTC_INFINITY64), result, special);
}

OTC_INLINE double otc_log(double x) { return otc_nudged_log64(x, 0); }

OTC_INLINE double otc_log1p(double x) {
  double sum = 1 + x;
  double lost = x - (sum - 1);
  return __builtin_copysign(otc_nudged_log64(sum, lost / sum), x);
}

#ifdef OTC_HAS_FMA

/* log(a) to 64 bits, for a positive finite a: a power multiplies its error by up to 745. */
OTC_INLINE otc_double_double otc_precise_log(double a) {
  /* (2 atanh(s) - 2 s - 2 s^3 / 3) / s^5 over the mantissa's range, in s^2. */
  static const double series[] = {0.11988995136297007, 0.11674820634872281, 0.13336317316597665,
                                  0.15384556873586475, 0.18181818870277783, 0.2222222221753676,
                                  0.2857142857144511,  0.3999999999999998};
  otc_parts64 parts = otc_split64(a, OTC_SQRT_HALF);
  double f = parts.mantissa - 1, inverse = 1 / (f + 2), s = f * inverse;
  double s_low = otc_fma(-s, f, otc_fma(-2, s, f)) * inverse;
  otc_double_double z = otc_two_product(s, s), cube = otc_two_product(z.high, s);
  otc_double_double factor = otc_fast_two_sum(2.0 / 3, OTC_HORNER64(series, z.high) * z.high);
  otc_double_double odd = otc_two_product(cube.high, factor.high);
  double low = otc_fma(cube.high, factor.low + 0x1p-53 / 3, odd.low); /* with what 2.0 / 3 lacks */
  low = otc_fma(otc_fma(z.low, s, cube.low), factor.high, low);
  /* The derivative by s is 2 / (1 - s^2). */
  low = otc_fma(2 * s_low, otc_fma(z.high, z.high, z.high) + 1, low);
  otc_double_double leading = otc_fast_two_sum(parts.exponent * OTC_LN2_HIGH64, 2 * s);
  otc_double_double sum = otc_fast_two_sum(leading.high, odd.high);
  return otc_fast_two_sum(sum.high, otc_fma(parts.exponent, OTC_LN2_LOW64, leading.low + sum.low + low));
}

/* a^y for a >= 0. */
OTC_INLINE double otc_positive_pow64(double a, double y) {
  otc_double_double log = otc_precise_log(a);
  double high = otc_pick64(a == 0, -OTC_INFINITY64, otc_pick64(a < OTC_INFINITY64, log.high, a));
  otc_double_double power = otc_two_product(y, high);
  return otc_exp_of_sum(power.high,
                        otc_pick64(otc_fabs(power.high) < 746, otc_fma(y, log.low, power.low), 0));
}

OTC_INLINE double otc_pow(double x, double y) {
  if (__builtin_constant_p(y) && y == 2) return x * x;
  double a = otc_fabs(x), result = otc_pick64((y == 0) | (a == 1), 1, otc_positive_pow64(a, y));
  double fraction = otc_fabs(0.5 * y - otc_rint(0.5 * y));
  result = __builtin_copysign(result, otc_pick64(fraction == 0.5, x, 1));
  return otc_pick64((x < 0) & (a < OTC_INFINITY64) & (otc_rint(y) != y), OTC_NAN, result);
}

#else
OTC_INLINE double otc_pow(double x, double y) { return __builtin_pow(x, y); }
#endif
