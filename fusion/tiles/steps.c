/* A tiled step, from its start to when it knows its stages and what it reads. */
#include "fusion/terms/inline.h"
#include "fusion/tiles/tiles.h"

#include <stdlib.h>

otc_step *otc_new_tiled_step(otc_fusion *fusion, otc_expr contraction) {
  otc_step *step = OTC_NEW(&fusion->arena, otc_step, 1);
  step->tiled = OTC_NEW(&fusion->arena, otc_tiled_group, 1);
  step->contraction = contraction;
  OTC_PUSH(&fusion->arena, fusion->steps, step);
  return step;
}

static bool is_among(const otc_stores *stores, const otc_store *store) {
  for (int i = 0; i < stores->count; i++)
    if (stores->at[i] == store) return true;
  return false;
}

/* Adds what computing the store takes. False if that is a result of the step, which another block may have.
 */
static bool add_reads(otc_fusion *fusion, otc_step *step, otc_store *store) {
  otc_group group = otc_group_of(&fusion->arena, store);
  otc_inlined inlined;
  otc_inline_group(fusion, &group, false, &inlined);
  bool is_independent = true;
  for (int i = 0; i < inlined.loads.count; i++) {
    otc_store *read = inlined.loads.at[i]->store;
    is_independent &= read->value == step->contraction || !is_among(&step->tiled->results, read);
    if (read->writer != step) otc_add_store(&fusion->arena, &step->reads, read);
  }
  for (int i = 0; i < inlined.visited.count; i++)
    OTC_PUSH(&fusion->arena, step->values, inlined.visited.at[i]);
  otc_arena_release(&inlined.terms.arena);
  return is_independent;
}

static void add_operand_reads(otc_fusion *fusion, otc_step *step, otc_expr product) {
  OTC_PUSH(&fusion->arena, step->values, product);
  otc_store *packed[] = {NULL, step->tiled->weights, step->tiled->scales, step->tiled->zeros};
  for (int i = 0; i < product->operand_count; i++) {
    otc_store copy = otc_dense_copy_of(product->operands[i]);
    if (packed[i])
      otc_add_store(&fusion->arena, &step->reads, packed[i]);
    else
      add_reads(fusion, step, &copy);
  }
}

/* An epilogue that has had to be cut, because of its size, is left to other kernels. */
static void add_results(otc_fusion *fusion, otc_step *step) {
  otc_tiled_group *tiled = step->tiled;
  bool is_whole = true;
  for (int i = 0; i < tiled->after.count; i++) is_whole &= !fusion->stored[tiled->after.at[i]->id];
  for (int i = 0; is_whole && i < tiled->results.count; i++)
    is_whole = add_reads(fusion, step, tiled->results.at[i]);
  if (!is_whole) {
    step->reads.count = step->values.count = 0;
    tiled->results.at[0] = fusion->stored[step->contraction->id];
    tiled->results.count = 1;
  }
  for (int i = 0; i < tiled->results.count; i++) tiled->results.at[i]->writer = step;
}

static int producers_first(const void *a, const void *b) {
  return (*(otc_store *const *)a)->value->id - (*(otc_store *const *)b)->value->id;
}

/* An epilogue that has had to be cut ends at the cut. */
static void complete_line_step(otc_fusion *fusion, otc_step *step) {
  otc_tiled_group *tiled = step->tiled;
  for (int i = tiled->after.count - 1; i >= 0; i--)
    if (fusion->stored[tiled->after.at[i]->id]) tiled->results.at[0] = fusion->stored[tiled->after.at[i]->id];
  tiled->results.at[0]->writer = step;
  add_reads(fusion, step, tiled->results.at[0]);
  OTC_PUSH(&fusion->arena, step->values, tiled->along_lines);
  for (int i = 0; i < otc_inlined_operand_count(tiled->along_lines); i++) {
    otc_store copy = otc_dense_copy_of(tiled->along_lines->operands[i]);
    add_reads(fusion, step, &copy);
  }
  if (tiled->scattered) otc_add_store(&fusion->arena, &step->reads, tiled->scattered);
}

void otc_complete_tiled_step(otc_fusion *fusion, otc_step *step) {
  otc_tiled_group *tiled = step->tiled;
  if (tiled->along_lines) return complete_line_step(fusion, step);
  for (int i = 0; i < tiled->before.count; i++) {
    otc_store *store = fusion->stored[tiled->before.at[i]->id];
    if (!store) continue;
    store->writer = step;
    if (step->contraction) otc_row_major_strides(&store->value->shape, store->strides);
    OTC_PUSH(&fusion->arena, tiled->stages, store);
  }
  add_results(fusion, step);
  for (int i = 0; i < tiled->stages.count; i++)
    if (tiled->stages.at[i]->writer == step) add_reads(fusion, step, tiled->stages.at[i]);
  otc_expr products[] = {tiled->scores, step->contraction};
  for (int i = 0; i < 2; i++) {
    if (!products[i]) continue;
    add_operand_reads(fusion, step, products[i]);
    OTC_PUSH(&fusion->arena, tiled->stages, fusion->stored[products[i]->id]);
  }
  qsort(tiled->stages.at, (size_t)tiled->stages.count, sizeof(otc_store *), producers_first);
}
