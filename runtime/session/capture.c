#include "runtime/session/capture.h"

otc_status otc_capture_run(otc_session *session, void *stream) {
  otc_device *device = session->engine.device;
  device->in_callers_graph = true;
  otc_status status = device->ops->borrow_stream(device, stream);
  if (!status) status = otc_session_act(session, OTC_ENQUEUE);
  status = otc_first_failure(status, device->ops->return_stream(device));
  device->in_callers_graph = false;
  otc_keep_used_blocks(&session->engine.blocks);
  return status;
}

/* A number, or a tensor that gives a shape, is a constant of the graph, as a Python number is in PyTorch's.
 */
static bool may_come_from_host(const otc_tensor *tensor, const otc_segment_input *use) {
  return !tensor->shape.rank || !otc_shape_count(&tensor->shape) || use->values || use->sizes;
}

otc_status otc_require_capturable_tensors(const otc_session *session, const otc_program *first) {
  const otc_bindings *bindings = &session->bindings;
  const otc_model *model = bindings->model;
  for (int i = 0; i < model->inputs.count; i++) {
    const otc_feed *feed = &bindings->feeds[i];
    if (feed->bound && !feed->resident && !bindings->strided[i].is_state &&
        !may_come_from_host(&feed->tensor, &first->segment.inputs.at[i]))
      return otc_fail("input '%s' is in host memory, which a replay would not read again",
                      model->inputs.at[i].port.name);
  }
  for (int i = 0; i < model->outputs.count; i++) {
    const otc_output *output = &session->outputs.at[i];
    const char *name = model->outputs.at[i].port.name;
    if (output->carried_to >= 0)
      return otc_fail("output '%s' is carried, which the host does after each run; write it over its input "
                      "instead",
                      name);
    if (!output->is_bound || !output->bound.on_gpu)
      return otc_fail("output '%s' goes to host memory; give it a tensor on the GPU", name);
  }
  return OTC_OK;
}

void otc_check_replays(otc_engine *engine) {
  for (otc_plan **plan = engine->captured_plans.at; plan < OTC_END(engine->captured_plans); plan++)
    if ((*plan)->program->fault_count) otc_engine_defer(engine, otc_plan_check(*plan));
}

void otc_release_captured_plans(otc_engine *engine) {
  while (engine->captured_plans.count)
    otc_plan_release(engine->captured_plans.at[--engine->captured_plans.count]);
}
