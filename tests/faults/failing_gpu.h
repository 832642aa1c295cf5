#pragma once
#include "onnxtc.h"

/* A test's own call into the driver, which never fails. */
void call_driver(const char *name, intptr_t first, intptr_t second);
/* A context that cannot be entered now is taken to be gone, as at a process's exit: every later call fails.
 */
bool free_and_see_if_context_is_lost(otc_session *session);
