#include "lower/polyhedral/guards.h"

#include <isl/ilp.h>
#include <isl/val.h>

static __isl_give isl_set *points_in(const otc_polyhedral_model *model, const otc_box *box) {
  isl_set *points = otc_all_points(model);
  for (int index = 0; index < model->tc->indices.count; index++) {
    points = isl_set_lower_bound_val(points, isl_dim_set, (unsigned)index,
                                     isl_val_int_from_si(model->isl, box->begin[index]));
    if (box->end[index] != INT64_MAX)
      points = isl_set_upper_bound_val(points, isl_dim_set, (unsigned)index,
                                       isl_val_int_from_si(model->isl, box->end[index] - 1));
  }
  return points;
}

static bool take_integer(__isl_take isl_val *value, int64_t *out) {
  bool is_integer = isl_val_is_int(value) == isl_bool_true;
  if (is_integer) *out = isl_val_get_num_si(value);
  isl_val_free(value);
  return is_integer;
}

bool otc_has_margins(otc_polyhedral_model *model, const otc_box *box, const otc_tc_expr *access, int before,
                     int after) {
  isl_pw_aff *offset = isl_pw_aff_val_on_domain(points_in(model, box), isl_val_zero(model->isl));
  int64_t count = 1, size, least, most;
  for (int axis = 0; offset && axis < access->arg_count; axis++) {
    isl_pw_aff *subscript = otc_tc_constant(model->tc, model->tc->tensors.at[access->id].dims[axis], &size)
                                ? otc_affine_function(model, access->args[axis])
                                : NULL;
    offset = subscript ? isl_pw_aff_add(isl_pw_aff_scale_val(offset, isl_val_int_from_si(model->isl, size)),
                                        subscript)
                       : isl_pw_aff_free(offset);
    if (subscript) count *= size;
  }
  bool has_margins = offset && take_integer(isl_pw_aff_min_val(isl_pw_aff_copy(offset)), &least) &&
                     take_integer(isl_pw_aff_max_val(isl_pw_aff_copy(offset)), &most) && least >= before &&
                     most + after < count;
  isl_pw_aff_free(offset);
  return has_margins;
}

static otc_verdict decide_anew(otc_polyhedral_model *model, const otc_box *box,
                               const otc_tc_expr *condition) {
  if (condition->id == OTC_AND) {
    otc_verdict a = otc_decide(model, box, condition->args[0]),
                b = otc_decide(model, box, condition->args[1]);
    return a == OTC_NEVER || b == OTC_NEVER ? OTC_NEVER : a == b ? a : OTC_SOMETIMES;
  }
  isl_set *holds = otc_affine_condition(model, condition);
  if (!holds) return OTC_SOMETIMES;
  isl_set *points = points_in(model, box);
  otc_verdict verdict = isl_set_is_subset(points, holds) == isl_bool_true     ? OTC_ALWAYS
                        : isl_set_is_disjoint(points, holds) == isl_bool_true ? OTC_NEVER
                                                                              : OTC_SOMETIMES;
  isl_set_free(points);
  isl_set_free(holds);
  return verdict;
}

/* An emitter asks at each use. */
otc_verdict otc_decide(otc_polyhedral_model *model, const otc_box *box, const otc_tc_expr *condition) {
  static const otc_verdict verdicts[] = {OTC_SOMETIMES, OTC_NEVER, OTC_ALWAYS};
  if (condition->kind != OTC_TC_CALL) return OTC_SOMETIMES;
  otc_digest key = otc_digest_bytes(condition->digest, box, sizeof *box);
  const otc_verdict *known = otc_table_get(&model->verdicts, key);
  if (known) return *known;
  otc_verdict verdict = decide_anew(model, box, condition);
  otc_table_put(&model->verdicts, &model->arena, key, &verdicts[verdict]);
  return verdict;
}

bool otc_find_outcome(otc_polyhedral_model *model, const otc_box *box, const otc_tc_expr *comparison,
                      bool outcome, int index, int64_t *begin, int64_t *end) {
  isl_set *holds = otc_affine_condition(model, comparison);
  if (!holds) return false;
  isl_set *points = (outcome ? isl_set_intersect : isl_set_subtract)(points_in(model, box), holds);
  bool is_found = take_integer(isl_set_dim_min_val(isl_set_copy(points), index), begin) &&
                  take_integer(isl_set_dim_max_val(isl_set_copy(points), index), end);
  isl_set_free(points);
  if (is_found) ++*end;
  return is_found;
}
