/* Operators that cut tensors apart and join them. */
#include "graph/ops/support.h"

static otc_size clamp_index(otc_size index, otc_size size, otc_size low, otc_size high) {
  /* So that nothing overflows beside a symbolic size. */
  if (!otc_is_symbolic(index))
    index = otc_min_i64(otc_max_i64(index, -2 * OTC_MAX_EXTENT), 2 * OTC_MAX_EXTENT);
  return otc_size_min(otc_size_max(otc_size_below(index, 0) ? otc_size_add(index, size) : index, low), high);
}

static otc_expr slice_axis(otc_builder *b, otc_expr x, int axis, otc_size start, otc_size end, int64_t step) {
  if (!step) otc_refuse(b, "'steps': expected numbers other than 0");
  otc_size size = x->shape.dims[axis], last = otc_size_sub(size, step < 0);
  start = clamp_index(start, size, 0, last);
  end = clamp_index(end, size, step > 0 ? 0 : -1, last);
  otc_size distance = step > 0 ? otc_size_sub(end, start) : otc_size_sub(start, end);
  if (otc_size_at_most(distance, 0)) return otc_slice(b, x, axis, 0, 0, 1);
  step = otc_min_i64(otc_max_i64(step, -2 * OTC_MAX_EXTENT), 2 * OTC_MAX_EXTENT);
  otc_size count = otc_size_ceil_div(distance, step > 0 ? step : -step);
  return otc_slice(b, x, axis, start, count, count == 1 ? 1 : step);
}

static otc_expr slice(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  if (!otc_optional_input(b, 1)) otc_required_attr(b, "starts", OTC_ATTR_INTS);
  otc_ints starts = otc_attr_or_input_sizes(b, "starts", 1), ends = otc_attr_or_input_sizes(b, "ends", 2);
  otc_ints given = otc_attr_or_input_ints(b, "axes", 3), steps = otc_input_ints(b, 4, "steps");
  otc_ints axes = otc_axis_list(b, given, x->shape.rank);
  otc_expect_count(b, "ends", ends.count, starts.count);
  if (steps.at) otc_expect_count(b, "steps", steps.count, starts.count);
  if (given.at || starts.count > axes.count) otc_expect_count(b, "starts", starts.count, axes.count);
  for (int i = 0; i < starts.count; i++)
    x = slice_axis(b, x, (int)axes.at[i], starts.at[i], ends.at[i], steps.at ? steps.at[i] : 1);
  return x;
}

/* From opset 18 the last part may be shorter. */
static otc_ints equal_parts(otc_builder *b, otc_size total, int count) {
  otc_size each = otc_opset(b) < 18 ? otc_divide_evenly(b, "the size to split", total, count)
                                    : otc_size_ceil_div(total, count);
  otc_size *sizes = otc_scratch(b, count, sizeof *sizes);
  for (int i = 0; i < count; i++) {
    sizes[i] = otc_size_min(each, total);
    total = otc_size_sub(total, sizes[i]);
  }
  return (otc_ints){count, sizes};
}

static otc_expr split(otc_builder *b) {
  otc_expr x = otc_input(b, 0), first = NULL;
  int axis = otc_attr_axis(b, 0, x->shape.rank), count = otc_current_node(b)->output_count;
  otc_size total = x->shape.dims[axis], start = 0;
  otc_expect_range(b, "outputs", count, 1, INT32_MAX);
  otc_ints sizes = otc_attr_or_input_sizes(b, "split", 1);
  int64_t stated = otc_attr_int(b, "num_outputs", -1);
  if (stated != -1 && stated != count)
    otc_refuse(b, "attribute 'num_outputs': expected %d, as the node has, got %" PRId64, count, stated);
  if (stated != -1 && sizes.count) otc_refuse(b, "expected 'split' or 'num_outputs', got both");
  if (!sizes.count) sizes = equal_parts(b, total, count);
  otc_expect_count(b, "split", sizes.count, count);
  for (int i = 0; i < count; i++) {
    otc_size size = otc_expect_size(b, "split", sizes.at[i], 0, otc_size_sub(total, start));
    otc_expr part = otc_slice(b, x, axis, size ? start : 0, size, 1);
    if (i)
      otc_set_output(b, i, part);
    else
      first = part;
    start = otc_size_add(start, size);
  }
  if (!otc_size_equal(start, total))
    otc_refuse(b, "'split': expected a sum of %" PRId64 ", got %" PRId64, total, start);
  return first;
}

otc_expr otc_join(otc_builder *b, int count, const otc_expr *parts, int64_t axis) {
  enum { FEW_PARTS = 8 };
  int first = 0, kept_count = 0;
  for (int i = count - 1; i >= 0; i--)
    if (otc_count(parts[i])) first = i;
  int along = otc_axis(b, axis, parts[first]->shape.rank);
  otc_expr *kept = otc_scratch(b, count, sizeof *kept);
  for (int i = 0; i < count; i++) {
    const otc_shape *shape = &parts[i]->shape;
    bool adds_nothing = !otc_count(parts[i]) && (along >= shape->rank || !shape->dims[along]);
    if (i == first || !adds_nothing || parts[i]->dtype != parts[first]->dtype) kept[kept_count++] = parts[i];
  }
  return (count > FEW_PARTS ? otc_concat_many : otc_concat)(b, kept_count, kept, along);
}

static otc_expr concat(otc_builder *b) {
  int count = otc_current_node(b)->input_count;
  otc_expr *parts = otc_scratch(b, count, sizeof *parts);
  for (int i = 0; i < count; i++) parts[i] = otc_input(b, i);
  return otc_join(b, count, parts, otc_required_attr(b, "axis", OTC_ATTR_INT)->ints[0]);
}

const otc_op otc_slice_ops[] = {
    {"Concat", 4, concat, "axis", 1, -1},
    {"DynamicSlice", 1, slice, "", 3, 4},
    {"DynamicSlice", 10},
    {"Slice", 1, slice, "starts ends axes", 1, 1},
    {"Slice", 10, slice, "", 3, 5},
    {"Split", 2, split, "axis split", 1, 1},
    {"Split", 13, split, "axis", 1, 2},
    {"Split", 18, split, "axis num_outputs", 1, 2},
    {0},
};
