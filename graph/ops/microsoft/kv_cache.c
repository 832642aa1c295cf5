/* Puts new keys or values into a cache, at a position that each sample has for itself. With a start of 1, the
 * past a b c and the new x make the four rows a x 0 0. */
#include "graph/ops/microsoft/heads.h"
#include "graph/ops/placement.h"

otc_expr otc_take_rows(otc_builder *b, otc_expr x, otc_size count, otc_expr rows) {
  otc_shape shape = x->shape;
  shape.dims[SEQUENCE] = count;
  if (x->shape.dims[SEQUENCE] == 1) return otc_broadcast(b, x, &shape);
  otc_expr subscripts[RANK];
  for (int axis = 0; axis < RANK; axis++) subscripts[axis] = otc_iota(b, &shape, axis);
  subscripts[SEQUENCE] =
      otc_with_size(b, OTC_MIN, otc_with(b, OTC_MAX, rows, 0), otc_size_sub(x->shape.dims[SEQUENCE], 1));
  return otc_gather(b, x, &shape, subscripts);
}

/* What the `count` rows from `first` on hold, unless they lie before the range. */
static otc_expr later_rows(otc_builder *b, otc_expr added, otc_row_range range, otc_size first,
                           otc_size count) {
  otc_expr rows = otc_positions(b, count, SEQUENCE, RANK);
  if (first) rows = otc_with_size(b, OTC_ADD, rows, first);
  return otc_select(b, otc_binary(b, OTC_LT, rows, range.end),
                    otc_take_rows(b, added, count, otc_sub(b, rows, range.start)),
                    otc_number(b, added->dtype, 0));
}

otc_expr otc_place_rows(otc_builder *b, otc_expr past, otc_expr added, otc_row_range range, otc_size length) {
  otc_expr later = later_rows(b, added, range, 0, length);
  otc_size kept = past ? past->shape.dims[SEQUENCE] : 0;
  if (!kept) return later;
  past = otc_pad_axis(b, past, SEQUENCE, 0, otc_size_sub(length, kept), otc_number(b, added->dtype, 0));
  return otc_select(b, otc_binary(b, OTC_LT, otc_positions(b, length, SEQUENCE, RANK), range.start), past,
                    later);
}

static otc_expr overwrite(otc_builder *b, otc_expr past, otc_expr added, otc_row_range range,
                          otc_expr is_valid) {
  otc_size count = added->shape.dims[SEQUENCE];
  otc_expr rows = otc_add(b, otc_positions(b, count, SEQUENCE, RANK), range.start);
  otc_expr writes = otc_binary(b, OTC_AND, is_valid, otc_binary(b, OTC_LT, rows, range.end));
  return otc_update(b, past, SEQUENCE, past->shape.dims[SEQUENCE],
                    otc_select(b, writes, added, otc_take_rows(b, past, count, rows)), rows);
}

/* The rows that the cache grows by are written too, also for a sample that does not reach them: they might
 * hold a NaN, which a weight of 0 does not remove. A row that is written twice gets the same both times. */
static otc_expr grow(otc_builder *b, otc_expr past, otc_expr added, otc_row_range range, otc_expr is_valid) {
  otc_size kept = past->shape.dims[SEQUENCE], count = added->shape.dims[SEQUENCE];
  otc_expr steps = otc_positions(b, count, SEQUENCE, RANK), old_end = otc_size_literal(b, OTC_I64, kept);
  otc_expr start = otc_select(b, is_valid, range.start, old_end), own = otc_add(b, steps, start);
  otc_expr rows[] = {own, otc_broadcast(b, otc_add(b, steps, old_end), &own->shape)};
  otc_expr elements[] = {
      otc_select(b, otc_binary(b, OTC_LT, own, range.end), added, otc_number(b, added->dtype, 0)),
      later_rows(b, added, range, kept, count)};
  return otc_update(b, past, SEQUENCE, otc_size_add(kept, count), otc_concat(b, 2, elements, SEQUENCE),
                    otc_concat(b, 2, rows, SEQUENCE));
}

otc_expr otc_write_rows(otc_builder *b, otc_expr past, otc_expr added, otc_row_range range, otc_size length,
                        otc_expr is_valid) {
  otc_expr update = NULL;
  if (past && past->kind == OTC_INPUT && otc_count(past)) {
    otc_size kept = past->shape.dims[SEQUENCE];
    if (length == kept)
      update = overwrite(b, past, added, range, is_valid);
    else if (otc_size_equal(length, otc_size_add(kept, added->shape.dims[SEQUENCE])))
      update = grow(b, past, added, range, is_valid);
  }
  otc_expr whole = otc_place_rows(b, past, added, range, length);
  if (update) otc_offer_update(b, update, whole);
  return whole;
}
