/* Finds stencils that follow each other, such as the two passes of a blur, or a depthwise conv and a pool.
 *
 * A stencil reads its source at several offsets, through a window or through slices that overlap. If one's
 * result is only the source of the next, a tile of it can be computed, with its halo, where it is needed. */
#include "fusion/tiles/region.h"
#include "fusion/tiles/tiles.h"
#include "graph/ir/layouts.h"

enum { MAX_TAPS = 128, MAX_STENCILS = 3 };

static bool is_depthwise_conv(otc_expr value) {
  if (value->kind != OTC_CONV) return false;
  const otc_shape *weights = &value->operands[1]->shape;
  int64_t taps = otc_shape_count(weights) / weights->dims[0];
  return weights->dims[0] == value->conv->groups && weights->dims[1] == 1 && taps > 1 && taps <= MAX_TAPS;
}

static bool is_window(otc_expr value) {
  otc_axes moved = 0;
  for (int k = 0; value->kind == OTC_VIEW && k < value->shape.rank; k++) {
    if (!value->view->step[k]) continue;
    if (moved >> value->view->axis[k] & 1)
      return otc_typical_count(value) <= MAX_TAPS * otc_typical_count(value->operands[0]);
    moved |= 1U << value->view->axis[k];
  }
  return false;
}

static bool is_most_of_its_operand(otc_expr value) {
  int64_t count = otc_typical_count(value),
          whole = value->operand_count ? otc_typical_count(value->operands[0]) : 0;
  return value->kind == OTC_VIEW && count < whole && 2 * count > whole;
}

static bool reads_as_stencil(otc_expr user, otc_expr source) {
  return user->operands[0] == source &&
         (is_depthwise_conv(user) || is_window(user) || is_most_of_its_operand(user));
}

static bool is_source(const otc_uses *uses, otc_expr value) {
  int reads = 0;
  for (int i = 0; i < uses[value->id].users.count; i++) {
    otc_expr user = uses[value->id].users.at[i];
    if (reads_as_stencil(user, value)) reads += is_most_of_its_operand(user) && !is_window(user) ? 1 : 2;
  }
  return reads >= 2 && !value->constant;
}

/* Without a source's other users. */
typedef struct {
  otc_value_region region;
  int sources[MAX_STENCILS], source_count; /* positions in the region */
} chain;

static bool continues(const chain *c, otc_expr value) {
  otc_expr source = c->region.values[c->sources[c->source_count - 1]];
  if (reads_as_stencil(value, source)) return true;
  int inside = 0;
  for (int i = 0; i < value->operand_count; i++)
    inside += otc_position_in(&c->region, value->operands[i]) > 0;
  if (!inside) return false;
  if (value->kind == OTC_REDUCE) {
    int64_t terms = 1;
    for (int axis = 0; axis < value->shape.rank; axis++)
      if (value->axes >> axis & 1)
        terms *= otc_min_i64(value->operands[0]->shape.dims[axis], MAX_TAPS + 1),
            terms = otc_min_i64(terms, MAX_TAPS + 1);
    return terms <= MAX_TAPS;
  }
  return value->kind == OTC_MAP || value->kind == OTC_CAST || value->kind == OTC_PAD ||
         (otc_is_view(value) && otc_count(value) == otc_count(value->operands[0]) && !is_window(value));
}

/* Whether the last value is all that remains of the stencils so far, with their windows summed up. */
static bool is_complete(const chain *c) {
  const otc_value_region *region = &c->region;
  otc_expr last = region->values[region->count - 1];
  return otc_live_count(region) - (region->outside_uses[0] > 0) == 1 && !otc_is_view(last) &&
         last->kind != OTC_PAD && last->shape.rank > 0 &&
         otc_typical_count(last) <= otc_typical_count(region->values[c->sources[c->source_count - 1]]) +
                                        (last->kind == OTC_CONV ? OTC_MAX_ELEMENTS : 0);
}

/* With padding along a symbolic axis, a footprint has so many cases that isl takes minutes over it. */
static bool pads_symbolic_axis(otc_expr value) {
  bool is_symbolic = false;
  for (int axis = 1; axis < value->shape.rank; axis++)
    is_symbolic |= otc_is_symbolic(value->shape.dims[axis]);
  return is_symbolic && (value->kind == OTC_PAD || value->kind == OTC_CONV);
}

/* False unless it has at least two stencils, or one over integers: those are quantised, and so widened only
 * once. */
static bool find_chain(const otc_claims *claims, otc_expr source, chain *best) {
  const otc_fusion *fusion = claims->fusion;
  if (fusion->graph->keep_nodes_apart || fusion->inlined[source->id] || !is_source(fusion->uses, source))
    return false;
  chain c = {.source_count = 1};
  otc_start_region(&c.region, fusion->uses, source);
  best->source_count = 0;
  bool has_ended = false; /* the latest stencil */
  for (otc_expr next; (next = otc_next_user(&c.region));) {
    if (claims->taken[next->id] || !continues(&c, next) || otc_tile_limit_of(fusion->target, next)) continue;
    if (otc_is_materialised(next) && fusion->stored[next->id]) continue;
    if ((has_ended && next->kind == OTC_REDUCE) || pads_symbolic_axis(next)) continue;
    otc_admit(&c.region, next);
    if (is_complete(&c)) *best = c, has_ended = true;
    bool is_alone = otc_live_count(&c.region) - (c.region.outside_uses[0] > 0) == 1;
    if (!has_ended || !is_alone || c.source_count == MAX_STENCILS || !is_source(fusion->uses, next)) continue;
    c.sources[c.source_count++] = c.region.count - 1;
    has_ended = false;
  }
  return best->source_count > (source->dtype != OTC_I32);
}

bool otc_mark_stencil_convs(otc_claims *claims, otc_expr source, otc_fallback *marks) {
  chain c;
  bool has_convs = false;
  for (int i = find_chain(claims, source, &c) ? 1 : OTC_MAX_REGION; i < OTC_MAX_REGION && i < c.region.count;
       i++) {
    if (c.region.values[i]->kind != OTC_CONV) continue;
    marks[c.region.values[i]->id] = OTC_AS_REDUCTION;
    has_convs = true;
  }
  return has_convs;
}

void otc_add_stencils(otc_claims *claims, otc_expr source) {
  otc_fusion *fusion = claims->fusion;
  chain c;
  if (!find_chain(claims, source, &c)) return;
  otc_step *step = otc_new_tiled_step(fusion, NULL);
  otc_tiled_group *tiled = step->tiled;
  bool is_private =
      !c.region.outside_uses[0] && !otc_find_store(fusion, source) && source->kind != OTC_REDUCE;
  if (!is_private) OTC_PUSH(&fusion->arena, tiled->stages, otc_store_of(fusion, source));
  for (int i = 0; i < c.source_count; i++) otc_store_of(fusion, c.region.values[c.sources[i]]);
  otc_expr last = c.region.values[c.region.count - 1];
  for (int i = !is_private; i < c.region.count - 1; i++) {
    otc_expr value = c.region.values[i];
    claims->taken[value->id] = fusion->inlined[value->id] = true;
    OTC_PUSH(&fusion->arena, tiled->before, value);
  }
  claims->taken[last->id] = true;
  OTC_PUSH(&fusion->arena, tiled->results, otc_store_of(fusion, last));
}
