#include "kernels/emit/tiles.h"

#include "kernels/emit/spelling.h"

#include <inttypes.h>
#include <string.h>

/* ---- Tiles ---- */

const char *otc_name_of_tile(otc_emitter *e, const otc_tile *tile) {
  int earlier = 0;
  for (otc_tile **other = e->part->tiles.at; *other != tile; other++)
    earlier += (*other)->statement == tile->statement;
  const char *name = otc_name_of_tensor(e, otc_statement_of_tile(e, tile)->targets[0]->id);
  return earlier ? OTC_TEXT(e, "%s_%d", name, earlier) : name;
}

int64_t otc_pitch_of(const otc_emitter *e, const otc_tile *tile, int axis) {
  int64_t pitch = 1;
  while (++axis < otc_rank_of_tile(e, tile)) pitch *= tile->room[axis];
  return pitch;
}

static const char *less(otc_emitter *e, const char *a, const char *b) {
  if (strcmp(a, b) == 0) return "0";
  return strcmp(b, "0") == 0
             ? a
             : OTC_TEXT(e, "%s - %s", otc_spell_operand(&e->arena, a), otc_spell_operand(&e->arena, b));
}

static const otc_tile *tile_holding(const otc_emitter *e, const otc_tc_expr *access) {
  return access == otc_statement_of_tile(e, e->tile)->targets[0] ? e->tile : otc_source_tile(e->tile, access);
}

otc_progress otc_progress_in_tile(const otc_emitter *e, const otc_tc_expr *access) {
  otc_progress offset = {true, 0};
  for (int axis = 0; axis < access->arg_count; axis++) {
    otc_progress subscript = otc_progress_of(&e->lanes, access->args[axis]);
    offset.known &= subscript.known;
    offset.step += subscript.step * otc_pitch_of(e, tile_holding(e, access), axis);
  }
  return offset;
}

const char *otc_tile_element(otc_emitter *e, const otc_tc_expr *access) {
  const otc_tile *tile = tile_holding(e, access);
  const char *offset = NULL;
  for (int axis = 0; axis < access->arg_count; axis++) {
    const char *within = tile->along[axis].most == 1
                             ? "0"
                             : less(e, otc_value_of(e, access->args[axis]), tile->along[axis].begin);
    int64_t pitch = otc_pitch_of(e, tile, axis);
    if (strcmp(within, "0") == 0) continue;
    within = otc_spell_operand(&e->arena, within);
    if (pitch > 1) within = OTC_TEXT(e, "%" PRId64 " * %s", pitch, within);
    offset = offset ? OTC_TEXT(e, "%s + %s", offset, within) : within;
  }
  return OTC_TEXT(e, "%s[%s]", otc_name_of_tile(e, tile), offset ? offset : "0");
}

const char *otc_index_at(const otc_emitter *e, int position) {
  return e->tc->indices.at[otc_statement_of_tile(e, e->tile)->ranges.at[position].index];
}

const char *otc_length_of(otc_emitter *e, const otc_tile *tile, int position) {
  return less(e, tile->along[position].end, tile->along[position].begin);
}

void otc_go_to_origin(otc_emitter *e) {
  const otc_tc_statement *s = otc_statement_of_tile(e, e->tile);
  for (int k = 0; k < s->ranges.count; k++)
    e->indices[s->ranges.at[k].index] = otc_spell_operand(&e->arena, e->tile->along[k].begin);
}

otc_matrix otc_operand_of(otc_emitter *e, int side) {
  const otc_tc_expr *value = otc_statement_of_tile(e, e->tile)->values[0],
                    *stride = otc_stage_of(e, e->tile)->strides[side];
  const otc_tc_expr *read =
      value->kind == OTC_TC_READ ? value : otc_factor_of(otc_statement_of_tile(e, e->tile), side);
  otc_go_to_origin(e);
  otc_matrix m = {OTC_TEXT(e, "&%s", otc_element_of(e, read)), stride ? otc_value_of(e, stride) : "OTC_PANEL",
                  OTC_TEXT(e, "OTC_AS_%s", otc_memory_type(read->dtype)), otc_source_tile(e->tile, read)};
  if (m.tile) m.stride = OTC_TEXT(e, "%" PRId64, otc_pitch_of(e, m.tile, otc_rows_position(e)));
  return m;
}

const char *otc_packed_addresses(otc_emitter *e) {
  const otc_tc_statement *s = otc_statement_of_tile(e, e->tile);
  const otc_tc_expr *const *reads = otc_stage_of(e, e->tile)->packing.reads;
  otc_go_to_origin(e);
  e->indices[s->ranges.at[s->ranges.count - 1].index] = "0";
  const char *codes = otc_element_of(e, reads[OTC_CODES_READ]),
             *scales = otc_element_of(e, reads[OTC_SCALES_READ]);
  return OTC_TEXT(e, "&%s, &%s, %s", codes, scales,
                  reads[OTC_ZEROS_READ] ? OTC_TEXT(e, "&%s", otc_element_of(e, reads[OTC_ZEROS_READ])) : "0");
}

const char *otc_packed_format(otc_emitter *e, const otc_tile *tile) {
  const otc_packing *p = &otc_stage_of(e, tile)->packing;
  const otc_tc_statement *s = otc_statement_of_tile(e, tile);
  return OTC_TEXT(e, "%" PRId64 ", %" PRId64 ", %d, %d, %d, OTC_AS_%s, OTC_AS_%s",
                  e->tc->sizes.at[s->ranges.at[s->ranges.count - 1].index].value, p->block, p->bits, p->zero,
                  p->reads[OTC_ZEROS_READ] != NULL, otc_memory_type(p->reads[OTC_CODES_READ]->dtype),
                  otc_memory_type(p->reads[OTC_SCALES_READ]->dtype));
}

/* ---- Which tile a block has ---- */

static const char *extent_of(otc_emitter *e, int index) {
  const otc_tc_size *size = &e->tc->sizes.at[index];
  return size->dynamic_multiple ? size->name : OTC_TEXT(e, "%" PRId64, size->value);
}

static const char *tile_count(otc_emitter *e, int index, int64_t size) {
  const otc_tc_size *extent = &e->tc->sizes.at[index];
  if (!extent->dynamic_multiple) return OTC_TEXT(e, "%" PRId64, otc_ceil_div(extent->value, size));
  return size == 1 ? extent->name
                   : OTC_TEXT(e, "((%s + %" PRId64 ") / %" PRId64 ")", extent->name, size - 1, size);
}

static const char *tiles_of_part(otc_emitter *e, int part) {
  const otc_tc_statement *s = otc_statement_of_part(e->tc, e->mapping->stages, part);
  const char *product = NULL;
  for (const otc_tc_range *range = s->ranges.at; range < OTC_END(s->ranges); range++) {
    int64_t size = e->mapping->tiling->parts[part].sizes[range->index];
    if (size)
      product = OTC_TEXT(e, "%s%s%s", product ? product : "", product ? " * " : "",
                         tile_count(e, range->index, size));
  }
  return product ? product : "1";
}

/* A processor's threads get equal numbers of blocks, so its rows are shared out evenly. */
static void define_bounds(otc_emitter *e, int part) {
  const otc_tc_statement *s = otc_statement_of_part(e->tc, e->mapping->stages, part);
  for (int k = s->ranges.count - 1; k >= 0; k--) {
    int index = s->ranges.at[k].index;
    int64_t most = e->part->sizes[index];
    if (!most) continue;
    const char *name = e->tc->indices.at[index], *extent = extent_of(e, index),
               *count = tile_count(e, index, most), *size = OTC_TEXT(e, "%" PRId64, most);
    if (index == e->mapping->stages->rows && !otc_is_for_gpu(e->mapping) &&
        most % OTC_REGISTER_TILE_ROWS == 0) {
      otc_emit(e, "const offset height = ((%s - 1) / %s / %d + 1) * %d;", extent, count,
               OTC_REGISTER_TILE_ROWS, OTC_REGISTER_TILE_ROWS);
      size = "height";
    }
    otc_emit(e, "const offset %s_begin = rest %% %s * %s, %s_end = otc_min(%s_begin + %s, %s);", name, count,
             size, name, name, size, extent);
    otc_emit(e, "rest /= %s;", count);
  }
}

/* ---- Runs of the terms ---- */

static int64_t run_length(const otc_emitter *e) {
  return e->mapping->stages->terms < 0 ? 0 : e->part->sizes[e->mapping->stages->terms];
}

/* Each split has whole panels of keys. Where runs may be skipped, they start at the rows' own keys, whose
 * scores then show that those far from them have no weight. */
static void define_runs(otc_emitter *e) {
  const otc_stages *stages = e->mapping->stages;
  const otc_tiling *tiling = e->mapping->tiling;
  const char *extent = extent_of(e, stages->terms);
  int64_t length = run_length(e);
  if (tiling->splits > 1) {
    otc_emit(e, "const offset share = (%s + %d) / %d * %d;", extent, tiling->splits * OTC_PANEL - 1,
             tiling->splits * OTC_PANEL, OTC_PANEL);
    otc_emit(
        e, "const offset first_term = otc_min(rest * share, %s), end_term = otc_min(first_term + share, %s);",
        extent, extent);
  } else {
    otc_emit(e, "const offset first_term = 0, end_term = %s;", extent);
  }
  otc_emit(e, "const offset runs = (end_term - first_term + %" PRId64 ") / %" PRId64 ";", length - 1, length);
  if (tiling->may_skip && tiling->splits == 1)
    otc_emit(e, "const offset first_run = otc_max(%s + %s - %s, 0) / %" PRId64 ";",
             otc_tile_of_statement(e->part, stages->softmax)->along[otc_rows_position(e)].begin, extent,
             extent_of(e, stages->rows), length);
}

void otc_define_run(otc_emitter *e, const char *run) {
  const otc_tiling *tiling = e->mapping->tiling;
  const char *name = e->tc->indices.at[e->mapping->stages->terms];
  if (tiling->may_skip && tiling->splits == 1) run = OTC_TEXT(e, "(first_run + %s) %% runs", run);
  otc_emit(e,
           "const offset %s_begin = first_term + %s * %" PRId64 ", %s_end = otc_min(%s_begin + %" PRId64
           ", end_term);",
           name, run, run_length(e), name, name, run_length(e));
}

/* ---- Stages ---- */

static bool needs_scores(const otc_emitter *e, const otc_tile *tile) {
  int softmax = e->mapping->stages->softmax;
  return otc_stage_of(e, tile)->kind == OTC_PRODUCT_STAGE ||
         (tile->statement >= softmax - 1 && tile->statement <= softmax + 2);
}

static void emit_stage(otc_emitter *e, const otc_tile_dialect *dialect, const otc_tile *tile) {
  const otc_stage *stage = otc_stage_of(e, tile);
  if (stage->kind == OTC_ABSORBED_STAGE || (stage->kind == OTC_COPY_STAGE && tile->placement == OTC_IN_LOOP))
    return;
  e->tile = tile;
  int scope = otc_open(e, "{ // S%d", tile->statement);
  dialect->stage(e);
  otc_close(e, scope);
  bool is_last = stage->part >= 0 || (tile->accumulates && stage->kind == OTC_PRODUCT_STAGE);
  if (dialect->barrier && !is_last) otc_emit(e, "%s", dialect->barrier);
}

static void emit_stages(otc_emitter *e, const otc_tile_dialect *dialect, otc_placement placement) {
  bool may_skip = placement == OTC_IN_LOOP && e->mapping->tiling->may_skip;
  for (int after_skip = !may_skip; after_skip < 2; after_skip++) {
    for (int i = 0; i < e->part->tiles.count; i++) {
      const otc_tile *tile = e->part->tiles.at[i];
      if (tile->placement == placement && (!may_skip || needs_scores(e, tile) == after_skip))
        emit_stage(e, dialect, tile);
    }
    if (!after_skip) otc_emit_skip(e, dialect);
  }
}

static void emit_part(otc_emitter *e, const otc_tile_dialect *dialect, int part) {
  e->part = &e->mapping->tiling->parts[part];
  define_bounds(e, part);
  for (int i = 0; i < e->part->tiles.count; i++) {
    const otc_tile *tile = e->part->tiles.at[i];
    const char *type = otc_memory_type(otc_statement_of_tile(e, tile)->targets[0]->dtype);
    if (tile->bytes)
      otc_emit(e, "%s *%s = (%s *)(tiles + %" PRId64 ");", type, otc_name_of_tile(e, tile), type,
               tile->offset);
  }
  if (run_length(e)) define_runs(e);
  dialect->begin_part(e);
  emit_stages(e, dialect, OTC_BEFORE_LOOP);
  if (!run_length(e)) return;
  if (e->mapping->stages->softmax >= 0) otc_emit_softmax_start(e);
  int scope = otc_open(e, "for (offset run = 0; run < runs; run++) {");
  dialect->begin_run(e);
  otc_define_run(e, "run");
  emit_stages(e, dialect, OTC_IN_LOOP);
  otc_close(e, scope);
  dialect->end_runs(e);
  if (otc_splits_keys(e->mapping)) scope = otc_open_merge(e, dialect);
  emit_stages(e, dialect, OTC_AFTER_LOOP);
  if (otc_splits_keys(e->mapping)) otc_close(e, scope);
}

void otc_emit_tiled_kernel(otc_emitter *e, const otc_tile_dialect *dialect) {
  int count = e->mapping->stages->part_count;
  e->lanes = otc_lanes_along(e->model, -1, 0);
  dialect->begin(e);
  otc_emit(e, "offset rest = %s;", dialect->block);
  if (otc_splits_keys(e->mapping))
    otc_emit(e, "const offset tile_count = %s, tile = rest %% tile_count;", tiles_of_part(e, 0));
  for (int part = 0; count > 1 && part < count; part++) {
    const char *taken = part ? OTC_TEXT(e, "(rest -= %s)", tiles_of_part(e, part - 1)) : "rest";
    int scope = otc_open(e, "%sif (%s < %s) {", part ? "else " : "", taken, tiles_of_part(e, part));
    emit_part(e, dialect, part);
    otc_close(e, scope);
  }
  if (count == 1) emit_part(e, dialect, 0);
  e->dialect->end(e);
}
