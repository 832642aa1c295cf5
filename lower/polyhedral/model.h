/* A lowered comprehension in isl's terms: its subscripts and guards, statements' domains, and access
 * relations.
 *
 * A *point* gives every index a value. A statement's instances, "S2[i, k]", have only the indices that it
 * uses. Dynamic sizes are parameters. What is not quasi-affine, such as a product of two of those or an index
 * from data, may be any element along its axis. */
#pragma once
#include "base/status.h"
#include "base/text.h"
#include "tc/ir.h"

#include <isl/aff.h>
#include <isl/ast.h>
#include <isl/map.h>
#include <isl/set.h>
#include <isl/union_map.h>
#include <isl/union_set.h>

typedef struct {
  isl_ctx *isl;
  const otc_tc *tc;
  otc_arena arena;
  int64_t largest_extent;        /* that an index is taken to have; 0 for their true ones */
  otc_table functions, verdicts; /* of the expressions so far */
  OTC_LIST(isl_pw_aff *) owned;
} otc_polyhedral_model;

/* The caller closes it, also after a failure. */
otc_status otc_open_model(otc_polyhedral_model *model, const otc_tc *tc);
void otc_close_model(otc_polyhedral_model *model);
/* Fails if isl has, since the model was opened. */
otc_status otc_model_status(const otc_polyhedral_model *model, const char *task);

__isl_give isl_set *otc_all_points(const otc_polyhedral_model *model);
/* Both are over points, and NULL for what is not quasi-affine. */
__isl_give isl_pw_aff *otc_affine_function(otc_polyhedral_model *model, const otc_tc_expr *subscript);
__isl_give isl_set *otc_affine_condition(otc_polyhedral_model *model, const otc_tc_expr *comparison);
/* Whether it is quasi-affine in its two operands, and then the function that it makes of theirs. */
bool otc_is_affine_operation(const otc_tc *tc, const otc_tc_expr *expr);
__isl_give isl_pw_aff *otc_affine_operation(const otc_polyhedral_model *model, const otc_tc_expr *expr,
                                            __isl_take isl_pw_aff *a, __isl_take isl_pw_aff *b);
/* Subscripts share their parts, so each is derived once for a key. */
typedef __isl_give isl_pw_aff *otc_derivation(otc_polyhedral_model *model, const otc_tc_expr *expr);
__isl_give isl_pw_aff *otc_remembered_function(otc_polyhedral_model *model, otc_digest key,
                                               const otc_tc_expr *expr, otc_derivation *derivation);

/* From points to a statement's instances there, within its domain. */
__isl_give isl_map *otc_instances_at(otc_polyhedral_model *model, int statement);
__isl_give isl_set *otc_domain_of(otc_polyhedral_model *model, int statement);

typedef struct {
  const otc_tc_expr *element;
  isl_map *relation; /* from instances to elements, where the guards around it hold */
} otc_access;
typedef OTC_LIST(otc_access) otc_accesses;

/* What a statement reads of the tensors of one role. The caller frees the relations. */
otc_accesses otc_reads_of(otc_polyhedral_model *model, int statement, otc_tc_role role);
__isl_give isl_map *otc_write_of(otc_polyhedral_model *model, int statement);

/* From each write to the reads that see it, by isl's dataflow analysis. A reduction reads its own target. */
__isl_give isl_union_map *otc_flow_dependences(otc_polyhedral_model *model);
/* As comments, one line for each pair of statements. */
void otc_print_dependences(otc_polyhedral_model *model, otc_text *out);

/* With the prelude's functions. */
const char *otc_c_text(otc_arena *arena, __isl_take isl_ast_expr *expr);
/* Frees the printer. */
const char *otc_printed(otc_arena *arena, __isl_take isl_printer *printer);
