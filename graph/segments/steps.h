/* For operators whose work is more than primitives: steps of the host, subgraphs and loops. Where one is
 * needed, the segment ends, and the next one defines the node again with its results at hand. So a definition
 * must come to the same steps, in the same order, each time. */
#pragma once
#include "graph/ir/builder.h"

/* For a node's one choice that rests on how its operands were computed, which a later segment cannot see.
 * That one gets the first's choice back. */
int otc_choose_once(otc_builder *b, int choice);

/* Whether the elements follow from sizes and constants, or from what the segment may be tied to. */
bool otc_is_decidable(otc_builder *b, otc_expr value);

/* ---- Host steps ---- */

/* `run` gets dense, aligned operands, and a builder that serves only to read the node, refuse and take
 * scratch memory. Each result whose shape was given has zeroed memory; the others get it from
 * otc_size_result. Bundles name a step, so its operands and results never change. */
typedef struct otc_host_step {
  const char *name;
  void (*run)(otc_builder *b, const otc_tensor *operands, otc_tensor *results);
  bool selects;  /* no size that it finds exceeds the count of its last operand */
  int passes_on; /* its last so many operands, unread: they stay on the device, and follow its results */
} otc_host_step;

/* In a result's shape: sizes that the step finds. Equal markers stand for equal sizes. */
enum {
  OTC_FOUND_SIZE = -1,
  OTC_OTHER_FOUND_SIZE = -2,
  OTC_THIRD_FOUND_SIZE = -3,
  OTC_FOURTH_FOUND_SIZE = -4
};

typedef struct {
  otc_dtype dtype;
  otc_shape shape;
  otc_expr value; /* is filled in */
} otc_host_result;

/* Of constants, the results are constants too. */
void otc_on_host(otc_builder *b, const otc_host_step *step, int operand_count, const otc_expr *operands,
                 int result_count, otc_host_result *results);
/* Puts `size` for the result's first marker. Once there is no other, gives its zeroed memory. */
void *otc_size_result(otc_builder *b, otc_tensor *result, int64_t size);
/* For the runtime. `results` have types and shapes, and their memory comes to lie in `arena`. */
otc_status otc_run_host_step(const otc_host_step *step, const otc_node *node, const otc_tensor *operands,
                             int result_count, otc_tensor *results, otc_arena *arena);
/* NULL if there is none. */
const otc_host_step *otc_host_step_named(const char *name);

/* ---- Subgraphs ---- */

/* Each is written in place if it can be. */
void otc_call_body(otc_builder *b, const otc_body *body, const otc_expr *inputs, otc_expr *outputs);
/* `bodies` are for true and false, take no inputs, and have as many outputs. */
void otc_branch(otc_builder *b, otc_expr condition, const otc_body *const bodies[2], otc_expr *outputs);

/* ---- Loops ---- */

typedef struct {
  otc_expr number; /* int64 of rank 0, from 0 */
  const otc_expr *carried, *slices, *fixed;
  /* The body fills these arrays. */
  otc_expr *next;    /* by carried value; a shape may change */
  otc_expr *stacked; /* their shapes may not */
  otc_expr proceed;  /* a bool with one element, or NULL to go on */
} otc_iteration;

typedef struct {
  otc_size iterations; /* at most */
  int carried_count, sliced_count, fixed_count, stacked_count;
  const otc_expr *carried; /* the first iteration's */
  const otc_expr *sliced;  /* iteration i is given index i of axis 0, which has at least `iterations` */
  const otc_expr *fixed;   /* all else that `body` uses; an entry may be NULL */
  /* It uses no value but those in `iteration`, and needs no step. It may be called once for many iterations.
   */
  void (*body)(otc_builder *b, const void *context, otc_iteration *iteration);
  const void *context;
  /* Or else a subgraph, which takes what is carried and sliced, and gives what is carried and stacked. */
  const otc_body *subgraph;
  bool has_counters;         /* before those it takes the number and the condition, and gives the condition */
  otc_expr limit, condition; /* on the number of iterations, and for the first one; or NULL */
} otc_loop;

/* Gives the last iteration's `next`, and each of `stacked` joined along a new axis 0, which is NULL if there
 * was no iteration. A short or constant loop is unrolled. */
void otc_iterate(otc_builder *b, const otc_loop *loop, otc_expr *last, otc_expr *stacked);
/* Writes one iteration in place. It gives the iteration room for its results, and checks them. */
void otc_write_iteration(otc_builder *b, const otc_loop *loop, otc_iteration *iteration);

/* ---- Random numbers ---- */

/* Both are uint64 of rank 0, and the same on every device. */
typedef struct {
  otc_expr seed;   /* the session's */
  otc_expr stream; /* differs for each call of this function, each iteration of a loop, and each run */
} otc_random_state;
otc_random_state otc_next_random_state(otc_builder *b);
