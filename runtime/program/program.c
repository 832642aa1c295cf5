/* Makes, frees and prints programs. */
#include "runtime/program/program.h"

#include "runtime/program/compile.h"
#include "runtime/program/plan.h"
#include <stdlib.h>
#include <string.h>

otc_program *otc_empty_program(otc_engine *engine, const otc_model *model, otc_site site) {
  otc_program *program = otc_or_abort(calloc(1, sizeof *program));
  program->segment.site = site;
  program->model = model;
  program->engine = engine;
  program->holders = 1;
  return program;
}

void otc_complete_program(otc_program *program) {
  otc_arena scratch = {0};
  otc_table first = {0};
  for (int i = 0; i < program->steps.count; i++) {
    otc_program_step *step = &program->steps.at[i];
    program->has_counters |= step->counts;
    program->has_live_sizes |= step->reads_sizes;
    if (!step->call) continue;
    otc_digest key = otc_call_digest(step->call);
    const otc_program_step *known = otc_table_get(&first, key);
    step->first_alike = known ? known->first_alike : i;
    if (!known) otc_table_put(&first, &scratch, key, step);
  }
  otc_arena_release(&scratch);
}

void otc_program_release(otc_program *program) {
  if (--program->holders) return;
  otc_release_resources(program);
  if (program->compilation) otc_release_compilation(program->compilation);
  otc_arena_release(otc_arena_of(program));
  free(program);
}

size_t otc_program_footprint(const otc_program *program) {
  const otc_compilation *c = program->compilation;
  size_t bytes = program->segment.sizes.arena.bytes + (c ? c->graph.arena.bytes + c->fusion.arena.bytes : 0);
  for (int i = 0; c && i < c->kernels.count; i++) bytes += c->kernels.at[i]->tc.arena.bytes;
  return bytes;
}

static void print_cause(const otc_model *model, int cause, otc_text *out) {
  const otc_node *node = cause ? &model->nodes.at[cause - 1] : NULL;
  otc_text_printf(out, "  # %s", node ? "node '" : "its bucket\n");
  if (!node) return;
  otc_text_show(out, node->name, strlen(node->name));
  otc_text_printf(out, "' (%s)\n", node->op_type);
}

/* That a size does not exceed what any tensor can have says nothing. */
static bool is_telling(const otc_size_guard *guard) {
  return guard->low != INT64_MIN || guard->high <= UINT32_MAX;
}

void otc_print_guards(const otc_program *program, otc_text *out) {
  const otc_segment *segment = &program->segment;
  for (const otc_program_output *output = program->outputs.at; output < OTC_END(program->outputs); output++) {
    otc_text_show(out, output->name, strlen(output->name));
    otc_text_printf(out, ": %s", otc_dtypes[output->dtype].name);
    otc_shape_print(&output->shape, out);
    otc_text_printf(out, "\n");
  }
  if (segment->pinned_by) {
    otc_text_printf(out, "every size is pinned");
    print_cause(program->model, segment->pinned_by, out);
  }
  for (const otc_size_guard *guard = segment->sizes.guards.at; guard < OTC_END(segment->sizes.guards);
       guard++) {
    if (!is_telling(guard)) continue;
    otc_text_printf(out, "guard ");
    otc_guard_print(guard, out);
    print_cause(program->model, guard->cause, out);
  }
}
