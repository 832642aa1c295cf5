/* Decides which terms of a flattened group are computed once, in statements of their own. */
#pragma once
#include "fusion/terms/inline.h"

/* Which elements stay for use after a reduction, which otherwise computes them again. */
typedef enum { OTC_KEEP_NOTHING, OTC_KEEP_COSTLY, OTC_KEEP_ALL } otc_keeping;

/* By term id: those, and what follows from a reduction and is the same along its row. */
const bool *otc_find_temporaries(otc_inlined *inlined, const otc_group *group, uint32_t reduced,
                                 otc_keeping keeping);
/* Whether the member has an element for each point of the space, not one for each row. */
bool otc_member_is_full(const otc_group *group, int member);
