/* EPContext nodes, which stand for compiled partitions in a saved model. One of ours holds what export.h
 * makes, or names a file of it beside the model. */
#ifndef OTC_PLUGIN_CONTEXT_NODES_H
#define OTC_PLUGIN_CONTEXT_NODES_H

#include "files.h"
#include "view.h"

/* ONNX Runtime's session options "ep.context_*". Start from {0}. */
typedef struct {
  bool is_enabled;
  enum { OTC_EP_EMBED_IF_IT_FITS, OTC_EP_EMBED_NEVER, OTC_EP_EMBED_ALWAYS } embedding;
  const char *model_path, *name_prefix; /* may be NULL */
  size_t embedded_bytes, files;         /* so far */
} otc_ep_context_options;

/* It passes over any other key. */
OrtStatus *otc_ep_set_context_option(otc_ep_context_options *options, otc_ep_arena *arena, const char *key,
                                     const char *value);
/* Whether it is one of ours, and not another provider's. */
bool otc_ep_is_context_node(const otc_ep_node *node);
/* `graph` is the partition that `fused` replaces. */
OrtStatus *otc_ep_write_context_node(otc_ep_context_options *options, otc_ep_arena *arena,
                                     const OrtGraph *graph, const otc_ep_node *fused, otc_ep_bytes contents,
                                     OrtNode **out);
/* The model's ports are the node's, in order. */
OrtStatus *otc_ep_load_context_node(const otc_ep_context_options *options, otc_ep_arena *arena,
                                    const OrtGraph *graph, const otc_ep_node *node, otc_model **out);

#endif
