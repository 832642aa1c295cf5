/* Writes some of ONNX Runtime's nodes as an ONNX model. */
#ifndef OTC_PLUGIN_WRITER_H
#define OTC_PLUGIN_WRITER_H

#include "files.h"
#include "view.h"

typedef struct {
  otc_ep_arena *arena; /* holds the model, which refers to nothing of ONNX Runtime's */
  /* NULL writes a probe: a model that only serves to ask the library what it supports. Its weights are
   * empty, and its ports have their shapes. */
  otc_ep_file *weights;
  const otc_ep_index *fused; /* the Onnx__GraphProto of each node that we have made, by its name */
  bool is_self_contained;    /* its weights are in the model, and not in that file */
  bool
      names_sizes; /* its inputs declare their ranks and the names of dynamic sizes, for ranges to refer to */
} otc_ep_writer;

/* `source` is the graph that the nodes of `part` are in. */
OrtStatus *otc_ep_write_model(const otc_ep_writer *writer, const OrtGraph *source, const otc_ep_graph *part,
                              Onnx__ModelProto **out);

#endif
