#include "lower/schedule/nest.h"

#include <isl/ast.h>
#include <isl/ast_build.h>
#include <isl/id.h>
#include <isl/printer.h>
#include <stdlib.h>
#include <string.h>

typedef otc_tree reader;

static const char *last_value(const reader *r, __isl_take isl_ast_expr *condition) {
  const char *last = isl_ast_expr_op_get_type(condition) == isl_ast_expr_op_le
                         ? otc_c_text(r->arena, isl_ast_expr_op_get_arg(condition, 1))
                         : NULL;
  bool is_strict = isl_ast_expr_op_get_type(condition) == isl_ast_expr_op_lt;
  if (is_strict)
    last =
        otc_arena_printf(r->arena, "(%s) - 1", otc_c_text(r->arena, isl_ast_expr_op_get_arg(condition, 1)));
  isl_ast_expr_free(condition);
  return last;
}

static void read_instance(const reader *r, __isl_keep isl_ast_node *node, otc_nest *nest) {
  isl_ast_expr *call = isl_ast_node_user_get_expr(node);
  const char *name = otc_c_text(r->arena, isl_ast_expr_op_get_arg(call, 0));
  size_t letters = strcspn(name, "0123456789");
  nest->kind = OTC_NEST_INSTANCE;
  while (nest->role < OTC_ROLES - 1 && strncmp(name, otc_role_names[nest->role], letters) != 0) nest->role++;
  char *rest;
  nest->statement = (int)strtol(name + letters, &rest, 10);
  nest->region = &r->regions.all.at[*rest ? strtol(rest + 1, NULL, 10) : 0];
  for (int k = 0; k < OTC_COORDINATES; k++)
    nest->coordinates[k] = otc_c_text(r->arena, isl_ast_expr_op_get_arg(call, k + 1));
  isl_ast_expr_free(call);
}

static otc_nest *read_node(const reader *r, __isl_take isl_ast_node *node, bool simd, otc_nest *next);

static otc_nest *read_block(const reader *r, __isl_keep isl_ast_node *node, bool simd, otc_nest *next) {
  isl_ast_node_list *children = isl_ast_node_block_get_children(node);
  for (int i = isl_ast_node_list_size(children) - 1; i >= 0; i--)
    next = read_node(r, isl_ast_node_list_get_at(children, i), simd, next);
  isl_ast_node_list_free(children);
  return next;
}

/* Gives the node's statements, followed by `next`. */
static otc_nest *read_node(const reader *r, __isl_take isl_ast_node *node, bool simd, otc_nest *next) {
  otc_nest *nest = OTC_NEW(r->arena, otc_nest, 1);
  nest->next = next;
  switch (isl_ast_node_get_type(node)) {
  case isl_ast_node_block: nest = read_block(r, node, simd, next); break;
  case isl_ast_node_mark: nest = read_node(r, isl_ast_node_mark_get_node(node), true, next); break;
  case isl_ast_node_user: read_instance(r, node, nest); break;
  case isl_ast_node_for:
    nest->kind = OTC_NEST_LOOP;
    nest->simd = simd;
    nest->iterator = otc_c_text(r->arena, isl_ast_node_for_get_iterator(node));
    nest->start = otc_c_text(r->arena, isl_ast_node_for_get_init(node));
    nest->condition = otc_c_text(r->arena, isl_ast_node_for_get_cond(node));
    if (simd) nest->last = last_value(r, isl_ast_node_for_get_cond(node));
    nest->step = otc_c_text(r->arena, isl_ast_node_for_get_inc(node));
    nest->body = read_node(r, isl_ast_node_for_get_body(node), false, NULL);
    break;
  case isl_ast_node_if:
    nest->kind = OTC_NEST_IF;
    nest->condition = otc_c_text(r->arena, isl_ast_node_if_get_cond(node));
    nest->body = read_node(r, isl_ast_node_if_get_then_node(node), simd, NULL);
    if (isl_ast_node_if_has_else_node(node) == isl_bool_true)
      nest->otherwise = read_node(r, isl_ast_node_if_get_else_node(node), simd, NULL);
    break;
  default: nest = next; break;
  }
  isl_ast_node_free(node);
  return nest;
}

static void print_tree(otc_tree *tree, __isl_keep isl_schedule *schedule, otc_text *out) {
  otc_print_dependences(&tree->model, out);
  otc_text_printf(out, "# passes:");
  for (int i = 0; i < tree->tc->statements.count; i++)
    otc_text_printf(out, "%s S%d", i && tree->ordering.passes[i] != tree->ordering.passes[i - 1] ? ";" : "",
                    tree->ordering.statements[i]);
  isl_printer *printer =
      isl_printer_set_yaml_style(isl_printer_to_str(tree->model.isl), ISL_YAML_STYLE_BLOCK);
  otc_text_printf(out, "\n%s", otc_printed(tree->arena, isl_printer_print_schedule(printer, schedule)));
}

otc_status otc_build_nest(otc_tree *tree, const otc_nest **out, otc_text *tree_text) {
  isl_schedule *schedule = otc_schedule_of(tree);
  if (tree_text) print_tree(tree, schedule, tree_text);
  isl_ast_build *build = isl_ast_build_alloc(tree->model.isl);
  *out = read_node(tree, isl_ast_build_node_from_schedule(build, schedule), false, NULL);
  isl_ast_build_free(build);
  OTC_TRY(otc_model_status(&tree->model, "loops"));
  return *out ? OTC_OK : otc_fail("isl generates no loops for it");
}
