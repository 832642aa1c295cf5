/* Codes are symmetric, so they need no zero points. There is one more negative level than positive ones, and
 * a block's largest element gets it, whatever its sign: with 4 bits, [0.8, -0.3, 0.1] has the scale -0.1 and
 * the levels [-8, 3, -1], which are stored plus 8. */
#include "graph/quantise/blocks.h"

#include <string.h>

enum { BLOCK = OTC_QUANTISED_BLOCK, WIDTH = 64 };

/* One block of several columns. Loops run along the columns with a fixed count, so that they vectorise. */
typedef struct {
  int64_t block, first_column;
  int terms, columns; /* that lie in the matrix; the rest are zeros */
  float values[BLOCK][WIDTH], largest[WIDTH], divisors[WIDTH];
  uint8_t codes[BLOCK][WIDTH];
} tile;

static float float_of_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* otc_load_scalars would take longer than all the rest. */
static float widen_float16(uint32_t bits) {
  uint32_t magnitude = bits & 0x7fff, rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  uint32_t sign = (bits & 0x8000) << 16;
  if (magnitude < 0x400) return (float)magnitude * (sign ? -0x1p-24F : 0x1p-24F);
  return float_of_bits(sign | ((magnitude << 13) + (rebias << 23)));
}

static void widen(otc_dtype dtype, const void *from, int count, float *to) {
  if (dtype == OTC_F32) {
    memcpy(to, from, count * sizeof *to);
    return;
  }
  uint16_t halves[WIDTH];
  memcpy(halves, from, count * sizeof *halves);
  for (int i = 0; i < count; i++)
    to[i] = dtype == OTC_BF16 ? float_of_bits((uint32_t)halves[i] << 16) : widen_float16(halves[i]);
}

static void load(const otc_float_matrix *m, tile *t) {
  int64_t size = otc_dtypes[m->dtype].size, first_term = t->block * BLOCK;
  const char *data = m->data;
  if (t->terms < BLOCK || t->columns < WIDTH) memset(t->values, 0, sizeof t->values);
  if (!m->is_transposed) {
    for (int k = 0; k < t->terms; k++)
      widen(m->dtype, data + ((first_term + k) * m->columns + t->first_column) * size, t->columns,
            t->values[k]);
    return;
  }
  for (int n = 0; n < t->columns; n++) {
    float column[BLOCK];
    widen(m->dtype, data + ((t->first_column + n) * m->terms + first_term) * size, t->terms, column);
    for (int k = 0; k < t->terms; k++) t->values[k][n] = column[k];
  }
}

/* False if an element is not finite. */
static bool find_largest(tile *t) {
  float high[WIDTH] = {0}, low[WIDTH] = {0}, zero_if_finite[WIDTH] = {0};
  for (int k = 0; k < BLOCK; k++)
    for (int n = 0; n < WIDTH; n++) {
      float value = t->values[k][n];
      high[n] = value > high[n] ? value : high[n];
      low[n] = value < low[n] ? value : low[n];
      zero_if_finite[n] += value * 0;
    }
  bool is_finite = true;
  for (int n = 0; n < WIDTH; n++) {
    t->largest[n] = high[n] > -low[n] ? high[n] : low[n];
    is_finite &= zero_if_finite[n] == 0;
  }
  return is_finite;
}

/* Elements are divided by the scale as it is stored, which a tiny one's type rounds, even to zero. */
static void store_scales(const otc_float_matrix *m, int bits, tile *t, char *scales) {
  int64_t size = otc_dtypes[m->dtype].size, step = otc_blocks_per_column(m) * size;
  otc_scalar exact[WIDTH];
  char stored[WIDTH * sizeof(float)];
  for (int n = 0; n < WIDTH; n++) exact[n].f = (double)t->largest[n] / -(1 << (bits - 1));
  otc_store_scalars(m->dtype, stored, size, WIDTH, exact);
  widen(m->dtype, stored, WIDTH, t->divisors);
  for (int n = 0; n < WIDTH; n++) t->divisors[n] = t->divisors[n] == 0 ? 1 : t->divisors[n];
  for (int n = 0; n < t->columns; n++)
    memcpy(scales + (t->first_column + n) * step + t->block * size, stored + n * size, (size_t)size);
}

static void round_to_codes(int bits, tile *t) {
  const float shift = 0x1.8p23F; /* a sum with it has no fraction, so it rounds to nearest even */
  int middle = 1 << (bits - 1), top = 2 * middle - 1;
  for (int k = 0; k < BLOCK; k++)
    for (int n = 0; n < WIDTH; n++) {
      float shifted = t->values[k][n] / t->divisors[n] + shift;
      int code = (int)(shifted - shift) + middle;
      t->codes[k][n] = (uint8_t)(code < 0 ? 0 : code > top ? top : code);
    }
}

static void store_codes(const otc_float_matrix *m, int bits, tile *t, uint8_t *codes) {
  int64_t bytes = BLOCK * bits / 8, blocks = otc_blocks_per_column(m);
  uint8_t pairs[BLOCK / 2][WIDTH];
  for (size_t k = 0; bits == 4 && k < BLOCK / 2; k++)
    for (int n = 0; n < WIDTH; n++) pairs[k][n] = t->codes[2 * k][n] | t->codes[2 * k + 1][n] << 4;
  uint8_t(*packed)[WIDTH] = bits == 4 ? pairs : t->codes;
  for (int n = 0; n < t->columns; n++) {
    uint8_t *to = codes + ((t->first_column + n) * blocks + t->block) * bytes;
    for (int k = 0; k < bytes; k++) to[k] = packed[k][n];
  }
}

static int at_most(int64_t count, int limit) { return count < limit ? (int)count : limit; }

bool otc_quantise_blocks(const otc_float_matrix *matrix, int bits, uint8_t *codes, void *scales) {
  int64_t blocks = otc_blocks_per_column(matrix), strips = (matrix->columns + WIDTH - 1) / WIDTH;
  tile t;
  for (int64_t i = 0; i < blocks * strips; i++) { /* in the order of the stored elements */
    t.block = matrix->is_transposed ? i % blocks : i / strips;
    t.first_column = (matrix->is_transposed ? i / blocks : i % strips) * WIDTH;
    t.terms = at_most(matrix->terms - t.block * BLOCK, BLOCK);
    t.columns = at_most(matrix->columns - t.first_column, WIDTH);
    load(matrix, &t);
    if (!find_largest(&t)) return false;
    store_scales(matrix, bits, &t, scales);
    round_to_codes(bits, &t);
    store_codes(matrix, bits, &t, codes);
  }
  return true;
}
