#include "graph/ir/conv_forms.h"
#include "graph/ir/conv_taps.h"
#include "graph/ir/layouts.h"
#include "graph/ir/packed.h"
#include "graph/passes/rewrite.h"

static otc_expr in_float32(otc_builder *b, otc_expr value) {
  otc_expr wide[3] = {0};
  for (int i = 0; i < value->operand_count; i++) wide[i] = otc_cast(b, value->operands[i], OTC_F32);
  otc_expr result = value->kind == OTC_CONV ? otc_conv(b, wide[0], wide[1], wide[2], value->conv)
                                            : otc_matmul(b, wide[0], wide[1]);
  return otc_cast(b, result, value->dtype);
}

static otc_expr bias_apart(otc_builder *b, otc_expr conv) {
  otc_view_map along_channels = {.step = {0, 1}};
  return otc_add(b, otc_conv(b, conv->operands[0], conv->operands[1], NULL, conv->conv),
                 otc_view(b, conv->operands[2], &conv->shape, &along_channels));
}

static otc_expr with_unit_axis(otc_builder *b, otc_expr x, int axis) {
  otc_shape shape = {.rank = x->shape.rank + 1};
  for (int k = 0; k < shape.rank; k++) shape.dims[k] = k == axis ? 1 : x->shape.dims[k - (k > axis)];
  return otc_reshape(b, x, &shape);
}

static otc_expr matmul_as_reduction(otc_builder *b, otc_expr value) {
  int rank = value->shape.rank;
  if (rank < 2 || rank == OTC_MAX_RANK) otc_refuse(b, "a matrix product of rank %d is not supported", rank);
  otc_expr products = otc_mul(b, with_unit_axis(b, value->operands[0], rank),
                              with_unit_axis(b, value->operands[1], rank - 2));
  return otc_reshape(b, otc_reduce(b, OTC_ADD, 1U << (rank - 1), products), &value->shape);
}

static otc_expr simplify_rule(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                              const void *marked) {
  (void)uses;
  otc_fallback form = ((const otc_fallback *)marked)[old->id];
  if (!form) return value;
  if (value->kind == OTC_PACKED_MATMUL) return otc_spell_out_packed(b, value);
  if (otc_is_half(value->dtype)) return in_float32(b, value);
  if (value->kind == OTC_MATMUL) return matmul_as_reduction(b, value);
  if (form == OTC_WITH_PADDED_INPUT) return otc_conv_over_padded_copy(b, value);
  if (value->operand_count == 3) return bias_apart(b, value);
  otc_expr x = value->operands[0], w = value->operands[1];
  if (form == OTC_AS_REDUCTION) return otc_conv_as_reduction(b, value, x, w);
  if (form == OTC_AS_CROPPED_TAPS) return otc_conv_as_cropped_taps(b, value);
  if (form == OTC_AS_SHIFTED_PLANES) return otc_conv_as_shifted_planes(b, value);
  bool has_stride = value->conv->strides[x->shape.rank - 3] > 1;
  if (form == OTC_ALONG_ROWS)
    return has_stride && value->conv->groups == 1 ? otc_conv_over_windows(b, value)
                                                  : otc_conv_along_rows(b, value);
  return otc_conv_as_matmul(b, value);
}

otc_status otc_simplify_contractions(otc_graph *graph, const otc_fallback *marked) {
  OTC_TRY(otc_rewrite(graph, simplify_rule, marked));
  return otc_keep_channels_last(graph);
}
