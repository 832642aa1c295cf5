/* Decides guards and bounds within a box of points. */
#pragma once
#include "fusion/fusion.h"
#include "lower/polyhedral/model.h"

/* Each index lies in [begin, end). */
typedef struct {
  int64_t begin[OTC_MAX_DIMS], end[OTC_MAX_DIMS];
} otc_box;

typedef enum { OTC_SOMETIMES, OTC_NEVER, OTC_ALWAYS } otc_verdict;

/* Whether an access stays `before` elements from the start of its tensor and `after` from its end. */
bool otc_has_margins(otc_polyhedral_model *model, const otc_box *box, const otc_tc_expr *access, int before,
                     int after);
/* Whether a bool expression holds at the points of a box. OTC_SOMETIMES is also the answer in doubt. */
otc_verdict otc_decide(otc_polyhedral_model *model, const otc_box *box, const otc_tc_expr *condition);
/* The values of an index at which a comparison can have that outcome lie in [*begin, *end). False if there
 * are none. */
bool otc_find_outcome(otc_polyhedral_model *model, const otc_box *box, const otc_tc_expr *comparison,
                      bool outcome, int index, int64_t *begin, int64_t *end);
