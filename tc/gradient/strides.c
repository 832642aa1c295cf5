/* The gradient of a strided convolution is one with single steps, over a gradient that has zeros between its
 * elements:
 *
 *   dX(2 * h + i) +=! dY(h) * W(i)    ->    dY_spread(2 * h) = dY(h)
 *                                           dX(h + i) +=! dY_spread(h) * W(i)
 *
 * That multiplies more than the scatter does, but a library does it. */
#include "tc/gradient/differentiator.h"

#include "tc/notation.h"

static bool is_positive(const otc_tc *tc, expr step) {
  return step->kind == OTC_TC_SIZE ? tc->sizes.at[step->id].is_step
                                   : step->kind == OTC_TC_LITERAL && step->literal.i > 0;
}

static bool uses_it_otherwise(otc_differentiator *d, expr e, expr stride, expr index) {
  otc_substitution without = {0};
  otc_replace(d, &without, stride, otc_tc_int(d->tc, 0));
  return otc_uses_index(otc_substitute(d, &without, e), index);
}

/* The `step * index` by which the subscript's window slides, or NULL. */
static expr stride_in(otc_differentiator *d, const otc_pending_read *p, expr subscript, expr index,
                      expr *step) {
  otc_linear form = otc_linear_form(d, subscript);
  expr stride = NULL;
  for (const otc_multiple *term = form.terms.at; !stride && term != OTC_END(form.terms); term++)
    if (term->times == 1 && otc_stepped_index(d, term->part, step) == index) stride = term->part;
  if (!stride || !is_positive(d->tc, *step) || otc_indices_in(d, subscript).count != 2) return NULL;
  bool is_alone =
      !uses_it_otherwise(d, p->read, stride, index) && !otc_uses_index(p->gradient->args[1], index);
  for (const otc_condition *when = p->when; when; when = when->outer)
    is_alone = is_alone && !uses_it_otherwise(d, when->test, stride, index);
  return is_alone ? stride : NULL;
}

static const otc_condition *substituted(otc_differentiator *d, otc_substitution *s,
                                        const otc_condition *when) {
  if (!when) return NULL;
  otc_condition copy = {otc_substitute(d, s, when->test), when->holds, when->guards,
                        substituted(d, s, when->outer)};
  return otc_arena_copy(d->arena, &copy, sizeof copy);
}

void otc_remove_strides(otc_differentiator *d, const otc_tc_statement *forward, otc_pending_read *p) {
  if (!otc_is_call_of(p->gradient, OTC_MUL) || otc_reduces_nothing(d, forward)) return;
  expr given = p->gradient->args[0], places[2 * OTC_MAX_RANK], ends[2 * OTC_MAX_RANK];
  if (given->kind != OTC_TC_READ || !otc_is_whole(d, forward, given)) return;
  otc_substitution single_steps = {0};
  for (int k = 0; k < given->arg_count; k++) {
    expr stride = NULL, step = NULL;
    for (int axis = 0; !stride && axis < p->read->arg_count; axis++)
      stride = stride_in(d, p, p->read->args[axis], given->args[k], &step);
    places[k] = stride ? stride : given->args[k];
    ends[k] = d->tc->tensors.at[given->id].dims[k];
    if (!stride) continue;
    ends[k] = OTC_FORMULA(d, "a * b", step, ends[k]);
    otc_replace(d, &single_steps, stride, given->args[k]);
  }
  if (!single_steps.results.count) return;
  expr spread = otc_element_like(d, given, "%s_spread", given->dtype);
  for (int k = 0; k < given->arg_count; k++)
    d->tc->tensors.at[spread->id].dims[k] = otc_range_to_change(&p->sum, given->args[k])->end = ends[k];
  otc_append(d, forward, OTC_TC_ASSIGN, otc_tc_read(d->tc, spread->id, places), given);
  p->gradient = OTC_FORMULA(d, "a * b", spread, p->gradient->args[1]);
  p->read = otc_substitute(d, &single_steps, p->read);
  p->when = substituted(d, &single_steps, p->when);
}
