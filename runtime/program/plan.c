/* Makes a plan from a program by evaluating its sizes. Nothing is built, fused or lowered again. */
#include "runtime/program/plan.h"

#include "runtime/profile/work.h"

#include "runtime/profile/clock.h"
#include <stdlib.h>

/* ---- Calls ---- */

static void destroy_routine(otc_device *device, void *object) {
  (void)device;
  ((otc_routine *)object)->destroy(object);
}

static otc_status find_routine(otc_plan *plan, const otc_call *call, otc_routine **out) {
  otc_device *device = plan->engine->device;
  otc_shared *entry =
      otc_pool_hold(&plan->engine->routines, otc_call_digest(call), &plan->arena, &plan->routines);
  *out = entry->object;
  if (entry->object || entry->refused) return OTC_OK;
  otc_library *library;
  OTC_TRY(device->ops->library(device, call, &library));
  if (library) OTC_TRY(library->prepare(library, call, out), "preparing %s", otc_call_label(call).text);
  entry->object = *out;
  entry->destroy = destroy_routine;
  entry->bytes = *out ? otc_routine_footprint(*out) : 0;
  entry->refused = !*out;
  return OTC_OK;
}

/* A stored program has no simpler call to offer, nor a kernel in its place. */
static otc_status ask_for_less(otc_plan *plan, otc_call *call, otc_routine **out) {
  /* Another processor may pack weights only for simpler calls. */
  if (call->constant_weights) {
    call->constant_weights = false;
    OTC_TRY(find_routine(plan, call, out));
  }
  if (*out || !call->activation || call->finite_math || otc_can_compile(plan->engine)) return OTC_OK;
  call->finite_math = true;
  OTC_TRY(find_routine(plan, call, out));
  if (*out && !plan->engine->has_told_lost_nan)
    otc_notify(plan->engine,
               "the bundle's plan has a ReLU that turns NaN into 0 here, and there is no compiler to "
               "replace it; export the model again");
  plan->engine->has_told_lost_nan |= *out != NULL;
  return OTC_OK;
}

static otc_status bind_call(otc_plan *plan, otc_plan_step *step) {
  const otc_plan_step *alike = &plan->steps.at[step->code->first_alike];
  if (alike != step) {
    step->call = alike->call;
    step->routine = alike->routine;
    return OTC_OK;
  }
  otc_call present = otc_call_value(step->code->call),
           *call = otc_arena_copy(&plan->arena, &present, sizeof present);
  step->call = call;
  if (plan->engine->device) OTC_TRY(find_routine(plan, call, &step->routine));
  if (plan->engine->device && !step->routine && plan->program->stored)
    OTC_TRY(ask_for_less(plan, call, &step->routine));
  plan->is_refused |= otc_is_refused(step);
  return OTC_OK;
}

bool otc_is_refused(const otc_plan_step *step) {
  const otc_plan *plan = step->plan;
  if (!step->call || plan->engine->device) return step->call && !step->routine;
  return !plan->program->stored && !plan->engine->libraries_accept(step->call);
}

/* ---- Plans ---- */

static void bind_kernel(otc_plan *plan, otc_plan_step *step) {
  const otc_program_step *code = step->code;
  int64_t *sizes = OTC_NEW(&plan->arena, int64_t, code->sizes.count);
  for (int i = 0; i < code->sizes.count; i++) sizes[i] = otc_size_value(code->sizes.at[i]);
  step->sizes = sizes;
  step->launch = (otc_launch){otc_size_value(code->blocks),
                              code->threads,
                              code->arguments.count + code->checks + code->counts +
                                  (code->reads_sizes ? 1 : code->sizes.count),
                              otc_size_value(code->points) <= code->serial_points,
                              code->shared_bytes,
                              code->starts_early};
}

static otc_status bind_steps(otc_plan *plan) {
  const otc_program *program = plan->program;
  plan->steps.at = OTC_NEW(&plan->arena, otc_plan_step, program->steps.count);
  plan->steps.count = program->steps.count;
  for (int i = 0; i < program->steps.count; i++) {
    otc_plan_step *step = &plan->steps.at[i];
    step->plan = plan;
    step->code = &program->steps.at[i];
    step->info = step->code->info;
    step->info.bytes = otc_size_value(step->info.bytes);
    if (step->code->call)
      OTC_TRY(bind_call(plan, step));
    else
      bind_kernel(plan, step);
    step->info.bytes_touched =
        step->call ? otc_call_traffic(step->call) : otc_size_value(step->code->traffic);
  }
  return OTC_OK;
}

otc_status otc_bind_program(otc_program *program, otc_plan **out) {
  double start = otc_now_ms();
  const otc_sizes *sizes = &program->segment.sizes;
  otc_plan *plan = otc_or_abort(malloc(sizeof *plan));
  *plan = (otc_plan){.engine = program->engine, program, .holders = 1};
  program->holders++;
  int64_t *values = OTC_NEW(&plan->arena, int64_t, sizes->symbols.count);
  for (int i = 0; i < sizes->symbols.count; i++) values[i] = sizes->symbols.at[i].value;
  plan->symbol_values = values;
  plan->outputs.at = OTC_NEW(&plan->arena, otc_plan_output, program->outputs.count);
  for (; plan->outputs.count < program->outputs.count; plan->outputs.count++) {
    const otc_program_output *output = &program->outputs.at[plan->outputs.count];
    otc_shape shape = otc_shape_value(&output->shape);
    plan->outputs.at[plan->outputs.count].tensor = otc_tensor_dense(output->dtype, &shape, NULL);
  }
  otc_status status = bind_steps(plan);
  if (!status && program->has_live_sizes) otc_reserve_for_growth(plan);
  plan->plan_ms = program->plan_ms + otc_now_ms() - start;
  if (status)
    otc_plan_release(plan);
  else
    *out = plan;
  return status;
}

void otc_set_symbols(otc_program *program, const int64_t *values) {
  otc_sizes *sizes = &program->segment.sizes;
  for (int i = 0; i < sizes->symbols.count; i++) otc_set_symbol(sizes, i, values[i]);
}

void otc_restore_symbols(const otc_plan *plan) { otc_set_symbols(plan->program, plan->symbol_values); }

void otc_plan_release(otc_plan *plan) {
  if (--plan->holders) return;
  otc_device *device = plan->engine->device;
  /* Its routines may go with it, and another session may free the weights as soon as it lets go of them. */
  if (plan->unchecked)
    otc_engine_defer(plan->engine, otc_plan_check(plan));
  else if (plan->loaded && !otc_uses_host_memory(plan->engine))
    otc_engine_defer(plan->engine, otc_device_wait(device));
  otc_discard_cuda_graphs(plan);
  for (int i = 0; i < plan->outputs.count; i++) free(plan->outputs.at[i].tensor.data);
  for (int i = 0; i < plan->allocations.count; i++) device->ops->free(device, plan->allocations.at[i]);
  otc_pool_release(&plan->engine->routines, device, &plan->routines);
  otc_release_weights(plan->program, &plan->weights);
  otc_arena_release(&plan->arena);
  otc_program_release(plan->program);
  free(plan);
}

otc_status otc_plan_alloc(otc_plan *plan, size_t bytes, void **out) {
  otc_device *device = plan->engine->device;
  OTC_TRY(device->ops->alloc(device, bytes, out));
  OTC_PUSH(&plan->arena, plan->allocations, *out);
  plan->allocated_bytes += bytes;
  return OTC_OK;
}
