/* What the parts of an export share. */
#pragma once
#include "runtime/bundle/container.h"
#include "runtime/bundle/messages.h"
#include "runtime/weights/weights.h"

struct otc_export {
  otc_arena arena;
  const otc_model *model;
  Otcb__Manifest *manifest;
  otc_container container;
  bool is_over;          /* it has failed or finished */
  otc_table weights;     /* by key: a position in the manifest's */
  otc_table derivations; /* by otc_contents_key: the best otc_found_derivation */
  otc_table kernels;     /* by target and instance: a position in the target's */
  otc_table messages;    /* the cases and programs, by target and contents */
  otc_table nodes;       /* by the address of its name: a node of the model */
  size_t text_bytes;     /* of the graphs and fusions */
};

typedef struct {
  Otcb__Derivation *derivation;
  enum { OTC_EXACT, OTC_CORRECTED, OTC_NARROWED } loss;
  otc_image corrections; /* which become a section if it is used */
} otc_found_derivation;

static inline otc_digest otc_contents_key(const otc_tensor *dense) {
  return otc_digest_int(otc_digest_of(dense->data, otc_tensor_bytes(dense)), dense->dtype);
}

/* Each gives a position in the manifest, and writes only what is not there yet. */
otc_status otc_write_weight(otc_export *e, const otc_plan *plan, otc_weight_request request, int32_t *out);
/* Leaves `*out` alone unless the store's elements are there already, if in another order, as a tied
 * embedding's are. */
otc_status otc_refer_to_written(otc_export *e, const otc_weight_request *request, int32_t *out);
/* `positions` is by step. */
otc_status otc_write_kernels(otc_export *e, otc_plan *plan, Otcb__Target *target, uint32_t *positions);

void otc_write_segment(otc_size_writer *w, const otc_segment *segment);
/* The plan's program. `first_step` numbers its steps in the texts. */
otc_status otc_write_program(otc_export *e, otc_plan *plan, int first_step, Otcb__Target *target,
                             Otcb__Program *out);
/* Comes last, since it leaves out the tensors that the weights give back. */
otc_status otc_write_model(otc_export *e);
