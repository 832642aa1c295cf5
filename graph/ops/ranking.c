#include "graph/ops/ranking.h"

#include "graph/ir/lines.h"

otc_expr otc_sort_keys(otc_builder *b, otc_expr x) {
  bool is_wide = otc_dtypes[x->dtype].size == 8;
  otc_dtype type = is_wide ? OTC_U64 : OTC_U32;
  otc_expr sign = otc_number(b, type, is_wide ? 0x1p63 : 0x1p31);
  if (otc_is_unsigned(x->dtype) || x->dtype == OTC_BOOL) return otc_cast(b, x, type);
  if (!otc_is_float(x->dtype)) return otc_binary(b, OTC_BIT_XOR, otc_cast(b, x, type), sign);
  x = otc_widen(b, x);
  otc_expr magnitude = otc_unary(b, OTC_TO_BITS, otc_unary(b, OTC_ABS, x));
  otc_expr key =
      otc_select(b, otc_with(b, OTC_LT, x, 0), otc_sub(b, sign, magnitude), otc_add(b, sign, magnitude));
  return otc_select(b, otc_unary(b, OTC_ISNAN, x), otc_unary(b, OTC_BIT_NOT, otc_number(b, type, 0)), key);
}

otc_expr otc_as_lines(otc_builder *b, otc_expr x, int axis) {
  return otc_reshape(b, x,
                     OTC_SHAPE(otc_count_along(x, otc_axis_span(0, axis)), x->shape.dims[axis],
                               otc_count_along(x, ~otc_axis_span(0, axis + 1))));
}

/* The result has no elements, and the count as a size. */
static void read_count(otc_builder *b, const otc_tensor *count, otc_tensor *result) {
  otc_size_result(b, result, otc_tensor_get(count, 0).i);
}

const otc_host_step otc_count_step = {"Count", read_count, .selects = true, .passes_on = 1};

otc_expr otc_true_positions(otc_builder *b, otc_expr *x, otc_expr (*test)(otc_builder *b, otc_expr x)) {
  otc_expr flat = otc_reshape(b, *x, OTC_SHAPE(1, otc_count(*x), 1));
  otc_dtype type = otc_size_at_most(otc_count(flat), INT32_MAX) ? OTC_I32 : OTC_I64;
  otc_expr count = otc_reduce(b, OTC_ADD, 1U << 1, otc_cast(b, test ? test(b, flat) : flat, type));
  otc_host_result results[2] = {{OTC_BOOL, {2, {OTC_FOUND_SIZE, 0}}}};
  otc_on_host(b, &otc_count_step, 2, (otc_expr[]){count, *x}, 1, results);
  *x = results[1].value;
  flat = otc_reshape(b, *x, OTC_SHAPE(1, otc_count(*x), 1));
  otc_size found = results[0].value->shape.dims[0];
  return otc_reshape(b, otc_sort_lines(b, test ? test(b, flat) : flat, found), OTC_SHAPE(found));
}
