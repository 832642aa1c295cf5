/* Ends a segment in a step of the host or a branch, or takes the results of one that an earlier segment ended
 * in. */
#include "graph/segments/draft.h"

#include <string.h>

static bool is_resumed(const otc_draft_segment *d) {
  return d->node == d->segment->site.node && (d->segment->site.steps_done || d->segment->site.is_iteration);
}

bool otc_is_stepped(const otc_builder *b) {
  const otc_draft_segment *d = b->graph->draft;
  return !d->nesting && (d->node == d->notes->stepped || is_resumed(d));
}

int otc_choose_once(otc_builder *b, int choice) {
  otc_draft_segment *d = b->graph->draft;
  if (d->nesting) return choice;
  return d->choice = is_resumed(d) ? d->segment->site.choice : choice;
}

void otc_require_steps(otc_builder *b) {
  otc_draft_segment *d = b->graph->draft;
  if (otc_is_stepped(b)) return;
  if (d->deriving) otc_refuse(b, "it depends on values that an earlier segment did not keep");
  d->notes->stepped = d->node;
  if (d->nesting || d->has_inlined) otc_restart(b);
}

bool otc_take_results(otc_builder *b, int count, otc_expr *results) {
  otc_draft_segment *d = b->graph->draft;
  if (!is_resumed(d) || d->steps_met == d->segment->site.steps_done) return false;
  d->steps_met++;
  for (int i = 0; i < count; i++) results[i] = otc_read_slot(b, otc_local_slot(d->locals_taken++));
  return true;
}

/* ---- Host steps ---- */

static void *give_memory(otc_builder *b, otc_tensor *result) {
  for (int axis = 0; axis < result->shape.rank; axis++)
    if (result->shape.dims[axis] < 0) return NULL;
  otc_require(b, otc_shape_check(&result->shape));
  void *data = otc_scratch(b, otc_shape_count(&result->shape), (size_t)otc_dtypes[result->dtype].size);
  *result = otc_tensor_dense(result->dtype, &result->shape, data);
  return data;
}

void *otc_size_result(otc_builder *b, otc_tensor *result, int64_t size) {
  otc_size *marker = result->shape.dims;
  while (*marker >= 0) marker++;
  *marker = size;
  return give_memory(b, result);
}

typedef struct {
  const otc_host_step *step;
  const otc_tensor *operands;
  int result_count;
  otc_tensor *results;
} host_call;

static void call_on_host(otc_builder *b, void *context) {
  const host_call *call = context;
  for (int i = 0; i < call->result_count; i++) give_memory(b, &call->results[i]);
  call->step->run(b, call->operands, call->results);
}

otc_status otc_run_host_step(const otc_host_step *step, const otc_node *node, const otc_tensor *operands,
                             int result_count, otc_tensor *results, otc_arena *arena) {
  otc_graph scratch = {*arena};
  otc_builder b = {&scratch, node};
  otc_status status = otc_builder_run(&b, call_on_host, &(host_call){step, operands, result_count, results});
  *arena = scratch.arena;
  OTC_TRY(status, "node '%s' (%s)", node->name, node->op_type);
  return OTC_OK;
}

static bool folds(int operand_count, const otc_expr *operands, int result_count,
                  const otc_host_result *results) {
  for (int i = 0; i < operand_count; i++)
    if (!operands[i]->constant || operands[i]->depends_on_sizes) return false;
  for (int i = 0; i < result_count; i++)
    if (otc_shape_is_symbolic(&results[i].shape)) return false;
  return true;
}

static void fold(otc_builder *b, const otc_host_step *step, int operand_count, const otc_expr *operands,
                 int result_count, otc_host_result *results) {
  otc_tensor *given = otc_scratch(b, operand_count, sizeof *given),
             *made = otc_scratch(b, result_count, sizeof *made);
  b->graph->draft->has_inlined = true;
  for (int i = 0; i < operand_count; i++) given[i] = otc_evaluate_dense(b, operands[i]);
  for (int i = 0; i < result_count; i++) made[i] = (otc_tensor){results[i].dtype, results[i].shape};
  call_on_host(b, &(host_call){step, given, result_count, made});
  for (int i = 0; i < result_count; i++)
    results[i].value = otc_constant(b, made[i].dtype, &made[i].shape, made[i].data);
}

void otc_on_host(otc_builder *b, const otc_host_step *step, int operand_count, const otc_expr *operands,
                 int result_count, otc_host_result *results) {
  int read_count = operand_count - step->passes_on, taken_count = result_count + step->passes_on;
  if (!otc_is_stepped(b) && folds(operand_count, operands, result_count, results)) {
    fold(b, step, read_count, operands, result_count, results);
    for (int i = 0; i < step->passes_on; i++) results[result_count + i].value = operands[read_count + i];
    return;
  }
  otc_require_steps(b);
  otc_expr *taken = otc_scratch(b, taken_count, sizeof(otc_expr));
  if (otc_take_results(b, taken_count, taken)) {
    for (int i = 0; i < taken_count; i++) results[i].value = taken[i];
    return;
  }
  otc_segment *segment = b->graph->draft->segment;
  segment->exit.host = step;
  for (int i = 0; i < result_count; i++)
    OTC_PUSH(&segment->sizes.arena, segment->exit.results,
             {OTC_YIELD_SHAPE, .dtype = results[i].dtype, .shape = results[i].shape});
  otc_end_segment(b, OTC_EXIT_HOST, operand_count, operands);
}

/* ---- Subgraphs ---- */

/* The operands are the condition and the inputs. */
static void step_into(otc_builder *b, const otc_body *const bodies[2], const otc_expr *operands,
                      otc_expr *outputs) {
  otc_require_steps(b);
  if (otc_take_results(b, bodies[0]->outputs.count, outputs)) return;
  for (int i = 0; i < 2; i++) b->graph->draft->segment->exit.bodies[i] = bodies[i]->number;
  otc_end_segment(b, OTC_EXIT_BRANCH, 1 + bodies[0]->inputs.count, operands);
}

void otc_call_body(otc_builder *b, const otc_body *body, const otc_expr *inputs, otc_expr *outputs) {
  if (!otc_is_stepped(b)) {
    otc_inline_body(b, body, inputs, outputs);
    return;
  }
  otc_expr *operands = otc_scratch(b, 1 + body->inputs.count, sizeof(otc_expr));
  operands[0] = otc_number(b, OTC_BOOL, 1);
  for (int i = 0; inputs && i < body->inputs.count; i++) operands[1 + i] = inputs[i];
  step_into(b, (const otc_body *[]){body, body}, operands, outputs);
}

void otc_branch(otc_builder *b, otc_expr condition, const otc_body *const bodies[2], otc_expr *outputs) {
  otc_expect_condition(b, condition);
  if (otc_is_decidable(b, condition))
    otc_call_body(b, bodies[!otc_is_true(b, condition)], NULL, outputs);
  else
    step_into(b, bodies, &condition, outputs);
}

otc_random_state otc_next_random_state(otc_builder *b) {
  const otc_shape scalar = {0};
  otc_expr state = otc_read_slot(b, OTC_RANDOM_SLOT);
  otc_expr seed = otc_reshape(b, otc_slice(b, state, 0, 0, 1, 1), &scalar);
  otc_expr stream = otc_reshape(b, otc_slice(b, state, 0, 1, 1, 1), &scalar);
  return (otc_random_state){seed, otc_add(b, stream, otc_size_literal(b, OTC_U64, ++b->graph->draws))};
}
