/* The transpose of a read is a sum into the element that was read:
 *
 *   Y(k) = X(Rows(k))         dX(Rows(k)) +=! dY(k)
 *
 * That is a scatter, and serves every subscript. But a window that slides by single steps is solved for its
 * position, which gives a plain sum again, and so a convolution's gradient is a convolution:
 *
 *   Y(h) +=! X(h + i) * W(i)  dX(h) +=! (h - i >= 0 && h - i < H - I + 1 ? dY(h - i) : 0) * W(i)
 */
#include "tc/gradient/differentiator.h"

#include "tc/notation.h"
#include <stdlib.h>

typedef struct {
  otc_differentiator *d;
  const otc_tc_statement *forward;
  expr read;
  bool is_guarded;
  otc_tc_statement sum;
  otc_substitution solution;
  otc_tc_exprs solved; /* the indices that it replaces */
  expr inside;         /* whether those lie in their old ranges; NULL if they always do */
} transposition;

static bool is_only_in(const transposition *t, int axis, expr index) {
  for (int other = 0; other < t->read->arg_count; other++)
    if (other != axis && otc_uses_index(t->read->args[other], index)) return false;
  return true;
}

static bool covers_axis(const transposition *t, int axis) {
  const otc_tc_range *range = otc_tc_range_of(&t->sum, t->read->args[axis]);
  return range && range->end == t->d->tc->tensors.at[t->read->id].dims[axis];
}

/* The index to solve a subscript for, or none. With a single index the scatter is only a slice, unless it
 * needs a guard. */
static otc_multiple unknown_of(const transposition *t, int axis) {
  otc_linear form = otc_linear_form(t->d, t->read->args[axis]);
  otc_multiple position = {0}, any = {0};
  int count = 0;
  for (const otc_multiple *term = form.terms.at; term != OTC_END(form.terms); term++) {
    if (!otc_indices_in(t->d, term->part).count) continue;
    if (term->part->kind != OTC_TC_INDEX || llabs(term->times) != 1 || !is_only_in(t, axis, term->part))
      return (otc_multiple){0};
    if (!position.part && otc_uses_index(t->forward->targets[0], term->part)) position = *term;
    any = *term;
    count++;
  }
  return count > 1 ? position : t->is_guarded ? any : (otc_multiple){0};
}

static void require(transposition *t, expr test) {
  if (!otc_is_certain(t->d, &t->sum, test, true))
    t->inside = t->inside ? OTC_FORMULA(t->d, "a && b", t->inside, test) : test;
}

/* The index comes to stand for the whole subscript, and runs over the tensor's axis. */
static void solve(transposition *t, int axis, otc_multiple unknown) {
  otc_differentiator *d = t->d;
  expr index = unknown.part;
  expr rest = OTC_FORMULA(d, unknown.times > 0 ? "a - b" : "a + b", t->read->args[axis], index);
  expr old =
      otc_collected(d, OTC_FORMULA(d, unknown.times > 0 ? "a - b" : "b - a", index, otc_collected(d, rest)));
  otc_tc_range *range = &t->sum.ranges.at[otc_tc_range_of(&t->sum, index) - t->sum.ranges.at];
  expr end = range->end;
  range->end = d->tc->tensors.at[t->read->id].dims[axis];
  otc_replace(d, &t->solution, index, old);
  OTC_PUSH(d->arena, t->solved, index);
  require(t, OTC_FORMULA(d, "a >= 0", old));
  require(t, OTC_FORMULA(d, "a < b", old, end));
}

/* `e` where the conditions hold, and else 0. A subscript needs only those that guard it. */
static expr where(transposition *t, expr e, const otc_condition *when) {
  otc_differentiator *d = t->d;
  for (; when; when = when->outer) {
    if (e->dtype == OTC_INDEX && !when->guards) continue;
    expr test = otc_substitute(d, &t->solution, when->test);
    if (!otc_is_certain(d, &t->sum, test, when->holds))
      e = OTC_FORMULA(d, when->holds ? "a ? b : 0" : "a ? 0 : b", test, e);
  }
  return e;
}

static expr if_inside(transposition *t, expr e) {
  return t->inside ? OTC_FORMULA(t->d, "a ? b : 0", t->inside, e) : e;
}

static bool uses_solved(const transposition *t, expr e) {
  bool uses = false;
  for (int i = 0; i < t->solved.count; i++) uses |= otc_uses_index(e, t->solved.at[i]);
  return uses;
}

static expr term_of(transposition *t, expr gradient, const otc_condition *when) {
  expr moved = otc_substitute(t->d, &t->solution, gradient), term = where(t, moved, when);
  /* A library takes zero padding only on the factor that slides. */
  if (term == moved && otc_is_call_of(gradient, OTC_MUL) && !uses_solved(t, gradient->args[1]))
    return OTC_FORMULA(t->d, "a * b", if_inside(t, moved->args[0]), moved->args[1]);
  return if_inside(t, term);
}

void otc_transpose_read(otc_differentiator *d, const otc_tc_statement *statement, expr read, expr gradient,
                        const otc_condition *when) {
  transposition t = {d, statement, read, .sum = {OTC_TC_SUM, true, 1, .place = d->place}};
  for (const otc_condition *c = when; c; c = c->outer) t.is_guarded |= c->guards;
  for (int r = 0; r < statement->ranges.count; r++) OTC_PUSH(d->arena, t.sum.ranges, statement->ranges.at[r]);
  expr subscripts[2 * OTC_MAX_RANK] = {0};
  for (int axis = 0; axis < read->arg_count; axis++) {
    if (covers_axis(&t, axis)) {
      subscripts[axis] = read->args[axis];
      continue;
    }
    otc_multiple unknown = unknown_of(&t, axis);
    subscripts[axis] = unknown.part;
    if (unknown.part) solve(&t, axis, unknown);
  }
  /* Where a guard fails, 0 is added to the first element. */
  for (int axis = 0; axis < read->arg_count; axis++) {
    if (subscripts[axis]) continue;
    subscripts[axis] = where(&t, read->args[axis], when);
    if (t.is_guarded) subscripts[axis] = if_inside(&t, subscripts[axis]);
  }
  t.sum.targets[0] = otc_tc_read(d->tc, read->id, subscripts);
  t.sum.values[0] = term_of(&t, gradient, when);
  OTC_PUSH(d->arena, otc_notes_on(d, read->id)->parts, t.sum);
}
