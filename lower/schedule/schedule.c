#include "lower/schedule/schedule.h"

#include "lower/schedule/instances.h"
#include <inttypes.h>
#include <isl/aff.h>
#include <isl/id.h>
#include <isl/schedule_node.h>
#include <isl/set.h>
#include <isl/union_map.h>
#include <isl/union_set.h>
#include <isl/val.h>
#include <stdlib.h>
#include <string.h>

static otc_tree_statement described(const otc_tree *tree, const otc_handle *s) {
  return (otc_tree_statement){tree->tc, tree->m, &tree->regions, s->role, s->statement, s->region};
}

typedef struct {
  const otc_tree *tree;
  const otc_handle *loop;
  isl_union_pw_aff *value;
} projection;

/* A loop counts from where its statement's region begins. */
static isl_stat project(__isl_take isl_set *instances, void *context) {
  projection *p = context;
  isl_ctx *isl = p->tree->model.isl;
  const otc_handle *loop = p->loop;
  const otc_region *region =
      &p->tree->regions.all.at[strtol(strchr(isl_set_get_tuple_name(instances), '_') + 1, NULL, 10)];
  isl_aff *aff = isl_aff_var_on_domain(isl_local_space_from_space(isl_set_get_space(instances)), isl_dim_set,
                                       loop->axis);
  aff = isl_aff_add_constant_val(aff, isl_val_int_from_si(isl, -region->begin[loop->axis]));
  if (loop->step > 1) aff = isl_aff_floor(isl_aff_scale_down_val(aff, isl_val_int_from_si(isl, loop->step)));
  if (loop->count) aff = isl_aff_mod_val(aff, isl_val_int_from_si(isl, loop->count));
  p->value = isl_union_pw_aff_add_pw_aff(p->value, isl_pw_aff_from_aff(aff));
  isl_set_free(instances);
  return isl_stat_ok;
}

static __isl_give isl_schedule_node *top_of(__isl_take isl_schedule *schedule) {
  isl_schedule_node *root = isl_schedule_get_root(schedule);
  isl_schedule_free(schedule);
  return isl_schedule_node_child(root, 0);
}

static __isl_give isl_schedule *whole(__isl_take isl_schedule_node *node) {
  isl_schedule *schedule = isl_schedule_node_get_schedule(node);
  isl_schedule_node_free(node);
  return schedule;
}

static __isl_give isl_schedule *within_loop(const otc_tree *tree, const otc_handle *loop,
                                            __isl_take isl_schedule *body) {
  isl_union_set *instances = isl_schedule_get_domain(body);
  projection p = {tree, loop, isl_union_pw_aff_empty(isl_union_set_get_space(instances))};
  isl_union_set_foreach_set(instances, project, &p);
  isl_union_set_free(instances);
  isl_schedule_node *band =
      top_of(isl_schedule_insert_partial_schedule(body, isl_multi_union_pw_aff_from_union_pw_aff(p.value)));
  /* Left to itself, isl would copy a row's statements for each stretch of rows that has other regions. */
  if (loop->unrolled || loop->axis == OTC_P)
    band = isl_schedule_node_band_member_set_ast_loop_type(
        band, 0, loop->unrolled ? isl_ast_loop_unroll : isl_ast_loop_atomic);
  return whole(loop->simd ? isl_schedule_node_insert_mark(band, isl_id_alloc(tree->model.isl, "simd", NULL))
                          : band);
}

static __isl_give isl_union_set *take_set(const otc_tree *tree, otc_text *text) {
  otc_text_printf(text, "}");
  isl_union_set *set = isl_union_set_read_from_str(tree->model.isl, text->data);
  otc_text_release(text);
  return set;
}

static otc_text start_union(const otc_tree *tree) {
  otc_text text = {0};
  otc_text_printf(&text, "%s{", otc_tree_parameters(tree->m));
  return text;
}

static __isl_give isl_schedule *schedule_of(const otc_tree *tree, const otc_handle *node) {
  if (!node->first) {
    otc_tree_statement s = described(tree, node);
    otc_text text = start_union(tree);
    otc_print_instances(&s, &text);
    return isl_schedule_from_domain(take_set(tree, &text));
  }
  isl_schedule *body = schedule_of(tree, node->first);
  for (const otc_handle *child = node->first->next; child; child = child->next)
    body = isl_schedule_sequence(body, schedule_of(tree, child));
  return node->is_loop ? within_loop(tree, node, body) : body;
}

static __isl_give isl_set *context_of(const otc_tree *tree) {
  const otc_mapping *m = tree->m;
  otc_text text = {0};
  otc_text_printf(&text, "%s{ [] : 0 <= ty < %d and 0 <= tx < %d", otc_tree_parameters(m),
                  m->axes[OTC_P].threads * m->axes[OTC_R].threads, m->axes[OTC_X].threads);
  for (otc_axis_name axis = 0; axis < OTC_AXES; axis++) {
    const otc_axis *a = &m->axes[axis];
    char name = "prx"[axis];
    if (a->dynamic && a->per_block)
      otc_text_printf(&text, " and 0 <= %" PRId64 "b%c < n%c", a->per_block, name, name);
    else
      otc_text_printf(&text, " and 0 <= b%c < %" PRId64, name, otc_blocks_along(m, axis));
    if (a->dynamic && otc_axis_is_reduced(m, axis))
      otc_text_printf(&text, " and 0 < n%c <= %" PRId64, name, a->iterations);
  }
  otc_text_printf(&text, " }");
  isl_set *context = isl_set_read_from_str(tree->model.isl, text.data);
  otc_text_release(&text);
  return context;
}

__isl_give isl_schedule *otc_schedule_of(otc_tree *tree) {
  otc_text placement = start_union(tree);
  otc_handles statements = otc_statements_in(tree, &tree->root);
  for (int i = 0; i < statements.count; i++) {
    otc_tree_statement s = described(tree, statements.at[i]);
    otc_print_placement(&s, &placement);
  }
  isl_schedule_node *top = top_of(schedule_of(tree, &tree->root));
  top = isl_schedule_node_insert_filter(top, take_set(tree, &placement));
  return whole(isl_schedule_node_insert_context(top, context_of(tree)));
}

/* ---- Dependences. The terms of a reduction may come in any order. ---- */

static bool reads_tensor(const otc_tc_expr *expr, int tensor, bool *seen) {
  if (seen[expr->serial]) return false;
  seen[expr->serial] = true;
  for (int i = 0; i < expr->arg_count; i++)
    if (reads_tensor(expr->args[i], tensor, seen)) return true;
  return expr->kind == OTC_TC_READ && expr->id == tensor;
}

static bool needs(otc_tree *tree, const otc_handle *user, const otc_handle *producer) {
  if (producer->role == OTC_STAGE) return user->role == OTC_BODY;
  if (user->statement == producer->statement)
    return user->role != producer->role && (producer->role == OTC_INIT || user->role == OTC_COMBINE);
  const otc_tc_statement *statements = tree->tc->statements.at;
  return user->role == OTC_BODY &&
         reads_tensor(statements[user->statement].values[0], statements[producer->statement].targets[0]->id,
                      OTC_NEW(tree->arena, bool, tree->tc->expr_count));
}

/* An element goes to the same point, and a reduction's result to all points of its row. */
static __isl_give isl_union_map *dependence(otc_tree *tree, const otc_handle *producer,
                                            const otc_handle *user) {
  otc_tree_statement from = described(tree, producer), to = described(tree, user);
  bool is_element =
      producer->role == OTC_BODY && tree->tc->statements.at[from.statement].update == OTC_TC_ASSIGN;
  otc_text text = start_union(tree);
  otc_text_printf(&text, "%s%d_%d[a0, a1, a2, a3, a4] -> %s%d_%d[b0, b1, b2, b3, b4] : true",
                  otc_role_names[from.role], from.statement, from.region, otc_role_names[to.role],
                  to.statement, to.region);
  for (otc_axis_name axis = 0; producer->role != OTC_STAGE && axis < OTC_AXES; axis++)
    if (otc_runs_along(&from, axis) && otc_runs_along(&to, axis) &&
        (is_element || !otc_axis_is_reduced(tree->m, axis)))
      otc_text_printf(&text, " and a%d = b%d", axis, axis);
  otc_text_printf(&text, "}");
  isl_union_map *map = isl_union_map_read_from_str(tree->model.isl, text.data);
  otc_text_release(&text);
  return map;
}

static __isl_give isl_union_map *not_before(otc_tree *tree, const otc_handle *loop) {
  isl_schedule *schedule = schedule_of(tree, loop);
  isl_union_map *time =
      isl_union_map_intersect_domain(isl_schedule_get_map(schedule), isl_schedule_get_domain(schedule));
  isl_schedule_free(schedule);
  isl_union_map *copy = isl_union_map_copy(time);
  return isl_union_map_lex_ge_union_map(time, copy);
}

static otc_status broken(const otc_tree *tree, const otc_handle *producer, const otc_handle *user) {
  const otc_tc *tc = tree->tc;
  return otc_fail("it breaks the dependence of %s%d on %s%d, through %s", otc_role_names[user->role],
                  user->statement, otc_role_names[producer->role], producer->statement,
                  producer->role == OTC_STAGE
                      ? "the staged tile"
                      : tc->tensors.at[tc->statements.at[producer->statement].targets[0]->id].name);
}

otc_status otc_check_dependences(otc_tree *tree, otc_handle *loop) {
  otc_handles statements = otc_statements_in(tree, loop);
  isl_union_map *backward = NULL;
  otc_status status = OTC_OK;
  for (int to = 0; !status && to < statements.count; to++)
    for (int from = 0; !status && from < to; from++) {
      if (!needs(tree, statements.at[to], statements.at[from])) continue;
      if (!backward) backward = not_before(tree, loop);
      isl_union_map *flow = dependence(tree, statements.at[from], statements.at[to]);
      if (isl_union_map_is_disjoint(flow, backward) != isl_bool_true)
        status = broken(tree, statements.at[from], statements.at[to]);
      isl_union_map_free(flow);
    }
  isl_union_map_free(backward);
  return status;
}
