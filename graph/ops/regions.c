/* Operators that sample regions of images. */
#include "graph/ir/layouts.h"
#include "graph/ops/region_chunks.h"
#include "graph/ops/window.h"
#include <strings.h>

/* ---- Linear interpolation ---- */

/* One of the two elements that a sample reads along an axis. It counts as 0 unless it is `inside`. */
typedef struct {
  otc_expr index, weight, inside;
} tap;

typedef struct {
  otc_expr x;
  otc_shape shape;                   /* of the samples */
  otc_expr subscripts[OTC_MAX_RANK]; /* the caller sets those before the spatial axes */
  tap taps[OTC_MAX_RANK][2];         /* by axis of x */
  otc_fn combine;                    /* the weighted elements */
} sampling;

/* Holds a position to 0 ... `last`. NaN becomes 0, so the result is always a valid index. */
static otc_expr hold(otc_builder *b, otc_expr position, otc_size last) {
  otc_expr zero = otc_number(b, position->dtype, 0);
  return otc_select(b, otc_binary(b, OTC_GT, position, zero), otc_with_size(b, OTC_MIN, position, last),
                    zero);
}

/* Without `inside`, a tap counts if it is itself within the axis, and the sample is less than an element
 * outside. */
static void place_taps(otc_builder *b, sampling *s, int axis, otc_expr position, otc_expr inside) {
  otc_expr whole = otc_unary(b, OTC_FLOOR, position), fraction = otc_sub(b, position, whole);
  otc_expr places[] = {whole, otc_with(b, OTC_ADD, whole, 1)};
  otc_expr weights[] = {otc_sub(b, otc_number(b, fraction->dtype, 1), fraction), fraction};
  for (int t = 0; t < 2; t++) {
    otc_expr held = hold(b, places[t], otc_size_sub(s->x->shape.dims[axis], 1));
    otc_expr counts = inside ? inside : otc_binary(b, OTC_EQ, held, places[t]);
    if (!inside && t) counts = otc_binary(b, OTC_AND, counts, otc_with(b, OTC_GT, position, -1));
    s->taps[axis][t] = (tap){otc_cast(b, held, OTC_I64), weights[t], counts};
  }
}

/* Over `axis` and those after it. */
static otc_expr interpolate(otc_builder *b, sampling *s, int axis) {
  if (axis == s->x->shape.rank) return otc_gather(b, s->x, &s->shape, s->subscripts);
  otc_expr terms[2], zero = otc_number(b, s->x->dtype, 0);
  for (int t = 0; t < 2; t++) {
    const tap *here = &s->taps[axis][t];
    s->subscripts[axis] = here->index;
    terms[t] = otc_select(b, here->inside, otc_mul(b, interpolate(b, s, axis + 1), here->weight), zero);
  }
  return otc_binary(b, s->combine, terms[0], terms[1]);
}

/* ---- Regions of interest ---- */

/* The samples' axes. The image's axis k has its bins along axis k, and their samples along axis k + 2. */
enum { REGION, CHANNEL, ROW, COLUMN, SAMPLE_ROW, SAMPLE_COLUMN, SAMPLES_RANK };
#define WITHIN_BIN otc_axis_span(SAMPLE_ROW, SAMPLES_RANK)

static otc_expr read_regions(otc_builder *b, otc_expr x, int columns) {
  otc_expr regions = otc_specialise_axes(b, otc_float_input(b, 1), 1U << 1);
  otc_expect_rank(b, "X", x, 4, 4);
  otc_expect_rank(b, "rois", regions, 2, 2);
  otc_expect_shape(b, "rois", regions, OTC_SHAPE(regions->shape.dims[0], columns));
  return otc_align(b, regions, 0, SAMPLES_RANK);
}

/* Where each region starts (0) or ends (1) along an axis of the image. Its last columns are x1, y1, x2, y2.
 */
static otc_expr region_edge(otc_builder *b, otc_expr regions, int axis, int end) {
  int64_t column = regions->shape.dims[1] - 4 + 2 * end + (COLUMN - axis);
  return otc_with(b, OTC_MUL, otc_slice(b, regions, 1, column, 1, 1), otc_attr_float(b, "spatial_scale", 1));
}

static otc_expr real_positions(otc_builder *b, otc_dtype dtype, otc_size count, int axis) {
  return otc_cast(b, otc_positions(b, count, axis, SAMPLES_RANK), dtype);
}

/* Has the samples that follow taken a vector of channels at a time, if that pays. Over all regions, a bin has
 * `count` times `each` of them. */
static bool turn_to_channels(otc_builder *b, otc_expr *x, const otc_shape *shape, otc_size count,
                             double each) {
  if (!otc_samples_along_channels(*x, count, each * (double)shape->dims[ROW] * (double)shape->dims[COLUMN]))
    return false;
  *x = otc_with_channels_last(b, *x);
  return true;
}

static otc_expr stored_if(otc_builder *b, bool along_channels, otc_expr bins) {
  return along_channels ? otc_materialise_channels_last(b, bins) : bins;
}

static otc_expr along_regions(otc_builder *b, otc_expr vector) {
  return otc_align(b, vector, REGION, SAMPLES_RANK);
}

/* Makes `shape` that of the chunks' samples, which lie along one axis, and gives their rows and columns in
 * the bin. Those that fill up a region's last chunk lie below its last row. */
static void number_samples(otc_builder *b, const otc_chunks *chunks, otc_expr columns, otc_shape *shape,
                           otc_expr samples[2]) {
  shape->dims[REGION] = otc_count(chunks->region);
  shape->dims[SAMPLE_ROW] = chunks->length;
  shape->dims[SAMPLE_COLUMN] = 1;
  otc_expr number =
      otc_add(b, along_regions(b, chunks->start), otc_positions(b, chunks->length, SAMPLE_ROW, SAMPLES_RANK));
  otc_expr width =
      otc_cast(b, otc_with(b, OTC_MAX, otc_take(b, columns, REGION, chunks->region), 1), OTC_I64);
  for (int i = 0; i < 2; i++)
    samples[i] =
        otc_materialise(b, otc_cast(b, otc_binary(b, i ? OTC_REM : OTC_DIV, number, width), columns->dtype));
}

static otc_expr identity_of(otc_builder *b, otc_fn fn, otc_expr like) {
  return otc_literal(b, like->dtype, otc_fn_identity(fn, like->dtype));
}

/* From the bins of each chunk to those of each region. */
static otc_expr combine_chunks(otc_builder *b, const otc_chunks *chunks, otc_fn fn, otc_expr partial) {
  otc_shape shape = partial->shape;
  shape.dims[REGION] = otc_count(chunks->first);
  shape.dims[SAMPLE_ROW] = chunks->most;
  otc_expr last = along_regions(b, chunks->last), subscripts[SAMPLES_RANK];
  otc_expr chunk =
      otc_add(b, along_regions(b, chunks->first), otc_positions(b, chunks->most, SAMPLE_ROW, SAMPLES_RANK));
  subscripts[REGION] = otc_binary(b, OTC_MIN, chunk, last);
  for (int axis = CHANNEL; axis < SAMPLES_RANK; axis++)
    subscripts[axis] = otc_positions(b, partial->shape.dims[axis], axis, SAMPLES_RANK);
  otc_expr terms = otc_select(b, otc_binary(b, OTC_LE, chunk, last),
                              otc_gather(b, partial, &shape, subscripts), identity_of(b, fn, partial));
  return otc_reduce(b, fn, WITHIN_BIN, terms);
}

typedef struct {
  otc_expr start, size; /* of the first bin */
} bins;

static bins aligned_bins(otc_builder *b, otc_expr regions, int axis, int64_t count) {
  bool half_pixel = otc_opset(b) >= 16 &&
                    otc_attr_choice(b, "coordinate_transformation_mode", "half_pixel output_half_pixel") == 0;
  otc_expr edges[2];
  for (int end = 0; end < 2; end++)
    edges[end] = otc_with(b, OTC_SUB, region_edge(b, regions, axis, end), half_pixel ? 0.5 : 0);
  otc_expr extent = otc_sub(b, edges[1], edges[0]);
  return (bins){edges[0],
                otc_with_size(b, OTC_DIV, half_pixel ? extent : otc_with(b, OTC_MAX, extent, 1), count)};
}

/* Spreads `count` samples evenly over each bin. Up to a pixel outside the image, they read its border. */
static void place_bin_samples(otc_builder *b, sampling *s, int axis, bins along, otc_expr sample,
                              otc_expr count) {
  otc_size size = s->x->shape.dims[axis];
  otc_expr bin = real_positions(b, count->dtype, s->shape.dims[axis], axis);
  otc_expr within = otc_div(b, otc_mul(b, otc_with(b, OTC_ADD, sample, 0.5), along.size), count);
  otc_expr position = otc_add(b, otc_add(b, along.start, otc_mul(b, bin, along.size)), within);
  otc_expr outside =
      otc_binary(b, OTC_OR, otc_with(b, OTC_LT, position, -1), otc_with_size(b, OTC_GT, position, size));
  place_taps(b, s, axis, otc_with_size(b, OTC_MIN, otc_with(b, OTC_MAX, position, 0), otc_size_sub(size, 1)),
             otc_unary(b, OTC_NOT, outside));
}

/* ONNX Runtime reads the mode in either case. */
static otc_fn pooling_of(otc_builder *b) {
  const otc_attr *mode = otc_find_attr(b, "mode", OTC_ATTR_STRING);
  if (!mode || strcasecmp(mode->strings[0], "avg") == 0) return OTC_ADD;
  if (strcasecmp(mode->strings[0], "max") == 0) return OTC_MAX;
  otc_refuse(b, "attribute 'mode': expected avg or max, got '%s'", mode->strings[0]);
}

static otc_expr sample_bins(otc_builder *b, sampling *s, otc_expr regions, otc_expr images,
                            const otc_expr samples[2], const otc_expr counts[2]) {
  for (int i = 0; i < 2; i++)
    place_bin_samples(b, s, ROW + i, aligned_bins(b, regions, ROW + i, s->shape.dims[ROW + i]), samples[i],
                      counts[i]);
  s->subscripts[0] = along_regions(b, images);
  s->subscripts[1] = otc_iota(b, &s->shape, CHANNEL);
  return interpolate(b, s, ROW);
}

/* With as many samples in each bin as `s` has. */
static otc_expr align_evenly(otc_builder *b, sampling *s, otc_expr regions, otc_expr images) {
  bool along_channels = turn_to_channels(b, &s->x, &s->shape, otc_size_typical(s->shape.dims[REGION]),
                                         (double)(s->shape.dims[SAMPLE_ROW] * s->shape.dims[SAMPLE_COLUMN]));
  otc_expr samples[2], counts[2];
  for (int i = 0; i < 2; i++) {
    samples[i] = real_positions(b, s->x->dtype, s->shape.dims[SAMPLE_ROW + i], SAMPLE_ROW + i);
    counts[i] = otc_size_literal(b, s->x->dtype, s->shape.dims[SAMPLE_ROW + i]);
  }
  otc_expr pooled =
      otc_reduce(b, s->combine, WITHIN_BIN, sample_bins(b, s, regions, images, samples, counts));
  if (s->combine == OTC_ADD) pooled = otc_div(b, pooled, otc_mul(b, counts[0], counts[1]));
  return stored_if(b, along_channels, pooled);
}

/* With about a sample for each pixel. */
static otc_expr align_adaptively(otc_builder *b, sampling *s, otc_expr regions, otc_expr images) {
  otc_expr counts[2], samples[2], chunk_counts[2];
  for (int i = 0; i < 2; i++)
    counts[i] =
        otc_with(b, OTC_MAX,
                 otc_unary(b, OTC_CEIL, aligned_bins(b, regions, ROW + i, s->shape.dims[ROW + i]).size), 0);
  otc_chunks chunks = otc_chunk_regions(b, counts);
  number_samples(b, &chunks, counts[1], &s->shape, samples);
  bool along_channels = turn_to_channels(b, &s->x, &s->shape, chunks.total, 1);
  for (int i = 0; i < 2; i++) chunk_counts[i] = otc_take(b, counts[i], REGION, chunks.region);
  otc_expr terms = sample_bins(b, s, otc_take(b, regions, REGION, chunks.region),
                               otc_take(b, images, 0, chunks.region), samples, chunk_counts);
  terms = otc_select(b, otc_binary(b, OTC_LT, samples[0], chunk_counts[0]), terms,
                     identity_of(b, s->combine, terms));
  otc_expr partial = stored_if(b, along_channels, otc_reduce(b, s->combine, WITHIN_BIN, terms));
  otc_expr pooled = combine_chunks(b, &chunks, s->combine, partial), total = otc_mul(b, counts[0], counts[1]);
  if (s->combine == OTC_ADD) pooled = otc_div(b, pooled, total);
  return otc_select(b, otc_with(b, OTC_GT, total, 0), pooled, otc_number(b, pooled->dtype, 0));
}

static otc_expr roi_align(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0), regions = read_regions(b, x, 4), images = otc_input(b, 2);
  otc_expect_kind(b, "batch_indices", images, "i");
  otc_expect_shape(b, "batch_indices", images, OTC_SHAPE(regions->shape.dims[0]));
  int64_t ratio =
      otc_expect_range(b, "sampling_ratio", otc_attr_int(b, "sampling_ratio", 0), 0, OTC_MAX_BIN_SAMPLES);
  sampling s = {x,
                {SAMPLES_RANK, {regions->shape.dims[0], x->shape.dims[1], 1, 1, ratio, ratio}},
                .combine = pooling_of(b)};
  for (int i = 0; i < 2; i++) {
    const char *name = i ? "output_width" : "output_height";
    s.shape.dims[ROW + i] = otc_expect_range(b, name, otc_attr_int(b, name, 1), 1, OTC_MAX_EXTENT);
  }
  return otc_narrow(
      b, otc_squeeze(b, (ratio ? align_evenly : align_adaptively)(b, &s, regions, images), WITHIN_BIN));
}

static otc_expr round_half_away(otc_builder *b, otc_expr x) {
  otc_expr size = otc_unary(b, OTC_ABS, x), whole = otc_unary(b, OTC_FLOOR, size);
  otc_expr up = otc_cast(b, otc_with(b, OTC_GE, otc_sub(b, size, whole), 0.5), x->dtype);
  return otc_mul(b, otc_unary(b, OTC_SIGN, x), otc_add(b, whole, up));
}

/* The whole pixels of the image that each bin touches. */
static bins pixel_bins(otc_builder *b, otc_expr regions, int axis, int64_t count, otc_size pixels) {
  otc_expr first = round_half_away(b, region_edge(b, regions, axis, 0));
  otc_expr last = round_half_away(b, region_edge(b, regions, axis, 1));
  otc_expr extent = otc_with(b, OTC_MAX, otc_with(b, OTC_ADD, otc_sub(b, last, first), 1), 1);
  otc_expr size = otc_with_size(b, OTC_DIV, extent, count), bin = real_positions(b, size->dtype, count, axis);
  otc_expr start = otc_unary(b, OTC_FLOOR, otc_mul(b, bin, size));
  otc_expr end = otc_unary(b, OTC_CEIL, otc_mul(b, otc_with(b, OTC_ADD, bin, 1), size));
  start = hold(b, otc_add(b, first, start), pixels);
  return (bins){start, otc_sub(b, hold(b, otc_add(b, first, end), pixels), start)};
}

/* A sample beyond its bin reads the last row or column again. */
static otc_expr pixels_of_bins(otc_builder *b, otc_expr x, otc_expr regions, const otc_shape *shape,
                               const otc_expr samples[2]) {
  otc_expr subscripts[4] = {otc_cast(b, otc_slice(b, regions, 1, 0, 1, 1), OTC_I64),
                            otc_iota(b, shape, CHANNEL)};
  for (int axis = ROW; axis <= COLUMN; axis++) {
    bins along = pixel_bins(b, regions, axis, shape->dims[axis], x->shape.dims[axis]);
    otc_expr sample = otc_binary(b, OTC_MIN, samples[axis - ROW], otc_with(b, OTC_SUB, along.size, 1));
    subscripts[axis] =
        otc_cast(b, hold(b, otc_add(b, along.start, sample), otc_size_sub(x->shape.dims[axis], 1)), OTC_I64);
  }
  return otc_gather(b, x, shape, subscripts);
}

static otc_expr max_roi_pool(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0), regions = read_regions(b, x, 5), sizes[2], counts[2], samples[2];
  otc_expect_count(b, "pooled_shape", otc_required_attr(b, "pooled_shape", OTC_ATTR_INTS)->count, 2);
  const int64_t *pooled = otc_attr_per_axis(b, "pooled_shape", 2, 1);
  otc_shape shape = {SAMPLES_RANK, {regions->shape.dims[0], x->shape.dims[1], pooled[0], pooled[1]}};
  for (int i = 0; i < 2; i++) {
    sizes[i] = pixel_bins(b, regions, ROW + i, pooled[i], x->shape.dims[ROW + i]).size;
    counts[i] = otc_reduce(b, OTC_MAX, 1U << (ROW + i), sizes[i]);
  }
  otc_chunks chunks = otc_chunk_regions(b, counts);
  number_samples(b, &chunks, counts[1], &shape, samples);
  bool along_channels = turn_to_channels(b, &x, &shape, chunks.total, 1);
  otc_expr pixels = pixels_of_bins(b, x, otc_take(b, regions, REGION, chunks.region), &shape, samples);
  otc_expr partial = stored_if(b, along_channels, otc_reduce(b, OTC_MAX, WITHIN_BIN, pixels));
  otc_expr filled = otc_with(b, OTC_GT, otc_binary(b, OTC_MIN, sizes[0], sizes[1]), 0);
  otc_expr largest =
      otc_select(b, filled, combine_chunks(b, &chunks, OTC_MAX, partial), otc_number(b, x->dtype, 0));
  return otc_narrow(b, otc_squeeze(b, largest, WITHIN_BIN));
}

/* ---- Deformable convolution ---- */

/* The axes of the columns that the weights multiply. The output's positions follow. */
enum { IMAGE, OFFSET_GROUP, GROUP_CHANNEL, KERNEL_TAP, FIRST_POSITION };

/* An input with `values` for each tap and position, which all channels of an offset group share. They come to
 * lie along the channels' axis. */
static otc_expr per_tap_input(otc_builder *b, int index, const char *name, const otc_shape *columns,
                              int values) {
  otc_expr input = otc_float_input(b, index);
  int64_t groups = columns->dims[OFFSET_GROUP], taps = columns->dims[KERNEL_TAP];
  otc_shape expected = {2, {columns->dims[IMAGE], otc_extent_product(b, groups * values, taps)}};
  for (int axis = FIRST_POSITION; axis < columns->rank; axis++)
    otc_append_dim(b, &expected, columns->dims[axis]);
  otc_expect_shape(b, name, input, &expected);
  otc_shape split = otc_splice(b, &expected, 1, OTC_SHAPE(groups, taps, values));
  return otc_swap_axes(b, otc_reshape(b, input, &split), GROUP_CHANNEL, KERNEL_TAP);
}

/* Where each tap would read along spatial axis `i` without its offset. */
static otc_expr regular_position(otc_builder *b, const otc_window *window, int i, const otc_shape *columns) {
  const otc_window_axis *axis = &window->axes[i];
  otc_shape kernel = {window->rank};
  for (int k = 0; k < window->rank; k++) kernel.dims[k] = window->axes[k].size;
  otc_expr within = otc_reshape(b, otc_iota(b, &kernel, i), OTC_SHAPE(columns->dims[KERNEL_TAP]));
  within = otc_with(b, OTC_MUL, otc_align(b, within, KERNEL_TAP, columns->rank), (double)axis->dilation);
  otc_expr origin = otc_positions(b, axis->positions, FIRST_POSITION + i, columns->rank);
  origin = otc_with(b, OTC_SUB, otc_with(b, OTC_MUL, origin, (double)axis->stride), (double)axis->before);
  return otc_add(b, origin, within);
}

static otc_expr deformed_columns(otc_builder *b, otc_expr x, const otc_window *window) {
  int64_t groups = otc_attr_int(b, "offset_group", 1);
  int64_t channels = otc_divide_evenly(b, "channels for 'offset_group'", x->shape.dims[1], groups);
  sampling s = {otc_split_axis(b, x, 1, groups, channels),
                {FIRST_POSITION, {x->shape.dims[0], groups, channels, 1}},
                .combine = OTC_ADD};
  for (int i = 0; i < window->rank; i++) {
    s.shape.dims[KERNEL_TAP] = otc_extent_product(b, s.shape.dims[KERNEL_TAP], window->axes[i].size);
    otc_append_dim(b, &s.shape, window->axes[i].positions);
  }
  otc_expr offsets = per_tap_input(b, 2, "offset", &s.shape, window->rank);
  for (int i = 0; i < window->rank; i++) {
    otc_expr regular = otc_cast(b, regular_position(b, window, i, &s.shape), x->dtype);
    place_taps(b, &s, KERNEL_TAP + i, otc_add(b, regular, otc_slice(b, offsets, GROUP_CHANNEL, i, 1, 1)),
               NULL);
  }
  for (int axis = 0; axis < KERNEL_TAP; axis++) s.subscripts[axis] = otc_iota(b, &s.shape, axis);
  otc_expr columns = interpolate(b, &s, KERNEL_TAP);
  return otc_optional_input(b, 4) ? otc_mul(b, columns, per_tap_input(b, 4, "mask", &s.shape, 1)) : columns;
}

/* Of weights [groups, filters, channels, taps] and columns [images, groups, channels, taps, positions]. The
 * result is [images, groups, filters, positions]. */
static otc_expr filter_columns(otc_builder *b, otc_expr weights, otc_expr columns, bool along_channels) {
  if (!along_channels) return otc_matmul(b, otc_merge_axes(b, weights, 2), otc_merge_axes(b, columns, 2));
  otc_expr rows = otc_merge_axes(b, otc_materialise(b, otc_swap_axes(b, columns, 2, 4)), 3);
  return otc_swap_axes(b, otc_matmul(b, rows, otc_merge_axes(b, otc_swap_axes(b, weights, 1, 3), 1)), 2, 3);
}

static otc_expr deform_conv(otc_builder *b) {
  otc_expr x = otc_specialise_axes(b, otc_float_input(b, 0), 1U << 1),
           weights = otc_specialise_axes(b, otc_float_input(b, 1), ~0U), bias = otc_optional_input(b, 3);
  otc_window window = otc_read_window(b, x, weights);
  otc_place_window(b, &window, x);
  int64_t groups = otc_attr_int(b, "group", 1), filters = weights->shape.dims[0];
  otc_shape expected = weights->shape, shape = {2, {x->shape.dims[0], filters}};
  expected.dims[1] = otc_divide_evenly(b, "channels for 'group'", x->shape.dims[1], groups);
  otc_expect_shape(b, "W", weights, &expected);
  int64_t channels = expected.dims[1], taps = otc_count_along(weights, otc_axis_span(2, weights->shape.rank));
  weights = otc_reshape(b, weights,
                        OTC_SHAPE(groups, otc_divide_evenly(b, "filters", filters, groups), channels, taps));
  bool along_channels = channels >= OTC_FEWEST_CHANNEL_LANES;
  otc_expr columns = deformed_columns(b, along_channels ? otc_with_channels_last(b, x) : x, &window);
  otc_size positions = otc_count_along(columns, otc_axis_span(FIRST_POSITION, columns->shape.rank));
  columns = otc_reshape(b, columns, OTC_SHAPE(shape.dims[0], groups, channels, taps, positions));
  for (int i = 0; i < window.rank; i++) otc_append_dim(b, &shape, window.axes[i].positions);
  otc_expr y = otc_reshape(b, filter_columns(b, weights, columns, along_channels), &shape);
  if (!bias) return otc_narrow(b, y);
  otc_expect_shape(b, "B", bias, OTC_SHAPE(filters));
  return otc_narrow(b, otc_add(b, y, otc_align(b, otc_widen(b, bias), 1, shape.rank)));
}

#define ALIGNMENT "mode output_height output_width sampling_ratio spatial_scale"

const otc_op otc_region_ops[] = {
    {"DeformConv", 19, deform_conv, "dilations group kernel_shape offset_group pads strides", 3, 5,
     .runs = OTC_RUNS_IN_LIBRARY},
    {"MaxRoiPool", 1, max_roi_pool, "pooled_shape spatial_scale", 2, 2},
    {"RoiAlign", 10, roi_align, ALIGNMENT, 3, 3},
    {"RoiAlign", 16, roi_align, ALIGNMENT " coordinate_transformation_mode", 3, 3},
    {0},
};
