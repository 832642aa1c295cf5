/* A conv in other primitives. `conv` gives the geometry and the shapes; `x` and `w` stand in for its
 * operands, and may have any type. */
#pragma once
#include "graph/ir/builder.h"

otc_expr otc_channels_last(otc_builder *b, otc_expr x);
otc_expr otc_channels_first(otc_builder *b, otc_expr x);
otc_expr otc_pad_for_conv(otc_builder *b, otc_expr conv, otc_expr x, otc_expr fill);
/* For one group: [images, positions..., taps * channels], with `fill` in the padding. */
otc_expr otc_conv_patches(otc_builder *b, otc_expr conv, otc_expr x, otc_expr fill);
/* What those are multiplied by: a column for each filter. */
otc_expr otc_filter_matrix(otc_builder *b, otc_expr w);
otc_expr otc_conv_as_matmul(otc_builder *b, otc_expr conv);
otc_expr otc_conv_as_reduction(otc_builder *b, otc_expr conv, otc_expr x, otc_expr w);
/* The same for the conv's own operands, over a copy of the input that needs no bounds checks along its rows.
 */
otc_expr otc_conv_along_rows(otc_builder *b, otc_expr conv);
/* For one group: the same over a copy with a row for each tap, so that no filter reads with a stride. */
otc_expr otc_conv_over_windows(otc_builder *b, otc_expr conv);
/* A conv without padding along its last axis, over a copy of the input that has it. */
otc_expr otc_conv_over_padded_copy(otc_builder *b, otc_expr conv);
