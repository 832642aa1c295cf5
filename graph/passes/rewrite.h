/* Passes that replace values by equal ones. Replaced values stay in the graph, dead. */
#pragma once
#include "graph/ir/builder.h"

/* Gives the replacement for `value`, which is `old` over its operands' replacements. `uses` is of old values.
 */
typedef otc_expr otc_rule(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                          const void *context);
/* Applies a rule to each live value that is not a weight, operands first. */
otc_status otc_rewrite(otc_graph *graph, otc_rule *rule, const void *context);
/* The same for a rule that changes roundings, which is kept from values that must be exact. */
otc_status otc_rewrite_inexact(otc_graph *graph, otc_rule *rule, const void *context);
/* The same for a rule that only values which must be exact need. */
otc_status otc_rewrite_exact(otc_graph *graph, otc_rule *rule, const void *context);

/* Has the graph's carried outputs that can do so write only what is new. */
otc_status otc_update_in_place(otc_graph *graph);
/* Moves constant per-channel arithmetic after a conv, such as BatchNorm, into its weights and bias. */
otc_status otc_fold_into_convs(otc_graph *graph);
/* Moves elementwise work before the transpose that follows a conv in the form of a product. */
otc_status otc_keep_channels_last(otc_graph *graph);
/* In a graph with quantised products, has kernels read the numbers that multiply other single numbers. */
otc_status otc_pass_scales_as_arguments(otc_graph *graph);
/* Makes one matmul of those that multiply one input by several weights. */
otc_status otc_merge_shared_matmuls(otc_graph *graph);
/* Moves constant factors from a matmul's computed operands to its result, if a kernel reads that anyway. */
otc_status otc_hoist_scales(otc_graph *graph);
/* Turns the division of a norm or a softmax into a multiplication. */
otc_status otc_use_reciprocals(otc_graph *graph);
/* Computes in float64 each float32 power that must be exact. */
otc_status otc_widen_exact_powers(otc_graph *graph);
/* For a GPU: makes several steps of each long scan, sort or scatter, so that many blocks share it. */
otc_status otc_divide_lines(otc_graph *graph);
/* Runs float32 convs and matmuls in a 16-bit type. */
otc_status otc_narrow_contractions(otc_graph *graph, otc_dtype half);

/* In elements. */
typedef struct {
  int64_t long_row,
      few_rows;          /* so few rows cannot occupy the device, and such a length repays a second kernel */
  int64_t kept_row;      /* the longest that a kernel can pass over twice without reading memory twice */
  int64_t column_part;   /* the rows of a column that it can keep */
  int64_t large_columns; /* in all; fewer are not worth a second kernel */
  bool aligns_columns;   /* misaligned rows cost it sectors */
} otc_split_limits;
/* Makes two passes of each reduction that has too few results to occupy a device, or is too long to keep. */
otc_status otc_split_long_reductions(otc_graph *graph, const otc_split_limits *limits);
/* OTC_ALONG_ROWS is a reduction for a CPU, whose vectors run along the last axis. */
typedef enum {
  OTC_AS_IT_IS,
  OTC_AS_REDUCTION,
  OTC_ALONG_ROWS,
  OTC_AS_MATMUL,
  OTC_AS_SHIFTED_PLANES,
  OTC_AS_CROPPED_TAPS,
  OTC_WITH_PADDED_INPUT,
} otc_fallback;
/* Takes each conv or matmul that is marked, by id, one step closer to what every device can run: from 16-bit
 * floats to float32, then without its bias, and last to the marked form. */
otc_status otc_simplify_contractions(otc_graph *graph, const otc_fallback *marked);

/* A cast that goes below views, and undoes a widening to float32. */
otc_expr otc_convert(otc_builder *b, otc_expr x, otc_dtype dtype);
/* If `value` is an operand times a moderate positive constant, that operand; else NULL. */
otc_expr otc_scaled_operand(otc_expr value, double *factor);
typedef struct {
  double factor;
  const otc_origin *origin; /* the nodes that applied it */
} otc_scale;
/* `value` without such factors, also those below its views and casts. They are multiplied into `*scale`. */
otc_expr otc_unscaled(otc_builder *b, otc_expr value, otc_scale *scale);
