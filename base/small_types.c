#include "base/small_types.h"

#include <math.h>

const otc_small_float *otc_small_float_of(otc_dtype type) {
  /* float4 has no NaN. ONNX's cases expect a zero for it. */
  static const otc_small_float formats[OTC_SMALL_DTYPE_END] = {
      [OTC_F8E4M3FN] = {3, 7, 0x7e, .nan = 0x7f},
      [OTC_F8E4M3FNUZ] = {3, 8, 0x7f, .nan = 0x80, .unsigned_zero = true},
      [OTC_F8E5M2] = {2, 15, 0x7b, .infinity = 0x7c, .nan = 0x7e},
      [OTC_F8E5M2FNUZ] = {2, 16, 0x7f, .nan = 0x80, .unsigned_zero = true},
      [OTC_F4E2M1] = {1, 1, 0x7},
  };
  return &formats[type];
}

static int mask_of(otc_dtype type) { return (1 << otc_dtype_bits(type)) - 1; }
static int sign_of(otc_dtype type) { return 1 << (otc_dtype_bits(type) - 1); }

static double decode_float(otc_dtype type, int code) {
  if (type == OTC_F8E8M0) return code == OTC_E8M0_NAN ? NAN : ldexp(1, code - OTC_E8M0_BIAS);
  const otc_small_float *f = otc_small_float_of(type);
  int rest = code & ~sign_of(type), one = 1 << f->fraction_bits, exponent = rest / one;
  double magnitude =
      ldexp(exponent ? one + rest % one : rest, (exponent ? exponent : 1) - f->bias - f->fraction_bits);
  if (rest > f->largest) magnitude = rest == f->infinity ? INFINITY : NAN;
  if (f->unsigned_zero && code == f->nan) return NAN;
  return code == rest ? magnitude : -magnitude;
}

otc_scalar otc_decode_small(otc_dtype type, uint8_t code) {
  int kept = code & mask_of(type);
  if (otc_is_float(type)) return (otc_scalar){.f = decode_float(type, kept)};
  return (otc_scalar){.i = otc_is_unsigned(type) ? kept : (kept ^ sign_of(type)) - sign_of(type)};
}

static int encode_exponent(double magnitude) {
  if (!isfinite(magnitude)) return OTC_E8M0_NAN;
  int exponent, rounds_up = frexp(magnitude, &exponent) >= 0.75;
  return magnitude == 0 ? 0 : (int)fmin(fmax(exponent - 1 + rounds_up + OTC_E8M0_BIAS, 0), OTC_E8M0_NAN);
}

static int encode_float(otc_dtype type, double value) {
  if (type == OTC_F8E8M0) return encode_exponent(fabs(value));
  const otc_small_float *f = otc_small_float_of(type);
  double magnitude = fmin(fabs(value), 2 * decode_float(type, f->largest));
  int least = 1 - f->bias, exponent = magnitude < ldexp(1, least) ? least : ilogb(magnitude);
  int code = ((exponent - least) << f->fraction_bits) +
             (int)nearbyint(ldexp(magnitude, f->fraction_bits - exponent));
  if (code > f->largest) code = f->infinity ? f->infinity : f->nan ? f->nan : f->largest;
  if (isnan(value)) code = f->nan;
  return signbit(value) && (code || !f->unsigned_zero) ? code | sign_of(type) : code;
}

uint8_t otc_encode_small(otc_dtype type, otc_scalar value) {
  return (uint8_t)(otc_is_float(type) ? encode_float(type, value.f) : value.i & mask_of(type));
}

bool otc_small_float_spans(otc_dtype type, double value) {
  if (type == OTC_F8E8M0)
    return isnan(value) || (value >= ldexp(1, -OTC_E8M0_BIAS) && value <= ldexp(1, OTC_E8M0_BIAS));
  const otc_small_float *f = otc_small_float_of(type);
  return isnan(value)                  ? f->nan
         : f->infinity && isinf(value) ? true
                                       : fabs(value) <= decode_float(type, f->largest);
}

/* ---- As files hold them: the earlier codes in the lower bits, with no gap between rows ---- */

otc_tensor otc_as_stored_bytes(const otc_tensor *stored) {
  if (!otc_is_small(stored->dtype)) return *stored;
  int each = 8 / otc_dtype_bits(stored->dtype);
  otc_shape shape = stored->shape;
  if (shape.rank && shape.dims[shape.rank - 1] % each == 0)
    shape.dims[shape.rank - 1] /= each;
  else if (each > 1)
    shape = (otc_shape){1, {otc_ceil_div(otc_shape_count(&shape), each)}};
  return otc_tensor_dense(OTC_U8, &shape, stored->data);
}

void otc_unpack_small(const otc_tensor *stored, uint8_t *codes) {
  const uint8_t *bytes = stored->data;
  int bits = otc_dtype_bits(stored->dtype);
  for (int64_t i = 0, count = otc_shape_count(&stored->shape); i < count; i++)
    codes[i] = (uint8_t)(bytes[i * bits / 8] >> i * bits % 8 & mask_of(stored->dtype));
}

void otc_pack_small(const otc_tensor *tensor, uint8_t *bytes) {
  const uint8_t *codes = tensor->data;
  int bits = otc_dtype_bits(tensor->dtype);
  for (int64_t i = 0, count = otc_shape_count(&tensor->shape); i < count; i++) {
    int shift = (int)(i * bits % 8), earlier = shift ? bytes[i * bits / 8] : 0;
    bytes[i * bits / 8] = (uint8_t)(earlier | (codes[i] & mask_of(tensor->dtype)) << shift);
  }
}
