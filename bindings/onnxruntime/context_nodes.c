#include "context_nodes.h"

#include <string.h>

static const char OP_TYPE[] = "EPContext", DOMAIN[] = "com.microsoft";
/* A model is one protobuf message of under 2 GB, and the nodes that are left have weights too. */
enum { MOST_EMBEDDED_UNASKED = 1 << 30, MOST_EMBEDDED = INT32_MAX };

OrtStatus *otc_ep_set_context_option(otc_ep_context_options *options, otc_ep_arena *arena, const char *key,
                                     const char *value) {
  bool is_on = strcmp(value, "1") == 0;
  if (strcmp(key, "ep.context_enable") == 0) options->is_enabled = is_on;
  if (strcmp(key, "ep.context_file_path") == 0 && *value) options->model_path = otc_ep_text(arena, value);
  if (strcmp(key, "ep.context_node_name_prefix") == 0) options->name_prefix = otc_ep_text(arena, value);
  if (strcmp(key, "ep.context_embed_mode") != 0) return NULL;
  options->embedding = is_on ? OTC_EP_EMBED_ALWAYS : OTC_EP_EMBED_NEVER;
  if (is_on || strcmp(value, "0") == 0) return NULL;
  return otc_ep_fail("onnx-tc: ep.context_embed_mode takes 0 or 1, not '%s'", value);
}

/* ---- Writing ---- */

static int length_without_extension(const char *path) {
  const char *dot = strrchr(basename(path), '.');
  return (int)(dot ? (size_t)(dot - path) : strlen(path));
}

/* The path of the model that ONNX Runtime will write, less its extension; NULL if that goes to memory. */
static OrtStatus *find_stem(const otc_ep_context_options *options, otc_ep_arena *arena, const OrtGraph *graph,
                            const char **out) {
  const char *path = options->model_path;
  if (!path) TRY(ort->Graph_GetModelPath(graph, &path));
  *out = *path ? otc_ep_printf(arena, "%.*s%s", length_without_extension(path), path,
                               options->model_path ? "" : "_ctx")
               : NULL;
  return NULL;
}

/* Replaces `*contents` by the file's name. */
static OrtStatus *move_to_file(otc_ep_context_options *options, otc_ep_arena *arena, const OrtGraph *graph,
                               otc_ep_bytes *contents) {
  const char *stem;
  TRY(find_stem(options, arena, graph, &stem));
  if (!stem)
    return otc_ep_fail("onnx-tc: there is no folder for a bundle's file; set ep.context_file_path, or set "
                       "ep.context_embed_mode to 1");
  char *path = otc_ep_printf(arena, "%s_onnxtc_%zu.bin", stem, options->files++);
  TRY(otc_ep_status(otc_file_write(path, contents->data, contents->size)));
  *contents = (otc_ep_bytes){basename(path), strlen(basename(path))};
  return NULL;
}

static const char **names_of(otc_ep_arena *arena, otc_ep_values values) {
  const char **names = NEW(arena, const char *, values.count + 1);
  for (size_t i = 0; i < values.count; i++) names[i] = values.at[i].name;
  return names;
}

static OrtStatus *create_node(otc_ep_arena *arena, const char *partition, const otc_ep_node *fused,
                              int64_t embed_mode, otc_ep_bytes contents, OrtNode **out) {
  const struct {
    const char *name;
    OrtOpAttrType type;
    const void *data;
    size_t length;
  } wanted[] = {
      {"source", ORT_OP_ATTR_STRING, OTC_EP_NAME, strlen(OTC_EP_NAME)},
      {"ep_sdk_version", ORT_OP_ATTR_STRING, otc_version(), strlen(otc_version())},
      {"partition_name", ORT_OP_ATTR_STRING, partition, strlen(partition)},
      {"embed_mode", ORT_OP_ATTR_INT, &embed_mode, 1},
      {"ep_cache_context", ORT_OP_ATTR_STRING, contents.data, contents.size},
  };
  enum { COUNT = sizeof wanted / sizeof *wanted };
  OrtOpAttr *attributes[COUNT] = {0};
  OrtStatus *status = NULL;
  for (size_t i = 0; !status && i < COUNT; i++)
    status = ort->CreateOpAttr(wanted[i].name, wanted[i].data, (int)wanted[i].length, wanted[i].type,
                               &attributes[i]);
  /* ONNX Runtime finds the node that replaces a fused one by its name. */
  if (!status)
    status = ort->GetModelEditorApi()->CreateNode(
        OP_TYPE, DOMAIN, fused->name, names_of(arena, fused->inputs), fused->inputs.count,
        names_of(arena, fused->outputs), fused->outputs.count, attributes, COUNT, out);
  for (size_t i = 0; i < COUNT; i++) ort->ReleaseOpAttr(attributes[i]); /* those that it took are NULL now */
  return status;
}

OrtStatus *otc_ep_write_context_node(otc_ep_context_options *options, otc_ep_arena *arena,
                                     const OrtGraph *graph, const otc_ep_node *fused, otc_ep_bytes contents,
                                     OrtNode **out) {
  size_t total = options->embedded_bytes + contents.size;
  bool embeds = options->embedding == OTC_EP_EMBED_ALWAYS ||
                (options->embedding == OTC_EP_EMBED_IF_IT_FITS && total <= MOST_EMBEDDED_UNASKED);
  if (embeds && total > MOST_EMBEDDED)
    return otc_ep_fail("onnx-tc: a model cannot hold bundles of %zu bytes; set ep.context_embed_mode to 0",
                       total);
  if (embeds)
    options->embedded_bytes = total;
  else
    TRY(move_to_file(options, arena, graph, &contents));
  const char *partition =
      otc_ep_printf(arena, "%s%s", options->name_prefix ? options->name_prefix : "", fused->name);
  return create_node(arena, partition, fused, embeds, contents, out);
}

/* ---- Reading ---- */

/* NULL if it has none. */
static const OrtOpAttr *attribute_of(const otc_ep_node *node, const char *name) {
  const OrtOpAttr *attribute = NULL;
  ort->ReleaseStatus(ort->Node_GetAttributeByName(node->source, name, &attribute));
  return attribute;
}

/* A zero follows the bytes. */
static OrtStatus *read_string(const otc_ep_node *node, const char *name, otc_ep_bytes *out) {
  const OrtOpAttr *attribute = attribute_of(node, name);
  *out = (otc_ep_bytes){0};
  if (!attribute) return otc_ep_fail("onnx-tc: node '%s' has no attribute %s", node->name, name);
  size_t bytes = 0;
  ort->ReleaseStatus(ort->ReadOpAttr(attribute, ORT_OP_ATTR_STRING, NULL, 0, &bytes)); /* it gives the size */
  if (!(out->data = calloc(bytes + 1, 1))) return otc_ep_fail("onnx-tc: out of memory");
  return ort->ReadOpAttr(attribute, ORT_OP_ATTR_STRING, out->data, bytes, &out->size);
}

bool otc_ep_is_context_node(const otc_ep_node *node) {
  if (strcmp(node->op_type, OP_TYPE) != 0 || strcmp(node->domain, DOMAIN) != 0) return false;
  otc_ep_bytes source;
  OrtStatus *status = read_string(node, "source", &source);
  bool is_ours = !status && strcmp(source.data, OTC_EP_NAME) == 0;
  ort->ReleaseStatus(status);
  free(source.data);
  return is_ours;
}

static OrtStatus *load_file(const otc_ep_context_options *options, otc_ep_arena *arena, const OrtGraph *graph,
                            const char *name, otc_model **out) {
  if (*name == '/' || strstr(otc_ep_printf(arena, "/%s/", name), "/../"))
    return otc_ep_fail("onnx-tc: an EPContext node names '%s', which is outside its model's folder", name);
  const char *model;
  TRY(ort->Graph_GetModelPath(graph, &model));
  if (!*model) model = options->model_path;
  if (!model)
    return otc_ep_fail("onnx-tc: the model comes from memory, so set ep.context_file_path to its path; '%s' "
                       "must lie beside that",
                       name);
  int folder_length = (int)(basename(model) - model);
  return otc_ep_status(otc_model_load(otc_ep_printf(arena, "%.*s%s", folder_length, model, name), out));
}

static size_t count_ports(const otc_model *model, const otc_port *(*port_at)(const otc_model *, size_t)) {
  size_t count = 0;
  while (port_at(model, count)) count++;
  return count;
}

OrtStatus *otc_ep_load_context_node(const otc_ep_context_options *options, otc_ep_arena *arena,
                                    const OrtGraph *graph, const otc_ep_node *node, otc_model **out) {
  if (options->is_enabled)
    return otc_ep_fail("onnx-tc: the model has EPContext nodes already; give ep.context_enable the original");
  const OrtOpAttr *mode = attribute_of(node, "embed_mode");
  int64_t embeds = true;
  size_t bytes;
  if (mode) TRY(ort->ReadOpAttr(mode, ORT_OP_ATTR_INT, &embeds, sizeof embeds, &bytes));
  otc_ep_bytes contents;
  OrtStatus *status = read_string(node, "ep_cache_context", &contents);
  if (!status)
    status = embeds ? otc_ep_load_bytes(contents, out) : load_file(options, arena, graph, contents.data, out);
  free(contents.data);
  TRY(status);
  if (count_ports(*out, otc_model_input) == node->inputs.count &&
      count_ports(*out, otc_model_output) == node->outputs.count)
    return NULL;
  otc_model_free(*out);
  return otc_ep_fail("onnx-tc: node '%s' has other inputs or outputs than its bundle", node->name);
}
