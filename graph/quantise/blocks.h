/* Rounds a float matrix to codes of a few bits, laid out as MatMulNBits reads them. */
#pragma once
#include "base/dtype.h"

enum { OTC_QUANTISED_BLOCK = 32 };

/* The right operand of a product. */
typedef struct {
  otc_dtype dtype; /* float32, float16 or bfloat16 */
  int64_t terms, columns;
  bool is_transposed; /* it is stored as [columns, terms] */
  const void *data;   /* which may be unaligned */
} otc_float_matrix;

static inline int64_t otc_blocks_per_column(const otc_float_matrix *matrix) {
  return (matrix->terms + OTC_QUANTISED_BLOCK - 1) / OTC_QUANTISED_BLOCK;
}

/* Fills `codes`, which is [columns, blocks, bytes of a block], and `scales`, which is [columns, blocks] in
 * the matrix's type. False if an element is NaN or infinite. */
bool otc_quantise_blocks(const otc_float_matrix *matrix, int bits, uint8_t *codes, void *scales);
