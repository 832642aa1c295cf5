/* Tells a partition whether its run's RunOptions ask it to terminate. */
#ifndef OTC_PLUGIN_TERMINATION_H
#define OTC_PLUGIN_TERMINATION_H

#include "support.h"
#include <pthread.h>

/* The runs of one ONNX Runtime session that are in progress. Start from OTC_EP_RUNS_INIT. */
typedef struct {
  pthread_mutex_t lock;
  struct otc_ep_run *first;
  OrtSession *probe; /* made when a run first takes long */
  OrtValue *probe_input;
} otc_ep_runs;
#define OTC_EP_RUNS_INIT                                                                                     \
  { .lock = PTHREAD_MUTEX_INITIALIZER }

/* Both are called on the thread that called Run. */
OrtStatus *otc_ep_run_started(otc_ep_runs *runs, const OrtRunOptions *options);
void otc_ep_run_ended(otc_ep_runs *runs);
/* A cancel callback, whose context is an otc_ep_runs. */
bool otc_ep_is_terminated(void *runs);
void otc_ep_runs_release(otc_ep_runs *runs);

#endif
