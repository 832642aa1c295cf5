/* Resize and Upsample, one axis at a time. Where each result element reads follows from shapes, so it is
 * worked out here, in tables as long as that axis. */
#include "graph/ir/layouts.h"
#include "graph/ops/support.h"
#include <math.h>

typedef enum { NEAREST, LINEAR, CUBIC } filter;
typedef enum {
  HALF_PIXEL,
  PYTORCH_HALF_PIXEL,
  ALIGN_CORNERS,
  ASYMMETRIC,
  CROP,
  SYMMETRIC,
  TF_HALF_PIXEL
} transform;
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, CEIL_IF_SHRINKING } rounding;

typedef struct {
  filter filter;
  transform transform;
  rounding rounding;
  bool antialias, exclude_outside;
  double cubic_a;
} method;

typedef struct {
  int64_t from, to;
  double up, down;   /* the scale is up / down: a ratio of sizes stays exact */
  double start, end; /* of the region of interest */
  /* If a size is symbolic, these stand for `from` and `to`. A scale that follows from them is then 0. */
  bool is_symbolic;
  otc_size length, new_length;
} resized_axis;

#define USUAL_CUBIC_A (-0.75F)

/* More taps than this are summed by a reduction, instead of one by one. */
enum { MAX_UNROLLED_TAPS = 4 };

/* A fractional float32 scale, such as 0.7, stands for a number that it only approximates. ONNX Runtime works
 * with it in float32, where 10 times 0.7 is 7. */
static bool is_fractional(const resized_axis *axis) { return axis->up != floor(axis->up); }

static double scaled_size(const resized_axis *axis) {
  double exact = (double)axis->from * axis->up / axis->down;
  return is_fractional(axis) ? (float)exact : exact;
}

/* A quotient that is whole or half in float32 picks its nearest element as such. */
static double unscale(const method *how, const resized_axis *axis, double x) {
  double exact = x * axis->down / axis->up, neat = rint(2 * exact) / 2;
  return how->filter == NEAREST && is_fractional(axis) && (float)exact == neat ? neat : exact;
}

static double source_position(const method *how, const resized_axis *axis, int64_t index) {
  double x = (double)index, from = (double)axis->from, to = (double)axis->to;
  switch (how->transform) {
  case HALF_PIXEL: return unscale(how, axis, x + 0.5) - 0.5;
  case PYTORCH_HALF_PIXEL: return to > 1 ? unscale(how, axis, x + 0.5) - 0.5 : 0;
  case SYMMETRIC: return from / 2 * (1 - to / scaled_size(axis)) + unscale(how, axis, x + 0.5) - 0.5;
  case TF_HALF_PIXEL: return unscale(how, axis, x + 0.5);
  case ASYMMETRIC: return unscale(how, axis, x);
  case ALIGN_CORNERS: return to > 1 ? x * (from - 1) / (to - 1) : 0;
  case CROP: break;
  }
  if (to == 1) return (axis->start + axis->end) * (from - 1) / 2;
  return axis->start * (from - 1) + x * (axis->end - axis->start) * (from - 1) / (to - 1);
}

static int64_t clamp_to_axis(const resized_axis *axis, double index) {
  return (int64_t)fmin(fmax(index, 0), (double)axis->from - 1);
}

static double round_position(rounding mode, const resized_axis *axis, double x) {
  const double tie = 1e-6; /* ONNX Runtime's allowance for the error of a float32 scale */
  if (mode == CEIL_IF_SHRINKING) mode = axis->up < axis->down ? CEIL : FLOOR;
  return mode == FLOOR         ? floor(x)
         : mode == CEIL        ? ceil(x)
         : mode == PREFER_CEIL ? floor(x + 0.5 + tie)
                               : ceil(x - 0.5 - tie);
}

static void fill_picks(const method *how, const resized_axis *axis, int64_t *picks) {
  for (int64_t i = 0; i < axis->to; i++)
    picks[i] = clamp_to_axis(axis, round_position(how->rounding, axis, source_position(how, axis, i)));
}

static otc_expr pick_nearest(otc_builder *b, const method *how, const resized_axis *axis, otc_expr x,
                             int along) {
  int64_t *picks = otc_scratch(b, axis->to, sizeof *picks), times = axis->to / axis->from;
  bool repeats = axis->to % axis->from == 0;
  fill_picks(how, axis, picks);
  for (int64_t i = 0; i < axis->to; i++) repeats = repeats && picks[i] == i / times;
  if (repeats) return otc_repeat_each(b, x, along, times);
  return otc_take(b, x, along, otc_constant(b, OTC_I64, OTC_SHAPE(axis->to), picks));
}

static double filter_weight(const method *how, double distance) {
  double d = fabs(distance), a = how->cubic_a;
  if (how->filter == LINEAR) return fmax(1 - d, 0);
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? ((d - 5) * d + 8) * d * a - 4 * a : 0;
}

/* Both are [count, result size]. */
typedef struct {
  int64_t count;
  otc_expr indices, weights;
  bool has_zeros;
} taps;

static double squeeze_of(const method *how, const resized_axis *axis) {
  return how->antialias ? fmin(axis->up / axis->down, 1) : 1;
}

static int64_t tap_count(const method *how, const resized_axis *axis) {
  return 2 * (int64_t)ceil((how->filter == LINEAR ? 1 : 2) / squeeze_of(how, axis));
}

static void fill_taps(const method *how, const resized_axis *axis, int64_t *indices, double *weights) {
  double squeeze = squeeze_of(how, axis);
  int64_t count = tap_count(how, axis), radius = count / 2;
  for (int64_t i = 0; i < axis->to; i++) {
    double position = source_position(how, axis, i), sum = 0;
    for (int64_t t = 0; t < count; t++) {
      double tap = floor(position) + (double)(t + 1 - radius);
      int64_t at = t * axis->to + i;
      indices[at] = clamp_to_axis(axis, tap);
      bool excluded = how->exclude_outside && (double)indices[at] != tap;
      sum += weights[at] = excluded ? 0 : filter_weight(how, (tap - position) * squeeze);
    }
    for (int64_t t = 0; t < count && sum != 0; t++) weights[t * axis->to + i] /= sum;
  }
}

static taps filter_taps(otc_builder *b, const method *how, const resized_axis *axis, otc_dtype type) {
  int64_t count = tap_count(how, axis), total = otc_extent_product(b, count, axis->to);
  int64_t *indices = otc_scratch(b, total, sizeof *indices);
  double *weights = otc_scratch(b, total, sizeof *weights);
  fill_taps(how, axis, indices, weights);
  bool has_zeros = false;
  for (int64_t at = 0; at < total; at++) has_zeros |= weights[at] == 0;
  const otc_shape *shape = OTC_SHAPE(count, axis->to);
  return (taps){count, otc_constant(b, OTC_I64, shape, indices),
                otc_cast(b, otc_constant(b, OTC_F64, shape, weights), type), has_zeros};
}

/* An element with no weight is left out, since it may be infinite or NaN. */
static otc_expr weighted_read(otc_builder *b, otc_expr x, int along, taps read) {
  otc_expr values = otc_take(b, x, along, read.indices);
  otc_expr weights = otc_align(b, read.weights, along, values->shape.rank),
           terms = otc_mul(b, values, weights);
  return read.has_zeros ? otc_select(b, otc_with(b, OTC_EQ, weights, 0), otc_number(b, x->dtype, 0), terms)
                        : terms;
}

static otc_expr table_row(otc_builder *b, otc_expr table, int64_t row) {
  return otc_squeeze(b, otc_slice(b, table, 0, row, 1, 1), 1U << 0);
}

static otc_expr interpolate(otc_builder *b, taps all, otc_expr x, int along) {
  if (all.count > MAX_UNROLLED_TAPS) {
    otc_expr terms = weighted_read(b, x, along, all);
    return otc_squeeze(b, otc_reduce(b, OTC_ADD, 1U << along, terms), 1U << along);
  }
  otc_expr sum = NULL;
  for (int64_t t = 0; t < all.count; t++) {
    otc_expr term = weighted_read(
        b, x, along, (taps){1, table_row(b, all.indices, t), table_row(b, all.weights, t), all.has_zeros});
    sum = sum ? otc_add(b, sum, term) : term;
  }
  return sum;
}

/* ---- Symbolic sizes, for which the host fills the tables in each run ---- */

static method method_of_node(otc_builder *b);

/* The operands are the axis's length and its scale, which is 0 if it follows from the results' shape. They
 * are the indices and, unless it picks the nearest, the weights. */
static void fill_tables(otc_builder *b, const otc_tensor *operands, otc_tensor *results) {
  method how = method_of_node(b);
  resized_axis axis = {otc_tensor_get(&operands[0], 0).i, results[0].shape.dims[1],
                       otc_tensor_get(&operands[1], 0).f, 1};
  if (axis.up == 0) axis = (resized_axis){axis.from, axis.to, (double)axis.to, (double)axis.from};
  if (axis.to < 0) {
    axis.to = (int64_t)fmin(floor(scaled_size(&axis)), 2.0 * OTC_MAX_EXTENT);
    for (int i = 0; i <= (how.filter != NEAREST); i++) otc_size_result(b, &results[i], axis.to);
  }
  if (how.filter == NEAREST)
    fill_picks(&how, &axis, results[0].data);
  else
    fill_taps(&how, &axis, results[0].data, results[1].data);
}

const otc_host_step otc_resize_table_step = {"ResizeTable", fill_tables};

/* Under such a whole scale every element is treated as the first is. */
static bool repeats_elements(const method *how, int64_t times) {
  const resized_axis first = {1, times, (double)times, 1};
  return how->filter == NEAREST && how->transform != ALIGN_CORNERS &&
         round_position(how->rounding, &first, source_position(how, &first, 0)) == 0 &&
         round_position(how->rounding, &first, source_position(how, &first, times - 1)) == 0;
}

static otc_expr resize_symbolic_axis(otc_builder *b, const method *how, const resized_axis *axis, otc_expr x,
                                     int along) {
  otc_size times;
  bool is_known = axis->new_length != OTC_FOUND_SIZE;
  if (axis->up == 1 || (axis->up == 0 && otc_size_equal(axis->length, axis->new_length))) return x;
  if (is_known && otc_size_equal(axis->new_length, 0)) return otc_slice(b, x, along, 0, 0, 1);
  if (is_known && otc_size_divides(axis->length, axis->new_length, &times) && !otc_is_symbolic(times) &&
      repeats_elements(how, times))
    return otc_repeat_each(b, x, along, times);
  if (how->antialias && how->filter != NEAREST && axis->up == 0) otc_pin_sizes(b);
  int64_t count = how->filter == NEAREST ? 1 : tap_count(how, axis);
  otc_host_result tables[] = {{OTC_I64, {2, {count, axis->new_length}}},
                              {OTC_F64, {2, {count, axis->new_length}}}};
  otc_expr operands[] = {otc_size_literal(b, OTC_I64, axis->length), otc_number(b, OTC_F64, axis->up)};
  otc_on_host(b, &otc_resize_table_step, 2, operands, 1 + (how->filter != NEAREST), tables);
  if (how->filter == NEAREST) return otc_take(b, x, along, table_row(b, tables[0].value, 0));
  return interpolate(b, (taps){count, tables[0].value, otc_cast(b, tables[1].value, x->dtype), true}, x,
                     along);
}

/* A scale with few binary digits gives a product that float32 holds exactly. */
static otc_size scaled_length(otc_size length, double scale) {
  enum { FINEST = 16, EXACT_LIMIT = 1 << 24 };
  if (scale > EXACT_LIMIT || scale * FINEST != floor(scale * FINEST)) return OTC_FOUND_SIZE;
  int64_t up = (int64_t)(scale * FINEST), common = otc_gcd(up, FINEST);
  otc_size product = otc_size_mul(length, up / common);
  return common == FINEST || otc_size_at_most(product, EXACT_LIMIT) ? otc_size_div(product, FINEST / common)
                                                                    : OTC_FOUND_SIZE;
}

/* ---- The operators ---- */

static bool is_unchanged(const method *how, const resized_axis *axis) {
  return axis->from == axis->to && axis->up == axis->down &&
         (how->transform != CROP || (axis->start == 0 && axis->end == 1));
}

static otc_expr resize_axis(otc_builder *b, const method *how, const resized_axis *axis, otc_expr x,
                            int along) {
  if (axis->is_symbolic) return resize_symbolic_axis(b, how, axis, x, along);
  if (is_unchanged(how, axis)) return x;
  if (!axis->to) return otc_slice(b, x, along, 0, 0, 1);
  if (how->filter == NEAREST) return pick_nearest(b, how, axis, x, along);
  return interpolate(b, filter_taps(b, how, axis, x->dtype), x, along);
}

/* Replaces what was read outside the input. */
static otc_expr extrapolate(otc_builder *b, const method *how, const resized_axis *axis, otc_expr y,
                            int along) {
  bool *outside = otc_scratch(b, axis->to, sizeof *outside), any = false;
  for (int64_t i = 0; i < axis->to; i++) {
    double position = source_position(how, axis, i);
    any |= outside[i] = !(position >= 0 && position <= (double)axis->from - 1);
  }
  if (!any) return y;
  otc_expr mask = otc_align(b, otc_constant(b, OTC_BOOL, OTC_SHAPE(axis->to), outside), along, y->shape.rank);
  return otc_select(b, mask, otc_number(b, y->dtype, otc_attr_float(b, "extrapolation_value", 0)), y);
}

/* A CPU gathers along the last axis one element at a time. So it does that once for each row of the input, if
 * the other axes would read those several times. */
static bool resizes_rows_first(const method *how, const resized_axis *axes, otc_expr x) {
  int last = x->shape.rank - 1;
  double reads = 1;
  for (int k = 0; k < last; k++) {
    const resized_axis *axis = &axes[k];
    double scale = axis->up
                       ? axis->up / axis->down
                       : (double)otc_size_typical(axis->new_length) / (double)otc_size_typical(axis->length);
    if (scale != 1) reads *= scale * (how->filter == NEAREST ? 1 : how->filter == LINEAR ? 2 : 4);
  }
  return reads > 1.5 && !(x->shape.rank > 2 && otc_is_channels_last(x));
}

static otc_expr resize_all(otc_builder *b, const method *how, const resized_axis *axes) {
  otc_expr x = otc_input(b, 0), y = how->filter == NEAREST ? x : otc_as_real(b, x);
  bool rounds = how->filter != NEAREST && !otc_is_float(x->dtype);
  int end = x->shape.rank;
  if (resizes_rows_first(how, axes, x)) {
    end--;
    otc_expr rows = resize_axis(b, how, &axes[end], y, end);
    y = rows == y || otc_is_view(rows) ? rows : otc_materialise(b, rows);
  }
  for (int axis = 0; axis < end; axis++) y = resize_axis(b, how, &axes[axis], y, axis);
  for (int axis = 0; how->transform == CROP && axis < x->shape.rank; axis++)
    y = extrapolate(b, how, &axes[axis], y, axis);
  return rounds ? otc_saturate(b, otc_unary(b, OTC_ROUND, y), x->dtype) : otc_narrow(b, y);
}

static resized_axis *unchanged_axes(otc_builder *b) {
  const otc_shape *shape = &otc_input(b, 0)->shape;
  resized_axis *axes = otc_scratch(b, OTC_MAX_RANK, sizeof *axes);
  for (int k = 0; k < shape->rank; k++) {
    int64_t size = otc_is_symbolic(shape->dims[k]) ? 1 : shape->dims[k];
    axes[k] = (resized_axis){size,           size,          1, 1, 0, 1, otc_is_symbolic(shape->dims[k]),
                             shape->dims[k], shape->dims[k]};
  }
  return axes;
}

static const double *known_reals(otc_builder *b, const char *name, otc_expr list, int count) {
  otc_expect_kind(b, name, list, "f");
  otc_expect_count(b, name, otc_count(list), count);
  return otc_known(b, otc_cast(b, list, OTC_F64)).data;
}

static void apply_scales(otc_builder *b, resized_axis *axes, otc_ints chosen, otc_expr list) {
  const double *scales = known_reals(b, "scales", list, chosen.count);
  for (int i = 0; i < chosen.count; i++) {
    resized_axis *axis = &axes[chosen.at[i]];
    axis->up = scales[i];
    double size = floor(scaled_size(axis));
    if (!(axis->up > 0 && size <= (double)OTC_MAX_EXTENT))
      otc_refuse(b, "'scales': expected positive numbers that give sizes up to 2^48, got %g", axis->up);
    axis->to = (int64_t)size;
    if (axis->is_symbolic) axis->new_length = scaled_length(axis->length, axis->up);
  }
}

static void apply_sizes(otc_builder *b, resized_axis *axes, otc_ints chosen, otc_ints sizes) {
  enum { STRETCH, NOT_LARGER, NOT_SMALLER };
  int policy = otc_attr_choice(b, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
  otc_expect_count(b, "sizes", sizes.count, chosen.count);
  resized_axis common = {0};
  for (int i = 0; i < chosen.count; i++) {
    resized_axis *axis = &axes[chosen.at[i]];
    otc_size size = sizes.at[i];
    if (axis->is_symbolic || otc_is_symbolic(size)) {
      if (policy != STRETCH) otc_pin_sizes(b);
      axis->is_symbolic = true;
      axis->up = 0;
      axis->new_length = otc_expect_size(b, "sizes", size, 0, axis->length ? OTC_MAX_EXTENT : 0);
      continue;
    }
    axis->to = otc_expect_range(b, "sizes", size, 0, axis->from ? OTC_MAX_EXTENT : 0);
    if (!axis->from) continue;
    axis->up = (double)axis->to;
    axis->down = (double)axis->from;
    if (!common.from || (axis->up / axis->down < common.up / common.down) == (policy == NOT_LARGER))
      common = *axis;
  }
  for (int i = 0; policy != STRETCH && common.from && i < chosen.count; i++) {
    resized_axis *axis = &axes[chosen.at[i]];
    axis->up = common.up;
    axis->down = common.down;
    axis->to = (int64_t)fmin(floor((double)axis->from * axis->up / axis->down + 0.5), 2.0 * OTC_MAX_EXTENT);
  }
}

static void apply_region(otc_builder *b, resized_axis *axes, otc_ints chosen) {
  otc_expr given = otc_optional_input(b, 1);
  if (!given) return;
  int rank = otc_input(b, 0)->shape.rank;
  if (chosen.count < rank && otc_count(given) == 2 * rank) chosen = otc_axis_list(b, (otc_ints){0}, rank);
  const double *region = known_reals(b, "roi", given, 2 * chosen.count);
  for (int i = 0; i < chosen.count; i++) {
    axes[chosen.at[i]].start = region[i];
    axes[chosen.at[i]].end = region[chosen.count + i];
  }
}

static filter read_filter(otc_builder *b) { return otc_attr_choice(b, "mode", "nearest linear cubic"); }

/* To ONNX Runtime, an empty name means the rounding of opset 10. */
static rounding read_rounding(otc_builder *b) {
  const otc_attr *given = otc_find_attr(b, "nearest_mode", OTC_ATTR_STRING);
  if (given && !*given->strings[0]) return CEIL_IF_SHRINKING;
  return otc_attr_choice(b, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
}

static method method_of_node(otc_builder *b) {
  if (otc_opset(b) < 11)
    return (method){read_filter(b), ASYMMETRIC, CEIL_IF_SHRINKING, .cubic_a = USUAL_CUBIC_A};
  return (method){
      .filter = read_filter(b),
      .transform =
          otc_attr_choice(b, "coordinate_transformation_mode",
                          "half_pixel pytorch_half_pixel align_corners asymmetric tf_crop_and_resize "
                          "half_pixel_symmetric tf_half_pixel_for_nn"),
      .rounding = read_filter(b) == NEAREST ? read_rounding(b) : FLOOR,
      .antialias = otc_attr_nonzero(b, "antialias"),
      .exclude_outside = otc_attr_nonzero(b, "exclude_outside"),
      .cubic_a = otc_attr_float(b, "cubic_coeff_a", USUAL_CUBIC_A),
  };
}

static otc_expr resize(otc_builder *b) {
  method how = method_of_node(b);
  if (how.transform == CROP) otc_require_exact_inputs(b);
  resized_axis *axes = unchanged_axes(b);
  otc_ints given = otc_attr_ints(b, "axes");
  otc_ints chosen = otc_axis_list(b, given.count ? given : (otc_ints){0}, otc_input(b, 0)->shape.rank);
  otc_ints sizes = otc_input_sizes(b, 3, "sizes");
  otc_expr scales = otc_optional_input(b, 2);
  bool scaled = scales && otc_count(scales);
  if (scaled == (sizes.count > 0))
    otc_refuse(b, "expected 'scales' or 'sizes', got %s", scaled ? "both" : "neither");
  if (scaled)
    apply_scales(b, axes, chosen, scales);
  else
    apply_sizes(b, axes, chosen, sizes);
  if (how.transform == CROP) apply_region(b, axes, chosen);
  return resize_all(b, &how, axes);
}

/* Also Resize of opset 10. */
static otc_expr upsample(otc_builder *b) {
  method how = method_of_node(b);
  const otc_attr *attr = otc_opset(b) < 9 ? otc_required_attr(b, "scales", OTC_ATTR_FLOATS) : NULL;
  otc_expr scales = attr ? otc_constant(b, OTC_F32, OTC_SHAPE(attr->count), attr->floats) : otc_input(b, 1);
  resized_axis *axes = unchanged_axes(b);
  apply_scales(b, axes, otc_axis_list(b, (otc_ints){0}, otc_input(b, 0)->shape.rank), scales);
  return resize_all(b, &how, axes);
}

#define METHOD                                                                                               \
  "mode coordinate_transformation_mode nearest_mode cubic_coeff_a exclude_outside extrapolation_value"

const otc_op otc_resize_ops[] = {
    {"Resize", 10, upsample, "mode", 2, 2},
    {"Resize", 11, resize, METHOD, 1, 4},
    {"Resize", 18, resize, METHOD " antialias axes keep_aspect_ratio_policy", 1, 4},
    {"Upsample", 7, upsample, "mode scales", 1, 1},
    {"Upsample", 9, upsample, "mode", 2, 2},
    {"Upsample", 10},
    {0},
};
