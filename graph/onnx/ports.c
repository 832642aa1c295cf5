/* Reads a graph's inputs, outputs and initializers. */
#include "graph/onnx/importer.h"

#include "graph/onnx/tensor_proto.h"
#include <limits.h>

static void read_port_shape(const otc_scope *scope, const Onnx__TensorShapeProto *proto, otc_port *port) {
  int64_t *shape = OTC_NEW(&scope->im->model->arena, int64_t, proto->n_dim);
  const char **names = OTC_NEW(&scope->im->model->arena, const char *, proto->n_dim);
  for (size_t axis = 0; axis < proto->n_dim; axis++) {
    const Onnx__TensorShapeProto__Dimension *dim = proto->dim[axis];
    bool fixed = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
    shape[axis] = fixed && dim->dim_value >= 0 ? dim->dim_value : -1;
    if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM && *dim->dim_param)
      names[axis] = otc_keep_text(scope, "", dim->dim_param);
  }
  port->rank = (int)proto->n_dim;
  port->shape = shape;
  port->dim_names = names;
}

/* Returns the obstacle, if there is one. */
static const char *read_port_type(const otc_scope *scope, const Onnx__TypeProto *type, otc_port *port) {
  if (!type || type->value_case == ONNX__TYPE_PROTO__VALUE__NOT_SET) return NULL;
  bool is_collection = type->value_case == ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE ||
                       type->value_case == ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE;
  if (is_collection && scope->draft->outer) return NULL;
  if (type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
    return otc_arena_printf(
        &scope->im->scratch, "has a %s, but only tensors are supported",
        protobuf_c_message_descriptor_get_field(type->base.descriptor, type->value_case)->name);
  const Onnx__TypeProto__Tensor *tensor = type->tensor_type;
  size_t rank = tensor->shape ? tensor->shape->n_dim : 0;
  if (tensor->shape && rank <= OTC_MAX_RANK) read_port_shape(scope, tensor->shape, port);
  otc_dtype dtype = otc_dtype_from_onnx(tensor->elem_type);
  if (dtype) port->type = otc_dtype_to_dlpack(dtype);
  bool undeclared = !tensor->elem_type && rank <= OTC_MAX_RANK;
  return undeclared ? NULL : otc_proto_tensor_obstacle(&scope->im->scratch, tensor->elem_type, rank);
}

static otc_model_port read_port(const otc_scope *scope, const Onnx__ValueInfoProto *proto,
                                otc_definition *value) {
  otc_port port = {.name = scope->im->model->tensors.at[value->tensor].name, .rank = -1};
  const char *obstacle = read_port_type(scope, proto->type, &port);
  if (!value->obstacle) value->obstacle = obstacle;
  return (otc_model_port){port, otc_refer_to(scope, value)};
}

static otc_status read_input(otc_scope *scope, const Onnx__ValueInfoProto *proto) {
  otc_body *body = scope->draft->body;
  otc_definition *value;
  OTC_TRY(otc_define(scope, proto->name, "an input", &value));
  value->port = body->inputs.count;
  OTC_PUSH(&scope->im->model->arena, body->inputs, read_port(scope, proto, value));
  otc_dtype type = otc_dtype_from_dlpack(body->inputs.at[value->port].port.type);
  if (otc_is_small(type)) scope->im->model->tensors.at[value->tensor].small_type = type;
  return OTC_OK;
}

/* An initializer that is also an input is that input's default. Of several with one name, the last counts. */
static otc_status define_initializer(otc_scope *scope, const char *name, otc_definition **out) {
  *out = otc_look_up_here(scope, name);
  otc_port *port = *out && (*out)->port >= 0 ? &scope->draft->body->inputs.at[(*out)->port].port : NULL;
  if (!port) return otc_define_constant(scope, name, "an initializer", out);
  port->has_default = true;
  (*out)->origin = "an initializer";
  return OTC_OK;
}

static otc_tensor *add_initializer(const otc_scope *scope, const otc_definition *value) {
  otc_model *model = scope->im->model;
  otc_tensor *tensor = OTC_NEW(&model->arena, otc_tensor, 1);
  model->tensors.at[value->tensor].initializer = tensor;
  return tensor;
}

/* A default must be read like what is bound in its place. */
static otc_status note_small_type(const otc_scope *scope, const otc_definition *value) {
  otc_model_tensor *tensor = &scope->im->model->tensors.at[value->tensor];
  if (!tensor->initializer) return OTC_OK;
  otc_dtype type = tensor->initializer->dtype, small = otc_is_small(type) ? type : OTC_NO_DTYPE;
  if (value->port >= 0 && tensor->small_type != small)
    return otc_fail("initializer '%s' has type %s, but the input of that name does not", tensor->name,
                    otc_dtypes[type].name);
  tensor->small_type = small;
  return OTC_OK;
}

static otc_status read_initializer(otc_scope *scope, const Onnx__TensorProto *proto) {
  otc_definition *value;
  OTC_TRY(define_initializer(scope, proto->name, &value));
  const char *obstacle = otc_proto_tensor_obstacle(&scope->im->scratch, proto->data_type, proto->n_dims);
  if (obstacle)
    value->obstacle = obstacle;
  else
    OTC_TRY(otc_proto_read_tensor(scope->im->model->storage, proto, add_initializer(scope, value)),
            "initializer '%s'", proto->name);
  return note_small_type(scope, value);
}

static otc_status read_sparse_initializer(otc_scope *scope, const Onnx__SparseTensorProto *proto) {
  otc_definition *value;
  OTC_TRY(define_initializer(scope, proto->values ? proto->values->name : NULL, &value));
  const char *obstacle =
      otc_proto_tensor_obstacle(&scope->im->scratch, proto->values->data_type, proto->n_dims);
  if (obstacle)
    value->obstacle = obstacle;
  else
    OTC_TRY(otc_proto_read_sparse(scope->im->model->storage, proto, add_initializer(scope, value)),
            "initializer '%s'", proto->values->name);
  return note_small_type(scope, value);
}

otc_status otc_read_inputs(otc_scope *scope, const Onnx__GraphProto *graph) {
  OTC_LIST(const char *) repeated = {0};
  for (size_t i = 0; i < graph->n_input; i++) {
    if (otc_look_up_here(scope, graph->input[i]->name))
      OTC_PUSH(&scope->im->scratch, repeated, graph->input[i]->name);
    else
      OTC_TRY(read_input(scope, graph->input[i]));
  }
  for (size_t i = 0; i < graph->n_initializer; i++) OTC_TRY(read_initializer(scope, graph->initializer[i]));
  for (size_t i = 0; i < graph->n_sparse_initializer; i++)
    OTC_TRY(read_sparse_initializer(scope, graph->sparse_initializer[i]));
  /* An exporter that lists every initializer as an input repeats the inputs along with them. */
  for (int i = 0; i < repeated.count; i++)
    if (!scope->draft->body->inputs.at[otc_look_up_here(scope, repeated.at[i])->port].port.has_default)
      return otc_fail("'%s' is defined twice: as an input and as an input", repeated.at[i]);
  return OTC_OK;
}

otc_status otc_read_outputs(otc_scope *scope, const Onnx__GraphProto *graph) {
  otc_model *model = scope->im->model;
  if (!graph->n_output) return otc_fail("the graph has no outputs");
  for (size_t i = 0; i < graph->n_output; i++) {
    const char *name = otc_or_empty(graph->output[i]->name);
    otc_definition *value = otc_look_up(scope, name);
    if (!value || value->tensor < 0)
      return otc_fail("output '%s' is not defined by any node, input or initializer", name);
    OTC_PUSH(&model->arena, scope->draft->body->outputs, read_port(scope, graph->output[i], value));
    if (value->owner == scope->draft) model->tensors.at[value->tensor].last_use = INT_MAX;
  }
  return OTC_OK;
}

/* An input or output that we cannot hold is listed by itself if no node is there to be listed for it. */
static void list_unsupported(const otc_scope *scope, const char *kind, const otc_model_ports *ports) {
  otc_model *model = scope->im->model;
  for (int i = 0; i < ports->count; i++) {
    const char *name = ports->at[i].port.name;
    const otc_definition *value = otc_look_up(scope, name);
    if (value->obstacle && !value->touched_by_node)
      OTC_PUSH(&model->arena, model->unsupported,
               {name, kind, otc_arena_printf(&model->arena, "'%s' %s", name, value->obstacle)});
  }
}

void otc_list_unsupported_ports(const otc_scope *scope) {
  list_unsupported(scope, "graph input", &scope->im->model->inputs);
  list_unsupported(scope, "graph output", &scope->im->model->outputs);
}
