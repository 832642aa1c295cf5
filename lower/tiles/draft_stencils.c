/* Each stage of a chain of stencils is a statement over its own axes, in the order that they have in memory.
 */
#include "lower/comprehension/writer.h"
#include "lower/tiles/draft.h"

static bool goes_outside(const otc_size *steps, int a, int b) {
  return otc_size_typical(steps[a]) > otc_size_typical(steps[b]);
}

/* `held` gets the steps of its axes. */
static otc_draft_statement statement_for(otc_tiled_draft *d, otc_store *store, otc_held_store *held) {
  otc_inlined inlined;
  otc_group group = otc_natural_group(d, store, &inlined);
  otc_size steps[OTC_MAX_DIMS];
  int order[OTC_MAX_DIMS];
  for (int dim = 0; dim < group.space.count; dim++) {
    steps[dim] = otc_index_factor(inlined.offsets[0], dim);
    int at = dim;
    for (; at && goes_outside(steps, dim, order[at - 1]); at--) order[at] = order[at - 1];
    order[at] = dim;
  }
  otc_arena_release(&inlined.terms.arena);
  bool reduces = otc_store_reduces(store);
  otc_draft_statement s = otc_start_statement(d, reduces ? OTC_WINDOW_STAGE : OTC_ELEMENTWISE_STAGE,
                                              otc_compute_type(store->value->dtype), false);
  s.update = reduces ? otc_update_by(store->value->fn) : OTC_TC_ASSIGN;
  s.reduced_count = __builtin_popcount(group.space.reduced);
  otc_index position = otc_index_constant(&d->inlined.terms, 0);
  for (int k = 0; k < group.space.count; k++) {
    int index = otc_extend_statement(d, &s, group.space.extents[order[k]]);
    position = otc_index_add(&d->inlined.terms, position, group.members.at[0].steps[order[k]],
                             otc_index_term(d, index));
    held->steps[k] = steps[order[k]];
  }
  held->own_count = s.count - s.reduced_count;
  d->has_failed |= !held->own_count;
  otc_point point = otc_local_point(d, store, position);
  s.value = point.value;
  s.offset = point.offset;
  return s;
}

void otc_draft_stencils(otc_tiled_draft *d) {
  const otc_tiled_group *tiled = d->step->tiled;
  for (int i = 0; i < tiled->stages.count; i++) {
    otc_store source = *tiled->stages.at[i];
    otc_held_store held = {tiled->stages.at[i]};
    source.is_copy |= source.writer != d->step;
    otc_draft_statement s = statement_for(d, &source, &held);
    held.statement = otc_add_draft_statement(d, &s);
    OTC_PUSH(&d->inlined.terms.arena, d->held, held);
  }
  otc_draft_statement s = statement_for(d, tiled->results.at[0], &(otc_held_store){0});
  if (s.reduced_count) {
    s.value = otc_target_term(d, otc_add_draft_statement(d, &s));
    s.count -= s.reduced_count;
    s.reduced_count = 0;
    s.update = OTC_TC_ASSIGN;
  }
  s.stage = (otc_stage){OTC_ELEMENTWISE_STAGE, d->stages.part_count++};
  s.result = tiled->results.at[0];
  s.dtype = s.result->value->dtype;
  otc_add_draft_statement(d, &s);
}
