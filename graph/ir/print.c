/* The graph as text: a live value per line. */
#include "graph/ir/primitives.h"

#include <inttypes.h>
#include <string.h>

static const char *const primitive_names[] = {[OTC_INPUT] = "input",
                                              [OTC_CONST] = "constant",
                                              [OTC_IOTA] = "iota",
                                              [OTC_MAP] = "map",
                                              [OTC_CAST] = "cast",
                                              [OTC_RESHAPE] = "reshape",
                                              [OTC_VIEW] = "view",
                                              [OTC_PAD] = "pad",
                                              [OTC_CONCAT] = "concat",
                                              [OTC_GATHER] = "gather",
                                              [OTC_REDUCE] = "reduce",
                                              [OTC_MATMUL] = "matmul",
                                              [OTC_CONV] = "conv",
                                              [OTC_ATTENTION] = "attention",
                                              [OTC_UPDATE] = "update",
                                              [OTC_SOFTMAX_MATMUL] = "softmax_matmul",
                                              [OTC_PACKED_MATMUL] = "packed_matmul",
                                              [OTC_SCAN] = "scan",
                                              [OTC_SCATTER] = "scatter",
                                              [OTC_SORT] = "sort",
                                              [OTC_PERMUTE] = "permute",
                                              [OTC_SUPPRESS] = "suppress"};

static const char *value_name(otc_expr value) {
  return value->kind == OTC_MAP ? otc_fns[value->fn].name : primitive_names[value->kind];
}

static void print_list(otc_text *out, const char *name, const otc_size *sizes, int count) {
  otc_shape list = {count};
  memcpy(list.dims, sizes, (size_t)count * sizeof *sizes);
  otc_text_printf(out, " %s=", name);
  otc_shape_print(&list, out);
}

static void print_name(otc_text *out, const char *before, const char *name, const char *after) {
  otc_text_printf(out, "%s", before);
  otc_text_show(out, name, strlen(name));
  otc_text_printf(out, "%s", after);
}

static void print_parameters(const otc_graph *graph, otc_expr value, otc_text *out) {
  int rank = value->shape.rank;
  otc_scalar number;
  switch (value->kind) {
  case OTC_INPUT: print_name(out, " '", graph->inputs.at[value->input].name, "'"); break;
  case OTC_ATTENTION:
    otc_text_printf(out, " scale=%.9g%s", value->scale, value->causal ? " causal" : "");
    break;
  case OTC_CONST:
    if (value->depends_on_sizes && otc_count(value) <= OTC_MAX_RANK)
      print_list(out, "sizes", value->data, (int)otc_count(value));
    if (!otc_is_splat(value, &number)) break;
    otc_text_printf(out, " %.9g", otc_cast_scalar(number, value->dtype, OTC_F64).f);
    break;
  case OTC_VIEW:
    print_list(out, "axes", value->view->axis, rank);
    print_list(out, "steps", value->view->step, rank);
    print_list(out, "start", value->view->start, value->operands[0]->shape.rank);
    break;
  case OTC_PAD: print_list(out, "before", value->before, rank); break;
  case OTC_UPDATE:
  case OTC_CONCAT: otc_text_printf(out, " axis=%d", value->axis); break;
  case OTC_SCAN:
  case OTC_SCATTER:
  case OTC_REDUCE:
    if (value->fn < OTC_FN_COUNT) otc_text_printf(out, " by %s", otc_fns[value->fn].name);
    otc_text_printf(out, "%s", value->is_reversed ? " reversed" : value->is_grouped ? " grouped" : "");
    break;
  case OTC_CONV:
    otc_text_printf(out, " groups=%" PRId64, value->conv->groups);
    print_list(out, "strides", value->conv->strides, rank - 2);
    print_list(out, "dilations", value->conv->dilations, rank - 2);
    print_list(out, "before", value->conv->pad_before, rank - 2);
    print_list(out, "after", value->conv->pad_after, rank - 2);
    break;
  default: break;
  }
}

void otc_graph_print(const otc_graph *graph, otc_text *out) {
  otc_arena scratch = {0};
  const otc_uses *uses = otc_graph_uses(graph, &scratch);
  for (int id = 0; id < graph->values.count; id++) {
    otc_expr value = graph->values.at[id];
    if (!uses[id].live) continue;
    otc_text_printf(out, "%%%d: %s", id, otc_dtypes[value->dtype].name);
    otc_shape_print(&value->shape, out);
    otc_text_printf(out, " = %s", value_name(value));
    for (int i = 0; i < value->operand_count; i++)
      otc_text_printf(out, "%s %%%d", i ? "," : "", value->operands[i]->id);
    print_parameters(graph, value, out);
    for (const otc_origin *origin = value->origin; origin && !value->constant; origin = origin->next)
      print_name(out, origin == value->origin ? "  # " : ", ", graph->model->nodes.at[origin->node].name, "");
    otc_text_printf(out, "\n");
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    print_name(out, "output '", graph->output_names.at[i], "'");
    otc_text_printf(out, " = %%%d\n", graph->outputs.at[i]->id);
  }
  otc_arena_release(&scratch);
}

void otc_graph_print_versions(const otc_graph *graph, otc_text *out) {
  size_t bytes = (size_t)graph->outputs.count * sizeof(otc_expr);
  for (const otc_graph_version *v = graph->versions.at; v < OTC_END(graph->versions); v++) {
    bool is_first = v == graph->versions.at,
         is_unchanged = !is_first && memcmp(v->outputs, v[-1].outputs, bytes) == 0;
    otc_text_printf(out, "%s# after %s%s\n", is_first ? "" : "\n", v->pass,
                    is_unchanged ? ": unchanged" : "");
    otc_graph earlier = *graph;
    earlier.outputs.at = v->outputs;
    if (!is_unchanged) otc_graph_print(&earlier, out);
  }
}
