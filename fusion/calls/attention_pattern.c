#include "fusion/calls/attention_pattern.h"

#include "fusion/fusion.h"

#include "graph/passes/rewrite.h"
#include <float.h>
#include <math.h>

enum { MAX_SCORE_OPERATIONS = 8 };

static bool converts_floats(otc_expr value) {
  return value->kind == OTC_CAST && otc_is_float(value->dtype) && otc_is_float(value->operands[0]->dtype);
}

static otc_expr uncast(otc_expr value) {
  while (converts_floats(value)) value = value->operands[0];
  return value;
}

/* Whether `value` is fn(x, the reduction of x along each row). */
static bool is_against_own_row(otc_builder *b, otc_expr value, otc_fn fn, otc_fn reduction) {
  if (!otc_is_map(value, fn) || value->operands[1]->kind != OTC_VIEW) return false;
  otc_expr reduced = value->operands[1]->operands[0];
  return reduced->kind == OTC_REDUCE && reduced->fn == reduction &&
         reduced->operands[0] == value->operands[0] && reduced->axes == 1U << (value->shape.rank - 1) &&
         value->operands[1] == otc_broadcast(b, reduced, &value->shape);
}

static void add_mask(otc_builder *b, otc_attention_pattern *p, otc_expr mask) {
  mask = otc_convert(b, mask, OTC_F32);
  p->mask = p->mask ? otc_add(b, p->mask, mask) : mask;
}

static bool read_scores(otc_builder *b, otc_expr scores, int depth, bool outermost, otc_attention_pattern *p);

/* Replacing a score is like adding a number that absorbs it. A finite one must be the only mask, or it would
 * compete with the others in a row that is masked throughout. */
static bool read_replacement(otc_builder *b, otc_expr scores, int depth, bool outermost,
                             otc_attention_pattern *p) {
  const double excludes = -1e4;
  otc_scalar fill;
  int kept = otc_is_splat(scores->operands[2], &fill) ? 1 : 2;
  if ((kept == 2 && !otc_is_splat(scores->operands[1], &fill)) || !(fill.f <= excludes)) return false;
  if (!read_scores(b, scores->operands[kept], depth, false, p) ||
      (isfinite(fill.f) && (p->mask || !outermost)))
    return false;
  p->replaces = true;
  otc_expr open = otc_number(b, OTC_F32, 0),
           shut = otc_number(b, OTC_F32, isfinite(fill.f) ? -FLT_MAX : fill.f);
  add_mask(b, p, otc_select(b, scores->operands[0], kept == 1 ? open : shut, kept == 1 ? shut : open));
  return true;
}

static bool read_scores(otc_builder *b, otc_expr scores, int depth, bool outermost,
                        otc_attention_pattern *p) {
  double factor;
  scores = uncast(scores);
  if (scores->kind == OTC_MATMUL) {
    p->product = scores;
    p->mask = NULL;
    p->scale = 1;
    p->replaces = false;
    return true;
  }
  if (!depth--) return false;
  if (otc_is_map(scores, OTC_SELECT)) return read_replacement(b, scores, depth, outermost, p);
  for (int side = 0; otc_is_map(scores, OTC_ADD) && side < 2; side++)
    if (read_scores(b, scores->operands[side], depth, false, p)) {
      add_mask(b, p, scores->operands[1 - side]);
      return true;
    }
  otc_expr scaled = otc_scaled_operand(scores, &factor);
  if (!scaled || !read_scores(b, scaled, depth, false, p)) return false;
  p->scale *= factor;
  if (p->mask) p->mask = otc_mul(b, p->mask, otc_number(b, OTC_F32, factor));
  return true;
}

/* The condition of each row, if `weights` are another tensor's with whole rows replaced by 0. */
static otc_expr zeroed_rows(otc_builder *b, otc_expr weights) {
  otc_scalar fill;
  if (!otc_is_map(weights, OTC_SELECT) || !otc_is_splat(weights->operands[1], &fill) || fill.f != 0)
    return NULL;
  otc_expr condition = weights->operands[0];
  int keys = weights->shape.rank - 1;
  return condition->kind == OTC_VIEW && !condition->view->step[keys] ? otc_slice(b, condition, keys, 0, 1, 1)
                                                                     : NULL;
}

bool otc_find_softmax(otc_builder *b, otc_expr result, otc_softmax_pattern *out) {
  if (result->kind != OTC_MATMUL) return false;
  otc_expr weights = uncast(result->operands[0]);
  while (weights->kind == OTC_RESHAPE && weights->operands[0]->shape.rank &&
         otc_size_from_end(weights, 1) == otc_size_from_end(weights->operands[0], 1))
    weights = uncast(weights->operands[0]);
  otc_scalar fill;
  out->guarded = otc_is_map(weights, OTC_SELECT) && otc_is_map(weights->operands[0], OTC_ISNAN) &&
                 uncast(weights->operands[0]->operands[0]) == uncast(weights->operands[2]) &&
                 otc_is_splat(weights->operands[1], &fill) && fill.f == 0;
  out->zeroed_rows = zeroed_rows(b, weights);
  out->zeroing = out->zeroed_rows ? weights->operands[0] : NULL;
  out->softmax = out->guarded || out->zeroed_rows ? uncast(weights->operands[2]) : weights;
  if (!is_against_own_row(b, out->softmax, OTC_DIV, OTC_ADD) ||
      !otc_is_map(out->softmax->operands[0], OTC_EXP))
    return false;
  otc_expr shifted = out->softmax->operands[0]->operands[0];
  if (!is_against_own_row(b, shifted, OTC_SUB, OTC_MAX)) return false;
  out->scores = shifted->operands[0];
  return true;
}

bool otc_find_attention(otc_builder *b, otc_expr result, otc_attention_pattern *out) {
  return otc_find_softmax(b, result, &out->weights) &&
         otc_shape_equal(&out->weights.scores->shape, &result->operands[0]->shape) &&
         read_scores(b, out->weights.scores, MAX_SCORE_OPERATIONS, true, out);
}
