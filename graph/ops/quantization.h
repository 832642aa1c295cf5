/* What the quantised operators of any domain are made from. */
#pragma once
#include "graph/ir/packed.h"
#include "graph/ops/support.h"

/* Floats as (code - zero) * scale. */
typedef struct {
  otc_expr codes; /* integers, one for each element */
  otc_expr
      scales; /* one for all; one for each element of `axis`; or the codes' shape, with `axis` in blocks */
  otc_expr zeros; /* like the scales, in the codes' type; or NULL */
  int axis;
  int64_t block; /* 0 unless there are blocks */
  int bits;      /* 2 or 4 if bytes hold codes that need no more, and else 0 */
} otc_quantised;

/* ---- quantization.c ---- */

/* A constant with one element becomes an argument of kernels, so that layers share those. NULL stays NULL. */
otc_expr otc_quantisation_parameter(otc_builder *b, otc_expr x);
/* DequantizeLinear, to `type`. A matmul or conv of the result takes the codes themselves. */
otc_expr otc_dequantize(otc_builder *b, const otc_quantised *q, otc_dtype type);
/* What a value was made from by that, or false. It sees through views. */
bool otc_find_quantised(otc_builder *b, otc_expr value, otc_quantised *out);
/* Rounds floats that are already divided by their scale, adds `zero`, which may be NULL, and saturates. */
otc_expr otc_to_levels(otc_builder *b, otc_expr scaled, otc_expr zero, otc_dtype type);
/* DynamicQuantizeLinear. */
otc_quantised otc_quantize_dynamically(otc_builder *b, otc_expr x);

/* ---- quantised_products.c ---- */

/* MatMulInteger. A zero point may be NULL, one number, or one for each row or column. */
otc_expr otc_matmul_of_integers(otc_builder *b, otc_expr x, otc_expr x_zero, otc_expr w, otc_expr w_zero);
/* ConvInteger, with the current node's attributes. */
otc_expr otc_conv_of_integers(otc_builder *b, otc_expr x, otc_expr x_zero, otc_expr w, otc_expr w_zero);
/* An equal of a float matmul or conv that does not widen its quantised operands; or else that itself. */
otc_expr otc_over_codes(otc_builder *b, otc_expr product);
