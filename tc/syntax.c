#include "tc/syntax.h"

#include "tc/generics.h"
#include "tc/notation.h"
#include <assert.h>

enum { MAX_NESTING = 1000 }; /* bounds the recursion, here and over the tree */

typedef struct {
  otc_tc_lexer *lexer;
  otc_arena *arena;
  int nesting;
} reader;

static otc_status expression(reader *r, int binds, const otc_tc_node **out);

bool otc_tc_is_keyword(otc_tc_token token) {
  static const char *const keywords[] = {"def", "where", "in", "exists"};
  for (size_t i = 0; i < OTC_COUNT(keywords); i++)
    if (otc_tc_token_is(token, keywords[i])) return true;
  return false;
}

static otc_tc_node *take_node(reader *r, otc_tc_form form, int fn) {
  otc_tc_node node = {.form = form, .token = otc_tc_take(r->lexer), .fn = fn};
  return otc_arena_copy(r->arena, &node, sizeof node);
}

static otc_status too_deep(const reader *r) {
  return otc_tc_fail(r->lexer, r->lexer->token,
                     "the expression nests more than %d deep; name parts with 'where'", MAX_NESTING);
}

static otc_status attach(reader *r, otc_tc_node *node, const otc_tc_node *arg) {
  assert(arg);
  OTC_PUSH(r->arena, node->args, arg);
  if (node->height <= arg->height) node->height = arg->height + 1;
  return node->height > MAX_NESTING ? too_deep(r) : OTC_OK;
}

static otc_status operand(reader *r, otc_tc_node *node, int binds) {
  const otc_tc_node *arg = NULL;
  OTC_TRY(expression(r, binds, &arg));
  return attach(r, node, arg);
}

/* An operand in a list, where `m...` is any number of them. */
static otc_status list_item(reader *r, otc_tc_node *node) {
  otc_tc_generics *generics = r->lexer->generics;
  if (!generics || r->lexer->token.kind != OTC_TC_NAME || !otc_tc_token_is(otc_tc_peek(*r->lexer), "..."))
    return operand(r, node, OTC_TC_BINDS_CONDITIONAL);
  otc_tc_token pack = otc_tc_take(r->lexer);
  otc_tc_take(r->lexer);
  otc_digest key = otc_digest_of(pack.text, (size_t)pack.length);
  if (!otc_table_get(&generics->packs, key))
    otc_table_put(&generics->packs, r->arena, key, otc_arena_copy(r->arena, &pack, sizeof pack));
  for (int i = 0; i < generics->axis_count; i++) {
    otc_tc_node member = {.token = otc_tc_pack_member(r->lexer, r->arena, pack, i)};
    OTC_TRY(attach(r, node, otc_arena_copy(r->arena, &member, sizeof member)));
  }
  return OTC_OK;
}

/* The function that the current token stands for, or -1. */
static int operator_at(const reader *r, int arity) {
  for (int fn = 0; fn < OTC_FN_COUNT; fn++)
    if (otc_fns[fn].symbol && otc_fns[fn].arity == arity &&
        otc_tc_token_is(r->lexer->token, otc_fns[fn].symbol))
      return fn;
  return -1;
}

static otc_status primary(reader *r, const otc_tc_node **out) {
  if (otc_tc_accept(r->lexer, "(")) {
    OTC_TRY(expression(r, OTC_TC_BINDS_CONDITIONAL, out));
    return otc_tc_expect(r->lexer, ")");
  }
  otc_tc_token token = r->lexer->token;
  if (token.kind == OTC_TC_END || token.kind == OTC_TC_SYMBOL || otc_tc_is_keyword(token))
    return otc_tc_unexpected(r->lexer, "an expression");
  otc_tc_node *node = take_node(r, OTC_TC_LEAF, 0);
  *out = node;
  if (token.kind != OTC_TC_NAME) return OTC_OK;
  if (otc_tc_accept(r->lexer, ".")) {
    node->form = OTC_TC_DIMENSION;
    if (r->lexer->token.kind != OTC_TC_INTEGER) return otc_tc_unexpected(r->lexer, "the number of an axis");
    return attach(r, node, take_node(r, OTC_TC_LEAF, 0));
  }
  if (!otc_tc_accept(r->lexer, "(")) return OTC_OK;
  node->form = OTC_TC_APPLY;
  if (otc_tc_accept(r->lexer, ")")) return OTC_OK;
  do OTC_TRY(list_item(r, node));
  while (otc_tc_accept(r->lexer, ","));
  return otc_tc_expect(r->lexer, ")");
}

static otc_status unary(reader *r, const otc_tc_node **out) {
  int fn = operator_at(r, 1);
  if (fn < 0) return primary(r, out);
  otc_tc_node *node = take_node(r, OTC_TC_OPERATOR, fn);
  *out = node;
  return operand(r, node, OTC_TC_BINDS_UNARY);
}

static otc_status choice(reader *r, const otc_tc_node **condition) {
  otc_tc_node *node = take_node(r, OTC_TC_CHOICE, 0);
  OTC_TRY(attach(r, node, *condition));
  *condition = node;
  OTC_TRY(operand(r, node, OTC_TC_BINDS_CONDITIONAL));
  OTC_TRY(otc_tc_expect(r->lexer, ":"));
  return operand(r, node, OTC_TC_BINDS_CONDITIONAL);
}

/* Takes the operators that bind at least as tightly as `binds`. */
static otc_status expression(reader *r, int binds, const otc_tc_node **out) {
  if (++r->nesting > MAX_NESTING) return too_deep(r);
  OTC_TRY(unary(r, out));
  for (int fn = operator_at(r, 2); fn >= 0 && otc_tc_precedence((otc_fn)fn) >= binds;
       fn = operator_at(r, 2)) {
    otc_tc_node *node = take_node(r, OTC_TC_OPERATOR, fn);
    OTC_TRY(attach(r, node, *out));
    OTC_TRY(operand(r, node, otc_tc_precedence((otc_fn)fn) + 1));
    *out = node;
  }
  if (binds == OTC_TC_BINDS_CONDITIONAL && otc_tc_token_is(r->lexer->token, "?")) OTC_TRY(choice(r, out));
  r->nesting--;
  return OTC_OK;
}

otc_status otc_tc_parse_expression(otc_tc_lexer *lexer, otc_arena *arena, const otc_tc_node **out) {
  return expression(&(reader){lexer, arena}, OTC_TC_BINDS_CONDITIONAL, out);
}

otc_status otc_tc_parse_primary(otc_tc_lexer *lexer, otc_arena *arena, const otc_tc_node **out) {
  return primary(&(reader){lexer, arena}, out);
}
