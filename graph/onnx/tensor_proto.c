#include "graph/onnx/tensor_proto.h"

#include "base/small_types.h"
#include "graph/onnx/model.h"
#include "graph/onnx/wire.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX's little-endian data is used in place");

const char *otc_proto_tensor_obstacle(otc_arena *arena, int data_type, size_t rank) {
  if (rank > OTC_MAX_RANK)
    return otc_arena_printf(arena, "has rank %zu, but at most %d is supported", rank, OTC_MAX_RANK);
  if (otc_dtype_from_onnx(data_type)) return NULL;
  const ProtobufCEnumValue *known =
      protobuf_c_enum_descriptor_get_value(&onnx__tensor_proto__data_type__descriptor, data_type);
  if (known) return otc_arena_printf(arena, "has type %s, which is not supported", known->name);
  return otc_arena_printf(arena, "has the unknown type %d", data_type);
}

static size_t stored_size(const otc_tensor *tensor) {
  otc_tensor stored = otc_as_stored_bytes(tensor);
  return otc_tensor_bytes(&stored);
}

static otc_status check_amount(const otc_tensor *tensor, size_t expected, size_t given, const char *unit) {
  if (given == expected) return OTC_OK;
  return otc_fail("%s%s needs %zu %s, but %zu are stored", otc_dtypes[tensor->dtype].name,
                  otc_shape_text(&tensor->shape).text, expected, unit, given);
}

static const char *external_entry(const Onnx__TensorProto *proto, const char *key) {
  const char *value = NULL;
  for (size_t i = 0; i < proto->n_external_data; i++)
    if (proto->external_data[i]->key && strcmp(proto->external_data[i]->key, key) == 0)
      value = proto->external_data[i]->value;
  return value;
}

/* Leaves `*value` alone if there is no such entry. */
static otc_status read_external_number(const Onnx__TensorProto *proto, const char *key, size_t *value) {
  const char *text = external_entry(proto, key);
  if (!text) return OTC_OK;
  errno = 0;
  *value = strtoull(text, NULL, 10);
  if (errno || !*text || text[strspn(text, "0123456789")])
    return otc_fail("expected a number of bytes as its %s, got '%s'", key, text);
  return OTC_OK;
}

static otc_status read_external(otc_storage *storage, const Onnx__TensorProto *proto, const char *location,
                                otc_tensor *tensor) {
  size_t offset = 0, length = stored_size(tensor);
  OTC_TRY(read_external_number(proto, "offset", &offset));
  OTC_TRY(read_external_number(proto, "length", &length));
  OTC_TRY(check_amount(tensor, stored_size(tensor), length, "bytes"));
  otc_file_span file;
  OTC_TRY(otc_storage_map_external(storage, location, &file));
  if (offset > file.size || length > file.size - offset)
    return otc_fail("expected %zu bytes at offset %zu, but the file has only %zu", length, offset, file.size);
  if (otc_storage_defers(storage, file.data) &&
      (length != file.size || length <= OTC_MAX_HASHED_BYTES ||
       !(otc_is_float(tensor->dtype) || otc_is_byte(otc_graph_type(tensor->dtype)))))
    return otc_fail("the bundle is damaged: it cannot derive this tensor from its weights");
  tensor->data = (void *)(file.data + offset);
  return OTC_OK;
}

static otc_status read_in_place(const Onnx__TensorProto *proto, otc_tensor *tensor) {
  otc_stored_elements elements;
  memcpy(&elements, proto->raw_data.data, sizeof elements);
  if (elements.data_type && elements.data_type != proto->data_type)
    return otc_fail("the type is %s, but the values are stored as %s", otc_dtypes[tensor->dtype].name,
                    otc_dtypes[otc_dtype_from_onnx(elements.data_type)].name);
  tensor->data = (void *)elements.bytes.data;
  return check_amount(tensor, stored_size(tensor), elements.bytes.size, "bytes");
}

typedef struct {
  const void *values;
  size_t count, size;
} typed_field;

static typed_field field_for(const Onnx__TensorProto *proto, otc_dtype dtype) {
#define FIELD(name) ((typed_field){proto->name, proto->n_##name, sizeof *proto->name})
  switch (dtype) {
  case OTC_F32: return FIELD(float_data);
  case OTC_F64: return FIELD(double_data);
  case OTC_I64: return FIELD(int64_data);
  case OTC_U32:
  case OTC_U64: return FIELD(uint64_data);
  default: return FIELD(int32_data); /* 16-bit floats as their bits, and small types by the byte */
  }
}

/* Whether the bytes that narrowing drops from a value only extend it. Writers extend with either sign. */
static bool fits(const uint8_t *value, size_t wide, size_t narrow) {
  uint8_t extension = value[narrow - 1] & value[wide - 1] & 0x80 ? 0xff : 0;
  for (size_t i = narrow; i < wide; i++)
    if (value[i] != extension) return false;
  return true;
}

static otc_status read_typed(otc_storage *storage, const Onnx__TensorProto *proto, otc_tensor *tensor) {
  typed_field field = field_for(proto, tensor->dtype);
  size_t size = (size_t)otc_dtypes[tensor->dtype].size;
  OTC_TRY(check_amount(tensor, stored_size(tensor) / size, field.count, "values"));
  OTC_TRY(otc_storage_alloc(storage, stored_size(tensor), &tensor->data));
  for (size_t i = 0; i < field.count; i++) {
    const uint8_t *value = (const uint8_t *)field.values + i * field.size;
    if (!fits(value, field.size, size))
      return otc_fail("value %zu does not fit in %s", i, otc_dtypes[tensor->dtype].name);
    memcpy((char *)tensor->data + i * size, value, size);
  }
  return OTC_OK;
}

/* Any byte but 0 means true in a file, while kernels rely on 1. */
static otc_status normalise_bools(otc_storage *storage, otc_tensor *tensor) {
  const uint8_t *stored = tensor->data;
  size_t count = otc_tensor_bytes(tensor);
  otc_digest key = otc_digest_int(otc_digest_of_pointer(stored), (int64_t)count);
  if (otc_table_get(&storage->plain_bools, key)) return OTC_OK;
  uint8_t bits = 0;
  for (size_t i = 0; i < count; i++) bits |= stored[i];
  if (bits <= 1) {
    otc_table_put(&storage->plain_bools, &storage->arena, key, stored);
    return OTC_OK;
  }
  OTC_TRY(otc_storage_alloc(storage, count, &tensor->data));
  for (size_t i = 0; i < count; i++) ((uint8_t *)tensor->data)[i] = stored[i] != 0;
  return OTC_OK;
}

otc_status otc_proto_read_tensor(otc_storage *storage, const Onnx__TensorProto *proto, otc_tensor *out) {
  const char *obstacle = otc_proto_tensor_obstacle(&storage->arena, proto->data_type, proto->n_dims);
  if (obstacle) return otc_fail("the tensor %s", obstacle);
  if (proto->segment) return otc_fail("tensors stored in segments are not supported");
  otc_shape shape = {.rank = (int)proto->n_dims};
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = proto->dims[axis];
  OTC_TRY(otc_shape_check(&shape));
  *out = otc_tensor_dense(otc_dtype_from_onnx(proto->data_type), &shape, NULL);
  if (proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
    const char *location = external_entry(proto, "location");
    if (!location || !*location) return otc_fail("the data is external, but has no location");
    OTC_TRY(read_external(storage, proto, location, out), "external data '%s'", location);
  } else {
    OTC_TRY(proto->has_raw_data ? read_in_place(proto, out) : read_typed(storage, proto, out));
  }
  return out->dtype == OTC_BOOL ? normalise_bools(storage, out) : OTC_OK;
}

static otc_status unpack(otc_storage *storage, otc_tensor *tensor) {
  otc_tensor stored = *tensor;
  OTC_TRY(otc_storage_alloc(storage, otc_tensor_bytes(tensor), &tensor->data));
  otc_unpack_small(&stored, tensor->data);
  return OTC_OK;
}

otc_status otc_proto_read_file(otc_storage *storage, otc_file_span file, otc_tensor *out, const char **name) {
  ProtobufCMessage *message;
  OTC_TRY(otc_wire_unpack(&onnx__tensor_proto__descriptor, "a .npy or TensorProto file", file, &message));
  const Onnx__TensorProto *proto = (const Onnx__TensorProto *)message;
  *name = otc_arena_printf(&storage->arena, "%s", proto->name ? proto->name : "");
  otc_status status = proto->has_data_type
                          ? otc_proto_read_tensor(storage, proto, out)
                          : otc_fail("this is not a TensorProto file: it has no element type");
  protobuf_c_message_free_unpacked(message, NULL);
  return !status && otc_dtypes[out->dtype].spare_bits ? unpack(storage, out) : status;
}

otc_status otc_proto_check_writable(const otc_tensor *tensor) {
  if (stored_size(tensor) <= INT32_MAX) return OTC_OK;
  return otc_fail("a .pb file holds at most 2 GB, but the tensor has %zu bytes; use .npy",
                  otc_tensor_bytes(tensor));
}

typedef struct {
  ProtobufCBuffer base;
  FILE *file;
} file_buffer;

static void append_to_file(ProtobufCBuffer *buffer, size_t size, const uint8_t *data) {
  if (size) fwrite(data, 1, size, ((file_buffer *)buffer)->file);
}

otc_status otc_proto_write_file(FILE *file, const char *name, const otc_tensor *tensor) {
  void *packed = NULL;
  if (otc_dtypes[tensor->dtype].spare_bits) {
    OTC_TRY(otc_host_alloc(stored_size(tensor), &packed));
    otc_pack_small(tensor, packed);
  }
  Onnx__TensorProto proto = ONNX__TENSOR_PROTO__INIT;
  proto.n_dims = (size_t)tensor->shape.rank;
  proto.dims = (int64_t *)tensor->shape.dims;
  proto.has_data_type = proto.has_raw_data = true;
  proto.data_type = otc_dtypes[tensor->dtype].onnx;
  proto.name = name && *name ? (char *)name : NULL;
  proto.raw_data = (ProtobufCBinaryData){stored_size(tensor), packed ? packed : tensor->data};
  file_buffer buffer = {{append_to_file}, file};
  protobuf_c_message_pack_to_buffer(&proto.base, &buffer.base);
  free(packed);
  return OTC_OK;
}
