#include "tc/statement.h"
#include "tc/text.h"

/* A number such as an epsilon would not survive 16 bits, so it has them only if it is given so. */
static otc_dtype real_scalar_type(const otc_tc_generics *generics, int input) {
  bool is_given_so = input < generics->argument_count && generics->arguments[input].dtype == generics->real;
  return is_given_so ? generics->real : otc_compute_type(generics->real);
}

/* `float(M, K) A`, `float a`, or for an output just `C`. */
static otc_status declaration(otc_tc_scope *scope, otc_tc_role role) {
  otc_tc_lexer *lexer = &scope->lexer;
  otc_tc_tensor tensor = {.role = role, .dtype = otc_tc_type_named(scope, lexer->token)};
  otc_tc_token next = otc_tc_peek(*lexer);
  if (role == OTC_TC_OUTPUT && next.kind != OTC_TC_NAME && !otc_tc_token_is(next, "("))
    tensor.dtype = OTC_NO_DTYPE;
  if (!tensor.dtype && role != OTC_TC_OUTPUT) return otc_tc_unexpected(lexer, "a type");
  if (role == OTC_TC_INPUT && otc_tc_token_is(lexer->token, "real") && next.kind == OTC_TC_NAME)
    tensor.dtype = real_scalar_type(&scope->generics, scope->tc->tensors.count);
  if (tensor.dtype) {
    const otc_tc_node *type = NULL;
    OTC_TRY(otc_tc_parse_primary(lexer, &scope->arena, &type));
    if (type->form == OTC_TC_DIMENSION || type->args.count > (int)OTC_COUNT(tensor.dims))
      return otc_tc_fail(lexer, type->token, "expected at most %zu dimensions in parentheses",
                         OTC_COUNT(tensor.dims));
    for (; tensor.rank < type->args.count; tensor.rank++)
      OTC_TRY(otc_tc_resolve_extent(scope, type->args.at[tensor.rank], &tensor.dims[tensor.rank]));
  }
  if (lexer->token.kind != OTC_TC_NAME) return otc_tc_unexpected(lexer, "a tensor's name");
  OTC_TRY(otc_tc_check_tensor_name(scope, lexer->token));
  if (tensor.dtype && !tensor.rank && otc_tc_size_named(scope->tc, lexer->token) >= 0)
    return otc_tc_fail(lexer, lexer->token, "'%.*s' is a size, so it cannot be a scalar",
                       OTC_TC_TEXT(lexer->token));
  tensor.place = otc_tc_place(lexer, lexer->token);
  tensor.name = otc_tc_copy_name(scope, otc_tc_take(lexer));
  otc_tc_add_tensor(scope->tc, &tensor);
  return otc_tc_check_limits(scope, lexer->token, NULL);
}

static otc_status parameters(otc_tc_scope *scope, otc_tc_role role) {
  if (role == OTC_TC_OUTPUT && scope->lexer.token.kind == OTC_TC_NAME) return declaration(scope, role);
  OTC_TRY(otc_tc_expect(&scope->lexer, "("));
  if (otc_tc_accept(&scope->lexer, ")")) return OTC_OK;
  do OTC_TRY(declaration(scope, role));
  while (otc_tc_accept(&scope->lexer, ","));
  return otc_tc_expect(&scope->lexer, ")");
}

/* `M = 32`, or just `M` to declare it. */
static otc_status size_clause(otc_tc_scope *scope) {
  otc_tc_lexer *lexer = &scope->lexer;
  otc_tc_token name = lexer->token;
  if (name.kind != OTC_TC_NAME) return otc_tc_unexpected(lexer, "a size");
  OTC_TRY(otc_tc_check_name(scope, otc_tc_take(lexer)));
  const otc_tc_expr *size = NULL, *value = NULL;
  OTC_TRY(otc_tc_resolve_extent(scope, &(otc_tc_node){.token = name}, &size));
  if (!otc_tc_accept(lexer, "=")) return OTC_OK;
  if (scope->tc->sizes.at[size->id].value >= 0 || scope->tc->sizes.at[size->id].argument)
    return otc_tc_fail(lexer, name, "'%.*s' has two values", OTC_TC_TEXT(name));
  if (lexer->token.kind != OTC_TC_INTEGER) return otc_tc_unexpected(lexer, "a whole number, 0 or more");
  OTC_TRY(otc_tc_resolve_extent(scope, &(otc_tc_node){.token = otc_tc_take(lexer)}, &value));
  scope->tc->sizes.at[size->id].value = value->literal.i;
  return OTC_OK;
}

static otc_status signature(otc_tc_scope *scope) {
  otc_tc_lexer *lexer = &scope->lexer;
  OTC_TRY(otc_tc_expect(lexer, "def"));
  if (lexer->token.kind != OTC_TC_NAME) return otc_tc_unexpected(lexer, "the comprehension's name");
  scope->tc->name = otc_arena_printf(&scope->tc->arena, "%s", otc_tc_copy_name(scope, otc_tc_take(lexer)));
  OTC_TRY(otc_tc_bind_generics(*lexer, &scope->generics));
  scope->in_signature = true;
  OTC_TRY(parameters(scope, OTC_TC_INPUT));
  OTC_TRY(otc_tc_expect(lexer, "->"));
  OTC_TRY(parameters(scope, OTC_TC_OUTPUT));
  for (bool more = otc_tc_accept(lexer, "with"); more; more = otc_tc_accept(lexer, ","))
    OTC_TRY(size_clause(scope));
  scope->in_signature = false;
  scope->body = lexer->token.text;
  return OTC_OK;
}

static otc_status definition(otc_tc_scope *scope) {
  otc_tc_lexer *lexer = &scope->lexer;
  OTC_TRY(signature(scope));
  OTC_TRY(otc_tc_expect(lexer, "{"));
  while (!otc_tc_token_is(lexer->token, "}")) {
    if (lexer->token.kind != OTC_TC_NAME) return otc_tc_unexpected(lexer, "a statement or '}'");
    bool declares =
        otc_tc_type_named(scope, lexer->token) && otc_tc_tensor_named(scope->tc, lexer->token) < 0;
    OTC_TRY(declares ? declaration(scope, OTC_TC_TEMPORARY) : otc_tc_parse_statement(scope));
    otc_tc_accept(lexer, ";");
  }
  for (int t = 0; t < scope->tc->tensors.count; t++) {
    const otc_tc_tensor *tensor = &scope->tc->tensors.at[t];
    if (tensor->role == OTC_TC_OUTPUT && !otc_tc_is_written(scope->tc, t))
      return otc_tc_fail(lexer, lexer->token, "the output '%s' is never written", tensor->name);
  }
  otc_tc_take(lexer);
  return OTC_OK;
}

otc_status otc_tc_parse_as(const char *file, const char **source, otc_tc_reading reading, otc_tc *out) {
  *out = (otc_tc){0};
  otc_tc_scope scope = {.tc = out,
                        .lexer = otc_tc_lex(file, *source),
                        .generics = {reading.arguments, reading.argument_count},
                        .keeps_derived = reading.keeps_derived};
  scope.lexer.generics = &scope.generics;
  otc_status status = definition(&scope);
  if (!status) *source = scope.lexer.token.text;
  otc_arena_release(&scope.arena);
  return status;
}

otc_status otc_tc_parse_in(const char *file, const char **source, otc_tc *out) {
  return otc_tc_parse_as(file, source, (otc_tc_reading){0}, out);
}
