/* Matmuls and convs of quantised tensors. Those of two are exact, in int32. */
#include "graph/ir/conv_forms.h"
#include "graph/ir/interning.h"
#include "graph/ir/layouts.h"
#include "graph/ops/quantization.h"
#include "graph/ops/window.h"

/* ---- Integers ---- */

/* One number, or one for each element of the axis `from_end` of its tensor. */
static otc_expr aligned(otc_builder *b, otc_expr values, int from_end) {
  if (!values || values->shape.rank > 1) return values;
  return otc_size_equal(otc_count(values), 1)
             ? otc_quantisation_parameter(b, otc_reshape(b, values, &(otc_shape){0}))
             : otc_align(b, values, 0, from_end);
}

enum { PER_COLUMN = 1, PER_ROW = 2 };

/* As int32. */
static otc_expr zero_point(otc_builder *b, otc_expr x, otc_expr zero, int from_end) {
  otc_expect_kind(b, "the quantised input", x, "iu");
  if (!zero) return otc_number(b, OTC_I32, 0);
  if (zero->dtype != x->dtype)
    otc_refuse(b, "expected a zero point of type %s, got %s", otc_dtypes[x->dtype].name,
               otc_dtypes[zero->dtype].name);
  zero = aligned(b, zero, from_end);
  otc_broadcast(b, zero, &x->shape); /* refuses one of the wrong size */
  return otc_cast(b, zero, OTC_I32);
}

static otc_expr less(otc_builder *b, otc_expr x, otc_expr zero) {
  return otc_sub(b, otc_cast(b, x, OTC_I32), zero);
}

static bool suit_kernels(otc_expr x, otc_expr w) {
  return otc_is_byte(x->dtype) && otc_is_byte(w->dtype) && !x->constant && otc_is_weight(w) && otc_count(x) &&
         otc_count(w);
}

/* The narrowest float that holds every sum of so many products. */
static otc_dtype exact_float_for(otc_expr x, otc_expr w, otc_size terms) {
  enum { MOST_IN_FLOAT32 = (1 << 24) / (255 * 255) };
  return otc_is_byte(x->dtype) && otc_is_byte(w->dtype) && otc_size_at_most(terms, MOST_IN_FLOAT32) ? OTC_F32
                                                                                                    : OTC_F64;
}

static bool varies_along(otc_expr x, int from_end) {
  return x->shape.rank >= from_end && x->shape.dims[x->shape.rank - from_end] != 1;
}

otc_expr otc_matmul_of_integers(otc_builder *b, otc_expr x, otc_expr x_zero, otc_expr w, otc_expr w_zero) {
  x_zero = zero_point(b, x, x_zero, PER_ROW);
  w_zero = zero_point(b, w, w_zero, PER_COLUMN);
  if (suit_kernels(x, w) && x->shape.rank > 1 && w->shape.rank == 2 && !varies_along(x_zero, 1) &&
      !varies_along(w_zero, 2))
    return otc_integer_matmul(b, x, x_zero, w, w_zero);
  otc_dtype type =
      x->shape.rank && exact_float_for(x, w, x->shape.dims[x->shape.rank - 1]) == OTC_F32 ? OTC_F32 : OTC_I32;
  return otc_cast(
      b, otc_numpy_matmul(b, otc_cast(b, less(b, x, x_zero), type), otc_cast(b, less(b, w, w_zero), type)),
      OTC_I32);
}

/* `conv` is of the same shapes and geometry. The zero points are int32: one, and one for all or for each
 * filter. */
static otc_expr integer_form(otc_builder *b, otc_expr conv, otc_expr x, otc_expr x_zero, otc_expr w,
                             otc_expr w_zero) {
  if (suit_kernels(x, w) && conv->conv->groups == 1) {
    /* No kernel lays an input out, so each tap would transpose it. */
    bool needs_transpose = x->kind == OTC_INPUT && otc_count(w) > w->shape.dims[0] * w->shape.dims[1] &&
                           w->shape.dims[1] >= OTC_FEWEST_CHANNEL_LANES;
    if (x->dtype == w->dtype) { /* before the windows repeat its elements */
      x_zero = otc_with(b, OTC_ADD, x_zero, x->dtype == OTC_I8 ? 128 : -128);
      x = otc_other_signedness(b, x);
    }
    if (needs_transpose) x = otc_with_channels_last(b, x);
    otc_expr patches = otc_conv_patches(b, conv, x, otc_cast(b, x_zero, x->dtype));
    return otc_channels_first(b, otc_integer_matmul(b, patches, x_zero, otc_filter_matrix(b, w),
                                                    otc_reshape(b, w_zero, OTC_SHAPE(otc_count(w_zero)))));
  }
  otc_dtype type = exact_float_for(x, w, otc_size_div(otc_count(w), w->shape.dims[0]));
  x = less(b, x, x_zero);
  w = less(b, w, w_zero);
  if (w->shape.dims[1] == 1) return otc_conv_as_reduction(b, conv, x, w);
  return otc_cast(b, otc_conv(b, otc_cast(b, x, type), otc_cast(b, w, type), NULL, conv->conv), OTC_I32);
}

otc_expr otc_conv_of_integers(otc_builder *b, otc_expr x, otc_expr x_zero, otc_expr w, otc_expr w_zero) {
  if (x_zero && !otc_size_equal(otc_count(x_zero), 1))
    otc_expect_shape(b, "x_zero_point", x_zero, &(otc_shape){0});
  x_zero = zero_point(b, x, x_zero ? otc_reshape(b, x_zero, &(otc_shape){0}) : NULL, 1);
  w_zero = zero_point(b, w, w_zero, w->shape.rank);
  otc_expr wide = otc_cast(b, less(b, x, x_zero), OTC_F64),
           conv = otc_convolve(b, wide, otc_cast(b, less(b, w, w_zero), OTC_F64), NULL);
  if (conv->kind != OTC_CONV || conv->constant || !otc_shapes_agree(&conv->operands[0]->shape, &x->shape) ||
      (otc_count(w_zero) != 1 && otc_count(w_zero) != w_zero->shape.dims[0]))
    return otc_cast(b, conv, OTC_I32);
  return integer_form(b, conv, otc_specialise_axes(b, x, 1U << 1), x_zero, otc_specialise_axes(b, w, ~0U),
                      w_zero);
}

/* ---- Floats that were dequantised ---- */

static bool is_per_tensor(const otc_quantised *q) { return !q->block && otc_count(q->scales) == 1; }
static bool is_along(const otc_quantised *q, int axis) { return is_per_tensor(q) || q->axis == axis; }
static bool is_whole_bytes(const otc_quantised *q) {
  return otc_is_byte(q->codes->dtype) && !q->bits && !q->block;
}

static otc_expr rescaled(otc_builder *b, otc_expr sums, otc_expr x_scale, otc_expr w_scales, otc_dtype type) {
  otc_dtype wide = otc_compute_type(type);
  otc_expr factors = otc_mul(b, otc_cast(b, x_scale, wide), otc_cast(b, w_scales, wide));
  return otc_mul(b, otc_cast(b, sums, wide), factors);
}

static otc_expr conv_over_codes(otc_builder *b, otc_expr conv, const otc_quantised *x,
                                const otc_quantised *w) {
  int rank = conv->shape.rank;
  otc_expr sums = integer_form(b, conv, x->codes, zero_point(b, x->codes, x->zeros, 1), w->codes,
                               zero_point(b, w->codes, w->zeros, rank));
  otc_expr y = rescaled(b, sums, x->scales, aligned(b, w->scales, rank - 1), conv->dtype);
  if (conv->operand_count == 3) y = otc_add(b, y, otc_align(b, otc_widen(b, conv->operands[2]), 0, rank - 1));
  return otc_cast(b, y, conv->dtype);
}

/* Kernels take codes of under 8 bits unsigned. */
static otc_expr as_packed_codes(otc_builder *b, otc_expr codes, int bits) {
  if (bits == 8 || codes->dtype == OTC_U8) return codes;
  return otc_with(b, OTC_ADD, otc_cast(b, codes, OTC_U8), 1 << (bits - 1));
}

static otc_expr matmul_by_codes(otc_builder *b, otc_expr product, const otc_quantised *w) {
  int bits = w->bits ? w->bits : 8;
  const otc_size *dims = w->codes->shape.dims;
  if (w->block ? w->axis != 0 || dims[0] % w->block : !is_along(w, 1)) return product;
  if (dims[0] % (8 / bits)) return product;
  otc_expr zeros = w->zeros ? w->zeros : otc_number(b, w->codes->dtype, 0);
  otc_packed_matrix packed = {bits, otc_pack_codes(b, as_packed_codes(b, w->codes, bits), 0, bits),
                              w->block ? w->scales : otc_broadcast(b, w->scales, OTC_SHAPE(1, dims[1])),
                              as_packed_codes(b, zeros, bits)};
  packed.codes = otc_as_weight(b, packed.codes);
  if (!otc_is_expansion(packed.zeros)) packed.zeros = otc_as_weight(b, packed.zeros);
  return otc_packed_matmul(b, product->operands[0], &packed);
}

otc_expr otc_over_codes(otc_builder *b, otc_expr product) {
  otc_quantised x, w;
  if (!otc_is_contraction(product) || product->constant || b->graph->keep_nodes_apart ||
      otc_compute_type(product->dtype) != OTC_F32)
    return product;
  otc_expr right = product->operands[1];
  bool is_conv = product->kind == OTC_CONV;
  while (!is_conv && right->shape.rank > 2 && otc_is_view(right) &&
         otc_count(right) == otc_count(right->operands[0]) && right->kind == OTC_RESHAPE)
    right = right->operands[0];
  if (!otc_find_quantised(b, right, &w) || !w.codes->constant || w.codes->depends_on_sizes ||
      !otc_is_byte(w.codes->dtype))
    return product;
  bool are_integers = otc_find_quantised(b, product->operands[0], &x) && is_whole_bytes(&x) &&
                      is_per_tensor(&x) && is_whole_bytes(&w) && is_along(&w, !is_conv);
  if (is_conv) return are_integers ? conv_over_codes(b, product, &x, &w) : product;
  const otc_size *matrix = &product->operands[1]->shape.dims[product->shape.rank - 2];
  if (!otc_shape_equal(&right->shape, OTC_SHAPE(matrix[0], matrix[1]))) return product;
  if (!are_integers) return matmul_by_codes(b, product, &w);
  otc_expr sums = otc_matmul_of_integers(b, x.codes, x.zeros, w.codes, w.zeros);
  return otc_cast(b, rescaled(b, sums, x.scales, w.scales, product->dtype), product->dtype);
}

/* ---- ONNX's operators ---- */

static otc_expr matmul_integer(otc_builder *b) {
  return otc_matmul_of_integers(b, otc_input(b, 0), otc_optional_input(b, 2), otc_input(b, 1),
                                otc_optional_input(b, 3));
}

static otc_expr conv_integer(otc_builder *b) {
  return otc_conv_of_integers(b, otc_input(b, 0), otc_optional_input(b, 2), otc_input(b, 1),
                              otc_optional_input(b, 3));
}

/* The inputs of QLinearMatMul and QLinearConv. */
enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };

static otc_expr requantize(otc_builder *b, otc_expr sums, otc_expr x_scale, otc_expr w_scale) {
  otc_expr zero = otc_quantisation_parameter(b, otc_scalar_input(b, Y_ZERO, "y_zero_point")),
           y_scale = otc_quantisation_parameter(b, otc_scalar_input(b, Y_SCALE, "y_scale"));
  otc_expect_kind(b, "y_zero_point", zero, "iu");
  otc_expect_kind(b, "y_scale", y_scale, "f");
  otc_expr factor =
      otc_div(b, otc_mul(b, otc_widen(b, x_scale), otc_widen(b, w_scale)), otc_widen(b, y_scale));
  otc_expr scaled = otc_mul(b, otc_cast(b, sums, factor->dtype), otc_broadcast(b, factor, &sums->shape));
  return otc_to_levels(b, scaled, zero, zero->dtype);
}

static otc_expr quantized_matmul(otc_builder *b) {
  otc_expr sums =
      otc_matmul_of_integers(b, otc_input(b, X), otc_input(b, X_ZERO), otc_input(b, W), otc_input(b, W_ZERO));
  return requantize(b, sums, aligned(b, otc_input(b, X_SCALE), PER_ROW),
                    aligned(b, otc_input(b, W_SCALE), PER_COLUMN));
}

static otc_expr quantized_conv(otc_builder *b) {
  otc_expr sums =
      otc_conv_of_integers(b, otc_input(b, X), otc_input(b, X_ZERO), otc_input(b, W), otc_input(b, W_ZERO));
  otc_expr bias = otc_bias_vector(b, otc_optional_input(b, BIAS));
  int rank = sums->shape.rank;
  if (bias) {
    otc_expect_shape(b, "B", bias, OTC_SHAPE(sums->shape.dims[1]));
    sums = otc_add(b, sums, otc_align(b, otc_cast(b, bias, OTC_I32), 0, rank - 1));
  }
  return requantize(b, sums, otc_quantisation_parameter(b, otc_scalar_input(b, X_SCALE, "x_scale")),
                    aligned(b, otc_input(b, W_SCALE), rank - 1));
}

const otc_op otc_quantised_product_ops[] = {
    {"ConvInteger", 10, conv_integer, OTC_CONV_ATTRIBUTES, 2, 4},
    {"MatMulInteger", 10, matmul_integer, "", 2, 4},
    {"QLinearConv", 10, quantized_conv, OTC_CONV_ATTRIBUTES, 8, 9},
    {"QLinearMatMul", 10, quantized_matmul, "", 8, 8},
    {0},
};
