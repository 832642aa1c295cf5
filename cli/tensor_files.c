#include "tensor_files.h"

#include "report.h"
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

bool list_folder(const char *folder, const char *pattern, path_list *out) {
  *out = (path_list){0};
  struct dirent **entries;
  int count = scandir(folder, &entries, NULL, versionsort);
  if (count < 0) return fail("cannot read the folder %s: %s", folder, strerror(errno));
  const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
  out->paths = allocate(count, sizeof *out->paths);
  for (int i = 0; i < count; i++) {
    if (fnmatch(pattern, entries[i]->d_name, FNM_PERIOD | FNM_EXTMATCH) == 0)
      out->paths[out->count++] = formatted("%s%s%s", folder, slash, entries[i]->d_name);
    free(entries[i]);
  }
  free(entries);
  return true;
}

void free_paths(path_list *list) {
  for (size_t i = 0; i < list->count; i++) free(list->paths[i]);
  free(list->paths);
}

bool read_tensor_files(const char *folder, const char *stem, tensor_files *out) {
  char *pattern = formatted("%s_*.@(pb|npy)", stem);
  path_list list;
  bool ok = list_folder(folder, pattern, &list);
  *out = (tensor_files){.files = allocate(list.count, sizeof *out->files)};
  while (ok && out->count < list.count) {
    tensor_file *file = &out->files[out->count];
    ok = check(otc_tensor_read(list.paths[out->count], &file->tensor, &file->name));
    const char *base = strrchr(list.paths[out->count], '/') + 1;
    if (ok) file->stem = formatted("%.*s", (int)(strrchr(base, '.') - base), base);
    out->count += ok;
  }
  free_paths(&list);
  free(pattern);
  return ok;
}

void free_tensor_files(tensor_files *list) {
  for (size_t i = 0; i < list->count; i++) {
    free_tensor(list->files[i].tensor);
    free(list->files[i].owned_name);
    free(list->files[i].stem);
  }
  free(list->files);
}

void free_tensor(DLManagedTensor *tensor) {
  if (tensor) tensor->deleter(tensor);
}
