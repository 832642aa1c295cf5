/* The page's bars: where the time goes in setting up, in a run, and among the steps. */
#include "html.h"
#include <stdlib.h>

enum { GROUPS_SHOWN = 12 };

typedef struct {
  const char *name, *key;
} part;

static const part setup_parts[] = {
    {"load", "setup_ms.load"},       {"open the device", "setup_ms.open"},  {"plan", "setup_ms.plan"},
    {"compile", "setup_ms.compile"}, {"place weights", "setup_ms.weights"}, {NULL}};
static const part run_parts[] = {
    {"upload", "upload_ms.median"}, {"run", "latency_ms.median"}, {"download", "download_ms.median"}, {NULL}};

static void write_parts(FILE *file, const char *title, const json_t *results, const part *parts) {
  double total = 0;
  for (const part *p = parts; p->name; p++) total += number_at(results, p->key);
  fprintf(file, "<h3>%s: %s</h3>\n<div class=\"bar\">", title, duration(total).text);
  for (const part *p = parts; p->name && total > 0; p++)
    fprintf(file, "<span class=\"part%td\" style=\"width:%.3f%%\" title=\"%s\"></span>", p - parts,
            100 * number_at(results, p->key) / total, p->name);
  fputs("</div>\n<p class=\"legend\">", file);
  for (const part *p = parts; p->name; p++)
    fprintf(file, "<span><i class=\"part%td\"></i>%s %s</span> ", p - parts, p->name,
            duration(number_at(results, p->key)).text);
  fputs("</p>\n", file);
}

/* Steps that have something in common. */
typedef struct {
  const char *kind;
  size_t first, count;
  double ms;
} group;

static int slowest_first(const void *a, const void *b) {
  double x = ((const group *)a)->ms, y = ((const group *)b)->ms;
  return (x < y) - (x > y);
}

static char *kind_of(const json_t *step) { return formatted("%s", text_at(step, "kind")); }

/* A library call has one name for all its shapes. */
static char *work_of(const json_t *step) {
  char *reads = tensor_list(value_at(step, "inputs")), *writes = tensor_list(value_at(step, "outputs"));
  char *key = formatted("%s\n%s\n%s", text_at(step, "detail"), reads, writes);
  free(reads);
  free(writes);
  return key;
}

/* By the text that `key_of` allocates. The caller frees the result. */
static group *group_steps(const json_t *steps, char *(*key_of)(const json_t *), size_t *count) {
  group *groups = allocate(json_array_size(steps), sizeof *groups);
  json_t *positions = json_object(), *step;
  size_t i;
  json_array_foreach (steps, i, step) {
    char *name = key_of(step);
    const json_t *known = json_object_get(positions, name);
    size_t at = known ? (size_t)json_integer_value(known) : json_object_size(positions);
    if (!known) {
      groups[at] = (group){text_at(step, "kind"), i};
      json_object_set_new(positions, name, json_integer((json_int_t)at));
    }
    free(name);
    groups[at].count++;
    groups[at].ms += number_at(step, "time_ms");
  }
  *count = json_object_size(positions);
  json_decref(positions);
  qsort(groups, *count, sizeof *groups, slowest_first);
  return groups;
}

static void write_sequence(FILE *file, const json_t *steps, double total) {
  fprintf(file, "<h3>The steps, in order: %s</h3>\n<div class=\"bar\">", duration(total).text);
  json_t *step;
  size_t i, count;
  json_array_foreach (steps, i, step) {
    fprintf(file, "<a href=\"#step-%zu\" class=\"%s\" style=\"width:%.4f%%\" title=\"step %zu, %s: ", i,
            text_at(step, "kind"), 100 * number_at(step, "share"), i,
            duration(number_at(step, "time_ms")).text);
    write_name(file, "", text_at(step, "detail"), "\"></a>");
  }
  fputs("</div>\n<p class=\"legend\">", file);
  group *kinds = group_steps(steps, kind_of, &count);
  for (const group *g = kinds; g < kinds + count; g++)
    fprintf(file, "<span><i class=\"%s\"></i>%s %s (%s)</span> ", g->kind, g->kind, duration(g->ms).text,
            percentage(g->ms / total).text);
  fputs("</p>\n", file);
  free(kinds);
}

static void write_ranking(FILE *file, const json_t *steps, double total) {
  size_t count;
  group *groups = group_steps(steps, work_of, &count);
  fputs("<h3>The kernels and calls that take longest</h3>\n<table class=\"ranking\">\n", file);
  for (const group *g = groups; g < groups + count && g < groups + GROUPS_SHOWN; g++) {
    fprintf(file, "<tr><th><a href=\"#step-%zu\">", g->first);
    const json_t *step = json_array_get(steps, g->first);
    char *shapes = step_shapes(step);
    write_name(file, "", text_at(step, "detail"), "</a> ");
    write_name(file, "<small>", shapes, "</small></th>");
    free(shapes);
    fprintf(file,
            "<td>&times;%zu</td><td>%s</td><td>%s</td><td><div class=\"%s\" "
            "style=\"width:%.2f%%\"></div></td></tr>\n",
            g->count, duration(g->ms).text, percentage(g->ms / total).text, g->kind,
            100 * g->ms / groups->ms);
  }
  fputs("</table>\n", file);
  free(groups);
}

void write_breakdown(FILE *file, const json_t *results) {
  fputs("<h2>Time breakdown</h2>\n", file);
  write_parts(file, "Once", results, setup_parts);
  write_parts(file, "Each run, with its transfers", results, run_parts);
  double total = number_at(results, "steps_sum_ms");
  if (total <= 0) return;
  write_sequence(file, value_at(results, "steps"), total);
  write_ranking(file, value_at(results, "steps"), total);
}
