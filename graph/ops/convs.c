/* Convolutions. */
#include "graph/ops/quantization.h"
#include "graph/ops/window.h"

int64_t otc_group_count(otc_builder *b) {
  return otc_expect_range(b, "group", otc_attr_int(b, "group", 1), 1, OTC_MAX_EXTENT);
}

otc_expr otc_bias_vector(otc_builder *b, otc_expr bias) {
  if (!bias || !otc_count(bias)) return NULL;
  for (int axis = 0; axis < bias->shape.rank; axis++)
    if (bias->shape.dims[axis] == otc_count(bias)) return otc_reshape(b, bias, OTC_SHAPE(otc_count(bias)));
  return bias;
}

otc_expr otc_convolve(otc_builder *b, otc_expr x, otc_expr weights, otc_expr bias) {
  weights = otc_specialise_axes(b, weights, ~0U);
  otc_window window = otc_read_window(b, x, weights);
  otc_place_window(b, &window, x);
  otc_conv_geometry geometry = {.groups = otc_group_count(b)};
  otc_size cut_before[OTC_MAX_RANK] = {0}, cut_after[OTC_MAX_RANK] = {0};
  for (int i = 0; i < window.rank; i++) {
    cut_before[2 + i] = otc_size_min(0, window.axes[i].before);
    cut_after[2 + i] = otc_size_min(0, window.axes[i].after);
    geometry.strides[i] = window.axes[i].stride;
    geometry.dilations[i] = window.axes[i].dilation;
    geometry.pad_before[i] = otc_size_sub(window.axes[i].before, cut_before[2 + i]);
    geometry.pad_after[i] = otc_size_sub(window.axes[i].after, cut_after[2 + i]);
  }
  x = otc_pad_or_crop(b, x, cut_before, cut_after, NULL);
  return otc_over_codes(b, otc_conv(b, x, weights, otc_bias_vector(b, bias), &geometry));
}

static otc_expr conv(otc_builder *b) {
  return otc_convolve(b, otc_input(b, 0), otc_input(b, 1), otc_optional_input(b, 2));
}

const otc_op otc_conv_ops[] = {
    {"Conv", 1, conv, OTC_CONV_ATTRIBUTES, 2, 3, .runs = OTC_RUNS_IN_LIBRARY},
    {"ConvTranspose", 1, otc_conv_transpose, OTC_CONV_ATTRIBUTES " output_padding output_shape", 2, 3,
     .runs = OTC_RUNS_IN_LIBRARY},
    {0},
};
