#include "graph/passes/trained_weights.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLES = 64, FIXED_POINT_BITS = 12, MAX_DEPTH = 12 };

static bool are_fixed_point(const double *magnitudes) {
  double largest = 0;
  int exponent;
  for (int i = 0; i < SAMPLES; i++) largest = fmax(largest, magnitudes[i]);
  frexp(largest, &exponent);
  for (int i = 0; i < SAMPLES; i++) {
    double units = ldexp(magnitudes[i], FIXED_POINT_BITS + 1 - exponent);
    if (units != floor(units)) return false;
  }
  return true;
}

static bool are_mostly_distinct_fractions(const double *magnitudes) {
  int distinct = 0;
  for (int i = 0; i < SAMPLES; i++) {
    bool is_new = magnitudes[i] != floor(magnitudes[i]);
    for (int k = 0; is_new && k < i; k++) is_new = magnitudes[k] != magnitudes[i];
    distinct += is_new;
  }
  return 2 * distinct > SAMPLES;
}

static bool looks_trained(const otc_tensor *weights) {
  int64_t step = otc_shape_count(&weights->shape) / SAMPLES;
  double magnitudes[SAMPLES];
  for (int i = 0; i < SAMPLES; i++) magnitudes[i] = fabs(otc_tensor_get(weights, i * step).f);
  return are_mostly_distinct_fractions(magnitudes) && !are_fixed_point(magnitudes);
}

/* A failure is met again, and reported, when the weight is laid out. */
static bool looks_trained_once_restored(otc_expr stored) {
  const otc_deferred *deferred = stored->data;
  otc_tensor restored = {0};
  otc_status status = otc_tensor_alloc(stored->dtype, &stored->shape, &restored);
  if (!status) status = deferred->restore(deferred, &restored);
  bool trained = !status && looks_trained(&restored);
  otc_status_free(status);
  free(restored.data);
  return trained;
}

static bool is_trained(otc_expr weights) {
  if (!weights->constant || weights->depends_on_sizes) return false;
  while (weights->operand_count) weights = weights->operands[0];
  if (weights->kind != OTC_CONST || otc_count(weights) < SAMPLES || !otc_is_float(weights->dtype))
    return false;
  if (weights->deferred) return looks_trained_once_restored(weights);
  otc_tensor stored = otc_tensor_dense(weights->dtype, &weights->shape, (void *)weights->data);
  return looks_trained(&stored);
}

bool otc_is_trained_product(otc_expr value) {
  if (value->kind == OTC_PACKED_MATMUL) return true;
  return otc_is_contraction(value) && (is_trained(value->operands[1]) || is_trained(value->operands[0]));
}

bool otc_is_trained_layer(otc_expr value) {
  for (int depth = 0; depth < MAX_DEPTH; depth++) {
    bool is_arithmetic = value->kind == OTC_MAP && value->fn >= OTC_ADD && value->fn <= OTC_DIV;
    if (is_arithmetic && (value->operands[0]->constant || value->operands[1]->constant))
      value = value->operands[value->operands[0]->constant];
    else if (otc_is_view(value) || value->kind == OTC_CAST)
      value = value->operands[0];
  }
  return otc_is_trained_product(value);
}
