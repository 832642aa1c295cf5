/* The state of a running loop. */
#pragma once
#include "runtime/session/growing_results.h"
#include "runtime/session/runner.h"

typedef struct {
  otc_variable *first_row;
  otc_feed rows;
  int64_t capacity;
} otc_stack;

typedef struct {
  otc_runner *runner;
  otc_loop_step step;
  const otc_node *node;
  int64_t number, limit;
  bool is_counted; /* no data has had a say in the number of iterations */
  uint64_t stream;
  otc_variables carried;
  otc_growing_result *growing; /* for each of those */
  otc_stack *stacks;
} otc_running_loop;

/* Makes room for `count` rows after those of the iterations so far, and gives their address. */
otc_status otc_extend_stack(const otc_running_loop *loop, otc_stack *stack, int64_t count, char **rows);
/* Runs all iterations but the last without the host, if one plan serves them; else it runs none. */
otc_status otc_run_steady_iterations(otc_running_loop *loop);
