/* Runs a large conv as slices of a fixed size. Audio has a new length in every request, and
 * oneDNN 2.6 takes time and memory in proportion to that length to make a padded conv. A slice has no
 * padding: one that reaches past either end of the input works on a copy with zeros around it.
 *
 * A large image runs as slices of rows, because the kernels pass over the input once for every few filters.
 *
 * With 3 taps and a padding of 1, 10 outputs in slices of 4 read the inputs -1..4 (a copy), 3..8 and 7..12 (a
 * copy, of whose results two are kept). */
#include "runtime/cpu/onednn.h"

#include <omp.h>
#include <string.h>

enum {
  SHORTEST_SLICE = 32,
  LONGEST_SLICE = 1024,
  LEAST_SLICES = 4,
  USUAL_SLICES = 8,              /* so the last one wastes at most an eighth */
  PRODUCTS_PER_THREAD = 1 << 20, /* of a slice, to repay starting it */
  CACHED_BYTES_PER_THREAD = 1 << 20,
  FEWEST_ROWS = 4,
  FEWEST_FILTERS = 32,
};

/* The one spatial axis along which x or y is longer than 1, or 0. */
static int only_long_axis(const otc_call *call) {
  const otc_shape *x = &call->operands[OTC_CALL_X].shape, *y = &call->operands[OTC_CALL_Y].shape;
  int found = 0;
  for (int axis = 2; axis < x->rank; axis++) {
    if (x->dims[axis] == 1 && y->dims[axis] == 1) continue;
    if (found) return 0;
    found = axis;
  }
  return found;
}

/* A power of two, so that all lengths share a few primitives. 0 if the conv is short. */
static int64_t choose_slice_length(int64_t length, int64_t products_per_position) {
  int64_t slice = SHORTEST_SLICE, least_products = (int64_t)PRODUCTS_PER_THREAD * omp_get_max_threads();
  while (slice < LONGEST_SLICE &&
         (slice * products_per_position < least_products || 2 * slice * USUAL_SLICES <= length))
    slice *= 2;
  return length >= LEAST_SLICES * slice ? slice : 0;
}

static int64_t elements_per_step(const otc_shape *shape, int axis) {
  return otc_shape_count(shape) / (shape->dims[0] * shape->dims[axis]);
}

/* Of the result, along its first spatial axis. 0 if the image is small, or is read only once. */
static int64_t choose_rows(const otc_call *call) {
  const otc_shape *x = &call->operands[OTC_CALL_X].shape, *y = &call->operands[OTC_CALL_Y].shape;
  if (call->conv.groups > 1 || y->dims[1] < FEWEST_FILTERS || !otc_shape_count(x)) return 0;
  int64_t threads = omp_get_max_threads(), height = y->dims[2],
          row_bytes = elements_per_step(x, 2) * call->conv.strides[0] * (int64_t)sizeof(float),
          most =
              otc_max_i64(CACHED_BYTES_PER_THREAD * threads / row_bytes, otc_max_i64(FEWEST_ROWS, threads));
  return height >= LEAST_SLICES * most ? otc_ceil_div(height, otc_ceil_div(height, most)) : 0;
}

static size_t slice_bytes(const struct otc_sliced_operand *operand) {
  int64_t bytes = operand->slice_length * operand->step * (int64_t)sizeof(float);
  return (size_t)otc_ceil_div(bytes, OTC_HOST_ALIGNMENT) * OTC_HOST_ALIGNMENT;
}

static struct otc_sliced_operand shorten(otc_operand *operand, int axis, int64_t slice_length) {
  struct otc_sliced_operand sliced = {elements_per_step(&operand->shape, axis), operand->shape.dims[axis],
                                      slice_length};
  operand->shape.dims[0] = 1;
  operand->shape.dims[axis] = slice_length;
  otc_onednn_make_channels_last(operand);
  return sliced;
}

otc_onednn_slicing otc_onednn_slice(otc_onednn_problem *problem) {
  otc_call *call = &problem->call;
  otc_operand *x = &call->operands[OTC_CALL_X], *y = &call->operands[OTC_CALL_Y];
  const otc_shape *w = &call->operands[OTC_CALL_W].shape;
  if (call->kind != OTC_CONV) return (otc_onednn_slicing){0};
  int long_axis = only_long_axis(call), axis = long_axis ? long_axis : 2;
  int64_t length =
      long_axis ? choose_slice_length(y->shape.dims[axis], otc_shape_count(w)) : choose_rows(call);
  if (!length) return (otc_onednn_slicing){0};
  otc_conv_geometry *conv = &call->conv;
  int spatial = axis - 2;
  int64_t taps = w->dims[w->rank - x->shape.rank + axis];
  int64_t span = (length - 1) * conv->strides[spatial] + (taps - 1) * conv->dilations[spatial] + 1;
  otc_onednn_slicing slicing = {x->shape.dims[0], conv->strides[spatial], conv->pad_before[spatial],
                                .has_residual = call->operands[OTC_CALL_RESIDUAL].present};
  slicing.x = shorten(x, axis, span);
  slicing.y = shorten(y, axis, length);
  slicing.staging_bytes = slice_bytes(&slicing.x) + slice_bytes(&slicing.y);
  if (slicing.has_residual) call->operands[OTC_CALL_RESIDUAL] = *y;
  conv->pad_before[spatial] = conv->pad_after[spatial] = 0;
  return slicing;
}

/* The slice of an image that starts at `first`: in place if it lies inside, or else in `staging`. */
static float *slice_of(const struct otc_sliced_operand *operand, float *image, int64_t first,
                       float *staging) {
  int64_t step = operand->step, end = first + operand->slice_length;
  if (first >= 0 && end <= operand->length) return image + first * step;
  int64_t from = otc_max_i64(first, 0), to = otc_min_i64(end, operand->length);
  memset(staging, 0, slice_bytes(operand));
  if (from < to)
    memcpy(staging + (from - first) * step, image + from * step,
           (size_t)((to - from) * step) * sizeof *staging);
  return staging;
}

otc_status otc_onednn_run_slices(const otc_onednn_slicing *s, void *const pointers[OTC_CALL_SLOTS],
                                 void *staging, otc_onednn_slice_runner *run, void *context) {
  float *staged_x = staging, *staged_y = (float *)((char *)staging + slice_bytes(&s->x));
  void *slice[OTC_CALL_SLOTS];
  memcpy(slice, pointers, sizeof slice);
  for (int64_t image = 0; image < s->images; image++) {
    int64_t y_start = image * s->y.length * s->y.step;
    float *x = (float *)pointers[OTC_CALL_X] + image * s->x.length * s->x.step;
    for (int64_t first = 0; first < s->y.length; first += s->y.slice_length) {
      float *y = (float *)pointers[OTC_CALL_Y] + y_start + first * s->y.step;
      int64_t left = s->y.length - first;
      slice[OTC_CALL_X] = slice_of(&s->x, x, first * s->stride - s->pad_before, staged_x);
      slice[OTC_CALL_Y] = left < s->y.slice_length ? staged_y : y;
      if (s->has_residual)
        slice[OTC_CALL_RESIDUAL] =
            slice_of(&s->y, (float *)pointers[OTC_CALL_RESIDUAL] + y_start, first, staged_y);
      OTC_TRY(run(context, slice));
      if (left < s->y.slice_length) memcpy(y, staged_y, (size_t)(left * s->y.step) * sizeof *y);
    }
  }
  return OTC_OK;
}
