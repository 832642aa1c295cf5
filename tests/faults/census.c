#include "tests/faults/census.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef OTC_HAVE_CUDA
#include "tests/gpu/simulator/gpu.h"
#endif

/* From AddressSanitizer's allocator, which these programs link. GCC ships no header for it. */
size_t __sanitizer_get_current_allocated_bytes(void); // NOLINT(bugprone-reserved-identifier)
/* The census is exact, while a search for unreachable memory takes long and needs ptrace. */
const char *__asan_default_options(void) { // NOLINT(bugprone-reserved-identifier)
  return "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16";
}

static long count_descriptors(void) {
  DIR *folder = opendir("/proc/self/fd");
  long count = 0;
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

/* Models, bundles and kernels. Anonymous mappings are the allocator's. */
static long count_file_mappings(void) {
  FILE *maps = fopen("/proc/self/maps", "re");
  long count = 0;
  for (char line[2 * PATH_MAX]; fgets(line, sizeof line, maps);) count += strchr(line, '/') != NULL;
  fclose(maps);
  return count;
}

static long count_gpu_objects(void) {
  long count = 0;
#ifdef OTC_HAVE_CUDA
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const atomic_int *counts = driver ? dlsym(driver, "gpu_resources") : NULL;
  for (int kind = 0; counts && kind < GPU_RESOURCE_KINDS; kind++) count += counts[kind];
#endif
  return count;
}

census take_census(void) {
  census now = {0, count_descriptors(), count_file_mappings(), count_gpu_objects()};
  now.heap_bytes = (long)__sanitizer_get_current_allocated_bytes();
  return now;
}

static void print_census(const char *when, census held) {
  fprintf(stderr, "%s: %ld bytes, %ld descriptors, %ld mappings, %ld GPU objects\n", when, held.heap_bytes,
          held.descriptors, held.file_mappings, held.gpu_objects);
}

bool has_grown_since(census before, long conv_plans) {
  census now = take_census();
  long allowed = getenv("OTC_SIMULATED_GPU") ? conv_plans : 0;
  if (now.heap_bytes <= before.heap_bytes + allowed && now.descriptors <= before.descriptors &&
      now.file_mappings <= before.file_mappings && now.gpu_objects <= before.gpu_objects)
    return false;
  print_census("before", before);
  print_census("after", now);
  return true;
}
