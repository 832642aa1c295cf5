/* Prints statements, one operation a line, computing each value once in a scope. */
#include "kernels/emit/tiles.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char *operand_of(otc_emitter *e, const otc_tc_expr *expr) {
  return otc_spell_operand(&e->arena, otc_value_of(e, expr));
}

static const char *new_variable(otc_emitter *e, const otc_tc_expr *expr) {
  OTC_PUSH(&e->arena, e->defined, expr->serial);
  return e->values[expr->serial] = OTC_TEXT(e, "v%d", e->variable_count++);
}

static const char *define(otc_emitter *e, const otc_tc_expr *expr, const char *text) {
  const char *name = new_variable(e, expr);
  otc_emit(e, "const %s %s = %s;", otc_register_type(expr->dtype), name, text);
  return name;
}

const char *otc_offset_of(otc_emitter *e, const otc_tc_expr *access) {
  const char *offset = NULL;
  int64_t stride = otc_tensor_count(e->tc, access->id);
  for (int axis = 0; axis < access->arg_count; axis++) {
    stride /= otc_size_of(e->tc, e->tc->tensors.at[access->id].dims[axis]);
    const otc_tc_expr *subscript = access->args[axis];
    int64_t number;
    const char *term = otc_tc_constant(e->tc, subscript, &number) ? OTC_TEXT(e, "%" PRId64, stride * number)
                       : stride == 1                              ? otc_value_of(e, subscript)
                                     : OTC_TEXT(e, "%" PRId64 " * %s", stride, operand_of(e, subscript));
    offset = offset ? OTC_TEXT(e, "%s + %s", offset, term) : term;
  }
  return offset ? offset : "0";
}

int otc_tile_of(const otc_emitter *e, const otc_tc_expr *read) {
  for (int tile = 0; tile < e->mapping->staged_count; tile++)
    if (e->mapping->staged[tile] == read) return tile;
  return -1;
}

static const char *within_block(otc_emitter *e, otc_axis_name axis) {
  const otc_axis *a = &e->mapping->axes[axis];
  return OTC_TEXT(e, "%s - %" PRId64 " * b%c", e->indices[a->indices[0]],
                  a->per_block * (a->extent / a->iterations), "prx"[axis]);
}

const char *otc_element_of(otc_emitter *e, const otc_tc_expr *access) {
  if (e->tile && otc_is_temporary(e, access->id)) return otc_tile_element(e, access);
  if (otc_tile_of(e, access) >= 0)
    return e->dialect->staged(e, otc_tile_of(e, access), within_block(e, OTC_R), within_block(e, OTC_X));
  const char *vector = otc_table_get(&e->vectors, otc_vector_key(e->guards, access));
  if (!vector) vector = otc_table_get(&e->vectors, otc_vector_key((otc_digest){0}, access));
  if (vector) return OTC_TEXT(e, "%s[%s]", vector, e->lane);
  const char *offset = otc_offset_of(e, access);
  return OTC_TEXT(e, "%s[%s]", otc_name_of_tensor(e, access->id), offset);
}

/* Subscripts cannot overflow, so they take C's own operators. Divisions are worth a variable. */
static const char *subscript(otc_emitter *e, const otc_tc_expr *expr) {
  bool sums = expr->id == OTC_ADD || expr->id == OTC_SUB;
  const char *left = (sums ? otc_value_of : operand_of)(e, expr->args[0]);
  /* The index may not even be defined here. */
  if (expr->id == OTC_MUL && strcmp(left, "0") == 0) return left;
  const char *right = (expr->id == OTC_ADD ? otc_value_of : operand_of)(e, expr->args[1]);
  if (strcmp(left, expr->id == OTC_ADD ? "0" : "1") == 0 && (expr->id == OTC_ADD || expr->id == OTC_MUL))
    return right;
  if (sums && strcmp(right, "0") == 0) return left;
  const char *text = OTC_TEXT(e, "%s %s %s", left, otc_fns[expr->id].symbol, right);
  return sums || expr->id == OTC_MUL ? text : define(e, expr, text);
}

static bool is_below_own_maximum(const otc_emitter *e, const otc_tc_expr *difference) {
  if (difference->kind != OTC_TC_CALL || difference->id != OTC_SUB) return false;
  for (const otc_tc_statement *s = e->tc->statements.at; s < OTC_END(e->tc->statements); s++)
    if (s->update == OTC_TC_MAX && s->targets[0] == difference->args[1] &&
        s->values[0] == difference->args[0])
      return true;
  return false;
}

/* The x of exp(x) + 1, or NULL. */
static const otc_tc_expr *exponent_beside_one(const otc_tc_expr *sum) {
  for (int side = 0; sum->id == OTC_ADD && sum->dtype == OTC_F32 && side < 2; side++) {
    const otc_tc_expr *one = sum->args[side], *power = sum->args[1 - side];
    if (one->kind == OTC_TC_LITERAL && one->literal.f == 1 && power->kind == OTC_TC_CALL &&
        power->id == OTC_EXP)
      return power->args[0];
  }
  return NULL;
}

static const char *call(otc_emitter *e, const otc_tc_expr *expr) {
  if (expr->dtype == OTC_INDEX && expr->id >= OTC_ADD && expr->id <= OTC_REM) return subscript(e, expr);
  const otc_tc_expr *exponent = otc_is_for_gpu(e->mapping) ? NULL : exponent_beside_one(expr);
  if (exponent) return define(e, expr, OTC_TEXT(e, "otc_one_plus_expf(%s)", operand_of(e, exponent)));
  const char *operands[3] = {0};
  for (int i = 0; i < expr->arg_count; i++) operands[i] = operand_of(e, expr->args[i]);
  if (!otc_is_for_gpu(e->mapping) && expr->id == OTC_EXP && expr->dtype == OTC_F32 &&
      is_below_own_maximum(e, expr->args[0]))
    return define(e, expr, OTC_TEXT(e, "otc_nonpositive_expf(%s)", operands[0]));
  otc_dtype type = expr->args[expr->arg_count - 1]->dtype;
  return define(e, expr, otc_spell_call(&e->arena, (otc_fn)expr->id, type, operands));
}

static const char *choice(otc_emitter *e, const otc_tc_expr *expr) {
  const char *condition = otc_value_of(e, expr->args[0]), *name = new_variable(e, expr);
  otc_digest outer = e->guards;
  otc_emit(e, "%s %s;", otc_register_type(expr->dtype), name);
  for (int side = 1; side <= 2; side++) {
    int scope = side == 1 ? otc_open(e, "if (%s) {", condition) : otc_open(e, "else {");
    e->guards = otc_branch_key(outer, expr->args[0], side);
    otc_emit(e, "%s = %s;", name, otc_value_of(e, expr->args[side]));
    otc_close(e, scope);
  }
  e->guards = outer;
  return name;
}

static const char *checked(otc_emitter *e, const otc_tc_expr *expr) {
  const char *index = otc_value_of(e, expr->args[0]), *extent = otc_value_of(e, expr->args[1]);
  const char *check = e->is_hoisting ? "otc_checked" : e->dialect->check;
  return define(e, expr, OTC_TEXT(e, "%s(%s, %s, %s)", check, index, extent, e->dialect->fault));
}

/* Within the region, and at one point of R if that loop is unrolled. */
static otc_box box_here(const otc_emitter *e) {
  otc_box box = e->instance->region->box;
  const otc_axis *r = &e->mapping->axes[OTC_R];
  char *rest;
  int64_t position = strtoll(e->instance->coordinates[OTC_R], &rest, 10);
  for (int k = r->count - 1; k >= 0 && !*rest && !r->dynamic; k--) {
    int index = r->indices[k];
    box.begin[index] = position % e->mapping->extents[index];
    box.end[index] = box.begin[index] + 1;
    position /= e->mapping->extents[index];
  }
  return box;
}

static otc_verdict verdict_here(const otc_emitter *e, const otc_tc_expr *condition) {
  if (e->assumed[condition->serial] != OTC_SOMETIMES) return e->assumed[condition->serial];
  if (e->mapping->stages) return OTC_SOMETIMES;
  if (condition->kind == OTC_TC_CALL && condition->id == OTC_AND) {
    otc_verdict a = verdict_here(e, condition->args[0]), b = verdict_here(e, condition->args[1]);
    return a == OTC_NEVER || b == OTC_NEVER ? OTC_NEVER : a == b ? a : OTC_SOMETIMES;
  }
  otc_box box = box_here(e);
  return otc_decide(e->model, &box, condition);
}

static bool has_guards(otc_emitter *e) {
  const otc_tc_expr **used = otc_used_expressions(e->tc, &e->arena);
  for (int serial = 0; serial < e->tc->expr_count; serial++)
    if (used[serial] && used[serial]->kind == OTC_TC_IF) return true;
  return false;
}

/* Whether the window's next term, or with a `side` of -1 its previous one, always reads the adjacent element.
 */
static bool has_adjacent_term(otc_emitter *e, const otc_box *box, const otc_tc_expr *access, int side) {
  const otc_axis *r = &e->mapping->axes[OTC_R];
  if (e->mapping->family != OTC_WINDOW || has_guards(e) ||
      !otc_is_full(e->mapping, otc_statement_of(e, e->instance)))
    return false;
  for (int k = 0; k < r->count; k++) {
    int index = r->indices[k];
    otc_lanes terms = otc_lanes_along(e->model, index, 0);
    otc_progress offset = otc_offset_progress(&terms, access);
    if (offset.known && offset.step == 1 && box->begin[index] + side >= 0 &&
        box->end[index] + side <= e->mapping->extents[index])
      return true;
  }
  return false;
}

/* GCC ends a loop over every other float with scalar code, lest it read too far. Pairs leave it no gaps. */
static const char *read(otc_emitter *e, const otc_tc_expr *access) {
  const char *element = otc_element_of(e, access);
  otc_progress offset = otc_offset_progress(&e->lanes, access);
  if (!e->mapping->stages && !otc_is_for_gpu(e->mapping) && access->dtype == OTC_F32 && offset.known &&
      offset.step == 2) {
    otc_box box = box_here(e);
    if (otc_has_margins(e->model, &box, access, 0, 1) || has_adjacent_term(e, &box, access, 1))
      return OTC_TEXT(e, "otc_first_of_pair(&%s)", element);
    if (otc_has_margins(e->model, &box, access, 1, 0) || has_adjacent_term(e, &box, access, -1))
      return OTC_TEXT(e, "otc_second_of_pair(&%s)", element);
  }
  return otc_spell_load(&e->arena, access->dtype, element);
}

const otc_tc_expr *otc_resolved(const otc_emitter *e, const otc_tc_expr *expr) {
  while (expr->kind == OTC_TC_IF) {
    otc_verdict verdict = verdict_here(e, expr->args[0]);
    if (verdict == OTC_SOMETIMES) break;
    expr = expr->args[verdict == OTC_ALWAYS ? 1 : 2];
  }
  return expr;
}

bool otc_lanes_agree(const otc_emitter *e, const otc_tc_expr *condition) {
  condition = otc_resolved(e, condition);
  if (otc_is_uniform(&e->lanes, condition)) return true;
  if (condition->kind == OTC_TC_CALL && condition->id == OTC_AND)
    return otc_lanes_agree(e, condition->args[0]) && otc_lanes_agree(e, condition->args[1]);
  return verdict_here(e, condition) != OTC_SOMETIMES;
}

const char *otc_value_of(otc_emitter *e, const otc_tc_expr *expr) {
  int64_t number;
  expr = otc_resolved(e, expr);
  otc_verdict verdict = expr->dtype == OTC_BOOL ? verdict_here(e, expr) : OTC_SOMETIMES;
  if (verdict != OTC_SOMETIMES) return verdict == OTC_ALWAYS ? "1" : "0";
  if (e->values[expr->serial]) return e->values[expr->serial];
  if (expr->dtype == OTC_INDEX && otc_tc_constant(e->tc, expr, &number))
    return OTC_TEXT(e, "%" PRId64, number);
  switch (expr->kind) {
  case OTC_TC_SIZE: return e->tc->sizes.at[expr->id].name;
  case OTC_TC_INDEX: return e->indices[expr->id];
  case OTC_TC_READ:
    if (!e->tile && otc_is_temporary(e, expr->id)) return e->dialect->temporary(e, expr->id, false);
    return define(e, expr, read(e, expr));
  case OTC_TC_CALL: return call(e, expr);
  case OTC_TC_CAST:
    return define(e, expr,
                  otc_spell_cast(&e->arena, expr->args[0]->dtype, expr->dtype, operand_of(e, expr->args[0])));
  case OTC_TC_IF: return choice(e, expr);
  case OTC_TC_CHECKED: return checked(e, expr);
  default: return otc_spell_literal(&e->arena, expr->dtype, expr->literal);
  }
}

static void hoist(otc_emitter *e, const otc_tc_expr *expr, bool *seen) {
  expr = otc_resolved(e, expr);
  if (seen[expr->serial]) return;
  seen[expr->serial] = true;
  if (otc_is_uniform(&e->lanes, expr)) {
    otc_value_of(e, expr);
    return;
  }
  for (int i = 0; i < (expr->kind == OTC_TC_IF ? 1 : expr->arg_count); i++) hoist(e, expr->args[i], seen);
}

void otc_hoist_from_statement(otc_emitter *e, const otc_tc_statement *s) {
  bool *seen = OTC_NEW(&e->arena, bool, e->tc->expr_count);
  e->is_hoisting = true;
  hoist(e, s->values[0], seen);
  for (int axis = 0; axis < s->targets[0]->arg_count; axis++) hoist(e, s->targets[0]->args[axis], seen);
  e->is_hoisting = false;
}

void otc_hoist_uniform(otc_emitter *e, otc_instances run) {
  for (e->instance = run.first; e->instance != run.end; e->instance = e->instance->next)
    otc_hoist_from_statement(e, otc_statement_of(e, e->instance));
}

static bool needs_check(const otc_emitter *e, const otc_tc_expr *expr, bool *seen) {
  expr = otc_resolved(e, expr);
  if (seen[expr->serial] || e->values[expr->serial]) return false;
  seen[expr->serial] = true;
  for (int i = 0; i < expr->arg_count; i++)
    if (needs_check(e, expr->args[i], seen)) return true;
  return expr->kind == OTC_TC_CHECKED;
}

bool otc_needs_check(otc_emitter *e, const otc_tc_statement *s) {
  bool *seen = OTC_NEW(&e->arena, bool, e->tc->expr_count);
  return needs_check(e, s->values[0], seen) || needs_check(e, s->targets[0], seen);
}

/* What a statement assigns or adds: nothing, at a point that an earlier region has counted. */
static const char *contribution(otc_emitter *e, const otc_tc_statement *s) {
  const char *value = operand_of(e, s->values[0]);
  const otc_region *region = e->instance->region;
  bool repeats = region->fresh != region->begin[OTC_X] || region->span == OTC_LAST_STRIP;
  if (s->update == OTC_TC_ASSIGN || e->mapping->family != OTC_ROW || !repeats) return value;
  const char *fresh = region->span == OTC_LAST_STRIP ? OTC_TEXT(e, "nx - nx %% %" PRId64, e->mapping->lanes)
                                                     : OTC_TEXT(e, "%" PRId64, region->fresh);
  return OTC_TEXT(e, "(%s < %s ? %s : %s)", e->indices[otc_lane_index(e->mapping)], fresh,
                  otc_identity_of(e, s), value);
}

const char *otc_identity_of(otc_emitter *e, const otc_tc_statement *reduction) {
  otc_dtype type = reduction->targets[0]->dtype;
  return otc_spell_literal(&e->arena, type, otc_fn_identity(otc_tc_update_fn(reduction->update), type));
}

void otc_emit_statement(otc_emitter *e, const otc_tc_statement *s) {
  const otc_tc_expr *target = s->targets[0], *value = s->values[0];
  if (e->mapping->stages || !otc_is_temporary(e, target->id)) {
    /* The store itself rounds. */
    if (value->kind == OTC_TC_CAST && otc_is_half(value->dtype)) value = value->args[0];
    const char *stored = otc_spell_store(&e->arena, target->dtype, otc_value_of(e, value));
    otc_emit(e, "%s = %s;", otc_element_of(e, target), stored);
    return;
  }
  /* The accumulator comes second: min and max test their first operand for NaN, which need not wait for it.
   */
  const char *operands[] = {contribution(e, s),
                            e->dialect->temporary(e, target->id, s->update != OTC_TC_ASSIGN)};
  otc_emit(e, "%s = %s;", operands[1],
           s->update == OTC_TC_ASSIGN
               ? operands[0]
               : otc_spell_call(&e->arena, otc_tc_update_fn(s->update), target->dtype, operands));
}

void otc_emit_statements(otc_emitter *e, otc_instances run) {
  for (e->instance = run.first; e->instance != run.end; e->instance = e->instance->next)
    otc_emit_statement(e, otc_statement_of(e, e->instance));
}
