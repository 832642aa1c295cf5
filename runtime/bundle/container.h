/* A bundle's file: a header, aligned sections and the manifest, each with a checksum. */
#pragma once
#include "base/replacement.h"
#include "bundle.pb-c.h"
#include "graph/onnx/storage.h"

enum { OTC_BUNDLE_FORMAT = 3 };

bool otc_has_bundle_magic(otc_file_span file);
/* Checks every byte of the file. Free the result with otcb__manifest__free_unpacked. */
otc_status otc_read_container(otc_file_span file, Otcb__Manifest **out);

/* Start from the arena and the manifest, whose sections it fills in. The caller ends the file. */
typedef struct {
  otc_arena *arena;
  Otcb__Manifest *manifest;
  otc_replacement file;
  uint64_t size;
  otc_table by_checksum;
} otc_container;

otc_status otc_create_container(otc_container *container, const char *path);
bool otc_find_section(const otc_container *container, otc_digest checksum, uint32_t *out);
/* Equal contents are one section. */
otc_status otc_add_section(otc_container *container, const void *data, size_t size, uint32_t *out);
/* Puts the file at its path, in one step. */
otc_status otc_commit_container(otc_container *container);
