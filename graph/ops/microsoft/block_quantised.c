/* Weights that are quantised in blocks of a few bits. */
#include "graph/ops/microsoft/families.h"
#include "graph/ops/quantization.h"

/* Older files have these tensors flat. */
static otc_expr in_shape(otc_builder *b, const char *name, otc_expr x, const otc_shape *shape) {
  if (!otc_size_equal(otc_count(x), otc_shape_count(shape)))
    otc_refuse(b, "'%s': expected %" PRId64 " elements, as in %s, got %s", name,
               otc_size_value(otc_shape_count(shape)), otc_shape_text(shape).text, otc_type_text(b, x));
  return otc_reshape(b, x, shape);
}

static otc_expr expect_type(otc_builder *b, const char *name, otc_expr x, otc_dtype type) {
  if (x->dtype != type)
    otc_refuse(b, "'%s': expected %s, got %s", name, otc_dtypes[type].name, otc_dtypes[x->dtype].name);
  return x;
}

static int64_t block_size_of(otc_builder *b) {
  int64_t block = otc_expect_range(b, "block_size", otc_attr_positive(b, "block_size"), 16, 1 << 20);
  if (block & (block - 1))
    otc_refuse(b, "attribute 'block_size': expected a power of 2, got %" PRId64, block);
  return block;
}

/* As rows of a matrix of `terms` columns. */
static otc_expr left_operand(otc_builder *b, int64_t terms) {
  otc_expr x = otc_input(b, 0);
  otc_expect_kind(b, "A", x, "f");
  otc_expect_rank(b, "A", x, 1, OTC_MAX_RANK);
  otc_expect_count(b, "the last axis of A", x->shape.dims[x->shape.rank - 1], terms);
  return x->shape.rank == 1 ? otc_unsqueeze(b, x, 1) : x;
}

static otc_expr like_left_operand(otc_builder *b, otc_expr y) {
  return otc_input(b, 0)->shape.rank == 1 ? otc_squeeze(b, y, 1) : y;
}

/* ---- MatMulNBits ---- */

enum { CODES = 1, SCALES, ZEROS, GROUPS, BIAS };

/* [columns, blocks]. Each column's packed ones fill whole bytes. */
static otc_expr zero_points(otc_builder *b, int64_t columns, int64_t blocks, int bits) {
  otc_expr zeros = otc_optional_input(b, ZEROS);
  if (!zeros) return otc_broadcast(b, otc_number(b, OTC_U8, 1 << (bits - 1)), OTC_SHAPE(columns, blocks));
  if (zeros->dtype != OTC_U8)
    return in_shape(b, "zero_points", expect_type(b, "zero_points", zeros, otc_input(b, 0)->dtype),
                    OTC_SHAPE(columns, blocks));
  zeros = in_shape(b, "zero_points", zeros, OTC_SHAPE(columns, otc_ceil_div(blocks * bits, 8)));
  return otc_as_weight(b, otc_slice(b, otc_unpack_codes(b, zeros, 1, bits), 1, 0, blocks, 1));
}

/* With g_idx each term names its block. */
static otc_expr regrouped(otc_builder *b, const otc_packed_matrix *w, otc_expr groups, int64_t terms) {
  otc_expect_kind(b, "g_idx", groups, "i");
  otc_expect_rank(b, "g_idx", groups, 1, 1);
  otc_expect_size(b, "the length of g_idx", otc_count(groups), terms, OTC_MAX_EXTENT);
  groups = otc_slice(b, groups, 0, 0, terms, 1);
  otc_expr codes = otc_slice(b, otc_unpack_codes(b, w->codes, 0, w->bits), 0, 0, terms, 1);
  otc_expr levels =
      otc_sub(b, otc_cast(b, codes, OTC_F32), otc_cast(b, otc_take(b, w->zeros, 0, groups), OTC_F32));
  return otc_cast(b, otc_mul(b, levels, otc_cast(b, otc_take(b, w->scales, 0, groups), OTC_F32)),
                  w->scales->dtype);
}

static otc_expr matmul_n_bits(otc_builder *b) {
  enum { INT8_ACCURACY = 4 };
  int64_t terms = otc_expect_range(b, "K", otc_attr_positive(b, "K"), 1, INT32_MAX),
          columns = otc_expect_range(b, "N", otc_attr_positive(b, "N"), 1, INT32_MAX),
          bits = otc_attr_int(b, "bits", 4), block = block_size_of(b), blocks = otc_ceil_div(terms, block);
  if (bits != 2 && bits != 4 && bits != 8)
    otc_refuse(b, "attribute 'bits': expected 2, 4 or 8, got %" PRId64, bits);
  if (otc_attr_int(b, "weight_prepacked", 0))
    otc_refuse(b, "attribute 'weight_prepacked': weights in the layout of ONNX Runtime's CUDA kernels are "
                  "not supported");
  otc_expr x = left_operand(b, terms), groups = otc_optional_input(b, GROUPS),
           bias = otc_optional_input(b, BIAS);
  otc_expr codes = in_shape(b, "B", expect_type(b, "B", otc_input(b, CODES), OTC_U8),
                            OTC_SHAPE(columns, blocks * block * bits / 8));
  otc_expr scales = in_shape(b, "scales", expect_type(b, "scales", otc_input(b, SCALES), x->dtype),
                             OTC_SHAPE(columns, blocks));
  otc_packed_matrix w = {(int)bits, otc_swap_axes(b, codes, 0, 1), otc_swap_axes(b, scales, 0, 1),
                         otc_swap_axes(b, zero_points(b, columns, blocks, (int)bits), 0, 1),
                         otc_expect_range(b, "accuracy_level", otc_attr_int(b, "accuracy_level", 0), 0,
                                          INT8_ACCURACY) == INT8_ACCURACY};
  otc_size before[OTC_MAX_RANK] = {0}, after[OTC_MAX_RANK] = {0};
  after[x->shape.rank - 1] = blocks * block - terms;
  otc_expr y = groups ? otc_matmul(b, x, regrouped(b, &w, groups, terms))
                      : otc_packed_matmul(b, otc_pad(b, x, before, after, otc_number(b, x->dtype, 0)), &w);
  if (bias) y = otc_add(b, y, in_shape(b, "bias", bias, OTC_SHAPE(columns)));
  return like_left_operand(b, y);
}

/* ---- MatMulBnb4 ---- */

/* The values of bitsandbytes' two formats: a float with a sign, and the quantiles of a normal distribution.
 */
static const float code_values[2][16] = {
    {0, 0.0625F / 12, 8.0F / 12, 1, 4.0F / 12, 6.0F / 12, 2.0F / 12, 3.0F / 12, -0.0F, -0.0625F / 12,
     -8.0F / 12, -1, -4.0F / 12, -6.0F / 12, -2.0F / 12, -3.0F / 12},
    {-1, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F, -0.28444138169288635F,
     -0.18477343022823334F, -0.09105003625154495F, 0, 0.07958029955625534F, 0.16093020141124725F,
     0.24611230194568634F, 0.33791524171829224F, 0.44070982933044434F, 0.5626170039176941F,
     0.7229568362236023F, 1}};

/* Cuts x into so many lines, and makes each a column. */
static otc_expr side_by_side(otc_builder *b, otc_expr x, int64_t lines) {
  return otc_swap_axes(b, otc_reshape(b, x, OTC_SHAPE(lines, otc_count(x) / lines)), 0, 1);
}

/* The blocks run through the flat matrix [N, K], and a byte's upper half comes first. */
static otc_expr matmul_bnb4(otc_builder *b) {
  int64_t terms = otc_expect_range(b, "K", otc_attr_positive(b, "K"), 1, INT32_MAX),
          columns = otc_expect_range(b, "N", otc_attr_positive(b, "N"), 1, INT32_MAX),
          block = block_size_of(b),
          format = otc_expect_range(b, "quant_type",
                                    otc_required_attr(b, "quant_type", OTC_ATTR_INT)->ints[0], 0, 1),
          count = terms * columns;
  otc_attr_int(b, "training_mode", 0); /* it only concerns gradients */
  bool is_transposed = otc_attr_int(b, "transB", 1);
  otc_expr x = left_operand(b, is_transposed ? terms : columns);
  otc_expr bytes =
      in_shape(b, "B", expect_type(b, "B", otc_input(b, 1), OTC_U8), OTC_SHAPE(otc_ceil_div(count, 2)));
  otc_expr scales = in_shape(b, "absmax", expect_type(b, "absmax", otc_input(b, 2), x->dtype),
                             OTC_SHAPE(otc_ceil_div(count, block)));
  /* If each column has whole blocks, the columns go side by side, as a product's vectors read them. */
  int64_t lines = is_transposed && terms % block == 0 ? columns : 1;
  bytes = otc_binary(b, OTC_BIT_OR, otc_with(b, OTC_SHR, bytes, 4), otc_with(b, OTC_SHL, bytes, 4));
  otc_expr codes = otc_unpack_codes(b, side_by_side(b, bytes, lines), 0, 4);
  scales = otc_repeat_each(b, otc_cast(b, side_by_side(b, scales, lines), OTC_F32), 0, block);
  otc_expr values = otc_take(b, otc_constant(b, OTC_F32, OTC_SHAPE(16), code_values[format]), 0,
                             otc_cast(b, otc_slice(b, codes, 0, 0, count / lines, 1), OTC_I32));
  values = otc_cast(b, otc_mul(b, values, otc_slice(b, scales, 0, 0, count / lines, 1)), x->dtype);
  otc_expr w = otc_reshape(b, otc_swap_axes(b, values, 0, 1), OTC_SHAPE(columns, terms));
  return like_left_operand(b, otc_matmul(b, x, is_transposed ? otc_swap_axes(b, w, 0, 1) : w));
}

const otc_op otc_block_quantised_ops[] = {
    {"MatMulBnb4", 1, matmul_bnb4, "K N block_size quant_type training_mode transB", 3, 3},
    {"MatMulNBits", 1, matmul_n_bits, "K N accuracy_level bits block_size weight_prepacked", 3, 6},
    {0},
};
