/* Stopping a call and going on afterwards, on the device that the command line names. */
#include "runtime/session/session.h"
#include "tests/import/files.h"
#include <signal.h>
#include <sys/time.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define AXIS(number) ATTRIBUTES(ATTRIBUTE("axis", INT, OPTIONAL(i, number)))

enum { ROOM = 16, WIDTH = 4 };

static otc_options options = OTC_OPTIONS_INIT;
static otc_model *model;
static otc_session *session;

static void start(Onnx__GraphProto *graph) {
  model = expect_loaded(BARE_MODEL(graph, OPSETS(OPSET("", 24))));
  expect_success(otc_session_create(model, &options, &session));
}

static int finish(__attribute__((unused)) void **state) {
  otc_session_free(session);
  otc_model_free(model);
  options.no_fuse = false;
  return 0;
}

static void bind_floats(const char *name, float *data, int64_t rows) {
  DLTensor tensor = {data, {kDLCPU}, 3, {kDLFloat, 32, 1}, (int64_t[]){1, rows, WIDTH}};
  expect_success(otc_session_bind(session, name, &tensor));
}

static void bind_integer(const char *name, int64_t *value, int rank) {
  DLTensor tensor = {value, {kDLCPU}, rank, {kDLInt, 64, 1}, (int64_t[]){1}};
  expect_success(otc_session_bind(session, name, &tensor));
}

static double first_result(void) { return otc_tensor_element(otc_session_output(session, 0), 0); }

/* It has itself asked at every point where a call can stop. */
static bool counts_down(void *left) {
  session->engine.cancellation.next_poll_ms = 0;
  return (*(int *)left)-- == 0;
}

static otc_status run_stopping_at(int point) {
  otc_session_set_cancel_callback(session, counts_down, &point);
  otc_status status = otc_session_run(session);
  otc_session_set_cancel_callback(session, NULL, NULL);
  return status;
}

/* ---- Loops ---- */

static void start_doubling(void) {
  Onnx__GraphProto *body =
      BARE_GRAPH(INPUTS(VALUE("i"), VALUE("c"), VALUE("a")), OUTPUTS(VALUE("d"), VALUE("b")),
                 NODES(NODE("d", "Identity", FROM("c")), NODE("b", "Add", FROM("a", "a"))));
  start(BARE_GRAPH(
      INPUTS(VALUE("n"), VALUE("x")), OUTPUTS(VALUE("y")),
      NODES(NODE("y", "Loop", FROM("n", "", "x"), ATTRIBUTES(ATTRIBUTE("body", GRAPH, .g = body))))));
  static float ones[WIDTH] = {1, 1, 1, 1};
  bind_floats("x", ones, 1);
}

static void expect_doublings(int64_t count) {
  bind_integer("n", &count, 0);
  expect_success(otc_session_run(session));
  assert_false(otc_session_was_cancelled(session));
  assert_true(first_result() == (double)(1LL << count));
}

static void cancel(int signal) {
  (void)signal;
  otc_session_cancel(session);
}

TEST(a_signal_handler_stops_an_endless_loop) {
  enum { MICROSECONDS = 100000 };
  start_doubling();
  expect_doublings(40);
  int64_t endless = INT64_MAX;
  bind_integer("n", &endless, 0);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = cancel, .sa_flags = SA_RESTART}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, MICROSECONDS}, {0, MICROSECONDS}}, NULL);
  otc_status status = otc_session_run(session);
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
  expect_failure(status, "cancelled");
  assert_true(otc_session_was_cancelled(session));
  otc_session_cancel(session); /* there is no call to stop */
  expect_doublings(40);
}

TEST(a_loop_may_stop_anywhere) {
  start_doubling();
  expect_doublings(36);
  int64_t count = 36;
  for (int point = 0;; point += 1 + point / 8) {
    bind_integer("n", &count, 0);
    otc_status status = run_stopping_at(point);
    if (!status) break;
    expect_failure(status, "cancelled");
    expect_doublings(count);
  }
}

/* ---- Carried state ---- */

/* Two layers of a decoder in small: k gets x, v gets x + sum(k), and y = sum(v). */
static void start_layers(Onnx__NodeProto *k, Onnx__NodeProto *v, int64_t rows) {
  start(BARE_GRAPH(INPUTS(VALUE("x"), VALUE("at"), VALUE("past_k"), VALUE("past_v")),
                   OUTPUTS(VALUE("y"), VALUE("k"), VALUE("v")),
                   NODES(k, NODE("a", "ReduceSum", FROM("k")), NODE("h", "Add", FROM("x", "a")), v,
                         NODE("y", "ReduceSum", FROM("v")))));
  static float zeros[ROOM * WIDTH];
  bind_floats("past_k", zeros, rows);
  bind_floats("past_v", zeros, rows);
  expect_success(otc_session_carry(session, "k", "past_k"));
  expect_success(otc_session_carry(session, "v", "past_v"));
}

/* Each attempt stops one point later, until one ends. Only those that end may leave a trace. */
static void expect_only_whole_runs(void) {
  double k = 0, v = 0;
  for (int round = 0; round < 4; round++) {
    float x[WIDTH];
    int point = round ? 0 : INT32_MAX - 1; /* the first has kernels to compile */
    for (;; point++) {
      int64_t at = round ? 4 * round + point % 4 : 0;
      for (int i = 0; i < WIDTH; i++) x[i] = (float)(point % 100 + 1);
      bind_floats("x", x, 1);
      bind_integer("at", &at, 1);
      otc_status status = run_stopping_at(point);
      if (!status) break;
      expect_failure(status, "cancelled");
    }
    assert_true(point > 0);
    k += WIDTH * x[0];
    v += WIDTH * (x[0] + k);
    assert_true(first_result() == v);
  }
}

TEST(a_growing_cache_is_as_before) {
  start_layers(NODE("k", "Concat", FROM("past_k", "x"), AXIS(1)),
               NODE("v", "Concat", FROM("past_v", "h"), AXIS(1)), 2);
  expect_only_whole_runs();
}

TEST(a_cache_that_is_overwritten_is_as_before) {
  start_layers(NODE("k", "TensorScatter", FROM("past_k", "x", "at")),
               NODE("v", "TensorScatter", FROM("past_v", "h", "at")), ROOM);
  expect_only_whole_runs();
}

TEST(a_bad_index_of_a_cancelled_run_does_not_fail_the_next) {
  options.no_fuse = true;
  start(BARE_GRAPH(INPUTS(VALUE("x"), VALUE("at")), OUTPUTS(VALUE("y")),
                   NODES(NODE("g", "Gather", FROM("x", "at"), AXIS(2)), NODE("y", "Neg", FROM("g")))));
  int64_t at;
  float x[WIDTH] = {1, 2, 3, 4};
  bind_floats("x", x, 1);
  bind_integer("at", &at, 1);
  for (int point = 0, was_cancelled = true; was_cancelled; point++) {
    at = WIDTH;
    otc_status status = run_stopping_at(point);
    was_cancelled = otc_session_was_cancelled(session);
    expect_failure(status, was_cancelled ? "cancelled" : "range");
    at = 2;
    expect_success(otc_session_run(session));
    assert_true(first_result() == -3);
  }
}

int main(int count, char **words) {
  options.device = count > 1 ? words[1] : "cpu";
#define ROW(name) cmocka_unit_test_teardown(name, finish)
  const struct CMUnitTest tests[] = {
      ROW(a_signal_handler_stops_an_endless_loop),
      ROW(a_loop_may_stop_anywhere),
      ROW(a_growing_cache_is_as_before),
      ROW(a_cache_that_is_overwritten_is_as_before),
      ROW(a_bad_index_of_a_cancelled_run_does_not_fail_the_next),
  };
  return cmocka_run_group_tests(tests, enter_scratch_folder, remove_scratch_folder);
}
