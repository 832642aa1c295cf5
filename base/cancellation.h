/* Lets a long call be stopped: from outside by a flag, or by a callback that the call polls. */
#pragma once
#include "base/status.h"
#include <pthread.h>

typedef struct {
  bool (*should_cancel)(void *context); /* or NULL */
  void *context;
  _Atomic bool is_requested;
  _Atomic bool has_stopped; /* the present or last call */
  bool is_active;
  pthread_t caller;
  int64_t next_poll_ms;
} otc_cancellation;

/* These bracket a call that may be stopped. The first drops any earlier request. The second may come early,
 * at a point of no return. */
void otc_begin_cancellable(otc_cancellation *cancellation);
void otc_end_cancellable(otc_cancellation *cancellation);

/* For any of the call's threads, and cheap enough for each step. Once true, it stays so. NULL never is. */
bool otc_is_cancelled(otc_cancellation *cancellation);
/* The same as a failure. */
otc_status otc_check_cancellation(otc_cancellation *cancellation);
