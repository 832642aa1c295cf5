#include "runtime/session/survey_paths.h"

#include "graph/segments/steps.h"

/* A size that suits most operators, in the bucket that serves most requests. */
enum { FIRST_GUESS = 128, VISITS_PER_PROGRAM = 16 };

static const otc_size_bounds any_size = {0, OTC_LARGEST_FOUND_SIZE};

otc_status otc_give_up(otc_surveyor *s, otc_status reason) {
  s->request->obstacle = reason;
  return otc_fail("the survey has ended");
}

otc_status otc_allow_guess(otc_surveyor *s) {
  if (s->request->depth != OTC_SURVEY_CERTAIN) return OTC_OK;
  return otc_give_up(s, otc_fail("the model must run to find its steps and shapes"));
}

/* ---- Variables ---- */

otc_variable *otc_adopt(otc_surveyor *s, otc_variable *variable) {
  otc_add_variable(&s->made, variable);
  if (variable && variable->holders == 1) otc_follow_sizes(&s->unknowns, variable);
  for (int i = 0; variable && i < variable->count; i++)
    if (variable->elements[i]->holders == 1) otc_follow_sizes(&s->unknowns, variable->elements[i]);
  return variable;
}

static bool has_elements(const otc_variable *variable) {
  return !variable->is_random && (variable->feed.tensor.data || variable->feed.resident);
}

static bool is_guessed(const otc_surveyor *s, const otc_variable *variable) {
  return otc_unknown_of(&s->unknowns, otc_source_of_element(variable, 0)) >= 0;
}

bool otc_peek_number(otc_surveyor *s, otc_variable *variable, int64_t *out) {
  bool may_peek = variable->is_constant || s->request->depth == OTC_SURVEY_CERTAIN;
  if (!may_peek || !has_elements(variable) || is_guessed(s, variable)) return false;
  otc_status failure = otc_fetch_variable(s->runner->engine, variable);
  otc_status_free(failure);
  if (!failure) *out = otc_tensor_get(&variable->feed.tensor, 0).i;
  return !failure;
}

static otc_status guess_elements(void *context, otc_variable *variable) {
  otc_surveyor *s = context;
  otc_tensor *tensor = &variable->feed.tensor;
  if (has_elements(variable)) return otc_fetch_variable(s->runner->engine, variable);
  OTC_TRY(otc_allow_guess(s));
  int64_t count = otc_shape_count(&tensor->shape), size = otc_dtypes[tensor->dtype].size;
  bool is_flag = tensor->dtype == OTC_BOOL;
  if ((!is_flag && tensor->dtype != OTC_I64 && tensor->dtype != OTC_I32) || count > OTC_MAX_SIZE_ELEMENTS)
    return otc_give_up(s, otc_fail("a shape depends on a %s%s that the model computes",
                                   otc_dtypes[tensor->dtype].name, otc_shape_text(&tensor->shape).text));
  OTC_TRY(otc_host_alloc(otc_tensor_bytes(tensor), &variable->host_copy));
  *tensor = otc_tensor_dense(tensor->dtype, &tensor->shape, variable->host_copy);
  for (int64_t i = 0; i < count; i++) {
    otc_size_source source = otc_source_of_element(variable, i);
    bool is_new = otc_unknown_of(&s->unknowns, source) < 0;
    otc_bound_source(&s->unknowns, NULL, source,
                     is_flag ? (otc_size_bounds){0, 1} : (otc_size_bounds){-any_size.high, any_size.high});
    otc_unknown *unknown = &s->unknowns.all.at[otc_unknown_of(&s->unknowns, source)];
    if (is_new) unknown->value = is_flag ? 1 : FIRST_GUESS;
    otc_store_scalars(tensor->dtype, (char *)tensor->data + i * size, 0, 1,
                      &(otc_scalar){.i = unknown->value});
  }
  otc_follow_elements(&s->unknowns, variable);
  return OTC_OK;
}

/* What follows from unknowns is one itself. */
static void bound_expression(otc_surveyor *s, otc_path *path, const otc_program *program, otc_size size,
                             otc_size_source source, int64_t least) {
  if (!otc_is_symbolic(size) || !s->unknowns.all.count) return;
  otc_size_bounds bounds = otc_bounds_in(&s->unknowns, path->bounds, program, size);
  otc_bound_source(
      &s->unknowns, &path->bounds, source,
      (otc_size_bounds){otc_max_i64(bounds.low, least), otc_min_i64(bounds.high, OTC_MAX_ELEMENTS)});
  s->unknowns.all.at[otc_unknown_of(&s->unknowns, source)].value = otc_size_value(size);
}

static void bound_yield(otc_surveyor *s, otc_path *path, const otc_program *program, const otc_yield *yield,
                        otc_variable *variable) {
  for (int i = 0; yield->kind >= OTC_YIELD_SEQUENCE && i < yield->index; i++)
    bound_yield(s, path, program, &yield->elements[i], variable->elements[i]);
  for (int axis = 0; axis < yield->shape.rank; axis++)
    if (!otc_has_given_source(program, yield->shape.dims[axis]))
      bound_expression(s, path, program, yield->shape.dims[axis], variable->sources[axis], 0);
  for (int64_t i = 0; yield->sizes && i < otc_shape_count(&yield->shape); i++)
    bound_expression(s, path, program, yield->sizes[i], otc_source_of_element(variable, i),
                     -OTC_MAX_ELEMENTS);
  if (yield->sizes) otc_follow_elements(&s->unknowns, variable);
}

static otc_status yield_on(otc_surveyor *s, otc_path *path, const otc_program *program,
                           const otc_yield *yield, otc_variable **out) {
  otc_status status = otc_yield_variable(program, yield, NULL, out);
  if (!status && *out) bound_yield(s, path, program, yield, *out);
  otc_adopt(s, *out);
  return status;
}

static otc_variables new_list(otc_surveyor *s, int count) {
  return (otc_variables){OTC_NEW(&s->unknowns.arena, otc_variable *, count), count};
}

/* ---- Exits ---- */

static otc_status go_on_with(otc_surveyor *s, otc_path path, const otc_outcome *step,
                             otc_outcomes *outcomes) {
  otc_variables locals = new_list(s, path.frame.local_count + step->results.count);
  for (int i = 0; i < locals.count; i++)
    locals.at[i] =
        i < path.frame.local_count ? path.frame.locals[i] : step->results.at[i - path.frame.local_count];
  path.frame.locals = locals.at;
  path.frame.local_count = locals.count;
  path.bounds = step->bounds;
  path.site.steps_done++;
  return otc_survey_from(s, path, outcomes);
}

static void list_host_step(otc_surveyor *s, const otc_program *program, const otc_variables *operands,
                           int count) {
  otc_add_executed_host_step(&s->request->steps, &s->model->nodes.at[program->segment.exit.node],
                             otc_operand_bytes(program, operands, count));
}

static otc_size_bounds bounds_of_found_sizes(otc_surveyor *s, otc_path path, const otc_program *program) {
  const otc_exit *exit = &program->segment.exit;
  if (!exit->host->selects) return any_size;
  const otc_shape *shape = &OTC_END(exit->operands)[-1].shape;
  double count = 1;
  for (int axis = 0; axis < shape->rank; axis++)
    count *= (double)otc_bounds_in(&s->unknowns, path.bounds, program, shape->dims[axis]).high;
  return (otc_size_bounds){0, count < OTC_LARGEST_FOUND_SIZE ? (int64_t)count : OTC_LARGEST_FOUND_SIZE};
}

static otc_status survey_host_step(otc_surveyor *s, otc_path path, const otc_program *program,
                                   const otc_variables *operands, otc_outcomes *steps) {
  const otc_exit *exit = &program->segment.exit;
  int passed = exit->host->passes_on, read_count = operands->count - passed;
  otc_variables results = new_list(s, exit->results.count + passed);
  if (otc_reads_device(exit)) list_host_step(s, program, operands, read_count);
  for (int i = 0; i < passed; i++) results.at[exit->results.count + i] = operands->at[read_count + i];
  otc_size_bounds found = bounds_of_found_sizes(s, path, program);
  for (int i = 0; i < exit->results.count; i++) {
    const otc_yield *result = &exit->results.at[i];
    otc_variable *made = results.at[i] =
        otc_new_variable((otc_feed){true, {result->dtype, otc_shape_value(&result->shape)}},
                         otc_id_at(program->segment.site, 'h', i));
    otc_set_result_sources(program, i, made);
    bound_yield(s, &path, program, result, made);
    bool is_found = false;
    for (int axis = 0; axis < result->shape.rank; axis++) {
      if (result->shape.dims[axis] >= 0) continue;
      is_found = true;
      otc_bound_source(&s->unknowns, &path.bounds, made->sources[axis], found);
      s->unknowns.all.at[otc_unknown_of(&s->unknowns, made->sources[axis])].value =
          made->feed.tensor.shape.dims[axis] = FIRST_GUESS;
    }
    otc_adopt(s, made);
    if (is_found) OTC_TRY(otc_allow_guess(s));
  }
  OTC_PUSH(&s->unknowns.arena, *steps, {results, path.bounds});
  return OTC_OK;
}

static otc_status survey_branch(otc_surveyor *s, otc_path path, const otc_program *program,
                                const otc_variables *operands, otc_outcomes *steps) {
  const int *bodies = program->segment.exit.bodies;
  otc_variables inputs = {operands->at + 1, operands->count - 1};
  int64_t condition;
  if (otc_peek_number(s, operands->at[0], &condition))
    return otc_survey_subgraph(s, path, bodies[!condition], &inputs, steps);
  OTC_TRY(otc_allow_guess(s));
  list_host_step(s, program, operands, 1);
  OTC_TRY(otc_survey_subgraph(s, path, bodies[0], &inputs, steps));
  return otc_survey_subgraph(s, path, bodies[1], &inputs, steps);
}

static otc_status take_exit(otc_surveyor *s, otc_path path, const otc_program *program,
                            const otc_variables *operands, otc_outcomes *outcomes) {
  const otc_exit *exit = &program->segment.exit;
  if (exit->kind == OTC_EXIT_RETURN) {
    OTC_PUSH(&s->unknowns.arena, *outcomes, {*operands, path.bounds});
    return OTC_OK;
  }
  if (exit->node != path.site.node) path.frame.local_count = 0;
  path.site = otc_site_of_exit(&program->segment);
  if (exit->kind == OTC_EXIT_NEXT) return otc_survey_from(s, path, outcomes);
  otc_outcomes steps = {0};
  OTC_TRY((exit->kind == OTC_EXIT_HOST     ? survey_host_step
           : exit->kind == OTC_EXIT_BRANCH ? survey_branch
                                           : otc_survey_loop)(s, path, program, operands, &steps));
  bool takes_all = s->request->depth == OTC_SURVEY_ALL_SIZES;
  for (int i = 0, before = outcomes->count; i < steps.count && (takes_all || outcomes->count == before); i++)
    OTC_TRY(go_on_with(s, path, &steps.at[i], outcomes));
  return OTC_OK;
}

/* ---- Segments ---- */

static otc_status follow_program(otc_surveyor *s, otc_path path, const otc_program *program,
                                 otc_outcomes *outcomes) {
  const otc_segment *segment = &program->segment;
  otc_variables operands = new_list(s, otc_operand_count(program));
  for (int i = 0; i < operands.count; i++) {
    otc_yield yield = otc_operand_yield(program, i);
    OTC_TRY(yield_on(s, &path, program, &yield, &operands.at[i]));
  }
  otc_variables before = new_list(s, segment->assignments.count);
  otc_status status = OTC_OK;
  for (int i = 0; i < before.count; i++) {
    otc_variable **slot = &path.frame.tensors[segment->assignments.at[i].tensor];
    before.at[i] = *slot;
    if (!status) status = yield_on(s, &path, program, &segment->assignments.at[i].yield, slot);
  }
  if (!status) status = take_exit(s, path, program, &operands, outcomes);
  for (int i = 0; i < before.count; i++) path.frame.tensors[segment->assignments.at[i].tensor] = before.at[i];
  return status;
}

static otc_status count_visit(otc_surveyor *s, const otc_program *program) {
  int most = s->request->most_programs;
  if (++s->visits <= VISITS_PER_PROGRAM * most && s->request->steps.plans.count + s->refusals < most)
    return OTC_OK;
  const otc_node *node =
      program->segment.pinned_by ? &s->model->nodes.at[program->segment.pinned_by - 1] : NULL;
  if (node)
    return otc_give_up(s, otc_fail("node '%s' (%s) needs a program for each size, which makes over %d",
                                   node->name, node->op_type, most));
  return otc_give_up(s, otc_fail("the sizes and values that are possible need over %d programs", most));
}

/* Follows the program for the unknowns' present values, and takes what that serves out of the coverage. */
static otc_status visit(otc_surveyor *s, otc_path path, otc_coverage *coverage, otc_outcomes *outcomes) {
  otc_plan *plan;
  otc_program *program = NULL;
  otc_status status =
      otc_find_plan(s->runner->programs,
                    &(otc_arrival){path.site, path.frame, guess_elements, s, .is_sample = s->refusals > 0},
                    &plan, &program);
  if (status && !program) return status;
  bool is_refused = status;
  s->refusals += is_refused;
  s->refusal = otc_first_failure(s->refusal, status);
  if (!is_refused) {
    program = plan->program;
    program->holders++;
    otc_list_reads(&s->request->steps, program);
    otc_add_executed_plan(&s->request->steps, plan);
  }
  status = count_visit(s, program);
  if (!status && s->unknowns.all.count) {
    otc_demands demands = otc_demands_of(&s->unknowns, program);
    otc_size_bounds *narrowed = otc_all_bounds(&s->unknowns, path.bounds);
    if (!s->context) s->context = otc_new_coverage_context();
    *coverage = (otc_coverage){s->context, otc_all_bounds(&s->unknowns, path.bounds), s->unknowns.all.count,
                               coverage->left};
    status = otc_cover(coverage, &demands, narrowed);
    if (status) status = otc_give_up(s, status);
    path.bounds = (otc_path_bounds){narrowed, coverage->count};
  }
  if (!status && !is_refused) status = follow_program(s, path, program, outcomes);
  otc_program_release(program);
  return status;
}

/* Other paths have left other values behind. */
static void move_into_bounds(otc_surveyor *s, otc_path_bounds path) {
  for (int u = 0; u < s->unknowns.all.count; u++) {
    otc_size_bounds bounds = otc_bounds_on(&s->unknowns, path, u);
    otc_set_unknown(&s->unknowns, u,
                    otc_max_i64(otc_min_i64(s->unknowns.all.at[u].value, bounds.high), bounds.low));
  }
}

static otc_status cover_site(otc_surveyor *s, otc_path path, otc_coverage *coverage, otc_outcomes *outcomes) {
  int before = outcomes->count;
  for (bool goes_on = true; goes_on;) {
    move_into_bounds(s, path.bounds);
    OTC_TRY(visit(s, path, coverage, outcomes));
    if (!coverage->left || (s->request->depth != OTC_SURVEY_ALL_SIZES && outcomes->count > before)) break;
    if (otc_is_model_start(s->model, path.site)) otc_keep_declared_sums(s, coverage);
    int64_t *values = OTC_NEW(&s->unknowns.arena, int64_t, coverage->count);
    otc_status failure = otc_next_uncovered(coverage, values, &goes_on);
    if (failure) return otc_give_up(s, failure);
    for (int u = 0; goes_on && u < coverage->count; u++) s->unknowns.all.at[u].value = values[u];
  }
  return OTC_OK;
}

otc_status otc_survey_from(otc_surveyor *s, otc_path path, otc_outcomes *outcomes) {
  /* A subgraph's outcomes go back to each path that has entered it. */
  bool is_main = path.site.body == s->model->main.number && !path.site.is_iteration;
  if (is_main && s->request->depth == OTC_SURVEY_ALL_SIZES && !otc_is_new_state(s, &path)) return OTC_OK;
  otc_coverage coverage = {0};
  otc_status status = cover_site(s, path, &coverage, outcomes);
  otc_end_coverage(&coverage);
  return status;
}

otc_status otc_survey_subgraph(otc_surveyor *s, otc_path path, int number, const otc_variables *inputs,
                               otc_outcomes *outcomes) {
  const otc_model_ports *ports = &s->model->bodies.at[number]->inputs;
  for (int i = 0; i < inputs->count; i++) path.frame.tensors[ports->at[i].tensor] = inputs->at[i];
  path.site = otc_start_of(s->model, number);
  path.frame.local_count = 0;
  otc_status status = otc_survey_from(s, path, outcomes);
  for (int i = 0; i < inputs->count; i++) path.frame.tensors[ports->at[i].tensor] = NULL;
  return status;
}

/* ---- The model ---- */

otc_status otc_survey(otc_runner *runner, otc_survey_request *request) {
  otc_surveyor s = {runner, runner->bindings->model, request};
  otc_arrival start = otc_arrive_at_start(runner);
  otc_outcomes outcomes = {0};
  otc_apply_ranges(&s, &start.frame);
  otc_status status = otc_survey_from(&s, (otc_path){start.site, start.frame}, &outcomes);
  for (int i = 0; !status && outcomes.count && i < outcomes.at->results.count; i++)
    otc_add_variable(&request->outputs, otc_hold_variable(outcomes.at->results.at[i]));
  otc_leave_start(runner);
  otc_release_variables(&s.made);
  otc_free_coverage_context(s.context);
  otc_arena_release(&s.unknowns.arena);
  if (!status && !outcomes.count) return s.refusal ? s.refusal : otc_fail("no sizes suit the model");
  otc_status_free(s.refusal);
  if (request->obstacle) otc_status_free(status);
  return request->obstacle ? OTC_OK : status;
}

void otc_end_survey(otc_survey_request *request) {
  otc_clear_executed_steps(&request->steps);
  otc_release_variables(&request->outputs);
  otc_status_free(request->obstacle);
}
