/* Recognises attention by its dataflow, however an exporter spelled it. */
#pragma once
#include "graph/ir/builder.h"

/* result = guard(softmax(scores)) * values. */
typedef struct {
  otc_expr scores, softmax;
  otc_expr zeroing;     /* a bool for each weight, the same along each row, that replaces it by 0; or NULL */
  otc_expr zeroed_rows; /* one of those for each row */
  bool guarded;         /* NaN weights become 0 */
} otc_softmax_pattern;

bool otc_find_softmax(otc_builder *b, otc_expr result, otc_softmax_pattern *out);

/* The same with scores = scale * queries * keys + mask. */
typedef struct {
  otc_softmax_pattern weights;
  otc_expr product; /* of queries and keys, which may still carry scales */
  otc_expr mask;    /* float32, shaped as the product, or NULL */
  double scale;
  bool replaces; /* the mask replaces scores, so that a NaN among those is gone */
} otc_attention_pattern;

bool otc_find_attention(otc_builder *b, otc_expr result, otc_attention_pattern *out);
