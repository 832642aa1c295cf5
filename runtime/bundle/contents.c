/* Opens a bundle, and finds its weights and cases. */
#include "runtime/bundle/contents.h"

#include "runtime/bundle/derivations.h"
#include "runtime/bundle/messages.h"
#include <stdlib.h>
#include <string.h>

bool otc_is_bundle(otc_file_span file, const char *path) {
  const char *dot = path ? strrchr(path, '.') : NULL;
  return otc_has_bundle_magic(file) || (dot && strcasecmp(dot, ".otc") == 0);
}

otc_status otc_section_in(const otc_bundle *bundle, uint32_t position, otc_image *contents,
                          otc_digest *checksum) {
  OTC_EXPECT(position < bundle->manifest->n_sections, "section number");
  const Otcb__Section *section = bundle->manifest->sections[position];
  *contents = (otc_image){(void *)(bundle->file.data + section->offset), section->size};
  if (checksum) *checksum = otc_digest_in(section->checksum);
  return OTC_OK;
}

static otc_status read_weight(otc_bundle *bundle, const Otcb__Weight *message, otc_stored_weight *out) {
  OTC_TRY(otc_section_in(bundle, message->section, &out->contents, &out->checksum));
  out->plain_bytes = message->plain_bytes;
  if (strcmp(bundle->manifest->planner, otc_planner_version) == 0)
    otc_table_put(&bundle->weights_by_key, &bundle->arena, otc_digest_in(message->key), out);
  OTC_EXPECT(message->blocking || out->plain_bytes == out->contents.size, "weight");
  if (!message->blocking) return OTC_OK;
  otc_blocking *blocking = OTC_NEW(&bundle->arena, otc_blocking, 1);
  out->blocking = blocking;
  return otc_blocking_in(message->blocking, out->plain_bytes, out->contents.size, blocking, &out->offset);
}

/* ---- The model's tensors ---- */

typedef struct {
  otc_deferred base;
  const Otcb__Derivation *derivation;
  const otc_stored_weight *weight;
  otc_image corrections;
} derived_tensor;

static otc_status restore(const otc_deferred *deferred, const otc_tensor *to) {
  const derived_tensor *tensor = (const derived_tensor *)deferred;
  return otc_derive(tensor->derivation, tensor->weight, tensor->corrections, to);
}

static otc_status lend_original(otc_bundle *bundle, otc_storage *storage, size_t position) {
  const Otcb__Original *original = bundle->manifest->originals[position];
  const Otcb__Derivation *derivation = original->derivation;
  otc_image contents = {.size = original->bytes};
  if (derivation) {
    OTC_EXPECT(derivation->weight < bundle->manifest->n_weights, "derivation");
    derived_tensor derived = {{restore}, derivation, &bundle->weights[derivation->weight]};
    if (derivation->correction_bits)
      OTC_TRY(otc_section_in(bundle, derivation->corrections, &derived.corrections, NULL));
    contents.data = otc_arena_copy(&storage->arena, &derived, sizeof derived);
    otc_table_put(&storage->deferred, &storage->arena, otc_digest_of_pointer(contents.data), contents.data);
  } else {
    OTC_TRY(otc_section_in(bundle, original->section, &contents, NULL));
  }
  const char *location = otc_arena_printf(&storage->arena, "%zu", position);
  otc_file_span span = {contents.data, contents.size};
  otc_table_put(&storage->lent, &storage->arena, otc_digest_of(location, strlen(location)),
                otc_arena_copy(&storage->arena, &span, sizeof span));
  return OTC_OK;
}

/* ---- Cases ---- */

static otc_status read_input(const Otcb__Case__Input *message, otc_feed *feed) {
  otc_dtype type;
  otc_shape shape;
  OTC_TRY(otc_dtype_in(message->type, &type));
  OTC_TRY(otc_shape_in((otc_size_reader){0}, message->shape, message->n_shape, &shape));
  *feed = (otc_feed){true, otc_tensor_dense(type, &shape, message->values.len ? message->values.data : NULL)};
  OTC_EXPECT(!message->values.len || message->values.len == otc_tensor_bytes(&feed->tensor), "input");
  return OTC_OK;
}

static otc_status read_case(otc_bundle *bundle, const Otcb__Target *target, const Otcb__Case *message) {
  const DLTensor **shown = OTC_NEW(&bundle->arena, const DLTensor *, message->n_inputs);
  otc_feed *inputs = OTC_NEW(&bundle->arena, otc_feed, message->n_inputs);
  for (size_t i = 0; i < message->n_inputs; i++) {
    if (!*message->inputs[i]->type) continue;
    OTC_TRY(read_input(message->inputs[i], &inputs[i]));
    DLTensor view = otc_tensor_to_dlpack(&inputs[i].tensor);
    shown[i] = otc_arena_copy(&bundle->arena, &view, sizeof view);
  }
  otc_size_range *ranges = OTC_NEW(&bundle->arena, otc_size_range, message->n_ranges);
  for (size_t i = 0; i < message->n_ranges; i++)
    ranges[i] = (otc_size_range){message->ranges[i]->name, message->ranges[i]->low, message->ranges[i]->high};
  OTC_PUSH(&bundle->arena, bundle->cases,
           {{target->name, shown, ranges, message->n_ranges}, target, message, inputs});
  return OTC_OK;
}

otc_status otc_bundle_open(otc_file_span file, otc_model *model, otc_file_span *onnx) {
  otc_bundle *bundle = model->shared->bundle = OTC_NEW(&model->arena, otc_bundle, 1);
  bundle->file = file;
  OTC_TRY(otc_read_container(file, &bundle->manifest));
  const Otcb__Manifest *manifest = bundle->manifest;
  bundle->weights = OTC_NEW(&bundle->arena, otc_stored_weight, manifest->n_weights);
  for (size_t i = 0; i < manifest->n_weights; i++)
    OTC_TRY(read_weight(bundle, manifest->weights[i], &bundle->weights[i]));
  model->storage->folder = NULL;
  for (size_t i = 0; i < manifest->n_originals; i++) OTC_TRY(lend_original(bundle, model->storage, i));
  for (size_t t = 0; t < manifest->n_targets; t++)
    for (size_t i = 0; i < manifest->targets[t]->n_cases; i++)
      OTC_TRY(read_case(bundle, manifest->targets[t], manifest->targets[t]->cases[i]));
  OTC_EXPECT(bundle->cases.count, "list of targets");
  otc_image message;
  OTC_TRY(otc_section_in(bundle, manifest->model, &message, NULL));
  *onnx = (otc_file_span){message.data, message.size};
  return OTC_OK;
}

/* A case holds the types that the graph gives its inputs. */
static void show_small_types(const otc_model *model, const otc_bundle_case *c) {
  for (int i = 0; i < model->inputs.count; i++) {
    const otc_model_port *input = &model->inputs.at[i];
    if (model->tensors.at[input->tensor].small_type && c->inputs[i].tensor.dtype == OTC_U8)
      ((DLTensor *)c->shown.inputs[i])->dtype = input->port.type;
  }
}

/* Format 2 divides sorts, scatters and selections between the host and the kernels in another way. Its
 * programs would not fit those that are compiled now, so none of such a model's is used. */
static bool has_outdated_host_steps(const Otcb__Manifest *manifest) {
  for (size_t t = 0; manifest->format == 2 && t < manifest->n_targets; t++)
    for (size_t i = 0; i < manifest->targets[t]->n_programs; i++) {
      const Otcb__Exit *end = manifest->targets[t]->programs[i]->exit;
      if (end && *end->host_step) return true;
    }
  return false;
}

otc_status otc_bundle_list_programs(const otc_model *model) {
  otc_bundle *bundle = model->shared->bundle;
  if (!bundle) return OTC_OK;
  for (const otc_bundle_case *c = bundle->cases.at; c < OTC_END(bundle->cases); c++) {
    OTC_EXPECT(c->message->n_inputs == (size_t)model->inputs.count, "case");
    show_small_types(model, c);
    const Otcb__Program *migrated = otc_migrate_case(&bundle->arena, model, c->message);
    if (migrated) OTC_PUSH(&bundle->arena, bundle->programs, {c->target, migrated});
  }
  if (has_outdated_host_steps(bundle->manifest))
    bundle->outdated = "it has format 2 and a host step; export the model again";
  for (size_t t = 0; !bundle->outdated && t < bundle->manifest->n_targets; t++) {
    const Otcb__Target *target = bundle->manifest->targets[t];
    for (size_t i = 0; i < target->n_programs; i++)
      OTC_PUSH(&bundle->arena, bundle->programs, {target, target->programs[i]});
  }
  return OTC_OK;
}

void otc_bundle_free(otc_bundle *bundle) {
  if (!bundle) return;
  if (bundle->manifest) otcb__manifest__free_unpacked(bundle->manifest, NULL);
  otc_arena_release(&bundle->arena);
}

const otc_exported *otc_bundle_exported(const otc_bundle *bundle, size_t index) {
  return bundle && index < (size_t)bundle->cases.count ? &bundle->cases.at[index].shown : NULL;
}

const otc_stored_weight *otc_bundle_weight(const otc_bundle *bundle, otc_digest key) {
  return bundle ? otc_table_get(&bundle->weights_by_key, key) : NULL;
}

otc_status otc_inherit_options(const otc_bundle *bundle, otc_options *options) {
  if (!bundle) return OTC_OK;
  const Otcb__Manifest *manifest = bundle->manifest;
  if (!options->precision) options->precision = manifest->precision;
  options->no_fuse |= manifest->no_fuse;
  options->finite_math |= manifest->finite_math;
  options->exact_outputs |= manifest->exact_outputs;
  if (manifest->rounded && strcmp(options->precision, manifest->precision) != 0)
    return otc_fail(
        "the bundle holds its weights rounded for the precision %s; for %s, export the model again",
        manifest->precision, options->precision);
  return OTC_OK;
}
