/* The rewrites that prepare a graph for a target, in their order. */
#include "fusion/stages.h"

static otc_status narrow_contractions(otc_graph *graph, const otc_target *target) {
  return target->half ? otc_narrow_contractions(graph, target->half) : OTC_OK;
}

static otc_status split_long_reductions(otc_graph *graph, const otc_target *target) {
  return otc_split_long_reductions(graph, &target->split);
}

static otc_status divide_lines(otc_graph *graph, const otc_target *target) {
  return target->gpu ? otc_divide_lines(graph) : OTC_OK;
}

/* Each has one of the two functions. */
static const struct pass {
  const char *name;
  otc_status (*run)(otc_graph *graph);
  otc_status (*run_for)(otc_graph *graph, const otc_target *target);
} passes[] = {
    {"import"},
    {"update in place", otc_update_in_place},
    {"fold into convs", otc_fold_into_convs},
    {"keep channels last", otc_keep_channels_last},
    {"pass scales as arguments", otc_pass_scales_as_arguments},
    {"merge shared matmuls", otc_merge_shared_matmuls},
    {"narrow contractions", .run_for = narrow_contractions},
    {"match attention", .run_for = otc_match_attention},
    {"stream attention", .run_for = otc_stream_attention},
    {"hoist scales", otc_hoist_scales},
    {"use reciprocals", otc_use_reciprocals},
    {"widen exact powers", otc_widen_exact_powers},
    {"divide long lines", .run_for = divide_lines},
    {"split long reductions", .run_for = split_long_reductions},
};

/* A pass only adds values, so the outputs that it leaves stand for its whole result. */
static void note_result(otc_graph *graph, const char *name) {
  otc_expr *outputs =
      otc_arena_copy(&graph->arena, graph->outputs.at, (size_t)graph->outputs.count * sizeof(otc_expr));
  OTC_PUSH(&graph->arena, graph->versions, {name, outputs});
}

otc_status otc_run_passes(otc_graph *graph, const otc_target *target) {
  int verified = 0;
  for (const struct pass *pass = passes; pass < passes + OTC_COUNT(passes); pass++) {
    if (pass->run || pass->run_for) OTC_TRY(pass->run ? pass->run(graph) : pass->run_for(graph, target));
    OTC_TRY(otc_graph_verify(graph, verified), "a fault of onnx-tc: after the pass '%s'", pass->name);
    verified = graph->values.count;
    note_result(graph, pass->name);
  }
  return OTC_OK;
}
