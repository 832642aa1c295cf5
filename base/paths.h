/* Where a path leads. Strings that are returned live in the arena. */
#pragma once
#include "base/arena.h"

/* The kernel's own limit for one path. */
enum { OTC_MAX_LINKS = 40 };

const char *otc_folder_of(otc_arena *arena, const char *path);
/* The path that a symbolic link holds, usable from the working directory. NULL if `path` is no link. */
const char *otc_link_target(otc_arena *arena, const char *path);
/* Follows the links that `path` ends in, also to a file that does not exist yet. */
const char *otc_follow_links(otc_arena *arena, const char *path);
/* The descriptor of this process that a path such as /dev/stdout or /dev/fd/5 stands for, or -1. */
int otc_descriptor_named(otc_arena *arena, const char *path);
