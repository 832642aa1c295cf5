/* CUDA graphs and address tables, on the cuda device, whose operations are counted on their way through. */
#include "runtime/session/session.h"
#include "tests/import/files.h"
#include <stdlib.h>
#include <string.h>

enum { SIDE = 16, CELLS = SIDE * SIDE };

static otc_model *model;
static otc_session *session;
static otc_engine *engine;
static otc_plan *plan;
static float x[CELLS];
static otc_feed feed;

static const otc_device_ops *real;
static otc_device_ops counting;
static struct {
  int launches, records, replays, tabulations;
  bool cuda_graph;
  bool refuse_recorded, refuse_direct; /* launches */
} seen;

static otc_status launch(otc_device *device, void *kernel, const otc_launch *shape, void *const *arguments) {
  if (seen.cuda_graph ? seen.refuse_recorded : seen.refuse_direct) return otc_fail("a planted failure");
  seen.launches += !seen.cuda_graph;
  return real->launch(device, kernel, shape, arguments);
}

static otc_status record(otc_device *device, otc_device_work *work, void *context, void **cuda_graph) {
  seen.records++;
  seen.cuda_graph = true;
  otc_status status = real->record(device, work, context, cuda_graph);
  seen.cuda_graph = false;
  return status;
}

static otc_status replay(otc_device *device, void *cuda_graph) {
  seen.replays++;
  return real->replay(device, cuda_graph);
}

static void start(const Onnx__GraphProto *graph, otc_shape shape) {
  model = expect_loaded(MODEL((Onnx__GraphProto *)graph));
  expect_success(otc_session_create(model, &(otc_options){sizeof(otc_options), .device = "cuda"}, &session));
  DLTensor input = {x, {kDLCPU}, shape.rank, {kDLFloat, 32, 1}, shape.dims};
  expect_success(otc_session_bind(session, "x", &input));
  expect_success(otc_session_plan(session));
  engine = &session->engine;
  plan = session->plan;
  expect_success(otc_engine_enter(engine));
  real = engine->device->ops;
  counting = *real;
  counting.launch = launch;
  counting.record = record;
  counting.replay = replay;
  engine->device->ops = &counting;
  memset(&seen, 0, sizeof seen);
  feed = (otc_feed){true, otc_tensor_dense(OTC_F32, &shape, x)};
  expect_success(otc_plan_load(plan));
}

/* A library call, then a kernel that reads its result from scratch memory. */
static void start_negated_square(void) {
  start(GRAPH(NODES(NODE("t", "MatMul", FROM("x", "x")), NODE("y", "Neg", FROM("t")))),
        (otc_shape){.rank = 2, .dims = {SIDE, SIDE}});
  assert_int_equal(plan->steps.count, 2);
  assert_non_null(plan->steps.at[0].routine);
}

static int finish(__attribute__((unused)) void **state) {
  otc_engine_leave(engine);
  otc_session_free(session);
  otc_model_free(model);
  return 0;
}

/* Both models sum SIDE squares. Each run has new inputs, so that one that computes nothing shows. */
static void run(void) {
  static int turn;
  float value = (float)++turn;
  for (int i = 0; i < CELLS; i++) x[i] = value;
  if (feed.resident) expect_success(real->upload(engine->device, feed.resident, x, sizeof x));
  expect_success(otc_plan_run(plan, &feed));
  assert_true(*(float *)plan->outputs.at[0].tensor.data == -SIDE * value * value);
}

static void run_and_expect(int launches, int records, int replays) {
  run();
  assert_int_equal(seen.launches, launches);
  assert_int_equal(seen.records, records);
  assert_int_equal(seen.replays, replays);
}

static void move_scratch(void) { expect_success(otc_engine_reserve(engine, engine->scratch_bytes + 1)); }

static void move_input(void) { expect_success(otc_plan_alloc(plan, sizeof x, &feed.resident)); }

#define TEST(name) static void name(__attribute__((unused)) void **state)

TEST(the_second_run_records_and_later_ones_replay) {
  start_negated_square();
  run_and_expect(1, 0, 0);
  run_and_expect(1, 1, 1);
  run_and_expect(1, 1, 2);
}

TEST(a_conv_is_replayed) {
  start(GRAPH(NODES(NODE("t", "Conv", FROM("x", "x")), NODE("y", "Neg", FROM("t")))),
        (otc_shape){.rank = 4, .dims = {SIDE, SIDE, 1, 1}});
  assert_non_null(plan->steps.at[0].routine);
  for (int i = 0; i < 3; i++) run();
  assert_int_equal(seen.replays, 2);
}

TEST(moved_memory_is_recorded_again) {
  start_negated_square();
  run();
  run();
  move_scratch();
  run_and_expect(1, 2, 2);
  move_input();
  run_and_expect(1, 3, 3);
  run_and_expect(1, 3, 4);
}

TEST(addresses_that_take_turns_each_have_a_graph) {
  start_negated_square();
  void *turns[2];
  for (int i = 0; i < 2; i++) expect_success(otc_plan_alloc(plan, sizeof x, &turns[i]));
  for (int i = 0; i < 20; i++) {
    feed.resident = turns[i % 2];
    run();
  }
  feed.resident = turns[0];
  run_and_expect(1, 2, 20);
}

TEST(an_address_that_never_repeats_is_replayed_from_a_copy) {
  start_negated_square();
  for (int i = 0; i < 20; i++) {
    move_input();
    run();
  }
  move_input();
  /* It launches in the first run, and in the one that finds no room for another graph. */
  run_and_expect(2, OTC_MAX_CUDA_GRAPHS + 1, 19);
}

TEST(a_carried_output_is_replayed) {
  start(GRAPH(NODES(NODE("y", "Neg", FROM("x")))), (otc_shape){.rank = 1, .dims = {CELLS}});
  for (int i = 0; i < CELLS; i++) x[i] = (float)i;
  otc_engine_leave(engine);
  expect_success(otc_session_carry(session, "y", "x"));
  for (int i = 0; i < 21; i++) expect_success(otc_session_run(session));
  float last;
  expect_success(otc_engine_enter(engine));
  expect_success(real->download(engine->device, &last,
                                (float *)otc_session_output(session, 0)->data + CELLS - 1, sizeof last));

  assert_true(last == 1 - CELLS);
  assert_int_equal(seen.launches, 1);
  assert_int_equal(seen.replays, 20);
  assert_in_range(seen.records, 1, 3);
}

TEST(a_plan_with_no_intermediates_ignores_the_scratch_memory) {
  start(GRAPH(NODES(NODE("y", "Neg", FROM("x")))), (otc_shape){.rank = 1, .dims = {CELLS}});
  for (int i = 0; i < 3; i++) {
    move_scratch();
    expect_success(otc_plan_run(plan, &feed));
  }
  assert_int_equal(seen.records, 1);
}

TEST(steps_that_cannot_be_recorded_are_launched) {
  start_negated_square();
  seen.refuse_recorded = true;
  for (int i = 0; i < 5; i++) run();
  run_and_expect(6, 3, 0);
  assert_non_null(strstr(plan->replay.last_failure, "a planted failure"));
}

TEST(a_step_that_fails_while_recording_spoils_only_its_own_run) {
  start_negated_square();
  run();
  seen.refuse_recorded = seen.refuse_direct = true;
  expect_failure(otc_plan_run(plan, &feed), "a planted failure");
  seen.refuse_recorded = seen.refuse_direct = false;
  run_and_expect(1, 2, 1);
}

static void tabulate(const otc_routine *routine, void *const pointers[OTC_CALL_SLOTS], void *table) {
  seen.tabulations++;
  memcpy(table, &pointers[OTC_CALL_Y], routine->table_bytes);
}

static void expect_table(int tabulations) {
  void *pointers[OTC_CALL_SLOTS], *entry;
  run();
  otc_call_pointers(plan, &plan->steps.at[0], pointers);
  expect_success(real->download(engine->device, &entry, pointers[OTC_CALL_TABLE], sizeof entry));
  assert_ptr_equal(entry, pointers[OTC_CALL_Y]);
  assert_int_equal(seen.tabulations, tabulations);
}

TEST(a_table_is_filled_only_when_an_address_changes) {
  start_negated_square();
  plan->steps.at[0].routine->table_bytes = sizeof(void *);
  plan->steps.at[0].routine->tabulate = tabulate;
  for (int i = 0; i < 3; i++) expect_table(1);
  move_input();
  expect_table(2);
  void *before = engine->scratch;
  move_scratch();
  expect_table(engine->scratch == before ? 2 : 3);
}

int main(void) {
  setenv("ONNX_TC_SEPARATE_BUFFERS", "0", 1);
#define ROW(name) cmocka_unit_test_teardown(name, finish)
  const struct CMUnitTest tests[] = {
      ROW(the_second_run_records_and_later_ones_replay),
      ROW(a_conv_is_replayed),
      ROW(moved_memory_is_recorded_again),
      ROW(addresses_that_take_turns_each_have_a_graph),
      ROW(an_address_that_never_repeats_is_replayed_from_a_copy),
      ROW(a_carried_output_is_replayed),
      ROW(a_plan_with_no_intermediates_ignores_the_scratch_memory),
      ROW(steps_that_cannot_be_recorded_are_launched),
      ROW(a_step_that_fails_while_recording_spoils_only_its_own_run),
      ROW(a_table_is_filled_only_when_an_address_changes),
  };
  return cmocka_run_group_tests(tests, enter_scratch_folder, remove_scratch_folder);
}
