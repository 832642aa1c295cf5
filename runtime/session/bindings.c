#include "runtime/session/bindings.h"

#include "runtime/session/random_inputs.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Axes of one name have one source. One without a name is called after its input. */
static void name_sizes(otc_bindings *bindings) {
  const otc_model *model = bindings->model;
  bindings->sources =
      otc_arena_alloc(&bindings->arena, (size_t)model->inputs.count * sizeof *bindings->sources);
  for (int i = 0; i < model->inputs.count; i++) {
    const otc_port *port = &model->inputs.at[i].port;
    for (int axis = 0; axis < (port->rank < 0 ? OTC_MAX_RANK : port->rank); axis++) {
      if (port->rank >= 0 && port->shape[axis] >= 0) continue;
      const char *name = port->rank >= 0 && port->dim_names[axis]
                             ? port->dim_names[axis]
                             : otc_arena_printf(&bindings->arena, "%s[%d]", port->name, axis);
      bindings->sources[i][axis] = (otc_size_source){otc_digest_text((otc_digest){0}, name).low | 1, name};
    }
  }
}

otc_bindings otc_bindings_for(const otc_model *model) {
  otc_bindings bindings = {.model = model};
  bindings.feeds = OTC_NEW(&bindings.arena, otc_feed, model->inputs.count + 1);
  bindings.feeds[model->inputs.count] = (otc_feed){
      true, otc_tensor_dense(OTC_U64, &(otc_shape){1, {2}}, OTC_NEW(&bindings.arena, uint64_t, 2))};
  bindings.random = OTC_NEW(&bindings.arena, otc_random_input, model->inputs.count);
  bindings.strided = OTC_NEW(&bindings.arena, otc_strided_input, model->inputs.count);
  bindings.carried = OTC_NEW(&bindings.arena, otc_carried_state, model->inputs.count);
  name_sizes(&bindings);
  return bindings;
}

void otc_bindings_release(otc_bindings *bindings) {
  for (int i = 0; i < bindings->model->inputs.count; i++) {
    otc_bind_feed(bindings, i, (otc_feed){0});
    otc_release_feed(&bindings->carried[i].feed);
  }
  otc_arena_release(&bindings->arena);
}

otc_status otc_find_port(const otc_model_ports *ports, const char *kind, const char *name, int *position) {
  const otc_model_port *port = otc_table_get(&ports->by_name, otc_digest_text((otc_digest){0}, name));
  *position = port ? (int)(port - ports->at) : -1;
  if (port) return OTC_OK;
  otc_text names = {0};
  for (int i = 0; i < ports->count; i++)
    otc_text_printf(&names, "%s%s", i ? ", " : "", ports->at[i].port.name);
  otc_status status =
      otc_fail("the model has no %s '%s'; it has %s", kind, name, names.data ? names.data : "none");
  otc_text_release(&names);
  return status;
}

static bool fits(const otc_port *port, const otc_tensor *tensor) {
  if (port->type.bits && otc_dtype_from_dlpack(port->type) != tensor->dtype) return false;
  if (port->rank >= 0 && port->rank != tensor->shape.rank) return false;
  for (int axis = 0; axis < port->rank; axis++)
    if (port->shape[axis] >= 0 && port->shape[axis] != tensor->shape.dims[axis]) return false;
  return true;
}

otc_status otc_require_fit(const otc_port *port, const otc_tensor *tensor) {
  if (!port->type.bits && otc_is_small(tensor->dtype))
    return otc_fail("it was given %s, which the model must declare", otc_dtypes[tensor->dtype].name);
  if (fits(port, tensor)) return OTC_OK;
  otc_text declared = {0};
  otc_text_printf(&declared, "%s%s", port->type.bits ? otc_type_name(port->type) : "",
                  port->rank < 0 ? "" : "[");
  for (int axis = 0; axis < port->rank; axis++) {
    otc_text_printf(&declared, "%s", axis ? "," : "");
    if (port->shape[axis] >= 0)
      otc_text_printf(&declared, "%" PRId64, port->shape[axis]);
    else
      otc_text_printf(&declared, "%s", port->dim_names[axis] ? port->dim_names[axis] : "?");
  }
  otc_status status =
      otc_fail("the model expects %s%s, but it was given %s%s", declared.data, port->rank < 0 ? "" : "]",
               otc_dtypes[tensor->dtype].name, otc_shape_text(&tensor->shape).text);
  otc_text_release(&declared);
  return status;
}

void otc_bind_feed(otc_bindings *bindings, int input, otc_feed feed) {
  free(bindings->random[input].data);
  otc_release_feed(&bindings->feeds[input]);
  feed.tensor.dtype = otc_graph_type(feed.tensor.dtype);
  bindings->feeds[input] = feed;
  bindings->random[input] = (otc_random_input){0};
  bindings->strided[input].is_strided = bindings->strided[input].is_state = false;
  bindings->carried[input].is_displaced = true;
  bindings->version++;
}

static otc_status bind_given(otc_bindings *bindings, const otc_engine *engine, int input,
                             const DLTensor *tensor) {
  otc_strided given;
  OTC_TRY(otc_strided_from_dlpack(engine, tensor, &given));
  OTC_TRY(otc_require_fit(&bindings->model->inputs.at[input].port, &given.tensor));
  otc_feed feed = {true, otc_tensor_dense(given.tensor.dtype, &given.tensor.shape, NULL)};
  bool is_dense = otc_tensor_is_dense(&given.tensor);
  if (is_dense) *(given.on_gpu ? &feed.resident : &feed.tensor.data) = given.tensor.data;
  otc_bind_feed(bindings, input, feed);
  bindings->strided[input].is_strided = !is_dense;
  bindings->strided[input].given = given;
  return OTC_OK;
}

static bool lacks_data(const DLTensor *tensor) {
  bool has_elements = tensor->ndim <= 0 || (tensor->shape && tensor->ndim <= OTC_MAX_RANK);
  for (int axis = 0; has_elements && axis < tensor->ndim; axis++) has_elements = tensor->shape[axis] != 0;
  return has_elements && !tensor->data;
}

static otc_status bind_shape(otc_bindings *bindings, int input, const DLTensor *tensor) {
  DLTensor described = {&described, {kDLCPU}, tensor->ndim, tensor->dtype, tensor->shape};
  otc_feed feed = {.bound = true};
  otc_random_input random = {.stands_in = true};
  OTC_TRY(otc_tensor_from_dlpack(&described, &feed.tensor));
  OTC_TRY(otc_require_fit(&bindings->model->inputs.at[input].port, &feed.tensor));
  OTC_TRY(otc_host_alloc(otc_tensor_bytes(&feed.tensor), &random.data));
  feed.tensor.data = NULL;
  otc_bind_feed(bindings, input, feed);
  bindings->random[input] = random;
  return OTC_OK;
}

otc_status otc_bind(otc_bindings *bindings, const otc_engine *engine, const char *name,
                    const DLTensor *tensor) {
  int input;
  OTC_TRY(otc_find_port(&bindings->model->inputs, "input", name, &input));
  if (!tensor)
    otc_bind_feed(bindings, input, (otc_feed){0});
  else
    OTC_TRY(lacks_data(tensor) ? bind_shape(bindings, input, tensor)
                               : bind_given(bindings, engine, input, tensor),
            "input '%s'", name);
  return OTC_OK;
}

static otc_status gather(otc_engine *engine, otc_strided_input *input, otc_feed *feed) {
  bool on_gpu = input->given.on_gpu;
  otc_block **staging = &input->staging[on_gpu];
  OTC_TRY(otc_renew_block(on_gpu ? &engine->blocks : &engine->host_blocks, on_gpu ? engine->device : NULL,
                          otc_tensor_bytes(&feed->tensor), staging));
  *(on_gpu ? &feed->resident : &feed->tensor.data) = (*staging)->memory;
  return otc_copy_in(engine, &input->given, (*staging)->memory);
}

otc_status otc_gather_input(otc_bindings *bindings, otc_engine *engine, int input) {
  if (bindings->strided[input].is_strided)
    OTC_TRY(gather(engine, &bindings->strided[input], &bindings->feeds[input]), "input '%s'",
            bindings->model->inputs.at[input].port.name);
  return OTC_OK;
}

otc_status otc_gather_inputs(otc_bindings *bindings, otc_engine *engine, bool on_gpu) {
  for (int i = 0; i < bindings->model->inputs.count; i++)
    if (!bindings->strided[i].is_state && bindings->strided[i].given.on_gpu == on_gpu)
      OTC_TRY(otc_gather_input(bindings, engine, i));
  return OTC_OK;
}

bool otc_has_ungathered_inputs(const otc_bindings *bindings) {
  for (int i = 0; i < bindings->model->inputs.count; i++)
    if (bindings->strided[i].is_strided &&
        (bindings->strided[i].given.on_gpu || bindings->strided[i].is_state))
      return true;
  return false;
}

static otc_status make_room(const otc_port *port, int rank, const int64_t *shape, otc_tensor *tensor,
                            void **data) {
  if (!port->type.bits) return otc_fail("it declares no type that onnx-tc has, so it cannot be random");
  if (rank < 0 || rank > OTC_MAX_RANK)
    return otc_fail("the rank must be from 0 to %d, not %d", OTC_MAX_RANK, rank);
  otc_shape wanted = {rank};
  for (int axis = 0; axis < rank; axis++) wanted.dims[axis] = shape[axis];
  OTC_TRY(otc_shape_check(&wanted));
  *tensor = otc_tensor_dense(otc_dtype_from_dlpack(port->type), &wanted, NULL);
  OTC_TRY(otc_require_fit(port, tensor));
  return otc_host_alloc(otc_tensor_bytes(tensor), data);
}

otc_status otc_bind_random(otc_bindings *bindings, const char *name, int rank, const int64_t *shape,
                           uint64_t seed) {
  int input;
  OTC_TRY(otc_find_port(&bindings->model->inputs, "input", name, &input));
  otc_feed feed = {.bound = true};
  otc_random_input random = {.seed = seed};
  OTC_TRY(make_room(&bindings->model->inputs.at[input].port, rank, shape, &feed.tensor, &random.data),
          "input '%s'", name);
  otc_bind_feed(bindings, input, feed);
  bindings->random[input] = random;
  return OTC_OK;
}

otc_status otc_require_all_bound(const otc_bindings *bindings) {
  for (int i = 0; i < bindings->model->inputs.count; i++) {
    const otc_port *port = &bindings->model->inputs.at[i].port;
    if (!bindings->feeds[i].bound && !port->has_default)
      return otc_fail("input '%s' is not bound", port->name);
  }
  return OTC_OK;
}

otc_status otc_require_data(const otc_bindings *bindings) {
  for (int i = 0; i < bindings->model->inputs.count; i++)
    if (bindings->random[i].stands_in)
      return otc_fail("input '%s' is bound to a tensor that has no data",
                      bindings->model->inputs.at[i].port.name);
  return OTC_OK;
}

bool otc_lacks_random_values(const otc_bindings *bindings) {
  for (int i = 0; i < bindings->model->inputs.count; i++)
    if (bindings->random[i].data && !bindings->random[i].filled) return true;
  return false;
}

void otc_fill_random_inputs(otc_bindings *bindings, const otc_executed_steps *steps) {
  otc_arena scratch = {0};
  const int64_t *limits =
      otc_lacks_random_values(bindings) ? otc_input_limits(&scratch, bindings->model, steps) : NULL;
  for (int i = 0; i < bindings->model->inputs.count; i++) {
    otc_random_input *random = &bindings->random[i];
    if (!random->data) continue;
    bindings->feeds[i].tensor.data = random->data;
    otc_tensor declared = bindings->feeds[i].tensor;
    otc_dtype small_type = bindings->model->tensors.at[bindings->model->inputs.at[i].tensor].small_type;
    if (small_type) declared.dtype = small_type;
    if (limits && !random->filled) otc_fill_randomly(limits[i], random->seed, &declared);
    random->filled = true;
  }
  otc_arena_release(&scratch);
}

void otc_hide_random_inputs(otc_bindings *bindings) {
  for (int i = 0; i < bindings->model->inputs.count; i++)
    if (bindings->random[i].data) bindings->feeds[i].tensor.data = NULL;
}

void otc_renew_random_inputs(otc_bindings *bindings) {
  for (int i = 0; i < bindings->model->inputs.count; i++) bindings->random[i].filled = false;
}

static uint64_t *random_state(const otc_bindings *bindings) {
  return bindings->feeds[bindings->model->inputs.count].tensor.data;
}

void otc_seed_runs(otc_bindings *bindings, uint64_t seed) { random_state(bindings)[0] = seed; }

/* Streams are added to, so those of different runs lie far apart. */
void otc_count_run(otc_bindings *bindings) {
  random_state(bindings)[1] = otc_digest_int((otc_digest){0}, ++bindings->runs).low;
}
