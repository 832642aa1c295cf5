/* Puts updates at any positions. */
#include "graph/ops/placement.h"

otc_expr otc_checked_indices(otc_builder *b, otc_expr indices, otc_size extent) {
  /* With one row, an extent of 1 would fold to a literal, and take the check with it. */
  otc_expr rows = otc_split_axis(b, otc_iota(b, OTC_SHAPE(otc_size_mul(2, extent)), 0), 0, 2, extent);
  return otc_gather(b, rows, &indices->shape, (otc_expr[]){otc_number(b, OTC_I64, 0), indices});
}

/* As [outer, count, inner, 1]. */
static otc_expr flat_positions(otc_builder *b, const otc_scattering *s) {
  const otc_size *dims = s->updates->shape.dims;
  otc_expr flat = NULL;
  for (int k = 0; k < s->grid.rank; k++) {
    otc_expr coordinate = otc_reshape(b, s->coordinates[k], OTC_SHAPE(dims[0], dims[1], dims[2], 1));
    if (s->grid.rank == 1 && !otc_is_unsigned(coordinate->dtype)) return coordinate;
    coordinate = otc_checked_indices(b, coordinate, s->grid.dims[k]);
    flat = flat ? otc_add(b, otc_with_size(b, OTC_MUL, flat, s->grid.dims[k]), coordinate) : coordinate;
  }
  return flat;
}

/* So that the elements of a shape stay sizes. */
static otc_expr replace_by_gathering(otc_builder *b, otc_expr data, otc_expr positions, otc_expr updates) {
  otc_expr none = otc_broadcast(b, otc_number(b, OTC_I64, -1), &data->shape);
  otc_expr last = otc_scatter_lines(b, OTC_REPLACE, false, none, positions, otc_iota(b, &updates->shape, 1));
  last = otc_constant(b, OTC_I64, &data->shape, otc_known(b, last).data);
  return otc_select(b, otc_with(b, OTC_GE, last, 0), otc_take_elements(b, updates, 1, last), data);
}

otc_expr otc_scatter(otc_builder *b, const otc_scattering *s) {
  if (!otc_count(s->updates)) return s->data;
  if (!otc_count(s->data)) otc_refuse(b, "every index is out of range, because the data is empty");
  otc_expr data = otc_merge_axes(b, s->data, 2), updates = otc_merge_axes(b, s->updates, 2),
           positions = flat_positions(b, s);
  positions = otc_merge_axes(
      b, s->updates->shape.dims[2] == 1 ? positions : otc_broadcast(b, positions, &s->updates->shape), 2);
  bool is_shape = s->fn == OTC_REPLACE && otc_may_hold_sizes(data) && otc_may_hold_sizes(updates) &&
                  positions->constant && !positions->depends_on_sizes;
  return otc_reshape(b,
                     is_shape ? replace_by_gathering(b, data, positions, updates)
                              : otc_scatter_lines(b, s->fn, false, data, positions, updates),
                     &s->data->shape);
}
