/* Divides long lines among a GPU's blocks.
 *
 * A scan becomes scans of runs, each of which takes in the scan of the runs' totals. A sort becomes sorts of
 * runs, and then merges. In a merge an element's rank is the sum, over the runs, of the elements there that
 * precede it, and each such count is a binary search. A scatter's updates are sorted by position, so that one
 * thread can apply those of a position in their order. */
#include "graph/ir/lines.h"
#include "graph/ops/placement.h"
#include "graph/passes/rewrite.h"

enum { RUN = OTC_LONGEST_BLOCK_SORT, MERGED_RUNS = 16, SHORT_LINE = 64, MANY_LINES = 512 };

static int64_t typical_length(otc_expr x) { return otc_size_typical(x->shape.dims[1]); }
static int64_t typical_lines(otc_expr x) { return otc_typical_count(x) / typical_length(x); }

/* Axis 1 becomes [runs, length], filled up with `fill`. */
static otc_expr in_runs(otc_builder *b, otc_expr x, otc_size length, otc_expr fill) {
  otc_size runs = otc_size_ceil_div(x->shape.dims[1], length);
  x = otc_pad_axis(b, x, 1, 0, otc_size_sub(otc_size_mul(runs, length), x->shape.dims[1]), fill);
  return otc_split_axis(b, x, 1, runs, length);
}

static otc_expr scan(otc_builder *b, otc_fn fn, bool is_reversed, otc_expr x) {
  if (typical_length(x) <= 2 * RUN || typical_lines(x) >= MANY_LINES)
    return otc_scan_lines(b, fn, is_reversed, x);
  otc_expr identity = otc_identity(b, fn, x->dtype), runs = in_runs(b, x, RUN, identity);
  otc_expr totals = otc_squeeze(b, otc_reduce(b, fn, 1U << 2, runs), 1U << 2);
  otc_expr earlier = otc_pad_axis(b, totals, 1, is_reversed ? -1 : 1, is_reversed ? 1 : -1, identity);
  otc_expr within =
      otc_reshape(b, otc_scan_lines(b, fn, is_reversed, otc_merge_axes(b, runs, 0)), &runs->shape);
  otc_expr joined = otc_binary(b, fn, otc_unsqueeze(b, scan(b, fn, is_reversed, earlier), 1U << 2), within);
  return otc_slice(b, otc_merge_axes(b, joined, 1), 1, 0, x->shape.dims[1], 1);
}

static otc_expr compact(otc_builder *b, otc_expr flags, otc_size count) {
  otc_expr ranks = otc_with(b, OTC_SUB, scan(b, OTC_ADD, false, otc_cast(b, flags, OTC_I64)), 1);
  return otc_permute_lines(b, otc_select(b, flags, ranks, otc_size_literal(b, OTC_I64, count)),
                           otc_iota(b, &flags->shape, 1), count);
}

/* Both are [lines, runs, length]. No run is longer than `bound`. */
static otc_expr merge(otc_builder *b, otc_expr keys, otc_expr positions, int64_t bound, otc_size count) {
  enum { OWN_RUN = 1, PLACE, OTHER_RUN };
  otc_size lines = keys->shape.dims[0], runs = keys->shape.dims[1], length = keys->shape.dims[2];
  otc_shape pairs = {4, {lines, runs, length, runs}}, merged = {3, {lines, otc_size_mul(runs, length), 1}};
  otc_expr own = otc_unsqueeze(b, keys, 1U << OTHER_RUN), other_run = otc_iota(b, &pairs, OTHER_RUN),
           own_run = otc_iota(b, &pairs, OWN_RUN), before = otc_number(b, OTC_I64, 0);
  otc_expr wins_ties = otc_binary(b, OTC_LT, other_run, own_run);
  for (int64_t step = INT64_C(1) << (63 - __builtin_clzll((uint64_t)bound)); step; step /= 2) {
    otc_expr more = otc_with(b, OTC_ADD, before, (double)step);
    otc_expr last = otc_with(b, OTC_SUB, otc_with_size(b, OTC_MIN, more, length), 1);
    otc_expr other = otc_gather(b, keys, &pairs, (otc_expr[]){otc_iota(b, &pairs, 0), other_run, last});
    otc_expr precedes =
        otc_select(b, wins_ties, otc_binary(b, OTC_GE, other, own), otc_binary(b, OTC_GT, other, own));
    before =
        otc_select(b, otc_binary(b, OTC_AND, precedes, otc_with_size(b, OTC_LE, more, length)), more, before);
  }
  before = otc_select(b, otc_binary(b, OTC_EQ, other_run, own_run), otc_iota(b, &pairs, PLACE), before);
  return otc_permute_lines(b, otc_reshape(b, otc_reduce(b, OTC_ADD, 1U << OTHER_RUN, before), &merged),
                           otc_reshape(b, positions, &merged), count);
}

/* `keys` is [lines, length]. What fills up has the least key and comes last, so it is never among the first.
 */
static otc_expr sort_rows(otc_builder *b, otc_expr keys, otc_size count) {
  otc_size lines = keys->shape.dims[0], length = keys->shape.dims[1];
  if (otc_size_at_most(length, SHORT_LINE)) {
    keys = otc_unsqueeze(b, keys, 1U << 2);
    return merge(b, keys, otc_iota(b, &keys->shape, 1), 1, count);
  }
  if (otc_size_at_most(length, RUN)) return otc_sort_lines(b, otc_unsqueeze(b, keys, 1U << 2), count);
  otc_expr least = otc_number(b, keys->dtype, 0), runs = in_runs(b, keys, RUN, least);
  otc_size kept = otc_size_min(count, RUN), left = runs->shape.dims[1];
  otc_expr positions = otc_sort_lines(b, otc_unsqueeze(b, otc_merge_axes(b, runs, 0), 1U << 2), kept);
  positions = otc_add(b, otc_reshape(b, positions, OTC_SHAPE(lines, left, kept)),
                      otc_with(b, OTC_MUL, otc_positions(b, left, 1, 3), RUN));
  keys = otc_merge_axes(b, runs, 1);
  for (int64_t bound = RUN;; bound *= MERGED_RUNS) {
    bool is_last = otc_size_at_most(left, MERGED_RUNS);
    otc_expr groups = in_runs(b, positions, is_last ? left : MERGED_RUNS, otc_number(b, OTC_I64, -1));
    otc_expr found =
        otc_gather(b, keys, &groups->shape, (otc_expr[]){otc_iota(b, &groups->shape, 0), groups});
    found = otc_select(b, otc_with(b, OTC_LT, groups, 0), least, found);
    kept = is_last ? count : otc_size_min(count, otc_size_mul(kept, MERGED_RUNS));
    positions = merge(b, otc_merge_axes(b, found, 0), otc_merge_axes(b, groups, 0),
                      otc_is_symbolic(count) ? bound : otc_min_i64(bound, count), kept);
    if (is_last) return positions;
    left = groups->shape.dims[1];
    positions = otc_reshape(b, positions, OTC_SHAPE(lines, left, kept));
  }
}

static otc_expr sort(otc_builder *b, otc_expr keys, otc_size count) {
  otc_expr rows = sort_rows(b, otc_merge_axes(b, otc_swap_axes(b, keys, 1, 2), 0), count);
  return otc_swap_axes(b, otc_reshape(b, rows, OTC_SHAPE(keys->shape.dims[0], keys->shape.dims[2], count)), 1,
                       2);
}

static otc_expr scatter(otc_builder *b, otc_expr value) {
  enum { ENOUGH_THREADS = 1 << 15 };
  otc_expr positions = value->operands[OTC_SCATTER_POSITIONS], updates = value->operands[OTC_SCATTER_UPDATES];
  if (typical_length(updates) <= SHORT_LINE || typical_lines(updates) >= ENOUGH_THREADS) return value;
  positions = otc_first_along(b, positions, ~otc_varying_axes(positions) & 1U << 2);
  positions = otc_checked_indices(b, positions, value->shape.dims[1]);
  otc_expr order = sort(b, otc_cast(b, positions, OTC_U64), updates->shape.dims[1]);
  return otc_scatter_lines(b, value->fn, true, value->operands[OTC_SCATTER_DATA],
                           otc_take_elements(b, positions, 1, order),
                           otc_take_elements(b, updates, 1, otc_broadcast(b, order, &updates->shape)));
}

static otc_expr divide(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                       const void *context) {
  (void)old, (void)uses, (void)context;
  if (!otc_is_line_primitive(value)) return value;
  otc_expr x = value->operands[0];
  switch (value->kind) {
  case OTC_SCAN: return scan(b, value->fn, value->is_reversed, x);
  case OTC_SORT: return (x->dtype == OTC_BOOL ? compact : sort)(b, x, value->shape.dims[1]);
  case OTC_SCATTER: return scatter(b, value);
  default: return value;
  }
}

otc_status otc_divide_lines(otc_graph *graph) { return otc_rewrite(graph, divide, NULL); }
