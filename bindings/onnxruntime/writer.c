#include "writer.h"

#define MESSAGE(type, name) ((Onnx__##type *)new_message(w, &onnx__##name##__descriptor))
#define ATTRIBUTE_TYPE(name) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##name

typedef otc_ep_writer writer;

/* A graph that is being written. */
typedef struct {
  Onnx__GraphProto *proto;
  otc_ep_index given; /* its inputs and initializers */
} scope;

static void *new_message(const writer *w, const ProtobufCMessageDescriptor *type) {
  void *message = otc_ep_zeroed(w->arena, type->sizeof_message);
  protobuf_c_message_init(type, message);
  return message;
}

/* ---- Tensors ---- */

static OrtStatus *describe(const writer *w, const OrtTensorTypeAndShapeInfo *info,
                           Onnx__TensorProto *tensor) {
  ONNXTensorElementDataType type;
  TRY(ort->GetTensorElementType(info, &type));
  tensor->has_data_type = true;
  tensor->data_type = (int32_t)type;
  TRY(ort->GetDimensionsCount(info, &tensor->n_dims));
  tensor->dims = NEW(w->arena, int64_t, tensor->n_dims + 1);
  return ort->GetDimensions(info, tensor->dims, tensor->n_dims);
}

static OrtStatus *describe_declared(const writer *w, const otc_ep_value *value, Onnx__TensorProto *out) {
  const OrtTypeInfo *type;
  const OrtTensorTypeAndShapeInfo *info;
  if (!value->is_tensor) return otc_ep_fail("'%s' is not a dense tensor", value->name);
  TRY(ort->GetValueInfoTypeInfo(value->info, &type));
  TRY(ort->CastTypeInfoToTensorInfo(type, &info));
  return describe(w, info, out);
}

static void make_empty(Onnx__TensorProto *tensor) {
  if (!tensor->n_dims) tensor->n_dims = 1;
  memset(tensor->dims, 0, tensor->n_dims * sizeof *tensor->dims);
}

static OrtStatus *write_tensor(const writer *w, const OrtValue *value, Onnx__TensorProto *out) {
  OrtTensorTypeAndShapeInfo *info;
  TRY(ort->GetTensorTypeAndShape(value, &info));
  OrtStatus *status = describe(w, info, out);
  ort->ReleaseTensorTypeAndShapeInfo(info);
  TRY(status);
  if (!w->weights) {
    make_empty(out);
    return NULL;
  }
  const void *data;
  size_t bytes;
  TRY(ort->GetTensorSizeInBytes(value, &bytes));
  if (!bytes) return NULL;
  TRY(ort->GetTensorData(value, &data));
  if (!w->is_self_contained) return otc_ep_store_weight(w->weights, w->arena, data, bytes, out);
  if (bytes > INT32_MAX / 2)
    return otc_ep_fail("onnx-tc: a tensor of %zu bytes is too large for a model", bytes);
  out->has_raw_data = true;
  out->raw_data = (ProtobufCBinaryData){bytes, memcpy(otc_ep_zeroed(w->arena, bytes), data, bytes)};
  return NULL;
}

static void add_initializer(const writer *w, scope *s, Onnx__TensorProto *tensor) {
  if (otc_ep_index_get(&s->given, tensor->name)) return;
  otc_ep_index_put(&s->given, w->arena, tensor->name, tensor);
  PUSH(w->arena, s->proto->initializer, s->proto->n_initializer, tensor);
}

/* A constant goes into the graph that reads it, wherever it was defined. */
static OrtStatus *define_if_constant(const writer *w, scope *s, const otc_ep_value *value) {
  if (!value->is_constant || otc_ep_index_get(&s->given, value->name)) return NULL;
  Onnx__TensorProto *tensor = MESSAGE(TensorProto, tensor_proto);
  if (w->weights) {
    const OrtValue *contents;
    TRY(ort->ValueInfo_GetInitializerValue(value->info, &contents));
    if (!contents) return otc_ep_fail("onnx-tc: ONNX Runtime gives no data for '%s'", value->name);
    TRY(write_tensor(w, contents, tensor));
  } else {
    TRY(describe_declared(w, value, tensor)); /* asking for the data would load it */
    make_empty(tensor);
  }
  tensor->name = otc_ep_text(w->arena, value->name);
  add_initializer(w, s, tensor);
  return NULL;
}

/* ---- Inputs and outputs ---- */

static Onnx__TensorShapeProto *write_shape(const writer *w, const Onnx__TensorProto *tensor) {
  Onnx__TensorShapeProto *shape = MESSAGE(TensorShapeProto, tensor_shape_proto);
  for (size_t axis = 0; axis < tensor->n_dims; axis++) {
    Onnx__TensorShapeProto__Dimension *dim =
        MESSAGE(TensorShapeProto__Dimension, tensor_shape_proto__dimension);
    if (tensor->dims[axis] >= 0) {
      dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
      dim->dim_value = tensor->dims[axis];
    }
    PUSH(w->arena, shape->dim, shape->n_dim, dim);
  }
  return shape;
}

static OrtStatus *write_port(const writer *w, const otc_ep_value *value, bool with_shape,
                             Onnx__ValueInfoProto **out) {
  Onnx__ValueInfoProto *port = *out = MESSAGE(ValueInfoProto, value_info_proto);
  port->name = otc_ep_text(w->arena, value->name);
  if (!value->is_tensor) return NULL;
  Onnx__TensorProto *declared = MESSAGE(TensorProto, tensor_proto);
  TRY(describe_declared(w, value, declared));
  Onnx__TypeProto__Tensor *type = MESSAGE(TypeProto__Tensor, type_proto__tensor);
  type->has_elem_type = true;
  type->elem_type = declared->data_type;
  /* ONNX Runtime 1.23 shows an unknown rank as 0. */
  if (with_shape && declared->n_dims) type->shape = write_shape(w, declared);
  port->type = MESSAGE(TypeProto, type_proto);
  port->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
  port->type->tensor_type = type;
  return NULL;
}

static OrtStatus *write_ports(const writer *w, scope *s, const otc_ep_graph *graph, bool with_shapes) {
  Onnx__ValueInfoProto *port;
  for (const otc_ep_value *value = graph->inputs.at; value < graph->inputs.at + graph->inputs.count;
       value++) {
    if (!*value->name || value->is_constant || otc_ep_index_get(&s->given, value->name)) continue;
    TRY(write_port(w, value, with_shapes, &port));
    otc_ep_index_put(&s->given, w->arena, port->name, port);
    PUSH(w->arena, s->proto->input, s->proto->n_input, port);
  }
  for (const otc_ep_value *value = graph->outputs.at; value < graph->outputs.at + graph->outputs.count;
       value++) {
    if (!*value->name) continue;
    TRY(define_if_constant(w, s, value));
    TRY(write_port(w, value, with_shapes, &port));
    PUSH(w->arena, s->proto->output, s->proto->n_output, port);
  }
  return NULL;
}

/* ---- Attributes ---- */

static OrtStatus *read_bytes(const writer *w, const OrtOpAttr *source, OrtOpAttrType type,
                             ProtobufCBinaryData *out) {
  size_t bytes = 0;
  ort->ReleaseStatus(ort->ReadOpAttr(source, type, NULL, 0, &bytes)); /* it fails, and gives the size */
  if (bytes > INT32_MAX / 4) return otc_ep_fail("an attribute has %zu bytes", bytes);
  out->data = NEW(w->arena, uint8_t, bytes + 1);
  return ort->ReadOpAttr(source, type, out->data, bytes, &out->len);
}

static OrtStatus *write_plain_attribute(const writer *w, const OrtOpAttr *source, OrtOpAttrType type,
                                        Onnx__AttributeProto *attr) {
  ProtobufCBinaryData bytes;
  TRY(read_bytes(w, source, type, &bytes));
  switch (type) {
  case ORT_OP_ATTR_INT:
    attr->type = ATTRIBUTE_TYPE(INT);
    attr->has_i = true;
    attr->i = *(int64_t *)bytes.data;
    return NULL;
  case ORT_OP_ATTR_INTS:
    attr->type = ATTRIBUTE_TYPE(INTS);
    attr->n_ints = bytes.len / sizeof(int64_t);
    attr->ints = (int64_t *)bytes.data;
    return NULL;
  case ORT_OP_ATTR_FLOAT:
    attr->type = ATTRIBUTE_TYPE(FLOAT);
    attr->has_f = true;
    attr->f = *(float *)bytes.data;
    return NULL;
  case ORT_OP_ATTR_FLOATS:
    attr->type = ATTRIBUTE_TYPE(FLOATS);
    attr->n_floats = bytes.len / sizeof(float);
    attr->floats = (float *)bytes.data;
    return NULL;
  case ORT_OP_ATTR_STRING:
    attr->type = ATTRIBUTE_TYPE(STRING);
    attr->has_s = true;
    attr->s = bytes;
    return NULL;
  case ORT_OP_ATTR_STRINGS:
    attr->type = ATTRIBUTE_TYPE(STRINGS);
    for (uint8_t *at = bytes.data; at < bytes.data + bytes.len; at += strlen((char *)at) + 1)
      PUSH(w->arena, attr->strings, attr->n_strings, ((ProtobufCBinaryData){strlen((char *)at), at}));
    return NULL;
  default: return otc_ep_fail("attribute '%s' has a type that a plugin cannot read", attr->name);
  }
}

static OrtStatus *write_tensor_attribute(const writer *w, const OrtOpAttr *source,
                                         Onnx__AttributeProto *attr) {
  OrtValue *value;
  TRY(ort->OpAttr_GetTensorAttributeAsOrtValue(source, &value));
  attr->type = ATTRIBUTE_TYPE(TENSOR);
  attr->t = MESSAGE(TensorProto, tensor_proto);
  OrtStatus *status = write_tensor(w, value, attr->t);
  ort->ReleaseValue(value);
  return status;
}

static Onnx__AttributeProto *add_attribute(const writer *w, Onnx__NodeProto *node, const char *name) {
  Onnx__AttributeProto *attr = MESSAGE(AttributeProto, attribute_proto);
  attr->name = otc_ep_text(w->arena, name);
  attr->has_type = true;
  return PUSH(w->arena, node->attribute, node->n_attribute, attr);
}

static OrtStatus *write_attributes(const writer *w, const OrtNode *source, Onnx__NodeProto *node) {
  size_t count;
  TRY(ort->Node_GetNumAttributes(source, &count));
  const OrtOpAttr **attrs = NEW(w->arena, const OrtOpAttr *, count);
  TRY(ort->Node_GetAttributes(source, attrs, count));
  for (size_t i = 0; i < count; i++) {
    const char *name;
    OrtOpAttrType type;
    TRY(ort->OpAttr_GetName(attrs[i], &name));
    TRY(ort->OpAttr_GetType(attrs[i], &type));
    if (type == ORT_OP_ATTR_GRAPH) continue;
    Onnx__AttributeProto *attr = add_attribute(w, node, name);
    TRY(type == ORT_OP_ATTR_TENSOR ? write_tensor_attribute(w, attrs[i], attr)
                                   : write_plain_attribute(w, attrs[i], type, attr));
  }
  return NULL;
}

/* ---- Nodes and graphs ---- */

static OrtStatus *write_graph(const writer *w, const otc_ep_graph *graph, bool with_shapes,
                              Onnx__GraphProto **out);

static OrtStatus *write_subgraphs(const writer *w, const OrtNode *source, Onnx__NodeProto *node) {
  size_t count;
  TRY(ort->Node_GetNumSubgraphs(source, &count));
  const OrtGraph **graphs = NEW(w->arena, const OrtGraph *, count);
  const char **names = NEW(w->arena, const char *, count);
  TRY(ort->Node_GetSubgraphs(source, graphs, count, names));
  for (size_t i = 0; i < count; i++) {
    otc_ep_graph body;
    TRY(otc_ep_read_graph(w->arena, graphs[i], &body));
    Onnx__AttributeProto *attr = add_attribute(w, node, names[i]);
    attr->type = ATTRIBUTE_TYPE(GRAPH);
    TRY(write_graph(w, &body, true, &attr->g));
  }
  return NULL;
}

/* ONNX Runtime offers a subgraph before the node that holds it, so its nodes may be fused already. */
static void unfuse(const writer *w, scope *s, const Onnx__GraphProto *fused) {
  for (size_t i = 0; i < fused->n_initializer; i++) add_initializer(w, s, fused->initializer[i]);
  for (size_t i = 0; i < fused->n_node; i++) PUSH(w->arena, s->proto->node, s->proto->n_node, fused->node[i]);
}

static OrtStatus *write_node(const writer *w, scope *s, const otc_ep_node *source) {
  const Onnx__GraphProto *fused =
      strcmp(source->domain, OTC_EP_NAME) == 0 ? otc_ep_index_get(w->fused, source->name) : NULL;
  if (fused) {
    unfuse(w, s, fused);
    return NULL;
  }
  Onnx__NodeProto *node = MESSAGE(NodeProto, node_proto);
  PUSH(w->arena, s->proto->node, s->proto->n_node, node);
  node->name = otc_ep_text(w->arena, source->name);
  node->op_type = otc_ep_text(w->arena, source->op_type);
  node->domain = otc_ep_text(w->arena, source->domain);
  for (size_t i = 0; i < source->inputs.count; i++) {
    TRY(define_if_constant(w, s, &source->inputs.at[i]));
    PUSH(w->arena, node->input, node->n_input, otc_ep_text(w->arena, source->inputs.at[i].name));
  }
  for (size_t i = 0; i < source->outputs.count; i++)
    PUSH(w->arena, node->output, node->n_output, otc_ep_text(w->arena, source->outputs.at[i].name));
  TRY(write_attributes(w, source->source, node));
  return write_subgraphs(w, source->source, node);
}

static OrtStatus *write_graph(const writer *w, const otc_ep_graph *graph, bool with_shapes,
                              Onnx__GraphProto **out) {
  scope s = { *out = MESSAGE(GraphProto, graph_proto)};
  OrtStatus *status = write_ports(w, &s, graph, with_shapes);
  for (size_t i = 0; !status && i < graph->node_count; i++) status = write_node(w, &s, &graph->nodes[i]);
  otc_ep_index_release(&s.given);
  return status;
}

/* A fixed size stays undeclared: it is only ONNX Runtime's inference, to which the library would hold a run.
 */
static OrtStatus *name_sizes(const writer *w, const otc_ep_value *input, Onnx__TypeProto__Tensor *type) {
  otc_ep_shape declared;
  TRY(otc_ep_read_shape(w->arena, input, &declared));
  if (declared.rank) type->shape = MESSAGE(TensorShapeProto, tensor_shape_proto);
  for (size_t axis = 0; axis < declared.rank; axis++) {
    Onnx__TensorShapeProto__Dimension *dim =
        MESSAGE(TensorShapeProto__Dimension, tensor_shape_proto__dimension);
    PUSH(w->arena, type->shape->dim, type->shape->n_dim, dim);
    if (declared.sizes[axis] >= 0 || !*declared.names[axis]) continue;
    dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
    dim->dim_param = otc_ep_text(w->arena, declared.names[axis]);
  }
  return NULL;
}

static OrtStatus *write_opsets(const writer *w, const OrtGraph *source, Onnx__ModelProto *model) {
  size_t count;
  TRY(ort->Graph_GetNumOperatorSets(source, &count));
  const char **domains = NEW(w->arena, const char *, count);
  int64_t *versions = NEW(w->arena, int64_t, count);
  TRY(ort->Graph_GetOperatorSets(source, domains, versions, count));
  for (size_t i = 0; i < count; i++) {
    Onnx__OperatorSetIdProto *opset = MESSAGE(OperatorSetIdProto, operator_set_id_proto);
    opset->domain = otc_ep_text(w->arena, domains[i]);
    opset->has_version = true;
    opset->version = versions[i];
    PUSH(w->arena, model->opset_import, model->n_opset_import, opset);
  }
  return NULL;
}

OrtStatus *otc_ep_write_model(const writer *w, const OrtGraph *source, const otc_ep_graph *part,
                              Onnx__ModelProto **out) {
  Onnx__ModelProto *model = *out = MESSAGE(ModelProto, model_proto);
  model->has_ir_version = true;
  TRY(ort->Graph_GetOnnxIRVersion(source, &model->ir_version));
  TRY(write_opsets(w, source, model));
  /* The library holds an input to its declared shape, which between two nodes is only a hint. */
  TRY(write_graph(w, part, !w->weights, &model->graph));
  for (size_t i = 0; w->names_sizes && i < model->graph->n_input; i++)
    TRY(name_sizes(w, &part->inputs.at[i], model->graph->input[i]->type->tensor_type));
  return NULL;
}
