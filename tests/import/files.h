/* ONNX messages as C literals, and the files that the tests make of them. */
#pragma once
#include "graph/onnx/model.h"
#include "onnx.pb-c.h"
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define MESSAGE(Type, name, ...)                                                                             \
  (&(Onnx__##Type){PROTOBUF_C_MESSAGE_INIT(&onnx__##name##__descriptor), __VA_ARGS__})
#define REPEATED(field, type, ...)                                                                           \
  .n_##field = sizeof((type[]){__VA_ARGS__}) / sizeof(type), .field = (type[]) { __VA_ARGS__ }
#define OPTIONAL(field, value) .has_##field = true, .field = (value)

enum { FLOAT = 1, INT8 = 3, INT64 = 7, STRING = 8, COMPLEX64 = 14 }; /* TensorProto.DataType */

#define TENSOR(label, type, ...)                                                                             \
  MESSAGE(TensorProto, tensor_proto, .name = (label), OPTIONAL(data_type, type), __VA_ARGS__)
#define DIMS(...) REPEATED(dims, int64_t, __VA_ARGS__)
#define RAW(text) .has_raw_data = true, .raw_data = {sizeof(text) - 1, (uint8_t *)(text)}
#define SCALAR(label) TENSOR(label, FLOAT, REPEATED(float_data, float, 1))

#define VALUE(label, ...) MESSAGE(ValueInfoProto, value_info_proto, .name = (label), __VA_ARGS__)
#define TYPED(element, ...)                                                                                  \
  .type = MESSAGE(TypeProto, type_proto, .value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE,                  \
                  .tensor_type = MESSAGE(TypeProto__Tensor, type_proto__tensor,                              \
                                         OPTIONAL(elem_type, element), __VA_ARGS__))

#define ATTRIBUTE(label, kind, ...)                                                                          \
  MESSAGE(AttributeProto, attribute_proto, .name = (label),                                                  \
          OPTIONAL(type, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##kind), __VA_ARGS__)
#define ATTRIBUTES(...) REPEATED(attribute, Onnx__AttributeProto *, __VA_ARGS__)
#define NODE(result, op, ...)                                                                                \
  MESSAGE(NodeProto, node_proto, .op_type = (op), REPEATED(output, char *, result), __VA_ARGS__)
#define FROM(...) REPEATED(input, char *, __VA_ARGS__)

#define NODES(...) REPEATED(node, Onnx__NodeProto *, __VA_ARGS__)
#define INITIALIZERS(...) REPEATED(initializer, Onnx__TensorProto *, __VA_ARGS__)
#define INPUTS(...) REPEATED(input, Onnx__ValueInfoProto *, __VA_ARGS__)
#define OUTPUTS(...) REPEATED(output, Onnx__ValueInfoProto *, __VA_ARGS__)
#define BARE_GRAPH(...) MESSAGE(GraphProto, graph_proto, __VA_ARGS__)
#define GRAPH(...) BARE_GRAPH(INPUTS(VALUE("x")), OUTPUTS(VALUE("y")), __VA_ARGS__)

#define OPSET(name, number)                                                                                  \
  MESSAGE(OperatorSetIdProto, operator_set_id_proto, .domain = (name), OPTIONAL(version, number))
#define OPSETS(...) REPEATED(opset_import, Onnx__OperatorSetIdProto *, __VA_ARGS__)
#define BARE_MODEL(body, ...)                                                                                \
  MESSAGE(ModelProto, model_proto, OPTIONAL(ir_version, 10), .graph = (body), __VA_ARGS__)
#define MODEL(body) BARE_MODEL(body, OPSETS(OPSET("", 20)))

/* A group's fixtures: its tests run in a fresh working folder. */
int enter_scratch_folder(void **state);
int remove_scratch_folder(void **state);

void write_bytes(const char *path, const void *data, size_t size);
/* Returns the file's size. */
size_t write_message(const char *path, const void *message);

/* Both free the status. */
void expect_success(otc_status status);
void expect_failure(otc_status status, const char *part_of_message);

/* Both go through the file "model.onnx". */
otc_model *expect_loaded(const Onnx__ModelProto *proto);
void expect_refused(const Onnx__ModelProto *proto, const char *part_of_message);
/* The message must start with the path. */
void expect_file_refused(const char *path, const char *part_of_message);
