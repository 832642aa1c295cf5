/* What attention adds to the loop over its keys: a start, skipping, and the merge of splits. */
#include "kernels/emit/spelling.h"
#include "kernels/emit/tiles.h"

#include <inttypes.h>

otc_softmax_tiles otc_softmax_tiles_of(otc_emitter *e) {
  int softmax = e->mapping->stages->softmax;
  const otc_tile *top = otc_tile_of_statement(e->part, softmax);
  return (otc_softmax_tiles){
      otc_tile_of_statement(e->part, softmax - 1), top, otc_tile_of_statement(e->part, softmax + 1),
      otc_tile_of_statement(e->part, softmax + 2),
      OTC_TEXT(e, "%s + %" PRId64, otc_name_of_tile(e, top), top->bytes / (int64_t)sizeof(float))};
}

static int64_t floats_in(const otc_tile *tile) { return tile->bytes / (int64_t)sizeof(float); }

/* Of an operand of the product in `e->tile`. */
static const char *largest_in(otc_emitter *e, int side) {
  int rows = otc_rows_position(e), columns = rows + 1, terms = rows + 2;
  bool by_terms = !side || otc_stage_of(e, e->tile)->has_contiguous_terms;
  otc_matrix m = otc_operand_of(e, side);
  return OTC_TEXT(e, "otc_largest(%s, %s, %s, %s, %s)", m.address, m.storage, m.stride,
                  otc_length_of(e, e->tile,
                                !side      ? rows
                                : by_terms ? columns
                                           : terms),
                  otc_length_of(e, e->tile, by_terms ? terms : columns));
}

void otc_emit_softmax_start(otc_emitter *e) {
  otc_softmax_tiles tiles = otc_softmax_tiles_of(e);
  for (int i = 0; i < e->part->tiles.count; i++) {
    const otc_tile *tile = e->part->tiles.at[i];
    bool is_in_registers = otc_is_for_gpu(e->mapping) && otc_stage_of(e, tile)->kind == OTC_PRODUCT_STAGE;
    if (tile->accumulates && !is_in_registers)
      otc_emit(e, "otc_fill(%s, %" PRId64 ", %s);", otc_name_of_tile(e, tile), floats_in(tile),
               tile == tiles.top ? "-OTC_INFINITY" : "0");
  }
  if (e->mapping->tiling->may_skip && e->mapping->tiling->scans_hidden) otc_emit(e, "float reach = 0;");
}

/* ---- Skipping. The score function rises with the product, so a bound on that gives one on the scores. ----
 */

static void vote_at_point(otc_emitter *e) {
  otc_softmax_tiles tiles = otc_softmax_tiles_of(e);
  const otc_tc_statement *s = otc_statement_of_tile(e, tiles.scores);
  const otc_tc_expr *product = s[-1].targets[0];
  const char *row = e->indices[e->mapping->stages->rows];
  e->values[product->serial] = "bound";
  otc_emit(e, "any |= otc_has_weight(%s, %s[%s - %s]);", otc_value_of(e, s->values[0]),
           otc_name_of_tile(e, tiles.top), row,
           otc_spell_operand(&e->arena, tiles.top->along[otc_rows_position(e)].begin));
  e->values[product->serial] = NULL;
}

/* A causal mask or a window shows a run to the last row's first key, or to the first row's last, if at all.
 */
static void vote_at_corners(otc_emitter *e) {
  const otc_stages *stages = e->mapping->stages;
  for (int position = otc_rows_position(e); position <= otc_rows_position(e) + 1; position++) {
    int scope = otc_open(e, "{");
    otc_go_to_origin(e);
    e->indices[position == otc_rows_position(e) ? stages->rows : stages->terms] =
        OTC_TEXT(e, "((%s) - 1)", e->tile->along[position].end);
    vote_at_point(e);
    otc_close(e, scope);
  }
}

/* A weight of 0 still passes on a value that is not finite, and a key can make a masked score NaN. */
static void bound_product(otc_emitter *e) {
  const otc_tile *scores = e->tile,
                 *product = e->tile = otc_tile_of_statement(e->part, scores->statement - 1);
  otc_emit(e, "if (reach == 0) reach = %s * %s;", otc_length_of(e, product, otc_rows_position(e) + 2),
           largest_in(e, 0));
  otc_emit(e, "bound = reach * %s;", largest_in(e, 1));
  for (int i = 0; i < e->part->tiles.count; i++) {
    e->tile = e->part->tiles.at[i];
    if (e->tile->accumulates && otc_stage_of(e, e->tile)->kind == OTC_PRODUCT_STAGE)
      otc_emit(e, "any |= !(%s < OTC_INFINITY);", largest_in(e, 1));
  }
  e->tile = scores;
}

void otc_emit_skip(otc_emitter *e, const otc_tile_dialect *dialect) {
  e->tile = otc_softmax_tiles_of(e).scores;
  otc_emit(e, "float bound = 0;");
  otc_emit(e, "uint32 any = 0;");
  vote_at_corners(e);
  int scope = otc_open(e, "if (!any) {");
  if (e->mapping->tiling->scans_hidden)
    bound_product(e);
  else
    otc_emit(e, "bound = 0x1p100f;");
  dialect->vote(e, vote_at_point);
  otc_emit(e, "if (!otc_most_of_block(any)) continue;");
  otc_close(e, scope);
}

/* ---- Splits ---- */

int otc_open_merge(otc_emitter *e, const otc_tile_dialect *dialect) {
  const otc_tiling *tiling = e->mapping->tiling;
  otc_softmax_tiles tiles = otc_softmax_tiles_of(e);
  int64_t floats = tiling->split_bytes / (int64_t)sizeof(float), offset = 0;
  int rows = otc_rows_position(e);
  const char *top = otc_name_of_tile(e, tiles.top), *row_count = otc_length_of(e, tiles.top, rows);
  otc_emit(e, "const int64 stride = (int64)tile_count * %" PRId64 ";", floats);
  otc_emit(e, "float *splits = workspace + (int64)tile * %" PRId64 ";", floats);
  for (otc_tile **tile = e->part->tiles.at; tile < OTC_END(e->part->tiles); tile++) {
    if (!(*tile)->accumulates) continue;
    otc_emit(e, "otc_copy(splits + rest * stride + %" PRId64 ", %s, (%s) * %" PRId64 ");", offset,
             otc_name_of_tile(e, *tile), row_count, otc_pitch_of(e, *tile, rows));
    offset += floats_in(*tile);
  }
  int scope = otc_open(e, "if (otc_is_last(counters + tile, %d)) {", tiling->splits);
  otc_emit(e, "otc_merge_maxima(%s, splits, %d, stride, %s);", top, tiling->splits, row_count);
  if (dialect->barrier) otc_emit(e, "%s", dialect->barrier);
  offset = 0;
  for (otc_tile **tile = e->part->tiles.at; tile < OTC_END(e->part->tiles); tile++) {
    if (!(*tile)->accumulates) continue;
    if (*tile != tiles.top)
      otc_emit(e, "otc_merge_sums(%s, splits + %" PRId64 ", %" PRId64 ", %s, %s, splits, %d, stride, %s);",
               otc_name_of_tile(e, *tile), offset, otc_pitch_of(e, *tile, rows),
               *tile == tiles.sum ? "1" : otc_length_of(e, *tile, rows + 1), top, tiling->splits, row_count);
    offset += floats_in(*tile);
  }
  if (dialect->barrier) otc_emit(e, "%s", dialect->barrier);
  return scope;
}
