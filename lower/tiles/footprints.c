#include "lower/tiles/footprints.h"

#include <isl/ast_build.h>
#include <isl/id.h>
#include <isl/ilp.h>
#include <isl/space.h>
#include <isl/val.h>
#include <math.h>

/* Elements of a temporary that one read of a tile needs. */
typedef struct {
  otc_tile *reader;
  const otc_tc_expr *read;
  isl_set *elements;
} need;

/* Functions of the parameters. */
typedef struct {
  int rank;
  isl_pw_aff *begin[OTC_MAX_DIMS], *end[OTC_MAX_DIMS];
  int64_t most[OTC_MAX_DIMS];
} box;

typedef struct {
  otc_polyhedral_model *model;
  const otc_stages *stages;
  otc_arena *arena;
  otc_part_tiling *out;
  otc_text *text;
  isl_set *context;
  isl_ast_build *build;
  OTC_LIST(need) needs;
} analysis;

static bool is_tiled(const analysis *a, int index) { return index >= 0 && a->out->sizes[index]; }

static const char *bound_name(analysis *a, int index, bool is_end) {
  return otc_arena_printf(&a->model->arena, "%s_%s", a->model->tc->indices.at[index],
                          is_end ? "end" : "begin");
}

/* Rows are shared out evenly, so only the other tiles start at multiples of their size. */
static __isl_give isl_set *context_of(analysis *a) {
  const otc_tc *tc = a->model->tc;
  otc_text names = {0}, facts = {0};
  for (int index = 0; index < tc->indices.count; index++) {
    const otc_tc_size *size = &tc->sizes.at[index];
    const char *extent = size->dynamic_multiple
                             ? size->name
                             : otc_arena_printf(&a->model->arena, "%lld", (long long)size->value);
    if (size->dynamic_multiple) otc_text_printf(&names, ", %s", extent);
    otc_text_printf(&facts, " and %s > 0", extent);
    if (!is_tiled(a, index)) continue;
    const char *begin = bound_name(a, index, false), *end = bound_name(a, index, true);
    long long most = a->out->sizes[index];
    otc_text_printf(&names, ", %s, %s", begin, end);
    otc_text_printf(&facts, " and 0 <= %s < %s <= %s and %s <= %s + %lld", begin, end, extent, end, begin,
                    most);
    if (index == a->stages->rows) continue;
    otc_text_printf(&facts, " and %s mod %lld = 0", begin, index == a->stages->terms ? OTC_PANEL : most);
  }
  isl_set *context =
      isl_set_read_from_str(a->model->isl, otc_arena_printf(&a->model->arena, "[%s] -> { : true%s }",
                                                            names.size ? names.data + 2 : "", facts.data));
  otc_text_release(&names);
  otc_text_release(&facts);
  return context;
}

/* ---- Boxes ---- */

static __isl_give isl_pw_aff *on_context(const analysis *a, int64_t number) {
  return isl_pw_aff_val_on_domain(isl_set_copy(a->context), isl_val_int_from_si(a->model->isl, number));
}

static isl_stat take_formula(__isl_take isl_set *domain, __isl_take isl_aff *formula, void *out) {
  isl_set_free(domain);
  *(isl_aff **)out = formula;
  return isl_stat_ok;
}

/* The bound for all parameters if it has one case, and else NULL. */
static __isl_give isl_pw_aff *only_case(const analysis *a, __isl_keep isl_pw_aff *bound) {
  isl_aff *formula = NULL;
  if (isl_pw_aff_n_piece(bound) != 1) return NULL;
  isl_pw_aff_foreach_piece(bound, take_formula, &formula);
  if (isl_aff_dim(formula, isl_dim_div) > 0) formula = isl_aff_gist_params(formula, isl_set_copy(a->context));
  return isl_pw_aff_from_aff(formula);
}

/* Extends a bound to the blocks that a guard leaves nothing to read. `empty` is NULL if there are none. */
static __isl_give isl_pw_aff *completed(const analysis *a, __isl_take isl_pw_aff *bound,
                                        __isl_keep isl_pw_aff *empty) {
  isl_pw_aff *plain = empty ? NULL : only_case(a, bound);
  if (plain) {
    isl_pw_aff_free(bound);
    return plain;
  }
  if (empty)
    bound = isl_pw_aff_union_add(
        isl_pw_aff_subtract_domain(isl_pw_aff_copy(empty), isl_pw_aff_domain(isl_pw_aff_copy(bound))), bound);
  return isl_pw_aff_coalesce(isl_pw_aff_gist_params(bound, isl_set_copy(a->context)));
}

static __isl_give isl_pw_aff *of_parameters(__isl_take isl_pw_aff *bound) {
  return isl_pw_aff_coalesce(isl_pw_aff_project_domain_on_params(bound));
}

static box hull_of(const analysis *a, __isl_keep isl_set *elements, int64_t last_alignment) {
  box b = {(int)otc_max_i64(isl_set_dim(elements, isl_dim_set), 0)};
  isl_ctx *isl = a->model->isl;
  isl_set *busy = isl_set_params(isl_set_copy(elements));
  bool may_be_empty = isl_set_is_subset(a->context, busy) != isl_bool_true;
  isl_set_free(busy);
  for (int axis = 0; axis < b.rank; axis++) {
    isl_pw_aff *least = isl_set_dim_min(isl_set_copy(elements), axis);
    if (axis == b.rank - 1 && last_alignment > 1)
      least = isl_pw_aff_scale_val(
          isl_pw_aff_floor(isl_pw_aff_scale_down_val(least, isl_val_int_from_si(isl, last_alignment))),
          isl_val_int_from_si(isl, last_alignment));
    least = of_parameters(least);
    isl_pw_aff *limit =
        isl_pw_aff_add_constant_val(isl_set_dim_max(isl_set_copy(elements), axis), isl_val_one(isl));
    /* An empty tile begins like the others if it can, which keeps branches out of the subscripts. */
    isl_pw_aff *empty = may_be_empty ? only_case(a, least) : NULL;
    if (may_be_empty && !empty) empty = on_context(a, 0);
    b.begin[axis] = completed(a, least, empty);
    b.end[axis] = completed(a, of_parameters(limit), empty);
    isl_pw_aff_free(empty);
    isl_pw_aff *length = isl_pw_aff_sub(isl_pw_aff_copy(b.end[axis]), isl_pw_aff_copy(b.begin[axis]));
    isl_val *most = isl_pw_aff_max_val(isl_pw_aff_intersect_params(length, isl_set_copy(a->context)));
    b.most[axis] = isl_val_is_int(most) == isl_bool_true ? otc_max_i64(isl_val_get_num_si(most), 1) : 0;
    isl_val_free(most);
  }
  return b;
}

static void free_box(box *b) {
  for (int axis = 0; axis < b->rank; axis++) {
    isl_pw_aff_free(b->begin[axis]);
    isl_pw_aff_free(b->end[axis]);
  }
}

static double volume_of(const box *b) {
  double volume = 1;
  for (int axis = 0; axis < b->rank; axis++) volume *= b->most[axis] ? (double)b->most[axis] : INFINITY;
  return volume;
}

static __isl_give isl_set *bounded(__isl_take isl_set *instances, int position, __isl_take isl_pw_aff *begin,
                                   __isl_take isl_pw_aff *end) {
  isl_space *space = isl_set_get_space(instances);
  isl_pw_aff *index = isl_pw_aff_var_on_domain(isl_local_space_from_space(isl_space_copy(space)), isl_dim_set,
                                               (unsigned)position);
  instances =
      isl_set_intersect(instances, isl_pw_aff_ge_set(isl_pw_aff_copy(index),
                                                     isl_pw_aff_insert_domain(begin, isl_space_copy(space))));
  return isl_set_intersect(instances, isl_pw_aff_lt_set(index, isl_pw_aff_insert_domain(end, space)));
}

/* ---- Tiles ---- */

static __isl_give isl_pw_aff *parameter(const analysis *a, const char *name) {
  isl_set *anything = isl_set_universe(isl_space_params_alloc(a->model->isl, 0));
  return isl_pw_aff_param_on_domain_id(anything, isl_id_alloc(a->model->isl, name, NULL));
}

static bool moves_with_terms(analysis *a, __isl_keep isl_pw_aff *bound) {
  for (int is_end = 0; is_tiled(a, a->stages->terms) && is_end < 2; is_end++) {
    int position = isl_pw_aff_find_dim_by_name(bound, isl_dim_param, bound_name(a, a->stages->terms, is_end));
    if (position >= 0 &&
        isl_pw_aff_involves_dims(bound, isl_dim_param, (unsigned)position, 1) == isl_bool_true)
      return true;
  }
  return false;
}

static const char *text_of(const analysis *a, __isl_keep isl_pw_aff *bound) {
  return otc_c_text(a->arena, isl_ast_build_expr_from_pw_aff(a->build, isl_pw_aff_copy(bound)));
}

/* Bounds one index of the tile and of its instances: by the footprint, as the block's own, or not at all. */
static __isl_give isl_set *bound_index(analysis *a, otc_tile *tile, int position, const box *footprint,
                                       __isl_take isl_set *instances) {
  const otc_tc *tc = a->model->tc;
  int index = tc->statements.at[tile->statement].ranges.at[position].index;
  otc_interval *along = &tile->along[position];
  if (footprint && position < footprint->rank) {
    *along = (otc_interval){text_of(a, footprint->begin[position]), text_of(a, footprint->end[position]),
                            footprint->most[position]};
    if (moves_with_terms(a, footprint->begin[position]) || moves_with_terms(a, footprint->end[position]))
      tile->placement = OTC_IN_LOOP;
    return bounded(instances, position, isl_pw_aff_copy(footprint->begin[position]),
                   isl_pw_aff_copy(footprint->end[position]));
  }
  const otc_tc_size *size = &tc->sizes.at[index];
  if (!is_tiled(a, index) || (footprint && index != a->stages->terms)) {
    *along =
        size->dynamic_multiple
            ? (otc_interval){"0", otc_arena_printf(a->arena, "%s", size->name)}
            : (otc_interval){"0", otc_arena_printf(a->arena, "%lld", (long long)size->value), size->value};
    return instances;
  }
  *along = (otc_interval){otc_arena_printf(a->arena, "%s", bound_name(a, index, false)),
                          otc_arena_printf(a->arena, "%s", bound_name(a, index, true)), a->out->sizes[index]};
  if (footprint) tile->placement = OTC_IN_LOOP, tile->accumulates = true;
  return bounded(instances, position, parameter(a, along->begin), parameter(a, along->end));
}

static void print_footprint(analysis *a, const char *verb, __isl_take isl_set *elements) {
  elements =
      isl_set_drop_unused_params(isl_set_coalesce(isl_set_gist_params(elements, isl_set_copy(a->context))));
  otc_text_printf(
      a->text, "#   %s %s\n", verb,
      otc_printed(&a->model->arena, isl_printer_print_set(isl_printer_to_str(a->model->isl), elements)));
  isl_set_free(elements);
}

static bool has_symbolic_sizes(const otc_tc *tc) {
  bool found = false;
  for (int i = 0; i < tc->sizes.count; i++) found |= tc->sizes.at[i].expression != 0;
  return found;
}

/* `footprint` is NULL for a result. */
static otc_tile *add_tile(analysis *a, int statement, const box *footprint) {
  otc_tile *tile = OTC_NEW(a->arena, otc_tile, 1);
  tile->statement = statement;
  isl_set *instances = isl_set_intersect_params(otc_domain_of(a->model, statement), isl_set_copy(a->context));
  for (int k = 0; k < a->model->tc->statements.at[statement].ranges.count; k++)
    instances = bound_index(a, tile, k, footprint, instances);
  otc_accesses reads = otc_reads_of(a->model, statement, OTC_TC_TEMPORARY);
  for (const otc_access *read = reads.at; read < OTC_END(reads); read++)
    OTC_PUSH(&a->model->arena, a->needs,
             {tile, read->element, isl_set_apply(isl_set_copy(instances), read->relation)});
  if (a->text) {
    print_footprint(a, footprint ? "holds" : "writes",
                    isl_set_apply(isl_set_copy(instances), otc_write_of(a->model, statement)));
    reads = otc_reads_of(a->model, statement, OTC_TC_INPUT);
    if (has_symbolic_sizes(a->model->tc))
      reads.count = 0; /* those tensors are flat, and their sets unreadable */
    for (int i = 0; i < reads.count; i++)
      print_footprint(a, "  reads", isl_set_apply(isl_set_copy(instances), reads.at[i].relation));
  }
  isl_set_free(instances);
  OTC_PUSH(a->arena, a->out->tiles, tile);
  return tile;
}

/* Needs whose one box is no larger than their own would be. */
typedef struct {
  isl_set *elements;
  box hull;
  OTC_LIST(int) needs;
} cluster;

static bool absorbs(const analysis *a, cluster *c, __isl_keep isl_set *elements, const box *own,
                    int64_t alignment) {
  isl_set *both = isl_set_coalesce(isl_set_union(isl_set_copy(c->elements), isl_set_copy(elements)));
  box hull = hull_of(a, both, alignment);
  bool gains = volume_of(&hull) <= volume_of(&c->hull) + volume_of(own);
  isl_set_free(gains ? c->elements : both);
  free_box(gains ? &c->hull : &hull);
  if (gains) c->elements = both, c->hull = hull;
  return gains;
}

static void add_tiles_of_temporary(analysis *a, int statement) {
  int tensor = a->model->tc->statements.at[statement].targets[0]->id;
  bool is_product = a->stages->at[statement].kind == OTC_PRODUCT_STAGE, may_split = a->stages->rows >= 0;
  int64_t alignment = is_product ? a->out->column_alignment : 1;
  OTC_LIST(cluster) clusters = {0};
  for (int i = 0; i < a->needs.count; i++) {
    isl_set *elements = a->needs.at[i].elements;
    if (a->needs.at[i].read->id != tensor) continue;
    cluster *c = clusters.at;
    while (may_split && c < OTC_END(clusters) && isl_set_is_subset(elements, c->elements) != isl_bool_true)
      c++;
    if (!may_split && clusters.count)
      c->elements = isl_set_coalesce(isl_set_union(c->elements, isl_set_copy(elements)));
    if (c == OTC_END(clusters)) {
      box own = may_split ? hull_of(a, elements, alignment) : (box){0};
      for (c = clusters.at; c < OTC_END(clusters) && !absorbs(a, c, elements, &own, alignment);) c++;
      if (c < OTC_END(clusters)) {
        free_box(&own);
      } else {
        OTC_PUSH(&a->model->arena, clusters, {isl_set_copy(elements), own});
        c = OTC_END(clusters) - 1;
      }
    }
    OTC_PUSH(&a->model->arena, c->needs, i);
  }
  for (cluster *c = clusters.at; c < OTC_END(clusters); c++) {
    if (!may_split) c->hull = hull_of(a, c->elements, 1);
    otc_tile *tile = add_tile(a, statement, &c->hull);
    for (int i = 0; i < c->needs.count; i++) {
      const need *n = &a->needs.at[c->needs.at[i]];
      otc_table_put(&n->reader->sources, a->arena, n->read->digest, tile);
    }
    free_box(&c->hull);
    isl_set_free(c->elements);
  }
}

static void order_tiles(otc_part_tiling *part) {
  otc_tile **tiles = part->tiles.at;
  int count = part->tiles.count, last_in_loop = -1;
  for (int i = 0; i < count / 2; i++) {
    otc_tile *later = tiles[i];
    tiles[i] = tiles[count - 1 - i];
    tiles[count - 1 - i] = later;
  }
  for (int i = 0; i < count; i++)
    if (tiles[i]->placement == OTC_IN_LOOP) last_in_loop = i;
  for (int i = last_in_loop + 1; last_in_loop >= 0 && i < count; i++) tiles[i]->placement = OTC_AFTER_LOOP;
}

otc_status otc_find_footprints(otc_polyhedral_model *model, const otc_stages *stages, int part,
                               otc_arena *arena, otc_part_tiling *out, otc_text *text) {
  analysis a = {model, stages, arena, out, text};
  out->tiles = (__typeof__(out->tiles)){0};
  a.context = context_of(&a);
  a.build = isl_ast_build_from_context(isl_set_copy(a.context));
  for (int s = model->tc->statements.count - 1; s >= 0; s--) {
    if (stages->at[s].part == part) add_tile(&a, s, NULL);
    if (stages->at[s].part < 0) add_tiles_of_temporary(&a, s);
  }
  order_tiles(out);
  for (int i = 0; i < a.needs.count; i++) isl_set_free(a.needs.at[i].elements);
  isl_ast_build_free(a.build);
  isl_set_free(a.context);
  return otc_model_status(model, "footprints");
}
