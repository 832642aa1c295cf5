/* A line gets a block, a thread, or a thread for each element. */
#include "kernels/emit/lines.h"

#include "kernels/emit/prelude.h"
#include "lower/mapping/access_analysis.h"

static int open_thread(otc_emitter *e, bool by_elements) {
  otc_emit(e, "const offset unit = (offset)blockIdx.x * %d + threadIdx.x;", OTC_LINE_THREADS);
  int scope = otc_open(e, "if (unit < outer * inner%s) {", by_elements ? " * length" : "");
  if (by_elements)
    otc_emit(e, "const offset i = unit / inner / length, own = unit / inner %% length, k = unit %% inner;");
  else
    otc_define_line(e, "unit");
  return scope;
}

static void close_twice(otc_emitter *e, int scope) {
  otc_close(e, scope);
  otc_close(e, scope);
}

static void scan_by_threads(otc_emitter *e) {
  const otc_tc_statement *running = &e->tc->statements.at[1];
  int scope = open_thread(e, false);
  otc_emit(e, "%s sum = %s;", otc_line_type(e, 0), otc_identity_of(e, running));
  otc_open(e, "for (offset j = 0; j < length; j++) {");
  otc_emit(e, "sum = %s;", otc_scan_step(e, running->targets[0]->dtype, otc_line_operand(e, 0), "sum"));
  otc_emit_scan_result(e, "sum");
  close_twice(e, scope);
}

static void scan_by_blocks(otc_emitter *e) {
  const otc_tc_statement *running = &e->tc->statements.at[1];
  const char *type = otc_line_type(e, 0), *identity = otc_identity_of(e, running);
  otc_define_line(e, "(offset)blockIdx.x");
  otc_emit(e, "%s earlier = %s;", type, identity);
  int scope = otc_open(e, "for (offset first = 0; first < length; first += %d) {", OTC_LINE_THREADS);
  otc_emit(e, "const offset j = first + threadIdx.x;");
  otc_emit(e, "%s sum = %s;", type, identity);
  otc_open(e, "if (j < length) {");
  otc_emit(e, "sum = %s;", otc_line_operand(e, 0));
  otc_close(e, scope);
  otc_emit(e, "sum = otc_scan_block<%d>(sum, earlier, %s());", OTC_LINE_THREADS,
           otc_cuda_combiner(running->update));
  otc_open(e, "if (j < length) {");
  otc_emit_scan_result(e, "sum");
  close_twice(e, scope);
}

static void scatter_by_threads(otc_emitter *e) {
  int scope = open_thread(e, false);
  otc_open(e, "for (offset j = 0; j < length; j++) {");
  otc_emit_scatter_update(e);
  close_twice(e, scope);
}

/* The thread of a group's first update applies them all. */
static void scatter_groups(otc_emitter *e) {
  int scope = open_thread(e, true);
  otc_open(e, "auto position_at = [&](offset j) {");
  otc_emit(e, "return (int64)%s;", otc_line_operand(e, OTC_SCATTER_POSITIONS));
  otc_close(e, scope);
  otc_emit(e, ";");
  otc_emit(e, "const int64 target = position_at(own);");
  otc_emit(e, "const bool leads = own == 0 || position_at(own - 1) != target;");
  otc_open(e, "for (offset j = own; leads && j < length && position_at(j) == target; j++) {");
  otc_emit_scatter_update(e);
  close_twice(e, scope);
}

static void permute(otc_emitter *e) {
  int scope = open_thread(e, true);
  otc_emit(e, "const offset j = own;");
  const char *rank = otc_line_operand(e, 0);
  otc_open(e, "if ((uint64)%s < (uint64)wanted) {", rank);
  otc_emit_placed(e, rank, otc_line_operand(e, 1));
  close_twice(e, scope);
}

static void sort(otc_emitter *e) {
  otc_define_line(e, "(offset)blockIdx.x");
  otc_emit(e, "__shared__ %s keys[%d];", otc_line_type(e, 0), OTC_LONGEST_BLOCK_SORT);
  otc_emit(e, "__shared__ uint16 positions[%d];", OTC_LONGEST_BLOCK_SORT);
  int scope = otc_open(e, "for (offset j = threadIdx.x; j < length; j += %d) {", OTC_LINE_THREADS);
  otc_emit(e, "keys[j] = %s;", otc_line_operand(e, 0));
  otc_close(e, scope);
  otc_emit(e, "otc_sort_block<%d>(keys, positions, (int)length);", OTC_LINE_THREADS);
  otc_open(e, "for (offset n = threadIdx.x; n < wanted; n += %d) {", OTC_LINE_THREADS);
  otc_emit_placed(e, "n", "positions[n]");
  otc_close(e, scope);
}

/* Each round strikes out what overlaps the last box, and finds the best of the rest. A thread only ever
 * touches its own keys. */
static void suppress(otc_emitter *e) {
  const char *each = OTC_TEXT(e, "for (offset j = threadIdx.x; j < length; j += %d) {", OTC_LINE_THREADS);
  otc_define_line(e, "(offset)blockIdx.x");
  otc_define_suppression(e);
  otc_emit(e, "uint32 *keys = (uint32 *)workspace + (offset)blockIdx.x * length;");
  int scope = otc_open(e, "%s", each);
  otc_emit(e, "keys[j] = %s;", otc_line_operand(e, OTC_SUPPRESS_KEYS));
  otc_close(e, scope);
  otc_emit(e, "offset taken = 0, last = 0;");
  otc_open(e, "for (; taken < limit; taken++) {");
  otc_define_box(e, "kept", "last");
  otc_emit(e, "uint64 best = 0;");
  otc_open(e, "%s", each);
  otc_emit(e, "if (!keys[j]) continue;");
  otc_emit(e, "const offset own = j;");
  otc_define_box(e, "box", "own");
  otc_emit(e, "if (taken && (j == last || otc_overlap(kept, box, threshold))) keys[j] = 0;");
  otc_emit(e, "else best = otc_max(best, (uint64)keys[j] << 32 | (uint32)~j);");
  otc_close(e, scope);
  otc_emit(e, "best = otc_combine_row<%d>(best, otc_greatest());", OTC_LINE_THREADS);
  otc_emit(e, "if (!best) break;");
  otc_emit(e, "last = (uint32)~best;");
  otc_open(e, "if (threadIdx.x == 0) {");
  otc_emit_placed(e, "taken", "(int32)last");
  close_twice(e, scope);
  otc_open(e, "for (offset n = taken + threadIdx.x; n < wanted; n += %d) {", OTC_LINE_THREADS);
  otc_emit_placed(e, "n", "-1");
  otc_close(e, scope);
}

void otc_emit_cuda_lines(otc_emitter *e) {
  otc_expr value = e->mapping->stages->along_lines;
  otc_text_printf(e->out, "#ifndef OTC_LINES\n#define OTC_LINES\n%s\n%s#endif\n\n", otc_prelude_boxes_h,
                  otc_prelude_cuda_lines_h);
  otc_open_cuda_kernel(e);
  if (e->mapping->gpu.starts_early) otc_emit(e, "otc_wait_for_previous();");
  otc_start_lines(e);
  switch (value->kind) {
  case OTC_SCAN: (e->mapping->axes[OTC_P].per_block == 1 ? scan_by_blocks : scan_by_threads)(e); break;
  case OTC_SCATTER: (value->is_grouped ? scatter_groups : scatter_by_threads)(e); break;
  case OTC_PERMUTE: permute(e); break;
  case OTC_SORT: sort(e); break;
  default: suppress(e);
  }
  e->dialect->end(e);
}
