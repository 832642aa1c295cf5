/* Writes a plan's weights, and notes which of the model's tensors they can give back. */
#include "runtime/bundle/writer.h"

#include "base/compare.h"
#include "graph/interpret/interpreter.h"
#include "runtime/bundle/derivations.h"
#include <stdlib.h>
#include <string.h>

/* Whether no more is lost than the rounding of the weight explains; an overflow or underflow loses more. */
static bool is_close(const otc_tensor *derived, const otc_tensor *original, otc_dtype narrowed_to) {
  otc_status difference = otc_compare(derived, original, narrowed_to == OTC_BF16 ? 0x1p-7 : 0x1p-10,
                                      narrowed_to == OTC_F16 ? 0x1p-24 : 0);
  otc_status_free(difference);
  return !difference;
}

typedef struct {
  otc_export *e;
  const otc_plan *plan;
  otc_stored_weight weight;
  otc_dtype type;
} written_weight;

static otc_status try_derivation(const written_weight *w, Otcb__Derivation *derivation,
                                 const otc_tensor *original) {
  otc_export *e = w->e;
  uint32_t section;
  size_t bytes = otc_tensor_bytes(original);
  if (otc_find_section(&e->container, otc_digest_of(original->data, bytes), &section)) return OTC_OK;
  otc_digest key = otc_contents_key(original);
  const otc_found_derivation *known = otc_table_get(&e->derivations, key);
  if (known && known->loss == OTC_EXACT) return OTC_OK;
  otc_tensor derived;
  OTC_TRY(otc_tensor_alloc(original->dtype, &original->shape, &derived));
  otc_status status = otc_derive(derivation, &w->weight, (otc_image){0}, &derived);
  /* Only the user's permission may narrow a tensor for all its uses. Scaled back, it would be rounded twice.
   */
  bool narrows = w->type == w->plan->engine->target.half && w->type != original->dtype;
  otc_found_derivation found = {derivation, narrows ? OTC_NARROWED : OTC_CORRECTED};
  if (!status && memcmp(derived.data, original->data, bytes) == 0) found.loss = OTC_EXACT;
  if (!status && (!known || found.loss < known->loss) &&
      (found.loss == OTC_EXACT ||
       (narrows ? !derivation->n_scalings && is_close(&derived, original, w->type)
                : otc_find_corrections(&derived, original, &e->arena, derivation, &found.corrections))))
    otc_table_put(&e->derivations, &e->arena, key, otc_arena_copy(&e->arena, &found, sizeof found));
  free(derived.data);
  return status;
}

static otc_status note_derivations(const written_weight *w, const otc_store *store, uint32_t position) {
  otc_candidates candidates = {0};
  OTC_TRY(otc_find_derivations(store, &w->e->arena, &candidates));
  for (const otc_candidate *c = candidates.at; c < OTC_END(candidates); c++) {
    otc_result original;
    OTC_TRY(otc_evaluate(NULL, NULL, 1, &c->original, &original));
    c->derivation->weight = position;
    otc_status status = try_derivation(w, c->derivation, &original.tensor);
    otc_result_release(&original);
    otc_model_drop_pages(w->e->model, c->original->data, (size_t)otc_bytes(c->original));
    OTC_TRY(status);
  }
  return OTC_OK;
}

static otc_status write_computed(written_weight *w, const otc_weight_request *request, Otcb__Weight *out) {
  otc_export *e = w->e;
  otc_image *contents = &w->weight.contents;
  OTC_TRY(otc_compute_weight(e->model, request, NULL, contents->data));
  OTC_TRY(otc_add_section(&e->container, contents->data, contents->size, &out->section));
  out->plain_bytes = w->weight.plain_bytes;
  otc_blocking blocking;
  if (request->panels) {
    w->weight.blocking = request->panels;
    out->blocking = otc_blocking_out(&e->arena, request->panels, 0);
  } else if (request->step) {
    const otc_operand *operand = &request->step->call->operands[OTC_CALL_W];
    otc_tensor plain = {w->type, operand->shape};
    memcpy(plain.strides, operand->strides, sizeof plain.strides);
    blocking = request->step->routine->blocking(request->step->routine, &plain);
    w->weight.blocking = &blocking;
    w->weight.offset = operand->offset;
    out->blocking = otc_blocking_out(&e->arena, &blocking, operand->offset);
  }
  otc_status status = note_derivations(w, request->store, (uint32_t)e->manifest->n_weights - 1);
  w->weight.blocking = NULL;
  return status;
}

static bool find_weight(const otc_export *e, otc_digest key, int32_t *out) {
  const int32_t *known = otc_table_get(&e->weights, key);
  if (known) *out = *known;
  return known;
}

static Otcb__Weight *add_weight(otc_export *e, otc_digest key, int32_t *out) {
  *out = (int32_t)e->manifest->n_weights;
  otc_table_put(&e->weights, &e->arena, key, otc_arena_copy(&e->arena, out, sizeof *out));
  Otcb__Weight *weight = OTC_ADD_MESSAGE(&e->arena, e->manifest, weights, weight);
  weight->key = otc_digest_out(&e->arena, key);
  return weight;
}

static bool only_moves(otc_expr value) {
  while (otc_is_view(value)) value = value->operands[0];
  return value->kind == OTC_CONST && !value->deferred && value->dtype == OTC_F32;
}

otc_status otc_refer_to_written(otc_export *e, const otc_weight_request *request, int32_t *out) {
  const otc_store *store = request->store;
  otc_digest key = otc_weight_key(&(otc_weight_request){.store = store, .panels = request->panels});
  if (find_weight(e, key, out) || !only_moves(store->value)) return OTC_OK;
  otc_candidates sources = {0};
  uint32_t section;
  size_t bytes = (size_t)otc_bytes(store->value);
  OTC_TRY(otc_find_derivations(store, &e->arena, &sources));
  if (!sources.count ||
      !otc_find_section(&e->container, otc_digest_of(sources.at->original->data, bytes), &section))
    return OTC_OK;
  otc_operand view;
  OTC_TRY(otc_view_in(sources.at->derivation->view, otc_count(store->value), &view));
  otc_tensor dense = otc_tensor_dense(OTC_F32, &view.shape, NULL);
  otc_blocking in_order = {dense, {view.shape.rank}};
  for (int axis = 0; axis < view.shape.rank; axis++) {
    in_order.plain.strides[axis] = view.strides[axis];
    in_order.layout.loops[axis] = (otc_blocking_loop){axis, view.shape.dims[axis], 1, dense.strides[axis]};
  }
  Otcb__Weight *weight = add_weight(e, key, out);
  weight->section = section;
  weight->plain_bytes = bytes;
  if (!otc_tensor_is_dense(&in_order.plain)) weight->blocking = otc_blocking_out(&e->arena, &in_order, 0);
  return OTC_OK;
}

otc_status otc_write_weight(otc_export *e, const otc_plan *plan, otc_weight_request request, int32_t *out) {
  otc_digest key = otc_weight_key(&request);
  if (find_weight(e, key, out)) return OTC_OK;
  Otcb__Weight *weight = add_weight(e, key, out);
  otc_expr value = request.store->value;
  written_weight w = {
      e, plan, {{.size = otc_weight_bytes(&request)}, .plain_bytes = (size_t)otc_bytes(value)}, value->dtype};
  OTC_TRY(otc_host_alloc(w.weight.contents.size, &w.weight.contents.data));
  otc_status status = write_computed(&w, &request, weight);
  free(w.weight.contents.data);
  return status;
}
