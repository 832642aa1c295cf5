/* The importer's state, for the files that read a model's graphs. */
#pragma once
#include "base/digest.h"
#include "graph/onnx/model.h"
#include "onnx.pb-c.h"

enum { OTC_MAX_NODES = 1 << 21, OTC_MAX_NESTING = 64 };

typedef struct {
  otc_model *model;
  otc_arena scratch;
  otc_table functions, function_sizes;
  int node_count;         /* so far, in all graphs and calls */
  size_t structure_bytes; /* of the file, without its raw tensor data */
  size_t repeated_bytes;  /* of the file, that calls have read again */
} otc_importer;

/* The main graph or a subgraph, while it is read. */
typedef struct otc_draft {
  struct otc_draft *outer;
  otc_body *body;
  OTC_LIST(otc_node) nodes;
  otc_table captured;
} otc_draft;

/* What a name stands for. */
typedef struct {
  int tensor;           /* -1 for a function's input that its call omits */
  int port;             /* its position among its graph's inputs, or -1 */
  const char *origin;   /* "an initializer", for messages */
  const char *obstacle; /* why we cannot hold it, or NULL */
  bool touched_by_node;
  bool is_constant; /* an initializer that is no input, or the output of a Constant node */
  const otc_draft *owner;
} otc_definition;

/* The names of a graph, or of one call of a function. */
typedef struct otc_scope {
  otc_importer *im;
  otc_draft *draft;              /* that its nodes join */
  const struct otc_scope *outer; /* whose names it also sees */
  otc_table definitions;
  const char *prefix;         /* of the names that it gives nodes and tensors */
  const char *unnamed_prefix; /* of the nodes that have none */
  int opset, depth;
  /* In a function, and in the subgraphs within it: */
  const Onnx__FunctionProto *function;
  const Onnx__NodeProto *call;
  const struct otc_scope *caller;
} otc_scope;

static inline const char *otc_or_empty(const char *text) { return text ? text : ""; }

/* ---- scope.c ---- */

/* Fails once the import has read or taken far more than the file holds, as nested calls and long names can
 * make it. `again` is a part of the file that is about to be read once more, or NULL. */
otc_status otc_check_growth(otc_importer *im, const ProtobufCMessage *again);
const char *otc_canonical_domain(const char *domain);
/* A copy that lives as long as the model. */
const char *otc_keep_text(const otc_scope *scope, const char *prefix, const char *text);
otc_definition *otc_look_up(const otc_scope *scope, const char *name);
/* Only among the scope's own names. */
otc_definition *otc_look_up_here(const otc_scope *scope, const char *name);
otc_status otc_define(otc_scope *scope, const char *name, const char *origin, otc_definition **out);
/* The same, but it takes the name over from an earlier constant, as in ONNX Runtime. */
otc_status otc_define_constant(otc_scope *scope, const char *name, const char *origin, otc_definition **out);
void otc_define_alias(otc_scope *scope, const char *name, otc_definition *value);
/* Its tensor, which the subgraphs between here and its definition then capture. */
int otc_refer_to(const otc_scope *scope, const otc_definition *value);
/* Leaves `*opset` alone if ONNX's own domain is not imported. */
otc_status otc_read_opset(Onnx__OperatorSetIdProto *const *imports, size_t count, int *opset);

/* ---- ports.c ---- */

/* With the initializers. */
otc_status otc_read_inputs(otc_scope *scope, const Onnx__GraphProto *graph);
otc_status otc_read_outputs(otc_scope *scope, const Onnx__GraphProto *graph);
void otc_list_unsupported_ports(const otc_scope *scope);

/* ---- small_tensors.c ---- */

/* From the inputs and initializers, sets the small type of every tensor, and the main graph's outputs to it.
 */
otc_status otc_follow_small_types(otc_model *model);

/* ---- nodes.c ---- */

/* `scope` is new, and has no draft yet. `outer` is NULL for the main graph. */
otc_status otc_read_graph(otc_scope *scope, otc_draft *outer, const Onnx__GraphProto *graph, otc_body *body);
otc_status otc_read_nodes(otc_scope *scope, Onnx__NodeProto *const *protos, size_t count);

/* ---- functions.c ---- */

void otc_note_function(otc_importer *im, const Onnx__FunctionProto *function);
/* At least how many nodes a call unfolds to, found without unfolding it; 0 for another node. */
int otc_nodes_of_call(otc_importer *im, const Onnx__NodeProto *proto, int depth);
/* The model's function that the node calls, or NULL. */
const Onnx__FunctionProto *otc_called_function(const otc_importer *im, const Onnx__NodeProto *proto);
/* Adds the function's nodes to the caller's graph. `node` has the call's name and outputs. */
otc_status otc_inline_call(const otc_scope *caller, const Onnx__NodeProto *call, const otc_node *node);
/* Follows a reference to a function's attribute to the value that was given, and `*scope` to where that was.
 * NULL if there is none. */
const Onnx__AttributeProto *otc_resolve_attribute(const Onnx__AttributeProto *proto, const otc_scope **scope);
