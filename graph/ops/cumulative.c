/* Running sums, products and log-sum-exps. */
#include "graph/ops/cumulative.h"

#include "graph/ops/placement.h"
#include "graph/ops/ranking.h"

/* Log-sum-exps have no primitive. One masked reduction is quadratic, so it is kept for short axes and for
 * work that costs less than the launches that it saves. */
enum { BLOCK = 8, SHORT_AXIS = 16, MAX_QUADRATIC_WORK = 1 << 21 };

static otc_expr identity(otc_builder *b, otc_fn fn, otc_dtype type) {
  return otc_identity(b, fn == OTC_LOG_ADD_EXP ? OTC_MAX : fn, type);
}

static otc_expr total(otc_builder *b, otc_fn fn, int axis, otc_expr x) {
  return fn == OTC_LOG_ADD_EXP ? otc_log_sum_exp(b, 1U << axis, x) : otc_reduce(b, fn, 1U << axis, x);
}

static otc_expr log_add_exp(otc_builder *b, otc_expr x, otc_expr y) {
  otc_expr high = otc_binary(b, OTC_MAX, x, y), gap = otc_sub(b, otc_binary(b, OTC_MIN, x, y), high);
  return otc_select(b, otc_unary(b, OTC_ISINF, high), high,
                    otc_add(b, high, otc_unary(b, OTC_LOG1P, otc_unary(b, OTC_EXP, gap))));
}

/* A selection rather than a product with 0 or 1, so that NaN and infinity stay out of earlier results. */
static otc_expr scan_by_mask(otc_builder *b, otc_scan scan, otc_expr x) {
  int axis = scan.axis, rank = x->shape.rank + 1;
  otc_size length = x->shape.dims[axis];
  otc_expr result = otc_positions(b, length, axis, rank), term = otc_positions(b, length, axis + 1, rank);
  otc_fn precedes = scan.exclusive ? OTC_LT : OTC_LE;
  otc_expr counts =
      scan.reverse ? otc_binary(b, precedes, result, term) : otc_binary(b, precedes, term, result);
  otc_expr terms = otc_select(b, counts, otc_unsqueeze(b, x, 1U << axis), identity(b, scan.fn, x->dtype));
  return otc_reshape(b, total(b, scan.fn, axis + 1, terms), &x->shape);
}

/* x is [outer, length, inner]. Each block is scanned alone, and takes in the scan of the blocks' totals. */
static otc_expr scan_by_blocks(otc_builder *b, otc_scan scan, otc_expr x) {
  otc_size length = x->shape.dims[1], count = otc_size_ceil_div(length, BLOCK);
  otc_expr padded = otc_pad_axis(b, x, 1, 0, otc_size_sub(otc_size_mul(count, BLOCK), length),
                                 identity(b, scan.fn, x->dtype));
  otc_expr blocks = otc_split_axis(b, padded, 1, count, BLOCK);
  otc_expr carried =
      otc_accumulate(b, (otc_scan){scan.fn, 1, true, scan.reverse}, total(b, scan.fn, 2, blocks));
  scan.axis = 2;
  otc_expr joined = log_add_exp(b, carried, scan_by_mask(b, scan, blocks));
  return otc_slice(b, otc_merge_axes(b, joined, 1), 1, 0, length, 1);
}

/* A guard on a product of sizes would split a range into many programs, so only the length gets one. */
static bool is_cheap_to_square(otc_expr x, otc_size length) {
  enum { GROWTH = 4 };
  int64_t growth = otc_is_symbolic(length) ? GROWTH : 1, longest = growth * otc_size_typical(length);
  return (double)otc_typical_count(x) * (double)(growth * longest) <= MAX_QUADRATIC_WORK &&
         otc_size_at_most(length, longest);
}

otc_expr otc_accumulate(otc_builder *b, otc_scan scan, otc_expr x) {
  if (!otc_count(x)) return x;
  otc_size length = x->shape.dims[scan.axis];
  otc_expr lines = otc_as_lines(b, x, scan.axis);
  scan.axis = 1;
  if (scan.fn == OTC_LOG_ADD_EXP) {
    bool small = is_cheap_to_square(x, length) || otc_size_at_most(length, SHORT_AXIS);
    return otc_reshape(b, (small ? scan_by_mask : scan_by_blocks)(b, scan, lines), &x->shape);
  }
  int shift = scan.reverse ? -scan.exclusive : scan.exclusive;
  lines = otc_pad_axis(b, lines, 1, shift, -shift, identity(b, scan.fn, x->dtype));
  return otc_reshape(b, otc_scan_lines(b, scan.fn, scan.reverse, lines), &x->shape);
}

static otc_expr cumulative(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_ints axis = otc_input_ints(b, 1, "axis");
  otc_expect_count(b, "axis", axis.count, 1);
  if (x->dtype == OTC_BOOL) otc_refuse(b, "'x': expected numbers, got bool");
  otc_scan scan = {otc_variant(b), otc_axis(b, axis.at[0], x->shape.rank),
                   otc_attr_flag(b, "exclusive", false), otc_attr_flag(b, "reverse", false)};
  return otc_narrow(b, otc_accumulate(b, scan, otc_widen(b, x)));
}

static otc_expr cumulative_log_sum_exp(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  return otc_narrow(b, otc_accumulate(b, (otc_scan){OTC_LOG_ADD_EXP, otc_attr_axis(b, 0, x->shape.rank)}, x));
}

const otc_op otc_cumulative_ops[] = {
    {"CumProd", 26, cumulative, "exclusive reverse", 2, 2, OTC_MUL},
    {"CumSum", 11, cumulative, "exclusive reverse", 2, 2, OTC_ADD},
    {"LogCumSumExp", 29, cumulative_log_sum_exp, "axis", 1, 1},
    {0},
};
