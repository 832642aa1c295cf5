/* One HTML page that needs no script and fetches nothing. */
#include "formats.h"
#include "html.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const char page_style[]; /* page.css */

static void write_head(FILE *file, const json_t *results) {
  fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
        "'unsafe-inline'\">\n"
        "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
        file);
  write_name(file, "<title>onnx-tc bench: ", text_at(results, "model"), "</title>\n");
  fprintf(file, "<style>\n%s</style>\n</head>\n", page_style);
}

static void write_summary(FILE *file, const json_t *results) {
  write_name(file, "<h1>", text_at(results, "model"), "</h1>\n");
  fprintf(file, "<p class=\"headline\"><b>%s</b> a run on ",
          duration(number_at(results, "latency_ms.median")).text);
  write_name(file, "", text_at(results, "device"), " ");
  /* After the device's own name come libraries' versions, or the reason why no GPU was taken. */
  const char *detail = text_at(results, "device_detail");
  char *hardware = formatted("%.*s", (int)strcspn(detail, ";"), detail);
  write_name(file, "(", hardware, ")</p>\n<dl>\n");
  free(hardware);
  json_t *lines = summary_lines(results), *line;
  const char *title;
  json_object_foreach (lines, title, line) {
    fprintf(file, "<dt>%s</dt>", title);
    write_name(file, "<dd>", json_string_value(line), "</dd>\n");
  }
  json_decref(lines);
  if (strchr(detail, ';')) write_name(file, "<dt>device</dt><dd>", detail, "</dd>\n");
  fputs("</dl>\n", file);
}

static void write_figures(FILE *file, size_t index, const json_t *step) {
  fprintf(file, "<summary><span>%zu</span><span class=\"what\"><i class=\"%s\"></i>", index,
          text_at(step, "kind"));
  char *nodes = joined(value_at(step, "nodes"));
  write_name(file, "", text_at(step, "detail"), " ");
  write_name(file, "<small>", nodes, "</small></span>");
  free(nodes);
  fprintf(file, "<span>%s</span><span>%s</span><span>%s</span><span>%s</span><span>%s</span>",
          duration(number_at(step, "time_ms")).text, percentage(number_at(step, "share")).text,
          billions(number_at(step, "bytes_per_second")).text,
          billions(number_at(step, "flops_per_second")).text, nearest_limit(step).text);
  double gain = number_at(step, "gain_ms");
  if (isfinite(gain))
    fprintf(file, "<span>%s</span><span>%s</span>", duration(number_at(step, "unfused_ms")).text,
            duration(gain).text);
  fputs("</summary>\n", file);
}

/* Takes `list`. */
static void write_list(FILE *file, const char *title, char *list) {
  if (*list) {
    fprintf(file, "<dt>%s</dt>", title);
    write_name(file, "<dd>", list, "</dd>\n");
  }
  free(list);
}

static void write_step(FILE *file, size_t index, const json_t *step, const json_t *code) {
  fprintf(file, "<details id=\"step-%zu\">", index);
  write_figures(file, index, step);
  fputs("<div class=\"more\"><dl>\n", file);
  write_list(file, "nodes", joined(value_at(step, "nodes")));
  write_list(file, "reads", tensor_list(value_at(step, "inputs")));
  write_list(file, "writes", tensor_list(value_at(step, "outputs")));
  if (value_at(step, "options_origin"))
    write_list(file, "options", formatted("%s", text_at(step, "options_origin")));
  fprintf(file, "<dt>work</dt><dd>touches %s; %.0f FLOPs</dd>\n<dt>time</dt><dd>min %s, p95 %s</dd>\n</dl>\n",
          byte_size(number_at(step, "bytes_touched")).text, number_at(step, "flops"),
          duration(number_at(step, "min_ms")).text, duration(number_at(step, "p95_ms")).text);
  if (*text_at(code, "tc")) {
    write_code(file, "<h3>Comprehension</h3><pre>", text_at(code, "tc"), "</pre>\n");
    write_code(file, "<h3>Source</h3><pre>", text_at(code, "source"), "</pre>\n");
  }
  fputs("</div></details>\n", file);
}

static void write_steps(FILE *file, const json_t *results, const json_t *code) {
  fprintf(
      file,
      "<h2>Steps</h2>\n<p class=\"note\">Open a step for its nodes, shapes and code. More than 100%% of the "
      "copy "
      "bandwidth means that its data was in a cache.</p>\n<div class=\"steps\">\n<header><span>step</span>"
      "<span class=\"what\">kernel or call</span><span>time</span><span>share</span><span>GB/s</span>"
      "<span>GFLOP/s</span><span>of peak</span>%s</header>\n",
      value_at(results, "unfused") ? "<span>unfused</span><span>gain</span>" : "");
  json_t *step;
  size_t i;
  json_array_foreach (value_at(results, "steps"), i, step) write_step(file, i, step, json_array_get(code, i));
  fputs("</div>\n", file);
}

void write_page(FILE *file, const json_t *results, const json_t *code) {
  write_head(file, results);
  fputs("<body>\n", file);
  write_summary(file, results);
  write_breakdown(file, results);
  write_roofline(file, results);
  write_steps(file, results, code);
  fprintf(file, "<p class=\"note\">onnx-tc %s</p>\n</body>\n</html>\n", otc_version());
}
