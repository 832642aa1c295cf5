/* A conv of one group and stride 1 as a sum over its taps, each of which is a matmul of the channels. */
#pragma once
#include "graph/ir/builder.h"

/* One matmul reads the input once, and gives a plane for each tap and filter. The result is the sum of those
 * planes, each shifted by its tap. */
otc_expr otc_conv_as_shifted_planes(otc_builder *b, otc_expr conv);

/* Each tap has its own matmul, over only the positions where it reads the input. The padding must be fixed.
 */
otc_expr otc_conv_as_cropped_taps(otc_builder *b, otc_expr conv);
