/* Activations with their bias, and products with what follows them. */
#include "graph/ir/conv_forms.h"
#include "graph/ops/layers.h"
#include "graph/ops/microsoft/families.h"

/* Adds input `index`, if there is one, along the last axis. */
static otc_expr with_bias(otc_builder *b, otc_expr x, int index) {
  if (!otc_optional_input(b, index)) return x;
  otc_expect_rank(b, "X", x, 1, OTC_MAX_RANK);
  otc_expr bias = otc_float_input(b, index);
  otc_expect_shape(b, "bias", bias, OTC_SHAPE(x->shape.dims[x->shape.rank - 1]));
  return otc_add(b, x, bias);
}

static otc_expr biased_input(otc_builder *b) { return with_bias(b, otc_float_input(b, 0), 1); }

/* ---- Activations ---- */

static otc_expr gelu(otc_builder *b) { return otc_narrow(b, otc_erf_gelu(b, biased_input(b))); }
static otc_expr fast_gelu(otc_builder *b) { return otc_narrow(b, otc_tanh_gelu(b, biased_input(b))); }

static otc_expr quick_gelu(otc_builder *b) {
  return otc_narrow(b, otc_swish(b, otc_float_input(b, 0), otc_attr_float(b, "alpha", 1.702F)));
}

/* The second half of the last axis gates the first. */
static otc_expr bias_split_gelu(otc_builder *b) {
  otc_expr x = biased_input(b);
  int last = x->shape.rank - 1;
  otc_size half = otc_divide_evenly(b, "the last axis of X", x->shape.dims[last], 2);
  otc_expr gate = otc_erf_gelu(b, otc_slice(b, x, last, half, half, 1));
  return otc_narrow(b, otc_mul(b, otc_slice(b, x, last, 0, half, 1), gate));
}

static otc_expr bias_add(otc_builder *b) {
  otc_expr x = biased_input(b), skip = otc_float_input(b, 2);
  otc_expect_shape(b, "skip", skip, &x->shape);
  return otc_narrow(b, otc_add(b, x, skip));
}

/* Rows are what follows `axis`. Each row of the bias serves neighbouring rows of the data if the broadcast is
 * inner, and otherwise the whole bias repeats. */
static otc_expr bias_softmax(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0), bias = otc_float_input(b, 1);
  otc_axes outer = otc_axis_span(0, otc_attr_axis(b, 1, x->shape.rank));
  otc_size rows = otc_count_along(x, outer), width = otc_count_along(x, ~outer);
  otc_size distinct = otc_divide_evenly(b, "the elements of bias", otc_count(bias), width);
  otc_size repeats = otc_divide_evenly(b, "the rows of data", rows, distinct);
  bool inner = otc_required_attr(b, "is_inner_broadcast", OTC_ATTR_INT)->ints[0];
  bias = otc_reshape(b, bias, OTC_SHAPE(distinct, width));
  bias = (inner ? otc_repeat_each : otc_repeat_whole)(b, bias, 0, repeats);
  return otc_narrow(b, otc_softmax(b, otc_axis_span(0, x->shape.rank) & ~outer,
                                   otc_add(b, x, otc_reshape(b, bias, &x->shape))));
}

/* ---- Matrix products ---- */

/* With `trans_batch` the first axis is a matrix's, and the batch axes follow it. A vector has no transpose.
 */
static otc_expr matmul_operand(otc_builder *b, int index, const char *name, const char *trans,
                               const char *trans_batch) {
  otc_expr x = otc_input(b, index);
  otc_expect_kind(b, name, x, "f");
  int rank = x->shape.rank;
  if (otc_attr_nonzero(b, trans_batch)) {
    otc_expect_rank(b, name, x, 3, OTC_MAX_RANK);
    for (int axis = 0; axis < rank - 2; axis++) x = otc_swap_axes(b, x, axis, axis + 1);
  }
  return rank > 1 && otc_attr_nonzero(b, trans) ? otc_swap_axes(b, x, rank - 2, rank - 1) : x;
}

static otc_expr fused_matmul(otc_builder *b) {
  otc_expr y = otc_numpy_matmul(b, matmul_operand(b, 0, "A", "transA", "transBatchA"),
                                matmul_operand(b, 1, "B", "transB", "transBatchB"));
  double alpha = otc_attr_float(b, "alpha", 1);
  return alpha == 1 ? y : otc_narrow(b, otc_with(b, OTC_MUL, otc_widen(b, y), alpha));
}

static otc_expr gemm_fast_gelu(otc_builder *b) {
  otc_expect_kind(b, "X", otc_input(b, 0), "f");
  otc_expr y = otc_widen(b, otc_numpy_matmul(b, otc_input(b, 0), otc_input(b, 1)));
  return otc_narrow(b, otc_tanh_gelu(b, with_bias(b, y, 2)));
}

/* False if the node names none. */
static bool read_activation(otc_builder *b, otc_activation *f) {
  const otc_attr *name = otc_find_attr(b, "activation", OTC_ATTR_STRING);
  if (!name || !*name->strings[0]) return false;
  if (!otc_find_activation(name->strings[0], OTC_AFTER_PRODUCT, f))
    otc_refuse(b, "attribute 'activation': '%s' is not supported", name->strings[0]);
  return true;
}

static otc_expr fused_gemm(otc_builder *b) {
  otc_expect_kind(b, "A", otc_input(b, 0), "f");
  otc_activation f;
  if (!read_activation(b, &f)) return otc_gemm(b);
  float *p = f.parameters; /* Selu calls its second gamma */
  p[0] = (float)otc_attr_float(b, "activation_alpha", p[0]);
  p[1] = (float)otc_attr_float(b, "activation_beta", (float)otc_attr_float(b, "activation_gamma", p[1]));
  return otc_narrow(b, otc_activate(b, &f, otc_widen(b, otc_gemm(b))));
}

/* ---- Windows ---- */

static otc_expr fused_conv(otc_builder *b) {
  otc_expr y = otc_convolve(b, otc_input(b, 0), otc_input(b, 1), otc_optional_input(b, 2));
  otc_expr residual = otc_optional_input(b, 3);
  if (residual) {
    otc_expect_shape(b, "Z", residual, &y->shape);
    y = otc_add(b, y, residual);
  }
  otc_activation f;
  if (!read_activation(b, &f)) return y;
  const otc_attr *given = otc_find_attr(b, "activation_params", OTC_ATTR_FLOATS);
  if (given && f.parameter_count) otc_expect_count(b, "activation_params", given->count, f.parameter_count);
  for (int i = 0; given && i < f.parameter_count; i++) f.parameters[i] = given->floats[i];
  return otc_narrow(b, otc_activate(b, &f, otc_widen(b, y)));
}

static otc_expr with_channels_first(otc_builder *b, int index, const char *name) {
  otc_expect_rank(b, name, otc_input(b, index), 3, OTC_MAX_RANK);
  return otc_channels_first(b, otc_input(b, index));
}

/* The weights have their input channels last too. */
static otc_expr nhwc_conv(otc_builder *b) {
  otc_expr x = with_channels_first(b, 0, "X"), weights = with_channels_first(b, 1, "W");
  return otc_channels_last(b, otc_convolve(b, x, weights, otc_optional_input(b, 2)));
}

static otc_expr nhwc_max_pool(otc_builder *b) {
  if (otc_wants_output(b, 1)) otc_refuse(b, "expected one output");
  return otc_channels_last(b, otc_max_pool(b, with_channels_first(b, 0, "x")));
}

#define TRANSPOSES "alpha transA transB"

const otc_op otc_fused_layer_ops[] = {
    {"BiasAdd", 1, bias_add, "", 3, 3},
    {"BiasGelu", 1, gelu, "", 2, 2},
    {"BiasSoftmax", 1, bias_softmax, "axis is_inner_broadcast", 2, 2},
    {"BiasSplitGelu", 1, bias_split_gelu, "", 2, 2},
    {"FastGelu", 1, fast_gelu, "", 1, 2},
    {"FusedConv", 1, fused_conv, OTC_CONV_ATTRIBUTES " activation activation_params", 2, 4,
     .runs = OTC_RUNS_IN_LIBRARY},
    {"FusedGemm", 1, fused_gemm,
     TRANSPOSES " beta activation activation_alpha activation_beta activation_gamma", 2, 3,
     .runs = OTC_RUNS_IN_LIBRARY},
    {"FusedMatMul", 1, fused_matmul, TRANSPOSES " transBatchA transBatchB", 2, 2,
     .runs = OTC_RUNS_IN_LIBRARY},
    {"Gelu", 1, gelu, "", 1, 1},
    {"GemmFastGelu", 1, gemm_fast_gelu, "", 2, 3, .runs = OTC_RUNS_IN_LIBRARY},
    {"NhwcConv", 1, nhwc_conv, OTC_CONV_ATTRIBUTES, 2, 3, .runs = OTC_RUNS_IN_LIBRARY},
    {"NhwcMaxPool", 1, nhwc_max_pool, "kernel_shape strides dilations pads auto_pad ceil_mode", 1, 1},
    {"QuickGelu", 1, quick_gelu, "alpha", 1, 1},
    {"TransposeMatMul", 1, fused_matmul, TRANSPOSES, 2, 2, .runs = OTC_RUNS_IN_LIBRARY},
    {0},
};
