/* Primitives that go along lines. Their operands and results are [outer, length, inner], and each of the
 * outer * inner lines is on its own. */
#pragma once
#include "graph/ir/builder.h"

/* How an update meets what is there: OTC_ADD, OTC_MUL, OTC_MIN, OTC_MAX or this, by which the last one wins.
 */
#define OTC_REPLACE OTC_FN_COUNT

enum { OTC_LINE_OUTER, OTC_LINE_ALONG, OTC_LINE_INNER };
/* A GPU's block sorts at most so many keys. */
enum { OTC_LONGEST_BLOCK_SORT = 2048 };

enum { OTC_SCATTER_POSITIONS, OTC_SCATTER_UPDATES, OTC_SCATTER_DATA };
enum {
  OTC_SUPPRESS_KEYS,
  OTC_SUPPRESS_BOXES, /* the two lower corners, the two upper ones and the area */
  OTC_BOX_FIELDS = 5,
  OTC_SUPPRESS_THRESHOLD = OTC_SUPPRESS_BOXES + OTC_BOX_FIELDS,
  OTC_SUPPRESS_LIMIT,
  OTC_SUPPRESS_OPERANDS
};

/* The running result of OTC_ADD, OTC_MUL, OTC_MIN or OTC_MAX, each element included. */
otc_expr otc_scan_lines(otc_builder *b, otc_fn fn, bool is_reversed, otc_expr x);
/* `data` after the updates have met it one by one. A negative position counts from the end, and one that is
 * out of range fails the run. With `is_grouped`, a line's equal positions are neighbours. */
otc_expr otc_scatter_lines(otc_builder *b, otc_fn fn, bool is_grouped, otc_expr data, otc_expr positions,
                           otc_expr updates);
/* The int64 positions of the `count` largest keys, which are uint32 or uint64, from the largest on. Of equal
 * keys the earlier comes first. If the keys are bools, exactly `count` in each line are true. */
otc_expr otc_sort_lines(otc_builder *b, otc_expr keys, otc_size count);
/* Puts each value at its rank, if that is below `count`. Each such rank occurs once. Only for kernels. */
otc_expr otc_permute_lines(otc_builder *b, otc_expr ranks, otc_expr values, otc_size count);
/* Takes boxes by their uint32 keys as a sort does, but not those with key 0 or whose intersection over union
 * with a taken one exceeds the threshold. Gives `count` int32 positions, with -1 after the last or the limit.
 * The other operands broadcast to the keys. */
otc_expr otc_suppress_lines(otc_builder *b, const otc_expr *operands, otc_size count);
