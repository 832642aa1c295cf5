/* Operators that add or remove a border. */
#include "graph/ops/support.h"

typedef enum { CONSTANT, REFLECT, EDGE, WRAP } pad_mode;

/* The element that `index`, which may lie outside an axis of `size`, repeats. */
static otc_expr fold_index(otc_builder *b, pad_mode mode, otc_expr index, otc_size size) {
  if (mode == WRAP) return otc_with_size(b, OTC_MOD, index, size);
  otc_size steps = otc_size_sub(size, 1);
  otc_expr last = otc_size_literal(b, OTC_I64, steps);
  if (mode == EDGE || otc_size_equal(size, 1))
    return otc_binary(b, OTC_MIN, otc_with(b, OTC_MAX, index, 0), last);
  otc_expr phase = otc_with_size(b, OTC_REM, otc_unary(b, OTC_ABS, index), otc_size_mul(2, steps));
  return otc_sub(b, last, otc_unary(b, OTC_ABS, otc_sub(b, phase, last)));
}

/* The `count` elements before an axis's start, or after its end. */
static otc_expr border(otc_builder *b, pad_mode mode, otc_expr x, int axis, int64_t count, bool is_after) {
  otc_size size = x->shape.dims[axis];
  if (mode == WRAP) return otc_slice(b, x, axis, is_after ? 0 : otc_size_sub(size, count), count, 1);
  if (mode == REFLECT) return otc_slice(b, x, axis, is_after ? otc_size_sub(size, 2) : count, count, -1);
  otc_shape shape = x->shape;
  shape.dims[axis] = count;
  return otc_broadcast(b, otc_slice(b, x, axis, is_after ? otc_size_sub(size, 1) : 0, 1, 1), &shape);
}

/* A kernel copies the middle of a concat as it is, where it would gather each element of a folded index. */
static otc_expr add_borders(otc_builder *b, pad_mode mode, otc_expr x, int axis, int64_t before,
                            int64_t after) {
  otc_expr parts[3];
  int count = 0;
  if (before > 0) parts[count++] = border(b, mode, x, axis, before, false);
  parts[count++] = x;
  if (after > 0) parts[count++] = border(b, mode, x, axis, after, true);
  return otc_concat(b, count, parts, axis);
}

static bool has_plain_borders(otc_size size, otc_size before, otc_size after) {
  return otc_are_numbers(before, after) && otc_size_below(otc_max_i64(before, after), size);
}

static otc_expr pad_with_copies(otc_builder *b, pad_mode mode, otc_expr x, const otc_size *before,
                                const otc_size *after) {
  otc_size cut_before[OTC_MAX_RANK] = {0}, cut_after[OTC_MAX_RANK] = {0};
  otc_shape shape = x->shape;
  for (int axis = 0; axis < shape.rank; axis++) {
    shape.dims[axis] = otc_size_add(shape.dims[axis], otc_size_add(before[axis], after[axis]));
    cut_before[axis] = otc_size_min(0, before[axis]);
    cut_after[axis] = otc_size_min(0, after[axis]);
  }
  x = otc_pad_or_crop(b, x, cut_before, cut_after, NULL);
  enum { MOST_CONCATS = 2 }; /* each triples a kernel's branches */
  for (int axis = shape.rank - 1, concats = 0; axis >= 0 && concats < MOST_CONCATS; axis--) {
    if (shape.dims[axis] == x->shape.dims[axis] ||
        !has_plain_borders(x->shape.dims[axis], before[axis], after[axis]))
      continue;
    x = add_borders(b, mode, x, axis, before[axis], after[axis]);
    concats++;
  }
  if (otc_shape_equal(&x->shape, &shape)) return x;
  otc_expr indices[OTC_MAX_RANK];
  for (int axis = 0; axis < shape.rank; axis++) {
    indices[axis] = otc_iota(b, &shape, axis);
    if (shape.dims[axis] == x->shape.dims[axis]) continue;
    if (!x->shape.dims[axis]) otc_refuse(b, "axis %d is empty, so only mode 'constant' can pad it", axis);
    otc_expr index = otc_with_size(b, OTC_SUB, indices[axis], otc_size_max(before[axis], 0));
    indices[axis] = fold_index(b, mode, index, x->shape.dims[axis]);
  }
  return otc_gather(b, x, &shape, indices);
}

static otc_expr pad(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  pad_mode mode = otc_attr_choice(b, "mode", "constant reflect edge wrap");
  otc_ints pads = otc_attr_or_input_sizes(b, "pads", 1);
  otc_ints axes = otc_axis_list(b, otc_input_ints(b, 3, "axes"), x->shape.rank);
  otc_expect_count(b, "pads", pads.count, 2 * axes.count);
  otc_size before[OTC_MAX_RANK] = {0}, after[OTC_MAX_RANK] = {0};
  for (int i = 0; i < axes.count; i++) {
    before[axes.at[i]] = otc_expect_size(b, "pads", pads.at[i], -OTC_MAX_EXTENT, OTC_MAX_EXTENT);
    after[axes.at[i]] = otc_expect_size(b, "pads", pads.at[axes.count + i], -OTC_MAX_EXTENT, OTC_MAX_EXTENT);
  }
  if (mode != CONSTANT) return pad_with_copies(b, mode, x, before, after);
  otc_expr fill = otc_scalar_input(b, 2, "constant_value");
  return otc_pad_or_crop(b, x, before, after,
                         fill ? fill : otc_number(b, x->dtype, otc_attr_float(b, "value", 0)));
}

static otc_expr center_crop_pad(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_ints sizes = otc_input_sizes(b, 1, "shape"),
           axes = otc_axis_list(b, otc_attr_ints(b, "axes"), x->shape.rank);
  otc_expect_count(b, "shape", sizes.count, axes.count);
  otc_size before[OTC_MAX_RANK] = {0}, after[OTC_MAX_RANK] = {0};
  for (int i = 0; i < axes.count; i++) {
    int64_t axis = axes.at[i];
    otc_size growth =
        otc_size_sub(otc_expect_size(b, "shape", sizes.at[i], 0, OTC_MAX_EXTENT), x->shape.dims[axis]);
    before[axis] = otc_size_at_most(0, growth) ? otc_size_div(growth, 2) : otc_size_ceil_div(growth, 2);
    after[axis] = otc_size_sub(growth, before[axis]);
  }
  return otc_pad_or_crop(b, x, before, after, otc_number(b, x->dtype, 0));
}

const otc_op otc_pad_ops[] = {
    {"CenterCropPad", 18, center_crop_pad, "axes", 2, 2},
    {"Pad", 2, pad, "mode pads value", 1, 1},
    {"Pad", 11, pad, "mode", 2, 3},
    {"Pad", 18, pad, "mode", 2, 4},
    {0},
};
