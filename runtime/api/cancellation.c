/* The public functions that stop a session's call. */
#include "runtime/session/session.h"

void otc_session_cancel(otc_session *session) {
  if (session) session->engine.cancellation.is_requested = true;
}

void otc_session_set_cancel_callback(otc_session *session, bool (*should_cancel)(void *context),
                                     void *context) {
  if (!session) return;
  session->engine.cancellation.should_cancel = should_cancel;
  session->engine.cancellation.context = context;
}

bool otc_session_was_cancelled(const otc_session *session) {
  return session && session->engine.cancellation.has_stopped;
}
