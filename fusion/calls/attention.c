/* Turns attention into one primitive where a library takes it. Libraries differ on rows that are masked
 * throughout, so a mask reaches them finite and moderate, and kernels give such rows the model's meaning. */
#include "fusion/calls/attention_pattern.h"
#include "fusion/tiles/tiles.h"

#include "graph/interpret/interpreter.h"
#include "graph/ir/interning.h"
#include "graph/passes/rewrite.h"
#include <math.h>

enum { BATCH, HEADS, QUERIES, KEYS, RANK, MAX_DEPTH = 8 };
static const double lowest_half = -65504;
static const double mask_floor = -65280; /* exact in both 16-bit types */
static const double absorbs = -0x1p29;   /* in float32, adding a score to this changes nothing */

static otc_expr with_heads(otc_builder *b, otc_expr x) {
  otc_shape shape = {RANK, {1, 1, 1, 1}};
  for (int k = 1; k <= x->shape.rank; k++) shape.dims[RANK - k] = x->shape.dims[x->shape.rank - k];
  return otc_reshape(b, x, &shape);
}

static bool may_vary(otc_expr value, int axis, int depth) {
  if (value->kind == OTC_VIEW)
    return value->view->step[axis] && may_vary(value->operands[0], (int)value->view->axis[axis], depth);
  if (!depth || (value->kind != OTC_MAP && value->kind != OTC_CAST)) return true;
  for (int i = 0; i < value->operand_count; i++)
    if (may_vary(value->operands[i], axis, depth - 1)) return true;
  return false;
}

static otc_expr without_repeats(otc_builder *b, otc_expr mask) {
  otc_expr least = mask;
  for (int axis = 0; axis < mask->shape.rank - 1; axis++)
    if (!may_vary(mask, axis, MAX_DEPTH)) least = otc_slice(b, least, axis, 0, 1, 1);
  return with_heads(b, least);
}

static bool is_causal(otc_builder *b, otc_expr mask) {
  enum { LONGEST_EVALUATED = 4096 };
  int64_t length = mask->shape.dims[KEYS];
  if (!mask->constant || mask->depends_on_sizes || length > LONGEST_EVALUATED ||
      mask->shape.dims[QUERIES] != length || otc_count(mask) != length * length)
    return false;
  otc_result result;
  otc_require(b, otc_evaluate(NULL, NULL, 1, &mask, &result));
  bool causal = true;
  for (int64_t i = 0; causal && i < length * length; i++) {
    double number = otc_tensor_get(&result.tensor, i).f;
    causal = i % length <= i / length ? number == 0 : number <= lowest_half;
  }
  otc_result_release(&result);
  return causal;
}

typedef struct {
  double lowest_finite;
  bool infinite;
} mask_range;

static mask_range range_of(otc_expr mask, int depth) {
  otc_scalar number;
  if (otc_is_splat(mask, &number))
    return (mask_range){isfinite(number.f) ? number.f : 0, !isfinite(number.f)};
  if (otc_is_view(mask) ||
      (mask->kind == OTC_CAST && mask->dtype == OTC_F32 && otc_is_half(mask->operands[0]->dtype)))
    return range_of(mask->operands[0], depth);
  if (!depth || mask->kind != OTC_MAP || (mask->fn != OTC_SELECT && mask->fn != OTC_ADD))
    return (mask_range){mask->dtype == OTC_F16 ? lowest_half : -INFINITY, true};
  mask_range x = range_of(mask->operands[mask->operand_count - 2], depth - 1),
             y = range_of(mask->operands[mask->operand_count - 1], depth - 1);
  double lowest =
      mask->fn == OTC_ADD ? x.lowest_finite + y.lowest_finite : fmin(x.lowest_finite, y.lowest_finite);
  return (mask_range){lowest, x.infinite || y.infinite || isinf((float)lowest)};
}

typedef struct {
  otc_expr operands[4]; /* queries, keys, values, and a mask or NULL */
  otc_expr dead_rows;   /* those masked by minus infinity throughout, or NULL if there can be none */
} attention;

static void tame_mask(otc_builder *b, const otc_target *target, otc_expr mask, attention *a) {
  otc_expr *queries = &a->operands[0];
  mask_range range = range_of(mask, MAX_DEPTH);
  if (range.infinite || range.lowest_finite < lowest_half) {
    otc_expr top = otc_reduce(b, OTC_MAX, 1U << KEYS, mask), dead = otc_with(b, OTC_EQ, top, -INFINITY);
    mask = otc_select(b, dead, otc_number(b, OTC_F32, 0),
                      otc_with(b, OTC_MAX, otc_sub(b, mask, top), mask_floor));
    if (range.infinite) a->dead_rows = dead;
    /* A mask that absorbs every score weighs the keys alike. --precision gives that up, to save a kernel. */
    if (range.lowest_finite < absorbs && !target->half)
      *queries =
          otc_select(b, otc_with(b, OTC_LT, top, absorbs), otc_number(b, (*queries)->dtype, 0), *queries);
  }
  a->operands[3] = otc_cast(b, mask, (*queries)->dtype);
}

static bool is_accepted(otc_builder *b, const otc_target *target, otc_expr value) {
  otc_call call = otc_attention_call(value);
  bool accepted;
  otc_require(b, target->accepts(target->context, &call, &accepted));
  return accepted;
}

/* NULL if the library takes the mask neither as it is nor with a row for each query. */
static otc_expr offer(otc_builder *b, const otc_target *target, attention *a, otc_value value) {
  value.operands = a->operands;
  value.operand_count = a->operands[3] ? 4 : 3;
  otc_expr made = otc_intern(b, value), mask = a->operands[3];
  if (is_accepted(b, target, made)) return made;
  if (!mask || mask->shape.dims[QUERIES] == value.shape.dims[QUERIES]) return NULL;
  otc_shape by_query = mask->shape;
  by_query.dims[QUERIES] = value.shape.dims[QUERIES];
  a->operands[3] = otc_broadcast(b, mask, &by_query);
  return offer(b, target, a, value);
}

/* So that the step lists the nodes whose work it does. */
static void inherit_scores(otc_builder *b, otc_expr heir, otc_expr value, const otc_attention_pattern *p,
                           int depth) {
  otc_inherit(b, heir, value);
  for (int i = 0; depth && value != p->product && i < value->operand_count; i++)
    if (value->operands[i]->id >= p->product->id && !otc_is_view(value->operands[i]) &&
        !value->operands[i]->constant)
      inherit_scores(b, heir, value->operands[i], p, depth - 1);
}

/* What weights of 0 make of the values: 0, or NaN in a column that is not finite. */
static otc_expr unweighted(otc_builder *b, const otc_target *target, otc_expr values) {
  if (target->finite_math) return otc_number(b, values->dtype, 0);
  return otc_reduce(b, OTC_ADD, 1U << QUERIES, otc_with(b, OTC_MUL, values, 0));
}

static otc_expr as_primitive(otc_builder *b, const otc_target *target, otc_expr result,
                             otc_attention_pattern *p) {
  otc_scale scale = {p->scale};
  otc_expr queries = with_heads(b, otc_unscaled(b, p->product->operands[0], &scale));
  otc_expr keys = with_heads(b, otc_unscaled(b, p->product->operands[1], &scale)),
           values = with_heads(b, result->operands[1]);
  attention a = {{queries, otc_transpose(b, keys, (int[]){BATCH, HEADS, KEYS, QUERIES}), values}};
  otc_value value = {OTC_ATTENTION, result->dtype, with_heads(b, result)->shape,
                     .scale = (float)scale.factor};
  for (int i = 0; i < 3; i++) {
    otc_shape shape = a.operands[i]->shape;
    shape.dims[BATCH] = value.shape.dims[BATCH];
    shape.dims[HEADS] = value.shape.dims[HEADS];
    a.operands[i] = otc_broadcast(b, a.operands[i], &shape);
  }
  otc_expr mask = p->mask ? without_repeats(b, p->mask) : NULL;
  value.causal = mask && is_causal(b, mask);
  /* The library adds its mask, which would not hide a NaN. */
  if (p->replaces && !value.causal && !target->finite_math) return result;
  if (mask && !value.causal) tame_mask(b, target, mask, &a);
  otc_expr y = offer(b, target, &a, value);
  if (!y) return result;
  inherit_scores(b, y, result->operands[0], p, 2 * MAX_DEPTH);
  otc_inherit(b, y, &(otc_value){.origin = scale.origin});
  otc_expr zeroed = unweighted(b, target, a.operands[2]);
  if (a.dead_rows) y = otc_select(b, a.dead_rows, otc_number(b, y->dtype, NAN), y);
  if (p->weights.zeroed_rows) y = otc_select(b, p->weights.zeroed_rows, zeroed, y);
  if (p->weights.guarded) y = otc_select(b, otc_unary(b, OTC_ISNAN, y), zeroed, y);
  return otc_reshape(b, y, &result->shape);
}

static otc_expr attention_rule(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                               const void *context) {
  const otc_target *target = context;
  otc_attention_pattern p;
  if (!otc_is_half(value->dtype) || value->constant || value->shape.rank > RANK ||
      !otc_find_attention(b, old, &p))
    return value;
  /* Weights that something else needs are computed anyway. */
  const otc_uses *of_weights = &uses[p.weights.softmax->id];
  if (of_weights->output || of_weights->users.count > 1 + p.weights.guarded ||
      !otc_sole_user(&uses[old->operands[0]->id]) || p.product->dtype != value->dtype)
    return value;
  /* cuDNN compiles for each shape, which takes about a second: too long for sizes that change, and worth it
   * for others only if the tuner or the user says so. */
  if (otc_shape_is_symbolic(&p.product->shape)) return value;
  if (otc_generates(target, old, "attention", !target->waits_for_engines)) return value;
  return otc_find_attention(b, value, &p) ? as_primitive(b, target, value, &p) : value;
}

otc_status otc_match_attention(otc_graph *graph, const otc_target *target) {
  return graph->keep_nodes_apart || !target->gpu ? OTC_OK
                                                 : otc_rewrite_inexact(graph, attention_rule, target);
}

otc_call otc_attention_call(otc_expr value) {
  otc_call call = {OTC_ATTENTION, value->dtype, .scale = value->scale, .causal = value->causal};
  otc_operand placed[OTC_PLACED];
  otc_dense_operands(value, placed);
  otc_describe_operands(&call, placed);
  if (value->operand_count < 4) return call;
  otc_operand *mask = &call.operands[OTC_CALL_BIAS];
  *mask = (otc_operand){true, value->operands[3]->shape};
  otc_row_major_strides(&mask->shape, mask->strides);
  return call;
}
