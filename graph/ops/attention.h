/* What the attention operators of any domain are made from. */
#pragma once
#include "graph/ops/support.h"

/* The axes of queries, keys and values. Scores have the keys along the last. */
enum { BATCH, HEADS, SEQUENCE, SIZE, RANK };

/* From [batch, sequence, heads * size], and back. */
otc_expr otc_split_heads(otc_builder *b, otc_expr x, int64_t heads);
otc_expr otc_merge_heads(otc_builder *b, otc_expr x);
/* Keys or values with a head for each head of the query. */
otc_expr otc_share_heads(otc_builder *b, otc_expr x, otc_expr query);
/* In the query's compute type. */
otc_expr otc_scaled_scores(otc_builder *b, otc_expr query, otc_expr key, double scale);
otc_expr otc_soft_cap(otc_builder *b, otc_expr scores, double cap);
/* Turns as many pairs at the start of each head as the tables' last axis has angles. A pair is two neighbours
 * if `interleaved`, and else one element from each half. */
otc_expr otc_rotate_pairs(otc_builder *b, otc_expr x, otc_expr cosine, otc_expr sine, bool interleaved);
