/* What the float64 functions share. They keep exponents as doubles, since AVX2 cannot convert to int64. */

#define OTC_INFINITY64 __builtin_inf()
#define OTC_ROUNDER64 0x1.8p52 /* adding it leaves the nearest integer in the low bits */

/* ln 2 in two parts. The first is short, so that its product with an exponent is exact. */
#define OTC_LN2_HIGH64 0x1.62e42fefa2p-1
#define OTC_LN2_LOW64 0x1.9ef35793c7673p-41

/* As otc_pick. */
OTC_INLINE double otc_pick64(int64 condition, double yes, double no) {
  uint64 mask = 0 - (uint64)condition;
  return otc_from_bits64((otc_to_bits64(yes) & mask) | (otc_to_bits64(no) & ~mask));
}

/* For a whole n from -1022 to 1023. */
OTC_INLINE double otc_power_of_two64(double n) {
  return otc_from_bits64(otc_to_bits64(n + (OTC_ROUNDER64 + 1023)) << 52);
}

/* Two steps, so that the result may be denormal or overflow. `n` is within twice the range of exponents. */
OTC_INLINE double otc_scale64(double x, double n) {
  double half = otc_fma(n, 0.5, OTC_ROUNDER64) - OTC_ROUNDER64;
  return x * otc_power_of_two64(half) * otc_power_of_two64(n - half);
}

typedef struct {
  double mantissa, exponent;
} otc_parts64;

/* A positive finite x = mantissa * 2^exponent, with the mantissa in [least, 2 least). `least` is 1/2 to 1. */
OTC_INLINE otc_parts64 otc_split64(double x, double least) {
  uint64 bits = otc_to_bits64(x * otc_pick64(x < 0x1p-1022, 0x1p52, 1));
  uint64 biased = (bits + (otc_to_bits64(1) - otc_to_bits64(least))) >> 52;
  double bias = otc_pick64(x < 0x1p-1022, OTC_ROUNDER64 + 1023 + 52, OTC_ROUNDER64 + 1023);
  return (otc_parts64){otc_from_bits64(bits - (biased << 52) + otc_to_bits64(1)),
                       otc_from_bits64(otc_to_bits64(OTC_ROUNDER64) + biased) - bias};
}

/* The coefficients are an array, from the highest power down. */
#define OTC_HORNER64(coefficients, x) otc_horner64(coefficients, sizeof(coefficients) / sizeof(double), x)
OTC_INLINE double otc_horner64(const double *coefficients, int count, double x) {
  double p = coefficients[0];
#ifdef __clang__ /* given a factor, it unrolls before it knows the count, and a loop remains */
#pragma clang loop unroll(full)
#else
#pragma GCC unroll 32
#endif
  for (int i = 1; i < count; i++) p = otc_fma(p, x, coefficients[i]);
  return p;
}

/* ---- Double-double arithmetic: a rounded result, and what the rounding lost ---- */

typedef struct {
  double high, low;
} otc_double_double;

OTC_INLINE otc_double_double otc_two_sum(double a, double b) {
  double sum = a + b, of_b = sum - a;
  return (otc_double_double){sum, (a - (sum - of_b)) + (b - of_b)};
}

/* For |a| >= |b|, or a = 0. */
OTC_INLINE otc_double_double otc_fast_two_sum(double a, double b) {
  double sum = a + b;
  return (otc_double_double){sum, b - (sum - a)};
}

#ifdef OTC_HAS_FMA
OTC_INLINE otc_double_double otc_two_product(double a, double b) {
  double product = a * b;
  return (otc_double_double){product, otc_fma(a, b, -product)};
}
#else
OTC_INLINE double otc_upper_half(double x) { return x * (0x1p27 + 1) - (x * (0x1p27 + 1) - x); }

/* Dekker's: halves of 26 bits multiply exactly. The factors must be below 2^996. */
OTC_INLINE otc_double_double otc_two_product(double a, double b) {
  double product = a * b, a1 = otc_upper_half(a), a2 = a - a1, b1 = otc_upper_half(b), b2 = b - b1;
  return (otc_double_double){product, (a1 * b1 - product) + a1 * b2 + a2 * b1 + a2 * b2};
}
#endif
