/* Which names of a message's graphs stand for stored tensors, and how often each is read. */
#pragma once
#include "graph/quantise/editor.h"

typedef struct otc_named_value {
  const Onnx__TensorProto *stored;       /* of an initializer that is no input, or of a Constant node */
  struct otc_named_value *viewed;        /* what an Identity or a matrix's Transpose reads */
  bool swaps_axes;                       /* of that */
  int reads;                             /* by nodes of any graph, and as an output */
  bool is_dropped;                       /* its last read is gone */
  struct otc_quantised_matrix *forms[2]; /* for the caller: as stored, and transposed */
} otc_named_value;

typedef struct otc_graph_names {
  Onnx__GraphProto *graph;
  const struct otc_graph_names *outer;
  otc_table values;
  struct otc_graph_names *next;
} otc_graph_names;

/* Of the main graph, and by `next` of all its subgraphs. Unnamed nodes get the names that the importer gave
 * them, which would otherwise change with their positions. */
otc_graph_names *otc_find_definitions(otc_editor *e);
otc_named_value *otc_value_named(const otc_graph_names *names, const char *name); /* NULL for "" */
/* Takes back one read, and if that was the last, those that the value itself makes. */
void otc_drop_read(otc_named_value *value);
void otc_remove_dropped(const otc_graph_names *names);

/* Of ONNX's own domain. */
bool otc_node_is(const Onnx__NodeProto *node, const char *op_type);
const Onnx__AttributeProto *otc_attribute_named(const Onnx__NodeProto *node, const char *name);
