/* Operators that make a tensor from attributes, shapes or a few numbers. */
#include "graph/ops/support.h"
#include <math.h>

static otc_expr constant(otc_builder *b) {
  const otc_node *node = otc_current_node(b);
  if (node->attr_count != 1) otc_refuse(b, "expected one attribute, got %d", node->attr_count);
  static const otc_attr_kind kinds[] = {OTC_ATTR_TENSOR, OTC_ATTR_TENSOR, OTC_ATTR_INT,
                                        OTC_ATTR_INTS,   OTC_ATTR_FLOAT,  OTC_ATTR_FLOATS};
  const char *name = node->attrs[0].name;
  const otc_attr *attr = otc_required_attr(b, name, kinds[otc_find_word(node->op->attributes, name)]);
  if (attr->kind == OTC_ATTR_TENSOR) return otc_attribute_constant(b, attr);
  otc_shape shape = {attr->kind == OTC_ATTR_INTS || attr->kind == OTC_ATTR_FLOATS, {attr->count}};
  if (attr->kind == OTC_ATTR_INT || attr->kind == OTC_ATTR_INTS)
    return otc_constant(b, OTC_I64, &shape, attr->ints);
  return otc_constant(b, OTC_F32, &shape, attr->floats);
}

static otc_expr constant_of_shape(otc_builder *b) {
  otc_expect_kind(b, "input", otc_input(b, 0), "i");
  otc_expr given = otc_specialise_axes(b, otc_input(b, 0), ~0U); /* in any shape, as in ONNX Runtime */
  int64_t rank = otc_expect_range(b, "the number of axes", otc_count(given), 0, OTC_MAX_RANK);
  const otc_size *sizes = rank ? otc_known_sizes(b, given) : NULL;
  otc_shape shape = {0};
  for (int64_t i = 0; i < rank; i++) otc_append_dim(b, &shape, sizes[i]);
  const otc_attr *value = otc_find_attr(b, "value", OTC_ATTR_TENSOR);
  if (!value) return otc_broadcast(b, otc_number(b, OTC_F32, 0), &shape);
  otc_expect_count(b, "value", otc_shape_count(&value->tensor.shape), 1);
  if (otc_is_small(value->tensor.dtype))
    return otc_broadcast(b, otc_reshape(b, otc_attribute_constant(b, value), &(otc_shape){0}), &shape);
  return otc_broadcast(b, otc_literal(b, value->tensor.dtype, otc_tensor_get(&value->tensor, 0)), &shape);
}

static int64_t clamp_axis(int64_t axis, int rank) {
  return axis < 0 ? otc_max_i64(axis + rank, 0) : otc_min_i64(axis, rank);
}

static otc_expr shape_of(otc_builder *b) {
  const otc_shape *shape = &otc_input(b, 0)->shape; /* lives as long as the graph */
  int64_t start = clamp_axis(otc_attr_int(b, "start", 0), shape->rank);
  int64_t end = clamp_axis(otc_attr_int(b, "end", shape->rank), shape->rank);
  return otc_size_tensor(b, OTC_SHAPE(otc_max_i64(end - start, 0)), shape->dims + start);
}

static otc_expr size_of(otc_builder *b) {
  otc_size *size = otc_scratch(b, 1, sizeof *size);
  *size = otc_count(otc_input(b, 0));
  return otc_size_tensor(b, &(otc_shape){0}, size);
}

static otc_scalar range_argument(otc_builder *b, int index, const char *name) {
  otc_expr value = otc_scalar_input(b, index, name);
  otc_dtype type = otc_input(b, 0)->dtype;
  if (value->dtype != type)
    otc_refuse(b, "'%s': expected %s, got %s", name, otc_dtypes[type].name, otc_dtypes[value->dtype].name);
  otc_tensor known = otc_known(b, value);
  return otc_tensor_get(&known, 0);
}

/* The size that `bound` is, or that it is a float of; exporters write Range(0.0, float(length)). */
static otc_size range_bound(otc_builder *b, int index, const char *name) {
  otc_expr bound = otc_input(b, index);
  otc_expect_count(b, name, otc_count(bound), 1);
  if (bound->dtype != otc_input(b, 0)->dtype || otc_is_half(bound->dtype)) otc_pin_sizes(b);
  otc_scalar number;
  const double exact = 1 << 24; /* in float32 */
  if (!otc_is_float(bound->dtype))
    return otc_expect_size(b, name, *otc_known_sizes(b, bound), -OTC_MAX_EXTENT, OTC_MAX_EXTENT);
  if (otc_is_splat(bound, &number) && number.f == floor(number.f) && fabs(number.f) <= exact)
    return (int64_t)number.f;
  while (otc_is_view(bound) && otc_count(bound->operands[0]) == 1) bound = bound->operands[0];
  if (bound->kind != OTC_CAST || otc_is_float(bound->operands[0]->dtype)) otc_pin_sizes(b);
  return otc_expect_size(b, name, *otc_known_sizes(b, bound->operands[0]), 0, (int64_t)exact);
}

static otc_expr range_of_sizes(otc_builder *b) {
  otc_size start = range_bound(b, 0, "start"), limit = range_bound(b, 1, "limit"),
           delta = range_bound(b, 2, "delta");
  if (otc_is_symbolic(delta) || !delta) otc_pin_sizes(b);
  otc_size distance = delta > 0 ? otc_size_sub(limit, start) : otc_size_sub(start, limit);
  otc_size count = otc_size_ceil_div(otc_size_max(distance, 0), delta > 0 ? delta : -delta);
  otc_expr steps = otc_iota(b, OTC_SHAPE(count), 0);
  if (delta != 1) steps = otc_with(b, OTC_MUL, steps, (double)delta);
  return otc_narrow(b, start ? otc_with_size(b, OTC_ADD, steps, start) : steps);
}

static otc_expr range(otc_builder *b) {
  otc_dtype type = otc_input(b, 0)->dtype;
  bool real = otc_is_float(type);
  if (!real) otc_expect_kind(b, "start", otc_input(b, 0), "i");
  for (int i = 0; i < 3; i++)
    if (otc_input(b, i)->depends_on_sizes) return range_of_sizes(b);
  otc_scalar start = range_argument(b, 0, "start"), limit = range_argument(b, 1, "limit"),
             delta = range_argument(b, 2, "delta");
  if (real ? delta.f == 0 : delta.i == 0) otc_refuse(b, "'delta': expected a number other than 0");
  double count =
      ceil(real ? (limit.f - start.f) / delta.f : (double)((__int128)limit.i - start.i) / (double)delta.i);
  if (!(count <= (double)OTC_MAX_EXTENT)) otc_refuse(b, "expected at most 2^48 elements, got %g", count);
  otc_expr steps = otc_iota(b, OTC_SHAPE((int64_t)fmax(count, 0)), 0);
  if (real) {
    bool in_double = otc_attr_dtype(b, "stash_type", OTC_F32) == OTC_F64 && otc_is_half(type);
    steps = otc_cast(b, steps, in_double ? OTC_F64 : otc_compute_type(type));
    return otc_narrow(b, otc_with(b, OTC_ADD, otc_with(b, OTC_MUL, steps, delta.f), start.f));
  }
  if (delta.i != 1) steps = otc_mul(b, steps, otc_literal(b, OTC_I64, delta));
  if (otc_is_symbolic(start.i)) otc_pin_sizes(b); /* it only looks like a size */
  return otc_narrow(b, start.i ? otc_with_size(b, OTC_ADD, steps, start.i) : steps);
}

/* Column minus row, for the last two axes. */
static otc_expr diagonal_number(otc_builder *b, otc_expr x) {
  const otc_size *matrix = x->shape.dims + x->shape.rank - 2;
  return otc_sub(b, otc_positions(b, matrix[1], 1, 2), otc_positions(b, matrix[0], 0, 2));
}

static otc_expr eye_like(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_expect_rank(b, "input", x, 2, 2);
  otc_expr ones = otc_with_size(b, OTC_EQ, diagonal_number(b, x), otc_attr_int(b, "k", 0));
  return otc_cast(b, ones, otc_attr_dtype(b, "dtype", x->dtype));
}

static otc_expr trilu(otc_builder *b) {
  otc_expr x = otc_input(b, 0), k = otc_scalar_input(b, 1, "k");
  otc_expect_rank(b, "input", x, 2, OTC_MAX_RANK);
  otc_fn keeps = otc_attr_flag(b, "upper", true) ? OTC_GE : OTC_LE;
  otc_expr kept = otc_binary(b, keeps, diagonal_number(b, x), k ? k : otc_number(b, OTC_I64, 0));
  return otc_select(b, kept, x, otc_number(b, x->dtype, 0));
}

static otc_expr one_hot(otc_builder *b) {
  otc_expr indices = otc_cast(b, otc_input(b, 0), OTC_I64), values = otc_input(b, 2);
  otc_expect_shape(b, "values", values, OTC_SHAPE(2));
  otc_tensor known = otc_known(b, otc_cast(b, otc_scalar_input(b, 1, "depth"), OTC_I64));
  int64_t depth = otc_expect_range(b, "depth", otc_tensor_get(&known, 0).i, 1, OTC_MAX_EXTENT);
  int rank = indices->shape.rank + 1, axis = otc_attr_axis(b, -1, rank);
  if (otc_opset(b) >= 11) /* before, a negative index selects nothing */
    indices =
        otc_select(b, otc_with(b, OTC_LT, indices, 0), otc_with_size(b, OTC_ADD, indices, depth), indices);
  otc_expr hot =
      otc_binary(b, OTC_EQ, otc_unsqueeze(b, indices, 1U << axis), otc_positions(b, depth, axis, rank));
  return otc_select(b, hot, otc_slice(b, values, 0, 1, 1, 1), otc_slice(b, values, 0, 0, 1, 1));
}

const otc_op otc_constant_ops[] = {
    {"Constant", 1, constant, "value", 0, 0, .runs = OTC_RUNS_WHILE_PLANNING},
    {"Constant", 11, constant, "value sparse_value", 0, 0, .runs = OTC_RUNS_WHILE_PLANNING},
    {"Constant", 12, constant, "value sparse_value value_int value_ints value_float value_floats", 0, 0,
     .runs = OTC_RUNS_WHILE_PLANNING},
    {"ConstantOfShape", 9, constant_of_shape, "value", 1, 1},
    {"EyeLike", 9, eye_like, "dtype k", 1, 1},
    {"OneHot", 9, one_hot, "axis", 3, 3},
    {"Range", 11, range, "", 3, 3},
    {"Range", 27, range, "stash_type", 3, 3},
    {"Shape", 1, shape_of, "", 1, 1, .runs = OTC_RUNS_WHILE_PLANNING, .reads_only_shapes = true},
    {"Shape", 15, shape_of, "start end", 1, 1, .runs = OTC_RUNS_WHILE_PLANNING, .reads_only_shapes = true},
    {"Size", 1, size_of, "", 1, 1, .runs = OTC_RUNS_WHILE_PLANNING, .reads_only_shapes = true},
    {"Trilu", 14, trilu, "upper", 1, 2},
    {0},
};
