/* Joins many parts whose lengths all change, as a detector's results for each class do. A kernel would need a
 * program for every combination of their ranges, so the host copies them, and the total is one new size. */
#include "graph/ops/support.h"

#include <string.h>

/* The first operand is the number of parts, and each part is [outer, length, inner]. */
static void join_parts(otc_builder *b, const otc_tensor *operands, otc_tensor *result) {
  int64_t count = otc_tensor_get(operands, 0).i, total = 0;
  for (int i = 1; i <= count; i++) total += operands[i].shape.dims[1];
  char *next = otc_size_result(b, result, total);
  for (int64_t outer = 0; outer < result->shape.dims[0]; outer++)
    for (int i = 1; i <= count; i++) {
      size_t bytes = otc_tensor_bytes(&operands[i]) / (size_t)result->shape.dims[0];
      if (bytes) next = mempcpy(next, (const char *)operands[i].data + (size_t)outer * bytes, bytes);
    }
}

const otc_host_step otc_ragged_concat_step = {"RaggedConcat", join_parts};

static bool are_small_and_ragged(int count, const otc_expr *parts, int axis) {
  enum { MOST_BYTES = 4 << 20 };
  otc_size first = 0;
  bool are_ragged = false;
  double bytes = 0;
  for (int i = 0; i < count; i++) {
    otc_size length = parts[i]->shape.dims[axis];
    if (otc_is_symbolic(length)) are_ragged |= (first = first ? first : length) != length;
    bytes += (double)otc_typical_bytes(parts[i]);
  }
  return are_ragged && bytes <= MOST_BYTES;
}

otc_expr otc_concat_many(otc_builder *b, int count, const otc_expr *parts, int axis) {
  otc_shape shape = parts[0]->shape;
  for (int i = 1; i < count; i++) {
    shape.dims[axis] = parts[i]->shape.dims[axis];
    if (parts[i]->dtype != parts[0]->dtype || !otc_shapes_agree(&shape, &parts[i]->shape))
      return otc_concat(b, count, parts, axis); /* which says what is wrong */
  }
  if (!otc_choose_once(b, are_small_and_ragged(count, parts, axis))) return otc_concat(b, count, parts, axis);
  otc_size outer = otc_count_along(parts[0], otc_axis_span(0, axis)),
           inner = otc_count_along(parts[0], ~otc_axis_span(0, axis + 1));
  otc_expr *operands = otc_scratch(b, count + 1, sizeof(otc_expr));
  operands[0] = otc_number(b, OTC_I64, count);
  for (int i = 0; i < count; i++)
    operands[i + 1] = otc_reshape(b, parts[i], OTC_SHAPE(outer, parts[i]->shape.dims[axis], inner));
  otc_host_result joined = {parts[0]->dtype, {3, {outer, OTC_FOUND_SIZE, inner}}};
  otc_on_host(b, &otc_ragged_concat_step, count + 1, operands, 1, &joined);
  shape.dims[axis] = joined.value->shape.dims[1];
  return otc_reshape(b, joined.value, &shape);
}
