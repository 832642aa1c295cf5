/* Lists a plan's weights, and computes those that come from its graph. */
#include "runtime/weights/weights.h"

#include "base/apply.h"
#include "fusion/calls/strided_layout.h"
#include "graph/interpret/interpreter.h"
#include <stdlib.h>
#include <string.h>

typedef otc_weight_request request;

static otc_digest with_layout(otc_digest digest, const otc_shape *shape, const int64_t *strides) {
  for (int axis = 0; axis < shape->rank; axis++)
    if (shape->dims[axis] > 1)
      digest = otc_digest_int(otc_digest_int(digest, shape->dims[axis]), strides[axis]);
  return digest;
}

otc_digest otc_with_packing(otc_digest key, const otc_routine *packer, const otc_operand *w) {
  return otc_digest_join(with_layout(otc_digest_int(key, w->offset), &w->shape, w->strides), packer->packing);
}

otc_digest otc_weight_key(const request *r) {
  otc_expr value = r->store->value;
  otc_digest key = with_layout(otc_digest_text(value->digest, r->panels ? "panels" : "weight"), &value->shape,
                               r->store->strides);
  return r->step ? otc_with_packing(key, r->step->routine, &r->step->call->operands[OTC_CALL_W]) : key;
}

size_t otc_weight_bytes(const request *r) {
  if (r->panels) return (size_t)r->panels->layout.bytes;
  return r->step ? r->step->routine->packed_bytes : (size_t)otc_bytes(r->store->value);
}

static void copy_as_stored(const otc_store *store, const otc_tensor *value, void *to) {
  otc_tensor stored = {value->dtype, value->shape, .data = to};
  memcpy(stored.strides, store->strides, sizeof stored.strides);
  otc_tensor_copy(&stored, value);
}

/* The operand's strides in the computed value, if it is the whole store and a reshape reaches it with no
 * copy. */
static bool view_as_operand(const request *r, const otc_tensor *value, otc_operand *view) {
  const otc_operand *w = &r->step->call->operands[OTC_CALL_W];
  otc_strided_layout stored = otc_layout_of(&value->shape, r->store->strides);
  otc_axis_split split;
  return otc_shape_count(&w->shape) == otc_shape_count(&value->shape) && !w->offset &&
         otc_layout_as_operand(stored, &w->shape, view, &split) &&
         otc_strides_equal(&w->shape, w->strides, view->strides) &&
         otc_layout_as_operand(otc_layout_of(&value->shape, value->strides), &w->shape, view, &split);
}

static otc_status pack(const request *r, const otc_tensor *value, void *to) {
  const otc_operand *w = &r->step->call->operands[OTC_CALL_W];
  otc_operand view;
  if (view_as_operand(r, value, &view)) {
    otc_tensor whole = {value->dtype, view.shape, .data = value->data};
    memcpy(whole.strides, view.strides, sizeof whole.strides);
    return r->step->routine->pack(r->step->routine, &whole, to);
  }
  void *copy = NULL;
  if (!otc_strides_equal(&value->shape, value->strides, r->store->strides)) {
    OTC_TRY(otc_host_alloc(otc_tensor_bytes(value), &copy));
    copy_as_stored(r->store, value, copy);
  }
  otc_tensor part = {value->dtype, w->shape,
                     .data = (char *)(copy ? copy : value->data) + w->offset * otc_dtypes[value->dtype].size};
  memcpy(part.strides, w->strides, sizeof part.strides);
  otc_status status = r->step->routine->pack(r->step->routine, &part, to);
  free(copy);
  return status;
}

static otc_status arrange(const request *r, const otc_tensor *value, void *to) {
  if (r->step) return pack(r, value, to);
  if (r->panels) {
    otc_blocking from_value = otc_panels_of(value, OTC_PANEL);
    otc_pack_blocks(&from_value, value->data, to);
  } else {
    copy_as_stored(r->store, value, to);
  }
  return OTC_OK;
}

static otc_status transfer(otc_device *device, const request *r, const otc_tensor *value, void *to,
                           size_t bytes) {
  if (!device || device->host_memory) return arrange(r, value, to);
  if (!r->step && otc_strides_equal(&value->shape, value->strides, r->store->strides))
    return device->ops->upload(device, to, value->data, bytes);
  void *staging;
  OTC_TRY(otc_host_alloc(bytes, &staging));
  otc_status status = arrange(r, value, staging);
  if (!status) status = device->ops->upload(device, to, staging, bytes);
  free(staging);
  return status;
}

/* Or the process would hold each weight twice. */
static void drop_sources(const otc_model *model, otc_expr value) {
  otc_arena scratch = {0};
  int count;
  const otc_expr *sources = otc_dependencies(&scratch, 1, &value, &count);
  for (int i = 0; i < count; i++)
    if (sources[i]->kind == OTC_CONST)
      otc_model_drop_pages(model, sources[i]->data, (size_t)otc_bytes(sources[i]));
  otc_arena_release(&scratch);
}

otc_status otc_compute_weight(const otc_model *model, const request *r, otc_device *device, void *to) {
  size_t bytes = otc_weight_bytes(r);
  if (!bytes) return OTC_OK;
  otc_result result;
  OTC_TRY(otc_evaluate(model, NULL, 1, &r->store->value, &result));
  otc_status status = transfer(device, r, &result.tensor, to, bytes);
  otc_result_release(&result);
  drop_sources(model, r->store->value);
  return status;
}

static bool is_row_major(const otc_shape *shape, const int64_t *strides) {
  int64_t dense[OTC_MAX_RANK];
  otc_row_major_strides(shape, dense);
  return otc_strides_equal(shape, strides, dense);
}

const void *otc_stored_as_laid_out(const otc_store *store) {
  otc_expr value = store->value;
  bool is_in_file = value->kind == OTC_CONST && value->is_stored && !value->deferred;
  return is_in_file && !store->in_panels && is_row_major(&value->shape, store->strides) ? value->data : NULL;
}

static bool starts_its_operand(otc_expr value) {
  int64_t dense[OTC_MAX_RANK], strides[OTC_MAX_RANK], offset = 0;
  otc_row_major_strides(&value->operands[0]->shape, dense);
  return otc_strided_view(value, dense, strides, &offset) && !offset && is_row_major(&value->shape, strides);
}

/* Other plans may have the same bytes in another shape or, as with position embeddings, another length. */
static const otc_store *shared_form(const otc_store *store, bool may_lengthen, otc_arena *arena) {
  if (!is_row_major(&store->value->shape, store->strides)) return store;
  otc_store *shared = OTC_NEW(arena, otc_store, 1);
  shared->id = store->id;
  otc_expr value = store->value;
  while (value->kind == OTC_RESHAPE || (may_lengthen && value->kind == OTC_VIEW && starts_its_operand(value)))
    value = value->operands[0];
  shared->value = value;
  otc_row_major_strides(&value->shape, shared->strides);
  return shared;
}

typedef struct {
  const otc_program *program;
  otc_arena *arena;
  otc_weight_requests list;
} lister;

static request request_for(const otc_program *program, int buffer, otc_plan_step *step) {
  if (!program->stored)
    return (request){buffer, program->compilation->fusion.stores.at[buffer], .step = step};
  const otc_stored_weight *packed = step ? otc_origin_of(step)->stored->packed_weights : NULL;
  return (request){buffer, .stored = packed ? packed : program->buffers.at[buffer].stored, step};
}

static void request_buffer(lister *l, int buffer, bool for_kernel) {
  if (buffer < 0 || l->program->buffers.at[buffer].kind != OTC_WEIGHT_BUFFER) return;
  request added = request_for(l->program, buffer, NULL);
  const otc_program_buffer *described = &l->program->buffers.at[buffer];
  if (described->in_panels) {
    otc_tensor plain = otc_tensor_dense(described->dtype, described->shape, NULL);
    otc_blocking panels = otc_panels_of(&plain, OTC_PANEL);
    added.panels = otc_arena_copy(l->arena, &panels, sizeof panels);
  } else if (added.store) {
    added.store = shared_form(added.store, for_kernel, l->arena);
  }
  OTC_PUSH(l->arena, l->list, added);
}

static void request_for_step(lister *l, otc_plan_step *s) {
  const otc_program_step *code = s->code;
  const otc_stored_step *stored = otc_origin_of(s)->stored;
  for (int i = 0; i < code->arguments.count; i++) request_buffer(l, code->arguments.at[i], true);
  bool has_own_weights = (s->routine && s->routine->packed_bytes) || (stored && stored->packed_weights);
  for (int slot = 0; s->call && slot < OTC_CALL_Y; slot++) {
    if (slot == OTC_CALL_W && has_own_weights)
      OTC_PUSH(l->arena, l->list, request_for(l->program, code->operands[slot], s));
    else
      request_buffer(l, code->operands[slot], false);
  }
}

otc_weight_requests otc_list_weights(otc_plan *plan, otc_arena *arena) {
  lister l = {plan->program, arena};
  for (int i = 0; i < plan->steps.count; i++) request_for_step(&l, &plan->steps.at[i]);
  for (int i = 0; i < plan->outputs.count; i++) request_buffer(&l, l.program->outputs.at[i].buffer, false);
  return l.list;
}
