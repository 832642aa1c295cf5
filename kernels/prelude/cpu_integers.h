/* Integer quotients, remainders and powers that vectorise. The macros at the end put them in place of those
 * in common.h, whose results they have. No vector unit divides integers, so they are divided as doubles. */

/* A compiler does better by a constant divisor, with a multiplication. */
OTC_INLINE uint32 otc_div_unsigned32(uint32 a, uint32 b) {
  if (__builtin_constant_p(b) && b) return a / b;
  /* The offsets are for AVX2, which converts only signed integers. */
  double dividend = (int32)(a ^ 0x80000000U) + 0x1p31,
         divisor = (int32)((b | (b == 0)) ^ 0x80000000U) + 0x1p31;
  return otc_pick_bits(b == 0, 0, (uint32)(int32)(otc_floor(dividend / divisor) - 0x1p31) ^ 0x80000000U);
}

OTC_INLINE int32 otc_div_signed32(int32 a, int32 b) {
  if (__builtin_constant_p(b) && b > 0) return a / b;
  int32 divisor = (int32)otc_pick_bits((b == 0) | (b == -1), 1, (uint32)b);
  uint32 quotient = (uint32)(int32)((double)a / divisor);
  return (int32)otc_pick_bits(b == 0, 0, otc_pick_bits(b == -1, 0 - quotient, quotient));
}

/* Only these have vectors that multiply 64-bit integers and convert them. */
#ifdef __AVX512DQ__
#define OTC_INTEGER_VERSION(name, a, b) (sizeof((a) + (b)) == 8 ? name##64(a, b) : name##32(a, b))
#else
#define OTC_INTEGER_VERSION(name, a, b) (sizeof((a) + (b)) == 8 ? (name)(a, b) : name##32(a, b))
#endif

/* The reciprocal is a little too small, so two rounds leave the quotient exact or one short. */
OTC_INLINE uint64 otc_div_unsigned64(uint64 a, uint64 b) {
  if (__builtin_constant_p(b) && b) return a / b;
  uint64 divisor = b | (b == 0);
  double inverse = (1 - 0x1p-50) / (double)divisor;
  uint64 quotient = (uint64)((double)a * inverse);
  quotient += (uint64)((double)(a - quotient * divisor) * inverse);
  return (quotient + (a - quotient * divisor >= divisor)) & (0 - (uint64)(b != 0));
}

OTC_INLINE int64 otc_div_signed64(int64 a, int64 b) {
  if (__builtin_constant_p(b) && b > 0) return a / b;
  uint64 sign_a = (uint64)(a >> 63), sign_b = (uint64)(b >> 63), sign = sign_a ^ sign_b;
  return (int64)((otc_div_unsigned64(((uint64)a ^ sign_a) - sign_a, ((uint64)b ^ sign_b) - sign_b) ^ sign) -
                 sign);
}

/* A power needs only `steps` squarings. They make an even base 0, and an odd one 1 + t with t^3 = 0 in n
 * bits, so that three terms of the binomial series give the rest. */
// clang-format off
#define OTC_INTEGER_FUNCTIONS(n, steps)                                                                      \
  OTC_INLINE uint##n otc_mask##n(int##n condition) { return 0 - (uint##n)condition; }                        \
  OTC_INLINE uint##n otc_rem_unsigned##n(uint##n a, uint##n b) {                                             \
    return (a - otc_div_unsigned##n(a, b) * b) & otc_mask##n(b != 0);                                        \
  }                                                                                                          \
  OTC_INLINE int##n otc_rem_signed##n(int##n a, int##n b) {                                                  \
    return (int##n)(((uint##n)a - (uint##n)otc_div_signed##n(a, b) * (uint##n)b) & otc_mask##n(b != 0));     \
  }                                                                                                          \
  OTC_INLINE int##n otc_mod_signed##n(int##n a, int##n b) {                                                  \
    int##n r = otc_rem_signed##n(a, b);                                                                      \
    return r + (int##n)((uint##n)b & otc_mask##n((r != 0) & ((r ^ b) < 0)));                                 \
  }                                                                                                          \
  OTC_INLINE uint##n otc_pow_unsigned##n(uint##n base, uint##n exponent) {                                   \
    uint##n result = 1, m = exponent >> (steps);                                                             \
    uint##n keeps = (0 - (base & 1)) | otc_mask##n(m == 0);                                                  \
    _Pragma("GCC unroll 32")                                                                                 \
    for (int bit = 0; bit < (steps); bit++, base *= base)                                                    \
      result *= 1 + ((base - 1) & otc_mask##n((int##n)(exponent >> bit & 1)));                               \
    uint##n t = base - 1, pairs = (m >> 1) * ((m - 1) | 1);                                                  \
    return result * (1 + t * (m + t * pairs)) & keeps;                                                       \
  }                                                                                                          \
  OTC_INLINE int##n otc_pow_signed##n(int##n base, int##n exponent) {                                        \
    uint##n keeps = otc_mask##n((exponent >= 0) | (base == 1) | (base == -1));                               \
    return (int##n)(otc_pow_unsigned##n((uint##n)base, (uint##n)exponent) & keeps);                          \
  }
OTC_INTEGER_FUNCTIONS(32, 9)
OTC_INTEGER_FUNCTIONS(64, 20)

#define otc_div_signed(a, b) OTC_INTEGER_VERSION(otc_div_signed, a, b)
#define otc_rem_signed(a, b) OTC_INTEGER_VERSION(otc_rem_signed, a, b)
#define otc_mod_signed(a, b) OTC_INTEGER_VERSION(otc_mod_signed, a, b)
#define otc_pow_signed(a, b) OTC_INTEGER_VERSION(otc_pow_signed, a, b)
#define otc_div_unsigned(a, b) OTC_INTEGER_VERSION(otc_div_unsigned, a, b)
#define otc_rem_unsigned(a, b) OTC_INTEGER_VERSION(otc_rem_unsigned, a, b)
#define otc_mod_unsigned otc_rem_unsigned
#define otc_pow_unsigned(a, b) OTC_INTEGER_VERSION(otc_pow_unsigned, a, b)
// clang-format on
