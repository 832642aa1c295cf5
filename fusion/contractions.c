/* Gives each contraction to a library or to a tiled kernel. */
#include "fusion/stages.h"
#include "fusion/tiles/tiles.h"
#include "graph/ir/layouts.h"

enum {
  FEWEST_FILTERS = 8,       /* of a conv that becomes a matmul */
  MOST_UNROLLED_TERMS = 32, /* of a sum that a window kernel keeps in registers */
};

otc_tile_limit otc_tile_limit_of(const otc_target *target, otc_expr value) {
  otc_tile_limit limit = OTC_TILES_FUSED;
  for (const otc_origin *origin = value->origin; origin; origin = origin->next)
    if (target->tile_limits[origin->node] > limit) limit = target->tile_limits[origin->node];
  return limit;
}

bool otc_generates(const otc_target *target, otc_expr matmul, const char *name, bool by_default) {
  otc_contraction_choices *choices = target->choices;
  otc_digest key = otc_digest_int(otc_digest_text(choices->place, name), matmul->dtype);
  for (int i = 0; i < 2; i++) {
    const otc_shape *shape = &matmul->operands[i]->shape;
    key = otc_digest_bytes(key, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
  }
  otc_contraction_choice *made = choices->made.at;
  while (made < OTC_END(choices->made) && !otc_digest_equal(made->key, key)) made++;
  if (made == OTC_END(choices->made)) {
    const bool *tuned = choices->tuned ? otc_table_get(choices->tuned, key) : NULL;
    OTC_PUSH(choices->arena, choices->made,
             {key, tuned ? *tuned : by_default, tuned != NULL,
              otc_arena_printf(choices->arena, "%s_%06x", name, (unsigned)(key.low & 0xffffff))});
    made = OTC_END(choices->made) - 1;
  }
  made->flops += 2.0 * (double)otc_typical_count(matmul) *
                 (double)otc_size_typical(otc_size_from_end(matmul->operands[0], 1));
  return made->is_generated;
}

/* What only goes into weights is computed with them, on the host. */
static bool *find_run_time_values(otc_fusion *fusion) {
  bool *needed = OTC_NEW(&fusion->arena, bool, fusion->graph->values.count);
  for (int id = fusion->graph->values.count - 1; id >= 0; id--) {
    const otc_uses *uses = &fusion->uses[id];
    needed[id] = uses->output;
    for (int i = 0; i < uses->users.count; i++) needed[id] = needed[id] || needed[uses->users.at[i]->id];
    needed[id] = needed[id] && !otc_is_weight(fusion->graph->values.at[id]);
  }
  return needed;
}

static bool can_be_tiled(const otc_fusion *fusion, otc_expr value) {
  return (otc_compute_type(value->dtype) == OTC_F32 || value->kind == OTC_PACKED_MATMUL) &&
         otc_tile_limit_of(fusion->target, value) != OTC_TILES_NONE;
}

/* oneDNN takes about half a microsecond to start on each matrix. */
static bool is_batch_of_small_matrices(otc_product_shape shape) {
  enum { FEWEST_MATRICES = 16, MOST_PRODUCTS = 1 << 15 };
  double products = (double)otc_size_typical(shape.rows) * (double)otc_size_typical(shape.terms) *
                    (double)otc_size_typical(shape.columns);
  return shape.columns != 1 && otc_size_typical(shape.batch) >= FEWEST_MATRICES && products <= MOST_PRODUCTS;
}

/* As when a few filters mix an image's channels. oneDNN would first copy the image into panels. */
static bool mixes_long_rows(otc_expr matmul, otc_product_shape shape) {
  enum { FEWEST_COLUMNS = 1024 };
  return otc_is_weight(matmul->operands[0]) && otc_are_few_rows(shape.rows) &&
         otc_size_typical(shape.columns) >= FEWEST_COLUMNS;
}

/* On a GPU, only what needs no tensor cores is known to beat the library. Narrow results would leave most of
 * a processor's lanes idle. */
static bool prefers_tiles(const otc_fusion *fusion, otc_expr matmul) {
  enum { FEWEST_COLUMNS = 8 };
  otc_product_shape shape = otc_product_shape_of(matmul);
  if (fusion->graph->keep_nodes_apart || !can_be_tiled(fusion, matmul)) return false;
  if (!fusion->target->gpu && (is_batch_of_small_matrices(shape) || mixes_long_rows(matmul, shape)))
    return otc_generates(fusion->target, matmul, "matmul", true);
  bool by_default = (otc_has_weights(matmul) || otc_dequantises(matmul)) && shape.columns >= FEWEST_COLUMNS &&
                    (!fusion->target->gpu || otc_are_few_rows(shape.rows));
  return otc_generates(fusion->target, matmul, "matmul", by_default);
}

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

/* oneDNN's convs reach less of the peak than register tiles do where they have many weights, and one tap, one
 * channel or a stride. */
static bool is_better_as_matmul(const otc_fusion *fusion, otc_expr conv) {
  enum { FEWEST_WEIGHTS = 1 << 14 };
  otc_expr weights = conv->operands[1];
  return can_be_tiled(fusion, conv) && conv->conv->groups == 1 && otc_is_weight(weights) &&
         otc_count(weights) >= FEWEST_WEIGHTS &&
         (taps_of(conv) == 1 || weights->shape.dims[1] == 1 || has_stride_over_many_channels(conv));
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

/* A library's lanes run along the filters, so most would be idle. A kernel takes a pass for each filter. */
static bool has_few_filters(otc_expr conv) {
  enum { MOST_FILTERS = 4, ROW_PER_FILTER = 32 };
  int last = conv->shape.rank - 1;
  int64_t filters = conv->shape.dims[1];
  return filters <= MOST_FILTERS && otc_size_typical(conv->shape.dims[last]) >= ROW_PER_FILTER * filters &&
         conv->conv->strides[last - 2] == 1 && has_long_rows(conv);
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

/* The form in which a generated kernel beats the library, if there is one. */
static otc_fallback preferred_form(const otc_fusion *fusion, otc_expr value, const bool *feeds_conv) {
  if (value->kind != OTC_CONV || fusion->target->gpu || fusion->graph->keep_nodes_apart) return OTC_AS_IT_IS;
  if (has_few_filters(value)) return OTC_ALONG_ROWS;
  if (has_long_grouped_filters(value) && can_be_tiled(fusion, value) && otc_is_weight(value->operands[1]))
    return OTC_AS_MATMUL;
  if (value->conv->groups > 1 && value->operands[1]->shape.dims[1] == 1)
    return depthwise_form(value, feeds_conv);
  if (has_narrow_groups(value) || (is_thin(value) && stands_alone(value, feeds_conv))) return OTC_ALONG_ROWS;
  return is_better_as_matmul(fusion, value) && value->shape.dims[1] >= FEWEST_FILTERS ? OTC_AS_MATMUL
                                                                                      : OTC_AS_IT_IS;
}

/* By id: whether a conv, a matmul or a sampler depends on the value, and so wants its channels last. */
static bool *find_contraction_inputs(otc_fusion *fusion) {
  bool *feeds = OTC_NEW(&fusion->arena, bool, fusion->graph->values.count);
  for (int id = fusion->graph->values.count - 1; id >= 0; id--)
    for (int i = 0; i < fusion->uses[id].users.count; i++) {
      otc_expr user = fusion->uses[id].users.at[i];
      feeds[id] = feeds[id] || feeds[user->id] || otc_is_contraction(user) || user->kind == OTC_GATHER;
    }
  return feeds;
}

static otc_status match(otc_claims *claims, otc_expr value) {
  otc_fusion *fusion = claims->fusion;
  if (value->kind == OTC_PACKED_MATMUL) {
    if (can_be_tiled(fusion, value)) otc_add_tiled_product(claims, value);
    return OTC_OK;
  }
  bool is_tiled =
      value->kind == OTC_SOFTMAX_MATMUL || (value->kind == OTC_MATMUL && prefers_tiles(fusion, value));
  if (!is_tiled) OTC_TRY(otc_match_call(fusion, value, claims->taken));
  if (is_tiled || (!claims->taken[value->id] && value->kind == OTC_MATMUL && can_be_tiled(fusion, value)))
    otc_add_tiled_product(claims, value);
  return OTC_OK;
}

static otc_fallback fallback_for(const otc_fusion *fusion, otc_expr value) {
  return value->kind == OTC_CONV && value->conv->groups == 1 && value->shape.dims[1] >= FEWEST_FILTERS &&
                 can_be_tiled(fusion, value) && !fusion->graph->keep_nodes_apart
             ? OTC_AS_MATMUL
             : OTC_AS_REDUCTION;
}

otc_status otc_match_contractions(otc_fusion *fusion, otc_fallback **refused) {
  int count = fusion->graph->values.count;
  const otc_expr *values = fusion->graph->values.at;
  const bool *needed = find_run_time_values(fusion), *feeds_conv = find_contraction_inputs(fusion);
  otc_claims claims = {fusion, OTC_NEW(&fusion->arena, bool, count), OTC_NEW(&fusion->arena, int, count)};
  otc_fallback *marks = OTC_NEW(&fusion->arena, otc_fallback, count);
  *refused = NULL;
  for (int id = 0; id < count; id++) {
    if (!needed[id]) continue;
    claims.latest[id] = otc_is_contraction(values[id]) || otc_is_line_primitive(values[id]) ? id : 0;
    for (int i = 0; i < values[id]->operand_count; i++)
      claims.latest[id] = (int)otc_max_i64(claims.latest[id], claims.latest[values[id]->operands[i]->id]);
    if (values[id]->kind == OTC_SOFTMAX_MATMUL)
      claims.taken[otc_scores_of(values[id]->operands[0], fusion->uses)->id] = true;
  }
  for (int id = 0; id < count; id++)
    if (needed[id] && otc_mark_stencil_convs(&claims, values[id], marks)) *refused = marks;
  if (*refused) return OTC_OK;
  for (int id = 0; id < count; id++) {
    if (!needed[id] || !otc_is_contraction(values[id]) || claims.taken[id]) continue;
    otc_fallback preferred = preferred_form(fusion, values[id], feeds_conv);
    if (!preferred) OTC_TRY(match(&claims, values[id]));
    if (claims.taken[id]) continue;
    marks[id] = preferred ? preferred : fallback_for(fusion, values[id]);
    *refused = marks;
  }
  for (int id = 0; id < count; id++)
    if (needed[id]) otc_add_stencils(&claims, values[id]);
  for (int id = 0; id < count; id++)
    if (needed[id] && otc_is_line_primitive(values[id])) otc_add_line_step(&claims, values[id]);
  return OTC_OK;
}
