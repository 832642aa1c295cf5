#include "graph/quantise/editor.h"

#include "graph/onnx/tensor_proto.h"
#include "graph/onnx/wire.h"
#include <stdlib.h>
#include <string.h>

#define NEW_MESSAGE(e, type, ...) ((type *)otc_arena_copy(&(e)->arena, &(type)__VA_ARGS__, sizeof(type)))

/* A copy of a repeated field, with one more item. */
static void *with_item(otc_editor *e, const void *items, size_t *count, void *item) {
  void **longer = OTC_NEW(&e->arena, void *, *count + 1);
  if (items) memcpy(longer, items, *count * sizeof *longer);
  longer[(*count)++] = item;
  return longer;
}

/* ---- Copying the message ---- */

static void *allocate_in_arena(void *arena, size_t bytes) {
  enum { SMALL = 4096 };
  if (bytes <= SMALL) return otc_arena_alloc(arena, bytes);
  void *memory;
  otc_status failure = otc_arena_large(arena, NULL, bytes, &memory);
  otc_status_free(failure);
  return failure ? NULL : memory;
}

static void leave_in_arena(void *arena, void *memory) {
  (void)arena;
  (void)memory;
}

otc_status otc_begin_edit(otc_editor *e) {
  ProtobufCMessage *message;
  otc_file_span file = e->original->storage->message;
  OTC_TRY(otc_wire_unpack(&onnx__model_proto__descriptor, "an ONNX model", file, &message));
  otc_model_drop_pages(e->original, file.data, file.size);
  size_t size = protobuf_c_message_get_packed_size(message);
  void *packed;
  otc_status status = otc_host_alloc(size, &packed);
  if (!status) protobuf_c_message_pack(message, packed);
  protobuf_c_message_free_unpacked(message, NULL);
  if (status) return status;
  ProtobufCAllocator allocator = {allocate_in_arena, leave_in_arena, &e->arena};
  e->message = onnx__model_proto__unpack(&allocator, size, packed);
  free(packed);
  return e->message ? OTC_OK : otc_no_memory(size);
}

/* ---- Lending tensors ---- */

otc_storage otc_reader_of_original(const otc_editor *e) {
  const otc_storage *first = e->original->storage;
  return (otc_storage){
      .folder = first->folder, .path = first->path, .first_reader = first, .lent = first->lent};
}

/* Gives the location that stands for the bytes. */
static char *lend(otc_editor *e, otc_file_span bytes) {
  char *location = otc_arena_printf(&e->arena, "%zu", e->locations++);
  otc_table_put(&e->storage->lent, &e->storage->arena, otc_digest_of(location, strlen(location)),
                otc_arena_copy(&e->storage->arena, &bytes, sizeof bytes));
  return location;
}

static void make_external(otc_editor *e, Onnx__TensorProto *tensor, otc_file_span elements) {
  Onnx__StringStringEntryProto *entry =
      NEW_MESSAGE(e, Onnx__StringStringEntryProto, ONNX__STRING_STRING_ENTRY_PROTO__INIT);
  entry->key = "location";
  entry->value = lend(e, elements);
  tensor->n_external_data = 0;
  tensor->external_data = with_item(e, NULL, &tensor->n_external_data, entry);
  tensor->has_data_location = true;
  tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
}

/* A file that the original has not loaded is one that no graph reads, so it gets no location. */
static char *lend_file(otc_editor *e, const char *location) {
  otc_storage reader = otc_reader_of_original(e);
  otc_file_span file;
  otc_status failure = otc_storage_map_external(&reader, location, &file);
  bool is_loaded = !failure && !reader.files.count;
  otc_status_free(failure);
  otc_storage_release(&reader);
  return is_loaded ? lend(e, file) : "";
}

static void lend_tensor(otc_editor *e, Onnx__TensorProto *tensor) {
  if (tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
    for (size_t i = 0; i < tensor->n_external_data; i++) {
      Onnx__StringStringEntryProto *entry = tensor->external_data[i];
      if (entry->key && entry->value && strcmp(entry->key, "location") == 0)
        entry->value = lend_file(e, entry->value);
    }
  } else if (tensor->has_raw_data) {
    otc_stored_elements elements;
    memcpy(&elements, tensor->raw_data.data, sizeof elements);
    make_external(e, tensor, elements.bytes);
  }
  tensor->has_raw_data = false;
}

static void lend_tensors(otc_editor *e, ProtobufCMessage *message) {
  const ProtobufCMessageDescriptor *type = message->descriptor;
  if (type == &onnx__tensor_proto__descriptor) lend_tensor(e, (Onnx__TensorProto *)message);
  for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields; field++) {
    ProtobufCMessage **children;
    size_t count = otc_child_messages(message, field, &children);
    for (size_t i = 0; i < count; i++) lend_tensors(e, children[i]);
  }
}

/* The added tensors join last, since their locations are already the new storage's. */
otc_status otc_finish_edit(otc_editor *e, otc_file_span *out) {
  lend_tensors(e, &e->message->base);
  Onnx__GraphProto *graph = e->message->graph;
  for (size_t i = 0; i < graph->n_initializer; i++) OTC_PUSH(&e->arena, e->added, graph->initializer[i]);
  graph->initializer = e->added.at;
  graph->n_initializer = (size_t)e->added.count;
  void *packed;
  OTC_TRY(otc_host_alloc(onnx__model_proto__get_packed_size(e->message), &packed));
  OTC_PUSH(&e->storage->arena, e->storage->buffers, packed);
  *out = (otc_file_span){packed, onnx__model_proto__pack(e->message, packed)};
  return OTC_OK;
}

/* ---- New parts ---- */

void otc_reserve_name(otc_editor *e, const char *name) {
  otc_table_put(&e->names, &e->arena, otc_digest_text((otc_digest){0}, name), name);
}

char *otc_new_name(otc_editor *e, const char *base, const char *role) {
  char *name = otc_arena_printf(&e->arena, "%s/%s", base, role);
  for (size_t n = e->names.count; otc_table_get(&e->names, otc_digest_text((otc_digest){0}, name)); n++)
    name = otc_arena_printf(&e->arena, "%s/%s_%zu", base, role, n);
  otc_reserve_name(e, name);
  return name;
}

void otc_add_initializer(otc_editor *e, char *name, otc_tensor tensor) {
  /* Not in `buffer_bytes`, which the importer takes for its own growth. */
  OTC_PUSH(&e->storage->arena, e->storage->buffers, tensor.data);
  Onnx__TensorProto *proto = NEW_MESSAGE(e, Onnx__TensorProto, ONNX__TENSOR_PROTO__INIT);
  proto->name = name;
  proto->has_data_type = true;
  proto->data_type = otc_dtypes[tensor.dtype].onnx;
  proto->n_dims = (size_t)tensor.shape.rank;
  proto->dims = otc_arena_copy(&e->arena, tensor.shape.dims, sizeof tensor.shape.dims);
  make_external(e, proto, (otc_file_span){tensor.data, otc_tensor_bytes(&tensor)});
  OTC_PUSH(&e->arena, e->added, proto);
}

Onnx__NodeProto *otc_new_node(otc_editor *e, const char *op_type, char *name, char *const *inputs,
                              char *output) {
  Onnx__NodeProto *node = NEW_MESSAGE(e, Onnx__NodeProto, ONNX__NODE_PROTO__INIT);
  node->op_type = (char *)op_type;
  node->name = name;
  for (; *inputs; inputs++) node->input = with_item(e, node->input, &node->n_input, *inputs);
  node->output = with_item(e, NULL, &node->n_output, output);
  return node;
}

void otc_add_int_attribute(otc_editor *e, Onnx__NodeProto *node, const char *name, int64_t value) {
  Onnx__AttributeProto *attribute = NEW_MESSAGE(e, Onnx__AttributeProto, ONNX__ATTRIBUTE_PROTO__INIT);
  attribute->name = (char *)name;
  attribute->has_type = attribute->has_i = true;
  attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
  attribute->i = value;
  node->attribute = with_item(e, node->attribute, &node->n_attribute, attribute);
}
