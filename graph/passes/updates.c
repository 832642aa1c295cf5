/* Turns a carried output that is its input with a few more elements, or a few others, into an update. */
#include "graph/ir/interning.h"
#include "graph/passes/rewrite.h"

typedef struct {
  bool *appends;     /* by id, like the rest */
  otc_expr *offered; /* the update that replaces a value */
  otc_expr *rewritten;
} choices;

static otc_expr as_appended(otc_builder *b, otc_expr concat) {
  int axis = concat->axis;
  otc_expr past = concat->operands[0],
           added = otc_concat(b, concat->operand_count - 1, concat->operands + 1, axis);
  otc_expr positions =
      otc_add(b, otc_iota(b, &added->shape, axis), otc_size_literal(b, OTC_I64, past->shape.dims[axis]));
  return otc_update(b, past, axis, concat->shape.dims[axis], added, positions);
}

static otc_expr update_rule(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                            const void *context) {
  (void)uses;
  const choices *c = context;
  c->rewritten[old->id] = value;
  if (c->offered[old->id]) return c->rewritten[c->offered[old->id]->id];
  return c->appends[old->id] ? as_appended(b, value) : value;
}

static bool leads_only_to(otc_expr value, otc_expr whole, const otc_uses *uses) {
  while (value && value != whole) value = otc_sole_user(&uses[value->id]);
  return value;
}

/* An update that overwrites must be all that reads the old elements. */
static otc_expr offered_update(const otc_graph *graph, otc_expr whole, otc_expr input, const otc_uses *uses) {
  for (const otc_update_form *form = graph->update_forms.at; form < OTC_END(graph->update_forms); form++)
    if (form->whole == whole && form->update->operands[0] == input && leads_only_to(input, whole, uses))
      return form->update;
  return NULL;
}

otc_status otc_update_in_place(otc_graph *graph) {
  if (!graph->carries.count) return OTC_OK;
  otc_arena scratch = {0};
  int count = graph->values.count, output_count = graph->outputs.count;
  const otc_uses *uses = otc_graph_uses(graph, &scratch);
  choices c = {OTC_NEW(&scratch, bool, count), OTC_NEW(&scratch, otc_expr, count),
               OTC_NEW(&scratch, otc_expr, count)};
  for (const otc_carry *carry = graph->carries.at; carry < OTC_END(graph->carries); carry++) {
    otc_expr output = graph->outputs.at[carry->output], input = graph->inputs.at[carry->input].value;
    if (!input || input->kind != OTC_INPUT) continue;
    c.appends[output->id] |= output->kind == OTC_CONCAT && output->operands[0] == input;
    otc_expr update = offered_update(graph, output, input, uses);
    if (!update) continue;
    c.offered[output->id] = update;
    OTC_PUSH(&graph->arena, graph->outputs, update); /* so that it is rewritten too */
  }
  otc_status status = otc_rewrite(graph, update_rule, &c);
  graph->outputs.count = output_count;
  otc_arena_release(&scratch);
  return status;
}
