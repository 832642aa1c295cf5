/* Shares a budget among a model's kernels, by the time that they take. */
#include "runtime/profile/clock.h"
#include "runtime/session/session.h"
#include "runtime/tuning/contractions.h"
#include "runtime/tuning/mappings.h"
#include "runtime/tuning/search.h"
#include "runtime/tuning/tuning_file.h"
#include <stdlib.h>
#include <string.h>

static const double LEAST_SHARE = 0.01;

typedef struct {
  otc_program *program;
  otc_step *step;
  otc_lowered plain;
  double ms; /* of all steps that launch it */
} kernel;

typedef struct {
  otc_session *session;
  const char *path;
  double start_ms, deadline_ms;
  bool (*report)(void *context, const otc_tuning *progress);
  void *context;
  bool was_stopped;
  otc_arena arena;
  otc_table by_instance;
  OTC_LIST(kernel *) kernels;
} tuner;

static void add_step(tuner *t, otc_plan *plan, const otc_plan_step *s, double ms) {
  if (!otc_is_kernel(s) || otc_origin_of(s)->step->tiled ||
      strcmp(s->info.options_origin, OTC_USERS_OPTIONS) == 0)
    return;
  kernel found = {plan->program, otc_origin_of(s)->step};
  otc_lower(&plan->program->compilation->fusion, found.step, &found.plain);
  kernel *k = otc_table_get(&t->by_instance, found.plain.instance);
  if (k) {
    otc_tc_release(&found.plain.tc);
  } else {
    k = otc_arena_copy(&t->arena, &found, sizeof found);
    otc_table_put(&t->by_instance, &t->arena, found.plain.instance, k);
    OTC_PUSH(&t->arena, t->kernels, k);
  }
  k->ms += ms;
}

static int slowest_first(const void *a, const void *b) {
  double x = (*(kernel *const *)a)->ms, y = (*(kernel *const *)b)->ms;
  return (x < y) - (x > y);
}

static otc_status list_kernels(tuner *t) {
  otc_session *session = t->session;
  OTC_TRY(otc_time_for_tuning(session));
  const otc_executed_steps *executed = session->executed;
  for (int i = 0; i < executed->plans.count; i++) {
    otc_plan *plan = executed->plans.at[i];
    for (int s = 0, first = otc_first_step_of(executed, plan); s < plan->steps.count; s++)
      add_step(t, plan, &plan->steps.at[s], otc_tuning_time_of(session, first + s));
  }
  if (t->kernels.count) qsort(t->kernels.at, (size_t)t->kernels.count, sizeof(kernel *), slowest_first);
  return OTC_OK;
}

static bool goes_on(void *context, const otc_tuning *progress) {
  tuner *t = context;
  otc_tuning shown = *progress;
  shown.seconds = (otc_now_ms() - t->start_ms) / 1e3;
  t->was_stopped |= t->report && !t->report(t->context, &shown);
  t->was_stopped |= otc_is_cancelled(&t->session->engine.cancellation);
  return !t->was_stopped;
}

/* What a search leaves of its time goes to the later ones. */
static otc_status tune_kernels(tuner *t) {
  otc_engine *engine = &t->session->engine;
  double total = 0, left = 0;
  int count = 0;
  for (int i = 0; i < t->kernels.count; i++) total += t->kernels.at[i]->ms;
  while (count < t->kernels.count && t->kernels.at[count]->ms >= LEAST_SHARE * total)
    left += t->kernels.at[count++]->ms;
  for (int i = 0; i < count && (!i || otc_now_ms() < t->deadline_ms); left -= t->kernels.at[i++]->ms) {
    const kernel *k = t->kernels.at[i];
    double now = otc_now_ms();
    otc_search search = {k->program,
                         k->step,
                         &k->plain,
                         otc_table_get(&engine->mappings->tuned, otc_tuning_key(engine, &k->plain)),
                         now + (t->deadline_ms - now) * (left > k->ms ? k->ms / left : 1),
                         goes_on,
                         t,
                         {k->plain.tc.name, (size_t)i, (size_t)count}};
    OTC_TRY(otc_search_options(&search), "tuning kernel %s", k->plain.tc.name);
    otc_tuning *result = &search.progress;
    OTC_TRY(otc_update_tuning(t->path, engine,
                              &(otc_tuning_entry){&k->plain, result->improved ? &search.best : NULL,
                                                  result->heuristic_ms, result->best_ms}));
    result->is_final = true;
    if (!goes_on(t, result) || search.was_stopped) break;
  }
  return OTC_OK;
}

static otc_status take_up_file(tuner *t) {
  otc_session *session = t->session;
  otc_forget_programs(session);
  if (session->engine.mappings)
    session->engine.mappings->tuned = session->engine.mappings->generated = (otc_table){0};
  OTC_TRY(otc_read_mappings(&session->engine, NULL, t->path));
  session->engine.mappings->has_reported |= !session->engine.mappings->has_user_options;
  return OTC_OK;
}

/* The part that runs the whole model. */
static otc_status time_model(tuner *t) {
  OTC_TRY(otc_choose_contractions(t->session, t->path, (t->start_ms + t->deadline_ms) / 2, goes_on, t));
  return t->was_stopped ? OTC_OK : list_kernels(t);
}

/* The file comes first, so that one that cannot be written costs no search. */
static otc_status tune(tuner *t) {
  OTC_TRY(otc_update_tuning(t->path, &t->session->engine, NULL));
  OTC_TRY(take_up_file(t));
  otc_status status = time_model(t);
  if (status && !t->session->engine.cancellation.has_stopped) return status;
  otc_status_free(status);
  OTC_TRY(tune_kernels(t));
  return take_up_file(t);
}

static otc_status tune_and_wait(void *context) {
  tuner *t = context;
  otc_status status = tune(t);
  return otc_first_failure(status, otc_device_wait(t->session->engine.device));
}

otc_status otc_session_tune(otc_session *session, const char *path, double seconds,
                            bool (*report)(void *context, const otc_tuning *progress), void *context) {
  OTC_REQUIRE(session && path);
  otc_engine *engine = &session->engine;
  if (engine->interprets || engine->plans_only)
    return otc_fail("tuning needs the cpu or cuda device, not %s", engine->name);
  if (!(seconds > 0)) return otc_fail("the budget must be more than 0 seconds, not %g", seconds);
  tuner t = {session, path, otc_now_ms(), otc_now_ms() + 1e3 * seconds, report, context};
  otc_begin_cancellable(&engine->cancellation);
  otc_status status = otc_engine_do(engine, tune_and_wait, &t);
  otc_end_cancellable(&engine->cancellation);
  for (int i = 0; i < t.kernels.count; i++) otc_tc_release(&t.kernels.at[i]->plain.tc);
  otc_arena_release(&t.arena);
  return status;
}
