/* asin, acos and atan, for either float type: kernels/emit/cpu_math.c defines the macros that choose it. */

/* (asin(s) - s) / s^3 on [0, 1/2] and (atan(s) - s) / s^3 on [0, 1], in s^2; and what rounding takes from pi
 * / 2. */
#if OTC_WIDTH == 32
OTC_INLINE float otc_asin_seriesf(float z) {
  float p = otc_fmaf(0.042218484f, z, 0.024147647f);
  p = otc_fmaf(p, z, 0.045477092f);
  p = otc_fmaf(p, z, 0.074952416f);
  p = otc_fmaf(p, z, 0.16666754f);
  return p;
}

OTC_INLINE float otc_atan_seriesf(float z) {
  float p = otc_fmaf(0.0029208132f, z, -0.016368398f);
  p = otc_fmaf(p, z, 0.043212596f);
  p = otc_fmaf(p, z, -0.075522736f);
  p = otc_fmaf(p, z, 0.10666031f);
  p = otc_fmaf(p, z, -0.14211062f);
  p = otc_fmaf(p, z, 0.19993773f);
  p = otc_fmaf(p, z, -0.33333153f);
  return p;
}

static const float otc_half_pif = 0x1.921fb6p0f, otc_half_pi_lowf = -0x1.777a5cp-25f;
#else
OTC_INLINE double otc_asin_series(double z) {
  static const double series[] = {0.0319588810396124,   -0.016293968484499866, 0.019573850378246178,
                                  0.006510869715225308, 0.012173276484812978,  0.01388459873232222,
                                  0.017359771101728858, 0.02237175352197874,   0.03038195933137159,
                                  0.0446428568234796,   0.07500000000343042,   0.16666666666665383};
  return OTC_HORNER64(series, z);
}

OTC_INLINE double otc_atan_series(double z) {
  static const double series[] = {
      1.3225591323698934e-05, -0.00015216602681439602, 0.0008313457612553965, -0.002884986523942067,
      0.00719663638920585,    -0.013900750094394173,   0.021985057733615965,  -0.029904027672439094,
      0.03664201990696238,    -0.04219184447591986,    0.04722324380756508,   -0.05253519216353562,
      0.058805279713497825,   -0.06666404085659594,    0.07692279843020304,   -0.0909090700334529,
      0.1111111100704891,     -0.1428571428257601,     0.1999999999995148,    -0.3333333333333307};
  return OTC_HORNER64(series, z);
}

static const double otc_half_pi = 0x1.921fb54442d18p0, otc_half_pi_low = 0x1.1a62633145c07p-54;
#endif

/* quarters * pi / 2 + s * (1 + excess), with the small terms added first. */
OTC_INLINE OTC_REAL OTC_FN(from_quadrant)(OTC_REAL quarters, OTC_REAL s, OTC_REAL excess) {
  return OTC_FN(fma)(quarters, OTC_FN(half_pi), s) + OTC_FN(fma)(s, excess, quarters * OTC_FN(half_pi_low));
}

/* Above 1/2, acos(a) = 2 asin(sqrt((1 - a) / 2)). */
OTC_INLINE OTC_REAL OTC_FN(asin)(OTC_REAL x) {
  OTC_REAL a = OTC_FN(fabs)(x), z = OTC_PICK(a > 0.5f, 0.5f - 0.5f * a, a * a);
  OTC_REAL s = OTC_PICK(a > 0.5f, -2 * OTC_FN(sqrt)(z), a);
  return OTC_COPYSIGN(OTC_FN(from_quadrant)(OTC_PICK(a > 0.5f, 1, 0), s, OTC_FN(asin_series)(z) * z), x);
}

OTC_INLINE OTC_REAL OTC_FN(acos)(OTC_REAL x) {
  OTC_REAL a = OTC_FN(fabs)(x), z = OTC_PICK(a > 0.5f, 0.5f - 0.5f * a, a * a);
  OTC_REAL s = OTC_PICK(a > 0.5f, OTC_COPYSIGN(2, x) * OTC_FN(sqrt)(z), -x);
  return OTC_FN(from_quadrant)(OTC_PICK(a > 0.5f, 1 - OTC_COPYSIGN(1, x), 1), s, OTC_FN(asin_series)(z) * z);
}

/* Above 1, atan(a) = pi / 2 - atan(1 / a). */
OTC_INLINE OTC_REAL OTC_FN(atan)(OTC_REAL x) {
  OTC_REAL a = OTC_FN(fabs)(x), s = OTC_PICK(a > 1, -1 / a, a), z = s * s;
  return OTC_COPYSIGN(OTC_FN(from_quadrant)(OTC_PICK(a > 1, 1, 0), s, OTC_FN(atan_series)(z) * z), x);
}
