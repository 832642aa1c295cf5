#include "runtime/profile/profile.h"

#include "runtime/profile/clock.h"
#include "runtime/profile/work.h"
#include <stdlib.h>

enum { UPLOAD_ROW, RUN_ROW, DOWNLOAD_ROW, FIRST_STEP_ROW };

static double *row(const otc_profiler *profiler, int index) {
  return profiler->samples + (size_t)index * (size_t)profiler->iterations;
}

/* ---- What is known without running ---- */

static const DLTensor *shapes_of(otc_arena *arena, const otc_plan *plan, otc_buffer_list buffers) {
  DLTensor *tensors = OTC_NEW(arena, DLTensor, buffers.count);
  for (int i = 0; i < buffers.count; i++) {
    const otc_program_buffer *buffer = &plan->program->buffers.at[buffers.at[i]];
    otc_shape shape = otc_shape_value(buffer->shape);
    tensors[i] = (DLTensor){.device = {kDLCPU},
                            .ndim = buffer->shape->rank,
                            .dtype = otc_dtype_to_dlpack(buffer->dtype),
                            .shape = otc_arena_copy(arena, shape.dims, sizeof shape.dims)};
  }
  return tensors;
}

static void describe_steps(otc_arena *arena, const otc_plan *plan, otc_step_profile *described) {
  for (const otc_plan_step *s = plan->steps.at; s < OTC_END(plan->steps); s++, described++) {
    described->bytes_touched = otc_min_i64(s->info.bytes_touched, s->info.bytes);
    described->flops = otc_step_flops(s);
    described->inputs = shapes_of(arena, plan, s->code->reads);
    described->input_count = (size_t)s->code->reads.count;
    described->outputs = shapes_of(arena, plan, s->code->writes);
    described->output_count = (size_t)s->code->writes.count;
  }
}

/* Steps and buffers may share weights, so an allocation counts only when it is first seen. */
static int64_t bytes_if_new(otc_table *seen, otc_arena *arena, void *memory, int64_t bytes) {
  otc_digest key = otc_digest_bytes((otc_digest){0}, &memory, sizeof memory);
  if (!memory || otc_table_get(seen, key)) return 0;
  otc_table_put(seen, arena, key, memory);
  return bytes;
}

static int64_t weight_bytes(const otc_plan *plan, otc_table *seen, otc_arena *scratch) {
  int64_t bytes = 0;
  for (int id = 0; id < plan->program->buffers.count; id++)
    if (plan->program->buffers.at[id].kind == OTC_WEIGHT_BUFFER)
      bytes += bytes_if_new(seen, scratch, plan->places[id].start, plan->program->buffers.at[id].bytes);
  for (int i = 0; i < plan->steps.count; i++) {
    const otc_plan_step *s = &plan->steps.at[i];
    if (s->routine)
      bytes += bytes_if_new(seen, scratch, s->packed_weights, (int64_t)s->routine->packed_bytes);
  }
  return bytes;
}

/* Apart from the scratch memory, which plans share. */
static int64_t own_bytes(const otc_plan *plan) {
  size_t bytes = plan->allocated_bytes;
  bool outputs_in_place = plan->engine->device && plan->engine->device->host_memory;
  for (int i = 0; i < plan->outputs.count; i++)
    if (outputs_in_place || plan->outputs.at[i].destination)
      bytes += otc_tensor_bytes(&plan->outputs.at[i].tensor);
  return (int64_t)bytes;
}

static void describe(const otc_executed_steps *executed, otc_profiler *profiler) {
  const otc_step_profile **steps = OTC_NEW(&profiler->arena, const otc_step_profile *, executed->steps.count);
  otc_step_profile *described = OTC_NEW(&profiler->arena, otc_step_profile, executed->steps.count);
  for (int i = 0; i < executed->steps.count; i++) {
    described[i].time_ms = row(profiler, FIRST_STEP_ROW + i);
    described[i].bytes_touched = executed->steps.at[i]->info.bytes;
    steps[i] = &described[i];
  }
  otc_profile *result = &profiler->result;
  otc_table seen = {0};
  int64_t scratch_bytes = 0;
  for (int i = 0; i < executed->plans.count; i++) {
    const otc_plan *plan = executed->plans.at[i];
    if (!plan->outputs.count) continue;
    if (!plan->program->interprets)
      describe_steps(&profiler->arena, plan, described + otc_first_step_of(executed, plan));
    result->plan_ms += plan->plan_ms;
    const otc_resources *resources = plan->program->resources;
    result->compile_ms += resources ? resources->compile_ms : 0;
    result->weights_ms += resources ? resources->weights_ms : 0;
    result->weight_bytes += weight_bytes(plan, &seen, &profiler->arena);
    result->working_bytes += own_bytes(plan);
    scratch_bytes = otc_max_i64(scratch_bytes, (int64_t)plan->scratch_bytes);
  }
  result->working_bytes += scratch_bytes;
  result->upload_ms = row(profiler, UPLOAD_ROW);
  result->run_ms = row(profiler, RUN_ROW);
  result->download_ms = row(profiler, DOWNLOAD_ROW);
  result->steps = steps;
  result->step_count = (size_t)executed->steps.count;
}

/* ---- Timing ---- */

static otc_status read_marks(otc_device *device, int count, double *milliseconds) {
  for (int i = 0; i < count; i++) OTC_TRY(device->ops->elapsed(device, i, i + 1, &milliseconds[i]));
  return OTC_OK;
}

/* otc_plan_run, with marks between its parts. */
static otc_status time_whole(otc_plan *plan, const otc_feed *feeds, double *milliseconds) {
  otc_device *device = plan->engine->device;
  OTC_TRY(device->ops->mark(device, UPLOAD_ROW));
  OTC_TRY(otc_plan_begin(plan, feeds));
  OTC_TRY(device->ops->mark(device, RUN_ROW));
  OTC_TRY(otc_plan_run_steps(plan));
  OTC_TRY(device->ops->mark(device, DOWNLOAD_ROW));
  OTC_TRY(otc_plan_finish(plan));
  OTC_TRY(device->ops->mark(device, FIRST_STEP_ROW));
  return read_marks(device, FIRST_STEP_ROW, milliseconds);
}

/* In the plan's order, so that each step finds the caches as it would in a real run. */
otc_status otc_plan_time_steps(otc_plan *plan, const otc_feed *feeds, double *milliseconds) {
  if (!plan->outputs.count) return OTC_OK;
  otc_device *device = plan->engine->device;
  if (plan->program->interprets) {
    double start = otc_now_ms();
    OTC_TRY(otc_plan_run(plan, feeds));
    *milliseconds = otc_now_ms() - start;
    return OTC_OK;
  }
  OTC_TRY(otc_plan_begin(plan, feeds));
  OTC_TRY(device->ops->mark(device, 0));
  for (int i = 0; i < plan->steps.count; i++) {
    OTC_TRY(otc_plan_run_step(plan, &plan->steps.at[i]));
    OTC_TRY(device->ops->mark(device, i + 1));
  }
  OTC_TRY(otc_plan_finish(plan));
  return read_marks(device, plan->steps.count, milliseconds);
}

/* Fills a time for each row. The two kinds of run alternate, so that a change in clock speed or load falls on
 * both alike. */
typedef otc_status timer(void *context, double *milliseconds, int step_count);

typedef struct {
  otc_plan *plan;
  const otc_feed *feeds;
} planned_run;

static otc_status time_plan(void *context, double *milliseconds, int step_count) {
  (void)step_count;
  const planned_run *run = context;
  bool interprets = run->plan->program->interprets;
  if (!interprets) OTC_TRY(time_whole(run->plan, run->feeds, milliseconds));
  OTC_TRY(otc_plan_time_steps(run->plan, run->feeds, milliseconds + FIRST_STEP_ROW));
  /* The interpreter is one step, and transfers nothing. */
  if (interprets) milliseconds[RUN_ROW] = milliseconds[FIRST_STEP_ROW];
  return OTC_OK;
}

static otc_status run_once(otc_runner *runner, otc_run_mode mode, double *milliseconds) {
  otc_device *device = runner->engine->device;
  otc_variables outputs = {0};
  double start = otc_now_ms();
  otc_status status = otc_run_model(runner, mode, &outputs);
  otc_release_variables(&outputs);
  if (!status && device) status = otc_device_wait(device);
  *milliseconds = otc_now_ms() - start;
  return status;
}

static otc_status time_segments(void *context, double *milliseconds, int step_count) {
  otc_runner *runner = context;
  double with_marks;
  OTC_TRY(run_once(runner, OTC_JUST_RUN, &milliseconds[RUN_ROW]));
  OTC_TRY(run_once(runner, OTC_TIME_STEPS, &with_marks));
  if (runner->executed.steps.count != step_count)
    return otc_fail("the same inputs took other steps in another run");
  for (int i = 0; i < runner->step_ms.count; i++) milliseconds[FIRST_STEP_ROW + i] = runner->step_ms.at[i];
  return OTC_OK;
}

static otc_status profile(otc_profiler *profiler, const otc_executed_steps *executed, timer *time,
                          void *context) {
  int step_count = executed->steps.count, rows = FIRST_STEP_ROW + step_count;
  OTC_TRY(otc_host_alloc((size_t)rows * (size_t)profiler->iterations * sizeof(double),
                         (void **)&profiler->samples),
          "memory for timings");
  double *milliseconds = OTC_NEW(&profiler->arena, double, rows);
  /* Warm-up runs are timed too, so that the marks exist before they count. */
  for (int i = -profiler->warmup; i < profiler->iterations; i++) {
    OTC_TRY(time(context, milliseconds, step_count));
    for (int k = 0; i >= 0 && k < rows; k++) row(profiler, k)[i] = milliseconds[k];
  }
  describe(executed, profiler);
  return OTC_OK;
}

otc_status otc_profile_plan(otc_profiler *profiler, const otc_executed_steps *executed,
                            const otc_feed *feeds) {
  return profile(profiler, executed, time_plan, &(planned_run){executed->plans.at[0], feeds});
}

otc_status otc_profile_segments(otc_profiler *profiler, otc_runner *runner) {
  return profile(profiler, &runner->executed, time_segments, runner);
}

void otc_profiler_release(otc_profiler *profiler) {
  free(profiler->samples);
  otc_arena_release(&profiler->arena);
}
