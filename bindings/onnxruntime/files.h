/* Hands models to the library as files in memory. Weights are a model's external data: so they are copied
 * once, are aligned for the CPU to read in place, and may exceed what protobuf can count. */
#ifndef OTC_PLUGIN_FILES_H
#define OTC_PLUGIN_FILES_H

#include "support.h"
#include <onnx.pb-c.h>

typedef struct {
  int descriptor;
  size_t size;
} otc_ep_file;

/* The caller frees `data`, also after a failure. */
typedef struct {
  void *data;
  size_t size;
} otc_ep_bytes;

OrtStatus *otc_ep_file_open(otc_ep_file *out);
void otc_ep_file_close(otc_ep_file *file);
/* Copies the data to the end of `weights`, and makes the tensor refer to it. */
OrtStatus *otc_ep_store_weight(otc_ep_file *weights, otc_ep_arena *arena, const void *data, size_t bytes,
                               Onnx__TensorProto *tensor);
/* The file of its weights must be open until this returns. */
OrtStatus *otc_ep_load(const Onnx__ModelProto *proto, otc_model **out);
/* A bundle or a packed model, which it copies. */
OrtStatus *otc_ep_load_bytes(otc_ep_bytes bytes, otc_model **out);
OrtStatus *otc_ep_pack(const Onnx__ModelProto *proto, otc_ep_bytes *out);
OrtStatus *otc_ep_read_file(const char *path, otc_ep_bytes *out);

#endif
