/* The graph of primitives for inputs of given shapes, which may be symbolic. Values are interned, and never
 * change. */
#pragma once
#include "base/digest.h"
#include "base/text.h"
#include "graph/onnx/model.h"
#include "tc/scalar.h"

typedef enum {
  OTC_INPUT,
  OTC_CONST,
  OTC_IOTA,     /* 0, 1, 2, ... as int64 of rank 1 */
  OTC_SEQUENCE, /* like the next, a collection of its operands that only operators see */
  OTC_OPTIONAL,
  OTC_MAP, /* a scalar function of operands that have its shape */
  OTC_CAST,
  OTC_RESHAPE,
  OTC_VIEW, /* transpose, broadcast, slice and window: see otc_view_map */
  OTC_PAD,  /* operands: the tensor, then a fill of rank 0 */
  OTC_CONCAT,
  /* Operands: an input, new elements, and for each of those its index along `axis`. The result may be longer
   * than the input, and lies in its memory; only for kernels. */
  OTC_UPDATE,
  OTC_GATHER, /* operands: the data, then for each of its axes an index tensor that has the result's shape */
  OTC_REDUCE, /* keeps the reduced axes, with size 1 */
  OTC_MATMUL, /* operands of one rank; a batch axis of size 1 broadcasts */
  OTC_CONV,   /* operands: [N,C,...], [M,C/groups,...] and an optional bias [M] */
  OTC_ATTENTION, /* operands: queries, keys, values and an optional mask, as in otc_call; only for a library
                  */
  /* softmax(scores) * values. Operands: float32 [B,Q,K], [B,K,E], and a bool [B,Q,1] that says where weights
   * that are NaN count as 0; only for kernels. */
  OTC_SOFTMAX_MATMUL,
  OTC_PACKED_MATMUL, /* by quantised weights: see graph/ir/packed.h */
  /* These go along lines: see graph/ir/lines.h. */
  OTC_SCAN,
  OTC_SCATTER,
  OTC_SORT,
  OTC_PERMUTE,
  OTC_SUPPRESS,
} otc_primitive;

typedef uint32_t otc_axes; /* one bit an axis */

/* Result axis k moves along operand axis `axis[k]` by `step[k]`, or nowhere if `step[k]` is 0. `start` is the
 * operand's index at the result's origin. */
typedef struct {
  int64_t axis[OTC_MAX_RANK], step[OTC_MAX_RANK];
  otc_size start[OTC_MAX_RANK];
} otc_view_map;

enum { OTC_MAX_SPATIAL = OTC_MAX_RANK / 2 - 2 };

/* Each array has an entry per spatial axis. */
typedef struct {
  int64_t groups;
  int64_t strides[OTC_MAX_SPATIAL], dilations[OTC_MAX_SPATIAL];
  otc_size pad_before[OTC_MAX_SPATIAL], pad_after[OTC_MAX_SPATIAL];
} otc_conv_geometry;

/* The ONNX nodes that a value came from: positions in the model's nodes. */
typedef struct otc_origin {
  int node;
  const struct otc_origin *next;
} otc_origin;

typedef struct otc_value {
  otc_primitive kind;
  otc_dtype dtype;
  otc_shape shape;
  int operand_count;
  const struct otc_value *const *operands;
  union {
    int input; /* position in the graph's inputs */
    struct {
      const void *data; /* dense, perhaps unaligned */
      bool is_size;     /* a literal that comprehensions show as a size symbol */
      bool is_stored;   /* the data is the model's */
      bool deferred;    /* it is an otc_deferred, which only the interpreter restores */
    };
    struct {
      otc_fn fn;                    /* of a map, a reduction, a scan or a scatter */
      otc_axes axes;                /* of a reduction */
      bool is_reversed, is_grouped; /* of a scan, and of a scatter */
    };
    int axis;                      /* of a concat or an update */
    otc_size before[OTC_MAX_RANK]; /* of a pad */
    struct {
      float scale; /* of attention, like the next */
      bool causal;
    };
    bool narrows; /* of a packed matmul */
    const otc_view_map *view;
    const otc_conv_geometry *conv;
  };
  int id; /* larger than its operands' */
  const otc_origin *origin;
  bool constant;         /* it depends on no input, and the host can afford to compute it */
  bool depends_on_sizes; /* of a constant: on symbolic ones. If it is an OTC_CONST, its elements are otc_size
                          */
  bool is_argument;      /* of a constant: kernels read it from memory, even if it is one number */
  bool is_kept;          /* of a reshape of a constant: it is a weight, however large */
  float folding_work;    /* about how many operations that takes */
  int64_t stored_elements; /* of the constants that it is computed from */
  otc_digest digest;       /* of a constant: the same in every graph of one model */
} otc_value;

typedef const otc_value *otc_expr;

static inline bool otc_is_map(otc_expr value, otc_fn fn) { return value->kind == OTC_MAP && value->fn == fn; }
/* Orders values for qsort, operands first. */
static inline int otc_by_id(const void *a, const void *b) {
  return (*(const otc_expr *)a)->id - (*(const otc_expr *)b)->id;
}

/* The contents of one input. */
typedef struct {
  bool bound;              /* if not, the input's default applies */
  otc_tensor tensor;       /* dense; `data` is NULL unless the elements are in host memory */
  void *resident;          /* the elements in the device's memory, or NULL */
  struct otc_block *block; /* that they are in */
} otc_feed;

typedef struct {
  const char *name;
  otc_expr value; /* NULL if it is not bound, and a constant if the graph is tied to its elements */
} otc_graph_input;

typedef struct {
  const char *pass;
  otc_expr *outputs; /* after it */
} otc_graph_version;

/* An output that the next run gets as an input. Both are positions in the graph's. */
typedef struct {
  int output, input;
} otc_carry;
typedef OTC_LIST(otc_carry) otc_carries;

/* Two ways to write one value. The update is the older. */
typedef struct {
  otc_expr update, whole;
} otc_update_form;

/* Of one segment of a model. */
typedef struct {
  otc_arena arena;
  const otc_model *model;
  bool keep_nodes_apart;     /* --no-fuse: no value is shared between nodes, constants aside */
  OTC_LIST(otc_expr) values; /* by id, dead ones included */
  otc_table interned;
  otc_sizes *sizes;  /* NULL if the graph is for exact sizes */
  otc_expr *tensors; /* by position in the model's tensors; NULL where a rewrite removed one */
  OTC_LIST(otc_graph_input) inputs;
  OTC_LIST(otc_expr) outputs;
  OTC_LIST(const char *) output_names;
  OTC_LIST(otc_graph_version) versions;
  bool has_unknown_readers; /* its outputs go on to host steps, later segments or another runtime */
  otc_carries carries;      /* whose memory is the session's, and so may be written */
  OTC_LIST(otc_update_form) update_forms;
  bool has_moved_channels; /* a conv has become a product whose channels are last */
  /* The rest serves while it is built. */
  otc_table dequantised; /* by a value's address: what it was made from */
  struct otc_draft_segment *draft;
  int draws;             /* of random states */
  int nodes_written;     /* a loop's count for each unrolled iteration */
  int64_t subgraph_work; /* their nodes and ports, each time that they were built */
} otc_graph;

/* An empty one. */
void otc_graph_start(otc_graph *graph, const otc_model *model, bool keep_nodes_apart);
void otc_add_output(otc_graph *graph, const char *name, otc_expr value);
void otc_graph_release(otc_graph *graph);
/* Replaces the values by ones for the present sizes. They live in `graph` and in `out`, which the caller
 * releases. */
otc_status otc_copy_at_present_sizes(const otc_graph *graph, int count, otc_expr *values, otc_graph *out);
void otc_graph_print(const otc_graph *graph, otc_text *out);
/* The graph after each pass that changed it. */
void otc_graph_print_versions(const otc_graph *graph, otc_text *out);
/* Fails, naming the value, unless each from the id `first` on agrees with its operands. */
otc_status otc_graph_verify(const otc_graph *graph, int first);

typedef struct {
  bool live; /* an output depends on it */
  bool output;
  OTC_LIST(otc_expr) users; /* live ones, once per use */
} otc_uses;
/* By id. */
otc_uses *otc_graph_uses(const otc_graph *graph, otc_arena *arena);
/* The one user of a value that nothing else needs, or NULL. */
static inline otc_expr otc_sole_user(const otc_uses *uses) {
  return uses->users.count == 1 && !uses->output ? uses->users.at[0] : NULL;
}

static inline otc_size otc_count(otc_expr value) { return otc_shape_count(&value->shape); }
static inline otc_size otc_bytes(otc_expr value) {
  return otc_size_mul(otc_count(value), otc_dtypes[value->dtype].size);
}
/* For cost models. */
static inline int64_t otc_typical_count(otc_expr value) {
  double count = 1;
  for (int axis = 0; axis < value->shape.rank; axis++)
    count *= (double)otc_size_typical(value->shape.dims[axis]);
  return count < (double)OTC_MAX_ELEMENTS ? (int64_t)count : OTC_MAX_ELEMENTS;
}
static inline int64_t otc_typical_bytes(otc_expr value) {
  return otc_typical_count(value) * otc_dtypes[value->dtype].size;
}
/* The guards that follow are the work of the value's node. */
static inline void otc_blame_guards_on(const otc_graph *graph, const otc_origin *origin) {
  if (graph->sizes && origin) graph->sizes->cause = origin->node + 1;
}
/* Only so small an integer tensor can have sizes as its elements. */
enum { OTC_MAX_SIZE_ELEMENTS = 64 };
static inline bool otc_may_hold_sizes(otc_expr value) {
  bool is_signed = value->dtype == OTC_I64 || value->dtype == OTC_I32;
  return (is_signed || value->dtype == OTC_BOOL) && otc_count(value) <= OTC_MAX_SIZE_ELEMENTS;
}
static inline bool otc_is_view(otc_expr value) {
  return value->kind == OTC_VIEW || value->kind == OTC_RESHAPE;
}
static inline bool otc_is_collection(otc_expr value) {
  return value->kind == OTC_SEQUENCE || value->kind == OTC_OPTIONAL;
}
static inline bool otc_is_contraction(otc_expr value) {
  return value->kind >= OTC_MATMUL && value->kind < OTC_SCAN;
}
static inline bool otc_is_line_primitive(otc_expr value) { return value->kind >= OTC_SCAN; }
/* Of such a primitive. A scatter's data is not among them, but already in the result's memory. */
static inline int otc_inlined_operand_count(otc_expr value) {
  return value->operand_count - (value->kind == OTC_SCATTER);
}
static inline bool otc_is_updated(const otc_graph *graph, const otc_carry *carry) {
  otc_expr output = graph->outputs.at[carry->output];
  return output->kind == OTC_UPDATE && output->operands[0] == graph->inputs.at[carry->input].value;
}
/* Of an update; 0 if it does not grow. */
static inline int otc_growing_axis(otc_expr update) {
  return otc_shape_equal(&update->shape, &update->operands[0]->shape) ? 0 : update->axis;
}
static inline otc_expr otc_written_part(otc_expr value) {
  return value->kind == OTC_UPDATE ? value->operands[1] : value;
}

/* A broadcast, or overlapping windows. */
static inline bool otc_is_expansion(otc_expr value) {
  return value->kind == OTC_VIEW && otc_typical_count(value) > otc_typical_count(value->operands[0]);
}
/* A constant that is computed once, on the host. One that is larger than what it is made from, such as a
 * mask or dequantised weights, is left to the kernels that use it. */
static inline bool otc_is_weight(otc_expr value) {
  return value->constant && !value->depends_on_sizes && otc_count(value) <= value->stored_elements &&
         !otc_is_expansion(value);
}
/* Whether every element is one known number, and which. */
bool otc_is_splat(otc_expr value, otc_scalar *number);
/* Whether all elements with one index along `axis` are the same element of a broadcast. */
bool otc_varies_only_along(otc_expr value, int axis);
/* Whether, besides, those elements are constants that depend on no symbolic size. */
bool otc_repeats_fixed_vector(otc_expr value, int axis);
