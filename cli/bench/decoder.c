#include "decoder.h"

#include "../inputs.h"
#include "../report.h"
#include "../weights.h"
#include "decoder_inputs.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
  double first_token_ms, *token_ms;
  double total_ms, bytes; /* of the tokens after the first */
  size_t steps;           /* of the last */
} timings;

static bool time_step(decoder_inputs *inputs, otc_session *session, int64_t past, int64_t count, double *ms) {
  if (!bind_step(inputs, session, past, count, past == inputs->past)) return false;
  double start = now_ms();
  bool ok = check(otc_session_run(session));
  *ms = now_ms() - start;
  return ok || fail_within("with %" PRId64 " tokens in the cache", past);
}

static bool generate(decoder_inputs *inputs, otc_session *session, timings *out) {
  int64_t past = inputs->past + inputs->prompt;
  out->total_ms = out->bytes = 0;
  if (!time_step(inputs, session, inputs->past, inputs->prompt, &out->first_token_ms)) return false;
  for (int token = 0; token < inputs->request.decoded_tokens; token++) {
    if (!time_step(inputs, session, past + token, 1, &out->token_ms[token])) return false;
    out->total_ms += out->token_ms[token];
    const otc_step_info *step;
    for (out->steps = 0; (step = otc_session_step(session, out->steps)); out->steps++)
      out->bytes += (double)step->bytes_touched;
  }
  return true;
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static void report(const decoder_inputs *inputs, const timings *t, double cold_ms, double bandwidth) {
  int count = inputs->request.decoded_tokens;
  qsort(t->token_ms, (size_t)count, sizeof *t->token_ms, ascending);
  double median = t->token_ms[count / 2], rate = 1e3 * count * (double)inputs->batch / t->total_ms,
         read = 1e3 * t->bytes / t->total_ms;
  report_line("%" PRId64 " sequence%s: %" PRId64 " tokens in the cache, a prompt of %" PRId64
              ", then %d one by one",
              inputs->batch, inputs->batch == 1 ? "" : "s", inputs->past, inputs->prompt, count);
  report_line("first token: %.2f ms (%.0f ms in a new session)", t->first_token_ms, cold_ms);
  report_line("tokens a second: %.1f; median %.3f ms a step, in %zu launches", rate, median, t->steps);
  if (bandwidth > 0)
    report_line("memory: %.1f GB/s, %.0f %% of the %.1f GB/s that a plain read gets", read / 1e9,
                100 * read / bandwidth, bandwidth / 1e9);
  report_key("decode",
             json_pack("{s:I, s:I, s:I, s:i, s:f, s:f, s:f, s:{s:f, s:f}, s:I, s:f, s:o, s:o}", "batch",
                       (json_int_t)inputs->batch, "past", (json_int_t)inputs->past, "prompt",
                       (json_int_t)inputs->prompt, "tokens", count, "first_token_ms", t->first_token_ms,
                       "cold_first_token_ms", cold_ms, "tokens_per_second", rate, "token_ms", "median",
                       median, "min", t->token_ms[0], "launches", (json_int_t)t->steps, "bytes_per_token",
                       t->bytes / count, "read_bytes_per_second",
                       bandwidth > 0 ? json_real(bandwidth) : json_null(), "bandwidth_fraction",
                       bandwidth > 0 ? json_real(read / bandwidth) : json_null()));
}

/* The first generation compiles for every length that the second, timed one has. */
static bool measure(const otc_model *model, otc_session *session, const arguments *request, void *inputs) {
  (void)model;
  timings t = {.token_ms = allocate((size_t)request->decoded_tokens, sizeof(double))};
  double bandwidth = 0;
  report_device(session);
  bool ok = generate(inputs, session, &t);
  double cold_ms = t.first_token_ms;
  ok = ok && generate(inputs, session, &t);
  if (ok) otc_status_free(otc_session_measure_read(session, &bandwidth));
  if (ok) report(inputs, &t, cold_ms, bandwidth);
  if (ok) report_key("kernels_compiled", json_integer(otc_session_kernels_compiled(session)));
  free(t.token_ms);
  return ok;
}

bool bench_decoder(const arguments *request) {
  otc_model *model;
  decoder_inputs inputs;
  if (!load_requested_model(request, &model)) return false;
  bool ok = find_decoder_inputs(model, request, &inputs) &&
            with_requested_inputs(model, &inputs.request, measure, &inputs);
  if (ok) report_weights(model, &inputs.request);
  release_decoder_inputs(&inputs);
  otc_model_free(model);
  return ok;
}
