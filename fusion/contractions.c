/* Gives each contraction to a library or to a tiled kernel. */
#include "fusion/contractions.h"

#include "fusion/tiles/tiles.h"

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

bool otc_can_be_tiled(const otc_fusion *fusion, otc_expr value) {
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
  if (fusion->graph->keep_nodes_apart || !otc_can_be_tiled(fusion, matmul)) return false;
  if (!fusion->target->gpu && (is_batch_of_small_matrices(shape) || mixes_long_rows(matmul, shape)))
    return otc_generates(fusion->target, matmul, "matmul", true);
  bool by_default = (otc_has_weights(matmul) || otc_dequantises(matmul)) && shape.columns >= FEWEST_COLUMNS &&
                    (!fusion->target->gpu || otc_are_few_rows(shape.rows));
  return otc_generates(fusion->target, matmul, "matmul", by_default);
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
    if (otc_can_be_tiled(fusion, value)) otc_add_tiled_product(claims, value);
    return OTC_OK;
  }
  bool is_tiled =
      value->kind == OTC_SOFTMAX_MATMUL || (value->kind == OTC_MATMUL && prefers_tiles(fusion, value));
  if (!is_tiled) OTC_TRY(otc_match_call(fusion, value, claims->taken));
  if (is_tiled || (!claims->taken[value->id] && value->kind == OTC_MATMUL && otc_can_be_tiled(fusion, value)))
    otc_add_tiled_product(claims, value);
  return OTC_OK;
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
    otc_fallback preferred = otc_preferred_form(fusion, values[id], feeds_conv);
    if (!preferred) OTC_TRY(match(&claims, values[id]));
    if (claims.taken[id]) continue;
    marks[id] = preferred ? preferred : otc_fallback_for(fusion, values[id]);
    *refused = marks;
  }
  for (int id = 0; id < count; id++)
    if (needed[id]) otc_add_stencils(&claims, values[id]);
  for (int id = 0; id < count; id++)
    if (needed[id] && otc_is_line_primitive(values[id])) otc_add_line_step(&claims, values[id]);
  return OTC_OK;
}
