/* repeat DEVICE MODEL RUNS CYCLES: many runs, and many cycles of loading and freeing, hold no more than a
 * few. */
#include "tests/faults/census.h"
#include "tests/faults/workload.h"
#include <stdlib.h>

/* Kernels open their sizes in the first round, and so plans are other ones in the second. */
enum { WARM_ROUNDS = 3, KEPT_PLANS = 16, RUNS_PER_CYCLE = 3 };

static workload work;

static void run_rounds(const otc_model *model, otc_session *session, long rounds) {
  for (long i = 0; i < rounds * work.set_count; i++)
    require_success(run_data_set(model, session, &work.sets[i % work.set_count]));
}

static void repeat_runs(long runs) {
  otc_model *model;
  otc_session *session;
  require_success(otc_model_load(work.path, &model));
  require_success(otc_session_create(model, &work.options, &session));
  run_rounds(model, session, WARM_ROUNDS);
  census warm = take_census();
  run_rounds(model, session, (runs + work.set_count - 1) / work.set_count);
  /* With more shapes than a session keeps plans for, each run plans its conv. */
  if (has_grown_since(warm, work.set_count > KEPT_PLANS ? runs : 0))
    give_up("%ld runs hold more than the first ones", runs);
  otc_session_free(session);
  otc_model_free(model);
}

static void load_run_and_free(void) {
  otc_model *model;
  otc_session *session;
  require_success(otc_model_load(work.path, &model));
  require_success(otc_session_create(model, &work.options, &session));
  for (int i = 0; i < RUNS_PER_CYCLE; i++)
    require_success(run_data_set(model, session, &work.sets[i % work.set_count]));
  otc_session_free(session);
  otc_model_free(model);
}

static void repeat_cycles(long cycles) {
  load_run_and_free();
  census warm = take_census();
  for (long i = 0; i < cycles; i++) load_run_and_free();
  long plans_per_cycle = work.set_count < RUNS_PER_CYCLE ? work.set_count : RUNS_PER_CYCLE;
  if (has_grown_since(warm, cycles * plans_per_cycle))
    give_up("%ld cycles hold more than the first one", cycles);
}

int main(int argc, char **argv) {
  if (argc != 5) give_up("usage: %s DEVICE MODEL RUNS CYCLES", argv[0]);
  read_workload(argv[1], argv[2], &work);
  repeat_runs(strtol(argv[3], NULL, 10));
  repeat_cycles(strtol(argv[4], NULL, 10));
  return EXIT_SUCCESS;
}
