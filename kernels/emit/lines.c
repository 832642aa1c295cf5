#include "kernels/emit/lines.h"

#include "kernels/emit/spelling.h"
#include "lower/mapping/access_analysis.h"

enum { RESULT_PLACE = OTC_LINE_INNER + 1 };

static const otc_tc_statement *result_statement(const otc_emitter *e) {
  return OTC_END(e->tc->statements) - 1;
}

static const char *extent(otc_emitter *e, const otc_tc_statement *s, int axis) {
  return otc_value_of(e, s->ranges.at[axis].end);
}

void otc_start_lines(otc_emitter *e) {
  for (int index = 0; index < e->tc->indices.count; index++) e->indices[index] = e->tc->indices.at[index];
  e->lanes = otc_lanes_along(e->model, -1, 0);
  otc_emit(e, "const offset outer = %s, length = %s, inner = %s;",
           extent(e, e->tc->statements.at, OTC_LINE_OUTER), extent(e, e->tc->statements.at, OTC_LINE_ALONG),
           extent(e, e->tc->statements.at, OTC_LINE_INNER));
  if (e->tc->indices.count > RESULT_PLACE)
    otc_emit(e, "const offset wanted = %s;", extent(e, result_statement(e), OTC_LINE_ALONG));
}

void otc_define_line(otc_emitter *e, const char *line) {
  otc_emit(e, "const offset i = %s / inner, k = %s %% inner;", line, line);
}

/* Later statements then read the statement's target as `value`. */
static const char *bind_target(otc_emitter *e, int statement, const char *value) {
  const otc_tc_expr **used = otc_used_expressions(e->tc, &e->arena);
  for (int serial = 0; serial < e->tc->expr_count; serial++) {
    if (!used[serial] || used[serial]->kind != OTC_TC_READ ||
        used[serial]->id != e->tc->statements.at[statement].targets[0]->id)
      continue;
    OTC_PUSH(&e->arena, e->defined, serial);
    e->values[serial] = value;
  }
  return value;
}

const char *otc_line_operand(otc_emitter *e, int operand) {
  return bind_target(e, operand,
                     otc_spell_operand(&e->arena, otc_value_of(e, e->tc->statements.at[operand].values[0])));
}

const char *otc_line_type(const otc_emitter *e, int operand) {
  return otc_register_type(e->tc->statements.at[operand].targets[0]->dtype);
}

const char *otc_scan_step(otc_emitter *e, otc_dtype type, const char *term, const char *sum) {
  return otc_spell_call(&e->arena, e->mapping->stages->along_lines->fn, type, (const char *[]){term, sum});
}

void otc_emit_scan_result(otc_emitter *e, const char *running) {
  bind_target(e, 1, running);
  otc_emit_statement(e, result_statement(e));
}

void otc_emit_scatter_update(otc_emitter *e) {
  const otc_tc_statement *s = result_statement(e);
  otc_dtype type = s->targets[0]->dtype;
  otc_line_operand(e, OTC_SCATTER_POSITIONS);
  const char *value = otc_line_operand(e, OTC_SCATTER_UPDATES), *element = otc_element_of(e, s->targets[0]);
  if (s->update != OTC_TC_ASSIGN)
    value = otc_spell_call(&e->arena, otc_tc_update_fn(s->update), otc_compute_type(type),
                           (const char *[]){value, otc_spell_load(&e->arena, type, element)});
  otc_emit(e, "%s = %s;", element, otc_spell_store(&e->arena, type, value));
}

void otc_emit_placed(otc_emitter *e, const char *place, const char *value) {
  e->indices[RESULT_PLACE] = place;
  otc_emit(e, "%s = %s;", otc_element_of(e, result_statement(e)->targets[0]), value);
}

void otc_define_box(otc_emitter *e, const char *name, const char *position) {
  otc_emit(e, "otc_rectangle %s;", name);
  int scope = otc_open(e, "{");
  otc_emit(e, "const offset j = %s;", position);
  for (int f = 0; f < OTC_BOX_FIELDS; f++)
    otc_emit(e, "%s.at[%d] = %s;", name, f, otc_line_operand(e, OTC_SUPPRESS_BOXES + f));
  otc_close(e, scope);
}

void otc_define_suppression(otc_emitter *e) {
  otc_emit(e, "const int64 limit = otc_min(%s, wanted);", otc_line_operand(e, OTC_SUPPRESS_LIMIT));
  otc_emit(e, "const float threshold = %s;", otc_line_operand(e, OTC_SUPPRESS_THRESHOLD));
}
