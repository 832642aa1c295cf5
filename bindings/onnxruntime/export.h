/* Compiles a partition into a bundle, for an EPContext node. */
#ifndef OTC_PLUGIN_EXPORT_H
#define OTC_PLUGIN_EXPORT_H

#include "files.h"
#include "view.h"

/* The values that the model's dynamic sizes are compiled for. */
typedef struct {
  otc_size_range *at;
  size_t count;
} otc_ep_dims;

/* From text such as "batch=1:8,sequence=128". */
OrtStatus *otc_ep_parse_dims(otc_ep_arena *arena, const char *text, otc_ep_dims *out);
/* `source` is the graph that the nodes of `part` are in. If they cannot be compiled before they run, it warns
 * and gives an ONNX model with its weights. */
OrtStatus *otc_ep_export(const OrtGraph *source, const otc_ep_graph *part, const otc_options *options,
                         const otc_ep_dims *dims, const OrtLogger *logger, otc_ep_bytes *out);

#endif
