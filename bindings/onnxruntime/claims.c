#include "claims.h"

#include "context_nodes.h"
#include "writer.h"
#include <string.h>

typedef struct {
  bool is_claimed;
  bool is_context; /* one of our EPContext nodes, which is a partition by itself */
  /* The claimed nodes of one stage are a partition. Any other node runs just before its stage's partition. */
  size_t stage;
} place;

/* A value that nodes read or write. */
typedef struct {
  place *producer; /* NULL if it comes from outside the graph */
  place **readers; /* those that have it as an input, and not only inside a subgraph */
  size_t reader_count;
  bool leaves; /* its producer's partition must give it out */
} edge;

typedef struct {
  otc_ep_arena arena;
  const OrtGraph *source;
  const otc_ep_index *fused;
  const OrtLogger *logger;
  otc_ep_graph graph;
  place *places; /* by node */
  otc_ep_index edges;
} claims;

#define EACH(value, values)                                                                                  \
  for (const otc_ep_value *(value) = (values).at; (value) < (values).at + (values).count; (value)++)         \
    if (*(value)->name)

static void leave(claims *c, size_t position, const char *reason) {
  const otc_ep_node *node = &c->graph.nodes[position];
  c->places[position].is_claimed = false;
  otc_ep_log(c->logger, ORT_LOGGING_LEVEL_INFO, "leaves node '%s' (%s): %s", node->name, node->op_type,
             reason);
}

/* ---- What the library supports ---- */

/* A model of one node, so that each of its tensors is a port and has its type checked. */
static OrtStatus *write_probe(claims *c, otc_ep_arena *arena, otc_ep_node *node, Onnx__ModelProto **out) {
  otc_ep_graph alone = {node, 1, .outputs = node->outputs};
  EACH(value, node->inputs) PUSH(arena, alone.inputs.at, alone.inputs.count, *value);
  EACH(value, node->captures) PUSH(arena, alone.inputs.at, alone.inputs.count, *value);
  return otc_ep_write_model(&(otc_ep_writer){arena, .fused = c->fused}, c->source, &alone, out);
}

static bool has_seeded_node(const Onnx__GraphProto *graph) {
  for (size_t n = 0; graph && n < graph->n_node; n++)
    for (size_t a = 0; a < graph->node[n]->n_attribute; a++) {
      const Onnx__AttributeProto *attribute = graph->node[n]->attribute[a];
      if (strcmp(attribute->name, "seed") == 0 || has_seeded_node(attribute->g)) return true;
    }
  return false;
}

/* ONNX Runtime packs the elements of such a tensor, while a port has a byte for each. */
static bool has_packed_port(const otc_model *model) {
  const otc_port *port;
  for (size_t i = 0; (port = otc_model_input(model, i)); i++)
    if (port->type.bits % 8) return true;
  for (size_t i = 0; (port = otc_model_output(model, i)); i++)
    if (port->type.bits % 8) return true;
  return false;
}

static void ask_library(claims *c, size_t position) {
  otc_ep_arena arena;
  otc_ep_arena_init(&arena);
  Onnx__ModelProto *proto;
  otc_model *model = NULL;
  OrtStatus *status = write_probe(c, &arena, &c->graph.nodes[position], &proto);
  if (!status) status = otc_ep_load(proto, &model);
  const otc_unsupported *unsupported = model ? otc_model_unsupported(model, 0) : NULL;
  c->places[position].is_claimed = true;
  if (status) leave(c, position, ort->GetErrorMessage(status));
  if (unsupported)
    leave(c, position, unsupported->reason);
  else if (!status && has_packed_port(model))
    leave(c, position, "only its constants can have fewer than 8 bits");
  else if (!status && has_seeded_node(proto->graph))
    leave(c, position, "with its own seed, concurrent runs would draw the same numbers");
  ort->ReleaseStatus(status);
  otc_model_free(model);
  obstack_free(&arena, NULL);
}

/* ---- Partitions ---- */

/* ValueInfo_GetValueProducer crashes before 1.24.4 if the producer omits an output. */
static edge *edge_of(claims *c, const otc_ep_value *value) {
  edge *found = otc_ep_index_get(&c->edges, value->name);
  if (!found) otc_ep_index_put(&c->edges, &c->arena, value->name, found = NEW(&c->arena, edge, 1));
  return found;
}

static void connect_nodes(claims *c) {
  for (size_t i = 0; i < c->graph.node_count; i++) {
    EACH(value, c->graph.nodes[i].outputs) edge_of(c, value)->producer = &c->places[i];
    EACH(value, c->graph.nodes[i].inputs) {
      edge *read = edge_of(c, value);
      PUSH(&c->arena, read->readers, read->reader_count, &c->places[i]);
    }
  }
}

static bool are_together(const place *a, const place *b) {
  return a && a->is_claimed && b->is_claimed && a->stage == b->stage;
}

static void place_after(claims *c, otc_ep_values values, place *reader) {
  EACH(value, values) {
    const place *producer = edge_of(c, value)->producer;
    size_t earliest = producer ? producer->stage + (producer->is_claimed && !reader->is_claimed) : 0;
    if (earliest > reader->stage) reader->stage = earliest;
  }
}

static void note_crossings(claims *c, otc_ep_values values, const place *reader) {
  EACH(value, values) edge_of(c, value)->leaves |= !are_together(edge_of(c, value)->producer, reader);
}

/* A stage begins only where a path leaves the claimed nodes, so no grouping without a cycle has fewer. */
static void assign_stages(claims *c) {
  for (size_t i = 0; i < c->graph.node_count; i++) {
    const otc_ep_node *node = &c->graph.nodes[i];
    c->places[i].stage = 0;
    place_after(c, node->inputs, &c->places[i]);
    place_after(c, node->captures, &c->places[i]);
    note_crossings(c, node->inputs, &c->places[i]);
    note_crossings(c, node->captures, &c->places[i]);
    EACH(value, node->outputs) edge_of(c, value)->leaves = false;
  }
  EACH(value, c->graph.outputs) edge_of(c, value)->leaves = true;
}

/* ONNX Runtime gives a fused node the inputs of its nodes, but not what their subgraphs read. */
static bool is_within_reach(const edge *read, const place *reader) {
  for (size_t i = 0; i < read->reader_count; i++)
    if (are_together(read->readers[i], reader)) return true;
  return are_together(read->producer, reader);
}

/* Why the node cannot be in its partition, or NULL. */
static const char *obstacle(claims *c, const otc_ep_node *node, const place *at) {
  const char *only_tensors = "only tensors can enter or leave a partition";
  EACH(value, node->inputs) {
    if (!value->is_tensor && !are_together(edge_of(c, value)->producer, at)) return only_tensors;
  }
  EACH(value, node->outputs) {
    if (!value->is_tensor && edge_of(c, value)->leaves) return only_tensors;
  }
  EACH(value, node->captures) {
    if (!value->is_constant && !is_within_reach(edge_of(c, value), at))
      return "ONNX Runtime would not pass on a value that only its subgraphs read";
  }
  return NULL;
}

static bool leave_obstructed(claims *c) {
  bool changed = false;
  for (size_t i = 0; i < c->graph.node_count; i++) {
    const char *reason = c->places[i].is_claimed ? obstacle(c, &c->graph.nodes[i], &c->places[i]) : NULL;
    if (reason) leave(c, i, reason);
    changed |= reason != NULL;
  }
  return changed;
}

typedef struct {
  const OrtNode **nodes;
  size_t count;
  bool has_output;
} group;

static OrtStatus *announce(claims *c, OrtEpGraphSupportInfo *support) {
  group *stages = NEW(&c->arena, group, c->graph.node_count);
  for (size_t i = 0; i < c->graph.node_count; i++) {
    if (!c->places[i].is_claimed) continue;
    group *stage = &stages[c->places[i].stage];
    PUSH(&c->arena, stage->nodes, stage->count, c->graph.nodes[i].source);
    EACH(value, c->graph.nodes[i].outputs) stage->has_output |= edge_of(c, value)->leaves;
  }
  OrtNodeFusionOptions options = {OTC_EP_API_VERSION, .drop_constant_initializers = true};
  size_t nodes = 0, partitions = 0;
  for (const group *stage = stages; stage < stages + c->graph.node_count; stage++) {
    if (!stage->has_output) continue;
    TRY(ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(support, stage->nodes, stage->count, &options));
    nodes += stage->count;
    partitions++;
  }
  otc_ep_log(c->logger, ORT_LOGGING_LEVEL_INFO, "claims %zu of %zu nodes, in %zu partition(s)", nodes,
             c->graph.node_count, partitions);
  return NULL;
}

/* Its inputs stay inputs, even those that ONNX Runtime has since found to be constant. */
static OrtStatus *claim_context_node(claims *c, size_t position, OrtEpGraphSupportInfo *support) {
  c->places[position].is_context = true;
  return ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(support, &c->graph.nodes[position].source, 1,
                                                            &(OrtNodeFusionOptions){OTC_EP_API_VERSION});
}

static OrtStatus *claim(claims *c, OrtEpGraphSupportInfo *support) {
  TRY(otc_ep_read_graph(&c->arena, c->source, &c->graph));
  c->places = NEW(&c->arena, place, c->graph.node_count);
  for (size_t i = 0; i < c->graph.node_count; i++) {
    const char *owner;
    TRY(ort->Node_GetEpName(c->graph.nodes[i].source, &owner));
    if (owner && *owner) continue;
    if (otc_ep_is_context_node(&c->graph.nodes[i]))
      TRY(claim_context_node(c, i, support));
    else
      ask_library(c, i);
  }
  connect_nodes(c);
  do assign_stages(c);
  while (leave_obstructed(c));
  return announce(c, support);
}

OrtStatus *otc_ep_claim(const OrtGraph *graph, const otc_ep_index *fused, const OrtLogger *logger,
                        OrtEpGraphSupportInfo *support, bool *leaves_nodes) {
  claims c = {.source = graph, .fused = fused, .logger = logger};
  otc_ep_arena_init(&c.arena);
  OrtStatus *status = claim(&c, support);
  for (size_t i = 0; !status && i < c.graph.node_count; i++)
    *leaves_nodes |= !c.places[i].is_claimed && !c.places[i].is_context;
  otc_ep_index_release(&c.edges);
  obstack_free(&c.arena, NULL);
  return status;
}
