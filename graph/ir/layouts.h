/* Lets a definition order a tensor's memory for a CPU, whose vectors need long contiguous runs. */
#pragma once
#include "graph/ir/builder.h"

/* Fewer channels leave too much of a vector idle. */
enum { OTC_FEWEST_CHANNEL_LANES = 8 };

/* The same value. On a CPU it is computed once, in row-major order, and not inside each user. */
otc_expr otc_materialise(otc_builder *b, otc_expr x);
/* The same for [N, C, ...], with the channels innermost, and also on a GPU. */
otc_expr otc_materialise_channels_last(otc_builder *b, otc_expr x);
static inline bool otc_is_materialised(otc_expr value) { return value->is_kept && !value->constant; }

/* Whether windows that slide along padded rows of this length are faster over a padded copy. Otherwise their
 * kernel peels the ends of each row, which takes a scalar step for each tap of each window there. */
bool otc_is_worth_padding(otc_size length, int64_t taps, int64_t stride);

/* A forecast of whether fusion will lay [N, C, ...] out with the channels innermost. */
bool otc_is_channels_last(otc_expr x);
/* x itself if it is, or else a copy that is. */
otc_expr otc_with_channels_last(otc_builder *b, otc_expr x);
/* Whether samples of x, at positions that its channels share, are best taken a vector of channels at a time.
 * They must be many enough to repay a transpose. If `count` is symbolic, the answer becomes a guard. */
bool otc_samples_along_channels(otc_expr x, otc_size count, double samples_each);
