#include "lower/polyhedral/model.h"

#include <isl/flow.h>
#include <isl/id.h>
#include <isl/options.h>
#include <isl/space.h>
#include <isl/val.h>
#include <stdlib.h>

/* For one kernel. They are allocations and pivots, so the limit does not depend on the machine. */
enum { MAX_ISL_OPERATIONS = 50000000 };

otc_status otc_open_model(otc_polyhedral_model *model, const otc_tc *tc) {
  *model = (otc_polyhedral_model){isl_ctx_alloc(), tc};
  if (!model->isl) return otc_fail("out of memory");
  isl_options_set_on_error(model->isl, ISL_ON_ERROR_CONTINUE);
  isl_ctx_set_max_operations(model->isl, MAX_ISL_OPERATIONS);
  return OTC_OK;
}

void otc_close_model(otc_polyhedral_model *model) {
  for (int i = 0; i < model->owned.count; i++) isl_pw_aff_free(model->owned.at[i]);
  otc_arena_release(&model->arena);
  if (model->isl) isl_ctx_free(model->isl);
}

otc_status otc_model_status(const otc_polyhedral_model *model, const char *task) {
  enum isl_error error = isl_ctx_last_error(model->isl);
  if (error == isl_error_none) return OTC_OK;
  if (error == isl_error_quota)
    return otc_fail(
        "isl needs more than %d operations for its %s; try fewer tiles and less unrolling, or --no-fuse",
        MAX_ISL_OPERATIONS, task);
  const char *message = isl_ctx_last_error_msg(model->isl);
  return otc_fail("isl cannot find its %s: %s", task, message ? message : "it gives no reason");
}

/* ---- Expressions ---- */

__isl_give isl_set *otc_all_points(const otc_polyhedral_model *model) {
  isl_space *space = isl_space_set_alloc(model->isl, 0, (unsigned)model->tc->indices.count);
  for (int index = 0; index < model->tc->indices.count; index++)
    space = isl_space_set_dim_name(space, isl_dim_set, (unsigned)index, model->tc->indices.at[index]);
  return isl_set_universe(space);
}

static __isl_give isl_pw_aff *constant(const otc_polyhedral_model *model, int64_t number) {
  return isl_pw_aff_val_on_domain(otc_all_points(model), isl_val_int_from_si(model->isl, number));
}

static __isl_give isl_pw_aff *index_function(const otc_polyhedral_model *model, int index) {
  isl_set *points = otc_all_points(model);
  isl_local_space *space = isl_local_space_from_space(isl_set_get_space(points));
  isl_set_free(points);
  return isl_pw_aff_var_on_domain(space, isl_dim_set, (unsigned)index);
}

bool otc_is_affine_operation(const otc_tc *tc, const otc_tc_expr *expr) {
  int64_t number;
  if (expr->kind != OTC_TC_CALL) return false;
  if (expr->id == OTC_MUL && otc_tc_constant(tc, expr->args[0], &number)) return true;
  if (expr->id == OTC_MUL || expr->id == OTC_DIV || expr->id == OTC_REM)
    return otc_tc_constant(tc, expr->args[1], &number);
  return expr->id == OTC_ADD || expr->id == OTC_SUB;
}

/* A dividend in a subscript is never negative, so it rounds down. */
__isl_give isl_pw_aff *otc_affine_operation(const otc_polyhedral_model *model, const otc_tc_expr *expr,
                                            __isl_take isl_pw_aff *a, __isl_take isl_pw_aff *b) {
  if (!a || !b) {
    isl_pw_aff_free(a);
    return isl_pw_aff_free(b);
  }
  if (expr->id == OTC_ADD) return isl_pw_aff_add(a, b);
  if (expr->id == OTC_SUB) return isl_pw_aff_sub(a, b);
  if (expr->id == OTC_MUL) return isl_pw_aff_mul(a, b);
  isl_pw_aff_free(b);
  isl_val *divisor = isl_val_int_from_si(model->isl, otc_size_of(model->tc, expr->args[1]));
  return expr->id == OTC_REM ? isl_pw_aff_mod_val(a, divisor)
                             : isl_pw_aff_floor(isl_pw_aff_scale_down_val(a, divisor));
}

static __isl_give isl_pw_aff *derive(otc_polyhedral_model *model, const otc_tc_expr *expr) {
  int64_t number;
  if (expr->dtype != OTC_INDEX) return NULL;
  if (otc_tc_constant(model->tc, expr, &number)) return constant(model, number);
  if (expr->kind == OTC_TC_INDEX) return index_function(model, expr->id);
  if (expr->kind == OTC_TC_SIZE)
    return isl_pw_aff_param_on_domain_id(otc_all_points(model),
                                         isl_id_alloc(model->isl, model->tc->sizes.at[expr->id].name, NULL));
  if (!otc_is_affine_operation(model->tc, expr)) return NULL;
  return otc_affine_operation(model, expr, otc_affine_function(model, expr->args[0]),
                              otc_affine_function(model, expr->args[1]));
}

__isl_give isl_pw_aff *otc_remembered_function(otc_polyhedral_model *model, otc_digest key,
                                               const otc_tc_expr *expr, otc_derivation *derivation) {
  isl_pw_aff **known = otc_table_get(&model->functions, key);
  if (!known) {
    known = OTC_NEW(&model->arena, isl_pw_aff *, 1);
    *known = derivation(model, expr);
    OTC_PUSH(&model->arena, model->owned, *known);
    otc_table_put(&model->functions, &model->arena, key, known);
  }
  return isl_pw_aff_copy(*known);
}

__isl_give isl_pw_aff *otc_affine_function(otc_polyhedral_model *model, const otc_tc_expr *subscript) {
  return otc_remembered_function(model, subscript->digest, subscript, derive);
}

__isl_give isl_set *otc_affine_condition(otc_polyhedral_model *model, const otc_tc_expr *comparison) {
  if (comparison->kind != OTC_TC_CALL || (comparison->id != OTC_LT && comparison->id != OTC_GE)) return NULL;
  isl_pw_aff *a = otc_affine_function(model, comparison->args[0]),
             *b = otc_affine_function(model, comparison->args[1]);
  if (a && b) return comparison->id == OTC_LT ? isl_pw_aff_lt_set(a, b) : isl_pw_aff_ge_set(a, b);
  isl_pw_aff_free(a);
  isl_pw_aff_free(b);
  return NULL;
}

/* ---- Statements ---- */

/* Adds an axis to the range, on which `value` lies below `extent`. Without a value it is anywhere there. */
static __isl_give isl_map *with_axis(otc_polyhedral_model *model, __isl_take isl_map *map,
                                     __isl_take isl_pw_aff *value, const otc_tc_expr *extent) {
  int64_t number;
  bool stands_in = model->largest_extent &&
                   !(otc_tc_constant(model->tc, extent, &number) && number < model->largest_extent);
  isl_map *ends = isl_map_from_pw_aff(stands_in ? constant(model, model->largest_extent)
                                                : otc_affine_function(model, extent));
  isl_map *axis = isl_map_apply_range(ends, isl_map_lex_gt(isl_space_set_alloc(model->isl, 0, 1)));
  axis = isl_map_lower_bound_si(axis, isl_dim_out, 0, 0);
  return isl_map_flat_range_product(map, value ? isl_map_intersect(axis, isl_map_from_pw_aff(value)) : axis);
}

__isl_give isl_map *otc_instances_at(otc_polyhedral_model *model, int statement) {
  const otc_tc_statement *s = &model->tc->statements.at[statement];
  isl_map *map = isl_map_from_domain(otc_all_points(model));
  for (int k = 0; k < s->ranges.count; k++)
    map = with_axis(model, map, index_function(model, s->ranges.at[k].index), s->ranges.at[k].end);
  for (int k = 0; k < s->ranges.count; k++)
    map = isl_map_set_dim_name(map, isl_dim_out, (unsigned)k, model->tc->indices.at[s->ranges.at[k].index]);
  return isl_map_set_tuple_name(map, isl_dim_out, otc_arena_printf(&model->arena, "S%d", statement));
}

__isl_give isl_set *otc_domain_of(otc_polyhedral_model *model, int statement) {
  return isl_map_range(otc_instances_at(model, statement));
}

static __isl_give isl_map *relation_of(otc_polyhedral_model *model, int statement, const otc_tc_expr *element,
                                       __isl_take isl_set *points) {
  const otc_tc_tensor *tensor = &model->tc->tensors.at[element->id];
  isl_map *map = isl_map_from_domain(points);
  for (int axis = 0; axis < tensor->rank; axis++)
    map = with_axis(model, map, otc_affine_function(model, element->args[axis]), tensor->dims[axis]);
  return isl_map_apply_domain(isl_map_set_tuple_name(map, isl_dim_out, tensor->name),
                              otc_instances_at(model, statement));
}

__isl_give isl_map *otc_write_of(otc_polyhedral_model *model, int statement) {
  return relation_of(model, statement, model->tc->statements.at[statement].targets[0], otc_all_points(model));
}

/* The branches that lead to an expression. */
typedef struct guard {
  const struct guard *outer;
  const otc_tc_expr *condition;
  bool holds;
  otc_digest key;
} guard;

/* It may keep more points than have the condition that way. */
static __isl_give isl_set *narrowed(otc_polyhedral_model *model, __isl_take isl_set *points,
                                    const otc_tc_expr *condition, bool holds) {
  if (holds && condition->kind == OTC_TC_CALL && condition->id == OTC_AND)
    return narrowed(model, narrowed(model, points, condition->args[0], true), condition->args[1], true);
  isl_set *where = otc_affine_condition(model, condition);
  return !where ? points : holds ? isl_set_intersect(points, where) : isl_set_subtract(points, where);
}

typedef struct {
  otc_polyhedral_model *model;
  int statement;
  otc_tc_role role;
  otc_table seen;
  otc_accesses found;
} search;

static void add_read(search *s, const otc_tc_expr *read, const guard *g) {
  isl_set *points = otc_all_points(s->model);
  for (; g->outer; g = g->outer) points = narrowed(s->model, points, g->condition, g->holds);
  isl_map *relation = relation_of(s->model, s->statement, read, points);
  for (otc_access *known = s->found.at; known < OTC_END(s->found); known++)
    if (known->element == read) {
      known->relation = isl_map_union(known->relation, relation);
      return;
    }
  OTC_PUSH(&s->model->arena, s->found, {read, relation});
}

static void find_reads(search *s, const otc_tc_expr *expr, const guard *g) {
  otc_digest key = otc_digest_join(g->key, expr->digest);
  if (otc_table_get(&s->seen, key)) return;
  otc_table_put(&s->seen, &s->model->arena, key, expr);
  if (expr->kind == OTC_TC_READ && s->model->tc->tensors.at[expr->id].role == s->role) add_read(s, expr, g);
  for (int i = 0; i < expr->arg_count; i++)
    find_reads(s, expr->args[i],
               expr->kind == OTC_TC_IF && i ? &(guard){g, expr->args[0], i == 1, otc_digest_int(key, i)} : g);
}

otc_accesses otc_reads_of(otc_polyhedral_model *model, int statement, otc_tc_role role) {
  const otc_tc_statement *written = &model->tc->statements.at[statement];
  search s = {model, statement, role};
  find_reads(&s, written->values[0], &(guard){0});
  for (int axis = 0; axis < written->targets[0]->arg_count; axis++)
    find_reads(&s, written->targets[0]->args[axis], &(guard){0});
  return s.found;
}

/* ---- Dependences ---- */

/* Statement by statement, each in the order of its indices. */
static __isl_give isl_map *written_order(otc_polyhedral_model *model, int statement) {
  isl_map *order = isl_map_reset_tuple_id(isl_set_identity(otc_domain_of(model, statement)), isl_dim_out);
  order = isl_map_fix_si(isl_map_insert_dims(order, isl_dim_out, 0, 1), isl_dim_out, 0, statement);
  for (int k = model->tc->statements.at[statement].ranges.count; k < model->tc->indices.count; k++)
    order = isl_map_fix_si(isl_map_add_dims(order, isl_dim_out, 1), isl_dim_out, (unsigned)k + 1, 0);
  return order;
}

__isl_give isl_union_map *otc_flow_dependences(otc_polyhedral_model *model) {
  isl_union_map *reads = isl_union_map_empty_ctx(model->isl), *writes = isl_union_map_copy(reads),
                *order = isl_union_map_copy(reads);
  for (int s = 0; s < model->tc->statements.count; s++) {
    const otc_tc_statement *statement = &model->tc->statements.at[s];
    otc_accesses found = otc_reads_of(model, s, OTC_TC_TEMPORARY);
    for (int i = 0; i < found.count; i++) reads = isl_union_map_add_map(reads, found.at[i].relation);
    if (statement->update != OTC_TC_ASSIGN) reads = isl_union_map_add_map(reads, otc_write_of(model, s));
    if (model->tc->tensors.at[statement->targets[0]->id].role == OTC_TC_TEMPORARY)
      writes = isl_union_map_add_map(writes, otc_write_of(model, s));
    order = isl_union_map_add_map(order, written_order(model, s));
  }
  isl_union_access_info *info =
      isl_union_access_info_set_must_source(isl_union_access_info_from_sink(reads), writes);
  isl_union_flow *flow =
      isl_union_access_info_compute_flow(isl_union_access_info_set_schedule_map(info, order));
  isl_union_map *dependences = isl_union_flow_get_may_dependence(flow);
  isl_union_flow_free(flow);
  return isl_union_map_coalesce(dependences);
}

void otc_print_dependences(otc_polyhedral_model *model, otc_text *out) {
  isl_union_map *all = otc_flow_dependences(model);
  otc_text_printf(out, "# dependences:%s\n", isl_union_map_is_empty(all) == isl_bool_true ? " none" : "");
  for (int to = 0; to < model->tc->statements.count; to++)
    for (int from = 0; from <= to; from++) {
      isl_map *pairs = isl_map_from_domain_and_range(otc_domain_of(model, from), otc_domain_of(model, to));
      isl_map *found = isl_union_map_extract_map(all, isl_map_get_space(pairs));
      if (isl_map_is_empty(found) == isl_bool_false) {
        found = isl_map_gist(found, isl_map_copy(pairs));
        otc_text_printf(
            out, "#   %s\n",
            otc_printed(&model->arena, isl_printer_print_map(isl_printer_to_str(model->isl), found)));
      }
      isl_map_free(found);
      isl_map_free(pairs);
    }
  isl_union_map_free(all);
}

/* ---- Text ---- */

const char *otc_printed(otc_arena *arena, __isl_take isl_printer *printer) {
  char *owned = isl_printer_get_str(printer);
  const char *text = otc_arena_printf(arena, "%s", owned ? owned : "");
  free(owned);
  isl_printer_free(printer);
  return text;
}

const char *otc_c_text(otc_arena *arena, __isl_take isl_ast_expr *expr) {
  if (!expr) return "";
  isl_printer *printer =
      isl_printer_set_output_format(isl_printer_to_str(isl_ast_expr_get_ctx(expr)), ISL_FORMAT_C);
  printer = isl_ast_expr_op_type_set_print_name(printer, isl_ast_expr_op_min, "otc_min");
  printer = isl_ast_expr_op_type_set_print_name(printer, isl_ast_expr_op_max, "otc_max");
  printer = isl_ast_expr_op_type_set_print_name(printer, isl_ast_expr_op_fdiv_q, "otc_floor_div");
  printer = isl_printer_print_ast_expr(printer, expr);
  isl_ast_expr_free(expr);
  return otc_printed(arena, printer);
}
