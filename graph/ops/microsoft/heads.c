/* The inputs and attributes that the attention operators of com.microsoft have in common. */
#include "graph/ops/microsoft/heads.h"
#include <math.h>

void otc_refuse_input(otc_builder *b, int index, const char *name) {
  if (otc_optional_input(b, index)) otc_refuse(b, "the input '%s' is not supported", name);
}

void otc_expect_like(otc_builder *b, const char *name, otc_expr x, otc_dtype type, const otc_shape *shape) {
  if (x->dtype != type)
    otc_refuse(b, "'%s': expected %s, got %s", name, otc_dtypes[type].name, otc_dtypes[x->dtype].name);
  otc_expect_shape(b, name, x, shape);
}

bool otc_has_both(otc_builder *b, int index, const char *name, const char *next_name) {
  if (!otc_optional_input(b, index) != !otc_optional_input(b, index + 1))
    otc_refuse(b, "expected both '%s' and '%s' or neither, got one", name, next_name);
  return otc_optional_input(b, index);
}

int64_t otc_head_count(otc_builder *b, const char *name) {
  return otc_expect_range(b, name, otc_attr_positive(b, name), 1, INT32_MAX);
}

otc_expr otc_token_input(otc_builder *b, int index, const char *name) {
  otc_expect_rank(b, name, otc_input(b, index), 3, 3);
  otc_expr x = otc_specialise_axes(b, otc_input(b, index), 1U << 2);
  otc_expect_range(b, "the hidden size", x->shape.dims[2], 1, INT32_MAX);
  return x;
}

otc_size otc_length_input(otc_builder *b, int index, const char *name, otc_size least) {
  otc_expr length = otc_input(b, index);
  otc_expect_kind(b, name, length, "i");
  otc_expect_count(b, name, otc_count(length), 1);
  return otc_expect_size(b, name, otc_known_sizes(b, length)[0], least, OTC_MAX_EXTENT);
}

otc_expr otc_head_scores(otc_builder *b, otc_expr query, otc_expr key) {
  double scale = otc_attr_float(b, "scale", 0);
  return otc_scaled_scores(b, query, key, scale != 0 ? scale : 1 / sqrt((double)query->shape.dims[SIZE]));
}

otc_expr otc_attention_bias(otc_builder *b, int index, otc_expr query, otc_size keys) {
  otc_expr bias = otc_optional_input(b, index);
  if (!bias) return NULL;
  otc_expect_rank(b, "attention_bias", bias, RANK, RANK);
  otc_shape shape = query->shape;
  shape.dims[SIZE] = keys;
  for (int axis = BATCH; axis <= HEADS; axis++)
    if (otc_size_equal(bias->shape.dims[axis], 1)) shape.dims[axis] = 1;
  otc_expect_like(b, "attention_bias", bias, query->dtype, &shape);
  return otc_widen(b, bias);
}
