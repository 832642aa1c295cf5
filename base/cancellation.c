#include "base/cancellation.h"

#include <time.h>

enum { POLL_INTERVAL_MS = 10 };

/* The coarse clock costs only a read of memory. */
static int64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void otc_begin_cancellable(otc_cancellation *cancellation) {
  cancellation->is_requested = false;
  cancellation->has_stopped = false;
  cancellation->is_active = true;
  cancellation->caller = pthread_self();
  cancellation->next_poll_ms = 0;
}

void otc_end_cancellable(otc_cancellation *cancellation) { cancellation->is_active = false; }

static bool poll_callback(otc_cancellation *cancellation) {
  if (!cancellation->should_cancel || !pthread_equal(cancellation->caller, pthread_self())) return false;
  int64_t now = now_ms();
  if (now < cancellation->next_poll_ms) return false;
  cancellation->next_poll_ms = now + POLL_INTERVAL_MS;
  return cancellation->should_cancel(cancellation->context);
}

bool otc_is_cancelled(otc_cancellation *cancellation) {
  if (!cancellation || !cancellation->is_active) return false;
  if (!cancellation->has_stopped && (cancellation->is_requested || poll_callback(cancellation)))
    cancellation->has_stopped = true;
  return cancellation->has_stopped;
}

otc_status otc_check_cancellation(otc_cancellation *cancellation) {
  return otc_is_cancelled(cancellation) ? otc_fail("cancelled") : OTC_OK;
}
