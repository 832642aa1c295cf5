/* A quantised layer's scale is often a plain number that multiplies the scale of its input. As a literal it
 * would give each layer a kernel of its own. */
#include "graph/passes/rewrite.h"

static otc_expr argument_rule(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                              const void *context) {
  (void)old, (void)uses, (void)context;
  if (!otc_is_map(value, OTC_MUL) || otc_count(value) != 1 || !otc_is_float(value->dtype)) return value;
  return otc_mul(b, otc_as_argument(b, value->operands[0]), otc_as_argument(b, value->operands[1]));
}

otc_status otc_pass_scales_as_arguments(otc_graph *graph) {
  bool is_quantised = false;
  for (int id = 0; id < graph->values.count; id++)
    is_quantised |= graph->values.at[id]->kind == OTC_PACKED_MATMUL;
  return is_quantised ? otc_rewrite(graph, argument_rule, NULL) : OTC_OK;
}
