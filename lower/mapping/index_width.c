/* Says whether a CUDA kernel's subscripts fit in 32 bits. Where sizes are symbolic, it guards that they do.
 */
#include "lower/mapping/access_analysis.h"

#include <stdlib.h>

/* Of a 32-bit index. The last block's spare threads count a little past the end. */
enum { NARROW_LIMIT = INT32_MAX - (1 << 20) };

/* Of a number, a size or an index. The first sizes are the indices' extents. */
static otc_size magnitude_of_leaf(const otc_tc *tc, const otc_tc_expr *expr) {
  int64_t number;
  return otc_tc_constant(tc, expr, &number) ? llabs(number) : otc_expression_of(&tc->sizes.at[expr->id]);
}

/* An upper bound on an index expression, given those on its operands. */
static otc_size magnitude(const otc_tc *tc, const otc_tc_expr *expr, const otc_size *known) {
  int64_t number;
  if (!expr->arg_count || otc_tc_constant(tc, expr, &number)) return magnitude_of_leaf(tc, expr);
  otc_size a = known[expr->args[0]->serial], b = known[expr->args[expr->arg_count - 1]->serial];
  if (expr->kind == OTC_TC_CHECKED || expr->id == OTC_REM) return b;
  if (expr->id == OTC_MUL && otc_are_numbers(a, b)) return otc_min_i64(a * b, INT32_MAX);
  return expr->id == OTC_MUL   ? otc_size_mul(a, b)
         : expr->id == OTC_DIV ? otc_size_div(a, b)
                               : otc_size_add(a, b);
}

static bool is_narrow(otc_size size) { return otc_size_at_most(size, NARROW_LIMIT); }

static bool is_narrow_product(const otc_tc *tc, int count, const otc_tc_expr *const *sizes) {
  otc_size product = 1;
  for (int i = 0; i < count; i++)
    if (!is_narrow(product = otc_size_mul(product, magnitude_of_leaf(tc, sizes[i])))) return false;
  return true;
}

static bool are_all_narrow(const otc_tc *tc, bool counts_points, otc_arena *scratch) {
  const otc_tc_expr **used = otc_used_expressions(tc, scratch), *extents[2 * OTC_MAX_RANK];
  otc_size *magnitudes = OTC_NEW(scratch, otc_size, tc->expr_count);
  for (int size = 0; size < tc->sizes.count; size++)
    if (!is_narrow(otc_expression_of(&tc->sizes.at[size]))) return false;
  for (int serial = 0; serial < tc->expr_count; serial++)
    if (used[serial] && used[serial]->dtype == OTC_INDEX &&
        !is_narrow(magnitudes[serial] = magnitude(tc, used[serial], magnitudes)))
      return false;
  for (const otc_tc_tensor *tensor = tc->tensors.at; tensor < OTC_END(tc->tensors); tensor++)
    if (tensor->role != OTC_TC_TEMPORARY && !is_narrow_product(tc, tensor->rank, tensor->dims)) return false;
  for (const otc_tc_statement *s = tc->statements.at; counts_points && s < OTC_END(tc->statements); s++) {
    for (int k = 0; k < s->ranges.count; k++) extents[k] = s->ranges.at[k].end;
    if (!is_narrow_product(tc, s->ranges.count, extents)) return false;
  }
  return true;
}

bool otc_needs_wide_index(const otc_tc *tc, bool counts_points) {
  otc_arena scratch = {0};
  bool is_wide = !are_all_narrow(tc, counts_points, &scratch);
  otc_arena_release(&scratch);
  return is_wide;
}
