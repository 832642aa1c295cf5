/* The weights that a plan needs, each in the layout that its reader wants. */
#pragma once
#include "runtime/program/plan.h"

typedef struct {
  int buffer;
  const otc_store *store;          /* that it is computed from, unless it is the next */
  const otc_stored_weight *stored; /* in a bundle */
  otc_plan_step *step;             /* a call that takes its w from here instead of the buffer, or NULL */
  const otc_blocking *panels;      /* of a buffer that lies in those, from its row-major form; or NULL */
} otc_weight_request;

typedef OTC_LIST(otc_weight_request) otc_weight_requests;

/* A weight may be listed several times. */
otc_weight_requests otc_list_weights(otc_plan *plan, otc_arena *arena);

/* NULL if the request is for a buffer as it is. */
static inline const otc_routine *otc_packer_of(const otc_weight_request *request) {
  return request->step && request->step->routine->packed_bytes ? request->step->routine : NULL;
}

otc_digest otc_with_packing(otc_digest key, const otc_routine *packer, const otc_operand *w);
/* Where the model's file has the store's very bytes, or NULL. */
const void *otc_stored_as_laid_out(const otc_store *store);

/* These are for a request with a store. The key is the same in every plan of one model. */
otc_digest otc_weight_key(const otc_weight_request *request);
size_t otc_weight_bytes(const otc_weight_request *request);
/* `to` is the device's memory, or with no device the host's. */
otc_status otc_compute_weight(const otc_model *model, const otc_weight_request *request, otc_device *device,
                              void *to);
