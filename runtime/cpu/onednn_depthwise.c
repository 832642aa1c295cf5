/* Depthwise convs with wide windows under AVX-512, where oneDNN's channels-last kernel loads a vector for
 * each product. Here a strip of results stays in registers, so each input is loaded once for a row of taps.
 * With three taps or a stride there is too little to share, and oneDNN reads memory in a better order. */
#include "runtime/cpu/onednn.h"

#ifdef __x86_64__

#include <immintrin.h>

#define AVX512 __attribute__((target("avx512f")))
#define INLINED AVX512 inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")

enum {
  LANES = 16,
  STRIP = 14, /* results; it divides the usual widths, and leaves registers for a row of taps */
  FEWEST_TAPS = 5,
  MOST_TAPS = 7,
  ALIASED_CHANNELS = 1024, /* a strip's vectors would share one set of the nearest cache */
  CACHED_INPUTS = 1 << 19,
  PARALLEL_RESULTS = 1 << 13,
};

/* Where a strip begins, in its first channel. */
typedef struct {
  const float *image, *weights, *bias, *residual;
  float *results;
  int64_t top, left; /* of its first window; negative in the padding */
  int count;
} strip;

static strip strip_at(const otc_call *call, void *const *pointers, int64_t line, int64_t column) {
  const otc_operand *operands = call->operands;
  const int64_t *x = operands[OTC_CALL_X].shape.dims, *y = operands[OTC_CALL_Y].shape.dims;
  int64_t first = (line * y[3] + column) * y[1];
  return (strip){(const float *)pointers[OTC_CALL_X] + line / y[2] * x[2] * x[3] * x[1],
                 pointers[OTC_CALL_W],
                 operands[OTC_CALL_BIAS].present ? pointers[OTC_CALL_BIAS] : NULL,
                 operands[OTC_CALL_RESIDUAL].present ? (float *)pointers[OTC_CALL_RESIDUAL] + first : NULL,
                 (float *)pointers[OTC_CALL_Y] + first,
                 line % y[2] - call->conv.pad_before[0],
                 column - call->conv.pad_before[1],
                 (int)otc_min_i64(STRIP, y[3] - column)};
}

/* A bit for each column under the strip's windows that lies in the image. */
static uint32_t columns_inside(const strip *s, int64_t width, int taps) {
  int64_t first = otc_max_i64(-s->left, 0), end = otc_min_i64(width - s->left, s->count + taps - 1);
  return first < end ? (1U << end) - (1U << first) : 0;
}

/* The bounds come first, since these instructions pass on a NaN in their second operand. */
static INLINED void store_results(const otc_call *call, const strip *s, int64_t channel, __mmask16 lanes,
                                  const __m512 sums[STRIP]) {
  const int64_t channels = call->conv.groups;
  const bool activates = call->activation;
  const __m512 low = _mm512_set1_ps(otc_onednn_low(call)), high = _mm512_set1_ps(otc_onednn_high(call));
  int64_t at = channel;
  UNROLLED for (int i = 0; i < STRIP; i++, at += channels) {
    if (i == s->count) break;
    __m512 y = sums[i];
    if (s->residual) y += _mm512_maskz_loadu_ps(lanes, s->residual + at);
    _mm512_mask_storeu_ps(s->results + at, lanes, activates ? _mm512_min_ps(high, _mm512_max_ps(low, y)) : y);
  }
}

/* The processor's own prefetching loses track of a walk across the channels. So each vector of them asks for
 * its share of the next strip's results, and of the input row that no earlier line has read. */
static INLINED void prefetch_next(const otc_onednn_depthwise *d, const strip *s, int64_t channel, int taps) {
  const otc_conv_geometry *conv = &d->call.conv;
  const int64_t width = d->call.operands[OTC_CALL_X].shape.dims[3], ahead = (conv->groups + channel) * STRIP,
                bottom = s->top + (d->weights.shape.dims[3] - 1) * conv->dilations[0];
  const float *inputs = s->image + (bottom * width + s->left + taps - 1) * conv->groups;
  UNROLLED for (int64_t i = 0; i < STRIP; i++) {
    __builtin_prefetch(inputs + ahead + i * LANES, 0, 2);
    __builtin_prefetch(s->results + ahead + i * LANES, 1, 2);
  }
}

/* `at` is the offset of the row's first column, which may be in the padding. */
static INLINED void add_row(__m512 sums[STRIP], const __m512 *weights, int taps, const float *image,
                            int64_t at, int64_t channels, uint32_t inside, __mmask16 lanes) {
  UNROLLED for (int column = 0; column < STRIP + taps - 1; column++, at += channels) {
    if (__builtin_expect(!(inside >> column & 1), 0)) continue;
    const __m512 input = _mm512_maskz_loadu_ps(lanes, image + at);
    UNROLLED for (int tap = 0; tap < taps; tap++) {
      const int i = column - tap;
      if (i >= 0 && i < STRIP) sums[i] = _mm512_fmadd_ps(input, weights[tap], sums[i]);
    }
  }
}

static INLINED void run_strip(const otc_onednn_depthwise *d, strip s, int taps) {
  const otc_call *call = &d->call;
  const int64_t *x = call->operands[OTC_CALL_X].shape.dims, channels = x[1];
  int64_t *const *offsets = d->weights.offsets;
  const uint32_t inside = columns_inside(&s, x[3], taps);
  for (int64_t channel = 0; channel < channels; channel += LANES) {
    if (x[0] * x[1] * x[2] * x[3] > CACHED_INPUTS) prefetch_next(d, &s, channel, taps);
    const __mmask16 lanes = (__mmask16)((1U << otc_min_i64(LANES, channels - channel)) - 1);
    const __m512 bias = s.bias ? _mm512_maskz_loadu_ps(lanes, s.bias + channel) : _mm512_setzero_ps();
    __m512 sums[STRIP], weights[MOST_TAPS];
    UNROLLED for (int i = 0; i < STRIP; i++) sums[i] = bias;
    for (int64_t down = 0; down < d->weights.shape.dims[3]; down++) {
      const int64_t row = s.top + down * call->conv.dilations[0];
      if (row < 0 || row >= x[2]) continue;
      const float *first = s.weights + offsets[0][channel] + offsets[3][down];
      UNROLLED for (int tap = 0; tap < taps; tap++) weights[tap] = _mm512_loadu_ps(first + offsets[4][tap]);
      add_row(sums, weights, taps, s.image, (row * x[3] + s.left) * channels + channel, channels, inside,
              lanes);
    }
    store_results(call, &s, channel, lanes, sums);
  }
}

static AVX512 void run_any_strip(const otc_onednn_depthwise *d, strip s) {
  if (d->weights.shape.dims[4] == FEWEST_TAPS)
    run_strip(d, s, FEWEST_TAPS);
  else
    run_strip(d, s, MOST_TAPS);
}

static otc_status run(const otc_onednn_depthwise *d, void *const pointers[OTC_CALL_SLOTS]) {
  const otc_shape *y = &d->call.operands[OTC_CALL_Y].shape;
  const int64_t lines = y->dims[0] * y->dims[2], strips = otc_ceil_div(y->dims[3], STRIP);
#pragma omp parallel for schedule(static) if (otc_shape_count(y) >= PARALLEL_RESULTS)
  for (int64_t i = 0; i < lines * strips; i++)
    run_any_strip(d, strip_at(&d->call, pointers, i / strips, i % strips * STRIP));
  return OTC_OK;
}

static bool suits(const otc_call *call, const otc_blocked_layout *stored) {
  const otc_shape *w = &call->operands[OTC_CALL_W].shape;
  const otc_conv_geometry *conv = &call->conv;
  if (call->kind != OTC_CONV || !call->constant_weights || w->rank != 4 || conv->groups == 1 ||
      w->dims[0] != conv->groups || w->dims[1] != 1 || conv->dilations[1] != 1 || conv->strides[0] != 1 ||
      conv->strides[1] != 1 || (w->dims[3] != FEWEST_TAPS && w->dims[3] != MOST_TAPS))
    return false;
  if (conv->groups % ALIASED_CHANNELS == 0) return false;
  const otc_blocking_loop *inner = &stored->loops[stored->loop_count - 1];
  return inner->axis == 0 && inner->step == 1 && inner->stride == 1 && inner->count % LANES == 0 &&
         __builtin_cpu_supports("avx512f");
}

#endif

otc_status otc_onednn_plan_depthwise(otc_arena *arena, const otc_call *call, const otc_onednn_choice *choice,
                                     otc_onednn_depthwise *d) {
  *d = (otc_onednn_depthwise){*call};
#ifdef __x86_64__
  if (!suits(call, &choice->stored)) return OTC_OK;
  d->run = run;
  return otc_onednn_plan_repacking(arena, &choice->problem.call.operands[OTC_CALL_W].shape, &choice->stored,
                                   &choice->stored, &d->weights);
#else
  (void)arena, (void)choice;
  return OTC_OK;
#endif
}
