#include "tc/ranges.h"

#include "tc/notation.h"

typedef const otc_tc_expr *expr;

/* Both ends belong to it. They are NULL where no bound is known. */
typedef struct {
  expr low, high;
} interval;

typedef struct {
  bool tested;     /* it uses an index that a condition compares */
  bool open;       /* it uses an index whose range is not known yet */
  interval values; /* over the known ranges */
} facts;

/* One pass over the reads: the ranges that it finds serve only the next, so their order does not matter. */
typedef struct {
  otc_tc *tc;
  const otc_tc_statement *statement;
  const bool *shaped;
  otc_arena arena;
  otc_table known, visited;
  otc_tc_range *found; /* parallel to the statement's */
  otc_table tested;    /* the indices that some condition compares */
  bool last_resort;    /* subscripts that a condition may guard count too */
} pass;

static bool is_literal(expr e, int64_t value) { return e->kind == OTC_TC_LITERAL && e->literal.i == value; }

/* Folds enough that the usual bounds come out as one would write them. */
static expr fold(otc_tc *tc, otc_fn fn, expr a, expr b) {
  if (!a || !b) return NULL;
  bool sum = fn == OTC_ADD || fn == OTC_SUB, extreme = fn == OTC_MIN || fn == OTC_MAX;
  if (a->kind == OTC_TC_LITERAL && b->kind == OTC_TC_LITERAL)
    return otc_tc_int(tc, otc_fn_apply(fn, OTC_INDEX, (otc_scalar[]){a->literal, b->literal}).i);
  if (extreme ? otc_digest_equal(a->digest, b->digest) : is_literal(b, !sum)) return a;
  if (is_literal(a, 0) && !extreme && fn != OTC_SUB) return sum ? b : a;
  if (sum && b->kind == OTC_TC_LITERAL && a->kind == OTC_TC_CALL && (a->id == OTC_ADD || a->id == OTC_SUB) &&
      a->args[1]->kind == OTC_TC_LITERAL) {
    expr zero = otc_tc_int(tc, 0), offset = fold(tc, fn, fold(tc, (otc_fn)a->id, zero, a->args[1]), b);
    if (offset->literal.i < 0) return otc_tc_binary(tc, OTC_SUB, a->args[0], fold(tc, OTC_SUB, zero, offset));
    return offset->literal.i ? otc_tc_binary(tc, OTC_ADD, a->args[0], offset) : a->args[0];
  }
  return otc_tc_binary(tc, fn, a, b);
}

static interval fold_ends(otc_tc *tc, otc_fn fn, interval a, expr low, expr high) {
  return (interval){fold(tc, fn, a.low, low), fold(tc, fn, a.high, high)};
}

/* Whether multiplying or dividing by it keeps the order of values. */
static bool is_scale(expr e) {
  if (e->kind == OTC_TC_CALL && e->id == OTC_MUL)
    return !e->args[1]->arg_count && is_scale(e->args[0]) && is_scale(e->args[1]);
  return e->kind == OTC_TC_SIZE || (e->kind == OTC_TC_LITERAL && e->literal.i > 0);
}

static interval call_values(otc_tc *tc, expr call, interval a, interval b) {
  otc_fn fn = (otc_fn)call->id;
  if (fn == OTC_ADD || fn == OTC_MIN || fn == OTC_MAX) return fold_ends(tc, fn, a, b.low, b.high);
  if (fn == OTC_SUB) return fold_ends(tc, fn, a, b.high, b.low);
  if ((fn == OTC_MUL || fn == OTC_DIV) && is_scale(call->args[1])) return fold_ends(tc, fn, a, b.low, b.low);
  if (fn == OTC_MUL && is_scale(call->args[0])) return fold_ends(tc, fn, b, a.low, a.low);
  return (interval){0};
}

static const facts *facts_of(pass *r, expr e) {
  facts *f = otc_table_get(&r->known, e->digest);
  if (f) return f;
  f = OTC_NEW(&r->arena, facts, 1);
  f->tested = e->kind == OTC_TC_INDEX && otc_table_get(&r->tested, e->digest);
  for (int i = 0; i < e->arg_count; i++) {
    f->open |= facts_of(r, e->args[i])->open;
    f->tested |= facts_of(r, e->args[i])->tested;
  }
  const otc_tc_range *range = otc_tc_range_of(r->statement, e);
  if (range && !range->end)
    f->open = true;
  else if (range)
    f->values = (interval){range->begin, fold(r->tc, OTC_SUB, range->end, otc_tc_int(r->tc, 1))};
  else if (e->kind == OTC_TC_LITERAL || e->kind == OTC_TC_SIZE)
    f->values = (interval){e, e};
  else if (e->kind == OTC_TC_CALL && e->dtype == OTC_INDEX && e->arg_count == 2)
    f->values = call_values(r->tc, e, facts_of(r, e->args[0])->values, facts_of(r, e->args[1])->values);
  otc_table_put(&r->known, &r->arena, e->digest, f);
  return f;
}

/* What operand `side` may be if the call is to stay within `allowed`. */
static interval undo_call(pass *r, expr call, int side, interval allowed) {
  otc_tc *tc = r->tc;
  expr other = call->args[!side], one = otc_tc_int(tc, 1);
  interval rest = facts_of(r, other)->values;
  if (call->id == OTC_ADD) return fold_ends(tc, OTC_SUB, allowed, rest.low, rest.high);
  if (call->id == OTC_SUB && side == 0) return fold_ends(tc, OTC_ADD, allowed, rest.high, rest.low);
  if (call->id == OTC_SUB)
    return fold_ends(tc, OTC_SUB, (interval){rest.high, rest.low}, allowed.high, allowed.low);
  if (!is_scale(other)) return (interval){0};
  expr slack = fold(tc, OTC_SUB, other, one);
  if (call->id == OTC_DIV && side == 0)
    return fold_ends(tc, OTC_ADD, fold_ends(tc, OTC_MUL, allowed, other, other), otc_tc_int(tc, 0), slack);
  if (call->id != OTC_MUL) return (interval){0};
  /* Division rounds toward zero, so shift first: a high end of -1 must leave the range empty. */
  expr low = is_literal(allowed.low, 0) ? allowed.low : fold(tc, OTC_ADD, allowed.low, slack);
  interval shifted = {low, fold(tc, OTC_ADD, allowed.high, other)};
  return fold_ends(tc, OTC_SUB, fold_ends(tc, OTC_DIV, shifted, other, other), otc_tc_int(tc, 0), one);
}

/* The walks that visit each expression once. The first two also do so inside a guard or a condition. */
enum { FOR_BOUNDS = 0, FOR_TESTS = 2, FOR_STEPS = 4 };

static bool is_new(pass *r, expr e, int walk) {
  otc_digest key = otc_digest_int(e->digest, walk);
  if (otc_table_get(&r->visited, key)) return false;
  otc_table_put(&r->visited, &r->arena, key, e);
  return true;
}

static void mark_step(otc_tc *tc, expr scale) {
  if (scale->kind == OTC_TC_SIZE) tc->sizes.at[scale->id].is_step = true;
  for (int i = 0; i < scale->arg_count; i++) mark_step(tc, scale->args[i]);
}

/* Notes the sizes that a range holds for only if they are positive. */
static void mark_steps(pass *r, expr e) {
  if (e->kind != OTC_TC_CALL || !is_new(r, e, FOR_STEPS)) return;
  for (int i = 0; i < e->arg_count; i++) {
    mark_steps(r, e->args[i]);
    if ((e->id != OTC_MUL && e->id != OTC_DIV) || !is_scale(e->args[i])) continue;
    interval other = facts_of(r, e->args[!i])->values;
    if (!other.low || other.low != other.high) mark_step(r->tc, e->args[i]);
  }
}

/* Peels operations off a subscript until its one open index is left. */
static void bound_subscript(pass *r, expr subscript, expr dim) {
  otc_tc *tc = r->tc;
  expr whole = subscript;
  if (!facts_of(r, subscript)->open) return;
  interval allowed = {otc_tc_int(tc, 0), fold(tc, OTC_SUB, dim, otc_tc_int(tc, 1))};
  while (subscript->kind == OTC_TC_CALL && subscript->arg_count == 2) {
    if (tc->expr_count > OTC_TC_MAX_OPERATIONS) return; /* the parser then refuses the definition */
    int side = facts_of(r, subscript->args[1])->open;
    allowed = undo_call(r, subscript, side, allowed);
    if (!allowed.low || !allowed.high) return;
    subscript = subscript->args[side];
  }
  const otc_tc_range *range = otc_tc_range_of(r->statement, subscript);
  if (!range) return;
  mark_steps(r, whole);
  otc_tc_range *found = &r->found[range - r->statement->ranges.at];
  expr end = fold(tc, OTC_ADD, allowed.high, otc_tc_int(tc, 1));
  if (!found->end) *found = (otc_tc_range){range->index, otc_tc_int(tc, 0), end};
  found->begin = fold(tc, OTC_MAX, found->begin, allowed.low);
  found->end = fold(tc, OTC_MIN, found->end, end);
}

static void find_tested(pass *r, expr e, bool in_condition) {
  if (!is_new(r, e, FOR_TESTS + in_condition)) return;
  if (in_condition && e->kind == OTC_TC_INDEX) otc_table_put(&r->tested, &r->arena, e->digest, e);
  for (int i = 0; i < e->arg_count; i++)
    find_tested(r, e->args[i], e->kind != OTC_TC_READ && (in_condition || (e->kind == OTC_TC_IF && !i)));
}

static void visit(pass *r, expr e, bool guarded) {
  if (!is_new(r, e, FOR_BOUNDS + guarded)) return;
  for (int i = 0; i < e->arg_count; i++) {
    if (e->kind == OTC_TC_READ && r->shaped[e->id] &&
        (!guarded || r->last_resort || !facts_of(r, e->args[i])->tested))
      bound_subscript(r, e->args[i], r->tc->tensors.at[e->id].dims[i]);
    visit(r, e->args[i], guarded || (e->kind == OTC_TC_IF && i));
  }
}

static bool infer_some(pass r, otc_tc_statement *statement, otc_tc_exprs extra) {
  r.found = OTC_NEW(&r.arena, otc_tc_range, statement->ranges.count);
  for (int i = 0; i < statement->width; i++) find_tested(&r, statement->values[i], false);
  for (int i = 0; i < statement->width; i++) {
    visit(&r, statement->targets[i], false);
    visit(&r, statement->values[i], false);
  }
  for (int i = 0; i < extra.count; i++) visit(&r, extra.at[i], false);
  bool progress = false;
  for (int i = 0; i < statement->ranges.count; i++) {
    /* A guard before a shifted read is there to give the first elements a value, so they must not be cut. */
    if (!r.found[i].end || (r.last_resort && !is_literal(r.found[i].begin, 0))) continue;
    statement->ranges.at[i] = r.found[i];
    progress = true;
  }
  otc_arena_release(&r.arena);
  return progress;
}

void otc_tc_infer_ranges(otc_tc *tc, otc_tc_statement *statement, const bool *shaped, otc_tc_exprs extra) {
  pass usual = {.tc = tc, .statement = statement, .shaped = shaped}, last = usual;
  last.last_resort = true;
  while (infer_some(usual, statement, extra) || infer_some(last, statement, extra)) continue;
}

void otc_tc_find_indices(otc_arena *arena, expr e, otc_table *seen, otc_tc_exprs *found) {
  if (otc_table_get(seen, e->digest)) return;
  otc_table_put(seen, arena, e->digest, e);
  if (e->kind == OTC_TC_INDEX) OTC_PUSH(arena, *found, e);
  for (int i = 0; i < e->arg_count; i++) otc_tc_find_indices(arena, e->args[i], seen, found);
}
