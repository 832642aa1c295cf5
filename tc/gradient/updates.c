/* How the gradient of a statement's target is shared among the terms that made it. */
#include "tc/gradient/differentiator.h"

#include "tc/notation.h"

/* Another result of the same terms, in a temporary that is like the target. */
static expr beside(otc_differentiator *d, const otc_tc_statement *s, const char *format, otc_tc_update update,
                   expr value) {
  return otc_append(d, s, update, otc_element_like(d, s->targets[0], format, otc_compute_type(value->dtype)),
                    value);
}

/* For each term, the sum of `e` over the elements that the term goes into. In a scan those are all from its
 * own on. */
static expr over_results(otc_differentiator *d, const otc_tc_statement *s, expr e) {
  if (!s->scan) return e;
  otc_substitution mirror = {0};
  otc_replace(d, &mirror, s->scan, OTC_FORMULA(d, "a - 1 - b", otc_tc_range_of(s, s->scan)->end, s->scan));
  expr sum = otc_element_like(d, s->targets[0], "d%s_onward", otc_compute_type(e->dtype));
  otc_append(d, s, OTC_TC_SUM, otc_substitute(d, &mirror, sum), otc_substitute(d, &mirror, e));
  return sum;
}

/* Of the points that assign to one element, only the last counts. Assigning their numbers finds it. */
static void differentiate_scatter(otc_differentiator *d, const otc_tc_statement *s, expr value,
                                  expr gradient) {
  expr number = NULL;
  for (const otc_tc_range *range = s->ranges.at; range != OTC_END(s->ranges); range++) {
    expr index = otc_tc_index_ref(d->tc, range->index);
    number = number ? OTC_FORMULA(d, "a * b + c", number, range->end, index) : index;
  }
  number = otc_tc_cast(d->tc, OTC_I64, number);
  otc_condition is_last = {OTC_FORMULA(d, "a == b", beside(d, s, "%s_last", OTC_TC_ASSIGN, number), number),
                           true};
  otc_apply_chain_rule(d, s, value, gradient, &is_last);
}

/* A factor's gradient has the product of the others. That is a quotient unless the factor is 0, so zeros are
 * counted and kept out of the product. Their sum is 0 too, and is there for the second derivative. */
static void differentiate_product(otc_differentiator *d, const otc_tc_statement *s, expr value,
                                  expr gradient) {
  expr zeros = beside(d, s, "%s_zeros", OTC_TC_SUM, OTC_FORMULA(d, "int64(a == 0)", value));
  expr zero = beside(d, s, "%s_zero", OTC_TC_SUM, OTC_FORMULA(d, "a == 0 ? a : 0", value));
  expr rest = OTC_FORMULA(d, "a * b", gradient,
                          beside(d, s, "%s_rest", OTC_TC_PRODUCT, OTC_FORMULA(d, "a == 0 ? 1 : a", value)));
  expr all = over_results(d, s, OTC_FORMULA(d, "a == 0 ? b : a == 1 ? b * c : 0", zeros, rest, zero));
  expr others = over_results(d, s, OTC_FORMULA(d, "a == 1 ? b : a == 2 ? b * c : 0", zeros, rest, zero));
  expr own = over_results(d, s, OTC_FORMULA(d, "a == 2 ? b : 0", zeros, rest));
  otc_apply_chain_rule(d, s, value, OTC_FORMULA(d, "a == 0 ? c - a * d : b / a", value, all, others, own),
                       NULL);
}

/* The terms that are the extreme share the gradient equally. A NaN is always one of them. */
static void differentiate_extreme(otc_differentiator *d, const otc_tc_statement *s, expr value,
                                  expr gradient) {
  expr best = s->targets[0];
  /* An output comes from other kernels, whose terms may differ from these in the last bit. */
  if (d->tc->tensors.at[best->id].role == OTC_TC_OUTPUT || otc_is_half(best->dtype))
    best = beside(d, s, "%s_again", s->update, value);
  otc_condition wins = {OTC_FORMULA(d, "a == b || isnan(a)", value, best), true};
  if (s->width == 2) wins.test = OTC_FORMULA(d, "a && b == c", wins.test, s->values[1], s->targets[1]);
  expr ties = beside(d, s, "%s_ties", OTC_TC_SUM, otc_converted(d, wins.test, value->dtype));
  otc_apply_chain_rule(d, s, value, OTC_FORMULA(d, "a / b", gradient, ties), &wins);
}

/* Each result of the scan is a copy of one term: the first that is its extreme. */
static void differentiate_running_extreme(otc_differentiator *d, const otc_tc_statement *s, expr gradient) {
  otc_tc_statement search = *s;
  search.update = s->update == OTC_TC_MIN ? OTC_TC_ARGMIN : OTC_TC_ARGMAX;
  search.width = 2;
  search.targets[0] = otc_element_like(d, s->targets[0], "%s_again", s->targets[0]->dtype);
  search.targets[1] = otc_element_like(d, s->targets[0], "%s_from", OTC_I64);
  search.values[1] = otc_tc_cast(d->tc, OTC_I64, s->scan);
  OTC_PUSH(d->arena, d->statements, search);
  otc_substitution winner = {0};
  otc_replace(d, &winner, s->scan,
              otc_tc_checked(d->tc, search.targets[1], otc_tc_range_of(s, s->scan)->end));
  otc_apply_chain_rule(d, s, otc_substitute(d, &winner, s->values[0]), gradient, NULL);
}

void otc_differentiate_statement(otc_differentiator *d, const otc_tc_statement *s, expr gradient) {
  expr value = otc_converted(d, s->values[0], s->targets[0]->dtype);
  if (s->update == OTC_TC_SUM || (!s->scan && otc_is_one_to_one(d, s)))
    otc_apply_chain_rule(d, s, value, over_results(d, s, gradient), NULL);
  else if (s->update == OTC_TC_ASSIGN)
    differentiate_scatter(d, s, value, gradient);
  else if (s->update == OTC_TC_PRODUCT)
    differentiate_product(d, s, value, gradient);
  else if (s->scan)
    differentiate_running_extreme(d, s, gradient);
  else
    differentiate_extreme(d, s, value, gradient);
}
