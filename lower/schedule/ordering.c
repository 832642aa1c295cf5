/* For a softmax, the dependences let the exponentials share a loop with their sum, but not with the maximum
 * or the division. The scheduler's tree is then a band over the rows, around three bands along a row: the
 * passes. */
#include "lower/schedule/ordering.h"

#include <isl/schedule.h>
#include <isl/schedule_node.h>
#include <isl/space.h>
#include <stdlib.h>

/* The scheduler splits what has a parameter as its reduced extent, and small extents schedule faster. */
enum { STAND_IN_EXTENT = 8 };

typedef struct {
  otc_polyhedral_model *model;
  const otc_mapping *mapping;
  otc_arena *arena;
  int count, parallel_rank; /* the parallel indices come first */
} scheduler;

static bool is_full(const scheduler *s, int statement) {
  return otc_is_full(s->mapping, &s->model->tc->statements.at[statement]);
}

static bool reduces(const scheduler *s, int statement) {
  return s->model->tc->statements.at[statement].update != OTC_TC_ASSIGN;
}

/* Statements that share no temporary still read the same inputs, so each is drawn to the one before, and
 * one that runs at every point to the last such. A reduction's dependence on itself keeps isl from taking its
 * loop for a parallel one. */
static __isl_give isl_schedule *compute_schedule(const scheduler *s) {
  otc_polyhedral_model *model = s->model;
  /* With this on, isl keeps a parallel statement apart from the reduction that reads it. */
  isl_options_set_schedule_outer_coincidence(model->isl, 0);
  isl_options_set_schedule_max_constant_term(model->isl, 0);
  isl_options_set_schedule_max_coefficient(model->isl, 1);
  isl_options_set_schedule_whole_component(model->isl, 0);
  model->largest_extent = STAND_IN_EXTENT;
  isl_union_set *instances = isl_union_set_empty_ctx(model->isl);
  isl_union_map *flow = otc_flow_dependences(model), *close = isl_union_map_copy(flow);
  for (int i = 0, last_full = -1; i < s->count; i++) {
    instances = isl_union_set_add_set(instances, otc_domain_of(model, i));
    int before = is_full(s, i) && last_full >= 0 ? last_full : i - 1;
    if (i)
      close = isl_union_map_add_map(
          close, isl_map_apply_domain(otc_instances_at(model, i), otc_instances_at(model, before)));
    if (is_full(s, i)) last_full = i;
  }
  model->largest_extent = 0;
  isl_schedule_constraints *constraints = isl_schedule_constraints_on_domain(instances);
  constraints = isl_schedule_constraints_set_coincidence(constraints, isl_union_map_copy(flow));
  constraints = isl_schedule_constraints_set_validity(constraints, flow);
  return isl_schedule_constraints_compute_schedule(
      isl_schedule_constraints_set_proximity(constraints, close));
}

typedef struct {
  const scheduler *s;
  int *statements, *nests; /* in the order of the leaves */
  int found, nest;
} reading;

static isl_stat note_statement(__isl_take isl_set *instances, void *context) {
  reading *r = context;
  if (r->found < r->s->count) {
    r->statements[r->found] = (int)strtol(isl_set_get_tuple_name(instances) + 1, NULL, 10);
    r->nests[r->found] = r->nest;
  }
  r->found++;
  isl_set_free(instances);
  return isl_stat_ok;
}

/* A band that goes beyond the parallel loops starts a pass. */
static isl_bool read_node(__isl_keep isl_schedule_node *node, void *context) {
  reading *r = context;
  int depth = isl_schedule_node_get_schedule_depth(node);
  if (isl_schedule_node_get_type(node) == isl_schedule_node_band && depth <= r->s->parallel_rank &&
      depth + isl_schedule_node_band_n_member(node) > r->s->parallel_rank)
    r->nest++;
  if (isl_schedule_node_get_type(node) != isl_schedule_node_leaf) return isl_bool_true;
  isl_union_set *instances = isl_schedule_node_get_domain(node);
  isl_stat visited = isl_union_set_foreach_set(instances, note_statement, r);
  isl_union_set_free(instances);
  return visited < 0 ? isl_bool_error : isl_bool_true;
}

/* The scheduler may put a row's statement into an iteration of a pass. Here it goes after that pass if it may
 * read one of its sums, and else before. */
static int nest_of(const reading *r, int position) {
  int statement = r->statements[position], nest = r->nests[position];
  for (int i = 0; i < position && !is_full(r->s, statement); i++)
    if (r->nests[i] == nest && r->statements[i] < statement && reduces(r->s, r->statements[i]))
      return nest + 1;
  return nest;
}

static void read_passes(const reading *r, otc_ordering *out) {
  const scheduler *s = r->s;
  int placed = 0, pass = -1;
  for (int nest = 0; nest <= r->nest + 1; nest++)
    for (int full = 0; full < 2; full++) {
      bool is_open = false;
      for (int i = 0; i < s->count; i++) {
        int statement = r->statements[i];
        if (nest_of(r, i) != nest || is_full(s, statement) != full) continue;
        pass += !is_open || (s->mapping->inner_fusion == OTC_PRESERVE_PARALLELISM &&
                             reduces(s, statement) != reduces(s, out->statements[placed - 1]));
        is_open = full;
        out->statements[placed] = statement;
        out->passes[placed++] = pass;
      }
    }
}

/* [parallel indices, pass, reduced indices, position]. */
static __isl_give isl_map *time_of(const scheduler *s, const otc_ordering *ordering, int position) {
  int statement = ordering->statements[position], rank = s->mapping->index_count;
  isl_map *time = isl_map_reset_tuple_id(isl_set_identity(otc_domain_of(s->model, statement)), isl_dim_out);
  for (int k = is_full(s, statement) ? rank : s->parallel_rank; k <= rank; k++)
    time = isl_map_fix_si(isl_map_add_dims(time, isl_dim_out, 1), isl_dim_out, (unsigned)k,
                          k < rank ? 0 : position);
  time = isl_map_insert_dims(time, isl_dim_out, (unsigned)s->parallel_rank, 1);
  return isl_map_fix_si(time, isl_dim_out, (unsigned)s->parallel_rank, ordering->passes[position]);
}

/* At the true extents, every dependence must point forward in time. */
static bool is_legal(const scheduler *s, const otc_ordering *ordering) {
  isl_union_map *time = isl_union_map_empty_ctx(s->model->isl);
  for (int i = 0; i < s->count; i++) time = isl_union_map_add_map(time, time_of(s, ordering, i));
  isl_union_map *steps = isl_union_map_apply_domain(otc_flow_dependences(s->model), isl_union_map_copy(time));
  steps = isl_union_map_apply_range(steps, time);
  isl_union_map *forward = isl_union_map_from_map(
      isl_map_lex_lt(isl_space_set_alloc(s->model->isl, 0, (unsigned)s->mapping->index_count + 2)));
  isl_bool legal = isl_union_map_is_subset(steps, forward);
  isl_union_map_free(steps);
  isl_union_map_free(forward);
  return legal == isl_bool_true;
}

static bool schedule_passes(const scheduler *s, otc_ordering *out) {
  reading r = {s, OTC_NEW(s->arena, int, s->count), OTC_NEW(s->arena, int, s->count)};
  isl_schedule *schedule = compute_schedule(s);
  bool is_read = schedule &&
                 isl_schedule_foreach_schedule_node_top_down(schedule, read_node, &r) == isl_stat_ok &&
                 r.found == s->count;
  isl_schedule_free(schedule);
  if (is_read) read_passes(&r, out);
  return is_read && is_legal(s, out);
}

otc_status otc_order_statements(otc_polyhedral_model *model, const otc_mapping *mapping, otc_arena *arena,
                                otc_ordering *out) {
  const otc_tc *tc = model->tc;
  scheduler s = {model, mapping, arena, tc->statements.count, mapping->index_count};
  for (int i = 0; i < s.count; i++)
    if (reduces(&s, i)) s.parallel_rank = tc->statements.at[i].targets[0]->arg_count;
  *out = (otc_ordering){OTC_NEW(arena, int, s.count), OTC_NEW(arena, int, s.count)};
  bool has_dependences = s.parallel_rank < mapping->index_count,
       may_fuse = mapping->inner_fusion != OTC_FUSE_MIN;
  if (has_dependences && may_fuse && schedule_passes(&s, out)) return OTC_OK;
  /* The written order is right with a pass for each statement, whatever isl has made of it. */
  isl_ctx_reset_error(model->isl);
  isl_ctx_reset_operations(model->isl);
  for (int i = 0; i < s.count; i++) {
    out->statements[i] = i;
    out->passes[i] = has_dependences || !may_fuse ? i : 0;
  }
  return OTC_OK;
}
