/* Runs a model segment by segment: each program's steps, then its exit. */
#pragma once
#include "runtime/session/program_cache.h"

typedef enum { OTC_JUST_RUN, OTC_VERIFY_SEGMENTS, OTC_TIME_STEPS } otc_run_mode;

/* Start from the first three fields, and release it. */
typedef struct {
  otc_engine *engine;
  otc_bindings *bindings;
  otc_program_cache *programs;
  otc_variable **tensors; /* by position in the model's */
  otc_variable *random_state;
  otc_variable *inputs; /* room for those and the random state, so that a warm run allocates nothing */
  otc_run_mode mode;
  otc_executed_steps executed; /* of the last run */
  OTC_LIST(double) step_ms;    /* by its steps, summed over iterations; only if they are timed */
} otc_runner;

/* The caller releases the outputs, also after a failure. Random inputs have their values. */
otc_status otc_run_model(otc_runner *runner, otc_run_mode mode, otc_variables *outputs);
void otc_runner_release(otc_runner *runner);

/* These bracket the use of an arrival at the model's start, with the bound inputs. */
otc_arrival otc_arrive_at_start(otc_runner *runner);
void otc_leave_start(otc_runner *runner);

/* ---- For the exits ---- */

/* From `site` to the end of its body. It takes the locals, and the caller releases the results. */
otc_status otc_run_site(otc_runner *runner, otc_site site, otc_variables locals, otc_variables *results);
/* The same from a subgraph's start. It takes its inputs' holds. */
otc_status otc_run_subgraph(otc_runner *runner, int body, otc_variables inputs, otc_variables *results);
/* Calls `visit` with the plan that would start the subgraph or iteration at `site`, while its inputs are
 * matched. */
otc_status otc_visit_first_plan(otc_runner *runner, otc_site site, const otc_variables *inputs,
                                otc_status (*visit)(void *context, otc_plan *plan), void *context);
/* Adds the loop's results to `locals`. */
otc_status otc_run_loop(otc_runner *runner, const otc_program *program, const otc_variables *operands,
                        otc_variables *locals);
/* Reads one integer or bool, as a host step of that node if it must come from the device. */
otc_status otc_read_number(otc_runner *runner, const otc_node *node, otc_variable *variable, int64_t *out);
/* Gives the random state another stream. */
otc_status otc_set_random_stream(otc_runner *runner, uint64_t stream);
uint64_t otc_random_stream(const otc_runner *runner);
