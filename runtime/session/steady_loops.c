/* Runs the iterations of a loop that has settled on one plan, with no matching, allocating or waiting.
 *
 * Each tensor that changes gets a ring of rows, and iteration n of a batch uses row n. What is carried is
 * read from the row before, so the first iteration reads the last row. Every batch then has the same
 * addresses, and on a GPU it is one CUDA graph, between a copy of its slices and a copy of what it stacks.
 *
 * For h = f(h, x[t]) in batches of 4, a batch first copies four slices of x into their ring. Its
 * iterations then read h from rows 3, 0, 1 and 2, and write it to rows 0, 1, 2 and 3. So the last h of one
 * batch is already where the next batch looks for it. */
#include "runtime/session/loops.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_BATCH = 32, BATCH_BYTES = 4 << 20, NUMBER_PITCH = 16, NUMBERS_AT_ONCE = 1 << 13 };

typedef struct {
  char *rows;
  size_t bytes, pitch; /* of a row */
} ring;

/* Where a buffer lies in iteration n: in row n - `lag` of a ring, or if there is none in its present place.
 */
typedef struct {
  const ring *ring;
  int lag;
} binding;

typedef struct {
  otc_running_loop *loop;
  otc_variables inputs; /* of the next iteration */
  otc_arena arena;
  otc_plan *plan;
  const otc_yield *carried, *stacked;
  ring *rings;       /* the outputs', the slices', and then the iteration number's */
  binding *bindings; /* by buffer */
  bool reads_number;
  int batch, count; /* iterations: at most, and in the present batch */
  otc_feed numbers; /* a table of them */
} steady;

static const otc_exit *exit_of(const steady *s) { return s->loop->step.exit; }
static otc_device *device_of(const steady *s) { return s->plan->engine->device; }
static ring *slice_ring(const steady *s, int slice) { return &s->rings[s->plan->outputs.count + slice]; }

static otc_variable *sliced(const steady *s, int slice) {
  return s->loop->step.operands->at[OTC_LOOP_FIRST_CARRIED + exit_of(s)->carried_count + slice];
}

/* ---- Whether the plan serves every iteration ---- */

/* Among the iteration's inputs, counted from the first that is carried; INT_MAX for any other. */
static int role_of(const steady *s, int slot) {
  const otc_loop_step *step = &s->loop->step;
  int number = step->exit->bodies[0], role = INT32_MAX;
  if (number < 0) return slot < OTC_RANDOM_SLOT ? otc_local_slot(0) - slot - step->locals->count - 1 : role;
  const otc_body *body = step->model->bodies.at[number];
  for (int i = 0; i < body->inputs.count; i++)
    if (body->inputs.at[i].tensor == slot) role = i - (step->exit->has_counters ? OTC_LOOP_FIRST_CARRIED : 0);
  return role;
}

static bool is_number(const steady *s, int role) { return role == (exit_of(s)->has_counters ? -2 : -1); }

static bool is_own_input(const steady *s, const otc_yield *yield, int role) {
  return yield->kind == OTC_YIELD_INPUT &&
         role_of(s, s->plan->program->segment.inputs.at[yield->index].slot) == role;
}

static bool is_passed_on(const steady *s, int carried) {
  const otc_yield *yield = &s->carried[carried]; /* a reshape of the input is of that kind too */
  return is_own_input(s, yield, carried) &&
         otc_shape_equal(&yield->shape, &s->plan->program->segment.inputs.at[yield->index].shape);
}

static bool stacks_number(const steady *s, int stacked) {
  return is_own_input(s, &s->stacked[stacked], exit_of(s)->has_counters ? -2 : -1);
}

static bool changes(const steady *s, int role) {
  if (role >= 0 && role < exit_of(s)->carried_count) return !is_passed_on(s, role);
  return is_number(s, role) || (role >= 0 && role < exit_of(s)->carried_count + exit_of(s)->sliced_count);
}

static bool is_like(const steady *s, const otc_yield *yield, const otc_variable *variable) {
  otc_shape shape = otc_shape_value(&yield->shape);
  return yield->kind == OTC_YIELD_OUTPUT && variable->kind == OTC_INPUT &&
         yield->dtype == variable->feed.tensor.dtype &&
         otc_shape_equal(&shape, &variable->feed.tensor.shape) &&
         otc_tensor_bytes(&variable->feed.tensor) ==
             otc_tensor_bytes(&s->plan->outputs.at[yield->index].tensor);
}

static bool goes_on(const steady *s, const otc_yield *condition) {
  return condition->kind == OTC_YIELD_NOTHING || is_own_input(s, condition, -1) ||
         (condition->kind == OTC_YIELD_LITERAL && condition->values && *(const uint8_t *)condition->values);
}

/* Carried values that are one output share a ring, so they must be one tensor already. */
static bool has_own_ring(const steady *s, int carried) {
  otc_variable *const *values = s->loop->carried.at;
  for (int i = 0; i < carried; i++)
    if (!is_passed_on(s, i) && s->carried[i].index == s->carried[carried].index &&
        (!values[i]->feed.resident || values[i]->feed.resident != values[carried]->feed.resident))
      return false;
  return true;
}

static bool has_steady_results(steady *s) {
  const otc_exit *end = &s->plan->program->segment.exit;
  int first = otc_first_carried_result(exit_of(s));
  if (end->kind != OTC_EXIT_RETURN || end->draws || (first && !goes_on(s, end->operands.at))) return false;
  s->carried = end->operands.at + first;
  s->stacked = s->carried + exit_of(s)->carried_count;
  for (int i = 0; i < exit_of(s)->carried_count; i++)
    if (!is_passed_on(s, i) && !(is_like(s, &s->carried[i], s->loop->carried.at[i]) && has_own_ring(s, i)))
      return false;
  for (int i = 0; i < exit_of(s)->stacked_count; i++)
    if (!stacks_number(s, i) && !is_like(s, &s->stacked[i], s->loop->stacks[i].first_row)) return false;
  return true;
}

/* On the CPU, an index that is out of range is best reported with its iteration. */
static bool is_steady(steady *s) {
  const otc_program *program = s->plan->program;
  if (!s->plan->loaded || s->plan->live || program->interprets ||
      (program->fault_count && device_of(s)->host_memory))
    return false;
  if (!s->plan->steps.count || !has_steady_results(s)) return false;
  for (const otc_segment_input *input = program->segment.inputs.at; input < OTC_END(program->segment.inputs);
       input++)
    if (changes(s, role_of(s, input->slot)) && (input->values || input->sizes)) return false;
  for (const otc_plan_step *step = s->plan->steps.at; step < OTC_END(s->plan->steps); step++)
    if (step->routine && step->routine->table_bytes) return false;
  for (int i = 0; i < program->outputs.count; i++) {
    if (program->buffers.at[program->outputs.at[i].buffer].kind != OTC_COMPUTED_BUFFER) return false;
    for (int k = 0; k < i; k++)
      if (program->outputs.at[k].buffer == program->outputs.at[i].buffer) return false;
  }
  return true;
}

/* ---- Memory ---- */

static size_t alignment_of_rows(const steady *s) {
  for (const otc_plan_step *step = s->plan->steps.at; step < OTC_END(s->plan->steps); step++)
    if (step->routine && !device_of(s)->host_memory) return OTC_GPU_ALIGNMENT;
  return NUMBER_PITCH;
}

static size_t rounded_up(size_t bytes, size_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

/* False if even a short batch would not stay in the cache; such iterations are long enough for the host. */
static bool size_rings(steady *s, size_t *bytes) {
  int outputs = s->plan->outputs.count, count = outputs + exit_of(s)->sliced_count + 1;
  size_t pitches = 0;
  s->rings = OTC_NEW(&s->arena, ring, count);
  for (int i = 0; i < count; i++) {
    const otc_tensor *whole = i < outputs     ? &s->plan->outputs.at[i].tensor
                              : i + 1 < count ? &sliced(s, i - outputs)->feed.tensor
                                              : NULL;
    size_t row =
        !whole ? sizeof(int64_t) : otc_tensor_bytes(whole) / (i < outputs ? 1 : (size_t)whole->shape.dims[0]);
    s->rings[i] = (ring){NULL, row, whole ? rounded_up(row, alignment_of_rows(s)) : NUMBER_PITCH};
    pitches += s->rings[i].pitch;
  }
  s->batch = (int)otc_min_i64(LONGEST_BATCH, BATCH_BYTES / otc_max_i64((int64_t)pitches, 1));
  *bytes = (size_t)s->batch * pitches + (size_t)count * OTC_GPU_ALIGNMENT;
  return s->batch >= 2;
}

static otc_status place_rings(steady *s, size_t bytes) {
  otc_loop_batch *batch = &s->plan->loop_batch;
  if (batch->bytes < bytes) {
    OTC_TRY(otc_plan_alloc(s->plan, bytes, &batch->memory));
    batch->bytes = bytes;
  }
  char *next = batch->memory;
  for (ring *r = s->rings; r <= slice_ring(s, exit_of(s)->sliced_count); r++) {
    r->rows = next;
    next += rounded_up((size_t)s->batch * r->pitch, OTC_GPU_ALIGNMENT);
  }
  return OTC_OK;
}

static otc_status bind_buffers(steady *s) {
  otc_plan *plan = s->plan;
  const otc_program *program = plan->program;
  s->bindings = OTC_NEW(&s->arena, binding, program->buffers.count);
  for (int i = 0; i < plan->outputs.count; i++)
    s->bindings[program->outputs.at[i].buffer].ring = &s->rings[i];
  for (int i = 0; i < exit_of(s)->stacked_count; i++) s->reads_number |= stacks_number(s, i);
  for (int id = 0; id < program->buffers.count; id++) {
    if (program->buffers.at[id].kind != OTC_INPUT_BUFFER) continue;
    int input = program->buffers.at[id].input, role = role_of(s, program->segment.inputs.at[input].slot);
    s->reads_number |= is_number(s, role);
    if (!changes(s, role)) {
      OTC_TRY(otc_make_resident(plan->engine, program->matched.inputs[input]));
      OTC_TRY(otc_place_input(plan, id, &program->matched.inputs[input]->feed));
    } else if (role >= 0 && role < exit_of(s)->carried_count) {
      s->bindings[id] = (binding){&s->rings[s->carried[role].index], 1};
    } else {
      s->bindings[id].ring =
          slice_ring(s, role < 0 ? exit_of(s)->sliced_count : role - exit_of(s)->carried_count);
    }
  }
  return otc_engine_reserve(plan->engine, plan->scratch_bytes);
}

static char *row_of(const steady *s, const ring *r, int row) {
  return r->rows + (size_t)((row + s->batch) % s->batch) * r->pitch;
}

static otc_status copy_rows(const steady *s, char *to, size_t to_pitch, const char *from, size_t from_pitch,
                            size_t bytes) {
  bool is_dense = to_pitch == bytes && from_pitch == bytes;
  for (size_t row = 0; row < (is_dense ? 1 : (size_t)s->count); row++)
    OTC_TRY(otc_copy_bytes(device_of(s), OTC_WITHIN_DEVICE, to + row * to_pitch, from + row * from_pitch,
                           is_dense ? (size_t)s->count * bytes : bytes));
  return OTC_OK;
}

static const char *on_device(const otc_feed *feed) {
  return feed->resident ? feed->resident : feed->tensor.data;
}

/* The most iterations between two waits for the device. */
static int64_t span_of(const steady *s) { return (int64_t)(NUMBERS_AT_ONCE / s->batch) * s->batch; }

/* An upload waits for the device, so many numbers go at once. */
static otc_status fetch_numbers(steady *s, int64_t done) {
  otc_engine *engine = s->plan->engine;
  int64_t span = span_of(s);
  if (done % span == 0) {
    int64_t count = otc_min_i64(span, s->loop->limit - s->loop->number), (*table)[2];
    size_t bytes = (size_t)count * NUMBER_PITCH;
    if (!s->numbers.block) OTC_TRY(otc_take_block(&engine->blocks, engine->device, bytes, &s->numbers.block));
    OTC_TRY(otc_host_alloc(bytes, (void **)&table));
    for (int64_t i = 0; i < count; i++) table[i][0] = table[i][1] = s->loop->number + i;
    otc_status status = otc_copy_bytes(engine->device, OTC_TO_DEVICE, s->numbers.block->memory, table, bytes);
    free(table);
    OTC_TRY(status);
  }
  return copy_rows(s, slice_ring(s, exit_of(s)->sliced_count)->rows, NUMBER_PITCH,
                   (char *)s->numbers.block->memory + done % span * NUMBER_PITCH, NUMBER_PITCH, NUMBER_PITCH);
}

/* ---- Batches ---- */

static void go_to_iteration(const steady *s, int n) {
  for (int id = 0; id < s->plan->program->buffers.count; id++)
    if (s->bindings[id].ring)
      s->plan->places[id].start = row_of(s, s->bindings[id].ring, n - s->bindings[id].lag);
}

static otc_status launch_batch(void *context) {
  const steady *s = context;
  for (int n = 0; n < s->count; n++) {
    go_to_iteration(s, n);
    for (int i = 0; i < s->plan->steps.count; i++) OTC_TRY(otc_plan_run_step(s->plan, &s->plan->steps.at[i]));
  }
  return OTC_OK;
}

static otc_status run_batch(steady *s, int64_t done) {
  otc_running_loop *l = s->loop;
  /* What is enqueued cannot be cancelled, so the host stays only so far ahead of a GPU. */
  if (done && done % span_of(s) == 0) OTC_TRY(otc_device_wait(device_of(s)));
  OTC_TRY(otc_stop_if_cancelled(s->plan));
  for (int i = 0; i < exit_of(s)->sliced_count; i++) {
    const ring *r = slice_ring(s, i);
    OTC_TRY(copy_rows(s, r->rows, r->pitch, on_device(&sliced(s, i)->feed) + (size_t)l->number * r->bytes,
                      r->bytes, r->bytes));
  }
  if (s->reads_number) OTC_TRY(fetch_numbers(s, done));
  go_to_iteration(s, 0);
  OTC_TRY(s->count == s->batch ? otc_run_loop_batch(s->plan, launch_batch, s) : launch_batch(s));
  for (int i = 0; i < exit_of(s)->stacked_count; i++) {
    const ring *r =
        stacks_number(s, i) ? slice_ring(s, exit_of(s)->sliced_count) : &s->rings[s->stacked[i].index];
    char *rows;
    OTC_TRY(otc_extend_stack(l, &l->stacks[i], s->count, &rows));
    OTC_TRY(copy_rows(s, rows, r->bytes, r->rows, r->pitch, r->bytes));
  }
  l->number += s->count;
  return OTC_OK;
}

static otc_status take_carried(const steady *s, int index) {
  otc_engine *engine = s->plan->engine;
  const ring *r = &s->rings[s->carried[index].index];
  otc_variable *old = s->loop->carried.at[index];
  otc_feed feed = {true, old->feed.tensor};
  OTC_TRY(otc_take_block(&engine->blocks, engine->device, r->bytes, &feed.block));
  feed.resident = feed.block->memory;
  feed.tensor.data = otc_uses_host_memory(engine) ? feed.resident : NULL;
  otc_variable *made = s->loop->carried.at[index] = otc_new_variable(feed, old->id);
  memcpy(made->sources, old->sources, sizeof made->sources);
  otc_release_variable(old);
  return otc_copy_bytes(engine->device, OTC_WITHIN_DEVICE, feed.resident, row_of(s, r, s->count - 1),
                        r->bytes);
}

static otc_status run_batches(void *context, otc_plan *plan) {
  steady *s = context;
  otc_running_loop *l = s->loop;
  size_t bytes;
  s->plan = plan;
  if (!is_steady(s) || !size_rings(s, &bytes)) return OTC_OK;
  OTC_TRY(otc_admit_to_capture(plan));
  OTC_TRY(place_rings(s, bytes));
  OTC_TRY(bind_buffers(s));
  for (int i = 0; i < exit_of(s)->carried_count; i++) {
    if (is_passed_on(s, i)) continue;
    const ring *r = &s->rings[s->carried[i].index];
    OTC_TRY(otc_make_resident(plan->engine, l->carried.at[i]));
    OTC_TRY(otc_copy_bytes(device_of(s), OTC_WITHIN_DEVICE, row_of(s, r, -1),
                           on_device(&l->carried.at[i]->feed), r->bytes));
  }
  for (int64_t first = l->number; l->number < l->limit - 1;) {
    s->count = (int)otc_min_i64(s->batch, l->limit - 1 - l->number);
    OTC_TRY(run_batch(s, l->number - first));
  }
  for (int i = 0; i < exit_of(s)->carried_count; i++)
    if (!is_passed_on(s, i)) OTC_TRY(take_carried(s, i));
  return plan->program->fault_count ? otc_plan_check(plan) : OTC_OK;
}

otc_status otc_run_steady_iterations(otc_running_loop *loop) {
  steady s = {loop};
  otc_site site = loop->step.site;
  site.is_iteration = true;
  if (loop->step.exit->bodies[0] >= 0) site = otc_start_of(loop->step.model, loop->step.exit->bodies[0]);
  otc_status status = otc_iteration_inputs(&loop->step, loop->number, loop->carried.at, &s.inputs);
  if (!status) status = otc_visit_first_plan(loop->runner, site, &s.inputs, run_batches, &s);
  otc_release_variables(&s.inputs);
  otc_release_feed(&s.numbers);
  otc_arena_release(&s.arena);
  return status;
}
