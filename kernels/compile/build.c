#include "kernels/compile/build.h"

#include "base/stack.h"
#include "kernels/compile/cache.h"
#include "kernels/emit/source.h"
#include <omp.h>

/* The build's digest of the sources that turn a comprehension into code. */
extern const char otc_generator_version[];

static otc_digest key_for(const otc_compiler *compiler, otc_digest code) {
  otc_digest key = otc_digest_int(otc_digest_join(compiler->identity, code), compiler->appends_ptx);
  return otc_digest_text(key, otc_generator_version);
}

static otc_digest key_of(const otc_compiler *compiler, const otc_lowered *kernel) {
  return key_for(compiler, kernel->instance);
}

otc_status otc_build_written(const otc_compiler *compiler, bool gpu, const char *kernel, otc_image *out) {
  otc_digest key = key_for(compiler, otc_digest_text((otc_digest){0}, kernel));
  if (otc_cache_read(key, out)) return OTC_OK;
  otc_text source = {0};
  otc_print_prelude(gpu, false, &source);
  otc_text_printf(&source, "%s", kernel);
  otc_status status = compiler->compile(compiler, source.data, out);
  if (!status) otc_cache_write(key, out);
  otc_text_release(&source);
  return status;
}

typedef struct {
  const otc_compiler *compiler;
  otc_build *build;
} job;

static otc_status compile(void *context) {
  const otc_compiler *compiler = ((job *)context)->compiler;
  otc_build *build = ((job *)context)->build;
  const otc_lowered *kernel = build->kernel;
  otc_text source = {0};
  if (!kernel->source) otc_print_prelude(otc_is_for_gpu(&kernel->mapping), kernel->mapping.tiling, &source);
  otc_status status = otc_print_code(kernel, &source);
  if (!status) status = compiler->compile(compiler, source.data, &build->image);
  otc_text_release(&source);
  OTC_TRY(status, "kernel %s", kernel->tc.name);
  otc_cache_write(key_of(compiler, kernel), &build->image);
  build->compiled = true;
  return OTC_OK;
}

otc_status otc_build_kernels(const otc_compiler *compiler, int count, otc_build *builds,
                             otc_progress_report progress) {
  otc_arena scratch = {0};
  OTC_LIST(otc_build *) missing = {0};
  for (int i = 0; i < count; i++)
    if (!otc_cache_read(key_of(compiler, builds[i].kernel), &builds[i].image))
      OTC_PUSH(&scratch, missing, &builds[i]);
  otc_status *results = OTC_NEW(&scratch, otc_status, missing.count), status = OTC_OK;
  size_t done = 0, total = (size_t)missing.count;
  if (progress.report && total) progress.report(progress.context, done, total);
#pragma omp parallel for schedule(dynamic) num_threads(omp_get_num_procs()) if (missing.count > 1)
  for (int i = 0; i < missing.count; i++) {
    results[i] = otc_check_cancellation(progress.cancellation);
    if (!results[i])
      results[i] = otc_with_stack(OTC_COMPILER_STACK, compile, &(job){compiler, missing.at[i]});
#pragma omp critical(otc_progress)
    if (progress.report) progress.report(progress.context, ++done, total);
  }
  for (int i = 0; i < missing.count; i++) {
    if (status)
      otc_status_free(results[i]);
    else
      status = results[i];
  }
  otc_arena_release(&scratch);
  return status;
}
