/* Finds kernels in the cache, and generates and compiles the others side by side. */
#pragma once
#include "base/cancellation.h"
#include "kernels/compile/compiler.h"
#include "lower/lower.h"

typedef struct {
  const otc_lowered *kernel;
  otc_image image; /* the caller frees its data, also after a failure */
  bool compiled;   /* rather than found */
} otc_build;

/* As in otc_options; `report` and `cancellation` may be NULL. */
typedef struct {
  void (*report)(void *context, size_t done, size_t total);
  void *context;
  otc_cancellation *cancellation;
} otc_progress_report;

otc_status otc_build_kernels(const otc_compiler *compiler, int count, otc_build *builds,
                             otc_progress_report progress);
/* A kernel that is given as text, which follows the prelude. The caller frees the image. */
otc_status otc_build_written(const otc_compiler *compiler, bool gpu, const char *kernel, otc_image *out);
