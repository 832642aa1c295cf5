/* Loop handles, on the generated kernel of a padded 5x5 convolution. */
#include "kernels/emit/source.h"
#include "runtime/session/session.h"
#include "tests/import/files.h"
#include <stdlib.h>
#include <string.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

enum { CHANNELS = 3, FILTERS = 2, HEIGHT = 9, WIDTH = 21, SIDE = 5, PAD = 2 };

static float x[CHANNELS][HEIGHT][WIDTH], w[FILTERS][CHANNELS][SIDE][SIDE];
static otc_model *model;
static otc_session *session;
static const otc_plan_step *step;
static otc_arena arena;
static otc_tree tree;
static int sum, result;

static int index_of_extent(int64_t extent) {
  int index = 0;
  while (tree.m->extents[index] != extent) index++;
  return index;
}

static int plant(__attribute__((unused)) void **state) {
  for (size_t i = 0; i < sizeof x / sizeof(float); i++) ((float *)x)[i] = (float)(i * 7 % 11);
  for (size_t i = 0; i < sizeof w / sizeof(float); i++) ((float *)w)[i] = (float)(i * 5 % 7) - 3;
  model = expect_loaded(MODEL(BARE_GRAPH(
      INPUTS(VALUE("x"), VALUE("w")), OUTPUTS(VALUE("y")),
      NODES(NODE("y", "Conv", FROM("x", "w"),
                 ATTRIBUTES(ATTRIBUTE("pads", INTS, REPEATED(ints, int64_t, PAD, PAD, PAD, PAD))))))));
  otc_options options = {sizeof options, "cpu", .mapping = "{\"library\": false, \"peel\": false}"};
  DLDataType floats = {kDLFloat, 32, 1};
  expect_success(otc_session_create(model, &options, &session));
  expect_success(otc_session_bind(
      session, "x", &(DLTensor){x, {kDLCPU}, 4, floats, (int64_t[]){1, CHANNELS, HEIGHT, WIDTH}}));
  expect_success(otc_session_bind(
      session, "w", &(DLTensor){w, {kDLCPU}, 4, floats, (int64_t[]){FILTERS, CHANNELS, SIDE, SIDE}}));
  expect_success(otc_session_run(session));
  assert_int_equal(session->plan->steps.count, 1);
  step = session->plan->steps.at;
  const otc_tc *tc = &otc_origin_of(step)->lowered->tc;
  sum = tc->statements.at[0].targets[0]->id;
  result = tc->statements.at[tc->statements.count - 1].targets[0]->id;
  expect_success(otc_build_loop_tree(tc, &otc_origin_of(step)->lowered->mapping, &arena, &tree));
  return 0;
}

static int fell(__attribute__((unused)) void **state) {
  otc_tree_release(&tree);
  otc_arena_release(&arena);
  otc_session_free(session);
  otc_model_free(model);
  return 0;
}

static float convolved(int filter, int row, int column) {
  float total = 0;
  for (int channel = 0; channel < CHANNELS; channel++)
    for (int i = row - PAD; i <= row + PAD; i++)
      for (int k = column - PAD; k <= column + PAD; k++)
        if (i >= 0 && i < HEIGHT && k >= 0 && k < WIDTH)
          total += x[channel][i][k] * w[filter][channel][i - row + PAD][k - column + PAD];
  return total;
}

/* Puts the tree's code in the plan's place, and gives it for the caller to free. */
static char *run_tree(void) {
  otc_engine *engine = &session->engine;
  otc_text code = {0};
  otc_image image;
  expect_success(otc_print_tree(&tree, &code));
  expect_success(otc_build_written(engine->compiler, false, code.data, &image));
  otc_shared *kernel = step->plan->program->resources->kernels[0];
  engine->device->ops->unload(engine->device, kernel->object);
  expect_success(engine->device->ops->load(engine->device, &image, step->info.detail, &kernel->object));
  free(image.data);
  float *y = memset(otc_session_output(session, 0)->data, 0xff, sizeof(float[FILTERS][HEIGHT][WIDTH]));
  expect_success(otc_session_run(session));
  for (int at = 0; at < FILTERS * HEIGHT * WIDTH; at++)
    assert_true(y[at] == convolved(at / (HEIGHT * WIDTH), at / WIDTH % HEIGHT, at % WIDTH));
  return otc_text_take(&code);
}

/* Those of the innermost loops that add to the sum with no bounds check. */
static int unguarded_loops(char *code) {
  int count = 0;
  for (char *loop = strstr(code, "omp simd"), *next; loop; loop = next) {
    next = strstr(loop + 1, "omp simd");
    char *end = strstr(loop, "T0[");
    if (!end || (next && end > next)) continue;
    size_t length = (size_t)(end - loop);
    count +=
        memmem(loop, length, "X0[", 3) && !memmem(loop, length, "if (", 4) && !memmem(loop, length, " ? ", 3);
  }
  free(code);
  return count;
}

TEST(peeling_the_border_is_four_calls) {
  assert_int_equal(unguarded_loops(run_tree()), 0);
  otc_handle *rows = otc_loop_nests(&tree, sum).at[0], *columns = otc_innermost_loops(&tree, sum).at[0],
             *border;
  int row = index_of_extent(HEIGHT), column = index_of_extent(WIDTH);
  expect_success(otc_peel_head(&tree, rows, row, PAD, &border));
  expect_success(otc_peel_tail(&tree, rows, row, PAD, &border));
  expect_success(otc_peel_head(&tree, columns, column, PAD, &border));
  expect_success(otc_peel_tail(&tree, columns, column, PAD, &border));
  assert_int_equal(unguarded_loops(run_tree()), 1);
  assert_int_equal(otc_loop_nests(&tree, sum).count, 3);
  assert_int_equal(otc_writers(&tree, sum).count, 5);
  assert_ptr_equal(otc_innermost_loops(&tree, sum).at[2], columns);
  assert_ptr_equal(otc_enclosing_nest(columns), rows);
}

TEST(handles_outlast_splitting_reordering_and_unrolling) {
  otc_handle *columns = otc_innermost_loops(&tree, sum).at[0], *terms = otc_parent_loop(columns), *few, *tail;
  expect_success(otc_split_with_tail(&tree, terms, 4, &few, &tail));
  assert_non_null(tail);
  assert_ptr_equal(otc_parent_loop(columns), few);
  free(run_tree());
  expect_success(otc_reorder(&tree, few, columns));
  otc_unroll(few);
  assert_ptr_equal(otc_parent_loop(few), columns);
  assert_ptr_equal(otc_parent_loop(columns), terms);
  assert_ptr_equal(otc_innermost_loops(&tree, sum).at[0], few);
  free(run_tree());
}

TEST(an_illegal_order_is_refused_with_its_dependence) {
  otc_handle *rows = otc_loop_nests(&tree, result).at[0],
             *terms = otc_parent_loop(otc_innermost_loops(&tree, sum).at[0]);
  char *before = run_tree();
  expect_failure(otc_reorder(&tree, rows, terms), "it breaks the dependence of S1 on S0, through T0");
  char *after = run_tree();
  assert_string_equal(before, after);
  free(before);
  free(after);
}

TEST(what_makes_no_sense_is_refused) {
  otc_handle *rows = otc_loop_nests(&tree, sum).at[0], *columns = otc_innermost_loops(&tree, sum).at[0],
             *part;
  expect_failure(otc_reorder(&tree, columns, rows), "only a loop within another");
  expect_failure(otc_peel_head(&tree, rows, index_of_extent(WIDTH), 1, &part), "does not run over the index");
  expect_failure(otc_peel_tail(&tree, rows, index_of_extent(HEIGHT), HEIGHT, &part),
                 "9 values cannot be peeled from the 9");
  otc_split(&tree, columns, 8);
  expect_failure(otc_peel_head(&tree, columns, index_of_extent(WIDTH), 1, &part), "not split");
  free(run_tree());
}

/* Wherever isl stops, no half-made loops come out. */
TEST(running_out_of_isls_operations_is_an_error) {
  char *whole = run_tree();
  for (unsigned long limit = 1;; limit += 1 + limit / 2) {
    isl_ctx_reset_error(tree.model.isl);
    isl_ctx_reset_operations(tree.model.isl);
    isl_ctx_set_max_operations(tree.model.isl, limit);
    otc_text code = {0};
    otc_status status = otc_print_tree(&tree, &code);
    if (!status) assert_string_equal(code.data, whole);
    otc_text_release(&code);
    if (!status) break;
    expect_failure(status, "isl needs more than");
  }
  assert_true(isl_ctx_get_max_operations(tree.model.isl) > 1);
  free(whole);
}

int main(void) {
#define ROW(name) cmocka_unit_test_setup_teardown(name, plant, fell)
  const struct CMUnitTest tests[] = {
      ROW(peeling_the_border_is_four_calls), ROW(handles_outlast_splitting_reordering_and_unrolling),
      ROW(an_illegal_order_is_refused_with_its_dependence), ROW(what_makes_no_sense_is_refused),
      ROW(running_out_of_isls_operations_is_an_error)};
  return cmocka_run_group_tests(tests, enter_scratch_folder, remove_scratch_folder);
}
