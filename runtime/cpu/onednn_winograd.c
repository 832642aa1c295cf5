/* 3×3 convs by Winograd's minimal filtering F(2×2, 3×3), as in Lavin and Gray, "Fast algorithms for
 * convolutional neural networks". Along one axis, inputs d0..d3 and taps g0..g2 give two results from four
 * products in place of six:
 *
 *   m0 = (d0 - d2) g0                    m3 = (d1 - d3) g2                    y0 = m0 + m1 + m2
 *   m1 = (d1 + d2) (g0 + g1 + g2) / 2    m2 = (d2 - d1) (g0 - g1 + g2) / 2    y1 = m1 - m2 - m3
 *
 * Along both axes that is 16 products in place of 36, each of which is a matmul over the channels. Every
 * result still depends only on its own window. Larger tiles would lose that, and digits too. */
#include "runtime/cpu/onednn.h"

#include <math.h>
#include <omp.h>
#include <string.h>

#ifdef __x86_64__
#define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORISED
#endif
#define UNROLLED _Pragma("GCC unroll 16")

enum {
  SIDE = 4,
  PRODUCTS = SIDE * SIDE,
  LINE = OTC_HOST_ALIGNMENT / sizeof(float),
  PRODUCTS_PER_TRANSFORM = 20, /* the least channels * filters / (channels + filters) */
  FEWEST_TILES = 48,           /* to repay transforming the weights in each run */
  FEWEST_TILES_PER_THREAD = 24,
  BLOCK_TILES = 192,
  CHECKED_TOGETHER = 1 << 14,
};

/* No sum of products of such numbers overflows. */
static const float LARGEST_OPERAND = 0x1p48F;

/* ---- Planning ---- */

/* A dilated tile's two results are a dilation apart, so the tiles come in runs of that length. */
static int64_t tiles_along(int64_t length, int64_t dilation) {
  return length / (2 * dilation) * dilation + otc_min_i64(length % (2 * dilation), dilation);
}

static int64_t first_result_of(int64_t tile, int64_t dilation) { return tile + tile / dilation * dilation; }

/* An odd number of cache lines, so that the 16 matrices fall into different sets. */
static int64_t pitch_for(int64_t elements) { return (otc_ceil_div(elements, LINE) | 1) * LINE; }

static int64_t weight_floats(const otc_onednn_winograd *w) {
  return PRODUCTS * pitch_for(w->channels * w->filters);
}
static int64_t row_floats(const otc_onednn_winograd *w) {
  return pitch_for(otc_max_i64(w->channels, w->filters));
}
static int64_t thread_floats(const otc_onednn_winograd *w) {
  return PRODUCTS * (pitch_for(w->block * w->channels) + pitch_for(w->block * w->filters)) +
         2 * row_floats(w);
}

bool otc_onednn_suits_winograd(const otc_call *call) {
  const otc_shape *w = &call->operands[OTC_CALL_W].shape, *y = &call->operands[OTC_CALL_Y].shape;
  const otc_conv_geometry *conv = &call->conv;
  if (call->kind != OTC_CONV || !call->trained_weights || !call->constant_weights || conv->groups != 1 ||
      w->rank != 4 || w->dims[2] != 3 || w->dims[3] != 3 || conv->strides[0] != 1 || conv->strides[1] != 1 ||
      w->dims[0] * w->dims[1] < PRODUCTS_PER_TRANSFORM * (w->dims[0] + w->dims[1]))
    return false;
  int64_t tiles = tiles_along(y->dims[2], conv->dilations[0]) * tiles_along(y->dims[3], conv->dilations[1]),
          fewest = otc_max_i64(FEWEST_TILES, (int64_t)FEWEST_TILES_PER_THREAD * omp_get_max_threads());
  /* Tiles that reach past the edge waste products. At least a quarter must still be saved. */
  return y->dims[0] * tiles >= fewest && tiles * PRODUCTS * 4 <= y->dims[2] * y->dims[3] * 9 * 3;
}

otc_status otc_onednn_plan_winograd(otc_arena *arena, const otc_call *call, const otc_blocked_layout *stored,
                                    otc_onednn_winograd *w) {
  const otc_shape *weights = &call->operands[OTC_CALL_W].shape, *y = &call->operands[OTC_CALL_Y].shape;
  *w = (otc_onednn_winograd){*call, weights->dims[1], weights->dims[0], .threads = omp_get_max_threads()};
  for (int i = 0; i < 2; i++) w->tiles[i] = tiles_along(y->dims[2 + i], call->conv.dilations[i]);
  w->tile_count = y->dims[0] * w->tiles[0] * w->tiles[1];
  int64_t blocks = otc_ceil_div(w->tile_count, (int64_t)BLOCK_TILES * w->threads) * w->threads;
  w->block = otc_ceil_div(w->tile_count, blocks);
  w->workspace_bytes = (size_t)(weight_floats(w) + w->threads * thread_floats(w)) * sizeof(float);
  const otc_blocked_layout by_filter = {1, .loops = {{0, stored->loops[stored->loop_count - 1].count, 1, 1}}};
  OTC_TRY(otc_onednn_plan_repacking(arena, weights, stored, &by_filter, &w->weights));
  w->weights.to = NULL;
  return OTC_OK;
}

/* ---- Transforms. Their loops run along the channels or filters. ---- */

VECTORISED static bool is_moderate(const float *x, int64_t count) {
  int is_wild = 0;
#pragma omp simd reduction(| : is_wild)
  for (int64_t i = 0; i < count; i++) is_wild |= !(fabsf(x[i]) <= LARGEST_OPERAND);
  return !is_wild;
}

static inline float tap_sum(int product, float g0, float g1, float g2) {
  return product == 0 ? g0 : product == 3 ? g2 : 0.5F * (product == 1 ? g0 + g2 + g1 : g0 + g2 - g1);
}

static inline float input_sum(int product, float d0, float d1, float d2, float d3) {
  return product == 0 ? d0 - d2 : product == 1 ? d1 + d2 : product == 2 ? d2 - d1 : d1 - d3;
}

static inline float result_sum(int result, float m0, float m1, float m2, float m3) {
  return result ? m1 - m2 - m3 : m0 + m1 + m2;
}

/* Those of one channel. */
VECTORISED static void transform_weights(const otc_onednn_winograd *w, const float *packed, float *to) {
  int64_t *const *offsets = w->weights.offsets;
  const int64_t pitch = pitch_for(w->channels * w->filters), r1 = offsets[2][1], r2 = offsets[2][2],
                s1 = offsets[3][1], s2 = offsets[3][2];
  for (int64_t first = 0; first < w->filters; first += w->weights.piece) {
    const float *g = packed + offsets[0][first];
    const int64_t count = otc_min_i64(w->weights.piece, w->filters - first);
#pragma omp simd
    for (int64_t k = 0; k < count; k++) {
      UNROLLED for (int i = 0; i < SIDE; i++) {
        float left = tap_sum(i, g[k], g[k + r1], g[k + r2]),
              middle = tap_sum(i, g[k + s1], g[k + s1 + r1], g[k + s1 + r2]),
              right = tap_sum(i, g[k + s2], g[k + s2 + r1], g[k + s2 + r2]);
        UNROLLED for (int j = 0; j < SIDE; j++) to[(SIDE * i + j) * pitch + first + k] =
            tap_sum(j, left, middle, right);
      }
    }
  }
}

VECTORISED static void transform_inputs(const float *pixels[SIDE][SIDE], int64_t channels, float *to,
                                        int64_t pitch) {
  const float *d[SIDE][SIDE];
  memcpy(d, pixels, sizeof d);
  UNROLLED for (int i = 0; i < SIDE; i++) {
#pragma omp simd
    for (int64_t c = 0; c < channels; c++) {
      float d0 = input_sum(i, d[0][0][c], d[1][0][c], d[2][0][c], d[3][0][c]),
            d1 = input_sum(i, d[0][1][c], d[1][1][c], d[2][1][c], d[3][1][c]),
            d2 = input_sum(i, d[0][2][c], d[1][2][c], d[2][2][c], d[3][2][c]),
            d3 = input_sum(i, d[0][3][c], d[1][3][c], d[2][3][c], d[3][3][c]);
      UNROLLED for (int j = 0; j < SIDE; j++) to[(SIDE * i + j) * pitch + c] = input_sum(j, d0, d1, d2, d3);
    }
  }
}

/* What one row of a tile's results gets added, and where it goes. */
typedef struct {
  const float *bias, *residuals[2];
  float *results[2];
  float low, high;
} result_row;

static inline float clipped(float x, float low, float high) {
  float raised = x < low ? low : x;
  return raised > high ? high : raised;
}

VECTORISED static void transform_results(const float *m, int64_t pitch, int64_t filters,
                                         const result_row rows[2]) {
  UNROLLED for (int i = 0; i < 2; i++) {
    const result_row row = rows[i];
    const int64_t down = SIDE * pitch;
#pragma omp simd
    for (int64_t k = 0; k < filters; k++) {
      const float *at = m + k;
      float m0 = result_sum(i, at[0], at[down], at[2 * down], at[3 * down]);
      at += pitch;
      float m1 = result_sum(i, at[0], at[down], at[2 * down], at[3 * down]);
      at += pitch;
      float m2 = result_sum(i, at[0], at[down], at[2 * down], at[3 * down]);
      at += pitch;
      float m3 = result_sum(i, at[0], at[down], at[2 * down], at[3 * down]);
      float left = result_sum(0, m0, m1, m2, m3) + row.bias[k] + row.residuals[0][k],
            right = result_sum(1, m0, m1, m2, m3) + row.bias[k] + row.residuals[1][k];
      row.results[0][k] = clipped(left, row.low, row.high);
      row.results[1][k] = clipped(right, row.low, row.high);
    }
  }
}

/* ---- Running ---- */

typedef struct {
  const otc_onednn_winograd *w;
  void *const *pointers;
  const float *weights;
  float *inputs, *products;
  float *zeros, *discarded; /* they stand for the pixels outside an image */
  int64_t input_pitch, product_pitch;
} worker;

static worker start_worker(const otc_onednn_winograd *w, void *const *pointers, float *workspace) {
  worker k = {w,
              pointers,
              workspace,
              workspace + weight_floats(w) + omp_get_thread_num() * thread_floats(w),
              .input_pitch = pitch_for(w->block * w->channels),
              .product_pitch = pitch_for(w->block * w->filters)};
  k.products = k.inputs + PRODUCTS * k.input_pitch;
  k.zeros = k.products + PRODUCTS * k.product_pitch;
  k.discarded = k.zeros + row_floats(w);
  memset(k.zeros, 0, (size_t)row_floats(w) * sizeof *k.zeros);
  return k;
}

typedef struct {
  int64_t image, row, column; /* of its first result */
} tile;

static tile tile_at(const otc_onednn_winograd *w, int64_t number) {
  const int64_t *dilations = w->call.conv.dilations, line = number / w->tiles[1];
  return (tile){line / w->tiles[0], first_result_of(line % w->tiles[0], dilations[0]),
                first_result_of(number % w->tiles[1], dilations[1])};
}

/* `i` taps down and `j` across from the tile's first, in x or in what is laid out as y. */
static float *pixel_of(const worker *k, otc_call_slot slot, tile t, int i, int j, float *outside) {
  const otc_call *call = &k->w->call;
  bool is_input = slot == OTC_CALL_X;
  const int64_t *dims = call->operands[is_input ? OTC_CALL_X : OTC_CALL_Y].shape.dims;
  int64_t row = t.row + i * call->conv.dilations[0] - (is_input ? call->conv.pad_before[0] : 0),
          column = t.column + j * call->conv.dilations[1] - (is_input ? call->conv.pad_before[1] : 0);
  if (!call->operands[slot].present || row < 0 || row >= dims[2] || column < 0 || column >= dims[3])
    return outside;
  return (float *)k->pointers[slot] + ((t.image * dims[2] + row) * dims[3] + column) * dims[1];
}

static void read_tile(const worker *k, tile t, int64_t position) {
  const float *pixels[SIDE][SIDE];
  for (int i = 0; i < SIDE; i++)
    for (int j = 0; j < SIDE; j++) pixels[i][j] = pixel_of(k, OTC_CALL_X, t, i, j, k->zeros);
  transform_inputs(pixels, k->w->channels, k->inputs + position * k->w->channels, k->input_pitch);
}

static void write_tile(const worker *k, tile t, int64_t position) {
  const otc_call *call = &k->w->call;
  result_row rows[2];
  for (int i = 0; i < 2; i++) {
    rows[i] = (result_row){call->operands[OTC_CALL_BIAS].present ? k->pointers[OTC_CALL_BIAS] : k->zeros,
                           .low = otc_onednn_low(call), .high = otc_onednn_high(call)};
    for (int j = 0; j < 2; j++) {
      rows[i].residuals[j] = pixel_of(k, OTC_CALL_RESIDUAL, t, i, j, k->zeros);
      rows[i].results[j] = pixel_of(k, OTC_CALL_Y, t, i, j, k->discarded);
    }
  }
  transform_results(k->products + position * k->w->filters, k->product_pitch, k->w->filters, rows);
}

/* Inside a parallel region, sgemm keeps to the calling thread. */
static dnnl_status_t run_block(const worker *k, int64_t first) {
  const otc_onednn_winograd *w = k->w;
  int64_t count = otc_min_i64(w->block, w->tile_count - first);
  dnnl_status_t status = dnnl_success;
  for (int64_t i = 0; i < count; i++) read_tile(k, tile_at(w, first + i), i);
  for (int p = 0; !status && p < PRODUCTS; p++)
    status = dnnl_sgemm('N', 'N', count, w->filters, w->channels, 1, k->inputs + p * k->input_pitch,
                        w->channels, k->weights + p * pitch_for(w->channels * w->filters), w->filters, 0,
                        k->products + p * k->product_pitch, w->filters);
  for (int64_t i = 0; !status && i < count; i++) write_tile(k, tile_at(w, first + i), i);
  return status;
}

static bool are_all_moderate(const float *x, int64_t count) {
  bool all = true;
#pragma omp parallel for reduction(&& : all)
  for (int64_t at = 0; at < count; at += CHECKED_TOGETHER)
    all = all && is_moderate(x + at, otc_min_i64(CHECKED_TOGETHER, count - at));
  return all;
}

bool otc_onednn_allows_winograd(const otc_onednn_winograd *w, void *const pointers[OTC_CALL_SLOTS],
                                size_t weight_bytes) {
  return are_all_moderate(pointers[OTC_CALL_X], otc_shape_count(&w->call.operands[OTC_CALL_X].shape)) &&
         are_all_moderate(pointers[OTC_CALL_W], (int64_t)(weight_bytes / sizeof(float)));
}

otc_status otc_onednn_run_winograd(const otc_onednn_winograd *w, void *const pointers[OTC_CALL_SLOTS],
                                   float *workspace) {
  dnnl_status_t status = dnnl_success;
#pragma omp parallel num_threads(w->threads) reduction(max : status)
  {
#pragma omp for
    for (int64_t c = 0; c < w->channels; c++)
      transform_weights(w, (const float *)pointers[OTC_CALL_W] + w->weights.offsets[1][c],
                        workspace + c * w->filters);
    const worker k = start_worker(w, pointers, workspace);
#pragma omp for schedule(dynamic)
    for (int64_t first = 0; first < w->tile_count; first += w->block)
      if (!status) status = run_block(&k, first);
  }
  return otc_onednn_check(status, "run sgemm");
}
