/* Matrix products over register tiles and the steps of a softmax, for the C kernels that contract. Arguments
 * other than addresses and counts are constants where these are inlined. */

/* Columns come in panels of this many, and a result's rows have room for whole ones. */
#define OTC_PANEL 16
/* With the operands' registers, a tile fills the 32 of AVX-512, or else 16. */
#define OTC_WIDEST (OTC_SIDE == 16 ? 4 : 2)
#define OTC_TALLEST 12

typedef float otc_vector __attribute__((vector_size(4 * OTC_SIDE), aligned(4), may_alias));
typedef uint16 otc_halves __attribute__((vector_size(2 * OTC_SIDE), aligned(2), may_alias));

OTC_INLINE otc_vector otc_splat(float x) { return x - (otc_vector){0}; }

OTC_INLINE otc_vector otc_multiply_add(otc_vector a, otc_vector b, otc_vector sum) {
#if defined(__FMA__) && OTC_SIDE == 8 && !defined(__clang__)
  sum = __builtin_ia32_vfmaddps256(a, b, sum); /* with no register to spare, GCC would copy around an asm */
#elif defined(__FMA__) && OTC_SIDE >= 8
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  for (int lane = 0; lane < OTC_SIDE; lane++) sum[lane] = otc_fmaf(a[lane], b[lane], sum[lane]);
#endif
  return sum;
}

/* It may lose a NaN. */
OTC_INLINE otc_vector otc_larger(otc_vector a, otc_vector b) {
#if defined(__AVX2__)
  __asm__("vmaxps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
#else
  for (int lane = 0; lane < OTC_SIDE; lane++) a[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
#endif
  return a;
}

#if defined(__AVX512VNNI__) && OTC_SIDE == 16
#define OTC_DOT_INSTRUCTION "vpdpbusd"
#elif defined(__AVXVNNI__) && OTC_SIDE == 8
#define OTC_DOT_INSTRUCTION "%{vex%} vpdpbusd"
#elif defined(__AVX512BW__) || OTC_SIDE == 8
#define OTC_APPLY(instruction, a, b)                                                                         \
  ({                                                                                                         \
    otc_vector result;                                                                                       \
    __asm__(instruction " %2, %1, %0" : "=v"(result) : "v"(a), "v"(b));                                      \
    result;                                                                                                  \
  })
#endif

/* Adds to each lane's int32 the products of its four unsigned and four signed bytes. The instruction that
 * multiplies pairs of bytes saturates, so it serves only where the unsigned ones are small. All have the type
 * of floats, since GCC spills sums that change their type in a loop. */
OTC_INLINE otc_vector otc_dot_bytes(otc_vector unsigned_bytes, otc_vector signed_bytes, otc_vector sum,
                                    int are_small) {
  const otc_register u = (otc_register)unsigned_bytes, s = (otc_register)signed_bytes;
#if defined(OTC_DOT_INSTRUCTION)
  __asm__(OTC_DOT_INSTRUCTION " %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
#elif defined(OTC_APPLY)
  typedef int16 shorts __attribute__((vector_size(4 * OTC_SIDE)));
  shorts raised; /* a shuffle, since shifts are the bottleneck */
  __asm__("vpslldq $1, %1, %0" : "=v"(raised) : "v"(s));
  otc_vector even = are_small ? OTC_APPLY("vpmaddubsw", unsigned_bytes, signed_bytes)
                              : OTC_APPLY("vpmaddwd", u & 0xff00ff, raised >> 8);
  otc_vector odd = are_small ? OTC_APPLY("vpmaddwd", even, (otc_register){0} + 0x10001)
                             : OTC_APPLY("vpmaddwd", u >> 8 & 0xff00ff, (shorts)s >> 8);
  if (!are_small) __asm__("vpaddd %1, %0, %0" : "+v"(sum) : "v"(even));
  __asm__("vpaddd %1, %0, %0" : "+v"(sum) : "v"(odd));
#else
  for (int shift = 0; shift < 32; shift += 8)
    sum = (otc_vector)((otc_register)sum + (u >> shift & 255) * (((s >> shift & 255) ^ 128) - 128));
#endif
  return sum;
}

OTC_INLINE otc_vector otc_splat_word(const void *from) {
  float word;
  __builtin_memcpy(&word, from, sizeof word);
  return otc_splat(word);
}

OTC_INLINE otc_vector otc_widened(const char *from, enum otc_storage type) {
  if (otc_size_of(type) == 4) return *(const otc_vector *)from;
  otc_vector wide = {0};
#if defined(__F16C__) && OTC_SIDE >= 8
  if (type == OTC_AS_float16) {
    __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "m"(*(const otc_halves *)from));
  } else {
    __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "m"(*(const otc_halves *)from));
    wide = (otc_vector)((otc_register)wide << 16);
  }
#else
  const uint16 *halves = (const uint16 *)from;
  for (int lane = 0; lane < OTC_SIDE; lane++)
    wide[lane] = type == OTC_AS_float16 ? otc_from_float16(halves[lane]) : otc_from_bfloat16(halves[lane]);
#endif
  return wide;
}

/* ---- c[row][column] += a[row][term] * b[term][column] ---- */

/* Strides count elements. Column n of b is at n / OTC_PANEL * b_panel + n % OTC_PANEL. If b has bytes, an
 * element of it is a word of four terms, a has bytes of the other signedness, and c has int32. */
typedef struct {
  float *c;
  const void *a, *b;
  int64 c_row, a_row, b_term, b_panel;
  int64 rows, columns, terms;
  int accumulates;
  enum otc_storage type; /* of b */
  int width;             /* of a register tile, in columns */
  int run;               /* the terms that all rows take before any goes on, so that b's are in the cache */
  int prefetches;        /* b is in panels that come from memory */
  /* Of all such weights. A prefetch beyond them may find no page, and then costs as much as 50 products. */
  int64 columns_left;
} otc_product;

typedef struct {
  const char *columns[OTC_WIDEST];
  int64 stored; /* registers of each row that lie within c */
  const char *ahead;
  int64 ahead_step; /* for each term, in bytes */
} otc_strip;

OTC_INLINE const char *otc_left_at(otc_product p, int64 row, int64 element) {
  return (const char *)p.a + row * p.a_row * (p.type >= OTC_AS_int8 ? 1 : 4) + 4 * element;
}

OTC_INLINE otc_vector otc_add_product(const char *a, otc_vector b, otc_vector sum, enum otc_storage type) {
  otc_vector x = otc_splat_word(a);
  return type == OTC_AS_int8    ? otc_dot_bytes(x, b, sum, 0)
         : type == OTC_AS_uint8 ? otc_dot_bytes(b, x, sum, 0)
                                : otc_multiply_add(x, b, sum);
}

OTC_INLINE void otc_multiply_tile(otc_product p, otc_strip s, int rows, int width, int prefetches) {
  otc_vector sums[OTC_TALLEST][OTC_WIDEST];
  const int64 bytes = otc_size_of(p.type);
#pragma GCC unroll 12
  for (int r = 0; r < rows; r++)
#pragma GCC unroll 4
    for (int v = 0; v < width; v++)
      sums[r][v] = p.accumulates && v < s.stored ? ((otc_vector *)(p.c + r * p.c_row))[v] : otc_splat(0);
  for (int64 term = 0; term < p.terms; term++, s.ahead += s.ahead_step) {
    otc_vector b[OTC_WIDEST];
#pragma GCC unroll 4
    for (int v = 0; v < width; v++) {
      b[v] = otc_widened(s.columns[v] + term * p.b_term * bytes, p.type);
      if (prefetches && v * OTC_SIDE % OTC_PANEL == 0)
        __builtin_prefetch(s.ahead + v * OTC_SIDE / OTC_PANEL * p.b_panel * bytes, 0, 2);
    }
#pragma GCC unroll 12
    for (int r = 0; r < rows; r++)
#pragma GCC unroll 4
      for (int v = 0; v < width; v++)
        sums[r][v] = otc_add_product(otc_left_at(p, r, term), b[v], sums[r][v], p.type);
  }
#pragma GCC unroll 12
  for (int r = 0; r < rows; r++)
#pragma GCC unroll 4
    for (int v = 0; v < width; v++)
      if (v < s.stored) ((otc_vector *)(p.c + r * p.c_row))[v] = sums[r][v];
}

/* The tallest tiles take turns in fetching the part of b that comes next, so that memory is busy throughout.
 * A lower one takes b so quickly that the processor's own prefetching does better. */
OTC_INLINE void otc_multiply_strip(otc_product p, otc_strip s, int width) {
  const int tallest = OTC_WIDEST * 6 / width > OTC_TALLEST ? OTC_TALLEST : OTC_WIDEST * 6 / width;
  const int64 tiles = otc_max(p.rows / tallest, 1);
  s.ahead_step /= tiles;
  for (int64 left = p.rows; left > 0; s.ahead += s.ahead_step * p.terms) {
    int rows = left >= tallest ? tallest : left >= 4 ? 4 : left >= 2 ? 2 : 1;
    if (left >= tallest)
      otc_multiply_tile(p, s, tallest, width, p.prefetches);
    else if (left >= 4)
      otc_multiply_tile(p, s, 4, width, 0);
    else if (left >= 2)
      otc_multiply_tile(p, s, 2, width, 0);
    else
      otc_multiply_tile(p, s, 1, width, 0);
    left -= rows;
    p.a = otc_left_at(p, rows, 0);
    p.c += rows * p.c_row;
  }
}

OTC_INLINE void otc_multiply(otc_product whole) {
  const int width = otc_min(whole.width / OTC_SIDE, OTC_WIDEST), columns = width * OTC_SIDE;
  const int64 bytes = otc_size_of(whole.type), registers = (whole.columns + OTC_SIDE - 1) / OTC_SIDE;
  if (whole.type >= OTC_AS_int8) whole.terms = (whole.terms + 3) / 4;
  for (int64 first = 0; first < registers; first += width)
    for (int64 term = 0; term < whole.terms; term += whole.run) {
      otc_product p = whole;
      p.c += first * OTC_SIDE;
      p.a = otc_left_at(whole, 0, term);
      p.terms = otc_min(whole.run, whole.terms - term);
      p.accumulates |= term > 0;
      otc_strip s = {.stored = registers - first};
#pragma GCC unroll 4
      for (int v = 0; v < width; v++) {
        int64 column = otc_min(first + v, registers - 1) * OTC_SIDE;
        s.columns[v] = (const char *)p.b +
                       (column / OTC_PANEL * p.b_panel + column % OTC_PANEL + term * p.b_term) * bytes;
      }
      const int is_last_run = term + p.terms == whole.terms,
                has_next = first * OTC_SIDE + 2 * columns <= whole.columns_left;
      s.ahead = s.columns[0];
      s.ahead_step = has_next ? p.b_term * bytes : 0;
      if (has_next)
        s.ahead +=
            bytes * (is_last_run ? columns / OTC_PANEL * p.b_panel - term * p.b_term : p.terms * p.b_term);
      otc_multiply_strip(p, s, width);
    }
}

/* The same for a float32 b whose terms are contiguous, and whose columns are `b_term` apart. */
OTC_INLINE void otc_multiply_transposed(otc_product whole) {
  enum { COLUMNS = 64, TERMS = 128 };
  _Alignas(64) float tile[TERMS][COLUMNS];
  for (int64 first = 0; first < whole.columns; first += COLUMNS)
    for (int64 term = 0; term < whole.terms; term += TERMS) {
      otc_product p = {whole.c + first,
                       otc_left_at(whole, 0, term),
                       tile,
                       whole.c_row,
                       whole.a_row,
                       COLUMNS,
                       OTC_PANEL,
                       whole.rows,
                       otc_min(COLUMNS, whole.columns - first),
                       otc_min(TERMS, whole.terms - term),
                       whole.accumulates || term,
                       OTC_AS_float,
                       whole.width,
                       TERMS};
      /* The last few overlap those before them. */
      for (int64 next = 0; next < p.columns; next += OTC_SIDE) {
        int64 column = otc_max(otc_min(next, p.columns - OTC_SIDE), 0);
        const float *from = (const float *)whole.b + (first + column) * whole.b_term + term;
        otc_stage(&tile[0][column], COLUMNS, from, whole.b_term, otc_min(OTC_SIDE, p.columns), p.terms);
      }
      otc_multiply(p);
    }
}

/* ---- Softmax, a run of keys at a time ---- */

OTC_INLINE float otc_fold_lanes(otc_vector x, int is_sum) {
#pragma GCC unroll 4
  for (int left = OTC_SIDE; left > 1; left /= 2) {
    otc_vector low = (otc_vector)otc_zip((otc_register)x, (otc_register)x, 0),
               high = (otc_vector)otc_zip((otc_register)x, (otc_register)x, OTC_SIDE / 2);
    x = otc_larger(low, high);
    if (is_sum) x = low + high;
  }
  return x[0];
}

/* exp(x) for x <= 0, with no denormals. */
OTC_INLINE otc_vector otc_weights(otc_vector x) {
  const otc_vector rounder = otc_splat(0x1.8p23f + 127);
  otc_vector rounded = otc_multiply_add(x, otc_splat(1.44269504f), rounder), n = rounded - rounder;
  otc_vector r =
      otc_multiply_add(n, otc_splat(-OTC_LN2_LOW), otc_multiply_add(n, otc_splat(-OTC_LN2_HIGH), x));
  otc_vector p = otc_multiply_add(otc_splat(0.0013870724f), r, otc_splat(0.008366277f));
  p = otc_multiply_add(p, r, otc_splat(0.041667435f));
  p = otc_multiply_add(p, r, otc_splat(0.16666546f));
  p = otc_multiply_add(p, r, otc_splat(0.49999997f));
  p = otc_multiply_add(otc_multiply_add(p, r, otc_splat(1)), r, otc_splat(1));
  otc_register counts = ~(otc_register)(x < OTC_NEGLIGIBLE);
  return (otc_vector)((otc_register)p & counts) * (otc_vector)((otc_register)rounded << 23 & counts);
}

/* Turns scores into weights against each row's new maximum, and adds those to `sum`. `keep` gets the factors
 * that bring earlier results to that maximum. A row that has met NaN or infinity has only zeros from then on.
 */
OTC_INLINE void otc_softmax_run(float *scores, int64 pitch, int64 rows, int64 keys, float *top, float *keep,
                                float *sum) {
  const int64 vectors = (keys + OTC_SIDE - 1) / OTC_SIDE;
  otc_register is_key = {0};
  for (int lane = 0; lane < OTC_SIDE; lane++) is_key[lane] = 0U - (lane <= (keys - 1) % OTC_SIDE);
  for (int64 r = 0; r < rows; r++) {
    otc_vector *row = (otc_vector *)(scores + r * pitch), *last = row + vectors - 1;
    otc_vector most = *last =
        (otc_vector)(((otc_register)*last & is_key) | ((otc_register)otc_splat(-OTC_INFINITY) & ~is_key));
    for (; row < last; row++) most = otc_larger(*row, most);
    keep[r] = otc_fold_lanes(most, 0);
  }
#pragma omp simd
  for (int64 r = 0; r < rows; r++) {
    float most = otc_maximumf(keep[r], top[r]);
    keep[r] = otc_weight_of(top[r] - most);
    top[r] = most;
  }
  for (int64 r = 0; r < rows; r++) {
    otc_vector *row = (otc_vector *)(scores + r * pitch), total = {0};
    const float shift = top[r] == -OTC_INFINITY ? 0 : top[r];
    for (int64 v = 0; v < vectors; v++) total += row[v] = otc_weights(row[v] - shift);
    sum[r] = sum[r] * keep[r] + otc_fold_lanes(total, 1);
    if (__builtin_expect(sum[r] == sum[r], 1)) continue;
    for (int64 v = 0; v < vectors; v++) row[v] = otc_splat(0);
    top[r] = OTC_NAN;
    sum[r] = keep[r] = 0;
  }
}

OTC_INLINE void otc_scale_rows(float *matrix, int64 pitch, int64 rows, int64 columns, const float *factors) {
  for (int64 r = 0; r < rows; r++)
    for (int64 c = 0; c < columns; c += OTC_SIDE) *(otc_vector *)(matrix + r * pitch + c) *= factors[r];
}
