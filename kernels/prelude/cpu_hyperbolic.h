/* sinh, cosh and the inverse hyperbolic functions, for either float type: kernels/emit/cpu_math.c defines the
 * macros that choose it. Beyond 2^30, 1 is nothing beside a square, which might overflow. */

/* With h = (exp(a) - 1) / 2, sinh(a) = h + h / (2 h + 1), in which nothing cancels. */
OTC_INLINE OTC_REAL OTC_FN(sinh)(OTC_REAL x) {
  OTC_REAL a = OTC_FN(fabs)(x), h = OTC_FN(half_expm1)(a);
  OTC_REAL result = h + OTC_PICK(h > 0x1p30f, 0.5f, h / (2 * h + 1));
  return OTC_COPYSIGN(OTC_PICK(a < 0x1p-30f, a, result), x);
}

OTC_INLINE OTC_REAL OTC_FN(cosh)(OTC_REAL x) {
  OTC_REAL half_exp = OTC_FN(half_expm1)(OTC_FN(fabs)(x)) + 0.5f;
  return half_exp + 0.25f / half_exp;
}

/* log(1 + excess), or for a huge `a` log(2 a). */
OTC_INLINE OTC_REAL OTC_FN(inverse_hyperbolic)(OTC_REAL a, OTC_REAL excess) {
  OTC_REAL ln2 = (OTC_REAL)0.6931471805599453;
  return OTC_FN(log1p)(OTC_PICK(a > 0x1p30f, a - 1, excess)) + OTC_PICK(a > 0x1p30f, ln2, 0);
}

OTC_INLINE OTC_REAL OTC_FN(asinh)(OTC_REAL x) {
  OTC_REAL a = OTC_FN(fabs)(x), root = OTC_FN(sqrt)(OTC_FN(fma)(a, a, 1));
  return OTC_COPYSIGN(OTC_FN(inverse_hyperbolic)(a, OTC_FN(fma)(a, a / (1 + root), a)), x);
}

OTC_INLINE OTC_REAL OTC_FN(acosh)(OTC_REAL x) {
  OTC_REAL t = OTC_PICK(x < 1, OTC_NAN, x - 1);
  return OTC_FN(inverse_hyperbolic)(x, t + OTC_FN(sqrt)(OTC_FN(fma)(t, t, t + t)));
}

/* The ratio is 2 a / (1 - a), written so that below 1/2 its leading term is exact. */
OTC_INLINE OTC_REAL OTC_FN(atanh)(OTC_REAL x) {
  OTC_REAL a = OTC_FN(fabs)(x), twice = a + a, quotient = OTC_PICK(a < 0.5f, twice * a, twice) / (1 - a);
  return OTC_COPYSIGN(0.5f * OTC_FN(log1p)(quotient + OTC_PICK(a < 0.5f, twice, 0)), x);
}
