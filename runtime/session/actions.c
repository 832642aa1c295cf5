/* Takes a session from its bound inputs to its programs, and plans, runs, verifies or profiles those. */
#include "runtime/session/session.h"
#include "runtime/session/state.h"

#include "runtime/session/capture.h"
#include "runtime/session/survey.h"
#include "runtime/tuning/mappings.h"

enum { MOST_LISTED_PROGRAMS = OTC_MAX_EXECUTED_PLANS - 1 };

/* NULL for none. */
static void use_plan(otc_session *session, otc_plan *plan) {
  if (plan && plan != session->plan) otc_renew_random_inputs(&session->bindings);
  if (plan) plan->holders++;
  if (session->plan) otc_plan_release(session->plan);
  session->plan = plan;
  session->executed = plan ? otc_steps_of(plan) : NULL;
}

void otc_forget_programs(otc_session *session) {
  use_plan(session, NULL);
  otc_clear_executed_steps(&session->listed);
  otc_runner_release(&session->runner);
  otc_program_cache_release(&session->programs);
}

/* ---- A model that is one program ---- */

/* The plan's inputs are the model's, and then the random state. */
static otc_status act_on_plan(otc_session *session, otc_action action) {
  otc_plan *plan = session->plan;
  const otc_feed *feeds = session->bindings.feeds;
  otc_fill_random_inputs(&session->bindings, session->executed);
  if (action == OTC_VERIFY && plan->program->stored) OTC_TRY(otc_verify_outputs(&session->runner));
  OTC_TRY(otc_direct_outputs(&session->outputs, plan, action <= OTC_ENQUEUE ? &session->bindings : NULL));
  OTC_TRY(otc_direct_updates(&session->outputs, plan, &session->bindings));
  plan->defers_check = action == OTC_ENQUEUE && !otc_uses_host_memory(plan->engine);
  if (action == OTC_PROFILE) return otc_profile_plan(&session->profiler, session->executed, feeds);
  return (action == OTC_VERIFY && !plan->program->stored ? otc_plan_verify : otc_plan_run)(plan, feeds);
}

static otc_status compute_whole(otc_session *session, otc_plan *plan, otc_action action) {
  use_plan(session, plan);
  session->is_idle = action <= OTC_PLAN;
  otc_status status = session->is_idle ? OTC_OK : otc_load_found_plan(&session->programs, plan);
  if (status) {
    use_plan(session, NULL);
    return status;
  }
  if (!session->is_idle) status = act_on_plan(session, action);
  otc_show_plan_outputs(&session->outputs, plan);
  return status;
}

/* ---- A model in segments ---- */

void otc_prepare_random_inputs(otc_runner *runner) {
  otc_survey_request survey = {OTC_SURVEY_EACH_STEP, .most_programs = MOST_LISTED_PROGRAMS};
  /* What stands in the survey's way either stands in the run's too, or does not matter. */
  if (otc_lacks_random_values(runner->bindings)) otc_status_free(otc_survey(runner, &survey));
  otc_fill_random_inputs(runner->bindings, &survey.steps);
  otc_end_survey(&survey);
}

/* Leaves `session->executed` NULL if the model must run. */
static otc_status list_steps(otc_session *session, otc_survey_depth depth) {
  otc_survey_request survey = {depth, .most_programs = MOST_LISTED_PROGRAMS};
  otc_status status = otc_survey(&session->runner, &survey);
  if (!status && !survey.obstacle) {
    otc_clear_executed_steps(&session->listed);
    session->listed = survey.steps;
    survey.steps = (otc_executed_steps){0};
    session->executed = &session->listed;
    otc_show_shapes(&session->outputs, &survey.outputs);
  }
  otc_end_survey(&survey);
  return status;
}

static otc_status run_segments(otc_runner *runner, otc_run_mode mode, otc_outputs *outputs) {
  otc_variables results = {0};
  otc_status status = otc_run_model(runner, mode, &results);
  if (!status) status = otc_take_outputs(outputs, &results);
  otc_release_variables(&results);
  return status;
}

/* The interpreter, which a target runs on, needs a program's graph. */
static otc_status run_for_target(otc_session *session) {
  otc_program_cache compiled = {&session->engine, &session->bindings,
                                .fixed_sizes = session->programs.fixed_sizes};
  session->runner.programs = session->programs.bundle ? &compiled : &session->programs;
  otc_status status = run_segments(&session->runner, OTC_JUST_RUN, &session->outputs);
  session->runner.programs = &session->programs;
  otc_program_cache_release(&compiled);
  return status;
}

static otc_status compute_segments(otc_session *session, bool is_stored, otc_action action) {
  if (session->plan || session->planned_version != session->bindings.version)
    otc_renew_random_inputs(&session->bindings);
  use_plan(session, NULL);
  if (action <= OTC_PLAN) {
    OTC_TRY(list_steps(session, action == OTC_SURVEY ? OTC_SURVEY_EACH_STEP : OTC_SURVEY_CERTAIN));
    session->is_idle = session->executed || action == OTC_TRY_PLAN;
    if (session->is_idle) return OTC_OK;
    OTC_TRY(otc_require_data(&session->bindings), "the model must run to find its steps and shapes");
    OTC_TRY(otc_gather_inputs(&session->bindings, &session->engine, true));
  }
  otc_prepare_random_inputs(&session->runner);
  if (action == OTC_VERIFY && is_stored) OTC_TRY(otc_verify_outputs(&session->runner));
  OTC_TRY(session->engine.plans_only
              ? run_for_target(session)
              : run_segments(&session->runner, action == OTC_VERIFY ? OTC_VERIFY_SEGMENTS : OTC_JUST_RUN,
                             &session->outputs));
  session->executed = &session->runner.executed;
  return action == OTC_PROFILE ? otc_profile_segments(&session->profiler, &session->runner) : OTC_OK;
}

/* ---- Either ---- */

/* An input on a GPU, or state, is gathered only now, if its elements decide a shape. */
static otc_status find_first_plan(otc_session *session, otc_plan **out) {
  otc_status status = OTC_OK;
  for (int attempt = 0; attempt < 2; attempt++) {
    otc_arrival start = otc_arrive_at_start(&session->runner);
    status = otc_find_plan(&session->programs, &start, out, NULL);
    otc_leave_start(&session->runner);
    if (!status || attempt || !otc_has_ungathered_inputs(&session->bindings)) break;
    otc_status_free(status);
    OTC_TRY(otc_gather_state(&session->bindings, &session->engine, NULL));
    OTC_TRY(otc_gather_inputs(&session->bindings, &session->engine, true));
  }
  return status;
}

static otc_status compute(otc_session *session, otc_action action) {
  otc_plan *first;
  session->programs.has_announced = false;
  OTC_TRY(find_first_plan(session, &first));
  if (otc_in_callers_graph(&session->engine))
    OTC_TRY(otc_require_capturable_tensors(session, first->program));
  bool is_whole = otc_is_whole_model(first->program->model, &first->program->segment);
  if (action > OTC_PLAN || !is_whole)
    OTC_TRY(otc_gather_state(&session->bindings, &session->engine, first->program));
  otc_status status = is_whole ? compute_whole(session, first, action)
                               : compute_segments(session, first->program->stored, action);
  otc_hide_random_inputs(&session->bindings);
  session->planned_version = session->bindings.version;
  if (session->executed)
    otc_report_unused_mappings(&session->engine, session->executed->steps.at, session->executed->steps.count);
  return status;
}

otc_status otc_session_act(otc_session *session, otc_action action) {
  session->executed = NULL;
  session->is_idle = false;
  session->is_surveyed = action == OTC_SURVEY;
  OTC_TRY(otc_require_all_bound(&session->bindings));
  if (action > OTC_PLAN) OTC_TRY(otc_require_data(&session->bindings));
  OTC_TRY(otc_gather_inputs(&session->bindings, &session->engine, false));
  if (action > OTC_PLAN) OTC_TRY(otc_gather_inputs(&session->bindings, &session->engine, true));
  session->programs.copies_state = action > OTC_ENQUEUE;
  otc_status status = compute(session, action);
  session->programs.copies_state = false;
  OTC_TRY(status);
  if (action != OTC_RUN && action != OTC_ENQUEUE) return OTC_OK;
  otc_count_run(&session->bindings);
  OTC_TRY(otc_deliver_outputs(&session->outputs, session->bindings.model));
  return otc_bind_carried(&session->outputs, &session->bindings);
}

static otc_status load_all(otc_session *session, otc_survey_request *survey) {
  OTC_TRY(otc_survey(&session->runner, survey));
  if (survey->obstacle)
    return otc_fail("the ranges cannot be compiled ahead: %s", otc_status_message(survey->obstacle));
  for (int i = 0; i < survey->steps.plans.count; i++)
    OTC_TRY(otc_load_found_plan(&session->programs, survey->steps.plans.at[i]));
  return OTC_OK;
}

otc_status otc_compile_ahead(otc_session *session, const otc_size_range *ranges, size_t count) {
  OTC_TRY(otc_require_all_bound(&session->bindings));
  OTC_TRY(otc_check_ranges(&session->bindings, ranges, count));
  if (count && session->programs.fixed_sizes)
    return otc_fail("a session with fixed_sizes compiles for one set of shapes, and so for no range");
  if (session->engine.interprets) return OTC_OK;
  OTC_TRY(otc_gather_inputs(&session->bindings, &session->engine, false));
  otc_survey_request survey = {OTC_SURVEY_ALL_SIZES, ranges, count, MOST_LISTED_PROGRAMS};
  session->programs.has_announced = false;
  session->programs.keeps = true;
  otc_status status = load_all(session, &survey);
  session->programs.keeps = false;
  otc_end_survey(&survey);
  return status;
}
