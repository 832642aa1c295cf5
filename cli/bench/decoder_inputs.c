#include "decoder_inputs.h"

#include "../report.h"
#include "../tensor_files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_PROMPT = 32, MAX_RANK = 12 };

typedef enum { UNCHANGING, CACHE, TOKENS, MASK, POSITIONS, FIRST_POSITION, LENGTH } input_role;

typedef struct step_input {
  const otc_port *port;
  input_role role;
  int growing_axis; /* of a cache; or -1 */
  int64_t shape[MAX_RANK];
  DLManagedTensor *bound;
} step_input;

static const char *name_of(const otc_port *port, int axis) {
  return axis >= 0 && axis < port->rank && port->shape[axis] < 0 && port->dim_names ? port->dim_names[axis]
                                                                                    : NULL;
}

/* The axis that is named as a sequence, since a head's size may be dynamic too; or else the last dynamic one
 * but the batch. */
static int growing_axis_of(const otc_port *past) {
  for (int axis = past->rank - 1; axis > 0; axis--) {
    const char *name = name_of(past, axis);
    if (name && strstr(name, "seq")) return axis;
  }
  int axis = past->rank - 1;
  while (axis > 0 && past->shape[axis] >= 0) axis--;
  return axis > 0 ? axis : -1;
}

static input_role role_of(const otc_model *model, const otc_port *port, bool has_tokens) {
  for (size_t i = 0; otc_model_output(model, i); i++)
    if (otc_model_past_of(model, i) == port) return CACHE;
  if (port->rank == 3 && strstr(port->name, "position_ids"))
    return POSITIONS; /* for several rotary sections */
  if (port->rank < 1 || port->rank > 2 || port->has_default) return UNCHANGING;
  if (strstr(port->name, "mask")) return strstr(port->name, "encoder") ? UNCHANGING : MASK;
  if (port->type.code != kDLInt) return UNCHANGING;
  if (strstr(port->name, "position")) return POSITIONS;
  if (strstr(port->name, "write_ind")) return FIRST_POSITION;
  if (strstr(port->name, "seqlen")) return LENGTH;
  return has_tokens && !strstr(port->name, "token_type") ? UNCHANGING : TOKENS;
}

/* The user's value for a size, or else this one, which then joins the request. */
static int64_t settle(decoder_inputs *inputs, const otc_port *port, int axis, int64_t otherwise) {
  const char *name = name_of(port, axis), *value;
  string_list *dims = &inputs->request.dims;
  if (!name) return port->shape[axis] < 0 ? otherwise : port->shape[axis];
  for (size_t i = 0; i < dims->count; i++)
    if ((value = assigned_value(dims->items[i], name))) return strtoll(value, NULL, 10);
  dims->items = reallocate(dims->items, dims->count + 1, sizeof *dims->items);
  dims->items[dims->count++] = formatted("%s=%" PRId64, name, otherwise);
  return otherwise;
}

static bool settle_sizes(decoder_inputs *inputs, const otc_port *tokens) {
  inputs->prompt = settle(inputs, tokens, tokens->rank - 1, DEFAULT_PROMPT);
  inputs->batch = tokens->rank > 1 ? settle(inputs, tokens, 0, 1) : 1;
  if (tokens->shape[tokens->rank - 1] > 1)
    return fail("input '%s' always has %" PRId64 " tokens, so the model cannot take them one by one",
                tokens->name, inputs->prompt);
  for (step_input *input = inputs->inputs; input < inputs->inputs + inputs->count; input++) {
    if (input->role != CACHE) continue;
    if (input->port->rank < 0) return fail("input '%s' declares no shape", input->port->name);
    input->growing_axis = growing_axis_of(input->port);
    for (int axis = 0; axis < input->port->rank; axis++)
      input->shape[axis] = settle(inputs, input->port, axis, axis == input->growing_axis ? 0 : inputs->batch);
    if (input->growing_axis >= 0) inputs->past = input->shape[input->growing_axis];
  }
  for (step_input *input = inputs->inputs; input < inputs->inputs + inputs->count; input++)
    if (input->role == MASK)
      settle(inputs, input->port, input->port->rank - 1, inputs->past + inputs->prompt);
  return true;
}

bool find_decoder_inputs(const otc_model *model, const arguments *request, decoder_inputs *out) {
  *out = (decoder_inputs){model, .request = *request};
  out->request.carries = out->request.needs_only_shapes = true;
  out->request.session.fixed_sizes = false;
  out->request.dims.items = allocate(request->dims.count, sizeof *request->dims.items);
  for (size_t i = 0; i < request->dims.count; i++)
    out->request.dims.items[i] = formatted("%s", request->dims.items[i]);
  while (otc_model_input(model, out->count)) out->count++;
  out->inputs = allocate(out->count, sizeof *out->inputs);
  const otc_port *tokens = NULL;
  for (size_t i = 0; i < out->count; i++) {
    const otc_port *port = otc_model_input(model, i);
    out->inputs[i] = (step_input){port, role_of(model, port, tokens), -1};
    if (!tokens && out->inputs[i].role == TOKENS) tokens = port;
  }
  return tokens ? settle_sizes(out, tokens)
                : fail("the model has no input for tokens: integers of rank 1 or 2");
}

void release_decoder_inputs(decoder_inputs *inputs) {
  for (size_t i = 0; i < inputs->count; i++) free_tensor(inputs->inputs[i].bound);
  for (size_t i = 0; i < inputs->request.dims.count; i++) free((char *)inputs->request.dims.items[i]);
  free(inputs->request.dims.items);
  free(inputs->inputs);
}

static int64_t element_of(input_role role, int64_t column, int64_t past, int64_t count) {
  switch (role) {
  case MASK: return column < past + count;
  case POSITIONS: return past + column;
  case FIRST_POSITION: return past;
  case LENGTH: return past + count;
  default: return 0; /* which token it is takes no time */
  }
}

/* In the input's own type. */
static otc_status make_tensor(const step_input *input, int64_t past, int64_t count, DLManagedTensor **out) {
  const otc_port *port = input->port;
  int64_t columns = input->shape[port->rank - 1], size = 1;
  for (int axis = 0; axis < port->rank; axis++) size *= input->shape[axis];
  bool is_float = port->type.code == kDLFloat || port->type.code == kDLBfloat;
  union {
    int64_t integer;
    double real;
  } *elements = allocate((size_t)size, sizeof *elements);
  for (int64_t i = 0; i < size; i++) {
    elements[i].integer = element_of(input->role, i % columns, past, count);
    if (is_float) elements[i].real = (double)elements[i].integer;
  }
  DLTensor wide = {
      elements, {kDLCPU}, port->rank, {is_float ? kDLFloat : kDLInt, 64, 1}, (int64_t *)input->shape};
  DLDataType type = port->type.code == kDLBool ? (DLDataType){kDLUInt, 8, 1} : port->type;
  otc_status status = otc_tensor_convert(&wide, type, out);
  if (!status) (*out)->dl_tensor.dtype = port->type;
  free(elements);
  return status;
}

static bool bind_input(const decoder_inputs *inputs, step_input *input, otc_session *session, int64_t past,
                       int64_t count) {
  const otc_port *port = input->port;
  int last = port->rank - 1;
  input->shape[0] = input->shape[port->rank == 3] = inputs->batch;
  if (input->role < FIRST_POSITION) input->shape[last] = input->role == MASK ? past + count : count;
  for (int axis = 0; axis <= last; axis++)
    if (port->shape[axis] >= 0) input->shape[axis] = port->shape[axis];
  free_tensor(input->bound);
  input->bound = NULL;
  return check(make_tensor(input, past, count, &input->bound)) &&
         check(otc_session_bind(session, port->name, &input->bound->dl_tensor));
}

bool bind_step(decoder_inputs *inputs, otc_session *session, int64_t past, int64_t count, bool is_first) {
  for (step_input *input = inputs->inputs; input < inputs->inputs + inputs->count; input++) {
    const otc_port *port = input->port;
    if (input->role == CACHE && is_first &&
        !check(otc_session_bind_random(session, port->name, port->rank, input->shape,
                                       (uint64_t)(input - inputs->inputs))))
      return false;
    if (input->role > CACHE && !bind_input(inputs, input, session, past, count)) return false;
  }
  return true;
}
