#include "tc/arguments.h"

#include <inttypes.h>

typedef const otc_tc_expr *expr;

typedef struct {
  bool reads_argument, stays; /* it reads other data, may round or wrap, or was made an index by hand */
  expr converted;
} facts;

typedef struct {
  otc_tc *tc;
  otc_arena arena;
  otc_table known;
} walk;

bool otc_tc_is_integer_argument(const otc_tc_tensor *tensor) {
  return tensor->role == OTC_TC_INPUT && !tensor->rank && otc_is_integer(tensor->dtype);
}

static bool keeps_its_type(expr e) {
  if (e->kind == OTC_TC_CAST) return e->dtype == OTC_INDEX || otc_dtypes[e->dtype].size < 4;
  if (e->kind == OTC_TC_LITERAL) return e->dtype == OTC_U64 && e->literal.i < 0;
  return e->kind == OTC_TC_CALL && e->dtype != OTC_BOOL && !otc_fn_type((otc_fn)e->id, OTC_INDEX);
}

static facts *facts_of(walk *w, expr e) {
  facts *f = otc_table_get(&w->known, e->digest);
  if (f) return f;
  otc_table_put(&w->known, &w->arena, e->digest, f = OTC_NEW(&w->arena, facts, 1));
  f->reads_argument = e->kind == OTC_TC_READ && e->dtype != OTC_INDEX &&
                      otc_tc_is_integer_argument(&w->tc->tensors.at[e->id]);
  f->stays = otc_is_float(e->dtype) || keeps_its_type(e) || e->kind == OTC_TC_CHECKED ||
             (e->kind == OTC_TC_READ && !f->reads_argument);
  for (int i = 0; i < e->arg_count && !f->stays; i++) {
    f->stays = facts_of(w, e->args[i])->stays;
    f->reads_argument |= facts_of(w, e->args[i])->reads_argument;
  }
  return f;
}

expr otc_tc_argument_size(otc_tc *tc, int tensor) {
  int size = 0;
  while (size < tc->sizes.count && tc->sizes.at[size].argument != tensor + 1) size++;
  if (size == tc->sizes.count) otc_tc_add_size(tc, tc->tensors.at[tensor].name, -1);
  tc->sizes.at[size].argument = tensor + 1;
  return otc_tc_size_ref(tc, size);
}

static expr rebuilt(otc_tc *tc, expr e, const expr *args) {
  switch (e->kind) {
  case OTC_TC_LITERAL: return e->dtype == OTC_BOOL ? e : otc_tc_int(tc, e->literal.i);
  case OTC_TC_READ: return otc_tc_argument_size(tc, e->id);
  case OTC_TC_CALL: return otc_tc_call(tc, (otc_fn)e->id, args);
  case OTC_TC_CAST: return e->args[0]->dtype == OTC_BOOL ? otc_tc_cast(tc, OTC_INDEX, args[0]) : args[0];
  case OTC_TC_IF: return otc_tc_if(tc, args[0], args[1], args[2]);
  default: return e;
  }
}

static expr converted(walk *w, expr e) {
  facts *f = facts_of(w, e);
  if (f->converted) return f->converted;
  expr args[3] = {0};
  for (int i = 0; i < e->arg_count; i++) args[i] = converted(w, e->args[i]);
  return f->converted = rebuilt(w->tc, e, args);
}

expr otc_tc_with_argument_sizes(otc_tc *tc, expr e) {
  walk w = {tc};
  const facts *f = facts_of(&w, e);
  if (otc_is_integer(e->dtype) && f->reads_argument && !f->stays) e = converted(&w, e);
  otc_arena_release(&w.arena);
  return e;
}

otc_status otc_tc_check_argument(const otc_tc_size *size, otc_dtype type, otc_scalar value) {
  if (value.i > INT32_MAX || value.i < (otc_is_unsigned(type) ? 0 : -INT32_MAX))
    return otc_fail("'%s' is used in a subscript or bound, so it must fit in int32", size->name);
  if (size->is_step && value.i < 1)
    return otc_fail("a range is inferred from steps of '%s', so it must be at least 1, not %" PRId64,
                    size->name, value.i);
  return OTC_OK;
}
