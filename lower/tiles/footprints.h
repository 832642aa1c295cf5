/* What one block of a tiled kernel computes of each statement.
 *
 * A tile of the results goes back through the access relations: what it reads of a temporary, widened to a
 * box, is the tile of the statement that writes it. For Y(i) = T(i) + T(i + 2) and a tile [i_begin, i_end) of
 * up to 32, T is computed on [i_begin, i_end + 2) and needs room for 34. Reads that lie far apart get a tile
 * each. */
#pragma once
#include "lower/polyhedral/model.h"
#include "lower/tiles/stages.h"

/* The bounds are C text over the dynamic sizes, and over i_begin and i_end for each index i that is tiled. */
typedef struct {
  const char *begin, *end;
  int64_t most; /* values between them; 0 if there is no bound */
} otc_interval;

/* The loop over runs of the terms. */
typedef enum { OTC_BEFORE_LOOP, OTC_IN_LOOP, OTC_AFTER_LOOP } otc_placement;

typedef struct otc_tile {
  int statement;
  otc_interval along[OTC_MAX_DIMS]; /* by position in the statement's ranges */
  otc_placement placement;
  bool accumulates;  /* over that loop */
  otc_table sources; /* by the digest of a read of a temporary, the tile that has it */
  /* The rest is of a temporary, and the mapper's to set. */
  int64_t room[OTC_MAX_DIMS]; /* by axis, in elements */
  int64_t offset, bytes;      /* in the block's memory; of one copy */
  int copies;                 /* that take turns, so that the next can load meanwhile */
} otc_tile;

typedef struct {
  int64_t
      sizes[OTC_MAX_DIMS]; /* by index: of a tile of the results, or of a run of the terms; 0 for the whole */
  int64_t column_alignment;   /* that a product's tiles start at a multiple of */
  OTC_LIST(otc_tile *) tiles; /* producers first */
} otc_part_tiling;

/* Fills `out->tiles`, which live in `arena`. `text`, unless NULL, gets every footprint as a comment. */
otc_status otc_find_footprints(otc_polyhedral_model *model, const otc_stages *stages, int part,
                               otc_arena *arena, otc_part_tiling *out, otc_text *text);

static inline otc_tile *otc_source_tile(const otc_tile *reader, const otc_tc_expr *read) {
  return otc_table_get(&reader->sources, read->digest);
}
