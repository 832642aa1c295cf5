/* Multiplies by a reciprocal where a row shares its divisor. That adds one rounding, so it is kept to
 * divisors whose reciprocal can neither overflow nor vanish, and to quotients that nobody expects to be
 * exact. */
#include "graph/rewrite.h"

#include <math.h>

/* Between 1 and the length of the row. */
static bool is_softmax_sum(otc_expr value) {
  if (value->kind != OTC_REDUCE || value->fn != OTC_ADD || !otc_is_map(value->operands[0], OTC_EXP))
    return false;
  otc_expr shifted = value->operands[0]->operands[0];
  if (!otc_is_map(shifted, OTC_SUB) || shifted->operands[1]->kind != OTC_VIEW) return false;
  otc_expr top = shifted->operands[1]->operands[0];
  return top->kind == OTC_REDUCE && top->fn == OTC_MAX && top->axes == value->axes &&
         top->operands[0] == shifted->operands[0];
}

/* Its result jumps where an operand is a round number, as 41 / 41 is and 41 * (1 / 41) is not. */
static bool jumps(otc_expr value) {
  if (!otc_is_float(value->dtype)) return !otc_is_map(value, OTC_ISNAN) && !otc_is_map(value, OTC_ISINF);
  return otc_is_map(value, OTC_FLOOR) || otc_is_map(value, OTC_CEIL) || otc_is_map(value, OTC_ROUND) ||
         otc_is_map(value, OTC_SIGN) || otc_is_map(value, OTC_REM) || otc_is_map(value, OTC_MOD);
}

/* Its last bit already depends on the device. */
static bool is_inexact(otc_expr value) {
  if (value->kind == OTC_MAP) return value->fn >= OTC_EXP && value->fn <= OTC_TRIGAMMA;
  return value->kind > OTC_REDUCE;
}

/* By id: whether a value reaches a jump through exact operations. */
static const bool *find_exact_values(otc_graph *graph) {
  bool *exact = OTC_NEW(&graph->arena, bool, graph->values.count);
  for (int id = graph->values.count - 1; id >= 0; id--) {
    otc_expr value = graph->values.at[id];
    if (!jumps(value) && (!exact[id] || is_inexact(value))) continue;
    for (int i = 0; i < value->operand_count; i++)
      if (otc_is_float(value->operands[i]->dtype)) exact[value->operands[i]->id] = true;
  }
  return exact;
}

static otc_expr reciprocal_rule(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                                const void *context) {
  const bool *exact = context;
  if (!otc_is_map(value, OTC_DIV) || value->dtype != OTC_F32 || exact[old->id] ||
      !otc_is_expansion(value->operands[1]))
    return value;
  otc_expr divisor = value->operands[1]->operands[0], user = otc_sole_user(&uses[old->id]);
  double factor;
  bool feeds_a_curve =
      user && (otc_is_map(user, OTC_ERF) || otc_is_map(user, OTC_TANH)) && otc_scaled_operand(value, &factor);
  if (!feeds_a_curve && !otc_is_map(divisor, OTC_SQRT) && !is_softmax_sum(divisor)) return value;
  otc_expr inverse = otc_div(b, otc_number(b, OTC_F32, 1), divisor);
  return otc_mul(b, value->operands[0], otc_view_like(b, value->operands[1], inverse));
}

otc_status otc_use_reciprocals(otc_graph *graph) {
  return graph->keep_nodes_apart ? OTC_OK : otc_rewrite(graph, reciprocal_rule, find_exact_values(graph));
}
