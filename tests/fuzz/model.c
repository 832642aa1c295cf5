/* ONNX files: the wire-format pass, the import, and every operator's definition. */
#include "targets.h"

void fuzz_model(const uint8_t *data, size_t size) {
  renew_budget();
  otc_model *model;
  if (!succeeded(otc_model_load_memory(data, size, &model))) return;
  interpret(model);
  otc_model_free(model);
}
