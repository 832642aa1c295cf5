#include "graph/quantise/definitions.h"

#include "graph/onnx/importer.h"
#include <string.h>

bool otc_node_is(const Onnx__NodeProto *node, const char *op_type) {
  return !*otc_canonical_domain(node->domain) && strcmp(otc_or_empty(node->op_type), op_type) == 0;
}

const Onnx__AttributeProto *otc_attribute_named(const Onnx__NodeProto *node, const char *name) {
  for (size_t i = 0; i < node->n_attribute; i++)
    if (strcmp(otc_or_empty(node->attribute[i]->name), name) == 0) return node->attribute[i];
  return NULL;
}

static otc_digest key_of(const char *name) { return otc_digest_text((otc_digest){0}, otc_or_empty(name)); }

otc_named_value *otc_value_named(const otc_graph_names *names, const char *name) {
  otc_named_value *found = NULL;
  for (; names && !found; names = names->outer) found = otc_table_get(&names->values, key_of(name));
  return found;
}

/* As in the importer, the last definition of a name counts. */
static void define(otc_editor *e, otc_graph_names *names, const char *name, const Onnx__TensorProto *stored) {
  if (!*otc_or_empty(name)) return;
  otc_named_value *value = OTC_NEW(&e->arena, otc_named_value, 1);
  value->stored = stored;
  otc_table_put(&names->values, &e->arena, key_of(name), value);
  otc_reserve_name(e, name);
}

static void define_all(otc_editor *e, otc_graph_names *names) {
  const Onnx__GraphProto *graph = names->graph;
  for (size_t i = 0; i < graph->n_initializer; i++)
    define(e, names, graph->initializer[i]->name, graph->initializer[i]);
  for (size_t i = 0; i < graph->n_sparse_initializer; i++)
    if (graph->sparse_initializer[i]->values)
      define(e, names, graph->sparse_initializer[i]->values->name, NULL);
  /* An input's initializer is only its default. */
  for (size_t i = 0; i < graph->n_input; i++) define(e, names, graph->input[i]->name, NULL);
  for (size_t n = 0; n < graph->n_node; n++) {
    const Onnx__NodeProto *node = graph->node[n];
    const Onnx__AttributeProto *value =
        otc_node_is(node, "Constant") ? otc_attribute_named(node, "value") : NULL;
    for (size_t i = 0; i < node->n_output; i++) define(e, names, node->output[i], value ? value->t : NULL);
  }
}

static void note_view(const otc_graph_names *names, const Onnx__NodeProto *node) {
  bool swaps_axes = otc_node_is(node, "Transpose");
  if (!(swaps_axes || otc_node_is(node, "Identity")) || node->n_input != 1 || node->n_output != 1) return;
  const Onnx__AttributeProto *order = otc_attribute_named(node, "perm");
  if (order) {
    if (order->n_ints != 2 || (uint64_t)order->ints[0] > 1 || order->ints[1] != 1 - order->ints[0]) return;
    swaps_axes = order->ints[0];
  }
  otc_named_value *value = otc_value_named(names, node->output[0]);
  if (!value) return;
  value->viewed = otc_value_named(names, node->input[0]);
  value->swaps_axes = swaps_axes;
}

static void add_read(const otc_graph_names *names, const char *name) {
  otc_named_value *value = otc_value_named(names, name);
  if (value) value->reads++;
}

static void read_graph(otc_editor *e, otc_graph_names *names, const char *unnamed_prefix) {
  const Onnx__GraphProto *graph = names->graph;
  define_all(e, names);
  for (size_t i = 0; i < graph->n_output; i++) add_read(names, graph->output[i]->name);
  for (size_t n = 0; n < graph->n_node; n++) {
    Onnx__NodeProto *node = graph->node[n];
    if (!*otc_or_empty(node->name))
      node->name = otc_arena_printf(&e->arena, "%s%s_%zu", unnamed_prefix, otc_or_empty(node->op_type), n);
    note_view(names, node);
    for (size_t i = 0; i < node->n_input; i++) add_read(names, node->input[i]);
    for (size_t i = 0; i < node->n_attribute; i++) {
      const Onnx__AttributeProto *attribute = node->attribute[i];
      /* The importer has checked no graph in a tool's note, which starts so. */
      if (attribute->type != ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH || !attribute->g ||
          strncmp(otc_or_empty(attribute->name), "__", 2) == 0)
        continue;
      otc_graph_names inner = {attribute->g, names, .next = names->next};
      names->next = otc_arena_copy(&e->arena, &inner, sizeof inner);
      read_graph(e, names->next,
                 otc_arena_printf(&e->arena, "%s/%s/", node->name, otc_or_empty(attribute->name)));
    }
  }
}

otc_graph_names *otc_find_definitions(otc_editor *e) {
  otc_graph_names *names = OTC_NEW(&e->arena, otc_graph_names, 1);
  names->graph = e->message->graph;
  read_graph(e, names, "");
  return names;
}

void otc_drop_read(otc_named_value *value) {
  for (; value && --value->reads == 0; value = value->viewed) value->is_dropped = true;
}

static bool is_dropped(const otc_graph_names *names, const char *name) {
  const otc_named_value *value = otc_table_get(&names->values, key_of(name));
  return value && value->is_dropped;
}

void otc_remove_dropped(const otc_graph_names *names) {
  Onnx__GraphProto *graph = names->graph;
  size_t kept = 0;
  for (size_t i = 0; i < graph->n_initializer; i++)
    if (!is_dropped(names, graph->initializer[i]->name)) graph->initializer[kept++] = graph->initializer[i];
  graph->n_initializer = kept;
  kept = 0;
  for (size_t i = 0; i < graph->n_node; i++)
    if (!graph->node[i]->n_output || !is_dropped(names, graph->node[i]->output[0]))
      graph->node[kept++] = graph->node[i];
  graph->n_node = kept;
}
