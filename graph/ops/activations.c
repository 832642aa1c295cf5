/* Activation functions. */
#include "graph/ops/layers.h"
#include <float.h>
#include <math.h>
#include <strings.h>

otc_expr otc_logistic(otc_builder *b, otc_expr x) {
  return otc_reciprocal(b, otc_with(b, OTC_ADD, otc_unary(b, OTC_EXP, otc_unary(b, OTC_NEG, x)), 1));
}

otc_expr otc_softplus(otc_builder *b, otc_expr x) {
  otc_expr small = otc_unary(b, OTC_EXP, otc_unary(b, OTC_NEG, otc_unary(b, OTC_ABS, x)));
  return otc_add(b, otc_with(b, OTC_MAX, x, 0), otc_unary(b, OTC_LOG1P, small));
}

static otc_expr unit_ramp(otc_builder *b, otc_expr x, double slope, double offset) {
  return otc_clamp(b, otc_with(b, OTC_ADD, otc_with(b, OTC_MUL, x, slope), offset), 0, 1);
}

static otc_expr where_negative(otc_builder *b, otc_expr x, otc_expr replacement) {
  return otc_select(b, otc_with(b, OTC_LT, x, 0), replacement, x);
}

/* x, or alpha * (exp(exponent) - 1) below zero. */
static otc_expr exponential_unit(otc_builder *b, otc_expr x, otc_expr exponent, double alpha) {
  return where_negative(b, x, otc_with(b, OTC_MUL, otc_unary(b, OTC_EXPM1, exponent), alpha));
}

static otc_expr zero_unless(otc_builder *b, otc_expr passes, otc_expr x) {
  return otc_select(b, passes, x, otc_number(b, x->dtype, 0));
}

static otc_expr softsign_of(otc_builder *b, otc_expr x) {
  return otc_div(b, x, otc_with(b, OTC_ADD, otc_unary(b, OTC_ABS, x), 1));
}

/* ---- By name ---- */

enum {
  SIGMOID,
  TANH,
  RELU,
  SOFTSIGN,
  SOFTPLUS,
  LEAKY_RELU,
  FROM_THRESHOLD,
  ABOVE_THRESHOLD,
  ELU,
  SELU,
  AFFINE,
  SCALED_TANH,
  SCALED_SOFTPLUS,
  HARD_SIGMOID,
  HARD_SWISH,
  CLIP
};
enum { ANYWHERE = OTC_IN_RECURRENCE | OTC_AFTER_PRODUCT };
#define SELU_ALPHA 1.67326319F
#define SELU_GAMMA 1.05070102F

static const struct {
  const char *name;
  int places;
  otc_activation function;
} named[] = {
    {"Affine", OTC_IN_RECURRENCE, {AFFINE, 2, {1, 0}}},
    {"Clip", OTC_AFTER_PRODUCT, {CLIP, 2, {-FLT_MAX, FLT_MAX}}},
    {"Elu", ANYWHERE, {ELU, 1, {1}}},
    {"HardSigmoid", ANYWHERE, {HARD_SIGMOID, 2, {0.2F, 0.5F}}},
    {"HardSwish", OTC_AFTER_PRODUCT, {HARD_SWISH}},
    {"LeakyRelu", ANYWHERE, {LEAKY_RELU, 1, {0.01F}}},
    {"ParametricSoftplus", OTC_AFTER_PRODUCT, {SCALED_SOFTPLUS, 2, {1, 1}}},
    {"Relu", ANYWHERE, {RELU}},
    {"ScaledTanh", ANYWHERE, {SCALED_TANH, 2, {1, 1}}},
    {"Selu", OTC_AFTER_PRODUCT, {SELU, 2, {SELU_ALPHA, SELU_GAMMA}}},
    {"Sigmoid", ANYWHERE, {SIGMOID}},
    {"Softplus", ANYWHERE, {SOFTPLUS}},
    {"Softsign", ANYWHERE, {SOFTSIGN}},
    {"Tanh", ANYWHERE, {TANH}},
    {"ThresholdedRelu", OTC_AFTER_PRODUCT, {ABOVE_THRESHOLD, 1, {1}}},
    {"ThresholdedRelu", OTC_IN_RECURRENCE, {FROM_THRESHOLD, 1, {1}}},
};

bool otc_find_activation(const char *name, otc_activation_place place, otc_activation *out) {
  for (size_t i = 0; i < OTC_COUNT(named); i++) {
    if (!(named[i].places & place) || strcasecmp(name, named[i].name) != 0) continue;
    *out = named[i].function;
    return true;
  }
  return false;
}

otc_expr otc_activate(otc_builder *b, const otc_activation *f, otc_expr x) {
  double alpha = f->parameters[0], beta = f->parameters[1];
  switch (f->kind) {
  case SIGMOID: return otc_logistic(b, x);
  case TANH: return otc_unary(b, OTC_TANH, x);
  case RELU: return otc_with(b, OTC_MAX, x, 0);
  case SOFTSIGN: return softsign_of(b, x);
  case SOFTPLUS: return otc_softplus(b, x);
  case LEAKY_RELU: return where_negative(b, x, otc_with(b, OTC_MUL, x, alpha));
  case FROM_THRESHOLD: return zero_unless(b, otc_with(b, OTC_GE, x, alpha), x);
  case ABOVE_THRESHOLD: return zero_unless(b, otc_with(b, OTC_GT, x, alpha), x);
  case ELU: return exponential_unit(b, x, x, alpha);
  case SELU: return otc_with(b, OTC_MUL, exponential_unit(b, x, x, alpha), beta);
  case AFFINE: return otc_with(b, OTC_ADD, otc_with(b, OTC_MUL, x, alpha), beta);
  case SCALED_TANH: return otc_with(b, OTC_MUL, otc_unary(b, OTC_TANH, otc_with(b, OTC_MUL, x, beta)), alpha);
  case SCALED_SOFTPLUS: return otc_with(b, OTC_MUL, otc_softplus(b, otc_with(b, OTC_MUL, x, beta)), alpha);
  case HARD_SIGMOID: return unit_ramp(b, x, alpha, beta);
  case HARD_SWISH: return otc_mul(b, x, unit_ramp(b, x, 1.0 / 6, 0.5));
  default: return otc_clamp(b, x, alpha, beta);
  }
}

/* ---- As operators ---- */

static otc_expr relu(otc_builder *b) { return otc_with(b, OTC_MAX, otc_input(b, 0), 0); }

static otc_expr clip_by_attributes(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_expect_kind(b, "input", x, "f");
  return otc_clamp(b, x, otc_attr_float(b, "min", -FLT_MAX), otc_attr_float(b, "max", FLT_MAX));
}

static otc_expr clip(otc_builder *b) {
  otc_expr x = otc_input(b, 0), low = otc_scalar_input(b, 1, "min"), high = otc_scalar_input(b, 2, "max");
  if (low) x = otc_binary(b, OTC_MAX, x, low);
  return high ? otc_binary(b, OTC_MIN, x, high) : x;
}

static otc_expr leaky_relu(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  return otc_narrow(b, where_negative(b, x, otc_with(b, OTC_MUL, x, otc_attr_float(b, "alpha", 0.01F))));
}

static otc_expr prelu(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  return where_negative(b, x, otc_mul(b, x, otc_input(b, 1)));
}

static otc_expr thresholded_relu(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0), passes = otc_with(b, OTC_GT, x, otc_attr_float(b, "alpha", 1));
  return otc_narrow(b, zero_unless(b, passes, x));
}

static otc_expr elu(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  return otc_narrow(b, exponential_unit(b, x, x, otc_attr_float(b, "alpha", 1)));
}

static otc_expr selu(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0),
           unit = exponential_unit(b, x, x, otc_attr_float(b, "alpha", SELU_ALPHA));
  return otc_narrow(b, otc_with(b, OTC_MUL, unit, otc_attr_float(b, "gamma", SELU_GAMMA)));
}

static otc_expr celu(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  double alpha = otc_attr_float(b, "alpha", 1);
  return otc_narrow(b, exponential_unit(b, x, otc_with(b, OTC_DIV, x, alpha), alpha));
}

static otc_expr sigmoid(otc_builder *b) { return otc_narrow(b, otc_logistic(b, otc_float_input(b, 0))); }

otc_expr otc_swish(otc_builder *b, otc_expr x, double alpha) {
  return otc_mul(b, x, otc_logistic(b, alpha == 1 ? x : otc_with(b, OTC_MUL, x, alpha)));
}

static otc_expr swish(otc_builder *b) {
  return otc_narrow(b, otc_swish(b, otc_float_input(b, 0), otc_attr_float(b, "alpha", 1)));
}

static otc_expr hard_sigmoid(otc_builder *b) {
  double alpha = otc_attr_float(b, "alpha", 0.2F), beta = otc_attr_float(b, "beta", 0.5F);
  return otc_narrow(b, unit_ramp(b, otc_float_input(b, 0), alpha, beta));
}

static otc_expr hard_swish(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  return otc_narrow(b, otc_mul(b, x, unit_ramp(b, x, 1.0 / 6, 0.5)));
}

static otc_expr softplus(otc_builder *b) { return otc_narrow(b, otc_softplus(b, otc_float_input(b, 0))); }

static otc_expr mish(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  return otc_narrow(b, otc_mul(b, x, otc_unary(b, OTC_TANH, otc_softplus(b, x))));
}

static otc_expr softsign(otc_builder *b) { return otc_narrow(b, softsign_of(b, otc_float_input(b, 0))); }

otc_expr otc_erf_gelu(otc_builder *b, otc_expr x) {
  otc_expr erf = otc_unary(b, OTC_ERF, otc_with(b, OTC_MUL, x, M_SQRT1_2));
  return otc_mul(b, otc_with(b, OTC_MUL, x, 0.5), otc_with(b, OTC_ADD, erf, 1));
}

/* (1 + tanh(u)) / 2 is 1 / (1 + exp(-2 u)), which costs less and cancels nothing. */
otc_expr otc_tanh_gelu(otc_builder *b, otc_expr x) {
  double factor = -2 * sqrt(M_2_PI);
  otc_expr slope = otc_with(b, OTC_ADD, otc_with(b, OTC_MUL, otc_mul(b, x, x), factor * 0.044715), factor);
  return otc_div(b, x, otc_with(b, OTC_ADD, otc_unary(b, OTC_EXP, otc_mul(b, x, slope)), 1));
}

otc_expr otc_gelu(otc_builder *b, otc_expr x) {
  return otc_attr_choice(b, "approximate", "none tanh") ? otc_tanh_gelu(b, x) : otc_erf_gelu(b, x);
}

static otc_expr gelu(otc_builder *b) { return otc_narrow(b, otc_gelu(b, otc_float_input(b, 0))); }

static otc_expr shrink(otc_builder *b) {
  otc_expr x = otc_as_real(b, otc_input(b, 0));
  double bias = otc_attr_float(b, "bias", 0), limit = otc_attr_float(b, "lambd", 0.5F);
  otc_expr upper =
      otc_select(b, otc_with(b, OTC_GT, x, limit), otc_with(b, OTC_SUB, x, bias), otc_number(b, x->dtype, 0));
  return otc_narrow(b, otc_select(b, otc_with(b, OTC_LT, x, -limit), otc_with(b, OTC_ADD, x, bias), upper));
}

const otc_op otc_activation_ops[] = {
    {"Celu", 12, celu, "alpha", 1, 1},
    {"Clip", 6, clip_by_attributes, "min max", 1, 1},
    {"Clip", 11, clip, "", 1, 3},
    {"Elu", 6, elu, "alpha", 1, 1},
    {"Gelu", 20, gelu, "approximate", 1, 1},
    {"HardSigmoid", 6, hard_sigmoid, "alpha beta", 1, 1},
    {"HardSwish", 14, hard_swish, "", 1, 1},
    {"LeakyRelu", 6, leaky_relu, "alpha", 1, 1},
    {"Mish", 18, mish, "", 1, 1},
    {"PRelu", 7, prelu, "", 2, 2},
    {"Relu", 6, relu, "", 1, 1},
    {"Selu", 6, selu, "alpha gamma", 1, 1},
    {"Shrink", 9, shrink, "bias lambd", 1, 1},
    {"Sigmoid", 6, sigmoid, "", 1, 1},
    {"Softplus", 1, softplus, "", 1, 1},
    {"Softsign", 1, softsign, "", 1, 1},
    {"Swish", 24, swish, "alpha", 1, 1},
    {"ThresholdedRelu", 1, thresholded_relu, "alpha", 1, 1},
    {0},
};
