/* Refuses memory for tensors. Small objects are let through, since running out of those ends the process. */
#include "tests/faults/injection.h"

#include <errno.h>
#include <stddef.h>
#include <sys/mman.h>

/* Above an arena's blocks and a kernel's source, and below the tensors of the models that are used here. */
enum { TENSOR_BYTES = 132000 };

static bool is_refused(const char *function, size_t bytes) {
  if (bytes < TENSOR_BYTES || !must_fail("memory", (fault){function, "memory"})) return false;
  errno = ENOMEM;
  return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses)
#define WRAP(type, name, parameters, arguments, bytes, failure)                                              \
  type __real_##name parameters;                                                                             \
  type __wrap_##name parameters { return is_refused(#name, bytes) ? failure : __real_##name arguments; }
WRAP(void *, malloc, (size_t size), (size), size, NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), count *size, NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), size, NULL)
/* These two serve only tensors and files, so they fail at any size. */
WRAP(int, posix_memalign, (void **out, size_t step, size_t size), (out, step, size), TENSOR_BYTES, ENOMEM)
WRAP(void *, mmap, (void *at, size_t size, int access, int flags, int file, off_t offset),
     (at, size, access, flags, file, offset), TENSOR_BYTES, MAP_FAILED)
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)
