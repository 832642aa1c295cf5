#include "graph/onnx/confinement.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Whether `path` starts with `length` bytes of `folder`, and then with `rest`. */
static bool is_under(const char *path, const char *folder, size_t length, const char *rest) {
  return strncmp(path, folder, length) == 0 && strncmp(path + length, rest, strlen(rest)) == 0;
}

static size_t parent_length(const char *path, size_t length) {
  while (length && path[--length] != '/') continue;
  return length;
}

/* The files of models--NAME/snapshots/ are links into models--NAME/blobs/, and from there perhaps into the
 * blobs/ that all repositories of a Hugging Face cache share. */
static bool is_cached_blob(const char *path, const char *folder) {
  for (const char *at = folder; (at = strstr(at, "/snapshots/")); at++) {
    size_t repository = (size_t)(at - folder), cache = parent_length(folder, repository);
    if (strncmp(folder + cache, "/models--", strlen("/models--")) != 0) continue;
    if (is_under(path, folder, repository, "/blobs/") || is_under(path, folder, cache, "/blobs/"))
      return true;
  }
  return false;
}

/* A model that is a link has two folders. */
static bool belongs(const char *path, const char *real_model, const char *folder) {
  char real[PATH_MAX];
  if (real_model && is_under(path, real_model, parent_length(real_model, strlen(real_model)), "/"))
    return true;
  if (!realpath(*folder ? folder : ".", real)) return false;
  return is_under(path, real, real[1] ? strlen(real) : 0, "/") || is_cached_blob(path, real);
}

otc_status otc_confined_path(otc_arena *arena, const char *model, const char *folder, const char *location,
                             const char **out) {
  if (*location == '/' || strstr(otc_arena_printf(arena, "/%s/", location), "/../"))
    return otc_fail("expected a path relative to the model's folder, without '..'");
  char model_buffer[PATH_MAX], real[PATH_MAX];
  const char *real_model = realpath(model, model_buffer);
  *out = otc_arena_printf(arena, "%s%s", folder, location);
  /* Files in memory have no path but /proc/self/fd/N, and only one of them may name another. */
  if (!realpath(*out, real))
    return real_model ? otc_fail("cannot open the file %s: %s", *out, strerror(errno)) : OTC_OK;
  if (!belongs(real, real_model, folder))
    return otc_fail("it is a link that leaves the model's folder, to %s; put the file itself there", real);
  *out = otc_arena_printf(arena, "%s", real);
  return OTC_OK;
}
