/* Element types, and scalars wide enough for any of them. */
#pragma once
#include "base/status.h"

typedef enum {
  OTC_NO_DTYPE,
  OTC_BOOL,
  OTC_I8,
  OTC_I16,
  OTC_I32,
  OTC_I64,
  OTC_U8,
  OTC_U16,
  OTC_U32,
  OTC_U64,
  OTC_F16,
  OTC_BF16,
  OTC_F32,
  OTC_F64,
  OTC_INDEX, /* subscripts in a comprehension: never stored, never overflowing */
  OTC_DTYPE_COUNT,
  /* Only files, the model's tensors and callers have these, never a graph: see base/small_types.h. */
  OTC_I4 = OTC_DTYPE_COUNT,
  OTC_U4,
  OTC_I2,
  OTC_U2,
  OTC_F8E4M3FN,
  OTC_F8E4M3FNUZ,
  OTC_F8E5M2,
  OTC_F8E5M2FNUZ,
  OTC_F8E8M0,
  OTC_F4E2M1,
  OTC_SMALL_DTYPE_END
} otc_dtype;

typedef struct {
  const char *name;    /* in messages: "float32" */
  const char *tc_name; /* in comprehensions: "float" */
  int size;
  char kind; /* as in NumPy: 'b', 'i', 'u' or 'f' */
  int onnx;  /* TensorProto.DataType */
  int dlpack_code;
  int spare_bits; /* of its bytes */
} otc_dtype_info;
extern const otc_dtype_info otc_dtypes[OTC_SMALL_DTYPE_END];

static inline int otc_dtype_bits(otc_dtype type) {
  return 8 * otc_dtypes[type].size - otc_dtypes[type].spare_bits;
}
static inline bool otc_is_small(otc_dtype type) { return type >= OTC_DTYPE_COUNT; }
/* The type that a graph holds it as. */
static inline otc_dtype otc_graph_type(otc_dtype type) { return otc_is_small(type) ? OTC_U8 : type; }
static inline bool otc_is_float(otc_dtype type) { return otc_dtypes[type].kind == 'f'; }
static inline bool otc_is_integer(otc_dtype type) { return type != OTC_BOOL && !otc_is_float(type); }
static inline bool otc_is_half(otc_dtype type) { return type == OTC_F16 || type == OTC_BF16; }
static inline bool otc_is_byte(otc_dtype type) { return type == OTC_I8 || type == OTC_U8; }
static inline bool otc_is_unsigned(otc_dtype type) { return otc_dtypes[type].kind == 'u'; }
/* The type that arithmetic on `type` is done in. */
static inline otc_dtype otc_compute_type(otc_dtype type) { return otc_is_half(type) ? OTC_F32 : type; }

/* Both give OTC_NO_DTYPE for a type that we lack. */
otc_dtype otc_dtype_from_onnx(int64_t onnx);
otc_dtype otc_dtype_from_dlpack(DLDataType type);
DLDataType otc_dtype_to_dlpack(otc_dtype type);

/* Floats use `f`; bools and integers use `i`, which holds the bits of a uint64. */
typedef union {
  double f;
  int64_t i;
} otc_scalar;

/* `step` is in bytes, and the memory need not be aligned. Storing rounds or wraps. */
void otc_load_scalars(otc_dtype type, const void *from, int64_t step, int64_t count, otc_scalar *to);
void otc_store_scalars(otc_dtype type, void *to, int64_t step, int64_t count, const otc_scalar *from);
/* ONNX's Cast: floats round to nearest even or truncate to integers, and integers wrap. */
otc_scalar otc_cast_scalar(otc_scalar value, otc_dtype from, otc_dtype to);
/* The extremes of a type: infinities for floats. */
otc_scalar otc_lowest(otc_dtype type);
otc_scalar otc_highest(otc_dtype type);
