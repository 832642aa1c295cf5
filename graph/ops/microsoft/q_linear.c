/* Operators on 8-bit tensors, each of which comes with its scale and zero point. They round where ONNX
 * Runtime does, because the order of the arithmetic decides ties. */
#include "graph/ir/conv_forms.h"
#include "graph/ops/layers.h"
#include "graph/ops/microsoft/families.h"
#include "graph/ops/quantization.h"
#include "graph/ops/window.h"
#include <string.h>

/* ---- Reading tensors ---- */

/* Floats are (code - zero) * scale. Both are float32 of rank 0, and no arguments of kernels yet, so that
 * arithmetic on constant ones still folds. */
typedef struct {
  otc_expr scale, zero;
  otc_dtype type;
} encoding;

static otc_expr argument(otc_builder *b, otc_expr x) { return otc_quantisation_parameter(b, x); }

static otc_expr bytes_input(otc_builder *b, int index) {
  otc_expr x = otc_input(b, index);
  if (x->dtype != OTC_U8 && x->dtype != OTC_I8)
    otc_refuse(b, "input %d: expected int8 or uint8, got %s", index, otc_dtypes[x->dtype].name);
  return x;
}

/* From input `index` and the next, which may be omitted. */
static encoding read_encoding(otc_builder *b, int index, otc_dtype type) {
  otc_expect_kind(b, "the scale", otc_input(b, index), "f");
  otc_expr zero = otc_scalar_input(b, index + 1, "the zero point");
  if (zero && zero->dtype != type)
    otc_refuse(b, "input %d: expected a zero point of type %s, got %s", index + 1, otc_dtypes[type].name,
               otc_dtypes[zero->dtype].name);
  return (encoding){otc_cast(b, otc_scalar_input(b, index, "the scale"), OTC_F32),
                    zero ? otc_cast(b, zero, OTC_F32) : otc_number(b, OTC_F32, 0), type};
}

static encoding encoding_of(otc_builder *b, int index) {
  return read_encoding(b, index + 1, bytes_input(b, index)->dtype);
}
/* A result has the type of input 0. */
static encoding result_encoding(otc_builder *b, int index) {
  return read_encoding(b, index, bytes_input(b, 0)->dtype);
}

static otc_expr codes_of(otc_builder *b, int index) { return otc_cast(b, bytes_input(b, index), OTC_F32); }

static otc_expr levels_of(otc_builder *b, int index) {
  otc_expr zero = otc_cast(b, argument(b, encoding_of(b, index).zero), OTC_I32);
  return otc_sub(b, otc_cast(b, bytes_input(b, index), OTC_I32), zero);
}

static otc_expr decoded(otc_builder *b, int index) {
  return otc_mul(b, otc_cast(b, levels_of(b, index), OTC_F32), argument(b, encoding_of(b, index).scale));
}

static otc_expr from_levels(otc_builder *b, otc_expr levels, encoding to) {
  return otc_to_levels(b, levels, argument(b, to.zero), to.type);
}

/* The same, but it adds the zero point before it rounds. */
static otc_expr from_shifted_levels(otc_builder *b, otc_expr levels, encoding to) {
  return otc_to_levels(b, otc_add(b, levels, argument(b, to.zero)), NULL, to.type);
}

static otc_expr encoded(otc_builder *b, otc_expr x, encoding to) {
  return from_levels(b, otc_div(b, x, argument(b, to.scale)), to);
}

typedef otc_expr float_function(otc_builder *b, otc_expr x);

/* A byte has few values, so with constant encodings the function is a table. */
static otc_expr mapped(otc_builder *b, int index, float_function *function, encoding to) {
  enum { CODES = 256 };
  encoding from = encoding_of(b, index);
  if (!from.scale->constant || !from.zero->constant || !to.scale->constant || !to.zero->constant)
    return encoded(b, function(b, decoded(b, index)), to);
  otc_expr codes = otc_cast(b, otc_cast(b, otc_iota(b, OTC_SHAPE(CODES), 0), from.type), OTC_F32);
  otc_expr y = function(b, otc_mul(b, otc_sub(b, codes, from.zero), from.scale));
  otc_tensor results = otc_known(b, otc_to_levels(b, otc_div(b, y, to.scale), to.zero, to.type));
  otc_expr table = otc_constant(b, to.type, &results.shape, results.data);
  return otc_take(b, table, 0, otc_cast(b, otc_cast(b, otc_input(b, index), OTC_U8), OTC_I32));
}

static otc_expr recoded(otc_builder *b, int index, encoding to) {
  encoding from = read_encoding(b, index + 1, to.type);
  if (bytes_input(b, index)->dtype == to.type && from.scale == to.scale && from.zero == to.zero)
    return otc_input(b, index);
  return mapped(b, index, otc_widen, to);
}

/* ---- Element by element ---- */

/* The inputs of an operator with one operand, and with two. */
enum { X, UNARY_RESULT = 3 };
enum { LEFT, RIGHT = 3, BINARY_RESULT = 6 };

static otc_expr add(otc_builder *b) {
  encoding left = encoding_of(b, LEFT), right = encoding_of(b, RIGHT), to = result_encoding(b, BINARY_RESULT);
  otc_expr left_ratio = otc_div(b, left.scale, to.scale), right_ratio = otc_div(b, right.scale, to.scale);
  otc_expr offset =
      otc_sub(b, to.zero, otc_add(b, otc_mul(b, left_ratio, left.zero), otc_mul(b, right_ratio, right.zero)));
  otc_expr sum = otc_add(b, otc_mul(b, codes_of(b, RIGHT), argument(b, right_ratio)), argument(b, offset));
  return otc_to_levels(b, otc_add(b, otc_mul(b, codes_of(b, LEFT), argument(b, left_ratio)), sum), NULL,
                       to.type);
}

static otc_expr multiply(otc_builder *b) {
  encoding to = result_encoding(b, BINARY_RESULT);
  otc_expr ratio = otc_div(b, otc_mul(b, encoding_of(b, LEFT).scale, encoding_of(b, RIGHT).scale), to.scale);
  otc_expr product = otc_cast(b, otc_mul(b, levels_of(b, LEFT), levels_of(b, RIGHT)), OTC_F32);
  return from_shifted_levels(b, otc_mul(b, product, argument(b, ratio)), to);
}

static otc_expr sigmoid(otc_builder *b) {
  return mapped(b, X, otc_logistic, result_encoding(b, UNARY_RESULT));
}

static otc_expr leaky(otc_builder *b, otc_expr x) {
  return otc_select(b, otc_with(b, OTC_LT, x, 0), otc_with(b, OTC_MUL, x, otc_attr_float(b, "alpha", 0.01F)),
                    x);
}

static otc_expr leaky_relu(otc_builder *b) { return mapped(b, X, leaky, result_encoding(b, UNARY_RESULT)); }

static otc_expr where(otc_builder *b) {
  enum { CONDITION, CHOSEN, OTHER = 4, RESULT = 7 };
  encoding to = read_encoding(b, RESULT, bytes_input(b, CHOSEN)->dtype);
  return otc_select(b, otc_input(b, CONDITION), recoded(b, CHOSEN, to), recoded(b, OTHER, to));
}

static otc_expr concat(otc_builder *b) {
  enum { FIRST = 2, PER_PART = 3 };
  int given = otc_current_node(b)->input_count - FIRST;
  if (given % PER_PART) otc_refuse(b, "expected a scale and a zero point after each part");
  encoding to = read_encoding(b, 0, bytes_input(b, FIRST)->dtype);
  otc_expr *parts = otc_scratch(b, given / PER_PART, sizeof(otc_expr));
  for (int i = 0; i < given / PER_PART; i++) parts[i] = recoded(b, FIRST + PER_PART * i, to);
  return otc_join(b, given / PER_PART, parts, otc_required_attr(b, "axis", OTC_ATTR_INT)->ints[0]);
}

/* ---- Reductions ---- */

/* `opset` is that of the Softmax that this replaced. ONNX Runtime takes 1 / y_scale down to a whole number.
 */
static otc_expr softmax(otc_builder *b) {
  encoding to = result_encoding(b, UNARY_RESULT);
  otc_expr x = decoded(b, X);
  int axis = otc_attr_axis(b, -1, x->shape.rank),
      end = otc_attr_positive(b, "opset") < 13 ? x->shape.rank : axis + 1;
  otc_expr steps = otc_unary(b, OTC_FLOOR, otc_reciprocal(b, to.scale));
  return from_levels(b, otc_mul(b, otc_softmax(b, otc_axis_span(axis, end), x), argument(b, steps)), to);
}

static otc_expr mean_along(otc_builder *b, otc_axes axes) {
  encoding from = encoding_of(b, X), to = result_encoding(b, UNARY_RESULT);
  otc_expr codes = otc_cast(b, bytes_input(b, X), OTC_I32);
  otc_size count = otc_count_along(codes, axes);
  otc_expr zeros = otc_with_size(b, OTC_MUL, otc_cast(b, argument(b, from.zero), OTC_I32), count);
  otc_expr sum = otc_cast(b, otc_sub(b, otc_reduce(b, OTC_ADD, axes, codes), zeros), OTC_F32);
  otc_expr divisor = otc_with_size(b, OTC_MUL, argument(b, to.scale), count);
  return from_levels(b, otc_mul(b, sum, otc_div(b, argument(b, from.scale), divisor)), to);
}

static otc_expr reduce_mean(otc_builder *b) {
  otc_required_attr(b, "axes", OTC_ATTR_INTS);
  otc_ints given = otc_attr_ints(b, "axes");
  otc_axes axes = otc_axis_set(b, given.count ? given : (otc_ints){0}, otc_input(b, X)->shape.rank);
  otc_expr mean = mean_along(b, axes);
  return otc_attr_flag(b, "keepdims", true) ? mean : otc_squeeze(b, mean, axes);
}

static bool has_channels_last(otc_builder *b) {
  otc_expect_rank(b, "X", otc_input(b, X), 3, OTC_MAX_RANK);
  return otc_attr_nonzero(b, "channels_last");
}

static otc_expr global_average_pool(otc_builder *b) {
  int last = has_channels_last(b);
  return mean_along(b, otc_axis_span(2 - last, otc_input(b, X)->shape.rank - last));
}

static otc_expr average_pool(otc_builder *b) {
  encoding to = result_encoding(b, UNARY_RESULT);
  bool last = has_channels_last(b);
  otc_expr x = decoded(b, X), mean = otc_average_pool(b, last ? otc_channels_first(b, x) : x, true);
  otc_expr y = from_shifted_levels(b, otc_div(b, mean, argument(b, to.scale)), to);
  return last ? otc_channels_last(b, y) : y;
}

/* ---- Products ---- */

static otc_expr with_float_bias(otc_builder *b, otc_expr y, int index) {
  if (!otc_optional_input(b, index)) return y;
  otc_expr bias = otc_float_input(b, index), weights = otc_input(b, 1);
  otc_size columns = weights->shape.rank > 1 ? weights->shape.dims[weights->shape.rank - 1] : 1;
  otc_expect_count(b, "bias", otc_count(bias), columns);
  return otc_add(b, y, otc_reshape(b, bias, &(otc_shape){weights->shape.rank > 1, {columns}}));
}

static otc_expr dynamic_quantize_matmul(otc_builder *b) {
  enum { A, B, B_SCALE, B_ZERO, BIAS };
  otc_expr y = otc_dynamic_matmul(b, otc_float_input(b, A), bytes_input(b, B), otc_input(b, B_SCALE),
                                  otc_optional_input(b, B_ZERO));
  return otc_narrow(b, with_float_bias(b, y, BIAS));
}

static otc_expr matmul_integer_to_float(otc_builder *b) {
  enum { A, B, A_SCALE, B_SCALE, A_ZERO, B_ZERO, BIAS };
  otc_expr sums = otc_matmul_of_integers(b, bytes_input(b, A), otc_scalar_input(b, A_ZERO, "a_zero_point"),
                                         bytes_input(b, B), otc_optional_input(b, B_ZERO));
  otc_expr y = otc_rescale_sums(b, sums, otc_input(b, A_SCALE), otc_input(b, B_SCALE));
  return otc_cast(b, with_float_bias(b, y, BIAS), otc_input(b, A_SCALE)->dtype);
}

/* The first inputs of QGemm and QLinearConv. */
enum { X_ZERO = 2, W, W_SCALE, W_ZERO };

/* Of rank 0 if there is one for all, and otherwise a vector. */
static otc_expr weight_scales(otc_builder *b, otc_size count) {
  otc_expr scales = otc_cast(b, otc_float_input(b, W_SCALE), OTC_F32);
  if (otc_size_equal(otc_count(scales), 1)) return otc_reshape(b, scales, &(otc_shape){0});
  otc_expect_shape(b, "the weights' scale", scales, OTC_SHAPE(count));
  return scales;
}

static otc_expr times_factors(otc_builder *b, otc_expr sums, otc_expr factors) {
  return otc_mul(b, otc_cast(b, sums, OTC_F32), factors->shape.rank ? factors : argument(b, factors));
}

static otc_expr integer_bias(otc_builder *b, const char *name, otc_expr bias) {
  otc_expect_kind(b, name, bias, "i");
  return otc_cast(b, bias, OTC_I32);
}

static otc_expr gemm_operand(otc_builder *b, int index, const char *name, const char *transposed) {
  otc_expr x = bytes_input(b, index);
  otc_expect_rank(b, name, x, 2, 2);
  return otc_attr_nonzero(b, transposed) ? otc_swap_axes(b, x, 0, 1) : x;
}

/* The result is in floats unless it has a zero point. */
static otc_expr gemm(otc_builder *b) {
  enum { C = W_ZERO + 1, Y_SCALE, Y_ZERO };
  otc_expr sums = otc_matmul_of_integers(b, gemm_operand(b, X, "A", "transA"),
                                         otc_scalar_input(b, X_ZERO, "a_zero_point"),
                                         gemm_operand(b, W, "B", "transB"), otc_optional_input(b, W_ZERO));
  if (otc_optional_input(b, C))
    sums = otc_add(b, sums, otc_broadcast(b, integer_bias(b, "C", otc_input(b, C)), &sums->shape));
  otc_expr factors = otc_mul(b, otc_with(b, OTC_MUL, encoding_of(b, X).scale, otc_attr_float(b, "alpha", 1)),
                             weight_scales(b, sums->shape.dims[1]));
  if (!otc_optional_input(b, Y_SCALE) != !otc_optional_input(b, Y_ZERO))
    otc_refuse(b, "expected both 'y_scale' and 'y_zero_point', or neither");
  if (!otc_optional_input(b, Y_ZERO)) return times_factors(b, sums, factors);
  encoding to = read_encoding(b, Y_SCALE, bytes_input(b, Y_ZERO)->dtype);
  return from_levels(b, times_factors(b, sums, otc_div(b, factors, to.scale)), to);
}

/* The weights keep their channels first. */
static otc_expr conv(otc_builder *b) {
  enum { Y_SCALE = W_ZERO + 1, Y_ZERO, BIAS };
  bool last = has_channels_last(b);
  encoding to = read_encoding(b, Y_SCALE, bytes_input(b, Y_ZERO)->dtype);
  otc_expr x = last ? otc_channels_first(b, bytes_input(b, X)) : bytes_input(b, X);
  otc_expr sums = otc_conv_of_integers(b, x, otc_input(b, X_ZERO), bytes_input(b, W), otc_input(b, W_ZERO));
  otc_size filters = sums->shape.dims[1];
  int rank = sums->shape.rank;
  otc_expr bias = otc_bias_vector(b, otc_optional_input(b, BIAS));
  if (bias) {
    otc_expect_shape(b, "B", bias, OTC_SHAPE(filters));
    sums = otc_add(b, sums, otc_align(b, integer_bias(b, "B", bias), 1, rank));
  }
  otc_expr factors = otc_div(b, otc_mul(b, encoding_of(b, X).scale, weight_scales(b, filters)), to.scale);
  otc_expr y = from_levels(
      b, times_factors(b, sums, factors->shape.rank ? otc_align(b, factors, 1, rank) : factors), to);
  return last ? otc_channels_last(b, y) : y;
}

/* The domain has QuantizeLinear and DequantizeLinear for opsets whose own lack some types. */
static otc_expr as_in_onnx(otc_builder *b) {
  const otc_op *latest = NULL;
  for (const otc_op *op = otc_quantization_ops; op->name; op++)
    if (strcmp(op->name, otc_current_node(b)->op_type) == 0) latest = op;
  if (!latest) otc_refuse(b, "the operator is not supported");
  return latest->build(b);
}

const otc_op otc_q_linear_ops[] = {
    {"DequantizeLinear", 1, as_in_onnx, "axis", 2, 3},
    {"DynamicQuantizeLSTM", 1, otc_quantised_lstm, OTC_RECURRENT_ATTRIBUTES " input_forget", 3, 12, OTC_LSTM},
    {"DynamicQuantizeMatMul", 1, dynamic_quantize_matmul, "", 3, 5},
    {"MatMulIntegerToFloat", 1, matmul_integer_to_float, "", 4, 7},
    {"QGemm", 1, gemm, "alpha transA transB", 5, 9},
    {"QLinearAdd", 1, add, "", 2, 8},
    {"QLinearAveragePool", 1, average_pool,
     "kernel_shape strides pads auto_pad ceil_mode count_include_pad channels_last", 2, 5},
    {"QLinearConcat", 1, concat, "axis", 5, -1},
    {"QLinearConv", 1, conv, OTC_CONV_ATTRIBUTES " channels_last", 8, 9},
    {"QLinearGlobalAveragePool", 1, global_average_pool, "channels_last", 5, 5},
    {"QLinearLeakyRelu", 1, leaky_relu, "alpha", 2, 5},
    {"QLinearMul", 1, multiply, "", 2, 8},
    {"QLinearReduceMean", 1, reduce_mean, "axes keepdims", 2, 5},
    {"QLinearSigmoid", 1, sigmoid, "", 2, 5},
    {"QLinearSoftmax", 1, softmax, "axis opset", 2, 5},
    {"QLinearWhere", 1, where, "", 9, 9},
    {"QuantizeLinear", 1, as_in_onnx, "axis", 2, 3},
    {0},
};
