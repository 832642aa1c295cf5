/* The public functions that quantise a model's weights. */
#include "base/stack.h"
#include "graph/onnx/import.h"
#include "graph/quantise/quantise.h"
#include "runtime/api/model.h"
#include "runtime/api/unsupported.h"
#include "runtime/weights/shared.h"
#include <string.h>

typedef struct {
  otc_model *model;
  int bits;
} request;

static int64_t stored_bytes(const otc_model *model) {
  size_t bytes = 0;
  for (const otc_model_tensor *tensor = model->tensors.at; tensor != OTC_END(model->tensors); tensor++)
    if (tensor->initializer) bytes += otc_tensor_bytes(tensor->initializer);
  for (const otc_node *node = model->nodes.at; node != OTC_END(model->nodes); node++)
    for (int i = 0; i < node->attr_count; i++)
      if (node->attrs[i].kind == OTC_ATTR_TENSOR) bytes += otc_tensor_bytes(&node->attrs[i].tensor);
  return (int64_t)bytes;
}

static otc_status quantise(void *context) {
  const request *asked = context;
  otc_model *model = asked->model;
  otc_quantisation *result = &model->shared->quantisation;
  otc_file_span message;
  OTC_TRY(otc_quantise_weights(result->original, asked->bits, model->storage, &message, &result->matrices));
  OTC_TRY(otc_import_onnx(message, model));
  result->original_bytes = stored_bytes(result->original);
  result->bytes = stored_bytes(model);
  return OTC_OK;
}

otc_status otc_model_quantise(const otc_model *model, const char *weights, otc_model **out) {
  OTC_REQUIRE(model && weights && out);
  *out = NULL;
  int bits = strcmp(weights, "int8") == 0 ? 8 : strcmp(weights, "int4") == 0 ? 4 : 0;
  if (!bits) return otc_fail("weights: expected int8 or int4, got '%s'", weights);
  if (model->shared->bundle)
    return otc_fail("a bundle keeps the weights that it was exported with; quantise its ONNX model instead");
  OTC_TRY(otc_require_support(model));
  otc_model *quantised = otc_empty_model();
  if (!quantised) return otc_fail("out of memory");
  model->shared->borrowers++;
  quantised->shared->quantisation.original = model;
  otc_status status = otc_with_stack(OTC_COMPILER_STACK, quantise, &(request){quantised, bits});
  if (status)
    otc_model_free(quantised);
  else
    *out = quantised;
  return status;
}

const otc_quantisation *otc_model_quantisation(const otc_model *model) {
  return model && model->shared->quantisation.original ? &model->shared->quantisation : NULL;
}
