/* Enqueues all of a plan's steps: one by one, or as a CUDA graph where the device makes them.
 *
 * A graph holds addresses. Those of a carried output, or of a result that PyTorch allocates in each call,
 * take turns, so a plan keeps a graph for each turn. A tensor that moves more often goes through memory of
 * the plan's. While the caller captures a graph of its own, the steps go into that one by one. */
#include "runtime/program/plan.h"

#include <string.h>

/* Another thread that synchronises the whole GPU spoils one attempt; a library that cannot be recorded, all.
 */
enum { MAX_FAILURES = 3 };

static otc_status run_steps(void *context) {
  otc_plan *plan = context;
  for (int i = 0; i < plan->steps.count; i++) OTC_TRY(otc_plan_run_step(plan, &plan->steps.at[i]));
  return OTC_OK;
}

static bool makes_graphs(const otc_engine *engine) {
  return engine->device->ops->record && !engine->no_cuda_graphs && !otc_in_callers_graph(engine);
}

static size_t bytes_of_places(const otc_plan *plan) {
  return (size_t)plan->program->buffers.count * sizeof(otc_place);
}

void otc_discard_cuda_graphs(otc_plan *plan) {
  otc_device *device = plan->engine->device;
  while (plan->replay.count) device->ops->discard(device, plan->replay.graphs[--plan->replay.count].handle);
  if (plan->loop_batch.graph) device->ops->discard(device, plan->loop_batch.graph);
  plan->loop_batch.graph = NULL;
}

/* Scratch memory that has grown is another allocation, even if it starts where the last one did. */
static void follow_scratch(otc_plan *plan) {
  otc_replay *replay = &plan->replay;
  const otc_engine *engine = plan->engine;
  if (plan->scratch_bytes &&
      (replay->scratch != engine->scratch || replay->scratch_bytes != engine->scratch_bytes))
    otc_discard_cuda_graphs(plan);
  replay->scratch = engine->scratch;
  replay->scratch_bytes = engine->scratch_bytes;
}

static void *find_graph(const otc_plan *plan) {
  for (int i = 0; i < plan->replay.count; i++)
    if (memcmp(plan->replay.graphs[i].places, plan->places, bytes_of_places(plan)) == 0)
      return plan->replay.graphs[i].handle;
  return NULL;
}

static void stage_what_moves(otc_plan *plan) {
  for (int i = 0; i < plan->replay.count; i++)
    for (int id = 0; id < plan->program->buffers.count; id++)
      plan->is_staged[id] |= plan->replay.graphs[i].places[id].start != plan->places[id].start &&
                             !otc_update_of(plan->program, id);
  otc_discard_cuda_graphs(plan);
}

/* A failure is not the run's: the steps are then launched directly, and one that is at fault fails again. */
static void *try_to_record(otc_plan *plan) {
  otc_replay *replay = &plan->replay;
  otc_device *device = plan->engine->device;
  struct otc_cuda_graph *graph = &replay->graphs[replay->count];
  otc_status status = device->ops->record(device, run_steps, plan, &graph->handle);
  if (status) {
    replay->failures++;
    replay->last_failure = otc_arena_printf(&plan->arena, "%s", otc_status_message(status));
    otc_status_free(status);
    return NULL;
  }
  if (!graph->places) graph->places = otc_arena_alloc(&plan->arena, bytes_of_places(plan));
  memcpy(graph->places, plan->places, bytes_of_places(plan));
  replay->failures = 0;
  replay->count++;
  return graph->handle;
}

/* NULL if this run has none. */
static void *graph_for_run(otc_plan *plan) {
  otc_replay *replay = &plan->replay;
  follow_scratch(plan);
  void *graph = find_graph(plan);
  if (!graph && replay->count == OTC_MAX_CUDA_GRAPHS)
    stage_what_moves(plan);
  else if (!graph && replay->warm && replay->failures < MAX_FAILURES)
    graph = try_to_record(plan);
  return graph;
}

otc_status otc_plan_run_steps(otc_plan *plan) {
  otc_device *device = plan->engine->device;
  void *graph = makes_graphs(plan->engine) ? graph_for_run(plan) : NULL;
  if (graph) return device->ops->replay(device, graph);
  OTC_TRY(run_steps(plan));
  /* Libraries load code and allocate on their first call, which cannot be recorded. */
  plan->replay.warm = plan->steps.count > 0;
  return OTC_OK;
}

otc_status otc_run_loop_batch(otc_plan *plan, otc_device_work *work, void *context) {
  otc_loop_batch *batch = &plan->loop_batch;
  otc_device *device = plan->engine->device;
  if (!makes_graphs(plan->engine) || !plan->replay.warm || plan->replay.failures >= MAX_FAILURES)
    return work(context);
  follow_scratch(plan);
  otc_digest key = otc_digest_of(plan->places, bytes_of_places(plan));
  if (batch->graph && !otc_digest_equal(batch->key, key)) {
    device->ops->discard(device, batch->graph);
    batch->graph = NULL;
  }
  batch->key = key;
  otc_status status = batch->graph ? OTC_OK : device->ops->record(device, work, context, &batch->graph);
  if (!status) return device->ops->replay(device, batch->graph);
  otc_status_free(status);
  plan->replay.failures++;
  batch->graph = NULL;
  return work(context);
}

/* ---- The caller's graphs ---- */

otc_status otc_refuse_cold_capture(void) {
  return otc_fail("these shapes have not run yet; run them once before the capture");
}

static bool draws_random_numbers(const otc_program *program) {
  for (const otc_program_buffer *buffer = program->buffers.at; buffer < OTC_END(program->buffers); buffer++)
    if (buffer->kind == OTC_INPUT_BUFFER && program->segment.inputs.at[buffer->input].slot == OTC_RANDOM_SLOT)
      return true;
  return false;
}

otc_status otc_admit_to_capture(otc_plan *plan) {
  otc_engine *engine = plan->engine;
  if (!otc_in_callers_graph(engine)) return OTC_OK;
  if (plan->steps.count && !plan->replay.warm) return otc_refuse_cold_capture();
  if (draws_random_numbers(plan->program))
    return otc_fail("the model draws random numbers, and every replay would draw the same ones");
  engine->is_scratch_captured |= plan->scratch_bytes > 0;
  if (plan->is_captured) return OTC_OK;
  plan->is_captured = true;
  plan->holders++;
  OTC_PUSH(&engine->arena, engine->captured_plans, plan);
  return OTC_OK;
}
