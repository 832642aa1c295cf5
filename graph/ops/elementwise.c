/* Arithmetic, comparisons, logic and casts. */
#include "graph/ops/small_types.h"
#include <math.h>

static otc_expr unary(otc_builder *b) { return otc_unary(b, otc_variant(b), otc_input(b, 0)); }

static otc_expr binary(otc_builder *b) {
  return otc_binary(b, otc_variant(b), otc_input(b, 0), otc_input(b, 1));
}

static otc_expr reciprocal(otc_builder *b) {
  otc_expect_kind(b, "X", otc_input(b, 0), "f");
  return otc_reciprocal(b, otc_input(b, 0));
}

static otc_expr logical_xor(otc_builder *b) {
  otc_expect_kind(b, "A", otc_input(b, 0), "b");
  return otc_binary(b, OTC_NE, otc_input(b, 0), otc_input(b, 1));
}

/* All inputs combined by `fn`. A sum of several terms is rounded once, by the caller. */
static otc_expr fold_inputs(otc_builder *b, otc_fn fn, bool widen) {
  otc_expr result = NULL;
  for (int i = 0; i < otc_current_node(b)->input_count; i++) {
    otc_expr x = widen ? otc_float_input(b, i) : otc_input(b, i);
    result = result ? otc_binary(b, fn, result, x) : x;
  }
  return result;
}

static otc_expr variadic(otc_builder *b) {
  otc_fn fn = otc_variant(b);
  bool widen = fn == OTC_ADD && otc_is_half(otc_input(b, 0)->dtype) && otc_current_node(b)->input_count > 2;
  return otc_narrow(b, fold_inputs(b, fn, widen));
}

static otc_expr mean(otc_builder *b) {
  return otc_narrow(b, otc_with(b, OTC_DIV, fold_inputs(b, OTC_ADD, true), otc_current_node(b)->input_count));
}

static otc_expr mod(otc_builder *b) {
  return otc_binary(b, otc_attr_flag(b, "fmod", false) ? OTC_REM : OTC_MOD, otc_input(b, 0), otc_input(b, 1));
}

/* As unsigned, a negative amount is too large, and so shifts every bit out. */
static otc_expr shift_signed(otc_builder *b, otc_fn fn, otc_expr x, otc_expr amount) {
  static const otc_dtype unsigned_types[] = {[1] = OTC_U8, [2] = OTC_U16, [4] = OTC_U32, [8] = OTC_U64};
  otc_dtype type = unsigned_types[otc_dtypes[x->dtype].size];
  amount = otc_cast(b, amount, type);
  if (fn == OTC_SHL) return otc_narrow(b, otc_binary(b, fn, otc_cast(b, x, type), amount));
  /* A negative number is inverted before and after, so that the zeros which come in become ones. */
  otc_expr sign = otc_unary(b, OTC_NEG, otc_narrow(b, otc_with(b, OTC_LT, x, 0)));
  otc_expr shifted = otc_binary(b, fn, otc_cast(b, otc_binary(b, OTC_BIT_XOR, x, sign), type), amount);
  return otc_binary(b, OTC_BIT_XOR, otc_narrow(b, shifted), sign);
}

static otc_expr bit_shift(otc_builder *b) {
  otc_required_attr(b, "direction", OTC_ATTR_STRING);
  otc_fn fn = otc_attr_choice(b, "direction", "LEFT RIGHT") ? OTC_SHR : OTC_SHL;
  otc_expr x = otc_input(b, 0), amount = otc_input(b, 1);
  bool is_signed = otc_dtypes[x->dtype].kind == 'i' && amount->dtype == x->dtype;
  return is_signed ? shift_signed(b, fn, x, amount) : otc_binary(b, fn, x, amount);
}

/* A type that holds both a base and its exponent. */
static otc_dtype power_type(otc_dtype base, otc_dtype exponent) {
  if (base == exponent) return base;
  if (!otc_is_float(base) && !otc_is_float(exponent)) return OTC_I64;
  return otc_compute_type(base) == otc_compute_type(exponent) ? OTC_F32 : OTC_F64;
}

static otc_expr power(otc_builder *b) {
  otc_expr x = otc_input(b, 0), y = otc_input(b, 1);
  otc_scalar splat;
  if (otc_is_splat(y, &splat)) {
    double exponent = otc_cast_scalar(splat, y->dtype, OTC_F64).f;
    bool multiplies = exponent >= 1 && exponent <= 4 && exponent == floor(exponent);
    if (multiplies || (x->dtype == OTC_F32 && exponent == (float)exponent)) {
      otc_shape shape = otc_broadcast_shapes(b, &x->shape, &y->shape);
      otc_expr result = otc_power(b, exponent > 2 ? otc_widen(b, x) : x, exponent);
      return otc_broadcast(b, otc_narrow(b, result), &shape);
    }
  }
  otc_dtype type = power_type(x->dtype, y->dtype);
  return otc_narrow(b, otc_binary(b, OTC_POW, otc_cast(b, x, type), otc_cast(b, y, type)));
}

static otc_expr is_inf(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_expect_kind(b, "X", x, "f");
  bool negative = otc_attr_flag(b, "detect_negative", true),
       positive = otc_attr_flag(b, "detect_positive", true);
  if (negative && positive) return otc_unary(b, OTC_ISINF, x);
  if (negative || positive) return otc_with(b, OTC_EQ, x, positive ? INFINITY : -INFINITY);
  return otc_broadcast(b, otc_number(b, OTC_BOOL, 0), &x->shape);
}

static otc_expr where(otc_builder *b) {
  return otc_select(b, otc_input(b, 0), otc_input(b, 1), otc_input(b, 2));
}

static otc_expr cast_to(otc_builder *b, otc_dtype type) {
  bool saturates = otc_attr_flag(b, "saturate", true);
  otc_round_mode mode = otc_attr_choice(b, "round_mode", "up down nearest");
  otc_expr x = otc_decoded_input(b, 0);
  return otc_is_small(type) ? otc_to_codes(b, x, type, saturates, mode) : otc_cast(b, x, type);
}

static otc_expr cast(otc_builder *b) { return cast_to(b, otc_attr_any_dtype(b, "to", OTC_NO_DTYPE)); }

static otc_expr cast_like(otc_builder *b) { return cast_to(b, otc_input_type(b, 1)); }

/* Kernels hold a 16-bit float as a float32. Scaled by this, a float16 has its exponent in the low 5 bits of a
 * float32's, and its denormals are denormal there too. */
#define FLOAT16_REBIAS 0x1p-112

static otc_expr bits_of_half(otc_builder *b, otc_expr x) {
  otc_expr rounded = otc_widen(b, otc_cast(b, otc_widen(b, x), x->dtype));
  if (x->dtype == OTC_BF16) return otc_with(b, OTC_SHR, otc_unary(b, OTC_TO_BITS, rounded), 16);
  otc_expr bits = otc_unary(b, OTC_TO_BITS, otc_with(b, OTC_MUL, rounded, FLOAT16_REBIAS));
  return otc_binary(b, OTC_BIT_OR, otc_with(b, OTC_BIT_AND, otc_with(b, OTC_SHR, bits, 16), 0x8000),
                    otc_with(b, OTC_BIT_AND, otc_with(b, OTC_SHR, bits, 13), 0x7fff));
}

otc_expr otc_half_from_bits(otc_builder *b, otc_expr x, otc_dtype type) {
  otc_expr bits = otc_cast(b, otc_cast(b, x, OTC_U16), OTC_U32), high = otc_with(b, OTC_SHL, bits, 16);
  if (type == OTC_BF16) return otc_unary(b, OTC_FROM_BITS, high);
  otc_expr magnitude = otc_with(b, OTC_SHL, otc_with(b, OTC_BIT_AND, bits, 0x7fff), 13);
  otc_expr finite = otc_with(b, OTC_LT, magnitude, 0x7c00 << 13);
  magnitude = otc_select(b, finite, magnitude, otc_with(b, OTC_BIT_OR, magnitude, 0x7f800000));
  bits = otc_binary(b, OTC_BIT_OR, magnitude, otc_with(b, OTC_BIT_AND, high, 0x80000000));
  return otc_with(b, OTC_MUL, otc_unary(b, OTC_FROM_BITS, bits), 1 / FLOAT16_REBIAS);
}

static otc_expr bit_cast(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_dtype from = x->dtype, to = otc_attr_dtype(b, "to", OTC_NO_DTYPE);
  if (otc_dtypes[from].size != otc_dtypes[to].size)
    otc_refuse(b, "attribute 'to': expected a type as wide as %s, got %s", otc_dtypes[from].name,
               otc_dtypes[to].name);
  if (from == to) return x;
  if (otc_is_float(from)) x = otc_is_half(from) ? bits_of_half(b, x) : otc_unary(b, OTC_TO_BITS, x);
  if (!otc_is_float(to)) return otc_cast(b, x, to);
  if (otc_is_half(to)) return otc_cast(b, otc_half_from_bits(b, x, to), to);
  return otc_unary(b, OTC_FROM_BITS, otc_cast(b, x, to == OTC_F64 ? OTC_U64 : OTC_U32));
}

#define UNARY(name, since, fn)                                                                               \
  { name, since, unary, "", 1, 1, fn }
#define BINARY(name, since, fn)                                                                              \
  { name, since, binary, "", 2, 2, fn }

const otc_op otc_elementwise_ops[] = {
    UNARY("Abs", 6, OTC_ABS),
    UNARY("Acos", 7, OTC_ACOS),
    UNARY("Acosh", 9, OTC_ACOSH),
    UNARY("Asin", 7, OTC_ASIN),
    UNARY("Asinh", 9, OTC_ASINH),
    UNARY("Atan", 7, OTC_ATAN),
    UNARY("Atanh", 9, OTC_ATANH),
    UNARY("BitwiseNot", 18, OTC_BIT_NOT),
    UNARY("Ceil", 6, OTC_CEIL),
    UNARY("Cos", 7, OTC_COS),
    UNARY("Cosh", 9, OTC_COSH),
    UNARY("Erf", 9, OTC_ERF),
    UNARY("Exp", 6, OTC_EXP),
    UNARY("Expm1", 29, OTC_EXPM1),
    UNARY("Floor", 6, OTC_FLOOR),
    UNARY("IsNaN", 9, OTC_ISNAN),
    UNARY("Log", 6, OTC_LOG),
    UNARY("Log1p", 29, OTC_LOG1P),
    UNARY("Neg", 6, OTC_NEG),
    UNARY("Not", 1, OTC_NOT),
    UNARY("Round", 11, OTC_ROUND),
    UNARY("Sign", 9, OTC_SIGN),
    UNARY("Sin", 7, OTC_SIN),
    UNARY("Sinh", 9, OTC_SINH),
    UNARY("Sqrt", 6, OTC_SQRT),
    UNARY("Tan", 7, OTC_TAN),
    UNARY("Tanh", 6, OTC_TANH),
    BINARY("Add", 7, OTC_ADD),
    BINARY("And", 7, OTC_AND),
    BINARY("BitwiseAnd", 18, OTC_BIT_AND),
    BINARY("BitwiseOr", 18, OTC_BIT_OR),
    BINARY("BitwiseXor", 18, OTC_BIT_XOR),
    BINARY("Div", 7, OTC_DIV),
    BINARY("Equal", 7, OTC_EQ),
    BINARY("Greater", 7, OTC_GT),
    BINARY("GreaterOrEqual", 12, OTC_GE),
    BINARY("Less", 7, OTC_LT),
    BINARY("LessOrEqual", 12, OTC_LE),
    BINARY("Mul", 7, OTC_MUL),
    BINARY("Or", 7, OTC_OR),
    BINARY("Sub", 7, OTC_SUB),
    {"BitCast", 26, bit_cast, "to", 1, 1},
    {"BitShift", 11, bit_shift, "direction", 2, 2},
    {"Cast", 6, cast, "to", 1, 1},
    {"Cast", 19, cast, "to saturate", 1, 1},
    {"Cast", 24, cast, "to saturate round_mode", 1, 1},
    {"CastLike", 15, cast_like, "", 2, 2},
    {"CastLike", 19, cast_like, "saturate", 2, 2},
    {"CastLike", 24, cast_like, "saturate round_mode", 2, 2},
    {"IsInf", 10, is_inf, "detect_negative detect_positive", 1, 1},
    {"Max", 6, variadic, "", 1, -1, OTC_MAX},
    {"Mean", 6, mean, "", 1, -1},
    {"Min", 6, variadic, "", 1, -1, OTC_MIN},
    {"Mod", 10, mod, "fmod", 2, 2},
    {"Pow", 7, power, "", 2, 2},
    {"Reciprocal", 6, reciprocal, "", 1, 1},
    {"Sum", 6, variadic, "", 1, -1, OTC_ADD},
    {"Where", 9, where, "", 3, 3},
    {"Xor", 7, logical_xor, "", 2, 2},
    {0},
};
