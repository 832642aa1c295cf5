/* Chooses the form of each conv that a library would run slowly, or has refused. */
#include "fusion/contractions.h"
#include "graph/ir/layouts.h"

enum {
  FEWEST_FILTERS = 8,       /* of a conv that becomes a matmul */
  MOST_UNROLLED_TERMS = 32, /* of a sum that a window kernel keeps in registers */
  MANY_WEIGHTS = 1 << 14,
};

static int64_t taps_of(otc_expr conv) {
  otc_expr weights = conv->operands[1];
  return otc_count(weights) / (weights->shape.dims[0] * weights->shape.dims[1]);
}

static bool is_one_dimensional(otc_expr conv) {
  int axes = 0;
  for (int axis = 2; axis < conv->shape.rank; axis++) axes += conv->operands[0]->shape.dims[axis] != 1;
  return axes <= 1;
}

static bool has_stride_over_many_channels(otc_expr conv) {
  enum { FEWEST_CHANNELS = 16 };
  return conv->conv->strides[conv->shape.rank - 3] > 1 && conv->operands[1]->shape.dims[1] >= FEWEST_CHANNELS;
}

/* oneDNN passes over a volume once for each tap in depth and every few filters. */
static bool is_volume_of_many_channels(otc_expr conv) {
  enum { FEWEST_CHANNELS = 64 };
  return conv->shape.rank > 4 && !is_one_dimensional(conv) &&
         conv->operands[1]->shape.dims[1] >= FEWEST_CHANNELS;
}

/* oneDNN's convs reach less of the peak than register tiles do there, and where they have many weights, and
 * one tap, one channel or a stride. */
static bool is_better_as_matmul(const otc_fusion *fusion, otc_expr conv) {
  otc_expr weights = conv->operands[1];
  if (!otc_can_be_tiled(fusion, conv) || conv->conv->groups > 1 || !otc_is_weight(weights)) return false;
  return is_volume_of_many_channels(conv) ||
         (otc_count(weights) >= MANY_WEIGHTS &&
          (taps_of(conv) == 1 || weights->shape.dims[1] == 1 || has_stride_over_many_channels(conv)));
}

static bool is_wide(otc_expr conv) {
  enum { SHORTEST_ROW = 24 };
  return otc_size_typical(conv->shape.dims[conv->shape.rank - 1]) >= SHORTEST_ROW;
}

static bool has_long_rows(otc_expr conv) { return !otc_is_channels_last(conv->operands[0]) && is_wide(conv); }

/* Whether a conv is all of a CNN, so that a library would need a transpose on either side. */
static bool stands_alone(otc_expr conv, const bool *feeds_conv) {
  return !feeds_conv[conv->id] && has_long_rows(conv);
}

/* A library's lanes run along the filters, so most would be idle. With its channels last, a conv of one tap
 * is an ordinary matmul. */
static bool leaves_lanes_idle(otc_expr conv, int64_t most_filters) {
  return conv->shape.dims[1] <= most_filters && conv->conv->strides[conv->shape.rank - 3] == 1 &&
         (!otc_is_channels_last(conv->operands[0]) || (taps_of(conv) > 1 && conv->conv->groups == 1));
}

/* A sum along rows takes a pass for each filter. */
static bool has_few_filters(otc_expr conv) {
  enum { MOST_FILTERS = 4, ROW_PER_FILTER = 32 };
  return leaves_lanes_idle(conv, MOST_FILTERS) &&
         otc_size_typical(conv->shape.dims[conv->shape.rank - 1]) >= ROW_PER_FILTER * conv->shape.dims[1];
}

static bool is_sum_of_matmuls(otc_expr conv) {
  for (int axis = 0; axis < conv->shape.rank - 2; axis++)
    if (conv->conv->strides[axis] != 1) return false;
  return conv->conv->groups == 1 && otc_is_weight(conv->operands[1]) &&
         otc_compute_type(conv->dtype) == OTC_F32;
}

/* In an image under two dilations high and wide, fewer products read the input than the 4/9 that Winograd's
 * tiles take. Symbolic sizes make this a guard, so it is asked only of large dilations. */
static bool reads_mostly_padding(otc_expr conv) {
  enum { TAPS = 9, LEAST_DILATION = 8 };
  const otc_conv_geometry *g = conv->conv;
  const otc_size *sizes = conv->operands[0]->shape.dims + 2;
  if (conv->shape.rank != 4 || !is_sum_of_matmuls(conv) || otc_count(conv->operands[1]) < MANY_WEIGHTS ||
      taps_of(conv) != TAPS)
    return false;
  for (int axis = 0; axis < 2; axis++)
    if (g->dilations[axis] < LEAST_DILATION || !otc_are_numbers(g->pad_before[axis], g->pad_after[axis]))
      return false;
  return otc_size_below(sizes[0], 2 * g->dilations[0]) && otc_size_below(sizes[1], 2 * g->dilations[1]);
}

/* Shifted planes take one pass, but must be stored. The fewer lanes a library wastes, the less that pays. */
static bool has_few_planes(otc_expr conv, const bool *feeds_conv) {
  enum { LANES = 16, MOST_TAPS = 64, FEWEST_PIXELS = 256 };
  otc_expr x = conv->operands[0], weights = conv->operands[1];
  if (!leaves_lanes_idle(conv, LANES - 1) || !is_sum_of_matmuls(conv)) return false;
  int64_t filters = conv->shape.dims[1], channels = weights->shape.dims[1], taps = taps_of(conv);
  /* The next conv would need a transpose. */
  if (taps == 1 && feeds_conv[conv->id] && !has_few_filters(conv)) return false;
  return (filters > 1 || otc_is_channels_last(x)) && taps <= MOST_TAPS &&
         taps * filters * otc_max_i64(filters, LANES / 2) <= LANES * channels &&
         otc_typical_count(conv) >= otc_size_typical(x->shape.dims[0]) * filters * FEWEST_PIXELS;
}

/* oneDNN has no kernel for a channel multiplier, nor for the long or uneven padding of sequence models. */
static otc_fallback depthwise_form(otc_expr conv, const bool *feeds_conv) {
  if (conv->shape.dims[1] != conv->conv->groups) return OTC_ALONG_ROWS;
  if (is_one_dimensional(conv))
    return otc_is_channels_last(conv->operands[0]) ? OTC_AS_REDUCTION : OTC_ALONG_ROWS;
  return stands_alone(conv, feeds_conv) && taps_of(conv) <= MOST_UNROLLED_TERMS ? OTC_ALONG_ROWS
                                                                                : OTC_AS_IT_IS;
}

/* With so few terms or filters, transposing the result or the input takes longer than the sums. */
static bool is_thin(otc_expr conv) {
  otc_expr weights = conv->operands[1];
  int64_t filters = weights->shape.dims[0], terms = otc_count(weights) / filters;
  return conv->conv->groups == 1 && terms <= MOST_UNROLLED_TERMS / (filters < FEWEST_FILTERS ? 1 : 2);
}

/* oneDNN reaches a third of the peak or less on the long grouped filters of speech models. */
static bool has_long_grouped_filters(otc_expr conv) {
  enum { MOST_GROUPS = 32, FEWEST_TAPS = 16, FEWEST_FILTERS_IN_GROUP = 16 };
  return conv->conv->groups > 1 && conv->conv->groups <= MOST_GROUPS && is_one_dimensional(conv) &&
         taps_of(conv) >= FEWEST_TAPS && conv->shape.dims[1] / conv->conv->groups >= FEWEST_FILTERS_IN_GROUP;
}

/* A library's lanes run along the channels of one group. */
static bool has_narrow_groups(otc_expr conv) {
  enum { MOST_CHANNELS = 4 };
  return conv->conv->groups > 1 && conv->operands[1]->shape.dims[1] <= MOST_CHANNELS &&
         conv->shape.dims[1] / conv->conv->groups <= MOST_CHANNELS && is_wide(conv);
}

/* oneDNN's direct kernels take no more padding than they have positions in registers, and its matmul over
 * patches takes 2 to 20 times as long. Groups of odd sizes get that anyway, and Winograd's tiles take any
 * padding. */
static bool has_wide_padding(otc_expr conv) {
  enum { MOST_DEPTHWISE = 4, MOST_OTHERWISE = 3, LANES = 8, WINOGRAD_TAPS = 9, WINOGRAD_CHANNELS = 48 };
  const otc_conv_geometry *g = conv->conv;
  int last = conv->shape.rank - 3;
  int64_t channels = conv->operands[1]->shape.dims[1], filters = conv->shape.dims[1] / g->groups;
  int64_t widest = otc_max_i64(otc_size_typical(g->pad_before[last]), otc_size_typical(g->pad_after[last]));
  if (widest <= MOST_OTHERWISE || is_one_dimensional(conv) || otc_compute_type(conv->dtype) != OTC_F32)
    return false;
  if (g->groups > 1)
    return channels == 1 ? widest > MOST_DEPTHWISE : channels % LANES == 0 && filters % LANES == 0;
  return taps_of(conv) != WINOGRAD_TAPS || conv->operands[1]->shape.dims[2] != 3 ||
         otc_min_i64(channels, filters) < WINOGRAD_CHANNELS;
}

/* The form in which a generated kernel beats the library, if there is one. */
static otc_fallback generated_form(const otc_fusion *fusion, otc_expr value, const bool *feeds_conv) {
  if (reads_mostly_padding(value)) return OTC_AS_CROPPED_TAPS;
  if (has_few_planes(value, feeds_conv)) return OTC_AS_SHIFTED_PLANES;
  if (has_few_filters(value)) return OTC_ALONG_ROWS;
  if (has_long_grouped_filters(value) && otc_can_be_tiled(fusion, value) && otc_is_weight(value->operands[1]))
    return OTC_AS_MATMUL;
  if (value->conv->groups > 1 && value->operands[1]->shape.dims[1] == 1)
    return depthwise_form(value, feeds_conv);
  if (has_narrow_groups(value) || (is_thin(value) && stands_alone(value, feeds_conv))) return OTC_ALONG_ROWS;
  return is_better_as_matmul(fusion, value) && value->shape.dims[1] >= FEWEST_FILTERS ? OTC_AS_MATMUL
                                                                                      : OTC_AS_IT_IS;
}

otc_fallback otc_preferred_form(const otc_fusion *fusion, otc_expr value, const bool *feeds_conv) {
  if (value->kind != OTC_CONV || fusion->target->gpu || fusion->graph->keep_nodes_apart) return OTC_AS_IT_IS;
  otc_fallback form = generated_form(fusion, value, feeds_conv);
  return !form && has_wide_padding(value) ? OTC_WITH_PADDED_INPUT : form;
}

otc_fallback otc_fallback_for(const otc_fusion *fusion, otc_expr value) {
  return value->kind == OTC_CONV && value->conv->groups == 1 && value->shape.dims[1] >= FEWEST_FILTERS &&
                 otc_can_be_tiled(fusion, value) && !fusion->graph->keep_nodes_apart
             ? OTC_AS_MATMUL
             : OTC_AS_REDUCTION;
}
