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

otc_expr otc_place_rows(otc_builder *b, otc_expr past, otc_expr added, otc_row_range range, otc_size length) {
  otc_expr rows = otc_positions(b, length, SEQUENCE, RANK), zero = otc_number(b, added->dtype, 0);
  otc_size kept = past ? past->shape.dims[SEQUENCE] : 0;
  otc_expr later = otc_select(b, otc_binary(b, OTC_LT, rows, range.end),
                              otc_take_rows(b, added, length, otc_sub(b, rows, range.start)), zero);
  if (!kept) return later;
  return otc_select(b, otc_binary(b, OTC_LT, rows, range.start),
                    otc_pad_axis(b, past, SEQUENCE, 0, otc_size_sub(length, kept), zero), later);
}

/* NULL unless the cache keeps its length, or grows by the added rows. */
static otc_expr as_update(otc_builder *b, otc_expr past, otc_expr added, otc_expr start, otc_size length,
                          otc_expr is_valid) {
  otc_size kept = past->shape.dims[SEQUENCE], count = added->shape.dims[SEQUENCE];
  bool grows = length != kept;
  if (grows && !otc_size_equal(length, otc_size_add(kept, count))) return NULL;
  if (grows) start = otc_select(b, is_valid, start, otc_size_literal(b, OTC_I64, kept));
  otc_expr rows = otc_add(b, otc_positions(b, count, SEQUENCE, RANK), start);
  if (!grows) added = otc_select(b, is_valid, added, otc_take_rows(b, past, count, rows));
  return otc_update(b, past, SEQUENCE, length, added, rows);
}

otc_expr otc_write_rows(otc_builder *b, otc_expr past, otc_expr added, otc_row_range range, otc_size length,
                        otc_expr is_valid) {
  otc_expr update = past && past->kind == OTC_INPUT && otc_count(past)
                        ? as_update(b, past, added, range.start, length, is_valid)
                        : NULL;
  otc_expr whole = otc_place_rows(b, past, added, range, length);
  if (update) otc_offer_update(b, update, whole);
  return whole;
}
