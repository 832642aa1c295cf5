/* Adds up the parts of a tensor's gradient, with the algebra that one would do by hand. For Y = W / T(m),
 * where T is the sum of W = exp(X) over n, the chain rule alone would compute W and T again:
 *
 *   dT +=! -dY * Y / T      A factor that is not summed over waits:   dT = -S / T, with S +=! dY * Y
 *   dW = dY / T + dT        A divisor of all parts waits too:         dW = (dY - S) / T
 *   dX = dW * W             An output stands in for its own quotient: dX = (dY - S) * Y
 */
#include "tc/gradient/differentiator.h"

#include "tc/notation.h"

enum { MAX_PRODUCT_DEPTH = 8, MAX_SEPARATE_SUMS = 3 };

typedef struct {
  expr value; /* NULL once it is taken out */
  bool divides;
} factor;

typedef struct {
  OTC_LIST(factor) factors;
  bool is_negative;
} product;

static void factorise(otc_differentiator *d, expr e, int depth, product *p) {
  bool is_negation = otc_is_call_of(e, OTC_NEG);
  if (depth == MAX_PRODUCT_DEPTH ||
      !(is_negation || otc_is_call_of(e, OTC_MUL) || otc_is_call_of(e, OTC_DIV))) {
    OTC_PUSH(d->arena, p->factors, {e});
    return;
  }
  p->is_negative ^= is_negation;
  factorise(d, e->args[0], depth + 1, p);
  if (e->id == OTC_MUL) factorise(d, e->args[1], depth + 1, p);
  if (e->id == OTC_DIV) OTC_PUSH(d->arena, p->factors, {e->args[1], true});
}

static product product_of(otc_differentiator *d, expr e) {
  product p = {0};
  factorise(d, e, 0, &p);
  return p;
}

/* `like` gives the type. */
static expr multiplied(otc_differentiator *d, const product *p, expr like) {
  expr one = otc_number_like(d, like, 1), result = one;
  for (const factor *f = p->factors.at; f != OTC_END(p->factors); f++)
    if (f->value)
      result = result == one && !f->divides
                   ? f->value
                   : otc_tc_binary(d->tc, f->divides ? OTC_DIV : OTC_MUL, result, f->value);
  return p->is_negative ? OTC_FORMULA(d, "-a", result) : result;
}

static factor *find(const product *p, expr value, bool divides) {
  for (factor *f = p->factors.at; f != OTC_END(p->factors); f++)
    if (f->value == value && f->divides == divides) return f;
  return NULL;
}

expr otc_sum_of(otc_differentiator *d, expr a, expr b) {
  if (!a) return b;
  if (a == b) return OTC_FORMULA(d, "2 * a", a);
  return otc_is_call_of(b, OTC_NEG) ? OTC_FORMULA(d, "a - b", a, b->args[0]) : OTC_FORMULA(d, "a + b", a, b);
}

static expr with_outputs(otc_differentiator *d, const otc_tc_statement *part) {
  expr value = part->values[0];
  for (const otc_tc_statement *s = d->quotients.at; s != OTC_END(d->quotients); s++) {
    product p = product_of(d, value);
    factor *above = find(&p, s->values[0]->args[0], false), *below = find(&p, s->values[0]->args[1], true);
    if (!above || !below || !otc_is_whole(d, part, s->targets[0])) continue;
    above->value = s->targets[0];
    below->value = NULL;
    value = multiplied(d, &p, value);
  }
  return value;
}

static bool is_summed(otc_differentiator *d, const otc_tc_statement *part, expr e) {
  otc_tc_exprs indices = otc_indices_in(d, e);
  for (int i = 0; i < indices.count; i++)
    if (!otc_uses_index(part->targets[0], indices.at[i])) return true;
  return false;
}

/* Moves the sign and the factors that are not summed over from `term` to `after`. */
static expr without_constants(otc_differentiator *d, const otc_tc_statement *part, expr term,
                              product *after) {
  product p = product_of(d, term);
  int count = after->factors.count;
  for (factor *f = p.factors.at; f != OTC_END(p.factors); f++) {
    if (is_summed(d, part, f->value)) continue;
    OTC_PUSH(d->arena, after->factors, *f);
    f->value = NULL;
  }
  if (after->factors.count == count) return term;
  after->is_negative = p.is_negative;
  p.is_negative = false;
  return multiplied(d, &p, term);
}

/* The sum of `term` over the ranges of a part whose target is whole. */
static expr reduced(otc_differentiator *d, const otc_tc_statement *part, expr term) {
  expr sum = otc_element_like(d, part->targets[0], "d%s_sum", otc_compute_type(term->dtype));
  product after = {0};
  OTC_PUSH(d->arena, after.factors, {sum});
  otc_append(d, part, OTC_TC_SUM, sum, without_constants(d, part, term, &after));
  return multiplied(d, &after, sum);
}

/* The sum of `a(n) * S + b(n)` has to wait for S, but those of a and b do not. So a stored gradient is summed
 * term by term if that frees each of a factor. In a norm, this saves a pass over the data. Else NULL. */
static expr reduced_by_terms(otc_differentiator *d, const otc_tc_statement *part, expr term) {
  product after = {0}, p = product_of(d, without_constants(d, part, term, &after));
  expr read = p.factors.at[0].value, sum = NULL;
  if (p.factors.count > 1 || read->kind != OTC_TC_READ) return NULL;
  const otc_tensor_notes *stored = otc_notes_on(d, read->id);
  if (stored->terms.count < 2 || stored->terms.count > MAX_SEPARATE_SUMS) return NULL;
  expr terms[MAX_SEPARATE_SUMS];
  for (int i = 0; i < stored->terms.count; i++) {
    terms[i] = otc_moved(d, stored->terms.at[i], stored->element, read);
    if (without_constants(d, part, terms[i], &(product){0}) == terms[i]) return NULL;
  }
  for (int i = 0; i < stored->terms.count; i++) sum = otc_sum_of(d, sum, reduced(d, part, terms[i]));
  product result = {.is_negative = after.is_negative != p.is_negative};
  OTC_PUSH(d->arena, result.factors, {sum});
  for (int i = 0; i < after.factors.count; i++) OTC_PUSH(d->arena, result.factors, after.factors.at[i]);
  return multiplied(d, &result, sum);
}

/* The part's value at `element`, after whatever sum or scatter that takes. */
static expr value_of(otc_differentiator *d, const otc_tc_statement *part, expr element) {
  expr target = part->targets[0], value = with_outputs(d, part);
  d->place = part->place;
  if (!otc_is_whole(d, part, target)) {
    expr sum = otc_element_like(d, target, "d%s_sum", otc_compute_type(target->dtype));
    return otc_tc_read(d->tc, otc_append(d, part, OTC_TC_SUM, sum, value)->id, element->args);
  }
  if (!otc_reduces_nothing(d, part)) {
    expr by_terms = reduced_by_terms(d, part, value);
    value = by_terms ? by_terms : reduced(d, part, value);
  }
  return otc_moved(d, value, target, element);
}

/* Takes a stored value that divides them all out of the terms, and returns it; or NULL. */
static expr common_divisor(otc_differentiator *d, expr *terms, int count) {
  product *products = OTC_NEW(d->arena, product, count);
  for (int i = 0; i < count; i++) products[i] = product_of(d, terms[i]);
  for (int k = 0; k < products[0].factors.count; k++) {
    expr divisor = products[0].factors.at[k].value;
    bool is_common = divisor->kind == OTC_TC_READ;
    for (int i = 0; i < count; i++) is_common = is_common && find(&products[i], divisor, true);
    if (!is_common) continue;
    for (int i = 0; i < count; i++) {
      find(&products[i], divisor, true)->value = NULL;
      terms[i] = multiplied(d, &products[i], terms[i]);
    }
    return divisor;
  }
  return NULL;
}

static otc_tc_exprs terms_at(otc_differentiator *d, expr element) {
  otc_statements parts = otc_notes_on(d, element->id)->parts;
  otc_tc_exprs terms = {0};
  for (int i = 0; i < parts.count; i++) OTC_PUSH(d->arena, terms, value_of(d, &parts.at[i], element));
  return terms;
}

static expr total(otc_differentiator *d, otc_tc_exprs terms, expr like) {
  expr sum = NULL;
  for (int i = 0; i < terms.count; i++) sum = otc_sum_of(d, sum, terms.at[i]);
  return sum ? sum : otc_number_like(d, like, 0);
}

/* A value that is just the sum which was appended last, after `first`, is made in the target instead. */
static void store(otc_differentiator *d, const otc_tc_statement *whole, expr target, expr value, int first) {
  otc_tc_statement *last = d->statements.count > first ? &d->statements.at[d->statements.count - 1] : NULL;
  if (last && value->kind == OTC_TC_READ && value->id == last->targets[0]->id)
    last->targets[0] = otc_tc_read(d->tc, target->id, last->targets[0]->args);
  else
    otc_append(d, whole, OTC_TC_ASSIGN, target, value);
}

expr otc_gradient_at(otc_differentiator *d, expr element, bool may_divide) {
  if (!otc_notes_on(d, element->id)->parts.count) return NULL;
  otc_tc_statement whole = otc_over_whole(d, element);
  int first = d->statements.count;
  otc_tc_exprs terms = terms_at(d, whole.targets[0]);
  expr divisor = may_divide ? common_divisor(d, terms.at, terms.count) : NULL,
       value = total(d, terms, element);
  if (value->kind != OTC_TC_READ || d->statements.count > first) {
    expr stored = otc_element_like(d, whole.targets[0], divisor ? "d%s_scaled" : "d%s",
                                   otc_compute_type(element->dtype));
    store(d, &whole, stored, value, first);
    otc_notes_on(d, stored->id)->terms = terms;
    value = otc_notes_on(d, stored->id)->element = stored;
  }
  return otc_moved(d, divisor ? OTC_FORMULA(d, "a / b", value, divisor) : value, whole.targets[0], element);
}

void otc_store_gradient(otc_differentiator *d, int tensor, int gradient) {
  otc_statements parts = otc_notes_on(d, tensor)->parts;
  otc_tc_statement whole =
      otc_over_whole(d, parts.count ? parts.at[0].targets[0] : otc_first_element(d, tensor));
  int first = d->statements.count;
  expr target = otc_tc_read(d->tc, gradient, whole.targets[0]->args);
  store(d, &whole, target, total(d, terms_at(d, whole.targets[0]), target), first);
}
