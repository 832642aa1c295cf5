/* Chooses the tiles of a tiled kernel, and lays out those that a block holds. */
#pragma once
#include "lower/mapping/mapping.h"
#include "lower/tiles/footprints.h"

/* Of the blocks that share a tile's keys, the last to end merges their results. It counts in a word of its
 * own. */
enum { OTC_MAX_SHARED_TILES = 256, OTC_REGISTER_TILE_ROWS = 6, OTC_TILED_THREADS = 256 };

/* It has nothing of one kernel's sizes but their typical values, so kernels can share it. */
typedef struct otc_tiling {
  otc_part_tiling *parts;
  int threads;
  int64_t bytes;       /* of a block's tiles, on the stack or in shared memory */
  int splits;          /* the blocks that share the keys of a tile */
  int64_t split_bytes; /* of the partial results of each */
  bool may_skip,
      scans_hidden; /* keys that a mask hides; and whether it first makes sure that they are finite */
} otc_tiling;

static inline bool otc_splits_keys(const otc_mapping *m) { return m->tiling && m->tiling->splits > 1; }

/* False if no tiles fit, or they would compute too much twice. */
bool otc_map_tiles(otc_fusion *fusion, const otc_tc *tc, const otc_stages *stages, otc_mapping *out);
otc_digest otc_tiling_digest(const otc_tc *tc, const otc_mapping *mapping);
/* With its dependences and footprints. */
otc_status otc_print_tiling(const otc_tc *tc, const otc_mapping *mapping, otc_text *out);

/* The first statement that writes a part, whose indices are the tiled ones. */
const otc_tc_statement *otc_statement_of_part(const otc_tc *tc, const otc_stages *stages, int part);
/* The first of a statement. */
const otc_tile *otc_tile_of_statement(const otc_part_tiling *part, int statement);
static inline int otc_last_product(const otc_tc *tc, const otc_stages *stages) {
  int statement = tc->statements.count - 1;
  while (statement >= 0 && stages->at[statement].kind != OTC_PRODUCT_STAGE) statement--;
  return statement;
}
