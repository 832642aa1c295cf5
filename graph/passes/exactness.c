/* A box sum of 49 ones over 49 is exactly 1, and its floor is 1. With the division folded into the weights it
 * is 0.99999994, and its floor is 0. So the operands of anything discontinuous or singular are exact, and so
 * is all that they are computed from. The search ends at a product with trained weights, whose last bits
 * depend on the order in which a device adds: no model can rely on them. */
#include "graph/passes/exactness.h"

#include "graph/passes/trained_weights.h"
#include <math.h>

enum { MAX_DEPTH = 12 };

/* ---- Signs that no rounding changes ---- */

typedef enum { ANY_SIGN, NOT_NEGATIVE, POSITIVE } sign;

static sign weaker(sign a, sign b) { return a < b ? a : b; }
static sign stronger(sign a, sign b) { return a > b ? a : b; }

static bool is_even_power(otc_expr value) {
  otc_scalar exponent;
  return otc_is_splat(value->operands[1], &exponent) && fmod(exponent.f, 2) == 0;
}

static sign sign_of(otc_expr value, int depth) {
  otc_scalar number;
  if (!otc_is_float(value->dtype) || !depth--) return ANY_SIGN;
  if (otc_is_splat(value, &number)) return number.f > 0 ? POSITIVE : number.f == 0 ? NOT_NEGATIVE : ANY_SIGN;
  if (otc_is_view(value) || value->kind == OTC_CAST || value->kind == OTC_REDUCE)
    return sign_of(value->operands[0], depth);
  if (value->kind != OTC_MAP) return ANY_SIGN;
  if (value->fn == OTC_EXP) return POSITIVE;
  if (value->fn == OTC_ABS || (value->fn == OTC_POW && is_even_power(value)) ||
      (value->fn == OTC_MUL && value->operands[0] == value->operands[1]))
    return NOT_NEGATIVE;
  sign first = sign_of(value->operands[0], depth);
  switch (value->fn) {
  case OTC_SQRT: return stronger(first, NOT_NEGATIVE);
  case OTC_POW: return first;
  case OTC_MAX: return stronger(first, sign_of(value->operands[1], depth));
  case OTC_MIN:
  case OTC_MUL:
  case OTC_DIV: return first ? weaker(first, sign_of(value->operands[1], depth)) : ANY_SIGN;
  case OTC_ADD: {
    sign second = first ? sign_of(value->operands[1], depth) : ANY_SIGN;
    return second ? stronger(first, second) : ANY_SIGN;
  }
  default: return ANY_SIGN;
  }
}

/* ---- Comparisons that only join two pieces of a continuous function ---- */

/* The value where `x` is `at`; NaN if that depends on anything else. */
static double value_where(otc_expr value, otc_expr x, double at, int depth) {
  otc_scalar number, operands[2] = {0};
  if (value == x) return at;
  if (!otc_is_float(value->dtype) || !depth--) return NAN;
  if (otc_is_splat(value, &number)) return number.f;
  if (value->kind == OTC_CAST) return value_where(value->operands[0], x, at, depth);
  if (value->kind != OTC_MAP || value->operand_count > 2 || !otc_is_float(value->operands[0]->dtype))
    return NAN;
  for (int i = 0; i < value->operand_count; i++)
    operands[i].f = value_where(value->operands[i], x, at, depth);
  if (value->fn == OTC_MUL && (operands[0].f == 0 || operands[1].f == 0)) return 0;
  return isnan(operands[0].f) || isnan(operands[1].f) ? NAN : otc_fn_apply(value->fn, OTC_F64, operands).f;
}

/* As in LeakyRelu: x < 0 ? 0.1 * x : x. */
static bool joins_pieces(otc_expr comparison, otc_expr x, double threshold, const otc_uses *uses) {
  const double closeness = 1e-6;
  for (int i = 0; i < uses->users.count; i++) {
    otc_expr user = uses->users.at[i];
    if (!otc_is_map(user, OTC_SELECT) || user->operands[0] != comparison) return false;
    double one = value_where(user->operands[1], x, threshold, MAX_DEPTH);
    double other = value_where(user->operands[2], x, threshold, MAX_DEPTH);
    if (!(fabs(one - other) <= closeness * fabs(one))) return false;
  }
  return !uses->output;
}

static bool comparison_jumps(otc_expr comparison, const otc_uses *uses) {
  otc_scalar threshold;
  if (comparison->operands[0] == comparison->operands[1]) return false; /* a test for NaN */
  bool overflows_early = comparison->operands[0]->dtype == OTC_F16;
  for (int side = 0; side < 2; side++)
    if (otc_is_splat(comparison->operands[side], &threshold))
      return isfinite(threshold.f)
                 ? !joins_pieces(comparison, comparison->operands[1 - side], threshold.f, uses)
                 : overflows_early && threshold.f > 0;
  return true;
}

/* ---- Jumps and poles ---- */

static bool is_whole_and_not_negative(otc_expr exponent) {
  otc_scalar number;
  return otc_is_splat(exponent, &number) && number.f >= 0 && number.f == floor(number.f);
}

static bool is_infinite(otc_expr value) {
  otc_scalar number;
  return otc_is_splat(value, &number) && isinf(number.f);
}

/* Whether the value jumps, or leaves its domain, at some value of its float operand `position`. */
static bool is_sensitive_to(otc_expr value, int position, const otc_uses *uses) {
  otc_expr operand = value->operands[position];
  if (value->kind == OTC_CAST) return !otc_is_float(value->dtype);
  if (value->kind != OTC_MAP) return false;
  if (value->fn == OTC_TO_BITS) return true;                    /* as for the keys of a sort */
  if (value->fn == OTC_ISINF) return operand->dtype == OTC_F16; /* which kernels would not let overflow */
  if (otc_fns[value->fn].gives_bool) return value->operand_count == 2 && comparison_jumps(value, uses);
  switch (value->fn) {
  case OTC_SIGN:
  case OTC_FLOOR:
  case OTC_CEIL:
  case OTC_ROUND:
  case OTC_REM:
  case OTC_MOD:
  case OTC_TO_BITS:
  case OTC_ASIN:
  case OTC_ACOS:
  case OTC_ACOSH:
  case OTC_ATANH:
  case OTC_TAN:
  case OTC_DIGAMMA:
  case OTC_TRIGAMMA:
  case OTC_STANDARD_GAMMA: return true;
  case OTC_MUL: return is_infinite(value->operands[1 - position]); /* which keeps only a sign */
  case OTC_SQRT:
  case OTC_LOG1P: return !sign_of(operand, MAX_DEPTH);
  case OTC_LOG: return sign_of(operand, MAX_DEPTH) != POSITIVE;
  case OTC_DIV: return position == 1 && sign_of(operand, MAX_DEPTH) != POSITIVE;
  case OTC_POW:
    return !is_whole_and_not_negative(value->operands[1]) && !sign_of(value->operands[0], MAX_DEPTH);
  default: return false;
  }
}

/* Whether only a positive term, such as an epsilon, keeps the operand from a pole or an infinite slope. */
static bool is_steep_in(otc_expr value, int position) {
  if (value->kind != OTC_MAP) return false;
  if (value->fn == OTC_POW) return position == 0 && !is_whole_and_not_negative(value->operands[1]);
  return value->fn == OTC_LOG || (value->fn == OTC_DIV && position == 1);
}

/* x - mean(x) is 0 or not whatever the rounding of x. */
static bool is_centring(otc_expr difference) {
  otc_expr mean = difference->operands[1];
  for (int depth = 0; depth < MAX_DEPTH && mean->kind != OTC_REDUCE && mean->operand_count; depth++)
    mean = mean->operands[0];
  otc_expr x = difference->operands[0], averaged = mean->kind == OTC_REDUCE ? mean->operands[0] : NULL;
  while (x->kind == OTC_CAST || x->kind == OTC_RESHAPE) x = x->operands[0];
  while (averaged && (averaged->kind == OTC_CAST || averaged->kind == OTC_RESHAPE))
    averaged = averaged->operands[0];
  return averaged == x;
}

/* Whether it can be exactly 0, and so leave nothing but its operands' rounding errors. */
static bool can_cancel(otc_expr value) { return otc_is_map(value, OTC_SUB) && !is_centring(value); }

/* ---- The analysis ---- */

typedef enum { UNASKED, NO, YES } answer;

/* Whether the residual stream `value` has passed through trained weights within a few layers. */
static bool carries_trained_rounding(otc_expr value, answer *known, int depth) {
  if (value->constant || !depth) return false;
  if (!known[value->id]) {
    bool carries = otc_is_trained_product(value);
    for (int i = value->operand_count - 1; i >= 0 && !carries; i--)
      carries = carries_trained_rounding(value->operands[i], known, depth - 1);
    known[value->id] = carries ? YES : NO;
  }
  return known[value->id] == YES;
}

static bool hides_rounding(otc_expr value, answer *known) {
  enum { MAX_STREAM_DEPTH = 64 };
  if (otc_is_contraction(value))
    return otc_is_trained_product(value) ||
           (!value->operands[1]->constant &&
            carries_trained_rounding(value->operands[1], known, MAX_STREAM_DEPTH));
  if (!otc_is_map(value, OTC_ADD)) return false;
  for (int side = 0; side < 2; side++) {
    otc_expr other = value->operands[1 - side];
    if (otc_is_trained_layer(value->operands[side]) &&
        (other->constant || other->kind == OTC_INPUT ||
         carries_trained_rounding(other, known, MAX_STREAM_DEPTH)))
      return true;
  }
  return false;
}

/* Whether a weight mixes channels here, after which no difference before it decides alone how near 0 a value
 * is. */
static bool mixes_channels(otc_expr value) {
  return otc_is_contraction(value) && (value->kind != OTC_CONV || value->operands[1]->shape.dims[1] > 1);
}

const bool *otc_find_exact_values(const otc_graph *graph, const otc_uses *uses, otc_arena *arena) {
  bool *exact = OTC_NEW(arena, bool, graph->values.count);
  bool *near_pole = OTC_NEW(arena, bool, graph->values.count);
  answer *known = OTC_NEW(arena, answer, graph->values.count);
  for (int id = graph->values.count - 1; id >= 0; id--) {
    otc_expr value = graph->values.at[id];
    if (!uses[id].live || value->constant) continue;
    exact[id] |= uses[id].output && graph->has_unknown_readers && otc_is_float(value->dtype);
    if (exact[id] && hides_rounding(value, known)) {
      exact[id] = false;
      continue;
    }
    bool stays_near = near_pole[id] && !otc_is_map(value, OTC_EXP) && !mixes_channels(value);
    for (int i = 0; i < value->operand_count; i++) {
      otc_expr operand = value->operands[i];
      if (!otc_is_float(operand->dtype) || operand->constant) continue;
      near_pole[operand->id] |= stays_near || is_steep_in(value, i);
      if (!exact[operand->id])
        exact[operand->id] =
            exact[id] || (near_pole[id] && can_cancel(value)) || is_sensitive_to(value, i, &uses[id]);
    }
  }
  return exact;
}
