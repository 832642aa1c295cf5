#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ALIGNMENT = 64, NUMBER_CHARACTERS = 24 };
/* External data is named relative to its model, and here a descriptor's number is its name. */
#define FOLDER "/proc/self/fd/"

OrtStatus *otc_ep_file_open(otc_ep_file *out) {
  /* If the host has closed a standard stream, what it prints must not land in the weights. */
  int lowest = memfd_create("onnx-tc", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  *out = (otc_ep_file){lowest < 0 ? -1 : fcntl(lowest, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)};
  if (lowest >= 0) close(lowest);
  /* The library takes no copy of a sealed file, so all partitions share one. It only ever grows. */
  if (out->descriptor >= 0 && fcntl(out->descriptor, F_ADD_SEALS, F_SEAL_SHRINK) == 0) return NULL;
  OrtStatus *status = otc_ep_fail("onnx-tc: cannot create a file in memory: %m");
  otc_ep_file_close(out);
  return status;
}

void otc_ep_file_close(otc_ep_file *file) {
  if (file->descriptor >= 0) close(file->descriptor);
  file->descriptor = -1;
}

static OrtStatus *append(otc_ep_file *file, const char *data, size_t bytes) {
  while (bytes) {
    ssize_t written = pwrite(file->descriptor, data, bytes, (off_t)file->size);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return otc_ep_fail("onnx-tc: cannot write to a file in memory: %m");
    data += written;
    bytes -= (size_t)written;
    file->size += (size_t)written;
  }
  return NULL;
}

static void add_entry(otc_ep_arena *arena, Onnx__TensorProto *tensor, const char *key, size_t number) {
  Onnx__StringStringEntryProto *entry = NEW(arena, Onnx__StringStringEntryProto, 1);
  onnx__string_string_entry_proto__init(entry);
  entry->key = (char *)key;
  entry->value = NEW(arena, char, NUMBER_CHARACTERS);
  snprintf(entry->value, NUMBER_CHARACTERS, "%zu", number);
  PUSH(arena, tensor->external_data, tensor->n_external_data, entry);
}

OrtStatus *otc_ep_store_weight(otc_ep_file *weights, otc_ep_arena *arena, const void *data, size_t bytes,
                               Onnx__TensorProto *tensor) {
  weights->size = (weights->size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  tensor->has_data_location = true;
  tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
  add_entry(arena, tensor, "location", (size_t)weights->descriptor);
  add_entry(arena, tensor, "offset", weights->size);
  add_entry(arena, tensor, "length", bytes);
  return append(weights, data, bytes);
}

OrtStatus *otc_ep_pack(const Onnx__ModelProto *proto, otc_ep_bytes *out) {
  *out = (otc_ep_bytes){malloc(onnx__model_proto__get_packed_size(proto))};
  if (!out->data) return otc_ep_fail("onnx-tc: out of memory");
  out->size = onnx__model_proto__pack(proto, out->data);
  return NULL;
}

OrtStatus *otc_ep_load_bytes(otc_ep_bytes bytes, otc_model **out) {
  otc_ep_file file;
  TRY(otc_ep_file_open(&file));
  char path[sizeof FOLDER + NUMBER_CHARACTERS];
  snprintf(path, sizeof path, FOLDER "%d", file.descriptor);
  OrtStatus *status = append(&file, bytes.data, bytes.size);
  if (!status) status = otc_ep_status(otc_model_load(path, out));
  otc_ep_file_close(&file);
  return status;
}

OrtStatus *otc_ep_load(const Onnx__ModelProto *proto, otc_model **out) {
  otc_ep_bytes packed;
  TRY(otc_ep_pack(proto, &packed));
  OrtStatus *status = otc_ep_load_bytes(packed, out);
  free(packed.data);
  return status;
}

OrtStatus *otc_ep_read_file(const char *path, otc_ep_bytes *out) {
  FILE *file = fopen(path, "rbe");
  struct stat about;
  *out = (otc_ep_bytes){0};
  if (file && fstat(fileno(file), &about) == 0)
    *out = (otc_ep_bytes){malloc((size_t)about.st_size), (size_t)about.st_size};
  bool is_whole = out->data && fread(out->data, 1, out->size, file) == out->size;
  OrtStatus *status = is_whole ? NULL : otc_ep_fail("onnx-tc: cannot read %s: %m", path);
  if (file) fclose(file);
  return status;
}
