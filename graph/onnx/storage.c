#include "graph/onnx/storage.h"

#include "graph/onnx/confinement.h"
#include "graph/onnx/model.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char LFS_POINTER_START[] = "version https://git-lfs.github.com/spec/";

static otc_status load_file(otc_storage *storage, const char *path, int descriptor, otc_file_span *out) {
  struct stat info;
  if (fstat(descriptor, &info)) return otc_fail("cannot read the file: %s", strerror(errno));
  if (S_ISDIR(info.st_mode)) return otc_fail("expected a file, but this is a directory");
  if (!S_ISREG(info.st_mode)) return otc_fail("expected a regular file, but this is a pipe or a device");
  char real[PATH_MAX];
  OTC_PUSH(&storage->arena, storage->files,
           {otc_arena_printf(&storage->arena, "%s", realpath(path, real) ? real : path)});
  otc_snapshot *snapshot = &OTC_END(storage->files)[-1].snapshot;
  OTC_TRY(otc_snapshot_take(descriptor, storage->is_mostly_evicted, snapshot));
  *out = (otc_file_span){snapshot->data, snapshot->size};
  if (out->size >= sizeof LFS_POINTER_START &&
      memcmp(out->data, LFS_POINTER_START, strlen(LFS_POINTER_START)) == 0)
    return otc_fail("this is a Git LFS pointer, not the file itself; fetch it with 'git lfs pull'");
  return OTC_OK;
}

static otc_status map_once(otc_storage *storage, const char *path, otc_file_span *out) {
  otc_digest key = otc_digest_text((otc_digest){0}, path);
  const otc_file_span *known = otc_table_get(&storage->span_by_path, key);
  if (known) {
    *out = *known;
    return OTC_OK;
  }
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a named pipe would block */
  if (descriptor < 0) return otc_fail("cannot open the file: %s", strerror(errno));
  otc_status status = load_file(storage, path, descriptor, out);
  close(descriptor);
  if (status) return status;
  otc_table_put(&storage->span_by_path, &storage->arena, key,
                otc_arena_copy(&storage->arena, out, sizeof *out));
  return OTC_OK;
}

otc_status otc_storage_map_main(otc_storage *storage, const char *path, otc_file_span *out) {
  /* Links stay unresolved: in a Hugging Face cache, a model and its data are neighbours only as links. */
  const char *slash = strrchr(path, '/');
  storage->path = otc_arena_printf(&storage->arena, "%s", path);
  storage->folder = otc_arena_printf(&storage->arena, "%.*s", slash ? (int)(slash + 1 - path) : 0, path);
  OTC_TRY(map_once(storage, path, out));
  return out->size ? OTC_OK : otc_fail("the file is empty");
}

otc_status otc_storage_map_external(otc_storage *storage, const char *location, otc_file_span *out) {
  const otc_file_span *lent = otc_table_get(&storage->lent, otc_digest_of(location, strlen(location)));
  if (lent) {
    *out = *lent;
    return OTC_OK;
  }
  if (!storage->folder) return otc_fail("a model in memory or in a bundle has no folder to find it in");
  otc_digest key = otc_digest_of(location, strlen(location));
  const otc_storage *first = storage->first_reader;
  const char *path = first ? otc_table_get(&first->path_by_location, key) : NULL;
  const otc_file_span *loaded =
      path ? otc_table_get(&first->span_by_path, otc_digest_text((otc_digest){0}, path)) : NULL;
  if (loaded) {
    *out = *loaded;
    return OTC_OK;
  }
  path = otc_table_get(&storage->path_by_location, key);
  if (!path) OTC_TRY(otc_confined_path(&storage->arena, storage->path, storage->folder, location, &path));
  otc_table_put(&storage->path_by_location, &storage->arena, key, path);
  return map_once(storage, path, out);
}

otc_status otc_storage_alloc(otc_storage *storage, size_t bytes, void **out) {
  OTC_TRY(otc_host_alloc(bytes, out));
  OTC_PUSH(&storage->arena, storage->buffers, *out);
  storage->buffer_bytes += bytes;
  return OTC_OK;
}

void otc_storage_release(otc_storage *storage) {
  if (storage->borrows_files) storage->files.count = 0;
  for (int i = 0; i < storage->files.count; i++) otc_snapshot_release(&storage->files.at[i].snapshot);
  for (int i = 0; i < storage->buffers.count; i++) free(storage->buffers.at[i]);
  otc_arena_release(&storage->arena);
  *storage = (otc_storage){0};
}

bool otc_storage_defers(const otc_storage *storage, const void *data) {
  return otc_table_get(&storage->deferred, otc_digest_of_pointer(data));
}

bool otc_is_deferred(const otc_model *model, const void *data) {
  return model->storage && otc_storage_defers(model->storage, data);
}

/* By what is at its path now, since it may have been saved again and its old number reused. */
static bool is_same_file(const otc_loaded_file *file, const struct stat *other) {
  struct stat own;
  return stat(file->path, &own) == 0 && own.st_dev == other->st_dev && own.st_ino == other->st_ino;
}

bool otc_model_has_file(const otc_model *model, const char *path) {
  const otc_storage *storage = model->storage;
  struct stat other;
  if (stat(path, &other)) return false;
  for (int i = 0; i < storage->files.count; i++)
    if (is_same_file(&storage->files.at[i], &other)) return true;
  return false;
}

void otc_model_drop_pages(const otc_model *model, const void *data, size_t bytes) {
  const otc_storage *storage = model->storage;
  for (int i = 0; storage && i < storage->files.count; i++)
    otc_snapshot_evict(&storage->files.at[i].snapshot, data, bytes);
}
