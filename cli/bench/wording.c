#include "wording.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* With three significant digits, or all of those before the point. */
static label with_unit(double value, const char *unit) {
  label result = {"-"};
  double size = fabs(value);
  int decimals = size == 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
  if (isfinite(value)) snprintf(result.text, sizeof result.text, "%.*f%s", decimals, value, unit);
  return result;
}

label duration(double ms) {
  return fabs(ms) < 1     ? with_unit(ms * 1e3, " us")
         : fabs(ms) < 1e3 ? with_unit(ms, " ms")
                          : with_unit(ms / 1e3, " s");
}

label byte_size(double bytes) {
  return bytes < 1e6   ? with_unit(bytes / 1e3, " kB")
         : bytes < 1e9 ? with_unit(bytes / 1e6, " MB")
                       : with_unit(bytes / 1e9, " GB");
}

label billions(double value) { return with_unit(value / 1e9, ""); }

label percentage(double fraction) {
  label result = {"-"};
  if (isfinite(fraction)) snprintf(result.text, sizeof result.text, "%.1f%%", 100 * fraction);
  return result;
}

label nearest_limit(const json_t *step) {
  double copy = number_at(step, "copy_fraction"), nearest = fmax(copy, number_at(step, "matmul_fraction"));
  label result = {"-"};
  if (isfinite(nearest))
    snprintf(result.text, sizeof result.text, "%.0f%% %s", 100 * nearest,
             nearest == copy ? "copy" : "matmul");
  return result;
}

/* Takes `item`. */
static void add_item(char **list, const char *separator, char *item) {
  append(list, separator, item);
  free(item);
}

char *joined(const json_t *strings) {
  size_t count = json_array_size(strings);
  const char **items = allocate(count, sizeof *items);
  for (size_t i = 0; i < count; i++) items[i] = json_string_value(json_array_get(strings, i));
  char *list = join(items, count);
  free(items);
  return list;
}

char *tensor_list(const json_t *tensors) {
  char *list = formatted("%s", "");
  json_t *tensor;
  size_t i;
  json_array_foreach (tensors, i, tensor) {
    char *shape = json_dumps(value_at(tensor, "shape"), JSON_COMPACT);
    const char *name = text_at(tensor, "name");
    add_item(&list, ", ", formatted("%s%s%s%s", name, *name ? ": " : "", text_at(tensor, "type"), shape));
    free(shape);
  }
  return list;
}

static char *shape_list(const json_t *tensors) {
  char *list = formatted("%s", "");
  json_t *tensor;
  size_t i;
  json_array_foreach (tensors, i, tensor)
    add_item(&list, " ", json_dumps(value_at(tensor, "shape"), JSON_COMPACT));
  return list;
}

char *step_shapes(const json_t *step) {
  char *inputs = shape_list(value_at(step, "inputs")), *outputs = shape_list(value_at(step, "outputs"));
  char *line = formatted("%s%s%s", inputs, *outputs ? " \u2192 " : "", outputs);
  free(inputs);
  free(outputs);
  return line;
}

/* ---- The summary. Each function gives a line that the caller frees. ---- */

static char *inputs_line(const json_t *results) {
  char *line = tensor_list(value_at(results, "inputs"));
  if (!*line) append(&line, "", "none");
  return line;
}

static char *precision_line(const json_t *results) {
  char *types = joined(value_at(results, "types"));
  char *line =
      formatted("%s%s%s", text_at(results, "precision"), *types ? "; the steps read and write " : "", types);
  free(types);
  return line;
}

static char *setup_line(const json_t *results) {
  const json_t *ms = value_at(results, "setup_ms");
  return formatted("load %s, open the device %s, plan %s, compile %s, place weights %s",
                   duration(number_at(ms, "load")).text, duration(number_at(ms, "open")).text,
                   duration(number_at(ms, "plan")).text, duration(number_at(ms, "compile")).text,
                   duration(number_at(ms, "weights")).text);
}

static char *memory_line(const json_t *results) {
  const json_t *bytes = value_at(results, "memory_bytes");
  return formatted("host peak %s; on the device, weights %s and working memory %s",
                   byte_size(number_at(bytes, "host_peak")).text,
                   byte_size(number_at(bytes, "device_weights")).text,
                   byte_size(number_at(bytes, "device_working")).text);
}

static char *peaks_line(const json_t *results) {
  char *line = formatted("%s", "");
  double copy = number_at(results, "peaks.copy_bytes_per_second");
  if (isfinite(copy)) add_item(&line, ", ", formatted("copy %s GB/s", billions(copy).text));
  const char *type;
  json_t *rate;
  json_object_foreach (value_at(results, "peaks.matmul_flops_per_second"), type, rate) {
    if (json_is_number(rate))
      add_item(&line, ", ", formatted("%s matmul %s GFLOP/s", type, billions(json_number_value(rate)).text));
  }
  if (!*line) append(&line, "", "not measured");
  return line;
}

static char *spread_line(const json_t *ms) {
  return formatted("median %s, min %s, p95 %s", duration(number_at(ms, "median")).text,
                   duration(number_at(ms, "min")).text, duration(number_at(ms, "p95")).text);
}

static char *steps_line(const json_t *results) {
  double sum = number_at(results, "steps_sum_ms");
  return formatted("%zu, whose medians sum to %s (%s of the run's)",
                   json_array_size(value_at(results, "steps")), duration(sum).text,
                   percentage(sum / number_at(results, "latency_ms.median")).text);
}

static char *unfused_line(const json_t *unfused) {
  char *line = spread_line(value_at(unfused, "latency_ms"));
  add_item(&line, "; ",
           formatted("steps: %zu; speed-up by fusion: %s", json_array_size(value_at(unfused, "steps")),
                     with_unit(number_at(unfused, "speedup"), "x").text));
  double removed_ms = number_at(unfused, "removed_ms");
  if (removed_ms > 0)
    add_item(&line, "; ", formatted("%s in steps that fusion removes outright", duration(removed_ms).text));
  return line;
}

static void add_line(json_t *lines, const char *title, char *line) {
  json_object_set_new(lines, title, json_string(line));
  free(line);
}

json_t *summary_lines(const json_t *results) {
  json_t *lines = json_object();
  add_line(lines, "inputs", inputs_line(results));
  add_line(lines, "precision", precision_line(results));
  add_line(lines, "setup", setup_line(results));
  add_line(lines, "kernels compiled", formatted("%.0f", number_at(results, "kernels_compiled")));
  add_line(lines, "memory", memory_line(results));
  add_line(lines, "peaks", peaks_line(results));
  add_line(lines, "runs",
           formatted("%.0f timed, after %.0f to warm up", number_at(results, "iterations"),
                     number_at(results, "warmup")));
  add_line(lines, "upload", spread_line(value_at(results, "upload_ms")));
  add_line(lines, "download", spread_line(value_at(results, "download_ms")));
  add_line(lines, "run", spread_line(value_at(results, "latency_ms")));
  add_line(lines, "steps", steps_line(results));
  if (value_at(results, "unfused")) add_line(lines, "unfused", unfused_line(value_at(results, "unfused")));
  return lines;
}
