#include "runtime/session/outputs.h"

#include "runtime/session/state.h"

#include <stdlib.h>
#include <string.h>

otc_outputs otc_outputs_for(otc_engine *engine, const otc_model *model, otc_arena *arena) {
  otc_outputs outputs = {engine, model->outputs.count, OTC_NEW(arena, otc_output, model->outputs.count)};
  for (int i = 0; i < outputs.count; i++) {
    outputs.at[i].carried_to = -1;
    outputs.at[i].small_type = model->tensors.at[model->outputs.at[i].tensor].small_type;
  }
  return outputs;
}

/* A result with the type that the caller sees. */
static otc_tensor as_shown(const otc_output *output, otc_tensor result) {
  if (output->small_type) result.dtype = output->small_type;
  return result;
}

static void show(const otc_outputs *outputs, otc_output *output, otc_feed contents, void *copy) {
  otc_release_feed(&output->contents);
  free(output->copy);
  output->contents = contents;
  output->copy = copy;
  output->needs_dense_copy = false;
  output->view = otc_tensor_to_dlpack(&output->contents.tensor);
  if (output->small_type) output->view.dtype = otc_dtype_to_dlpack(output->small_type);
  if (contents.tensor.data || !contents.resident) return;
  output->view.data = contents.resident;
  output->view.device = (DLDevice){kDLCUDA, outputs->engine->device->ordinal};
}

void otc_outputs_release(otc_outputs *outputs) {
  for (int i = 0; i < outputs->count; i++) {
    otc_release_feed(&outputs->at[i].contents);
    otc_release_feed(&outputs->at[i].next);
    free(outputs->at[i].copy);
  }
}

otc_status otc_carry_output(otc_outputs *outputs, const otc_model *model, const char *output,
                            const char *input) {
  int from, to = -1;
  OTC_TRY(otc_find_port(&model->outputs, "output", output, &from));
  if (input) OTC_TRY(otc_find_port(&model->inputs, "input", input, &to));
  for (int i = 0; input && i < outputs->count; i++)
    if (i != from && outputs->at[i].carried_to == to)
      return otc_fail("output '%s' is already carried to input '%s'", model->outputs.at[i].port.name, input);
  outputs->at[from].carried_to = to;
  for (int turn = 0; !input && turn < 2; turn++) {
    otc_release_feed(&(otc_feed){.block = outputs->at[from].turns[turn]});
    outputs->at[from].turns[turn] = NULL;
  }
  return OTC_OK;
}

void otc_list_carries(const otc_outputs *outputs, otc_carries *carries) {
  carries->count = 0;
  for (int i = 0; i < outputs->count; i++)
    if (outputs->at[i].carried_to >= 0 && !outputs->at[i].is_bound)
      carries->at[carries->count++] = (otc_carry){i, outputs->at[i].carried_to};
}

static otc_status bind(const otc_engine *engine, otc_output *output, const otc_port *port,
                       const DLTensor *tensor) {
  otc_strided given;
  OTC_TRY(otc_strided_from_dlpack(engine, tensor, &given));
  /* Exporters declare an output's sizes carelessly, so only a run holds it to its shape. */
  OTC_TRY(otc_require_fit(&(otc_port){.type = port->type, .rank = -1}, &given.tensor));
  for (int axis = 0; axis < given.tensor.shape.rank; axis++)
    if (given.tensor.shape.dims[axis] > 1 && !given.tensor.strides[axis] &&
        otc_shape_count(&given.tensor.shape))
      return otc_fail("the stride of axis %d is 0, so its elements share memory", axis);
  output->bound = given;
  return OTC_OK;
}

otc_status otc_bind_output(otc_outputs *outputs, const otc_model *model, const char *name,
                           const DLTensor *tensor) {
  int at;
  OTC_TRY(otc_find_port(&model->outputs, "output", name, &at));
  if (tensor)
    OTC_TRY(bind(outputs->engine, &outputs->at[at], &model->outputs.at[at].port, tensor), "output '%s'",
            name);
  outputs->at[at].is_bound = tensor != NULL;
  return OTC_OK;
}

static otc_status require_room(const otc_output *output, const otc_tensor *result, const char *name) {
  const otc_tensor *bound = &output->bound.tensor;
  otc_dtype type = as_shown(output, *result).dtype;
  if (!output->is_bound || (bound->dtype == type && otc_shape_equal(&bound->shape, &result->shape)))
    return OTC_OK;
  return otc_fail("output '%s' is %s%s, but it is bound to %s%s", name, otc_dtypes[type].name,
                  otc_shape_text(&result->shape).text, otc_dtypes[bound->dtype].name,
                  otc_shape_text(&bound->shape).text);
}

/* Steps write an output while later ones still read the inputs. */
static bool is_computed_in_place(const otc_engine *engine, const otc_output *output,
                                 const otc_bindings *inputs) {
  const otc_tensor *bound = &output->bound.tensor;
  bool on_gpu = output->bound.on_gpu;
  if (on_gpu == otc_uses_host_memory(engine) || !bound->data || !otc_tensor_is_dense(bound) ||
      (uintptr_t)bound->data % (on_gpu ? OTC_GPU_ALIGNMENT : OTC_HOST_ALIGNMENT))
    return false;
  for (const otc_feed *feed = inputs->feeds; feed < inputs->feeds + inputs->model->inputs.count; feed++)
    if (feed->bound &&
        otc_overlap(bound->data, otc_tensor_bytes(bound), on_gpu ? feed->resident : feed->tensor.data,
                    otc_tensor_bytes(&feed->tensor)))
      return false;
  return true;
}

static otc_feed resident_at(const otc_engine *engine, otc_tensor tensor, void *memory) {
  tensor.data = otc_uses_host_memory(engine) ? memory : NULL;
  return (otc_feed){true, tensor, memory};
}

static otc_status allocate(otc_engine *engine, otc_tensor tensor, otc_feed *out) {
  otc_block *block;
  OTC_TRY(otc_take_block(&engine->blocks, engine->device, otc_tensor_bytes(&tensor), &block));
  *out = resident_at(engine, tensor, block->memory);
  out->block = block;
  return OTC_OK;
}

/* Two blocks take turns, so that a CUDA graph for each turn serves all runs. The last run's is bound as an
 * input. */
static otc_status take_turn(otc_engine *engine, otc_output *output, otc_tensor tensor) {
  otc_block **block = &output->turns[output->turns[0] && output->turns[0]->holders > 1];
  if (*block && (*block)->holders > 1) {
    (*block)->holders--;
    *block = NULL;
  }
  OTC_TRY(otc_renew_block(&engine->blocks, engine->device, otc_tensor_bytes(&tensor), block));
  output->next = resident_at(engine, tensor, (*block)->memory);
  output->next.block = *block;
  (*block)->holders++;
  return OTC_OK;
}

/* Sets `output->next`. */
static otc_status direct(otc_engine *engine, otc_output *output, const otc_plan_output *planned,
                         const char *name, const otc_bindings *inputs) {
  OTC_TRY(require_room(output, &planned->tensor, name));
  if (output->carried_to >= 0) return take_turn(engine, output, planned->tensor);
  if (!output->is_bound) return OTC_OK;
  bool in_place = is_computed_in_place(engine, output, inputs);
  if (!in_place)
    OTC_TRY(otc_renew_block(&engine->blocks, engine->device, otc_tensor_bytes(&planned->tensor),
                            &output->staging));
  output->next =
      resident_at(engine, planned->tensor, in_place ? output->bound.tensor.data : output->staging->memory);
  return OTC_OK;
}

static bool is_updated(const otc_program *program, int output) {
  for (int i = 0; i < program->updates.count; i++)
    if (program->updates.at[i].carry.output == output) return true;
  return false;
}

otc_status otc_direct_outputs(otc_outputs *outputs, otc_plan *plan, const otc_bindings *inputs) {
  for (int i = 0; i < outputs->count; i++) {
    otc_output *output = &outputs->at[i];
    otc_release_feed(&output->next);
    output->next = (otc_feed){0};
    output->is_state = false;
    if (inputs && !is_updated(plan->program, i))
      OTC_TRY(
          direct(outputs->engine, output, &plan->outputs.at[i], plan->program->outputs.at[i].name, inputs));
    plan->outputs.at[i].destination = output->next.resident;
  }
  return OTC_OK;
}

void otc_show_plan_outputs(otc_outputs *outputs, const otc_plan *plan) {
  for (int i = 0; i < outputs->count; i++) {
    otc_output *output = &outputs->at[i];
    output->is_state &= output->next.resident != NULL;
    show(outputs, output, output->next.resident ? output->next : (otc_feed){true, plan->outputs.at[i].tensor},
         NULL);
    output->needs_dense_copy = output->is_state;
    output->next = (otc_feed){0};
  }
}

/* Sets `output->next`. */
static otc_status take(otc_engine *engine, otc_output *output, otc_feed feed) {
  size_t bytes = otc_tensor_bytes(&feed.tensor);
  otc_feed *next = &output->next;
  bool stays_on_device = output->carried_to >= 0 || output->is_bound || otc_uses_host_memory(engine);
  if (stays_on_device && feed.block && feed.resident == feed.block->memory) {
    *next = otc_hold(feed);
    next->tensor.data = otc_uses_host_memory(engine) ? feed.resident : NULL;
    return OTC_OK;
  }
  if (stays_on_device) {
    OTC_TRY(allocate(engine, feed.tensor, next));
    return otc_copy_bytes(engine->device, feed.resident ? OTC_WITHIN_DEVICE : OTC_TO_DEVICE, next->resident,
                          feed.resident ? feed.resident : feed.tensor.data, bytes);
  }
  *next = (otc_feed){true};
  OTC_TRY(otc_tensor_alloc(feed.tensor.dtype, &feed.tensor.shape, &next->tensor));
  if (feed.resident)
    return otc_copy_bytes(engine->device, OTC_TO_HOST, next->tensor.data, feed.resident, bytes);
  return otc_copy_bytes(NULL, OTC_TO_HOST, next->tensor.data, feed.tensor.data, bytes);
}

void otc_show_shapes(otc_outputs *outputs, const otc_variables *results) {
  for (int i = 0; i < outputs->count; i++) {
    const otc_tensor *tensor = &results->at[i]->feed.tensor;
    show(outputs, &outputs->at[i], (otc_feed){true, otc_tensor_dense(tensor->dtype, &tensor->shape, NULL)},
         NULL);
  }
}

otc_status otc_take_outputs(otc_outputs *outputs, const otc_variables *results) {
  otc_status status = OTC_OK;
  for (int i = 0; i < outputs->count; i++) {
    const otc_feed *feed = &results->at[i]->feed;
    outputs->at[i].is_state = false;
    otc_release_feed(&outputs->at[i].next);
    outputs->at[i].next = (otc_feed){true, otc_tensor_dense(feed->tensor.dtype, &feed->tensor.shape, NULL)};
    if (!status) status = take(outputs->engine, &outputs->at[i], *feed);
  }
  for (otc_output *output = outputs->at; output < OTC_END(*outputs); output++) {
    show(outputs, output, output->next, output->next.block ? NULL : output->next.tensor.data);
    output->next = (otc_feed){0};
  }
  return status;
}

void *otc_detach_output(otc_outputs *outputs, int index) {
  otc_output *output = &outputs->at[index];
  otc_feed *contents = &output->contents;
  if (!otc_uses_host_memory(outputs->engine) || output->is_bound || output->carried_to >= 0 ||
      !contents->block || contents->block->holders > 1 || contents->tensor.data != contents->block->memory)
    return NULL;
  void *memory = otc_detach_block(&outputs->engine->blocks, contents->block);
  contents->block = NULL;
  show(outputs, output,
       (otc_feed){true, otc_tensor_dense(contents->tensor.dtype, &contents->tensor.shape, NULL)}, NULL);
  return memory;
}

static otc_status deliver(otc_engine *engine, otc_output *output) {
  otc_strided *to = &output->bound;
  const void *from = output->contents.resident;
  size_t bytes = otc_tensor_bytes(&to->tensor);
  if (from == to->tensor.data && otc_tensor_is_dense(&to->tensor)) return OTC_OK;
  if (to->on_gpu || otc_uses_host_memory(engine)) return otc_copy_out(engine, to, from);
  if (otc_tensor_is_dense(&to->tensor))
    return otc_copy_bytes(engine->device, OTC_TO_HOST, to->tensor.data, from, bytes);
  OTC_TRY(otc_renew_block(&engine->host_blocks, NULL, bytes, &output->host_staging));
  OTC_TRY(otc_copy_bytes(engine->device, OTC_TO_HOST, output->host_staging->memory, from, bytes));
  return otc_copy_out(engine, to, output->host_staging->memory);
}

otc_status otc_deliver_outputs(otc_outputs *outputs, const otc_model *model) {
  for (int i = 0; i < outputs->count; i++)
    OTC_TRY(require_room(&outputs->at[i], &outputs->at[i].contents.tensor, model->outputs.at[i].port.name));
  for (otc_output *output = outputs->at; output < OTC_END(*outputs); output++) {
    if (!output->is_bound) continue;
    OTC_TRY(deliver(outputs->engine, output));
    output->view = otc_tensor_to_dlpack(&output->bound.tensor);
    if (output->bound.on_gpu) output->view.device = (DLDevice){kDLCUDA, outputs->engine->device->ordinal};
  }
  return OTC_OK;
}

otc_status otc_bind_carried(const otc_outputs *outputs, otc_bindings *bindings) {
  const otc_model *model = bindings->model;
  for (int i = 0; i < outputs->count; i++) {
    int input = outputs->at[i].carried_to;
    if (input < 0) continue;
    otc_tensor shown = as_shown(&outputs->at[i], outputs->at[i].contents.tensor);
    OTC_TRY(otc_require_fit(&model->inputs.at[input].port, &shown), "carrying output '%s' to input '%s'",
            model->outputs.at[i].port.name, model->inputs.at[input].port.name);
  }
  for (const otc_output *output = outputs->at; output < OTC_END(*outputs); output++)
    if (output->carried_to >= 0)
      otc_bind_state(bindings, outputs->engine, output->carried_to, &output->contents,
                     output->is_state ? output->growing_axis : -1);
  return OTC_OK;
}
