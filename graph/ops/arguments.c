/* Reads and checks a node's attributes and inputs. */
#include "graph/ops/support.h"
#include <string.h>

static const char *const attr_kinds[] = {
    [OTC_ATTR_OTHER] = "a value of an unsupported type",
    [OTC_ATTR_INT] = "an integer",
    [OTC_ATTR_FLOAT] = "a float",
    [OTC_ATTR_STRING] = "a string",
    [OTC_ATTR_TENSOR] = "a tensor",
    [OTC_ATTR_INTS] = "a list of integers",
    [OTC_ATTR_FLOATS] = "a list of floats",
    [OTC_ATTR_STRINGS] = "a list of strings",
    [OTC_ATTR_GRAPH] = "a graph",
    [OTC_ATTR_TYPE] = "a type",
};

const otc_attr *otc_find_attr(otc_builder *b, const char *name, otc_attr_kind kind) {
  const otc_node *node = otc_current_node(b);
  for (int i = 0; i < node->attr_count; i++) {
    const otc_attr *attr = &node->attrs[i];
    if (strcmp(attr->name, name) != 0) continue;
    if (attr->kind != kind)
      otc_refuse(b, "attribute '%s': expected %s, got %s", name, attr_kinds[kind], attr_kinds[attr->kind]);
    bool has_settings = (kind == OTC_ATTR_INT || kind == OTC_ATTR_INTS) && node->input_count;
    for (int k = 0; has_settings && k < (kind == OTC_ATTR_INT ? 1 : attr->count); k++)
      if (otc_is_symbolic(attr->ints[k]))
        otc_refuse(b, "attribute '%s': %" PRId64 " is out of range", name, attr->ints[k]);
    return attr;
  }
  return NULL;
}

const otc_attr *otc_required_attr(otc_builder *b, const char *name, otc_attr_kind kind) {
  const otc_attr *attr = otc_find_attr(b, name, kind);
  if (!attr) otc_refuse(b, "attribute '%s' is required, but it is missing", name);
  return attr;
}

int64_t otc_attr_int(otc_builder *b, const char *name, int64_t fallback) {
  const otc_attr *attr = otc_find_attr(b, name, OTC_ATTR_INT);
  return attr ? attr->ints[0] : fallback;
}

int64_t otc_attr_positive(otc_builder *b, const char *name) {
  return otc_expect_range(b, name, otc_required_attr(b, name, OTC_ATTR_INT)->ints[0], 1, OTC_MAX_EXTENT);
}

bool otc_attr_flag(otc_builder *b, const char *name, bool fallback) {
  int64_t value = otc_attr_int(b, name, fallback);
  if (value != 0 && value != 1) otc_refuse(b, "attribute '%s': expected 0 or 1, got %" PRId64, name, value);
  return value;
}

bool otc_attr_nonzero(otc_builder *b, const char *name) { return otc_attr_int(b, name, 0) != 0; }

double otc_attr_float(otc_builder *b, const char *name, float fallback) {
  const otc_attr *attr = otc_find_attr(b, name, OTC_ATTR_FLOAT);
  return attr ? attr->floats[0] : fallback;
}

int otc_attr_choice(otc_builder *b, const char *name, const char *choices) {
  const otc_attr *attr = otc_find_attr(b, name, OTC_ATTR_STRING);
  if (!attr) return 0;
  int choice = otc_find_word(choices, attr->strings[0]);
  if (choice < 0)
    otc_refuse(b, "attribute '%s': expected one of: %s; got '%s'", name, choices, attr->strings[0]);
  return choice;
}

otc_dtype otc_attr_any_dtype(otc_builder *b, const char *name, otc_dtype fallback) {
  const otc_attr *attr = (fallback ? otc_find_attr : otc_required_attr)(b, name, OTC_ATTR_INT);
  if (!attr || (fallback && !attr->ints[0])) return fallback;
  otc_dtype dtype = otc_dtype_from_onnx(attr->ints[0]);
  if (!dtype)
    otc_refuse(
        b, "attribute '%s': expected bool, an integer or a float other than float6, got ONNX type %" PRId64,
        name, attr->ints[0]);
  return dtype;
}

otc_dtype otc_attr_dtype(otc_builder *b, const char *name, otc_dtype fallback) {
  otc_dtype dtype = otc_attr_any_dtype(b, name, fallback);
  if (otc_is_small(dtype))
    otc_refuse(
        b, "attribute '%s': expected bool, an integer of 8 to 64 bits or a float of 16 to 64 bits, got %s",
        name, otc_dtypes[dtype].name);
  return dtype;
}

otc_ints otc_attr_ints(otc_builder *b, const char *name) {
  static const int64_t empty[1];
  const otc_attr *attr = otc_find_attr(b, name, OTC_ATTR_INTS);
  return attr ? (otc_ints){attr->count, attr->count ? attr->ints : empty} : (otc_ints){0};
}

int otc_attr_axis(otc_builder *b, int64_t fallback, int rank) {
  return otc_axis(b, otc_attr_int(b, "axis", fallback), rank);
}

otc_ints otc_input_sizes(otc_builder *b, int index, const char *name) {
  otc_expr input = otc_optional_input(b, index);
  if (!input) return (otc_ints){0};
  otc_expect_kind(b, name, input, "i");
  bool is_row = input->shape.rank == 2 && input->shape.dims[0] == 1;
  if (!is_row) otc_expect_rank(b, name, input, 0, 1);
  input = otc_specialise_axes(b, input, ~0U);
  if (otc_count(input) > INT32_MAX)
    otc_refuse(b, "'%s' is too long: %" PRId64 " values", name, otc_count(input));
  int count = (int)otc_count(input);
  return (otc_ints){count, count ? otc_known_sizes(b, input) : otc_scratch(b, 1, sizeof(otc_size))};
}

otc_ints otc_input_ints(otc_builder *b, int index, const char *name) {
  otc_ints numbers = otc_input_sizes(b, index, name);
  for (int i = 0; i < numbers.count; i++) ((int64_t *)numbers.at)[i] = otc_size_specialise(numbers.at[i]);
  return numbers;
}

otc_ints otc_attr_or_input_sizes(otc_builder *b, const char *name, int index) {
  otc_ints attr = otc_attr_ints(b, name);
  return attr.at ? attr : otc_input_sizes(b, index, name);
}

otc_ints otc_attr_or_input_ints(otc_builder *b, const char *name, int index) {
  otc_ints attr = otc_attr_ints(b, name);
  return attr.at ? attr : otc_input_ints(b, index, name);
}

otc_shape otc_input_shape(otc_builder *b, int index, const char *name) {
  otc_ints sizes = otc_input_sizes(b, index, name);
  otc_shape shape = {0};
  for (int i = 0; i < sizes.count; i++) otc_append_dim(b, &shape, sizes.at[i]);
  return shape;
}

otc_expr otc_scalar_input(otc_builder *b, int index, const char *name) {
  otc_expr input = otc_optional_input(b, index);
  if (!input) return NULL;
  otc_expect_count(b, name, otc_count(input), 1);
  return otc_reshape(b, input, &(otc_shape){0});
}

otc_expr otc_float_input(otc_builder *b, int index) {
  otc_expr input = otc_input(b, index);
  if (!otc_is_float(input->dtype))
    otc_refuse(b, "input %d: expected a float type, got %s", index, otc_dtypes[input->dtype].name);
  return otc_widen(b, input);
}

otc_expr otc_narrow(otc_builder *b, otc_expr result) { return otc_cast(b, result, otc_input(b, 0)->dtype); }

int64_t otc_expect_range(otc_builder *b, const char *name, int64_t value, int64_t low, int64_t high) {
  if (value < low) otc_refuse(b, "'%s': expected at least %" PRId64 ", got %" PRId64, name, low, value);
  if (value > high) otc_refuse(b, "'%s': expected at most %" PRId64 ", got %" PRId64, name, high, value);
  return value;
}

otc_size otc_expect_size(otc_builder *b, const char *name, otc_size size, otc_size low, otc_size high) {
  if (!otc_size_at_most(low, size) || !otc_size_at_most(size, high))
    otc_expect_range(b, name, otc_size_value(size), otc_size_value(low), otc_size_value(high));
  return size;
}

void otc_expect_count(otc_builder *b, const char *name, otc_size count, otc_size expected) {
  if (!otc_size_equal(count, expected))
    otc_refuse(b, "'%s': expected %" PRId64 " value(s), got %" PRId64, name, expected, count);
}

void otc_expect_rank(otc_builder *b, const char *name, otc_expr x, int low, int high) {
  if (x->shape.rank >= low && x->shape.rank <= high) return;
  otc_shape_label given = otc_shape_text(&x->shape);
  if (low == high) otc_refuse(b, "'%s': expected rank %d, got shape %s", name, low, given.text);
  otc_refuse(b, "'%s': expected rank %d to %d, got shape %s", name, low, high, given.text);
}

void otc_expect_shape(otc_builder *b, const char *name, otc_expr x, const otc_shape *shape) {
  if (!otc_shapes_agree(&x->shape, shape))
    otc_refuse(b, "'%s': expected shape %s, got %s", name, otc_shape_text(shape).text,
               otc_shape_text(&x->shape).text);
}

void otc_expect_kind(otc_builder *b, const char *name, otc_expr x, const char *kinds) {
  if (strchr(kinds, otc_dtypes[x->dtype].kind)) return;
  const char *expected = *kinds == 'b'        ? "bool"
                         : *kinds == 'f'      ? "a float type"
                         : strchr(kinds, 'u') ? "an integer type"
                                              : "a signed integer type";
  otc_refuse(b, "'%s': expected %s, got %s", name, expected, otc_dtypes[x->dtype].name);
}

otc_size otc_extent_product(otc_builder *b, otc_size x, otc_size y) {
  if (!otc_are_numbers(x, y)) return otc_size_mul(x, y); /* checked when it is in a shape */
  int64_t product;
  if (__builtin_mul_overflow(x, y, &product) || product > OTC_MAX_EXTENT)
    otc_refuse(b, "a size of %" PRId64 " times %" PRId64 " is more than 2^48", x, y);
  return product;
}

otc_size otc_divide_evenly(otc_builder *b, const char *name, otc_size total, otc_size parts) {
  if (otc_size_below(parts, 1) || !otc_size_equal(otc_size_mod(total, parts), 0))
    otc_refuse(b, "%s: expected a multiple of %" PRId64 ", got %" PRId64, name, parts, total);
  return otc_size_div(total, parts);
}

int otc_axis(otc_builder *b, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) otc_refuse(b, "axis %" PRId64 " is outside rank %d", axis, rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

otc_ints otc_axis_list(otc_builder *b, otc_ints axes, int rank) {
  int64_t *list = otc_scratch(b, OTC_MAX_RANK, sizeof *list);
  int count = axes.at ? axes.count : rank;
  otc_axes seen = 0;
  for (int i = 0; i < count; i++) {
    int axis = axes.at ? otc_axis(b, axes.at[i], rank) : i;
    if (otc_has_axis(seen, axis)) otc_refuse(b, "axis %d is given twice", axis);
    seen |= 1U << axis;
    list[i] = axis;
  }
  return (otc_ints){count, list};
}

otc_axes otc_axis_set(otc_builder *b, otc_ints axes, int rank) {
  if (!axes.at) return otc_axis_span(0, rank);
  otc_axes set = 0;
  for (int i = 0; i < axes.count; i++) set |= 1U << otc_axis(b, axes.at[i], rank);
  return set;
}
