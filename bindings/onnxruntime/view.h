/* ONNX Runtime's nodes and graphs as plain structs. */
#ifndef OTC_PLUGIN_VIEW_H
#define OTC_PLUGIN_VIEW_H

#include "support.h"

/* An optional input or output that is omitted has the name "". */
typedef struct {
  const OrtValueInfo *info;
  const char *name;
  bool is_tensor, is_constant;
} otc_ep_value;

typedef struct {
  otc_ep_value *at;
  size_t count;
} otc_ep_values;

/* `captures` are the values that its subgraphs read from outside. */
typedef struct {
  const OrtNode *source;
  const char *name, *op_type, *domain;
  otc_ep_values inputs, captures, outputs;
} otc_ep_node;

typedef struct {
  otc_ep_node *nodes; /* each after those that it reads */
  size_t node_count;
  otc_ep_values inputs, outputs;
} otc_ep_graph;

/* What ONNX Runtime has inferred of a tensor. An unknown rank shows as 0. */
typedef struct {
  size_t rank;
  int64_t *sizes;     /* -1 for a dynamic one */
  const char **names; /* "" for a size that has none */
} otc_ep_shape;

/* These gather what ONNX Runtime gives one call at a time. The texts stay its own. */
OrtStatus *otc_ep_read_node(otc_ep_arena *arena, const OrtNode *source, otc_ep_node *out);
OrtStatus *otc_ep_read_graph(otc_ep_arena *arena, const OrtGraph *source, otc_ep_graph *out);
OrtStatus *otc_ep_read_shape(otc_ep_arena *arena, const otc_ep_value *tensor, otc_ep_shape *out);

#endif
