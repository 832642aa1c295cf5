/* oneDNN's ReLU and clip turn a NaN into a bound. Its leaky ReLU keeps NaN but also minus infinity, and its
 * ELU is exact with an alpha of 0 but costs an exponential. So the activation is a pass of its own, over a
 * result that is still in the cache. */
#include "runtime/cpu/onednn.h"

enum { CHUNK = 1 << 12, PARALLEL_ELEMENTS = 1 << 14 };

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static void
clip(float *y, int64_t count, float low, float high) {
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    float raised = y[i] < low ? low : y[i];
    y[i] = raised > high ? high : raised;
  }
}

void otc_onednn_activate(const otc_call *call, float *y) {
  int64_t count = otc_shape_count(&call->operands[OTC_CALL_Y].shape);
  float low = otc_onednn_low(call), high = otc_onednn_high(call);
#pragma omp parallel for schedule(static) if (count >= PARALLEL_ELEMENTS)
  for (int64_t at = 0; at < count; at += CHUNK) clip(y + at, otc_min_i64(CHUNK, count - at), low, high);
}
