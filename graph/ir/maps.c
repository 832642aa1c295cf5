/* Builds leaves and scalar maps. */
#include "graph/ir/interning.h"

#include <assert.h>

static otc_expr constant(otc_builder *b, otc_dtype dtype, const otc_shape *shape, const void *data,
                         bool is_size) {
  otc_value value = {.kind = OTC_CONST,
                     .dtype = dtype,
                     .shape = otc_checked_shape(b, shape),
                     .data = data,
                     .is_size = is_size};
  if (otc_is_symbolic(otc_count(&value))) otc_pin_sizes(b);
  value.digest = otc_digest_bytes((otc_digest){0}, data, (size_t)otc_bytes(&value));
  return otc_intern(b, value);
}

otc_expr otc_constant(otc_builder *b, otc_dtype dtype, const otc_shape *shape, const void *data) {
  return constant(b, dtype, shape, data, false);
}

static otc_expr scalar(otc_builder *b, otc_dtype dtype, otc_scalar value, bool is_size) {
  void *data = otc_scratch(b, 1, sizeof value);
  otc_store_scalars(dtype, data, 0, 1, &value);
  return constant(b, dtype, &(otc_shape){0}, data, is_size);
}

otc_expr otc_literal(otc_builder *b, otc_dtype dtype, otc_scalar value) {
  return scalar(b, dtype, value, false);
}

otc_expr otc_number(otc_builder *b, otc_dtype dtype, double value) {
  return scalar(b, dtype, otc_cast_scalar((otc_scalar){.f = value}, OTC_F64, dtype), false);
}

otc_expr otc_size_tensor(otc_builder *b, const otc_shape *shape, const otc_size *sizes) {
  otc_value value = {OTC_CONST, OTC_I64, *shape, .data = sizes};
  for (int64_t i = 0; i < otc_count(&value); i++) value.depends_on_sizes |= otc_is_symbolic(sizes[i]);
  if (!value.depends_on_sizes) return otc_constant(b, OTC_I64, shape, sizes);
  value.digest = otc_digest_bytes((otc_digest){1}, sizes, (size_t)otc_bytes(&value));
  return otc_intern(b, value);
}

otc_expr otc_size_literal(otc_builder *b, otc_dtype dtype, otc_size value) {
  if (b->graph->sizes && otc_is_symbolic(value))
    return otc_cast(
        b, otc_size_tensor(b, &(otc_shape){0}, otc_arena_copy(&b->graph->arena, &value, sizeof value)),
        dtype);
  otc_scalar number = otc_cast_scalar((otc_scalar){.i = value}, OTC_I64, dtype);
  bool exact = value >= 0 && value <= OTC_LARGEST_SIZE && otc_cast_scalar(number, dtype, OTC_I64).i == value;
  return scalar(b, dtype, number, exact);
}

otc_expr otc_iota(otc_builder *b, const otc_shape *shape, int axis) {
  if (axis < 0 || axis >= shape->rank) otc_refuse(b, "axis %d is outside rank %d", axis, shape->rank);
  otc_expr line =
      otc_intern(b, (otc_value){.kind = OTC_IOTA, .dtype = OTC_I64, .shape = {1, {shape->dims[axis]}}});
  otc_view_map map = {0};
  map.step[axis] = 1;
  return otc_view(b, line, shape, &map);
}

bool otc_is_splat(otc_expr value, otc_scalar *number) {
  if (!value->constant || value->stored_elements != 1 || value->is_argument) return false;
  while (otc_is_view(value)) value = value->operands[0];
  if (value->kind != OTC_CONST || value->depends_on_sizes) return false;
  otc_load_scalars(value->dtype, value->data, 0, 1, number);
  return true;
}

static otc_expr map(otc_builder *b, otc_fn fn, otc_expr *operands) {
  int arity = otc_fns[fn].arity;
  assert(arity >= 1 && arity <= 3);
  otc_dtype type = operands[arity - 1]->dtype, result = otc_fn_type(fn, type);
  if (arity > 1) otc_check_same_type(b, operands[arity - 2], operands[arity - 1]);
  if (!result) otc_refuse(b, "%s is not defined for %s", otc_fns[fn].name, otc_dtypes[type].name);
  otc_shape shape = operands[0]->shape;
  for (int i = 1; i < arity; i++) shape = otc_broadcast_shapes(b, &shape, &operands[i]->shape);
  for (int i = 0; i < arity; i++) operands[i] = otc_broadcast(b, operands[i], &shape);
  return otc_intern(b, (otc_value){OTC_MAP, result, shape, arity, operands, .fn = fn});
}

otc_expr otc_unary(otc_builder *b, otc_fn fn, otc_expr x) { return map(b, fn, (otc_expr[3]){x, x, x}); }

otc_expr otc_binary(otc_builder *b, otc_fn fn, otc_expr x, otc_expr y) {
  return map(b, fn, (otc_expr[3]){x, y, y});
}

otc_expr otc_select(otc_builder *b, otc_expr condition, otc_expr x, otc_expr y) {
  if (condition->dtype != OTC_BOOL)
    otc_refuse(b, "expected a bool condition, got %s", otc_dtypes[condition->dtype].name);
  return map(b, OTC_SELECT, (otc_expr[]){condition, x, y});
}

otc_expr otc_cast(otc_builder *b, otc_expr x, otc_dtype dtype) {
  if (dtype == OTC_NO_DTYPE) otc_refuse(b, "the target type is not supported");
  if (x->dtype == dtype) return x;
  otc_scalar number;
  if (otc_is_splat(x, &number))
    return otc_broadcast(b, otc_literal(b, dtype, otc_cast_scalar(number, x->dtype, dtype)), &x->shape);
  return otc_intern(b, (otc_value){OTC_CAST, dtype, x->shape, 1, &x});
}
