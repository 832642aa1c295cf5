/* Shapes, strided views and the apply loop. */
#include "base/apply.h"
#include "tests/base/check.h"

TEST(shapes) {
  assert_int_equal(otc_shape_count(&(otc_shape){0}), 1);
  assert_string_equal(otc_shape_text(&(otc_shape){0}).text, "[]");
  assert_ok(otc_shape_check(&(otc_shape){2, {1 << 24, 1 << 24}}));
  assert_fails(otc_shape_check(&(otc_shape){2, {3, -1}}), "[3,-1] has a negative size");
  assert_fails(otc_shape_check(&(otc_shape){3, {0, INT64_MAX, 2}}), "more than 2^48");
  assert_true(otc_strides_equal(&(otc_shape){2, {1, 3}}, (int64_t[]){9, 1}, (int64_t[]){3, 1}));
  assert_false(otc_strides_equal(&(otc_shape){2, {2, 3}}, (int64_t[]){9, 1}, (int64_t[]){3, 1}));
}

/* Each source element holds its own offset, so the strides say what must arrive. */
TEST(copies_follow_strides) {
  enum { MIDDLE = 4000, ROW = OTC_CHUNK + 3 };
  static int32_t source[2 * MIDDLE];
  for (int i = 0; i < 2 * MIDDLE; i++) source[i] = i - MIDDLE;
  static const int64_t strides[][3] = {
      {3 * ROW, ROW, 1}, {1, 2, 6}, {0, 1, 0}, {-1000, 200, -1}, {600, 200, 1}};
  const otc_shape shape = {3, {2, 3, ROW}};
  for (size_t s = 0; s < 2 * OTC_COUNT(strides); s++) {
    otc_tensor from = {OTC_I32, shape, .data = source + MIDDLE}, to;
    memcpy(from.strides, strides[s / 2], sizeof *strides);
    assert_int_equal(otc_tensor_is_dense(&from), s < 2);
    assert_ok(otc_tensor_alloc(s % 2 ? OTC_F64 : OTC_I32, &shape, &to));
    assert_int_equal((uintptr_t)to.data % OTC_HOST_ALIGNMENT, 0);
    otc_tensor_copy(&to, &from);
    for (int k = 0; k < 6 * ROW; k++) {
      int64_t offset =
          k / (3 * ROW) * from.strides[0] + k / ROW % 3 * from.strides[1] + k % ROW * from.strides[2];
      assert_int_equal(s % 2 ? (int64_t)((double *)to.data)[k] : ((int32_t *)to.data)[k], offset);
      assert_int_equal(otc_tensor_get(&from, k).i, offset);
    }
    free(to.data);
  }
}

static void count_runs(void *runs, const otc_run *run) { *(int *)runs += run->count > 0; }

TEST(apply_merges_axes) {
  static const struct {
    otc_shape shape;
    int runs;
  } rows[] = {{{0}, 1}, {{2, {4, 0}}, 0}, {{4, {2, 1, 4, 8}}, 1}, {{2, {OTC_CHUNK, 3}}, 3}};
  static char data[3 * OTC_CHUNK];
  for (size_t i = 0; i < OTC_COUNT(rows); i++) {
    otc_tensor tensor = otc_tensor_dense(OTC_U8, &rows[i].shape, data);
    int runs = 0;
    otc_apply(1, &tensor, count_runs, &runs);
    assert_int_equal(runs, rows[i].runs);
  }
}

TEST(dlpack_views) {
  int16_t data[] = {1, 2, 3, 4, 5};
  DLTensor given = {data, {kDLCPU, 0}, 1, {kDLInt, 16, 1}, (int64_t[]){2}, (int64_t[]){3}, sizeof *data};
  otc_tensor view;
  assert_ok(otc_tensor_from_dlpack(&given, &view));
  assert_int_equal(otc_tensor_get(&view, 1).i, 5);
  assert_ptr_equal(otc_tensor_to_dlpack(&view).data, data + 1);
  given.data = NULL;
  assert_fails(otc_tensor_from_dlpack(&given, &view), "no data");
  given.ndim = OTC_MAX_RANK + 1;
  assert_fails(otc_tensor_from_dlpack(&given, &view), "rank 13");
  given.dtype.bits = 3;
  assert_fails(otc_tensor_from_dlpack(&given, &view), "not supported");
  given.device.device_type = kDLCUDA;
  assert_fails(otc_tensor_from_dlpack(&given, &view), "not in host memory");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(shapes), cmocka_unit_test(copies_follow_strides),
                                     cmocka_unit_test(apply_merges_axes), cmocka_unit_test(dlpack_views)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
