#include "graph/segments/appending.h"

#include <string.h>

static int count_uses(const otc_model *model, const otc_body *body, int tensor) {
  int uses = 0;
  for (const otc_node *node = model->nodes.at + body->first_node; node < model->nodes.at + body->end_node;
       node++)
    for (int i = 0; i < node->needs.count; i++) uses += node->needs.at[i] == tensor;
  for (int i = 0; i < body->outputs.count; i++) uses += body->outputs.at[i].tensor == tensor;
  return uses;
}

/* The node of that type which makes the output from the input, if nothing else reads either; or NULL. */
static const otc_node *sole_step(const otc_model *model, const otc_body *body, int input, int output,
                                 const char *op_type) {
  int before = body->inputs.at[input].tensor, after = body->outputs.at[output].tensor,
      producer = model->tensors.at[after].producer;
  const otc_node *node = producer < 0 ? NULL : &model->nodes.at[producer];
  if (!node || *node->domain || strcmp(node->op_type, op_type) != 0 || node->inputs[0] != before) return NULL;
  for (int i = 1; i < node->input_count; i++)
    if (node->inputs[i] == before) return NULL;
  return count_uses(model, body, before) == 1 && count_uses(model, body, after) == 1 ? node : NULL;
}

bool otc_appends_to_sequence(const otc_model *model, const otc_body *body, int input, int output) {
  const otc_node *node = sole_step(model, body, input, output, "SequenceInsert");
  return node && (node->input_count == 2 || node->inputs[2] < 0);
}

int otc_appended_axis(const otc_model *model, const otc_body *body, int input, int output, int rank) {
  const otc_node *node = sole_step(model, body, input, output, "Concat");
  for (int i = 0; node && i < node->attr_count; i++)
    if (strcmp(node->attrs[i].name, "axis") == 0)
      return (int)node->attrs[i].ints[0] + (node->attrs[i].ints[0] < 0 ? rank : 0);
  return -1;
}
