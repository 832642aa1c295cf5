/* Operators that rearrange a tensor without computing. */
#include "graph/ir/layouts.h"
#include "graph/ops/support.h"

static otc_expr identity(otc_builder *b) { return otc_any_input(b, 0); }

static otc_shape stated_shape(otc_builder *b) {
  if (otc_opset(b) >= 5) return otc_input_shape(b, 1, "shape");
  const otc_attr *sizes = otc_required_attr(b, "shape", OTC_ATTR_INTS);
  otc_shape shape = {0};
  for (int i = 0; i < sizes->count; i++) otc_append_dim(b, &shape, sizes->ints[i]);
  return shape;
}

/* The product of the sizes above 0. */
static otc_size filled_count(otc_builder *b, const otc_shape *shape) {
  otc_size count = 1;
  for (int axis = 0; axis < shape->rank; axis++)
    count = otc_extent_product(b, count, otc_size_max(shape->dims[axis], 1));
  return count;
}

/* Splitting n into [n / 2, 2] needs a division at each element, unless n is written as 2 * (n / 2) first. */
static otc_expr split_evenly(otc_builder *b, otc_expr x, const otc_shape *shape) {
  for (int axis = 0; axis < x->shape.rank; axis++)
    for (int k = 0; k < 2 * (shape->rank - 1) && otc_is_symbolic(x->shape.dims[axis]); k++) {
      otc_size size = x->shape.dims[axis], parts = shape->dims[k / 2 + k % 2],
               each = shape->dims[k / 2 + !(k % 2)];
      if (otc_is_symbolic(each) || each < 2 || parts != otc_size_div(size, each)) continue;
      otc_size whole = otc_size_mul(parts, each);
      if (whole != size && otc_size_equal(whole, size)) x = otc_slice(b, x, axis, 0, whole, 1);
    }
  return otc_reshape(b, x, shape);
}

static otc_expr reshape(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  const otc_shape given = stated_shape(b);
  otc_shape shape = given;
  bool allow_zero = otc_attr_flag(b, "allowzero", false);
  int inferred = -1;
  otc_size others = 1;
  for (int axis = 0; axis < shape.rank; axis++) {
    otc_size size = otc_expect_size(b, "shape", shape.dims[axis], -1, OTC_MAX_EXTENT);
    if (otc_size_below(size, 1)) size = shape.dims[axis] = otc_size_specialise(size);
    if (size == -1) {
      if (inferred >= 0)
        otc_refuse(b, "'shape': expected at most one -1, got %s", otc_shape_text(&given).text);
      inferred = axis;
      continue;
    }
    if (size == 0 && !allow_zero) shape.dims[axis] = x->shape.dims[otc_axis(b, axis, x->shape.rank)];
    others = otc_extent_product(b, others, shape.dims[axis]);
  }
  otc_size total = otc_count(x);
  if (inferred >= 0 && allow_zero && !others && !total) { /* any size would fit, so the other axes decide */
    total = filled_count(b, &x->shape);
    others = filled_count(b, &shape);
  }
  if (inferred >= 0 ? !others || !otc_size_equal(otc_size_mod(total, others), 0)
                    : !otc_size_equal(total, others))
    otc_refuse(b, "cannot reshape %s to %s", otc_shape_text(&x->shape).text, otc_shape_text(&given).text);
  if (inferred >= 0) shape.dims[inferred] = otc_size_div(total, others);
  return split_evenly(b, x, &shape);
}

static otc_expr flatten(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  int rank = x->shape.rank, axis = (int)otc_expect_range(b, "axis", otc_attr_int(b, "axis", 1), -rank, rank);
  otc_axes rows = otc_axis_span(0, axis < 0 ? axis + rank : axis);
  return otc_reshape(b, x, OTC_SHAPE(otc_count_along(x, rows), otc_count_along(x, ~rows)));
}

static otc_expr squeeze(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_ints given = otc_attr_or_input_ints(b, "axes", 1);
  if (given.count) return otc_squeeze(b, x, otc_axis_set(b, given, x->shape.rank));
  otc_axes ones = 0;
  for (int axis = 0; axis < x->shape.rank; axis++)
    if (otc_size_equal(x->shape.dims[axis], 1)) ones |= 1U << axis;
  return otc_squeeze(b, x, ones);
}

static otc_expr unsqueeze(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  if (otc_opset(b) < 13) otc_required_attr(b, "axes", OTC_ATTR_INTS);
  otc_ints axes = otc_attr_or_input_ints(b, "axes", 1);
  int rank = (int)otc_expect_range(b, "rank", (int64_t)x->shape.rank + axes.count, 0, OTC_MAX_RANK);
  return otc_unsqueeze(b, x, otc_axis_set(b, otc_axis_list(b, axes, rank), rank));
}

static otc_expr transpose(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  int rank = x->shape.rank, order[OTC_MAX_RANK];
  otc_ints given = otc_attr_ints(b, "perm"), axes = otc_axis_list(b, given, rank);
  otc_expect_count(b, "perm", axes.count, rank);
  for (int k = 0; k < rank; k++) order[k] = given.at ? (int)axes.at[k] : rank - 1 - k;
  return otc_transpose(b, x, order);
}

static otc_expr expand(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_shape given = otc_input_shape(b, 1, "shape"), shape = otc_broadcast_shapes(b, &x->shape, &given);
  return otc_broadcast(b, x, &shape);
}

static otc_expr tile(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_ints repeats = otc_input_sizes(b, 1, "repeats");
  otc_expect_count(b, "repeats", repeats.count, x->shape.rank);
  for (int axis = 0; axis < repeats.count; axis++)
    x = otc_repeat_whole(b, x, axis, otc_expect_size(b, "repeats", repeats.at[axis], 0, OTC_MAX_EXTENT));
  return x;
}

static otc_expr depth_to_space(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_expect_rank(b, "input", x, 4, 4);
  int64_t block = otc_attr_positive(b, "blocksize");
  otc_size n = x->shape.dims[0], h = x->shape.dims[2], w = x->shape.dims[3];
  otc_size c = otc_divide_evenly(b, "channels", x->shape.dims[1], otc_extent_product(b, block, block));
  if (otc_attr_choice(b, "mode", "DCR CRD"))
    x = otc_transpose(b, otc_reshape(b, x, OTC_SHAPE(n, c, block, block, h, w)), (int[]){0, 1, 4, 2, 5, 3});
  else
    x = otc_transpose(b, otc_reshape(b, x, OTC_SHAPE(n, block, block, c, h, w)), (int[]){0, 3, 4, 1, 5, 2});
  x = otc_reshape(b, x, OTC_SHAPE(n, c, otc_size_mul(h, block), otc_size_mul(w, block)));
  /* One kernel that also moved the channels first would read a cache line for each element. */
  bool stays_last = otc_size_typical(c) >= OTC_FEWEST_CHANNEL_LANES && otc_is_channels_last(otc_input(b, 0));
  return stays_last ? otc_materialise_channels_last(b, x) : x;
}

static otc_expr space_to_depth(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_expect_rank(b, "input", x, 4, 4);
  int64_t block = otc_attr_positive(b, "blocksize");
  otc_size n = x->shape.dims[0], c = x->shape.dims[1];
  otc_size h = otc_divide_evenly(b, "height", x->shape.dims[2], block);
  otc_size w = otc_divide_evenly(b, "width", x->shape.dims[3], block);
  const int *order =
      otc_attr_choice(b, "mode", "DCR CRD") ? (int[]){0, 1, 3, 5, 2, 4} : (int[]){0, 3, 5, 1, 2, 4};
  x = otc_transpose(b, split_evenly(b, x, OTC_SHAPE(n, c, h, block, w, block)), order);
  return otc_reshape(b, x, OTC_SHAPE(n, otc_size_mul(otc_size_mul(c, block), block), h, w));
}

const otc_op otc_view_ops[] = {
    {"DepthToSpace", 1, depth_to_space, "blocksize", 1, 1},
    {"DepthToSpace", 11, depth_to_space, "blocksize mode", 1, 1},
    {"Expand", 8, expand, "", 2, 2},
    {"Flatten", 1, flatten, "axis", 1, 1},
    {"Identity", 1, identity, "", 1, 1},
    {"MemcpyFromHost", 1, identity, "", 1,
     1}, /* ONNX Runtime leaves these in a model that it saves for a GPU */
    {"MemcpyToHost", 1, identity, "", 1, 1},
    {"Reshape", 1, reshape, "consumed_inputs shape", 1, 1},
    {"Reshape", 5, reshape, "", 2, 2},
    {"Reshape", 14, reshape, "allowzero", 2, 2},
    {"SpaceToDepth", 1, space_to_depth, "blocksize", 1, 1},
    {"SpaceToDepth", 28, space_to_depth, "blocksize mode", 1, 1},
    {"Squeeze", 1, squeeze, "axes", 1, 1},
    {"Squeeze", 13, squeeze, "", 1, 2},
    {"Tile", 6, tile, "", 2, 2},
    {"Transpose", 1, transpose, "perm", 1, 1},
    {"Unsqueeze", 1, unsqueeze, "axes", 1, 1},
    {"Unsqueeze", 13, unsqueeze, "", 2, 2},
    {0},
};
