/* What libFuzzer calls. The build defines TARGET as one of the targets. */
#include "targets.h"

#include "mutation.h"
#include "onnx.pb-c.h"
#include "sealing.h"
#include <stdlib.h>
#include <string.h>

enum { LIGHT_BUNDLE = 48 << 10 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  TARGET(data, size);
  return 0;
}

/* Like the next, empty if the bytes cannot be decoded. */
static otc_file_span mutated_model(otc_arena *arena, otc_file_span file, unsigned *seed) {
  void *model = unpack_into(arena, &onnx__model_proto__descriptor, file);
  if (model) mutate_message(arena, model, seed);
  return model ? pack_into(arena, model) : (otc_file_span){file.data};
}

/* Native code and its source are most of a bundle, and nothing here parses them. */
static void drop_code(otc_arena *arena, bundle_parts *parts, Otcb__Target *target, Otcb__Kernel *kernel) {
  const otc_file_span stub = {(const uint8_t *)"code", sizeof "code"};
  target->prelude = kernel->source = kernel->schedule = kernel->comprehension = "text";
  if (section_of(parts, kernel->binary).size > stub.size) replace_section(arena, parts, kernel->binary, stub);
  if (kernel->ptx && section_of(parts, kernel->ptx).size > stub.size)
    replace_section(arena, parts, kernel->ptx, stub);
}

static void drop_all_code(otc_arena *arena, bundle_parts *parts) {
  for (size_t t = 0; t < parts->manifest->n_targets; t++) {
    Otcb__Target *target = parts->manifest->targets[t];
    for (size_t k = 0; k < target->n_kernels; k++) drop_code(arena, parts, target, target->kernels[k]);
    if (target->strided_copy) drop_code(arena, parts, target, target->strided_copy);
  }
}

static otc_file_span mutated_bundle(otc_arena *arena, otc_file_span file, unsigned *seed) {
  bundle_parts parts = take_apart(arena, file);
  if (!parts.manifest) return (otc_file_span){file.data};
  if (file.size > LIGHT_BUNDLE) drop_all_code(arena, &parts);
  uint32_t model = parts.manifest->model;
  if (rand_r(seed) % 4)
    mutate_message(arena, parts.manifest, seed);
  else
    replace_section(arena, &parts, model, mutated_model(arena, section_of(&parts, model), seed));
  return seal(arena, &parts);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
  void (*target)(const uint8_t *, size_t) = TARGET;
  bool by_fields = (target == fuzz_model || target == fuzz_bundle) && rand_r(&seed) % 8;
  otc_arena arena = {0};
  otc_file_span file = {data, size};
  if (by_fields) file = (target == fuzz_model ? mutated_model : mutated_bundle)(&arena, file, &seed);
  if (by_fields && file.size && file.size <= max_size)
    memcpy(data, file.data, file.size);
  else
    file.size = LLVMFuzzerMutate(data, size, max_size);
  otc_arena_release(&arena);
  return file.size;
}
