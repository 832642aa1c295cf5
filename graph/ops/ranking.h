/* Orders and selects elements with the sort primitive. */
#pragma once
#include "graph/ops/support.h"

/* Unsigned keys of 32 bits or more that order as the elements do. Both zeros are equal, and all NaNs are
 * equal and largest. No float has the key 0. */
otc_expr otc_sort_keys(otc_builder *b, otc_expr x);
/* x as [outer, length, inner] around `axis`. */
otc_expr otc_as_lines(otc_builder *b, otc_expr x, int axis);
/* The row-major positions of the elements of *x that `test` is true for, or of its true ones. Their count is
 * read back, so the segment ends, and *x is replaced by its copy in the next. */
otc_expr otc_true_positions(otc_builder *b, otc_expr *x, otc_expr (*test)(otc_builder *b, otc_expr x));
