/* ONNX's types of 8 bits or fewer that kernels lack. A code is the bits of one element. A tensor has a byte
 * for each code, whose other bits are written as 0 and ignored when read; only ONNX's files pack them. */
#pragma once
#include "base/tensor.h"

/* A sign, an exponent and a fraction. Codes here are without the sign. */
typedef struct {
  int fraction_bits, bias;
  int largest;        /* finite code. Those above it are NaN, unless it is the next field */
  int infinity;       /* 0 if there is none */
  int nan;            /* the code that NaN becomes */
  bool unsigned_zero; /* NaN has the place of -0 */
} otc_small_float;

/* Not for OTC_F8E8M0, whose code is only an exponent with this bias, or NaN. */
const otc_small_float *otc_small_float_of(otc_dtype type);
enum { OTC_E8M0_BIAS = 127, OTC_E8M0_NAN = 255 };

otc_scalar otc_decode_small(otc_dtype type, uint8_t code);
/* Integers wrap. Floats round to the nearest, and overflow to an infinity or NaN if the type has one. */
uint8_t otc_encode_small(otc_dtype type, otc_scalar value);
/* Whether a small float has a neighbour of the number on both sides, or the number itself. */
bool otc_small_float_spans(otc_dtype type, double value);

/* A tensor whose data is as in a file: as uint8 if its type is small, and otherwise as it is. Rows of whole
 * bytes keep their axes. */
otc_tensor otc_as_stored_bytes(const otc_tensor *stored);
/* From that data to a byte for each code. */
void otc_unpack_small(const otc_tensor *stored, uint8_t *codes);
/* The reverse, from a dense tensor. */
void otc_pack_small(const otc_tensor *tensor, uint8_t *bytes);
