/* Evaluates primitives one by one on the host: constant folding, weights, and the ref device. */
#pragma once
#include "base/cancellation.h"
#include "graph/ir/primitives.h"

/* `tensor` has any strides, and may point into the model or a feed. */
typedef struct {
  otc_tensor tensor;
  struct otc_buffer *buffer; /* what it keeps alive, or NULL */
} otc_result;

/* After a success the caller releases each result. `feeds` may be NULL for constants. A failure names its
 * node if `model` is given. */
otc_status otc_evaluate(const otc_model *model, const otc_feed *feeds, int count, const otc_expr *values,
                        otc_result *results);
/* The same for a run, which can be cancelled. A value for whose digest `given` has a tensor is that tensor.
 */
otc_status otc_evaluate_given(const otc_model *model, const otc_feed *feeds, const otc_table *given,
                              otc_cancellation *cancellation, int count, const otc_expr *values,
                              otc_result *results);
void otc_result_release(otc_result *result);

/* `values` and all that they depend on, operands first. */
otc_expr *otc_dependencies(otc_arena *arena, int count, const otc_expr *values, int *found);
/* The same elements as a view or reshape gives, without a copy; false if a reshape needs one. */
bool otc_strided_view(otc_expr view, const int64_t *operand_strides, int64_t *strides, int64_t *offset);
