#include "base/replacement.h"

#include "base/leftovers.h"
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PARTIAL ".onnx-tc-partial-"

otc_status otc_cannot_write(const otc_replacement *file) {
  return otc_fail("cannot write %s: %s", file->path, strerror(errno));
}

static const char *folder_of(otc_replacement *file) {
  return dirname(otc_arena_printf(&file->arena, "%s", file->target));
}

/* Only a file with this name can outlast a kill, so whoever needs one clears away those of earlier writers.
 */
static const char *choose_partial_path(otc_replacement *file) {
  const char *folder = folder_of(file);
  otc_remove_leftovers(folder, PARTIAL "*");
  return file->partial_path = otc_arena_printf(&file->arena, "%s/" PARTIAL "%d-%" PRIxPTR "-%jx", folder,
                                               getpid(), (uintptr_t)file, (intmax_t)time(NULL));
}

/* A file without a name leaves nothing behind, but not every file system has them. */
static otc_status create(otc_replacement *file, mode_t mode) {
  int descriptor = open(folder_of(file), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
  if (descriptor < 0) {
    descriptor = open(choose_partial_path(file), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    file->is_named = descriptor >= 0;
  }
  file->stream = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
  otc_status status = file->stream ? OTC_OK : otc_cannot_write(file);
  if (status && descriptor >= 0) close(descriptor);
  return status;
}

otc_status otc_begin_replacement(otc_replacement *file, const char *path) {
  file->path = file->target = otc_arena_printf(&file->arena, "%s", path);
  if (file->is_cache_entry) return create(file, S_IRUSR | S_IWUSR);
  struct stat old;
  if (stat(path, &old)) return create(file, DEFFILEMODE);
  if (!S_ISREG(old.st_mode)) return otc_fail("cannot write %s: it is not a regular file", path);
  file->target = realpath(path, otc_arena_alloc(&file->arena, PATH_MAX));
  if (!file->target || eaccess(path, W_OK)) return otc_cannot_write(file);
  return create(file, old.st_mode & DEFFILEMODE);
}

static bool give_name(otc_replacement *file, const char *path) {
  const char *unnamed = otc_arena_printf(&file->arena, "/proc/self/fd/%d", fileno(file->stream));
  return linkat(AT_FDCWD, unnamed, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

otc_status otc_commit_replacement(otc_replacement *file) {
  if (fflush(file->stream) || ferror(file->stream) || (!file->is_cache_entry && fsync(fileno(file->stream))))
    return otc_cannot_write(file);
  if (!file->is_named && give_name(file, file->target)) return OTC_OK;
  if (!file->is_named && !give_name(file, choose_partial_path(file))) return otc_cannot_write(file);
  file->is_named = rename(file->partial_path, file->target) != 0;
  return file->is_named ? otc_cannot_write(file) : OTC_OK;
}

void otc_end_replacement(otc_replacement *file) {
  if (file->stream) fclose(file->stream);
  if (file->is_named) unlink(file->partial_path);
  otc_arena_release(&file->arena);
}
