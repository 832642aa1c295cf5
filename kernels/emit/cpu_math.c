#include "kernels/emit/cpu_math.h"

#include "kernels/emit/prelude.h"

enum {
  INTEGERS = 1 << 0,
  LOG32 = 1 << 1,
  TRIG32 = 1 << 2,
  INVERSE_TRIG32 = 1 << 3,
  HYPERBOLIC32 = 1 << 4,
  FLOAT64 = 1 << 5,
  EXP64 = 1 << 6,
  LOG64 = 1 << 7,
  TRIG64 = 1 << 8,
  INVERSE_TRIG64 = 1 << 9,
  HYPERBOLIC64 = 1 << 10,
  FMOD = 1 << 11,
  POLYGAMMA = 1 << 12,
  GAMMA = 1 << 13,
};

/* For the parts that are written once for both types. */
static const char as_float[] =
    "#define OTC_WIDTH 32\n#define OTC_REAL float\n#define OTC_FN(name) otc_##name##f\n"
    "#define OTC_PICK otc_pick\n#define OTC_COPYSIGN __builtin_copysignf\n";
static const char as_double[] =
    "#define OTC_WIDTH 64\n#define OTC_REAL double\n#define OTC_FN(name) otc_##name\n"
    "#define OTC_PICK otc_pick64\n#define OTC_COPYSIGN __builtin_copysign\n";
static const char forget_type[] =
    "#undef OTC_WIDTH\n#undef OTC_REAL\n#undef OTC_FN\n#undef OTC_PICK\n#undef OTC_COPYSIGN\n";

/* Gamma samples and their gradient loop until they are done, and so stay scalar, where libm is the faster. */
static const char with_libm[] =
    "#define otc_exp __builtin_exp\n#define otc_log __builtin_log\n"
    "#define otc_log1p __builtin_log1p\n#define otc_sin __builtin_sin\n"
    "#define otc_cos __builtin_cos\n#define otc_tan __builtin_tan\n"
    "#define otc_digamma otc_scalar_digamma\n#define otc_trigamma otc_scalar_trigamma\n";
static const char forget_libm[] =
    "#undef otc_exp\n#undef otc_log\n#undef otc_log1p\n#undef otc_sin\n#undef otc_cos\n#undef otc_tan\n"
    "#undef otc_digamma\n#undef otc_trigamma\n";

/* Each comes after those that it calls. */
static const struct {
  otc_math_parts part;
  const char *guard, *before, *text, *after;
} texts[] = {
    {INTEGERS, "INTEGERS", "", otc_prelude_cpu_integers_h, ""},
    {LOG32, "LOG32", "", otc_prelude_cpu_log_h, ""},
    {TRIG32, "TRIG32", "", otc_prelude_cpu_trig_h, ""},
    {INVERSE_TRIG32, "INVERSE_TRIG32", as_float, otc_prelude_cpu_inverse_trig_h, forget_type},
    {HYPERBOLIC32, "HYPERBOLIC32", as_float, otc_prelude_cpu_hyperbolic_h, forget_type},
    {FLOAT64, "FLOAT64", "", otc_prelude_cpu_float64_h, ""},
    {EXP64, "EXP64", "", otc_prelude_cpu_exp64_h, ""},
    {LOG64, "LOG64", "", otc_prelude_cpu_log64_h, ""},
    {TRIG64, "TRIG64", "", otc_prelude_cpu_trig64_h, ""},
    {INVERSE_TRIG64, "INVERSE_TRIG64", as_double, otc_prelude_cpu_inverse_trig_h, forget_type},
    {HYPERBOLIC64, "HYPERBOLIC64", as_double, otc_prelude_cpu_hyperbolic_h, forget_type},
    {FMOD, "FMOD", "", otc_prelude_cpu_fmod_h, ""},
    {POLYGAMMA, "POLYGAMMA", "", otc_prelude_cpu_polygamma_h, ""},
    {GAMMA, "GAMMA", with_libm, otc_prelude_gamma_numerics_h, forget_libm},
};

otc_math_parts otc_math_parts_for(otc_fn fn, otc_dtype type) {
  if (!otc_is_float(type)) {
    bool divides = fn == OTC_DIV || fn == OTC_REM || fn == OTC_MOD || fn == OTC_POW;
    return divides && type != OTC_INDEX ? INTEGERS : 0;
  }
  bool wide = type == OTC_F64;
  switch (fn) {
  case OTC_EXP:
  case OTC_EXPM1:
  case OTC_TANH:
  case OTC_ERF: return wide ? FLOAT64 | EXP64 : 0;
  case OTC_LOG:
  case OTC_LOG1P:
  case OTC_POW: return wide ? FLOAT64 | EXP64 | LOG64 : LOG32;
  case OTC_SIN:
  case OTC_COS:
  case OTC_TAN: return wide ? FLOAT64 | TRIG64 : TRIG32;
  case OTC_ASIN:
  case OTC_ACOS:
  case OTC_ATAN: return wide ? FLOAT64 | INVERSE_TRIG64 : INVERSE_TRIG32;
  case OTC_SINH:
  case OTC_COSH:
  case OTC_ASINH:
  case OTC_ACOSH:
  case OTC_ATANH: return wide ? FLOAT64 | EXP64 | LOG64 | HYPERBOLIC64 : LOG32 | HYPERBOLIC32;
  case OTC_REM:
  case OTC_MOD: return FLOAT64 | FMOD;
  case OTC_DIGAMMA:
  case OTC_TRIGAMMA: return FLOAT64 | EXP64 | LOG64 | POLYGAMMA;
  case OTC_STANDARD_GAMMA:
  case OTC_STANDARD_GAMMA_GRAD: return GAMMA;
  default: return 0;
  }
}

void otc_print_math_parts(otc_math_parts parts, otc_text *out) {
  for (size_t i = 0; i < OTC_COUNT(texts); i++)
    if (parts & texts[i].part)
      otc_text_printf(out, "#ifndef OTC_MATH_%s\n#define OTC_MATH_%s\n%s%s%s#endif\n\n", texts[i].guard,
                      texts[i].guard, texts[i].before, texts[i].text, texts[i].after);
}
