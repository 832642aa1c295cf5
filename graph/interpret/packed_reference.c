#include "graph/interpret/packed_reference.h"

#include "base/apply.h"
#include "graph/ir/packed.h"
#include <stdlib.h>
#include <string.h>

/* With `sign` 128 for int8, and else 0. */
static inline int32_t number_in(uint8_t byte, int32_t sign) { return (byte ^ sign) - sign; }
static int32_t sign_of(const otc_tensor *bytes) { return bytes->dtype == OTC_I8 ? 128 : 0; }

/* Along the weights' memory, since this also sums their columns while a model loads. */
static void integer_row(const int32_t *x, const otc_tensor *w, uint32_t *y) {
  const uint8_t *codes = w->data;
  const int64_t terms = w->shape.dims[0], columns = w->shape.dims[1], down = w->strides[0],
                across = w->strides[1];
  const int32_t sign = sign_of(w);
  memset(y, 0, (size_t)columns * sizeof *y);
  for (int64_t k = 0; across == 1 && k < terms; k++) {
    const int32_t factor = x[k];
#pragma omp simd
    for (int64_t n = 0; n < columns; n++) y[n] += (uint32_t)(factor * number_in(codes[k * down + n], sign));
  }
  for (int64_t n = 0; across != 1 && n < columns; n++) {
    uint32_t sum = 0;
    for (int64_t k = 0; k < terms; k++)
      sum += (uint32_t)(x[k] * number_in(codes[k * down + n * across], sign));
    y[n] = sum;
  }
}

static double element_at(const otc_tensor *matrix, int64_t row, int64_t column) {
  otc_scalar value = otc_tensor_get(matrix, matrix->shape.rank ? row * matrix->shape.dims[1] + column : 0);
  return otc_is_float(matrix->dtype) ? value.f : (double)value.i;
}

static void dequantise_column(const otc_tensor *operands, int bits, int64_t column, double *to) {
  const otc_tensor *codes = &operands[OTC_PACKED_CODES];
  int64_t each = 8 / bits, blocks = operands[OTC_PACKED_SCALES].shape.dims[0],
          length = codes->shape.dims[0] * each / blocks;
  for (int64_t block = 0; block < blocks; block++) {
    double scale = element_at(&operands[OTC_PACKED_SCALES], block, column),
           zero = element_at(&operands[OTC_PACKED_ZEROS], block, column);
    for (int64_t k = block * length; k < (block + 1) * length; k++) {
      uint8_t byte =
          ((const uint8_t *)codes->data)[k / each * codes->strides[0] + column * codes->strides[1]];
      to[k] = (number_in(byte >> k % each * bits & ((1 << bits) - 1), sign_of(codes)) - zero) * scale;
    }
  }
}

enum { LEFT, RESULT, COLUMN, SCRATCH_TENSORS };

static otc_status multiply(otc_expr value, const otc_tensor *operands, const otc_tensor *out,
                           otc_tensor *wide, otc_cancellation *cancellation) {
  bool is_integer = otc_is_integer_product(value);
  int last = value->shape.rank - 1;
  int64_t terms = operands->shape.dims[last], columns = value->shape.dims[last],
          rows = otc_count(value) / columns;
  OTC_TRY(otc_tensor_alloc(is_integer ? OTC_I32 : OTC_F64, &operands->shape, &wide[LEFT]));
  otc_tensor_copy(&wide[LEFT], operands);
  for (int64_t row = 0; is_integer && row < rows && !otc_is_cancelled(cancellation); row++)
    integer_row((int32_t *)wide[LEFT].data + row * terms, &operands[OTC_PACKED_CODES],
                (uint32_t *)out->data + row * columns);
  if (is_integer) return otc_check_cancellation(cancellation);
  OTC_TRY(otc_tensor_alloc(OTC_F64, &value->shape, &wide[RESULT]));
  OTC_TRY(otc_tensor_alloc(OTC_F64, &(otc_shape){1, {terms}}, &wide[COLUMN]));
  const double *x = wide[LEFT].data, *w = wide[COLUMN].data;
  for (int64_t column = 0; column < columns; column++) {
    OTC_TRY(otc_check_cancellation(cancellation));
    dequantise_column(operands, otc_packed_matrix_of(value).bits, column, wide[COLUMN].data);
    for (int64_t row = 0; row < rows; row++) {
      double sum = 0;
      for (int64_t k = 0; k < terms; k++) sum += x[row * terms + k] * w[k];
      ((double *)wide[RESULT].data)[row * columns + column] = sum;
    }
  }
  otc_tensor_copy(out, &wide[RESULT]);
  return OTC_OK;
}

otc_status otc_packed_reference(otc_expr value, const otc_tensor *operands, const otc_tensor *out,
                                otc_cancellation *cancellation) {
  otc_tensor wide[SCRATCH_TENSORS] = {0};
  otc_status status = multiply(value, operands, out, wide, cancellation);
  for (int i = 0; i < SCRATCH_TENSORS; i++) free(wide[i].data);
  return status;
}
