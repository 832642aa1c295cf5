#include "base/dtype.h"

#include "base/small_types.h"
#include <math.h>
#include <string.h>

const otc_dtype_info otc_dtypes[OTC_SMALL_DTYPE_END] = {
    [OTC_NO_DTYPE] = {"unknown", "unknown", 0, '?', 0, 0},
    [OTC_BOOL] = {"bool", "bool", 1, 'b', 9, kDLBool},
    [OTC_I8] = {"int8", "int8", 1, 'i', 3, kDLInt},
    [OTC_I16] = {"int16", "int16", 2, 'i', 5, kDLInt},
    [OTC_I32] = {"int32", "int32", 4, 'i', 6, kDLInt},
    [OTC_I64] = {"int64", "int64", 8, 'i', 7, kDLInt},
    [OTC_U8] = {"uint8", "uint8", 1, 'u', 2, kDLUInt},
    [OTC_U16] = {"uint16", "uint16", 2, 'u', 4, kDLUInt},
    [OTC_U32] = {"uint32", "uint32", 4, 'u', 12, kDLUInt},
    [OTC_U64] = {"uint64", "uint64", 8, 'u', 13, kDLUInt},
    [OTC_F16] = {"float16", "float16", 2, 'f', 10, kDLFloat},
    [OTC_BF16] = {"bfloat16", "bfloat16", 2, 'f', 16, kDLBfloat},
    [OTC_F32] = {"float32", "float", 4, 'f', 1, kDLFloat},
    [OTC_F64] = {"float64", "double", 8, 'f', 11, kDLFloat},
    [OTC_INDEX] = {"index", "index", 8, 'i', 0, kDLInt},
    [OTC_I4] = {"int4", NULL, 1, 'i', 22, kDLInt, 4},
    [OTC_U4] = {"uint4", NULL, 1, 'u', 21, kDLUInt, 4},
    [OTC_I2] = {"int2", NULL, 1, 'i', 26, kDLInt, 6},
    [OTC_U2] = {"uint2", NULL, 1, 'u', 25, kDLUInt, 6},
    [OTC_F8E4M3FN] = {"float8_e4m3fn", NULL, 1, 'f', 17, kDLFloat8_e4m3fn},
    [OTC_F8E4M3FNUZ] = {"float8_e4m3fnuz", NULL, 1, 'f', 18, kDLFloat8_e4m3fnuz},
    [OTC_F8E5M2] = {"float8_e5m2", NULL, 1, 'f', 19, kDLFloat8_e5m2},
    [OTC_F8E5M2FNUZ] = {"float8_e5m2fnuz", NULL, 1, 'f', 20, kDLFloat8_e5m2fnuz},
    [OTC_F8E8M0] = {"float8_e8m0fnu", NULL, 1, 'f', 24, kDLFloat8_e8m0fnu},
    [OTC_F4E2M1] = {"float4_e2m1fn", NULL, 1, 'f', 23, kDLFloat4_e2m1fn, 4},
};

otc_dtype otc_dtype_from_onnx(int64_t onnx) {
  for (otc_dtype type = OTC_BOOL; type < OTC_SMALL_DTYPE_END; type++)
    if (type != OTC_INDEX && otc_dtypes[type].onnx == onnx) return type;
  return OTC_NO_DTYPE;
}

otc_dtype otc_dtype_from_dlpack(DLDataType type) {
  for (otc_dtype ours = OTC_BOOL; ours < OTC_SMALL_DTYPE_END; ours++)
    if (ours != OTC_INDEX && otc_dtypes[ours].dlpack_code == type.code && otc_dtype_bits(ours) == type.bits &&
        type.lanes == 1)
      return ours;
  return OTC_NO_DTYPE;
}

DLDataType otc_dtype_to_dlpack(otc_dtype type) {
  return (DLDataType){(uint8_t)otc_dtypes[type].dlpack_code, (uint8_t)otc_dtype_bits(type), 1};
}

/* The two 16-bit formats differ only in where the exponent ends. */
enum { F16_FRACTION_BITS = 10, BF16_FRACTION_BITS = 7 };

static double decode_half(uint16_t bits, int fraction_bits) {
  int top = (1 << (15 - fraction_bits)) - 1, exponent = bits >> fraction_bits & top;
  int fraction = bits & ((1 << fraction_bits) - 1), unit = 1 - top / 2 - fraction_bits;
  double magnitude = exponent == top ? (fraction ? NAN : INFINITY)
                     : exponent      ? ldexp(fraction + (1 << fraction_bits), unit + exponent - 1)
                                     : ldexp(fraction, unit);
  return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t encode_half(double value, int fraction_bits) {
  int top = (1 << (15 - fraction_bits)) - 1, infinity = top << fraction_bits, least = 1 - top / 2;
  int sign = signbit(value) ? 0x8000 : 0;
  if (isnan(value)) return 0x7fff;
  if (fabs(value) >= ldexp(1, top / 2 + 1)) return (uint16_t)(sign | infinity);
  int exponent = fabs(value) < ldexp(1, least) ? least : ilogb(value);
  /* A fraction that rounds up carries into the exponent, and from the last one into infinity. */
  int significand = (int)nearbyint(ldexp(fabs(value), fraction_bits - exponent));
  return (uint16_t)(sign | (((exponent - least) << fraction_bits) + significand));
}

/* X(dtype, stored type, scalar field, `stored` as a scalar, `value` as stored) */
#define STORAGE(X)                                                                                           \
  X(OTC_BOOL, uint8_t, i, stored != 0, value != 0)                                                           \
  X(OTC_I8, int8_t, i, (int64_t)stored, value)                                                               \
  X(OTC_I16, int16_t, i, stored, value)                                                                      \
  X(OTC_I32, int32_t, i, stored, value)                                                                      \
  X(OTC_U8, uint8_t, i, stored, value)                                                                       \
  X(OTC_U16, uint16_t, i, stored, value)                                                                     \
  X(OTC_U32, uint32_t, i, stored, value)                                                                     \
  X(OTC_F16, uint16_t, f, decode_half(stored, F16_FRACTION_BITS), encode_half(value, F16_FRACTION_BITS))     \
  X(OTC_BF16, uint16_t, f, decode_half(stored, BF16_FRACTION_BITS), encode_half(value, BF16_FRACTION_BITS))  \
  X(OTC_F32, float, f, stored, value)

void otc_load_scalars(otc_dtype type, const void *from, int64_t step, int64_t count, otc_scalar *to) {
#define LOAD(dtype, storage, field, decode, encode)                                                          \
  case dtype:                                                                                                \
    for (int64_t k = 0; k < count; k++) {                                                                    \
      storage stored;                                                                                        \
      memcpy(&stored, (const char *)from + k * step, sizeof stored);                                         \
      to[k].field = (decode);                                                                                \
    }                                                                                                        \
    break;
  switch (type) {
    STORAGE(LOAD)
  default:
    if (otc_is_small(type))
      for (int64_t k = 0; k < count; k++) to[k] = otc_decode_small(type, ((const uint8_t *)from)[k * step]);
    else
      for (int64_t k = 0; k < count; k++) memcpy(&to[k], (const char *)from + k * step, sizeof *to);
  }
}

void otc_store_scalars(otc_dtype type, void *to, int64_t step, int64_t count, const otc_scalar *from) {
#define STORE(dtype, storage, field, decode, encode)                                                         \
  case dtype:                                                                                                \
    for (int64_t k = 0; k < count; k++) {                                                                    \
      __typeof__(from->field + 0) value = from[k].field;                                                     \
      storage stored = (storage)(encode);                                                                    \
      memcpy((char *)to + k * step, &stored, sizeof stored);                                                 \
    }                                                                                                        \
    break;
  switch (type) {
    STORAGE(STORE)
  default:
    if (otc_is_small(type))
      for (int64_t k = 0; k < count; k++) ((uint8_t *)to)[k * step] = otc_encode_small(type, from[k]);
    else
      for (int64_t k = 0; k < count; k++) memcpy((char *)to + k * step, &from[k], sizeof *from);
  }
}

/* ONNX leaves NaN and overflow undefined; they give INT64_MIN, as on x86. */
static int64_t truncate_float(double value, otc_dtype to) {
  if (to == OTC_U64 && value >= 0x1p63 && value < 0x1p64) return (int64_t)(uint64_t)value;
  return fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN;
}

otc_scalar otc_cast_scalar(otc_scalar value, otc_dtype from, otc_dtype to) {
  if (otc_is_float(from) && !otc_is_float(to)) {
    value.i = to == OTC_BOOL ? value.f != 0 : truncate_float(value.f, to);
  } else if (!otc_is_float(from) && to == OTC_F32) { /* directly: through double it would round twice */
    value.f = from == OTC_U64 ? (float)(uint64_t)value.i : (float)value.i;
  } else if (!otc_is_float(from) && otc_is_float(to)) {
    value.f = from == OTC_U64 ? (double)(uint64_t)value.i : (double)value.i;
  }
  otc_scalar stored;
  otc_store_scalars(to, &stored, 0, 1, &value);
  otc_load_scalars(to, &stored, 0, 1, &value);
  return value;
}

otc_scalar otc_highest(otc_dtype type) {
  if (otc_is_float(type)) return (otc_scalar){.f = INFINITY};
  if (type == OTC_BOOL) return (otc_scalar){.i = 1};
  return (otc_scalar){.i = (int64_t)(UINT64_MAX >> (64 - otc_dtype_bits(type) + !otc_is_unsigned(type)))};
}

otc_scalar otc_lowest(otc_dtype type) {
  if (otc_is_float(type)) return (otc_scalar){.f = -INFINITY};
  return (otc_scalar){.i = otc_dtypes[type].kind == 'i' ? -otc_highest(type).i - 1 : 0};
}
