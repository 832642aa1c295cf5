/* Takes a bundle apart and puts it together, as docs/internals/bundle-format.md describes the file. */
#pragma once
#include "base/arena.h"
#include "bundle.pb-c.h"
#include "graph/onnx/storage.h"

/* NULL if the bytes are no such message. */
void *unpack_into(otc_arena *arena, const ProtobufCMessageDescriptor *type, otc_file_span bytes);
otc_file_span pack_into(otc_arena *arena, const void *message);

typedef struct {
  Otcb__Manifest *manifest; /* NULL if there is none */
  otc_file_span front;      /* all that comes before it */
} bundle_parts;

bundle_parts take_apart(otc_arena *arena, otc_file_span file);
/* Empty if the section is not inside the file. */
otc_file_span section_of(const bundle_parts *parts, size_t position);
/* Moves the later sections. */
void replace_section(otc_arena *arena, bundle_parts *parts, size_t position, otc_file_span contents);
/* The file, with every checksum right. */
otc_file_span seal(otc_arena *arena, const bundle_parts *parts);
