/* Tuning files, and so the options of kernels as JSON. */
#include "targets.h"

#include "runtime/tuning/options_json.h"
#include "runtime/tuning/tuning_file.h"
#include <assert.h>
#include <string.h>

static void check_options(const json_t *object) {
  const char *no_keys[] = {NULL};
  otc_kernel_options options = {0}, again = {0};
  assert(succeeded(otc_options_from_json(object, no_keys, &options)));
  for (int gpu = 0; gpu < 2; gpu++)
    succeeded(otc_check_options(&options, &(otc_target){gpu, .cluster_blocks = gpu ? 8 : 1}));
  json_t *written = otc_options_to_json(&options);
  assert(succeeded(otc_options_from_json(written, no_keys, &again)));
  assert(memcmp(&options, &again, sizeof options) == 0);
  json_decref(written);
}

void fuzz_tuning(const uint8_t *data, size_t size) {
  otc_arena arena = {0};
  json_t *document = NULL, *entry;
  const char *name;
  if (succeeded(otc_read_tuning(as_file(data, size), &arena, &(otc_table){0}, &(otc_table){0})))
    assert(succeeded(otc_parse_json((const char *)data, size, &document)));
  json_object_foreach (json_object_get(document, "kernels"), name, entry)
    check_options(json_object_get(entry, "options"));
  json_decref(document);
  otc_arena_release(&arena);
}
