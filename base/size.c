/* Arithmetic on symbolic sizes.
 *
 * A size has one normal form, so (n + 1) * 4 and 4 * n + 4 are the same handle. That is how a reshape of
 * [n + 1, 4] to [4n + 4] is known to be valid without a guard. */
#include "base/size_expr.h"

#include "base/tensor.h"
#include <assert.h>
#include <string.h>

int64_t otc_floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }

static otc_sizes *owner_of(otc_size a, otc_size b) { return otc_expr_of(otc_is_symbolic(a) ? a : b)->owner; }

/* What does not fit becomes 1, which keeps all later work finite, and the owner then discards that work. */
static int64_t fitted(otc_sizes *sizes, __int128 number) {
  if (number >= -OTC_LARGEST_SIZE && number <= OTC_LARGEST_SIZE) return (int64_t)number;
  sizes->has_overflowed = true;
  return 1;
}

/* ---- The normal form ---- */

/* Positive if `a` comes first. */
static int compare(const otc_monomial *a, const otc_monomial *b) {
  for (int i = 0; i < a->degree && i < b->degree; i++)
    if (a->atoms[i] != b->atoms[i]) return a->atoms[i]->id - b->atoms[i]->id;
  return a->degree - b->degree;
}

static void add_monomial(otc_sizes *sizes, otc_polynomial *p, otc_monomial m) {
  int at = 0, order = 1;
  while (at < p->count && (order = compare(&p->at[at], &m)) > 0) at++;
  if (at < p->count && !order) {
    p->at[at].coefficient = fitted(sizes, (__int128)p->at[at].coefficient + m.coefficient);
    if (!p->at[at].coefficient) memmove(&p->at[at], &p->at[at + 1], (size_t)(--p->count - at) * sizeof m);
  } else if (p->count == OTC_MAX_MONOMIALS) {
    sizes->has_overflowed = true;
  } else if (m.coefficient) {
    memmove(&p->at[at + 1], &p->at[at], (size_t)(p->count++ - at) * sizeof m);
    p->at[at] = m;
  }
}

static otc_monomial times(otc_sizes *sizes, const otc_monomial *a, const otc_monomial *b) {
  otc_monomial m = {fitted(sizes, (__int128)a->coefficient * b->coefficient)};
  sizes->has_overflowed |= a->degree + b->degree > OTC_MAX_DEGREE;
  for (int i = 0, k = 0; (i < a->degree || k < b->degree) && m.degree < OTC_MAX_DEGREE;)
    m.atoms[m.degree++] = k == b->degree || (i < a->degree && a->atoms[i]->id >= b->atoms[k]->id)
                              ? a->atoms[i++]
                              : b->atoms[k++];
  return m;
}

/* p += factor * size. */
static void add_multiple(otc_sizes *sizes, otc_polynomial *p, const otc_monomial *factor, otc_size size) {
  const otc_size_expr *expr = otc_is_symbolic(size) ? otc_expr_of(size) : NULL;
  if (!expr) add_monomial(sizes, p, times(sizes, factor, &(otc_monomial){size}));
  for (int i = 0; expr && i < expr->count; i++)
    add_monomial(sizes, p, times(sizes, factor, &expr->monomials[i]));
}

static void start(otc_sizes *sizes, otc_polynomial *p, otc_size size) {
  p->count = 0;
  add_multiple(sizes, p, &(otc_monomial){1}, size);
}

static otc_size_expr *new_expr(otc_sizes *sizes, otc_digest key, int count) {
  otc_size_expr *expr = OTC_NEW(&sizes->arena, otc_size_expr, 1);
  *expr = (otc_size_expr){sizes,           sizes->expression_count++,
                          count,           OTC_NEW(&sizes->arena, otc_monomial, count),
                          .symbol = -1,    .guard = -1,
                          .valuation = -1, .facts = -1};
  otc_table_put(&sizes->interned, &sizes->arena, key, expr);
  return expr;
}

static otc_size intern(otc_sizes *sizes, const otc_polynomial *p) {
  if (!p->count || !p->at[0].degree) return p->count ? p->at[0].coefficient : 0;
  if (p->count == 1 && p->at[0].degree == 1 && p->at[0].coefficient == 1)
    return otc_handle_of(p->at[0].atoms[0]);
  int64_t words[OTC_MAX_MONOMIALS * (OTC_MAX_DEGREE + 2)], *word = words;
  for (const otc_monomial *m = p->at; m < p->at + p->count; m++) {
    *word++ = m->coefficient;
    *word++ = m->degree;
    for (int i = 0; i < m->degree; i++) *word++ = m->atoms[i]->id;
  }
  otc_digest key = otc_digest_of(words, (size_t)(word - words) * sizeof *word);
  otc_size_expr *expr = otc_table_get(&sizes->interned, key);
  if (expr) return otc_handle_of(expr);
  expr = new_expr(sizes, key, p->count);
  memcpy(expr->monomials, p->at, (size_t)p->count * sizeof *p->at);
  return otc_handle_of(expr);
}

otc_size otc_new_atom(otc_sizes *sizes, int symbol, otc_size dividend, otc_size divisor) {
  int64_t words[] = {0, symbol, dividend, divisor}; /* no polynomial starts with 0 */
  otc_digest key = otc_digest_of(words, sizeof words);
  otc_size_expr *atom = otc_table_get(&sizes->interned, key);
  if (atom) return otc_handle_of(atom);
  atom = new_expr(sizes, key, 1);
  atom->monomials[0] = (otc_monomial){1, 1, {atom}};
  atom->symbol = symbol;
  atom->dividend = dividend;
  atom->divisor = divisor;
  return otc_handle_of(atom);
}

/* ---- Sums and products ---- */

otc_size otc_symbolic_sum(otc_size a, int64_t factor, otc_size b) {
  if (!b) return a;
  otc_sizes *sizes = owner_of(a, b);
  otc_polynomial p;
  start(sizes, &p, a);
  add_multiple(sizes, &p, &(otc_monomial){factor}, b);
  return intern(sizes, &p);
}

otc_size otc_symbolic_product(otc_size a, otc_size b) {
  if (!otc_is_symbolic(a)) return otc_symbolic_product(b, a);
  if (b == 1 || !b) return b ? a : 0;
  const otc_size_expr *expr = otc_expr_of(a);
  otc_polynomial p;
  p.count = 0;
  for (int i = 0; i < expr->count; i++) add_multiple(expr->owner, &p, &expr->monomials[i], b);
  return intern(expr->owner, &p);
}

int64_t otc_size_multiple(otc_size size) {
  if (!otc_is_symbolic(size)) return otc_gcd(size, 0);
  const otc_size_expr *expr = otc_expr_of(size);
  int64_t multiple = 0;
  for (int i = 0; i < expr->count; i++) multiple = otc_gcd(multiple, expr->monomials[i].coefficient);
  return multiple;
}

otc_affine_size otc_split_affine(otc_size size) {
  otc_sizes *sizes = otc_expr_of(size)->owner;
  otc_polynomial p;
  start(sizes, &p, size);
  assert(p.count > 0); /* a symbolic size has a term */
  otc_affine_size split = {.offset = p.at[p.count - 1].degree ? 0 : p.at[--p.count].coefficient};
  for (int i = 0; i < p.count; i++) split.factor = otc_gcd(split.factor, p.at[i].coefficient);
  if (p.at[0].coefficient < 0) split.factor = -split.factor;
  for (int i = 0; split.factor && i < p.count; i++) p.at[i].coefficient /= split.factor;
  split.base = otc_expr_of(intern(sizes, &p));
  return split;
}

/* ---- Division ---- */

static bool divide_monomials(const otc_monomial *m, const otc_monomial *divisor, otc_monomial *quotient) {
  if (m->coefficient % divisor->coefficient) return false;
  *quotient = (otc_monomial){m->coefficient / divisor->coefficient};
  int matched = 0;
  for (int i = 0; i < m->degree; i++) {
    if (matched < divisor->degree && m->atoms[i] == divisor->atoms[matched])
      matched++;
    else
      quotient->atoms[quotient->degree++] = m->atoms[i];
  }
  return matched == divisor->degree;
}

/* Long division, so that a = quotient * b + remainder. */
static otc_size divide(otc_size a, otc_size b, otc_size *remainder) {
  otc_sizes *sizes = owner_of(a, b);
  otc_monomial lead = otc_is_symbolic(b) ? otc_expr_of(b)->monomials[0] : (otc_monomial){b}, step;
  otc_polynomial rest, quotient;
  start(sizes, &rest, a);
  quotient.count = 0;
  for (int i = 0; i < rest.count && !sizes->has_overflowed;) {
    if (!divide_monomials(&rest.at[i], &lead, &step)) {
      i++;
      continue;
    }
    add_monomial(sizes, &quotient, step);
    step.coefficient = -step.coefficient;
    add_multiple(sizes, &rest, &step, b);
  }
  *remainder = intern(sizes, &rest);
  return intern(sizes, &quotient);
}

bool otc_symbolic_divides(otc_size divisor, otc_size size, otc_size *quotient) {
  otc_size remainder, whole = divide(size, divisor, &remainder);
  if (quotient && !remainder) *quotient = whole;
  return !remainder;
}

otc_size otc_size_gcd(otc_size a, otc_size b) {
  int64_t of_a = otc_size_multiple(a), of_b = otc_size_multiple(b), number = otc_gcd(of_a, of_b);
  if (!otc_is_symbolic(a) || !otc_is_symbolic(b)) return number;
  otc_size_divides(of_a, a, &a);
  otc_size_divides(of_b, b, &b);
  return otc_size_mul(number, otc_size_divides(a, b, NULL) ? a : otc_size_divides(b, a, NULL) ? b : 1);
}

/* Of a dividend in which no monomial is a multiple of the divisor. Equal quotients should be written alike,
 * so (2n - 1) / 4 is (n + 1) / 2 - 1, and (n / 2 + 1) / 3 is (n + 2) / 6. */
static otc_size reduced_quotient(otc_size dividend, int64_t divisor) {
  otc_sizes *sizes = otc_expr_of(dividend)->owner;
  otc_affine_size split = otc_split_affine(dividend);
  otc_size base = otc_handle_of(split.base);
  int64_t common = otc_gcd(split.factor, divisor), carried = otc_floor_div(split.offset, divisor);
  if (carried) return otc_size_add(otc_size_div(otc_size_sub(dividend, carried * divisor), divisor), carried);
  if (common > 1)
    return otc_size_div(otc_size_add(otc_size_mul(base, split.factor / common), split.offset / common),
                        divisor / common);
  int64_t inner = split.base->divisor;
  if (split.factor == 1 && inner && !otc_is_symbolic(inner))
    return otc_size_div(otc_size_add(split.base->dividend, fitted(sizes, (__int128)split.offset * inner)),
                        fitted(sizes, (__int128)inner * divisor));
  return otc_new_atom(sizes, -1, dividend, divisor);
}

otc_size otc_size_div(otc_size a, otc_size b) {
  if (otc_are_numbers(a, b)) return otc_floor_div(a, b);
  otc_size rest, whole = divide(a, b, &rest);
  if (otc_are_numbers(rest, b)) return otc_size_add(whole, otc_floor_div(rest, b));
  if (otc_proven_at_most(0, rest) && otc_proven_below(rest, b)) return whole;
  if (otc_proven_below(rest, 0) && otc_proven_at_most(otc_size_sub(0, b), rest))
    return otc_size_sub(whole, 1);
  return otc_size_add(whole, otc_is_symbolic(b) ? otc_new_atom(owner_of(a, b), -1, rest, b)
                                                : reduced_quotient(rest, b));
}

otc_size otc_size_mod(otc_size a, otc_size b) { return otc_size_sub(a, otc_size_mul(otc_size_div(a, b), b)); }

otc_size otc_size_ceil_div(otc_size a, otc_size b) {
  return otc_size_div(otc_size_add(a, otc_size_sub(b, 1)), b);
}

/* ---- Substitution ---- */

static otc_size resolved_atom(otc_size_expr *atom) {
  if (atom->divisor) return otc_size_div(otc_size_resolved(atom->dividend), otc_size_resolved(atom->divisor));
  otc_size definition = atom->owner->symbols.at[atom->symbol].definition;
  return definition == otc_handle_of(atom) ? definition : otc_size_resolved(definition);
}

otc_size otc_size_resolved(otc_size size) {
  if (!otc_is_symbolic(size)) return size;
  const otc_size_expr *expr = otc_expr_of(size);
  otc_size sum = 0;
  for (const otc_monomial *m = expr->monomials; m < expr->monomials + expr->count; m++) {
    otc_size product = m->coefficient;
    for (int i = 0; i < m->degree; i++) product = otc_size_mul(product, resolved_atom(m->atoms[i]));
    sum = otc_size_add(sum, product);
  }
  return sum;
}
