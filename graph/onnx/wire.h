/* Unpacks ONNX messages with protobuf-c, which by itself would copy every weight, recurse without limit, cut
 * strings at a NUL and allocate whatever a file asks for. */
#pragma once
#include "graph/onnx/storage.h"
#include "onnx.pb-c.h"

/* Elements that were left in the file. In an unpacked TensorProto, `raw_data` holds one of these. */
typedef struct {
  otc_file_span bytes;
  int data_type; /* the type that their field is for, or 0 if it is for any */
} otc_stored_elements;

/* `what` names the message in errors: "an ONNX model". The result points into `file`, and lacks documentation
 * and metadata, except a model's own and its main graph's description. Free it with
 * protobuf_c_message_free_unpacked and no allocator. */
otc_status otc_wire_unpack(const ProtobufCMessageDescriptor *type, const char *what, otc_file_span file,
                           ProtobufCMessage **out);

/* Counts the messages in a field, for a walk that looks for tensors. `*children` points into `message`. */
size_t otc_child_messages(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                          ProtobufCMessage ***children);
