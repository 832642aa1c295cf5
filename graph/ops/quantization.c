/* Linear quantisation. */
#include "graph/ops/quantization.h"

#include "graph/ir/interning.h"
#include "graph/ops/small_types.h"

otc_expr otc_quantisation_parameter(otc_builder *b, otc_expr x) { return x ? otc_as_argument(b, x) : NULL; }

/* Checks a scale or zero point against x, and gives one number rank 0. */
static otc_expr parameter_for(otc_builder *b, const otc_quantised *q, const char *name, otc_expr values) {
  if (!q->block && otc_size_equal(otc_count(values), 1))
    return otc_as_argument(b, otc_reshape(b, values, &(otc_shape){0}));
  int axis = otc_axis(b, q->axis, q->codes->shape.rank);
  otc_shape shape = q->block ? q->codes->shape : (otc_shape){1, {q->codes->shape.dims[axis]}};
  if (q->block) shape.dims[axis] = otc_size_ceil_div(shape.dims[axis], q->block);
  otc_expect_shape(b, name, values, &shape);
  return values;
}

static otc_quantised checked(otc_builder *b, otc_quantised q, const char *scale_name, const char *zero_name) {
  q.scales = parameter_for(b, &q, scale_name, q.scales);
  if (q.zeros) q.zeros = parameter_for(b, &q, zero_name, q.zeros);
  if (q.axis < 0) q.axis += q.codes->shape.rank;
  return q;
}

/* A checked scale or zero point, broadcast to the codes. */
static otc_expr spread(otc_builder *b, const otc_quantised *q, otc_expr values) {
  if (!values || !values->shape.rank) return values;
  if (!q->block) return otc_align(b, values, q->axis, q->codes->shape.rank);
  return otc_slice(b, otc_repeat_each(b, values, q->axis, q->block), q->axis, 0,
                   q->codes->shape.dims[q->axis], 1);
}

/* With the current node's input 0 as the codes. */
static otc_quantised node_parameters(otc_builder *b, otc_expr scales) {
  return (otc_quantised){
      otc_decoded_input(b, 0), scales, otc_decoded_input(b, 2),
      (int)otc_expect_range(b, "axis", otc_attr_int(b, "axis", 1), INT32_MIN / 2, INT32_MAX),
      otc_expect_range(b, "block_size", otc_attr_int(b, "block_size", 0), 0, OTC_MAX_EXTENT)};
}

static otc_expr node_scales(otc_builder *b) {
  otc_dtype type = otc_input_type(b, 1);
  if (otc_is_small(type) && type != OTC_F8E8M0)
    otc_refuse(b, "a scale cannot have type %s", otc_dtypes[type].name);
  return otc_from_codes(b, otc_input(b, 1), type);
}

static bool can_be_codes(otc_dtype type) {
  return otc_is_small(type) ? type != OTC_F8E8M0 : otc_is_integer(type);
}

/* ---- To codes ---- */

/* An int8 is made from a uint8, which is what a product with signed weights wants to find in memory. */
otc_expr otc_to_levels(otc_builder *b, otc_expr scaled, otc_expr zero, otc_dtype type) {
  otc_expr levels = otc_unary(b, OTC_ROUND, otc_widen(b, scaled));
  zero = zero ? otc_cast(b, zero, levels->dtype) : NULL;
  if (type == OTC_I8) zero = zero ? otc_with(b, OTC_ADD, zero, 128) : otc_number(b, levels->dtype, 128);
  if (zero) levels = otc_add(b, levels, zero);
  return type == OTC_I8 ? otc_other_signedness(b, otc_saturate(b, levels, OTC_U8))
                        : otc_saturate(b, levels, type);
}

static otc_expr to_small_type(otc_builder *b, otc_expr scaled, otc_expr zero, otc_dtype type,
                              bool saturates) {
  otc_expr x = otc_widen(b, scaled);
  if (!otc_is_float(type)) x = otc_unary(b, OTC_ROUND, x);
  if (zero) x = otc_add(b, x, otc_cast(b, zero, x->dtype));
  if (!otc_is_float(type))
    x = otc_cast(b, otc_clamp(b, x, (double)otc_lowest(type).i, (double)otc_highest(type).i), OTC_I32);
  return otc_to_codes(b, x, type, saturates, OTC_ROUND_TO_NEAREST);
}

static otc_expr quantize(otc_builder *b) {
  otc_expr scale = node_scales(b);
  bool saturates = otc_attr_flag(b, "saturate", true), has_zero = otc_optional_input(b, 2);
  otc_dtype type = otc_attr_any_dtype(b, "output_dtype", has_zero ? otc_input_type(b, 2) : OTC_U8);
  if (!can_be_codes(type) || (has_zero && otc_input_type(b, 2) != type))
    otc_refuse(b, "expected an integer result, or a float of 4 or 8 bits, of the zero point's type; got %s",
               otc_dtypes[type].name);
  otc_dtype precision = otc_attr_dtype(b, "precision", otc_is_float(scale->dtype) ? scale->dtype : OTC_F64);
  otc_expect_kind(b, "precision", otc_cast(b, scale, precision), "f");
  otc_quantised q = checked(b, node_parameters(b, otc_cast(b, scale, precision)), "y_scale", "y_zero_point");
  otc_expr scaled = otc_div(b, otc_cast(b, q.codes, precision), spread(b, &q, q.scales));
  return otc_is_small(type) ? to_small_type(b, scaled, spread(b, &q, q.zeros), type, saturates)
                            : otc_to_levels(b, scaled, spread(b, &q, q.zeros), type);
}

otc_quantised otc_quantize_dynamically(otc_builder *b, otc_expr x) {
  otc_axes all = otc_axis_span(0, x->shape.rank);
  otc_expr low = otc_with(b, OTC_MIN, otc_squeeze(b, otc_reduce(b, OTC_MIN, all, x), all), 0);
  otc_expr high = otc_with(b, OTC_MAX, otc_squeeze(b, otc_reduce(b, OTC_MAX, all, x), all), 0);
  otc_expr scale = otc_with(b, OTC_DIV, otc_sub(b, high, low), UINT8_MAX);
  scale = otc_select(b, otc_binary(b, OTC_EQ, high, low), otc_number(b, x->dtype, 1), scale); /* all zeros */
  otc_expr zero = otc_to_levels(b, otc_div(b, otc_unary(b, OTC_NEG, low), scale), NULL, OTC_U8);
  return (otc_quantised){otc_to_levels(b, otc_div(b, x, scale), zero, OTC_U8), scale, zero};
}

static otc_expr dynamic_quantize(otc_builder *b) {
  otc_quantised q = otc_quantize_dynamically(b, otc_float_input(b, 0));
  otc_set_output(b, 1, q.scales);
  otc_set_output(b, 2, q.zeros);
  return q.codes;
}

/* ---- To floats ---- */

otc_expr otc_dequantize(otc_builder *b, const otc_quantised *given, otc_dtype type) {
  otc_expect_kind(b, "the quantised input", given->codes, "iu");
  otc_expect_kind(b, "the scale", given->scales, "f");
  if (given->zeros && given->zeros->dtype != given->codes->dtype)
    otc_refuse(b, "expected a zero point of type %s, got %s", otc_dtypes[given->codes->dtype].name,
               otc_dtypes[given->zeros->dtype].name);
  otc_quantised q = checked(b, *given, "x_scale", "x_zero_point");
  otc_expr levels = otc_cast(b, q.codes, OTC_I32), scales = otc_widen(b, q.scales);
  if (q.zeros) levels = otc_sub(b, levels, otc_cast(b, spread(b, &q, q.zeros), OTC_I32));
  otc_expr y = otc_cast(b, otc_mul(b, otc_cast(b, levels, scales->dtype), spread(b, &q, scales)), type);
  if (!q.zeros || q.zeros->shape.rank == q.scales->shape.rank)
    otc_table_put(&b->graph->dequantised, &b->graph->arena, otc_digest_of_pointer(y),
                  otc_arena_copy(&b->graph->arena, &q, sizeof q));
  return y;
}

static bool transposes_matrix(otc_expr view) {
  const otc_view_map *map = view->view;
  return view->kind == OTC_VIEW && view->shape.rank == 2 && view->operands[0]->shape.rank == 2 &&
         otc_count(view) == otc_count(view->operands[0]) && map->axis[0] == 1 && map->axis[1] == 0 &&
         map->step[0] == 1 && map->step[1] == 1;
}

bool otc_find_quantised(otc_builder *b, otc_expr value, otc_quantised *out) {
  const otc_quantised *known = otc_table_get(&b->graph->dequantised, otc_digest_of_pointer(value));
  if (known) *out = *known;
  if (known || !otc_is_view(value) || !otc_find_quantised(b, value->operands[0], out)) return known;
  if (out->scales->shape.rank && !transposes_matrix(value)) return false;
  out->codes = otc_view_like(b, value, out->codes);
  out->axis = 1 - out->axis;
  if (out->block) out->scales = otc_swap_axes(b, out->scales, 0, 1);
  if (out->block && out->zeros) out->zeros = otc_swap_axes(b, out->zeros, 0, 1);
  return true;
}

/* Here the codes and zero points are small floats, already as float32. */
static otc_expr dequantize_floats(otc_builder *b, const otc_quantised *given, otc_dtype type) {
  otc_expect_kind(b, "the scale", given->scales, "f");
  otc_quantised q = checked(b, *given, "x_scale", "x_zero_point");
  otc_expr levels = q.zeros ? otc_sub(b, q.codes, spread(b, &q, q.zeros)) : q.codes,
           scales = otc_widen(b, q.scales);
  return otc_cast(b, otc_mul(b, otc_cast(b, levels, scales->dtype), spread(b, &q, scales)), type);
}

static otc_expr dequantize(otc_builder *b) {
  otc_quantised q = node_parameters(b, node_scales(b));
  otc_dtype codes = otc_input_type(b, 0), type = otc_attr_dtype(b, "output_dtype", q.scales->dtype);
  if (q.zeros && otc_input_type(b, 2) != codes)
    otc_refuse(b, "expected a zero point of type %s, got %s", otc_dtypes[codes].name,
               otc_dtypes[otc_input_type(b, 2)].name);
  if (!otc_is_small(codes)) return otc_dequantize(b, &q, type);
  if (!can_be_codes(codes)) otc_refuse(b, "the quantised input cannot have type %s", otc_dtypes[codes].name);
  if (otc_is_float(codes)) return dequantize_floats(b, &q, type);
  q.bits = otc_dtype_bits(codes);
  return otc_dequantize(b, &q, type);
}

const otc_op otc_quantization_ops[] = {
    {"DequantizeLinear", 10, dequantize, "", 2, 3},
    {"DequantizeLinear", 13, dequantize, "axis", 2, 3},
    {"DequantizeLinear", 21, dequantize, "axis block_size", 2, 3},
    {"DequantizeLinear", 23, dequantize, "axis block_size output_dtype", 2, 3},
    {"DynamicQuantizeLinear", 11, dynamic_quantize, "", 1, 1},
    {"QuantizeLinear", 10, quantize, "", 2, 3},
    {"QuantizeLinear", 13, quantize, "axis", 2, 3},
    {"QuantizeLinear", 19, quantize, "axis saturate", 2, 3},
    {"QuantizeLinear", 21, quantize, "axis saturate block_size output_dtype", 2, 3},
    {"QuantizeLinear", 23, quantize, "axis saturate block_size output_dtype precision", 2, 3},
    {0},
};
