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
/* These two also give the present value of a dynamic size, and the typical one of a symbolic size. */
int64_t otc_size_of(const otc_tc *tc, const otc_tc_expr *constant);
int64_t otc_tensor_count(const otc_tc *tc, int tensor);
/* `counts_points`: one variable runs over all of a statement's. */
bool otc_needs_wide_index(const otc_tc *tc, bool counts_points);
/* By serial: every expression that a statement uses, targets included; NULL for the others. */
const otc_tc_expr **otc_used_expressions(const otc_tc *tc, otc_arena *arena);

/* How an expression changes over `width` consecutive values of one index, from a multiple of `width`. */
typedef struct {
  bool known; /* it is its first value plus `step` for each; a known value that is no index has step 0 */
  int64_t step;
  int64_t multiple; /* that the first value is of; 0 if that value is 0 */
} otc_progress;

typedef struct {
  const otc_tc *tc;
  int index;
  int64_t width; /* 0 for all of the index's values */
  struct otc_remembered_progress *remembered;
} otc_lanes;

otc_lanes otc_lanes_along(const otc_tc *tc, int index, int64_t width, otc_arena *arena);
bool otc_is_uniform(const otc_lanes *lanes, const otc_tc_expr *expr);
/* Of the offset in memory that a read or target has. */
otc_progress otc_offset_progress(const otc_lanes *lanes, const otc_tc_expr *read);
