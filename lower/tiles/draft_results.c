/* The results of a contraction's kernel. Their axes that tell the product's rows apart become its one index
 * of rows, and the others stay. A rotated head [batch, heads, length, 64] is written over (row, head, 32) by
 * two statements, one for each half. */
#include "lower/comprehension/flatten.h"
#include "lower/tiles/draft.h"

/* By dimension, what it counts in the number of a row, or 0. False unless each point reads only one row, and
 * each row has its points. */
static bool weigh_rows(const otc_tiled_draft *d, const otc_group *group, otc_inlined *inlined,
                       otc_size *weights) {
  otc_product_shape shape = otc_product_shape_of(d->step->contraction);
  otc_index row = NULL, found, column;
  for (int i = 0; i < inlined->loads.count; i++) {
    const otc_term *load = inlined->loads.at[i];
    if (load->store->value != d->step->contraction) continue;
    if (!otc_index_separate(&inlined->terms, load->args[0], shape.columns, &found, &column) ||
        (row && found != row) || (found->dims & column->dims))
      return false;
    row = found;
  }
  if (!row || row->number) return false;
  otc_size count = 1;
  for (int digit = 0; digit < row->count; digit++) {
    int dim = 0;
    while (dim < group->space.count && otc_index_factor(row, dim) != count) dim++;
    if (dim == group->space.count) return false;
    weights[dim] = count;
    count = otc_size_mul(count, group->space.extents[dim]);
  }
  return count == otc_size_mul(shape.batch, shape.rows);
}

void otc_draft_result(otc_tiled_draft *d, otc_store *result, otc_index row) {
  otc_terms *terms = &d->inlined.terms;
  otc_inlined inlined;
  otc_group group = otc_natural_group(d, result, &inlined);
  otc_size weights[OTC_MAX_DIMS] = {0};
  d->has_failed |= !weigh_rows(d, &group, &inlined, weights);
  int halved = otc_find_halved(&inlined, &group, &group.space);
  otc_arena_release(&inlined.terms.arena);
  if (d->has_failed) return;
  if (halved >= 0 && weights[halved]) halved = -1;
  otc_draft_statement s = otc_start_statement(d, OTC_ELEMENTWISE_STAGE, result->value->dtype, true);
  s.stage.part = d->stages.part_count++;
  s.result = result;
  otc_index position = otc_index_constant(terms, 0);
  const otc_size *steps = group.members.at[0].steps, *extents = group.space.extents;
  for (int dim = 0; dim < group.space.count; dim++) {
    otc_index along =
        weights[dim]
            ? otc_index_mod(terms, otc_index_div(terms, row, weights[dim]), extents[dim])
            : otc_index_term(d, otc_extend_statement(d, &s, otc_size_div(extents[dim], 1 + (dim == halved))));
    position = otc_index_add(terms, position, steps[dim], along);
  }
  for (int half = 0; half <= (halved >= 0); half++) {
    if (half)
      position = otc_index_add(terms, position, steps[halved],
                               otc_index_constant(terms, otc_size_div(extents[halved], 2)));
    otc_point point = otc_local_point(d, result, position);
    s.value = point.value;
    s.offset = point.offset;
    otc_add_draft_statement(d, &s);
  }
}
