/* Fourier transforms and windows. */
#include "graph/ops/fourier.h"
#include <assert.h>
#include <math.h>

/* Its tables of twiddles then stay within what planning may allocate. */
enum { MAX_TRANSFORM_LENGTH = 1 << 24 };
/* Over few samples, a bin of a steady signal can cancel to exactly 0 in float32, and exporters spell its
 * phase as atan(0 / 0). Frames this short cost little in float64, where the window's products are exact. */
enum { MAX_FLOAT64_FRAME = 64 };

/* A scalar input from `low` to `high`, or `fallback` if it is omitted. */
static int64_t known_int(otc_builder *b, int index, const char *name, int64_t fallback, int64_t low,
                         int64_t high) {
  otc_ints given = otc_input_ints(b, index, name);
  if (given.at) otc_expect_count(b, name, given.count, 1);
  return otc_expect_range(b, name, given.at ? given.at[0] : fallback, low, high);
}

/* ---- Transforms ---- */

static bool is_complex(otc_builder *b, otc_expr x) {
  int64_t parts = otc_size_specialise(x->shape.dims[x->shape.rank - 1]);
  if (parts != 1 && parts != 2)
    otc_refuse(b, "expected a last axis of 1 (real) or 2 (complex), got shape %s",
               otc_shape_text(&x->shape).text);
  return parts == 2;
}

static otc_fourier forward_transform(int64_t length, bool onesided) {
  return (otc_fourier){length, onesided ? length / 2 + 1 : length, 2};
}

/* The last axis of x holds each sample's parts. */
static otc_expr transform_along(otc_builder *b, otc_expr x, int axis, otc_fourier how) {
  int last = x->shape.rank - 1, order[OTC_MAX_RANK], back[OTC_MAX_RANK];
  assert(axis >= 0 && axis < last);
  for (int k = 0; k <= last; k++) {
    order[k] = k == last ? axis : k + (k >= axis);
    back[order[k]] = k;
  }
  x = otc_transpose(b, x, order);
  otc_shape shape = x->shape;
  otc_size signals = otc_count_along(x, otc_axis_span(0, last - 1));
  x = otc_transform(b, otc_reshape(b, x, OTC_SHAPE(signals, shape.dims[last - 1], shape.dims[last])), how);
  shape.dims[last - 1] = how.parts;
  shape.dims[last] = how.bins;
  return otc_transpose(b, otc_reshape(b, x, &shape), back);
}

/* A bin's omitted mirror image adds as much to the real signal as the bin itself does. */
static otc_expr fold_in_mirror_images(otc_builder *b, otc_expr x, int axis, int64_t length) {
  int64_t bins = otc_min_i64(x->shape.dims[axis], length / 2 + 1);
  otc_expr twice_bin = otc_with(b, OTC_MUL, otc_positions(b, bins, axis, x->shape.rank), 2);
  otc_expr has_image =
      otc_binary(b, OTC_AND, otc_with(b, OTC_GT, twice_bin, 0), otc_with_size(b, OTC_LT, twice_bin, length));
  x = otc_slice(b, x, axis, 0, bins, 1);
  return otc_select(b, has_image, otc_add(b, x, x), x);
}

static otc_expr dft(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  otc_expect_rank(b, "input", x, 2, OTC_MAX_RANK);
  bool inverse = otc_attr_flag(b, "inverse", false), onesided = otc_attr_flag(b, "onesided", false);
  int rank = x->shape.rank;
  int axis = otc_opset(b) < 20 ? otc_attr_axis(b, 1, rank)
                               : otc_axis(b, known_int(b, 2, "axis", -2, INT64_MIN, INT64_MAX), rank);
  if (axis == rank - 1) otc_refuse(b, "axis %d holds the real and imaginary parts, and is no signal", axis);
  bool to_real = inverse && onesided;
  if (!is_complex(b, x) && to_real)
    otc_refuse(b, "an inverse one-sided transform needs a complex input, got a real one");
  if (is_complex(b, x) && onesided && !inverse)
    otc_refuse(b, "a one-sided transform needs a real input, got a complex one");
  int64_t samples = x->shape.dims[axis];
  if (otc_is_symbolic(samples)) otc_pin_sizes(b);
  int64_t length =
      known_int(b, 1, "dft_length", to_real ? 2 * (samples - 1) : samples, 1, MAX_TRANSFORM_LENGTH);
  if (!inverse) return otc_narrow(b, transform_along(b, x, axis, forward_transform(length, onesided)));
  if (to_real) x = fold_in_mirror_images(b, x, axis, length);
  x = transform_along(b, x, axis, (otc_fourier){length, length, to_real ? 1 : 2, true});
  return otc_narrow(b, otc_with_size(b, OTC_DIV, x, length));
}

static otc_expr stft(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0), window = otc_optional_input(b, 2);
  otc_expect_rank(b, "signal", x, 2, 3);
  x = otc_align(b, x, 0, 3); /* PyTorch exports real signals without their last axis */
  if (window) otc_expect_rank(b, "window", window, 1, 1);
  otc_size samples = x->shape.dims[1], usual = window ? otc_count(window) : samples;
  if (otc_is_symbolic(usual) && (window || !otc_optional_input(b, 3))) otc_pin_sizes(b);
  int64_t step = known_int(b, 1, "frame_step", 0, 1, OTC_MAX_EXTENT);
  int64_t length = otc_expect_size(
      b, "frame_length", known_int(b, 3, "frame_length", usual, 1, MAX_TRANSFORM_LENGTH), 1, samples);
  otc_shape frames = {4,
                      {x->shape.dims[0], otc_size_add(otc_size_div(otc_size_sub(samples, length), step), 1),
                       length, 1 + is_complex(b, x)}};
  x = otc_view(b, x, &frames, &(otc_view_map){.axis = {0, 1, 1, 2}, .step = {1, step, 1, 1}});
  if (length <= MAX_FLOAT64_FRAME) x = otc_cast(b, x, OTC_F64);
  if (window) {
    otc_expect_shape(b, "window", window, OTC_SHAPE(length));
    x = otc_mul(b, x, otc_align(b, otc_cast(b, window, x->dtype), 2, 4));
  }
  bool onesided = otc_attr_flag(b, "onesided", true);
  return otc_narrow(b, transform_along(b, x, 2, forward_transform(length, onesided)));
}

/* ---- Windows and filters: tables that are computed once, in float64 ---- */

static otc_expr as_output_type(otc_builder *b, const otc_shape *shape, const double *table) {
  return otc_cast(b, otc_constant(b, OTC_F64, shape, table), otc_attr_dtype(b, "output_datatype", OTC_F32));
}

enum { HANN, HAMMING, BLACKMAN, ANY_HAMMING };

static otc_expr cosine_window(otc_builder *b) {
  static const double harmonics[][3] = {
      [HANN] = {0.5, 0.5}, [HAMMING] = {25.0 / 46, 21.0 / 46}, [BLACKMAN] = {0.42, 0.5, 0.08}};
  const double chosen[3] = {otc_attr_float(b, "alpha", 0.54F), otc_attr_float(b, "beta", 0.46F)};
  const double *weight = otc_variant(b) == ANY_HAMMING ? chosen : harmonics[otc_variant(b)];
  int64_t size = known_int(b, 0, "size", 0, 0, OTC_MAX_EXTENT);
  double period = (double)(size - !otc_attr_flag(b, "periodic", true));
  double *table = otc_scratch(b, size, sizeof *table);
  for (int64_t i = 0; i < size; i++) {
    double angle = 2 * M_PI * (double)i / period;
    table[i] = weight[0] - weight[1] * cos(angle) + weight[2] * cos(2 * angle);
  }
  return as_output_type(b, OTC_SHAPE(size), table);
}

/* An edge of the bands, in mel. Half the sample rate is the last bin or, for an odd length, the next. */
static double read_edge(otc_builder *b, int index, const char *name, double bins_per_hertz, int64_t bins) {
  double hertz = *(const double *)otc_known(b, otc_cast(b, otc_scalar_input(b, index, name), OTC_F64)).data;
  if (!(hertz >= 0 && hertz * bins_per_hertz < (double)bins))
    otc_refuse(b, "'%s': expected 0 to half the sample rate, got %g", name, hertz);
  return 2595 * log10(1 + hertz / 700);
}

/* Each band is a triangle over three neighbouring corners. ONNX spaces those one step short of the upper
 * edge. */
static otc_expr mel_weight_matrix(otc_builder *b) {
  int64_t bands = known_int(b, 0, "num_mel_bins", 0, 0, OTC_MAX_EXTENT);
  int64_t length = known_int(b, 1, "dft_length", 0, 1, OTC_MAX_EXTENT), bins = length / 2 + 1;
  double bins_per_hertz = (double)(length + 1) / (double)known_int(b, 2, "sample_rate", 0, 1, INT64_MAX);
  double low = read_edge(b, 3, "lower_edge_hertz", bins_per_hertz, bins + 1);
  double high = read_edge(b, 4, "upper_edge_hertz", bins_per_hertz, bins + 1);
  if (low > high) otc_refuse(b, "'lower_edge_hertz' is above 'upper_edge_hertz'");
  int64_t *corners = otc_scratch(b, bands + 2, sizeof *corners);
  for (int64_t i = 0; i < bands + 2; i++) {
    double mel = low + (high - low) / (double)(bands + 2) * (double)i;
    corners[i] = (int64_t)(700 * (pow(10, mel / 2595) - 1) * bins_per_hertz);
  }
  double *table = otc_scratch(b, otc_extent_product(b, bins, bands), sizeof *table);
  for (int64_t band = 0; band < bands; band++) {
    int64_t left = corners[band], peak = corners[band + 1], right = corners[band + 2];
    for (int64_t bin = left; bin <= right && bin < bins; bin++) {
      int64_t foot = bin < peak ? left : right;
      table[bin * bands + band] = bin == peak ? 1 : fabs((double)(bin - foot) / (double)(peak - foot));
    }
  }
  return as_output_type(b, OTC_SHAPE(bins, bands), table);
}

const otc_op otc_signal_ops[] = {
    {"BlackmanWindow", 17, cosine_window, "output_datatype periodic", 1, 1, BLACKMAN,
     OTC_RUNS_WHILE_PLANNING},
    {"DFT", 17, dft, "axis inverse onesided", 1, 2, .runs = OTC_RUNS_IN_LIBRARY},
    {"DFT", 20, dft, "inverse onesided", 1, 3, .runs = OTC_RUNS_IN_LIBRARY},
    {"HammingWindow", 17, cosine_window, "output_datatype periodic", 1, 1, HAMMING, OTC_RUNS_WHILE_PLANNING},
    {"HammingWindow", 29, cosine_window, "output_datatype periodic alpha beta", 1, 1, ANY_HAMMING,
     OTC_RUNS_WHILE_PLANNING},
    {"HannWindow", 17, cosine_window, "output_datatype periodic", 1, 1, HANN, OTC_RUNS_WHILE_PLANNING},
    {"MelWeightMatrix", 17, mel_weight_matrix, "output_datatype", 5, 5, .runs = OTC_RUNS_WHILE_PLANNING},
    {"STFT", 17, stft, "onesided", 2, 4, .runs = OTC_RUNS_IN_LIBRARY},
    {0},
};
