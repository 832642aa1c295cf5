/* Gives a definition its node's inputs, and takes its outputs. */
#include "base/small_types.h"
#include "graph/ir/interning.h"
#include "graph/ir/packed.h"
#include "graph/onnx/storage.h"
#include "graph/ops/small_types.h"

const otc_node *otc_current_node(const otc_builder *b) { return b->node; }
int otc_opset(const otc_builder *b) { return b->node->opset; }

static otc_expr plain_constant(otc_builder *b, const otc_tensor *stored, int tensor) {
  if (otc_tensor_bytes(stored) <= OTC_MAX_HASHED_BYTES)
    return otc_constant(b, stored->dtype, &stored->shape, stored->data ? stored->data : "");
  otc_value value = {OTC_CONST, stored->dtype, stored->shape, .data = stored->data, .is_stored = true};
  value.deferred = otc_is_deferred(b->graph->model, stored->data);
  value.digest = otc_digest_int((otc_digest){0}, tensor);
  return otc_intern(b, value);
}

/* A large tensor stays packed: its codes outnumber its bytes, so they are no weight, and kernels unpack them.
 */
otc_expr otc_stored_constant(otc_builder *b, const otc_tensor *stored, int tensor) {
  otc_tensor bytes = otc_as_stored_bytes(stored);
  if (!otc_dtypes[stored->dtype].spare_bits) return plain_constant(b, &bytes, tensor);
  int64_t count = otc_shape_count(&stored->shape);
  if (otc_tensor_bytes(&bytes) <= OTC_MAX_HASHED_BYTES) {
    uint8_t *codes = otc_scratch(b, count + 1, 1);
    otc_unpack_small(stored, codes);
    return otc_constant(b, OTC_U8, &stored->shape, codes);
  }
  otc_expr codes = otc_unpack_codes(b, plain_constant(b, &bytes, tensor), bytes.shape.rank - 1,
                                    otc_dtype_bits(stored->dtype));
  return otc_reshape(b, otc_count(codes) == count ? codes : otc_slice(b, codes, 0, 0, count, 1),
                     &stored->shape);
}

otc_expr otc_attribute_constant(otc_builder *b, const otc_attr *attr) {
  return otc_stored_constant(b, &attr->tensor, -1 - (int)(b->node - b->graph->model->nodes.at));
}

otc_expr otc_any_input(otc_builder *b, int index) {
  bool present = index < b->node->input_count && b->node->inputs[index] >= 0;
  return present ? otc_tensor_value(b, b->node->inputs[index]) : NULL;
}

otc_expr otc_optional_input(otc_builder *b, int index) {
  otc_expr value = otc_any_input(b, index);
  if (value && otc_is_collection(value))
    otc_refuse(b, "input %d: expected a tensor, got %s", index, otc_type_text(b, value));
  return value;
}

otc_expr otc_input(otc_builder *b, int index) {
  otc_expr value = otc_optional_input(b, index);
  if (!value) otc_refuse(b, "input %d is required, but it is omitted", index);
  return value;
}

otc_dtype otc_input_type(otc_builder *b, int index) {
  otc_expr value = otc_input(b, index);
  otc_dtype small_type = b->graph->model->tensors.at[b->node->inputs[index]].small_type;
  return small_type ? small_type : value->dtype;
}

otc_expr otc_packed_input(otc_builder *b, int index) {
  if (!otc_dtypes[otc_input_type(b, index)].spare_bits) return NULL;
  const otc_model_tensor *declared = &b->graph->model->tensors.at[b->node->inputs[index]];
  if (!declared->initializer || declared->is_input) return NULL;
  otc_tensor bytes = otc_as_stored_bytes(declared->initializer);
  return plain_constant(b, &bytes, b->node->inputs[index]);
}

bool otc_wants_output(const otc_builder *b, int index) {
  return index < b->node->output_count && b->node->outputs[index] >= 0;
}

void otc_set_output(otc_builder *b, int index, otc_expr value) {
  if (otc_wants_output(b, index)) b->graph->tensors[b->node->outputs[index]] = value;
}

static bool has_symbolic_sizes(otc_expr value) {
  for (int i = 0; otc_is_collection(value) && i < value->operand_count; i++)
    if (has_symbolic_sizes(value->operands[i])) return true;
  return value->depends_on_sizes || otc_shape_is_symbolic(&value->shape);
}

void otc_require_exact_inputs(otc_builder *b) {
  for (int i = 0; i < b->node->needs.count; i++)
    if (has_symbolic_sizes(otc_tensor_value(b, b->node->needs.at[i]))) otc_pin_sizes(b);
}
