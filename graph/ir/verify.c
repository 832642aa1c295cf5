/* Checks what every pass must keep true. A failure is a fault of onnx-tc, not of the model. */
#include "graph/ir/primitives.h"

static bool has_operands_shape(otc_expr value, int first) {
  for (int i = first; i < value->operand_count; i++)
    if (!otc_shape_equal(&value->operands[i]->shape, &value->shape)) return false;
  return true;
}

/* Outside `axes`. */
static bool keeps_sizes(otc_expr value, otc_expr operand, otc_axes axes) {
  bool keeps = operand->shape.rank == value->shape.rank;
  for (int axis = 0; keeps && axis < value->shape.rank; axis++)
    keeps = axes >> axis & 1 || operand->shape.dims[axis] == value->shape.dims[axis];
  return keeps;
}

static bool is_whole_concat(otc_expr value) {
  otc_size total = 0;
  for (int i = 0; i < value->operand_count; i++) {
    if (!keeps_sizes(value, value->operands[i], 1U << value->axis)) return false;
    total = otc_size_add(total, value->operands[i]->shape.dims[value->axis]);
  }
  return total == value->shape.dims[value->axis];
}

static bool has_right_shape(otc_expr value) {
  otc_expr first = value->operands[0];
  int rank = value->shape.rank;
  if (otc_is_line_primitive(value)) return rank == 3 && keeps_sizes(value, first, 1U << 1);
  switch (value->kind) {
  case OTC_MAP:
  case OTC_CAST: return has_operands_shape(value, 0);
  case OTC_RESHAPE: return otc_size_value(otc_count(value)) == otc_size_value(otc_count(first));
  case OTC_CONCAT: return is_whole_concat(value);
  case OTC_GATHER: return value->operand_count == first->shape.rank + 1 && has_operands_shape(value, 1);
  case OTC_REDUCE: return keeps_sizes(value, first, value->axes);
  case OTC_UPDATE: return keeps_sizes(value, value->operands[1], 1U << value->axis);
  case OTC_PACKED_MATMUL:
    return keeps_sizes(value, first, 1U << (rank - 1)) && value->operands[1]->shape.rank == 2;
  case OTC_SOFTMAX_MATMUL:
  case OTC_MATMUL:
    return first->shape.rank == rank && value->operands[1]->shape.rank == rank &&
           first->shape.dims[rank - 1] == value->operands[1]->shape.dims[rank - 2];
  default: return value->kind == OTC_VIEW || first->shape.rank == rank;
  }
}

static bool has_right_type(otc_expr value) {
  if (value->kind == OTC_MAP)
    return value->operand_count == otc_fns[value->fn].arity &&
           value->dtype == otc_fn_type(value->fn, value->operands[value->operand_count - 1]->dtype);
  if (value->kind == OTC_SORT || value->kind == OTC_SUPPRESS) return !otc_is_float(value->operands[0]->dtype);
  if (value->kind == OTC_UPDATE || value->kind == OTC_SOFTMAX_MATMUL || value->kind == OTC_SCATTER ||
      value->kind == OTC_PERMUTE)
    return value->operands[1]->dtype == value->dtype;
  if (value->kind == OTC_PACKED_MATMUL) return otc_dtypes[value->operands[1]->dtype].size == 1;
  int typed = value->kind == OTC_CAST ? 0 : value->kind == OTC_GATHER ? 1 : value->operand_count;
  for (int i = 0; i < typed; i++)
    if (value->operands[i]->dtype != value->dtype) return false;
  return true;
}

otc_status otc_graph_verify(const otc_graph *graph, int first) {
  for (int id = first; id < graph->values.count; id++) {
    otc_expr value = graph->values.at[id];
    for (int i = 0; i < value->operand_count; i++)
      if (value->operands[i]->id >= id || graph->values.at[value->operands[i]->id] != value->operands[i])
        return otc_fail("operand %d of %%%d is not an earlier value", i, id);
    if (value->operand_count && !has_right_type(value)) return otc_fail("%%%d has the wrong type", id);
    if (value->operand_count && !has_right_shape(value)) return otc_fail("%%%d has the wrong shape", id);
  }
  return OTC_OK;
}
