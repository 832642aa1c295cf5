/* Finds which operands a tiled product computes itself, a tile at a time, and has the others lie in memory.
 */
#include "fusion/tiles/tiles.h"
#include "graph/ir/packed.h"

enum { MAX_PROLOGUE = 64 };

static bool holds(const otc_tiled_group *tiled, otc_expr value) {
  for (int i = 0; i < tiled->before.count; i++)
    if (tiled->before.at[i] == value) return true;
  return false;
}

static otc_size row_length(otc_expr value) { return value->shape.rank ? otc_size_from_end(value, 1) : 1; }

/* Whether each row of `user` needs only the same row of its operands. */
static bool keeps_rows(otc_expr user) {
  otc_expr operand = user->operands[0];
  int last = user->shape.rank - 1;
  if (user->kind == OTC_RESHAPE) return row_length(user) == row_length(operand);
  if (user->kind == OTC_REDUCE) return user->axes == 1U << last;
  if (user->kind != OTC_VIEW) return user->kind == OTC_MAP || user->kind == OTC_CAST;
  bool spreads =
      operand->shape.rank == user->shape.rank && row_length(operand) == 1 && !user->view->step[last];
  for (int k = 0; spreads && k < last; k++)
    spreads = operand->shape.dims[k] == user->shape.dims[k] &&
              (user->shape.dims[k] == 1 || (user->view->axis[k] == k && user->view->step[k] == 1));
  return spreads;
}

/* Each block of columns computes it again, so a reduction must be no longer than a row of the operand. */
static bool may_join(const otc_fusion *fusion, const otc_step *step, otc_expr top, otc_expr value,
                     bool reduces) {
  const otc_uses *uses = &fusion->uses[value->id];
  if (uses->output || value->constant || fusion->stored[value->id] || value->kind == OTC_INPUT ||
      holds(step->tiled, value))
    return false;
  if (value->kind == OTC_REDUCE &&
      !(reduces && keeps_rows(value) && otc_count(value->operands[0]) == otc_count(top)))
    return false;
  for (int i = 0; value != top && i < uses->users.count; i++)
    if (!holds(step->tiled, uses->users.at[i]) || !keeps_rows(uses->users.at[i])) return false;
  return value != top || uses->users.count == 1;
}

/* A value is met once for each of its users, and joins with the last. */
static void add_cone(otc_fusion *fusion, otc_step *step, otc_expr top, otc_expr value, bool reduces) {
  if ((step->tiled->before.count >= MAX_PROLOGUE && value != top) ||
      !may_join(fusion, step, top, value, reduces))
    return;
  OTC_PUSH(&fusion->arena, step->tiled->before, value);
  for (int i = 0; i < value->operand_count; i++) add_cone(fusion, step, top, value->operands[i], reduces);
}

/* All that lies between the two products, which otc_scores_of has found to be nobody else's. */
static void add_score_function(otc_fusion *fusion, otc_step *step) {
  otc_tiled_group *tiled = step->tiled;
  for (int i = -1; i < tiled->before.count; i++) {
    const otc_uses *uses = &fusion->uses[(i < 0 ? tiled->scores : tiled->before.at[i])->id];
    for (int k = 0; k < uses->users.count; k++)
      if (uses->users.at[k] != step->contraction && !holds(tiled, uses->users.at[k]))
        OTC_PUSH(&fusion->arena, tiled->before, uses->users.at[k]);
  }
}

/* Whether it is more than a view of what lies in memory anyway, and cheaper here than by a kernel of its own.
 */
static bool is_worth_computing(otc_fusion *fusion, const otc_step *step, otc_expr operand) {
  enum { FEW_COLUMNS = 128 };
  otc_expr base = operand;
  for (; otc_is_view(base) && !otc_find_store(fusion, base); base = base->operands[0])
    if (otc_is_expansion(base) && !step->tiled->scores) return true;
  if (otc_find_store(fusion, base) || !otc_sole_user(&fusion->uses[base->id])) return false;
  otc_product_shape shape = otc_product_shape_of(step->contraction);
  return step->tiled->scores || otc_are_few_rows(shape.rows) ||
         (!fusion->target->gpu && otc_size_typical(shape.columns) <= FEW_COLUMNS);
}

/* Windows over axes that a reshape has joined would otherwise divide at each element. */
static void store_joined_source(otc_fusion *fusion, otc_expr windows) {
  while (windows->kind == OTC_RESHAPE) windows = windows->operands[0];
  if (!otc_is_expansion(windows) || windows->operands[0]->kind != OTC_RESHAPE) return;
  otc_expr source = windows->operands[0]->operands[0];
  otc_size strides[OTC_MAX_RANK];
  otc_row_major_strides(&source->shape, strides);
  if (source->kind == OTC_VIEW && !otc_is_expansion(source) && !otc_find_store(fusion, source))
    otc_store_as(fusion, source, strides);
}

/* Each block of columns would gather a permuted operand again. */
static void store_for_many_columns(otc_fusion *fusion, otc_expr contraction, otc_expr operand) {
  enum { MANY_COLUMNS = 4096 };
  otc_product_shape shape = otc_product_shape_of(contraction);
  if (fusion->target->gpu || otc_are_few_rows(shape.rows) || otc_size_typical(shape.columns) < MANY_COLUMNS)
    return;
  otc_expr view = operand;
  while (view->kind == OTC_RESHAPE && !otc_find_store(fusion, view)) view = view->operands[0];
  if (view->kind != OTC_VIEW || otc_is_expansion(view) || otc_find_store(fusion, view)) return;
  otc_size strides[OTC_MAX_RANK];
  otc_row_major_strides(&operand->shape, strides);
  otc_store_as(fusion, operand, strides);
}

static void place_left_operand(otc_fusion *fusion, otc_step *step, otc_expr operand) {
  if (!step->tiled->scores) store_joined_source(fusion, operand);
  if (!step->tiled->scores) store_for_many_columns(fusion, step->contraction, operand);
  bool is_attention = step->tiled->scores;
  if (!fusion->graph->keep_nodes_apart && !otc_tile_limit_of(fusion->target, step->contraction) &&
      is_worth_computing(fusion, step, operand))
    add_cone(fusion, step, operand, operand, !is_attention);
  if (holds(step->tiled, operand))
    otc_store_of(fusion, operand);
  else
    otc_store_matrix(fusion, operand, !is_attention && otc_product_shape_of(step->contraction).batch == 1);
}

void otc_place_tiled_operands(otc_fusion *fusion, otc_step *step) {
  otc_tiled_group *tiled = step->tiled;
  otc_expr contraction = step->contraction, first = tiled->scores ? tiled->scores : contraction;
  if (tiled->scores) {
    add_score_function(fusion, step);
    otc_store_of(fusion, contraction->operands[0]);
    otc_store_matrix(fusion, tiled->scores->operands[1], false);
  }
  place_left_operand(fusion, step, first->operands[0]);
  if (!tiled->scores && otc_has_weights(contraction))
    tiled->weights = otc_store_weights(fusion, contraction->operands[1]);
  else if (!otc_dequantises(contraction))
    otc_store_matrix(fusion, contraction->operands[1], false);
  if (contraction->kind == OTC_PACKED_MATMUL && !otc_is_integer_product(contraction)) {
    otc_expr zeros = contraction->operands[OTC_PACKED_ZEROS];
    tiled->scales = otc_store_weights(fusion, contraction->operands[OTC_PACKED_SCALES]);
    tiled->zeros = zeros->shape.rank ? otc_store_weights(fusion, zeros) : NULL;
  }
  for (int i = 0; i < tiled->before.count; i++) fusion->inlined[tiled->before.at[i]->id] = true;
}
