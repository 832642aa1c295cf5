/* The steps of scans, scatters and sorts. Each computes its operands itself. */
#include "graph/ir/lines.h"
#include "fusion/tiles/tiles.h"

/* Of a value that nothing else needs, although the user may take it twice. */
static otc_expr elementwise_user(const otc_claims *claims, otc_expr value) {
  const otc_uses *uses = &claims->fusion->uses[value->id];
  otc_expr user = uses->output ? NULL : uses->users.at[0];
  for (int i = 0; user && i < uses->users.count; i++)
    if (uses->users.at[i] != user) return NULL;
  if (!user || claims->taken[user->id] || claims->fusion->inlined[user->id] ||
      claims->fusion->stored[user->id])
    return NULL;
  return user->kind == OTC_MAP || user->kind == OTC_CAST || user->kind == OTC_RESHAPE ? user : NULL;
}

/* The elementwise work after a scan, without the reshapes at its end. Gives its result. */
static otc_expr take_epilogue(otc_claims *claims, otc_expr scan, otc_tiled_group *tiled) {
  otc_fusion *fusion = claims->fusion;
  otc_expr last = scan;
  for (otc_expr value = scan; !fusion->graph->keep_nodes_apart && (value = elementwise_user(claims, value));)
    if (value->kind != OTC_RESHAPE) last = value;
  for (otc_expr value = scan; value != last;) {
    value = elementwise_user(claims, value);
    if (value != last) OTC_PUSH(&fusion->arena, tiled->after, value);
  }
  for (int i = 0; i < tiled->after.count; i++)
    claims->taken[tiled->after.at[i]->id] = fusion->inlined[tiled->after.at[i]->id] = true;
  claims->taken[last->id] = true;
  return last;
}

void otc_add_line_step(otc_claims *claims, otc_expr value) {
  otc_fusion *fusion = claims->fusion;
  otc_step *step = otc_new_tiled_step(fusion, NULL);
  otc_size strides[OTC_MAX_RANK];
  otc_row_major_strides(&value->shape, strides);
  otc_store *store = otc_store_as(fusion, value, strides);
  store->writer = step;
  step->tiled->along_lines = value;
  if (value->kind == OTC_SCAN) store = otc_store_of(fusion, take_epilogue(claims, value, step->tiled));
  OTC_PUSH(&fusion->arena, step->tiled->results, store);
}

static bool can_be_overwritten(otc_fusion *fusion, otc_expr value) {
  return otc_sole_user(&fusion->uses[value->id]) && value->kind != OTC_INPUT && value->kind != OTC_UPDATE &&
         !otc_is_weight(value) && !fusion->inlined[value->id];
}

void otc_place_scattered_data(otc_fusion *fusion, otc_step *step) {
  otc_expr data = step->tiled->along_lines->operands[OTC_SCATTER_DATA];
  while (data->kind == OTC_RESHAPE && !fusion->stored[data->id] && can_be_overwritten(fusion, data) &&
         can_be_overwritten(fusion, data->operands[0]))
    data = data->operands[0];
  otc_size strides[OTC_MAX_RANK];
  otc_row_major_strides(&data->shape, strides);
  otc_store *store =
      can_be_overwritten(fusion, data) ? otc_store_as(fusion, data, strides) : otc_private_copy(fusion, data);
  store->overwritten_by = step->tiled->results.at[0];
  step->tiled->scattered = store;
}
