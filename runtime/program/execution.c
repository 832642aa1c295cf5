/* Runs a loaded plan. */
#include "runtime/program/plan.h"

#include "runtime/program/compile.h"
#include <string.h>

/* NULL if the input must be copied. A caller may feed the last run's output back in. */
static void *address_in_place(const otc_plan *plan, const otc_feed *feed) {
  const otc_tensor *input = &feed->tensor;
  if (!plan->engine->device->host_memory)
    return (uintptr_t)feed->resident % OTC_GPU_ALIGNMENT ? NULL : feed->resident;
  if ((uintptr_t)input->data % (size_t)otc_dtypes[input->dtype].size) return NULL;
  for (int i = 0; !feed->resident && i < plan->outputs.count; i++)
    if (otc_overlap(input->data, otc_tensor_bytes(input), plan->outputs.at[i].tensor.data,
                    otc_tensor_bytes(&plan->outputs.at[i].tensor)))
      return NULL;
  return input->data;
}

static otc_status use_slot(otc_plan *plan, int buffer, size_t bytes) {
  if (!plan->slots[buffer])
    OTC_TRY(otc_plan_alloc(plan, plan->live ? plan->live->room[buffer] : bytes, &plan->slots[buffer]));
  plan->places[buffer].start = plan->slots[buffer];
  return OTC_OK;
}

otc_status otc_place_input(otc_plan *plan, int buffer, const otc_feed *feed) {
  otc_device *device = plan->engine->device;
  size_t bytes = otc_tensor_bytes(&feed->tensor);
  plan->places[buffer].start = plan->is_staged[buffer] ? NULL : address_in_place(plan, feed);
  if (plan->places[buffer].start) return OTC_OK;
  if (!feed->resident && !feed->tensor.data) return otc_fail("it has no data");
  OTC_TRY(use_slot(plan, buffer, bytes));
  return feed->resident ? device->ops->copy(device, plan->slots[buffer], feed->resident, bytes)
                        : device->ops->upload(device, plan->slots[buffer], feed->tensor.data, bytes);
}

otc_status otc_make_room(otc_plan_output *output) {
  if (output->destination || output->tensor.data) return OTC_OK;
  return otc_host_alloc(output->room ? output->room : otc_tensor_bytes(&output->tensor),
                        &output->tensor.data);
}

static otc_status place_output(otc_plan *plan, otc_plan_output *output, int buffer) {
  OTC_TRY(otc_make_room(output));
  if (plan->program->buffers.at[buffer].kind != OTC_COMPUTED_BUFFER) return OTC_OK;
  if (plan->is_staged[buffer] || (!output->destination && !plan->engine->device->host_memory))
    return use_slot(plan, buffer, otc_tensor_bytes(&output->tensor));
  plan->places[buffer].start = output->destination ? output->destination : output->tensor.data;
  return OTC_OK;
}

const otc_program_update *otc_update_of(const otc_program *program, int buffer) {
  const otc_program_buffer *described = &program->buffers.at[buffer];
  for (const otc_program_update *update = program->updates.at; update < OTC_END(program->updates); update++)
    if (described->kind == OTC_INPUT_BUFFER ? described->input == update->carry.input
                                            : program->outputs.at[update->carry.output].buffer == buffer)
      return update;
  return NULL;
}

otc_status otc_plan_begin(otc_plan *plan, const otc_feed *feeds) {
  const otc_program *program = plan->program;
  OTC_TRY(otc_admit_to_capture(plan));
  OTC_TRY(otc_engine_reserve(plan->engine, plan->scratch_bytes));
  for (int i = 0; i < plan->outputs.count; i++)
    OTC_TRY(place_output(plan, &plan->outputs.at[i], program->outputs.at[i].buffer), "output '%s'",
            program->outputs.at[i].name);
  for (int id = 0; id < program->buffers.count; id++) {
    int input = program->buffers.at[id].input;
    if (program->buffers.at[id].kind != OTC_INPUT_BUFFER) continue;
    const otc_program_update *update = otc_update_of(program, id);
    if (update)
      plan->places[id].start = plan->outputs.at[update->carry.output].destination;
    else
      OTC_TRY(
          otc_place_input(plan, id, &feeds[input]), "input '%s'",
          otc_name_of_slot(program->model, program->segment.site, program->segment.inputs.at[input].slot));
  }
  OTC_TRY(otc_upload_live_sizes(plan));
  return otc_refresh_tables(plan);
}

static otc_status run_call(const otc_plan *plan, const otc_plan_step *s) {
  void *pointers[OTC_CALL_SLOTS];
  otc_call_pointers(plan, s, pointers);
  return s->routine->run(s->routine, pointers,
                         s->routine->workspace_bytes ? otc_address(plan, s->workspace) : NULL);
}

static otc_status run_kernel(const otc_plan *plan, const otc_plan_step *s) {
  otc_device *device = plan->engine->device;
  void *arguments[s->launch.argument_count];
  const otc_program_step *code = s->code;
  int count = code->arguments.count;
  for (int i = 0; i < count; i++) arguments[i] = otc_address(plan, plan->places[code->arguments.at[i]]);
  if (code->checks) arguments[count++] = plan->faults + code->fault;
  if (code->counts) arguments[count++] = plan->faults + plan->program->fault_count;
  if (code->reads_sizes)
    arguments[count++] = (int64_t *)plan->live->device_table + (s->sizes - 1 - plan->live->table);
  for (int i = 0; !code->reads_sizes && i < code->sizes.count; i++)
    arguments[count++] = (void *)(intptr_t)s->sizes[i];
  return device->ops->launch(device, plan->program->resources->kernels[s - plan->steps.at]->object,
                             &s->launch, arguments);
}

otc_status otc_stop_if_cancelled(otc_plan *plan) {
  otc_status status = otc_check_cancellation(&plan->engine->cancellation);
  /* An index that was out of range in this run must not fail the next. */
  if (status && plan->program->fault_count) otc_status_free(otc_plan_check(plan));
  return status;
}

otc_status otc_plan_run_step(otc_plan *plan, const otc_plan_step *step) {
  /* A GPU's steps are only enqueued here, or recorded. */
  if (plan->engine->device->host_memory) OTC_TRY(otc_stop_if_cancelled(plan));
  OTC_TRY((step->routine ? run_call : run_kernel)(plan, step), "step %td (%s)", step - plan->steps.at,
          step->info.detail);
  return OTC_OK;
}

static otc_status blame_gathers(const otc_plan *plan, const otc_plan_step *step) {
  otc_arena scratch = {0};
  otc_status status = otc_fail("%s: an index is out of range; the ref device tells which",
                               otc_name_gathers(plan->program->model, otc_origin_of(step), &scratch));
  otc_arena_release(&scratch);
  return status;
}

otc_status otc_plan_check(otc_plan *plan) {
  otc_device *device = plan->engine->device;
  size_t bytes = (size_t)plan->program->fault_count * sizeof(int32_t);
  if (plan->is_captured && device->in_callers_graph) return OTC_OK; /* every later wait checks it */
  plan->unchecked = false;
  OTC_TRY(device->ops->download(device, plan->fault_copy, plan->faults, bytes));
  for (const otc_plan_step *s = plan->steps.at; s < OTC_END(plan->steps); s++) {
    if (!s->code->checks || !plan->fault_copy[s->code->fault]) continue;
    memset(plan->fault_copy, 0, bytes);
    OTC_TRY(device->ops->upload(device, plan->faults, plan->fault_copy, bytes));
    return blame_gathers(plan, s);
  }
  return OTC_OK;
}

otc_status otc_plan_finish(otc_plan *plan) {
  otc_device *device = plan->engine->device;
  for (int i = 0; i < plan->outputs.count; i++) {
    const otc_plan_output *output = &plan->outputs.at[i];
    const void *computed = otc_address(plan, plan->places[plan->program->outputs.at[i].buffer]);
    void *to = output->destination ? output->destination : output->tensor.data;
    if (computed != to)
      OTC_TRY((output->destination ? device->ops->copy : device->ops->download)(
          device, to, computed, otc_tensor_bytes(&output->tensor)));
  }
  plan->unchecked |= plan->defers_check;
  return plan->program->fault_count && !plan->defers_check ? otc_plan_check(plan) : OTC_OK;
}

/* Appending to carried state leaves what it held. */
static bool overwrites_state(const otc_plan *plan, const otc_feed *feeds) {
  const otc_program *program = plan->program;
  for (const otc_program_update *update = program->updates.at; update < OTC_END(program->updates); update++)
    if (otc_shape_equal(&feeds[update->carry.input].tensor.shape,
                        &plan->outputs.at[update->carry.output].tensor.shape))
      return true;
  return false;
}

otc_status otc_plan_run(otc_plan *plan, const otc_feed *feeds) {
  if (!plan->outputs.count) return OTC_OK;
  if (plan->program->interprets || plan->engine->plans_only) return otc_plan_interpret(plan, feeds);
  OTC_TRY(otc_plan_begin(plan, feeds));
  /* Stopping half way would leave some layers' caches written, and others not. */
  if (overwrites_state(plan, feeds)) otc_end_cancellable(&plan->engine->cancellation);
  OTC_TRY(otc_plan_run_steps(plan));
  return otc_plan_finish(plan);
}
