/* ConvTranspose, in three forms. None lets a zero stand in for a term that the definition lacks, since zero
 * times an infinity is NaN. */
#include "graph/ir/layouts.h"
#include "graph/ops/window.h"
#include <math.h>

/* Where more windows overlap, or each product sums fewer channels, the products are not worth storing. */
enum { MAX_STORED_OVERLAP = 4, MIN_STORED_CHANNELS = 16 };

/* Settles what is cut from the full result's front, and returns the shape that remains. The window's
 * positions are those of x. */
static otc_shape place_window(otc_builder *b, otc_window *window, otc_expr x, int64_t filters) {
  otc_shape result = {x->shape.rank, {x->shape.dims[0], filters}};
  const int64_t *extra = otc_attr_per_axis(b, "output_padding", window->rank, 0);
  otc_ints stated = otc_attr_ints(b, "output_shape");
  if (stated.count == x->shape.rank) stated = (otc_ints){window->rank, stated.at + 2};
  if (stated.count) otc_expect_count(b, "output_shape", stated.count, window->rank);
  for (int i = 0; i < window->rank; i++) {
    otc_window_axis *axis = &window->axes[i];
    axis->positions = x->shape.dims[2 + i];
    otc_size upsampled = otc_extent_product(b, axis->positions, axis->stride);
    otc_size full = otc_size_add(upsampled, axis->span - axis->stride + extra[i]);
    if (stated.count) { /* it overrides `pads`, and what it asks beyond the full result goes last */
      otc_size cut = otc_size_sub(full, otc_expect_range(b, "output_shape", stated.at[i], 1, OTC_MAX_EXTENT));
      otc_share_padding(axis, window->auto_pad, otc_size_max(cut, 0));
      axis->after = otc_size_sub(cut, axis->before);
    } else if (window->auto_pad == OTC_PADS_SAME_UPPER || window->auto_pad == OTC_PADS_SAME_LOWER) {
      otc_share_padding(axis, window->auto_pad, otc_size_sub(full, upsampled));
    }
    result.dims[2 + i] = otc_expect_size(
        b, "output size", otc_size_sub(full, otc_size_add(axis->before, axis->after)), 1, OTC_MAX_EXTENT);
  }
  return result;
}

/* The part of y that has `shape` and starts at `start`, with zeros where it lies outside y. */
static otc_expr cut_out(otc_builder *b, otc_expr y, const otc_size *start, const otc_shape *shape) {
  otc_size before[OTC_MAX_RANK] = {0}, after[OTC_MAX_RANK] = {0};
  for (int axis = 2; axis < shape->rank; axis++) {
    before[axis] = otc_size_sub(0, start[axis]);
    after[axis] = otc_size_sub(otc_size_add(start[axis], shape->dims[axis]), y->shape.dims[axis]);
  }
  return otc_pad_or_crop(b, y, before, after, otc_number(b, y->dtype, 0));
}

/* ---- As the definition goes: each element's products with the kernel, added where they overlap ---- */

/* [N, groups, M/groups, taps, positions], by a pointwise conv. Its filters are innermost, so that the sums
 * read whole vectors of them when channels are last. */
static otc_expr tap_products(otc_builder *b, otc_expr x, otc_expr weights, int64_t groups) {
  const otc_axes spatial = ~otc_axis_span(0, 2);
  int64_t channels = x->shape.dims[1] / groups, filters = weights->shape.dims[1];
  int64_t taps = otc_count_along(weights, spatial);
  otc_expr w = otc_swap_axes(b, otc_reshape(b, weights, OTC_SHAPE(groups, channels, filters, taps)), 1, 3);
  w = otc_reshape(b, w, OTC_SHAPE(groups * taps * filters, channels));
  otc_conv_geometry pointwise = {groups};
  for (int i = 0; i < x->shape.rank - 2; i++) pointwise.strides[i] = pointwise.dilations[i] = 1;
  otc_expr y = otc_conv(b, x, otc_align(b, w, 0, x->shape.rank), NULL, &pointwise);
  y = otc_reshape(b, y, OTC_SHAPE(x->shape.dims[0], groups, taps, filters, otc_count_along(x, spatial)));
  return otc_swap_axes(b, y, 2, 3);
}

/* Has the sums cover whole strides, so that their kernel loops over the phases and divides by nothing. */
static void cover_whole_strides(otc_window_axis *axis, otc_size *start, otc_size *covered) {
  if (axis->stride == 1 || otc_is_symbolic(axis->before)) return;
  int64_t phase = axis->before % axis->stride;
  axis->before -= phase;
  *start += phase;
  *covered = otc_size_mul(otc_size_ceil_div(otc_size_add(*covered, phase), axis->stride), axis->stride);
}

static otc_expr by_overlap_add(otc_builder *b, otc_window window, otc_expr products,
                               const otc_shape *result) {
  bool along_filters = products->shape.dims[2] >= OTC_FEWEST_CHANNEL_LANES;
  otc_shape covered = *result;
  otc_size start[OTC_MAX_RANK] = {0};
  for (int i = 0; i < window.rank; i++) {
    start[2 + i] = otc_size_min(0, window.axes[i].before);
    window.axes[i].before = otc_size_sub(window.axes[i].before, start[2 + i]);
    covered.dims[2 + i] = otc_size_max(otc_size_add(covered.dims[2 + i], start[2 + i]), 1);
    if (!along_filters && !start[2 + i])
      cover_whole_strides(&window.axes[i], &start[2 + i], &covered.dims[2 + i]);
  }
  otc_expr sums = otc_overlap_add(b, products, &window, &covered);
  return cut_out(b, along_filters ? otc_materialise_channels_last(b, sums) : sums, start, result);
}

/* ---- The same for a small kernel and few filters, with each phase written out ---- */

typedef struct {
  const otc_window *window;
  otc_expr *products; /* by tap: [N, M, positions...] */
  int64_t taps;
  otc_shape phase; /* of one phase's results */
  int remainders[OTC_MAX_RANK];
} phase_sums;

/* A tap's products, moved to the results that they belong to. NULL if those lie in another phase. */
static otc_expr share_of_tap(otc_builder *b, const phase_sums *s, int64_t tap) {
  otc_size start[OTC_MAX_RANK] = {0};
  for (int64_t i = s->window->rank - 1, rest = tap; i >= 0; rest /= s->window->axes[i--].size) {
    const otc_window_axis *axis = &s->window->axes[i];
    int64_t distance = s->remainders[i] + axis->before - rest % axis->size * axis->dilation;
    if (distance % axis->stride) return NULL;
    start[2 + i] = distance / axis->stride;
  }
  return cut_out(b, s->products[tap], start, &s->phase);
}

static otc_expr sum_of_phase(otc_builder *b, const phase_sums *s) {
  otc_expr sum = NULL;
  for (int64_t tap = 0; tap < s->taps; tap++) {
    otc_expr share = share_of_tap(b, s, tap);
    if (share) sum = sum ? otc_add(b, sum, share) : share;
  }
  return sum ? sum : otc_broadcast(b, otc_number(b, s->products[0]->dtype, 0), &s->phase);
}

/* Of the window's axis i and those after it. */
static otc_expr interleave_sums(otc_builder *b, phase_sums s, int i) {
  if (i == s.window->rank) return sum_of_phase(b, &s);
  if (s.window->axes[i].stride == 1) return interleave_sums(b, s, i + 1);
  otc_expr halves[2];
  for (int half = 0; half < 2; half++) {
    s.remainders[i] = half;
    halves[half] = otc_unsqueeze(b, interleave_sums(b, s, i + 1), 1U << (3 + i));
  }
  return otc_merge_axes(b, otc_concat(b, 2, halves, 3 + i), 2 + i);
}

static bool is_depthwise(otc_expr weights, int64_t groups) {
  return weights->shape.dims[0] == groups && weights->shape.dims[1] == 1;
}

static otc_expr by_phase_sums(otc_builder *b, const otc_window *window, otc_expr x, otc_expr weights,
                              int64_t groups, const otc_shape *result) {
  int64_t taps = otc_count_along(weights, ~otc_axis_span(0, 2));
  phase_sums s = {window, otc_scratch(b, taps, sizeof(otc_expr)), taps, *result};
  otc_shape plane = x->shape;
  plane.dims[1] = result->dims[1];
  /* With a row for each tap, vectors run along the positions. */
  otc_expr stored =
      is_depthwise(weights, groups) ? NULL : otc_materialise(b, tap_products(b, x, weights, groups));
  otc_expr kernels = otc_reshape(b, otc_widen(b, weights), OTC_SHAPE(otc_count(weights) / taps, taps));
  for (int64_t tap = 0; tap < taps; tap++)
    s.products[tap] = stored ? otc_widen(b, otc_reshape(b, otc_slice(b, stored, 3, tap, 1, 1), &plane))
                             : otc_mul(b, otc_widen(b, x),
                                       otc_align(b, otc_slice(b, kernels, 1, tap, 1, 1), 1, plane.rank));
  for (int i = 0; i < window->rank; i++)
    s.phase.dims[2 + i] = otc_size_ceil_div(result->dims[2 + i], window->axes[i].stride);
  otc_expr y = otc_cast(b, interleave_sums(b, s, 0), x->dtype);
  if (otc_shape_equal(&y->shape, result)) return y;
  y = (otc_is_channels_last(y) ? otc_materialise_channels_last : otc_materialise)(b, y);
  return cut_out(b, y, (otc_size[OTC_MAX_RANK]){0}, result);
}

/* ---- As one conv, with a kernel for each remainder of the stride ---- */

/* Outputs that are a stride apart read the same taps, reversed: [C, M/groups, k...] becomes
 * [M * strides..., C/groups, taps...]. */
static otc_expr phase_kernels(otc_builder *b, const otc_window *window, otc_expr weights, int64_t groups) {
  otc_expr w = otc_split_axis(b, weights, 0, groups, weights->shape.dims[0] / groups);
  w = otc_merge_axes(b, otc_swap_axes(b, w, 1, 2), 0);
  for (int i = 0; i < window->rank; i++) {
    const otc_window_axis *axis = &window->axes[i];
    int at = 2 + i, order[OTC_MAX_RANK] = {0, at + 1};
    int64_t taps = axis->size / axis->stride;
    w = otc_split_axis(b, w, at, taps, axis->stride);
    for (int k = 2; k < w->shape.rank; k++) order[k] = k <= at + 1 ? k - 1 : k;
    w = otc_merge_axes(b, otc_transpose(b, otc_slice(b, w, at, taps - 1, taps, -1), order), 0);
  }
  return w;
}

/* [N, M * strides..., positions...] becomes [N, M, positions * strides...]. */
static otc_expr interleave_phases(otc_builder *b, const otc_window *window, otc_expr y) {
  for (int i = window->rank - 1; i >= 0; i--) {
    int64_t stride = window->axes[i].stride;
    int at = 2 + i, order[OTC_MAX_RANK];
    y = otc_split_axis(b, y, 1, y->shape.dims[1] / stride, stride);
    for (int k = 0; k < y->shape.rank; k++) order[k] = k == at + 1 ? 2 : k >= 2 && k <= at ? k + 1 : k;
    y = otc_merge_axes(b, otc_transpose(b, y, order), at);
  }
  return y;
}

/* Along `axis`, the order [groups, outer, inner] becomes [groups, inner, outer]. */
static otc_expr swap_within_groups(otc_builder *b, otc_expr x, int axis, int64_t groups, int64_t outer) {
  otc_shape split =
      otc_splice(b, &x->shape, axis, OTC_SHAPE(groups, outer, x->shape.dims[axis] / groups / outer));
  return otc_reshape(b, otc_swap_axes(b, otc_reshape(b, x, &split), axis + 1, axis + 2), &x->shape);
}

/* Many filters go innermost, so that the interleaving moves whole vectors of them. */
static otc_expr convolve_phases(otc_builder *b, otc_expr x, otc_expr kernels,
                                const otc_conv_geometry *geometry, int64_t filters) {
  if (filters < OTC_FEWEST_CHANNEL_LANES) return otc_conv(b, x, kernels, NULL, geometry);
  int64_t groups = geometry->groups, phases = kernels->shape.dims[0] / groups / filters;
  otc_expr y = otc_conv(b, x, swap_within_groups(b, kernels, 0, groups, filters), NULL, geometry);
  return swap_within_groups(b, y, 1, groups, phases);
}

static otc_expr by_phases(otc_builder *b, const otc_window *window, otc_expr x, otc_expr weights,
                          int64_t groups, const otc_shape *result) {
  otc_conv_geometry geometry = {groups};
  otc_size start[OTC_MAX_RANK] = {0};
  for (int i = 0; i < window->rank; i++) {
    const otc_window_axis *axis = &window->axes[i];
    geometry.strides[i] = 1;
    geometry.dilations[i] = axis->dilation;
    geometry.pad_before[i] = geometry.pad_after[i] = axis->span / axis->stride - 1;
    start[2 + i] = axis->before;
  }
  int64_t filters = weights->shape.dims[1];
  otc_expr phases = convolve_phases(b, x, phase_kernels(b, window, weights, groups), &geometry, filters);
  otc_expr y = interleave_phases(b, window, phases);
  if (!otc_shape_equal(&y->shape, &phases->shape) && filters >= OTC_FEWEST_CHANNEL_LANES)
    y = otc_materialise_channels_last(b, y);
  /* An offset would hide the phases from the loops. */
  else if (!otc_shape_equal(&y->shape, &phases->shape) && !otc_shape_equal(&y->shape, result))
    y = otc_materialise(b, y);
  return cut_out(b, y, start, result);
}

/* ---- The choice ---- */

/* A finite sum has only finite terms. */
static bool is_known_finite(otc_builder *b, otc_expr weights) {
  if (!weights->constant || weights->depends_on_sizes) return false;
  otc_expr sum = otc_reduce(b, OTC_ADD, otc_axis_span(0, weights->shape.rank), weights);
  return sum->constant && isfinite(*(const double *)otc_known(b, otc_cast(b, sum, OTC_F64)).data);
}

/* One conv stores no products, and rounds none to 16 bits. But the taps must fill every phase alike, and if
 * windows overlap, the weights meet the zeros around x. */
static bool suits_one_conv(otc_builder *b, const otc_window *window, otc_expr weights, int64_t groups) {
  int64_t overlap = 1;
  for (int i = 0; i < window->rank; i++) {
    const otc_window_axis *axis = &window->axes[i];
    if (axis->size % axis->stride || (axis->dilation > 1 && axis->stride > 1)) return false;
    overlap *= axis->size / axis->stride;
  }
  if (overlap == 1) return true;
  bool worth_storing =
      overlap <= MAX_STORED_OVERLAP && weights->shape.dims[0] / groups >= MIN_STORED_CHANNELS;
  return (!worth_storing || otc_is_half(weights->dtype)) && is_known_finite(b, weights);
}

/* A kernel computes two interleaved results at one point, but no more along an axis. */
static bool suits_phase_sums(const otc_window *window, otc_expr weights) {
  enum { MOST_TAPS = 32 };
  bool has_stride = false;
  for (const otc_window_axis *axis = window->axes; axis < window->axes + window->rank; axis++) {
    if (axis->stride > 2 || otc_is_symbolic(axis->before)) return false;
    has_stride |= axis->stride == 2;
  }
  return has_stride && weights->shape.rank < OTC_MAX_RANK &&
         weights->shape.dims[1] < OTC_FEWEST_CHANNEL_LANES &&
         otc_count_along(weights, ~otc_axis_span(0, 2)) <= MOST_TAPS;
}

static otc_expr in_best_form(otc_builder *b, const otc_window *window, otc_expr x, otc_expr weights,
                             int64_t groups, const otc_shape *result) {
  if (!otc_count(x) || !otc_count(weights)) return otc_broadcast(b, otc_number(b, x->dtype, 0), result);
  bool in_sums = suits_phase_sums(window, weights);
  if (!(in_sums && is_depthwise(weights, groups)) && suits_one_conv(b, window, weights, groups))
    return by_phases(b, window, x, weights, groups, result);
  return in_sums ? by_phase_sums(b, window, x, weights, groups, result)
                 : by_overlap_add(b, *window, tap_products(b, x, weights, groups), result);
}

otc_expr otc_conv_transpose(otc_builder *b) {
  otc_expr x = otc_specialise_axes(b, otc_input(b, 0), 1U << 1),
           weights = otc_specialise_axes(b, otc_input(b, 1), ~0U),
           bias = otc_bias_vector(b, otc_optional_input(b, 2));
  otc_window window = otc_read_window(b, x, weights);
  if (weights->shape.dims[0] != x->shape.dims[1])
    otc_refuse(b, "'W': expected %" PRId64 " channels first, got shape %s", x->shape.dims[1],
               otc_shape_text(&weights->shape).text);
  int64_t groups = otc_group_count(b);
  otc_divide_evenly(b, "channels", x->shape.dims[1], groups);
  otc_shape shape = place_window(b, &window, x, otc_extent_product(b, groups, weights->shape.dims[1]));
  otc_expr y = in_best_form(b, &window, x, weights, groups, &shape);
  if (!bias) return y;
  otc_expect_shape(b, "B", bias, OTC_SHAPE(shape.dims[1]));
  return otc_add(b, y, otc_align(b, bias, 1, shape.rank));
}
