/* Products with quantised weights, which stay as small as they are stored. */
#pragma once
#include "graph/ir/builder.h"

/* The operands of OTC_PACKED_MATMUL. An integer product has only the first two. */
enum { OTC_PACKED_LEFT, OTC_PACKED_CODES, OTC_PACKED_SCALES, OTC_PACKED_ZEROS, OTC_PACKED_OPERANDS };

/* A matrix of terms by columns, whose elements are (code - zero) * scale. */
typedef struct {
  int bits;        /* 2, 4 or 8. Only codes of 8 may be signed */
  otc_expr codes;  /* bytes [terms * bits / 8, columns], with the earlier terms in the lower bits */
  otc_expr scales; /* floats [blocks, columns]; the blocks have equal numbers of terms */
  otc_expr zeros;  /* of the codes' type or a float type, and broadcast to the scales */
  bool narrows;    /* the other operand may be rounded to 8 bits within each block */
} otc_packed_matrix;

static inline bool otc_is_integer_product(otc_expr value) {
  return value->kind == OTC_PACKED_MATMUL && value->operand_count == 2;
}
otc_packed_matrix otc_packed_matrix_of(otc_expr product);

/* Floats [..., terms] times the matrix, in their own type. */
otc_expr otc_packed_matmul(otc_builder *b, otc_expr x, const otc_packed_matrix *w);
/* Bytes [..., terms] times bytes [terms, columns] that are weights, each less its zero point, exactly in
 * int32. The zero points are int32, and broadcast to [..., 1] and to [columns]. */
otc_expr otc_integer_matmul(otc_builder *b, otc_expr x, otc_expr x_zero, otc_expr w, otc_expr w_zero);
/* The same value as an OTC_PACKED_MATMUL, in other primitives. */
otc_expr otc_spell_out_packed(otc_builder *b, otc_expr product);

/* Makes 8 / `bits` unsigned codes of each byte along `axis`, from the lowest bits up; or the reverse. */
otc_expr otc_unpack_codes(otc_builder *b, otc_expr bytes, int axis, int bits);
otc_expr otc_pack_codes(otc_builder *b, otc_expr codes, int axis, int bits);
/* An int8 plus 128 as a uint8, or the reverse. */
otc_expr otc_other_signedness(otc_builder *b, otc_expr bytes);
