/* Compiles a plan's kernels for its target, and writes them with their texts. */
#include "runtime/bundle/writer.h"

#include "kernels/emit/source.h"
#include "runtime/memory/strided.h"
#include "runtime/session/executed_steps.h"
#include "runtime/tuning/trial.h"
#include <stdlib.h>
#include <string.h>

typedef struct {
  otc_export *e;
  otc_plan *plan;
  Otcb__Target *target;
  otc_compiler *compiler;
  otc_arena scratch;
  OTC_LIST(otc_build) builds;
  OTC_LIST(Otcb__Kernel *) kernels; /* by build */
} job;

static otc_status write_image(const job *j, otc_image image, Otcb__Kernel *kernel) {
  if (j->compiler->appends_ptx) {
    size_t ptx_size;
    memcpy(&ptx_size, (char *)image.data + image.size - sizeof ptx_size, sizeof ptx_size);
    image.size -= ptx_size + sizeof ptx_size;
    OTC_TRY(otc_add_section(&j->e->container, (char *)image.data + image.size, ptx_size, &kernel->ptx));
  }
  return otc_add_section(&j->e->container, image.data, image.size, &kernel->binary);
}

static otc_status write_stage(otc_arena *arena, const otc_plan_step *step, const char *stage, char **out) {
  otc_text text = {0};
  otc_status status = otc_print_step(step, stage, &text);
  *out = otc_text_out(arena, text.data);
  otc_text_release(&text);
  return status;
}

static otc_status add_kernel(job *j, const otc_plan_step *step, uint32_t *position) {
  otc_arena *arena = &j->e->arena;
  otc_digest key = otc_digest_text(otc_origin_of(step)->lowered->instance, j->target->name);
  const uint32_t *known = otc_table_get(&j->e->kernels, key);
  *position = known ? *known : (uint32_t)j->target->n_kernels;
  if (known) return OTC_OK;
  if (otc_origin_of(step)->lowered->source)
    OTC_TRY(otc_check_replacement(j->plan->program, otc_origin_of(step)));
  otc_table_put(&j->e->kernels, arena, key, otc_arena_copy(arena, position, sizeof *position));
  Otcb__Kernel *kernel = OTC_ADD_MESSAGE(arena, j->target, kernels, kernel);
  OTC_PUSH(&j->scratch, j->builds, {otc_origin_of(step)->lowered});
  OTC_PUSH(&j->scratch, j->kernels, kernel);
  kernel->name = otc_text_out(arena, otc_origin_of(step)->lowered->tc.name);
  OTC_TRY(write_stage(arena, step, "tc", &kernel->comprehension));
  OTC_TRY(write_stage(arena, step, "schedule", &kernel->schedule));
  return write_stage(arena, step, "source", &kernel->source);
}

static otc_status start_target(const job *j) {
  otc_arena *arena = &j->e->arena;
  otc_text prelude = {0};
  otc_print_prelude(j->plan->engine->target.gpu, true, &prelude);
  j->target->prelude = otc_text_out(arena, prelude.data);
  otc_text_release(&prelude);
  if (!j->plan->engine->target.gpu) return OTC_OK;
  j->target->cuda_version = (uint32_t)j->compiler->version;
  Otcb__Kernel *kernel = j->target->strided_copy = OTC_MESSAGE(arena, kernel);
  kernel->name = OTC_STRIDED_COPY;
  kernel->source = (char *)otc_strided_copy_source;
  otc_image image;
  OTC_TRY(otc_build_written(j->compiler, true, kernel->source, &image));
  otc_status status = write_image(j, image, kernel);
  free(image.data);
  return status;
}

static otc_status write_kernels(job *j, uint32_t *positions) {
  otc_engine *engine = j->plan->engine;
  for (int i = 0; i < j->plan->steps.count; i++)
    if (otc_is_kernel(&j->plan->steps.at[i])) OTC_TRY(add_kernel(j, &j->plan->steps.at[i], &positions[i]));
  if (!j->builds.count && *j->target->prelude) return OTC_OK;
  OTC_TRY(engine->target.gpu ? otc_nvrtc_create(otc_gpu_architecture(j->target->name), &j->compiler)
                             : otc_c_compiler_for_level(j->target->name, &j->compiler));
  j->compiler->appends_ptx = engine->target.gpu;
  if (!*j->target->prelude) OTC_TRY(start_target(j));
  OTC_TRY(otc_build_kernels(j->compiler, j->builds.count, j->builds.at, engine->progress));
  for (int i = 0; i < j->builds.count; i++) {
    engine->kernels_compiled += j->builds.at[i].compiled;
    OTC_TRY(write_image(j, j->builds.at[i].image, j->kernels.at[i]));
  }
  return OTC_OK;
}

otc_status otc_write_kernels(otc_export *e, otc_plan *plan, Otcb__Target *target, uint32_t *positions) {
  job j = {e, plan, target};
  otc_status status = write_kernels(&j, positions);
  for (int i = 0; i < j.builds.count; i++) free(j.builds.at[i].image.data);
  if (j.compiler) j.compiler->destroy(j.compiler);
  otc_arena_release(&j.scratch);
  return status;
}
