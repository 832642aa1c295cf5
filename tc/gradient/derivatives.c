/* The derivatives of the scalar functions. */
#include "tc/gradient/differentiator.h"

#include "tc/derived.h"
#include "tc/resolve.h"
#include <assert.h>
#include <string.h>

#define PI "3.141592653589793"
#define TWO_BY_ROOT_PI "1.1283791670955126"
#define ROOT_2_PI "2.5066282746310007"
#define LOG_2 "0.6931471805599453"
#define LOG_10 "2.302585092994046"
/* A length has a kink at 0, where its gradient is 0, as that of abs is. */
#define LENGTH(x) "y == 0 ? 0 : g * " #x " / y"
#define INVERSE_LENGTH(x) "-(g * " #x " * y * y * y)"
/* By its shape, standard_gamma_grad has no derivative in closed form. Central differences give about 9
 * digits. */
#define SAMPLE_STEP(h)                                                                                       \
  "(standard_gamma_grad(double(a) + double(a) * " #h                                                         \
  ", b) - standard_gamma_grad(double(a) - double(a) * " #h ", b))"
#define WHOLE_DIVISORS "-(g * rint((a - y) / b))"

/* Each operand's gradient, from the operands a to d, the result y and its gradient g. NULL is 0. */
static const struct {
  const char *function, *gradients[OTC_TC_MAX_DERIVED_ARITY];
} rules[] = {
    {"add", {"g", "g"}},
    {"sub", {"g", "-g"}},
    {"mul", {"g * b", "g * a"}},
    {"div", {"g / b", "-(g * y / b)"}},
    {"fdivide", {"g / b", "-(g * y / b)"}},
    {"fma", {"g * b", "g * a", "g"}},
    {"neg", {"-g"}},
    {"rem", {"g", WHOLE_DIVISORS}},
    {"mod", {"g", WHOLE_DIVISORS}},
    {"fmod", {"g", WHOLE_DIVISORS}},
    {"remainder", {"g", WHOLE_DIVISORS}},
    {"abs", {"g * sign(a)"}},
    {"fabs", {"g * sign(a)"}},
    {"copysign", {"g * sign(a) * copysign(1, b)"}},
    {"nextafter", {"g"}},
    {"fmin", {"a < b || isnan(b) ? g : 0", "a < b || isnan(b) ? 0 : g"}},
    {"fmax", {"a > b || isnan(b) ? g : 0", "a > b || isnan(b) ? 0 : g"}},
    {"fdim", {"a <= b ? 0 : g", "a <= b ? 0 : -g"}},
    {"sign"},
    {"floor"},
    {"ceil"},
    {"rint"},
    {"nearbyint"},
    {"trunc"},
    {"round"},
    {"logb"},

    {"sqrt", {"g * 0.5 / y"}},
    {"rsqrt", {"-(g * 0.5 * y / a)"}},
    {"cbrt", {"g / (3 * y * y)"}},
    {"rcbrt", {"-(g * y / (3 * a))"}},
    {"pow", {"b == 0 ? 0 : g * b * pow(a, b - 1)", "a == 0 && b >= 0 ? 0 : g * y * log(a)"}},
    {"exp", {"g * y"}},
    {"exp2", {"g * y * " LOG_2}},
    {"exp10", {"g * y * " LOG_10}},
    {"expm1", {"g * exp(a)"}},
    {"log", {"g / a"}},
    {"log2", {"g / a / " LOG_2}},
    {"log10", {"g / a / " LOG_10}},
    {"log1p", {"g / (1 + a)"}},
    {"sigmoid", {"g * y * (1 - y)"}},
    {"hypot", {LENGTH(a), LENGTH(b)}},
    {"norm3d", {LENGTH(a), LENGTH(b), LENGTH(c)}},
    {"norm4d", {LENGTH(a), LENGTH(b), LENGTH(c), LENGTH(d)}},
    {"rhypot", {INVERSE_LENGTH(a), INVERSE_LENGTH(b)}},
    {"rnorm3d", {INVERSE_LENGTH(a), INVERSE_LENGTH(b), INVERSE_LENGTH(c)}},
    {"rnorm4d", {INVERSE_LENGTH(a), INVERSE_LENGTH(b), INVERSE_LENGTH(c), INVERSE_LENGTH(d)}},

    {"sin", {"g * cos(a)"}},
    {"cos", {"-(g * sin(a))"}},
    {"tan", {"g * (1 + y * y)"}},
    {"sinpi", {"g * " PI " * cospi(a)"}},
    {"cospi", {"-(g * " PI " * sinpi(a))"}},
    {"asin", {"g / sqrt((1 - a) * (1 + a))"}},
    {"acos", {"-(g / sqrt((1 - a) * (1 + a)))"}},
    {"atan", {"g / (1 + a * a)"}},
    {"atan2", {"g * b / hypot(a, b) / hypot(a, b)", "-(g * a / hypot(a, b) / hypot(a, b))"}},
    {"sinh", {"g * cosh(a)"}},
    {"cosh", {"g * sinh(a)"}},
    {"tanh", {"g * (1 - y * y)"}},
    {"asinh", {"g / hypot(a, 1)"}},
    {"acosh", {"g / sqrt(a - 1) / sqrt(a + 1)"}},
    {"atanh", {"g / ((1 - a) * (1 + a))"}},

    {"erf", {"g * " TWO_BY_ROOT_PI " * exp(-a * a)"}},
    {"erfc", {"-(g * " TWO_BY_ROOT_PI " * exp(-a * a))"}},
    {"erfcx", {"g * (2 * a * y - " TWO_BY_ROOT_PI ")"}},
    {"erfinv", {"g * exp(y * y) / " TWO_BY_ROOT_PI}},
    {"erfcinv", {"-(g * exp(y * y) / " TWO_BY_ROOT_PI ")"}},
    {"normcdf", {"g * exp(-0.5 * a * a) / " ROOT_2_PI}},
    {"normcdfinv", {"g * exp(0.5 * y * y) * " ROOT_2_PI}},
    {"tgamma", {"g * y * digamma(a)"}},
    {"lgamma", {"g * digamma(a)"}},
    {"digamma", {"g * trigamma(a)"}},
    {"trigamma", {"g * _tetragamma(a)"}},
    {"standard_gamma", {"g * standard_gamma_grad(a, y)"}},
    {"standard_gamma_grad",
     {"g * (8 * " SAMPLE_STEP(0.001) " - " SAMPLE_STEP(0.002) ") / (0.012 * double(a))",
      "g * (digamma(a) - log(b) + y * (1 - (a - 1) / b))"}},
};

static const char *name_of(expr call) {
  if (call->kind == OTC_TC_DRAW) return otc_fns[OTC_STANDARD_GAMMA].name;
  return call->id < OTC_FN_COUNT ? otc_fns[call->id].name
                                 : otc_tc_derived_functions[call->id - OTC_FN_COUNT].name;
}

/* With a number as the exponent, no condition is left to test. */
static expr power_gradient(otc_differentiator *d, expr base, expr exponent, expr gradient) {
  double n = exponent->literal.f;
  if (n == 0) return NULL;
  return OTC_FORMULA(d, n == 2 ? "a * b * c" : "a * b * pow(c, d)", gradient, exponent, base,
                     otc_number_like(d, base, n - 1));
}

expr otc_operand_gradient(otc_differentiator *d, expr call, int operand, expr result, expr gradient) {
  if (otc_is_call_of(call, OTC_POW) && call->args[1]->kind == OTC_TC_LITERAL)
    return power_gradient(d, call->args[0], call->args[1], gradient);
  expr values[] = {result, gradient, NULL, NULL, NULL, NULL};
  assert(call->arg_count <= OTC_TC_MAX_DERIVED_ARITY);
  for (int i = 0; i < call->arg_count; i++) values[2 + i] = call->args[i];
  for (size_t i = 0; i < OTC_COUNT(rules); i++) {
    if (strcmp(rules[i].function, name_of(call)) != 0) continue;
    const char *formula = rules[i].gradients[operand];
    return formula ? otc_tc_formula(d->tc, formula, "ygabcd", values) : NULL;
  }
  assert(otc_is_call_of(call, OTC_FROM_BITS));
  otc_cannot_differentiate(d,
                           "'from_bits' has no derivative; put 'detach' around it to treat it as a constant");
  return NULL;
}
