/* A model is compiled in segments: runs of nodes that need no value from the device to be built. Most models
 * are one. A segment ends in an exit, which is a step of the host, a branch, a loop, or just the next
 * segment.
 *
 * In y = Relu(TopK(Exp(x))), the first computes Exp and exits to the host step. The second starts at TopK
 * again, finds that step's results among its locals, and computes Relu. Building one runs nothing, and all of
 * it but its graph is plain data. */
#pragma once
#include "graph/segments/variable.h"

/* Where a segment starts. */
typedef struct {
  int body;          /* a position in the model's bodies */
  int node;          /* a position in the model's nodes, or the body's end */
  int steps_done;    /* of that node */
  bool is_iteration; /* of the loop that is the node's next step, if its body is not a subgraph */
  int choice;        /* that the node made before its first step */
} otc_site;

/* What a segment expects in a slot. The elements of a collection follow it. */
typedef struct {
  int slot;
  otc_variable_kind kind;
  int count; /* of a collection */
  otc_dtype dtype;
  otc_shape shape;       /* of numbers and bare symbols */
  const void *values;    /* that it is tied to, or NULL */
  const otc_size *sizes; /* or else its elements, as numbers and symbols, perhaps negated; or NULL */
  int64_t known_count;   /* of either */
  int reader;            /* the node that first needed them */
  bool is_channels_last;
} otc_segment_input;

typedef enum {
  OTC_YIELD_NOTHING,
  OTC_YIELD_INPUT,
  OTC_YIELD_OUTPUT,  /* of the graph */
  OTC_YIELD_LITERAL, /* `values` or `sizes` */
  OTC_YIELD_SHAPE,   /* a tensor whose elements nothing reads */
  OTC_YIELD_SEQUENCE,
  OTC_YIELD_OPTIONAL,
} otc_yield_kind;

/* How a variable is made once the segment's steps have run. */
typedef struct otc_yield {
  otc_yield_kind kind;
  int index; /* of the input or output; a number for a literal; the count of a collection's elements */
  otc_dtype dtype;
  otc_shape shape;
  const void *values;
  const otc_size *sizes;
  const struct otc_yield *elements;
  int row;               /* of an output that is a stack of such tensors */
  bool is_channels_last; /* only in an assignment */
} otc_yield;

typedef struct {
  int tensor;
  otc_yield yield;
} otc_assignment;

typedef enum { OTC_EXIT_RETURN, OTC_EXIT_NEXT, OTC_EXIT_HOST, OTC_EXIT_BRANCH, OTC_EXIT_LOOP } otc_exit_kind;

/* A loop's first operands, which may yield nothing. What is carried, sliced and fixed follows. */
enum { OTC_LOOP_LIMIT, OTC_LOOP_CONDITION, OTC_LOOP_FIRST_CARRIED };

/* The operands of a return are its body's outputs; of an iteration, the condition, then what is carried and
 * stacked. Those of a branch are its condition and the bodies' inputs. */
typedef struct {
  otc_exit_kind kind;
  int node;  /* that the next segment starts at */
  int draws; /* random states that the nodes before it have taken */
  OTC_LIST(otc_yield) operands;
  const struct otc_host_step *host;
  OTC_LIST(otc_yield)
  results;             /* of that: types and shapes, in which -1, -2, ... stand for sizes that it finds */
  int bodies[2];       /* of a branch, for true and false. Of a loop the first, or -1 for an iteration */
  otc_size iterations; /* at most */
  int carried_count, sliced_count, stacked_count;
  int choice;
  bool has_counters; /* the loop's body first takes the number and the condition, and gives the condition */
} otc_exit;

/* Start from {0}, do not move it, and release the arena of its sizes, which holds all of it. */
typedef struct {
  otc_sizes sizes;
  otc_site site;
  OTC_LIST(otc_segment_input) inputs; /* in the order of the graph's */
  OTC_LIST(otc_assignment) assignments;
  otc_tensor_list spent; /* whose elements no later node reads */
  otc_exit exit;
  int pinned_by; /* a node plus one, if that needs exact sizes */
  struct otc_segment_notes *notes;
} otc_segment;

typedef enum {
  OTC_SYMBOLIC_SIZES,
  OTC_FIXED_INPUTS, /* a segment may be tied to the values of the model's inputs */
  OTC_EXACT_SIZES,  /* and it has no symbols at all */
} otc_size_mode;

typedef struct {
  const otc_model *model;
  const otc_frame *frame;
  otc_size_mode mode;
  bool keep_nodes_apart;
  /* A result: the build has stopped, and goes on if it is called again with this one's elements on the host.
   */
  otc_variable *wanted;
} otc_segment_request;

/* Builds the segment at its site. Calling it again gives the graph anew, under the guards that have come
 * since. The caller releases `graph`, also after a failure. */
otc_status otc_build_segment(otc_segment *segment, otc_segment_request *request, otc_graph *graph);
/* Makes every symbol a number in the next build. False if all are already. */
bool otc_pin_segment(otc_segment *segment);

const char *otc_name_of_slot(const otc_model *model, otc_site site, int slot);

static inline otc_site otc_start_of(const otc_model *model, int body) {
  return (otc_site){body, model->bodies.at[body]->first_node};
}
/* Of a host step's exit: false if it only checks a literal. */
static inline bool otc_reads_device(const otc_exit *exit) {
  return exit->results.count || exit->operands.at[0].kind != OTC_YIELD_LITERAL;
}
/* Where its exit is the next step. */
static inline otc_site otc_site_of_exit(const otc_segment *segment) {
  return (otc_site){segment->site.body, segment->exit.node,
                    segment->exit.node == segment->site.node ? segment->site.steps_done : 0,
                    .choice = segment->exit.choice};
}
static inline bool otc_is_model_start(const otc_model *model, otc_site site) {
  return site.body == model->main.number && site.node == model->main.first_node && !site.steps_done &&
         !site.is_iteration;
}
/* Then the graph's outputs are the model's, and its exit has no operands. */
static inline bool otc_is_whole_model(const otc_model *model, const otc_segment *segment) {
  return otc_is_model_start(model, segment->site) && segment->exit.kind == OTC_EXIT_RETURN;
}
