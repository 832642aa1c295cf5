#include "tc/ir.h"

#include "tc/derived.h"
#include <assert.h>
#include <string.h>

void otc_tc_release(otc_tc *tc) {
  otc_arena_release(&tc->arena);
  *tc = (otc_tc){0};
}

static const char *kept(otc_tc *tc, const char *name) {
  return otc_arena_copy(&tc->arena, name, strlen(name) + 1);
}

int otc_tc_add_size(otc_tc *tc, const char *name, int64_t value) {
  OTC_PUSH(&tc->arena, tc->sizes, {kept(tc, name), value});
  return tc->sizes.count - 1;
}

int otc_tc_add_index(otc_tc *tc, const char *name) {
  OTC_PUSH(&tc->arena, tc->indices, kept(tc, name));
  return tc->indices.count - 1;
}

int otc_tc_add_tensor(otc_tc *tc, const otc_tc_tensor *tensor) {
  OTC_PUSH(&tc->arena, tc->tensors, *tensor);
  tc->tensors.at[tc->tensors.count - 1].name = kept(tc, tensor->name);
  return tc->tensors.count - 1;
}

static const otc_tc_expr *intern(otc_tc *tc, otc_tc_expr expr, const char *name) {
  otc_digest parts[2 + expr.arg_count];
  parts[0] = (otc_digest){(uint64_t)expr.kind * OTC_DTYPE_COUNT + expr.dtype, (uint64_t)expr.literal.i};
  parts[1] = otc_digest_of(name, strlen(name));
  for (int i = 0; i < expr.arg_count; i++) parts[2 + i] = expr.args[i]->digest;
  expr.digest = otc_digest_of(parts, sizeof parts);
  const otc_tc_expr *known = otc_table_get(&tc->interned, expr.digest);
  if (known) return known;
  expr.args = otc_arena_copy(&tc->arena, expr.args, (size_t)expr.arg_count * sizeof(otc_tc_expr *));
  for (int i = 0; i < expr.arg_count; i++)
    if (expr.depth <= expr.args[i]->depth) expr.depth = expr.args[i]->depth + 1;
  expr.serial = tc->expr_count++;
  known = otc_arena_copy(&tc->arena, &expr, sizeof expr);
  otc_table_put(&tc->interned, &tc->arena, expr.digest, known);
  return known;
}

const otc_tc_expr *otc_tc_literal(otc_tc *tc, otc_dtype dtype, otc_scalar value) {
  value = otc_cast_scalar(value, dtype, dtype);
  /* Text has one NaN. */
  if (otc_is_float(dtype) && __builtin_isnan(value.f)) value.f = __builtin_nan("");
  return intern(tc, (otc_tc_expr){.kind = OTC_TC_LITERAL, .dtype = dtype, .literal = value}, "");
}

const otc_tc_expr *otc_tc_int(otc_tc *tc, int64_t value) {
  return otc_tc_literal(tc, OTC_INDEX, (otc_scalar){.i = value});
}

const otc_tc_expr *otc_tc_size_ref(otc_tc *tc, int size) {
  return intern(tc, (otc_tc_expr){.kind = OTC_TC_SIZE, .dtype = OTC_INDEX, .id = size},
                tc->sizes.at[size].name);
}

const otc_tc_expr *otc_tc_index_ref(otc_tc *tc, int index) {
  return intern(tc, (otc_tc_expr){.kind = OTC_TC_INDEX, .dtype = OTC_INDEX, .id = index},
                tc->indices.at[index]);
}

const otc_tc_expr *otc_tc_read(otc_tc *tc, int tensor, const otc_tc_expr *const *subscripts) {
  const otc_tc_tensor *t = &tc->tensors.at[tensor];
  otc_tc_expr read = {
      .kind = OTC_TC_READ, .dtype = t->dtype, .id = tensor, .arg_count = t->rank, .args = subscripts};
  return intern(tc, read, t->name);
}

const otc_tc_expr *otc_tc_call(otc_tc *tc, otc_fn fn, const otc_tc_expr *const *args) {
  int arity = otc_fns[fn].arity;
  otc_dtype type = otc_compute_type(args[arity - 1]->dtype), result = otc_fn_type(fn, type);
  assert(result && (arity == 1 || otc_compute_type(args[arity - 2]->dtype) == type));
  otc_tc_expr call = {.kind = OTC_TC_CALL, .dtype = result, .id = (int)fn, .arg_count = arity, .args = args};
  return intern(tc, call, otc_fns[fn].name);
}

const otc_tc_expr *otc_tc_binary(otc_tc *tc, otc_fn fn, const otc_tc_expr *a, const otc_tc_expr *b) {
  assert(otc_fns[fn].arity == 2);
  return otc_tc_call(tc, fn, (const otc_tc_expr *[3]){a, b});
}

const otc_tc_expr *otc_tc_cast(otc_tc *tc, otc_dtype dtype, const otc_tc_expr *value) {
  return intern(tc, (otc_tc_expr){.kind = OTC_TC_CAST, .dtype = dtype, .arg_count = 1, .args = &value}, "");
}

const otc_tc_expr *otc_tc_if(otc_tc *tc, const otc_tc_expr *condition, const otc_tc_expr *then,
                             const otc_tc_expr *otherwise) {
  otc_dtype type = otc_compute_type(then->dtype);
  assert(condition->dtype == OTC_BOOL && otc_compute_type(otherwise->dtype) == type);
  const otc_tc_expr *args[] = {condition, then, otherwise};
  return intern(tc, (otc_tc_expr){.kind = OTC_TC_IF, .dtype = type, .arg_count = 3, .args = args}, "");
}

const otc_tc_expr *otc_tc_checked(otc_tc *tc, const otc_tc_expr *value, const otc_tc_expr *extent) {
  const otc_tc_expr *args[] = {value, extent};
  return intern(tc, (otc_tc_expr){.kind = OTC_TC_CHECKED, .dtype = OTC_INDEX, .arg_count = 2, .args = args},
                "");
}

const otc_tc_expr *otc_tc_draw(otc_tc *tc, const otc_tc_expr *shape) {
  otc_tc_expr draw = {OTC_TC_DRAW, otc_compute_type(shape->dtype), .literal.i = tc->draw_count++,
                      .arg_count = 1, .args = &shape};
  return intern(tc, draw, "");
}

const otc_tc_expr *otc_tc_derived_call(otc_tc *tc, int derived, const otc_tc_expr *const *args) {
  const otc_tc_derived *fn = &otc_tc_derived_functions[derived];
  otc_tc_expr call = {OTC_TC_CALL, otc_compute_type(args[0]->dtype), OTC_FN_COUNT + derived,
                      .arg_count = fn->arity, .args = args};
  return intern(tc, call, fn->name);
}

const otc_tc_expr *otc_tc_with_operands(otc_tc *tc, const otc_tc_expr *expr, const otc_tc_expr *const *args) {
  if (!expr->arg_count) return expr;
  if (expr->kind == OTC_TC_READ) return otc_tc_read(tc, expr->id, args);
  if (expr->kind == OTC_TC_CALL && expr->id < OTC_FN_COUNT) return otc_tc_call(tc, (otc_fn)expr->id, args);
  if (expr->kind == OTC_TC_CALL) return otc_tc_derived_call(tc, expr->id - OTC_FN_COUNT, args);
  otc_tc_expr copy = {expr->kind, expr->dtype, .literal = expr->literal, .arg_count = expr->arg_count,
                      .args = args};
  return intern(tc, copy, "");
}

bool otc_tc_constant(const otc_tc *tc, const otc_tc_expr *expr, int64_t *value) {
  if (expr->dtype != OTC_INDEX) return false;
  if (expr->kind == OTC_TC_LITERAL || expr->kind == OTC_TC_SIZE) {
    *value = expr->kind == OTC_TC_SIZE ? tc->sizes.at[expr->id].value : expr->literal.i;
    return expr->kind == OTC_TC_LITERAL || (*value >= 0 && !tc->sizes.at[expr->id].dynamic_multiple);
  }
  if (expr->kind != OTC_TC_CALL) return false;
  otc_scalar operands[3] = {0};
  for (int i = 0; i < expr->arg_count; i++)
    if (!otc_tc_constant(tc, expr->args[i], &operands[i].i)) return false;
  *value = otc_fn_apply((otc_fn)expr->id, OTC_INDEX, operands).i;
  return true;
}

int64_t otc_size_of(const otc_tc *tc, const otc_tc_expr *constant) {
  if (constant->kind == OTC_TC_SIZE) return tc->sizes.at[constant->id].value;
  int64_t value = 0;
  bool bound = otc_tc_constant(tc, constant, &value);
  assert(bound);
  return value;
}

otc_fn otc_tc_update_fn(otc_tc_update update) {
  assert(update >= OTC_TC_SUM && update <= OTC_TC_MAX);
  return (otc_fn[]){OTC_ADD, OTC_MUL, OTC_MIN, OTC_MAX}[update - OTC_TC_SUM];
}

/* Addition commutes, so the order of a set's members does not matter. */
static void add_to_set(otc_digest *set, otc_digest member) {
  set->low += member.low;
  set->high += member.high;
}

static otc_digest digest_statement(const otc_tc *tc, const otc_tc_statement *statement) {
  otc_digest digest = otc_digest_int((otc_digest){0}, 2 * statement->update + statement->initialise),
             ranges = {0};
  for (int i = 0; i < statement->width; i++)
    digest =
        otc_digest_join(otc_digest_join(digest, statement->targets[i]->digest), statement->values[i]->digest);
  for (int i = 0; i < statement->ranges.count; i++) {
    const otc_tc_range *range = &statement->ranges.at[i];
    otc_digest bounds = otc_digest_join(range->begin->digest, range->end->digest);
    add_to_set(&ranges, otc_digest_text(bounds, tc->indices.at[range->index]));
  }
  if (statement->scan) digest = otc_digest_join(digest, statement->scan->digest);
  return otc_digest_join(digest, ranges);
}

/* Stands for everything but the comprehension's name and the values of its sizes. It depends on names, not
 * ids, so it survives printing and parsing. */
static otc_digest structure_of(const otc_tc *tc) {
  otc_digest digest = {0};
  /* Temporaries follow from the statements. */
  for (otc_tc_role role = OTC_TC_INPUT; role <= OTC_TC_OUTPUT; role++)
    for (int t = 0; t < tc->tensors.count; t++) {
      const otc_tc_tensor *tensor = &tc->tensors.at[t];
      if (tensor->role != role) continue;
      digest = otc_digest_int(otc_digest_int(otc_digest_text(digest, tensor->name), role), tensor->dtype);
      for (int axis = 0; axis < tensor->rank; axis++)
        digest = otc_digest_join(digest, tensor->dims[axis]->digest);
    }
  for (int s = 0; s < tc->statements.count; s++)
    digest = otc_digest_join(digest, digest_statement(tc, &tc->statements.at[s]));
  return digest;
}

otc_digest otc_tc_instance(const otc_tc *tc) {
  otc_digest sizes = {0};
  for (const otc_tc_size *size = tc->sizes.at; size < OTC_END(tc->sizes); size++) {
    int64_t fact = size->dynamic_multiple ? -1 - size->dynamic_multiple : size->value;
    add_to_set(&sizes, otc_digest_text(otc_digest_int((otc_digest){0}, fact), size->name));
  }
  return otc_digest_join(structure_of(tc), sizes);
}
