#include "graph/ir/conv_taps.h"

#include "graph/ir/conv_forms.h"
#include "graph/ir/layouts.h"

/* [N, filters * taps, the input's positions...] */
static otc_expr planes_of_taps(otc_builder *b, otc_expr x, otc_expr w) {
  enum { MOST_INTERLEAVED = 16 };
  int64_t channels = w->shape.dims[1], count = otc_count(w) / channels;
  otc_shape image = {3, {x->shape.dims[0], channels, 1}}, planes = x->shape;
  for (int axis = 2; axis < x->shape.rank; axis++)
    image.dims[2] = otc_size_mul(image.dims[2], x->shape.dims[axis]);
  planes.dims[1] = count;
  otc_expr matrix = otc_reshape(b, otc_channels_last(b, w), &(otc_shape){2, {count, channels}});
  /* Many planes must be apart, so that their sum reads whole vectors. A few are cheaper left interleaved. */
  if (count <= MOST_INTERLEAVED && otc_is_channels_last(x))
    return otc_channels_first(
        b, otc_matmul(b, otc_channels_last(b, x), otc_transpose(b, matrix, (int[]){1, 0})));
  return otc_reshape(b, otc_matmul(b, matrix, otc_reshape(b, x, &image)), &planes);
}

otc_expr otc_conv_as_shifted_planes(otc_builder *b, otc_expr conv) {
  otc_expr x = conv->operands[0], w = conv->operands[1], sum = NULL;
  otc_expr unpadded = planes_of_taps(b, x, w),
           planes = otc_pad_for_conv(b, conv, unpadded, otc_number(b, x->dtype, 0));
  bool has_dynamic_borders = false;
  for (int axis = 2; axis < x->shape.rank; axis++)
    has_dynamic_borders |= otc_is_symbolic(x->shape.dims[axis]);
  if (planes != unpadded && has_dynamic_borders) planes = otc_materialise(b, planes);
  int64_t taps = planes->shape.dims[1] / w->shape.dims[0];
  for (int64_t tap = 0; tap < taps; tap++) {
    otc_view_map map = {.axis = {0, 1}, .step = {1, taps}, .start = {0, tap}};
    for (int64_t axis = x->shape.rank - 1, rest = tap; axis >= 2; rest /= w->shape.dims[axis--]) {
      map.axis[axis] = axis;
      map.step[axis] = 1;
      map.start[axis] = rest % w->shape.dims[axis] * conv->conv->dilations[axis - 2];
    }
    otc_expr shifted = otc_view(b, planes, &conv->shape, &map);
    sum = sum ? otc_add(b, sum, shifted) : shifted;
  }
  return sum;
}

/* The results along an axis at which a tap reads the input, and the first position that they read. With a
 * dilation and a padding of 24 over 33 positions, tap 0 has the results 24 to 32 and reads from 0. */
typedef struct {
  int64_t first, source;
  otc_size count; /* not positive if there are none */
} reach;

static reach reach_of(otc_expr conv, int axis, int64_t tap) {
  int64_t dilation = conv->conv->dilations[axis - 2],
          later_taps = conv->operands[1]->shape.dims[axis] - 1 - tap;
  int64_t shift = tap * dilation - conv->conv->pad_before[axis - 2], first = otc_max_i64(-shift, 0),
          beyond = otc_max_i64(conv->conv->pad_after[axis - 2] - later_taps * dilation, 0);
  return (reach){first, first + shift, otc_size_sub(conv->shape.dims[axis], first + beyond)};
}

/* With its channels last. NULL if the tap reads only padding. */
static otc_expr term_of_tap(otc_builder *b, otc_expr conv, int64_t tap) {
  otc_expr x = conv->operands[0], w = conv->operands[1];
  otc_size before[OTC_MAX_RANK] = {0}, after[OTC_MAX_RANK] = {0};
  for (int axis = x->shape.rank - 1; axis >= 2; axis--) {
    int64_t index = tap % w->shape.dims[axis];
    tap /= w->shape.dims[axis];
    reach r = reach_of(conv, axis, index);
    if (otc_size_at_most(r.count, 0)) return NULL;
    x = otc_slice(b, x, axis, r.source, r.count, 1);
    w = otc_slice(b, w, axis, index, 1, 1);
    before[axis - 1] = r.first;
    after[axis - 1] = otc_size_sub(conv->shape.dims[axis], otc_size_add(r.first, r.count));
  }
  otc_expr products = otc_matmul(b, otc_channels_last(b, x), otc_filter_matrix(b, w));
  return otc_pad(b, products, before, after, otc_number(b, x->dtype, 0));
}

otc_expr otc_conv_as_cropped_taps(otc_builder *b, otc_expr conv) {
  otc_expr w = conv->operands[1], sum = NULL;
  for (int64_t tap = 0; tap < otc_count(w) / (w->shape.dims[0] * w->shape.dims[1]); tap++) {
    otc_expr term = term_of_tap(b, conv, tap);
    if (term) sum = sum ? otc_add(b, sum, term) : term;
  }
  return sum ? otc_channels_first(b, sum) : otc_broadcast(b, otc_number(b, conv->dtype, 0), &conv->shape);
}
