/* Runs a plan's graph on the interpreter, in place of its steps. */
#include "runtime/program/plan.h"

#include "base/apply.h"
#include "graph/interpret/interpreter.h"
#include <stdlib.h>

typedef struct {
  otc_plan *plan;
  otc_arena scratch;
  otc_graph at_present_sizes;
  otc_result *results;
  OTC_LIST(void *) copies;
} interpretation;

static otc_status allocate(interpretation *in, otc_tensor *dense) {
  OTC_TRY(otc_host_alloc(otc_tensor_bytes(dense), &dense->data));
  OTC_PUSH(&in->scratch, in->copies, dense->data);
  return OTC_OK;
}

/* A result may be a view of an input, and so of an output's memory: all are copied before any is replaced. */
static otc_status take_results(interpretation *in) {
  otc_plan *plan = in->plan;
  otc_tensor *copies = OTC_NEW(&in->scratch, otc_tensor, plan->outputs.count);
  for (int i = 0; i < plan->outputs.count; i++) {
    copies[i] = plan->outputs.at[i].tensor;
    OTC_TRY(allocate(in, &copies[i]));
    otc_tensor_copy(&copies[i], &in->results[i].tensor);
  }
  for (int i = 0; i < plan->outputs.count; i++) {
    otc_plan_output *output = &plan->outputs.at[i];
    OTC_TRY(otc_make_room(output));
    OTC_TRY(otc_copy_bytes(output->destination ? plan->engine->device : NULL, OTC_TO_DEVICE,
                           output->destination ? output->destination : output->tensor.data, copies[i].data,
                           otc_tensor_bytes(&copies[i])));
  }
  return OTC_OK;
}

static otc_status interpret(interpretation *in, const otc_feed *given) {
  otc_plan *plan = in->plan;
  const otc_compilation *compilation = plan->program->compilation;
  int input_count = plan->program->segment.inputs.count;
  otc_feed *feeds = otc_arena_copy(&in->scratch, given, (size_t)input_count * sizeof *feeds);
  for (otc_feed *feed = feeds; feed < feeds + input_count; feed++) {
    if (feed->tensor.data || !feed->resident) continue;
    OTC_TRY(allocate(in, &feed->tensor));
    OTC_TRY(otc_copy_bytes(plan->engine->device, OTC_TO_HOST, feed->tensor.data, feed->resident,
                           otc_tensor_bytes(&feed->tensor)));
  }
  otc_expr *outputs = otc_arena_copy(&in->scratch, compilation->plain_outputs,
                                     (size_t)plan->outputs.count * sizeof(otc_expr));
  otc_restore_symbols(plan);
  OTC_TRY(
      otc_copy_at_present_sizes(&compilation->graph, plan->outputs.count, outputs, &in->at_present_sizes));
  OTC_TRY(otc_evaluate_given(plan->program->model, feeds, &(otc_table){0}, &plan->engine->cancellation,
                             plan->outputs.count, outputs, in->results));
  return take_results(in);
}

otc_status otc_plan_interpret(otc_plan *plan, const otc_feed *feeds) {
  interpretation in = {plan};
  in.results = OTC_NEW(&in.scratch, otc_result, plan->outputs.count);
  otc_status status = interpret(&in, feeds);
  for (int i = 0; i < plan->outputs.count; i++) otc_result_release(&in.results[i]);
  for (int i = 0; i < in.copies.count; i++) free(in.copies.at[i]);
  otc_graph_release(&in.at_present_sizes);
  otc_arena_release(&in.scratch);
  return status;
}
