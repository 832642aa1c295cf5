/* Products of floats with quantised weights. Codes, scales and zero points each lie in panels, with the bytes
 * of a column four to a word. */

typedef struct {
  int64 terms, block; /* of the whole matrix, and of one scale */
  int bits;
  int zero, has_zeros; /* the first serves unless the second is set */
  enum otc_storage code_type, scale_type;
} otc_format;

typedef struct {
  const char *codes, *scales, *zeros; /* at term 0 */
  int64 first_term;
  otc_format format;
} otc_packed;

OTC_INLINE const char *otc_in_panels(const char *first, int64 rows, int size, int64 row, int64 column) {
  return first + ((column / OTC_PANEL * rows + row) * OTC_PANEL + column % OTC_PANEL) * size;
}

OTC_INLINE const char *otc_codes_at(otc_packed w, int64 term, int64 column) {
  return otc_in_panels(w.codes, w.format.terms * w.format.bits / 32, 4, term * w.format.bits / 32, column);
}

OTC_INLINE otc_vector otc_scales_at(otc_packed w, int64 term, int64 column) {
  const otc_format f = w.format;
  return otc_widened(
      otc_in_panels(w.scales, f.terms / f.block, otc_size_of(f.scale_type), term / f.block, column),
      f.scale_type);
}

OTC_INLINE otc_integers otc_zeros_at(otc_packed w, int64 term, int64 column) {
  const otc_format f = w.format;
  if (!f.has_zeros) return (otc_integers){0} + f.zero;
  const char *words = otc_in_panels(w.zeros, (f.terms / f.block + 3) / 4, 4, term / f.block / 4, column);
  return otc_field_of(*(const otc_register *)words, term / f.block % 4 * 8, 8, f.code_type);
}

/* ---- In floats: a tile of the weights at a time ---- */

/* 16 terms, which are of one block. */
OTC_INLINE void otc_dequantise(float *to, int64 pitch, otc_packed w, int64 term, int64 column) {
  const int bits = w.format.bits;
  const otc_vector scales = otc_scales_at(w, term, column),
                   zeros = otc_as_floats(otc_zeros_at(w, term, column));
  const char *codes = otc_codes_at(w, term, column);
#pragma GCC unroll 16
  for (int k = 0; k < 16; k++) {
    otc_register words = *(const otc_register *)(codes + k * bits / 32 * 4 * OTC_PANEL);
    *(otc_vector *)(to + k * pitch) =
        (otc_as_floats(otc_field_of(words, k * bits % 32, bits, w.format.code_type)) - zeros) * scales;
  }
}

OTC_INLINE void otc_multiply_dequantised(otc_product whole, otc_packed w) {
  enum { COLUMNS = 64, TERMS = 128 };
  _Alignas(64) float tile[TERMS][COLUMNS];
  const int64 run = whole.rows > 8 ? TERMS : TERMS / 4;
  for (int64 first = 0; first < whole.columns; first += COLUMNS)
    for (int64 term = 0; term < whole.terms; term += run) {
      otc_product p = {whole.c + first,
                       otc_left_at(whole, 0, term),
                       tile,
                       whole.c_row,
                       whole.a_row,
                       COLUMNS,
                       OTC_PANEL,
                       whole.rows,
                       otc_min(COLUMNS, whole.columns - first),
                       otc_min(run, whole.terms - term),
                       whole.accumulates || term,
                       OTC_AS_float,
                       whole.width,
                       TERMS};
      for (int64 k = 0; k < p.terms; k += 16)
        for (int64 column = 0; column < p.columns; column += OTC_SIDE)
          otc_dequantise(&tile[k][column], COLUMNS, w, w.first_term + term + k, first + column);
      otc_multiply(p);
    }
}

/* ---- In integers, with the left operand rounded to 8 bits within each block ---- */

enum { OTC_NARROWED_ROWS = 48, OTC_NARROWED_TERMS = 1024 };

typedef struct {
  _Alignas(64) int8 codes[OTC_NARROWED_TERMS];
  float scales[OTC_NARROWED_TERMS / 16];
  int32 offsets[OTC_NARROWED_TERMS /
                16]; /* minus each block's sum; times the zero point, if that is one number */
} otc_narrowed_row;

OTC_INLINE uint64 otc_even_bytes(uint64 x) {
  x &= 0x00ff00ff00ff00ff;
  x = (x | x >> 8) & 0x0000ffff0000ffff;
  return (x | x >> 16) & 0xffffffff;
}

OTC_INLINE void otc_narrow_row(otc_narrowed_row *to, const float *from, int64 terms, otc_format f) {
  _Alignas(64) int32 levels[OTC_NARROWED_TERMS];
  for (int64 block = 0; block < terms / f.block; block++) {
    const otc_vector *x = (const otc_vector *)(from + block * f.block);
    otc_vector most = {0}, sum = {0}, flaws = {0};
    for (int v = 0; v < f.block / OTC_SIDE; v++) {
      most = otc_larger(most, (otc_vector)((otc_register)x[v] & 0x7fffffff));
      flaws += x[v] - x[v];
    }
    const float largest = otc_fold_lanes(most, 0), factor = largest > 0x1p-120f ? 127 / largest : 0;
    for (int v = 0; v < f.block / OTC_SIDE; v++) {
      otc_vector rounded = x[v] * factor + 0x1.8p23f;
      ((otc_register *)(levels + block * f.block))[v] = (otc_register)rounded; /* in its lowest byte */
      sum += rounded - 0x1.8p23f;
    }
    /* A block with NaN or infinity gets NaN as its scale. */
    const float total = otc_fold_lanes(sum + flaws, 1);
    to->scales[block] = largest * (1.0f / 127) + (total - total);
    to->offsets[block] = (total == total ? (int32)total : 0) * (f.has_zeros ? -1 : -f.zero);
  }
#pragma omp simd
  for (int64 k = 0; k < terms; k++) to->codes[k] = (int8)levels[k];
  if (f.bits == 8) return;
  /* A word's lower halves are the even terms of eight. */
  typedef uint64 eight __attribute__((may_alias));
  eight *words = (eight *)to->codes;
#pragma omp simd
  for (int64 k = 0; k < terms / 8; k++)
    words[k] = otc_even_bytes(words[k]) | otc_even_bytes(words[k] >> 8) << 32;
}

/* `p` has the tile's c, the run's terms, and the columns that are left from `first` on. */
OTC_INLINE void otc_narrowed_tile(otc_product p, const otc_narrowed_row *a, otc_packed w, int64 first,
                                  int rows, int width) {
  const otc_format f = w.format;
  const int halves = 8 / f.bits;
  int64 columns[OTC_WIDEST];
  for (int v = 0; v < width; v++) columns[v] = first + otc_min(v, (p.columns - 1) / OTC_SIDE) * OTC_SIDE;
  /* The next tile's weights are fetched meanwhile, in the order of their addresses. */
  const int64 next = first + 2 * width * OTC_SIDE <= p.columns_left ? first + width * OTC_SIDE : first;
  const int scale_size = otc_size_of(f.scale_type);
  const char *codes_ahead = otc_codes_at(w, 0, next) + w.first_term * f.bits / 8 * width * OTC_SIDE,
             *scales_ahead = otc_in_panels(w.scales, f.terms / f.block, scale_size, 0, next) +
                             w.first_term / f.block * scale_size * width * OTC_SIDE;
  for (int64 block = 0; block < p.terms / f.block; block++) {
    const int64 term = w.first_term + block * f.block;
    otc_vector sums[OTC_TALLEST][OTC_WIDEST];
#pragma GCC unroll 4
    for (int v = 0; v < width; v++)
#pragma GCC unroll 6
      for (int r = 0; r < rows; r++)
        sums[r][v] = f.has_zeros ? (otc_vector)(otc_zeros_at(w, term, columns[v]) * a[r].offsets[block])
                                 : otc_splat_word(&a[r].offsets[block]);
#pragma GCC unroll 1
    for (int64 word = 0; word < f.block * f.bits / 32; word++)
#pragma GCC unroll 2
      for (int half = 0; half < halves; half++) {
        otc_register b[OTC_WIDEST];
#pragma GCC unroll 4
        for (int v = 0; v < width; v++) {
          b[v] = *(const volatile otc_register *)(otc_codes_at(w, term, columns[v]) + word * 4 * OTC_PANEL);
          if (!half) __builtin_prefetch(codes_ahead += sizeof(otc_register), 0, 2);
          if (f.bits == 4) b[v] = b[v] >> 4 * half & 0x0f0f0f0f;
        }
#pragma GCC unroll 6
        for (int r = 0; r < rows; r++) {
          const otc_vector x = otc_splat_word(a[r].codes + block * f.block + 4 * (word * halves + half));
#pragma GCC unroll 4
          for (int v = 0; v < width; v++)
            sums[r][v] = otc_dot_bytes((otc_vector)b[v], x, sums[r][v], f.bits == 4);
        }
      }
#pragma GCC unroll 4
    for (int v = 0; v < width; v++) {
      if (v * OTC_SIDE >= p.columns) break;
      const otc_vector scales = otc_scales_at(w, term, columns[v]);
      __builtin_prefetch(scales_ahead += scale_size * OTC_SIDE, 0, 2);
#pragma GCC unroll 6
      for (int r = 0; r < rows; r++) {
        otc_vector *c = (otc_vector *)(p.c + r * p.c_row) + v;
        *c = otc_multiply_add(otc_as_floats((otc_integers)sums[r][v]), scales * a[r].scales[block], *c);
      }
    }
  }
}

OTC_INLINE void otc_multiply_narrowed(otc_product whole, otc_packed weights) {
  enum { TALLEST = OTC_SIDE == 16 ? 6 : 4 };
  otc_narrowed_row a[OTC_NARROWED_ROWS];
  const int width = otc_min(whole.width / OTC_SIDE, OTC_WIDEST);
  for (int64 r = 0; !whole.accumulates && r < whole.rows; r++)
    for (int64 column = 0; column < whole.columns; column += OTC_SIDE)
      *(otc_vector *)(whole.c + r * whole.c_row + column) = otc_splat(0);
  for (int64 top = 0; top < whole.rows; top += OTC_NARROWED_ROWS)
    for (int64 term = 0; term < whole.terms; term += OTC_NARROWED_TERMS) {
      const int64 rows = otc_min(OTC_NARROWED_ROWS, whole.rows - top);
      otc_product p = whole;
      otc_packed w = weights;
      p.terms = otc_min(OTC_NARROWED_TERMS, whole.terms - term);
      w.first_term += term;
      for (int64 r = 0; r < rows; r++)
        otc_narrow_row(&a[r], (const float *)otc_left_at(whole, top + r, term), p.terms, w.format);
      for (int64 first = 0; first < whole.columns; first += width * OTC_SIDE)
        for (int64 r = 0; r < rows;) {
          p.c = whole.c + (top + r) * whole.c_row + first;
          p.columns = whole.columns - first;
          if (rows - r >= TALLEST)
            otc_narrowed_tile(p, a + r, w, first, TALLEST, width), r += TALLEST;
          else if (rows - r >= 2)
            otc_narrowed_tile(p, a + r, w, first, 2, width), r += 2;
          else
            otc_narrowed_tile(p, a + r, w, first, 1, width), r++;
        }
    }
}
