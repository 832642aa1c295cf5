#include "sealing.h"

#include "runtime/bundle/messages.h"
#include <string.h>

enum { ALIGNMENT = 64 };

typedef struct {
  uint64_t magic, manifest_offset, manifest_size;
  otc_digest manifest_checksum;
  uint64_t zero;
  otc_digest checksum;
} header;

static void *take(void *arena, size_t bytes) { return otc_arena_alloc(arena, bytes); }

static void leave(void *arena, void *memory) { (void)arena, (void)memory; }

void *unpack_into(otc_arena *arena, const ProtobufCMessageDescriptor *type, otc_file_span bytes) {
  return protobuf_c_message_unpack(type, &(ProtobufCAllocator){take, leave, arena}, bytes.size, bytes.data);
}

otc_file_span pack_into(otc_arena *arena, const void *message) {
  uint8_t *bytes = otc_arena_alloc(arena, protobuf_c_message_get_packed_size(message));
  return (otc_file_span){bytes, protobuf_c_message_pack(message, bytes)};
}

bundle_parts take_apart(otc_arena *arena, otc_file_span file) {
  header h = {0};
  if (file.size >= sizeof h) memcpy(&h, file.data, sizeof h);
  if (h.manifest_offset < sizeof h || h.manifest_offset > file.size) return (bundle_parts){0};
  otc_file_span manifest = {file.data + h.manifest_offset, file.size - h.manifest_offset};
  return (bundle_parts){unpack_into(arena, &otcb__manifest__descriptor, manifest),
                        {file.data, h.manifest_offset}};
}

otc_file_span section_of(const bundle_parts *parts, size_t position) {
  const Otcb__Section *s =
      position < parts->manifest->n_sections ? parts->manifest->sections[position] : NULL;
  if (!s || s->offset > parts->front.size || s->size > parts->front.size - s->offset)
    return (otc_file_span){parts->front.data, 0};
  return (otc_file_span){parts->front.data + s->offset, s->size};
}

void replace_section(otc_arena *arena, bundle_parts *parts, size_t position, otc_file_span contents) {
  size_t count = parts->manifest->n_sections, end = sizeof(header);
  otc_file_span *spans = OTC_NEW(arena, otc_file_span, count);
  for (size_t i = 0; i < count; i++) spans[i] = i == position ? contents : section_of(parts, i);
  for (size_t i = 0; i < count; i++) {
    parts->manifest->sections[i]->offset = end;
    parts->manifest->sections[i]->size = spans[i].size;
    end += (spans[i].size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  }
  uint8_t *front = memcpy(otc_arena_alloc(arena, end), parts->front.data, sizeof(header));
  for (size_t i = 0; i < count; i++)
    memcpy(front + parts->manifest->sections[i]->offset, spans[i].data, spans[i].size);
  parts->front = (otc_file_span){front, end};
}

otc_file_span seal(otc_arena *arena, const bundle_parts *parts) {
  for (size_t i = 0; i < parts->manifest->n_sections; i++) {
    otc_file_span section = section_of(parts, i);
    parts->manifest->sections[i]->checksum = otc_digest_out(arena, otc_digest_of(section.data, section.size));
  }
  otc_file_span manifest = pack_into(arena, parts->manifest);
  header h = {0, parts->front.size, manifest.size, otc_digest_of(manifest.data, manifest.size)};
  memcpy(&h.magic, parts->front.data, sizeof h.magic);
  h.checksum = otc_digest_of(&h, offsetof(header, checksum));
  uint8_t *file = otc_arena_alloc(arena, parts->front.size + manifest.size);
  memcpy(file, parts->front.data, parts->front.size);
  memcpy(file, &h, sizeof h);
  memcpy(file + parts->front.size, manifest.data, manifest.size);
  return (otc_file_span){file, parts->front.size + manifest.size};
}
