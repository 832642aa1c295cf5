/* What a session is made of. */
#pragma once
#include "runtime/profile/profile.h"
#include "runtime/session/holds.h"
#include "runtime/session/outputs.h"

struct otc_session {
  otc_engine engine;
  otc_bindings bindings;
  otc_outputs outputs;
  otc_program_cache programs;
  otc_runner runner;
  otc_plan *plan;                     /* of the last action, if that is the whole model */
  otc_executed_steps listed;          /* by a survey */
  const otc_executed_steps *executed; /* the plan's, those or the runner's; NULL after a failure to plan */
  int64_t planned_version;            /* of the bindings */
  bool is_surveyed;                   /* by the last action */
  bool is_idle;                       /* that has given the device no work */
  double open_ms;
  otc_profiler profiler;
  otc_holds holds;
};

typedef enum { OTC_SURVEY, OTC_TRY_PLAN, OTC_PLAN, OTC_RUN, OTC_ENQUEUE, OTC_VERIFY, OTC_PROFILE } otc_action;

/* These are called inside enter and leave. The first finds the programs for the bound inputs, and does that.
 */
otc_status otc_session_act(otc_session *session, otc_action action);
otc_status otc_compile_ahead(otc_session *session, const otc_size_range *ranges, size_t count);
void otc_forget_programs(otc_session *session);

/* Gives the random inputs values that suit every step that the runner's programs could take. */
void otc_prepare_random_inputs(otc_runner *runner);
/* Runs the model here and on the interpreter, and compares the outputs. */
otc_status otc_verify_outputs(otc_runner *runner);
