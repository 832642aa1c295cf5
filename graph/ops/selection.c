/* Operators that select or sort elements. */
#include "graph/ir/lines.h"
#include "graph/ops/ranking.h"

otc_expr otc_input_along_axis(otc_builder *b, int *axis) {
  otc_expr x = otc_input(b, 0);
  if (!otc_find_attr(b, "axis", OTC_ATTR_INT)) x = otc_reshape(b, x, OTC_SHAPE(otc_count(x)));
  *axis = otc_attr_axis(b, 0, x->shape.rank);
  return x;
}

static otc_size read_k(otc_builder *b) {
  if (otc_opset(b) < 10)
    return otc_expect_range(b, "K", otc_required_attr(b, "k", OTC_ATTR_INT)->ints[0], 0, OTC_MAX_EXTENT);
  otc_ints given = otc_input_sizes(b, 1, "K");
  otc_expect_count(b, "K", given.count, 1);
  return given.at[0];
}

static otc_expr top_k(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  int axis = otc_attr_axis(b, -1, x->shape.rank);
  otc_attr_flag(b, "sorted", true); /* 0 allows any order, so also this one */
  otc_shape shape = x->shape;
  shape.dims[axis] = otc_expect_size(b, "K", read_k(b), 0, x->shape.dims[axis]);
  otc_expr keys = otc_sort_keys(b, x);
  if (!otc_attr_flag(b, "largest", true)) keys = otc_unary(b, OTC_BIT_NOT, keys);
  otc_expr indices = otc_reshape(b, otc_sort_lines(b, otc_as_lines(b, keys, axis), shape.dims[axis]), &shape);
  otc_set_output(b, 1, indices);
  return otc_count(indices) ? otc_take_elements(b, x, axis, indices) : otc_constant(b, x->dtype, &shape, "");
}

static otc_expr non_zero(otc_builder *b) {
  otc_expr x = otc_input(b, 0), mask = x->dtype == OTC_BOOL ? x : otc_with(b, OTC_NE, x, 0),
           rows[OTC_MAX_RANK];
  if (!otc_count(x)) return otc_constant(b, OTC_I64, OTC_SHAPE(x->shape.rank, 0), "");
  otc_expr left = otc_unsqueeze(b, otc_true_positions(b, &mask, NULL), 1U << 0);
  if (!x->shape.rank) return otc_constant(b, OTC_I64, OTC_SHAPE(0, left->shape.dims[1]), "");
  /* Narrower divisions are faster. */
  if (otc_size_at_most(otc_count(x), INT32_MAX)) left = otc_cast(b, left, OTC_U32);
  for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
    rows[axis] = otc_cast(b, axis ? otc_with_size(b, OTC_REM, left, x->shape.dims[axis]) : left, OTC_I64);
    left = otc_with_size(b, OTC_DIV, left, x->shape.dims[axis]);
  }
  return otc_concat(b, x->shape.rank, rows, 0);
}

static otc_expr compress(otc_builder *b) {
  int axis;
  otc_expr x = otc_input_along_axis(b, &axis), condition = otc_input(b, 1);
  otc_expect_kind(b, "condition", condition, "b");
  /* As in ONNX Runtime, a condition of any shape is read in order, and only as far as the axis goes. */
  condition = otc_reshape(b, condition, OTC_SHAPE(otc_count(condition)));
  condition = otc_slice(b, condition, 0, 0, otc_size_min(otc_count(condition), x->shape.dims[axis]), 1);
  return otc_take(b, x, axis,
                  otc_count(condition) ? otc_true_positions(b, &condition, NULL)
                                       : otc_cast(b, condition, OTC_I64));
}

const otc_op otc_selection_ops[] = {
    {"Compress", 9, compress, "axis", 2, 2, .runs = OTC_RUNS_WITH_COUNT},
    {"NonZero", 9, non_zero, "", 1, 1, .runs = OTC_RUNS_WITH_COUNT},
    {"TopK", 1, top_k, "axis k", 1, 1},
    {"TopK", 10, top_k, "axis", 2, 2},
    {"TopK", 11, top_k, "axis largest sorted", 2, 2},
    {0},
};
