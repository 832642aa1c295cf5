/* Copies a message without its bulk, checking it on the way, and gives the copy to protobuf-c. */
#include "graph/onnx/wire.h"

#include "base/tensor.h"
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 100, LENGTH_BYTES = 5 };
/* Unpacked, a packed integer grows 8 times, and the nodes of real models a few times. */
enum { HEAP_BASE = 64 << 20, HEAP_PER_BYTE = 16 };
enum { FLOAT_DATA = 4, RAW_DATA = 9, DOUBLE_DATA = 10 }; /* TensorProto's field numbers */

typedef struct {
  const uint8_t *start; /* of its tag */
  uint64_t number;
  ProtobufCWireType wire_type;
  otc_file_span payload; /* of a length-prefixed field */
} wire_field;

typedef enum { FIELD_WHOLE, FIELD_CUT_SHORT, FIELD_INVALID } field_state;

typedef struct {
  const char *what;
  otc_file_span file;
  uint8_t *copy; /* NULL while only measuring */
  size_t size;
} trimmer;

static field_state skip(otc_file_span *rest, uint64_t bytes) {
  if (bytes > rest->size) return FIELD_CUT_SHORT;
  *rest = (otc_file_span){rest->data + bytes, rest->size - bytes};
  return FIELD_WHOLE;
}

static field_state read_varint(otc_file_span *rest, uint64_t *value) {
  *value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    if (skip(rest, 1)) return FIELD_CUT_SHORT;
    *value |= (uint64_t)(rest->data[-1] & 0x7f) << shift;
    if (rest->data[-1] < 0x80) return FIELD_WHOLE;
  }
  return FIELD_INVALID;
}

static field_state read_field(otc_file_span *rest, wire_field *field) {
  *field = (wire_field){.start = rest->data};
  uint64_t value;
  field_state state = read_varint(rest, &value);
  if (state) return state;
  if (value < 8 || value > UINT32_MAX) return FIELD_INVALID;
  field->number = value >> 3;
  field->wire_type = value & 7;
  switch (field->wire_type) {
  case PROTOBUF_C_WIRE_TYPE_VARINT: return read_varint(rest, &value);
  case PROTOBUF_C_WIRE_TYPE_64BIT: return skip(rest, 8);
  case PROTOBUF_C_WIRE_TYPE_32BIT: return skip(rest, 4);
  case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
    state = read_varint(rest, &value);
    if (state) return state;
    field->payload = (otc_file_span){rest->data, value};
    return skip(rest, value);
  }
  return FIELD_INVALID;
}

static bool has_declared_encoding(const wire_field *field, const ProtobufCFieldDescriptor *declared) {
  bool prefixed = field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
  if (prefixed && declared->label == PROTOBUF_C_LABEL_REPEATED) return true;
  switch (declared->type) {
  case PROTOBUF_C_TYPE_MESSAGE:
  case PROTOBUF_C_TYPE_STRING:
  case PROTOBUF_C_TYPE_BYTES: return prefixed;
  case PROTOBUF_C_TYPE_FLOAT: return field->wire_type == PROTOBUF_C_WIRE_TYPE_32BIT;
  case PROTOBUF_C_TYPE_DOUBLE: return field->wire_type == PROTOBUF_C_WIRE_TYPE_64BIT;
  default: return field->wire_type == PROTOBUF_C_WIRE_TYPE_VARINT;
  }
}

static void append(trimmer *t, const void *data, size_t bytes) {
  if (t->copy) memcpy(t->copy + t->size, data, bytes);
  t->size += bytes;
}

/* Pads to LENGTH_BYTES, so that a length can be written after the contents that follow it. */
static void put_varint(trimmer *t, size_t position, uint64_t value) {
  for (int i = 0; t->copy && i < LENGTH_BYTES; i++, value >>= 7)
    t->copy[position + i] = (value & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0);
}

/* Starts a length-prefixed field, and returns where its contents start. */
static size_t open_field(trimmer *t, uint64_t number) {
  uint64_t tag = number << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
  for (; tag >= 0x80; tag >>= 7) append(t, &(uint8_t){tag | 0x80}, 1);
  append(t, &(uint8_t){tag}, 1);
  return t->size += LENGTH_BYTES;
}

static void close_field(trimmer *t, size_t start) { put_varint(t, start - LENGTH_BYTES, t->size - start); }

static bool may_hold_plain_elements(const wire_field *field) {
  return field->number == RAW_DATA || field->number == FLOAT_DATA || field->number == DOUBLE_DATA;
}

/* Packed floats are laid out like raw data, unless they come in several pieces. */
static bool has_one_piece(otc_file_span tensor) {
  int pieces = 0;
  for (wire_field field; pieces < 2 && !read_field(&tensor, &field);)
    pieces += may_hold_plain_elements(&field);
  return pieces == 1;
}

static void leave_in_file(trimmer *t, const wire_field *field) {
  otc_stored_elements elements = {field->payload};
  if (field->number != RAW_DATA)
    elements.data_type = otc_dtypes[field->number == FLOAT_DATA ? OTC_F32 : OTC_F64].onnx;
  size_t start = open_field(t, RAW_DATA);
  append(t, &elements, sizeof elements);
  close_field(t, start);
}

static otc_status refuse_field(const trimmer *t, const wire_field *field, const char *problem) {
  return otc_fail("this is not %s, or it is damaged: the field at byte %td %s", t->what,
                  field->start - t->file.data, problem);
}

static otc_status refuse_truncated(const trimmer *t, const wire_field *field) {
  if (!field->payload.data)
    return otc_fail("the file is truncated: it ends within a field, at byte %zu", t->file.size);
  return otc_fail("the file is truncated: it has %zu bytes, but needs at least %zu", t->file.size,
                  (size_t)(field->payload.data - t->file.data) + field->payload.size);
}

static bool is_documentation(const ProtobufCFieldDescriptor *declared) {
  return strcmp(declared->name, "doc_string") == 0 || strcmp(declared->name, "metadata_props") == 0;
}

/* Callers can ask for the model's own documentation. That of nodes, such as stack traces, is dropped. */
static bool is_unused(const ProtobufCMessageDescriptor *type, const ProtobufCFieldDescriptor *declared,
                      int depth) {
  bool is_main_graph = type == &onnx__graph_proto__descriptor && depth == 1;
  if (type == &onnx__model_proto__descriptor) return false;
  return is_documentation(declared) && !(is_main_graph && declared->type == PROTOBUF_C_TYPE_STRING);
}

static otc_status trim_message(trimmer *t, const ProtobufCMessageDescriptor *type, otc_file_span rest,
                               int depth) {
  if (depth > MAX_DEPTH) return otc_fail("messages are nested more than %d deep", MAX_DEPTH);
  bool is_tensor = type == &onnx__tensor_proto__descriptor, one_piece = is_tensor && has_one_piece(rest);
  while (rest.size) {
    wire_field field;
    field_state state = read_field(&rest, &field);
    const ProtobufCFieldDescriptor *declared = protobuf_c_message_descriptor_get_field(type, field.number);
    if (state == FIELD_INVALID || (declared && !has_declared_encoding(&field, declared)))
      return refuse_field(t, &field, "has the wrong encoding");
    /* Any file can look cut short; one that began with fields that we know probably is. */
    if (state && depth == 0 && t->size && (declared || !field.number)) return refuse_truncated(t, &field);
    if (state) return refuse_field(t, &field, "runs past the end");
    if (!declared || is_unused(type, declared, depth)) continue;
    if (is_documentation(declared)) { /* a NUL in it only ends its text */
      append(t, field.start, (size_t)(rest.data - field.start));
    } else if (declared->type == PROTOBUF_C_TYPE_MESSAGE) {
      size_t start = open_field(t, field.number);
      OTC_TRY(trim_message(t, declared->descriptor, field.payload, depth + 1));
      close_field(t, start);
    } else if (is_tensor && field.payload.data &&
               (field.number == RAW_DATA || (one_piece && may_hold_plain_elements(&field)))) {
      leave_in_file(t, &field);
    } else if (declared->type == PROTOBUF_C_TYPE_STRING && field.payload.data &&
               memchr(field.payload.data, 0, field.payload.size)) {
      return refuse_field(t, &field, "is a string with a NUL character");
    } else {
      append(t, field.start, (size_t)(rest.data - field.start));
    }
  }
  return OTC_OK;
}

typedef struct {
  size_t left;
  bool exhausted;
  size_t refused; /* by the system */
} heap_budget;

static void *budgeted_alloc(void *context, size_t bytes) {
  heap_budget *budget = context;
  budget->exhausted |= bytes > budget->left;
  if (budget->exhausted) return NULL;
  budget->left -= bytes;
  void *memory = malloc(bytes);
  if (!memory) budget->refused = bytes;
  return memory;
}

static void budgeted_free(void *context, void *memory) {
  (void)context;
  free(memory);
}

static otc_status unpack_copy(trimmer *t, const ProtobufCMessageDescriptor *type, ProtobufCMessage **out) {
  OTC_TRY(trim_message(t, type, t->file, 0));
  size_t limit = HEAP_BASE + HEAP_PER_BYTE * t->size;
  heap_budget budget = {limit};
  ProtobufCAllocator allocator = {budgeted_alloc, budgeted_free, &budget};
  *out = protobuf_c_message_unpack(type, &allocator, t->size, t->copy);
  if (*out) return OTC_OK;
  if (budget.refused) return otc_no_memory(budget.refused);
  if (budget.exhausted)
    return otc_fail("the file's structure does not fit in the %zu MB allowed for its size", limit >> 20);
  return otc_fail("this is not %s, or it is damaged: a field cannot be decoded", t->what);
}

otc_status otc_wire_unpack(const ProtobufCMessageDescriptor *type, const char *what, otc_file_span file,
                           ProtobufCMessage **out) {
  trimmer measured = {what, file};
  OTC_TRY(trim_message(&measured, type, file, 0));
  if (measured.size > INT32_MAX) return otc_fail("the file holds more than 2 GB besides its raw tensor data");
  void *copy;
  OTC_TRY(otc_host_alloc(measured.size, &copy));
  otc_status status = unpack_copy(&(trimmer){what, file, copy}, type, out);
  free(copy);
  return status;
}

size_t otc_child_messages(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                          ProtobufCMessage ***children) {
  *children = NULL;
  /* Only types have alternatives, and they hold no tensor. */
  if (field->type != PROTOBUF_C_TYPE_MESSAGE || field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) return 0;
  void *member = (char *)message + field->offset;
  bool repeats = field->label == PROTOBUF_C_LABEL_REPEATED;
  *children = repeats ? *(ProtobufCMessage ***)member : member;
  return repeats ? *(size_t *)((char *)message + field->quantifier_offset) : **children != NULL;
}
