/* Follows the small types through a model. Graphs hold such a tensor as uint8, so an operator that knows
 * nothing of them would compute on the codes: its node is listed as unsupported instead. */
#include "graph/onnx/importer.h"

#include "graph/ops/operator.h"
#include <string.h>

enum { NO_INPUT = -1 };

typedef struct {
  const char *name;
  unsigned inputs;       /* a bit for each that may be small */
  int like;              /* the input whose type the result has */
  const char *attribute; /* that gives the result's type instead, as a number or a tensor */
  const char *domain;    /* NULL for ONNX's own */
} rule;

static const rule rules[] = {
    {"Cast", 1, NO_INPUT, "to"},
    {"CastLike", 1 | 2, 1},
    {"Constant", 0, NO_INPUT, "value"},
    {"ConstantOfShape", 0, NO_INPUT, "value"},
    {"DequantizeLinear", 1 | 2 | 4, NO_INPUT},
    {"Flatten", 1, 0},
    {"GatherBlockQuantized", 1 | 8, NO_INPUT, .domain = "com.microsoft"},
    {"Identity", 1, 0},
    {"QuantizeLinear", 2 | 4, 2, "output_dtype"},
    {"Reshape", 1, 0},
    {"Shape", 1, NO_INPUT},
    {"Size", 1, NO_INPUT},
    {"Squeeze", 1, 0},
    {"Transpose", 1, 0},
    {"Unsqueeze", 1, 0},
};

static const rule *rule_for(const otc_node *node) {
  static const rule none = {.like = NO_INPUT};
  for (const rule *r = rules; r < rules + OTC_COUNT(rules); r++)
    if (strcmp(r->name, node->op_type) == 0 && strcmp(otc_or_empty(r->domain), node->domain) == 0) return r;
  return &none;
}

static otc_dtype type_of(const otc_model *model, int tensor) {
  return tensor < 0 ? OTC_NO_DTYPE : model->tensors.at[tensor].small_type;
}

static otc_dtype result_type(const otc_model *model, const otc_node *node, const rule *r) {
  for (const otc_attr *attr = node->attrs; r->attribute && attr < node->attrs + node->attr_count; attr++) {
    if (strcmp(attr->name, r->attribute) != 0) continue;
    otc_dtype type = attr->kind == OTC_ATTR_INT ? otc_dtype_from_onnx(attr->ints[0]) : attr->tensor.dtype;
    if (type) return otc_is_small(type) ? type : OTC_NO_DTYPE;
  }
  return r->like != NO_INPUT && r->like < node->input_count ? type_of(model, node->inputs[r->like])
                                                            : OTC_NO_DTYPE;
}

/* Only the first reason is listed. */
static void refuse(otc_model *model, otc_node *node, const char *role, const char *name, otc_dtype type) {
  if (!node->op || !otc_is_small(type)) return;
  node->op = NULL;
  OTC_PUSH(&model->arena, model->unsupported,
           {node->name, node->op_type,
            otc_arena_printf(&model->arena, "%s '%s' has type %s, which this operator does not take", role,
                             name, otc_dtypes[type].name)});
}

static void refuse_ports(otc_model *model, otc_node *node, const char *role, const otc_model_ports *ports) {
  for (const otc_model_port *port = ports->at; port < OTC_END(*ports); port++) {
    refuse(model, node, role, port->port.name, type_of(model, port->tensor));
    refuse(model, node, role, port->port.name, otc_dtype_from_dlpack(port->port.type));
  }
}

static void follow_in_body(otc_model *model, const otc_body *body);

static void follow_in_node(otc_model *model, otc_node *node) {
  const rule *r = rule_for(node);
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i] >= 0 && !(i < 32 && r->inputs >> i & 1))
      refuse(model, node, "input", model->tensors.at[node->inputs[i]].name, type_of(model, node->inputs[i]));
  for (const otc_attr *attr = node->attrs; attr < node->attrs + node->attr_count; attr++) {
    if (strcmp(attr->name, otc_or_empty(r->attribute)) != 0)
      refuse(model, node, "attribute", attr->name, attr->tensor.dtype);
    if (!attr->graph) continue;
    follow_in_body(model, attr->graph);
    refuse_ports(model, node, "input", &attr->graph->inputs);
    refuse_ports(model, node, "output", &attr->graph->outputs);
  }
  if (node->output_count && node->outputs[0] >= 0)
    model->tensors.at[node->outputs[0]].small_type = result_type(model, node, r);
}

static void follow_in_body(otc_model *model, const otc_body *body) {
  for (int i = body->first_node; i < body->end_node; i++) follow_in_node(model, &model->nodes.at[i]);
}

otc_status otc_follow_small_types(otc_model *model) {
  follow_in_body(model, &model->main);
  for (otc_model_port *port = model->main.outputs.at; port < OTC_END(model->main.outputs); port++) {
    otc_dtype type = type_of(model, port->tensor), declared = otc_dtype_from_dlpack(port->port.type);
    if (otc_is_small(declared) && declared != type && !model->unsupported.count)
      return otc_fail("output '%s' is declared as %s, but has another type", port->port.name,
                      otc_dtypes[declared].name);
    if (type) port->port.type = otc_dtype_to_dlpack(type);
  }
  return OTC_OK;
}
