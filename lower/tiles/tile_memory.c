#include "lower/tiles/tile_memory.h"

#include <string.h>

enum { LINE_BYTES = 64, GPU_ACCESS_BYTES = 16, CACHE_WAY_BYTES = 4096 };

static int64_t round_up(int64_t value, int64_t unit) { return otc_ceil_div(value, unit) * unit; }

/* A multiplier takes whole panels of columns and, on a GPU, of rows and terms too. Beyond that, rows are
 * padded so that a column falls into different banks, or sets of the cache. */
static bool size_tile(const otc_tc *tc, const otc_stages *stages, bool gpu, otc_tile *tile) {
  const otc_tc_expr *target = tc->statements.at[tile->statement].targets[0];
  int rank = target->arg_count, size = otc_dtypes[target->dtype].size;
  bool is_matrix = stages->rows >= 0 && rank >= 2 + (stages->batch >= 0);
  bool is_dense = rank > 2 + (stages->batch >= 0); /* its last axes are all terms of one sum */
  double bytes = size;
  for (int axis = 0; axis < rank; axis++) {
    int64_t *room = &tile->room[axis];
    *room = tile->along[axis].most;
    if (!*room) return false; /* it is all of a symbolic axis */
    if (stages->rows >= 0 && stages->multiplier >= OTC_BY_THREAD_TILES && axis >= (stages->batch >= 0))
      *room = round_up(*room, OTC_PANEL);
    if (is_matrix && !is_dense && axis == rank - 1) {
      *room = round_up(*room, OTC_PANEL);
      *room += gpu ? GPU_ACCESS_BYTES / size : *room * size % CACHE_WAY_BYTES ? 0 : OTC_PANEL;
    }
    bytes *= (double)*room;
  }
  tile->bytes = bytes < INT32_MAX ? round_up((int64_t)bytes, LINE_BYTES) : 0;
  return tile->bytes;
}

/* Scores become their function, and that the weights, in the same place. */
static const otc_tile *overwritten_by(const otc_tc *tc, const otc_stages *stages, const otc_part_tiling *part,
                                      const otc_tile *tile) {
  int softmax = stages->softmax, before = tile->statement - (tile->statement == softmax + 1 ? 2 : 1);
  if (softmax < 0 || (tile->statement != softmax - 1 && tile->statement != softmax + 1)) return NULL;
  if (before != softmax - 1 && stages->at[before].kind != OTC_PRODUCT_STAGE) return NULL;
  const otc_tile *source = otc_tile_of_statement(part, before);
  bool is_alike = source && tc->statements.at[tile->statement].targets[0]->dtype == OTC_F32 &&
                  memcmp(source->room, tile->room, sizeof tile->room) == 0;
  return is_alike ? source : NULL;
}

/* A GPU's product sums in registers, and is stored only after the loop, when the loop's own tiles are free.
 */
static otc_placement lifetime_of(const otc_stages *stages, bool gpu, const otc_tile *tile) {
  if (!tile->accumulates) return tile->placement;
  return gpu && stages->multiplier != OTC_BY_WARP_DOTS &&
                 stages->at[tile->statement].kind == OTC_PRODUCT_STAGE
             ? OTC_AFTER_LOOP
             : OTC_BEFORE_LOOP;
}

int64_t otc_lay_out_tiles(const otc_tc *tc, const otc_stages *stages, bool gpu, int copies,
                          otc_part_tiling *part) {
  int64_t lasting = 0, most = 0;
  for (otc_placement lifetime = OTC_BEFORE_LOOP; lifetime <= OTC_AFTER_LOOP; lifetime++) {
    int64_t end = lasting;
    for (int i = 0; i < part->tiles.count; i++) {
      otc_tile *tile = part->tiles.at[i];
      const otc_stage *stage = &stages->at[tile->statement];
      if (stage->part >= 0 || lifetime_of(stages, gpu, tile) != lifetime) continue;
      if (!size_tile(tc, stages, gpu, tile)) return INT64_MAX;
      /* A maximum has the factors beside it that earlier sums are scaled by. */
      tile->copies = stage->kind == OTC_SOFTMAX_STAGE                           ? 2
                     : stage->kind == OTC_COPY_STAGE && lifetime == OTC_IN_LOOP ? copies
                                                                                : 1;
      const otc_tile *overwritten = overwritten_by(tc, stages, part, tile);
      tile->offset = overwritten ? overwritten->offset : end;
      if (!overwritten) end += tile->copies * tile->bytes;
    }
    if (lifetime == OTC_BEFORE_LOOP) lasting = end;
    most = otc_max_i64(most, end);
  }
  return most;
}
