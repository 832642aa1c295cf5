#include "provider.h"

#include "claims.h"
#include "partition.h"
#include "writer.h"

/* ONNX Runtime stores a provider's options among the session's, under its name in lower case. */
static const char OPTION_PREFIX[] = "ep.onnxtcexecutionprovider.";

typedef struct {
  OrtEp base;
  const OrtLogger *logger;
  otc_ep_arena arena;
  otc_options options;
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
  } else {
    return otc_ep_fail("onnx-tc: there is no option '%s'; expected device, precision or threads", key);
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
    if (strncmp(keys[i], OPTION_PREFIX, prefix) == 0) status = set_option(p, keys[i] + prefix, values[i]);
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
    return NULL; /* best in the main graph, which comes last */
  /* The nodes that ONNX Runtime keeps may round or compare what a partition gives. */
  p->options.exact_outputs |= is_nested;
  return otc_ep_claim(graph, &p->fused, p->logger, support, &p->options.exact_outputs);
}

/* ---- Compiling ---- */

static OrtStatus *compile_one(provider *p, const OrtGraph *source, const OrtNode *fused_node,
                              OrtNodeComputeInfo **out) {
  otc_ep_graph graph;
  otc_ep_node fused;
  TRY(otc_ep_read_graph(&p->arena, source, &graph));
  TRY(otc_ep_read_node(&p->arena, fused_node, &fused));
  graph.inputs = fused.inputs;
  graph.outputs = fused.outputs;
  Onnx__ModelProto *proto;
  TRY(otc_ep_write_model(&(otc_ep_writer){&p->arena, &p->weights, &p->fused}, source, &graph, &proto));
  /* Inputs are bound by position. */
  if (proto->graph->n_input != fused.inputs.count)
    return otc_ep_fail("onnx-tc: ONNX Runtime gives node '%s' a constant or an input twice", fused.name);
  otc_ep_index_put(&p->fused, &p->arena, otc_ep_text(&p->arena, fused.name), proto->graph);
  otc_model *model;
  TRY(otc_ep_load(proto, &model));
  return otc_ep_partition_create(model, &p->options, p->logger, out);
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
  (void)context_nodes;
  provider *p = (provider *)ep;
  if (p->bad_option) return otc_ep_fail("%s", ort->GetErrorMessage(p->bad_option));
  for (size_t i = 0; i < count; i++) {
    OrtStatus *status = compile_one(p, graphs[i], fused_nodes[i], &infos[i]);
    if (status) release_partitions(ep, infos, i);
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

OrtStatus *otc_ep_provider_create(const OrtSessionOptions *options, const OrtLogger *logger, bool fuses_once,
                                  OrtEp **out) {
  otc_ep_file weights;
  TRY(otc_ep_file_open(&weights));
  provider *p = malloc(sizeof *p);
  if (!p) {
    otc_ep_file_close(&weights);
    return otc_ep_fail("onnx-tc: out of memory");
  }
  *p = (provider){{OTC_EP_API_VERSION, get_name, get_capability, compile, release_partitions},
                  logger,
                  .options = {sizeof(otc_options), .notice = pass_on_notice, .notice_context = p},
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
