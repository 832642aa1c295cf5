/* Writes a tiled step as a comprehension, with the part that each statement plays. */
#pragma once
#include "fusion/fusion.h"
#include "tc/ir.h"

/* What does a contraction's multiplying. */
typedef enum {
  OTC_BY_REGISTER_TILES, /* on the CPU */
  OTC_BY_WARP_DOTS,      /* few rows, with weights straight from a GPU's memory */
  OTC_BY_THREAD_TILES,
  OTC_BY_TENSOR_CORES,
} otc_multiplier;

typedef enum {
  OTC_ELEMENTWISE_STAGE,
  OTC_COPY_STAGE,     /* of a matrix in a GPU's memory */
  OTC_ROW_STAGE,      /* a reduction along its last index */
  OTC_WINDOW_STAGE,   /* a reduction of few terms */
  OTC_PRODUCT_STAGE,  /* the sum of the products of two reads */
  OTC_SOFTMAX_STAGE,  /* the maximum of scores. The next two statements are their exponentials, and the sum of
                         those */
  OTC_ABSORBED_STAGE, /* those two */
} otc_stage_kind;

enum { OTC_BYTES_IN_WORD = 4 };
enum { OTC_CODES_READ, OTC_SCALES_READ, OTC_ZEROS_READ, OTC_PACKED_READS };

/* A right operand that its multiplier dequantises. */
typedef struct {
  int bits; /* 0 for any other operand */
  int zero; /* unless those are read */
  int64_t block;
  bool narrows; /* the left operand is rounded to 8 bits within each block */
  const otc_tc_expr *reads[OTC_PACKED_READS];
} otc_packing;

typedef struct {
  otc_stage_kind kind;
  int part; /* of the results that it writes, or -1. Each block computes a tile of one part */
  /* Of the operands of a product, or the source of a copy, that are read from memory: the stride along the
   * one index that is not contiguous. NULL for a tile or for panels. */
  const otc_tc_expr *strides[2];
  bool has_contiguous_terms; /* in a product's right operand; else its columns are */
  bool is_aligned;           /* the rows of a copy, or of weights on a GPU, start at multiples of 16 bytes */
  bool is_constant;          /* a copy, or a product's right operand, is of weights */
  otc_packing packing;
} otc_stage;

/* A statement's ranges are in the order of its loops, with the reduced ones last. A contraction's temporaries
 * start with the batch, if there is one, and all but those of its right operand go on with the rows. */
typedef struct otc_stages {
  otc_multiplier multiplier;
  int batch, rows; /* indices, or -1 */
  int terms;       /* the one index that the last product sums over; or -1 */
  int softmax;     /* that statement, or -1 */
  int part_count;
  otc_expr along_lines; /* the scan, scatter or sort of a kernel that has no tiles; or NULL */
  otc_stage *at;        /* by statement */
} otc_stages;

/* `arguments` and `out` live in `tc`, which the caller releases. False if the step has no such form. */
bool otc_write_stages(otc_fusion *fusion, const otc_step *step, otc_tc *tc, otc_stores *arguments,
                      const otc_stages **out);

/* The read of one side of a product's statement, below the cast that widens a byte. */
static inline const otc_tc_expr *otc_factor_of(const otc_tc_statement *product, int side) {
  const otc_tc_expr *factor = product->values[0]->args[side];
  return factor->kind == OTC_TC_CAST ? factor->args[0] : factor;
}
