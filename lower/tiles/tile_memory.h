/* Where a block's tiles lie in its memory. */
#pragma once
#include "lower/tiles/tiling.h"

/* Sets each tile's room, copies and place, and gives the bytes of all; INT64_MAX if one has no bound. */
int64_t otc_lay_out_tiles(const otc_tc *tc, const otc_stages *stages, bool gpu, int copies,
                          otc_part_tiling *part);
