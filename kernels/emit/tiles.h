/* Prints a tiled kernel: for each part, the block's tile and then its stages, some of them for each run of
 * the terms. A dialect supplies what differs between C and CUDA. Functions are of `e->tile` unless they take
 * one. */
#pragma once
#include "kernels/emit/emitter.h"

typedef void otc_point_printer(otc_emitter *e);

typedef struct {
  const char *block;             /* the number of this one */
  const char *barrier;           /* between stages; or NULL */
  void (*begin)(otc_emitter *e); /* up to where `tiles` is the block's memory */
  /* After the block's bounds, up to its first stage. */
  void (*begin_part)(otc_emitter *e);
  /* At the start of each run of the terms, and after the last. */
  void (*begin_run)(otc_emitter *e);
  void (*end_runs)(otc_emitter *e);
  void (*stage)(otc_emitter *e);
  /* Loops over the points of an elementwise stage, for what `print` makes of each. It may raise `any` to 1.
   */
  void (*vote)(otc_emitter *e, otc_point_printer *print);
} otc_tile_dialect;

extern const otc_tile_dialect otc_c_tiles, otc_cuda_tiles;

void otc_emit_tiled_kernel(otc_emitter *e, const otc_tile_dialect *dialect);
/* Goes on to the next run of keys if none of this one has any weight. */
void otc_emit_skip(otc_emitter *e, const otc_tile_dialect *dialect);
/* Sets the sums of a softmax to 0. */
void otc_emit_softmax_start(otc_emitter *e);
/* Opens a scope in which the block has the merged results of all that share its keys. */
int otc_open_merge(otc_emitter *e, const otc_tile_dialect *dialect);

/* Defines the bounds of the terms in the run of that number. */
void otc_define_run(otc_emitter *e, const char *run);
/* In the order of the statement's ranges. */
const char *otc_index_at(const otc_emitter *e, int position);
const char *otc_length_of(otc_emitter *e, const otc_tile *tile, int position);
/* Makes every index stand for its first value. */
void otc_go_to_origin(otc_emitter *e);

const char *otc_name_of_tile(otc_emitter *e, const otc_tile *tile);
/* Of the statement's own target, or of what it reads. */
const char *otc_tile_element(otc_emitter *e, const otc_tc_expr *access);
/* Of that element from lane to lane. A tile's pitches are not its tensor's. */
otc_progress otc_progress_in_tile(const otc_emitter *e, const otc_tc_expr *access);
/* In elements, between neighbours along an axis. */
int64_t otc_pitch_of(const otc_emitter *e, const otc_tile *tile, int axis);

/* An operand of a product, where its tile starts. */
typedef struct {
  const char *address, *stride; /* along the index that is not contiguous */
  const char *storage;          /* an otc_storage of the prelude */
  const otc_tile *tile;         /* NULL if it is in memory */
} otc_matrix;
otc_matrix otc_operand_of(otc_emitter *e, int side);
/* Of packed weights: the codes, scales and zero points of the tile's first column, from term 0. Call it last
 * in a stage, since what it defines holds for that term. */
const char *otc_packed_addresses(otc_emitter *e);
/* The fields of the prelude's otc_format. */
const char *otc_packed_format(otc_emitter *e, const otc_tile *tile);

static inline const otc_tc_statement *otc_statement_of_tile(const otc_emitter *e, const otc_tile *tile) {
  return &e->tc->statements.at[tile->statement];
}

static inline const otc_stage *otc_stage_of(const otc_emitter *e, const otc_tile *tile) {
  return &e->mapping->stages->at[tile->statement];
}

static inline int otc_rank_of_tile(const otc_emitter *e, const otc_tile *tile) {
  return otc_statement_of_tile(e, tile)->targets[0]->arg_count;
}

/* Among a contraction's indices or axes. The columns come next, and then the terms. */
static inline int otc_rows_position(const otc_emitter *e) { return e->mapping->stages->batch >= 0; }

/* What a softmax works on. The maxima have `keep` behind them. */
typedef struct {
  const otc_tile *scores, *top, *weights, *sum;
  const char *keep;
} otc_softmax_tiles;
otc_softmax_tiles otc_softmax_tiles_of(otc_emitter *e);
