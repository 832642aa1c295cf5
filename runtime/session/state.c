#include "runtime/session/state.h"

#include <inttypes.h>

static otc_strided laid_out(const otc_engine *engine, otc_tensor tensor, int growing_axis,
                            const otc_block *block) {
  otc_growing_strides(&tensor.shape, growing_axis, tensor.strides);
  tensor.data = block->memory;
  return (otc_strided){tensor, !otc_uses_host_memory(engine)};
}

static otc_feed feed_in(const otc_engine *engine, otc_tensor tensor, otc_block *block) {
  tensor.data = otc_uses_host_memory(engine) ? block->memory : NULL;
  return (otc_feed){true, tensor, block->memory, block};
}

static void bind_in_place(otc_bindings *bindings, const otc_engine *engine, int input, const otc_feed *state,
                          int growing_axis) {
  otc_strided given = laid_out(engine, state->tensor, growing_axis, state->block);
  otc_feed feed = otc_hold(feed_in(engine, state->tensor, state->block));
  bool is_dense = otc_tensor_is_dense(&given.tensor);
  if (!is_dense) feed.resident = feed.tensor.data = NULL;
  otc_bind_feed(bindings, input, feed);
  otc_strided_input *bound = &bindings->strided[input];
  bound->is_strided = !is_dense;
  bound->given = given;
  bound->is_state = true;
  bound->growing_axis = growing_axis;
}

void otc_bind_state(otc_bindings *bindings, const otc_engine *engine, int input, const otc_feed *state,
                    int growing_axis) {
  otc_feed held = otc_hold(*state);
  if (growing_axis < 0)
    otc_bind_feed(bindings, input, otc_hold(held));
  else
    bind_in_place(bindings, engine, input, &held, growing_axis);
  otc_release_feed(&bindings->carried[input].feed);
  bindings->carried[input] = (otc_carried_state){held, growing_axis};
}

otc_status otc_resume_state(otc_bindings *bindings, const otc_engine *engine, const char *name) {
  int input;
  OTC_TRY(otc_find_port(&bindings->model->inputs, "input", name, &input));
  const otc_carried_state *state = &bindings->carried[input];
  if (!state->feed.bound) return otc_fail("no run has carried an output to input '%s'", name);
  if (state->is_displaced) otc_bind_state(bindings, engine, input, &state->feed, state->growing_axis);
  return OTC_OK;
}

otc_status otc_gather_state(otc_bindings *bindings, otc_engine *engine, const otc_program *program) {
  for (int input = 0; input < bindings->model->inputs.count; input++) {
    bool is_needed = bindings->strided[input].is_state;
    for (int i = 0; is_needed && program && i < program->updates.count; i++)
      is_needed = program->updates.at[i].carry.input != input;
    if (is_needed) OTC_TRY(otc_gather_input(bindings, engine, input));
  }
  return OTC_OK;
}

/* A caller may have bound the last run's output to a second input. */
static bool is_only_reader(const otc_bindings *bindings, int input) {
  const otc_block *block = bindings->feeds[input].block;
  for (int other = 0; other < bindings->model->inputs.count; other++) {
    const otc_feed *feed = &bindings->feeds[other];
    if (!feed->block &&
        otc_overlap(block->memory, block->bytes, feed->resident ? feed->resident : feed->tensor.data, 1))
      return false;
  }
  return true;
}

static otc_status take_room(otc_engine *engine, const otc_tensor *present, int axis, bool grows,
                            otc_block **out) {
  int64_t bytes = (int64_t)otc_tensor_bytes(present), length = present->shape.dims[axis],
          each = bytes / length;
  otc_status status = otc_take_block(&engine->blocks, engine->device,
                                     (size_t)(grows ? otc_capacity_for(length, each) * each : bytes), out);
  if (!status || !grows) return status;
  otc_status_free(status);
  OTC_TRY(otc_take_block(&engine->blocks, engine->device, (size_t)bytes, out),
          "it cannot grow to %" PRId64 " positions", length);
  return OTC_OK;
}

static otc_status copy_dense(otc_engine *engine, const otc_feed *past, const otc_strided *to) {
  if (!to->on_gpu || past->resident)
    return otc_copy_out(engine, to, to->on_gpu ? past->resident : past->tensor.data);
  otc_block *staging;
  OTC_TRY(otc_take_block(&engine->blocks, engine->device, otc_tensor_bytes(&past->tensor), &staging));
  otc_status status = otc_copy_bytes(engine->device, OTC_TO_DEVICE, staging->memory, past->tensor.data,
                                     otc_tensor_bytes(&past->tensor));
  if (!status) status = otc_copy_out(engine, to, staging->memory);
  staging->holders--;
  return status;
}

/* The old block goes at once, or the whole cache would be held twice. */
static otc_status move_state(otc_engine *engine, otc_bindings *bindings, otc_output *output, int axis,
                             otc_block *to) {
  otc_feed past = bindings->feeds[output->carried_to];
  OTC_TRY(otc_copy_bytes(engine->device, OTC_WITHIN_DEVICE, to->memory, past.block->memory,
                         otc_tensor_bytes(&past.tensor)));
  otc_bind_state(bindings, engine, output->carried_to, &(otc_feed){true, past.tensor, .block = to}, axis);
  otc_release_feed(&output->contents);
  otc_drop_block(&engine->blocks, engine->device, past.block);
  return OTC_OK;
}

static otc_status direct_update(otc_engine *engine, otc_output *output, otc_plan_output *planned, int axis,
                                otc_bindings *bindings) {
  int input = output->carried_to;
  const otc_feed *past = &bindings->feeds[input];
  const otc_strided_input *bound = &bindings->strided[input];
  size_t bytes = otc_tensor_bytes(&planned->tensor);
  bool is_ours = bound->is_state && bound->growing_axis == axis && is_only_reader(bindings, input);
  bool has_room = is_ours && past->block->bytes >= bytes;
  otc_block *block = past->block;
  if (has_room)
    block->holders++;
  else
    OTC_TRY(take_room(engine, &planned->tensor, axis, bytes > otc_tensor_bytes(&past->tensor), &block));
  output->next = feed_in(engine, planned->tensor, block);
  output->is_state = true;
  output->growing_axis = axis;
  planned->destination = block->memory;
  if (is_ours) return has_room ? OTC_OK : move_state(engine, bindings, output, axis, block);
  if (bound->is_state) OTC_TRY(otc_gather_input(bindings, engine, input));
  otc_strided to = laid_out(engine, past->tensor, axis, block);
  return copy_dense(engine, past, &to);
}

otc_status otc_direct_updates(otc_outputs *outputs, otc_plan *plan, otc_bindings *bindings) {
  const otc_program *program = plan->program;
  for (const otc_program_update *update = program->updates.at; update < OTC_END(program->updates); update++) {
    int at = update->carry.output;
    OTC_TRY(direct_update(outputs->engine, &outputs->at[at], &plan->outputs.at[at], update->axis, bindings),
            "carrying output '%s'", program->outputs.at[at].name);
  }
  return OTC_OK;
}

otc_status otc_show_state(otc_engine *engine, otc_output *output) {
  otc_strided state = laid_out(engine, output->contents.tensor, output->growing_axis, output->contents.block);
  if (otc_tensor_is_dense(&state.tensor)) return OTC_OK;
  OTC_TRY(
      otc_renew_block(&engine->blocks, engine->device, otc_tensor_bytes(&state.tensor), &output->staging));
  OTC_TRY(otc_copy_in(engine, &state, output->staging->memory));
  output->view.data = output->staging->memory;
  return otc_device_wait(engine->device);
}
