#include "lower/schedule/tree.h"

#include "lower/mapping/survey.h"
#include "lower/schedule/instances.h"
#include <isl/options.h>

/* Some statements of one role, in one region. */
typedef struct {
  otc_role role;
  int count;
  const int *statements;
  int region;
} batch;

static bool reduces(const otc_tree *t, int statement) {
  return t->tc->statements.at[statement].update != OTC_TC_ASSIGN;
}

static bool accumulates(const otc_tree *t, batch b) {
  for (int i = 0; i < b.count; i++)
    if (reduces(t, b.statements[i])) return true;
  return false;
}

static bool has_loop(const otc_tree *t, batch b, otc_axis_name axis) {
  otc_tree_statement first = {t->tc, t->m, &t->regions, b.role, b.statements[0], b.region};
  return t->m->axes[axis].count && otc_runs_along(&first, axis);
}

/* A CPU's window kernel has its loop along X around everything, so that the results stay in registers. */
static bool has_outer_lanes(const otc_tree *t) { return !otc_is_for_gpu(t->m) && t->m->family == OTC_WINDOW; }

/* ---- A GPU's loops ---- */

/* Threads take the points of each tile. A kept row stays in registers only if the tiles are unrolled. */
static void share_among_threads(otc_tree *t, otc_handle *loop) {
  const otc_axis *a = &t->m->axes[loop->axis];
  otc_split(t, loop, a->threads);
  int64_t iterations = otc_ceil_div(a->per_block ? a->per_block : a->iterations, a->threads);
  if (t->m->cells || t->m->family == OTC_WINDOW ||
      iterations <= otc_chosen(t->m->unroll, OTC_UNROLLED_ITERATIONS))
    otc_unroll(loop);
  else if (t->m->unroll > 1)
    otc_unroll(otc_split(t, loop, t->m->unroll));
}

/* ---- A CPU's loops ---- */

/* Prefetches and streaming stores go between the strips. */
static void cut_into_strips(otc_tree *t, otc_handle *loop, bool in_strips) {
  const otc_mapping *m = t->m;
  otc_span span = otc_region_in(t, loop)->span;
  if (span >= OTC_WHOLE_STRIPS) in_strips = span == OTC_WHOLE_STRIPS;
  if (!in_strips || otc_strip_length(m) == 1) return;
  otc_split(t, loop, otc_strip_length(m));
  if (m->family == OTC_ROW && m->unroll > 1) otc_unroll(otc_split(t, loop, m->unroll));
}

/* Compilers finish a loop with scalar code, which takes as long as many vectors. So a tail becomes a power of
 * two that ends where it did, and overlaps what came before. */
static otc_status vectorise_segment(otc_tree *t, otc_handle *loop, bool peels, bool in_strips) {
  enum { VECTOR = 16 };
  const otc_mapping *m = t->m;
  const otc_region *region = otc_region_in(t, loop);
  int64_t length = region->end[OTC_X] - region->begin[OTC_X];
  int64_t unit =
      m->family == OTC_ROW ? m->lanes : otc_min_i64(VECTOR, otc_power_of_two_above(length + 1) / 2);
  otc_handle *tail = NULL;
  if (peels && m->family != OTC_COLUMN && otc_blocks_along(m, OTC_X) == 1 && length > unit)
    OTC_TRY(otc_split_with_tail(t, loop, unit, NULL, &tail));
  cut_into_strips(t, loop, in_strips);
  if (!tail) return OTC_OK;
  otc_region *last = otc_region_in(t, tail);
  int64_t least = m->family == OTC_WINDOW && m->cpu.has_vectors ? otc_min_i64(unit, VECTOR / 2) : 1;
  last->begin[OTC_X] = last->end[OTC_X] - otc_max_i64(otc_power_of_two_above(length % unit), least);
  cut_into_strips(t, tail, in_strips);
  return OTC_OK;
}

static otc_status vectorise(otc_tree *t, otc_handle *loop, bool in_strips) {
  const otc_region *region = otc_region_in(t, loop);
  bool peels = region->cuts_lanes;
  otc_cuts cuts = peels ? otc_lane_cuts(&t->model, t->m, &t->regions, &region->box) : (otc_cuts){0};
  loop->simd = !t->m->cpu.scalar;
  for (int i = 1; i + 1 < cuts.count; i++) {
    otc_handle *head;
    OTC_TRY(otc_peel_head(t, loop, otc_lane_index(t->m), cuts.at[i] - cuts.at[i - 1], &head));
    OTC_TRY(vectorise_segment(t, head, peels, in_strips));
  }
  return vectorise_segment(t, loop, peels, in_strips);
}

/* A few rows in one pass along X load their shared terms once. */
static otc_status jam_rows(otc_tree *t, otc_handle *rows, otc_handle *lanes) {
  enum { ROWS = 2 };
  const otc_axis *p = &t->m->axes[OTC_P];
  if (p->dynamic || p->extent % ROWS || p->per_block % ROWS) return OTC_OK;
  otc_handle *few = otc_split(t, rows, ROWS);
  otc_unroll(few);
  return otc_reorder(t, few, lanes);
}

/* Several terms in one pass along X spare loading and storing the results in between. */
static otc_status unroll_and_jam(otc_tree *t, otc_handle *terms, otc_handle *rows, otc_handle *lanes) {
  otc_handle *few, *tail;
  OTC_TRY(otc_split_with_tail(t, terms, t->m->unroll, &few, &tail));
  otc_unroll(few);
  if (rows) OTC_TRY(otc_reorder(t, few, rows));
  OTC_TRY(otc_reorder(t, few, lanes));
  return rows ? jam_rows(t, rows, lanes) : OTC_OK;
}

/* ---- Passes ---- */

static bool is_batched(const otc_mapping *m) { return !otc_is_for_gpu(m) && m->cpu.batched; }

/* Each row of a batch takes a few terms while they are in the cache. */
static bool has_inner_rows(const otc_mapping *m) { return is_batched(m) && m->family == OTC_COLUMN; }

static otc_status add_nest(otc_tree *t, otc_handle *parent, batch b) {
  const otc_mapping *m = t->m;
  otc_handle *r = has_loop(t, b, OTC_R) ? otc_add_loop(t, parent, OTC_R) : NULL;
  if (r) parent = r;
  otc_handle *p = has_inner_rows(m) ? otc_add_loop(t, parent, OTC_P) : NULL;
  if (p) parent = p;
  otc_handle *x = has_loop(t, b, OTC_X) && !has_outer_lanes(t) ? otc_add_loop(t, parent, OTC_X) : NULL;
  for (int i = 0; i < b.count; i++)
    if (b.role == OTC_BODY || reduces(t, b.statements[i]))
      otc_add_statement(t, x ? x : parent, b.role, b.statements[i], b.region);
  if (otc_is_for_gpu(m)) {
    if (x) share_among_threads(t, x);
    if (r) share_among_threads(t, r);
    return OTC_OK;
  }
  if (r && m->family == OTC_WINDOW) otc_unroll(r);
  if (!x) return OTC_OK;
  if (r && m->family == OTC_COLUMN && m->unroll > 1) OTC_TRY(unroll_and_jam(t, r, p, x));
  bool moves_memory = (m->cpu.prefetches || m->cpu.streams) && b.role == OTC_BODY;
  bool in_strips = moves_memory || (m->family == OTC_ROW && accumulates(t, b));
  if (r && r->next) /* the terms that were left over */
    OTC_TRY(vectorise(t, otc_loops_along(t, r->next, OTC_X).at[0], in_strips));
  return vectorise(t, x, in_strips);
}

/* Given region 0, the statements that run at every point get a nest for each of the others. */
static otc_status add_pass(otc_tree *t, otc_handle *parent, batch body, int region_count) {
  bool shared = t->m->family == OTC_ROW || t->m->axes[OTC_R].threads > 1;
  bool peels = !body.region && otc_is_full(t->m, &t->tc->statements.at[body.statements[0]]);
  if (is_batched(t->m) && !has_inner_rows(t->m)) parent = otc_add_loop(t, parent, OTC_P);
  if (accumulates(t, body))
    OTC_TRY(add_nest(t, parent, (batch){OTC_INIT, body.count, body.statements, body.region}));
  if (!peels) OTC_TRY(add_nest(t, parent, body));
  for (int region = 1; peels && region < region_count; region++)
    OTC_TRY(add_nest(t, parent, (batch){OTC_BODY, body.count, body.statements, region}));
  if (!accumulates(t, body) || !shared) return OTC_OK;
  return add_nest(t, parent, (batch){OTC_COMBINE, body.count, body.statements, body.region});
}

static otc_status add_passes(otc_tree *t, otc_handle *parent, int region, int region_count) {
  const otc_ordering *ordering = &t->ordering;
  if (t->m->staged_count) otc_add_statement(t, parent, OTC_STAGE, ordering->statements[0], 0);
  for (int begin = 0, end = 0; begin < t->tc->statements.count; begin = end) {
    while (end < t->tc->statements.count && ordering->passes[end] == ordering->passes[begin]) end++;
    OTC_TRY(add_pass(t, parent, (batch){OTC_BODY, end - begin, ordering->statements + begin, region},
                     region_count));
  }
  return OTC_OK;
}

otc_status otc_build_loop_tree(const otc_tc *tc, const otc_mapping *m, otc_arena *arena, otc_tree *t) {
  *t = (otc_tree){.arena = arena, tc, m};
  OTC_TRY(otc_open_model(&t->model, tc));
  t->regions = otc_find_regions(&t->model, m, arena);
  OTC_TRY(otc_order_statements(&t->model, m, arena, &t->ordering));
  /* A GPU thread has one row. With no loop around them, isl cannot copy combines into diverging branches. */
  otc_handle *parent = !otc_is_for_gpu(m) && m->axes[OTC_P].count && !is_batched(m)
                           ? otc_add_loop(t, &t->root, OTC_P)
                           : &t->root;
  int region_count = t->regions.all.count;
  if (!has_outer_lanes(t)) return add_passes(t, parent, 0, region_count);
  for (int region = 1; region < region_count; region++) {
    otc_handle *lanes = otc_add_loop(t, parent, OTC_X);
    OTC_TRY(add_passes(t, lanes, region, region_count));
    OTC_TRY(vectorise(t, lanes, false));
  }
  return OTC_OK;
}

void otc_tree_release(otc_tree *tree) { otc_close_model(&tree->model); }
