/* Builds the primitives that only move elements. */
#include "graph/ir/interning.h"

#include "graph/ir/layouts.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Longer ones nest, so that kernels find a part by bisection, and fusion can cut between them. */
enum { MAX_CONCAT_PARTS = 8 };

otc_shape otc_broadcast_shapes(otc_builder *b, const otc_shape *x, const otc_shape *y) {
  const otc_shape *shorter = x->rank < y->rank ? x : y;
  otc_shape result = shorter == x ? *y : *x;
  for (int axis = 0; axis < shorter->rank; axis++) {
    otc_size *size = &result.dims[result.rank - shorter->rank + axis], other = shorter->dims[axis];
    if (other == 1) continue;
    if (*size != 1 && otc_size_equal(*size, other))
      *size = otc_is_symbolic(other) ? *size : other;
    else if (otc_size_equal(*size, 1))
      *size = other;
    else if (!otc_size_equal(other, 1))
      otc_refuse(b, "shapes %s and %s do not broadcast", otc_shape_text(x).text, otc_shape_text(y).text);
  }
  return result;
}

otc_expr otc_broadcast(otc_builder *b, otc_expr x, const otc_shape *shape) {
  otc_view_map map = {0};
  int added = shape->rank - x->shape.rank;
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < x->shape.rank; axis++) {
    otc_size size = x->shape.dims[axis];
    map.axis[added + axis] = axis;
    map.step[added + axis] = size != 1 && otc_size_equal(size, shape->dims[added + axis]);
    fits = map.step[added + axis] || otc_size_equal(size, 1);
  }
  if (!fits)
    otc_refuse(b, "shape %s does not broadcast to %s", otc_shape_text(&x->shape).text,
               otc_shape_text(shape).text);
  return otc_view(b, x, shape, &map);
}

otc_expr otc_specialise_axes(otc_builder *b, otc_expr x, otc_axes axes) {
  otc_shape shape = x->shape;
  for (int axis = 0; axis < shape.rank; axis++)
    if (axes >> axis & 1) shape.dims[axis] = otc_size_specialise(shape.dims[axis]);
  return otc_shape_equal(&shape, &x->shape) ? x : otc_broadcast(b, x, &shape);
}

bool otc_shapes_agree(const otc_shape *x, const otc_shape *y) {
  bool agree = x->rank == y->rank;
  for (int axis = 0; agree && axis < x->rank; axis++) agree = otc_size_equal(x->dims[axis], y->dims[axis]);
  return agree;
}

otc_expr otc_reshape(otc_builder *b, otc_expr x, const otc_shape *given) {
  otc_shape checked = otc_checked_shape(b, given);
  const otc_shape *shape = &checked;
  if (!otc_size_equal(otc_shape_count(shape), otc_count(x)))
    otc_refuse(b, "cannot reshape %s to %s: the element counts differ", otc_shape_text(&x->shape).text,
               otc_shape_text(shape).text);
  if (otc_shape_equal(&x->shape, shape)) return x;
  if (x->kind == OTC_RESHAPE && !otc_is_materialised(x) && otc_may_absorb(b, x) &&
      !otc_shape_equal(&x->operands[0]->shape, shape))
    return otc_inherit(b, otc_reshape(b, x->operands[0], shape), x);
  return otc_intern(b, (otc_value){OTC_RESHAPE, x->dtype, *shape, 1, &x});
}

otc_expr otc_transpose(otc_builder *b, otc_expr x, const int *order) {
  otc_shape shape = {.rank = x->shape.rank};
  otc_view_map map = {0};
  otc_axes seen = 0;
  for (int axis = 0; axis < shape.rank; axis++) {
    otc_check_axis(b, x, order[axis]);
    if (seen >> order[axis] & 1) otc_refuse(b, "the permutation repeats axis %d", order[axis]);
    seen |= 1U << order[axis];
    shape.dims[axis] = x->shape.dims[order[axis]];
    map.axis[axis] = order[axis];
    map.step[axis] = 1;
  }
  return otc_view(b, x, &shape, &map);
}

otc_expr otc_slice(otc_builder *b, otc_expr x, int axis, otc_size start, otc_size count, int64_t step) {
  otc_check_axis(b, x, axis);
  otc_shape shape = x->shape;
  otc_view_map map = {0};
  for (int k = 0; k < shape.rank; k++) map.axis[k] = k, map.step[k] = 1;
  shape.dims[axis] = count;
  map.start[axis] = start;
  map.step[axis] = step;
  return otc_view(b, x, &shape, &map);
}

/* Held to a little beyond any axis, so that sums of them cannot overflow. */
static otc_size distance(int64_t step, otc_size steps) {
  const int64_t far = 2 * OTC_MAX_ELEMENTS;
  step = otc_min_i64(otc_max_i64(step, -far), far);
  if (otc_is_symbolic(steps) || steps <= far / llabs(step)) return otc_size_mul(step, steps);
  return step < 0 ? -far : far;
}

/* Zeroes what has no effect, so that equal views have equal bytes. */
static otc_view_map checked_map(otc_builder *b, otc_expr x, const otc_shape *shape,
                                const otc_view_map *given) {
  otc_view_map map = {0};
  otc_size low[OTC_MAX_RANK] = {0}, high[OTC_MAX_RANK] = {0};
  for (int k = 0; k < shape->rank; k++) {
    if (shape->dims[k] == 1 || !given->step[k]) continue;
    otc_check_axis(b, x, (int)given->axis[k]);
    map.axis[k] = given->axis[k];
    map.step[k] = given->step[k];
    otc_size *reach = &(map.step[k] < 0 ? low : high)[map.axis[k]];
    *reach = otc_size_add(*reach, distance(map.step[k], otc_size_sub(shape->dims[k], 1)));
  }
  for (int axis = 0; axis < x->shape.rank; axis++) {
    map.start[axis] = given->start[axis];
    if (otc_size_below(map.start[axis], otc_size_sub(0, low[axis])) ||
        !otc_size_below(map.start[axis], otc_size_sub(x->shape.dims[axis], high[axis])))
      otc_refuse(b, "a view of shape %s reaches outside axis %d of shape %s", otc_shape_text(shape).text,
                 axis, otc_shape_text(&x->shape).text);
  }
  return map;
}

static otc_view_map compose(otc_expr inner, const otc_shape *shape, const otc_view_map *outer) {
  otc_view_map map = *inner->view;
  for (int k = 0; k < inner->shape.rank; k++) {
    otc_size *start = &map.start[inner->view->axis[k]];
    *start = otc_size_add(*start, otc_size_mul(outer->start[k], inner->view->step[k]));
  }
  for (int k = 0; k < shape->rank; k++) {
    map.axis[k] = inner->view->axis[outer->axis[k]];
    map.step[k] = outer->step[k] * inner->view->step[outer->axis[k]];
  }
  return map;
}

/* Whether the view visits all of x once, in order. */
static bool keeps_order(otc_expr x, const otc_shape *shape, const otc_view_map *map) {
  int64_t previous = -1;
  for (int k = 0; k < shape->rank; k++) {
    if (shape->dims[k] == 1) continue;
    if (map->step[k] != 1 || map->axis[k] <= previous || shape->dims[k] != x->shape.dims[map->axis[k]])
      return false;
    previous = map->axis[k];
  }
  return otc_shape_count(shape) == otc_count(x);
}

otc_expr otc_view(otc_builder *b, otc_expr x, const otc_shape *wanted, const otc_view_map *given) {
  otc_shape checked = otc_checked_shape(b, wanted);
  const otc_shape *shape = &checked;
  if (!otc_shape_count(shape)) return otc_constant(b, x->dtype, shape, "");
  otc_view_map map = checked_map(b, x, shape, given);
  if (keeps_order(x, shape, &map)) return otc_reshape(b, x, shape);
  if (x->kind == OTC_VIEW && otc_may_absorb(b, x)) {
    map = compose(x, shape, &map);
    otc_expr composed = otc_view(b, x->operands[0], shape, &map);
    return composed == x->operands[0] ? composed : otc_inherit(b, composed, x);
  }
  const otc_view_map *kept = otc_arena_copy(&b->graph->arena, &map, sizeof map);
  return otc_intern(b, (otc_value){OTC_VIEW, x->dtype, *shape, 1, &x, .view = kept});
}

otc_expr otc_view_like(otc_builder *b, otc_expr like, otc_expr x) {
  return otc_inherit(
      b, like->kind == OTC_VIEW ? otc_view(b, x, &like->shape, like->view) : otc_reshape(b, x, &like->shape),
      like);
}

bool otc_varies_only_along(otc_expr value, int axis) {
  for (int k = 0; k < value->shape.rank; k++)
    if (k != axis && value->shape.dims[k] > 1 && (value->kind != OTC_VIEW || value->view->step[k]))
      return false;
  return true;
}

bool otc_repeats_fixed_vector(otc_expr value, int axis) {
  if (!value->constant || !otc_varies_only_along(value, axis)) return false;
  if (!value->depends_on_sizes) return true;
  bool is_placed = value->kind == OTC_VIEW && !otc_is_symbolic(value->shape.dims[axis]);
  for (int k = 0; is_placed && k < OTC_MAX_RANK; k++) is_placed = !otc_is_symbolic(value->view->start[k]);
  return is_placed && !value->operands[0]->depends_on_sizes;
}

static bool is_amount(otc_size size) {
  return otc_size_at_most(0, size) && otc_size_at_most(size, OTC_LARGEST_SIZE / 4);
}

otc_expr otc_pad(otc_builder *b, otc_expr x, const otc_size *before, const otc_size *after, otc_expr fill) {
  otc_check_same_type(b, x, fill);
  if (otc_count(fill) != 1)
    otc_refuse(b, "expected one fill value, got shape %s", otc_shape_text(&fill->shape).text);
  otc_expr operands[] = {x, otc_reshape(b, fill, &(otc_shape){0})};
  otc_value value = {OTC_PAD, x->dtype, x->shape, 2, operands, .before = {0}};
  for (int axis = 0; axis < x->shape.rank; axis++) {
    if (!is_amount(before[axis]) || !is_amount(after[axis]))
      otc_refuse(b, "cannot pad axis %d by %" PRId64 " and %" PRId64, axis, before[axis], after[axis]);
    value.before[axis] = before[axis];
    value.shape.dims[axis] = otc_size_add(value.shape.dims[axis], otc_size_add(before[axis], after[axis]));
  }
  if (otc_shape_equal(&value.shape, &x->shape)) return x;
  if (!otc_count(x)) return otc_broadcast(b, operands[1], &value.shape);
  return otc_intern(b, value);
}

otc_expr otc_concat(otc_builder *b, int count, const otc_expr *parts, int axis) {
  if (count < 1) otc_refuse(b, "there is nothing to concatenate");
  otc_check_axis(b, parts[0], axis);
  otc_expr *filled = otc_scratch(b, count, sizeof(otc_expr));
  otc_value value = {OTC_CONCAT, parts[0]->dtype, parts[0]->shape, 0, filled, .axis = axis};
  value.shape.dims[axis] = 0;
  for (int i = 0; i < count; i++) {
    otc_shape rest = parts[i]->shape;
    rest.dims[axis] = value.shape.dims[axis];
    otc_check_same_type(b, parts[0], parts[i]);
    if (!otc_shapes_agree(&rest, &value.shape))
      otc_refuse(b, "shapes %s and %s differ outside axis %d", otc_shape_text(&parts[0]->shape).text,
                 otc_shape_text(&parts[i]->shape).text, axis);
    rest = value.shape;
    rest.dims[axis] = parts[i]->shape.dims[axis];
    value.shape.dims[axis] = otc_size_add(value.shape.dims[axis], rest.dims[axis]);
    value.shape = otc_checked_shape(b, &value.shape);
    if (otc_count(parts[i]))
      filled[value.operand_count++] =
          otc_shape_equal(&rest, &parts[i]->shape) ? parts[i] : otc_broadcast(b, parts[i], &rest);
  }
  if (value.operand_count > MAX_CONCAT_PARTS) {
    int half = value.operand_count / 2;
    filled[0] = otc_concat(b, half, filled, axis);
    filled[1] = otc_concat(b, value.operand_count - half, filled + half, axis);
    value.operand_count = 2;
  }
  return value.operand_count == 1 ? filled[0] : otc_intern(b, value);
}

otc_expr otc_gather(otc_builder *b, otc_expr data, const otc_shape *shape, const otc_expr *indices) {
  otc_shape checked = otc_checked_shape(b, shape);
  shape = &checked;
  otc_expr operands[OTC_MAX_RANK + 1] = {data};
  for (int axis = 0; axis < data->shape.rank; axis++) {
    if (!strchr("iu", otc_dtypes[indices[axis]->dtype].kind))
      otc_refuse(b, "expected integer indices, got %s", otc_dtypes[indices[axis]->dtype].name);
    operands[axis + 1] = otc_broadcast(b, indices[axis], shape);
  }
  if (!otc_count(data) && otc_shape_count(shape))
    otc_refuse(b, "every index is out of range, because the data has shape %s",
               otc_shape_text(&data->shape).text);
  return otc_intern(b, (otc_value){OTC_GATHER, data->dtype, *shape, data->shape.rank + 1, operands});
}

otc_expr otc_update(otc_builder *b, otc_expr x, int axis, otc_size length, otc_expr elements,
                    otc_expr positions) {
  otc_expr operands[] = {x, elements, otc_broadcast(b, positions, &elements->shape)};
  otc_value value = {OTC_UPDATE, x->dtype, x->shape, 3, operands, .axis = axis};
  value.shape.dims[axis] = length;
  return otc_intern(b, value);
}

void otc_offer_update(otc_builder *b, otc_expr update, otc_expr whole) {
  if (update->id < whole->id) OTC_PUSH(&b->graph->arena, b->graph->update_forms, {update, whole});
}
