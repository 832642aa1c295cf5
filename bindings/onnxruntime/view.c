#include "view.h"

static OrtStatus *read_value(const OrtValueInfo *info, otc_ep_value *out) {
  *out = (otc_ep_value){info, "", .is_tensor = true};
  if (!info) return NULL;
  const OrtTypeInfo *type = NULL;
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  TRY(ort->GetValueInfoName(info, &out->name));
  /* It fails for a value that has no type, as one in a subgraph may. */
  ort->ReleaseStatus(ort->GetValueInfoTypeInfo(info, &type));
  if (type) TRY(ort->GetOnnxTypeFromTypeInfo(type, &kind));
  out->is_tensor = kind == ONNX_TYPE_TENSOR;
  return ort->ValueInfo_IsConstantInitializer(info, &out->is_constant);
}

static OrtStatus *read_values(otc_ep_arena *arena, const OrtValueInfo **infos, otc_ep_values *out) {
  out->at = NEW(arena, otc_ep_value, out->count);
  for (size_t i = 0; i < out->count; i++) TRY(read_value(infos[i], &out->at[i]));
  return NULL;
}

#define READ_VALUES(owner, list, out)                                                                        \
  do {                                                                                                       \
    TRY(ort->owner##_GetNum##list(source, &(out)->count));                                                   \
    const OrtValueInfo **infos = NEW(arena, const OrtValueInfo *, (out)->count);                             \
    TRY(ort->owner##_Get##list(source, infos, (out)->count));                                                \
    TRY(read_values(arena, infos, out));                                                                     \
  } while (0)

OrtStatus *otc_ep_read_node(otc_ep_arena *arena, const OrtNode *source, otc_ep_node *out) {
  out->source = source;
  TRY(ort->Node_GetName(source, &out->name));
  TRY(ort->Node_GetOperatorType(source, &out->op_type));
  TRY(ort->Node_GetDomain(source, &out->domain));
  READ_VALUES(Node, Inputs, &out->inputs);
  READ_VALUES(Node, ImplicitInputs, &out->captures);
  READ_VALUES(Node, Outputs, &out->outputs);
  return NULL;
}

OrtStatus *otc_ep_read_graph(otc_ep_arena *arena, const OrtGraph *source, otc_ep_graph *out) {
  READ_VALUES(Graph, Inputs, &out->inputs);
  READ_VALUES(Graph, Outputs, &out->outputs);
  TRY(ort->Graph_GetNumNodes(source, &out->node_count));
  const OrtNode **nodes = NEW(arena, const OrtNode *, out->node_count);
  TRY(ort->Graph_GetNodes(source, nodes, out->node_count));
  out->nodes = NEW(arena, otc_ep_node, out->node_count);
  for (size_t i = 0; i < out->node_count; i++) TRY(otc_ep_read_node(arena, nodes[i], &out->nodes[i]));
  return NULL;
}

OrtStatus *otc_ep_read_shape(otc_ep_arena *arena, const otc_ep_value *tensor, otc_ep_shape *out) {
  const OrtTypeInfo *type;
  const OrtTensorTypeAndShapeInfo *info;
  TRY(ort->GetValueInfoTypeInfo(tensor->info, &type));
  TRY(ort->CastTypeInfoToTensorInfo(type, &info));
  TRY(ort->GetDimensionsCount(info, &out->rank));
  out->sizes = NEW(arena, int64_t, out->rank + 1);
  out->names = NEW(arena, const char *, out->rank + 1);
  TRY(ort->GetDimensions(info, out->sizes, out->rank));
  return ort->GetSymbolicDimensions(info, out->names, out->rank);
}
