/* Chrome's Trace Event Format: the medians laid end to end, with the steps on a track under the whole run. */
#include "formats.h"
#include <stdlib.h>

enum { WHOLE_TRACK = 1, STEP_TRACK };

static void name_track(json_t *events, const char *what, int track, const char *name) {
  json_array_append_new(events, json_pack("{s:s, s:s, s:i, s:i, s:{s:s}}", "ph", "M", "name", what, "pid", 1,
                                          "tid", track, "args", "name", name));
}

/* Returns when it ends. `details` may be NULL. */
static double add_span(json_t *events, int track, const char *category, const char *name, double start_us,
                       double ms, json_t *details) {
  json_array_append_new(events, json_pack("{s:s, s:s, s:s, s:i, s:i, s:f, s:f, s:O*}", "ph", "X", "name",
                                          name, "cat", category, "pid", 1, "tid", track, "ts", start_us,
                                          "dur", ms * 1e3, "args", details));
  return start_us + ms * 1e3;
}

static double add_part(json_t *events, const char *name, double start_us, json_t *spread) {
  return add_span(events, WHOLE_TRACK, "whole", name, start_us, number_at(spread, "median"), spread);
}

void write_trace(FILE *file, const json_t *results) {
  json_t *events = json_array(), *step;
  char *device = formatted("%s (%s), %s", text_at(results, "device"), text_at(results, "device_detail"),
                           text_at(results, "precision"));
  name_track(events, "process_name", WHOLE_TRACK, device);
  free(device);
  name_track(events, "thread_name", WHOLE_TRACK, "whole model");
  name_track(events, "thread_name", STEP_TRACK, "steps");
  double at_us = add_part(events, "upload", 0, value_at(results, "upload_ms"));
  double run_end_us = add_part(events, "run", at_us, value_at(results, "latency_ms"));
  add_part(events, "download", run_end_us, value_at(results, "download_ms"));
  size_t i;
  json_array_foreach (value_at(results, "steps"), i, step) {
    at_us = add_span(events, STEP_TRACK, text_at(step, "kind"), text_at(step, "detail"), at_us,
                     number_at(step, "time_ms"), step);
  }
  json_t *trace = json_pack("{s:o, s:s}", "traceEvents", events, "displayTimeUnit", "ms");
  write_json(trace, file, 0);
  json_decref(trace);
}
