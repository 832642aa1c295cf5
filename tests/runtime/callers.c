/* What a program that embeds the library relies on, on the device that the command line names. */
#include "runtime/session/session.h"
#include "tests/import/files.h"
#include "tests/runtime/memory.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { ROWS = 3, SIDE = 32, ROOM = 4 * ROWS * SIDE, UNTOUCHED = -7777 };

/* The linker sends our own allocations through these, and no other library's. */
static _Atomic long allocations;
// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl37-c,cert-dcl51-cpp)
#define COUNTED(type, name, parameters, arguments)                                                           \
  type __real_##name parameters;                                                                             \
  type __wrap_##name parameters {                                                                            \
    allocations++;                                                                                           \
    return __real_##name arguments;                                                                          \
  }
COUNTED(void *, malloc, (size_t a), (a))
COUNTED(void *, calloc, (size_t a, size_t b), (a, b))
COUNTED(void *, realloc, (void *a, size_t b), (a, b))
COUNTED(int, posix_memalign, (void **a, size_t b, size_t c), (a, b, c))
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl37-c,cert-dcl51-cpp)

static otc_options options = OTC_OPTIONS_INIT;
static otc_model *model;
static otc_session *session;
static const DLDataType floats = {kDLFloat, 32, 1};

static void start(const Onnx__GraphProto *graph) {
  model = expect_loaded(MODEL((Onnx__GraphProto *)graph));
  expect_success(otc_session_create(model, &options, &session));
}

static int finish(__attribute__((unused)) void **state) {
  otc_session_free(session);
  otc_model_free(model);
  session = NULL;
  model = NULL;
  return 0;
}

/* y = x - x * w, where w moves each column to the next. It is a library call and then a kernel that reads x.
 */
static void start_differences(void) {
  static float w[SIDE * SIDE];
  for (int k = 0; k < SIDE; k++) w[k * SIDE + (k + 1) % SIDE] = 1;
  start(GRAPH(NODES(NODE("t", "MatMul", FROM("x", "w")), NODE("y", "Sub", FROM("x", "t"))),
              INITIALIZERS(TENSOR("w", FLOAT, DIMS(SIDE, SIDE), .n_float_data = COUNT(w), .float_data = w))));
}

typedef struct {
  int64_t strides[2], first;
} layout;

static const layout layouts[] = {
    {{SIDE, 1}}, {{SIDE, 1}, 1}, {{1, ROWS}}, {{3 * SIDE, 2}, 5}, {{-SIDE, -1}, ROWS *SIDE}};
static int64_t place(const layout *l, int row, int column) {
  return l->first + row * l->strides[0] + column * l->strides[1];
}

static DLTensor matrix(void *buffer, bool on_gpu, const layout *l, int rows) {
  static _Thread_local int64_t shapes[ROWS + 1][2];
  memcpy(shapes[rows], (int64_t[]){rows, SIDE}, sizeof shapes[rows]);
  return (DLTensor){buffer,
                    {on_gpu ? kDLCUDA : kDLCPU},
                    2,
                    floats,
                    shapes[rows],
                    (int64_t *)l->strides,
                    (uint64_t)l->first * sizeof(float)};
}

static float square(int64_t position) { return (float)(position * position % 1009); }

static void *new_filled(bool on_gpu, bool with_squares) {
  float values[ROOM];
  for (int i = 0; i < ROOM; i++) values[i] = with_squares ? square(i) : UNTOUCHED;
  return new_buffer(on_gpu, values, sizeof values);
}

static bool holds_differences(bool on_gpu, void *buffer, const layout *from, const layout *to,
                              bool in_place) {
  float actual[ROOM], expected[ROOM];
  for (int i = 0; i < ROOM; i++) expected[i] = in_place ? square(i) : UNTOUCHED;
  for (int row = 0; row < ROWS; row++)
    for (int k = 0; k < SIDE; k++)
      expected[place(to, row, k)] =
          square(place(from, row, k)) - square(place(from, row, (k + SIDE - 1) % SIDE));
  read_buffer(on_gpu, actual, buffer, sizeof actual);
  bool equal = true;
  for (int i = 0; i < ROOM; i++) equal &= actual[i] == expected[i];
  return equal;
}

static void bind_both(otc_session *s, DLTensor x, DLTensor y) {
  expect_success(otc_session_bind(s, "x", &x));
  expect_success(otc_session_bind_output(s, "y", &y));
}

TEST(buffers_may_be_anywhere_and_have_any_strides) {
  start_differences();
  for (int sides = 0; sides < (has_gpu() ? 4 : 1); sides++)
    for (size_t pair = 0; pair < COUNT(layouts) * COUNT(layouts); pair++) {
      const layout *from = &layouts[pair % COUNT(layouts)], *to = &layouts[pair / COUNT(layouts)];
      void *x = new_filled(sides & 1, true), *y = new_filled(sides & 2, false);
      bind_both(session, matrix(x, sides & 1, from, ROWS), matrix(y, sides & 2, to, ROWS));
      expect_success(otc_session_run(session));
      assert_true(holds_differences(sides & 2, y, from, to, false));
      assert_ptr_equal(otc_session_output(session, 0)->data, (float *)y + to->first);
      free_buffer(sides & 1, x);
      free_buffer(sides & 2, y);
    }
}

TEST(an_output_may_overwrite_an_input) {
  start_differences();
  for (size_t i = 0; i < COUNT(layouts); i++) {
    void *x = new_filled(has_gpu(), true);
    bind_both(session, matrix(x, has_gpu(), layouts, ROWS), matrix(x, has_gpu(), &layouts[i], ROWS));
    expect_success(otc_session_run(session));
    assert_true(holds_differences(has_gpu(), x, layouts, &layouts[i], true));
    free_buffer(has_gpu(), x);
  }
}

TEST(an_output_whose_size_depends_on_data_can_be_bound) {
  start(GRAPH(NODES(NODE("y", "NonZero", FROM("x")))));
  float values[] = {0, 9, 5, 9, 0, 9, 7, 9};
  int64_t found[] = {-1, -1}, count = 4, stride = 2, shape[] = {1, 2};
  void *x = new_buffer(has_gpu(), values, sizeof values), *y = new_buffer(has_gpu(), found, sizeof found);
  DLDevice device = {has_gpu() ? kDLCUDA : kDLCPU};
  bind_both(session, (DLTensor){x, device, 1, floats, &count, &stride},
            (DLTensor){y, device, 2, {kDLInt, 64, 1}, shape});
  expect_success(otc_session_run(session));
  read_buffer(has_gpu(), found, y, sizeof found);
  assert_true(found[0] == 1 && found[1] == 3);
  expect_success(otc_session_bind(session, "x", &(DLTensor){x, device, 1, floats, &count}));
  expect_failure(otc_session_run(session), "output 'y' is int64[1,3], but it is bound to int64[1,2]");
  expect_success(otc_session_try_plan(session));
  assert_null(otc_session_output(session, 0));
  expect_success(otc_session_bind(session, "x", &(DLTensor){NULL, device, 1, floats, &count}));
  expect_failure(otc_session_plan(session), "must run to find its steps and shapes");
  free_buffer(has_gpu(), x);
  free_buffer(has_gpu(), y);
}

TEST(shapes_are_known_without_data) {
  start_differences();
  DLTensor x = matrix(NULL, false, layouts, 2);
  expect_success(otc_session_bind(session, "x", &x));
  expect_success(otc_session_plan(session));
  assert_memory_equal(otc_session_output(session, 0)->shape, x.shape, 2 * sizeof *x.shape);
  assert_int_equal(otc_session_kernels_compiled(session), 0);
  expect_failure(otc_session_run(session), "input 'x' is bound to a tensor that has no data");
}

TEST(a_warm_run_allocates_nothing) {
  if (strcmp(options.device, "ref") == 0) skip();
  start_differences();
  for (int on_gpu = 0; on_gpu <= has_gpu(); on_gpu++)
    for (size_t i = 0; i <= COUNT(layouts); i++) {
      bool binds_output = i < COUNT(layouts);
      const layout *l = &layouts[i % COUNT(layouts)];
      void *x = new_filled(on_gpu, true), *y = new_filled(on_gpu, false);
      long at_first = allocations, when_warm = 0;
      for (int turn = 0; turn < 8; turn++) {
        if (turn == 4) when_warm = allocations;
        DLTensor in = matrix(x, on_gpu, l, ROWS - turn % 2), out = matrix(y, on_gpu, l, ROWS - turn % 2);
        expect_success(otc_session_bind(session, "x", &in));
        expect_success(otc_session_bind_output(session, "y", binds_output ? &out : NULL));
        expect_success(turn & 2 ? otc_session_enqueue(session, NULL) : otc_session_run(session));
      }
      expect_success(otc_session_wait(session));
      if (!i && !on_gpu) assert_true(when_warm > at_first);
      assert_int_equal(allocations, when_warm);
      free_buffer(on_gpu, x);
      free_buffer(on_gpu, y);
    }
}

TEST(work_goes_on_the_callers_stream_and_nothing_waits) {
  if (!has_gpu()) skip();
  start_differences();
  for (int turn = 0; turn < 4; turn++) {
    void *x = new_filled(true, true), *y = new_filled(true, false), *stream = new_stream();
    bind_both(session, matrix(x, true, layouts, ROWS), matrix(y, true, layouts, ROWS));
    for (int run = 0; run < 3; run++) {
      long work = work_on(stream), waits = waits_for(stream);
      expect_success(otc_session_enqueue(session, stream));
      assert_true(work_on(stream) > work);
      if (turn) assert_int_equal(waits_for(stream), waits);
      if (run == 2) assert_int_equal(work_on(stream), work + 1); /* one graph */
    }
    free_stream(stream);
    expect_success(otc_session_wait(session));
    assert_true(holds_differences(true, y, layouts, layouts, false));
    free_buffer(true, x);
    free_buffer(true, y);
  }
}

TEST(an_enqueued_fault_is_reported_once) {
  if (!has_gpu()) skip();
  start(BARE_GRAPH(INPUTS(VALUE("x"), VALUE("k")), OUTPUTS(VALUE("y")),
                   NODES(NODE("y", "Gather", FROM("x", "k")))));
  int64_t one = 1, index = ROOM;
  void *x = new_filled(true, true), *k = new_buffer(true, &index, sizeof index), *y = new_filled(true, false);
  int64_t zero = 0;
  void *valid = new_buffer(true, &zero, sizeof zero);
  /* The second time, the plan with the fault has left the cache before the wait. */
  for (int later_plans = 0; later_plans <= 20; later_plans += 20) {
    for (int64_t count = 2; count <= 2 + later_plans; count++) {
      bind_both(session, (DLTensor){x, {kDLCUDA}, 1, floats, &count},
                (DLTensor){y, {kDLCUDA}, 1, floats, &one});
      expect_success(otc_session_bind(
          session, "k", &(DLTensor){count == 2 ? k : valid, {kDLCUDA}, 1, {kDLInt, 64, 1}, &one}));
      expect_success(otc_session_enqueue(session, NULL));
    }
    expect_failure(otc_session_wait(session), "an index is out of range");
    expect_success(otc_session_wait(session));
  }
  for (void **buffer = (void *[]){x, k, y, valid, NULL}; *buffer; buffer++) free_buffer(true, *buffer);
}

/* The conv is the last segment. It has no memory of its own, the freeing of which would wait anyway. */
TEST(freeing_a_session_waits_for_its_segments) {
  if (!has_gpu()) skip();
  start(BARE_GRAPH(INPUTS(VALUE("x"), VALUE("w"), VALUE("k")), OUTPUTS(VALUE("n"), VALUE("y")),
                   NODES(NODE("n", "NonZero", FROM("k")), NODE("y", "Conv", FROM("x", "w")))));
  int64_t image[] = {1, 1, ROWS, SIDE}, window[] = {1, 1, 1, 1};
  float three = 3, last;
  void *x = new_filled(true, true), *w = new_buffer(true, &three, sizeof three), *y = new_filled(true, false);
  bind_both(session, (DLTensor){x, {kDLCUDA}, 4, floats, image}, (DLTensor){y, {kDLCUDA}, 4, floats, image});
  expect_success(otc_session_bind(session, "w", &(DLTensor){w, {kDLCUDA}, 4, floats, window}));
  expect_success(otc_session_bind(session, "k", &(DLTensor){&three, {kDLCPU}, 1, floats, window}));
  expect_success(otc_session_enqueue(session, NULL));
  finish(NULL);
  read_buffer(true, &last, (float *)y + ROWS * SIDE - 1, sizeof last);
  assert_true(last == 3 * square(ROWS * SIDE - 1));
  for (void **buffer = (void *[]){x, w, y, NULL}; *buffer; buffer++) free_buffer(true, *buffer);
}

/* Nothing needs the residual after the conv, so a library that adds in place is given its memory for z. */
TEST(a_spent_residual_is_added) {
  float weight = 3, bias = 5;
  start(GRAPH(NODES(NODE("r", "Abs", FROM("x")), NODE("c", "Conv", FROM("x", "w", "b")),
                    NODE("z", "Add", FROM("c", "r")), NODE("y", "Conv", FROM("z", "w"))),
              INITIALIZERS(TENSOR("w", FLOAT, DIMS(1, 1, 1, 1), .n_float_data = 1, .float_data = &weight),
                           TENSOR("b", FLOAT, DIMS(1), .n_float_data = 1, .float_data = &bias))));
  int64_t image[] = {1, 1, ROWS, SIDE};
  float *x = new_filled(false, true), *y = new_filled(false, false);
  bind_both(session, (DLTensor){x, {kDLCPU}, 4, floats, image}, (DLTensor){y, {kDLCPU}, 4, floats, image});
  expect_success(otc_session_run(session));
  for (int i = 0; i < ROWS * SIDE; i++) assert_true(y[i] == weight * ((weight + 1) * x[i] + bias));
  free_buffer(false, x);
  free_buffer(false, y);
}

static void *serve(void *right) {
  otc_session *own;
  void *x = new_filled(false, true), *y = new_filled(false, false);
  DLTensor in = matrix(x, false, layouts, ROWS), out = matrix(y, false, layouts, ROWS);
  bool ok = !otc_session_create(model, &options, &own) && !otc_session_bind(own, "x", &in) &&
            !otc_session_bind_output(own, "y", &out);
  for (int run = 0; ok && run < 5; run++)
    ok = !otc_session_run(own) && holds_differences(false, y, layouts, layouts, false);
  *(bool *)right = ok;
  free(x);
  free(y);
  return own;
}

TEST(sessions_on_several_threads_share_the_weights) {
  start_differences();
  pthread_t threads[4];
  bool right[COUNT(threads)];
  void *sessions[COUNT(threads)];
  for (size_t i = 0; i < COUNT(threads); i++)
    assert_int_equal(pthread_create(&threads[i], NULL, serve, &right[i]), 0);
  for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], &sessions[i]);
  for (size_t i = 0; i < COUNT(threads); i++) assert_true(right[i]);
  const otc_pool *weights = &model->shared->weights;
  assert_in_range(weights->by_key.count, has_gpu(), 1);
  if (weights->by_key.count) {
    const otc_session *first = sessions[0];
    assert_int_equal(first->plan->program->resources->weights.at[0]->holders, COUNT(threads));
  }
  for (size_t i = 0; i < COUNT(threads); i++) otc_session_free(sessions[i]);
  assert_int_equal(weights->by_key.count, 0);
}

TEST(a_bundle_in_memory_takes_strided_tensors_with_no_compiler) {
  if (strcmp(options.device, "ref") == 0) skip();
  start_differences();
  otc_export *bundle;
  DLTensor shape_only = matrix(NULL, false, layouts, ROWS);
  expect_success(otc_session_bind(session, "x", &shape_only));
  expect_success(otc_export_begin(model, "model.otc", &bundle));
  expect_success(otc_export_add(bundle, session));
  expect_success(otc_export_finish(bundle));
  expect_failure(otc_export_add(bundle, session), "already failed or finished");
  otc_export_free(bundle);
  finish(NULL);
  static char bytes[1 << 24];
  FILE *file = fopen("model.otc", "rb");
  size_t size = fread(bytes + 1, 1, sizeof bytes - 1, file); /* not aligned */
  fclose(file);
  expect_success(otc_model_load_memory(bytes + 1, size, &model));
  expect_success(otc_session_create(model, &options, &session));
  void *x = new_filled(has_gpu(), true), *y = new_filled(has_gpu(), false);
  bind_both(session, matrix(x, has_gpu(), &layouts[2], ROWS), matrix(y, has_gpu(), &layouts[3], ROWS));
  expect_success(otc_session_run(session));
  assert_true(holds_differences(has_gpu(), y, &layouts[2], &layouts[3], false));
  assert_null(session->engine.compiler);
  free_buffer(has_gpu(), x);
  free_buffer(has_gpu(), y);
}

TEST(a_bundles_plan_is_chosen_by_values_in_the_callers_memory) {
  if (strcmp(options.device, "ref") == 0) skip();
  start(BARE_GRAPH(INPUTS(VALUE("x"), VALUE("times")), OUTPUTS(VALUE("y")),
                   NODES(NODE("y", "Tile", FROM("x", "times")))));
  const DLDataType integers = {kDLInt, 64, 1};
  float values[] = {5, 7};
  int64_t one = 1, two = 2, times;
  DLTensor x = {values, {kDLCPU}, 1, floats, &two};
  otc_export *bundle;
  expect_success(otc_session_bind(session, "x", &x));
  expect_success(otc_session_bind(session, "times", &(DLTensor){&times, {kDLCPU}, 1, integers, &one}));
  expect_success(otc_export_begin(model, "model.otc", &bundle));
  for (times = 2; times <= 3; times++) expect_success(otc_export_add(bundle, session));
  expect_success(otc_export_finish(bundle));
  otc_export_free(bundle);
  finish(NULL);
  expect_success(otc_model_load("model.otc", &model));
  expect_success(otc_session_create(model, &options, &session));
  expect_success(otc_session_bind(session, "x", &x));
  for (times = 2; times <= 4; times++) {
    void *given = new_buffer(has_gpu(), &times, sizeof times);
    expect_success(otc_session_bind(session, "times",
                                    &(DLTensor){given, {has_gpu() ? kDLCUDA : kDLCPU}, 1, integers, &one}));
    expect_success(otc_session_run(session));
    const DLTensor *y = otc_session_output(session, 0);
    assert_true(y->shape[0] == 2 * times && otc_tensor_element(y, 2 * times - 1) == 7);
    assert_true((session->engine.compiler != NULL) == (times == 4));
    free_buffer(has_gpu(), given);
  }
}

TEST(bad_arguments_are_errors) {
  start_differences();
  float data[ROOM];
  DLTensor x = matrix(data, false, layouts, ROWS), bad = x;
  otc_model *other;
  expect_failure(otc_model_load(NULL, &other), "otc_model_load: an argument is NULL");
  expect_failure(otc_model_load_memory("\x89OTC", 4, &other), "truncated");
  expect_failure(otc_session_create(NULL, NULL, &(otc_session *){NULL}), "is NULL");
  expect_failure(otc_session_run(NULL), "is NULL");
  expect_failure(otc_session_bind(session, NULL, &x), "is NULL");
  expect_failure(otc_tensor_compare(NULL, &x, 0, 0), "is NULL");
  assert_null(otc_session_output(NULL, 0));
  assert_null(otc_model_input(NULL, 0));
  bad.shape = NULL;
  expect_failure(otc_session_bind(session, "x", &bad), "the tensor has no shape");
  bad = x, bad.device = (DLDevice){kDLCUDA, 3};
  expect_failure(otc_session_bind(session, "x", &bad), "the tensor is on cuda:3, but the session is on");
  bad = x, bad.device.device_type = kDLOpenCL;
  expect_failure(otc_session_bind_output(session, "y", &bad), "not in host memory");
  bad = x, bad.strides = (int64_t[]){0, 1};
  expect_failure(otc_session_bind_output(session, "y", &bad), "the stride of axis 0 is 0");
  expect_failure(otc_session_bind_output(session, "z", &x), "no output 'z'");
  bind_both(session, x, matrix(data, false, layouts, 2));
  expect_failure(otc_session_run(session), "output 'y' is float32[3,32], but it is bound to float32[2,32]");
}

int main(int count, char **words) {
  options.device = count > 1 ? words[1] : "cpu";
  if (strcmp(options.device, "cuda") == 0) open_gpu();
#define ROW(name) cmocka_unit_test_teardown(name, finish)
  const struct CMUnitTest tests[] = {
      ROW(buffers_may_be_anywhere_and_have_any_strides),
      ROW(an_output_may_overwrite_an_input),
      ROW(an_output_whose_size_depends_on_data_can_be_bound),
      ROW(shapes_are_known_without_data),
      ROW(a_warm_run_allocates_nothing),
      ROW(work_goes_on_the_callers_stream_and_nothing_waits),
      ROW(an_enqueued_fault_is_reported_once),
      ROW(freeing_a_session_waits_for_its_segments),
      ROW(a_spent_residual_is_added),
      ROW(sessions_on_several_threads_share_the_weights),
      ROW(a_bundle_in_memory_takes_strided_tensors_with_no_compiler),
      ROW(a_bundles_plan_is_chosen_by_values_in_the_callers_memory),
      ROW(bad_arguments_are_errors),
  };
  return cmocka_run_group_tests(tests, enter_scratch_folder, remove_scratch_folder);
}
