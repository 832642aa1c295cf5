/* The statements of a product, or of attention's two, with those of their operands. */
#include "lower/comprehension/writer.h"
#include "lower/tiles/draft.h"

#include <string.h>

enum { GPU_ACCESS_BYTES = 16, FIRST_WITH_TENSOR_CORES = 80 };

/* What a product sums over. Several indices, such as a window's taps and channels, keep a stage's loops
 * simple. */
typedef struct {
  int count, indices[OTC_MAX_DIMS];
  otc_index position;
} summed;

static otc_terms *terms_of(otc_tiled_draft *d) { return &d->inlined.terms; }
static bool is_for_gpu(const otc_tiled_draft *d) { return d->fusion->target->gpu; }

/* outer * extent + inner. */
static otc_index within(otc_tiled_draft *d, otc_index outer, otc_size extent, otc_index inner) {
  return otc_index_add(terms_of(d), inner, extent, outer);
}

/* Which of an operand's matrices the batch index stands for. */
static otc_index matrix_of(otc_tiled_draft *d, otc_expr product, otc_expr operand) {
  otc_terms *terms = terms_of(d);
  otc_index matrix = otc_index_constant(terms, 0);
  if (d->stages.batch < 0) return matrix;
  otc_index batch = otc_index_term(d, d->stages.batch);
  otc_size weight = 1, own_weight = 1;
  for (int axis = product->shape.rank - 3; axis >= 0; axis--) {
    otc_size size = operand->shape.dims[axis];
    if (size != 1)
      matrix = otc_index_add(terms, matrix, own_weight,
                             otc_index_mod(terms, otc_index_div(terms, batch, weight), size));
    weight = otc_size_mul(weight, product->shape.dims[axis]);
    own_weight = otc_size_mul(own_weight, size);
  }
  return weight == own_weight ? batch : matrix;
}

static otc_index row_of(otc_tiled_draft *d, otc_expr product, otc_expr operand) {
  return within(d, matrix_of(d, product, operand), d->extents.at[d->stages.rows],
                otc_index_term(d, d->stages.rows));
}

static void hold(otc_tiled_draft *d, const otc_store *store, int statement, bool has_columns,
                 const otc_term *factor) {
  OTC_PUSH(&terms_of(d)->arena, d->held, {store, statement, has_columns, {1}, factor});
}

/* ---- Operands ---- */

/* The step's own store of the value if it computes that, or else what reads it. */
static otc_store source_of(const otc_tiled_draft *d, otc_expr value) {
  const otc_store *store = d->fusion->stored[value->id];
  return store && store->writer == d->step && !otc_is_contraction(value) && !otc_store_reduces(store)
             ? *store
             : otc_dense_copy_of(value);
}

/* The stride along `outer` of a read that is contiguous along `inner`; or 0. */
static otc_size matrix_stride(const otc_tiled_draft *d, const otc_term *read, int outer, int inner) {
  if (read->kind != OTC_TERM_LOAD || otc_index_factor(read->args[0], inner) != 1) return 0;
  otc_index offset = read->args[0];
  for (int i = 0; i < offset->count; i++)
    if (offset->args[i]->kind == OTC_TERM_CHECKED ||
        (offset->args[i]->kind != OTC_TERM_DIM && offset->args[i]->dims & (1U << outer | 1U << inner)))
      return 0;
  return d->extents.at[outer] == 1 ? d->extents.at[inner] : otc_index_factor(offset, outer);
}

static bool has_aligned_rows(const otc_tiled_draft *d, const otc_term *read, int inner) {
  otc_index offset = read->args[0];
  int64_t multiple = otc_gcd(offset->number ? otc_size_multiple(offset->number) : 0, GPU_ACCESS_BYTES);
  for (int i = 0; i < offset->count; i++) {
    const otc_term *atom = offset->args[i];
    if (atom->kind != OTC_TERM_DIM || (atom->number != inner && d->extents.at[atom->number] != 1))
      multiple = otc_gcd(multiple, otc_size_multiple(offset->factors[i]));
  }
  return multiple * otc_dtypes[read->dtype].size % GPU_ACCESS_BYTES == 0;
}

/* Gives the operand as the product reads it: from memory if it can, and else from the tile that `s` would
 * write. */
static const otc_term *place_operand(otc_tiled_draft *d, otc_draft_statement *s, bool may_stay,
                                     otc_size *stride) {
  int inner = s->indices[s->count - 1];
  otc_size found = matrix_stride(d, s->value, s->indices[s->count - 2], inner);
  if (found && may_stay) {
    *stride = found;
    return s->value;
  }
  if (found && d->stages.multiplier >= OTC_BY_THREAD_TILES && s->dtype == s->value->dtype) {
    s->stage = (otc_stage){OTC_COPY_STAGE, -1, .is_aligned = has_aligned_rows(d, s->value, inner),
                           .is_constant = s->value->store->kind == OTC_STORE_WEIGHT};
    s->strides[0] = found;
  }
  return otc_target_term(d, otc_add_draft_statement(d, s));
}

static otc_dtype tile_type(const otc_tiled_draft *d, otc_expr operand) {
  return d->stages.multiplier >= OTC_BY_THREAD_TILES || otc_is_byte(operand->dtype) ? operand->dtype
                                                                                    : OTC_F32;
}

static const otc_term *left_operand(otc_tiled_draft *d, otc_expr product, const summed *terms,
                                    otc_size *stride) {
  otc_expr operand = product->operands[0];
  otc_store source = source_of(d, operand);
  otc_draft_statement s = otc_start_statement(d, OTC_ELEMENTWISE_STAGE, tile_type(d, operand), true);
  for (int k = 0; k < terms->count; k++) s.indices[s.count++] = terms->indices[k];
  s.value =
      otc_local_point(d, &source,
                      within(d, row_of(d, product, operand), otc_size_from_end(operand, 1), terms->position))
          .value;
  /* The CPU reads bytes as whole words. */
  bool is_whole = !otc_is_byte(s.dtype) || otc_size_from_end(operand, 1) % OTC_BYTES_IN_WORD == 0;
  return place_operand(d, &s, !is_for_gpu(d) && terms->count == 1 && s.value->dtype == s.dtype && is_whole,
                       stride);
}

static bool is_contiguous_along(const otc_term *value, int index, int other) {
  while (value->kind != OTC_TERM_LOAD && value->count) value = value->args[value->kind == OTC_TERM_IF];
  return value->kind == OTC_TERM_LOAD &&
         otc_index_slope(value->args[0], index) < otc_index_slope(value->args[0], other);
}

static const otc_term *right_operand(otc_tiled_draft *d, otc_expr product, const summed *terms, int columns,
                                     otc_draft_statement *user) {
  otc_expr operand = product->operands[1];
  otc_store *weights = d->step->tiled->weights, copy = otc_dense_copy_of(operand);
  otc_index column = otc_index_term(d, columns);
  otc_size width = d->extents.at[columns];
  otc_draft_statement s = otc_start_statement(
      d, OTC_ELEMENTWISE_STAGE, tile_type(d, d->step->tiled->scales ? product : operand), false);
  s.value = weights ? otc_weight_at(d, terms->position, column, user)
                    : otc_local_point(d, &copy,
                                      within(d,
                                             within(d, matrix_of(d, product, operand),
                                                    otc_size_from_end(operand, 2), terms->position),
                                             width, column))
                          .value;
  user->stage.is_constant = weights;
  if (weights && weights->in_panels) return s.value;
  int depth = terms->indices[0];
  bool by_terms = user->stage.has_contiguous_terms =
      user->stage.packing.bits || is_contiguous_along(s.value, depth, columns);
  if (user->stage.packing.bits && d->stages.multiplier == OTC_BY_WARP_DOTS) return s.value;
  user->stage.packing = (otc_packing){0}; /* a stage dequantises the tile */
  memset(user->packed_reads, 0, sizeof user->packed_reads);
  s.indices[s.count++] = by_terms ? columns : depth;
  s.indices[s.count++] = by_terms ? depth : columns;
  if (d->stages.multiplier == OTC_BY_WARP_DOTS) user->stage.is_aligned = has_aligned_rows(d, s.value, depth);
  /* The CPU reads whole panels of a row, and transposes only float32. Rows that lie far apart would
   * evict each other before the next register tile has them. */
  bool suits_cpu = by_terms ? s.value->dtype == OTC_F32
                            : otc_size_divides(OTC_PANEL, width, NULL) &&
                                  (otc_are_few_rows(d->extents.at[d->stages.rows]) ||
                                   matrix_stride(d, s.value, depth, columns) == width);
  return place_operand(d, &s, d->stages.multiplier == OTC_BY_WARP_DOTS || (!is_for_gpu(d) && suits_cpu),
                       &user->strides[1]);
}

/* ---- Products ---- */

static summed one_index(otc_tiled_draft *d, int index) {
  return (summed){1, {index}, otc_index_term(d, index)};
}

static summed terms_of_product(otc_tiled_draft *d, otc_expr product) {
  otc_size depth = otc_size_from_end(product->operands[0], 1);
  otc_store source = source_of(d, product->operands[0]);
  summed terms = {.position = otc_index_constant(terms_of(d), 0)};
  otc_inlined inlined = {0};
  otc_group group = {0};
  if (!is_for_gpu(d) && d->step->tiled->weights && !d->step->tiled->scales && !source.is_copy)
    group = otc_natural_group(d, &source, &inlined);
  otc_arena_release(&inlined.terms.arena);
  for (int dim = 0; dim < group.space.count; dim++) {
    otc_size step = group.members.at[0].steps[dim];
    if (otc_size_divides(depth, step, NULL) || group.space.extents[dim] == depth) continue;
    terms.indices[terms.count] = otc_reserve_index(d, group.space.extents[dim]);
    terms.position =
        otc_index_add(terms_of(d), terms.position, step, otc_index_term(d, terms.indices[terms.count++]));
  }
  return terms.count ? terms : one_index(d, otc_reserve_index(d, depth));
}

static int add_product(otc_tiled_draft *d, otc_expr product, otc_draft_statement s, const otc_term *left,
                       const summed *terms, int columns) {
  if (columns < 0)
    columns = otc_extend_statement(d, &s, otc_size_from_end(product, 1));
  else
    s.indices[s.count++] = columns;
  const otc_term *right = right_operand(d, product, terms, columns, &s);
  if (s.dtype == OTC_I32) left = otc_draft_cast(d, OTC_I32, left), right = otc_draft_cast(d, OTC_I32, right);
  s.value = otc_draft_call(d, s.dtype, OTC_MUL, left, right, NULL);
  s.update = OTC_TC_SUM;
  for (; s.reduced_count < terms->count; s.reduced_count++)
    s.indices[s.count++] = terms->indices[s.reduced_count];
  return otc_add_draft_statement(d, &s);
}

static void draft_matmul(otc_tiled_draft *d, const otc_store *store) {
  bool is_last = store->value == d->step->contraction;
  summed terms = terms_of_product(d, store->value);
  otc_draft_statement s =
      otc_start_statement(d, OTC_PRODUCT_STAGE, otc_compute_type(store->value->dtype), true);
  const otc_term *left = left_operand(d, store->value, &terms, &s.strides[0]);
  hold(d, store, add_product(d, store->value, s, left, &terms, is_last ? -1 : d->stages.terms), true, NULL);
  if (is_last && terms.count == 1) d->stages.terms = terms.indices[0];
}

static const otc_term *add_along_keys(otc_tiled_draft *d, otc_stage_kind kind, otc_tc_update update,
                                      otc_dtype dtype, const otc_term *value) {
  otc_draft_statement s = otc_start_statement(d, kind, dtype, true);
  s.indices[s.count++] = d->stages.terms;
  s.update = update;
  s.reduced_count = update != OTC_TC_ASSIGN;
  s.value = value;
  return otc_target_term(d, otc_add_draft_statement(d, &s));
}

/* Weights that are NaN count as 0 here. A row has those only if it has no others, so that its sum is 0 and
 * its results are 0 / 0, or 0 where the model guards against that. */
static void draft_softmax(otc_tiled_draft *d, const otc_store *store) {
  otc_expr value = store->value;
  summed keys = one_index(d, d->stages.terms);
  otc_index row = row_of(d, value, value);
  otc_store source = source_of(d, value->operands[0]), guards = otc_dense_copy_of(value->operands[2]);
  const otc_term *score =
      otc_local_point(d, &source, within(d, row, d->extents.at[keys.indices[0]], keys.position)).value;
  score = add_along_keys(d, OTC_ELEMENTWISE_STAGE, OTC_TC_ASSIGN, OTC_F32, score);
  d->stages.softmax = d->statements.count;
  const otc_term *top = add_along_keys(d, OTC_SOFTMAX_STAGE, OTC_TC_MAX, OTC_F32, score),
                 *zero = otc_draft_number(d, 0);
  const otc_term *weight =
      otc_draft_call(d, OTC_F32, OTC_EXP, otc_draft_call(d, OTC_F32, OTC_SUB, score, top, NULL), NULL, NULL);
  weight = otc_draft_call(d, OTC_F32, OTC_SELECT, otc_draft_call(d, OTC_BOOL, OTC_ISNAN, weight, NULL, NULL),
                          zero, weight);
  weight = add_along_keys(d, OTC_ABSORBED_STAGE, OTC_TC_ASSIGN,
                          d->stages.multiplier == OTC_BY_TENSOR_CORES ? value->dtype : OTC_F32, weight);
  const otc_term *sum = add_along_keys(d, OTC_ABSORBED_STAGE, OTC_TC_SUM, OTC_F32, weight);
  int mixed =
      add_product(d, value, otc_start_statement(d, OTC_PRODUCT_STAGE, OTC_F32, true), weight, &keys, -1);
  otc_draft_statement share = otc_start_statement(d, OTC_ELEMENTWISE_STAGE, OTC_F32, true);
  const otc_term *is_zeroed =
      otc_draft_call(d, OTC_BOOL, OTC_AND, otc_draft_call(d, OTC_BOOL, OTC_EQ, sum, zero, NULL),
                     otc_local_point(d, &guards, row).value, NULL);
  share.value = otc_draft_call(d, OTC_F32, OTC_SELECT, is_zeroed, zero,
                               otc_draft_call(d, OTC_F32, OTC_DIV, otc_draft_number(d, 1), sum, NULL));
  hold(d, store, mixed, true, otc_target_term(d, otc_add_draft_statement(d, &share)));
}

/* A value on the way to a left operand or to the scores, of which each row needs only its own row. */
static void draft_row_stage(otc_tiled_draft *d, const otc_store *store, otc_index row) {
  bool reduces = otc_store_reduces(store);
  otc_size length = otc_size_from_end(reduces ? store->value->operands[0] : store->value, 1);
  otc_draft_statement s = otc_start_statement(d, reduces ? OTC_ROW_STAGE : OTC_ELEMENTWISE_STAGE,
                                              otc_compute_type(store->value->dtype), true);
  if (length != 1) row = within(d, row, length, otc_index_term(d, otc_extend_statement(d, &s, length)));
  s.update = reduces ? otc_update_by(store->value->fn) : OTC_TC_ASSIGN;
  s.reduced_count = reduces;
  s.value = otc_local_point(d, store, row).value;
  hold(d, store, otc_add_draft_statement(d, &s), !reduces && length != 1, NULL);
}

static otc_multiplier choose_multiplier(const otc_tiled_draft *d, otc_expr first, otc_size rows) {
  otc_dtype type = d->step->contraction->dtype;
  if (!is_for_gpu(d)) return OTC_BY_REGISTER_TILES;
  if (d->step->tiled->weights && otc_are_few_rows(rows) && otc_is_float(type)) return OTC_BY_WARP_DOTS;
  return otc_is_half(type) && first->dtype == type &&
                 d->fusion->target->architecture >= FIRST_WITH_TENSOR_CORES
             ? OTC_BY_TENSOR_CORES
             : OTC_BY_THREAD_TILES;
}

void otc_draft_contraction(otc_tiled_draft *d) {
  const otc_tiled_group *tiled = d->step->tiled;
  otc_expr last = d->step->contraction, first = tiled->scores ? tiled->scores : last;
  otc_product_shape shape = otc_product_shape_of(last);
  d->stages.multiplier = choose_multiplier(d, first, shape.rows);
  if (shape.batch != 1) d->stages.batch = otc_reserve_index(d, shape.batch);
  d->stages.rows = otc_reserve_index(d, shape.rows);
  if (tiled->scores) d->stages.terms = otc_reserve_index(d, shape.terms);
  for (int i = 0; i < tiled->stages.count; i++) {
    const otc_store *store = tiled->stages.at[i];
    if (otc_is_contraction(store->value))
      (store->value->kind == OTC_SOFTMAX_MATMUL ? draft_softmax : draft_matmul)(d, store);
    else if (otc_store_reduces(store) ||
             (store->value != first->operands[0] && store->value != last->operands[0]))
      draft_row_stage(d, store, row_of(d, first, first->operands[0]));
  }
  for (int i = 0; i < tiled->results.count; i++)
    otc_draft_result(d, tiled->results.at[i], row_of(d, last, last));
}
