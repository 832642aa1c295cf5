#include "lower/tiles/tiling.h"

#include "lower/mapping/access_analysis.h"
#include "lower/tiles/tile_sizes.h"

const otc_tc_statement *otc_statement_of_part(const otc_tc *tc, const otc_stages *stages, int part) {
  int statement = 0;
  while (stages->at[statement].part != part) statement++;
  return &tc->statements.at[statement];
}

const otc_tile *otc_tile_of_statement(const otc_part_tiling *part, int statement) {
  for (int i = 0; i < part->tiles.count; i++)
    if (part->tiles.at[i]->statement == statement) return part->tiles.at[i];
  return NULL;
}

static otc_size extent_of(const otc_tc *tc, int index) {
  return index < 0 ? 1 : otc_expression_of(&tc->sizes.at[index]);
}

/* Few queries would leave most of a device idle. The rule reads no length of the keys that can change. */
static int choose_splits(const otc_target *target, const otc_tc *tc, const otc_stages *stages) {
  enum {
    FEW_QUERIES = 16,
    FEW_KEYS = 128,
    CPU_BLOCKS = 24,
    CPU_SPLITS = 4,
    GPU_BLOCKS = 256,
    GPU_SPLITS = 32
  };
  if (stages->softmax < 0) return 1;
  otc_size batch = extent_of(tc, stages->batch), rows = extent_of(tc, stages->rows),
           keys = extent_of(tc, stages->terms);
  if (otc_is_symbolic(rows) || rows > FEW_QUERIES || keys <= FEW_KEYS) return 1;
  int64_t splits = target->gpu ? otc_min_i64(GPU_BLOCKS / otc_size_typical(batch), GPU_SPLITS)
                               : otc_min_i64(CPU_BLOCKS / otc_size_typical(batch), CPU_SPLITS);
  return splits > 1 && otc_size_at_most(batch, OTC_MAX_SHARED_TILES) ? (int)splits : 1;
}

static bool reads(const otc_tc_expr *expr, int tensor, int *budget) {
  bool found = --*budget < 0 || (expr->kind == OTC_TC_READ && expr->id == tensor);
  for (int i = 0; !found && i < expr->arg_count; i++) found = reads(expr->args[i], tensor, budget);
  return found;
}

static bool is_positive_literal(const otc_tc_expr *expr) {
  return expr->kind == OTC_TC_LITERAL && otc_is_float(expr->dtype) && expr->literal.f > 0;
}

/* Whether the score never falls as the product rises. `*is_masked` is set if anything else has a say. */
static bool rises_with(const otc_tc_expr *score, int product, int *budget, bool *is_masked) {
  if (score->kind == OTC_TC_READ && score->id == product) return true;
  if (!reads(score, product, budget)) return *is_masked |= score->kind != OTC_TC_LITERAL, true;
  const otc_tc_expr *const *args = score->args;
  if (*budget < 0 || (score->kind != OTC_TC_CALL && score->kind != OTC_TC_CAST) ||
      !otc_is_float(score->dtype))
    return false;
  if (score->kind == OTC_TC_CAST || score->id == OTC_TANH)
    return rises_with(args[0], product, budget, is_masked);
  if (score->id == OTC_MUL || score->id == OTC_DIV)
    return (is_positive_literal(args[1]) && rises_with(args[0], product, budget, is_masked)) ||
           (score->id == OTC_MUL && is_positive_literal(args[0]) &&
            rises_with(args[1], product, budget, is_masked));
  bool rises = score->id == OTC_ADD || score->id == OTC_MIN || score->id == OTC_MAX ||
               (score->id == OTC_SUB && !reads(args[1], product, budget)) ||
               (score->id == OTC_SELECT && !reads(args[0], product, budget));
  for (int i = 0; rises && i < score->arg_count; i++) rises = rises_with(args[i], product, budget, is_masked);
  return rises;
}

/* With few queries, making sure that hidden keys are finite costs as much as using them. */
static bool may_skip_keys(const otc_target *target, const otc_tc *tc, const otc_stages *stages) {
  enum { FEW_QUERIES = 16, MOST_VISITS = 1 << 14 };
  int scores = stages->softmax - 1;
  bool is_masked = false;
  if (scores < 1 || stages->at[scores - 1].kind != OTC_PRODUCT_STAGE) return false;
  if (!target->finite_math && extent_of(tc, stages->rows) <= FEW_QUERIES) return false;
  return rises_with(tc->statements.at[scores].values[0], tc->statements.at[scores - 1].targets[0]->id,
                    &(int){MOST_VISITS}, &is_masked) &&
         is_masked;
}

static otc_digest stages_digest(const otc_tc *tc, const otc_stages *stages) {
  int64_t whole[] = {stages->multiplier, stages->batch, stages->rows, stages->terms, stages->softmax};
  otc_digest digest = otc_digest_bytes(otc_tc_instance(tc), whole, sizeof whole);
  for (const otc_stage *s = stages->at; s < stages->at + tc->statements.count; s++) {
    int64_t choices[] = {s->kind, s->part, s->has_contiguous_terms, s->is_aligned,
                         s->is_constant | s->packing.narrows << 1};
    digest = otc_digest_bytes(digest, choices, sizeof choices);
    for (int k = 0; k < 2; k++)
      if (s->strides[k]) digest = otc_digest_join(digest, s->strides[k]->digest);
  }
  return digest;
}

/* NULL if there is none. */
static const otc_tiling *find_tiling(otc_fusion *fusion, const otc_tc *tc, const otc_stages *stages) {
  int splits = choose_splits(fusion->target, tc, stages);
  otc_digest key = otc_digest_int(stages_digest(tc, stages), splits);
  for (int index = 0; index < tc->indices.count; index++)
    key = otc_digest_int(key, tc->sizes.at[index].value);
  otc_tiling *tiling = otc_table_get(&fusion->tilings, key);
  if (!tiling) {
    tiling = OTC_NEW(&fusion->arena, otc_tiling, 1);
    *tiling = (otc_tiling){.splits = splits,
                           .may_skip = may_skip_keys(fusion->target, tc, stages),
                           .scans_hidden = !fusion->target->finite_math};
    if (!otc_size_tiles(fusion->target, tc, stages, &fusion->arena, tiling)) tiling->parts = NULL;
    otc_table_put(&fusion->tilings, &fusion->arena, key, tiling);
  }
  return tiling->parts ? tiling : NULL;
}

static otc_size count_blocks(const otc_tc *tc, const otc_stages *stages, const otc_tiling *tiling) {
  otc_size blocks = 0;
  for (int part = 0; part < stages->part_count; part++) {
    const otc_tc_statement *s = otc_statement_of_part(tc, stages, part);
    otc_size count = tiling->splits;
    for (const otc_tc_range *range = s->ranges.at; range < OTC_END(s->ranges); range++)
      if (tiling->parts[part].sizes[range->index])
        count = otc_size_mul(
            count, otc_size_ceil_div(extent_of(tc, range->index), tiling->parts[part].sizes[range->index]));
    blocks = otc_size_add(blocks, count);
  }
  return blocks;
}

/* About, in operations on a vector. */
static int64_t work_of_block(const otc_tc *tc, const otc_tiling *tiling) {
  double work = 0;
  for (int i = 0; i < tiling->parts[0].tiles.count; i++) {
    const otc_tile *tile = tiling->parts[0].tiles.at[i];
    const otc_tc_statement *s = &tc->statements.at[tile->statement];
    double points = 1;
    for (int k = 0; k < s->ranges.count; k++) points *= (double)otc_chosen(tile->along[k].most, OTC_PANEL);
    work += points / OTC_PANEL;
  }
  return (int64_t)work + 1;
}

bool otc_map_tiles(otc_fusion *fusion, const otc_tc *tc, const otc_stages *stages, otc_mapping *m) {
  enum { SERIAL_WORK = 4096 };
  const otc_target *target = fusion->target;
  *m = (otc_mapping){stages->rows < 0      ? OTC_STENCIL
                     : stages->softmax < 0 ? OTC_PRODUCT
                                           : OTC_ATTENTION_TILES,
                     .stages = stages, .tiling = find_tiling(fusion, tc, stages)};
  if (!m->tiling) return false;
  m->axes[OTC_P] =
      (otc_axis){.per_block = 1, .threads = 1, .actual_iterations = count_blocks(tc, stages, m->tiling)};
  m->axes[OTC_R] = (otc_axis){.threads = 1, .actual_iterations = work_of_block(tc, m->tiling)};
  m->axes[OTC_X] = (otc_axis){.threads = m->tiling->threads, .actual_iterations = 1};
  if (otc_splits_keys(m))
    m->workspace_bytes = otc_size_mul(m->axes[OTC_P].actual_iterations, m->tiling->split_bytes);
  otc_start_staged_mapping(target, tc, m);
  if (!target->gpu) m->cpu.serial_points = SERIAL_WORK;
  return true;
}

otc_digest otc_tiling_digest(const otc_tc *tc, const otc_mapping *m) {
  const otc_tiling *t = m->tiling;
  bool gpu = otc_is_for_gpu(m);
  int64_t choices[] = {t->threads,
                       t->bytes,
                       t->splits,
                       t->may_skip,
                       t->scans_hidden,
                       gpu && m->gpu.wide_index,
                       gpu && m->gpu.starts_early,
                       gpu && m->gpu.reads_sizes};
  otc_digest digest = otc_digest_bytes(stages_digest(tc, m->stages), choices, sizeof choices);
  for (int part = 0; part < m->stages->part_count; part++)
    digest = otc_digest_bytes(digest, t->parts[part].sizes, sizeof t->parts[part].sizes);
  return digest;
}

static otc_status print_part(otc_polyhedral_model *model, const otc_mapping *m, int number, otc_text *out) {
  static const char *const placements[] = {"", ", for each run of the terms", ", after the last run"};
  const otc_tc *tc = model->tc;
  otc_part_tiling part = m->tiling->parts[number];
  otc_text_printf(out, "# a tile of %s:",
                  tc->tensors.at[otc_statement_of_part(tc, m->stages, number)->targets[0]->id].name);
  for (int index = 0; index < tc->indices.count; index++)
    if (part.sizes[index])
      otc_text_printf(out, " %s by %lld", tc->indices.at[index], (long long)part.sizes[index]);
  otc_text_printf(out, "\n");
  for (int i = 0; i < part.tiles.count; i++) {
    const otc_tile *tile = part.tiles.at[i];
    const otc_tc_expr *target = tc->statements.at[tile->statement].targets[0];
    otc_text_printf(out, "#   S%d: %s", tile->statement, tc->tensors.at[target->id].name);
    for (int axis = 0; tile->bytes && axis < target->arg_count; axis++)
      otc_text_printf(out, "[%lld]", (long long)tile->along[axis].most);
    otc_text_printf(out, "%s%s\n",
                    !tile->bytes        ? ""
                    : otc_is_for_gpu(m) ? " in shared memory"
                                        : " on the stack",
                    placements[tile->placement]);
  }
  otc_text_printf(out, "# footprints:\n");
  return otc_find_footprints(model, m->stages, number, &model->arena, &part, out);
}

otc_status otc_print_tiling(const otc_tc *tc, const otc_mapping *m, otc_text *out) {
  otc_polyhedral_model model;
  otc_status status = otc_open_model(&model, tc);
  otc_text_printf(out, "# bytes of tiles in each block: %lld\n", (long long)m->tiling->bytes);
  if (m->tiling->splits > 1)
    otc_text_printf(out, "# the keys are split among %d blocks\n", m->tiling->splits);
  if (m->tiling->may_skip) otc_text_printf(out, "# hidden runs of keys are skipped\n");
  if (!status) otc_print_dependences(&model, out);
  for (int part = 0; !status && part < m->stages->part_count; part++)
    status = print_part(&model, m, part, out);
  otc_close_model(&model);
  return status;
}
