/* Finds where calls' operands and the model's outputs lie, passing views on as strides where it can. */
#include "fusion/calls/strided_layout.h"
#include "fusion/tiles/tiles.h"

#include <string.h>

/* A value as views of `base`, whose layout is `base_strides`. */
typedef struct {
  otc_expr value, base;
  otc_size base_strides[OTC_MAX_RANK];
  otc_strided_layout layout;
} view_chain;

/* Storing all of a base for one slice of it would compute what nobody reads. */
static bool sees_through(otc_fusion *fusion, otc_expr view) {
  if (!otc_is_view(view) || otc_find_store(fusion, view)) return false;
  otc_expr base = view->operands[0];
  if (otc_typical_count(view) >= otc_typical_count(base)) return true;
  while (otc_is_view(base) && otc_sole_user(&fusion->uses[base->id])) base = base->operands[0];
  return otc_find_store(fusion, base) || !otc_sole_user(&fusion->uses[base->id]);
}

/* False if the views cannot be strides. */
static bool peel(otc_fusion *fusion, otc_expr value, bool only_stored, view_chain *chain) {
  enum { MAX_VIEWS = 16 };
  *chain = (view_chain){value, value};
  for (int i = 0; i < MAX_VIEWS && sees_through(fusion, chain->base); i++) {
    if (only_stored && chain->base->kind != OTC_RESHAPE && !otc_find_store(fusion, chain->base->operands[0]))
      break;
    chain->base = chain->base->operands[0];
  }
  const otc_store *store = otc_find_store(fusion, chain->base);
  otc_row_major_strides(&chain->base->shape, chain->base_strides);
  if (store && store->has_layout) memcpy(chain->base_strides, store->strides, sizeof store->strides);
  chain->layout = otc_layout_of(&chain->base->shape, chain->base_strides);
  return otc_follow_views(value, chain->base, &chain->layout);
}

static otc_store *store_chain(otc_fusion *fusion, const view_chain *chain, otc_step *user) {
  for (otc_expr view = chain->value; user && view != chain->base; view = view->operands[0])
    OTC_PUSH(&fusion->arena, user->values, view);
  return otc_store_as(fusion, chain->base, chain->base_strides);
}

static bool lies_as(const view_chain *chain, const otc_size *strides) {
  otc_operand placed;
  otc_axis_split split;
  return otc_count(chain->value) && otc_count(chain->base) == otc_count(chain->value) &&
         otc_layout_as_operand(chain->layout, &chain->value->shape, &placed, &split) && !placed.offset &&
         otc_strides_equal(&placed.shape, placed.strides, strides);
}

/* A store that holds the value's elements in the layout of a `kind` of call. */
static otc_store *store_dense(otc_fusion *fusion, otc_expr value, otc_primitive kind, otc_step *user) {
  otc_size strides[OTC_MAX_RANK];
  otc_library_strides(kind, &value->shape, strides);
  view_chain chain;
  if (peel(fusion, value, kind != OTC_CONV, &chain) && lies_as(&chain, strides))
    return store_chain(fusion, &chain, user);
  /* The kernel that computes it can write it in any shape. */
  while (kind != OTC_CONV && value->kind == OTC_RESHAPE && !otc_find_store(fusion, value)) {
    if (user) OTC_PUSH(&fusion->arena, user->values, value);
    value = value->operands[0];
    otc_row_major_strides(&value->shape, strides);
  }
  return otc_store_as(fusion, value, strides);
}

static bool lies_in_rows(const view_chain *chain) {
  otc_operand placed;
  otc_axis_split split;
  otc_size length = otc_size_from_end(chain->value, 1);
  otc_shape rows = {2, {otc_size_div(otc_count(chain->value), length), length}};
  return otc_layout_as_operand(chain->layout, &rows, &placed, &split) && placed.strides[1] == 1;
}

/* Only for a stencil's result whose layout is still open. */
static bool turn_channels_last(otc_fusion *fusion, view_chain *chain) {
  const otc_store *store = otc_find_store(fusion, chain->base);
  if (!store || store->has_layout || chain->base->shape.rank < 3) return false;
  otc_library_strides(OTC_CONV, &chain->base->shape, chain->base_strides);
  chain->layout = otc_layout_of(&chain->base->shape, chain->base_strides);
  return otc_follow_views(chain->value, chain->base, &chain->layout);
}

void otc_store_matrix(otc_fusion *fusion, otc_expr value, bool as_rows) {
  view_chain chain;
  otc_size strides[OTC_MAX_RANK];
  otc_row_major_strides(&value->shape, strides);
  if (peel(fusion, value, false, &chain) &&
      (!as_rows || lies_in_rows(&chain) || (turn_channels_last(fusion, &chain) && lies_in_rows(&chain))))
    store_chain(fusion, &chain, NULL);
  else if (!otc_find_store(fusion, value))
    otc_store_as(fusion, value, strides);
}

/* The layout of a call's result that makes the transpose after it a dense tensor; false if there is none. */
static bool transposed_layout(const otc_fusion *fusion, const otc_step *step, otc_size *strides) {
  otc_expr result = step->operands[OTC_CALL_Y]->value, user = otc_sole_user(&fusion->uses[result->id]);
  if (step->residual || !user || user->kind != OTC_VIEW || fusion->stored[user->id] ||
      otc_count(user) != otc_count(result))
    return false;
  otc_size dense[OTC_MAX_RANK];
  otc_row_major_strides(&user->shape, dense);
  otc_row_major_strides(&result->shape, strides);
  for (int k = 0; k < user->shape.rank; k++) {
    if (user->shape.dims[k] == 1) continue;
    if (user->view->step[k] != 1 || user->shape.dims[k] != result->shape.dims[user->view->axis[k]])
      return false;
    strides[user->view->axis[k]] = dense[k];
  }
  return strides[result->shape.rank - 1] == 1;
}

static void split_axis(otc_shape *shape, otc_axis_split split) {
  memmove(&shape->dims[split.axis + 1], &shape->dims[split.axis],
          (size_t)(shape->rank++ - split.axis) * sizeof(int64_t));
  if (shape->dims[split.axis] == 1) return;
  shape->dims[split.axis] = otc_size_div(shape->dims[split.axis], split.size);
  shape->dims[split.axis + 1] = split.size;
}

/* Splits batch axes until every operand has a stride for each. */
static bool place_batches(const otc_strided_layout *layout, otc_operand *placed) {
  for (int i = 0; i < OTC_PLACED; i++) {
    otc_shape shape = placed[i].shape;
    otc_axis_split split;
    if (!placed[i].present || otc_layout_as_operand(layout[i], &shape, &placed[i], &split)) continue;
    if (!split.size || split.axis >= shape.rank - 2 || shape.rank == OTC_MAX_RANK) return false;
    for (int k = 0; k < OTC_PLACED; k++)
      if (placed[k].present) split_axis(&placed[k].shape, split);
    i = -1;
  }
  return true;
}

/* Keys and values that consecutive heads repeat are passed once for each group. */
static bool place_heads(const otc_strided_layout *layout, otc_operand *placed) {
  enum { HEADS = 1 };
  for (int i = 0; i < OTC_PLACED; i++) {
    otc_shape shape = placed[i].shape;
    otc_axis_split split;
    bool whole = otc_layout_as_operand(layout[i], &shape, &placed[i], &split);
    bool may_group = i == OTC_PLACED_W || i == OTC_PLACED_VALUES;
    if (whole && may_group && !placed[i].strides[HEADS]) placed[i].shape.dims[HEADS] = 1;
    if (whole) continue;
    if (!may_group || split.axis != HEADS || split.stride) return false;
    split_axis(&shape, split);
    if (!otc_layout_as_operand(layout[i], &shape, &placed[i], &split)) return false;
    otc_remove_axis(&placed[i], HEADS + 1);
  }
  return placed[OTC_PLACED_W].shape.dims[HEADS] == placed[OTC_PLACED_VALUES].shape.dims[HEADS];
}

/* Offers the call with the operands in `as_views`, a bit each, where they already lie. */
static otc_status offer_views(otc_fusion *fusion, otc_step *step, const view_chain *chains, unsigned as_views,
                              bool *accepted) {
  otc_operand placed[OTC_PLACED];
  otc_strided_layout layout[OTC_PLACED];
  otc_dense_operands(step->contraction, placed);
  for (int i = 0; i < OTC_PLACED; i++)
    layout[i] = as_views >> i & 1 ? chains[i].layout : otc_layout_of(&placed[i].shape, placed[i].strides);
  otc_call call = *step->call;
  *accepted = (call.kind == OTC_MATMUL ? place_batches : place_heads)(layout, placed) &&
              otc_describe_operands(&call, placed);
  if (*accepted) OTC_TRY(fusion->target->accepts(fusion->target->context, &call, accepted));
  if (*accepted) *step->call = call;
  return OTC_OK;
}

/* Tries all operands as views, then fewer. The library has already accepted none. */
static otc_status store_views(otc_fusion *fusion, otc_step *step) {
  view_chain chains[OTC_PLACED];
  otc_store *y = step->operands[OTC_CALL_Y];
  otc_size *y_strides = chains[OTC_PLACED_Y].base_strides;
  unsigned possible = (unsigned)transposed_layout(fusion, step, y_strides) << OTC_PLACED_Y,
           as_views = 1U << OTC_PLACED;
  if (possible) chains[OTC_PLACED_Y].layout = otc_layout_of(&y->value->shape, y_strides);
  for (int i = 0; i < (step->call->kind == OTC_MATMUL ? OTC_PLACED_VALUES : OTC_PLACED_Y); i++)
    possible |= (unsigned)peel(fusion, step->contraction->operands[i], false, &chains[i]) << i;
  /* The same copy then serves the kernels for few rows. */
  if (fusion->target->gpu && step->call->kind == OTC_MATMUL && otc_has_weights(step->contraction)) {
    view_chain *w = &chains[OTC_PLACED_W];
    otc_column_major_strides(&w->base->shape, w->base_strides);
    w->layout = otc_layout_of(&w->base->shape, w->base_strides);
  }
  for (bool accepted = false; !accepted && --as_views;)
    if (!(as_views & ~possible)) OTC_TRY(offer_views(fusion, step, chains, as_views, &accepted));
  for (int i = 0; i < OTC_PLACED_Y; i++)
    if (as_views >> i & 1) step->operands[otc_placed_slots[i]] = store_chain(fusion, &chains[i], step);
  if (as_views >> OTC_PLACED_Y & 1) memcpy(y->strides, y_strides, sizeof y->strides);
  return OTC_OK;
}

static void store_remaining_operands(otc_fusion *fusion, otc_step *step) {
  otc_primitive kind = step->call->kind;
  for (int i = 0; i < OTC_PLACED_Y; i++) {
    otc_call_slot slot = otc_placed_slots[i];
    if (step->call->operands[slot].present && !step->operands[slot])
      step->operands[slot] = store_dense(fusion, step->contraction->operands[i], kind, step);
  }
  if (step->bias) step->operands[OTC_CALL_BIAS] = store_dense(fusion, step->bias, OTC_MATMUL, step);
  if (step->residual) step->operands[OTC_CALL_RESIDUAL] = store_dense(fusion, step->residual, kind, step);
  for (int slot = 0; slot < OTC_CALL_Y; slot++)
    if (step->operands[slot]) otc_add_store(&fusion->arena, &step->reads, step->operands[slot]);
}

/* A residual may be the result of a later contraction, so all results are laid out first. */
otc_status otc_store_operands(otc_fusion *fusion) {
  const otc_graph *graph = fusion->graph;
  for (int i = 0; i < fusion->steps.count; i++)
    if (fusion->steps.at[i]->call && fusion->steps.at[i]->call->kind != OTC_CONV)
      OTC_TRY(store_views(fusion, fusion->steps.at[i]));
  for (int i = 0; i < fusion->steps.count; i++)
    if (fusion->steps.at[i]->call) store_remaining_operands(fusion, fusion->steps.at[i]);
  fusion->outputs = OTC_NEW(&fusion->arena, otc_store *, graph->outputs.count);
  for (const otc_carry *carry = graph->carries.at; carry < OTC_END(graph->carries); carry++)
    if (otc_is_updated(graph, carry))
      fusion->outputs[carry->output] = otc_store_of(fusion, graph->outputs.at[carry->output]);
  for (int i = 0; i < graph->outputs.count; i++)
    if (!fusion->outputs[i]) fusion->outputs[i] = store_dense(fusion, graph->outputs.at[i], OTC_MATMUL, NULL);
  for (int i = 0; i < fusion->steps.count; i++)
    if (fusion->steps.at[i]->tiled && fusion->steps.at[i]->contraction)
      otc_place_tiled_operands(fusion, fusion->steps.at[i]);
  for (otc_step **step = fusion->steps.at; step < OTC_END(fusion->steps); step++)
    if ((*step)->tiled && (*step)->tiled->along_lines && (*step)->tiled->along_lines->kind == OTC_SCATTER)
      otc_place_scattered_data(fusion, *step);
  return OTC_OK;
}
