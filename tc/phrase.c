#include "tc/phrase.h"

#include "base/text.h"
#include "tc/derived.h"
#include "tc/notation.h"
#include <string.h>

/* Lengths in characters: a longer expression is split, and a shorter one is clearer repeated than named. */
enum { LONGEST = 80, WORTH_A_NAME = 10 };

typedef struct {
  const char *text;
  int binds;
  int uses; /* 0 once it has a name */
} phrase;

static phrase *entry(otc_tc_phrases *p, const otc_tc_expr *expr) {
  phrase *found = otc_table_get(&p->phrases, expr->digest);
  if (!found) otc_table_put(&p->phrases, p->arena, expr->digest, found = OTC_NEW(p->arena, phrase, 1));
  return found;
}

void otc_tc_phrase_use(otc_tc_phrases *p, const otc_tc_expr *expr) {
  if (entry(p, expr)->uses++) return;
  for (int i = 0; i < expr->arg_count; i++) otc_tc_phrase_use(p, expr->args[i]);
}

static bool is_taken(const otc_tc *tc, const char *name) {
  bool taken = false;
  for (int i = 0; i < tc->sizes.count; i++) taken |= !strcmp(tc->sizes.at[i].name, name);
  for (int i = 0; i < tc->indices.count; i++) taken |= !strcmp(tc->indices.at[i], name);
  for (int i = 0; i < tc->tensors.count; i++) taken |= !strcmp(tc->tensors.at[i].name, name);
  return taken;
}

static void give_name(otc_tc_phrases *p, phrase *ph) {
  const char *name;
  do name = otc_arena_printf(p->arena, "v%d", p->next_name++);
  while (is_taken(p->tc, name));
  OTC_PUSH(p->arena, p->lets, otc_arena_printf(p->arena, "%s = %s", name, ph->text));
  *ph = (phrase){.text = name, .binds = OTC_TC_BINDS_ATOM};
}

static const char *literal_phrase(otc_tc_phrases *p, const otc_tc_expr *literal, otc_dtype expected) {
  const char *text = otc_tc_literal_text(p->arena, literal->dtype, literal->literal);
  if (literal->dtype == expected || literal->dtype == OTC_BOOL) return text;
  return otc_arena_printf(p->arena, "%s(%s)", otc_dtypes[literal->dtype].tc_name, text);
}

/* The type that the parser would give a bare number as this operand. */
static otc_dtype expected_type(const otc_tc_expr *expr, int operand) {
  bool call = expr->kind == OTC_TC_CALL;
  /* A cast or a minus sign would become part of the number. */
  if (expr->kind == OTC_TC_CAST || (call && expr->id == OTC_NEG)) return OTC_NO_DTYPE;
  if (call && expr->id >= OTC_FN_COUNT) return OTC_F32;
  if ((call || expr->kind == OTC_TC_IF) && expr->arg_count > 1) {
    const otc_tc_expr *partner = expr->args[expr->arg_count - (operand == expr->arg_count - 1 ? 2 : 1)];
    if (partner->kind != OTC_TC_LITERAL) return otc_compute_type(partner->dtype);
  }
  return otc_is_float(expr->args[operand]->dtype) ? OTC_F32 : OTC_INDEX;
}

/* An operand, in parentheses if it binds less tightly than `binds`. */
static const char *operand(otc_tc_phrases *p, const otc_tc_expr *expr, int i, int binds) {
  const otc_tc_expr *arg = expr->args[i];
  if (arg->kind == OTC_TC_LITERAL) return literal_phrase(p, arg, expected_type(expr, i));
  const phrase *ph = entry(p, arg);
  return ph->binds < binds ? otc_arena_printf(p->arena, "(%s)", ph->text) : ph->text;
}

static const char *applied(otc_tc_phrases *p, const char *name, const otc_tc_expr *expr) {
  const char *list = "";
  for (int i = 0; i < expr->arg_count; i++)
    list = otc_arena_printf(p->arena, "%s%s%s", list, i ? ", " : "", operand(p, expr, i, 0));
  return otc_arena_printf(p->arena, "%s(%s)", name, list);
}

static phrase call_phrase(otc_tc_phrases *p, const otc_tc_expr *call) {
  if (call->id >= OTC_FN_COUNT)
    return (phrase){applied(p, otc_tc_derived_functions[call->id - OTC_FN_COUNT].name, call),
                    OTC_TC_BINDS_ATOM};
  const otc_fn_info *fn = &otc_fns[call->id];
  if (!fn->symbol) return (phrase){applied(p, fn->name, call), OTC_TC_BINDS_ATOM};
  if (fn->arity == 1)
    return (phrase){otc_arena_printf(p->arena, "%s%s", fn->symbol, operand(p, call, 0, OTC_TC_BINDS_ATOM)),
                    OTC_TC_BINDS_UNARY};
  int binds = otc_tc_precedence((otc_fn)call->id);
  return (phrase){otc_arena_printf(p->arena, "%s %s %s", operand(p, call, 0, binds), fn->symbol,
                                   operand(p, call, 1, binds + 1)),
                  binds};
}

/* From the operands' current phrases. */
static phrase compose(otc_tc_phrases *p, const otc_tc_expr *expr) {
  const char *text = "";
  switch (expr->kind) {
  case OTC_TC_LITERAL: break; /* its text depends on where it stands */
  case OTC_TC_SIZE:
    text = p->tc->sizes.at[expr->id].name;
    if (p->tc->sizes.at[expr->id].argument) text = otc_arena_printf(p->arena, "index(%s)", text);
    break;
  case OTC_TC_INDEX: text = p->tc->indices.at[expr->id]; break;
  case OTC_TC_READ: text = applied(p, p->tc->tensors.at[expr->id].name, expr); break;
  case OTC_TC_CAST: text = applied(p, otc_dtypes[expr->dtype].tc_name, expr); break;
  case OTC_TC_CHECKED: text = applied(p, "checked", expr); break;
  case OTC_TC_DRAW: text = applied(p, otc_fns[OTC_STANDARD_GAMMA].name, expr); break;
  case OTC_TC_CALL: return call_phrase(p, expr);
  case OTC_TC_IF:
    text = otc_arena_printf(p->arena, "%s ? %s : %s", operand(p, expr, 0, 1), operand(p, expr, 1, 1),
                            operand(p, expr, 2, 0));
    return (phrase){text, OTC_TC_BINDS_CONDITIONAL};
  }
  return (phrase){text, OTC_TC_BINDS_ATOM};
}

static bool name_longest_operand(otc_tc_phrases *p, const otc_tc_expr *expr) {
  phrase *longest = NULL;
  for (int i = 0; i < expr->arg_count; i++) {
    phrase *ph = entry(p, expr->args[i]);
    if (ph->uses && expr->args[i]->arg_count && (!longest || strlen(ph->text) > strlen(longest->text)))
      longest = ph;
  }
  if (longest) give_name(p, longest);
  return longest;
}

static bool is_plain_read(const otc_tc_expr *expr) {
  for (int i = 0; i < expr->arg_count; i++)
    if (expr->args[i]->arg_count) return false;
  return expr->kind == OTC_TC_READ;
}

static phrase compose_within_line(otc_tc_phrases *p, const otc_tc_expr *expr) {
  phrase made;
  do made = compose(p, expr);
  while (strlen(made.text) > LONGEST && name_longest_operand(p, expr));
  return made;
}

static void build(otc_tc_phrases *p, const otc_tc_expr *expr) {
  phrase *ph = entry(p, expr);
  if (ph->text) return;
  for (int i = 0; i < expr->arg_count; i++) build(p, expr->args[i]);
  phrase made = compose_within_line(p, expr);
  ph->text = made.text;
  ph->binds = made.binds;
  bool is_long = expr->arg_count && !is_plain_read(expr) && strlen(ph->text) >= WORTH_A_NAME;
  if (ph->uses > 1 && (is_long || expr->kind == OTC_TC_DRAW)) give_name(p, ph);
}

const char *otc_tc_phrase(otc_tc_phrases *p, const otc_tc_expr *expr, otc_dtype expected) {
  if (expr->kind == OTC_TC_LITERAL) return literal_phrase(p, expr, expected);
  build(p, expr);
  return entry(p, expr)->text;
}

const char *otc_tc_target_phrase(otc_tc_phrases *p, const otc_tc_expr *target) {
  for (int i = 0; i < target->arg_count; i++) build(p, target->args[i]);
  return compose_within_line(p, target).text;
}
