/* onnx-tc-cuda-compile MODEL ARCHITECTURE [NAME FILE]...
 *
 * Times what a cold start on a GPU does that needs none: loading the model, planning for sm_ARCHITECTURE and
 * compiling every kernel with NVRTC. ONNX_TC_CACHE should name an empty folder, and MAPPING may give a
 * mapping. */
#include "kernels/compile/build.h"
#include "runtime/session/session.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { MODEL = 1, ARCHITECTURE, FIRST_INPUT };

static void require(otc_status status) {
  if (!status) return;
  fprintf(stderr, "onnx-tc-cuda-compile: %s\n", otc_status_message(status));
  exit(EXIT_FAILURE);
}

static int compile_kernels(const otc_executed_steps *steps, int architecture) {
  OTC_LIST(otc_build) builds = {0};
  otc_arena arena = {0};
  for (int i = 0; i < steps->plans.count; i++) {
    const otc_compilation *compilation = steps->plans.at[i]->program->compilation;
    for (int k = 0; k < compilation->kernels.count; k++)
      OTC_PUSH(&arena, builds, {compilation->kernels.at[k]});
  }
  otc_compiler *compiler;
  require(otc_nvrtc_create(architecture, &compiler));
  require(otc_build_kernels(compiler, builds.count, builds.at, (otc_progress_report){0}));
  int compiled = 0;
  for (int i = 0; i < builds.count; i++) compiled += builds.at[i].compiled;
  return compiled;
}

int main(int count, char **words) {
  if (count < FIRST_INPUT || (count - FIRST_INPUT) % 2)
    require(otc_fail("usage: MODEL ARCHITECTURE [NAME FILE]..."));
  double start = omp_get_wtime();
  otc_model *model;
  require(otc_model_load(words[MODEL], &model));
  otc_session *session;
  otc_text target = {0};
  otc_text_printf(&target, "sm_%s", words[ARCHITECTURE]);
  require(otc_session_create(model,
                             &(otc_options){sizeof(otc_options), .target = target.data, .fixed_sizes = true,
                                            .mapping = getenv("MAPPING")},
                             &session));
  for (int i = FIRST_INPUT; i < count; i += 2) {
    DLManagedTensor *tensor;
    const char *stored_name;
    require(otc_tensor_read(words[i + 1], &tensor, &stored_name));
    require(otc_session_bind(session, words[i], &tensor->dl_tensor));
  }
  require(otc_session_plan(session));
  double planned = omp_get_wtime();
  int compiled = compile_kernels(session->executed, (int)strtol(words[ARCHITECTURE], NULL, 10));
  printf("planned in %.2f s; compiled %d kernels in %.2f s\n", planned - start, compiled,
         omp_get_wtime() - planned);
  return EXIT_SUCCESS;
}
