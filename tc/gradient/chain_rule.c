/* Takes a gradient from the value of a statement down to its reads.
 *
 * The side that `? :`, `select`, `min` or `max` does not choose gets no gradient at all, which is not the
 * same as a gradient of 0: in `x > 0 ? sqrt(x) : 0` that 0 would be divided by sqrt(0). So each side is
 * walked on its own, and its condition goes around what reaches the reads. */
#include "tc/gradient/differentiator.h"

#include "tc/derived.h"
#include <string.h>

bool otc_varies(otc_differentiator *d, expr e) {
  const bool *known = otc_table_get(&d->varies, e->digest);
  if (known) return *known;
  bool varies = e->kind == OTC_TC_READ && otc_notes_on(d, e->id)->varies;
  bool is_detached = e->kind == OTC_TC_CALL && e->id >= OTC_FN_COUNT &&
                     !strcmp(otc_tc_derived_functions[e->id - OTC_FN_COUNT].name, "detach");
  for (int i = 0; i < e->arg_count && e->kind != OTC_TC_READ && !is_detached; i++)
    varies |= otc_varies(d, e->args[i]);
  otc_table_put(&d->varies, d->arena, e->digest, otc_arena_copy(d->arena, &varies, sizeof varies));
  return varies;
}

typedef struct {
  otc_differentiator *d;
  const otc_tc_statement *statement;
  const otc_condition *when;
  otc_tc_exprs order;  /* each expression after its operands */
  otc_table gradients; /* of those, as pointers to an expr that starts as NULL */
} walk;

static bool is_choice(expr e) { return e->kind == OTC_TC_IF || otc_is_call_of(e, OTC_SELECT); }
static bool is_extreme(expr e) { return otc_is_call_of(e, OTC_MIN) || otc_is_call_of(e, OTC_MAX); }

static void list(walk *w, expr e) {
  if (!otc_is_float(e->dtype) || otc_table_get(&w->gradients, e->digest) || !otc_varies(w->d, e)) return;
  otc_table_put(&w->gradients, w->d->arena, e->digest, OTC_NEW(w->d->arena, expr, 1));
  for (int i = 0; i < e->arg_count && !is_choice(e) && !is_extreme(e); i++) list(w, e->args[i]);
  OTC_PUSH(w->d->arena, w->order, e);
}

static void add(walk *w, expr e, expr gradient) {
  expr *sum = otc_table_get(&w->gradients, e->digest);
  if (sum && gradient) *sum = otc_sum_of(w->d, *sum, otc_converted(w->d, gradient, e->dtype));
}

/* The target, if that holds the value of `e`, so that it is not computed again. A sample cannot be. */
static expr result_of(const walk *w, expr e) {
  const otc_tc_statement *s = w->statement;
  expr target = s->targets[0];
  bool is_exact =
      target->dtype == e->dtype || (e->kind == OTC_TC_DRAW && otc_compute_type(target->dtype) == e->dtype);
  return s->update == OTC_TC_ASSIGN && s->values[0] == e && is_exact && otc_is_whole(w->d, s, target) ? target
                                                                                                      : e;
}

static void descend(walk *w, expr e, expr gradient, expr test, bool holds, bool guards) {
  otc_apply_chain_rule(w->d, w->statement, e, gradient, &(otc_condition){test, holds, guards, w->when});
}

/* Equal operands get half each. A tie with a number gives nothing, as ReLU does at 0. */
static void through_extreme(walk *w, expr e, expr gradient) {
  otc_differentiator *d = w->d;
  bool is_max = e->id == OTC_MAX;
  for (int side = 0; side < 2; side++) {
    expr own = e->args[side], other = e->args[!side];
    if (other->kind == OTC_TC_LITERAL)
      descend(w, own, gradient, OTC_FORMULA(d, is_max ? "a <= b" : "a >= b", result_of(w, e), other), false,
              false);
    else
      descend(w, own, OTC_FORMULA(d, "a == b ? 0.5 * c : c", own, other, gradient),
              OTC_FORMULA(d, is_max ? "a < b" : "a > b", own, other), false, false);
  }
}

static void pass_on(walk *w, expr e, expr gradient) {
  if (e->kind == OTC_TC_READ) {
    otc_transpose_read(w->d, w->statement, e, gradient, w->when);
  } else if (e->kind == OTC_TC_CAST) {
    add(w, e->args[0], gradient);
  } else if (is_choice(e)) {
    for (int side = 1; side <= 2; side++)
      descend(w, e->args[side], gradient, e->args[0], side == 1, e->kind == OTC_TC_IF);
  } else if (is_extreme(e)) {
    through_extreme(w, e, gradient);
  } else {
    for (int i = 0; i < e->arg_count; i++)
      if (otc_varies(w->d, e->args[i]))
        add(w, e->args[i], otc_operand_gradient(w->d, e, i, result_of(w, e), gradient));
  }
}

void otc_apply_chain_rule(otc_differentiator *d, const otc_tc_statement *statement, expr e, expr gradient,
                          const otc_condition *when) {
  walk w = {d, statement, when};
  list(&w, e);
  add(&w, e, gradient);
  for (int i = w.order.count - 1; i >= 0 && !d->failure; i--) {
    expr sum = *(expr *)otc_table_get(&w.gradients, w.order.at[i]->digest);
    if (++d->visits > OTC_TC_MAX_OPERATIONS || d->tc->expr_count > 4 * OTC_TC_MAX_OPERATIONS)
      otc_cannot_differentiate(
          d, "its gradient is too large; store values that several conditions share in temporaries");
    else if (sum)
      pass_on(&w, w.order.at[i], sum);
  }
}
