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
  otc_pending_read *p;
  bool is_guarded;
  otc_substitution solution;
  otc_tc_exprs solved; /* the indices that it replaces */
  expr inside;         /* whether those lie in their old ranges; NULL if they always do */
} transposition;

static bool is_only_in(expr read, int axis, expr index) {
  for (int other = 0; other < read->arg_count; other++)
    if (other != axis && otc_uses_index(read->args[other], index)) return false;
  return true;
}

static expr extent_of(const transposition *t, int axis) {
  return t->d->tc->tensors.at[t->p->read->id].dims[axis];
}

/* A sum over the taps of a dilated filter is still a convolution. Any other with long steps would mostly
 * visit points outside the old range. */
static bool is_dilation(const transposition *t, expr tap, expr step) {
  expr gradient = t->p->gradient;
  for (const otc_tc_range *range = t->forward->ranges.at; range != OTC_END(t->forward->ranges); range++)
    if (range->end == step && step->kind != OTC_TC_LITERAL) return false;
  return otc_is_call_of(gradient, OTC_MUL) && otc_uses_index(gradient->args[1], tap) &&
         !otc_uses_index(t->forward->targets[0], tap);
}

/* The index to solve a subscript for, or none. With a single index the scatter is only a slice, unless it
 * needs a guard. */
static otc_multiple unknown_of(const transposition *t, int axis) {
  otc_linear form = otc_linear_form(t->d, t->p->read->args[axis]);
  otc_multiple position = {0}, any = {0};
  int count = 0;
  for (const otc_multiple *term = form.terms.at; term != OTC_END(form.terms); term++) {
    if (!otc_indices_in(t->d, term->part).count) continue;
    expr step = NULL,
         index = term->part->kind == OTC_TC_INDEX ? term->part : otc_stepped_index(t->d, term->part, &step);
    if (!index || llabs(term->times) != 1 || !is_only_in(t->p->read, axis, index) ||
        (step && !is_dilation(t, index, step)))
      return (otc_multiple){0};
    if (!step) any = *term;
    if (!step && !position.part && otc_uses_index(t->forward->targets[0], index)) position = *term;
    count++;
  }
  return count > 1 ? position : t->is_guarded ? any : (otc_multiple){0};
}

static void require(transposition *t, expr test) {
  if (!otc_is_certain(t->d, &t->p->sum, test, true))
    t->inside = t->inside ? OTC_FORMULA(t->d, "a && b", t->inside, test) : test;
}

/* The index comes to stand for the whole subscript, and runs over the tensor's axis. */
static void solve(transposition *t, int axis, otc_multiple unknown) {
  otc_differentiator *d = t->d;
  expr index = unknown.part;
  expr rest = OTC_FORMULA(d, unknown.times > 0 ? "a - b" : "a + b", t->p->read->args[axis], index);
  expr old =
      otc_collected(d, OTC_FORMULA(d, unknown.times > 0 ? "a - b" : "b - a", index, otc_collected(d, rest)));
  otc_tc_range *range = otc_range_to_change(&t->p->sum, index);
  expr end = range->end;
  range->end = extent_of(t, axis);
  otc_replace(d, &t->solution, index, old);
  OTC_PUSH(d->arena, t->solved, index);
  require(t, OTC_FORMULA(d, "a >= 0", old));
  require(t, OTC_FORMULA(d, "a < b", old, end));
}

/* `e` where the conditions hold, and else 0. A subscript needs only those that guard it. */
static expr under_conditions(transposition *t, expr e) {
  otc_differentiator *d = t->d;
  for (const otc_condition *when = t->p->when; when; when = when->outer) {
    if (e->dtype == OTC_INDEX && !when->guards) continue;
    expr test = otc_substitute(d, &t->solution, when->test);
    if (!otc_is_certain(d, &t->p->sum, test, when->holds))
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

static expr term_of(transposition *t) {
  expr gradient = t->p->gradient, moved = otc_substitute(t->d, &t->solution, gradient),
       term = under_conditions(t, moved);
  /* A library takes zero padding only on the factor that slides. */
  if (term == moved && otc_is_call_of(gradient, OTC_MUL) && !uses_solved(t, gradient->args[1]))
    return OTC_FORMULA(t->d, "a * b", if_inside(t, moved->args[0]), moved->args[1]);
  return if_inside(t, term);
}

static expr target_of(transposition *t) {
  expr read = t->p->read, subscripts[2 * OTC_MAX_RANK] = {0};
  for (int axis = 0; axis < read->arg_count; axis++) {
    const otc_tc_range *range = otc_tc_range_of(&t->p->sum, read->args[axis]);
    otc_multiple unknown = unknown_of(t, axis);
    bool covers_axis = range && range->end == extent_of(t, axis);
    subscripts[axis] = covers_axis ? read->args[axis] : unknown.part;
    if (!covers_axis && unknown.part) solve(t, axis, unknown);
  }
  /* Where a guard fails, 0 is added to the first element. */
  for (int axis = 0; axis < read->arg_count; axis++)
    if (!subscripts[axis])
      subscripts[axis] =
          t->is_guarded ? if_inside(t, under_conditions(t, read->args[axis])) : read->args[axis];
  return otc_tc_read(t->d->tc, read->id, subscripts);
}

void otc_transpose_read(otc_differentiator *d, const otc_tc_statement *statement, expr read, expr gradient,
                        const otc_condition *when) {
  otc_pending_read p = {read, gradient, when, {OTC_TC_SUM, true, 1, .place = d->place}};
  for (int r = 0; r < statement->ranges.count; r++) OTC_PUSH(d->arena, p.sum.ranges, statement->ranges.at[r]);
  otc_remove_strides(d, statement, &p);
  transposition t = {d, statement, &p};
  for (; when; when = when->outer) t.is_guarded |= when->guards;
  p.sum.targets[0] = target_of(&t);
  p.sum.values[0] = term_of(&t);
  OTC_PUSH(d->arena, otc_notes_on(d, read->id)->parts, p.sum);
}
