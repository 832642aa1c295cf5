/* The stages of otc_fuse, in order, and what they share. */
#pragma once
#include "fusion/fusion.h"
#include "graph/passes/rewrite.h"

/* Rewrites the graph for the target, verifying it after each pass. */
otc_status otc_run_passes(otc_graph *graph, const otc_target *target);
/* Rewrites attention as one primitive where a library takes it. */
otc_status otc_match_attention(otc_graph *graph, const otc_target *target);
/* Rewrites the rest so that a tiled kernel can compute it without storing the scores. */
otc_status otc_stream_attention(otc_graph *graph, const otc_target *target);
/* Makes a step of each contraction, with its epilogue, and of each chain of stencils. If some contractions
 * must take another form first, `*refused` marks them by id; else it is NULL. */
otc_status otc_match_contractions(otc_fusion *fusion, otc_fallback **refused);
/* Finds stores for the calls' operands and for the model's outputs. */
otc_status otc_store_operands(otc_fusion *fusion);
/* Chooses the other values that are computed once rather than inside each user, and all layouts. */
void otc_choose_stores(otc_fusion *fusion);
/* Settles the stages and results of a tiled step, and finds what it reads. */
void otc_complete_tiled_step(otc_fusion *fusion, otc_step *step);
/* Merges the computed stores into kernels, and orders all steps. */
void otc_form_groups(otc_fusion *fusion);

/* By id: the 16-bit values that kernels round even if they do not store them. */
const bool *otc_find_rounded_values(otc_fusion *fusion);

/* The value's first store, made now if need be. */
otc_store *otc_store_of(otc_fusion *fusion, otc_expr value);
/* A store of the value with these strides: its first if that can have them, else a copy. */
otc_store *otc_store_as(otc_fusion *fusion, otc_expr value, const otc_size *strides);
/* A copy in row-major order that nothing else reads. */
otc_store *otc_private_copy(otc_fusion *fusion, otc_expr value);
/* The store of a constant matrix that tiled kernels read: in panels, or on a GPU column by column. */
otc_store *otc_store_weights(otc_fusion *fusion, otc_expr matrix);
void otc_column_major_strides(const otc_shape *matrix, otc_size *strides);
/* The first store of an input or weight, or of a value that has one; else NULL. */
otc_store *otc_find_store(otc_fusion *fusion, otc_expr value);
/* Channels-last for a conv, else row-major. */
void otc_library_strides(otc_primitive kind, const otc_shape *shape, otc_size *strides);

/* The operands whose strides a call may choose: a contraction's own, in their order, and its result. */
enum { OTC_PLACED_X, OTC_PLACED_W, OTC_PLACED_VALUES, OTC_PLACED_Y, OTC_PLACED };
extern const otc_call_slot otc_placed_slots[OTC_PLACED];

/* Their places if each has a store of its own. */
void otc_dense_operands(otc_expr contraction, otc_operand placed[OTC_PLACED]);
/* Completes a call, given where they lie; false if no call can express that. */
bool otc_describe_operands(otc_call *call, const otc_operand placed[OTC_PLACED]);
void otc_remove_axis(otc_operand *operand, int axis);
/* Makes a step of a conv, matmul or attention with the longest epilogue that a library takes, if it takes
 * any. `taken` marks by id the values that are part of a step. */
otc_status otc_match_call(otc_fusion *fusion, otc_expr contraction, bool *taken);
/* Has a matrix, or what it is a view of, lie in memory. With `as_rows` all its rows are a stride apart. */
void otc_store_matrix(otc_fusion *fusion, otc_expr value, bool as_rows);
/* With dense operands. */
otc_call otc_attention_call(otc_expr attention);
