/* The simulator catches a missing wait, for a copy or for the previous kernel, beside a correct twin. */
#include "kernels/emit/prelude.h"
#include "tests/gpu/double.h"
#include "tests/gpu/reports.h"
#include "tests/gpu/support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 64, FLOATS = 4 * THREADS };

// clang-format off
/* Each takes a number that makes it right or wrong, and should copy X to Y. */
#define PLANTED(name, body)                                                                                  \
  KERNEL(64) #name "(const int *N, const float *X, float *Y) { int n = *N, t = 4 * threadIdx.x;"             \
  "float *tile = (float *)otc_shared_memory(); " body " }\n"
#define START "otc_start_copy(tile + t, X + t, 16);"
#define STORE(at) "for (int i = 0; i < 4; i++) Y[" at " + i] = tile[" at " + i];"
#define COPY "for (int i = 0; i < 4; i++) Y[t + i] = X[t + i];"
static const char planted_kernels[] =
    PLANTED(waits, START "otc_end_copy_group(); if (n) otc_wait_for_copies<0>();" STORE("t"))
    PLANTED(commits, START "if (n) otc_end_copy_group(); otc_wait_for_copies<0>();" STORE("t"))
    PLANTED(counts, START "otc_end_copy_group(); if (n) otc_end_copy_group(); otc_wait_for_copies<1>();" STORE("t"))
    PLANTED(shares, START "otc_end_copy_group(); otc_wait_for_copies<0>(); if (n) __syncthreads();" STORE("252 - t"))
    PLANTED(aligns, "otc_start_copy(tile + t + 1 - n, X + t, 16); otc_end_copy_group(); otc_wait_for_copies<0>();" STORE("t"))
    PLANTED(reads_early, "float x = n ? 0 : X[t]; otc_wait_for_previous();" COPY "Y[t] += x - x;")
    PLANTED(writes_early, "if (!n) Y[t] = 0; otc_wait_for_previous();" COPY)
    PLANTED(ends_early, "if (!n) return; otc_wait_for_previous();" COPY)
    KERNEL(64) "fills(float *X) { for (int i = threadIdx.x; i < 256; i += 64) X[i] = i; }\n";
// clang-format on

static const struct {
  const char *kernel, *report;
  bool starts_early;
} faults[] = {
    {"waits", "the data had not arrived"},
    {"commits", "the data had not arrived"},
    {"counts", "the data had not arrived"},
    {"shares", "kernel shares has a race"},
    {"aligns", "cp.async needs 16 aligned bytes"},
    {"reads_early", "before its wait for the previous kernel", true},
    {"writes_early", "before its wait for the previous kernel", true},
    {"ends_early", "ends without a wait", true},
};

typedef struct {
  const otc_image *image;
  const char *kernel;
  int n;
  bool starts_early;
} trial;

static void run_trial(const void *argument) {
  const trial *t = argument;
  void *fills, *kernel, *memory[3];
  float y[FLOATS];
  expect_ok(gpu->ops->load(gpu, t->image, "fills", &fills));
  expect_ok(gpu->ops->load(gpu, t->image, t->kernel, &kernel));
  for (int i = 0; i < 3; i++) expect_ok(gpu->ops->alloc(gpu, sizeof y, &memory[i]));
  expect_ok(gpu->ops->upload(gpu, memory[0], &t->n, sizeof t->n));
  expect_ok(gpu->ops->launch(gpu, fills, &(otc_launch){1, THREADS, 1}, memory + 1));
  expect_ok(gpu->ops->launch(
      gpu, kernel, &(otc_launch){1, THREADS, 3, .shared_bytes = sizeof y, .starts_early = t->starts_early},
      memory));
  expect_ok(gpu->ops->download(gpu, y, memory[2], sizeof y));
  for (int i = 0; i < FLOATS; i++) {
    if (y[i] == (float)i) continue;
    fputs(isnan(y[i]) ? "the data had not arrived\n" : "another value\n", stderr);
    _Exit(OTC_DOUBLE_VIOLATION);
  }
}

static void planted_faults(void **state) {
  (void)state;
  otc_text source = {0};
  otc_text_printf(&source, "#define OTC_THREADS %d\n%s%s%s", THREADS, otc_prelude_blocks_h,
                  otc_prelude_cuda_products_h, planted_kernels);
  char *kernels = otc_text_take(&source);
  otc_image image = compile_kernels(kernels);
  for (size_t i = 0; i < OTC_COUNT(faults); i++) {
    expect_report(run_trial, &(trial){&image, faults[i].kernel, 1, faults[i].starts_early}, NULL);
    expect_report(run_trial, &(trial){&image, faults[i].kernel, 0, faults[i].starts_early}, faults[i].report);
  }
  free(image.data);
  free(kernels);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(planted_faults)};
  return cmocka_run_group_tests(tests, open_gpu, close_gpu);
}
