/* What running a loop and surveying one share. */
#pragma once
#include "runtime/program/variables.h"

/* A loop's exit, with the operands that it has yielded. */
typedef struct {
  const otc_model *model;
  const otc_exit *exit;
  otc_site site; /* where it is the next step */
  const otc_variables *operands;
  const otc_variables *locals; /* of its node's earlier steps */
  int64_t iterations;          /* at most, as far as its sizes say */
  otc_size_source source;      /* of that number */
  bool is_surveyed;            /* so what it carries may be looked at again */
} otc_loop_step;

/* Of a program that has just been matched. */
otc_loop_step otc_loop_step_of(const otc_program *program, const otc_variables *operands,
                               const otc_variables *locals);
/* The inputs of its subgraph, or the locals of its iteration. The caller releases them, also after a failure.
 */
otc_status otc_iteration_inputs(const otc_loop_step *loop, int64_t number, otc_variable *const *carried,
                                otc_variables *out);
/* What the next iteration gets for a carried result. `previous` is NULL for the first. */
otc_variable *otc_next_carried(const otc_loop_step *loop, int index, otc_variable *previous,
                               otc_variable *result);
/* Where in an iteration's results what is carried starts. Before it is the condition, if there is room. */
static inline int otc_first_carried_result(const otc_exit *exit) {
  return exit->bodies[0] < 0 || exit->has_counters;
}
/* Fails unless the condition is one bool, and what is stacked are tensors. */
otc_status otc_check_iteration(const otc_loop_step *loop, const otc_variables *results);
/* `count` such rows, with no memory yet. If `is_counted`, the loop has run to the end that its sizes gave it.
 */
otc_variable *otc_stacked_variable(const otc_loop_step *loop, int index, const otc_variable *row,
                                   int64_t count, bool is_counted);
