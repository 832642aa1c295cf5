/* Gets a plan ready to run. The first of a program loads the kernels and weights for all. */
#include "runtime/program/plan.h"

#include "kernels/compile/build.h"
#include "lower/tiles/tiling.h"
#include "runtime/profile/clock.h"
#include "runtime/tuning/trial.h"
#include <stdlib.h>

/* ---- Kernels ---- */

static otc_status load_image(otc_engine *engine, const otc_image *image, const char *name,
                             otc_shared *entry) {
  entry->destroy = engine->device->ops->unload;
  entry->bytes = image->size;
  return engine->device->ops->load(engine->device, image, name, &entry->object);
}

static otc_status load_images(otc_engine *engine, int count, otc_build *builds, otc_shared *const *entries) {
  OTC_TRY(otc_require_compiler(engine));
  OTC_TRY(otc_build_kernels(engine->compiler, count, builds, engine->progress));
  for (int i = 0; i < count; i++) {
    engine->kernels_compiled += builds[i].compiled;
    OTC_TRY(load_image(engine, &builds[i].image, builds[i].kernel->tc.name, entries[i]));
  }
  return OTC_OK;
}

static otc_status load_stored_kernels(otc_program *program) {
  for (int i = 0; i < program->steps.count; i++) {
    otc_shared *entry = program->resources->kernels[i];
    const otc_stored_kernel *kernel = &program->origins[i].stored->kernel;
    if (entry && !entry->object) OTC_TRY(load_image(program->engine, &kernel->image, kernel->name, entry));
  }
  return OTC_OK;
}

static otc_status compile_kernels(otc_program *program, otc_arena *scratch) {
  otc_table seen = {0};
  otc_holdings entries = {0};
  OTC_LIST(otc_build) builds = {0};
  for (int i = 0; i < program->steps.count; i++) {
    otc_shared *entry = program->resources->kernels[i];
    if (!entry || entry->object || otc_table_get(&seen, entry->key)) continue;
    if (program->origins[i].lowered->source) OTC_TRY(otc_check_replacement(program, &program->origins[i]));
    otc_table_put(&seen, scratch, entry->key, entry);
    OTC_PUSH(scratch, entries, entry);
    OTC_PUSH(scratch, builds, {program->origins[i].lowered});
  }
  otc_status status =
      builds.count ? load_images(program->engine, builds.count, builds.at, entries.at) : OTC_OK;
  for (int i = 0; i < builds.count; i++) free(builds.at[i].image.data);
  return status;
}

static otc_status load_kernels(otc_program *program) {
  otc_resources *r = program->resources;
  otc_arena *arena = otc_arena_of(program), scratch = {0};
  r->kernels = OTC_NEW(arena, otc_shared *, program->steps.count);
  for (int i = 0; i < program->steps.count; i++)
    if (!program->steps.at[i].call)
      r->kernels[i] =
          otc_pool_hold(&program->engine->kernels, program->steps.at[i].kernel, arena, &r->held_kernels);
  otc_status status = program->stored ? load_stored_kernels(program) : compile_kernels(program, &scratch);
  otc_arena_release(&scratch);
  return status;
}

/* ---- What the plans share ---- */

static void share_weights(otc_plan *plan) {
  otc_program *program = plan->program;
  otc_resources *r = program->resources;
  otc_arena *arena = otc_arena_of(program);
  r->places = otc_arena_copy(arena, plan->places, (size_t)program->buffers.count * sizeof *plan->places);
  r->packed = OTC_NEW(arena, struct otc_packed_weights, plan->steps.count);
  for (int i = 0; i < plan->steps.count; i++)
    r->packed[i] = (struct otc_packed_weights){plan->steps.at[i].routine, plan->steps.at[i].packed_weights};
  for (int i = 0; i < plan->routines.count; i++)
    otc_pool_hold(&plan->engine->routines, plan->routines.at[i]->key, arena, &r->held_routines);
  for (int i = 0; i < plan->weights.count; i++) OTC_PUSH(arena, r->weights, plan->weights.at[i]);
  plan->weights = (otc_holdings){0};
}

static otc_status load_resources(otc_plan *plan) {
  otc_program *program = plan->program;
  otc_resources *r = program->resources = OTC_NEW(otc_arena_of(program), otc_resources, 1);
  plan->places = OTC_NEW(&plan->arena, otc_place, program->buffers.count);
  double start = otc_now_ms();
  OTC_TRY(load_kernels(program));
  r->compile_ms = otc_now_ms() - start;
  OTC_TRY(otc_load_weights(plan));
  r->weights_ms = otc_now_ms() - start - r->compile_ms;
  share_weights(plan);
  return OTC_OK;
}

void otc_release_resources(otc_program *program) {
  otc_engine *engine = program->engine;
  if (!program->resources) return;
  otc_pool_release(&engine->kernels, engine->device, &program->resources->held_kernels);
  otc_pool_release(&engine->routines, engine->device, &program->resources->held_routines);
  otc_release_weights(program, &program->resources->weights);
  program->resources = NULL;
}

static bool packs_alike(const otc_routine *a, const otc_routine *b) {
  return a->packed_bytes == b->packed_bytes && (!a->packed_bytes || otc_digest_equal(a->packing, b->packing));
}

static otc_status take_resources(otc_plan *plan) {
  const otc_resources *r = plan->program->resources;
  plan->places =
      otc_arena_copy(&plan->arena, r->places, (size_t)plan->program->buffers.count * sizeof *plan->places);
  for (int i = 0; i < plan->steps.count; i++)
    if (plan->steps.at[i].call && !packs_alike(plan->steps.at[i].routine, r->packed[i].routine))
      return otc_load_weights(plan);
  for (int i = 0; i < plan->steps.count; i++) plan->steps.at[i].packed_weights = r->packed[i].memory;
  return OTC_OK;
}

/* ---- What each has for itself ---- */

static otc_status make_fault_words(otc_plan *plan) {
  otc_device *device = plan->engine->device;
  size_t bytes = (size_t)(plan->program->fault_count + plan->program->has_counters * OTC_MAX_SHARED_TILES) *
                 sizeof(int32_t);
  plan->fault_copy = otc_arena_alloc(&plan->arena, bytes);
  OTC_TRY(otc_plan_alloc(plan, bytes, (void **)&plan->faults));
  return device->ops->upload(device, plan->faults, plan->fault_copy, bytes);
}

static otc_status load(otc_plan *plan) {
  otc_program *program = plan->program;
  bool is_first = !program->resources;
  otc_status status = (is_first ? load_resources : take_resources)(plan);
  if (status && is_first) otc_release_resources(program);
  OTC_TRY(status);
  plan->slots = OTC_NEW(&plan->arena, void *, program->buffers.count);
  plan->is_staged = OTC_NEW(&plan->arena, bool, program->buffers.count);
  if (plan->live) otc_set_symbols(program, plan->live->symbol_values);
  status = otc_lay_out_memory(plan);
  otc_restore_symbols(plan);
  OTC_TRY(status);
  return program->fault_count || program->has_counters ? make_fault_words(plan) : OTC_OK;
}

otc_status otc_plan_load(otc_plan *plan) {
  if (plan->loaded) return OTC_OK;
  otc_restore_symbols(plan);
  if (!plan->program->interprets && plan->outputs.count) OTC_TRY(load(plan));
  plan->loaded = true;
  return OTC_OK;
}
