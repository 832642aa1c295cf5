#include "graph/onnx/attribute.h"

#include "graph/onnx/tensor_proto.h"
#include <string.h>

#define TYPE(name) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##name

static otc_status set_ints(otc_arena *arena, otc_attr *attr, otc_attr_kind kind, const int64_t *ints,
                           size_t count) {
  attr->kind = kind;
  attr->count = (int)count;
  return otc_arena_large(arena, ints, count * sizeof *ints, (void **)&attr->ints);
}

static otc_status set_floats(otc_arena *arena, otc_attr *attr, otc_attr_kind kind, const float *floats,
                             size_t count) {
  attr->kind = kind;
  attr->count = (int)count;
  return otc_arena_large(arena, floats, count * sizeof *floats, (void **)&attr->floats);
}

/* Returns the obstacle, if there is one. */
static const char *set_strings(otc_arena *arena, otc_attr *attr, otc_attr_kind kind,
                               const ProtobufCBinaryData *stored, size_t count) {
  const char **strings = OTC_NEW(arena, const char *, count);
  for (size_t i = 0; i < count; i++) {
    strings[i] =
        otc_arena_printf(arena, "%.*s", (int)stored[i].len, stored[i].len ? (char *)stored[i].data : "");
    if (strlen(strings[i]) != stored[i].len) return "holds a NUL character, which is not supported";
  }
  attr->kind = kind;
  attr->count = (int)count;
  attr->strings = strings;
  return NULL;
}

static otc_status set_tensor(otc_model *model, otc_attr *attr, const Onnx__TensorProto *tensor,
                             const char **obstacle) {
  if (!tensor) return otc_fail("its type is TENSOR, but it holds none");
  *obstacle = otc_proto_tensor_obstacle(&model->arena, tensor->data_type, tensor->n_dims);
  if (*obstacle) return OTC_OK;
  attr->kind = OTC_ATTR_TENSOR;
  attr->count = 1;
  return otc_proto_read_tensor(model->storage, tensor, &attr->tensor);
}

static otc_status set_sparse(otc_model *model, otc_attr *attr, const Onnx__SparseTensorProto *sparse,
                             const char **obstacle) {
  if (!sparse || !sparse->values) return otc_fail("its type is SPARSE_TENSOR, but it holds none");
  *obstacle = otc_proto_tensor_obstacle(&model->arena, sparse->values->data_type, sparse->n_dims);
  if (*obstacle) return OTC_OK;
  attr->kind = OTC_ATTR_TENSOR;
  attr->count = 1;
  return otc_proto_read_sparse(model->storage, sparse, &attr->tensor);
}

static const char *type_obstacle(otc_arena *arena, int type) {
  const ProtobufCEnumValue *known =
      protobuf_c_enum_descriptor_get_value(&onnx__attribute_proto__attribute_type__descriptor, type);
  return otc_arena_printf(arena, "has type %s, which is not supported", known ? known->name : "UNKNOWN");
}

otc_status otc_proto_read_attribute(otc_model *model, const Onnx__AttributeProto *proto, otc_attr *out,
                                    const char **obstacle) {
  otc_arena *arena = &model->arena;
  *obstacle = NULL;
  if (proto->ref_attr_name && *proto->ref_attr_name)
    return otc_fail("it refers to the attribute '%s' of a function, outside any function",
                    proto->ref_attr_name);
  switch (proto->type) {
  case TYPE(INT): return set_ints(arena, out, OTC_ATTR_INT, &proto->i, 1);
  case TYPE(INTS): return set_ints(arena, out, OTC_ATTR_INTS, proto->ints, proto->n_ints);
  case TYPE(FLOAT): return set_floats(arena, out, OTC_ATTR_FLOAT, &proto->f, 1);
  case TYPE(FLOATS): return set_floats(arena, out, OTC_ATTR_FLOATS, proto->floats, proto->n_floats);
  case TYPE(STRING): *obstacle = set_strings(arena, out, OTC_ATTR_STRING, &proto->s, 1); break;
  case TYPE(STRINGS):
    *obstacle = set_strings(arena, out, OTC_ATTR_STRINGS, proto->strings, proto->n_strings);
    break;
  case TYPE(TENSOR): return set_tensor(model, out, proto->t, obstacle);
  case TYPE(SPARSE_TENSOR): return set_sparse(model, out, proto->sparse_tensor, obstacle);
  case TYPE(TYPE_PROTO): out->kind = OTC_ATTR_TYPE; break;
  default: *obstacle = type_obstacle(arena, proto->type);
  }
  return OTC_OK;
}
