/* Whether two groups can share one space, and so one kernel. */
#pragma once
#include "fusion/fusion.h"

/* Two without reductions that have the same space, whether or not they share a tensor. */
bool otc_merge_alike_groups(otc_fusion *fusion, const otc_group *first, const otc_group *second,
                            otc_group *out);
/* Gives NULL, and the merged group in `out`, or the reason against it. */
const char *otc_merge_groups(otc_fusion *fusion, otc_group *first, otc_group *second, otc_group *out);
