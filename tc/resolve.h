/* From expressions as written to the IR: names get their meaning, and values their types. */
#pragma once
#include "tc/generics.h"
#include "tc/ir.h"
#include "tc/syntax.h"

typedef struct {
  const otc_tc_expr *expr; /* NULL for a bare number, which takes its type from where it is used */
  otc_tc_token token;
  bool negative; /* of a bare number */
} otc_tc_value;

typedef struct {
  otc_tc *tc;
  otc_tc_lexer lexer;
  otc_arena arena;    /* for what ends with the parse */
  bool in_signature;  /* a new name is a size there, and an index in the body */
  bool in_derived;    /* the text is one of tc/derived.h, which no tensor may capture */
  bool keeps_derived; /* see otc_tc_reading */
  const char *body;   /* where it starts, once the signature is read */
  otc_tc_generics generics;
  OTC_LIST(otc_tc_access) accesses; /* of the statement */
  otc_table lets;                   /* the statement's otc_tc_value, by name */
  otc_table indices;                /* the names that the statement has used as indices */
  int operations;                   /* resolved so far, those of derived functions included */
} otc_tc_scope;

/* Each gives an id, or -1. An output has no type until it is declared with one or written. */
int otc_tc_tensor_named(const otc_tc *tc, otc_tc_token name);
int otc_tc_size_named(const otc_tc *tc, otc_tc_token name);
otc_dtype otc_tc_type_named(const otc_tc_scope *scope, otc_tc_token name); /* or OTC_NO_DTYPE */
/* Of a fraction that nothing else gives a type. */
static inline otc_dtype otc_tc_default_float(const otc_tc_scope *scope) {
  return scope->generics.real == OTC_F64 ? OTC_F64 : OTC_F32;
}
/* Fails on a name that the language itself uses for a type or a constant, or as a keyword. */
otc_status otc_tc_check_name(const otc_tc_scope *scope, otc_tc_token name);
/* Also fails on the name of a function or of another tensor. */
otc_status otc_tc_check_tensor_name(const otc_tc_scope *scope, otc_tc_token name);
const char *otc_tc_copy_name(otc_tc_scope *scope, otc_tc_token name);

/* Fails once the definition is past a limit of tc/ir.h. `latest` may be NULL. */
otc_status otc_tc_check_limits(const otc_tc_scope *scope, otc_tc_token at, const otc_tc_expr *latest);

otc_status otc_tc_define(otc_tc_scope *scope, otc_tc_token name, const otc_tc_node *node);
/* A bare number takes the type `expected` if it is of that kind, else float or index. */
otc_status otc_tc_resolve(otc_tc_scope *scope, const otc_tc_node *node, otc_dtype expected,
                          const otc_tc_expr **out);
/* A dimension or a range's bound: an index expression of sizes, numbers and scalar inputs. */
otc_status otc_tc_resolve_extent(otc_tc_scope *scope, const otc_tc_node *node, const otc_tc_expr **out);
otc_status otc_tc_resolve_index(otc_tc_scope *scope, otc_tc_token name, const otc_tc_expr **out);
/* Builds `formula`, a text of our own in which each of the `letters` names one of `values`. Calls of derived
 * functions stay as they are. */
const otc_tc_expr *otc_tc_formula(otc_tc *tc, const char *formula, const char *letters,
                                  const otc_tc_expr *const *values);
