#include "tc/resolve.h"

#include "tc/arguments.h"
#include "tc/derived.h"
#include "tc/typing.h"
#include <assert.h>
#include <stdlib.h>
#include <string.h>

static otc_status resolve(otc_tc_scope *scope, const otc_tc_node *node, otc_tc_value *out);

static otc_digest key_of(otc_tc_token name) {
  return otc_digest_bytes((otc_digest){0}, name.text, (size_t)name.length);
}

int otc_tc_tensor_named(const otc_tc *tc, otc_tc_token name) {
  int id = tc->tensors.count - 1;
  while (id >= 0 && !otc_tc_token_is(name, tc->tensors.at[id].name)) id--;
  return id;
}

int otc_tc_size_named(const otc_tc *tc, otc_tc_token name) {
  int id = tc->sizes.count - 1;
  while (id >= 0 && (tc->sizes.at[id].argument || !otc_tc_token_is(name, tc->sizes.at[id].name))) id--;
  return id;
}

/* Programs in the wild use these words as names too, so they are not reserved. */
static otc_dtype unreserved_type(otc_tc_token name) {
  static const struct {
    const char *name;
    otc_dtype type;
  } types[] = {{"index", OTC_INDEX}, {"half", OTC_F16}, {"byte", OTC_U8}, {"int", OTC_I32}};
  for (size_t i = 0; i < OTC_COUNT(types); i++)
    if (otc_tc_token_is(name, types[i].name)) return types[i].type;
  return OTC_NO_DTYPE;
}

otc_dtype otc_tc_type_named(const otc_tc_scope *scope, otc_tc_token name) {
  if (otc_tc_token_is(name, "real")) return scope->generics.real;
  for (otc_dtype type = OTC_BOOL; type < OTC_DTYPE_COUNT; type++)
    if (otc_tc_token_is(name, otc_dtypes[type].tc_name) || otc_tc_token_is(name, otc_dtypes[type].name))
      return type;
  return unreserved_type(name);
}

static bool is_truth(otc_tc_token t) { return otc_tc_token_is(t, "true") || otc_tc_token_is(t, "false"); }
static bool is_number(otc_tc_token t) {
  return t.kind != OTC_TC_NAME || otc_tc_token_is(t, "inf") || otc_tc_token_is(t, "nan");
}

otc_status otc_tc_check_name(const otc_tc_scope *scope, otc_tc_token name) {
  if (!otc_tc_is_keyword(name) && otc_tc_type_named(scope, name) == unreserved_type(name) &&
      !is_truth(name) && !is_number(name))
    return OTC_OK;
  return otc_tc_fail(&scope->lexer, name, "'%.*s' cannot be used as a name", OTC_TC_TEXT(name));
}

const char *otc_tc_copy_name(otc_tc_scope *scope, otc_tc_token name) {
  return otc_arena_printf(&scope->arena, "%.*s", OTC_TC_TEXT(name));
}

static otc_status check_unused(const otc_tc_scope *scope, otc_tc_token name, const char *role) {
  OTC_TRY(otc_tc_check_name(scope, name));
  int tensor = otc_tc_tensor_named(scope->tc, name);
  const char *owner = otc_table_get(&scope->lets, key_of(name)) ? "is already defined"
                      : otc_tc_size_named(scope->tc, name) >= 0 ? "is a size"
                      : tensor >= 0                             ? "is a tensor"
                                                                : NULL;
  if (!owner) return OTC_OK;
  return otc_tc_fail(&scope->lexer, name, "'%.*s' %s, so it cannot be %s", OTC_TC_TEXT(name), owner, role);
}

otc_status otc_tc_resolve_index(otc_tc_scope *scope, otc_tc_token name, const otc_tc_expr **out) {
  OTC_TRY(check_unused(scope, name, "an index"));
  int id = 0;
  while (id < scope->tc->indices.count && !otc_tc_token_is(name, scope->tc->indices.at[id])) id++;
  if (id == scope->tc->indices.count) otc_tc_add_index(scope->tc, otc_tc_copy_name(scope, name));
  *out = otc_tc_index_ref(scope->tc, id);
  otc_table_put(&scope->indices, &scope->arena, key_of(name), *out);
  return OTC_OK;
}

static void bind(otc_tc_scope *scope, otc_tc_token name, const otc_tc_value *value) {
  otc_table_put(&scope->lets, &scope->arena, key_of(name),
                otc_arena_copy(&scope->arena, value, sizeof *value));
}

otc_status otc_tc_define(otc_tc_scope *scope, otc_tc_token name, const otc_tc_node *node) {
  OTC_TRY(check_unused(scope, name, "defined here"));
  otc_tc_value value;
  OTC_TRY(resolve(scope, node, &value));
  if (otc_table_get(&scope->indices, key_of(name)))
    return otc_tc_fail(&scope->lexer, name, "'%.*s' is used before it is defined", OTC_TC_TEXT(name));
  bind(scope, name, &value);
  return OTC_OK;
}

static otc_status check_count(const otc_tc_scope *scope, const otc_tc_node *node, int count,
                              const char *what) {
  if (node->args.count == count) return OTC_OK;
  return otc_tc_fail(&scope->lexer, node->token, "'%.*s' takes %d %s%s, not %d", OTC_TC_TEXT(node->token),
                     count, what, count == 1 ? "" : "s", node->args.count);
}

static otc_status shaped_tensor(const otc_tc_scope *scope, otc_tc_token name, int *id) {
  *id = otc_tc_tensor_named(scope->tc, name);
  if (*id < 0) return otc_tc_fail(&scope->lexer, name, "there is no tensor '%.*s'", OTC_TC_TEXT(name));
  if (scope->tc->tensors.at[*id].dtype) return OTC_OK;
  return otc_tc_fail(&scope->lexer, name, "'%.*s' is used before it is written", OTC_TC_TEXT(name));
}

static otc_status element(otc_tc_scope *scope, const otc_tc_node *node, otc_tc_value *args,
                          otc_tc_value *out) {
  int id;
  OTC_TRY(shaped_tensor(scope, node->token, &id));
  OTC_TRY(check_count(scope, node, scope->tc->tensors.at[id].rank, "subscript"));
  OTC_TRY(otc_tc_typed_read(scope, id, args, &out->expr));
  OTC_PUSH(&scope->tc->arena, scope->accesses, {out->expr, otc_tc_place(&scope->lexer, node->token)});
  return OTC_OK;
}

static otc_status dimension(otc_tc_scope *scope, const otc_tc_node *node, otc_tc_value *out) {
  int id;
  OTC_TRY(shaped_tensor(scope, node->token, &id));
  const otc_tc_tensor *tensor = &scope->tc->tensors.at[id];
  otc_tc_token number = node->args.at[0]->token;
  long axis = strtol(number.text, NULL, 10);
  if (axis >= tensor->rank)
    return otc_tc_fail(&scope->lexer, number, "'%s' has rank %d, so no axis %.*s", tensor->name, tensor->rank,
                       OTC_TC_TEXT(number));
  out->expr = tensor->dims[axis];
  return OTC_OK;
}

/* `M` alone is the product of the sizes `M...`. */
static otc_status whole_pack(otc_tc_scope *scope, otc_tc_token name, const otc_tc_token *first,
                             otc_tc_value *out) {
  if (scope->body && first->text > scope->body)
    return otc_tc_fail(&scope->lexer, name, "'%.*s' stands for any number of indices, so it needs its '...'",
                       OTC_TC_TEXT(name));
  out->expr = otc_tc_int(scope->tc, 1);
  for (int i = 0; i < scope->generics.axis_count; i++) {
    otc_tc_node member = {.token = otc_tc_pack_member(&scope->lexer, &scope->arena, name, i)};
    const otc_tc_expr *size = NULL;
    OTC_TRY(otc_tc_resolve_extent(scope, &member, &size));
    out->expr = i ? otc_tc_binary(scope->tc, OTC_MUL, out->expr, size) : size;
  }
  return OTC_OK;
}

static otc_status leaf(otc_tc_scope *scope, const otc_tc_node *node, otc_tc_value *out) {
  otc_tc_token name = node->token;
  const otc_tc_value *defined = otc_table_get(&scope->lets, key_of(name));
  int size = otc_tc_size_named(scope->tc, name), tensor = otc_tc_tensor_named(scope->tc, name);
  bool is_argument = tensor >= 0 && otc_tc_is_integer_argument(&scope->tc->tensors.at[tensor]);
  if (is_number(name)) return OTC_OK;
  const otc_tc_token *pack =
      otc_table_get(&scope->generics.packs, otc_digest_of(name.text, (size_t)name.length));
  if (pack && !name.origin && !defined) return whole_pack(scope, name, pack, out);
  if (defined) {
    *out = *defined;
  } else if (is_truth(name)) {
    out->expr = otc_tc_literal(scope->tc, OTC_BOOL, (otc_scalar){.i = otc_tc_token_is(name, "true")});
  } else if (size >= 0 || (scope->in_signature && !is_argument)) {
    OTC_TRY(otc_tc_check_name(scope, name));
    if (size < 0) {
      size = otc_tc_add_size(scope->tc, otc_tc_copy_name(scope, name), -1);
      scope->tc->sizes.at[size].place = otc_tc_place(&scope->lexer, name);
    }
    out->expr = otc_tc_size_ref(scope->tc, size);
  } else if (is_argument && scope->tc->tensors.at[tensor].dtype == OTC_INDEX) {
    out->expr = otc_tc_argument_size(scope->tc, tensor);
  } else if (tensor >= 0) {
    return element(scope, node, NULL, out);
  } else {
    return otc_tc_resolve_index(scope, name, &out->expr);
  }
  return OTC_OK;
}

static otc_status resolve_formula(otc_tc_scope *scope, const char *formula, const char *letters, int count,
                                  const otc_tc_expr *const *values, otc_tc_value *out) {
  otc_table outer = scope->lets;
  bool was_in_derived = scope->in_derived;
  scope->lets = (otc_table){0};
  scope->in_derived = true;
  for (int i = 0; i < count; i++)
    bind(scope, (otc_tc_token){OTC_TC_NAME, 1, &letters[i]}, &(otc_tc_value){values[i]});
  otc_tc_lexer lexer = otc_tc_lex(formula, formula);
  const otc_tc_node *body = NULL;
  OTC_TRY(otc_tc_parse_expression(&lexer, &scope->arena, &body));
  OTC_TRY(resolve(scope, body, out));
  scope->lets = outer;
  scope->in_derived = was_in_derived;
  return OTC_OK;
}

const otc_tc_expr *otc_tc_formula(otc_tc *tc, const char *formula, const char *letters,
                                  const otc_tc_expr *const *values) {
  otc_tc_scope scope = {.tc = tc, .lexer = otc_tc_lex(formula, formula), .keeps_derived = true};
  otc_tc_value value = {0};
  otc_status status = resolve_formula(&scope, formula, letters, (int)strlen(letters), values, &value);
  assert(!status && value.expr);
  otc_arena_release(&scope.arena);
  return value.expr;
}

static otc_status expand(otc_tc_scope *scope, const otc_tc_node *call, const otc_tc_derived *derived,
                         otc_tc_value *args, otc_tc_value *out) {
  otc_dtype type = otc_tc_default_float(scope);
  for (int i = 0; i < derived->arity; i++)
    if (args[i].expr && args[i].expr->dtype == OTC_F64) type = OTC_F64;
  bool is_kept = scope->keeps_derived && *derived->name != '_';
  otc_dtype inner = derived->in_double && !is_kept ? OTC_F64 : type;
  const otc_tc_expr *values[OTC_TC_MAX_DERIVED_ARITY] = {0};
  for (int i = 0; i < derived->arity; i++) {
    values[i] = args[i].expr;
    if (!values[i] || otc_compute_type(values[i]->dtype) != inner)
      OTC_TRY(otc_tc_typed_cast(scope, inner, &args[i], &values[i]));
  }
  if (is_kept) {
    out->expr = otc_tc_derived_call(scope->tc, (int)(derived - otc_tc_derived_functions), values);
    return OTC_OK;
  }
  OTC_TRY(resolve_formula(scope, derived->definition, "abcd", derived->arity, values, out));
  if (inner != type) out->expr = otc_tc_cast(scope->tc, type, out->expr);
  out->token = call->token;
  return OTC_OK;
}

/* C's name for the float version, such as expf, means the same. */
static bool names_function(otc_tc_token token, const char *name) {
  otc_tc_token stem = {token.kind, token.length - 1, token.text};
  return otc_tc_token_is(token, name) || (token.text[stem.length] == 'f' && otc_tc_token_is(stem, name));
}

static int function_named(otc_tc_token name) {
  for (int fn = 0; fn < OTC_FN_COUNT; fn++)
    if (otc_tc_token_is(name, otc_fns[fn].name) ||
        ((!otc_fns[fn].spelling.integer || fn == OTC_POW) && names_function(name, otc_fns[fn].name)))
      return fn;
  return -1;
}

otc_status otc_tc_check_tensor_name(const otc_tc_scope *scope, otc_tc_token name) {
  int fn = function_named(name);
  /* C's math functions are reserved. A tensor hides any other, such as `add` or `sign`. */
  bool reserved =
      fn >= 0 && (!otc_fns[fn].spelling.integer || fn == OTC_MIN || fn == OTC_MAX || fn == OTC_POW);
  if (reserved && fn != OTC_SELECT)
    return otc_tc_fail(&scope->lexer, name, "'%.*s' is a function, so it cannot be a tensor",
                       OTC_TC_TEXT(name));
  if (otc_tc_tensor_named(scope->tc, name) >= 0)
    return otc_tc_fail(&scope->lexer, name, "'%.*s' is declared twice", OTC_TC_TEXT(name));
  return otc_tc_check_name(scope, name);
}

static otc_status apply(otc_tc_scope *scope, const otc_tc_node *node, otc_tc_value *args, otc_tc_value *out) {
  otc_tc_token name = node->token;
  otc_dtype type = otc_tc_type_named(scope, name);
  int fn = function_named(name);
  if (!scope->in_derived && otc_tc_tensor_named(scope->tc, name) >= 0) return element(scope, node, args, out);
  if (type) {
    OTC_TRY(check_count(scope, node, 1, "operand"));
    const otc_tc_node *operand = node->args.at[0];
    int named = operand->form == OTC_TC_LEAF ? otc_tc_tensor_named(scope->tc, operand->token) : -1;
    if (type == OTC_INDEX && named >= 0 && otc_tc_is_integer_argument(&scope->tc->tensors.at[named])) {
      out->expr = otc_tc_argument_size(scope->tc, named);
      return OTC_OK;
    }
    return otc_tc_typed_cast(scope, type, args, &out->expr);
  }
  if (otc_tc_token_is(name, "checked")) {
    OTC_TRY(check_count(scope, node, 2, "operand"));
    return otc_tc_typed_checked(scope, args, &out->expr);
  }
  if (fn == OTC_STANDARD_GAMMA && node->args.count != otc_fns[fn].arity) {
    OTC_TRY(check_count(scope, node, 1, "operand"));
    return otc_tc_typed_sample(scope, args, &out->expr);
  }
  if (fn >= 0) {
    OTC_TRY(check_count(scope, node, otc_fns[fn].arity, "operand"));
    return otc_tc_typed_call(scope, name, (otc_fn)fn, args, &out->expr);
  }
  for (const otc_tc_derived *derived = otc_tc_derived_functions; derived->name; derived++) {
    if (!names_function(name, derived->name) || (*derived->name == '_' && !scope->in_derived)) continue;
    OTC_TRY(check_count(scope, node, derived->arity, "operand"));
    return expand(scope, node, derived, args, out);
  }
  return otc_tc_fail(&scope->lexer, name, "there is no tensor or function '%.*s'", OTC_TC_TEXT(name));
}

static otc_status resolve_node(otc_tc_scope *scope, const otc_tc_node *node, otc_tc_value *out) {
  *out = (otc_tc_value){.token = node->token};
  if (node->form == OTC_TC_LEAF) return leaf(scope, node, out);
  if (node->form == OTC_TC_DIMENSION) return dimension(scope, node, out);
  otc_tc_value *args = OTC_NEW(&scope->arena, otc_tc_value, node->args.count);
  for (int i = 0; i < node->args.count; i++) OTC_TRY(resolve(scope, node->args.at[i], &args[i]));
  if (node->form == OTC_TC_APPLY) return apply(scope, node, args, out);
  if (node->form == OTC_TC_CHOICE) return otc_tc_typed_choice(scope, args, &out->expr);
  if (node->fn != OTC_NEG || args[0].expr)
    return otc_tc_typed_call(scope, node->token, (otc_fn)node->fn, args, &out->expr);
  *out = args[0];
  out->negative = !out->negative;
  return OTC_OK;
}

otc_status otc_tc_check_limits(const otc_tc_scope *scope, otc_tc_token at, const otc_tc_expr *latest) {
  const otc_tc *tc = scope->tc;
  const otc_tc_lexer *lexer = &scope->lexer;
  if (latest && latest->depth > OTC_TC_MAX_DEPTH)
    return otc_tc_fail(lexer, at, "the value is a chain of more than %d operations", OTC_TC_MAX_DEPTH);
  if (scope->operations > OTC_TC_MAX_OPERATIONS || tc->expr_count > OTC_TC_MAX_OPERATIONS)
    return otc_tc_fail(lexer, at, "a definition has at most %d operations and operands",
                       OTC_TC_MAX_OPERATIONS);
  if (tc->tensors.count + tc->sizes.count + tc->indices.count > OTC_TC_MAX_NAMES)
    return otc_tc_fail(lexer, at, "a definition has at most %d tensors, sizes and indices", OTC_TC_MAX_NAMES);
  if (tc->statements.count > OTC_TC_MAX_STATEMENTS)
    return otc_tc_fail(lexer, at, "a definition has at most %d statements", OTC_TC_MAX_STATEMENTS);
  return OTC_OK;
}

static otc_status resolve(otc_tc_scope *scope, const otc_tc_node *node, otc_tc_value *out) {
  scope->operations++;
  OTC_TRY(resolve_node(scope, node, out));
  /* A derived function's tokens are not in the file, so its call takes the blame. */
  return scope->in_derived ? OTC_OK : otc_tc_check_limits(scope, node->token, out->expr);
}

otc_status otc_tc_resolve(otc_tc_scope *scope, const otc_tc_node *node, otc_dtype expected,
                          const otc_tc_expr **out) {
  otc_tc_value value;
  OTC_TRY(resolve(scope, node, &value));
  OTC_TRY(otc_tc_settle(scope, &value, expected));
  *out = value.expr;
  return OTC_OK;
}

static bool varies(otc_arena *arena, otc_table *seen, const otc_tc_expr *expr) {
  if (otc_table_get(seen, expr->digest)) return false;
  otc_table_put(seen, arena, expr->digest, expr);
  bool found = expr->kind == OTC_TC_INDEX || expr->kind == OTC_TC_READ || expr->kind == OTC_TC_DRAW;
  for (int i = 0; i < expr->arg_count && !found; i++) found = varies(arena, seen, expr->args[i]);
  return found;
}

otc_status otc_tc_resolve_extent(otc_tc_scope *scope, const otc_tc_node *node, const otc_tc_expr **out) {
  otc_tc_value value;
  OTC_TRY(resolve(scope, node, &value));
  if (value.expr) value.expr = otc_tc_with_argument_sizes(scope->tc, value.expr);
  if (value.expr && varies(&scope->arena, &(otc_table){0}, value.expr))
    return otc_tc_fail(&scope->lexer, node->token,
                       "a dimension or bound may use only sizes, numbers and integer scalar inputs");
  OTC_TRY(otc_tc_require_index(scope, &value, "a dimension or bound"));
  *out = value.expr;
  return OTC_OK;
}
