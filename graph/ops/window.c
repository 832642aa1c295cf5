#include "graph/ops/window.h"

static const int64_t *per_axis(otc_builder *b, const char *name, int count, int64_t least, int64_t fallback) {
  otc_ints given = otc_attr_ints(b, name);
  if (given.count) otc_expect_count(b, name, given.count, count);
  int64_t *values = otc_scratch(b, count, sizeof *values);
  for (int i = 0; i < count; i++)
    values[i] = given.count ? otc_expect_range(b, name, given.at[i], least, OTC_MAX_EXTENT) : fallback;
  return values;
}

const int64_t *otc_attr_per_axis(otc_builder *b, const char *name, int count, int64_t least) {
  return per_axis(b, name, count, least, least);
}

static const int64_t *window_sizes(otc_builder *b, int rank, otc_expr weights) {
  const int64_t *stated = otc_attr_per_axis(b, "kernel_shape", rank, 1);
  if (!weights) {
    otc_expect_count(b, "kernel_shape", otc_required_attr(b, "kernel_shape", OTC_ATTR_INTS)->count, rank);
    return stated;
  }
  otc_expect_rank(b, "W", weights, rank + 2, rank + 2);
  const int64_t *sizes = weights->shape.dims + 2;
  for (int i = 0; i < rank; i++) {
    otc_expect_range(b, "kernel size", sizes[i], 1, OTC_MAX_EXTENT);
    if (otc_attr_ints(b, "kernel_shape").count && stated[i] != sizes[i])
      otc_refuse(b, "attribute 'kernel_shape': expected %" PRId64 ", as in weights of shape %s, got %" PRId64,
                 sizes[i], otc_shape_text(&weights->shape).text, stated[i]);
  }
  return sizes;
}

static otc_auto_pad read_auto_pad(otc_builder *b) {
  const otc_attr *given = otc_find_attr(b, "auto_pad", OTC_ATTR_STRING);
  if (given && !*given->strings[0]) return OTC_PADS_GIVEN;
  return otc_attr_choice(b, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID");
}

otc_window otc_read_window(otc_builder *b, otc_expr x, otc_expr weights) {
  otc_expect_rank(b, "X", x, 3, 2 + OTC_MAX_SPATIAL);
  int rank = x->shape.rank - 2;
  otc_window window = {rank, read_auto_pad(b), .is_pool = !weights};
  const int64_t *sizes = window_sizes(b, rank, weights);
  const int64_t *pads = per_axis(b, "pads", 2 * rank, weights ? -OTC_MAX_EXTENT : 0, 0);
  const int64_t *strides = otc_attr_per_axis(b, "strides", rank, 1),
                *dilations = otc_attr_per_axis(b, "dilations", rank, 1);
  for (int i = 0; i < rank; i++) {
    int64_t span = otc_extent_product(b, sizes[i] - 1, dilations[i]) + 1;
    window.axes[i] = (otc_window_axis){sizes[i], strides[i], dilations[i], pads[i], pads[rank + i], span};
    if (window.auto_pad == OTC_PADS_GIVEN || !(pads[i] || pads[rank + i])) continue;
    if (!window.is_pool) otc_refuse(b, "expected 'pads' or 'auto_pad', got both");
    window.axes[i].before = window.axes[i].after = 0;
  }
  return window;
}

void otc_share_padding(otc_window_axis *axis, otc_auto_pad mode, otc_size total) {
  otc_size half = otc_size_div(total, 2);
  axis->before = mode == OTC_PADS_SAME_UPPER ? half : otc_size_sub(total, half);
  axis->after = otc_size_sub(total, axis->before);
}

otc_size otc_window_reach(const otc_window_axis *axis) {
  return otc_size_add(otc_size_mul(otc_size_sub(axis->positions, 1), axis->stride), axis->span);
}

static void pad_to_keep_size(otc_window_axis *axis, otc_auto_pad mode, otc_size size) {
  axis->positions = otc_size_ceil_div(size, axis->stride);
  otc_share_padding(axis, mode, otc_size_max(otc_size_sub(otc_window_reach(axis), size), 0));
}

void otc_place_window(otc_builder *b, otc_window *window, otc_expr x) {
  bool round_up = otc_attr_flag(b, "ceil_mode", false) && window->auto_pad == OTC_PADS_GIVEN;
  for (int i = 0; i < window->rank; i++) {
    otc_window_axis *axis = &window->axes[i];
    otc_size size = x->shape.dims[2 + i];
    if (window->auto_pad == OTC_PADS_SAME_UPPER || window->auto_pad == OTC_PADS_SAME_LOWER)
      pad_to_keep_size(axis, window->auto_pad, size);
    otc_size end = otc_size_add(axis->before, size), padded = otc_size_add(end, axis->after);
    otc_size room = otc_size_sub(padded, axis->span);
    bool fits = otc_size_at_most(0, room);
    /* Division rounds toward zero, as in ONNX Runtime: a pool's only window may overhang by less than a
     * stride. */
    otc_size moves = fits ? (round_up ? otc_size_ceil_div : otc_size_div)(room, axis->stride)
                          : otc_size_specialise(room) / axis->stride;
    if (!fits && (!window->is_pool || moves < -1))
      otc_refuse(b, "the window spans %" PRId64 " elements, but axis %d has %" PRId64 " with its padding",
                 axis->span, 2 + i, padded);
    bool starts_in_padding =
        round_up && moves != -1 && otc_size_at_most(end, otc_size_mul(moves, axis->stride));
    axis->positions = otc_size_add(moves, !starts_in_padding);
    axis->may_overhang = round_up || !fits;
  }
}

/* Of a symbolic size, the most that any value needs, since a guard on less would split them by remainder. */
static otc_size padding_after(const otc_window_axis *axis, otc_size size) {
  otc_size needed = otc_size_sub(otc_window_reach(axis), otc_size_add(axis->before, size));
  if (!otc_is_symbolic(needed)) return otc_max_i64(needed, 0);
  return otc_size_add(axis->after, axis->may_overhang ? axis->stride - 1 : 0);
}

otc_expr otc_pad_for_window(otc_builder *b, otc_window *window, otc_expr x, otc_expr fill) {
  otc_size before[OTC_MAX_RANK] = {0}, after[OTC_MAX_RANK] = {0};
  for (int i = 0; i < window->rank; i++) {
    otc_window_axis *axis = &window->axes[i];
    before[2 + i] = axis->before;
    after[2 + i] = padding_after(axis, x->shape.dims[2 + i]);
    axis->before = axis->after = 0;
    axis->may_overhang = false;
  }
  return otc_pad_or_crop(b, x, before, after, fill);
}

otc_expr otc_slide_window(otc_builder *b, const otc_window *window, otc_expr x, otc_expr fill) {
  otc_shape shape = {2 + 2 * window->rank, {x->shape.dims[0], x->shape.dims[1]}};
  otc_view_map map = {.axis = {0, 1}, .step = {1, 1}};
  for (int i = 0; i < window->rank; i++) {
    const otc_window_axis *axis = &window->axes[i];
    int outer = 2 + i, inner = outer + window->rank;
    shape.dims[outer] = axis->positions;
    shape.dims[inner] = axis->size;
    map.axis[outer] = map.axis[inner] = outer;
    map.step[outer] = axis->stride;
    map.step[inner] = axis->dilation;
  }
  otc_window unpadded = *window;
  return otc_view(b, otc_pad_for_window(b, &unpadded, x, fill), &shape, &map);
}
