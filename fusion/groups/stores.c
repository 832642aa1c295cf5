/* Makes and finds stores. */
#include "fusion/stages.h"

#include <string.h>

static otc_store *new_store(otc_fusion *fusion, otc_expr value, otc_store_kind kind) {
  otc_store *store = OTC_NEW(&fusion->arena, otc_store, 1);
  *store = (otc_store){.id = fusion->stores.count, .kind = kind, .value = value};
  OTC_PUSH(&fusion->arena, fusion->stores, store);
  return store;
}

otc_store *otc_store_of(otc_fusion *fusion, otc_expr value) {
  if (fusion->stored[value->id]) return fusion->stored[value->id];
  otc_store_kind kind = value->kind == OTC_INPUT ? OTC_STORE_INPUT
                        : otc_is_weight(value)   ? OTC_STORE_WEIGHT
                                                 : OTC_STORE_COMPUTED;
  otc_store *store = fusion->stored[value->id] = new_store(fusion, value, kind);
  store->has_layout = kind != OTC_STORE_COMPUTED;
  if (store->has_layout) otc_row_major_strides(&value->shape, store->strides);
  return store;
}

otc_store *otc_find_store(otc_fusion *fusion, otc_expr value) {
  return value->kind == OTC_INPUT || otc_is_weight(value) ? otc_store_of(fusion, value)
                                                          : fusion->stored[value->id];
}

otc_store *otc_store_as(otc_fusion *fusion, otc_expr value, const otc_size *strides) {
  otc_store *store = otc_store_of(fusion, value);
  while (store->in_panels ||
         (store->has_layout && !otc_strides_equal(&value->shape, store->strides, strides))) {
    if (!store->next_copy) {
      store->next_copy =
          new_store(fusion, value, otc_is_weight(value) ? OTC_STORE_WEIGHT : OTC_STORE_COMPUTED);
      store->next_copy->is_copy = true;
    }
    store = store->next_copy;
  }
  if (!store->has_layout) memcpy(store->strides, strides, (size_t)value->shape.rank * sizeof *strides);
  store->has_layout = true;
  return store;
}

otc_store *otc_private_copy(otc_fusion *fusion, otc_expr value) {
  otc_store *store = new_store(fusion, value, OTC_STORE_COMPUTED);
  store->is_copy = store->has_layout = true;
  otc_row_major_strides(&value->shape, store->strides);
  return store;
}

void otc_column_major_strides(const otc_shape *matrix, otc_size *strides) {
  otc_growing_strides(matrix, matrix->rank - 1, strides);
}

otc_store *otc_store_weights(otc_fusion *fusion, otc_expr matrix) {
  otc_size strides[OTC_MAX_RANK];
  otc_column_major_strides(&matrix->shape, strides);
  if (fusion->target->gpu) return otc_store_as(fusion, matrix, strides);
  otc_store *store = otc_store_of(fusion, matrix);
  while (!store->in_panels && store->next_copy) store = store->next_copy;
  if (store->in_panels) return store;
  store = store->next_copy = new_store(fusion, matrix, OTC_STORE_WEIGHT);
  store->is_copy = store->has_layout = store->in_panels = true;
  otc_row_major_strides(&matrix->shape, store->strides);
  return store;
}

void otc_add_store(otc_arena *arena, otc_stores *set, otc_store *store) {
  for (int i = 0; i < set->count; i++)
    if (set->at[i] == store) return;
  OTC_PUSH(arena, *set, store);
}

void otc_library_strides(otc_primitive kind, const otc_shape *shape, otc_size *strides) {
  otc_row_major_strides(shape, strides);
  if (kind != OTC_CONV) return;
  for (int axis = 2; axis < shape->rank; axis++) strides[axis] = otc_size_mul(strides[axis], shape->dims[1]);
  strides[1] = 1;
}
