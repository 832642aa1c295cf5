#include "graph/passes/rewrite.h"

static otc_expr in_float32(otc_builder *b, otc_expr value) {
  otc_expr wide[3] = {0};
  for (int i = 0; i < value->operand_count; i++) wide[i] = otc_cast(b, value->operands[i], OTC_F32);
  otc_expr result = value->kind == OTC_CONV ? otc_conv(b, wide[0], wide[1], wide[2], value->conv)
                                            : otc_matmul(b, wide[0], wide[1]);
  return otc_cast(b, result, value->dtype);
}

static otc_expr bias_apart(otc_builder *b, otc_expr conv) {
  otc_view_map along_channels = {.step = {0, 1}};
  return otc_add(b, otc_conv(b, conv->operands[0], conv->operands[1], NULL, conv->conv),
                 otc_view(b, conv->operands[2], &conv->shape, &along_channels));
}

static otc_expr with_unit_axis(otc_builder *b, otc_expr x, int axis) {
  otc_shape shape = {.rank = x->shape.rank + 1};
  for (int k = 0; k < shape.rank; k++) shape.dims[k] = k == axis ? 1 : x->shape.dims[k - (k > axis)];
  return otc_reshape(b, x, &shape);
}

static otc_expr matmul_as_reduction(otc_builder *b, otc_expr value) {
  int rank = value->shape.rank;
  if (rank < 2 || rank == OTC_MAX_RANK) otc_refuse(b, "a matrix product of rank %d is not supported", rank);
  otc_expr products = otc_mul(b, with_unit_axis(b, value->operands[0], rank),
                              with_unit_axis(b, value->operands[1], rank - 2));
  return otc_reshape(b, otc_reduce(b, OTC_ADD, 1U << (rank - 1), products), &value->shape);
}

static otc_expr padded_input(otc_builder *b, otc_expr conv) {
  otc_size before[OTC_MAX_RANK] = {0}, after[OTC_MAX_RANK] = {0};
  for (int k = 0; k < conv->shape.rank - 2; k++) {
    before[2 + k] = conv->conv->pad_before[k];
    after[2 + k] = conv->conv->pad_after[k];
  }
  return otc_pad(b, conv->operands[0], before, after, otc_number(b, conv->dtype, 0));
}

static otc_expr channels_last(otc_builder *b, otc_expr x) {
  int order[OTC_MAX_RANK] = {0}, rank = x->shape.rank;
  for (int k = 1; k < rank; k++) order[k] = k % (rank - 1) + 1;
  return otc_transpose(b, x, order);
}

static otc_expr channels_first(otc_builder *b, otc_expr x) {
  int order[OTC_MAX_RANK] = {0, x->shape.rank - 1};
  for (int k = 2; k < x->shape.rank; k++) order[k] = k - 1;
  return otc_transpose(b, x, order);
}

/* A column for each filter, of its taps and then its channels. */
static otc_expr filter_matrix(otc_builder *b, otc_expr w) {
  otc_shape rows = {2, {w->shape.dims[0], otc_size_div(otc_count(w), w->shape.dims[0])}};
  return otc_transpose(b, otc_reshape(b, channels_last(b, w), &rows), (int[]){1, 0});
}

/* Over the axes [image, group, filter in the group, channel in the group, positions..., taps...]. The filters
 * are innermost among the weights, for lanes that run along them. */
static otc_expr conv_as_reduction(otc_builder *b, otc_expr value) {
  const otc_conv_geometry *g = value->conv;
  otc_expr w = value->operands[1];
  int spatial = value->shape.rank - 2;
  int64_t filters = w->shape.dims[0] / g->groups, channels = w->shape.dims[1],
          tap_step = channels * w->shape.dims[0];
  otc_shape shape = {4 + 2 * spatial, {value->shape.dims[0], g->groups, filters, channels}};
  otc_view_map of_x = {.axis = {0, 1, 0, 1}, .step = {1, channels, 0, 1}};
  otc_view_map of_w = {.step = {0, filters, 1, w->shape.dims[0]}};
  otc_axes summed = 1U << 3;
  for (int k = spatial - 1; k >= 0; k--) {
    int position = 4 + k, tap = 4 + spatial + k;
    shape.dims[position] = value->shape.dims[2 + k];
    shape.dims[tap] = w->shape.dims[2 + k];
    of_x.axis[position] = of_x.axis[tap] = 2 + k;
    of_x.step[position] = g->strides[k];
    of_x.step[tap] = g->dilations[k];
    of_w.step[tap] = tap_step;
    tap_step *= w->shape.dims[2 + k];
    summed |= 1U << tap;
  }
  otc_expr x = padded_input(b, value),
           flat = otc_reshape(b, filter_matrix(b, w), &(otc_shape){1, {otc_count(w)}});
  otc_expr products = otc_mul(b, otc_view(b, x, &shape, &of_x), otc_view(b, flat, &shape, &of_w));
  return otc_reshape(b, otc_reduce(b, OTC_ADD, summed, products), &value->shape);
}

/* A row for each position, of its taps and then its channels. */
static otc_expr conv_as_matmul(otc_builder *b, otc_expr value) {
  const otc_conv_geometry *g = value->conv;
  otc_expr w = value->operands[1];
  int rank = value->shape.rank, spatial = rank - 2;
  otc_shape windows = {2 + 2 * spatial, {value->shape.dims[0]}}, rows = {rank, {value->shape.dims[0]}};
  otc_view_map map = {.step = {1}};
  for (int k = 0; k < spatial; k++) {
    int position = 1 + k, tap = 1 + spatial + k;
    windows.dims[position] = rows.dims[position] = value->shape.dims[2 + k];
    windows.dims[tap] = w->shape.dims[2 + k];
    map.axis[position] = map.axis[tap] = 2 + k;
    map.step[position] = g->strides[k];
    map.step[tap] = g->dilations[k];
  }
  windows.dims[windows.rank - 1] = w->shape.dims[1];
  map.axis[windows.rank - 1] = map.step[windows.rank - 1] = 1;
  rows.dims[rank - 1] = otc_count(w) / w->shape.dims[0];
  otc_expr patches = otc_reshape(b, otc_view(b, padded_input(b, value), &windows, &map), &rows);
  return channels_first(b, otc_matmul(b, patches, filter_matrix(b, w)));
}

static bool is_channels_first(otc_builder *b, otc_expr x) {
  if (x->kind != OTC_VIEW || x->constant || x->shape.rank < 3 || x->operands[0]->shape.rank != x->shape.rank)
    return false;
  otc_expr source = x->operands[0];
  return (source->kind == OTC_MATMUL || source->kind == OTC_MAP || source->kind == OTC_CAST) &&
         channels_first(b, source) == x;
}

/* What follows such a product stays channels last, and can then be its epilogue. */
static otc_expr before_transposing(otc_builder *b, otc_expr value) {
  if (value->kind != OTC_MAP && value->kind != OTC_CAST) return value;
  bool follows = false;
  for (int i = 0; i < value->operand_count; i++) follows |= is_channels_first(b, value->operands[i]);
  if (!follows) return value;
  otc_expr x[3] = {0};
  for (int i = 0; i < value->operand_count; i++) x[i] = channels_last(b, value->operands[i]);
  otc_expr moved = value->kind == OTC_CAST     ? otc_cast(b, x[0], value->dtype)
                   : value->operand_count == 1 ? otc_unary(b, value->fn, x[0])
                   : value->operand_count == 2 ? otc_binary(b, value->fn, x[0], x[1])
                                               : otc_select(b, x[0], x[1], x[2]);
  return channels_first(b, moved);
}

static otc_expr simplify_rule(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                              const void *marked) {
  (void)uses;
  if (!((const otc_fallback *)marked)[old->id]) return before_transposing(b, value);
  if (otc_is_half(value->dtype)) return in_float32(b, value);
  if (value->kind == OTC_MATMUL) return matmul_as_reduction(b, value);
  if (value->operand_count == 3) return bias_apart(b, value);
  return ((const otc_fallback *)marked)[old->id] == OTC_AS_MATMUL ? conv_as_matmul(b, value)
                                                                  : conv_as_reduction(b, value);
}

otc_status otc_simplify_contractions(otc_graph *graph, const otc_fallback *marked) {
  return otc_rewrite(graph, simplify_rule, marked);
}
