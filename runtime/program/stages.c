/* Prints the stages of a plan. Each distinct kernel appears once, and a model's names stay out of code. */
#include "runtime/session/executed_steps.h"

#include "kernels/emit/source.h"
#include "lower/mapping/access_analysis.h"
#include "lower/schedule/nest.h"
#include "lower/tiles/tiling.h"
#include "runtime/tuning/options_json.h"
#include "tc/text.h"
#include <inttypes.h>
#include <string.h>

typedef otc_status printer(const otc_plan_step *step, otc_text *out);

static otc_status print_stored(const char *text, otc_text *out) {
  otc_text_printf(out, "%s", text);
  return OTC_OK;
}

static otc_status print_comprehension(const otc_plan_step *s, otc_text *out) {
  if (otc_origin_of(s)->stored) return print_stored(otc_origin_of(s)->stored->kernel.tc, out);
  if (otc_origin_of(s)->lowered->mapping.family == OTC_SUPPRESS_LINES)
    otc_text_printf(out, "# The kernel then puts the chosen boxes in Y0, which no comprehension can say.\n");
  const otc_tiled_group *tiled = otc_origin_of(s)->step->tiled;
  if (tiled && tiled->scattered)
    otc_text_printf(out, "# Y0 already holds the data, and is updated in place\n");
  otc_tc_print(&otc_origin_of(s)->lowered->tc, out);
  return OTC_OK;
}

static otc_status print_schedule(const otc_plan_step *s, otc_text *out) {
  if (otc_origin_of(s)->stored) return print_stored(otc_origin_of(s)->stored->kernel.schedule, out);
  const otc_mapping *m = &otc_origin_of(s)->lowered->mapping;
  otc_text_printf(out, "# blocks: %" PRId64 "; threads in each: %d", s->launch.blocks, s->launch.threads);
  if (!m->stages)
    otc_text_printf(out, "; elements in a vector: %" PRId64,
                    otc_is_for_gpu(m) ? otc_vector_width(m) : m->lanes);
  otc_text_printf(out, "\n");
  const otc_tc *tc = &otc_origin_of(s)->lowered->tc;
  for (int size = 0, listed = 0; size < tc->sizes.count; size++)
    if (otc_is_size_argument(tc, size)) {
      listed++;
      otc_text_printf(out, "%s%s%s", listed == 1 ? "# sizes that are arguments: " : ", ",
                      tc->sizes.at[size].name, listed == otc_origin_of(s)->lowered->sizes.count ? "\n" : "");
    }
  if (m->tiling) return otc_print_tiling(tc, m, out);
  if (m->stages) {
    otc_text_printf(out, "# each line runs over j, and i and k are shared among the %s\n",
                    m->axes[OTC_P].per_block > 1 && otc_is_for_gpu(m) ? "threads" : "blocks");
    return OTC_OK;
  }
  for (int axis = 0; axis < OTC_AXES; axis++) {
    if (!m->axes[axis].count) continue;
    otc_text_printf(out, "# %c runs over", "prx"[axis]);
    for (int k = 0; k < m->axes[axis].count; k++)
      otc_text_printf(out, "%s %s", k ? "," : "",
                      otc_origin_of(s)->lowered->tc.indices.at[m->axes[axis].indices[k]]);
    otc_text_printf(out, "\n");
  }
  otc_arena scratch = {0};
  const otc_nest *nest;
  otc_tree tree;
  otc_status status = otc_build_loop_tree(&otc_origin_of(s)->lowered->tc, m, &scratch, &tree);
  if (!status) status = otc_build_nest(&tree, &nest, out);
  otc_tree_release(&tree);
  otc_arena_release(&scratch);
  return status;
}

static otc_status print_source(const otc_plan_step *s, otc_text *out) {
  if (otc_origin_of(s)->stored) return print_stored(otc_origin_of(s)->stored->kernel.source, out);
  return otc_print_code(otc_origin_of(s)->lowered, out);
}

static otc_status print_options(const otc_plan_step *s, otc_text *out) {
  if (otc_origin_of(s)->stored) return print_stored(otc_origin_of(s)->stored->options, out);
  otc_kernel_options options = {.blocks = s->launch.blocks, .threads[OTC_X] = s->launch.threads};
  if (otc_origin_of(s)->step->tiled) {
    options = (otc_kernel_options){0};
  } else if (!otc_origin_of(s)->lowered->source) {
    options = otc_options_of(&otc_origin_of(s)->lowered->mapping);
    options.outer_fusion =
        otc_chosen(otc_origin_of(s)->step->group.members.at[0].store->strategy, OTC_FUSE_MAX);
  }
  otc_print_options(&options, out);
  return OTC_OK;
}

static bool share_kernel(const otc_plan_step *a, const otc_plan_step *b) {
  return otc_is_kernel(a) && otc_is_kernel(b) && otc_digest_equal(a->code->kernel, b->code->kernel);
}

static otc_status print_kernels(const otc_executed_steps *executed, const char *comment, printer *print,
                                otc_text *out) {
  const otc_plan_step *const *steps = executed->steps.at;
  for (int i = 0; i < executed->steps.count; i++) {
    int first = 0;
    while (first < i && !share_kernel(steps[first], steps[i])) first++;
    if (!otc_is_kernel(steps[i]) || first != i) continue;
    otc_text_printf(out, "%s%s %s, in step %d", out->size ? "\n" : "", comment, steps[i]->info.detail, i);
    for (int later = i + 1; later < executed->steps.count; later++)
      if (share_kernel(steps[later], steps[i])) otc_text_printf(out, ", %d", later);
    otc_text_printf(out, "\n");
    otc_restore_symbols(steps[i]->plan);
    OTC_TRY(print(steps[i], out), "kernel %s", steps[i]->info.detail);
  }
  return OTC_OK;
}

static void print_name(const char *before, const char *name, const char *after, otc_text *out) {
  otc_text_printf(out, "%s", before);
  otc_text_show(out, name, strlen(name));
  otc_text_printf(out, "%s", after);
}

static void print_heading(const otc_program *program, int number, otc_text *out) {
  const otc_model *model = program->model;
  otc_site site = program->segment.site;
  otc_text_printf(out, "%s# segment %d", number ? "\n" : "", number);
  if (site.is_iteration) print_name(", an iteration of node '", model->nodes.at[site.node].name, "'", out);
  for (const otc_node *node = model->nodes.at; node < OTC_END(model->nodes); node++)
    for (const otc_attr *attr = node->attrs; attr < node->attrs + node->attr_count; attr++) {
      if (attr->kind != OTC_ATTR_GRAPH || attr->graph->number != site.body) continue;
      print_name(", in the ", attr->name, "", out);
      print_name(" of node '", node->name, "'", out);
    }
  otc_text_printf(out, "\n");
}

static void print_programs(const otc_executed_steps *executed, const char *stage, otc_text *out) {
  bool as_steps = strcmp(stage, "fusion") == 0;
  for (int i = 0, number = 0; i < executed->plans.count; i++) {
    const otc_plan *plan = executed->plans.at[i];
    const otc_program *program = plan->program;
    if (!plan->outputs.count && strcmp(stage, "guards") != 0) continue;
    otc_restore_symbols(plan);
    if (executed->plans.count > 1) print_heading(program, number++, out);
    if (strcmp(stage, "guards") == 0)
      otc_print_guards(program, out);
    else if (program->stored)
      otc_text_printf(out, "%s",
                      !*program->stored->graph
                          ? "# The bundle has too many programs to keep this text for each.\n"
                      : as_steps ? program->stored->fusion
                                 : program->stored->graph);
    else if (as_steps && !program->interprets)
      otc_fusion_print(&program->compilation->fusion, otc_first_step_of(executed, plan), out);
    else if (strcmp(stage, "passes") == 0)
      otc_graph_print_versions(&program->compilation->graph, out);
    else
      otc_graph_print(&program->compilation->graph, out);
  }
}

otc_status otc_print_step(const otc_plan_step *step, const char *stage, otc_text *out) {
  printer *print = strcmp(stage, "tc") == 0         ? print_comprehension
                   : strcmp(stage, "schedule") == 0 ? print_schedule
                   : strcmp(stage, "source") == 0   ? print_source
                   : strcmp(stage, "options") == 0  ? print_options
                                                    : NULL;
  if (!print) return otc_fail("a step's stage must be tc, schedule, source or options, not '%s'", stage);
  if (otc_is_kernel(step)) otc_restore_symbols(step->plan);
  if (otc_is_kernel(step)) OTC_TRY(print(step, out), "kernel %s", step->info.detail);
  return OTC_OK;
}

static bool has_tiles(const otc_executed_steps *executed) {
  for (int i = 0; i < executed->steps.count; i++)
    if (otc_is_kernel(executed->steps.at[i]) &&
        otc_needs_tile_prelude(&otc_origin_of(executed->steps.at[i])->lowered->mapping))
      return true;
  return false;
}

otc_status otc_print_stage(const otc_executed_steps *executed, const otc_engine *engine, const char *stage,
                           otc_text *out) {
  if (engine->interprets && strcmp(stage, "graph") != 0)
    return otc_fail("the ref device interprets the graph, so it has no stage '%s'", stage);
  if (strcmp(stage, "graph") == 0 || strcmp(stage, "guards") == 0 || strcmp(stage, "passes") == 0 ||
      strcmp(stage, "fusion") == 0) {
    print_programs(executed, stage, out);
    return OTC_OK;
  }
  if (strcmp(stage, "tc") == 0) return print_kernels(executed, "#", print_comprehension, out);
  if (strcmp(stage, "schedule") == 0) return print_kernels(executed, "#", print_schedule, out);
  if (strcmp(stage, "source") != 0)
    return otc_fail("the stage must be graph, guards, passes, fusion, tc, schedule or source, not '%s'",
                    stage);
  const otc_stored_program *stored = executed->plans.count ? executed->plans.at[0]->program->stored : NULL;
  if (stored)
    otc_text_printf(out, "%s", stored->prelude);
  else
    otc_print_prelude(engine->target.gpu, has_tiles(executed), out);
  return print_kernels(executed, "//", print_source, out);
}
