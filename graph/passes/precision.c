/* Runs float32 convs and matmuls, with their epilogues, in a 16-bit type. All else stays float32, so norms,
 * softmax, masks and a transformer's residual sums keep their range. */
#include "graph/ir/interning.h"
#include "graph/passes/rewrite.h"

otc_expr otc_convert(otc_builder *b, otc_expr x, otc_dtype dtype) {
  if (x->dtype == dtype) return x;
  if (x->kind == OTC_CAST && x->dtype == OTC_F32 && x->operands[0]->dtype == dtype) return x->operands[0];
  return otc_is_view(x) ? otc_view_like(b, x, otc_convert(b, x->operands[0], dtype)) : otc_cast(b, x, dtype);
}

/* The layer whose epilogue a 16-bit value is part of, or NULL. */
static otc_expr layer_of(otc_expr value) {
  enum { LONGEST_EPILOGUE = 4 };
  for (int i = 0; i < LONGEST_EPILOGUE && value->kind == OTC_MAP; i++) value = value->operands[0];
  return otc_is_contraction(value) && otc_is_weight(value->operands[1]) ? value : NULL;
}

static bool is_widened(otc_expr value, otc_dtype half) {
  return value->kind == OTC_CAST && value->operands[0]->dtype == half;
}

static bool extends_epilogue(otc_expr layer, otc_fn fn, otc_expr other) {
  otc_scalar number;
  if (fn == OTC_MAX || fn == OTC_MIN) return otc_is_splat(other, &number);
  if (fn != OTC_ADD) return false;
  if (layer->kind == OTC_CONV) return is_widened(other, layer->dtype);
  return other->constant && otc_varies_only_along(other, other->shape.rank - 1);
}

static otc_expr narrow_rule(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                            const void *context) {
  otc_dtype half = *(const otc_dtype *)context;
  if (value->dtype != OTC_F32) return value;
  if (otc_is_contraction(value) && value->kind != OTC_PACKED_MATMUL) {
    otc_expr narrow[3] = {0};
    for (int i = 0; i < value->operand_count; i++) narrow[i] = otc_convert(b, value->operands[i], half);
    return otc_cast(b,
                    value->kind == OTC_CONV ? otc_conv(b, narrow[0], narrow[1], narrow[2], value->conv)
                                            : otc_matmul(b, narrow[0], narrow[1]),
                    OTC_F32);
  }
  for (int side = 0; value->kind == OTC_MAP && value->operand_count == 2 && side < 2; side++) {
    otc_expr result = value->operands[side], other = value->operands[1 - side];
    if (!is_widened(result, half) || old->operands[side]->kind == OTC_CAST ||
        !otc_sole_user(&uses[old->operands[side]->id]))
      continue;
    otc_expr layer = layer_of(result->operands[0]);
    if (layer && extends_epilogue(layer, value->fn, other))
      return otc_cast(b, otc_binary(b, value->fn, result->operands[0], otc_convert(b, other, half)), OTC_F32);
  }
  return value;
}

otc_status otc_narrow_contractions(otc_graph *graph, otc_dtype half) {
  return otc_rewrite(graph, narrow_rule, &half);
}
