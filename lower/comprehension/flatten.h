/* Simplifies a group's terms: members inlined, dimensions ordered as in memory, contiguous ones merged. */
#pragma once
#include "fusion/terms/inline.h"

/* Fills `inlined`, whose `loads` it leaves stale, and gives the new space, with its reduced dimensions last.
 * The only loads of members that remain are those of reductions, and they have no offset. */
otc_space otc_flatten_group(otc_fusion *fusion, otc_group *group, otc_inlined *inlined);
/* A dimension whose middle a concat joins at, or -1. */
int otc_find_halved(otc_inlined *inlined, const otc_group *group, const otc_space *space);
/* Has one point compute both halves of a concat of two equal parts. That removes the guard, and a rotary
 * embedding then reads each element once. On the CPU a point may instead compute a whole row of up to four
 * elements, so that vectors run across rows. Gives how many values and offsets each member then has in
 * `inlined`. */
int otc_fold_points(const otc_group *group, bool gpu, otc_space *space, otc_inlined *inlined);
