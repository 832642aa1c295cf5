/* Finds how far a tiled product can go on with its result before anything is stored.
 *
 * The values that follow join a region one by one, as long as each row stays a row. The last state at which
 * the live values are no larger than the product gives the results. After x = r + product and x * x, both are
 * live, so x is the result. After slicing a product in three and rotating two of the parts, those three are.
 */
#include "fusion/tiles/region.h"
#include "fusion/tiles/tiles.h"

otc_product_shape otc_product_shape_of(otc_expr contraction) {
  otc_expr right = contraction->operands[1];
  otc_product_shape shape = {1, otc_size_from_end(contraction, 2), otc_size_from_end(contraction, 1),
                             otc_size_from_end(contraction->operands[0], 1)};
  bool is_shared =
      contraction->kind == OTC_PACKED_MATMUL ||
      (contraction->kind == OTC_MATMUL && otc_count(right) == otc_size_mul(shape.terms, shape.columns));
  otc_size *leading = is_shared ? &shape.rows : &shape.batch;
  for (int axis = 0; axis < contraction->shape.rank - 2; axis++)
    *leading = otc_size_mul(*leading, contraction->shape.dims[axis]);
  return shape;
}

bool otc_has_weights(otc_expr matmul) {
  otc_expr right = matmul->operands[1];
  return otc_is_weight(right) &&
         otc_count(right) == otc_size_from_end(right, 1) * otc_size_from_end(right, 2);
}

bool otc_dequantises(otc_expr matmul) {
  enum { MOST_EXPANSION = 16 }; /* from 2 bits to 32 */
  otc_expr right = matmul->operands[1];
  return right->constant && !right->depends_on_sizes && !otc_is_weight(right) &&
         otc_count(right) <= MOST_EXPANSION * right->stored_elements;
}

typedef struct {
  const otc_claims *claims;
  otc_value_region region;
  otc_axes row_axes[OTC_MAX_REGION]; /* that tell the product's rows apart; none has size 1 */
} search;

static otc_axes long_axes(const otc_shape *shape) {
  otc_axes axes = 0;
  for (int axis = 0; axis < shape->rank; axis++) axes |= (otc_axes)(shape->dims[axis] != 1) << axis;
  return axes;
}

/* Each run of row axes or of other axes must become such a run. */
static bool reshape_rows(otc_expr reshape, otc_axes before, otc_axes *after) {
  const otc_shape *from = &reshape->operands[0]->shape, *to = &reshape->shape;
  *after = 0;
  for (int axis = 0, next = 0; axis < from->rank;) {
    bool of_rows = before >> axis & 1;
    otc_size run = 1;
    for (; axis < from->rank && (from->dims[axis] == 1 || (before >> axis & 1) == of_rows); axis++)
      run = otc_size_mul(run, from->dims[axis]);
    for (; run != 1; next++) {
      if (next == to->rank || !otc_size_divides(to->dims[next], run, &run)) return false;
      *after |= (otc_axes)of_rows << next;
    }
  }
  *after &= long_axes(to);
  return true;
}

/* The rows stay whole, and the last axis stays last, so that the results are written along memory. */
static bool view_rows(otc_expr view, otc_axes before, otc_axes *after) {
  otc_expr operand = view->operands[0];
  otc_axes moved = 0;
  int64_t innermost = -1;
  *after = 0;
  for (int k = 0; k < view->shape.rank; k++) {
    if (view->shape.dims[k] == 1) continue;
    innermost = view->view->axis[k];
    if (!view->view->step[k] || moved >> innermost & 1) return false;
    moved |= 1U << innermost;
    if (!(before >> innermost & 1)) continue;
    if (view->view->step[k] != 1 || view->shape.dims[k] != operand->shape.dims[innermost]) return false;
    *after |= 1U << k;
  }
  return !(before & ~moved) && moved >> (innermost + 1) == 0;
}

static bool is_admissible(const search *s, otc_expr value, otc_axes *row_axes) {
  int product = s->region.values[0]->id, inside = 0;
  otc_axes rows = 0;
  if (s->claims->taken[value->id] || s->claims->latest[value->id] != product) return false;
  for (int i = 0; i < value->operand_count; i++) {
    int position = otc_position_in(&s->region, value->operands[i]);
    if (position < 0 && s->claims->latest[value->operands[i]->id] == product) return false;
    if (position < 0) continue;
    if (inside++ && rows != s->row_axes[position]) return false;
    rows = s->row_axes[position];
  }
  *row_axes = rows;
  switch (value->kind) {
  case OTC_MAP:
  case OTC_CAST: return true;
  case OTC_RESHAPE: return reshape_rows(value, rows, row_axes);
  case OTC_VIEW: return view_rows(value, rows, row_axes);
  case OTC_CONCAT: return inside == value->operand_count && !(rows >> value->axis & 1);
  case OTC_UPDATE: return otc_position_in(&s->region, value->operands[2]) < 0;
  default: return false;
  }
}

/* An update is read from memory, whose other elements no product has. */
static bool follows_update(const otc_value_region *region, otc_expr value) {
  for (int i = 0; i < value->operand_count; i++)
    if (value->operands[i]->kind == OTC_UPDATE && otc_position_in(region, value->operands[i]) >= 0)
      return true;
  return false;
}

/* An update does not count, since some kernel must write it anyway. */
static bool is_within_product(const otc_value_region *region) {
  int64_t live = 0;
  for (int i = 0; i < region->count; i++)
    if (region->outside_uses[i] && region->values[i]->kind != OTC_UPDATE)
      live += otc_typical_count(region->values[i]);
  return live <= otc_typical_count(region->values[0]);
}

static bool holds_only_codes(const otc_value_region *region) {
  for (int i = 0; i < region->count; i++)
    if (region->outside_uses[i] && !otc_is_byte(region->values[i]->dtype)) return false;
  return true;
}

/* Views alone are better left to their readers, except a transpose of it all, which is then dense for them.
 */
static otc_value_region find_epilogue(const otc_claims *claims, otc_expr contraction) {
  search s = {claims, .row_axes = {long_axes(&contraction->shape) & ~(1U << (contraction->shape.rank - 1))}};
  otc_start_region(&s.region, claims->fusion->uses, contraction);
  otc_value_region best = s.region;
  if (claims->fusion->graph->keep_nodes_apart || otc_tile_limit_of(claims->fusion->target, contraction))
    return best;
  bool has_work = false;
  for (otc_expr next; (next = otc_next_user(&s.region));) {
    if (follows_update(&s.region, next) || !is_admissible(&s, next, &s.row_axes[s.region.count])) continue;
    otc_admit(&s.region, next);
    has_work |= !otc_is_view(next);
    bool transposes = next->kind == OTC_VIEW && otc_live_count(&s.region) == 1;
    if (!(has_work || transposes) || !is_within_product(&s.region)) continue;
    if (holds_only_codes(&best) && !holds_only_codes(&s.region)) continue; /* their readers can widen them */
    best = s.region;
    has_work = false;
  }
  return best;
}

void otc_add_tiled_product(otc_claims *claims, otc_expr contraction) {
  otc_fusion *fusion = claims->fusion;
  otc_step *step = otc_new_tiled_step(fusion, contraction);
  otc_tiled_group *tiled = step->tiled;
  if (contraction->kind == OTC_SOFTMAX_MATMUL)
    tiled->scores = otc_scores_of(contraction->operands[0], fusion->uses);
  otc_expr products[] = {tiled->scores, contraction};
  otc_size strides[OTC_MAX_RANK];
  for (int i = !tiled->scores; i < 2; i++) {
    otc_row_major_strides(&products[i]->shape, strides);
    otc_store *store = otc_store_as(fusion, products[i], strides);
    store->kind = OTC_STORE_CALLED;
    store->writer = step;
  }
  otc_value_region epilogue = find_epilogue(claims, contraction);
  for (int i = 0; i < epilogue.count; i++) {
    otc_expr value = epilogue.values[i];
    claims->taken[value->id] = true;
    if (epilogue.outside_uses[i]) {
      otc_row_major_strides(&value->shape, strides);
      bool is_transposed = value->kind == OTC_VIEW && otc_live_count(&epilogue) == 1;
      OTC_PUSH(&fusion->arena, tiled->results,
               is_transposed ? otc_store_as(fusion, value, strides) : otc_store_of(fusion, value));
    } else if (i) {
      fusion->inlined[value->id] = true;
      OTC_PUSH(&fusion->arena, tiled->after, value);
    }
  }
}
