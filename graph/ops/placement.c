/* Puts updates at evenly spaced positions, by views and padding alone. */
#include "graph/ops/placement.h"

otc_expr otc_identity(otc_builder *b, otc_fn fn, otc_dtype type) {
  return otc_literal(b, type, otc_fn_identity(fn, type));
}

otc_expr otc_pad_axis(otc_builder *b, otc_expr x, int axis, otc_size before, otc_size after, otc_expr fill) {
  otc_size befores[OTC_MAX_RANK] = {0}, afters[OTC_MAX_RANK] = {0};
  befores[axis] = before;
  afters[axis] = after;
  return otc_pad_or_crop(b, x, befores, afters, fill);
}

/* Moves the elements along `axis` to multiples of `step`, with zeros after each. */
static otc_expr spread(otc_builder *b, otc_expr x, int axis, int64_t step) {
  if (step == 1) return x;
  otc_expr zero = otc_number(b, x->dtype, 0);
  return otc_merge_axes(b, otc_pad_axis(b, otc_unsqueeze(b, x, 2U << axis), axis + 1, 0, step - 1, zero),
                        axis);
}

static otc_expr meet(otc_builder *b, otc_fn fn, otc_expr data, otc_expr updates) {
  return fn == OTC_REPLACE ? updates : otc_binary(b, fn, data, updates);
}

/* x at the box's positions, among zeros. */
static otc_expr embed(otc_builder *b, otc_expr x, const otc_target_box *box, const otc_shape *shape) {
  otc_size before[OTC_MAX_RANK] = {0}, after[OTC_MAX_RANK] = {0};
  for (int axis = 0; axis < shape->rank; axis++) {
    otc_size count = x->shape.dims[axis], last = otc_size_sub(count, 1);
    int64_t step = box->step[axis] ? box->step[axis] : 1;
    before[axis] = box->start[axis];
    if (step < 0) {
      x = otc_slice(b, x, axis, last, count, -1);
      before[axis] = otc_size_add_product(before[axis], last, step);
    }
    x = spread(b, x, axis, step < 0 ? -step : step);
    after[axis] = otc_size_sub(shape->dims[axis], otc_size_add(before[axis], x->shape.dims[axis]));
  }
  return otc_pad_or_crop(b, x, before, after, otc_number(b, x->dtype, 0));
}

otc_expr otc_place_in_box(otc_builder *b, otc_fn fn, otc_expr data, const otc_target_box *box,
                          otc_expr updates) {
  otc_expr met = meet(b, fn, data, embed(b, updates, box, &data->shape));
  if (otc_count(updates) == otc_count(data)) return met;
  otc_expr marks = otc_broadcast(b, otc_number(b, OTC_BOOL, 1), &updates->shape);
  return otc_select(b, embed(b, marks, box, &data->shape), met, data);
}
