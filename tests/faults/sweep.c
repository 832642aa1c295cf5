/* sweep DEVICE MODEL FAMILY STEP...: loads a model, takes the steps and frees it, again and again,
 * and each time makes another call fail. That must end in a right result or an error that names the cause,
 * and leak nothing. */
#include "tests/faults/census.h"
#include "tests/faults/failing_gpu.h"
#include "tests/faults/injection.h"
#include "tests/faults/workload.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* On a GPU the second run captures a graph. */
enum { RUNS_TO_REPLAY = 3 };
/* In one life, and less than any leak of ours would be in bytes. */
enum { MAX_CONV_PLANS = 4 };

static workload work;
static otc_model *model;
static otc_session *session;
static void *gpu_context;
static bool lost_context; /* a driver would then have freed all that was in it, but the double has not */

static otc_status load(void) { return otc_model_load(work.path, &model); }
static otc_status create_session(void) { return otc_session_create(model, &work.options, &session); }
static otc_status run(void) { return run_data_set(model, session, work.sets); }
static otc_status run_other_inputs(void) {
  return run_data_set(model, session, &work.sets[work.set_count - 1]);
}
static otc_status verify(void) { return otc_session_verify(session); }
static otc_status profile(void) { return otc_session_profile(session, 0, 1, &(const otc_profile *){0}); }

static void use_stream(const char *function, intptr_t first, intptr_t second) {
  if (!gpu_context) return;
  call_driver("cuCtxPushCurrent_v2", (intptr_t)gpu_context, 0);
  call_driver(function, first, second);
  call_driver("cuCtxPopCurrent_v2", (intptr_t) & (void *){0}, 0);
}

/* The stream is gone afterwards, so the double notices a library that was left on it. */
static otc_status enqueue(void) {
  enum { NON_BLOCKING = 1 };
  void *stream = NULL;
  use_stream("cuStreamCreate", (intptr_t)&stream, NON_BLOCKING);
  otc_status status = otc_session_enqueue(session, stream);
  if (!status) status = otc_session_wait(session);
  if (!status) require_right_outputs(session, work.sets);
  use_stream("cuStreamSynchronize", (intptr_t)stream, 0);
  use_stream("cuStreamDestroy_v2", (intptr_t)stream, 0);
  return status;
}

/* With a gap after each element, so that the result passes through staging memory. */
static otc_status run_into_own_memory(void) {
  static char memory[8 << 20];
  DLTensor right = work.sets->outputs[0]->dl_tensor, own = right;
  int64_t strides[own.ndim + 1], step = 2;
  for (int axis = own.ndim - 1; axis >= 0; step *= own.shape[axis--]) strides[axis] = step;
  own.data = memset(memory, 0, (size_t)step * own.dtype.bits / 8);
  own.strides = strides;
  const char *name = otc_model_output(model, 0)->name;
  require_success(otc_session_bind_output(session, name, &own));
  otc_status status = run();
  if (!status) require_success(otc_tensor_compare(&own, &right, 1e-4, 1e-5));
  require_success(otc_session_bind_output(session, name, NULL));
  return status;
}

static otc_status export(void) {
  otc_export *bundle;
  otc_status status = otc_export_begin(model, "exported.otc", &bundle);
  if (!status) status = otc_export_add(bundle, session);
  if (!status) status = otc_export_finish(bundle);
  otc_export_free(bundle);
  return status;
}

#define STEP(function)                                                                                       \
  { #function, function }
static const struct step {
  const char *name;
  otc_status (*take)(void);
} known_steps[] = {STEP(run),     STEP(enqueue), STEP(run_into_own_memory), STEP(verify),
                   STEP(profile), STEP(export),  STEP(run_other_inputs)};
static struct step steps[32] = {STEP(load), STEP(create_session)};

static struct step step_named(const char *name) {
  for (size_t i = 0; i < sizeof known_steps / sizeof *known_steps; i++)
    if (strcmp(known_steps[i].name, name) == 0) return known_steps[i];
  give_up("there is no step %s", name);
}

static void require_explained(otc_status status, const char *step) {
  fault injected = injected_fault();
  if (!injected.function) require_success(status);
  if (!strstr(otc_status_message(status), injected.cause))
    give_up("%s failed in %s, but the error is: %s", injected.function, step, otc_status_message(status));
  otc_status_free(status);
}

/* After a fault that passes, the same session must work. After one that persists, it is only freed. */
static const char *use_model(bool persists) {
  for (const struct step *step = steps; step->name; step++) {
    otc_status status = step->take();
    if (status) require_explained(status, step->name);
    if (!injected_fault().function) continue;
    if (persists) return step->name;
    if (session) require_success(run());
    if (status) require_success(step->take());
    for (int i = 0; session && i < (gpu_context ? RUNS_TO_REPLAY : 1); i++) require_success(run());
    return step->name;
  }
  return "free";
}

/* Gives the step that the fault struck in. */
static const char *live_once(bool persists) {
  const char *step = use_model(persists);
  lost_context = free_and_see_if_context_is_lost(session);
  otc_model_free(model);
  session = NULL;
  model = NULL;
  return step;
}

/* A library may allocate once to word its first error of a kind, but a leak comes back. */
static int sweep(fault_plan plan) {
  plan_faults(plan);
  for (int faults = 0;; faults++)
    for (int attempt = 0;; attempt++) {
      census before = take_census();
      (attempt ? rearm_fault : arm_fault)();
      const char *step = live_once(plan.persists), *function = injected_fault().function;
      disarm_fault();
      if (!function) return faults;
      printf("%s %s\n", step, function);
      if (lost_context || !has_grown_since(before, MAX_CONV_PLANS)) break;
      if (attempt == 2) give_up("a failure of %s in %s leaks", function, step);
    }
}

int main(int argc, char **argv) {
  if (argc < 5 || argc > 32) give_up("usage: %s DEVICE MODEL FAMILY STEP...", argv[0]);
  for (int i = 4; i < argc; i++) steps[i - 2] = step_named(argv[i]);
  setvbuf(stdout, NULL, _IONBF, 0);
  read_workload(argv[1], argv[2], &work);
  if (strcmp(argv[1], "cuda") == 0) {
    call_driver("cuInit", 0, 0);
    call_driver("cuDevicePrimaryCtxRetain", (intptr_t)&gpu_context, 0);
  }
  live_once(false); /* libraries keep what they first allocate */
  for (int persists = 0; persists < 2; persists++)
    if (!sweep((fault_plan){argv[3], persists})) give_up("no call failed");
  return EXIT_SUCCESS;
}
