#include "graph/comprehension/operator.h"

#include "graph/comprehension/translator.h"
#include "graph/ir/interning.h"
#include "tc/arguments.h"
#include "tc/errors.h"
#include "tc/text.h"
#include <string.h>

enum { LARGEST_UNROLLED_SIZE = 16 };

void otc_refuse_at(otc_translator *t, int place, const char *format, ...) {
  va_list args;
  va_start(args, format);
  otc_status status = otc_tc_error_at(t->source, t->source + place, format, args);
  va_end(args);
  otc_require(t->b, status);
  __builtin_unreachable();
}

static otc_status text_attribute(const otc_node *node, const char *name, const char **text) {
  for (const otc_attr *attr = node->attrs; attr < node->attrs + node->attr_count; attr++) {
    if (strcmp(attr->name, name) != 0) continue;
    if (attr->kind != OTC_ATTR_STRING) return otc_fail("attribute '%s' must be a string with no NUL", name);
    *text = attr->strings[0];
  }
  return OTC_OK;
}

static otc_status parse_node(const otc_node *node, otc_tc_reading reading, const char **source, otc_tc *tc) {
  const char *name = NULL;
  OTC_TRY(text_attribute(node, "source", source));
  OTC_TRY(text_attribute(node, "name", &name));
  if (!*source) return otc_fail("attribute 'source' is required");
  OTC_TRY(otc_tc_parse_named(*source, name, reading, tc));
  int counts[OTC_TC_TEMPORARY + 1] = {0};
  for (int id = 0; id < tc->tensors.count; id++) counts[tc->tensors.at[id].role]++;
  if (counts[OTC_TC_OUTPUT] && node->input_count == counts[OTC_TC_INPUT] &&
      node->output_count <= counts[OTC_TC_OUTPUT])
    return OTC_OK;
  return otc_fail("'%s' has %d input(s) and %d output(s), but the node has %d and %d", tc->name,
                  counts[OTC_TC_INPUT], counts[OTC_TC_OUTPUT], node->input_count, node->output_count);
}

otc_status otc_check_comprehension(const otc_node *node) {
  const char *source = NULL;
  otc_tc tc = {0};
  otc_status status = parse_node(node, (otc_tc_reading){0}, &source, &tc);
  otc_tc_release(&tc);
  return otc_tc_error_in_one_line(status);
}

/* The inputs come first among the tensors. */
static void bind_input(otc_translator *t, int id) {
  const otc_tc_tensor *tensor = &t->tc->tensors.at[id];
  otc_expr x = t->tensors[id] = otc_input(t->b, id);
  if (x->dtype != otc_stored_type(tensor->dtype) || x->shape.rank != tensor->rank)
    otc_refuse_at(t, tensor->place, "'%s' must be %s of rank %d, but it is %s", tensor->name,
                  otc_dtypes[otc_stored_type(tensor->dtype)].name, tensor->rank, otc_type_text(t->b, x));
  for (int axis = 0; axis < tensor->rank; axis++) {
    const otc_tc_expr *dim = tensor->dims[axis];
    /* A layer names all its sizes, but small ones are mostly windows and groups, which kernels unroll. */
    if (axis && otc_size_at_most(x->shape.dims[axis], LARGEST_UNROLLED_SIZE))
      otc_size_specialise(x->shape.dims[axis]);
    if (dim->kind == OTC_TC_SIZE && t->sizes[dim->id] < 0) t->sizes[dim->id] = x->shape.dims[axis];
  }
}

/* From here on the input is a constant, so that conditions on it fold. */
static void bind_argument(otc_translator *t, int size) {
  int id = t->tc->sizes.at[size].argument - 1;
  otc_tensor contents = otc_known(t->b, t->tensors[id]);
  otc_scalar value = otc_tensor_get(&contents, 0);
  otc_status status = otc_tc_check_argument(&t->tc->sizes.at[size], contents.dtype, value);
  const char *message = otc_arena_printf(t->arena, "%s", otc_status_message(status));
  bool failed = status;
  otc_status_free(status);
  if (failed) otc_refuse_at(t, t->tc->tensors.at[id].place, "%s", message);
  t->sizes[size] = value.i;
  t->tensors[id] = otc_size_literal(t->b, contents.dtype, value.i);
}

static void bind_sizes(otc_translator *t) {
  const otc_tc *tc = t->tc;
  for (int size = 0; size < tc->sizes.count; size++) t->sizes[size] = tc->sizes.at[size].value;
  for (int id = 0; id < tc->tensors.count && tc->tensors.at[id].role == OTC_TC_INPUT; id++) bind_input(t, id);
  for (int size = 0; size < tc->sizes.count; size++) {
    const char *name = tc->sizes.at[size].name;
    if (tc->sizes.at[size].argument)
      bind_argument(t, size);
    else if (t->sizes[size] < 0)
      otc_refuse_at(t, tc->sizes.at[size].place,
                    "no input has '%s' as a whole dimension; add 'with %s = NUMBER', or an input 'int32 %s'",
                    name, name, name);
  }
}

static void shape_tensor(otc_translator *t, int id) {
  const otc_tc_tensor *tensor = &t->tc->tensors.at[id];
  otc_shape *shape = &t->shapes[id];
  if (tensor->rank > OTC_MAX_RANK)
    otc_refuse_at(t, tensor->place, "a tensor has at most %d axes", OTC_MAX_RANK);
  for (; shape->rank < tensor->rank; shape->rank++) {
    otc_size size = shape->dims[shape->rank] =
        otc_settled(otc_extent_of(t, tensor->dims[shape->rank], tensor->place));
    if (size < 0)
      otc_refuse_at(t, tensor->place, "axis %d of '%s' would have size %" PRId64, shape->rank, tensor->name,
                    size);
  }
  if (tensor->role != OTC_TC_INPUT)
    t->tensors[id] = otc_broadcast(t->b, otc_number(t->b, otc_stored_type(tensor->dtype), 0), shape);
  else if (!otc_shapes_agree(shape, &t->tensors[id]->shape))
    otc_refuse_at(t, tensor->place, "'%s' must have shape %s, but it has %s", tensor->name,
                  otc_shape_text(shape).text, otc_shape_text(&t->tensors[id]->shape).text);
  else
    *shape = t->tensors[id]->shape;
}

static void translate(otc_builder *b, void *context) {
  otc_translator *t = context;
  const otc_tc *tc = t->tc;
  t->b = b;
  t->sizes = OTC_NEW(t->arena, otc_size, tc->sizes.count);
  t->shapes = OTC_NEW(t->arena, otc_shape, tc->tensors.count);
  t->tensors = OTC_NEW(t->arena, otc_expr, tc->tensors.count);
  bind_sizes(t);
  for (int id = 0; id < tc->tensors.count; id++) shape_tensor(t, id);
  for (int s = 0; s < tc->statements.count; s++) otc_translate_statement(t, &tc->statements.at[s]);
}

/* A refusal must not skip the release of the IR, so the work gets a builder of its own to leave by. */
static otc_expr comprehension(otc_builder *b) {
  otc_tc tc = {0};
  otc_translator t = {.tc = &tc, .arena = &tc.arena};
  otc_builder inner = *b;
  int count = (int)otc_min_i64(b->node->input_count, OTC_TC_MAX_NAMES);
  otc_tc_argument arguments[count + 1];
  for (int i = 0; i < count; i++) {
    otc_expr x = otc_optional_input(b, i);
    arguments[i] = x ? (otc_tc_argument){x->dtype, x->shape.rank} : (otc_tc_argument){0, -1};
  }
  otc_status status = parse_node(b->node, (otc_tc_reading){arguments, count}, &t.source, &tc);
  if (!status) status = otc_builder_run(&inner, translate, &t);
  otc_expr first = NULL;
  for (int id = 0, output = 0; !status && id < tc.tensors.count; id++) {
    if (tc.tensors.at[id].role != OTC_TC_OUTPUT) continue;
    if (!first) first = t.tensors[id];
    otc_set_output(b, output++, t.tensors[id]);
  }
  otc_tc_release(&tc);
  otc_require(b, status);
  return first;
}

const otc_op otc_comprehension_op = {"Comprehension", 1, comprehension, "source name", 0, -1};
