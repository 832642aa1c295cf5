/* onnx-tc tune */
#include "bench/wording.h"
#include "inputs.h"
#include "progress.h"
#include "report.h"
#include "weights.h"
#include <signal.h>
#include <stdlib.h>

static volatile sig_atomic_t is_interrupted;

static void interrupt(int signal) {
  (void)signal;
  is_interrupted = true;
}

static bool was_interrupted(void *context) {
  (void)context;
  return is_interrupted;
}

typedef struct {
  json_t *kernels;
  double budget;
} findings;

static void report_kernel(findings *found, const otc_tuning *t) {
  report_line("%s: %s with the heuristic%s%s; %zu candidates%s", t->kernel, duration(t->heuristic_ms).text,
              t->improved ? ", tuned to " : ", which stays", t->improved ? duration(t->best_ms).text : "",
              t->candidates, t->rejected ? ", some with other results" : "");
  if (!t->candidates && t->seconds >= found->budget)
    notice("the budget ran out before a candidate for %s was tried; --budget raises it", t->kernel);
  json_array_append_new(found->kernels,
                        json_pack("{s:s, s:b, s:f, s:f, s:I, s:I}", "kernel", t->kernel, "improved",
                                  t->improved, "heuristic_ms", t->heuristic_ms, "best_ms", t->best_ms,
                                  "candidates", (json_int_t)t->candidates, "rejected",
                                  (json_int_t)t->rejected));
}

static bool show(void *context, const otc_tuning *t) {
  findings *found = context;
  char *line = formatted("tuning %s (%zu of %zu), %.0f of %.0f s: %zu tried, %.2f times as fast", t->kernel,
                         t->position + 1, t->count, t->seconds, found->budget, t->candidates,
                         t->heuristic_ms / t->best_ms);
  show_status(t->is_final ? "" : line);
  free(line);
  if (t->is_final) report_kernel(found, t);
  return !is_interrupted;
}

static bool tune(const otc_model *model, otc_session *session, const arguments *request, void *path) {
  (void)model;
  report_device(session);
  findings found = {json_array(), request->budget};
  /* A second Ctrl-C ends the process, and still leaves the kernels that are done. */
  sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART | SA_RESETHAND},
            NULL);
  otc_session_set_cancel_callback(session, was_interrupted, NULL);
  bool ok = check(otc_session_tune(session, path, request->budget, show, &found));
  show_status("");
  if (ok && !is_interrupted && !json_array_size(found.kernels))
    notice("there is no generated kernel to tune: libraries or the mapping decide every step");
  if (is_interrupted) notice("interrupted; the best so far is kept");
  if (ok) report_line("wrote %s; give it to run, bench or export with --tuning", (const char *)path);
  report_key("kernels", found.kernels);
  report_key("file", json_text(path));
  report_key("interrupted", json_boolean(is_interrupted));
  return ok;
}

bool tune_command(const arguments *request) {
  arguments untuned = *request;
  untuned.session.tuning = NULL; /* it need not exist yet */
  otc_model *model;
  if (!load_requested_model(request, &model)) return false;
  const char *path = request->session.tuning ? request->session.tuning : "tuning.json";
  untuned.updated_tuning_file = path;
  bool ok = with_requested_inputs(model, &untuned, tune, (void *)path);
  if (ok && !is_interrupted) report_weights(model, &untuned);
  otc_model_free(model);
  return ok;
}
