/* Computing with the types of base/small_types.h. In a graph their codes are uint8, one for each element. */
#pragma once
#include "graph/ops/support.h"

/* ---- nodes.c ---- */

/* The small type of an input that is present, or else the type of its value. */
otc_dtype otc_input_type(otc_builder *b, int index);
/* The packed bytes of an input that is an initializer of under 8 bits; or NULL. */
otc_expr otc_packed_input(otc_builder *b, int index);

/* ---- small_types.c ---- */

/* As int8, uint8 or float32, which is exact. A value of any other `type` stays as it is. */
otc_expr otc_from_codes(otc_builder *b, otc_expr codes, otc_dtype type);
/* That of an input; NULL for an omitted one. */
otc_expr otc_decoded_input(otc_builder *b, int index);

typedef enum { OTC_ROUND_UP, OTC_ROUND_DOWN, OTC_ROUND_TO_NEAREST } otc_round_mode;
/* ONNX's Cast to a small type. Only 8-bit floats heed `saturates`, and only OTC_F8E8M0 heeds `mode`. */
otc_expr otc_to_codes(otc_builder *b, otc_expr x, otc_dtype type, bool saturates, otc_round_mode mode);
