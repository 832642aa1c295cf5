/* Writes the model's message, with its large tensors outside it. */
#include "runtime/bundle/writer.h"

#include "base/small_types.h"
#include "graph/onnx/exact_reads.h"
#include "graph/onnx/tensor_proto.h"
#include "graph/onnx/wire.h"
#include <stdlib.h>

enum { MAX_INLINE_BYTES = 1024 };

typedef struct {
  Onnx__TensorProto *place, before;
} change;

typedef struct {
  otc_export *e;
  otc_storage storage;
  OTC_LIST(change) changes; /* undone before protobuf-c frees the message */
  otc_table read_exactly;
} rewriter;

typedef enum { NEVER, ONLY_EXACTLY, ALWAYS } derivability;

static otc_status add_original(otc_export *e, const otc_tensor *tensor, derivability may_derive) {
  Otcb__Original *original = OTC_ADD_MESSAGE(&e->arena, e->manifest, originals, original);
  original->bytes = otc_tensor_bytes(tensor);
  if (otc_find_section(&e->container, otc_digest_of(tensor->data, original->bytes), &original->section))
    return OTC_OK;
  const otc_found_derivation *found =
      may_derive ? otc_table_get(&e->derivations, otc_contents_key(tensor)) : NULL;
  if (found && found->loss == OTC_NARROWED && may_derive == ONLY_EXACTLY) found = NULL;
  if (!found) return otc_add_section(&e->container, tensor->data, original->bytes, &original->section);
  original->derivation = found->derivation;
  e->manifest->rounded |= found->loss == OTC_NARROWED;
  if (found->loss != OTC_CORRECTED) return OTC_OK;
  return otc_add_section(&e->container, found->corrections.data, found->corrections.size,
                         &found->derivation->corrections);
}

static otc_status add_deferred_original(otc_export *e, const otc_tensor *tensor, derivability may_derive) {
  const otc_deferred *deferred = tensor->data;
  otc_tensor restored;
  OTC_TRY(otc_tensor_alloc(tensor->dtype, &tensor->shape, &restored));
  otc_status status = deferred->restore(deferred, &restored);
  if (!status) status = add_original(e, &restored, may_derive);
  free(restored.data);
  return status;
}

static void refer_to_last_original(rewriter *r, Onnx__TensorProto *proto) {
  otc_arena *arena = &r->storage.arena;
  Onnx__StringStringEntryProto *entry = otc_new_message(arena, &onnx__string_string_entry_proto__descriptor);
  entry->key = "location";
  entry->value = otc_arena_printf(arena, "%zu", r->e->manifest->n_originals - 1);
  OTC_SET_ARRAY(arena, proto, external_data, &entry, 1);
  proto->has_data_location = true;
  proto->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
}

static otc_status rewrite_tensor(rewriter *r, Onnx__TensorProto *proto, derivability may_derive) {
  Onnx__TensorProto before = *proto;
  OTC_PUSH(&r->storage.arena, r->changes, {proto, before});
  *proto = (Onnx__TensorProto){before.base,           .n_dims = before.n_dims,       .dims = before.dims,
                               .has_data_type = true, .data_type = before.data_type, .name = before.name};
  /* No node can need one that we cannot hold. */
  if (otc_proto_tensor_obstacle(&r->storage.arena, before.data_type, before.n_dims)) return OTC_OK;
  otc_tensor tensor;
  OTC_TRY(otc_proto_read_tensor(&r->storage, &before, &tensor));
  tensor = otc_as_stored_bytes(&tensor);
  size_t bytes = otc_tensor_bytes(&tensor);
  if (otc_is_deferred(r->e->model, tensor.data)) {
    OTC_TRY(add_deferred_original(r->e, &tensor, may_derive));
  } else if (bytes > MAX_INLINE_BYTES) {
    OTC_TRY(add_original(r->e, &tensor, may_derive));
    otc_model_drop_pages(r->e->model, tensor.data, bytes);
  } else {
    proto->has_raw_data = true;
    proto->raw_data = (ProtobufCBinaryData){bytes, tensor.data};
    return OTC_OK;
  }
  refer_to_last_original(r, proto);
  return OTC_OK;
}

/* The importer reads a sparse tensor's parts at once, so they cannot wait to be derived. */
static derivability derivability_within(const rewriter *r, const ProtobufCMessage *message,
                                        derivability outer) {
  const ProtobufCMessageDescriptor *type = message->descriptor;
  if (outer == NEVER || type == &onnx__sparse_tensor_proto__descriptor) return NEVER;
  if (type == &onnx__function_proto__descriptor) return NEVER; /* its names are its own */
  if (type == &onnx__graph_proto__descriptor) return ALWAYS;
  const char *name = NULL;
  if (type == &onnx__tensor_proto__descriptor) name = ((const Onnx__TensorProto *)message)->name;
  if (type == &onnx__node_proto__descriptor && ((const Onnx__NodeProto *)message)->n_output)
    name = ((const Onnx__NodeProto *)message)->output[0];
  return name && *name && otc_is_read_exactly(&r->read_exactly, name) ? ONLY_EXACTLY : outer;
}

static otc_status rewrite(rewriter *r, ProtobufCMessage *message, derivability outer) {
  const ProtobufCMessageDescriptor *type = message->descriptor;
  derivability may_derive = derivability_within(r, message, outer);
  if (type == &onnx__tensor_proto__descriptor)
    return rewrite_tensor(r, (Onnx__TensorProto *)message, may_derive);
  for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields; field++) {
    ProtobufCMessage **children;
    size_t count = otc_child_messages(message, field, &children);
    for (size_t i = 0; i < count; i++) OTC_TRY(rewrite(r, children[i], may_derive));
  }
  return OTC_OK;
}

static otc_status write_message(rewriter *r, ProtobufCMessage *message) {
  r->read_exactly = otc_find_exact_reads(((Onnx__ModelProto *)message)->graph, &r->storage.arena);
  OTC_TRY(rewrite(r, message, ALWAYS));
  void *packed;
  OTC_TRY(otc_storage_alloc(&r->storage, protobuf_c_message_get_packed_size(message), &packed));
  return otc_add_section(&r->e->container, packed, protobuf_c_message_pack(message, packed),
                         &r->e->manifest->model);
}

otc_status otc_write_model(otc_export *e) {
  const otc_storage *storage = e->model->storage;
  ProtobufCMessage *message;
  OTC_TRY(otc_wire_unpack(&onnx__model_proto__descriptor, "an ONNX model", storage->message, &message));
  rewriter r = {e,
                {.folder = storage->folder,
                 .path = storage->path,
                 .first_reader = storage,
                 .lent = storage->lent,
                 .deferred = storage->deferred}};
  otc_status status = write_message(&r, message);
  for (int i = 0; i < r.changes.count; i++) *r.changes.at[i].place = r.changes.at[i].before;
  protobuf_c_message_free_unpacked(message, NULL);
  otc_storage_release(&r.storage);
  return status;
}
