/* Stops a session's call for RunOptions.terminate, or for a signal whose handler raises, as Ctrl-C's does. */
#include "core.h"

#include <time.h>
#include <unistd.h>

/* Taking the GIL from a busy thread takes 5 ms. */
enum { SIGNAL_INTERVAL_MS = 100 };

/* The handler's exception stays set, and the call raises it in place of its own failure. */
static bool has_handler_raised(void) {
  PyGILState_STATE state = PyGILState_Ensure();
  bool has_raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
  PyGILState_Release(state);
  return has_raised;
}

bool should_cancel(void *context) {
  session_handle *handle = context;
  if (handle->terminate && *handle->terminate) return true;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
  if (now_ms < handle->next_signal_check_ms) return false;
  handle->next_signal_check_ms = now_ms + SIGNAL_INTERVAL_MS;
  return gettid() == getpid() && has_handler_raised(); /* Python runs handlers only on its main thread */
}
