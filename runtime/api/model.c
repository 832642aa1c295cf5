/* The public functions on models. */
#include "runtime/api/model.h"

#include "base/stack.h"
#include "graph/comprehension/model.h"
#include "graph/onnx/file_type_hints.h"
#include "graph/onnx/import.h"
#include "runtime/bundle/bundle.h"
#include <stdlib.h>
#include <string.h>

const char *otc_version(void) { return OTC_VERSION; }

otc_model *otc_empty_model(void) {
  otc_model *model = calloc(1, sizeof *model);
  if (!model) return NULL;
  model->storage = OTC_NEW(&model->arena, otc_storage, 1);
  model->shared = OTC_NEW(&model->arena, struct otc_model_shared, 1);
  pthread_mutex_init(&model->shared->lock, NULL);
  return model;
}

/* A file at `path`, or else `bytes`. */
typedef struct {
  const char *path;
  otc_file_span bytes;
  bool is_comprehension;
  const char *definition;
  otc_model *model;
} source;

static otc_status read_source(void *context) {
  source from = *(source *)context;
  otc_model *model = from.model;
  model->storage->is_mostly_evicted = !otc_is_bundle(from.bytes, from.path);
  if (from.path) OTC_TRY(otc_storage_map_main(model->storage, from.path, &from.bytes));
  if (from.path && from.is_comprehension)
    model->storage->comprehension_path = otc_arena_printf(&model->arena, "%s", from.path);
  if (from.is_comprehension)
    OTC_TRY(otc_model_of_comprehension(model->storage, from.bytes, from.definition, &from.bytes));
  else if (otc_is_bundle(from.bytes, from.path))
    OTC_TRY(otc_bundle_open(from.bytes, model, &from.bytes));
  otc_status failure = otc_import_onnx(from.bytes, model);
  return failure ? otc_hint_at_file_type(failure, from.bytes) : otc_bundle_list_programs(model);
}

static otc_status load(source from, otc_model **out) {
  *out = NULL;
  otc_model *model = otc_empty_model();
  if (!model) return otc_fail("out of memory");
  from.model = model;
  otc_status status = otc_with_stack(OTC_COMPILER_STACK, read_source, &from);
  if (status) {
    otc_model_free(model);
    return from.path ? otc_tc_error_in(status, from.path) : status;
  }
  *out = model;
  return OTC_OK;
}

otc_status otc_model_load(const char *path, otc_model **out) {
  OTC_REQUIRE(path && out);
  const char *dot = strrchr(path, '.');
  return load((source){path, .is_comprehension = dot && strcasecmp(dot, ".tc") == 0}, out);
}

otc_status otc_model_load_memory(const void *data, size_t size, otc_model **out) {
  OTC_REQUIRE(data && out);
  return load((source){.bytes = {data, size}}, out);
}

otc_status otc_model_load_definition(const char *path, const char *name, otc_model **out) {
  OTC_REQUIRE(path && out);
  return load((source){path, .is_comprehension = true, .definition = name}, out);
}

otc_status otc_model_define(const char *text, const char *name, otc_model **out) {
  OTC_REQUIRE(text && out);
  return load((source){NULL, {(const uint8_t *)text, strlen(text)}, true, name}, out);
}

void otc_model_free(otc_model *model) {
  if (!model || model->shared->borrowers-- > 0) return;
  otc_model *original = (otc_model *)model->shared->quantisation.original;
  otc_bundle_free(model->shared->bundle);
  pthread_mutex_destroy(&model->shared->lock);
  otc_model_release(model);
  free(model);
  otc_model_free(original);
}

const otc_port *otc_model_input(const otc_model *model, size_t index) {
  return model && index < (size_t)model->inputs.count ? &model->inputs.at[index].port : NULL;
}

const otc_port *otc_model_output(const otc_model *model, size_t index) {
  return model && index < (size_t)model->outputs.count ? &model->outputs.at[index].port : NULL;
}

const otc_metadata *otc_model_metadata(const otc_model *model) { return model ? &model->metadata : NULL; }

const otc_unsupported *otc_model_unsupported(const otc_model *model, size_t index) {
  return model && index < (size_t)model->unsupported.count ? &model->unsupported.at[index] : NULL;
}

const otc_exported *otc_model_exported(const otc_model *model, size_t index) {
  return model ? otc_bundle_exported(model->shared->bundle, index) : NULL;
}
