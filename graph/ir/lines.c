#include "graph/ir/lines.h"

#include "graph/ir/interning.h"

static otc_shape with_length(otc_expr x, otc_size length) {
  otc_shape shape = x->shape;
  shape.dims[1] = length;
  return shape;
}

otc_expr otc_scan_lines(otc_builder *b, otc_fn fn, bool is_reversed, otc_expr x) {
  if (x->shape.dims[1] == 1) return x;
  return otc_intern(b,
                    (otc_value){OTC_SCAN, x->dtype, x->shape, 1, &x, .fn = fn, .is_reversed = is_reversed});
}

otc_expr otc_scatter_lines(otc_builder *b, otc_fn fn, bool is_grouped, otc_expr data, otc_expr positions,
                           otc_expr updates) {
  otc_check_same_type(b, data, updates);
  otc_expr operands[] = {otc_broadcast(b, otc_cast(b, positions, OTC_I64), &updates->shape), updates, data};
  return otc_intern(
      b, (otc_value){OTC_SCATTER, data->dtype, data->shape, 3, operands, .fn = fn, .is_grouped = is_grouped});
}

otc_expr otc_sort_lines(otc_builder *b, otc_expr keys, otc_size count) {
  return otc_intern(b, (otc_value){OTC_SORT, OTC_I64, with_length(keys, count), 1, &keys});
}

otc_expr otc_permute_lines(otc_builder *b, otc_expr ranks, otc_expr values, otc_size count) {
  otc_expr operands[] = {otc_cast(b, ranks, OTC_I64), otc_broadcast(b, values, &ranks->shape)};
  return otc_intern(b, (otc_value){OTC_PERMUTE, values->dtype, with_length(ranks, count), 2, operands});
}

otc_expr otc_suppress_lines(otc_builder *b, const otc_expr *operands, otc_size count) {
  otc_expr keys = operands[OTC_SUPPRESS_KEYS], alike[OTC_SUPPRESS_OPERANDS];
  for (int i = 0; i < OTC_SUPPRESS_OPERANDS; i++) alike[i] = otc_broadcast(b, operands[i], &keys->shape);
  return otc_intern(
      b, (otc_value){OTC_SUPPRESS, OTC_I32, with_length(keys, count), OTC_SUPPRESS_OPERANDS, alike});
}
