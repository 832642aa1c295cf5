/* Edits a copy of a model's ONNX message. No tensor's elements enter it: the new model's storage is lent them
 * as external data, so none is copied, and a message's limit of 2 GB does not apply. */
#pragma once
#include "graph/onnx/model.h"
#include "graph/onnx/wire.h"

/* Start from the first two fields, and release the arena afterwards. */
typedef struct {
  const otc_model *original;
  otc_storage *storage; /* of the new model */
  otc_arena arena;      /* holds the whole message, so that any part can be replaced or dropped */
  Onnx__ModelProto *message;
  otc_table names; /* of the tensors of all graphs */
  OTC_LIST(Onnx__TensorProto *) added;
  size_t locations; /* that are given out */
} otc_editor;

otc_status otc_begin_edit(otc_editor *e);
/* The result lives in the new storage. */
otc_status otc_finish_edit(otc_editor *e, otc_file_span *out);

/* A storage for otc_proto_read_tensor that finds the original's data. The caller releases it. */
otc_storage otc_reader_of_original(const otc_editor *e);

void otc_reserve_name(otc_editor *e, const char *name);
/* "base/role", or a variant of it that no tensor has. */
char *otc_new_name(otc_editor *e, const char *base, const char *role);
/* Adds an initializer that all graphs see. The new storage takes `tensor.data`, which is from malloc. */
void otc_add_initializer(otc_editor *e, char *name, otc_tensor tensor);

/* `inputs` ends with NULL. */
Onnx__NodeProto *otc_new_node(otc_editor *e, const char *op_type, char *name, char *const *inputs,
                              char *output);
void otc_add_int_attribute(otc_editor *e, Onnx__NodeProto *node, const char *name, int64_t value);
