/* What the attention operators of com.microsoft share. */
#pragma once
#include "graph/ops/attention.h"

/* ---- Reading a node (heads.c) ---- */

/* For what only ONNX Runtime's GPU kernels implement. */
void otc_refuse_input(otc_builder *b, int index, const char *name);
void otc_expect_like(otc_builder *b, const char *name, otc_expr x, otc_dtype type, const otc_shape *shape);
/* Refuses one without the other. */
bool otc_has_both(otc_builder *b, int index, const char *name, const char *next_name);
int64_t otc_head_count(otc_builder *b, const char *name);
/* An input of [batch, sequence, hidden], whose last size is a positive number. */
otc_expr otc_token_input(otc_builder *b, int index, const char *name);
/* An integer input with one element. */
otc_size otc_length_input(otc_builder *b, int index, const char *name, otc_size least);
/* With the attribute 'scale', of which 0 is the default. */
otc_expr otc_head_scores(otc_builder *b, otc_expr query, otc_expr key);
/* An input of [batch or 1, heads or 1, sequence, `keys`], widened; NULL for an omitted one. */
otc_expr otc_attention_bias(otc_builder *b, int index, otc_expr query, otc_size keys);

/* ---- Caches that each sample fills to its own length (kv_cache.c) ---- */

/* Both are int64, and broadcast to [batch, 1, 1, 1]. */
typedef struct {
  otc_expr start, end;
} otc_row_range;

/* `count` rows of each head of x. `rows` broadcasts to the result, and is held to those that x has. */
otc_expr otc_take_rows(otc_builder *b, otc_expr x, otc_size count, otc_expr rows);
/* `length` rows: those of `past` before the range, the first of `added` in it, and zeros after it. */
otc_expr otc_place_rows(otc_builder *b, otc_expr past, otc_expr added, otc_row_range range, otc_size length);
/* The same, but if the session carries it, the past's rows after the range are not cleared. A sample for
 * which `is_valid` is false then keeps its past. */
otc_expr otc_write_rows(otc_builder *b, otc_expr past, otc_expr added, otc_row_range range, otc_size length,
                        otc_expr is_valid);
