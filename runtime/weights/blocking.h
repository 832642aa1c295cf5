/* The blocked layouts that libraries and kernels want weights in, described without those. */
#pragma once
#include "base/tensor.h"

/* It moves `step` along an axis of the weights, and `stride` elements in packed memory. */
typedef struct {
  int64_t axis, count, step, stride;
} otc_blocking_loop;

enum { OTC_MAX_BLOCKING_LOOPS = 2 * OTC_MAX_RANK };

/* Nested loops from the outermost in; at least one. The last block along an axis may be partly padding. What
 * is not used is zero, so that memcmp compares two. */
typedef struct {
  int64_t loop_count, bytes;
  otc_blocking_loop loops[OTC_MAX_BLOCKING_LOOPS];
} otc_blocked_layout;

typedef struct {
  otc_tensor plain; /* the weights along the layout's axes; `data` is not used */
  otc_blocked_layout layout;
} otc_blocking;

/* Columns in panels of that width, each with all rows in turn; a column's bytes go four at a time. Any axes
 * before the last two have size 1. */
otc_blocking otc_panels_of(const otc_tensor *matrix, int64_t width);

/* `plain` points to the first element, and need not be aligned. */
void otc_pack_blocks(const otc_blocking *blocking, const void *plain, void *packed);
void otc_unpack_blocks(const otc_blocking *blocking, const void *packed, void *plain);
bool otc_blocking_equal(const otc_blocking *a, const otc_blocking *b);
