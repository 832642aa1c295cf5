#include "lower/tiles/tile_sizes.h"

#include "lower/mapping/survey.h"
#include "lower/tiles/tile_memory.h"

enum {
  STACK_BYTES = 640 << 10,
  SHARED_BYTES = 96 << 10, /* what every card from sm_80 on lets a block have */
  OLD_SHARED_BYTES = 48 << 10,
  MULTIPROCESSORS = 132,
};

typedef struct {
  const otc_target *target;
  const otc_stages *stages;
  otc_arena *arena;
  otc_polyhedral_model model;
  int part;
  const otc_tc_statement *results;
  otc_part_tiling *out;
  int64_t bytes;
} search;

/* What a size that is dynamic is tiled for, so that its buckets share a kernel. */
static int64_t extent_of(const search *s, int index) {
  const otc_tc_size *size = &s->model.tc->sizes.at[index];
  return size->dynamic_multiple ? INT32_MAX : size->value;
}

static void set_size(search *s, int index, int64_t size) {
  s->out->sizes[index] = size < extent_of(s, index) ? size : 0;
}

static int64_t size_along(const search *s, int index) {
  return otc_chosen(s->out->sizes[index], extent_of(s, index));
}

/* Sets `s->bytes`. */
static bool fits(search *s, int64_t limit, int copies) {
  otc_status failure = otc_find_footprints(&s->model, s->stages, s->part, s->arena, s->out, NULL);
  s->bytes = failure ? INT64_MAX : otc_lay_out_tiles(s->model.tc, s->stages, s->target->gpu, copies, s->out);
  otc_status_free(failure);
  return s->bytes <= limit;
}

static int64_t memory_limit(const search *s) {
  return !s->target->gpu ? STACK_BYTES : s->target->architecture >= 80 ? SHARED_BYTES : OLD_SHARED_BYTES;
}

/* How many times all blocks together compute each element of a statement, over the part's share of them. */
static double redundancy(const search *s, int statement) {
  const otc_tc *tc = s->model.tc;
  const otc_tc_expr *target = tc->statements.at[statement].targets[0];
  double computed = 0;
  for (int i = 0; i < s->out->tiles.count; i++) {
    const otc_tile *tile = s->out->tiles.at[i];
    double share = tile->statement == statement;
    for (int axis = 0; share != 0 && axis < target->arg_count; axis++)
      share *= (double)tile->along[axis].most / (double)extent_of(s, target->args[axis]->id);
    computed += share;
  }
  for (const otc_tc_range *range = s->results->ranges.at; range < OTC_END(s->results->ranges); range++)
    computed *= (double)extent_of(s, range->index) / (double)size_along(s, range->index);
  return computed;
}

/* ---- Contractions ---- */

/* From the innermost index out. A short one stays whole, since it may be a head whose halves are rotated. */
static void tile_columns(search *s, int64_t columns) {
  int first = 1 + (s->stages->batch >= 0);
  for (int k = s->results->ranges.count - 1; k >= first; k--) {
    int index = s->results->ranges.at[k].index;
    bool is_short = k > first && columns >= OTC_PANEL && extent_of(s, index) < 2 * columns;
    set_size(s, index, is_short ? INT32_MAX : columns);
    columns = otc_max_i64(columns / size_along(s, index), 1);
  }
}

typedef struct {
  int64_t rows, columns, terms; /* 0 for all */
  int copies;
} shape;

static bool try_shape(search *s, shape tile) {
  const otc_stages *stages = s->stages;
  set_size(s, stages->rows, tile.rows);
  tile_columns(s, otc_chosen(tile.columns, INT32_MAX));
  if (stages->terms >= 0)
    s->out->sizes[stages->terms] =
        otc_min_i64(tile.terms, otc_ceil_div(extent_of(s, stages->terms), OTC_PANEL) * OTC_PANEL);
  return fits(s, memory_limit(s), tile.copies);
}

static bool shrink_until_it_fits(search *s, shape tile, int64_t fewest_rows, int64_t fewest_terms) {
  while (!try_shape(s, tile)) {
    if (s->bytes == INT64_MAX) return false;
    if (tile.terms > fewest_terms)
      tile.terms /= 2;
    else if (tile.rows > fewest_rows)
      tile.rows /= 2;
    else
      return false;
  }
  return true;
}

static bool size_attention(search *s) {
  if (!s->target->gpu) return shrink_until_it_fits(s, (shape){192, 0, 128, 1}, 24, 128);
  return shrink_until_it_fits(s, (shape){64, 0, 64, 2}, 16, 32) || try_shape(s, (shape){16, 0, 16, 2});
}

/* A tile of the left operand that is computed here serves more columns, so that less is computed again. */
static bool size_cpu_product(search *s, const otc_stage *product) {
  enum { ROWS = 192, COLUMNS = 64, RUN = 256, MOST_COLUMNS = 256, FEW_TERMS = 128, SHORT_ROWS = 48 };
  const otc_tc_size *rows = &s->model.tc->sizes.at[s->stages->rows];
  bool has_few_rows = rows->value <= 8;
  shape tile = {has_few_rows && !product->strides[0] ? 24 : ROWS,
                (product->strides[0] && !product->packing.narrows) || has_few_rows ? COLUMNS : MOST_COLUMNS,
                0, 1};
  /* With few terms the time goes into the results, so whole rows of those stay in the nearest cache. */
  if (!has_few_rows && s->stages->terms >= 0 && extent_of(s, s->stages->terms) <= FEW_TERMS)
    tile = (shape){SHORT_ROWS, MOST_COLUMNS, 0, 1};
  bool stages_right = !product->is_constant && !product->strides[1];
  if (!stages_right && shrink_until_it_fits(s, tile, s->stages->terms < 0 ? OTC_REGISTER_TILE_ROWS : 48, 0))
    return true;
  tile.terms = RUN;
  return s->stages->terms >= 0 && shrink_until_it_fits(s, tile, OTC_REGISTER_TILE_ROWS, RUN);
}

static bool size_gpu_product(search *s, int64_t columns) {
  enum { FEW_ROWS = 8, DOT_TERMS = 8192, DOT_BLOCKS = 512 };
  static const shape shapes[] = {{128, 128, 32, 3}, {64, 128, 32, 3}, {64, 64, 64, 3},
                                 {32, 64, 64, 4},   {32, 32, 64, 4},  {16, 16, 32, 2}};
  const otc_tc_size *sizes = s->model.tc->sizes.at;
  int64_t rows = sizes[s->stages->rows].value,
          batch = s->stages->batch < 0 ? 1 : sizes[s->stages->batch].value;
  if (s->stages->multiplier == OTC_BY_WARP_DOTS) {
    int64_t held = otc_power_of_two_above(otc_min_i64(rows, FEW_ROWS));
    return shrink_until_it_fits(
        s,
        (shape){FEW_ROWS, otc_clamp(otc_power_of_two_above(columns / DOT_BLOCKS), held > 1 ? 16 : 8, 64),
                DOT_TERMS / held, 1},
        FEW_ROWS, 256);
  }
  const shape *tile = shapes + (s->stages->multiplier == OTC_BY_TENSOR_CORES ? 0 : 2),
              *last = shapes + OTC_COUNT(shapes) - 1;
  while (tile < last - 1 &&
         batch * otc_ceil_div(rows, tile->rows) * otc_ceil_div(columns, tile->columns) < MULTIPROCESSORS)
    tile++;
  while (tile <= last && !try_shape(s, *tile)) tile++;
  return tile <= last;
}

static bool size_contraction(search *s) {
  const double most_redundancy = 2.01; /* which panels cost a result of 8 columns */
  const otc_tc *tc = s->model.tc;
  int product = otc_last_product(tc, s->stages);
  const otc_tc_expr *target = tc->statements.at[product].targets[0];
  if (s->stages->batch >= 0) set_size(s, s->stages->batch, 1);
  s->out->column_alignment = s->stages->multiplier == OTC_BY_WARP_DOTS ? 1 : OTC_PANEL;
  if (s->stages->softmax >= 0) return size_attention(s);
  bool has_room = s->target->gpu
                      ? size_gpu_product(s, tc->sizes.at[target->args[target->arg_count - 1]->id].value)
                      : size_cpu_product(s, &s->stages->at[product]);
  return has_room && redundancy(s, product) <= most_redundancy;
}

/* ---- Stencils ---- */

/* `followed` has, by index, a bit for each of the results' indices that it moves with. */
static uint32_t moves_with(const otc_tc_expr *subscript, const uint32_t *followed) {
  uint32_t found = subscript->kind == OTC_TC_INDEX ? followed[subscript->id] : 0;
  for (int i = 0; i < subscript->arg_count; i++) found |= moves_with(subscript->args[i], followed);
  return found;
}

/* A bit for each index along which a point needs other elements than its own. */
static uint32_t find_halos(search *s) {
  const otc_tc *tc = s->model.tc;
  uint32_t halos = 0,
           (*followed)[OTC_MAX_DIMS] = (void *)OTC_NEW(s->arena, uint32_t, tc->tensors.count * OTC_MAX_DIMS);
  for (const otc_tc_range *range = s->results->ranges.at; range < OTC_END(s->results->ranges); range++)
    followed[s->results->targets[0]->id][range->index] = 1U << range->index;
  for (int statement = tc->statements.count - 1; statement >= 0; statement--) {
    otc_accesses reads = otc_reads_of(&s->model, statement, OTC_TC_TEMPORARY);
    for (const otc_access *read = reads.at; read < OTC_END(reads); isl_map_free(read++->relation)) {
      const otc_tc_expr *element = read->element;
      for (int axis = 0; axis < element->arg_count; axis++) {
        uint32_t moving =
            moves_with(element->args[axis], followed[tc->statements.at[statement].targets[0]->id]);
        followed[element->id][tc->tensors.at[element->id].dims[axis]->id] |= moving;
        if (element->args[axis]->kind != OTC_TC_INDEX) halos |= moving;
      }
    }
  }
  return halos;
}

static bool size_stencil(search *s) {
  enum {
    CPU_BYTES = 256 << 10,
    CPU_POINTS = 8192,
    GPU_POINTS = 1024,
    HALO_SIDE = 32,
    CPU_RUN = 256,
    LANES = 32
  };
  const double most_redundancy = 2.5;
  uint32_t halos = find_halos(s);
  const otc_tc_range *ranges = s->results->ranges.at;
  int last = s->results->ranges.count - 1;
  int64_t points = s->target->gpu ? GPU_POINTS : CPU_POINTS;
  for (int k = last; k >= 0; k--) {
    bool has_halo = halos >> ranges[k].index & 1;
    int64_t side = k < last ? has_halo ? HALO_SIDE : 1 : has_halo && !s->target->gpu ? CPU_RUN : LANES;
    set_size(s, ranges[k].index, has_halo || (k == last && halos) ? side : otc_max_i64(points, 1));
    points /= size_along(s, ranges[k].index);
  }
  while (!fits(s, s->target->gpu ? OLD_SHARED_BYTES : CPU_BYTES, 1)) {
    int longest = ranges[last].index;
    int64_t length = size_along(s, longest) / 4; /* the lanes are the last to go */
    for (int k = last - 1; k >= 0; k--)
      if (size_along(s, ranges[k].index) > otc_max_i64(length, 1))
        length = size_along(s, longest = ranges[k].index);
    if (s->bytes == INT64_MAX || size_along(s, longest) == 1) return false;
    set_size(s, longest, otc_ceil_div(size_along(s, longest), 2));
  }
  for (int statement = 0; statement < s->model.tc->statements.count; statement++)
    if (s->stages->at[statement].part < 0 && redundancy(s, statement) > (statement ? 1 : 2) * most_redundancy)
      return false;
  return true;
}

static int64_t split_bytes(const otc_part_tiling *part) {
  int64_t bytes = 0;
  for (int i = 0; i < part->tiles.count; i++)
    bytes += part->tiles.at[i]->accumulates ? part->tiles.at[i]->bytes : 0;
  return bytes;
}

bool otc_size_tiles(const otc_target *target, const otc_tc *tc, const otc_stages *stages, otc_arena *arena,
                    otc_tiling *tiling) {
  search s = {target, stages, arena};
  otc_status failure = otc_open_model(&s.model, tc);
  bool has_room = !failure && (stages->softmax < 0 || stages->part_count == 1);
  tiling->parts = OTC_NEW(arena, otc_part_tiling, stages->part_count);
  tiling->threads = target->gpu ? OTC_TILED_THREADS : 1;
  for (; has_room && s.part < stages->part_count; s.part++) {
    s.results = otc_statement_of_part(tc, stages, s.part);
    s.out = &tiling->parts[s.part];
    has_room = stages->rows < 0 ? size_stencil(&s) : size_contraction(&s);
    tiling->bytes = otc_max_i64(tiling->bytes, s.bytes);
  }
  tiling->split_bytes = split_bytes(&tiling->parts[0]);
  otc_status_free(failure);
  otc_close_model(&s.model);
  return has_room;
}
