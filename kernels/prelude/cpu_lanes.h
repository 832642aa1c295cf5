/* Vectors whose lanes hold floats, int32 or bytes, for the stages that mix those. Of a row's last vector only
 * `count` lanes are in memory. */

typedef int32 otc_integers __attribute__((vector_size(4 * OTC_SIDE)));

OTC_INLINE otc_vector otc_as_floats(otc_integers x) { return __builtin_convertvector(x, otc_vector); }
OTC_INLINE otc_register otc_truncate_lanes(otc_vector x) {
  return (otc_register) __builtin_convertvector(x, otc_integers);
}

OTC_INLINE otc_integers otc_field_of(otc_register words, int first_bit, int bits, enum otc_storage type) {
  return type == OTC_AS_int8 ? (otc_integers)(words << (24 - first_bit)) >> 24
                             : (otc_integers)(words >> first_bit & ((1U << bits) - 1));
}

#define otc_select_lanes(mask, yes, no)                                                                      \
  ((__typeof__(yes))(((otc_register)(yes) & (mask)) | ((otc_register)(no) & ~(mask))))

/* The vector of a float expression in `lane`. */
#define OTC_BY_LANE(value)                                                                                   \
  ({                                                                                                         \
    _Alignas(64) float by_lane[OTC_SIDE];                                                                    \
    _Pragma("omp simd") for (int lane = 0; lane < OTC_SIDE; lane++) by_lane[lane] = value;                   \
    *(const otc_vector *)by_lane;                                                                            \
  })

OTC_INLINE int otc_any_lane(otc_integers mask) {
  int any = 0;
#if OTC_SIDE == 16
  uint16 bits;
  __asm__("vptestmd %1, %1, %0" : "=k"(bits) : "v"(mask));
  any = bits;
#elif OTC_SIDE == 8
  __asm__("vmovmskps %1, %0" : "=r"(any) : "x"(mask));
#else
  for (int lane = 0; lane < OTC_SIDE; lane++) any |= mask[lane];
#endif
  return any;
}

/* ---- 64-bit integers ---- */

#if OTC_SIDE == 16
#define OTC_EVEN_AND_ODD 0, 17, 2, 19, 4, 21, 6, 23, 8, 25, 10, 27, 12, 29, 14, 31
#elif OTC_SIDE == 8
#define OTC_EVEN_AND_ODD 0, 9, 2, 11, 4, 13, 6, 15
#else
#define OTC_EVEN_AND_ODD 0, 5, 2, 7
#endif

typedef struct {
  otc_register low, high;
} otc_longs;

OTC_INLINE otc_integers otc_lane_numbers(void) {
  static const int32 numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (otc_integers) * (const otc_register *)numbers;
}

/* Which lane has `value` if they count from `first`: below 0 for an earlier one, and OTC_SIDE or more for a
 * later. */
OTC_INLINE int32 otc_lane_of(int64 value, int64 first) {
  const int64 lane = otc_max(-(1LL << 62), otc_min(value, 1LL << 62)) - first;
  return __builtin_expect(lane == (int32)lane, 1) ? (int32)lane : (int32)(lane >> 63) | OTC_SIDE;
}

OTC_INLINE otc_longs otc_count_from(uint64 first, uint32 step) {
  const otc_register low = (otc_register)otc_lane_numbers() * step + (uint32)first;
  const otc_register carries = step ? (otc_register)(low < (uint32)first) : (otc_register){0};
  return (otc_longs){low, (uint32)(first >> 32) - carries};
}

OTC_INLINE otc_longs otc_multiply_words(otc_register x, uint32 factor) {
  typedef uint64 pairs __attribute__((vector_size(4 * OTC_SIDE)));
  pairs even = (pairs)x, odd = even >> 32;
#ifdef __AVX2__
  __asm__("vpmuludq %2, %1, %0" : "=v"(even) : "v"(even), "v"((pairs){0} + factor));
  __asm__("vpmuludq %2, %1, %0" : "=v"(odd) : "v"(odd), "v"((pairs){0} + factor));
#else
  even = (even & 0xffffffff) * factor;
  odd *= factor;
#endif
  return (otc_longs){otc_shuffle((otc_register)even, (otc_register)(odd << 32), OTC_EVEN_AND_ODD),
                     otc_shuffle((otc_register)(even >> 32), (otc_register)odd, OTC_EVEN_AND_ODD)};
}

/* ---- Floats ---- */

/* These two pass a NaN in x on. */
OTC_INLINE otc_vector otc_at_least(otc_vector x, otc_vector least) {
#ifdef __AVX2__
  return otc_larger(least, x);
#else
  const otc_register is_below = (otc_register)(x < least);
  return (otc_vector)(((otc_register)least & is_below) | ((otc_register)x & ~is_below));
#endif
}

OTC_INLINE otc_vector otc_at_most(otc_vector x, otc_vector most) {
#ifdef __AVX2__
  __asm__("vminps %1, %2, %0" : "=v"(x) : "v"(x), "v"(most));
  return x;
#else
  return -otc_at_least(-x, -most);
#endif
}

/* Makes x a NaN in the lanes where a or b is one. */
OTC_INLINE otc_vector otc_with_nans(otc_vector x, otc_vector a, otc_vector b) {
#if OTC_SIDE == 16
  uint16 unordered;
  __asm__("vcmpunordps %3, %2, %1\n\tvpternlogd $255, %0, %0, %0%{%1%}"
          : "+v"(x), "=Yk"(unordered)
          : "v"(a), "v"(b));
  return x;
#elif OTC_SIDE == 8
  __asm__("vcmpunordps %2, %1, %0" : "=x"(a) : "x"(a), "x"(b));
  return (otc_vector)((otc_register)x | (otc_register)a);
#else
  return (otc_vector)((otc_register)x | (otc_register)((a != a) | (b != b)));
#endif
}

/* These two pass a NaN in any of the three on. */
OTC_INLINE otc_vector otc_maximum_lanes(otc_vector a, otc_vector b, otc_vector best) {
  return otc_with_nans(otc_at_least(best, otc_at_least(a, b)), a, b);
}
OTC_INLINE otc_vector otc_minimum_lanes(otc_vector a, otc_vector b, otc_vector best) {
  return otc_with_nans(otc_at_most(best, otc_at_most(a, b)), a, b);
}

/* Under AVX2, swaps the second pair of lanes with the third. */
#if OTC_SIDE == 8
OTC_INLINE otc_register otc_swap_pairs_of_words(otc_register x) {
  __asm__("vpermpd $0xd8, %1, %0" : "=x"(x) : "x"(x));
  return x;
}
#define otc_swap_pairs(x) ((__typeof__(x))otc_swap_pairs_of_words((otc_register)(x)))
#else
#define otc_swap_pairs(x) (x)
#endif

OTC_INLINE otc_vector otc_round_lanes(otc_vector x) {
#if OTC_SIDE == 16
  __asm__("vrndscaleps $8, %1, %0" : "=v"(x) : "v"(x));
#elif OTC_SIDE == 8
  __asm__("vroundps $8, %1, %0" : "=x"(x) : "x"(x));
#else
  for (int lane = 0; lane < OTC_SIDE; lane++) x[lane] = otc_rintf(x[lane]);
#endif
  return x;
}

/* Of floats that int32 can hold. */
OTC_INLINE otc_register otc_nearest_integers(otc_vector x) {
#ifdef __AVX2__
  __asm__("vcvtps2dq %1, %0" : "=v"(x) : "v"(x));
  return (otc_register)x;
#else
  return otc_truncate_lanes(otc_round_lanes(x));
#endif
}

/* Adds bytes to a row's partial sums. They are integers, so it does not matter to which. */
OTC_INLINE void otc_add_bytes(int32 *sums, const void *from, int count, enum otc_storage type) {
  otc_register total = {0};
  for (int at = 0; at < count; at += 4 * OTC_SIDE) {
    const otc_register words =
        *(const otc_register *)((const char *)from + at) ^ (type == OTC_AS_int8 ? 0x80808080 : 0);
    total += (words & 0xff00ff) + (words >> 8 & 0xff00ff);
  }
  *(otc_register *)sums +=
      (total & 0xffff) + (total >> 16) - (type == OTC_AS_int8 ? 128U * count / OTC_SIDE : 0);
}

OTC_INLINE otc_halves otc_narrowed(otc_vector x) {
  otc_halves halves = {0};
#if defined(__F16C__) && OTC_SIDE >= 8
  __asm__("vcvtps2ph $0, %1, %0" : "=x"(halves) : "x"(x));
#else
  for (int lane = 0; lane < OTC_SIDE; lane++) halves[lane] = otc_to_float16(x[lane]);
#endif
  return halves;
}

OTC_INLINE otc_vector otc_round_to_halves(otc_vector x) {
  const otc_halves halves = otc_narrowed(x);
  return otc_widened((const char *)&halves, OTC_AS_float16);
}

OTC_INLINE otc_vector otc_load_halves(const float16 *from, int64 count) {
  if (count >= OTC_SIDE) return otc_widened((const char *)from, OTC_AS_float16);
  otc_halves halves = {0};
  __builtin_memcpy(&halves, from, count * sizeof *from);
  return otc_widened((const char *)&halves, OTC_AS_float16);
}

OTC_INLINE void otc_store_halves(float16 *to, otc_vector x, int64 count) {
  const otc_halves halves = otc_narrowed(x);
  if (count >= OTC_SIDE)
    *(otc_halves *)to = halves;
  else
    __builtin_memcpy(to, &halves, count * sizeof *to);
}

#if OTC_SIDE == 16

OTC_INLINE uint16 otc_first_lanes(int64 count) { return count >= 16 ? 0xffff : (1U << count) - 1; }
typedef struct __attribute__((may_alias)) {
  char bytes[64];
} otc_line;

OTC_INLINE otc_register otc_load_lanes(const void *from, enum otc_storage type, int64 count) {
  otc_register x;
  if (count >= OTC_SIDE && type == OTC_AS_float) return *(const otc_register *)from;
#define OTC_LOAD(instruction)                                                                                \
  __asm__(instruction " (%1), %0%{%2%}%{z%}"                                                                 \
          : "=v"(x)                                                                                          \
          : "r"(from), "Yk"(otc_first_lanes(count)), "m"(*(const otc_line *)from))
  if (type == OTC_AS_int8)
    OTC_LOAD("vpmovsxbd");
  else if (type == OTC_AS_uint8)
    OTC_LOAD("vpmovzxbd");
  else
    OTC_LOAD("vmovups");
  return x;
}

OTC_INLINE void otc_store_lanes(void *to, otc_register x, int size, int64 count) {
#define OTC_STORE(instruction)                                                                               \
  __asm__(instruction " %1, (%2)%{%3%}"                                                                      \
          : "+m"(*(otc_line *)to)                                                                            \
          : "v"(x), "r"(to), "Yk"(otc_first_lanes(count)))
  typedef uint8 bytes __attribute__((vector_size(OTC_SIDE), aligned(1), may_alias));
  if (count >= OTC_SIDE && size == 1)
    __asm__("vpmovdb %1, %0" : "=v"(*(bytes *)to) : "v"(x)); /* GCC's own conversion may take two steps */
  else if (count >= OTC_SIDE)
    *(otc_register *)to = x;
  else if (size == 1)
    OTC_STORE("vpmovdb");
  else
    OTC_STORE("vmovups");
}

#else

typedef uint64 otc_eight_bytes __attribute__((aligned(1), may_alias));

OTC_INLINE otc_register otc_load_lanes(const void *from, enum otc_storage type, int64 count) {
  otc_register x = {0};
  if (count >= OTC_SIDE && type == OTC_AS_float) return *(const otc_register *)from;
#if OTC_SIDE == 8
  if (count >= OTC_SIDE && type == OTC_AS_int8)
    __asm__("vpmovsxbd %1, %0" : "=x"(x) : "m"(*(const otc_eight_bytes *)from));
  if (count >= OTC_SIDE && type == OTC_AS_uint8)
    __asm__("vpmovzxbd %1, %0" : "=x"(x) : "m"(*(const otc_eight_bytes *)from));
  if (count >= OTC_SIDE) return x;
#endif
  uint32 lanes[OTC_SIDE] = {0};
  for (int64 lane = 0; lane < otc_min(count, OTC_SIDE); lane++)
    lanes[lane] = type == OTC_AS_int8 ? (uint32)((const int8 *)from)[lane]
                  : type == OTC_AS_uint8 ? ((const uint8 *)from)[lane]
                                         : ((const otc_element *)from)[lane];
  return *(const otc_register *)lanes;
}

OTC_INLINE void otc_store_lanes(void *to, otc_register x, int size, int64 count) {
  if (count >= OTC_SIDE && size == 4) return (void)(*(otc_register *)to = x);
#if OTC_SIDE == 8
  if (count >= OTC_SIDE) {
    otc_register high;
    __asm__("vpshufb %3, %0, %0\n\tvextracti128 $1, %0, %x1\n\tvpunpckldq %x1, %x0, %x0\n\tvmovq %x0, %2"
            : "+&x"(x), "=&x"(high), "=m"(*(otc_eight_bytes *)to)
            : "x"((otc_register){0} + 0x0c080400));
    return;
  }
#endif
  uint32 lanes[OTC_SIDE];
  *(otc_register *)lanes = x;
  for (int64 lane = 0; lane < otc_min(count, OTC_SIDE); lane++)
    __builtin_memcpy((char *)to + lane * size, &lanes[lane], size);
}

#endif

/* With its pairs swapped, since a loop that swaps back once spares a shuffle for each term. It reads nothing
 * after the last. Only AVX-512 takes fewer than all lanes. */
OTC_INLINE otc_vector otc_load_every_other(const float *from, int64 count) {
  otc_vector x = {0};
#if OTC_SIDE == 16
  const int64 span = 2 * count - 1;
  x = (otc_vector)otc_shuffle(otc_load_lanes(from, OTC_AS_float, span),
                              otc_load_lanes(from + 15, OTC_AS_float, otc_max(span - 15, 0)), 0, 2, 4, 6, 8,
                              10, 12, 14, 17, 19, 21, 23, 25, 27, 29, 31);
#elif OTC_SIDE == 8
  __asm__("vshufps $0xd8, %2, %1, %0"
          : "=x"(x)
          : "x"(*(const otc_vector *)from), "m"(*(const otc_vector *)(from + 7)));
#else
  for (int lane = 0; lane < count; lane++) x[lane] = from[2 * lane];
#endif
  return x;
}

/* Of integers up to 255, where those below 0 become 0. */
OTC_INLINE void otc_store_saturated(void *to, otc_register x, int64 count) {
#if OTC_SIDE == 8
  otc_register high;
  if (count >= OTC_SIDE)
    __asm__("vextracti128 $1, %0, %x1\n\tvpackssdw %x1, %x0, %x0\n\tvpackuswb %x0, %x0, %x0\n\tvmovq %x0, %2"
            : "+&x"(x), "=&x"(high), "=m"(*(otc_eight_bytes *)to));
  else
#endif
    otc_store_lanes(to, x & (otc_register)((otc_integers)x > 0), 1, count);
}
