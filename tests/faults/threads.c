/* threads DEVICE MODEL...: eight threads each serve every model, half of them from one that they share. */
#include "tests/faults/workload.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 8, MAX_MODELS = 8, RUNS_PER_SET = 3 };

static workload works[MAX_MODELS];
static otc_model *shared_models[MAX_MODELS];
static int model_count;
static pthread_barrier_t start;

/* oneDNN is not instrumented, so ThreadSanitizer misses the guards of its static variables. */
const char *__tsan_default_suppressions(void) { // NOLINT(bugprone-reserved-identifier)
  return "called_from_lib:libdnnl.so";
}

/* A target has no device, so that a build without CUDA can still write its kernels. */
static void write_gpu_source(const otc_model *model, const data_set *set) {
  otc_session *session;
  char *source;
  require_success(
      otc_session_create(model, &(otc_options){sizeof(otc_options), .target = "sm_90"}, &session));
  require_success(bind_inputs(model, session, set));
  require_success(otc_session_stage(session, "source", &source));
  free(source);
  otc_session_free(session);
}

/* One thread in two leaves early and returns, so that weights come and go while others use them. */
static void serve_model(const workload *work, const otc_model *model, int thread) {
  otc_session *session = NULL;
  for (int set = 0; set < work->set_count; set++) {
    if (!session) require_success(otc_session_create(model, &work->options, &session));
    for (int run = 0; run < RUNS_PER_SET; run++)
      require_success(run_data_set(model, session, &work->sets[set]));
    if (set > 0 || thread % 2) continue;
    otc_session_free(session);
    session = NULL;
  }
  otc_session_free(session);
  if (thread % 4 == 0) write_gpu_source(model, work->sets);
}

static void *serve(void *number) {
  int thread = (int)(intptr_t)number;
  for (int i = 0; i < model_count; i++) {
    pthread_barrier_wait(&start);
    otc_model *own = NULL;
    if (thread >= THREADS / 2) require_success(otc_model_load(works[i].path, &own));
    serve_model(&works[i], own ? own : shared_models[i], thread);
    otc_model_free(own);
  }
  return NULL;
}

int main(int argc, char **argv) {
  model_count = argc - 2;
  if (model_count < 1 || model_count > MAX_MODELS) give_up("usage: %s DEVICE MODEL...", argv[0]);
  for (int i = 0; i < model_count; i++) {
    read_workload(argv[1], argv[i + 2], &works[i]);
    require_success(otc_model_load(works[i].path, &shared_models[i]));
  }
  pthread_t threads[THREADS];
  pthread_barrier_init(&start, NULL, THREADS);
  for (intptr_t i = 0; i < THREADS; i++)
    if (pthread_create(&threads[i], NULL, serve, (void *)i)) give_up("cannot start a thread");
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  for (int i = 0; i < model_count; i++) otc_model_free(shared_models[i]);
  return EXIT_SUCCESS;
}
