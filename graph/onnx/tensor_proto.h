/* Tensors to and from TensorProto. */
#pragma once
#include "base/tensor.h"
#include "graph/onnx/storage.h"
#include "onnx.pb-c.h"
#include <stdio.h>

/* What keeps us from holding such a tensor, as in "has type STRING, which is not supported"; NULL if nothing.
 */
const char *otc_proto_tensor_obstacle(otc_arena *arena, int data_type, size_t rank);

/* `proto` comes from otc_wire_unpack. The result is dense, and its data, which may be unaligned and
 * read-only, lives in `storage`. That of a small type is packed: see otc_as_stored_bytes. */
otc_status otc_proto_read_tensor(otc_storage *storage, const Onnx__TensorProto *proto, otc_tensor *out);
/* The same, written out with its zeros. `proto` has values. */
otc_status otc_proto_read_sparse(otc_storage *storage, const Onnx__SparseTensorProto *proto, otc_tensor *out);
/* The same for a file that is one TensorProto, but never packed. `*name` lives in `storage` too. */
otc_status otc_proto_read_file(otc_storage *storage, otc_file_span file, otc_tensor *out, const char **name);

/* Whether a TensorProto file can hold the tensor. */
otc_status otc_proto_check_writable(const otc_tensor *tensor);
/* Takes a dense tensor that passed that check. Errors of the file show in ferror(file). */
otc_status otc_proto_write_file(FILE *file, const char *name, const otc_tensor *tensor);
