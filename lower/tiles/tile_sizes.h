/* The cost model for tiles. It starts from those that suit the device, and shrinks them until their
 * footprints fit. */
#pragma once
#include "lower/tiles/tiling.h"

/* Completes a tiling that has its splits. False if none fits, or it would compute too much twice. */
bool otc_size_tiles(const otc_target *target, const otc_tc *tc, const otc_stages *stages, otc_arena *arena,
                    otc_tiling *tiling);
