/* A subscript becomes an isl function in which each part that is not quasi-affine is a parameter. With four
 * lanes along j, `S * i + j / 8` is `u + floor(j / 8)`. All lanes share u, and isl finds that the function is
 * equal at j and j + 1 wherever j mod 4 < 3, so the subscript is uniform. */
#include "lower/polyhedral/lanes.h"

#include <isl/id.h>
#include <isl/ilp.h>
#include <isl/val.h>

typedef const otc_tc_expr *expr;

struct otc_lane_facts {
  bool has_progress;
  otc_progress progress;
};

static const otc_progress unknown = {false, 0}, uniform = {true, 0};

otc_lanes otc_lanes_along(otc_polyhedral_model *model, int index, int64_t width) {
  return (otc_lanes){model, index, width > 1 ? width : 0,
                     OTC_NEW(&model->arena, struct otc_lane_facts, model->tc->expr_count)};
}

/* ---- Functions ---- */

static __isl_give isl_val *value(const otc_polyhedral_model *model, int64_t number) {
  return isl_val_int_from_si(model->isl, number);
}

static bool is_call(expr e, otc_fn fn) { return e->kind == OTC_TC_CALL && e->id == (int)fn; }

static bool divides_by_size(const otc_tc *tc, expr e) {
  return (is_call(e, OTC_DIV) || is_call(e, OTC_REM)) && e->args[1]->kind == OTC_TC_SIZE &&
         !otc_is_affine_operation(tc, e);
}

/* What a size, or a product with one, is declared to be a multiple of. */
static int64_t unit_of(const otc_tc *tc, expr e) {
  for (int i = 0; is_call(e, OTC_MUL) && i < 2; i++)
    if (e->args[i]->kind == OTC_TC_SIZE) return unit_of(tc, e->args[i]);
  return e->kind == OTC_TC_SIZE ? otc_max_i64(tc->sizes.at[e->id].dynamic_multiple, 1) : 1;
}

static __isl_give isl_pw_aff *parameter(otc_polyhedral_model *model, expr e, int64_t unit) {
  isl_id *id = isl_id_alloc(model->isl, NULL, (void *)e);
  return isl_pw_aff_scale_val(isl_pw_aff_param_on_domain_id(otc_all_points(model), id), value(model, unit));
}

static __isl_give isl_pw_aff *function_of(otc_polyhedral_model *model, expr e);

static int count_quotients(__isl_keep isl_pw_aff *f) {
  isl_aff *plain = isl_pw_aff_as_aff(isl_pw_aff_copy(f));
  int count = isl_aff_dim(plain, isl_dim_div);
  isl_aff_free(plain);
  return count;
}

/* A chain of reshapes and transposes nests quotients without end, and isl's time is exponential in them. */
static __isl_give isl_pw_aff *operation(otc_polyhedral_model *model, expr e) {
  enum { MOST_QUOTIENTS = 4 };
  isl_pw_aff *a = function_of(model, e->args[0]), *b = function_of(model, e->args[1]);
  if (count_quotients(a) + count_quotients(b) <= (e->id == OTC_DIV || e->id == OTC_REM ? 1 : MOST_QUOTIENTS))
    return otc_affine_operation(model, e, a, b);
  isl_pw_aff_free(a);
  isl_pw_aff_free(b);
  return parameter(model, e, 1);
}

static __isl_give isl_pw_aff *derive(otc_polyhedral_model *model, expr e) {
  int64_t number;
  if (e->kind == OTC_TC_INDEX || otc_tc_constant(model->tc, e, &number)) return otc_affine_function(model, e);
  if (otc_is_affine_operation(model->tc, e)) return operation(model, e);
  if (e->id != OTC_REM || !divides_by_size(model->tc, e)) return parameter(model, e, unit_of(model->tc, e));
  /* Here the parameter stands for the quotient. */
  return isl_pw_aff_sub(function_of(model, e->args[0]), parameter(model, e, unit_of(model->tc, e->args[1])));
}

static __isl_give isl_pw_aff *function_of(otc_polyhedral_model *model, expr e) {
  return otc_remembered_function(model, otc_digest_text(e->digest, "with parameters"), e, derive);
}

/* ---- Steps ---- */

/* The points with the lanes' index at `scale` times its value, plus `shift`. */
static __isl_give isl_multi_aff *moved(const otc_lanes *lanes, int scale, int shift) {
  isl_set *points = otc_all_points(lanes->model);
  isl_multi_aff *move = isl_multi_aff_identity_on_domain_space(isl_set_get_space(points));
  isl_set_free(points);
  isl_aff *index = isl_aff_scale_val(isl_multi_aff_get_at(move, lanes->index), value(lanes->model, scale));
  return isl_multi_aff_set_at(move, lanes->index, isl_aff_add_constant_si(index, shift));
}

static __isl_give isl_set *all_but_last_lanes(const otc_lanes *lanes) {
  isl_set *points = otc_all_points(lanes->model);
  if (!lanes->width) return points;
  isl_multi_aff *next = moved(lanes, 1, 1);
  isl_aff *lane =
      isl_aff_mod_val(isl_multi_aff_get_at(next, lanes->index), value(lanes->model, lanes->width));
  isl_multi_aff_free(next);
  return isl_set_subtract(points, isl_set_from_basic_set(isl_aff_zero_basic_set(lane)));
}

static otc_progress as_step(__isl_take isl_val *least, __isl_take isl_val *most) {
  bool known = isl_val_is_int(least) == isl_bool_true && isl_val_eq(least, most) == isl_bool_true;
  otc_progress progress = {known, known ? isl_val_get_num_si(least) : 0};
  isl_val_free(least);
  isl_val_free(most);
  return progress;
}

/* With its parameters held fixed. */
static otc_progress step_of(const otc_lanes *lanes, __isl_take isl_pw_aff *f) {
  isl_aff *plain = isl_pw_aff_isa_aff(f) == isl_bool_true ? isl_pw_aff_as_aff(isl_pw_aff_copy(f)) : NULL;
  isl_val *factor = plain && !isl_aff_dim(plain, isl_dim_div)
                        ? isl_aff_get_coefficient_val(plain, isl_dim_in, lanes->index)
                        : NULL;
  isl_aff_free(plain);
  if (factor) { /* Most subscripts are linear, and planning would spend its time in the solver. */
    isl_pw_aff_free(f);
    isl_val *same = isl_val_copy(factor);
    return as_step(factor, same);
  }
  isl_pw_aff *next = isl_pw_aff_pullback_multi_aff(isl_pw_aff_copy(f), moved(lanes, 1, 1));
  isl_pw_aff *steps = isl_pw_aff_intersect_domain(isl_pw_aff_sub(next, f), all_but_last_lanes(lanes));
  isl_val *least = isl_pw_aff_min_val(isl_pw_aff_copy(steps));
  return as_step(least, isl_pw_aff_max_val(steps));
}

static bool is_still(otc_progress progress) { return progress.known && !progress.step; }

static bool has_uniform_operands(const otc_lanes *lanes, expr e) {
  for (int i = 0; i < e->arg_count; i++)
    if (!otc_is_uniform(lanes, e->args[i])) return false;
  return true;
}

/* Lanes that lie between two multiples of a size's unit also lie between two of the size. */
static bool is_shared_parameter(const otc_lanes *lanes, expr e) {
  otc_polyhedral_model *model = lanes->model;
  if (has_uniform_operands(lanes, e)) return true;
  if (!lanes->width || !divides_by_size(model->tc, e) || !otc_progress_of(lanes, e->args[0]).known)
    return false;
  isl_val *unit = value(model, unit_of(model->tc, e->args[1]));
  return is_still(
      step_of(lanes, isl_pw_aff_floor(isl_pw_aff_scale_down_val(function_of(model, e->args[0]), unit))));
}

static bool shares_parameters(const otc_lanes *lanes, __isl_keep isl_pw_aff *f) {
  bool shares = f != NULL;
  for (int i = 0; shares && i < isl_pw_aff_dim(f, isl_dim_param); i++) {
    isl_id *id = isl_pw_aff_get_dim_id(f, isl_dim_param, (unsigned)i);
    shares = id && is_shared_parameter(lanes, isl_id_get_user(id));
    isl_id_free(id);
  }
  return shares;
}

/* A comparison is 1 or 0. */
static __isl_give isl_pw_aff *comparison_or_subscript(otc_polyhedral_model *model, expr e) {
  if (e->dtype == OTC_INDEX) return function_of(model, e);
  return isl_set_indicator_function(
      isl_pw_aff_lt_set(function_of(model, e->args[0]), function_of(model, e->args[1])));
}

static otc_progress find_progress(const otc_lanes *lanes, expr e) {
  if (e->kind == OTC_TC_INDEX) return (otc_progress){true, e->id == lanes->index};
  if (has_uniform_operands(lanes, e)) return uniform;
  bool compares = lanes->width && (is_call(e, OTC_LT) || is_call(e, OTC_GE));
  if (e->kind != OTC_TC_CALL || e->args[0]->dtype != OTC_INDEX || (e->dtype != OTC_INDEX && !compares))
    return unknown;
  for (int i = 0; i < e->arg_count; i++)
    if (!otc_progress_of(lanes, e->args[i]).known) return unknown;
  isl_pw_aff *f = comparison_or_subscript(lanes->model, e);
  if (shares_parameters(lanes, f)) return step_of(lanes, f);
  isl_pw_aff_free(f);
  return unknown;
}

otc_progress otc_progress_of(const otc_lanes *lanes, expr e) {
  struct otc_lane_facts *facts = &lanes->facts[e->serial];
  if (!facts->has_progress) *facts = (struct otc_lane_facts){true, find_progress(lanes, e)};
  return facts->progress;
}

bool otc_is_uniform(const otc_lanes *lanes, expr e) { return is_still(otc_progress_of(lanes, e)); }

/* ---- Offsets ---- */

static int64_t extent_of(const otc_tc *tc, expr access, int axis) {
  return otc_size_of(tc, tc->tensors.at[access->id].dims[axis]);
}

otc_progress otc_offset_progress(const otc_lanes *lanes, expr access) {
  int64_t step = 0;
  for (int axis = 0; axis < access->arg_count; axis++) {
    otc_progress subscript = otc_progress_of(lanes, access->args[axis]);
    if (!subscript.known) return unknown;
    step = step * extent_of(lanes->model->tc, access, axis) + subscript.step;
  }
  return (otc_progress){true, step};
}

static expr size_of_step(const otc_lanes *lanes, expr e) {
  if ((is_call(e, OTC_ADD) || is_call(e, OTC_SUB)) && otc_is_uniform(lanes, e->args[1]))
    return size_of_step(lanes, e->args[0]);
  if (is_call(e, OTC_ADD) && otc_is_uniform(lanes, e->args[0])) return size_of_step(lanes, e->args[1]);
  if (!is_call(e, OTC_MUL) || e->args[0]->kind != OTC_TC_SIZE) return NULL;
  otc_progress other = otc_progress_of(lanes, e->args[1]);
  return other.known && other.step == 1 ? e->args[0] : NULL;
}

expr otc_dynamic_stride(const otc_lanes *lanes, expr access) {
  bool is_flat = access->arg_count == 1;
  return is_flat && !otc_offset_progress(lanes, access).known ? size_of_step(lanes, access->args[0]) : NULL;
}

bool otc_is_aligned(const otc_lanes *lanes, expr access, int64_t unit) {
  otc_polyhedral_model *model = lanes->model;
  if (unit == 1 || !access->arg_count) return true;
  isl_pw_aff *offset = function_of(model, access->args[0]);
  for (int axis = 1; axis < access->arg_count; axis++)
    offset = isl_pw_aff_add(isl_pw_aff_scale_val(offset, value(model, extent_of(model->tc, access, axis))),
                            function_of(model, access->args[axis]));
  offset = isl_pw_aff_pullback_multi_aff(offset, moved(lanes, (int)otc_max_i64(lanes->width, 1), 0));
  isl_aff *remainder = isl_aff_mod_val(isl_pw_aff_as_aff(offset), value(model, unit));
  bool is_aligned = isl_aff_plain_is_zero(remainder) == isl_bool_true;
  isl_aff_free(remainder);
  return is_aligned;
}
