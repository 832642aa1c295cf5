/* Changes one field of a protobuf message, and keeps its encoding whole. Few changes of single bytes do. */
#include "mutation.h"

#include "runtime/bundle/messages.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 40, ROOM_TO_GROW = 16 };

typedef struct {
  char *message;
  const ProtobufCFieldDescriptor *field;
} place;

typedef struct {
  otc_arena *arena;
  unsigned *seed;
  OTC_LIST(place) numbers, others, unset;
} mutation;

static size_t below(const mutation *m, size_t count) { return (size_t)rand_r(m->seed) % count; }

static size_t element_size(const ProtobufCFieldDescriptor *field) {
  switch (field->type) {
  case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
  case PROTOBUF_C_TYPE_STRING:
  case PROTOBUF_C_TYPE_MESSAGE: return sizeof(void *);
  case PROTOBUF_C_TYPE_INT64:
  case PROTOBUF_C_TYPE_UINT64:
  case PROTOBUF_C_TYPE_DOUBLE: return sizeof(int64_t);
  default: return sizeof(int32_t);
  }
}

static bool is_repeated(place p) { return p.field->label == PROTOBUF_C_LABEL_REPEATED; }
static bool is_one_of(place p) { return p.field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF; }
static void *member(place p) { return p.message + p.field->offset; }
static void *quantifier(place p) { return p.message + p.field->quantifier_offset; }
static char *elements(place p) { return is_repeated(p) ? *(char **)member(p) : member(p); }

static bool is_pointer(place p) {
  return p.field->type == PROTOBUF_C_TYPE_STRING || p.field->type == PROTOBUF_C_TYPE_MESSAGE;
}

static size_t count_of(place p) {
  if (is_repeated(p)) return *(size_t *)quantifier(p);
  if (is_one_of(p)) return *(uint32_t *)quantifier(p) == p.field->id;
  if (is_pointer(p)) return *(void **)member(p) != NULL;
  return !p.field->quantifier_offset || *(protobuf_c_boolean *)quantifier(p);
}

static void list_places(mutation *m, ProtobufCMessage *message, int depth) {
  for (unsigned i = 0; depth < MAX_DEPTH && i < message->descriptor->n_fields; i++) {
    place p = {(char *)message, &message->descriptor->fields[i]};
    if (!count_of(p))
      OTC_PUSH(m->arena, m->unset, p);
    else if (is_pointer(p))
      OTC_PUSH(m->arena, m->others, p);
    else
      OTC_PUSH(m->arena, m->numbers, p);
    for (size_t k = 0; p.field->type == PROTOBUF_C_TYPE_MESSAGE && k < count_of(p); k++)
      list_places(m, ((ProtobufCMessage **)elements(p))[k], depth + 1);
  }
}

/* Mostly small, and otherwise beside a power of two where some size or limit ends. */
static int64_t edge_integer(const mutation *m, int64_t old) {
  static const int powers[] = {8, 16, 20, 24, 30, 31, 32, 40, 47, 48, 61, 62, 63, 63};
  uint64_t nudge = below(m, 3) - 1, power = (UINT64_C(1) << powers[below(m, OTC_COUNT(powers))]) + nudge;
  uint64_t choices[] = {0, nudge, (uint64_t)old + nudge, below(m, 28) - 4, power, power, -power};
  return (int64_t)choices[below(m, OTC_COUNT(choices))];
}

static double edge_float(const mutation *m) {
  double choices[] = {
      NAN, INFINITY, 1e38, 1e-38, 0.5, (double)edge_integer(m, 0), (double)edge_integer(m, 0)};
  return choices[below(m, OTC_COUNT(choices))] * (below(m, 4) ? 1 : -1);
}

static ProtobufCBinaryData changed_bytes(const mutation *m, const void *data, size_t size) {
  uint8_t *copy = otc_arena_alloc(m->arena, size + ROOM_TO_GROW + 1);
  if (size) memcpy(copy, data, size);
  size = LLVMFuzzerMutate(copy, size, below(m, 2) && size ? size : size + ROOM_TO_GROW);
  copy[size] = 0;
  return (ProtobufCBinaryData){size, copy};
}

/* Often another text of the message, so that names still meet. */
static char *changed_text(const mutation *m, const char *old) {
  place p = m->others.count ? m->others.at[below(m, (size_t)m->others.count)] : (place){0};
  if (p.field && p.field->type == PROTOBUF_C_TYPE_STRING && count_of(p) && below(m, 4))
    return ((char **)elements(p))[below(m, count_of(p))];
  return below(m, 4) ? (char *)changed_bytes(m, old, old ? strlen(old) : 0).data : "";
}

static void change_element(const mutation *m, const ProtobufCFieldDescriptor *field, void *at) {
  ProtobufCBinaryData *bytes = at;
  switch (field->type) {
  case PROTOBUF_C_TYPE_MESSAGE: *(void **)at = otc_new_message(m->arena, field->descriptor); break;
  case PROTOBUF_C_TYPE_STRING: *(char **)at = changed_text(m, *(char **)at); break;
  case PROTOBUF_C_TYPE_BYTES: *bytes = changed_bytes(m, bytes->data, bytes->len); break;
  case PROTOBUF_C_TYPE_FLOAT: *(float *)at = (float)edge_float(m); break;
  case PROTOBUF_C_TYPE_DOUBLE: *(double *)at = edge_float(m); break;
  case PROTOBUF_C_TYPE_BOOL: *(protobuf_c_boolean *)at = !*(protobuf_c_boolean *)at; break;
  case PROTOBUF_C_TYPE_INT64:
  case PROTOBUF_C_TYPE_UINT64: *(int64_t *)at = edge_integer(m, *(int64_t *)at); break;
  default: *(int32_t *)at = (int32_t)edge_integer(m, *(int32_t *)at);
  }
}

static void change_list(const mutation *m, place p) {
  size_t *count = quantifier(p), size = element_size(p.field), position = *count ? below(m, *count) : 0;
  char *list = otc_arena_alloc(m->arena, (*count + 1) * size), *at = list + position * size;
  if (*count) memcpy(list, elements(p), *count * size);
  *(char **)member(p) = list;
  size_t choice = *count ? below(m, p.field->type == PROTOBUF_C_TYPE_MESSAGE ? 2 : 6) : 0;
  if (choice == 0) memmove(at + size, at, ((*count)++ - position) * size);
  if (choice == 1) memmove(at, at + size, (--*count - position) * size);
  if (choice > 1 || (choice == 0 && *count == 1)) change_element(m, p.field, at);
}

static void change(const mutation *m, place p) {
  if (is_repeated(p)) {
    change_list(m, p);
    return;
  }
  bool removes = count_of(p) && !below(m, p.field->type == PROTOBUF_C_TYPE_MESSAGE ? 2 : 10);
  if (removes || !count_of(p)) memset(member(p), 0, element_size(p.field));
  if (!removes) change_element(m, p.field, member(p));
  if (p.field->quantifier_offset) *(uint32_t *)quantifier(p) = removes ? 0 : is_one_of(p) ? p.field->id : 1;
}

void mutate_message(otc_arena *arena, void *message, unsigned *seed) {
  mutation m = {arena, seed};
  list_places(&m, message, 0);
  size_t choice = below(&m, 10);
  if (choice < 6 && m.numbers.count)
    change(&m, m.numbers.at[below(&m, (size_t)m.numbers.count)]);
  else if (choice < 9 && m.others.count)
    change(&m, m.others.at[below(&m, (size_t)m.others.count)]);
  else if (m.unset.count)
    change(&m, m.unset.at[below(&m, (size_t)m.unset.count)]);
}
