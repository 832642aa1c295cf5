/* Puts a plan's weights on the device, once for all plans and sessions of its model. */
#include "runtime/weights/weights.h"

#include "runtime/bundle/bundle.h"
#include <stdlib.h>
#include <string.h>

typedef otc_weight_request request;

static const otc_operand *operand_of(const request *r) { return &r->step->call->operands[OTC_CALL_W]; }

static otc_tensor operand_in(const request *r, const void *buffer) {
  const otc_operand *w = operand_of(r);
  otc_dtype dtype = r->step->call->dtype;
  otc_tensor part = {dtype, w->shape, .data = (char *)buffer + w->offset * otc_dtypes[dtype].size};
  memcpy(part.strides, w->strides, sizeof part.strides);
  return part;
}

/* ---- From a bundle, whose packing is that of the exporting machine's library ---- */

otc_status otc_unpack_weight(const otc_stored_weight *weight, void **out) {
  OTC_TRY(otc_host_alloc(weight->plain_bytes, out));
  otc_unpack_blocks(weight->blocking, weight->contents.data,
                    (char *)*out + weight->offset * otc_dtypes[weight->blocking->plain.dtype].size);
  return OTC_OK;
}

static bool is_stored_as_wanted(const request *r) {
  const otc_routine *packer = otc_packer_of(r);
  if (r->panels) return r->stored->blocking && otc_blocking_equal(r->panels, r->stored->blocking);
  if (!packer || !r->stored->blocking) return !packer && !r->stored->blocking;
  if (!packer->blocking) return false;
  otc_tensor weights = operand_in(r, r->stored->contents.data);
  otc_blocking wanted = packer->blocking(packer, &weights);
  return otc_blocking_equal(&wanted, r->stored->blocking);
}

static otc_status pack_onto(otc_device *device, const request *r, const void *plain, void *to) {
  const otc_routine *packer = otc_packer_of(r);
  otc_tensor weights = operand_in(r, plain);
  if (device->host_memory) return packer->pack(packer, &weights, to);
  void *staging;
  OTC_TRY(otc_host_alloc(packer->packed_bytes, &staging));
  otc_status status = packer->pack(packer, &weights, staging);
  if (!status) status = device->ops->upload(device, to, staging, packer->packed_bytes);
  free(staging);
  return status;
}

static otc_status transfer_stored(otc_device *device, const request *r, void *to, size_t bytes) {
  const void *from = r->stored->contents.data;
  if (is_stored_as_wanted(r)) return device->ops->upload(device, to, from, bytes);
  void *unpacked = NULL;
  if (r->stored->blocking) OTC_TRY(otc_unpack_weight(r->stored, &unpacked));
  if (unpacked) from = unpacked;
  otc_status status = OTC_OK;
  if (r->panels)
    otc_pack_blocks(r->panels, from, to);
  else
    status = otc_packer_of(r) ? pack_onto(device, r, from, to) : device->ops->upload(device, to, from, bytes);
  free(unpacked);
  return status;
}

static otc_digest stored_key(const request *r) {
  otc_digest key = r->stored->checksum;
  if (r->stored->blocking) key = otc_digest_join(key, otc_digest_of_pointer(r->stored));
  if (r->panels) key = otc_digest_bytes(key, &r->panels->layout, sizeof r->panels->layout);
  return otc_packer_of(r) ? otc_with_packing(key, otc_packer_of(r), operand_of(r)) : key;
}

/* A plan for other shapes mostly wants what the exported ones have. */
static const otc_stored_weight *find_stored(const otc_bundle *bundle, const request *r) {
  const otc_stored_weight *found = otc_bundle_weight(bundle, otc_weight_key(r));
  return found || !r->step ? found : otc_bundle_weight(bundle, otc_weight_key(&(request){.store = r->store}));
}

/* ---- Placing ---- */

/* Such as an embedding table, of which a run touches only a few rows. */
static const void *usable_in_place(const request *r) {
  const void *data = NULL;
  if (r->stored)
    data = is_stored_as_wanted(r) ? r->stored->contents.data : NULL;
  else if (!r->step)
    data = otc_stored_as_laid_out(r->store);
  return (uintptr_t)data % OTC_HOST_ALIGNMENT ? NULL : data;
}

static size_t bytes_of(const request *r) {
  if (!r->stored || r->panels) return otc_weight_bytes(r);
  return otc_packer_of(r) ? otc_packer_of(r)->packed_bytes : r->stored->plain_bytes;
}

static otc_status make(const otc_plan *plan, const request *r, otc_shared *entry) {
  otc_device *device = plan->engine->device;
  void *memory;
  OTC_TRY(device->ops->alloc(device, bytes_of(r), &memory), "memory for weights");
  otc_status status = r->stored ? transfer_stored(device, r, memory, bytes_of(r))
                                : otc_compute_weight(plan->program->model, r, device, memory);
  if (status) device->ops->free(device, memory);
  OTC_TRY(status);
  if (r->stored)
    otc_model_drop_pages(plan->program->model, r->stored->contents.data, r->stored->contents.size);
  entry->object = memory;
  entry->destroy = device->ops->free;
  return OTC_OK;
}

static otc_status place(otc_plan *plan, request *r) {
  otc_device *device = plan->engine->device;
  struct otc_model_shared *shared = plan->program->model->shared;
  if (!r->stored && shared->bundle) r->stored = find_stored(shared->bundle, r);
  void *memory = device->host_memory ? (void *)usable_in_place(r) : NULL;
  if (!memory) {
    otc_digest key = otc_digest_text(r->stored ? stored_key(r) : otc_weight_key(r), device->name);
    otc_shared *entry = otc_pool_hold(&shared->weights, key, &plan->arena, &plan->weights);
    if (!entry->object) OTC_TRY(make(plan, r, entry));
    memory = entry->object;
  }
  if (r->step)
    r->step->packed_weights = otc_packer_of(r) ? memory : operand_in(r, memory).data;
  else
    plan->places[r->buffer].start = memory;
  return OTC_OK;
}

static int largest_first(const void *a, const void *b) {
  const request *x = a, *y = b;
  return bytes_of(x) != bytes_of(y) ? (bytes_of(x) < bytes_of(y) ? 1 : -1) : x->buffer - y->buffer;
}

/* A weight is held twice while it loads, so the largest go while the rest are not yet there. */
otc_status otc_load_weights(otc_plan *plan) {
  otc_arena scratch = {0};
  otc_weight_requests list = otc_list_weights(plan, &scratch);
  if (list.count) qsort(list.at, (size_t)list.count, sizeof(request), largest_first);
  otc_status status = OTC_OK;
  pthread_mutex_lock(&plan->program->model->shared->lock);
  for (int i = 0; !status && i < list.count; i++) status = place(plan, &list.at[i]);
  pthread_mutex_unlock(&plan->program->model->shared->lock);
  otc_arena_release(&scratch);
  return status;
}

void otc_release_weights(const otc_program *program, const otc_holdings *weights) {
  if (!weights->count) return;
  struct otc_model_shared *shared = program->model->shared;
  pthread_mutex_lock(&shared->lock);
  otc_pool_release(&shared->weights, program->engine->device, weights);
  pthread_mutex_unlock(&shared->lock);
}
