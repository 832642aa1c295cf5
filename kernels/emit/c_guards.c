/* For `j >= 1 && k >= 1 && k < S ? X(j, k - 1) : 0` along k, the stretch is [1, S) if j >= 1, and else empty.
 * One loop copies it, and another, which runs before and after it, writes zeros. */
#include "kernels/emit/c_guards.h"

#include <inttypes.h>

enum { MOST_CASES = 16 };

static bool is_call(const otc_tc_expr *expr, otc_fn fn) {
  return expr->kind == OTC_TC_CALL && expr->id == (int)fn;
}

/* Of a comparison whose left side rises along the loop, and else 0. */
static int64_t rise_of(const otc_emitter *e, const otc_tc_expr *test) {
  if (!(is_call(test, OTC_LT) || is_call(test, OTC_GE)) || test->args[0]->dtype != OTC_INDEX ||
      !otc_is_uniform(&e->lanes, test->args[1]))
    return 0;
  otc_progress left = otc_progress_of(&e->lanes, test->args[0]);
  return left.known && left.step > 0 ? left.step : 0;
}

bool otc_holds_in_one_stretch(const otc_emitter *e, const otc_tc_expr *condition) {
  if (is_call(condition, OTC_AND))
    return otc_holds_in_one_stretch(e, condition->args[0]) && otc_holds_in_one_stretch(e, condition->args[1]);
  return otc_is_uniform(&e->lanes, condition) || rise_of(e, condition);
}

typedef struct {
  const otc_emitter *e;
  bool *seen;
  const otc_tc_expr *guard; /* the first that is found */
  bool some_varies;
} search;

/* The loops that it would take to remove all guards. */
static int count_cases(search *s, const otc_tc_expr *expr) {
  expr = otc_resolved(s->e, expr);
  if (s->seen[expr->serial] || otc_is_uniform(&s->e->lanes, expr)) return 1;
  s->seen[expr->serial] = true;
  int cases = 1;
  if (expr->kind == OTC_TC_IF && otc_holds_in_one_stretch(s->e, expr->args[0])) {
    if (!s->guard) s->guard = expr->args[0];
    s->some_varies |= !otc_is_uniform(&s->e->lanes, expr->args[0]);
    cases = count_cases(s, expr->args[1]);
    return cases + count_cases(s, expr->args[2]);
  }
  for (int i = 0; i < (expr->kind == OTC_TC_IF ? 1 : expr->arg_count); i++)
    cases = (int)otc_min_i64((int64_t)cases * count_cases(s, expr->args[i]), MOST_CASES + 1);
  return cases;
}

static const otc_tc_expr *find_guard(otc_emitter *e, const otc_nest *loop, int most_cases) {
  if (!e->mapping->dynamic || !loop->last) return NULL;
  search s = {e, OTC_NEW(&e->arena, bool, e->tc->expr_count)};
  int cases = 1;
  for (e->instance = loop->body; e->instance && cases <= most_cases; e->instance = e->instance->next)
    cases *= count_cases(&s, otc_statement_of(e, e->instance)->values[0]);
  e->instance = loop->body;
  return cases <= most_cases && (s.some_varies || e->is_in_stretch) ? s.guard : NULL;
}

void otc_narrow_to_guard(otc_emitter *e, const char *iterator, const otc_tc_expr *condition, const char *from,
                         const char *to) {
  if (otc_is_uniform(&e->lanes, condition)) {
    otc_emit(e, "if (!%s) %s = %s;", otc_value_of(e, condition), to, iterator);
  } else if (is_call(condition, OTC_AND)) {
    for (int i = 0; i < 2; i++) otc_narrow_to_guard(e, iterator, condition->args[i], from, to);
  } else {
    const char *left = otc_value_of(e, condition->args[0]), *right = otc_value_of(e, condition->args[1]);
    const char *bound = is_call(condition, OTC_LT) ? to : from;
    otc_emit(e, "%s = otc_%s(%s, %s - otc_floor_div(%s - (%s), %" PRId64 "));", bound,
             bound == to ? "min" : "max", bound, iterator, left, right, rise_of(e, condition));
  }
}

/* Defines the variables that bound the stretch. It may be reversed. */
static void find_stretch(otc_emitter *e, const otc_nest *loop, const otc_tc_expr *guard, const char **from,
                         const char **to) {
  *from = OTC_TEXT(e, "from%d", e->variable_count);
  *to = OTC_TEXT(e, "to%d", e->variable_count++);
  otc_emit(e, "offset %s = %s, %s = (%s) + 1;", *from, loop->start, *to, loop->last);
  int scope = otc_open(e, "{");
  otc_emit(e, "const offset %s = %s;", loop->iterator, loop->start);
  otc_define_indices(e, OTC_X, loop->body->coordinates[OTC_X], 1, "");
  otc_narrow_to_guard(e, loop->iterator, guard, *from, *to);
  otc_close(e, scope);
}

/* The loop must not be empty: reads that the guard protects may move before it. */
static void emit_assuming(otc_emitter *e, const otc_nest *loop, const otc_tc_expr *guard,
                          otc_verdict verdict) {
  bool was_in_stretch = e->is_in_stretch;
  e->assumed[guard->serial] = verdict;
  e->is_in_stretch = true;
  e->dialect->simd_loop(e, loop);
  e->is_in_stretch = was_in_stretch;
  e->assumed[guard->serial] = OTC_SOMETIMES;
}

static otc_nest between(otc_emitter *e, otc_nest loop, const char *from, const char *to) {
  loop.start = from;
  loop.last = OTC_TEXT(e, "%s - 1", to);
  loop.condition = OTC_TEXT(e, "%s < %s", loop.iterator, to);
  return loop;
}

bool otc_split_at_guard(otc_emitter *e, const otc_nest *loop) {
  const otc_tc_expr *guard = find_guard(e, loop, MOST_CASES);
  if (!guard) return false;
  const char *from, *to;
  find_stretch(e, loop, guard, &from, &to);
  int scope = otc_open(e, "if (%s < %s) {", from, to);
  otc_nest inside = between(e, *loop, from, to);
  emit_assuming(e, &inside, guard, OTC_ALWAYS);
  otc_close(e, scope);
  otc_emit(e, "else %s = %s = %s;", from, to, loop->start);
  int number = e->variable_count++;
  const char *begin = OTC_TEXT(e, "from%d", number), *end = OTC_TEXT(e, "to%d", number);
  int sides = otc_open(e, "for (int after = 0; after < 2; after++) {");
  otc_emit(e, "const offset %s = after ? %s : %s, %s = after ? (%s) + 1 : %s;", begin, to, loop->start, end,
           loop->last, from);
  otc_emit(e, "if (%s >= %s) continue;", begin, end);
  otc_nest outside = between(e, *loop, begin, end);
  emit_assuming(e, &outside, guard, OTC_NEVER);
  otc_close(e, sides);
  return true;
}

bool otc_version_by_guard(otc_emitter *e, const otc_nest *loop) {
  const otc_tc_expr *guard = e->is_in_stretch ? NULL : find_guard(e, loop, 2);
  if (!guard) return false;
  const char *from, *to;
  find_stretch(e, loop, guard, &from, &to);
  for (int side = 0; side < 2; side++) {
    int scope = side ? otc_open(e, "else {")
                     : otc_open(e, "if (%s < %s && %s == %s && %s > %s) {", from, to, from, loop->start, to,
                                loop->last);
    emit_assuming(e, loop, guard, side ? OTC_SOMETIMES : OTC_ALWAYS);
    otc_close(e, scope);
  }
  return true;
}
