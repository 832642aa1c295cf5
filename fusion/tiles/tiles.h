/* Forms the steps that are tiled kernels. */
#pragma once
#include "fusion/stages.h"

/* Both arrays are by id. */
typedef struct {
  otc_fusion *fusion;
  bool *taken; /* it is part of a step */
  int *latest; /* the id of the last contraction that it depends on, or is; or 0 */
} otc_claims;

/* Whether a kernel rather than a library is to do the work that ends in a matmul: as tuned, or by default. */
bool otc_generates(const otc_target *target, otc_expr matmul, const char *name, bool by_default);

/* Whether a matmul's right operand is one constant matrix. */
bool otc_has_weights(otc_expr matmul);
/* Whether its right operand is computed from smaller weights in each run. */
bool otc_dequantises(otc_expr matmul);
/* The matmul that only `scores` needs, each element at its own position; or NULL. */
otc_expr otc_scores_of(otc_expr scores, const otc_uses *uses);

void otc_add_tiled_product(otc_claims *claims, otc_expr contraction);
/* Decides which of its operands are in memory, and which it computes. */
void otc_place_tiled_operands(otc_fusion *fusion, otc_step *step);

/* Both look for a chain of stencils that starts by reading `source`. The first marks its convs, if it has
 * any. */
bool otc_mark_stencil_convs(otc_claims *claims, otc_expr source, otc_fallback *marks);
void otc_add_stencils(otc_claims *claims, otc_expr source);

void otc_add_line_step(otc_claims *claims, otc_expr value);
/* Has a scatter's data computed into the memory of its result. */
void otc_place_scattered_data(otc_fusion *fusion, otc_step *step);

otc_step *otc_new_tiled_step(otc_fusion *fusion, otc_expr contraction);
