/* An ONNX file as plain structs: checked, in dependency order, with names resolved to numbers. */
#pragma once
#include "base/digest.h"
#include "base/tensor.h"

typedef enum {
  OTC_ATTR_OTHER, /* a list of graphs or tensors, or a tensor of a type that we lack */
  OTC_ATTR_INT,
  OTC_ATTR_FLOAT,
  OTC_ATTR_STRING,
  OTC_ATTR_TENSOR,
  OTC_ATTR_INTS,
  OTC_ATTR_FLOATS,
  OTC_ATTR_STRINGS,
  OTC_ATTR_GRAPH,
  OTC_ATTR_TYPE, /* which is not kept */
} otc_attr_kind;

typedef struct {
  const char *name;
  otc_attr_kind kind;
  int count; /* of ints, floats or strings; 1 for a single one */
  const int64_t *ints;
  const float *floats;
  const char *const *strings;
  otc_tensor tensor;
  const struct otc_body *graph;
} otc_attr;

/* A stored tensor of up to this size is read while a graph is built. */
enum { OTC_MAX_HASHED_BYTES = 512 };

/* A larger stored tensor of floats or bytes, whose elements are kept in another form. Its `data` is then the
 * address of this. */
typedef struct otc_deferred {
  otc_status (*restore)(const struct otc_deferred *deferred, const otc_tensor *to);
} otc_deferred;

typedef OTC_LIST(int) otc_tensor_list; /* positions in the model's tensors */

typedef struct {
  const char *name; /* "OpType_INDEX", by its position in the file, for an unnamed one */
  const char *op_type;
  const char *domain; /* "" for ONNX's own */
  int opset;          /* of that domain, where the node stands */
  int input_count, output_count, attr_count;
  const int *inputs, *outputs; /* positions in the model's tensors; -1 for an omitted one */
  otc_tensor_list needs;       /* the inputs, and what its subgraphs capture */
  const otc_attr *attrs;
  const struct otc_op *op; /* NULL if it is unsupported */
  bool takes_symbolic_sizes;
  const int *same_outputs; /* of an earlier node that computes the same, or NULL */
} otc_node;

typedef struct {
  const char *name;
  /* Dense, with data that may be unaligned, and is packed if the type is small; NULL unless the tensor is an
   * initializer. */
  const otc_tensor *initializer;
  int last_use;         /* the last node that needs it: -1 if none, INT_MAX for an output of its graph */
  int producer;         /* a node, or -1 */
  bool is_input;        /* of its graph */
  otc_dtype small_type; /* whose codes its value holds, or OTC_NO_DTYPE */
} otc_model_tensor;

typedef struct {
  otc_port port;
  int tensor;
} otc_model_port;
typedef struct {
  OTC_LIST(otc_model_port);
  otc_table by_name; /* only of the main graph; the first, if an output is listed twice */
} otc_model_ports;

/* The main graph or a subgraph. Calls of the model's functions are written out. */
typedef struct otc_body {
  int number; /* its position in the model's bodies */
  int first_node, end_node;
  int first_tensor, end_tensor; /* that it and its subgraphs define */
  otc_model_ports inputs, outputs;
  otc_tensor_list captures; /* of the graphs around it */
} otc_body;

struct otc_model {
  otc_arena arena;
  int opset; /* of ONNX's own domain */
  OTC_LIST(otc_model_tensor) tensors;
  OTC_LIST(otc_node) nodes; /* of all graphs; a subgraph's come before the node that holds it */
  otc_body main;
  OTC_LIST(const otc_body *) bodies;
  otc_model_ports inputs, outputs; /* the main graph's */
  OTC_LIST(otc_unsupported) unsupported;
  otc_metadata metadata;
  struct otc_model_storage *storage; /* the files and buffers that tensor data lives in */
  struct otc_model_shared *shared;   /* the runtime's */
};

/* Gives back the memory of a stored tensor that has been copied elsewhere. It can still be read. Does nothing
 * for data outside the model's files. */
void otc_model_drop_pages(const otc_model *model, const void *data, size_t bytes);
bool otc_model_has_file(const otc_model *model, const char *path);
bool otc_is_deferred(const otc_model *model, const void *data);
