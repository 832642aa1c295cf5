#include "base/paths.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *otc_folder_of(otc_arena *arena, const char *path) {
  return dirname(otc_arena_printf(arena, "%s", path));
}

const char *otc_link_target(otc_arena *arena, const char *path) {
  char target[PATH_MAX];
  int length = (int)readlink(path, target, sizeof target);
  if (length <= 0) return NULL;
  return *target == '/' ? otc_arena_printf(arena, "%.*s", length, target)
                        : otc_arena_printf(arena, "%s/%.*s", otc_folder_of(arena, path), length, target);
}

const char *otc_follow_links(otc_arena *arena, const char *path) {
  const char *target;
  for (int links = 0; links < OTC_MAX_LINKS && (target = otc_link_target(arena, path)); links++)
    path = target;
  return path;
}

static bool is_same_file(const char *path, const char *other) {
  struct stat a, b;
  return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

int otc_descriptor_named(otc_arena *arena, const char *path) {
  const char *target;
  for (int links = 0; links < OTC_MAX_LINKS && (target = otc_link_target(arena, path)); links++) {
    const char *slash = strrchr(path, '/');
    if (slash && is_same_file(otc_folder_of(arena, path), "/proc/self/fd"))
      return (int)strtol(slash + 1, NULL, 10);
    path = target;
  }
  return -1;
}
