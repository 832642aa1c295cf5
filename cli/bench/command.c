/* onnx-tc bench */
#include "../inputs.h"
#include "../weights.h"
#include "decoder.h"
#include "formats.h"
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct {
  json_t *results;
  json_t *code; /* for the page: each step's "tc" and "source" */
} findings;

double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static bool add_stage(json_t *code, otc_session *session, size_t step, const char *stage) {
  char *text;
  if (!check(otc_session_step_stage(session, step, stage, &text))) return false;
  json_object_set_new(code, stage, json_text(text));
  free(text);
  return true;
}

static json_t *find_code(const json_t *list, const char *comprehension) {
  json_t *code;
  size_t i;
  json_array_foreach (list, i, code) {
    if (strcmp(text_at(code, "tc"), comprehension) == 0) return code;
  }
  return NULL;
}

/* Source takes isl's time, so steps with one comprehension share it. */
static bool collect_code(json_t *list, otc_session *session) {
  bool ok = true;
  for (size_t i = 0; ok && otc_session_step(session, i); i++) {
    json_t *code = json_object();
    ok = add_stage(code, session, i, "tc");
    json_t *earlier = find_code(list, text_at(code, "tc"));
    ok = ok && (earlier || add_stage(code, session, i, "source"));
    json_array_append(list, earlier ? earlier : code);
    json_decref(code);
  }
  return ok;
}

static bool measure(const otc_model *model, otc_session *session, const arguments *request, void *context) {
  (void)model;
  findings *found = context;
  report_device(session);
  json_object_set_new(found->results, "device", json_text(otc_session_device(session)));
  json_object_set_new(found->results, "device_detail", json_text(otc_session_device_detail(session)));
  json_object_set_new(found->results, "precision", json_text(otc_session_precision(session)));
  if (!add_profile(found->results, session, request)) return false;
  add_peaks(found->results, session); /* afterwards, or its buffers would be the host's peak memory */
  return !request->html_file || collect_code(found->code, session);
}

static bool measure_unfused(const otc_model *model, otc_session *session, const arguments *request,
                            void *unfused) {
  (void)model;
  return add_profile(unfused, session, request);
}

/* The first session is gone by now, so the device never holds the weights twice. */
static bool compare_unfused(const otc_model *model, const arguments *request, json_t *results) {
  arguments changed = *request;
  changed.session.no_fuse = true;
  json_t *unfused = json_pack("{s:{}}", "setup_ms");
  mute_notices(true);
  bool ok = with_requested_inputs(model, &changed, measure_unfused, unfused) || fail_within("without fusion");
  mute_notices(false);
  if (ok) add_gains(results, unfused);
  json_decref(unfused);
  return ok;
}

static void write_csv_of(FILE *file, const findings *found) { write_csv(file, found->results); }
static void write_trace_of(FILE *file, const findings *found) { write_trace(file, found->results); }
static void write_page_of(FILE *file, const findings *found) {
  write_page(file, found->results, found->code);
}

static bool save(const char *path, void (*writer)(FILE *, const findings *), const findings *found) {
  if (!path) return true;
  char *text = NULL;
  size_t size;
  FILE *memory = open_memstream(&text, &size);
  if (memory) writer(memory, found);
  bool is_whole = memory && !ferror(memory);
  if (memory && fclose(memory)) is_whole = false;
  bool ok = is_whole ? check(otc_file_write(path, text, size)) : fail("cannot write %s: out of memory", path);
  free(text);
  return ok;
}

/* Standard output comes first, so that a file that cannot be written does not lose the measurement. */
static bool publish(const findings *found, const arguments *request) {
  print_table(found->results);
  const char *key;
  json_t *value;
  json_object_foreach (found->results, key, value) report_key(key, json_incref(value));
  return save(request->csv_file, write_csv_of, found) && save(request->trace_file, write_trace_of, found) &&
         save(request->html_file, write_page_of, found);
}

bool bench_command(const arguments *request) {
  if (request->decoded_tokens) return bench_decoder(request);
  const char *path = request->paths.items[0];
  otc_model *model;
  double start = now_ms();
  if (!load_requested_model(request, &model)) return false;
  double load_ms = now_ms() - start;
  findings found = {json_pack("{s:o, s:[], s:i, s:i, s:{s:f}}", "model", json_text(path), "inputs", "warmup",
                              request->warmup, "iterations", request->iterations, "setup_ms", "load",
                              load_ms),
                    json_array()};
  bool ok = with_described_inputs(model, request, value_at(found.results, "inputs"), measure, &found) &&
            (!request->compare_unfused || compare_unfused(model, request, found.results)) &&
            publish(&found, request);
  json_decref(found.results);
  json_decref(found.code);
  if (ok) report_weights(model, request);
  otc_model_free(model);
  return ok;
}
