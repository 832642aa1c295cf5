#include "runtime/session/runner.h"

#include "graph/segments/steps.h"
#include "runtime/profile/clock.h"
#include <stdlib.h>
#include <string.h>

static const otc_model *model_of(const otc_runner *runner) { return runner->bindings->model; }

/* ---- Timing ---- */

static void add_time(otc_runner *runner, int step, double milliseconds) {
  if (runner->mode != OTC_TIME_STEPS) return;
  while (runner->step_ms.count < runner->executed.steps.count)
    OTC_PUSH(&runner->executed.arena, runner->step_ms, 0);
  runner->step_ms.at[step] += milliseconds;
}

static otc_status run_timed(otc_runner *runner, otc_plan *plan, const otc_feed *feeds, int first_step) {
  double milliseconds[plan->steps.count + 1];
  OTC_TRY(otc_plan_time_steps(plan, feeds, milliseconds));
  for (int i = 0; first_step >= 0 && i < plan->steps.count; i++)
    add_time(runner, first_step + i, milliseconds[i]);
  return OTC_OK;
}

/* ---- Variables ---- */

static otc_status fetch(void *runner, otc_variable *variable) {
  return otc_fetch_variable(((otc_runner *)runner)->engine, variable);
}

static void assign(otc_runner *runner, int tensor, otc_variable *variable) {
  otc_release_variable(runner->tensors[tensor]);
  runner->tensors[tensor] = variable;
}

static void clear_body(otc_runner *runner, const otc_body *body) {
  for (int tensor = body->first_tensor; tensor < body->end_tensor; tensor++)
    if (runner->tensors[tensor]) assign(runner, tensor, NULL);
}

/* A later segment may still read its shape, or its few elements, to build a constant again. */
static void free_elements(otc_runner *runner, int tensor) {
  const otc_variable *spent = runner->tensors[tensor];
  if (!spent || (spent->kind == OTC_INPUT &&
                 (!spent->feed.block || otc_shape_count(&spent->feed.tensor.shape) <= OTC_MAX_SIZE_ELEMENTS)))
    return;
  otc_variable *shape = NULL;
  if (spent->kind == OTC_INPUT) {
    shape = otc_new_variable(
        (otc_feed){true, otc_tensor_dense(spent->feed.tensor.dtype, &spent->feed.tensor.shape, NULL)},
        spent->id);
    memcpy(shape->sources, spent->sources, sizeof shape->sources);
    shape->is_channels_last = spent->is_channels_last;
  }
  assign(runner, tensor, shape);
}

uint64_t otc_random_stream(const otc_runner *runner) {
  return ((const uint64_t *)runner->random_state->feed.tensor.data)[1];
}

otc_status otc_set_random_stream(otc_runner *runner, uint64_t stream) {
  otc_variable *next;
  OTC_TRY(otc_host_variable(&runner->random_state->feed.tensor, 0, &next));
  ((uint64_t *)next->host_copy)[1] = stream;
  otc_release_variable(runner->random_state);
  runner->random_state = next;
  return OTC_OK;
}

otc_status otc_read_number(otc_runner *runner, const otc_node *node, otc_variable *variable, int64_t *out) {
  if (variable->feed.block) {
    double start = otc_now_ms();
    int step = otc_add_executed_host_step(&runner->executed, node,
                                          (int64_t)otc_tensor_bytes(&variable->feed.tensor));
    OTC_TRY(otc_fetch_variable(runner->engine, variable));
    add_time(runner, step, otc_now_ms() - start);
  }
  OTC_TRY(otc_fetch_variable(runner->engine, variable));
  *out = otc_tensor_get(&variable->feed.tensor, 0).i;
  return OTC_OK;
}

/* ---- One program's steps ---- */

/* Of the program's last match: a feed for each input. The caller frees them. */
static otc_feed *matched_feeds(const otc_program *program) {
  otc_feed *feeds = otc_or_abort(calloc((size_t)program->segment.inputs.count + 1, sizeof *feeds));
  for (int i = 0; i < program->segment.inputs.count; i++)
    if (program->segment.inputs.at[i].kind == OTC_TENSOR_VARIABLE)
      feeds[i] = program->matched.inputs[i]->feed;
  return feeds;
}

/* The inputs stay on the device, since a loop may read them many times. */
static otc_status place_tensors(otc_runner *runner, otc_plan *plan, otc_feed *outputs) {
  otc_engine *engine = runner->engine;
  const otc_program *program = plan->program;
  for (int id = 0; !otc_uses_host_memory(engine) && id < program->buffers.count; id++)
    if (program->buffers.at[id].kind == OTC_INPUT_BUFFER)
      OTC_TRY(otc_make_resident(engine, program->matched.inputs[program->buffers.at[id].input]));
  for (int i = 0; i < plan->outputs.count; i++) {
    otc_plan_output *output = &plan->outputs.at[i];
    OTC_TRY(otc_take_block(&engine->blocks, engine->device, otc_tensor_bytes(&output->tensor),
                           &outputs[i].block));
    output->destination = outputs[i].resident = outputs[i].block->memory;
    outputs[i].bound = true;
    outputs[i].tensor.data = otc_uses_host_memory(engine) ? output->destination : NULL;
  }
  return OTC_OK;
}

static otc_status run_plan(otc_runner *runner, otc_plan *plan, otc_feed *outputs) {
  if (!runner->engine->plans_only) OTC_TRY(otc_load_found_plan(runner->programs, plan));
  int first_step = otc_add_executed_plan(&runner->executed, plan);
  if (!plan->outputs.count) return OTC_OK;
  OTC_TRY(place_tensors(runner, plan, outputs));
  otc_feed *feeds = matched_feeds(plan->program);
  plan->defers_check = false;
  otc_status status = runner->mode == OTC_TIME_STEPS ? run_timed(runner, plan, feeds, first_step)
                      : runner->mode == OTC_VERIFY_SEGMENTS && !plan->program->stored
                          ? otc_plan_verify(plan, feeds)
                          : otc_plan_run(plan, feeds);
  free(feeds);
  return status;
}

static otc_status yield_results(otc_runner *runner, const otc_program *program, const otc_feed *outputs,
                                otc_variables *operands) {
  const otc_segment *segment = &program->segment;
  for (int i = 0; i < otc_operand_count(program); i++) {
    otc_yield yield = otc_operand_yield(program, i);
    otc_add_variable(operands, NULL);
    OTC_TRY(otc_yield_variable(program, &yield, outputs, &operands->at[i]));
  }
  for (const otc_assignment *a = segment->assignments.at; a < OTC_END(segment->assignments); a++) {
    otc_variable *made;
    otc_status status = otc_yield_variable(program, &a->yield, outputs, &made);
    assign(runner, a->tensor, made);
    OTC_TRY(status);
  }
  for (int i = 0; i < segment->spent.count; i++) free_elements(runner, segment->spent.at[i]);
  return segment->exit.draws
             ? otc_set_random_stream(runner, otc_random_stream(runner) + (uint64_t)segment->exit.draws)
             : OTC_OK;
}

static otc_status run_program(otc_runner *runner, otc_plan *plan, otc_variables *operands) {
  const otc_program *program = plan->program;
  int count = plan->outputs.count;
  otc_feed *outputs = otc_or_abort(calloc((size_t)count + 1, sizeof *outputs));
  otc_status status = run_plan(runner, plan, outputs);
  if (!status) status = yield_results(runner, program, outputs, operands);
  for (int i = 0; i < count; i++) otc_release_feed(&outputs[i]);
  free(outputs);
  return status;
}

/* ---- Exits ---- */

static otc_status call_on_host(otc_runner *runner, const otc_program *program, const otc_variables *operands,
                               otc_arena *scratch, otc_variables *locals) {
  const otc_exit *exit = &program->segment.exit;
  const otc_node *node = &program->model->nodes.at[exit->node];
  otc_tensor *given = OTC_NEW(scratch, otc_tensor, operands->count),
             *results = OTC_NEW(scratch, otc_tensor, exit->results.count);
  double start = otc_now_ms();
  int read_count = operands->count - exit->host->passes_on;
  int64_t bytes = otc_operand_bytes(program, operands, read_count);
  for (int i = 0; i < read_count; i++) {
    OTC_TRY(otc_fetch_variable(runner->engine, operands->at[i]));
    given[i] = operands->at[i]->feed.tensor;
  }
  for (int i = 0; i < exit->results.count; i++)
    results[i] = (otc_tensor){exit->results.at[i].dtype, otc_shape_value(&exit->results.at[i].shape)};
  OTC_TRY(otc_run_host_step(exit->host, node, given, exit->results.count, results, scratch));
  for (int i = 0; i < exit->results.count; i++) {
    otc_variable *made;
    OTC_TRY(otc_host_variable(&results[i], otc_id_at(program->segment.site, 'h', i), &made));
    otc_set_result_sources(program, i, made);
    otc_add_variable(locals, made);
  }
  for (int i = read_count; i < operands->count; i++)
    otc_add_variable(locals, otc_hold_variable(operands->at[i]));
  if (otc_reads_device(exit))
    add_time(runner, otc_add_executed_host_step(&runner->executed, node, bytes), otc_now_ms() - start);
  return OTC_OK;
}

static otc_status run_host_step(otc_runner *runner, const otc_program *program, const otc_variables *operands,
                                otc_variables *locals) {
  otc_arena scratch = {0};
  otc_status status = call_on_host(runner, program, operands, &scratch, locals);
  otc_arena_release(&scratch);
  return status;
}

static otc_status run_branch(otc_runner *runner, const otc_program *program, const otc_variables *operands,
                             otc_variables *locals) {
  const otc_exit *exit = &program->segment.exit;
  int64_t condition;
  OTC_TRY(otc_read_number(runner, &program->model->nodes.at[exit->node], operands->at[0], &condition));
  otc_variables inputs = {0}, results = {0};
  for (int i = 1; i < operands->count; i++) otc_add_variable(&inputs, otc_hold_variable(operands->at[i]));
  otc_status status = otc_run_subgraph(runner, exit->bodies[!condition], inputs, &results);
  for (int i = 0; i < results.count; i++) otc_add_variable(locals, otc_hold_variable(results.at[i]));
  otc_release_variables(&results);
  return status;
}

/* Moves `site` on to where the next segment starts. */
static otc_status take_exit(otc_runner *runner, const otc_program *program, const otc_variables *operands,
                            otc_site *site, otc_variables *locals) {
  otc_exit_kind kind = program->segment.exit.kind;
  if (program->segment.exit.node != site->node) otc_release_variables(locals);
  *site = otc_site_of_exit(&program->segment);
  if (kind == OTC_EXIT_NEXT) return OTC_OK;
  site->steps_done++;
  if (kind == OTC_EXIT_LOOP) return otc_run_loop(runner, program, operands, locals);
  return (kind == OTC_EXIT_HOST ? run_host_step : run_branch)(runner, program, operands, locals);
}

static otc_status run_segments(otc_runner *runner, otc_site site, otc_variables *locals,
                               otc_variables *results) {
  for (;; otc_release_variables(results)) {
    otc_arrival arrival = {
        site, {runner->tensors, runner->random_state, locals->at, locals->count}, fetch, runner};
    otc_plan *plan;
    OTC_TRY(otc_find_plan(runner->programs, &arrival, &plan, NULL));
    otc_program *program = plan->program;
    bool returns = program->segment.exit.kind == OTC_EXIT_RETURN;
    otc_list_reads(&runner->executed, program);
    program->holders++; /* the segments of a subgraph may put it out of the cache */
    otc_status status = run_program(runner, plan, results);
    if (!status && !returns) status = take_exit(runner, program, results, &site, locals);
    otc_program_release(program);
    if (status || returns) return status;
  }
}

otc_status otc_run_site(otc_runner *runner, otc_site site, otc_variables locals, otc_variables *results) {
  otc_status status = run_segments(runner, site, &locals, results);
  otc_release_variables(&locals);
  return status;
}

otc_status otc_run_subgraph(otc_runner *runner, int number, otc_variables inputs, otc_variables *results) {
  const otc_body *body = model_of(runner)->bodies.at[number];
  for (int i = 0; i < inputs.count; i++) assign(runner, body->inputs.at[i].tensor, inputs.at[i]);
  free(inputs.at);
  otc_status status =
      otc_run_site(runner, otc_start_of(model_of(runner), number), (otc_variables){0}, results);
  clear_body(runner, body);
  return status;
}

otc_status otc_visit_first_plan(otc_runner *runner, otc_site site, const otc_variables *inputs,
                                otc_status (*visit)(void *context, otc_plan *plan), void *context) {
  const otc_body *body = site.is_iteration ? NULL : model_of(runner)->bodies.at[site.body];
  for (int i = 0; body && i < inputs->count; i++)
    assign(runner, body->inputs.at[i].tensor, otc_hold_variable(inputs->at[i]));
  otc_arrival arrival = {
      site, {runner->tensors, runner->random_state, inputs->at, body ? 0 : inputs->count}, fetch, runner};
  otc_plan *plan;
  otc_status status = otc_find_plan(runner->programs, &arrival, &plan, NULL);
  if (!status) status = visit(context, plan);
  if (body) clear_body(runner, body);
  return status;
}

/* ---- The model ---- */

static otc_variable *input_variable(otc_runner *runner, int input) {
  const otc_bindings *bindings = runner->bindings;
  otc_variable *variable = &runner->inputs[input];
  otc_feed feed = otc_hold(bindings->feeds[input]);
  uint64_t id = otc_id_at((otc_site){0}, 'i', input);
  if (variable->holders) /* as a result of the last run */
    variable = otc_new_variable(feed, id);
  else
    *variable = (otc_variable){OTC_INPUT, feed, .id = id, .holders = 1, .is_borrowed = true};
  if (input == model_of(runner)->inputs.count) return variable;
  variable->is_random = bindings->random[input].data != NULL;
  if (!runner->programs->fixed_sizes)
    memcpy(variable->sources, bindings->sources[input], sizeof variable->sources);
  return variable;
}

otc_arrival otc_arrive_at_start(otc_runner *runner) {
  const otc_model *model = model_of(runner);
  if (!runner->tensors) {
    runner->tensors = otc_or_abort(calloc((size_t)model->tensors.count + 1, sizeof(otc_variable *)));
    runner->inputs = otc_or_abort(calloc((size_t)model->inputs.count + 1, sizeof *runner->inputs));
  }
  for (int i = 0; i < model->inputs.count; i++)
    if (runner->bindings->feeds[i].bound)
      runner->tensors[model->inputs.at[i].tensor] = input_variable(runner, i);
  runner->random_state = input_variable(runner, model->inputs.count);
  return (otc_arrival){
      otc_start_of(model, model->main.number), {runner->tensors, runner->random_state}, fetch, runner};
}

void otc_leave_start(otc_runner *runner) {
  const otc_model *model = model_of(runner);
  for (int i = 0; i < model->inputs.count; i++) assign(runner, model->inputs.at[i].tensor, NULL);
  otc_release_variable(runner->random_state);
  runner->random_state = NULL;
}

otc_status otc_run_model(otc_runner *runner, otc_run_mode mode, otc_variables *outputs) {
  otc_clear_executed_steps(&runner->executed);
  runner->step_ms = (__typeof__(runner->step_ms)){0};
  runner->mode = mode;
  otc_status status = otc_run_site(runner, otc_arrive_at_start(runner).site, (otc_variables){0}, outputs);
  otc_leave_start(runner);
  clear_body(runner, &model_of(runner)->main);
  return status;
}

void otc_runner_release(otc_runner *runner) {
  otc_clear_executed_steps(&runner->executed);
  free(runner->tensors);
  free(runner->inputs);
  runner->tensors = NULL;
  runner->inputs = NULL;
}
