/* Asks isl's scheduler which statements share a pass over the reduced loops, and in which order they run. */
#pragma once
#include "lower/mapping/mapping.h"
#include "lower/polyhedral/model.h"

/* Within the parallel loops, passes run in turn. Statements that run once for each row have passes of their
 * own. */
typedef struct {
  int *statements; /* in order */
  int *passes;     /* the pass of each of those, counted from 0 */
} otc_ordering;

otc_status otc_order_statements(otc_polyhedral_model *model, const otc_mapping *mapping, otc_arena *arena,
                                otc_ordering *out);
