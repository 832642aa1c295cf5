/* Converts between codes and numbers with shifts and masks, so that kernels need no type of their own. */
#include "graph/ops/small_types.h"

#include "base/small_types.h"
#include <math.h>

/* Of float32 or float64. */
typedef struct {
  int fraction_bits, bias, sign_bit;
} wide_float;

static wide_float layout_of(otc_dtype type) {
  return type == OTC_F64 ? (wide_float){52, 1023, 63} : (wide_float){23, 127, 31};
}

static int sign_of(otc_dtype type) { return 1 << (otc_dtype_bits(type) - 1); }

/* `number` where `condition` holds, and x elsewhere. */
static otc_expr unless(otc_builder *b, otc_expr x, otc_expr condition, double number) {
  return otc_select(b, condition, otc_number(b, x->dtype, number), x);
}

/* Callers may leave anything in the spare bits, but unpacking has cleared them. */
static otc_expr low_bits(otc_builder *b, otc_expr bytes, otc_dtype type) {
  int mask = 2 * sign_of(type) - 1;
  otc_scalar known;
  if (mask == UINT8_MAX ||
      (otc_is_map(bytes, OTC_BIT_AND) && otc_is_splat(bytes->operands[1], &known) && known.i == mask))
    return bytes;
  return otc_with(b, OTC_BIT_AND, bytes, mask);
}

/* ---- From codes ---- */

static otc_expr decode_exponent(otc_builder *b, otc_expr codes) {
  otc_expr bits = otc_with(b, OTC_SHL, codes, layout_of(OTC_F32).fraction_bits);
  otc_expr y = otc_unary(b, OTC_FROM_BITS, otc_with(b, OTC_MAX, bits, 1 << 22)); /* the least is a denormal */
  return unless(b, y, otc_with(b, OTC_EQ, codes, OTC_E8M0_NAN), NAN);
}

/* Denormals are converted as integers: multiplying a float32's own is slow on some processors. */
static otc_expr decode_float(otc_builder *b, otc_expr codes, otc_dtype type) {
  const otc_small_float *f = otc_small_float_of(type);
  wide_float wide = layout_of(OTC_F32);
  otc_expr rest = otc_with(b, OTC_BIT_AND, codes, sign_of(type) - 1);
  otc_expr rebiased = otc_with(b, OTC_ADD, rest, (wide.bias - f->bias) << f->fraction_bits);
  otc_expr normal =
      otc_unary(b, OTC_FROM_BITS, otc_with(b, OTC_SHL, rebiased, wide.fraction_bits - f->fraction_bits));
  otc_expr denormal = otc_with(b, OTC_MUL, otc_cast(b, otc_cast(b, rest, OTC_I32), OTC_F32),
                               ldexp(1, 1 - f->bias - f->fraction_bits));
  otc_expr y = otc_select(b, otc_with(b, OTC_LT, rest, 1 << f->fraction_bits), denormal, normal);
  if (f->unsigned_zero)
    y = unless(b, y, otc_with(b, OTC_EQ, codes, f->nan), NAN);
  else if (f->nan)
    y = unless(b, y, otc_with(b, OTC_GT, rest, f->largest), NAN);
  if (f->infinity) y = unless(b, y, otc_with(b, OTC_EQ, rest, f->infinity), INFINITY);
  return otc_select(b, otc_with(b, OTC_LT, codes, sign_of(type)), y, otc_unary(b, OTC_NEG, y));
}

otc_expr otc_from_codes(otc_builder *b, otc_expr codes, otc_dtype type) {
  if (!otc_is_small(type)) return codes;
  codes = low_bits(b, codes, type);
  if (otc_is_unsigned(type)) return codes;
  if (!otc_is_float(type))
    return otc_cast(b, otc_with(b, OTC_SUB, otc_with(b, OTC_BIT_XOR, codes, sign_of(type)), sign_of(type)),
                    OTC_I8);
  codes = otc_cast(b, codes, OTC_U32);
  return type == OTC_F8E8M0 ? decode_exponent(b, codes) : decode_float(b, codes, type);
}

otc_expr otc_decoded_input(otc_builder *b, int index) {
  otc_expr x = otc_optional_input(b, index);
  return x ? otc_from_codes(b, x, otc_input_type(b, index)) : NULL;
}

/* ---- To codes ---- */

/* Adding to the bits carries into the exponent from the fraction at which `mode` rounds up. The lowest power
 * is a denormal in float32, so this works in float64. */
static otc_expr encode_exponent(otc_builder *b, otc_expr x, bool saturates, otc_round_mode mode) {
  wide_float wide = layout_of(OTC_F64);
  double one = ldexp(1, wide.fraction_bits), largest = ldexp(1, OTC_E8M0_BIAS);
  otc_expr magnitude = otc_unary(b, OTC_ABS, otc_cast(b, x, OTC_F64));
  otc_expr held = otc_clamp(b, magnitude, 1 / largest, saturates ? largest : 2 * largest);
  otc_expr bits = otc_with(b, OTC_ADD, otc_unary(b, OTC_TO_BITS, held),
                           mode == OTC_ROUND_UP     ? one - 1
                           : mode == OTC_ROUND_DOWN ? 0
                                                    : one / 2);
  otc_expr codes =
      otc_with(b, OTC_SUB, otc_with(b, OTC_SHR, bits, wide.fraction_bits), wide.bias - OTC_E8M0_BIAS);
  if (!saturates) codes = unless(b, codes, otc_with(b, OTC_LT, magnitude, 1 / largest), OTC_E8M0_NAN);
  return unless(b, otc_cast(b, codes, OTC_U8), otc_unary(b, OTC_ISNAN, magnitude), OTC_E8M0_NAN);
}

/* In float8_e4m3fn, 13.4 has the exponent 3, so its fraction counts in steps of 1: the code is that of the
 * exponent 2, plus 13 of them. A count that rounds up to 16 carries into the next exponent. */
static otc_expr encode_magnitude(otc_builder *b, otc_expr x, otc_dtype type) {
  const otc_small_float *f = otc_small_float_of(type);
  wide_float wide = layout_of(x->dtype);
  double beyond = 2 * otc_decode_small(type, (uint8_t)f->largest).f;
  otc_expr magnitude = otc_unary(b, OTC_ABS, x);
  magnitude =
      otc_select(b, otc_with(b, OTC_LT, magnitude, beyond), magnitude, otc_number(b, x->dtype, beyond));
  int least = wide.bias + 1 - f->bias;
  otc_expr exponent = otc_with(
      b, OTC_MAX, otc_with(b, OTC_SHR, otc_unary(b, OTC_TO_BITS, magnitude), wide.fraction_bits), least);
  otc_expr opposite = otc_sub(b, otc_number(b, exponent->dtype, 2 * wide.bias + f->fraction_bits), exponent);
  otc_expr steps =
      otc_mul(b, magnitude, otc_unary(b, OTC_FROM_BITS, otc_with(b, OTC_SHL, opposite, wide.fraction_bits)));
  otc_expr below = otc_with(b, OTC_SHL, otc_with(b, OTC_SUB, exponent, least), f->fraction_bits);
  return otc_add(b, otc_cast(b, below, OTC_I32), otc_cast(b, otc_unary(b, OTC_ROUND, steps), OTC_I32));
}

static otc_expr encode_float(otc_builder *b, otc_expr x, otc_dtype type, bool saturates) {
  const otc_small_float *f = otc_small_float_of(type);
  otc_expr codes = encode_magnitude(b, x, type);
  int overflow = saturates || !f->nan ? f->largest : f->infinity ? f->infinity : f->nan;
  codes = unless(b, codes, otc_with(b, OTC_GT, codes, f->largest), overflow);
  codes = unless(b, codes, otc_unary(b, OTC_ISNAN, x), f->nan);
  otc_expr sign = otc_with(b, OTC_SHR, otc_unary(b, OTC_TO_BITS, x), layout_of(x->dtype).sign_bit);
  sign = otc_with(b, OTC_MUL, otc_cast(b, sign, OTC_I32), sign_of(type));
  if (f->unsigned_zero) sign = unless(b, sign, otc_with(b, OTC_EQ, codes, 0), 0);
  return otc_cast(b, otc_binary(b, OTC_BIT_OR, codes, sign), OTC_U8);
}

/* ONNX leaves a float outside the range undefined, but its cases expect 0. */
static otc_expr truncate_within(otc_builder *b, otc_expr x, otc_dtype type) {
  otc_expr fits = otc_binary(b, OTC_AND, otc_with(b, OTC_GT, x, (double)otc_lowest(type).i - 1),
                             otc_with(b, OTC_LT, x, (double)otc_highest(type).i + 1));
  return otc_cast(b, otc_select(b, fits, x, otc_number(b, x->dtype, 0)), OTC_I32);
}

otc_expr otc_to_codes(otc_builder *b, otc_expr x, otc_dtype type, bool saturates, otc_round_mode mode) {
  if (type == OTC_F8E8M0) return encode_exponent(b, x, saturates, mode);
  if (otc_is_float(type)) return encode_float(b, otc_as_real(b, x), type, saturates);
  if (otc_is_float(x->dtype)) x = truncate_within(b, otc_widen(b, x), type);
  return low_bits(b, otc_cast(b, x, OTC_U8), type);
}
