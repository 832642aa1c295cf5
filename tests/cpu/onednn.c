/* oneDNN's conv and matmul against plain loops. An argument replaces the number of random calls. */
#include "runtime/cpu/onednn.h"
#include "tests/cpu/call_check.h"
#include "tests/cpu/calls.h"

#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#define ONE_OF(...) ((int64_t[]){__VA_ARGS__}[lrand48() % OTC_COUNT(((int64_t[]){__VA_ARGS__}))])

static long random_calls = 300;
static otc_library *library;

static void drop_batch_axes_of_size_1(otc_call *call) {
  for (otc_operand *operand = call->operands; operand < call->operands + OTC_CALL_SLOTS; operand++) {
    int kept = 0;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
      if (axis < operand->shape.rank - 2 && operand->shape.dims[axis] == 1) continue;
      operand->strides[kept] = operand->strides[axis];
      operand->shape.dims[kept++] = operand->shape.dims[axis];
    }
    operand->shape.rank = kept;
  }
}

enum { EPILOGUES = 12 };
static otc_call with_epilogue(otc_call call, long choice) {
  const otc_operand *y = &call.operands[OTC_CALL_Y];
  int64_t channels = y->shape.dims[call.kind == OTC_CONV ? 1 : y->shape.rank - 1];
  if (choice & 1) call.operands[OTC_CALL_BIAS] = row_major((otc_shape){1, {channels}});
  if (choice & 2) call.operands[OTC_CALL_RESIDUAL] = *y;
  call.activation = (otc_activation)(choice / 4);
  call.low = choice & 1 ? -3 : -INFINITY;
  call.high = 6;
  call.finite_math = call.activation && lrand48() % 2;
  return call;
}

static void the_layers_of_models_are_taken_with_every_epilogue(void **state) {
  (void)state;
  otc_operand heads = {true, {4, {2, 4, 20, 16}}, {20 * 192, 16, 192, 1}};
  otc_operand transposed_heads = {true, {4, {2, 4, 16, 20}}, {20 * 192, 16, 1, 192}};
  const otc_call calls[] = {
      image_conv(3, 32, 1, 7, 2),
      image_conv(32, 48, 1, 3, 1),
      image_conv(64, 128, 1, 1, 2),
      image_conv(24, 24, 24, 3, 2),
      image_conv(32, 64, 2, 3, 1),
      conv((otc_shape){3, {2, 10, 30}}, (otc_shape){3, {16, 10, 3}},
           (otc_conv_geometry){1, {2}, {1}, {1}, {1}}),
      conv((otc_shape){5, {1, 16, 4, 5, 6}}, (otc_shape){5, {16, 16, 2, 3, 3}},
           (otc_conv_geometry){1, {1, 1, 1}, {1, 1, 1}}),
      linear(33, 200, 130),
      linear(1, 64, 100),
      matmul(row_major((otc_shape){3, {3, 10, 32}}), (otc_operand){true, {3, {3, 32, 70}}, {0, 1, 32}}, true),
      matmul(heads, transposed_heads, false),
      matmul(row_major((otc_shape){4, {2, 4, 20, 20}}), heads, false),
  };
  for (size_t i = 0; i < OTC_COUNT(calls); i++)
    for (long epilogue = 0; epilogue < EPILOGUES; epilogue++) {
      otc_call call = with_epilogue(calls[i], epilogue);
      if (!check_call(library, &call)) fail_msg("call %zu is refused with epilogue %ld", i, epilogue);
    }
}

/* Both products of attention over a merged projection, [B,S,(H+2G)*D], into a result that is [B,S,H*D]. */
static void attention_needs_no_copies(void **state) {
  (void)state;
  static const struct {
    int64_t batch, groups, members, tokens;
  } cases[] = {{1, 4, 1, 20}, {2, 4, 1, 19}, {1, 1, 3, 20}, {1, 2, 3, 7}, {2, 2, 3, 20}, {2, 2, 3, 1}};
  for (size_t i = 0; i < OTC_COUNT(cases); i++) {
    int64_t b = cases[i].batch, g = cases[i].groups, m = cases[i].members, s = cases[i].tokens, d = 16;
    int64_t token = g * (m + 2) * d;
    otc_operand queries = {true, {5, {b, g, m, s, d}}, {s * token, m * d, d, token, 1}};
    otc_operand keys = {true, {5, {b, g, m, d, s}}, {s * token, d, 0, 1, token}};
    otc_operand values = {true, {5, {b, g, m, s, d}}, {s * token, d, 0, token, 1}};
    otc_call calls[] = {matmul(queries, keys, false),
                        matmul(row_major((otc_shape){5, {b, g, m, s, s}}), values, false)};
    calls[1].operands[OTC_CALL_Y] = ordered(values.shape, (int[]){4, 2, 1, 3, 0}, 0);
    for (otc_call *call = calls; call < calls + OTC_COUNT(calls); call++) {
      drop_batch_axes_of_size_1(call);
      if (!check_call(library, call)) fail_msg("product %td of case %zu is refused", call - calls, i);
    }
  }
}

static void check_sliced(const otc_call *calls, size_t count) {
  for (size_t i = 0; i < count; i++)
    for (long epilogue = 0; epilogue < EPILOGUES; epilogue += 7) {
      otc_call call = with_epilogue(calls[i], epilogue);
      otc_onednn_problem problem;
      assert_true(otc_onednn_restate(&call, &problem) && otc_onednn_slice(&problem).staging_bytes);
      if (!check_call(library, &call)) fail_msg("call %zu is refused with epilogue %ld", i, epilogue);
    }
}

static void long_convs_run_in_slices(void **state) {
  (void)state;
  const otc_call calls[] = {
      conv((otc_shape){3, {2, 8, 4099}}, (otc_shape){3, {16, 8, 7}},
           (otc_conv_geometry){1, {1}, {12}, {36}, {36}}),
      conv((otc_shape){3, {1, 3, 20500}}, (otc_shape){3, {8, 3, 10}}, (otc_conv_geometry){1, {5}, {1}}),
      conv((otc_shape){3, {1, 16, 4096}}, (otc_shape){3, {16, 1, 3}}, (otc_conv_geometry){16, {1}, {1}, {2}}),
      conv((otc_shape){3, {1, 4, 3000}}, (otc_shape){3, {8, 4, 3}},
           (otc_conv_geometry){1, {1}, {1100}, {2200}, {1200}}),
      conv((otc_shape){4, {1, 8, 1, 4200}}, (otc_shape){4, {8, 8, 3, 3}},
           (otc_conv_geometry){1, {1, 1}, {1, 1}, {1, 1}, {1, 1}}),
      conv((otc_shape){4, {1, 8, 8300, 1}}, (otc_shape){4, {8, 4, 5, 1}},
           (otc_conv_geometry){2, {2, 1}, {1, 1}, {2}, {1}}),
  };
  check_sliced(calls, OTC_COUNT(calls));
}

static void large_images_run_in_slices_of_rows(void **state) {
  (void)state;
  const otc_call calls[] = {
      conv((otc_shape){4, {2, 64, 67, 256}}, (otc_shape){4, {32, 64, 3, 1}},
           (otc_conv_geometry){1, {2, 4}, {1, 1}, {1}, {1}}),
      conv((otc_shape){4, {1, 32, 70, 500}}, (otc_shape){4, {33, 32, 2, 3}},
           (otc_conv_geometry){1, {1, 8}, {5, 1}, {4, 1}, {1, 2}}),
      conv((otc_shape){5, {1, 16, 19, 64, 64}}, (otc_shape){5, {32, 16, 3, 2, 1}},
           (otc_conv_geometry){1, {1, 4, 4}, {1, 1, 1}, {1}, {1, 1}}),
  };
  int threads = omp_get_max_threads();
  omp_set_num_threads(1); /* more would want larger images */
  check_sliced(calls, OTC_COUNT(calls));
  omp_set_num_threads(threads);
}

static void trained_3x3_convs_run_on_winograd_tiles(void **state) {
  (void)state;
  otc_call calls[] = {
      conv((otc_shape){4, {1, 48, 14, 14}}, (otc_shape){4, {64, 48, 3, 3}},
           (otc_conv_geometry){1, {1, 1}, {1, 1}, {1, 1}, {1, 1}}),
      conv((otc_shape){4, {3, 51, 21, 23}}, (otc_shape){4, {49, 51, 3, 3}},
           (otc_conv_geometry){1, {1, 1}, {1, 1}, {0, 2}, {1, 0}}),
      conv((otc_shape){4, {1, 128, 16, 15}}, (otc_shape){4, {24, 128, 3, 3}},
           (otc_conv_geometry){1, {1, 1}, {1, 1}, {1, 1}, {1, 1}}),
      conv((otc_shape){4, {1, 48, 17, 19}}, (otc_shape){4, {50, 48, 3, 3}},
           (otc_conv_geometry){1, {1, 1}, {3, 2}, {3, 2}, {3, 1}}),
  };
  int threads = omp_get_max_threads();
  for (size_t i = 0; i < OTC_COUNT(calls); i++)
    for (long epilogue = 0; epilogue < EPILOGUES; epilogue += 5) {
      omp_set_num_threads(1 + (int)(epilogue % 2));
      otc_call call = with_epilogue(calls[i], epilogue);
      assert_false(otc_onednn_suits_winograd(&call));
      call.trained_weights = true;
      assert_true(otc_onednn_suits_winograd(&call) && check_call(library, &call));
    }
  omp_set_num_threads(threads);
}

static void wide_depthwise_windows_are_right_at_every_border(void **state) {
  (void)state;
  for (long seed = 0; seed < 120; seed++) {
    srand48(seed);
    /* Under SSE 4.1, a residual needs the channels in fours. */
    int64_t channels = ONE_OF(4, 16, 24, 32, 96) + (seed & 2 ? 0 : ONE_OF(0, 1)), height = ONE_OF(1, 3, 5, 7),
            width = ONE_OF(5, 7);
    otc_conv_geometry geometry = {
        channels, {1, 1}, {ONE_OF(1, 1, 2), 1}, {height / 2, ONE_OF(0, 2, 3)}, {height / 2, ONE_OF(0, 2, 3)}};
    int64_t columns = otc_max_i64(1 + lrand48() % 45, width - geometry.pad_before[1] - geometry.pad_after[1]);
    otc_call call = conv((otc_shape){4, {ONE_OF(1, 2), channels, height + lrand48() % 6, columns}},
                         (otc_shape){4, {channels, 1, height, width}}, geometry);
    call = with_epilogue(call, seed % EPILOGUES);
    if (!check_call(library, &call)) fail_msg("call %ld is refused", seed);
  }
  otc_call prefetched = conv((otc_shape){4, {1, 40, 120, 115}}, (otc_shape){4, {40, 1, 5, 5}},
                             (otc_conv_geometry){40, {1, 1}, {1, 1}, {2, 2}, {2, 2}});
  assert_true(check_large_call(library, &prefetched));
}

static otc_call random_conv(void) {
  int spatial = (int)ONE_OF(1, 2, 2, 2, 3);
  otc_conv_geometry geometry = {ONE_OF(1, 1, 1, 2, 3, 17)};
  int64_t channels = ONE_OF(1, 3, 8, 16, 19, 70), maps = ONE_OF(1, 2, 8, 16, 21, 80);
  if (geometry.groups > 3) channels = 1, maps = ONE_OF(1, 1, 2);
  otc_shape x = {spatial + 2, {ONE_OF(1, 1, 2), geometry.groups * channels}};
  otc_shape w = {spatial + 2, {geometry.groups * maps, channels}};
  bool pointwise = ONE_OF(0, 0, 0, 1);
  for (int i = 0; i < spatial; i++) {
    w.dims[i + 2] = pointwise ? 1 : ONE_OF(1, 2, 3, 3, 5);
    geometry.strides[i] = ONE_OF(1, 1, 2, 3);
    geometry.dilations[i] = ONE_OF(1, 1, 1, 2);
    geometry.pad_before[i] = pointwise ? 0 : ONE_OF(0, 0, 1, 1, 2, 4);
    geometry.pad_after[i] = pointwise ? 0 : ONE_OF(0, 0, 1, 1, 2, 4);
    int64_t reach = (w.dims[i + 2] - 1) * geometry.dilations[i] + 1;
    x.dims[i + 2] = otc_max_i64(reach - geometry.pad_before[i] - geometry.pad_after[i],
                                1 + lrand48() % (spatial == 1 ? 70 : 24 / (2 * spatial - 2)));
  }
  otc_call call = conv(x, w, geometry);
  call.constant_weights = ONE_OF(0, 1, 1);
  return call;
}

/* The axes from the innermost out, which is one of the matrix's. Half the time the others are shuffled. */
static void random_order(int rank, bool transposed, int *order) {
  for (int i = 0; i < rank; i++) order[i] = rank - 1 - i;
  if (transposed) order[0] = rank - 2, order[1] = rank - 1;
  for (int i = ONE_OF(0, 1) ? rank - 1 : 0; i > 1; i--) {
    int other = 1 + (int)(lrand48() % i), axis = order[i];
    order[i] = order[other], order[other] = axis;
  }
}

/* Batch axes may be broadcast. */
static otc_operand random_matrices(otc_shape shape) {
  int rank = shape.rank, order[OTC_MAX_RANK] = {0};
  random_order(rank, ONE_OF(0, 1), order);
  otc_shape stored = shape;
  for (int axis = 0; axis < rank - 2; axis++)
    if (ONE_OF(0, 0, 0, 1)) stored.dims[axis] = 1;
  otc_operand operand = ordered(stored, order, ONE_OF(0, 0, 5));
  for (int axis = 0; axis < rank - 2; axis++)
    if (stored.dims[axis] == 1) operand.strides[axis] = 0;
  operand.shape = shape;
  return operand;
}

static otc_call random_matmul(void) {
  otc_shape x = {(int)ONE_OF(2, 2, 3, 3, 4, 5)};
  for (int axis = 0; axis < x.rank - 2; axis++) x.dims[axis] = ONE_OF(2, 3);
  otc_shape w = x;
  x.dims[x.rank - 2] = ONE_OF(1, 2, 7, 33);
  x.dims[x.rank - 1] = w.dims[x.rank - 2] = ONE_OF(1, 3, 16, 65, 300);
  w.dims[x.rank - 1] = ONE_OF(1, 5, 16, 64, 67);
  otc_call call = matmul(random_matrices(x), random_matrices(w), ONE_OF(0, 1));
  int order[OTC_MAX_RANK] = {0};
  random_order(x.rank, false, order);
  call.operands[OTC_CALL_Y] = ordered(call.operands[OTC_CALL_Y].shape, order, 0);
  return call;
}

static void check_random_calls(otc_call (*generate)(void)) {
  long taken = 0;
  for (long seed = 0; seed < random_calls; seed++) {
    srand48(seed);
    otc_call call = generate();
    call = with_epilogue(call, lrand48() % EPILOGUES);
    taken += check_call(library, &call);
  }
  print_message("%s took %ld of %ld\n", library->name, taken, random_calls);
  assert_true(taken > random_calls / 2);
}

static void random_convs_are_right_or_refused(void **state) {
  (void)state;
  check_random_calls(random_conv);
}

static void random_matmuls_are_right_or_refused(void **state) {
  (void)state;
  check_random_calls(random_matmul);
}

static void what_it_cannot_do_is_refused(void **state) {
  (void)state;
  otc_call half = linear(8, 8, 8), crossed_bounds = with_epilogue(half, 4 * OTC_CLIP + 1);
  half.dtype = OTC_F16;
  crossed_bounds.high = crossed_bounds.low - 1;
  otc_shape cube = {3, {2, 8, 8}}, four_dimensional = {6, {2, 2, 2, 2, 2, 2}};
  const otc_call calls[] = {
      half,
      crossed_bounds,
      linear(0, 8, 8),
      linear(8, 0, 8),
      matmul((otc_operand){true, cube, {-64, 8, 1}}, row_major(cube), false),
      conv(four_dimensional, four_dimensional, (otc_conv_geometry){1, {1, 1, 1, 1}, {1, 1, 1, 1}}),
  };
  for (size_t i = 0; i < OTC_COUNT(calls); i++)
    if (check_call(library, &calls[i])) fail_msg("call %zu is taken", i);
}

static otc_routine *routine_for(const otc_call *call) {
  otc_routine *routine = NULL;
  expect_ok(library->prepare(library, call, &routine));
  return routine;
}

static otc_digest packing_of(otc_call call) {
  otc_routine *routine = routine_for(&call);
  assert_true(routine && routine->packed_bytes);
  otc_digest packing = routine->packing;
  routine->destroy(routine);
  return packing;
}

static void packed_weights_are_shared_only_when_alike(void **state) {
  (void)state;
  otc_digest packing = packing_of(linear(128, 256, 256));
  assert_true(otc_digest_equal(packing, packing_of(with_epilogue(linear(256, 256, 256), 1))));
  assert_false(otc_digest_equal(packing, packing_of(linear(128, 256, 255))));
  assert_false(
      otc_digest_equal(packing_of(image_conv(32, 32, 1, 3, 1)), packing_of(image_conv(64, 32, 2, 3, 1))));
}

/* Of weights that count up. The caller frees it. */
static void *packed_by(const otc_routine *routine, const otc_call *call) {
  otc_tensor weights;
  expect_ok(otc_tensor_alloc(OTC_F32, &call->operands[OTC_CALL_W].shape, &weights));
  for (int64_t i = 0; i < otc_shape_count(&weights.shape); i++) ((float *)weights.data)[i] = (float)i;
  void *packed = malloc(routine->packed_bytes);
  expect_ok(routine->pack(routine, &weights, packed));
  free(weights.data);
  return packed;
}

/* False if `later` is refused. */
static bool check_sharing(const otc_call *first, const otc_call *later) {
  otc_routine *a = routine_for(first), *b = routine_for(later);
  assert_true(a && a->packed_bytes);
  bool taken = a && b;
  if (taken) {
    assert_true(otc_digest_equal(a->packing, b->packing));
    assert_int_equal(a->packed_bytes, b->packed_bytes);
    void *of_a = packed_by(a, first), *of_b = packed_by(b, later);
    assert_memory_equal(of_a, of_b, a->packed_bytes);
    free(of_a);
    free(of_b);
    b->destroy(b);
    assert_true(check_call(library, later));
  }
  if (a) a->destroy(a);
  return taken;
}

static void any_number_of_rows_shares_one_copy_of_the_weights(void **state) {
  (void)state;
  static const int64_t weights[][2] = {{64, 128}, {200, 30}, {33, 1}, {1, 70}}, rows[] = {1, 2, 17, 512};
  for (size_t i = 0; i < OTC_COUNT(weights); i++)
    for (size_t k = 0; k < OTC_COUNT(rows); k++) {
      otc_call one = linear(1, weights[i][0], weights[i][1]);
      otc_call call = with_epilogue(linear(rows[k], weights[i][0], weights[i][1]), (long)(i + 2 * k));
      assert_true(otc_digest_equal(packing_of(one), packing_of(call)));
      assert_true(check_sharing(&one, &call));
      /* A layout that needs other weights must be refused. */
      call.operands[OTC_CALL_X] = ordered(call.operands[OTC_CALL_X].shape, (int[]){0, 1}, 3);
      check_sharing(&one, &call);
    }
  otc_call transposed = matmul(ordered((otc_shape){3, {3, 10, 64}}, (int[]){1, 2, 0}, 0),
                               (otc_operand){true, {3, {3, 64, 128}}, {0, 128, 1}}, true);
  assert_false(check_call(library, &transposed));
}

static otc_call resized(otc_call call, int64_t batch, int64_t size) {
  otc_shape x = call.operands[OTC_CALL_X].shape;
  return conv((otc_shape){4, {batch, x.dims[1], size, size}}, call.operands[OTC_CALL_W].shape, call.conv);
}

static void any_image_size_shares_one_copy_of_the_weights(void **state) {
  (void)state;
  const otc_call layers[] = {image_conv(64, 64, 1, 3, 1),  image_conv(64, 256, 1, 1, 1),
                             image_conv(19, 150, 1, 1, 1), image_conv(64, 192, 2, 1, 1),
                             image_conv(3, 80, 1, 7, 2),   image_conv(24, 24, 24, 3, 2)};
  static const int64_t sizes[][2] = {{1, 1}, {3, 7}, {1, 14}};
  for (size_t i = 0; i < OTC_COUNT(layers); i++)
    for (size_t from = 0; from < OTC_COUNT(sizes); from++)
      for (size_t to = 0; to < OTC_COUNT(sizes); to++) {
        otc_call first = resized(layers[i], sizes[from][0], sizes[from][1]);
        otc_call later = with_epilogue(resized(layers[i], sizes[to][0], sizes[to][1]), (long)(i + from));
        assert_true(check_sharing(&first, &later));
      }
}

static void other_weights_do_not_decide_the_layout(void **state) {
  (void)state;
  otc_call small = resized(image_conv(64, 256, 1, 1, 1), 1, 7), large = resized(small, 1, 56);
  large.weights = otc_digest_int(small.weights, 1);
  otc_digest alone = packing_of(large);
  otc_routine *other = routine_for(&small);
  assert_true(otc_digest_equal(alone, packing_of(large)));
  other->destroy(other);
}

/* Not every instruction set has kernels that differ in their layout, so these are made by hand. */
static void repacking_changes_blocks_and_pads_with_zeros(void **state) {
  (void)state;
  enum { ROWS = 100, COLUMNS = 5, MOST = 144 * COLUMNS };
  static const int64_t blocks[] = {1, 16, 48, 64};
  for (size_t i = 0; i < OTC_COUNT(blocks) * OTC_COUNT(blocks); i++) {
    otc_blocked_layout layouts[2];
    float data[2][MOST] = {0}, actual[MOST];
    for (int side = 0; side < 2; side++) {
      int64_t block = blocks[side ? i % OTC_COUNT(blocks) : i / OTC_COUNT(blocks)];
      int64_t count = otc_ceil_div(ROWS, block);
      layouts[side] = (otc_blocked_layout){
          2 + (block > 1),
          count * block * COLUMNS * (int64_t)sizeof(float),
          {{0, count, block, block * COLUMNS}, {1, COLUMNS, 1, block}, {0, block, 1, 1}}};
      for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
          data[side][(row / block * COLUMNS + column) * block + row % block] =
              (float)(1 + row * COLUMNS + column);
    }
    otc_arena arena = {0};
    otc_onednn_repacking repacking;
    expect_ok(otc_onednn_plan_repacking(&arena, &(otc_shape){2, {ROWS, COLUMNS}}, &layouts[0], &layouts[1],
                                        &repacking));
    memset(actual, 0xff, sizeof actual);
    otc_onednn_repack(&repacking, data[0], actual);
    assert_memory_equal(actual, data[1], (size_t)layouts[1].bytes);
    otc_arena_release(&arena);
  }
}

/* Two heads share each group of keys. The longer caches are shared among threads. */
static void a_growing_cache_needs_no_primitive(void **state) {
  (void)state;
  for (int64_t length = 1; length < 700; length += 1 + length / 3) {
    int64_t queries = ONE_OF(1, 1, 5), size = 32;
    otc_operand keys = {true, {4, {4, 2, size, length}}, {length * size, 0, 1, size}};
    otc_operand values = {true, {4, {4, 2, length, size}}, {length * size, 0, size, 1}};
    const otc_call calls[] = {matmul(row_major((otc_shape){4, {4, 2, queries, size}}), keys, false),
                              matmul(row_major((otc_shape){4, {4, 2, queries, length}}), values, false)};
    for (const otc_call *call = calls; call < calls + OTC_COUNT(calls); call++) {
      otc_onednn_problem problem;
      assert_true(otc_onednn_restate(call, &problem) && otc_onednn_suits_sgemm(&problem));
      assert_true(check_call(library, call));
    }
  }
}

/* Of the random calls above, too few have no epilogue. */
static void plain_matmuls_of_few_rows_are_taken_in_any_layout(void **state) {
  (void)state;
  for (long seed = 0; seed < random_calls; seed++) {
    srand48(seed);
    otc_call call = random_matmul();
    call.constant_weights = false;
    const otc_shape *y = &call.operands[OTC_CALL_Y].shape;
    if (y->dims[y->rank - 2] <= 2) assert_true(check_call(library, &call));
  }
}

int main(int argc, char **argv) {
  if (argc > 1) random_calls = strtol(argv[1], NULL, 10);
  if (!getenv("OMP_NUM_THREADS")) omp_set_num_threads(3); /* an uneven split, whatever the machine */
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_layers_of_models_are_taken_with_every_epilogue),
      cmocka_unit_test(attention_needs_no_copies),
      cmocka_unit_test(long_convs_run_in_slices),
      cmocka_unit_test(large_images_run_in_slices_of_rows),
      cmocka_unit_test(trained_3x3_convs_run_on_winograd_tiles),
      cmocka_unit_test(wide_depthwise_windows_are_right_at_every_border),
      cmocka_unit_test(random_convs_are_right_or_refused),
      cmocka_unit_test(random_matmuls_are_right_or_refused),
      cmocka_unit_test(what_it_cannot_do_is_refused),
      cmocka_unit_test(packed_weights_are_shared_only_when_alike),
      cmocka_unit_test(any_number_of_rows_shares_one_copy_of_the_weights),
      cmocka_unit_test(any_image_size_shares_one_copy_of_the_weights),
      cmocka_unit_test(other_weights_do_not_decide_the_layout),
      cmocka_unit_test(repacking_changes_blocks_and_pads_with_zeros),
      cmocka_unit_test(a_growing_cache_needs_no_primitive),
      cmocka_unit_test(plain_matmuls_of_few_rows_are_taken_in_any_layout),
  };
  expect_ok(otc_onednn_open(&library));
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  library->destroy(library);
  return failures;
}
