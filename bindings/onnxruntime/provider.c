#include "provider.h"

#include "claims.h"
#include "context_nodes.h"
#include "export.h"
#include "partition.h"
#include "writer.h"

/* ONNX Runtime stores a provider's options among the session's, under its name in lower case. */
static const char OPTION_PREFIX[] = "ep.onnxtcexecutionprovider.";

typedef struct {
  OrtEp base;
  const OrtLogger *logger;
  otc_ep_arena arena;
  otc_options options;
  otc_ep_context_options context;
  otc_ep_dims dims;
  OrtStatus *bad_option;
  otc_ep_file weights;
  otc_ep_index fused;
  otc_ep_runs runs;
  bool fuses_once;
} provider;

/* ---- Options ---- */

static OrtStatus *set_option(provider *p, const char *key, const char *value) {
  enum { MAX_DIGITS = 9 };
  if (strcmp(key, "device") == 0) {
    p->options.device = otc_ep_text(&p->arena, value);
  } else if (strcmp(key, "precision") == 0) {
    p->options.precision = otc_ep_text(&p->arena, value);
  } else if (strcmp(key, "threads") == 0) {
    size_t digits = strspn(value, "0123456789");
    if (!digits || digits > MAX_DIGITS || value[digits])
      return otc_ep_fail("onnx-tc: the option threads takes a count, not '%s'", value);
    p->options.threads = (int)strtol(value, NULL, 10);
  } else if (strcmp(key, "enable_cuda_graph") == 0) {
    if (strcmp(value, "0") != 0 && strcmp(value, "1") != 0)
      return otc_ep_fail("onnx-tc: the option enable_cuda_graph takes 0 or 1, not '%s'", value);
    p->options.no_cuda_graphs = *value == '0';
  } else if (strcmp(key, "dims") == 0) {
    return otc_ep_parse_dims(&p->arena, value, &p->dims);
  } else {
    return otc_ep_fail(
        "onnx-tc: there is no option '%s'; expected device, precision, threads, enable_cuda_graph or dims",
        key);
  }
  return NULL;
}

static OrtStatus *read_options(provider *p, const OrtSessionOptions *options) {
  OrtKeyValuePairs *entries;
  TRY(ort->GetSessionOptionsConfigEntries(options, &entries));
  const char *const *keys, *const *values;
  size_t count, prefix = strlen(OPTION_PREFIX);
  ort->GetKeyValuePairs(entries, &keys, &values, &count);
  OrtStatus *status = NULL;
  for (size_t i = 0; !status && i < count; i++)
    status = strncmp(keys[i], OPTION_PREFIX, prefix) == 0
                 ? set_option(p, keys[i] + prefix, values[i])
                 : otc_ep_set_context_option(&p->context, &p->arena, keys[i], values[i]);
  ort->ReleaseKeyValuePairs(entries);
  return status;
}

static void pass_on_notice(void *context, const char *text) {
  otc_ep_log(((provider *)context)->logger, ORT_LOGGING_LEVEL_WARNING, "%s", text);
}

/* ---- Claiming ---- */

/* Before 1.24 a subgraph that is offered has no parent, and shows only by what it reads. */
static OrtStatus *find_whether_nested(otc_ep_arena *arena, const OrtGraph *source, bool *is_nested) {
  const OrtNode *parent;
  otc_ep_graph graph;
  TRY(ort->Graph_GetParentNode(source, &parent));
  TRY(otc_ep_read_graph(arena, source, &graph));
  *is_nested = parent;
  for (const otc_ep_node *node = graph.nodes; node < graph.nodes + graph.node_count; node++)
    for (size_t i = 0; !*is_nested && i < node->inputs.count; i++)
      if (node->inputs.at[i].info) TRY(ort->ValueInfo_IsFromOuterScope(node->inputs.at[i].info, is_nested));
  return NULL;
}

static OrtStatus *get_capability(OrtEp *ep, const OrtGraph *graph, OrtEpGraphSupportInfo *support) {
  provider *p = (provider *)ep;
  bool is_nested;
  TRY(find_whether_nested(&p->arena, graph, &is_nested));
  if (p->fuses_once && (is_nested || p->fused.root))
    return NULL;                                       /* best in the main graph, which comes last */
  if (p->context.is_enabled && is_nested) return NULL; /* only the main graph's partitions would be saved */
  /* The nodes that ONNX Runtime keeps may round or compare what a partition gives. */
  p->options.exact_outputs |= is_nested;
  return otc_ep_claim(graph, &p->fused, p->logger, support, &p->options.exact_outputs);
}

/* ---- Compiling ---- */

static OrtStatus *find_positions(provider *p, otc_ep_values ports, const otc_ep_node *fused,
                                 otc_ep_values among, const size_t **out) {
  otc_ep_index by_name = {0};
  for (size_t i = 0; i < among.count; i++)
    otc_ep_index_put(&by_name, &p->arena, among.at[i].name, &among.at[i]);
  size_t *positions = NEW(&p->arena, size_t, ports.count);
  OrtStatus *status = NULL;
  for (size_t i = 0; !status && i < ports.count; i++) {
    const otc_ep_value *found = otc_ep_index_get(&by_name, ports.at[i].name);
    if (found)
      positions[i] = (size_t)(found - among.at);
    else
      status = otc_ep_fail("onnx-tc: ONNX Runtime does not connect '%s' to node '%s'", ports.at[i].name,
                           fused->name);
  }
  otc_ep_index_release(&by_name);
  *out = positions;
  return status;
}

static OrtStatus *load_nodes(provider *p, const OrtGraph *source, const otc_ep_graph *graph, const char *name,
                             otc_model **out) {
  Onnx__ModelProto *proto;
  TRY(otc_ep_write_model(&(otc_ep_writer){&p->arena, &p->weights, &p->fused}, source, graph, &proto));
  /* Inputs are bound by position. */
  if (proto->graph->n_input != graph->inputs.count)
    return otc_ep_fail("onnx-tc: ONNX Runtime gives node '%s' a constant or an input twice", name);
  otc_ep_index_put(&p->fused, &p->arena, otc_ep_text(&p->arena, name), proto->graph);
  return otc_ep_load(proto, out);
}

/* This session runs what it has stored, so that it compiles nothing twice and gives the bits of later ones.
 */
static OrtStatus *store_nodes(provider *p, const OrtGraph *source, const otc_ep_graph *graph,
                              const otc_ep_node *fused, OrtNode **context_node, otc_model **out) {
  otc_ep_bytes stored = {0};
  OrtStatus *status = otc_ep_export(source, graph, &p->options, &p->dims, p->logger, &stored);
  if (!status)
    status = otc_ep_write_context_node(&p->context, &p->arena, source, fused, stored, context_node);
  if (!status) status = otc_ep_load_bytes(stored, out);
  free(stored.data);
  return status;
}

static OrtStatus *compile_one(provider *p, const OrtGraph *source, const OrtNode *fused_node,
                              OrtNode **context_node, OrtNodeComputeInfo **out) {
  otc_ep_graph graph;
  otc_ep_node fused;
  TRY(otc_ep_read_graph(&p->arena, source, &graph));
  TRY(otc_ep_read_node(&p->arena, fused_node, &fused));
  bool is_stored = otc_ep_is_context_node(graph.nodes);
  /* ONNX Runtime orders a fused node's ports in its own way. */
  const otc_ep_node *ports = is_stored ? graph.nodes : &fused;
  graph.inputs = ports->inputs;
  graph.outputs = ports->outputs;
  otc_ep_positions positions;
  TRY(find_positions(p, graph.inputs, &fused, fused.inputs, &positions.inputs));
  TRY(find_positions(p, graph.outputs, &fused, fused.outputs, &positions.outputs));
  otc_model *model;
  TRY(is_stored               ? otc_ep_load_context_node(&p->context, &p->arena, source, graph.nodes, &model)
      : p->context.is_enabled ? store_nodes(p, source, &graph, &fused, context_node, &model)
                              : load_nodes(p, source, &graph, fused.name, &model));
  return otc_ep_partition_create(model, positions, &p->options, p->logger, out);
}

static void release_partitions(OrtEp *ep, OrtNodeComputeInfo **infos, size_t count) {
  (void)ep;
  for (size_t i = 0; i < count; i++) {
    otc_ep_partition_free(infos[i]);
    infos[i] = NULL;
  }
}

static OrtStatus *compile(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused_nodes, size_t count,
                          OrtNodeComputeInfo **infos, OrtNode **context_nodes) {
  provider *p = (provider *)ep;
  if (p->bad_option) return otc_ep_fail("%s", ort->GetErrorMessage(p->bad_option));
  for (size_t i = 0; i < count; i++) {
    OrtNode **context_node = p->context.is_enabled ? &context_nodes[i] : NULL;
    OrtStatus *status = compile_one(p, graphs[i], fused_nodes[i], context_node, &infos[i]);
    if (status) release_partitions(ep, infos, i);
    for (size_t k = 0; status && context_node && k <= i; k++) {
      ort->ReleaseNode(context_nodes[k]);
      context_nodes[k] = NULL;
    }
    TRY(status);
    otc_ep_partition_follow(infos[i], &p->runs);
  }
  return NULL;
}

static OrtStatus *on_run_start(OrtEp *ep, const OrtRunOptions *options) {
  return otc_ep_run_started(&((provider *)ep)->runs, options);
}

static OrtStatus *on_run_end(OrtEp *ep, const OrtRunOptions *options, bool synchronises) {
  (void)options, (void)synchronises;
  otc_ep_run_ended(&((provider *)ep)->runs);
  return NULL;
}

static const char *get_name(const OrtEp *ep) {
  (void)ep;
  return OTC_EP_NAME;
}

OrtStatus *otc_ep_provider_create(const OrtSessionOptions *options, const char *default_device,
                                  const OrtLogger *logger, bool fuses_once, OrtEp **out) {
  otc_ep_file weights;
  TRY(otc_ep_file_open(&weights));
  provider *p = malloc(sizeof *p);
  if (!p) {
    otc_ep_file_close(&weights);
    return otc_ep_fail("onnx-tc: out of memory");
  }
  *p = (provider){
      {OTC_EP_API_VERSION, get_name, get_capability, compile, release_partitions},
      logger,
      .options = {sizeof(otc_options), default_device, .notice = pass_on_notice, .notice_context = p},
      .weights = weights,
      .fuses_once = fuses_once};
  otc_ep_arena_init(&p->arena);
  p->runs = (otc_ep_runs)OTC_EP_RUNS_INIT;
  p->base.OnRunStart = on_run_start;
  p->base.OnRunEnd = on_run_end;
  /* It is reported when compiling: after a failure here, Python would carry on with another provider. */
  p->bad_option = read_options(p, options);
  *out = &p->base;
  return NULL;
}

void otc_ep_provider_free(OrtEp *ep) {
  provider *p = (provider *)ep;
  ort->ReleaseStatus(p->bad_option);
  otc_ep_runs_release(&p->runs);
  otc_ep_file_close(&p->weights);
  otc_ep_index_release(&p->fused);
  obstack_free(&p->arena, NULL);
  free(p);
}
