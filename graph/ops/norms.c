/* Normalisations. */
#include "graph/ops/layers.h"
#include "graph/ops/window.h"

typedef struct {
  otc_expr mean, centred, variance;
} moments;

/* The variance is taken about the mean: mean(x²) - mean(x)² would cancel. */
static moments moments_of(otc_builder *b, otc_axes axes, otc_expr x) {
  otc_expr mean = otc_mean(b, axes, x), centred = otc_sub(b, x, mean);
  return (moments){mean, centred, otc_mean(b, axes, otc_mul(b, centred, centred))};
}

static double epsilon_of(otc_builder *b) { return otc_attr_float(b, "epsilon", 1e-5F); }

static otc_expr deviation(otc_builder *b, otc_expr variance, double epsilon) {
  return otc_unary(b, OTC_SQRT, otc_with(b, OTC_ADD, variance, epsilon));
}

otc_normalised otc_standardise(otc_builder *b, otc_axes axes, otc_expr x, double epsilon) {
  moments m = moments_of(b, axes, x);
  otc_expr spread = deviation(b, m.variance, epsilon);
  return (otc_normalised){otc_div(b, m.centred, spread), m.mean, spread};
}

otc_normalised otc_rms_normalise(otc_builder *b, otc_axes axes, otc_expr x, double epsilon) {
  otc_expr spread = deviation(b, otc_mean(b, axes, otc_mul(b, x, x)), epsilon);
  return (otc_normalised){otc_div(b, x, spread), NULL, spread};
}

static otc_expr standardise(otc_builder *b, otc_axes axes, otc_expr x) {
  return otc_standardise(b, axes, x, epsilon_of(b)).value;
}

static otc_dtype stash_type(otc_builder *b) {
  otc_dtype type = otc_attr_dtype(b, "stash_type", OTC_F32);
  if (!otc_is_float(type))
    otc_refuse(b, "attribute 'stash_type': expected a float type, got %s", otc_dtypes[type].name);
  return type;
}

/* Input 0, at least as precise as `stash_type` asks. */
static otc_expr stashed_input(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  return stash_type(b) == OTC_F64 ? otc_cast(b, x, OTC_F64) : x;
}

static otc_expr parameter(otc_builder *b, int index, otc_expr x) {
  return otc_cast(b, otc_float_input(b, index), x->dtype);
}

/* A parameter with a value for each element of axis 1 or, with `spatial=0`, of a whole sample. */
static otc_expr per_channel(otc_builder *b, int index, const char *name, otc_expr x) {
  otc_expr values = parameter(b, index, x);
  otc_shape shape = otc_splice(b, &x->shape, 0, &(otc_shape){0});
  if (otc_attr_flag(b, "spatial", true)) shape.rank = 1;
  otc_expect_shape(b, name, values, &shape);
  return otc_align(b, values, 1, x->shape.rank);
}

static otc_axes trailing_axes(otc_builder *b, otc_expr x) {
  return otc_axis_span(otc_attr_axis(b, -1, x->shape.rank), x->shape.rank);
}

static otc_expr layer_norm(otc_builder *b) {
  otc_expr x = stashed_input(b);
  otc_normalised n = otc_standardise(b, trailing_axes(b, x), x, epsilon_of(b));
  if (otc_wants_output(b, 1)) otc_set_output(b, 1, otc_cast(b, n.mean, stash_type(b)));
  if (otc_wants_output(b, 2))
    otc_set_output(b, 2, otc_cast(b, otc_reciprocal(b, n.deviation), stash_type(b)));
  otc_expr y = otc_mul(b, n.value, otc_broadcast(b, parameter(b, 1, x), &x->shape));
  if (otc_optional_input(b, 2)) y = otc_add(b, y, otc_broadcast(b, parameter(b, 2, x), &x->shape));
  /* Before opset 17 the operator is ONNX Runtime's, whose result has the scale's type. */
  return otc_cast(b, y, otc_input(b, otc_opset(b) < 17)->dtype);
}

/* What RMSNormalization lacks of ONNX Runtime's SimplifiedLayerNormalization. */
enum { GIVES_INVERSE = 1 };

static otc_expr rms_norm(otc_builder *b) {
  otc_expr x = stashed_input(b);
  otc_normalised n = otc_rms_normalise(b, trailing_axes(b, x), x, epsilon_of(b));
  if (otc_variant(b) == GIVES_INVERSE)
    otc_set_output(b, 1, otc_cast(b, otc_reciprocal(b, n.deviation), stash_type(b)));
  otc_expr y = otc_mul(b, n.value, otc_broadcast(b, parameter(b, 1, x), &x->shape));
  return otc_cast(b, y, otc_input(b, 1)->dtype);
}

static otc_expr instance_norm(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  otc_expect_rank(b, "input", x, 3, OTC_MAX_RANK);
  otc_expr y = otc_mul(b, standardise(b, otc_axis_span(2, x->shape.rank), x), per_channel(b, 1, "scale", x));
  return otc_narrow(b, otc_add(b, y, per_channel(b, 2, "B", x)));
}

/* What GroupNormalization's scale and bias have one value for. */
enum { PER_CHANNEL, PER_GROUP };

/* ONNX defines the operator by a function, which flattens and broadcasts its parameters. */
static otc_expr flat_parameter(otc_builder *b, int index, const char *name, otc_expr x) {
  otc_expr values = parameter(b, index, x);
  if (!otc_size_equal(otc_count(values), 1)) otc_expect_count(b, name, otc_count(values), x->shape.dims[1]);
  return otc_align(b, otc_reshape(b, values, OTC_SHAPE(otc_count(values))), 1, x->shape.rank);
}

static otc_expr scale_channels(otc_builder *b, otc_expr x) {
  return otc_add(b, otc_mul(b, x, flat_parameter(b, 1, "scale", x)), flat_parameter(b, 2, "bias", x));
}

static otc_expr group_norm(otc_builder *b) {
  otc_expr x = stashed_input(b);
  otc_expect_rank(b, "X", x, 2, OTC_MAX_RANK);
  int64_t groups = otc_attr_positive(b, "num_groups");
  otc_expr y = otc_split_axis(b, x, 1, groups, otc_divide_evenly(b, "channels", x->shape.dims[1], groups));
  y = standardise(b, otc_axis_span(2, y->shape.rank), y);
  if (otc_variant(b) == PER_GROUP) return otc_narrow(b, otc_merge_axes(b, scale_channels(b, y), 1));
  return otc_narrow(b, scale_channels(b, otc_merge_axes(b, y, 1)));
}

/* Sets an output of training to a blend of input `index` and the batch's own statistic. */
static void update_running(otc_builder *b, int output, otc_expr running, otc_expr current) {
  double momentum = otc_attr_float(b, "momentum", 0.9F);
  otc_expr given = otc_input(b, output + 2);
  otc_expr blend =
      otc_add(b, otc_with(b, OTC_MUL, running, momentum), otc_with(b, OTC_MUL, current, 1 - momentum));
  otc_set_output(b, output, otc_cast(b, otc_reshape(b, blend, &given->shape), given->dtype));
}

static bool is_training(otc_builder *b) {
  bool gives_statistics = false;
  for (int output = 1; output < 5; output++) gives_statistics |= otc_wants_output(b, output);
  if (otc_opset(b) < 14) return gives_statistics;
  bool training = otc_attr_flag(b, "training_mode", false);
  if (gives_statistics && !training) otc_refuse(b, "expected one output: the others need training_mode=1");
  return training;
}

/* The last two outputs before opset 14. ONNX Runtime saves the inverse deviation in place of the variance. */
static void save_statistics(otc_builder *b, const moments *batch) {
  const otc_shape *shape = &otc_input(b, 3)->shape;
  otc_set_output(b, 3, otc_narrow(b, otc_reshape(b, batch->mean, shape)));
  otc_set_output(
      b, 4,
      otc_narrow(b, otc_reshape(b, otc_reciprocal(b, deviation(b, batch->variance, epsilon_of(b))), shape)));
}

static otc_expr batch_norm(otc_builder *b) {
  otc_expr input = otc_float_input(b, 0), x = input;
  otc_expect_rank(b, "X", x, 1, OTC_MAX_RANK);
  if (x->shape.rank == 1) x = otc_align(b, x, 0, 2);
  otc_expr mean = per_channel(b, 3, "input_mean", x), variance = per_channel(b, 4, "input_var", x);
  if (is_training(b)) {
    int end = otc_attr_flag(b, "spatial", true) ? x->shape.rank : 1;
    moments batch = moments_of(b, otc_axis_span(0, end) & ~(1U << 1), x);
    if (otc_opset(b) < 14) save_statistics(b, &batch);
    update_running(b, 1, mean, batch.mean);
    update_running(b, 2, variance, batch.variance);
    mean = batch.mean;
    variance = batch.variance;
  }
  otc_expr factor = otc_div(b, per_channel(b, 1, "scale", x), deviation(b, variance, epsilon_of(b)));
  otc_expr y = otc_add(b, otc_mul(b, otc_sub(b, x, mean), factor), per_channel(b, 2, "B", x));
  return otc_narrow(b, otc_reshape(b, y, &input->shape));
}

/* Those of axes 0 to 3 that x has. */
static otc_axes image_axes(otc_expr x, bool with_channels) {
  return otc_axis_span(0, (int)otc_min_i64(x->shape.rank, 4)) & (with_channels ? ~0U : ~(1U << 1));
}

static otc_expr mean_variance_norm(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  otc_ints given = otc_attr_ints(b, "axes");
  otc_axes axes =
      given.at ? otc_axis_set(b, given.count ? given : (otc_ints){0}, x->shape.rank) : image_axes(x, false);
  moments m = moments_of(b, axes, x);
  otc_expr spread =
      otc_with(b, OTC_ADD, otc_unary(b, OTC_SQRT, m.variance), otc_attr_float(b, "epsilon", 1e-9F));
  return otc_narrow(b, otc_div(b, m.centred, spread));
}

static otc_expr experimental_mean_variance_norm(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  moments m = moments_of(b, image_axes(x, otc_attr_flag(b, "across_channels", false)), x);
  if (!otc_attr_flag(b, "normalize_variance", true)) return otc_narrow(b, m.centred);
  return otc_narrow(b, otc_div(b, m.centred, otc_unary(b, OTC_SQRT, m.variance)));
}

static otc_expr lp_norm(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  int64_t p = otc_expect_range(b, "p", otc_attr_int(b, "p", 2), 1, 2);
  otc_expr norm = otc_lp_norm(b, 1U << otc_attr_axis(b, -1, x->shape.rank), x, p);
  return otc_narrow(b, otc_select(b, otc_with(b, OTC_EQ, norm, 0), norm, otc_div(b, x, norm)));
}

static otc_expr local_response_norm(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  otc_expect_rank(b, "X", x, 2, OTC_MAX_RANK);
  x = otc_specialise_axes(b, x, 1U << 1);
  int64_t size = otc_attr_positive(b, "size"), channels = x->shape.dims[1];
  otc_expr rows =
      otc_reshape(b, x, OTC_SHAPE(x->shape.dims[0], channels, otc_count_along(x, ~otc_axis_span(0, 2))));
  otc_window window = {1,
                       .axes = {{size, 1, 1, .before = (size - 1) / 2, .span = size, .positions = channels}}};
  otc_expr near = otc_slide_window(b, &window, otc_swap_axes(b, rows, 1, 2), otc_number(b, x->dtype, 0));
  near = otc_swap_axes(b, near, 1, 2);
  otc_expr energy = otc_reshape(b, otc_reduce(b, OTC_ADD, 1U << 3, otc_mul(b, near, near)), &x->shape);
  energy = otc_with(b, OTC_MUL, energy, otc_attr_float(b, "alpha", 1e-4F) / (double)size);
  energy = otc_with(b, OTC_ADD, energy, otc_attr_float(b, "bias", 1));
  return otc_narrow(b, otc_div(b, x, otc_power(b, energy, otc_attr_float(b, "beta", 0.75F))));
}

const otc_op otc_norm_ops[] = {
    {"BatchNormalization", 7, batch_norm, "epsilon momentum spatial", 5, 5},
    {"BatchNormalization", 9, batch_norm, "epsilon momentum", 5, 5},
    {"BatchNormalization", 14, batch_norm, "epsilon momentum training_mode", 5, 5},
    {"GroupNormalization", 18, group_norm, "epsilon num_groups", 3, 3, PER_GROUP},
    {"GroupNormalization", 21, group_norm, "epsilon num_groups stash_type", 3, 3, PER_CHANNEL},
    {"InstanceNormalization", 6, instance_norm, "epsilon", 3, 3},
    {"LayerNormalization", 1, layer_norm, "axis epsilon stash_type", 2, 3},
    {"LpNormalization", 1, lp_norm, "axis p", 1, 1},
    {"LRN", 1, local_response_norm, "alpha beta bias size", 1, 1},
    {"MeanVarianceNormalization", 1, experimental_mean_variance_norm, "across_channels normalize_variance", 1,
     1},
    {"MeanVarianceNormalization", 9, mean_variance_norm, "axes", 1, 1},
    {"MeanVarianceNormalization", 29, mean_variance_norm, "axes epsilon", 1, 1},
    {"RMSNormalization", 23, rms_norm, "axis epsilon stash_type", 2, 2},
    {"SimplifiedLayerNormalization", 1, rms_norm, "axis epsilon stash_type", 2, 2, GIVES_INVERSE},
    {0},
};
