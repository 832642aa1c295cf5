/* The kernel of a primitive that goes along lines. Statement n gives operand n at (i, j, k), where j runs
 * along the line, and the last one writes the result. */
#include "graph/ir/lines.h"
#include "lower/comprehension/writer.h"
#include "lower/tiles/draft.h"

static otc_index index_or_0(otc_tiled_draft *d, int index) {
  return d->extents.at[index] == 1 ? otc_index_constant(&d->inlined.terms, 0) : otc_index_term(d, index);
}

/* In row-major order. */
static otc_index position_in(otc_tiled_draft *d, otc_expr value, otc_index along) {
  otc_size strides[OTC_MAX_RANK];
  otc_row_major_strides(&value->shape, strides);
  otc_index at[] = {index_or_0(d, OTC_LINE_OUTER), along, index_or_0(d, OTC_LINE_INNER)};
  return otc_index_flatten(&d->inlined.terms, 3, at, strides);
}

static otc_draft_statement over_lines(otc_dtype dtype, const otc_term *value) {
  return (otc_draft_statement){{OTC_ELEMENTWISE_STAGE, -1}, .dtype = dtype, 3, .indices = {0, 1, 2}, value};
}

static void add_operand(otc_tiled_draft *d, otc_expr operand, otc_index along) {
  otc_store copy = otc_dense_copy_of(operand);
  otc_draft_statement s = over_lines(otc_compute_type(operand->dtype),
                                     otc_local_point(d, &copy, position_in(d, operand, along)).value);
  otc_add_draft_statement(d, &s);
}

static otc_draft_statement after_scan(otc_tiled_draft *d, otc_expr scan, otc_index along) {
  otc_draft_statement running = over_lines(scan->dtype, otc_target_term(d, 0));
  running.update = otc_update_by(scan->fn);
  running.scans = true;
  otc_held_store held = {d->fusion->stored[scan->id], otc_add_draft_statement(d, &running)};
  OTC_PUSH(&d->inlined.terms.arena, d->held, held);
  otc_point point = otc_local_point(d, d->step->tiled->results.at[0], position_in(d, scan, along));
  otc_draft_statement s = over_lines(OTC_NO_DTYPE, point.value);
  s.offset = point.offset;
  return s;
}

static otc_draft_statement scatter(otc_tiled_draft *d, otc_expr value) {
  otc_draft_statement s = over_lines(OTC_NO_DTYPE, otc_target_term(d, OTC_SCATTER_UPDATES));
  otc_index target =
      otc_index_checked(&d->inlined.terms, otc_target_term(d, OTC_SCATTER_POSITIONS), value->shape.dims[1]);
  s.offset = position_in(d, value, target);
  s.update = value->fn == OTC_REPLACE ? OTC_TC_ASSIGN : otc_update_by(value->fn);
  s.keeps_contents = true;
  return s;
}

static const otc_term *as_int64(otc_tiled_draft *d, int index) {
  return otc_draft_cast(d, OTC_I64, otc_index_term(d, index));
}

static const otc_term *literal(otc_tiled_draft *d, otc_dtype dtype, int64_t number) {
  return otc_term_make(&d->inlined.terms, (otc_term){OTC_TERM_LITERAL, dtype, number});
}

/* What a sort finds by faster means: how many keys come before each. */
static const otc_term *rank_of_key(otc_tiled_draft *d) {
  int other = otc_reserve_index(d, d->extents.at[OTC_LINE_ALONG]);
  const otc_term *key = otc_target_term(d, 0);
  const otc_term *rival = otc_term_over(&d->inlined.terms, key,
                                        (otc_index[]){key->args[0], otc_index_term(d, other), key->args[2]});
  const otc_term *precedes = otc_draft_call(
      d, OTC_BOOL, OTC_SELECT,
      otc_draft_call(d, OTC_BOOL, OTC_LT, as_int64(d, other), as_int64(d, OTC_LINE_ALONG), NULL),
      otc_draft_call(d, OTC_BOOL, OTC_GE, rival, key, NULL),
      otc_draft_call(d, OTC_BOOL, OTC_GT, rival, key, NULL));
  otc_draft_statement s = over_lines(OTC_I64, otc_draft_cast(d, OTC_I64, precedes));
  s.update = OTC_TC_SUM;
  s.indices[s.count++] = other;
  s.reduced_count = 1;
  return otc_target_term(d, otc_add_draft_statement(d, &s));
}

/* No comprehension can say what suppression chooses, so it has only what the result starts as. */
static otc_draft_statement by_rank(otc_tiled_draft *d, otc_expr value) {
  int place = otc_reserve_index(d, value->shape.dims[1]);
  otc_draft_statement s = over_lines(OTC_NO_DTYPE, literal(d, value->dtype, -1));
  s.indices[OTC_LINE_ALONG] = place;
  s.offset = position_in(d, value, index_or_0(d, place));
  if (value->kind == OTC_SUPPRESS) return s;
  bool sorts = value->kind == OTC_SORT;
  const otc_term *is_there = otc_draft_call(
      d, OTC_BOOL, OTC_EQ, sorts ? rank_of_key(d) : otc_target_term(d, 0), as_int64(d, place), NULL);
  s.value = otc_draft_call(d, value->dtype, OTC_SELECT, is_there,
                           sorts ? as_int64(d, OTC_LINE_ALONG) : otc_target_term(d, 1),
                           literal(d, value->dtype, 0));
  s.update = OTC_TC_SUM;
  s.indices[s.count++] = OTC_LINE_ALONG;
  s.reduced_count = 1;
  return s;
}

void otc_draft_lines(otc_tiled_draft *d) {
  otc_expr value = d->stages.along_lines = d->step->tiled->along_lines;
  const otc_size *dims = value->operands[0]->shape.dims;
  for (int axis = 0; axis < 3; axis++) otc_reserve_index(d, dims[axis]);
  otc_terms *terms = &d->inlined.terms;
  otc_index along = index_or_0(d, OTC_LINE_ALONG);
  if (value->kind == OTC_SCAN && value->is_reversed)
    along = otc_index_add(terms, otc_index_constant(terms, otc_size_sub(dims[1], 1)), -1, along);
  for (int i = 0; i < otc_inlined_operand_count(value); i++) add_operand(d, value->operands[i], along);
  otc_draft_statement s = value->kind == OTC_SCAN      ? after_scan(d, value, along)
                          : value->kind == OTC_SCATTER ? scatter(d, value)
                                                       : by_rank(d, value);
  s.result = d->step->tiled->results.at[0];
  s.dtype = s.result->value->dtype;
  otc_add_draft_statement(d, &s);
}
