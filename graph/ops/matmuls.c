/* Matrix products. */
#include "graph/ops/layers.h"
#include "graph/ops/quantization.h"

otc_expr otc_numpy_matmul(otc_builder *b, otc_expr x, otc_expr y) {
  otc_expect_rank(b, "A", x, 1, OTC_MAX_RANK);
  otc_expect_rank(b, "B", y, 1, OTC_MAX_RANK);
  bool row = x->shape.rank == 1, column = y->shape.rank == 1;
  otc_expr product =
      otc_matmul(b, row ? otc_unsqueeze(b, x, 1U << 0) : x, column ? otc_unsqueeze(b, y, 1U << 1) : y);
  int last = product->shape.rank - 1;
  return otc_squeeze(b, otc_over_codes(b, product), (otc_axes)row << (last - 1) | (otc_axes)column << last);
}

static otc_expr matmul(otc_builder *b) { return otc_numpy_matmul(b, otc_input(b, 0), otc_input(b, 1)); }

static otc_expr gemm_operand(otc_builder *b, int index, const char *name, const char *transposed) {
  otc_expr x = otc_input(b, index);
  bool any_rank = index == 0 && otc_opset(b) >= 29;
  otc_expect_rank(b, name, x, any_rank ? 1 : 2, any_rank ? OTC_MAX_RANK : 2);
  int last = x->shape.rank - 1;
  return last && otc_attr_int(b, transposed, 0) ? otc_swap_axes(b, x, last - 1, last) : x;
}

static otc_expr scale_by(otc_builder *b, otc_expr x, const char *name) {
  double factor = otc_attr_float(b, name, 1);
  if (factor == 1) return x;
  if (!otc_is_float(x->dtype) &&
      otc_cast_scalar(otc_cast_scalar((otc_scalar){.f = factor}, OTC_F64, x->dtype), x->dtype, OTC_F64).f !=
          factor)
    otc_refuse(b, "attribute '%s': expected a number that %s holds, got %g", name, otc_dtypes[x->dtype].name,
               factor);
  return otc_cast(b, otc_with(b, OTC_MUL, otc_widen(b, x), factor), x->dtype);
}

otc_expr otc_gemm(otc_builder *b) {
  otc_expr x = gemm_operand(b, 0, "A", "transA"), y = gemm_operand(b, 1, "B", "transB"),
           c = otc_optional_input(b, 2);
  otc_expr product = scale_by(b, otc_numpy_matmul(b, x, y), "alpha");
  if (otc_attr_float(b, "beta", 1) == 0 || !c) return product; /* as in BLAS, C is then not read */
  return otc_add(b, product, otc_broadcast(b, scale_by(b, c, "beta"), &product->shape));
}

static otc_expr as_factor(otc_builder *b, otc_expr scales) {
  otc_expect_kind(b, "the scale", scales, "f");
  if (!otc_size_equal(otc_count(scales), 1)) return otc_widen(b, scales);
  return otc_quantisation_parameter(b, otc_widen(b, otc_reshape(b, scales, &(otc_shape){0})));
}

otc_expr otc_rescale_sums(otc_builder *b, otc_expr sums, otc_expr x_scales, otc_expr w_scales) {
  otc_expr factors = otc_mul(b, as_factor(b, x_scales), as_factor(b, w_scales));
  return otc_mul(b, otc_cast(b, sums, factors->dtype), otc_broadcast(b, factors, &sums->shape));
}

otc_expr otc_dynamic_matmul(otc_builder *b, otc_expr x, otc_expr w, otc_expr scales, otc_expr zeros) {
  otc_quantised q = otc_quantize_dynamically(b, x);
  return otc_rescale_sums(b, otc_matmul_of_integers(b, q.codes, q.zeros, w, zeros), q.scales, scales);
}

const otc_op otc_matmul_ops[] = {
    {"Gemm", 7, otc_gemm, "alpha beta transA transB", 3, 3, .runs = OTC_RUNS_IN_LIBRARY},
    {"Gemm", 11, otc_gemm, "alpha beta transA transB", 2, 3, .runs = OTC_RUNS_IN_LIBRARY},
    {"MatMul", 1, matmul, "", 2, 2, .runs = OTC_RUNS_IN_LIBRARY},
    {0},
};
