/* float64 exponentials, tanh and erf. */

/* exp(x + tail) = (1 + fraction) * 2^exponent, for |x| < 1000 and a tail below x's last place. */
typedef struct {
  double fraction, exponent;
} otc_exp_parts64;

OTC_INLINE otc_exp_parts64 otc_split_exp64(double x, double tail) {
  /* (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2. */
  static const double series[] = {2.0924143167936883e-09,
                                  2.510867704513884e-08,
                                  2.755724390199079e-07,
                                  2.755724532364642e-06,
                                  2.4801587358939638e-05,
                                  0.00019841269884917026,
                                  0.0013888888888867867,
                                  0.008333333333322162,
                                  0.0416666666666667,
                                  0.16666666666666677,
                                  0.5};
  double n = otc_fma(x, 1.4426950408889634, OTC_ROUNDER64) - OTC_ROUNDER64;
  double high = otc_fma(n, -OTC_LN2_HIGH64, x), low = otc_fma(n, -OTC_LN2_LOW64, tail), r = high + low;
  return (otc_exp_parts64){high + otc_fma(OTC_HORNER64(series, r) * r, r, low), n};
}

/* Masked scores get their zero without an underflow, which is slow on most processors. */
OTC_INLINE double otc_exp_of_sum(double x, double tail) {
  double bounded = otc_pick64(x < -746, 0, otc_pick64(x > 710, 710, x));
  otc_exp_parts64 e = otc_split_exp64(bounded, tail);
  return otc_pick64(x < -746, 0, otc_scale64(1 + e.fraction, e.exponent));
}

OTC_INLINE double otc_exp(double x) { return otc_exp_of_sum(x, 0); }

/* (exp(x) - 1) / 2 for x >= -700, which is finite a little further than exp(x). */
OTC_INLINE double otc_half_expm1(double x) {
  otc_exp_parts64 e = otc_split_exp64(otc_pick64(x > 711, 711, x), 0);
  double eighth = otc_power_of_two64(e.exponent - 3);
  return 4 * otc_fma(eighth, e.fraction, eighth - 0.125);
}

OTC_INLINE double otc_expm1(double x) {
  return otc_pick64(otc_fabs(x) < 0x1p-54, x, 2 * otc_half_expm1(otc_pick64(x < -40, -40, x)));
}

OTC_INLINE double otc_tanh(double x) {
  double a = otc_fabs(x), half = otc_half_expm1(otc_pick64(a > 20, 40, a + a));
  return __builtin_copysign(otc_pick64(a < 0x1p-27, a, half / (half + 1)), x);
}

OTC_INLINE double otc_erf(double x) {
  /* erf(a) / a - 1 on [0, 1], in a^2. */
  static const double near[] = {-7.801184954702158e-10, 1.3722970522541857e-08,  -1.620917360592777e-07,
                                1.6447517227487654e-06, -1.4924744612571564e-05, 0.00012055295316968232,
                                -0.0008548325989543265, 0.0052239776074193564,   -0.026866170643275577,
                                0.11283791670945248,    -0.3761263890318355,     0.12837916709551256};
  /* log(1 - erf(a)) on [1, 6], in a - 1, as closely as erf(a) needs it. */
  static const double far[] = {-4.86298808679445e-12,   1.1928483495005833e-10, -1.3187320748101276e-09,
                               8.516788758661743e-09,   -3.338425448743468e-08, 5.7994338712198866e-08,
                               2.0484250482719242e-07,  -2.131979448001809e-06, 9.671414857277169e-06,
                               -2.7198999494021615e-05, 2.6296340935190727e-05, 0.00023731642944554282,
                               -0.0019779012143744832,  0.010033825178863948,   -0.04156109802505065,
                               -0.8431072563594146,     -2.6389675142347757,    -1.8496055099332482};
  double a = otc_pick64(otc_fabs(x) > 6, 6, otc_fabs(x));
  otc_exp_parts64 e = otc_split_exp64(OTC_HORNER64(far, a - 1), 0);
  double scale = otc_power_of_two64(e.exponent), large = otc_fma(-scale, e.fraction, 1 - scale);
  double small = otc_fma(OTC_HORNER64(near, a * a), a, a);
  return __builtin_copysign(otc_pick64(a < 1, small, otc_pick64(a == 6, 1, large)), x);
}
