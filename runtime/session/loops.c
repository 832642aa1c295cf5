/* Runs a loop: its body's programs once for each iteration, with what they stack copied into growing blocks.
 */
#include "runtime/session/loops.h"

#include <inttypes.h>
#include <stdlib.h>

/* By the third iteration, what is carried has the shapes and sources that it keeps. */
enum {
  FIRST_STACK_ROWS = 64,
  SETTLING_ITERATIONS = 2,
  FEWEST_STEADY_ITERATIONS = 8,
  COPYING_ITERATIONS = 16
};

static otc_status grow(const otc_running_loop *l, otc_stack *s, size_t row_bytes) {
  otc_engine *engine = l->runner->engine;
  s->capacity = l->step.exit->has_counters
                    ? otc_min_i64(s->capacity ? 2 * s->capacity : FIRST_STACK_ROWS, l->limit)
                    : l->limit;
  size_t bytes;
  if (__builtin_mul_overflow((size_t)s->capacity, row_bytes, &bytes)) return otc_no_memory(SIZE_MAX);
  otc_feed old = s->rows;
  OTC_TRY(otc_take_block(&engine->blocks, engine->device, bytes, &s->rows.block));
  s->rows.resident = s->rows.block->memory;
  otc_release_feed(&old); /* nothing takes it before the copy */
  return otc_copy_bytes(engine->device, OTC_WITHIN_DEVICE, s->rows.resident, old.resident,
                        (size_t)l->number * row_bytes);
}

otc_status otc_extend_stack(const otc_running_loop *l, otc_stack *s, int64_t count, char **rows) {
  size_t bytes = otc_tensor_bytes(&s->first_row->feed.tensor);
  while (l->number + count > s->capacity) OTC_TRY(grow(l, s, bytes));
  *rows = (char *)s->rows.resident + (size_t)l->number * bytes;
  return OTC_OK;
}

static otc_status push(const otc_running_loop *l, otc_stack *s, otc_variable *row) {
  if (!s->first_row) s->first_row = otc_hold_variable(row);
  const otc_tensor *first = &s->first_row->feed.tensor, *added = &row->feed.tensor;
  if (first->dtype != added->dtype || !otc_shape_equal(&first->shape, &added->shape))
    return otc_fail("a scan output changed from %s%s to %s%s", otc_dtypes[first->dtype].name,
                    otc_shape_text(&first->shape).text, otc_dtypes[added->dtype].name,
                    otc_shape_text(&added->shape).text);
  char *place;
  OTC_TRY(otc_extend_stack(l, s, 1, &place));
  return otc_copy_bytes(l->runner->engine->device, row->feed.resident ? OTC_WITHIN_DEVICE : OTC_TO_DEVICE,
                        place, row->feed.resident ? row->feed.resident : added->data,
                        otc_tensor_bytes(added));
}

static otc_status take_results(otc_running_loop *l, const otc_variables *results) {
  const otc_exit *exit = l->step.exit;
  OTC_TRY(otc_check_iteration(&l->step, results));
  otc_variable *const *next = results->at + otc_first_carried_result(exit),
                      *proceed = next > results->at ? results->at[0] : NULL;
  for (int i = 0; i < exit->carried_count; i++) {
    if (l->growing[i].start) {
      OTC_TRY(otc_add_part(&l->growing[i], l->runner->engine, next[i]));
      continue;
    }
    otc_variable *previous = l->carried.at[i];
    l->carried.at[i] = otc_next_carried(&l->step, i, previous, next[i]);
    otc_release_variable(previous);
  }
  /* What was empty until then gets further chances. */
  if (l->number >= COPYING_ITERATIONS && (l->number & (l->number - 1)) == 0)
    otc_start_growing(l->growing, &l->step, l->runner->engine, &l->carried);
  for (int i = 0; i < exit->stacked_count; i++)
    OTC_TRY(push(l, &l->stacks[i], next[exit->carried_count + i]));
  int64_t proceeds = true;
  if (proceed) OTC_TRY(otc_read_number(l->runner, l->node, proceed, &proceeds));
  l->is_counted &= proceeds && (!proceed || proceed->is_constant);
  if (!proceeds) l->limit = l->number + 1;
  return OTC_OK;
}

static otc_status run_iteration(otc_running_loop *l) {
  otc_variables inputs = {0}, results = {0};
  int body = l->step.exit->bodies[0];
  otc_site site = l->step.site;
  site.is_iteration = true;
  otc_status status =
      body < 0 ? OTC_OK
               : otc_set_random_stream(l->runner, otc_digest_int((otc_digest){l->stream}, l->number).low);
  if (!status) status = otc_iteration_inputs(&l->step, l->number, l->carried.at, &inputs);
  if (status)
    otc_release_variables(&inputs);
  else
    status = body < 0 ? otc_run_site(l->runner, site, inputs, &results)
                      : otc_run_subgraph(l->runner, body, inputs, &results);
  if (!status) status = take_results(l, &results);
  otc_release_variables(&results);
  return status;
}

static otc_status read_limit(otc_running_loop *l) {
  otc_variable *limit = l->step.operands->at[OTC_LOOP_LIMIT],
               *condition = l->step.operands->at[OTC_LOOP_CONDITION];
  int64_t most = INT64_MAX, starts = true;
  if (limit) OTC_TRY(otc_read_number(l->runner, l->node, limit, &most));
  if (condition) OTC_TRY(otc_read_number(l->runner, l->node, condition, &starts));
  l->limit = starts ? otc_min_i64(most, l->step.iterations) : 0;
  l->is_counted = !limit || limit->is_constant;
  return OTC_OK;
}

static otc_status iterate(otc_running_loop *l, otc_variables *locals) {
  const otc_exit *exit = l->step.exit;
  otc_engine *engine = l->runner->engine;
  otc_variable *const *operands = l->step.operands->at + OTC_LOOP_FIRST_CARRIED;
  OTC_TRY(read_limit(l));
  for (int i = 0; i < exit->carried_count; i++)
    otc_add_variable(&l->carried, otc_next_carried(&l->step, i, NULL, operands[i]));
  for (int i = 0; i < exit->sliced_count; i++)
    OTC_TRY(otc_make_resident(engine, operands[exit->carried_count + i]));
  for (; l->number < l->limit; l->number++) {
    if (l->number == SETTLING_ITERATIONS && l->limit - l->number > FEWEST_STEADY_ITERATIONS &&
        l->runner->mode == OTC_JUST_RUN && !engine->plans_only)
      OTC_TRY(otc_run_steady_iterations(l), "node '%s' (%s)", l->node->name, l->node->op_type);
    OTC_TRY(run_iteration(l), "node '%s' (%s): iteration %" PRId64, l->node->name, l->node->op_type,
            l->number);
  }
  for (int i = 0; i < exit->carried_count; i++) {
    if (l->growing[i].start) OTC_TRY(otc_join_parts(&l->growing[i], engine, &l->carried.at[i]));
    otc_add_variable(locals, otc_hold_variable(l->carried.at[i]));
  }
  for (int i = 0; i < exit->stacked_count; i++) {
    const otc_stack *s = &l->stacks[i];
    otc_variable *rows =
        l->number ? otc_stacked_variable(&l->step, i, s->first_row, l->number, l->is_counted) : NULL;
    otc_add_variable(locals, rows);
    if (!rows) continue;
    rows->feed.block = otc_hold(s->rows).block;
    rows->feed.resident = s->rows.resident;
    rows->feed.tensor.data = otc_uses_host_memory(engine) ? s->rows.resident : NULL;
  }
  return exit->bodies[0] < 0 ? OTC_OK : otc_set_random_stream(l->runner, l->stream);
}

otc_status otc_run_loop(otc_runner *runner, const otc_program *program, const otc_variables *operands,
                        otc_variables *locals) {
  const otc_exit *exit = &program->segment.exit;
  otc_running_loop l = {runner,
                        otc_loop_step_of(program, operands, locals),
                        &program->model->nodes.at[exit->node],
                        .stream = otc_random_stream(runner) + 1,
                        .growing =
                            otc_or_abort(calloc((size_t)exit->carried_count + 1, sizeof(otc_growing_result))),
                        .stacks = otc_or_abort(calloc((size_t)exit->stacked_count + 1, sizeof(otc_stack)))};
  otc_status status = iterate(&l, locals);
  for (int i = 0; i < exit->stacked_count; i++) {
    otc_release_variable(l.stacks[i].first_row);
    otc_release_feed(&l.stacks[i].rows);
  }
  free(l.stacks);
  for (int i = 0; i < exit->carried_count; i++) otc_release_growing_result(&l.growing[i]);
  free(l.growing);
  otc_release_variables(&l.carried);
  return status;
}
