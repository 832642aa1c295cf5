/* The operator table, and how a definition reads its node. */
#pragma once
#include "graph/ir/builder.h"

/* For the manual: what an operator's work becomes when its inputs are not constant. */
typedef enum {
  OTC_RUNS_FUSED,
  OTC_RUNS_IN_LIBRARY, /* with fused kernels around the call */
  OTC_RUNS_ON_HOST,
  OTC_RUNS_WITH_COUNT,     /* in kernels, and the size of its result is read back */
  OTC_RUNS_WHILE_PLANNING, /* it leaves no step */
  OTC_RUNS_SUBGRAPHS,
} otc_op_way;

/* An ONNX operator from opset `since` until the next entry of its name. */
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the tables list the fields in this order
typedef struct otc_op {
  const char *name;
  int since;
  /* Returns output 0, and gives any others to otc_set_output. */
  otc_expr (*build)(otc_builder *b);
  const char *attributes; /* all that it honours, separated by spaces; a node with another is unsupported */
  int min_inputs, max_inputs; /* the first `min_inputs` must be present; a maximum of -1 is no limit */
  int variant;                /* tells apart the entries that share a `build` */
  otc_op_way runs;
  bool reads_only_shapes;
  const char *indices; /* for an index out of range, the inputs that can cause it; NULL if that is obvious */
} otc_op;

enum { OTC_LAST_OPSET = 29 };

/* A domain's entries in no particular order, then NULL. One without `build` marks a removal. */
const otc_op *otc_op_at(const char *domain, size_t index);
/* Sets `node->op`, or fails with the reason that the node is unsupported. */
otc_status otc_find_op(otc_node *node, int opset);

const otc_node *otc_current_node(const otc_builder *b);
int otc_opset(const otc_builder *b);
otc_expr otc_input(otc_builder *b, int index);          /* refuses an omitted one */
otc_expr otc_optional_input(otc_builder *b, int index); /* NULL for an omitted one */
otc_expr otc_any_input(otc_builder *b, int index);      /* the same, but it may be a collection */
/* The node's one tensor attribute. */
otc_expr otc_attribute_constant(otc_builder *b, const otc_attr *attr);
bool otc_wants_output(const otc_builder *b, int index);
/* Does nothing for an output that the node omits. A node whose output is never set is refused. */
void otc_set_output(otc_builder *b, int index, otc_expr value);

/* Pins the sizes if any input of the node has or holds symbolic ones. */
void otc_require_exact_inputs(otc_builder *b);

/* Of one of the model's tensors that the node needs. */
otc_expr otc_tensor_value(otc_builder *b, int tensor);
/* The tensor that it is read for stands for a large one, which so stays unread in the file. */
otc_expr otc_stored_constant(otc_builder *b, const otc_tensor *stored, int tensor);
