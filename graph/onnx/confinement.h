/* Keeps a model from naming a file that is not its own as external data. */
#pragma once
#include "base/arena.h"

/* The file that `location` means, with its links resolved. `folder` is that of the path `model`, with its
 * final slash. */
otc_status otc_confined_path(otc_arena *arena, const char *model, const char *folder, const char *location,
                             const char **out);
