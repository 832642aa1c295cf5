/* Copies weights from one blocked layout to another. oneDNN's reorder has no fast code for blocks that do not
 * divide each other, such as 48 and 64. */
#include "runtime/cpu/onednn.h"

#include <string.h>

enum { PARALLEL_BYTES = 1 << 16 };

static int64_t offset_along(const otc_blocked_layout *layout, int axis, int64_t index) {
  int64_t offset = 0;
  for (const otc_blocking_loop *loop = layout->loops; loop < layout->loops + layout->loop_count; loop++)
    if (loop->axis == axis) offset += index / loop->step % loop->count * loop->stride;
  return offset;
}

static int64_t common_piece(const otc_blocked_layout *from, const otc_blocked_layout *to) {
  otc_blocking_loop a = from->loops[from->loop_count - 1], b = to->loops[to->loop_count - 1];
  if (a.axis != b.axis || a.step != 1 || b.step != 1 || a.stride != 1 || b.stride != 1) return 1;
  int64_t piece = otc_min_i64(a.count, b.count);
  while (a.count % piece || b.count % piece) piece--;
  return piece;
}

otc_status otc_onednn_plan_repacking(otc_arena *arena, const otc_shape *shape, const otc_blocked_layout *from,
                                     const otc_blocked_layout *to, otc_onednn_repacking *out) {
  *out = (otc_onednn_repacking){*shape, to, common_piece(from, to)};
  for (int axis = 0; axis < shape->rank; axis++) {
    size_t bytes = (size_t)shape->dims[axis] * sizeof(int64_t);
    OTC_TRY(otc_arena_large(arena, NULL, bytes, (void **)&out->offsets[axis]));
    for (int64_t i = 0; i < shape->dims[axis]; i++) out->offsets[axis][i] = offset_along(from, axis, i);
  }
  return OTC_OK;
}

/* `at` is where the enclosing loops stand on each axis, and `from` points at that element. */
static void copy_iterations(const otc_onednn_repacking *r, const otc_blocking_loop *loop, int64_t first,
                            int64_t end, int64_t *at, float *to, const float *from) {
  int64_t start = at[loop->axis], step = loop->step, left = r->shape.dims[loop->axis] - start;
  const int64_t *offsets = r->offsets[loop->axis] + start;
  if (end * step > left) end = otc_ceil_div(left, step);
  if (loop == &r->to->loops[r->to->loop_count - 1]) {
    for (int64_t i = first; i < end; i += r->piece)
      memcpy(to + i * loop->stride, from + (offsets[i * step] - offsets[0]),
             (size_t)otc_min_i64(r->piece, end - i) * sizeof *to);
    return;
  }
  for (int64_t i = first; i < end; i++) {
    at[loop->axis] = start + i * step;
    copy_iterations(r, loop + 1, 0, loop[1].count, at, to + i * loop->stride,
                    from + (offsets[i * step] - offsets[0]));
  }
  at[loop->axis] = start;
}

void otc_onednn_repack(const otc_onednn_repacking *repacking, const float *from, float *to) {
  const otc_blocked_layout *layout = repacking->to;
  bool padded = layout->bytes != otc_shape_count(&repacking->shape) * (int64_t)sizeof *to;
  if (padded) memset(to, 0, (size_t)layout->bytes);
#pragma omp parallel for if (layout->bytes >= PARALLEL_BYTES)
  for (int64_t i = 0; i < layout->loops->count; i++)
    copy_iterations(repacking, layout->loops, i, i + 1, (int64_t[OTC_MAX_RANK]){0}, to, from);
}
