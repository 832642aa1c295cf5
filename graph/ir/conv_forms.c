#include "graph/ir/conv_forms.h"

#include "graph/ir/interning.h"
#include "graph/ir/layouts.h"

otc_expr otc_pad_for_conv(otc_builder *b, otc_expr conv, otc_expr x, otc_expr fill) {
  otc_size before[OTC_MAX_RANK] = {0}, after[OTC_MAX_RANK] = {0};
  for (int k = 0; k < conv->shape.rank - 2; k++) {
    before[2 + k] = conv->conv->pad_before[k];
    after[2 + k] = conv->conv->pad_after[k];
  }
  return otc_pad(b, x, before, after, fill);
}

otc_expr otc_channels_last(otc_builder *b, otc_expr x) {
  int order[OTC_MAX_RANK] = {0}, rank = x->shape.rank;
  for (int k = 1; k < rank; k++) order[k] = k % (rank - 1) + 1;
  return otc_transpose(b, x, order);
}

otc_expr otc_channels_first(otc_builder *b, otc_expr x) {
  int order[OTC_MAX_RANK] = {0, x->shape.rank - 1};
  for (int k = 2; k < x->shape.rank; k++) order[k] = k - 1;
  return otc_transpose(b, x, order);
}

otc_expr otc_filter_matrix(otc_builder *b, otc_expr w) {
  otc_shape rows = {2, {w->shape.dims[0], otc_size_div(otc_count(w), w->shape.dims[0])}};
  return otc_transpose(b, otc_reshape(b, otc_channels_last(b, w), &rows), (int[]){1, 0});
}

/* Over the axes [image, group, filter in the group, channel in the group, positions..., taps...]. The filters
 * are innermost among the weights, for lanes that run along them. */
static otc_expr sum_of_products(otc_builder *b, otc_expr conv, otc_expr padded_input, otc_expr w) {
  const otc_conv_geometry *g = conv->conv;
  int spatial = conv->shape.rank - 2;
  int64_t filters = w->shape.dims[0] / g->groups, channels = w->shape.dims[1],
          tap_step = channels * w->shape.dims[0];
  otc_shape shape = {4 + 2 * spatial, {conv->shape.dims[0], g->groups, filters, channels}};
  otc_view_map of_x = {.axis = {0, 1, 0, 1}, .step = {1, channels, 0, 1}};
  otc_view_map of_w = {.step = {0, filters, 1, w->shape.dims[0]}};
  otc_axes summed = 1U << 3;
  for (int k = spatial - 1; k >= 0; k--) {
    int position = 4 + k, tap = 4 + spatial + k;
    shape.dims[position] = conv->shape.dims[2 + k];
    shape.dims[tap] = w->shape.dims[2 + k];
    of_x.axis[position] = of_x.axis[tap] = 2 + k;
    of_x.step[position] = g->strides[k];
    of_x.step[tap] = g->dilations[k];
    of_w.step[tap] = tap_step;
    tap_step *= w->shape.dims[2 + k];
    summed |= 1U << tap;
  }
  otc_expr flat = otc_reshape(b, otc_filter_matrix(b, w), &(otc_shape){1, {otc_count(w)}});
  otc_expr products = otc_mul(b, otc_view(b, padded_input, &shape, &of_x), otc_view(b, flat, &shape, &of_w));
  return otc_reshape(b, otc_reduce(b, OTC_ADD, summed, products), &conv->shape);
}

otc_expr otc_conv_as_reduction(otc_builder *b, otc_expr conv, otc_expr x, otc_expr w) {
  return sum_of_products(b, conv, otc_pad_for_conv(b, conv, x, otc_number(b, x->dtype, 0)), w);
}

/* [N, C, positions * stride] as [N, C * stride, positions]. */
static otc_expr phases_as_channels(otc_builder *b, otc_expr x, otc_size positions, int64_t stride) {
  const otc_size *dims = x->shape.dims;
  otc_expr phases = otc_view(b, x, &(otc_shape){4, {dims[0], dims[1], stride, positions}},
                             &(otc_view_map){.axis = {0, 1, 2, 2}, .step = {1, 1, 1, stride}});
  return otc_reshape(b, phases, &(otc_shape){3, {dims[0], dims[1] * stride, positions}});
}

/* Along one axis, a stride that divides the taps is the same as so many more channels, and no stride. */
static otc_expr over_phases(otc_builder *b, otc_expr conv, otc_expr padded_input) {
  int64_t stride = conv->conv->strides[0], taps = conv->operands[1]->shape.dims[2] / stride;
  otc_expr x = otc_materialise(
               b, phases_as_channels(b, padded_input, otc_size_add(conv->shape.dims[2], taps - 1), stride)),
           w = phases_as_channels(b, conv->operands[1], taps, stride);
  otc_conv_geometry dense = {conv->conv->groups, .strides = {1}, .dilations = {1}};
  return sum_of_products(b, otc_conv(b, x, w, NULL, &dense), x, w);
}

otc_expr otc_conv_along_rows(otc_builder *b, otc_expr conv) {
  enum { MANY_FILTERS = 8 };
  otc_expr x = conv->operands[0], w = conv->operands[1];
  const otc_conv_geometry *g = conv->conv;
  int last = x->shape.rank - 1;
  while (last > 2 && x->shape.dims[last] == 1) last--;
  /* Each filter would compute the input again. */
  if (w->shape.dims[0] / g->groups >= MANY_FILTERS && !otc_is_channels_last(x)) x = otc_materialise(b, x);
  otc_expr rows = otc_pad_for_conv(b, conv, x, otc_number(b, x->dtype, 0));
  int64_t taps = w->shape.dims[last], stride = g->strides[last - 2];
  if (x->shape.rank == 3 && stride > 1 && taps > 2 * stride && taps % stride == 0 && g->dilations[0] == 1)
    return over_phases(b, conv, rows);
  bool is_padded = g->pad_before[last - 2] || g->pad_after[last - 2];
  if (otc_is_channels_last(x) || (is_padded && otc_is_worth_padding(x->shape.dims[last], taps, stride)))
    rows = otc_materialise(b, rows);
  return sum_of_products(b, conv, rows, w);
}

otc_expr otc_conv_over_windows(otc_builder *b, otc_expr conv) {
  otc_expr x = conv->operands[0], w = conv->operands[1];
  otc_expr windows =
      otc_materialise(b, otc_channels_first(b, otc_conv_patches(b, conv, x, otc_number(b, x->dtype, 0))));
  otc_shape one_tap = {conv->shape.rank, {w->shape.dims[0], windows->shape.dims[1]}};
  otc_conv_geometry pointwise = {1};
  for (int k = 0; k < one_tap.rank - 2; k++)
    one_tap.dims[2 + k] = pointwise.strides[k] = pointwise.dilations[k] = 1;
  w = otc_reshape(b, otc_channels_last(b, w), &one_tap);
  return sum_of_products(b, otc_conv(b, windows, w, NULL, &pointwise), windows, w);
}

otc_expr otc_conv_over_padded_copy(otc_builder *b, otc_expr conv) {
  otc_expr x = conv->operands[0];
  int last = x->shape.rank - 1;
  otc_conv_geometry geometry = *conv->conv;
  otc_size before[OTC_MAX_RANK] = {0}, after[OTC_MAX_RANK] = {0};
  before[last] = geometry.pad_before[last - 2];
  after[last] = geometry.pad_after[last - 2];
  geometry.pad_before[last - 2] = geometry.pad_after[last - 2] = 0;
  x = otc_materialise_channels_last(b, otc_pad(b, x, before, after, otc_number(b, x->dtype, 0)));
  return otc_conv(b, x, conv->operands[1], conv->operand_count == 3 ? conv->operands[2] : NULL, &geometry);
}

/* With few channels, a row of a window is longer than they are: one run of the padded input, with its
 * channels last. */
static otc_expr windows_by_rows(otc_builder *b, otc_expr padded_input, otc_shape windows, otc_view_map map) {
  int last = windows.rank - 1, width = padded_input->shape.rank - 2;
  int64_t channels = windows.dims[last];
  otc_expr x = otc_channels_last(b, padded_input);
  otc_shape rows = x->shape;
  rows.dims[width] = otc_size_mul(rows.dims[width], channels);
  rows.rank--;
  for (int k = 1; k < last; k++) map.axis[k]--;
  map.step[width] *= channels;
  windows.dims[--windows.rank - 1] *= channels;
  map.axis[last] = map.step[last] = 0;
  return otc_view(b, otc_reshape(b, x, &rows), &windows, &map);
}

/* x is padded already. */
static otc_expr patches_of(otc_builder *b, otc_expr conv, otc_expr x) {
  enum { FEW_CHANNELS = 16 };
  const otc_conv_geometry *g = conv->conv;
  otc_expr w = conv->operands[1];
  int rank = conv->shape.rank, spatial = rank - 2;
  otc_shape windows = {2 + 2 * spatial, {x->shape.dims[0]}}, rows = {rank, {x->shape.dims[0]}};
  otc_view_map map = {.step = {1}};
  for (int k = 0; k < spatial; k++) {
    int position = 1 + k, tap = 1 + spatial + k;
    windows.dims[position] = rows.dims[position] = conv->shape.dims[2 + k];
    windows.dims[tap] = w->shape.dims[2 + k];
    map.axis[position] = map.axis[tap] = 2 + k;
    map.step[position] = g->strides[k];
    map.step[tap] = g->dilations[k];
  }
  windows.dims[windows.rank - 1] = w->shape.dims[1];
  map.axis[windows.rank - 1] = map.step[windows.rank - 1] = 1;
  rows.dims[rank - 1] = otc_count(w) / w->shape.dims[0];
  b->graph->has_moved_channels = true;
  bool by_rows =
      w->shape.dims[1] < FEW_CHANNELS && w->shape.dims[rank - 1] > 1 && g->dilations[spatial - 1] == 1;
  return otc_reshape(b, by_rows ? windows_by_rows(b, x, windows, map) : otc_view(b, x, &windows, &map),
                     &rows);
}

otc_expr otc_conv_patches(otc_builder *b, otc_expr conv, otc_expr x, otc_expr fill) {
  return patches_of(b, conv, otc_pad_for_conv(b, conv, x, fill));
}

/* A product for each group, since a tiled one takes a single matrix of weights. */
otc_expr otc_conv_as_matmul(otc_builder *b, otc_expr conv) {
  otc_expr x = conv->operands[0], w = conv->operands[1];
  int groups = (int)conv->conv->groups;
  int64_t channels = w->shape.dims[1], filters = w->shape.dims[0] / groups;
  otc_expr *parts = OTC_NEW(&b->graph->arena, otc_expr, groups);
  for (int group = 0; group < groups; group++) {
    otc_expr own = otc_pad_for_conv(b, conv, otc_slice(b, x, 1, group * channels, channels, 1),
                                    otc_number(b, x->dtype, 0));
    if (groups > 1) own = otc_materialise_channels_last(b, own);
    parts[group] = otc_matmul(b, patches_of(b, conv, own),
                              otc_filter_matrix(b, otc_slice(b, w, 0, group * filters, filters, 1)));
  }
  return otc_channels_first(b, groups > 1 ? otc_concat(b, groups, parts, x->shape.rank - 1) : parts[0]);
}
