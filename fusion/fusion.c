/* Runs the stages of fusion, and reports on the steps. */
#include "fusion/stages.h"

#include "graph/ir/layouts.h"
#include "graph/passes/exactness.h"
#include "graph/passes/rewrite.h"
#include <stdlib.h>
#include <string.h>

/* What grows has that axis outermost, so that its past is the start of its memory whatever its length. */
static void store_updates(otc_fusion *fusion) {
  const otc_graph *graph = fusion->graph;
  for (const otc_carry *carry = graph->carries.at; carry < OTC_END(graph->carries); carry++) {
    if (!otc_is_updated(graph, carry)) continue;
    otc_expr update = graph->outputs.at[carry->output];
    otc_store *present = otc_store_of(fusion, update), *past = otc_store_of(fusion, update->operands[0]);
    otc_growing_strides(&update->shape, otc_growing_axis(update), present->strides);
    memcpy(past->strides, present->strides, sizeof past->strides);
    present->has_layout = true;
  }
}

/* A GPU gains from another order of the axes, but has no use for long rows. */
static void store_materialised_values(otc_fusion *fusion) {
  for (int id = 0; id < fusion->graph->values.count; id++) {
    otc_expr value = fusion->graph->values.at[id];
    if (!fusion->uses[id].live || !otc_is_materialised(value)) continue;
    bool transposes = value->operands[0]->kind == OTC_VIEW && !otc_is_expansion(value->operands[0]);
    if (fusion->target->gpu && !transposes) continue;
    otc_size strides[OTC_MAX_RANK];
    otc_row_major_strides(&value->shape, strides);
    otc_store_as(fusion, value, strides);
  }
}

static void start_over(otc_fusion *fusion) {
  otc_arena_release(&fusion->arena);
  *fusion = (otc_fusion){.graph = fusion->graph, .target = fusion->target};
  fusion->uses = otc_graph_uses(fusion->graph, &fusion->arena);
  fusion->exact = otc_find_exact_values(fusion->graph, fusion->uses, &fusion->arena);
  fusion->stored = OTC_NEW(&fusion->arena, otc_store *, fusion->graph->values.count);
  fusion->inlined = OTC_NEW(&fusion->arena, bool, fusion->graph->values.count);
  store_updates(fusion);
  store_materialised_values(fusion);
}

/* A reshape moves nothing, so it needs no step even without fusion. */
static void store_node_outputs(otc_fusion *fusion) {
  const otc_graph *graph = fusion->graph;
  for (int i = 0; i < graph->model->tensors.count; i++) {
    otc_expr value = graph->tensors[i];
    while (value && value->kind == OTC_RESHAPE) value = value->operands[0];
    if (value && !value->constant && fusion->uses[value->id].live) otc_store_of(fusion, value);
  }
}

otc_status otc_fuse(otc_fusion *fusion, otc_graph *graph, const otc_target *target) {
  *fusion = (otc_fusion){.graph = graph, .target = target};
  OTC_TRY(otc_run_passes(graph, target));
  for (;;) {
    otc_fallback *refused;
    start_over(fusion);
    OTC_TRY(otc_match_contractions(fusion, &refused));
    if (!refused) break;
    OTC_TRY(otc_simplify_contractions(graph, refused));
  }
  if (graph->keep_nodes_apart) store_node_outputs(fusion);
  OTC_TRY(otc_store_operands(fusion));
  fusion->rounded = otc_find_rounded_values(fusion);
  otc_choose_stores(fusion);
  for (int i = 0; i < fusion->steps.count; i++)
    if (fusion->steps.at[i]->tiled) otc_complete_tiled_step(fusion, fusion->steps.at[i]);
  otc_form_groups(fusion);
  return OTC_OK;
}

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int *otc_step_nodes(const otc_fusion *fusion, const otc_step *step, otc_arena *arena, int *count) {
  OTC_LIST(int) nodes = {0};
  otc_expr result = step->writes.at[0]->value;
  for (int i = 0; i < step->values.count && !fusion->graph->keep_nodes_apart; i++) {
    if (step->values.at[i]->constant && !result->constant) continue;
    for (const otc_origin *origin = step->values.at[i]->origin; origin; origin = origin->next)
      OTC_PUSH(arena, nodes, origin->node);
  }
  if (!nodes.count && result->origin) OTC_PUSH(arena, nodes, result->origin->node);
  if (nodes.count) qsort(nodes.at, (size_t)nodes.count, sizeof(int), ascending);
  *count = 0;
  for (int i = 0; i < nodes.count; i++)
    if (!i || nodes.at[i] != nodes.at[*count - 1]) nodes.at[(*count)++] = nodes.at[i];
  return nodes.at;
}

otc_size otc_step_bytes(const otc_step *step) {
  otc_size bytes = 0;
  for (int i = 0; i < step->reads.count; i++)
    bytes = otc_size_add(bytes, otc_bytes(step->reads.at[i]->value));
  for (int i = 0; i < step->writes.count; i++)
    bytes = otc_size_add(bytes, otc_bytes(otc_written_part(step->writes.at[i]->value)));
  return bytes;
}

static void print_stores(const char *verb, const otc_stores *stores, otc_text *out) {
  for (int i = 0; i < stores->count; i++) {
    const otc_store *store = stores->at[i];
    const otc_shape *shape = &store->value->shape;
    otc_shape strides = {shape->rank};
    otc_row_major_strides(shape, strides.dims);
    bool is_dense = otc_strides_equal(shape, store->strides, strides.dims);
    memcpy(strides.dims, store->strides, sizeof strides.dims);
    otc_text_printf(out, "  %s %%%d: %s", verb, store->value->id, otc_dtypes[store->value->dtype].name);
    otc_shape_print(shape, out);
    if (!is_dense) {
      otc_text_printf(out, " strides ");
      otc_shape_print(&strides, out);
    }
    otc_text_printf(out, "%s\n",
                    store->in_panels                                            ? " (weight, in panels)"
                    : store->kind == OTC_STORE_WEIGHT                           ? " (weight)"
                    : store->value->kind == OTC_UPDATE || store->overwritten_by ? " (in place)"
                                                                                : "");
  }
}

static void print_step(const otc_fusion *fusion, const otc_step *step, int number, otc_arena *scratch,
                       otc_text *out) {
  otc_text_printf(out, "step %d: %s", number,
                  step->call    ? otc_call_label(step->call).text
                  : step->tiled ? step->tiled->along_lines ? "kernel along lines" : "tiled kernel"
                                : "kernel over");
  const otc_space *space = &step->group.space;
  for (int dim = 0; dim < space->count; dim++) {
    otc_text_printf(out, "%s ", dim ? " x" : "");
    otc_size_print(space->extents[dim], out);
    otc_text_printf(out, "%s", space->reduced >> dim & 1 ? " (reduced)" : "");
  }
  otc_text_printf(out, "%s\n  nodes:", !otc_has_group(step) || space->count ? "" : " one point");
  int count;
  const int *nodes = otc_step_nodes(fusion, step, scratch, &count);
  for (int i = 0; i < count; i++) otc_text_printf(out, " %s", fusion->graph->model->nodes.at[nodes[i]].name);
  otc_text_printf(out, "\n");
  print_stores("reads", &step->reads, out);
  if (step->tiled) print_stores("holds a tile of", &step->tiled->stages, out);
  print_stores("writes", &step->writes, out);
}

/* A pair of steps may have been tried several times as they grew; the last answer holds. */
static void print_refusals(const otc_fusion *fusion, int first_number, otc_arena *scratch, otc_text *out) {
  otc_table numbers = {0}, last = {0};
  for (int i = 0; i < fusion->steps.count; i++)
    otc_table_put(&numbers, scratch, otc_digest_of_pointer(fusion->steps.at[i]), &fusion->steps.at[i]);
  for (int pass = 0; pass < 2; pass++)
    for (const otc_refusal *r = fusion->refusals.at; r != OTC_END(fusion->refusals); r++) {
      otc_step **first = otc_table_get(&numbers, otc_digest_of_pointer(r->first->writer));
      otc_step **second = otc_table_get(&numbers, otc_digest_of_pointer(r->second->writer));
      if (!first || !second || first == second) continue;
      ptrdiff_t pair[] = {first_number + (first - fusion->steps.at),
                          first_number + (second - fusion->steps.at)};
      otc_digest key = otc_digest_bytes((otc_digest){0}, pair, sizeof pair);
      if (pass == 0)
        otc_table_put(&last, scratch, key, r);
      else if (otc_table_get(&last, key) == r)
        otc_text_printf(out, "not merged: steps %td and %td: %s\n", pair[0], pair[1], r->reason);
    }
}

void otc_fusion_print(const otc_fusion *fusion, int first, otc_text *out) {
  otc_arena scratch = {0};
  for (int i = 0; i < fusion->steps.count; i++)
    print_step(fusion, fusion->steps.at[i], first + i, &scratch, out);
  if (fusion->refusals.count) print_refusals(fusion, first, &scratch, out);
  otc_arena_release(&scratch);
}
