/* Divides a graph into steps: library calls, and groups that each become one kernel. */
#pragma once
#include "fusion/calls/call.h"
#include "graph/passes/rewrite.h"

/* How far a node's work may go into a tiled kernel. */
typedef enum { OTC_TILES_FUSED, OTC_TILES_BARE, OTC_TILES_NONE } otc_tile_limit;

/* A contraction that either a library or a tiled kernel can do. */
typedef struct {
  otc_digest key; /* the same for equal types and shapes */
  bool is_generated, is_tuned;
  const char *label;
  double flops; /* of all with that key */
} otc_contraction_choice;

typedef struct {
  otc_arena *arena;
  const otc_table *tuned; /* by key, a bool that stands for `is_generated`; or NULL */
  otc_digest place;       /* goes into the keys */
  OTC_LIST(otc_contraction_choice) made;
} otc_contraction_choices;

/* What fusion and lowering need to know of a device. */
typedef struct {
  bool gpu;
  int architecture; /* of a GPU: 90 for sm_90 */
  double launch_us, bytes_per_us, operations_per_us;
  otc_split_limits split;
  int cluster_blocks; /* the most that can share a row */
  bool finite_math, allow_tf32;
  bool waits_for_engines; /* the user accepts library calls that are compiled for each shape */
  bool has_live_sizes;    /* kernels read their sizes from the device's memory */
  otc_dtype half;         /* the type that float32 contractions run in, or OTC_NO_DTYPE */
  otc_status (*accepts)(void *context, const otc_call *call, bool *accepted);
  void *context;
  const otc_tile_limit *tile_limits; /* by node */
  otc_contraction_choices *choices;
} otc_target;

otc_tile_limit otc_tile_limit_of(const otc_target *target, otc_expr value);

/* Programmatic dependent launch. */
static inline bool otc_can_start_early(const otc_target *target) { return target->architecture >= 90; }

/* The last joins no parallel loop to a reduction's. */
typedef enum { OTC_FUSE_MAX = 1, OTC_FUSE_MIN, OTC_PRESERVE_PARALLELISM } otc_fusion_strategy;

typedef enum { OTC_STORE_INPUT, OTC_STORE_WEIGHT, OTC_STORE_CALLED, OTC_STORE_COMPUTED } otc_store_kind;

/* A value with a place of its own, laid out densely in some order of its axes. A value's first store is the
 * one that others read; any more are copies in other layouts. */
typedef struct otc_store {
  int id;
  otc_store_kind kind;
  otc_expr value;
  bool has_layout, is_copy;
  otc_size strides[OTC_MAX_RANK];
  bool in_panels; /* a matrix of weights lies as [columns / OTC_PANEL][rows][OTC_PANEL] instead, filled up
                     with zeros */
  struct otc_store *next_copy;
  struct otc_store *overwritten_by; /* the scatter that updates it in place, and so has its memory; or NULL */
  struct otc_step *writer;          /* NULL for inputs, weights, and what nothing needs */
  bool in_memory; /* an output or another step needs it; else it exists only inside its kernel */
  otc_fusion_strategy strategy; /* 0 unless the user has chosen one */
} otc_store;

enum { OTC_MAX_DIMS = 2 * OTC_MAX_RANK, OTC_PANEL = 16 };

/* The loops of one kernel, in no particular order. No extent is 1. */
typedef struct {
  int count;
  otc_size extents[OTC_MAX_DIMS];
  uint32_t reduced; /* a bit a dimension */
} otc_space;

/* At a point of the space, a member computes the element at the row-major position steps . point of its
 * value, or of its operand if it is a reduction. It spans all dimensions, or all that are not reduced. */
typedef struct {
  otc_store *store;
  otc_size steps[OTC_MAX_DIMS];
} otc_member;

typedef struct {
  otc_space space;
  OTC_LIST(otc_member) members; /* producers first */
} otc_group;

typedef OTC_LIST(otc_store *) otc_stores;
/* Unless it is there already. */
void otc_add_store(otc_arena *arena, otc_stores *set, otc_store *store);

/* A kernel whose blocks each compute a tile of the results, and first what that needs of each stage. */
typedef struct {
  otc_expr scores;           /* the matmul before a softmax_matmul */
  otc_store *weights;        /* of a matmul, as the kernel wants them; or NULL */
  otc_store *scales, *zeros; /* likewise, of packed weights; the second is NULL for a number */
  otc_expr along_lines;      /* the scan, scatter or sort that it does in place of tiles; or NULL */
  otc_store *scattered;      /* the data of a scatter */
  otc_stores stages;         /* producers first. One that the step does not write is copied from memory */
  otc_stores results;
  OTC_LIST(otc_expr) before, after; /* the values that are meant to be computed with the contraction */
} otc_tiled_group;

/* A library's call, a tiled kernel, or else the kernel of a group. */
typedef struct otc_step {
  otc_tiled_group *tiled;
  otc_call *call;
  otc_expr contraction, bias, residual; /* each may be NULL; only a call has the last two */
  otc_store *operands[OTC_CALL_SLOTS];  /* of a call */
  otc_group group;                      /* of a kernel */
  otc_stores reads, writes;             /* in memory, each once */
  OTC_LIST(otc_expr) values;            /* that it computes or looks through */
} otc_step;

typedef struct {
  const otc_store *first, *second;
  const char *reason;
} otc_refusal;

typedef struct {
  otc_arena arena;
  otc_graph *graph;
  const otc_target *target;
  const otc_uses *uses;        /* by value */
  const bool *exact, *rounded; /* by value */
  bool *inlined;               /* by value: storing it would split a tiled kernel */
  otc_store **stored;          /* by value: its first store, or NULL */
  otc_stores stores;           /* by id */
  otc_store **outputs;         /* in the model's order; each holds its output's elements in row-major order */
  OTC_LIST(otc_step *) steps;  /* in the order that they run */
  OTC_LIST(otc_refusal) refusals;
  otc_table tilings; /* for lowering, since each takes isl some time */
} otc_fusion;

/* Rewrites `graph` for the target first. The caller releases the arena, also after a failure. */
otc_status otc_fuse(otc_fusion *fusion, otc_graph *graph, const otc_target *target);
/* Forms the kernels again, after stores have been given strategies. */
void otc_regroup(otc_fusion *fusion);
/* Numbers the steps from `first`. */
void otc_fusion_print(const otc_fusion *fusion, int first, otc_text *out);
/* Positions in the model's nodes, ascending. */
int *otc_step_nodes(const otc_fusion *fusion, const otc_step *step, otc_arena *arena, int *count);
otc_size otc_step_bytes(const otc_step *step);

static inline bool otc_has_group(const otc_step *step) { return !step->call && !step->tiled; }

static inline otc_size otc_size_from_end(otc_expr value, int position) {
  return value->shape.dims[value->shape.rank - position];
}

/* The id of the store whose memory it has. */
static inline int otc_buffer_of(const otc_store *store) {
  while (store->overwritten_by) store = store->overwritten_by;
  return store->id;
}

/* Of a store's memory. */
static inline otc_size otc_store_count(const otc_store *store) {
  if (!store->in_panels) return otc_count(store->value);
  return otc_size_from_end(store->value, 2) * otc_ceil_div(otc_size_from_end(store->value, 1), OTC_PANEL) *
         OTC_PANEL;
}

/* The matrices of a contraction's result. If they share their right operand, all rows are one matrix. */
typedef struct {
  otc_size batch, rows, columns, terms;
} otc_product_shape;
otc_product_shape otc_product_shape_of(otc_expr contraction);

/* So few that the time goes into reading the right operand. */
static inline bool otc_are_few_rows(otc_size rows) { return otc_size_typical(rows) <= 8; }

static inline bool otc_store_reduces(const otc_store *store) {
  return store->value->kind == OTC_REDUCE && !store->is_copy;
}
