/* Exact remainders of floats, in a fixed number of steps whatever the quotient. */

#ifdef OTC_HAS_FMA

/* Takes from x about the nearest multiple of m. The callers keep the result within 53 bits, so it is exact.
 */
OTC_INLINE double otc_reduce_modulo(double x, double m, double inverse) {
  return otc_fma(-otc_rint(x * inverse), m, x);
}

/* Each step takes 51 bits or more off the quotient, which has at most 277. */
OTC_INLINE float otc_fmodf(float x, float y) {
  float a = otc_fabsf(x), b = otc_fabsf(y);
  double rest = a, inverse = 1 / (double)b;
#pragma GCC unroll 6
  for (int step = 0; step < 6; step++) rest = otc_reduce_modulo(rest, b, inverse);
  float result = (float)rest;
  return __builtin_copysignf(otc_pick(a < b, a, result + otc_pick(result < 0, b, 0)), x);
}

/* For whole numbers, with m below 2^53 and the factors within m / 2. */
OTC_INLINE double otc_multiply_modulo(double a, double b, double m, double inverse) {
  otc_double_double product = otc_two_product(a, b);
  return otc_reduce_modulo(otc_reduce_modulo(product.high, m, inverse) + product.low, m, inverse);
}

/* With whole mantissas n and m, and exponents that differ by d = 32 k + j, this is n * 2^j * (2^k)^32 modulo
 * m. */
OTC_INLINE double otc_fmod(double x, double y) {
  double a = otc_fabs(x), b = otc_fabs(y);
  otc_parts64 dividend = otc_split64(a, 1), divisor = otc_split64(b, 1);
  double m = divisor.mantissa * 0x1p52, inverse = 1 / m;
  double d = otc_pick64(a < b, 0, dividend.exponent - divisor.exponent), k = otc_rint((d - 15.5) / 32);
  double power = otc_reduce_modulo(otc_power_of_two64(k), m, inverse);
#pragma GCC unroll 5
  for (int step = 0; step < 5; step++) power = otc_multiply_modulo(power, power, m, inverse);
  double n = otc_reduce_modulo(dividend.mantissa * otc_power_of_two64(52 + d - 32 * k), m, inverse);
  double rest = otc_multiply_modulo(n, power, m, inverse);
  rest = otc_scale64(rest + otc_pick64(rest < 0, m, 0), divisor.exponent - 52);
  return __builtin_copysign(otc_pick64((a < OTC_INFINITY64) & (b > 0), otc_pick64(a < b, a, rest), OTC_NAN),
                            x);
}

#else
OTC_INLINE float otc_fmodf(float x, float y) { return __builtin_fmodf(x, y); }
OTC_INLINE double otc_fmod(double x, double y) { return __builtin_fmod(x, y); }
#endif
