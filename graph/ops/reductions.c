/* Reductions, and the softmax family. */
#include "graph/ops/support.h"

/* The variants that are more than one reduction by an otc_fn. */
enum { MEAN = OTC_FN_COUNT, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

otc_expr otc_mean(otc_builder *b, otc_axes axes, otc_expr x) {
  return otc_with_size(b, OTC_DIV, otc_reduce(b, OTC_ADD, axes, x), otc_count_along(x, axes));
}

otc_expr otc_lp_term(otc_builder *b, otc_expr x, int64_t p) {
  return otc_power(b, p % 2 ? otc_unary(b, OTC_ABS, x) : x, (double)p);
}

otc_expr otc_lp_root(otc_builder *b, otc_expr sum, int64_t p) {
  return p == 2 ? otc_unary(b, OTC_SQRT, sum) : otc_power(b, sum, 1 / (double)p);
}

otc_expr otc_lp_norm(otc_builder *b, otc_axes axes, otc_expr x, int64_t p) {
  return otc_lp_root(b, otc_reduce(b, OTC_ADD, axes, otc_lp_term(b, x, p)), p);
}

static otc_expr log_sum(otc_builder *b, otc_axes axes, otc_expr x) {
  return otc_unary(b, OTC_LOG, otc_reduce(b, OTC_ADD, axes, x));
}

otc_expr otc_log_sum_exp(otc_builder *b, otc_axes axes, otc_expr x) {
  otc_expr top = otc_reduce(b, OTC_MAX, axes, x);
  otc_expr shift = otc_select(b, otc_unary(b, OTC_ISINF, top), otc_number(b, x->dtype, 0), top);
  return otc_add(b, log_sum(b, axes, otc_unary(b, OTC_EXP, otc_sub(b, x, shift))), shift);
}

static otc_expr reduce_by_variant(otc_builder *b, otc_axes axes, otc_expr x) {
  switch (otc_variant(b)) {
  case MEAN: return otc_mean(b, axes, otc_widen(b, x));
  case L1: return otc_lp_norm(b, axes, x, 1);
  case L2: return otc_lp_norm(b, axes, otc_as_real(b, x), 2);
  case SUM_SQUARE: return otc_reduce(b, OTC_ADD, axes, otc_power(b, otc_widen(b, x), 2));
  case LOG_SUM: return log_sum(b, axes, otc_as_real(b, x));
  case LOG_SUM_EXP: return otc_log_sum_exp(b, axes, otc_as_real(b, x));
  default: return otc_reduce(b, otc_variant(b), axes, x);
  }
}

static otc_expr apply_keepdims(otc_builder *b, otc_axes axes, otc_expr reduced) {
  return otc_attr_flag(b, "keepdims", true) ? reduced : otc_squeeze(b, reduced, axes);
}

static otc_expr reduce(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_ints given = otc_attr_or_input_ints(b, "axes", 1);
  bool none_if_empty = otc_attr_flag(b, "noop_with_empty_axes", false);
  otc_axes axes = given.count || none_if_empty ? 0 : otc_axis_span(0, x->shape.rank);
  for (int i = 0; i < given.count; i++)
    axes |= 1U << otc_axis(b, given.at[i], x->shape.rank); /* may repeat */
  return apply_keepdims(b, axes, otc_narrow(b, reduce_by_variant(b, axes, x)));
}

otc_expr otc_is_extreme(otc_builder *b, otc_expr x, otc_expr extreme) {
  otc_expr equal = otc_binary(b, OTC_EQ, x, extreme);
  return otc_is_float(x->dtype) ? otc_binary(b, OTC_OR, equal, otc_unary(b, OTC_ISNAN, x)) : equal;
}

static otc_expr find_extreme(otc_builder *b, otc_fn fn, otc_expr x, int axis, bool last) {
  otc_expr found = otc_is_extreme(b, x, otc_reduce(b, fn, 1U << axis, x));
  otc_expr elsewhere = otc_size_literal(b, OTC_I64, last ? 0 : x->shape.dims[axis]);
  return otc_reduce(b, last ? OTC_MAX : OTC_MIN, 1U << axis,
                    otc_select(b, found, otc_iota(b, &x->shape, axis), elsewhere));
}

static otc_expr arg_extreme(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  int axis = otc_attr_axis(b, 0, x->shape.rank);
  if (!x->shape.dims[axis])
    otc_refuse(b, "expected elements on axis %d, got shape %s", axis, otc_shape_text(&x->shape).text);
  bool last = otc_attr_flag(b, "select_last_index", false);
  return apply_keepdims(b, 1U << axis, find_extreme(b, otc_variant(b), x, axis, last));
}

/* Before opset 13 the softmax family takes all axes from `axis` on as one. */
enum { ONE_AXIS, TRAILING_AXES };

static otc_axes softmax_axes(otc_builder *b, otc_expr x) {
  if (otc_variant(b) == ONE_AXIS) return 1U << otc_attr_axis(b, -1, x->shape.rank);
  return otc_axis_span(otc_attr_axis(b, 1, x->shape.rank), x->shape.rank);
}

/* Shifted so that its exponential stays finite. */
static otc_expr below_maximum(otc_builder *b, otc_axes axes, otc_expr x) {
  return otc_sub(b, x, otc_reduce(b, OTC_MAX, axes, x));
}

otc_expr otc_softmax(otc_builder *b, otc_axes axes, otc_expr x) {
  otc_expr weights = otc_unary(b, OTC_EXP, below_maximum(b, axes, x));
  return otc_div(b, weights, otc_reduce(b, OTC_ADD, axes, weights));
}

static otc_expr softmax(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  return otc_narrow(b, otc_softmax(b, softmax_axes(b, x), x));
}

/* The sum of exp(shifted) less the 1 of its largest term, which would round small ones away. */
static otc_expr sum_beyond_one(otc_builder *b, otc_axes axes, otc_expr shifted) {
  otc_expr is_top = otc_with(b, OTC_EQ, shifted, 0), zero = otc_number(b, shifted->dtype, 0);
  otc_expr others = otc_select(b, is_top, zero, otc_unary(b, OTC_EXP, shifted));
  otc_expr ties = otc_reduce(b, OTC_ADD, axes, otc_select(b, is_top, otc_number(b, shifted->dtype, 1), zero));
  otc_expr sum = otc_add(b, otc_reduce(b, OTC_ADD, axes, others), otc_with(b, OTC_SUB, ties, 1));
  return otc_with(b, OTC_MAX, sum, 0); /* shows passes/exactness.c that log1p stays clear of its pole */
}

otc_expr otc_log_softmax(otc_builder *b, otc_axes axes, otc_expr x) {
  otc_expr shifted = below_maximum(b, axes, x);
  return otc_sub(b, shifted, otc_unary(b, OTC_LOG1P, sum_beyond_one(b, axes, shifted)));
}

static otc_expr log_softmax(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  return otc_narrow(b, otc_log_softmax(b, softmax_axes(b, x), x));
}

static otc_expr hardmax(otc_builder *b) {
  otc_expr x = otc_input(b, 0), rows = x;
  otc_axes axes = softmax_axes(b, x);
  int axis = __builtin_ctz(axes);
  for (int i = 1; i < __builtin_popcount(axes); i++) rows = otc_merge_axes(b, rows, axis);
  otc_expr first =
      otc_binary(b, OTC_EQ, otc_iota(b, &rows->shape, axis), find_extreme(b, OTC_MAX, rows, axis, false));
  return otc_reshape(b, otc_narrow(b, first), &x->shape);
}

// clang-format off
#define REDUCTION(name, axes_become_input, variant)                                                          \
  {name, 1, reduce, "axes keepdims", 1, 1, variant},                                                         \
  {name, axes_become_input, reduce, "keepdims noop_with_empty_axes", 1, 2, variant}
// clang-format on

const otc_op otc_reduction_ops[] = {
    {"ArgMax", 1, arg_extreme, "axis keepdims", 1, 1, OTC_MAX},
    {"ArgMax", 12, arg_extreme, "axis keepdims select_last_index", 1, 1, OTC_MAX},
    {"ArgMin", 1, arg_extreme, "axis keepdims", 1, 1, OTC_MIN},
    {"ArgMin", 12, arg_extreme, "axis keepdims select_last_index", 1, 1, OTC_MIN},
    {"Hardmax", 1, hardmax, "axis", 1, 1, TRAILING_AXES},
    {"Hardmax", 13, hardmax, "axis", 1, 1, ONE_AXIS},
    {"LogSoftmax", 1, log_softmax, "axis", 1, 1, TRAILING_AXES},
    {"LogSoftmax", 13, log_softmax, "axis", 1, 1, ONE_AXIS},
    REDUCTION("ReduceL1", 18, L1),
    REDUCTION("ReduceL2", 18, L2),
    REDUCTION("ReduceLogSum", 18, LOG_SUM),
    REDUCTION("ReduceLogSumExp", 18, LOG_SUM_EXP),
    REDUCTION("ReduceMax", 18, OTC_MAX),
    REDUCTION("ReduceMean", 18, MEAN),
    REDUCTION("ReduceMin", 18, OTC_MIN),
    REDUCTION("ReduceProd", 18, OTC_MUL),
    REDUCTION("ReduceSum", 13, OTC_ADD),
    REDUCTION("ReduceSumSquare", 18, SUM_SQUARE),
    {"Softmax", 1, softmax, "axis", 1, 1, TRAILING_AXES},
    {"Softmax", 13, softmax, "axis", 1, 1, ONE_AXIS},
    {0},
};
