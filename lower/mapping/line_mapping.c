#include "lower/mapping/line_mapping.h"

#include "lower/mapping/access_analysis.h"

static otc_axis with_iterations(otc_size iterations, int64_t per_block, int threads) {
  return (otc_axis){.per_block = per_block, .threads = threads, .actual_iterations = iterations};
}

/* Sorts take one line at a time, and the others a strip of neighbouring lines. The rule reads no size that
 * can change, except that many sorted lines share a block and its workspace. */
static void map_for_cpu(otc_expr value, otc_mapping *m) {
  enum { BLOCK_WORK = 1 << 14, MANY_BLOCKS = 64, ENTRY_BYTES = 16, BOX_BYTES = 20 };
  const otc_size *dims = value->operands[0]->shape.dims;
  bool sorts = value->kind == OTC_SORT || value->kind == OTC_SUPPRESS;
  otc_size units = otc_size_mul(dims[0], sorts ? dims[2] : otc_size_ceil_div(dims[2], OTC_LINE_STRIP));
  otc_size work = otc_size_mul(dims[1], sorts                      ? 2
                                        : otc_is_symbolic(dims[2]) ? 64
                                                                   : otc_min_i64(dims[2], OTC_LINE_STRIP));
  int64_t per_block = otc_is_symbolic(work) ? 1 : otc_ceil_div(BLOCK_WORK, work);
  while (sorts && otc_size_typical(units) > MANY_BLOCKS * per_block) per_block *= 8;
  m->axes[OTC_P] = with_iterations(units, per_block, 1);
  m->axes[OTC_R] = with_iterations(work, 0, 1);
  m->axes[OTC_X] = with_iterations(1, 0, 1);
  m->cpu.serial_points = 2 * BLOCK_WORK;
  if (!sorts || value->operands[0]->dtype == OTC_BOOL) return;
  otc_size wanted = value->kind == OTC_SORT ? value->shape.dims[1] : dims[1];
  otc_size each = otc_size_mul(otc_size_add(otc_size_mul(2, wanted), OTC_SORT_SLACK), ENTRY_BYTES);
  if (value->kind == OTC_SUPPRESS)
    each = otc_size_add(each, otc_size_mul(otc_size_add(value->shape.dims[1], OTC_PANEL), BOX_BYTES + 4));
  m->workspace_bytes = otc_size_mul(otc_symbolic_block_count(m), each);
}

/* A thread for each line reads memory badly unless lines lie side by side. */
static bool scans_by_blocks(otc_expr scan) {
  enum { SHORT_LINE = 32, WARP = 32, ENOUGH_THREADS = 1 << 12 };
  int64_t length = otc_size_typical(scan->shape.dims[1]);
  return length > SHORT_LINE &&
         (otc_size_typical(scan->shape.dims[2]) < WARP || otc_typical_count(scan) / length < ENOUGH_THREADS);
}

static void map_for_gpu(otc_expr value, otc_mapping *m) {
  const otc_size *dims = value->operands[0]->shape.dims;
  bool by_blocks = value->kind == OTC_SCAN ? scans_by_blocks(value)
                                           : value->kind == OTC_SORT || value->kind == OTC_SUPPRESS;
  bool by_elements = value->kind == OTC_PERMUTE || (value->kind == OTC_SCATTER && value->is_grouped);
  otc_size units = otc_size_mul(otc_size_mul(dims[0], dims[2]), by_elements ? dims[1] : 1);
  m->axes[OTC_P] = with_iterations(units, by_blocks ? 1 : OTC_LINE_THREADS, 1);
  m->axes[OTC_R] = with_iterations(1, 0, 1);
  m->axes[OTC_X] = with_iterations(1, 0, OTC_LINE_THREADS);
  if (value->kind == OTC_SUPPRESS) m->workspace_bytes = otc_bytes(value->operands[0]);
}

void otc_map_lines(const otc_target *target, const otc_tc *tc, const otc_stages *stages, otc_mapping *m) {
  static const otc_family families[] = {[OTC_SCAN] = OTC_SCAN_LINES,
                                        [OTC_SCATTER] = OTC_SCATTER_LINES,
                                        [OTC_PERMUTE] = OTC_SCATTER_LINES,
                                        [OTC_SORT] = OTC_SORT_LINES,
                                        [OTC_SUPPRESS] = OTC_SUPPRESS_LINES};
  *m = (otc_mapping){families[stages->along_lines->kind], .stages = stages};
  otc_start_staged_mapping(target, tc, m);
  /* One variable may count all points, and a block more. */
  if (target->gpu)
    m->gpu.wide_index |= !otc_size_at_most(otc_count(stages->along_lines->operands[0]), INT32_MAX / 2);
  (target->gpu ? map_for_gpu : map_for_cpu)(stages->along_lines, m);
}

otc_digest otc_line_digest(const otc_tc *tc, const otc_mapping *m) {
  otc_expr value = m->stages->along_lines;
  bool gpu = otc_is_for_gpu(m);
  int64_t choices[] = {value->kind,
                       value->kind == OTC_SCATTER && value->is_grouped,
                       m->axes[OTC_P].per_block,
                       gpu && m->gpu.wide_index,
                       gpu && m->gpu.starts_early,
                       gpu && m->gpu.reads_sizes};
  return otc_digest_bytes(otc_tc_instance(tc), choices, sizeof choices);
}
