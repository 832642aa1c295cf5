/* fuzz_replay FILE...: gives each file to the target that its folder is named after. */
#include "targets.h"

#include "graph/onnx/storage.h"
#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static const struct {
  const char *name;
  void (*run)(const uint8_t *data, size_t size);
} targets[] = {{"model", fuzz_model},
               {"npy", fuzz_npy},
               {"tc", fuzz_tc},
               {"bundle", fuzz_bundle},
               {"tuning", fuzz_tuning}};

static bool replay(otc_storage *storage, char *path) {
  otc_file_span file;
  if (!succeeded(otc_storage_map_main(storage, path, &file))) return false;
  const char *folder = basename(dirname(path));
  for (size_t i = 0; i < OTC_COUNT(targets); i++) {
    if (strcmp(folder, targets[i].name) != 0) continue;
    targets[i].run(file.data, file.size);
    return true;
  }
  return false;
}

/* As libFuzzer does, so that a fault that comes back cannot take the machine. */
static void set_caps(void) {
  setrlimit(RLIMIT_CPU, &(struct rlimit){60, 60});
  /* A sanitizer reserves terabytes. */
  if (!dlsym(RTLD_DEFAULT, "__asan_init")) setrlimit(RLIMIT_DATA, &(struct rlimit){1 << 30, 1 << 30});
}

int main(int argc, char **argv) {
  set_caps();
  otc_storage storage = {0};
  bool ok = argc > 1;
  for (int i = 1; ok && i < argc; i++) {
    fprintf(stderr, "%s\n", argv[i]);
    ok = replay(&storage, argv[i]);
  }
  otc_storage_release(&storage);
  if (!ok) fputs("expected a file in a folder that has a target's name\n", stderr);
  return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
