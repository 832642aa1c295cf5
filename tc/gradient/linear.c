/* What the sums in subscripts and conditions show without knowing any size. */
#include "tc/gradient/differentiator.h"

#include "tc/notation.h"
#include <stdlib.h>

/* A `where` name may be used twice by each of a chain of sums, so only shallow ones are taken apart. */
enum { MAX_SUM_DEPTH = 8 };

static void add_multiple(otc_differentiator *d, otc_linear *form, expr e, int64_t times, int depth) {
  bool is_sum = otc_is_call_of(e, OTC_ADD) || otc_is_call_of(e, OTC_SUB) || otc_is_call_of(e, OTC_NEG);
  if (e->kind == OTC_TC_LITERAL && e->literal.i >= INT32_MIN && e->literal.i <= INT32_MAX) {
    form->constant += times * e->literal.i;
  } else if (is_sum && depth < MAX_SUM_DEPTH) {
    if (e->arg_count == 2) add_multiple(d, form, e->args[0], times, depth + 1);
    add_multiple(d, form, e->args[e->arg_count - 1], e->id == OTC_ADD ? times : -times, depth + 1);
  } else {
    int i = 0;
    while (i < form->terms.count && form->terms.at[i].part != e) i++;
    if (i == form->terms.count) OTC_PUSH(d->arena, form->terms, {e});
    form->terms.at[i].times += times;
  }
}

otc_linear otc_linear_form(otc_differentiator *d, expr e) {
  otc_linear form = {0};
  add_multiple(d, &form, e, 1, 0);
  return form;
}

expr otc_collected(otc_differentiator *d, expr e) {
  otc_linear form = otc_linear_form(d, e);
  expr sum = NULL;
  for (int sign = 1; sign >= -1; sign -= 2) {
    if (sign < 0 && !sum) sum = otc_tc_int(d->tc, form.constant), form.constant = 0;
    for (const otc_multiple *term = form.terms.at; term != OTC_END(form.terms); term++) {
      int64_t times = sign * term->times;
      if (times <= 0) continue;
      expr part =
          times == 1 ? term->part : otc_tc_binary(d->tc, OTC_MUL, otc_tc_int(d->tc, times), term->part);
      sum = sum ? otc_tc_binary(d->tc, sign > 0 ? OTC_ADD : OTC_SUB, sum, part) : part;
    }
  }
  if (!form.constant) return sum;
  return otc_tc_binary(d->tc, form.constant > 0 ? OTC_ADD : OTC_SUB, sum,
                       otc_tc_int(d->tc, llabs(form.constant)));
}

/* Whether larger - smaller >= gap at every point. */
static bool exceeds(otc_differentiator *d, const otc_tc_statement *over, expr larger, expr smaller, int gap) {
  otc_linear form = otc_linear_form(d, otc_tc_binary(d->tc, OTC_SUB, larger, smaller)),
             least = {.constant = form.constant};
  for (const otc_multiple *term = form.terms.at; term != OTC_END(form.terms); term++) {
    const otc_tc_range *range = otc_tc_range_of(over, term->part);
    if (range && term->times > 0) continue;
    add_multiple(d, &least, range ? range->end : term->part, term->times, 0);
    if (range) least.constant -= term->times;
  }
  for (const otc_multiple *term = least.terms.at; term != OTC_END(least.terms); term++) {
    bool is_dimension = term->part->kind == OTC_TC_SIZE && !d->tc->sizes.at[term->part->id].argument;
    if (term->times < 0 || (term->times && !is_dimension)) return false;
  }
  return least.constant >= gap;
}

bool otc_is_certain(otc_differentiator *d, const otc_tc_statement *over, expr test, bool outcome) {
  if (test->kind != OTC_TC_CALL || test->depth > 2 * MAX_SUM_DEPTH) return false;
  expr a = test->args[0], b = test->args[test->arg_count - 1];
  if (test->id == OTC_NOT) return otc_is_certain(d, over, a, !outcome);
  if (test->id == (outcome ? OTC_AND : OTC_OR))
    return otc_is_certain(d, over, a, outcome) && otc_is_certain(d, over, b, outcome);
  if (a->dtype != OTC_INDEX || test->id < OTC_LT || test->id > OTC_GE) return false;
  bool is_less = (test->id == OTC_LT || test->id == OTC_LE) == outcome;
  bool is_strict = (test->id == OTC_LT || test->id == OTC_GT) == outcome;
  return exceeds(d, over, is_less ? b : a, is_less ? a : b, is_strict);
}

expr otc_stepped_index(otc_differentiator *d, expr e, expr *step) {
  for (int side = 0; side < 2 && otc_is_call_of(e, OTC_MUL); side++) {
    *step = e->args[!side];
    if (e->args[side]->kind == OTC_TC_INDEX && !otc_indices_in(d, *step).count) return e->args[side];
  }
  return NULL;
}

/* Marks the indices that follow from the value of `i + 1`, `2 * i` or `i * J + j`. */
static void recover_indices(otc_differentiator *d, const otc_tc_statement *statement, expr subscript,
                            bool *is_known) {
  otc_linear form = otc_linear_form(d, subscript);
  const otc_tc_range *inner = NULL, *outer = NULL;
  expr step = NULL;
  for (const otc_multiple *term = form.terms.at; term != OTC_END(form.terms); term++) {
    if (!term->times || !otc_indices_in(d, term->part).count) continue;
    bool is_plain = term->part->kind == OTC_TC_INDEX;
    expr index = is_plain ? term->part : otc_stepped_index(d, term->part, &step);
    if (!index || llabs(term->times) != 1 || (is_plain ? inner : outer)) return;
    *(is_plain ? &inner : &outer) = otc_tc_range_of(statement, index);
  }
  if (outer &&
      (inner ? inner->end != step || inner == outer : step->kind != OTC_TC_LITERAL || !step->literal.i))
    return;
  if (inner) is_known[inner - statement->ranges.at] = true;
  if (outer) is_known[outer - statement->ranges.at] = true;
}

bool otc_is_one_to_one(otc_differentiator *d, const otc_tc_statement *statement) {
  bool *is_known = OTC_NEW(d->arena, bool, statement->ranges.count);
  for (int axis = 0; axis < statement->targets[0]->arg_count; axis++)
    recover_indices(d, statement, statement->targets[0]->args[axis], is_known);
  for (int r = 0; r < statement->ranges.count; r++)
    if (!is_known[r]) return false;
  return true;
}
