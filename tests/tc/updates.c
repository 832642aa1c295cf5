#include "tests/tc/updates.h"

#include <math.h>

static otc_scalar apply(otc_fn fn, otc_dtype type, otc_scalar a, otc_scalar b) {
  return otc_fn_apply(fn, type, (otc_scalar[]){a, b});
}

/* NaN beats every number, as it does in min and max. */
static bool beats(const otc_tc_statement *statement, otc_scalar a, otc_scalar b) {
  otc_dtype type = statement->targets[0]->dtype;
  if (otc_is_float(type) && isnan(a.f)) return !isnan(b.f);
  return apply(statement->update == OTC_TC_ARGMIN ? OTC_LT : OTC_GT, type, a, b).i;
}

static otc_tc_tuple choose(const otc_tc_statement *statement, otc_tc_tuple a, otc_tc_tuple b) {
  if (beats(statement, a.at[0], b.at[0])) return a;
  if (beats(statement, b.at[0], a.at[0])) return b;
  return apply(OTC_LT, statement->targets[1]->dtype, b.at[1], a.at[1]).i ? b : a;
}

static otc_tc_tuple merge_moments(otc_dtype count_type, otc_tc_tuple a, otc_tc_tuple b) {
  double in_a = otc_cast_scalar(a.at[0], count_type, OTC_F64).f;
  double in_b = otc_cast_scalar(b.at[0], count_type, OTC_F64).f;
  if (in_a == 0 || in_b == 0) return in_a == 0 ? b : a;
  double gap = b.at[1].f - a.at[1].f, share = in_b / (in_a + in_b);
  return (otc_tc_tuple){{apply(OTC_ADD, count_type, a.at[0], b.at[0]),
                         {.f = a.at[1].f + gap * share},
                         {.f = a.at[2].f + b.at[2].f + gap * gap * in_a * share}}};
}

/* A part whose maximum is -inf adds nothing; inf - inf would make it NaN. */
static double rescaled(otc_tc_tuple part, double maximum) {
  return part.at[0].f == -INFINITY ? 0 : part.at[1].f * exp(part.at[0].f - maximum);
}

otc_tc_tuple combined(const otc_tc_statement *statement, otc_tc_tuple earlier, otc_tc_tuple later) {
  otc_dtype type = statement->targets[0]->dtype;
  switch (statement->update) {
  case OTC_TC_ASSIGN: return later;
  case OTC_TC_ARGMIN:
  case OTC_TC_ARGMAX: return choose(statement, earlier, later);
  case OTC_TC_WELFORD: return merge_moments(type, earlier, later);
  case OTC_TC_SOFTMAX: {
    otc_scalar maximum = apply(OTC_MAX, type, earlier.at[0], later.at[0]);
    return (otc_tc_tuple){{maximum, {.f = rescaled(earlier, maximum.f) + rescaled(later, maximum.f)}}};
  }
  default:
    return (otc_tc_tuple){{apply(otc_tc_update_fn(statement->update), type, earlier.at[0], later.at[0])}};
  }
}
