#include "graph/comprehension/model.h"

#include "graph/comprehension/operator.h"
#include "graph/comprehension/translator.h"
#include "onnx.pb-c.h"
#include "tc/phrase.h"
#include "tc/text.h"
#include <string.h>

enum { IR_VERSION = 8, MAX_DIM_NAME_PARTS = 256 };

#define COPY(tc, type, ...) ((type *)otc_arena_copy(&(tc)->arena, (type[]){__VA_ARGS__}, sizeof(type)))

/* As text. That of `A.0 + A.0` is twice as long as A's dimension, and so on with each input. */
static bool is_short(const otc_tc_expr *e, int *parts) {
  bool fits = ++*parts <= MAX_DIM_NAME_PARTS;
  for (int i = 0; fits && i < e->arg_count; i++) fits = is_short(e->args[i], parts);
  return fits;
}

static Onnx__TensorShapeProto__Dimension *dimension(otc_tc *tc, const otc_tc_tensor *tensor, int axis) {
  Onnx__TensorShapeProto__Dimension dim = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__INIT;
  const otc_tc_expr *size = tensor->dims[axis];
  bool is_name = size->kind == OTC_TC_SIZE && !tc->sizes.at[size->id].argument;
  if ((is_name || size->kind == OTC_TC_LITERAL) && otc_tc_constant(tc, size, &dim.dim_value)) {
    dim.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
  } else if (is_name || (tensor->role == OTC_TC_INPUT && is_short(size, &(int){0}))) {
    dim.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
    dim.dim_param = (char *)otc_tc_phrase(&(otc_tc_phrases){tc, &tc->arena}, size, OTC_INDEX);
  }
  return COPY(tc, Onnx__TensorShapeProto__Dimension, dim);
}

static Onnx__ValueInfoProto *port(otc_tc *tc, const otc_tc_tensor *tensor) {
  Onnx__TensorShapeProto *shape = COPY(tc, Onnx__TensorShapeProto, ONNX__TENSOR_SHAPE_PROTO__INIT);
  shape->n_dim = (size_t)tensor->rank;
  shape->dim = OTC_NEW(&tc->arena, Onnx__TensorShapeProto__Dimension *, tensor->rank);
  for (int axis = 0; axis < tensor->rank; axis++) shape->dim[axis] = dimension(tc, tensor, axis);
  Onnx__TypeProto *type = COPY(tc, Onnx__TypeProto, ONNX__TYPE_PROTO__INIT);
  type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
  type->tensor_type = COPY(tc, Onnx__TypeProto__Tensor, ONNX__TYPE_PROTO__TENSOR__INIT);
  type->tensor_type->has_elem_type = true;
  type->tensor_type->elem_type = otc_dtypes[otc_stored_type(tensor->dtype)].onnx;
  type->tensor_type->shape = shape;
  Onnx__ValueInfoProto *info = COPY(tc, Onnx__ValueInfoProto, ONNX__VALUE_INFO_PROTO__INIT);
  info->name = (char *)tensor->name;
  info->type = type;
  return info;
}

static size_t list_ports(otc_tc *tc, otc_tc_role role, Onnx__ValueInfoProto ***ports, char ***names) {
  size_t count = 0;
  *ports = OTC_NEW(&tc->arena, Onnx__ValueInfoProto *, tc->tensors.count);
  *names = OTC_NEW(&tc->arena, char *, tc->tensors.count);
  for (const otc_tc_tensor *tensor = tc->tensors.at; tensor != OTC_END(tc->tensors); tensor++) {
    if (tensor->role != role) continue;
    (*names)[count] = (char *)tensor->name;
    (*ports)[count++] = port(tc, tensor);
  }
  return count;
}

static Onnx__AttributeProto *attribute(otc_tc *tc, char *name, const char *text) {
  Onnx__AttributeProto *attr = COPY(tc, Onnx__AttributeProto, ONNX__ATTRIBUTE_PROTO__INIT);
  attr->name = name;
  attr->has_type = attr->has_s = true;
  attr->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
  attr->s = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
  return attr;
}

/* The node holds the whole text, so that its errors have the file's line numbers. */
static otc_status serialise(otc_storage *storage, otc_tc *tc, const char *text, otc_file_span *out) {
  Onnx__NodeProto node = ONNX__NODE_PROTO__INIT;
  Onnx__GraphProto graph = ONNX__GRAPH_PROTO__INIT;
  Onnx__OperatorSetIdProto opset = ONNX__OPERATOR_SET_ID_PROTO__INIT;
  Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
  graph.name = node.name = (char *)tc->name;
  opset.domain = node.domain = OTC_OWN_DOMAIN;
  node.op_type = (char *)otc_comprehension_op.name;
  node.n_attribute = 2;
  node.attribute = (Onnx__AttributeProto *[]){attribute(tc, "source", text), attribute(tc, "name", tc->name)};
  graph.n_input = node.n_input = list_ports(tc, OTC_TC_INPUT, &graph.input, &node.input);
  graph.n_output = node.n_output = list_ports(tc, OTC_TC_OUTPUT, &graph.output, &node.output);
  if (!graph.n_output) return otc_fail("'%s' has no outputs", tc->name);
  graph.n_node = model.n_opset_import = 1;
  graph.node = (Onnx__NodeProto *[]){&node};
  opset.has_version = model.has_ir_version = true;
  opset.version = otc_comprehension_op.since;
  model.ir_version = IR_VERSION;
  model.opset_import = (Onnx__OperatorSetIdProto *[]){&opset};
  model.graph = &graph;
  void *bytes;
  OTC_TRY(otc_storage_alloc(storage, onnx__model_proto__get_packed_size(&model), &bytes));
  *out = (otc_file_span){bytes, onnx__model_proto__pack(&model, bytes)};
  return OTC_OK;
}

otc_status otc_model_of_comprehension(otc_storage *storage, otc_file_span text, const char *definition,
                                      otc_tc_reading reading, otc_file_span *out) {
  if (text.size > OTC_TC_MAX_TEXT_BYTES) text.size = OTC_TC_MAX_TEXT_BYTES + 1; /* enough to be refused */
  if (memchr(text.data, 0, text.size))
    return otc_fail("it holds a NUL byte, so it is binary or UTF-16; a comprehension must be UTF-8 text");
  const char *source = otc_arena_printf(&storage->arena, "%.*s", (int)text.size, (const char *)text.data);
  otc_tc tc;
  otc_status status = otc_tc_parse_named(source, definition, reading, &tc);
  if (!status) status = serialise(storage, &tc, source, out);
  otc_tc_release(&tc);
  return status;
}
