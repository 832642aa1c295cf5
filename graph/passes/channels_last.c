/* What follows a conv that has become a product stays channels last, and can then be its epilogue. */
#include "graph/ir/conv_forms.h"
#include "graph/passes/rewrite.h"

static bool is_channels_first(otc_builder *b, otc_expr x) {
  if (x->kind != OTC_VIEW || x->constant || x->shape.rank < 3 || x->operands[0]->shape.rank != x->shape.rank)
    return false;
  otc_expr source = x->operands[0];
  return (otc_is_contraction(source) || source->kind == OTC_MAP || source->kind == OTC_CAST) &&
         otc_channels_first(b, source) == x;
}

static otc_expr before_transposing(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                                   const void *context) {
  (void)old, (void)uses, (void)context;
  if (value->kind != OTC_MAP && value->kind != OTC_CAST) return value;
  bool follows = false;
  for (int i = 0; i < value->operand_count; i++) follows |= is_channels_first(b, value->operands[i]);
  if (!follows) return value;
  otc_expr x[3] = {0};
  for (int i = 0; i < value->operand_count; i++) x[i] = otc_channels_last(b, value->operands[i]);
  otc_expr moved = value->kind == OTC_CAST     ? otc_cast(b, x[0], value->dtype)
                   : value->operand_count == 1 ? otc_unary(b, value->fn, x[0])
                   : value->operand_count == 2 ? otc_binary(b, value->fn, x[0], x[1])
                                               : otc_select(b, x[0], x[1], x[2]);
  return otc_channels_first(b, moved);
}

otc_status otc_keep_channels_last(otc_graph *graph) {
  return graph->has_moved_channels && !graph->keep_nodes_apart ? otc_rewrite(graph, before_transposing, NULL)
                                                               : OTC_OK;
}
