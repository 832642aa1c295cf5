/* What the sessions of one model share, on whichever threads they run. */
#pragma once
#include "runtime/memory/pool.h"
#include <pthread.h>

typedef struct otc_bundle otc_bundle;

struct otc_model_shared {
  pthread_mutex_t lock; /* of the weights */
  otc_pool weights;
  otc_bundle *bundle;            /* that the model came from, or NULL */
  otc_quantisation quantisation; /* zeros unless it is made from another model */
  _Atomic int borrowers;         /* models that are made from it; it goes with the last of them and itself */
};
