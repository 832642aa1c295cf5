#include "tc/typing.h"

#include "tc/arguments.h"
#include "tc/notation.h"
#include <assert.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

static const char *name_of(otc_dtype type) { return otc_dtypes[type].tc_name; }

static bool integer_from_text(const otc_tc_value *number, otc_dtype type, otc_scalar *out) {
  errno = 0;
  uint64_t magnitude = strtoull(number->token.text, NULL, 10);
  uint64_t limit = number->negative ? 0 - (uint64_t)otc_lowest(type).i : (uint64_t)otc_highest(type).i;
  out->i = (int64_t)(number->negative ? 0 - magnitude : magnitude);
  return !errno && magnitude <= limit;
}

static bool real_from_text(const otc_tc_value *number, otc_dtype type, otc_scalar *out) {
  double magnitude = otc_tc_real_from_text(number->token.text, type);
  out->f = number->negative ? -magnitude : magnitude;
  return isfinite(magnitude) || number->token.kind == OTC_TC_NAME; /* inf and nan */
}

static otc_dtype number_type(const otc_tc_scope *scope, const otc_tc_value *number, otc_dtype expected) {
  if (otc_is_float(expected)) return expected;
  if (number->token.kind != OTC_TC_INTEGER) return otc_tc_default_float(scope);
  return expected > OTC_BOOL ? expected : OTC_INDEX;
}

otc_status otc_tc_settle(otc_tc_scope *scope, otc_tc_value *value, otc_dtype expected) {
  if (value->expr) return OTC_OK;
  otc_dtype type = number_type(scope, value, expected);
  otc_scalar scalar;
  if (!(otc_is_float(type) ? real_from_text : integer_from_text)(value, type, &scalar))
    return otc_tc_fail(&scope->lexer, value->token, "%s%.*s does not fit in %s", value->negative ? "-" : "",
                       OTC_TC_TEXT(value->token), name_of(type));
  value->expr = otc_tc_literal(scope->tc, type, scalar);
  return OTC_OK;
}

/* As in C, floats win over integers, then the wider type, then the unsigned one. An index that meets data
 * becomes an int64, so that the result is checked when it serves as a subscript. */
static otc_dtype common_type(otc_dtype a, otc_dtype b) {
  if (a == b || b == OTC_BOOL) return a;
  if (a == OTC_BOOL) return b;
  if (otc_is_float(a) != otc_is_float(b)) return otc_is_float(a) ? a : b;
  if (a == OTC_INDEX || b == OTC_INDEX) return common_type(a == OTC_INDEX ? b : a, OTC_I64);
  if (otc_dtypes[a].size != otc_dtypes[b].size) return otc_dtypes[a].size > otc_dtypes[b].size ? a : b;
  return otc_is_unsigned(a) ? a : b;
}

static otc_dtype type_of(const otc_tc_value *value) {
  assert(value->expr);
  return otc_compute_type(value->expr->dtype);
}

/* Brings one or two operands to a single type, which is at least `least`. */
static otc_status unify(otc_tc_scope *scope, otc_tc_value *args, int count, otc_dtype least) {
  otc_dtype type = least;
  for (int i = 0; i < count; i++)
    if (args[i].expr) type = common_type(type, type_of(&args[i]));
  for (int i = 0; i < count; i++)
    if (!args[i].expr) type = number_type(scope, &args[i], type);
  for (int i = 0; i < count; i++) {
    OTC_TRY(otc_tc_settle(scope, &args[i], type));
    if (type_of(&args[i]) != type) args[i].expr = otc_tc_cast(scope->tc, type, args[i].expr);
  }
  return OTC_OK;
}

static otc_status unify_alternatives(otc_tc_scope *scope, otc_tc_value *args) {
  OTC_TRY(otc_tc_settle(scope, &args[0], OTC_BOOL));
  if (args[0].expr->dtype != OTC_BOOL) args[0].expr = otc_tc_cast(scope->tc, OTC_BOOL, args[0].expr);
  return unify(scope, args + 1, 2, OTC_BOOL);
}

/* Shifts the bits as unsigned ones. Inverting a negative number around `>>` brings in its sign. */
static const otc_tc_expr *signed_shift(otc_tc *tc, otc_fn fn, const otc_tc_expr *x,
                                       const otc_tc_expr *count) {
  otc_dtype type = x->dtype, bits = type == OTC_INDEX ? OTC_U64 : type - OTC_I8 + OTC_U8;
  const otc_tc_expr *zero = otc_tc_literal(tc, type, (otc_scalar){0}), *sign = NULL;
  if (fn == OTC_SHR) {
    sign = otc_tc_binary(tc, OTC_SUB, zero, otc_tc_cast(tc, type, otc_tc_binary(tc, OTC_LT, x, zero)));
    x = otc_tc_binary(tc, OTC_BIT_XOR, x, sign);
  }
  x = otc_tc_cast(tc, type, otc_tc_binary(tc, fn, otc_tc_cast(tc, bits, x), otc_tc_cast(tc, bits, count)));
  return sign ? otc_tc_binary(tc, OTC_BIT_XOR, x, sign) : x;
}

otc_status otc_tc_typed_call(otc_tc_scope *scope, otc_tc_token at, otc_fn fn, otc_tc_value *args,
                             const otc_tc_expr **out) {
  int arity = otc_fns[fn].arity;
  OTC_TRY(fn == OTC_SELECT ? unify_alternatives(scope, args)
                           : unify(scope, args, arity,
                                   otc_fns[fn].spelling.integer ? OTC_BOOL : otc_tc_default_float(scope)));
  otc_dtype type = type_of(&args[arity - 1]);
  if ((fn == OTC_SHL || fn == OTC_SHR) && otc_dtypes[type].kind == 'i') {
    *out = signed_shift(scope->tc, fn, args[0].expr, args[1].expr);
    return OTC_OK;
  }
  if (!otc_fn_type(fn, type))
    return otc_tc_fail(&scope->lexer, at, "'%.*s' does not take %s", OTC_TC_TEXT(at), name_of(type));
  const otc_tc_expr *operands[3] = {0};
  for (int i = 0; i < arity; i++) operands[i] = args[i].expr;
  *out = otc_tc_call(scope->tc, fn, operands);
  return OTC_OK;
}

otc_status otc_tc_typed_sample(otc_tc_scope *scope, otc_tc_value *shape, const otc_tc_expr **out) {
  OTC_TRY(unify(scope, shape, 1, otc_tc_default_float(scope)));
  *out = otc_tc_draw(scope->tc, shape->expr);
  return OTC_OK;
}

otc_status otc_tc_typed_choice(otc_tc_scope *scope, otc_tc_value *args, const otc_tc_expr **out) {
  OTC_TRY(unify_alternatives(scope, args));
  *out = otc_tc_if(scope->tc, args[0].expr, args[1].expr, args[2].expr);
  return OTC_OK;
}

otc_status otc_tc_typed_cast(otc_tc_scope *scope, otc_dtype type, otc_tc_value *arg,
                             const otc_tc_expr **out) {
  bool bare = !arg->expr;
  OTC_TRY(otc_tc_settle(scope, arg, type));
  *out = bare && number_type(scope, arg, type) == type ? arg->expr : otc_tc_cast(scope->tc, type, arg->expr);
  return OTC_OK;
}

otc_status otc_tc_require_index(otc_tc_scope *scope, otc_tc_value *value, const char *role) {
  OTC_TRY(otc_tc_settle(scope, value, OTC_INDEX));
  if (value->expr->dtype == OTC_INDEX) return OTC_OK;
  return otc_tc_fail(&scope->lexer, value->token, "%s must be of type index, not %s", role,
                     name_of(value->expr->dtype));
}

static otc_status require_integer(otc_tc_scope *scope, otc_tc_value *value) {
  OTC_TRY(otc_tc_settle(scope, value, OTC_INDEX));
  otc_dtype type = value->expr->dtype;
  if (type != OTC_BOOL && !otc_is_float(type)) return OTC_OK;
  return otc_tc_fail(&scope->lexer, value->token, "a subscript must be an integer, not %s", name_of(type));
}

otc_status otc_tc_typed_checked(otc_tc_scope *scope, otc_tc_value *args, const otc_tc_expr **out) {
  OTC_TRY(require_integer(scope, &args[0]));
  OTC_TRY(otc_tc_require_index(scope, &args[1], "an extent"));
  *out = otc_tc_checked(scope->tc, args[0].expr, args[1].expr);
  return OTC_OK;
}

otc_status otc_tc_typed_read(otc_tc_scope *scope, int tensor, otc_tc_value *args, const otc_tc_expr **out) {
  const otc_tc_tensor *t = &scope->tc->tensors.at[tensor];
  const otc_tc_expr *subscripts[OTC_COUNT(t->dims)];
  for (int axis = 0; axis < t->rank; axis++) {
    OTC_TRY(require_integer(scope, &args[axis]));
    const otc_tc_expr *value = otc_tc_with_argument_sizes(scope->tc, args[axis].expr);
    subscripts[axis] = value->dtype == OTC_INDEX ? value : otc_tc_checked(scope->tc, value, t->dims[axis]);
  }
  *out = otc_tc_read(scope->tc, tensor, subscripts);
  return OTC_OK;
}
