#include "inputs.h"

#include "archives.h"
#include "destinations.h"
#include "file_binding.h"
#include "missing_inputs.h"
#include "report.h"
#include "sizes.h"
#include "weights.h"
#include <stdlib.h>
#include <string.h>

static bound_inputs list_inputs(const otc_model *model, otc_session *session) {
  bound_inputs inputs = {.session = session};
  while (otc_model_input(model, inputs.count)) inputs.count++;
  inputs.items = allocate(inputs.count, sizeof *inputs.items);
  for (size_t i = 0; i < inputs.count; i++) inputs.items[i].port = otc_model_input(model, i);
  return inputs;
}

static void release_inputs(bound_inputs *inputs) {
  for (size_t i = 0; i < inputs->count; i++) {
    model_input *input = &inputs->items[i];
    if (input->is_given && !input->is_carried)
      otc_status_free(otc_session_bind(inputs->session, input->port->name, NULL));
    free_tensor(input->owned);
    free(input->random_shape);
  }
  free(inputs->items);
  free_tensor_files(&inputs->folder);
}

static model_input *no_such_input(const bound_inputs *inputs, const char *name, size_t length) {
  char *known = formatted("%s", inputs->count ? "" : "none");
  for (size_t i = 0; i < inputs->count; i++) append(&known, ", ", inputs->items[i].port->name);
  fail("the model has no input '%.*s'; its inputs are: %s", (int)length, name, known);
  free(known);
  return NULL;
}

/* The input that NAME=VALUE is about. Either side may hold '=', so the longest name that fits wins. */
static model_input *input_assigned(const bound_inputs *inputs, const char *assignment, const char **value) {
  model_input *best = NULL;
  *value = assignment;
  for (size_t i = 0; i < inputs->count; i++) {
    const char *rest = assigned_value(assignment, inputs->items[i].port->name);
    if (!rest || rest <= *value) continue;
    best = &inputs->items[i];
    *value = rest;
  }
  if (!best) return no_such_input(inputs, assignment, strcspn(assignment, "="));
  if (!best->owned && !best->random_shape) return best;
  fail("input '%s' is given twice", best->port->name);
  return NULL;
}

static void give(model_input *input, const DLManagedTensor *tensor) {
  input->given = tensor->dl_tensor;
  input->is_given = true;
}

static bool take_folder(bound_inputs *inputs, const otc_model *model, const char *folder) {
  if (!(is_archive(folder) ? read_archive(folder, &inputs->folder)
                           : read_tensor_files(folder, "input", &inputs->folder)))
    return false;
  const tensor_file **by_input = bind_files(&inputs->folder, model, otc_model_input, "input");
  if (!by_input) return false;
  for (size_t i = 0; i < inputs->count; i++)
    if (by_input[i]) give(&inputs->items[i], by_input[i]->tensor);
  free(by_input);
  return true;
}

static bool take_file(model_input *input, const char *path) {
  const char *stored_name;
  if (is_archive(path)) return fail("%s holds several arrays by name; give it with --inputs", path);
  if (!check(otc_tensor_read(path, &input->owned, &stored_name))) return false;
  give(input, input->owned);
  return true;
}

static bool take_scalar(model_input *input, const char *text) {
  const otc_port *port = input->port;
  if (!check(otc_tensor_parse(port->type, text, &input->owned))) return false;
  give(input, input->owned);
  /* Exporters often declare a scalar as [1]. */
  bool one_element = port->rank > 0;
  for (int axis = 0; axis < port->rank; axis++) one_element &= port->shape[axis] == 1;
  if (one_element) {
    input->given.ndim = port->rank;
    input->given.shape = (int64_t *)port->shape;
    input->given.strides = NULL;
  }
  return true;
}

static bool take_shape(model_input *input, const char *text) {
  if (input->is_given) return fail("it comes from --inputs, so --shape cannot change it");
  input->random_rank = parse_shape(text, NULL);
  if (input->random_rank < 0) return fail("'%s' is not a shape such as 1x128", text);
  input->random_shape = allocate(input->random_rank, sizeof *input->random_shape);
  parse_shape(text, input->random_shape);
  return true;
}

static bool take_each(bound_inputs *inputs, const string_list *assignments,
                      bool (*take)(model_input *, const char *)) {
  for (size_t i = 0; i < assignments->count; i++) {
    const char *value;
    model_input *input = input_assigned(inputs, assignments->items[i], &value);
    if (!input) return false;
    if (!take(input, value)) return fail_within("input '%s'", input->port->name);
  }
  return true;
}

/* 0 for bool, which is neither. */
static int kind_of(DLDataType type) {
  bool is_small_float = type.code >= kDLFloat8_e3m4 && type.code <= kDLFloat4_e2m1fn;
  if (type.code == kDLFloat || type.code == kDLBfloat || is_small_float) return 'f';
  return type.code == kDLInt || type.code == kDLUInt ? 'i' : 0;
}

/* NumPy makes float64 and int64 unasked, and other tools int32. */
static bool convert_given(bound_inputs *inputs) {
  for (model_input *input = inputs->items; input < inputs->items + inputs->count; input++) {
    DLDataType from = input->given.dtype, to = input->port->type;
    if (!input->is_given || !to.bits || (from.code == to.code && from.bits == to.bits) ||
        kind_of(from) != kind_of(to))
      continue;
    DLManagedTensor *converted;
    if (!check(otc_tensor_convert(&input->given, to, &converted)))
      return fail_within("input '%s'", input->port->name);
    notice("input '%s' is given as %s, so it is converted to %s", input->port->name, otc_type_name(from),
           otc_type_name(to));
    free_tensor(input->owned);
    input->owned = converted;
    give(input, converted);
  }
  return true;
}

static bool bind_given(const bound_inputs *inputs) {
  for (size_t i = 0; i < inputs->count; i++) {
    const model_input *input = &inputs->items[i];
    if (input->is_given && !check(otc_session_bind(inputs->session, input->port->name, &input->given)))
      return false;
  }
  return true;
}

static bool bind_requested(bound_inputs *inputs, const otc_model *model, const arguments *request) {
  if (request->input_folders.count) {
    const char *folder = request->input_folders.items[0];
    if (!take_folder(inputs, model, folder)) return false;
    if (inputs->folder.count == 0) return fail("%s holds no input_*.pb or input_*.npy", folder);
  }
  return take_each(inputs, &request->files, take_file) && take_each(inputs, &request->scalars, take_scalar) &&
         take_each(inputs, &request->shapes, take_shape) && convert_given(inputs) && bind_given(inputs) &&
         bind_missing(inputs, model, request);
}

static bool bind_data_set(bound_inputs *inputs, const otc_model *model, const char *folder) {
  if (!take_folder(inputs, model, folder)) return false;
  for (size_t i = 0; i < inputs->count; i++)
    if (is_missing(&inputs->items[i]) && !inputs->items[i].is_carried)
      return fail("there is no file for input '%s'", inputs->items[i].port->name);
  return bind_given(inputs);
}

bool load_requested_model(const arguments *request, otc_model **out) {
  const char *path = request->paths.items[0];
  if (!check(request->definition ? otc_model_load_definition(path, request->definition, out)
                                 : otc_model_load(path, out)))
    return false;
  if (otc_model_unsupported(*out, 0)) report_key("unsupported", json_unsupported(*out));
  return quantise_as_requested(request, out);
}

bool carry_presents(const otc_model *model, otc_session *session) {
  const otc_port *output;
  bool has_any = false;
  for (size_t i = 0; (output = otc_model_output(model, i)); i++) {
    const otc_port *past = otc_model_past_of(model, i);
    if (past && !check(otc_session_carry(session, output->name, past->name))) return false;
    has_any |= past != NULL;
  }
  return has_any || fail("the model has no cache: no output is named after an input, as 'present.0.key' is "
                         "after 'past_key_values.0.key'");
}

static void describe_inputs(const bound_inputs *inputs, json_t *list) {
  for (const model_input *input = inputs->items; input < inputs->items + inputs->count; input++) {
    const DLTensor *given = &input->given;
    const otc_port *port = input->port;
    if (input->is_given)
      json_array_append_new(list, json_tensor(port->name, given->dtype, given->ndim, given->shape, NULL));
    else if (input->random_shape)
      json_array_append_new(
          list, json_tensor(port->name, port->type, input->random_rank, input->random_shape, NULL));
  }
}

static bool bind_and_act(const otc_model *model, otc_session *session, const arguments *request,
                         json_t *described, session_action *action, void *context) {
  bound_inputs inputs = list_inputs(model, session);
  bool ok = (!request->carries || carry_presents(model, session)) && bind_requested(&inputs, model, request);
  if (ok && described) describe_inputs(&inputs, described);
  ok = ok && action(model, session, request, context);
  release_inputs(&inputs);
  return ok;
}

bool with_inputs_bound(const otc_model *model, otc_session *session, const arguments *request,
                       session_action *action, void *context) {
  return bind_and_act(model, session, request, NULL, action, context);
}

bool with_described_inputs(const otc_model *model, const arguments *request, json_t *described,
                           session_action *action, void *context) {
  otc_session *session;
  if (!check(otc_session_create(model, &request->session, &session))) return false;
  bool ok = check_destinations(model, session, request) &&
            bind_and_act(model, session, request, described, action, context);
  otc_session_free(session);
  return ok;
}

bool with_requested_inputs(const otc_model *model, const arguments *request, session_action *action,
                           void *context) {
  return with_described_inputs(model, request, NULL, action, context);
}

bool with_data_set(const otc_model *model, otc_session *session, const char *folder, bool carries,
                   bool (*action)(void *), void *context) {
  bound_inputs inputs = list_inputs(model, session);
  for (size_t output = 0; carries && otc_model_output(model, output); output++)
    for (size_t i = 0; i < inputs.count; i++)
      inputs.items[i].is_carried |= inputs.items[i].port == otc_model_past_of(model, output);
  bool ok = bind_data_set(&inputs, model, folder) && action(context);
  release_inputs(&inputs);
  return ok;
}
