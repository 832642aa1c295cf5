/* The choice changes what fuses around a contraction, so whole runs are compared, with the bound inputs. */
#include "runtime/tuning/contractions.h"

#include "base/compare.h"
#include "runtime/profile/clock.h"
#include "runtime/program/compile.h"
#include "runtime/tuning/mappings.h"
#include "runtime/tuning/tuning_file.h"
#include <math.h>
#include <stdlib.h>

enum { TIMED_RUNS = 3, TURNS = 2 };
static const double LEAST_SHARE = 0.01, LEAST_GAIN = 0.02;

typedef struct {
  otc_session *session;
  otc_arena arena;
  OTC_LIST(otc_contraction_choice) choices;
  OTC_LIST(otc_tensor) expected;
} chooser;

otc_status otc_time_for_tuning(otc_session *session) {
  otc_profiler_release(&session->profiler);
  session->profiler = (otc_profiler){1, TIMED_RUNS};
  session->programs.is_exact = true;
  otc_status status = otc_session_act(session, OTC_PROFILE);
  session->programs.is_exact = false;
  return status;
}

double otc_tuning_time_of(const otc_session *session, int step) {
  double least = INFINITY;
  for (int run = 0; run < TIMED_RUNS; run++)
    least = fmin(least, session->profiler.result.steps[step]->time_ms[run]);
  return least;
}

static void add_choice(chooser *c, otc_contraction_choice choice) {
  for (otc_contraction_choice *known = c->choices.at; known < OTC_END(c->choices); known++)
    if (otc_digest_equal(known->key, choice.key)) {
      known->flops += choice.flops;
      return;
    }
  choice.label = otc_arena_printf(&c->arena, "%s", choice.label);
  OTC_PUSH(&c->arena, c->choices, choice);
}

static int largest_first(const void *a, const void *b) {
  double x = ((const otc_contraction_choice *)a)->flops, y = ((const otc_contraction_choice *)b)->flops;
  return (x < y) - (x > y);
}

static void list_choices(chooser *c) {
  const otc_executed_steps *executed = c->session->executed;
  for (int i = 0; i < executed->plans.count; i++) {
    const otc_compilation *compilation = executed->plans.at[i]->program->compilation;
    for (int k = 0; compilation && k < compilation->choices.made.count; k++)
      add_choice(c, compilation->choices.made.at[k]);
  }
  if (c->choices.count) qsort(c->choices.at, (size_t)c->choices.count, sizeof *c->choices.at, largest_first);
  double total = 0;
  for (int i = 0; i < c->choices.count; i++) total += c->choices.at[i].flops;
  while (c->choices.count && OTC_END(c->choices)[-1].flops < LEAST_SHARE * total) c->choices.count--;
}

/* The caller frees its data, also after a failure. */
static otc_status fetch_output(const otc_session *session, int index, otc_tensor *out) {
  const otc_feed *output = &session->outputs.at[index].contents;
  OTC_TRY(otc_tensor_alloc(output->tensor.dtype, &output->tensor.shape, out));
  size_t bytes = otc_tensor_bytes(out);
  if (!bytes) return OTC_OK;
  return output->tensor.data
             ? otc_copy_bytes(NULL, OTC_TO_HOST, out->data, output->tensor.data, bytes)
             : otc_copy_bytes(session->engine.device, OTC_TO_HOST, out->data, output->resident, bytes);
}

static otc_status keep_outputs(chooser *c) {
  for (int i = 0; i < c->session->outputs.count; i++) {
    OTC_PUSH(&c->arena, c->expected, {0});
    OTC_TRY(fetch_output(c->session, i, &c->expected.at[i]));
  }
  return OTC_OK;
}

static otc_status compare_outputs(const chooser *c, bool *agree) {
  for (int i = 0; i < c->expected.count; i++) {
    otc_tensor actual = {0};
    otc_status status = fetch_output(c->session, i, &actual);
    double tolerance =
        fmax(otc_tolerance_for(actual.dtype), otc_tolerance_for(c->session->engine.target.half));
    otc_status difference = status ? OTC_OK : otc_compare_to_scale(&actual, &c->expected.at[i], tolerance);
    *agree &= !difference;
    otc_status_free(difference);
    free(actual.data);
    OTC_TRY(status);
  }
  return OTC_OK;
}

static void decide(otc_session *session, otc_digest key, bool is_generated) {
  otc_mappings *m = session->engine.mappings;
  otc_table_put(&m->generated, &m->arena, key, otc_arena_copy(&m->arena, &is_generated, sizeof is_generated));
  otc_forget_programs(session);
}

static otc_status time_with(const chooser *c, otc_digest key, bool is_generated, double *ms) {
  decide(c->session, key, is_generated);
  OTC_TRY(otc_time_for_tuning(c->session));
  *ms = 0;
  for (int i = 0; i < c->session->executed->steps.count; i++) *ms += otc_tuning_time_of(c->session, i);
  return OTC_OK;
}

/* The other way wins only if it leads in every turn. */
static otc_status try_other_way(const chooser *c, const otc_contraction_choice *choice, otc_tuning *result) {
  bool agree = true, leads = true;
  for (int turn = 0; turn < TURNS && leads && agree; turn++) {
    OTC_TRY(time_with(c, choice->key, choice->is_generated, &result->heuristic_ms));
    OTC_TRY(time_with(c, choice->key, !choice->is_generated, &result->best_ms));
    OTC_TRY(compare_outputs(c, &agree));
    leads = result->best_ms < (1 - LEAST_GAIN) * result->heuristic_ms;
  }
  result->rejected = !agree;
  result->improved = leads && agree;
  if (!result->improved) result->best_ms = result->heuristic_ms;
  return OTC_OK;
}

static otc_status choose(chooser *c, const char *path, double deadline_ms,
                         bool (*goes_on)(void *context, const otc_tuning *progress), void *context) {
  otc_engine *engine = &c->session->engine;
  OTC_TRY(otc_time_for_tuning(c->session));
  list_choices(c);
  if (c->choices.count) OTC_TRY(keep_outputs(c));
  for (int i = 0; i < c->choices.count && (!i || otc_now_ms() < deadline_ms); i++) {
    const otc_contraction_choice *choice = &c->choices.at[i];
    otc_tuning result = {choice->label, (size_t)i, (size_t)c->choices.count, 1, .is_final = true};
    otc_status status = try_other_way(c, choice, &result);
    otc_contraction_entry entry = {choice->key, choice->label, choice->is_generated != result.improved,
                                   result.heuristic_ms, result.best_ms};
    decide(c->session, entry.key, entry.is_generated);
    OTC_TRY(status, "tuning %s", choice->label);
    OTC_TRY(otc_store_contraction(path, engine, &entry));
    if (!goes_on(context, &result)) break;
  }
  return OTC_OK;
}

otc_status otc_choose_contractions(otc_session *session, const char *path, double deadline_ms,
                                   bool (*goes_on)(void *context, const otc_tuning *progress),
                                   void *context) {
  if (session->engine.mappings->bars_libraries) return OTC_OK;
  chooser c = {session};
  otc_status status = choose(&c, path, deadline_ms, goes_on, context);
  for (int i = 0; i < c.expected.count; i++) free(c.expected.at[i].data);
  otc_arena_release(&c.arena);
  return status;
}
