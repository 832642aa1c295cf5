/* Questions about a comprehension whose sizes are all bound, for the mapper and the emitters. */
#pragma once
#include "tc/ir.h"

/* Generated names, which comprehensions and kernels share. Tensors are numbered within their role. */
char *otc_index_name(otc_arena *arena, int index);
char *otc_tensor_name(otc_arena *arena, otc_tc_role role, int number);

/* Whether the kernel is given the size when it is launched. A tensor's own size is dynamic but of no use to
 * it.
 */
bool otc_is_size_argument(const otc_tc *tc, int size);
/* A size's number, or its expression if it is symbolic. */
static inline otc_size otc_expression_of(const otc_tc_size *size) {
  return size->expression ? size->expression : size->value;
}
/* By otc_size_of. */
int64_t otc_tensor_count(const otc_tc *tc, int tensor);
/* `counts_points`: one variable runs over all of a statement's. */
bool otc_needs_wide_index(const otc_tc *tc, bool counts_points);
/* Of a float32, between two numbers. */
bool otc_is_clamp(const otc_tc_expr *expr);
static inline bool otc_is_extreme_of_floats(const otc_tc_statement *statement) {
  return (statement->update == OTC_TC_MIN || statement->update == OTC_TC_MAX) &&
         statement->targets[0]->dtype == OTC_F32;
}
/* By serial: every expression that a statement uses, targets included; NULL for the others. */
const otc_tc_expr **otc_used_expressions(const otc_tc *tc, otc_arena *arena);
