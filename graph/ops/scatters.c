/* Operators that write at indices. */
#include "graph/ops/placement.h"
#include "graph/ops/window.h"
#include "graph/segments/steps.h"

/* ---- ScatterElements and ScatterND ---- */

/* The data and the indices differ only along `axis`. An axis that the indices are broadcast along goes last,
 * so that one index moves a whole row. */
static otc_expr scatter_along(otc_builder *b, otc_scattering s, int axis, otc_expr indices) {
  int rank = indices->shape.rank, order[OTC_MAX_RANK] = {0}, inverse[OTC_MAX_RANK] = {0}, placed = 0;
  otc_axes varying = (otc_axes)otc_choose_once(b, (int)otc_varying_axes(indices)),
           shared = otc_axis_span(0, rank) & ~varying & ~(1U << axis);
  for (int last = 0; last < 2; last++)
    for (int k = 0; k < rank; k++)
      if (otc_has_axis(shared, k) == last) inverse[k] = placed, order[placed++] = k;
  otc_expr data = otc_transpose(b, s.data, order);
  otc_shape shape = *OTC_SHAPE(
      otc_count_along(indices, otc_axis_span(0, axis) & ~shared), indices->shape.dims[axis],
      otc_count_along(indices, otc_axis_span(axis + 1, rank) & ~shared), otc_count_along(indices, shared));
  s.coordinates[0] = otc_first_along(b, indices, shared);
  s.updates = otc_reshape(b, otc_transpose(b, s.updates, order), &shape);
  shape.dims[1] = s.data->shape.dims[axis];
  s.grid = *OTC_SHAPE(shape.dims[1]);
  s.data = otc_reshape(b, data, &shape);
  return otc_transpose(b, otc_reshape(b, otc_scatter(b, &s), &data->shape), inverse);
}

static otc_expr put_elements(otc_builder *b, otc_scattering s) {
  otc_expr data = s.data, indices = otc_input(b, 1);
  int axis = otc_attr_axis(b, 0, data->shape.rank);
  otc_expect_rank(b, "indices", indices, data->shape.rank, data->shape.rank);
  otc_expect_shape(b, "updates", s.updates, &indices->shape);
  for (int k = 0; k < data->shape.rank; k++) {
    if (k == axis) continue;
    if (otc_size_below(data->shape.dims[k], indices->shape.dims[k]))
      otc_refuse(b, "'indices' of shape %s are larger than 'data' of shape %s on axis %d",
                 otc_shape_text(&indices->shape).text, otc_shape_text(&data->shape).text, k);
    s.data = otc_slice(b, s.data, k, 0, indices->shape.dims[k], 1);
  }
  if (!otc_count(indices)) return data;
  otc_target_box box = {0};
  otc_progression p;
  if (!otc_find_progression(b, indices, data->shape.dims[axis], &p) ||
      p.axis != (indices->shape.dims[axis] != 1 ? axis : -1))
    return otc_place_in_box(b, OTC_REPLACE, data, &box, scatter_along(b, s, axis, indices));
  box.start[axis] = p.start;
  box.step[axis] = p.step;
  return otc_place_in_box(b, s.fn, data, &box, s.updates);
}

/* Exporters join one broadcast tensor per coordinate, and taking that keeps its structure in sight. */
static otc_expr coordinate(otc_builder *b, otc_expr indices, int k) {
  int last = indices->shape.rank - 1;
  bool joined = indices->kind == OTC_CONCAT && indices->axis == last &&
                indices->operand_count == indices->shape.dims[last];
  return joined ? indices->operands[k] : otc_slice(b, indices, last, k, 1, 1);
}

/* The result if the indices list a box in order, as for x[..., a:b] = y; else NULL. */
static otc_expr scatter_as_box(otc_builder *b, const otc_scattering *s) {
  otc_target_box box = {0};
  otc_shape shape = s->data->shape;
  int previous = -1;
  for (int k = 0; k < s->grid.rank; k++) {
    otc_progression p;
    if (!otc_find_progression(b, s->coordinates[k], s->grid.dims[k], &p) || (p.step && p.axis <= previous))
      return NULL;
    if (p.step) previous = p.axis;
    box.start[k] = p.start;
    box.step[k] = p.step;
    shape.dims[k] = p.step ? s->coordinates[k]->shape.dims[p.axis] : 1;
  }
  if (!otc_size_equal(otc_shape_count(&shape), otc_count(s->updates))) return NULL;
  return otc_place_in_box(b, s->fn, s->data, &box, otc_reshape(b, s->updates, &shape));
}

static otc_expr put_slices(otc_builder *b, otc_scattering s) {
  otc_expr data = s.data, indices = otc_input(b, 1);
  otc_expect_rank(b, "indices", indices, 1, OTC_MAX_RANK);
  otc_shape shape = indices->shape;
  s.grid = data->shape;
  s.grid.rank = (int)otc_expect_range(b, "indices.shape[-1]", otc_size_specialise(shape.dims[--shape.rank]),
                                      0, data->shape.rank);
  otc_size count = otc_shape_count(&shape), shared = otc_count_along(data, ~otc_axis_span(0, s.grid.rank));
  for (int k = s.grid.rank; k < data->shape.rank; k++) otc_append_dim(b, &shape, data->shape.dims[k]);
  otc_expect_shape(b, "updates", s.updates, &shape);
  if (!otc_count(s.updates)) return data;
  for (int k = 0; k < s.grid.rank; k++) s.coordinates[k] = coordinate(b, indices, k);
  otc_expr boxed = scatter_as_box(b, &s);
  if (boxed) return boxed;
  if (!s.grid.rank) { /* an empty index addresses the whole tensor */
    s.grid = *OTC_SHAPE(1);
    s.coordinates[0] = otc_broadcast(b, otc_number(b, OTC_I64, 0), OTC_SHAPE(count));
  }
  s.data = otc_reshape(b, data, OTC_SHAPE(1, otc_shape_count(&s.grid), 1, shared));
  s.updates = otc_reshape(b, s.updates, OTC_SHAPE(1, count, 1, shared));
  return otc_reshape(b, otc_scatter(b, &s), &data->shape);
}

enum { ELEMENTS, SLICES };

static otc_expr put(otc_builder *b, otc_fn fn, otc_expr data, otc_expr updates) {
  return (otc_variant(b) == SLICES ? put_slices : put_elements)(b, (otc_scattering){fn, data, updates});
}

static otc_expr add_as(otc_builder *b, otc_dtype type, otc_expr data, otc_expr updates) {
  return put(b, OTC_ADD, otc_cast(b, data, type), otc_cast(b, updates, type));
}

static otc_expr floor_divide(otc_builder *b, otc_expr x, otc_expr y) {
  return otc_div(b, otc_sub(b, x, otc_binary(b, OTC_MOD, x, y)), y);
}

/* No sum may overflow, so those of 64-bit integers are taken and divided in two halves. */
static otc_expr put_mean(otc_builder *b, otc_expr data, otc_expr updates) {
  if (data->dtype == OTC_BOOL) otc_refuse(b, "a mean is not defined for bool");
  otc_dtype type = otc_is_float(data->dtype) ? OTC_F64 : data->dtype == OTC_U64 ? OTC_U64 : OTC_I64;
  otc_expr one = otc_number(b, type, 1);
  otc_expr counts =
      put(b, OTC_ADD, otc_broadcast(b, one, &data->shape), otc_broadcast(b, one, &updates->shape));
  if (type == OTC_F64) return otc_div(b, add_as(b, type, data, updates), counts);
  if (data->dtype != type) return floor_divide(b, add_as(b, type, data, updates), counts);
  otc_expr base = otc_number(b, type, 0x1p32);
  otc_expr high = put(b, OTC_ADD, floor_divide(b, data, base), floor_divide(b, updates, base));
  otc_expr low = put(b, OTC_ADD, otc_binary(b, OTC_MOD, data, base), otc_binary(b, OTC_MOD, updates, base));
  low = otc_add(b, low, otc_mul(b, otc_binary(b, OTC_MOD, high, counts), base));
  return otc_add(b, otc_mul(b, floor_divide(b, high, counts), base), otc_div(b, low, counts));
}

static otc_expr scatter(otc_builder *b) {
  static const otc_fn fns[] = {OTC_REPLACE, OTC_ADD, OTC_MUL, OTC_MAX, OTC_MIN};
  otc_expr data = otc_input(b, 0), updates = otc_input(b, 2);
  otc_expect_rank(b, "data", data, 1, OTC_MAX_RANK);
  otc_expect_kind(b, "indices", otc_input(b, 1), "i");
  if (updates->dtype != data->dtype)
    otc_refuse(b, "'updates': expected %s, got %s", otc_dtypes[data->dtype].name,
               otc_dtypes[updates->dtype].name);
  size_t reduction = (size_t)otc_attr_choice(
      b, "reduction", otc_opset(b) < 29 ? "none add mul max min" : "none add mul max min mean");
  if (reduction == OTC_COUNT(fns)) return otc_narrow(b, put_mean(b, data, updates));
  otc_fn fn = fns[reduction];
  if (fn != OTC_ADD && fn != OTC_MUL) return put(b, fn, data, updates);
  if (data->dtype == OTC_BOOL) return put(b, fn == OTC_ADD ? OTC_MAX : OTC_MIN, data, updates);
  /* Several updates of a 16-bit float are rounded once. */
  return otc_narrow(b, put(b, fn, otc_widen(b, data), otc_widen(b, updates)));
}

/* ---- TensorScatter ---- */

/* Where each sample's update starts. One that does not fit fails the run, and is 0. */
static otc_expr first_positions(otc_builder *b, otc_expr starts, otc_size capacity, otc_size length,
                                bool circular) {
  if (circular) return otc_with_size(b, OTC_MOD, starts, capacity);
  /* A negative start does not count from the end, so it is moved out of range. */
  otc_size choices = otc_size_add(otc_size_sub(capacity, length), 1);
  starts = otc_select(b, otc_with(b, OTC_LT, starts, 0), otc_size_literal(b, OTC_I64, choices), starts);
  return otc_checked_indices(b, starts, choices);
}

static otc_expr take_along(otc_builder *b, otc_expr x, int axis, const otc_shape *shape, otc_expr positions) {
  otc_expr subscripts[OTC_MAX_RANK];
  for (int k = 0; k < shape->rank; k++) subscripts[k] = k == axis ? positions : otc_iota(b, shape, k);
  return otc_gather(b, x, shape, subscripts);
}

/* For a cache that the session carries. If any start does not fit, it keeps what it had. */
static otc_expr scatter_in_place(otc_builder *b, int axis, otc_expr starts, otc_expr first, bool circular) {
  otc_expr cache = otc_input(b, 0), update = otc_input(b, 1), positions = otc_iota(b, &update->shape, axis);
  otc_size capacity = cache->shape.dims[axis];
  if (cache->kind != OTC_INPUT) return NULL;
  if (first) positions = otc_add(b, positions, first);
  if (first && circular) positions = otc_with_size(b, OTC_MOD, positions, capacity);
  if (first && !circular)
    update = otc_select(b, otc_reduce(b, OTC_MIN, 1, otc_binary(b, OTC_EQ, first, starts)), update,
                        take_along(b, cache, axis, &update->shape, positions));
  return otc_update(b, cache, axis, capacity, update, positions);
}

static otc_expr scatter_anew(otc_builder *b, int axis, otc_expr first, bool circular) {
  otc_expr cache = otc_input(b, 0), update = otc_input(b, 1);
  otc_size capacity = cache->shape.dims[axis], length = update->shape.dims[axis];
  if (!first) return otc_place_in_box(b, OTC_REPLACE, cache, &(otc_target_box){0}, update);
  otc_expr offsets = otc_sub(b, otc_positions(b, capacity, axis, cache->shape.rank), first);
  if (circular) offsets = otc_with_size(b, OTC_MOD, offsets, capacity);
  offsets = otc_cast(b, offsets, OTC_U64); /* those before the start become too large */
  if (length != 1)
    update = take_along(b, update, axis, &cache->shape,
                        otc_with_size(b, OTC_MIN, offsets, otc_size_sub(length, 1)));
  return otc_select(b, otc_with_size(b, OTC_LT, offsets, length), update, cache);
}

static otc_expr tensor_scatter(otc_builder *b) {
  otc_expr cache = otc_input(b, 0), update = otc_input(b, 1), starts = otc_optional_input(b, 2);
  int rank = cache->shape.rank, axis = otc_attr_axis(b, -2, rank);
  bool circular = otc_attr_choice(b, "mode", "linear circular");
  if (!axis) otc_refuse(b, "attribute 'axis': expected another axis than the batch's");
  otc_expect_rank(b, "update", update, rank, rank);
  otc_shape shape = cache->shape;
  otc_size length = otc_expect_size(b, "the update's length", update->shape.dims[axis], 0, shape.dims[axis]);
  shape.dims[axis] = length;
  otc_expect_shape(b, "update", update, &shape);
  if (update->dtype != cache->dtype)
    otc_refuse(b, "'update': expected %s, got %s", otc_dtypes[cache->dtype].name,
               otc_dtypes[update->dtype].name);
  if (!otc_count(update)) return cache;
  otc_expr first = NULL;
  if (starts) {
    otc_expect_kind(b, "write_indices", starts, "i");
    otc_expect_shape(b, "write_indices", starts, OTC_SHAPE(shape.dims[0]));
    starts = otc_align(b, otc_cast(b, starts, OTC_I64), 0, rank);
    first = first_positions(b, starts, cache->shape.dims[axis], length, circular);
  }
  otc_expr in_place = scatter_in_place(b, axis, starts, first, circular),
           whole = scatter_anew(b, axis, first, circular);
  if (in_place) otc_offer_update(b, in_place, whole);
  return whole;
}

/* ---- MaxUnpool ---- */

/* The smallest input that the pool could have had. */
static otc_shape unpooled_shape(otc_builder *b, otc_expr x) {
  otc_window window = otc_read_window(b, x, NULL);
  otc_shape shape = x->shape;
  for (int i = 0; i < window.rank; i++) {
    const otc_window_axis *axis = &window.axes[i];
    otc_size size =
        otc_size_add(otc_extent_product(b, otc_size_sub(shape.dims[2 + i], 1), axis->stride), axis->span);
    shape.dims[2 + i] = otc_expect_size(
        b, "output size", otc_size_sub(size, otc_size_add(axis->before, axis->after)), 0, OTC_MAX_EXTENT);
  }
  return shape;
}

static otc_expr max_unpool(otc_builder *b) {
  otc_expr x = otc_input(b, 0), indices = otc_input(b, 1);
  otc_expect_kind(b, "I", indices, "i");
  otc_expect_shape(b, "I", indices, &x->shape);
  otc_shape shape = otc_optional_input(b, 2) ? otc_input_shape(b, 2, "output_shape") : unpooled_shape(b, x);
  otc_expect_count(b, "output_shape", shape.rank, x->shape.rank);
  otc_expr zeros = otc_broadcast(b, otc_number(b, x->dtype, 0), &shape);
  otc_scattering s = {OTC_REPLACE,
                      otc_reshape(b, zeros, OTC_SHAPE(1, otc_count(zeros), 1, 1)),
                      otc_reshape(b, x, OTC_SHAPE(1, otc_count(x), 1, 1)),
                      *OTC_SHAPE(otc_count(zeros)),
                      {otc_cast(b, indices, OTC_I64)}};
  return otc_reshape(b, otc_scatter(b, &s), &shape);
}

const otc_op otc_scatter_ops[] = {
    {"Col2Im", 18, otc_col2im, "dilations pads strides", 3, 3},
    {"MaxUnpool", 9, max_unpool, "kernel_shape pads strides", 2, 3},
    {"Scatter", 9, scatter, "axis", 3, 3, ELEMENTS},
    {"ScatterElements", 11, scatter, "axis", 3, 3, ELEMENTS},
    {"ScatterElements", 16, scatter, "axis reduction", 3, 3, ELEMENTS},
    {"ScatterND", 11, scatter, "", 3, 3, SLICES},
    {"ScatterND", 16, scatter, "reduction", 3, 3, SLICES},
    {"TensorScatter", 24, tensor_scatter, "axis mode", 2, 3},
    {0},
};
