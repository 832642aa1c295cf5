/* Copies in one pass over the packed side. */
#include "runtime/weights/blocking.h"

#include <string.h>

enum { PARALLEL_BYTES = 1 << 16 };

/* What is still to copy: how many positions remain along each axis, and how far apart they lie. */
typedef struct {
  bool unpacks;
  int64_t element; /* its bytes */
  const otc_blocking_loop *innermost;
  int64_t remaining[OTC_MAX_RANK], plain_bytes[OTC_MAX_RANK];
} walk;

static int64_t trip_count(const walk *w, const otc_blocking_loop *loop) {
  int64_t remaining = w->remaining[loop->axis];
  return remaining >= loop->count * loop->step ? loop->count : otc_ceil_div(remaining, loop->step);
}

static void copy_elements(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                          int64_t element) {
  if (to_step == element && from_step == element)
    memcpy(to, from, (size_t)(count * element));
  else if (element == 1)
    for (int64_t i = 0; i < count; i++) to[i * to_step] = from[i * from_step];
  else if (element == sizeof(float))
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, sizeof(float));
  else
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, (size_t)element);
}

static void copy_iterations(walk *w, const otc_blocking_loop *loop, int64_t first, int64_t end, char *packed,
                            char *plain) {
  int64_t plain_step = loop->step * w->plain_bytes[loop->axis], packed_step = loop->stride * w->element;
  if (loop != w->innermost) {
    int64_t remaining = w->remaining[loop->axis];
    for (int64_t i = first; i < end; i++) {
      w->remaining[loop->axis] = remaining - i * loop->step;
      copy_iterations(w, loop + 1, 0, trip_count(w, loop + 1), packed + i * packed_step,
                      plain + i * plain_step);
    }
    w->remaining[loop->axis] = remaining;
    return;
  }
  packed += first * packed_step;
  plain += first * plain_step;
  if (w->unpacks)
    copy_elements(plain, plain_step, packed, packed_step, end - first, w->element);
  else
    copy_elements(packed, packed_step, plain, plain_step, end - first, w->element);
}

static void copy(const otc_blocking *blocking, bool unpacks, char *packed, char *plain) {
  const otc_blocked_layout *layout = &blocking->layout;
  walk whole = {unpacks, otc_dtypes[blocking->plain.dtype].size, &layout->loops[layout->loop_count - 1]};
  for (int axis = 0; axis < blocking->plain.shape.rank; axis++) {
    whole.remaining[axis] = blocking->plain.shape.dims[axis];
    whole.plain_bytes[axis] = blocking->plain.strides[axis] * whole.element;
  }
  int64_t count = trip_count(&whole, layout->loops);
#pragma omp parallel for firstprivate(whole) if (layout->bytes >= PARALLEL_BYTES)
  for (int64_t i = 0; i < count; i++) copy_iterations(&whole, layout->loops, i, i + 1, packed, plain);
}

void otc_pack_blocks(const otc_blocking *blocking, const void *plain, void *packed) {
  if (blocking->layout.bytes != (int64_t)otc_tensor_bytes(&blocking->plain))
    memset(packed, 0, (size_t)blocking->layout.bytes);
  copy(blocking, false, packed, (char *)plain);
}

void otc_unpack_blocks(const otc_blocking *blocking, const void *packed, void *plain) {
  copy(blocking, true, (char *)packed, plain);
}

bool otc_blocking_equal(const otc_blocking *a, const otc_blocking *b) {
  return a->plain.dtype == b->plain.dtype && otc_shape_equal(&a->plain.shape, &b->plain.shape) &&
         otc_strides_equal(&a->plain.shape, a->plain.strides, b->plain.strides) &&
         memcmp(&a->layout, &b->layout, sizeof a->layout) == 0;
}

/* A few hundred bytes of each row at a time, since a row that is a page long would otherwise miss the TLB for
 * each panel. */
otc_blocking otc_panels_of(const otc_tensor *matrix, int64_t width) {
  enum { ROWS, COLUMNS, TOGETHER = 8 };
  const int64_t *dims = &matrix->shape.dims[matrix->shape.rank - 2],
                *strides = &matrix->strides[matrix->shape.rank - 2];
  int64_t size = otc_dtypes[matrix->dtype].size, depth = size == 1 ? 4 : 1,
          rows = otc_ceil_div(dims[ROWS], depth), panels = otc_ceil_div(dims[COLUMNS], width),
          panel = rows * depth * width, together = otc_gcd(panels, TOGETHER);
  otc_blocking blocking = {
      {matrix->dtype, {2, {dims[ROWS], dims[COLUMNS]}}, {strides[ROWS], strides[COLUMNS]}},
      {4,
       panels * panel * size,
       {{COLUMNS, panels / together, together * width, together * panel},
        {ROWS, rows, depth, depth * width},
        {COLUMNS, together, width, panel},
        {COLUMNS, width, 1, depth}}}};
  if (depth > 1) blocking.layout.loops[blocking.layout.loop_count++] = (otc_blocking_loop){ROWS, depth, 1, 1};
  return blocking;
}
