/* What the matching of contractions shares with the rules for convs. */
#pragma once
#include "fusion/stages.h"

bool otc_can_be_tiled(const otc_fusion *fusion, otc_expr contraction);
/* The form that beats giving the contraction to a library as it is, if there is one. `feeds_conv` says by id
 * which values a later contraction wants with their channels last. */
otc_fallback otc_preferred_form(const otc_fusion *fusion, otc_expr value, const bool *feeds_conv);
/* The form of one that nothing has taken. */
otc_fallback otc_fallback_for(const otc_fusion *fusion, otc_expr value);
