/* digamma and trigamma without the loops and branches of tc/gamma_numerics.h: reflection below 0, ten steps
 * of the recurrence below 10, and then the asymptotic series. */

enum { OTC_GAMMA_STEPS = 10 };

/* sin(pi r) / pi for |r| <= 1/2, by Taylor's series. */
OTC_INLINE double otc_sin_of_half_turns(double r) {
  const double z = 9.869604401089358 * r * r;
  double sum = 1;
#pragma GCC unroll 10
  for (int n = 20; n > 0; n -= 2) sum = otc_fma(z * (-1.0 / (n * (n + 1))), sum, 1);
  return r * sum;
}

/* The sum of 1 / (y + step) or of its square, over one denominator. */
OTC_INLINE double otc_recurrence_terms(double y, int squares) {
  double numerator = 1, denominator = squares ? y * y : y;
#pragma GCC unroll 9
  for (int step = 1; step < OTC_GAMMA_STEPS; step++) {
    const double divisor = squares ? (y + step) * (y + step) : y + step;
    numerator = otc_fma(numerator, divisor, denominator);
    denominator *= divisor;
  }
  return otc_pick64(y < OTC_GAMMA_STEPS, numerator / denominator, 0);
}

OTC_INLINE double otc_digamma(double x) {
  const double y = otc_pick64(x < 0, 1 - x, x), far = y + otc_pick64(y < OTC_GAMMA_STEPS, OTC_GAMMA_STEPS, 0);
  const double inverse = 1 / far, z = inverse * inverse, rest = x - otc_rint(x);
  const double tail = 1 / 240.0 - z * (1 / 132.0 - z * (691 / 32760.0 - z * (1 / 12.0)));
  const double series = 0.5 * inverse + z * (1 / 12.0 - z * (1 / 120.0 - z * (1 / 252.0 - z * tail)));
  const double pole =
      3.141592653589793 * otc_sin_of_half_turns(0.5 - otc_fabs(rest)) / otc_sin_of_half_turns(rest);
  return otc_log(far) - series - otc_recurrence_terms(y, 0) -
         otc_pick64(x < 0, otc_pick64(rest == 0, OTC_NAN, pole), 0);
}

OTC_INLINE double otc_trigamma(double x) {
  const double y = otc_pick64(x < 0, 1 - x, x), far = y + otc_pick64(y < OTC_GAMMA_STEPS, OTC_GAMMA_STEPS, 0);
  const double inverse = 1 / far, z = inverse * inverse, root = 1 / otc_sin_of_half_turns(x - otc_rint(x));
  const double tail = 1 / 30.0 - z * (5 / 66.0 - z * (691 / 2730.0 - z * (7 / 6.0)));
  const double series = 1 + 0.5 * inverse + z * (1 / 6.0 - z * (1 / 30.0 - z * (1 / 42.0 - z * tail)));
  const double sum = otc_fma(series, inverse, otc_recurrence_terms(y, 1));
  return otc_pick64(x < 0, root * root - sum, sum);
}
