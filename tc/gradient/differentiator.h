/* What the steps of differentiation share. gradient.c says how they fit together. */
#pragma once
#include "tc/ranges.h"

typedef const otc_tc_expr *expr;
typedef OTC_LIST(otc_tc_statement) otc_statements;

typedef struct {
  bool varies;          /* with an input whose gradient is wanted */
  otc_statements parts; /* sums into the tensor's own elements, which add up to its gradient */
  expr element;         /* if it is a stored gradient: an element of it, */
  otc_tc_exprs terms;   /* and what is added up there */
} otc_tensor_notes;

/* New tensors and statements join those of the parsed definition, in `tc`. */
typedef struct {
  otc_tc *tc;
  otc_arena *arena;
  const char *file;
  otc_statements statements; /* the forward ones in single-assignment form, and then the backward ones */
  otc_statements quotients;  /* those that make an output by a division */
  otc_table notes, varies, suffixes;
  int place;  /* of the statement that is being rewritten or differentiated */
  int visits; /* of expressions, by the chain rule */
  otc_status failure;
} otc_differentiator;

/* The conditions under which a value takes part, innermost first. */
typedef struct otc_condition {
  expr test;
  bool holds;
  bool guards; /* it is that of a `? :`, so a read under it may be outside its tensor where it fails */
  const struct otc_condition *outer;
} otc_condition;

static inline bool otc_is_call_of(expr e, otc_fn fn) { return e->kind == OTC_TC_CALL && e->id == (int)fn; }

/* ---- gradient.c ---- */

/* Keeps the first failure, which points at the current statement. */
void otc_cannot_differentiate(otc_differentiator *d, const char *format, ...) OTC_PRINTF(2, 3);
otc_tensor_notes *otc_notes_on(otc_differentiator *d, int tensor);

/* ---- building.c. Every range starts at 0. ---- */

/* `text`, in which a, b, c and d stand for the operands. */
expr otc_formula_of(otc_differentiator *d, const char *text, const expr operands[4]);
#define OTC_FORMULA(d, text, ...) otc_formula_of(d, text, (expr[4]){__VA_ARGS__})
expr otc_number_like(otc_differentiator *d, expr e, double value);
expr otc_converted(otc_differentiator *d, expr e, otc_dtype type);
/* `stem`, with a number after it if that name is taken. */
const char *otc_fresh_name(otc_differentiator *d, const char *stem);
expr otc_fresh_index(otc_differentiator *d, const char *stem);
/* The same element of a new temporary with the same dimensions. It is named by `format` and the old name. */
expr otc_element_like(otc_differentiator *d, expr element, const char *format, otc_dtype type);
expr otc_first_element(otc_differentiator *d, int tensor);
/* A statement over every element of the tensor, whose target has the indices of `element` where it can. */
otc_tc_statement otc_over_whole(otc_differentiator *d, expr element);
otc_tc_range *otc_range_to_change(otc_tc_statement *statement, expr index);
otc_tc_exprs otc_indices_in(otc_differentiator *d, expr e);
bool otc_uses_index(expr e, expr index);
/* Whether the subscripts are indices, each its own, that run over the whole tensor. */
bool otc_is_whole(const otc_differentiator *d, const otc_tc_statement *over, expr element);
/* Whether the first target uses every index. */
bool otc_reduces_nothing(otc_differentiator *d, const otc_tc_statement *statement);
/* Appends `target update=! value`, with the ranges and scan of `over`, and returns the target. */
expr otc_append(otc_differentiator *d, const otc_tc_statement *over, otc_tc_update update, expr target,
                expr value);

/* Start from {0}. */
typedef struct {
  otc_table results;
  const int *versions; /* by tensor: the one to read in its place, or -1 for zeros. May be NULL */
} otc_substitution;
/* All replacements must be named before the first otc_substitute. */
void otc_replace(otc_differentiator *d, otc_substitution *s, expr old, expr replacement);
expr otc_substitute(otc_differentiator *d, otc_substitution *s, expr e);
/* `e`, with the subscripts of `to` for the indices of the element `from`. */
expr otc_moved(otc_differentiator *d, expr e, expr from, expr to);

/* ---- linear.c ---- */

/* An integer expression as `constant` plus multiples of parts that are not sums. */
typedef struct {
  expr part;
  int64_t times;
} otc_multiple;
typedef struct {
  OTC_LIST(otc_multiple) terms; /* some may be 0 times their part */
  int64_t constant;
} otc_linear;
otc_linear otc_linear_form(otc_differentiator *d, expr e);
/* With equal parts collected: `(h - i) + i` is `h`. */
expr otc_collected(otc_differentiator *d, expr e);
/* Whether the ranges alone show that `test` has that outcome. */
bool otc_is_certain(otc_differentiator *d, const otc_tc_statement *over, expr test, bool outcome);
/* The index in `index * step`, or NULL. */
expr otc_stepped_index(otc_differentiator *d, expr e, expr *step);
/* Whether the form of its subscripts shows that no two points have the same target. */
bool otc_is_one_to_one(otc_differentiator *d, const otc_tc_statement *statement);

/* ---- single_assignment.c ---- */

/* Appends the definition's statements in a form in which each tensor is written once. */
void otc_make_single_assignments(otc_differentiator *d);

/* ---- updates.c ---- */

/* Passes `gradient`, that of the statement's target, on to what the statement reads. */
void otc_differentiate_statement(otc_differentiator *d, const otc_tc_statement *statement, expr gradient);

/* ---- chain_rule.c ---- */

bool otc_varies(otc_differentiator *d, expr e);
/* Passes `gradient`, that of `e` at each point of the statement, on to the reads under `e`. */
void otc_apply_chain_rule(otc_differentiator *d, const otc_tc_statement *statement, expr e, expr gradient,
                          const otc_condition *when);

/* ---- derivatives.c ---- */

/* The gradient of a call's operand, from that of its `result`. NULL if it is 0 or was refused. */
expr otc_operand_gradient(otc_differentiator *d, expr call, int operand, expr result, expr gradient);

/* ---- reads.c ---- */

/* Adds a part to the gradient of the tensor that is read: `gradient`, at the element that each point reads.
 */
void otc_transpose_read(otc_differentiator *d, const otc_tc_statement *statement, expr read, expr gradient,
                        const otc_condition *when);

/* ---- strides.c ---- */

/* Those arguments, and the sum that they become. So far it has only its ranges. */
typedef struct {
  expr read, gradient;
  const otc_condition *when;
  otc_tc_statement sum;
} otc_pending_read;
/* Leaves any read but a strided convolution's as it is. */
void otc_remove_strides(otc_differentiator *d, const otc_tc_statement *forward, otc_pending_read *p);

/* ---- sums.c ---- */

expr otc_sum_of(otc_differentiator *d, expr a, expr b); /* `a` may be NULL */
/* Adds up the parts of a tensor's gradient, and gives it at `element`; NULL if there are none. It is a plain
 * read unless `may_divide`. */
expr otc_gradient_at(otc_differentiator *d, expr element, bool may_divide);
/* Adds them up into the tensor `gradient`. */
void otc_store_gradient(otc_differentiator *d, int tensor, int gradient);
