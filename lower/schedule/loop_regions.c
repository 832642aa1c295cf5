/* Peels the borders off a kernel's loops.
 *
 * A window of 3 with a padding of 1, over rows i in [0, 56), has the guards i >= 1 and i < 55. They cut
 * the index at 0, 1, 55 and 56. The longest stretch, [1, 55), is the interior, where both always hold and
 * so are not tested. On the CPU, rows 0 and 55 become regions too. If several indices have cuts, all that
 * lies outside the interior is one region, which keeps its guards. */
#include "lower/schedule/loop_regions.h"

#include "lower/mapping/survey.h"
#include <string.h>

enum { MAX_LANE_CUTS = 4, MAX_GUARDS = 16, WARP = 32 };

typedef struct {
  otc_polyhedral_model *model;
  const otc_mapping *m;
  otc_arena *arena;
  otc_regions regions;
} peeler;

typedef otc_cuts cuts;

static otc_verdict verdict_at(const peeler *p, otc_box box, int index, int64_t value,
                              const otc_tc_expr *comparison) {
  box.begin[index] = value;
  box.end[index] = value + 1;
  return otc_decide(p->model, &box, comparison);
}

static void add_cut(cuts *c, int64_t value) {
  int at = 0;
  while (c->at[at] < value) at++;
  if (c->at[at] == value || c->count == OTC_COUNT(c->at)) return;
  memmove(&c->at[at + 1], &c->at[at], (size_t)(c->count++ - at) * sizeof value);
  c->at[at] = value;
}

/* For a guard that changes more than once along the index, they are useless cuts, not wrong ones. */
static cuts find_cuts(const peeler *p, const otc_box *box, int index) {
  int64_t extent = p->m->extents[index], begin, end;
  cuts c = {2, {0, extent}};
  otc_box along = *box;
  along.begin[index] = 0;
  along.end[index] = extent;
  for (int i = 0; i < p->regions.comparisons.count; i++) {
    const otc_tc_expr *comparison = p->regions.comparisons.at[i];
    if (verdict_at(p, along, index, 0, comparison) == verdict_at(p, along, index, extent - 1, comparison))
      continue;
    for (int outcome = 0; outcome < 2; outcome++) {
      if (!otc_find_outcome(p->model, &along, comparison, outcome, index, &begin, &end)) continue;
      add_cut(&c, begin);
      add_cut(&c, end);
    }
  }
  return c;
}

int64_t otc_iterations_below(const otc_mapping *mapping, otc_axis_name axis, int position) {
  const otc_axis *a = &mapping->axes[axis];
  int64_t below = 1;
  for (int k = position + 1; k < a->count; k++) below *= mapping->extents[a->indices[k]];
  return axis == OTC_X ? below / otc_vector_width(mapping) : below;
}

/* Whether the index at a position of an axis, or one inside it, has a dynamic extent. */
static bool is_dynamic_from(const otc_mapping *m, otc_axis_name axis, int position) {
  for (int k = position; k < m->axes[axis].count; k++)
    if (otc_is_dynamic(m, m->axes[axis].indices[k])) return true;
  return false;
}

/* Narrows the interior to the longest stretch of each index. Gives how many have several, and notes the last.
 * A warp that straddles a border runs both sides, so a GPU peels only the indices that a warp mostly shares.
 */
static int find_interior(peeler *p, int *cut_index, cuts *its_cuts) {
  const otc_mapping *m = p->m;
  otc_axis_name axis = otc_region_axis(m);
  otc_box *interior = &p->regions.interior;
  int count = 0;
  for (int k = 0; k < m->axes[axis].count; k++) {
    if (is_dynamic_from(m, axis, k) || (axis == OTC_X && otc_iterations_below(m, axis, k) < WARP)) continue;
    int index = m->axes[axis].indices[k], longest = 0;
    cuts c = find_cuts(p, interior, index);
    if (c.count == 2) continue;
    for (int i = 1; i + 1 < c.count; i++)
      if (c.at[i + 1] - c.at[i] > c.at[longest + 1] - c.at[longest]) longest = i;
    interior->begin[index] = c.at[longest];
    interior->end[index] = c.at[longest + 1];
    count++;
    *cut_index = index;
    *its_cuts = c;
  }
  return count;
}

static void add_dynamic_spans(peeler *p, otc_region region) {
  bool in_strips = !otc_is_for_gpu(p->m) && p->m->family == OTC_ROW;
  for (region.span = in_strips ? OTC_WHOLE_STRIPS : OTC_DYNAMIC_SPAN;
       region.span <= (in_strips ? OTC_SHORT_ROW : OTC_DYNAMIC_SPAN); region.span++)
    OTC_PUSH(p->arena, p->regions.all, region);
}

static void add_segments(peeler *p, otc_region region) {
  region.cuts_lanes = !otc_is_for_gpu(p->m) && !p->m->unpeeled && !p->m->axes[OTC_X].dynamic;
  if (p->m->axes[OTC_X].dynamic)
    add_dynamic_spans(p, region);
  else
    OTC_PUSH(p->arena, p->regions.all, region);
}

otc_cuts otc_lane_cuts(otc_polyhedral_model *model, const otc_mapping *mapping, const otc_regions *regions,
                       const otc_box *box) {
  cuts c = find_cuts(&(peeler){model, mapping, .regions = *regions}, box, otc_lane_index(mapping));
  return c.count > 2 + MAX_LANE_CUTS ? (cuts){0} : c;
}

static void find_comparisons(peeler *p) {
  const otc_tc_expr **used = otc_used_expressions(p->model->tc, p->arena);
  for (int serial = 0; serial < p->model->tc->expr_count; serial++) {
    const otc_tc_expr *expr = used[serial];
    if (expr && expr->kind == OTC_TC_CALL && expr->dtype == OTC_BOOL && expr->args[0]->dtype == OTC_INDEX)
      OTC_PUSH(p->arena, p->regions.comparisons, expr);
  }
  if (p->regions.comparisons.count > MAX_GUARDS) p->regions.comparisons.count = 0;
}

otc_regions otc_find_regions(otc_polyhedral_model *model, const otc_mapping *mapping, otc_arena *arena) {
  peeler p = {model, mapping, arena};
  const otc_axis *x = &mapping->axes[OTC_X];
  otc_region whole = {.span = x->dynamic ? OTC_DYNAMIC_SPAN : OTC_FIXED_SPAN};
  for (int axis = 0; axis < OTC_AXES; axis++)
    whole.end[axis] = mapping->axes[axis].dynamic ? 0 : mapping->axes[axis].iterations;
  for (int k = 0; k < mapping->index_count; k++)
    whole.box.end[k] = otc_is_dynamic(mapping, k) ? INT64_MAX : mapping->extents[k];
  OTC_PUSH(arena, p.regions.all, whole);
  p.regions.interior = whole.box;
  if (!mapping->unpeeled && (!otc_is_for_gpu(mapping) || mapping->family == OTC_WINDOW ||
                             (mapping->family == OTC_ROW && mapping->axes[OTC_X].threads >= WARP)))
    find_comparisons(&p);
  int index = 0;
  cuts c = {0};
  int cut_indices = find_interior(&p, &index, &c);
  otc_region inside = whole;
  inside.box = p.regions.interior;
  /* A CPU cannot vectorise guarded reads with a stride, so a window's borders are boxes too if they are few.
   */
  if (!otc_is_for_gpu(mapping) && mapping->family == OTC_WINDOW && cut_indices == 1 && c.count <= 4) {
    for (int i = 0; i + 1 < c.count; i++) {
      inside.box.begin[index] = c.at[i];
      inside.box.end[index] = c.at[i + 1];
      add_segments(&p, inside);
    }
    return p.regions;
  }
  add_segments(&p, inside);
  whole.is_border = true;
  whole.cuts_lanes = mapping->family == OTC_COLUMN && OTC_END(p.regions.all)[-1].cuts_lanes;
  if (cut_indices) OTC_PUSH(arena, p.regions.all, whole);
  return p.regions;
}
