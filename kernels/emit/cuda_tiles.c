/* Tiled CUDA kernels: tiles in shared memory, which all threads compute together, and sums in registers. */
#include "kernels/emit/spelling.h"
#include "kernels/emit/tiles.h"

#include <inttypes.h>

enum { WARP = 32 };

static otc_multiplier multiplier_of(const otc_emitter *e) { return e->mapping->stages->multiplier; }
static int64_t in_panels(int64_t count) { return otc_ceil_div(count, OTC_PANEL) * OTC_PANEL; }

/* ---- Loops ---- */

/* A multiplier reads whole panels of terms, so its operands have zeros beyond their bounds. */
static bool is_padded(const otc_emitter *e) {
  for (int i = 0; multiplier_of(e) >= OTC_BY_THREAD_TILES && i < e->part->tiles.count; i++) {
    const otc_tile *user = e->part->tiles.at[i];
    for (int side = 0; otc_stage_of(e, user)->kind == OTC_PRODUCT_STAGE && side < 2; side++)
      if (otc_source_tile(user, otc_factor_of(otc_statement_of_tile(e, user), side)) == e->tile) return true;
  }
  return false;
}

/* Groups of `sharers` threads take the points of the first `rank` indices. Gives the condition for those that
 * exist. */
static const char *open_points(otc_emitter *e, int rank, int sharers, bool pads) {
  const otc_tc_statement *s = otc_statement_of_tile(e, e->tile);
  int64_t counts[OTC_MAX_DIMS], below = 1;
  for (int k = 0; k < rank; k++)
    below *= counts[k] =
        pads && k >= otc_rows_position(e) ? in_panels(e->tile->along[k].most) : e->tile->along[k].most;
  if (sharers == 1) otc_emit(e, "#pragma unroll 4");
  otc_open(e, "for (position at = threadIdx.x / %d; at < %" PRId64 "; at += %d) {", sharers, below,
           OTC_TILED_THREADS / sharers);
  const char *inside = NULL;
  for (int k = 0; k < rank; k++) {
    const char *index = e->indices[s->ranges.at[k].index] = otc_index_at(e, k);
    below /= counts[k];
    otc_emit(e, "const offset %s = %s + (offset)(at / %" PRId64 " %% %" PRId64 ");", index,
             otc_spell_operand(&e->arena, e->tile->along[k].begin), below, counts[k]);
    inside = OTC_TEXT(e, "%s%s%s < %s", inside ? inside : "", inside ? " && " : "", index,
                      otc_spell_operand(&e->arena, e->tile->along[k].end));
  }
  return inside;
}

/* Unlike a statement's access, it also moves along an axis that has one element before it is padded. */
static const char *padding_element(otc_emitter *e, int rank) {
  const char *offset = "0";
  for (int k = 0; k < rank; k++)
    offset = OTC_TEXT(e, "%s + %" PRId64 " * (%s - %s)", offset, otc_pitch_of(e, e->tile, k),
                      otc_index_at(e, k), otc_spell_operand(&e->arena, e->tile->along[k].begin));
  return OTC_TEXT(e, "%s[%s]", otc_name_of_tile(e, e->tile), offset);
}

static void over_points(otc_emitter *e, otc_point_printer *print, int rank, bool pads) {
  int scope = e->defined.count;
  otc_open(e, "if (%s) {", open_points(e, rank, 1, pads));
  print(e);
  otc_close(e, scope);
  if (pads) otc_emit(e, "else %s = 0;", padding_element(e, rank));
  otc_close(e, scope);
}

static void assign(otc_emitter *e) { otc_emit_statement(e, otc_statement_of_tile(e, e->tile)); }

static void vote(otc_emitter *e, otc_point_printer *print) {
  over_points(e, print, otc_rank_of_tile(e, e->tile), false);
}

/* Over the reduced indices. The first moves by `step` from `first`. */
static void sum_up(otc_emitter *e, const char *first, int step) {
  const otc_tc_statement *s = otc_statement_of_tile(e, e->tile);
  int rank = otc_rank_of_tile(e, e->tile), scope = e->defined.count;
  otc_emit(e, "%s sum = %s;", otc_register_type(s->targets[0]->dtype), otc_identity_of(e, s));
  for (int k = rank; k < s->ranges.count; k++) {
    const char *index = e->indices[s->ranges.at[k].index] = otc_index_at(e, k);
    otc_open(e, "for (offset %s = %s; %s < %s; %s += %d) {", index, first, index, e->tile->along[k].end,
             index, step);
  }
  const char *operands[] = {otc_spell_operand(&e->arena, otc_value_of(e, s->values[0])), "sum"};
  otc_emit(e, "sum = %s;",
           otc_spell_call(&e->arena, otc_tc_update_fn(s->update), s->targets[0]->dtype, operands));
  for (int k = rank; k < s->ranges.count; k++) otc_close(e, scope);
}

static void window(otc_emitter *e) {
  sum_up(e, "0", 1);
  otc_emit(e, "%s = sum;", otc_element_of(e, otc_statement_of_tile(e, e->tile)->targets[0]));
}

/* The block takes a single row, and else a warp each. */
static void row_reduction(otc_emitter *e) {
  const otc_tc_statement *s = otc_statement_of_tile(e, e->tile);
  int rank = otc_rank_of_tile(e, e->tile),
      sharers = e->tile->along[rank - 1].most == 1 ? OTC_TILED_THREADS : WARP, scope = e->defined.count;
  otc_open(e, "if (%s) {", open_points(e, rank, sharers, false));
  sum_up(e, OTC_TEXT(e, "threadIdx.x %% %d", sharers), sharers);
  otc_emit(e, "sum = otc_combine_row<%d>(sum, %s());", sharers, otc_cuda_combiner(s->update));
  otc_emit(e, "if (threadIdx.x %% %d == 0) %s = sum;", sharers, otc_element_of(e, s->targets[0]));
  otc_close(e, scope);
  otc_close(e, scope);
}

/* ---- Copies ---- */

static void start_copy(otc_emitter *e, const char *to) {
  const otc_tile *tile = e->tile;
  int outer = otc_rank_of_tile(e, tile) - 2;
  bool is_whole = multiplier_of(e) >= OTC_BY_THREAD_TILES;
  otc_matrix from = otc_operand_of(e, 0);
  otc_emit(e, "otc_copy_tile<%" PRId64 ", %" PRId64 ", %" PRId64 ", %s>(%s, %s, (offset)(%s), %s, %s);",
           is_whole ? in_panels(tile->along[outer].most) : tile->along[outer].most,
           in_panels(tile->along[outer + 1].most), otc_pitch_of(e, tile, outer),
           otc_stage_of(e, tile)->is_aligned ? "true" : "false", to, from.address, from.stride,
           otc_length_of(e, tile, outer), otc_length_of(e, tile, outer + 1));
}

static void copy_now(otc_emitter *e) {
  start_copy(e, otc_name_of_tile(e, e->tile));
  otc_emit(e, "otc_end_copy_group();");
  otc_emit(e, "otc_wait_for_copies<0>();");
}

static bool takes_turns(const otc_emitter *e, const otc_tile *tile) {
  return otc_stage_of(e, tile)->kind == OTC_COPY_STAGE && tile->placement == OTC_IN_LOOP;
}

/* 0 if nothing is copied for each run. */
static int copies_in_turn(const otc_emitter *e) {
  for (int i = 0; i < e->part->tiles.count; i++)
    if (takes_turns(e, e->part->tiles.at[i])) return e->part->tiles.at[i]->copies;
  return 0;
}

static const char *copy_for_run(otc_emitter *e, const otc_tile *tile, const char *run) {
  const char *type = otc_memory_type(otc_statement_of_tile(e, tile)->targets[0]->dtype);
  return OTC_TEXT(e, "(%s *)(tiles + %" PRId64 " + %s %% %d * %" PRId64 ")", type, tile->offset, run,
                  tile->copies, tile->bytes);
}

static void define_fetch(otc_emitter *e, bool of_weights) {
  int scope = otc_open(e, "auto fetch_%s = [&](offset run) {", of_weights ? "weights" : "others");
  otc_emit(e, "if (run >= runs) return;");
  otc_define_run(e, "run");
  for (int i = 0; i < e->part->tiles.count; i++) {
    e->tile = e->part->tiles.at[i];
    if (takes_turns(e, e->tile) && otc_stage_of(e, e->tile)->is_constant == of_weights)
      start_copy(e, copy_for_run(e, e->tile, "run"));
  }
  otc_forget(e, scope);
  e->depth--;
  otc_emit(e, "};");
}

/* ---- Products ---- */

static void declare_sums(otc_emitter *e, const otc_tile *tile) {
  int rows = otc_rows_position(e);
  otc_emit(e, "otc_%s_tiles<%" PRId64 ", %" PRId64 "%s> %s_sums;",
           multiplier_of(e) == OTC_BY_TENSOR_CORES ? "tensor" : "thread", in_panels(tile->along[rows].most),
           in_panels(tile->along[rows + 1].most),
           otc_statement_of_tile(e, tile)->targets[0]->dtype == OTC_I32 ? ", int32" : "",
           otc_name_of_tile(e, tile));
}

static void store_sums(otc_emitter *e, const otc_tile *tile) {
  const char *name = otc_name_of_tile(e, tile);
  otc_emit(e, "otc_store_sums(%s, %" PRId64 ", %s_sums);", name, otc_pitch_of(e, tile, otc_rows_position(e)),
           name);
}

static void dot_packed_columns(otc_emitter *e) {
  const otc_tile *tile = e->tile;
  int rows = otc_rows_position(e);
  otc_matrix a = otc_operand_of(e, 0);
  otc_emit(e, "otc_dot_packed<%" PRId64 ", %s>(%s, %" PRId64 ", %s, %s, %s, %s, %s, %s, run > 0);",
           tile->along[rows].most, otc_packed_format(e, tile), otc_name_of_tile(e, tile),
           otc_pitch_of(e, tile, rows), a.address, a.stride, otc_packed_addresses(e),
           tile->along[rows + 2].begin, otc_length_of(e, tile, rows + 1), otc_length_of(e, tile, rows + 2));
}

static void product(otc_emitter *e) {
  const otc_tile *tile = e->tile;
  const otc_stage *stage = otc_stage_of(e, tile);
  int rows = otc_rows_position(e);
  const char *name = otc_name_of_tile(e, tile);
  otc_matrix a = otc_operand_of(e, 0), b = otc_operand_of(e, 1);
  if (multiplier_of(e) == OTC_BY_WARP_DOTS) {
    otc_emit(e,
             "otc_dot_columns<%" PRId64 ", %s, %s>(%s, %" PRId64
             ", %s, %s, %s, (offset)(%s), %s, %s, run > 0);",
             tile->along[rows].most, b.storage, stage->is_aligned ? "true" : "false", name,
             otc_pitch_of(e, tile, rows), a.address, a.stride, b.address, b.stride,
             otc_length_of(e, tile, rows + 1), otc_length_of(e, tile, rows + 2));
    return;
  }
  if (!tile->accumulates) declare_sums(e, tile);
  if (tile->accumulates && e->mapping->stages->softmax >= 0)
    otc_emit(e, "otc_scale_sums(%s_sums, %s);", name, otc_softmax_tiles_of(e).keep);
  otc_emit(e, "%s_sums.multiply<%" PRId64 ", %s, %s, %s, %s, %s>(%s, %s);", name,
           in_panels(tile->along[rows + 2].most), a.stride, b.stride,
           stage->has_contiguous_terms ? "true" : "false", a.storage, b.storage, a.address, b.address);
  if (!tile->accumulates) store_sums(e, tile);
}

static void softmax(otc_emitter *e) {
  otc_softmax_tiles t = otc_softmax_tiles_of(e);
  int rows = otc_rows_position(e);
  otc_emit(e,
           "otc_softmax_run<%" PRId64 ", %" PRId64 ", OTC_AS_%s>(%s, %" PRId64 ", %s, %" PRId64
           ", %s, %s, %s, %s, %s);",
           in_panels(t.weights->along[rows].most), in_panels(t.weights->along[rows + 1].most),
           otc_memory_type(otc_statement_of_tile(e, t.weights)->targets[0]->dtype),
           otc_name_of_tile(e, t.weights), otc_pitch_of(e, t.weights, rows), otc_name_of_tile(e, t.scores),
           otc_pitch_of(e, t.scores, rows), otc_length_of(e, t.top, rows), otc_length_of(e, t.top, rows + 1),
           otc_name_of_tile(e, t.top), t.keep, otc_name_of_tile(e, t.sum));
}

static bool sums_in_registers(const otc_emitter *e, const otc_tile *tile) {
  return tile->accumulates && otc_stage_of(e, tile)->kind == OTC_PRODUCT_STAGE &&
         multiplier_of(e) != OTC_BY_WARP_DOTS;
}

/* ---- The dialect ---- */

static void begin(otc_emitter *e) {
  otc_open_cuda_kernel(e);
  otc_emit(e, "char *tiles = otc_shared_memory();");
}

static void prefetch_weights(otc_emitter *e) {
  int rows = otc_rows_position(e), scope = otc_open(e, "{");
  otc_define_run(e, "0");
  int bits = otc_stage_of(e, e->tile)->packing.bits;
  const char *columns = otc_length_of(e, e->tile, rows + 1);
  if (bits) {
    otc_emit(e, "otc_prefetch_packed(%s, %s, end_term / %d);", otc_packed_addresses(e), columns, 8 / bits);
  } else {
    otc_matrix b = otc_operand_of(e, 1);
    otc_emit(e, "otc_prefetch_rows(%s, (offset)(%s), %s, end_term);", b.address, b.stride, columns);
  }
  otc_close(e, scope);
}

/* Weights do not depend on the previous kernel, so they are asked for before the wait. */
static void begin_part(otc_emitter *e) {
  int ahead = copies_in_turn(e) - 1;
  for (int i = 0; i < e->part->tiles.count; i++) {
    e->tile = e->part->tiles.at[i];
    if (sums_in_registers(e, e->tile)) declare_sums(e, e->tile);
    if (multiplier_of(e) == OTC_BY_WARP_DOTS && otc_stage_of(e, e->tile)->kind == OTC_PRODUCT_STAGE)
      prefetch_weights(e);
  }
  for (int of_weights = 0; ahead > 0 && of_weights < 2; of_weights++) define_fetch(e, of_weights);
  if (ahead > 0) otc_emit(e, "for (offset run = 0; run < %d; run++) fetch_weights(run);", ahead);
  if (e->mapping->gpu.starts_early) otc_emit(e, "otc_wait_for_previous();");
  if (ahead > 0)
    otc_emit(e, "for (offset run = 0; run < %d; run++) fetch_others(run), otc_end_copy_group();", ahead);
}

/* After the barrier, every thread's copies for this run are there, and the last run's tiles are free. */
static void begin_run(otc_emitter *e) {
  int ahead = copies_in_turn(e) - 1;
  if (ahead > 0) otc_emit(e, "otc_wait_for_copies<%d>();", ahead - 1);
  otc_emit(e, "__syncthreads();");
  if (ahead > 0)
    otc_emit(e, "fetch_weights(run + %d), fetch_others(run + %d), otc_end_copy_group();", ahead, ahead);
  for (otc_tile **tile = e->part->tiles.at; tile < OTC_END(e->part->tiles); tile++)
    if (takes_turns(e, *tile))
      otc_emit(e, "%s = %s;", otc_name_of_tile(e, *tile), copy_for_run(e, *tile, "run"));
}

static void end_runs(otc_emitter *e) {
  otc_emit(e, "__syncthreads();");
  for (otc_tile **tile = e->part->tiles.at; tile < OTC_END(e->part->tiles); tile++)
    if (sums_in_registers(e, *tile)) store_sums(e, *tile);
  if (multiplier_of(e) != OTC_BY_WARP_DOTS) otc_emit(e, "__syncthreads();");
}

static void stage(otc_emitter *e) {
  switch (otc_stage_of(e, e->tile)->kind) {
  case OTC_COPY_STAGE: copy_now(e); break;
  case OTC_ROW_STAGE: row_reduction(e); break;
  case OTC_WINDOW_STAGE: over_points(e, window, otc_rank_of_tile(e, e->tile), false); break;
  case OTC_PRODUCT_STAGE: (otc_stage_of(e, e->tile)->packing.bits ? dot_packed_columns : product)(e); break;
  case OTC_SOFTMAX_STAGE: softmax(e); break;
  default: over_points(e, assign, otc_statement_of_tile(e, e->tile)->ranges.count, is_padded(e)); break;
  }
}

const otc_tile_dialect otc_cuda_tiles = {"blockIdx.x", "__syncthreads();", begin, begin_part,
                                         begin_run,    end_runs,           stage, vote};
