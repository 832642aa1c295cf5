/* Comparison, views, and tensor files that neither NumPy nor ONNX's Python package would write. */
#include "base/compare.h"
#include "tests/import/files.h"
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define VECTOR(dtype, type, ...)                                                                             \
  otc_tensor_dense(dtype, &(otc_shape){1, {sizeof((type[]){__VA_ARGS__}) / sizeof(type)}},                   \
                   (type[]){__VA_ARGS__})
#define FLOATS(...) VECTOR(OTC_F32, float, __VA_ARGS__)

static void comparison_says_where_and_by_how_much(void **state) {
  (void)state;
  const struct {
    otc_tensor actual, expected;
    const char *failure;
  } cases[] = {
      {FLOATS(NAN, -INFINITY, -0.0f, 6, 1), FLOATS(NAN, -INFINITY, 0, 4, 0)},
      {FLOATS(3), FLOATS(5)}, /* the tolerance scales with the expected value only */
      {FLOATS(5), FLOATS(3),
       "1 of 1 elements differ (rtol 0.25, atol 1), by up to 2: at [0] expected 3, got 5"},
      {FLOATS(2, 0, 9, 3), FLOATS(0, 0, 0, 0),
       "3 of 4 elements differ (rtol 0.25, atol 1), by up to 9: at [2]"},
      {FLOATS(NAN), FLOATS(1), "expected 1, got nan"},
      {FLOATS(1), FLOATS(NAN), "expected nan, got 1"},
      {FLOATS(1), FLOATS(INFINITY), "expected inf, got 1"},
      {FLOATS(-INFINITY), FLOATS(INFINITY), "expected inf, got -inf"},
      {VECTOR(OTC_I64, int64_t, INT64_MAX), VECTOR(OTC_I64, int64_t, INT64_MAX - 1), "differ, by up to 1:"},
      {VECTOR(OTC_I8, int8_t, -3), VECTOR(OTC_I8, int8_t, 4), "by up to 7: at [0] expected 4, got -3"},
      {VECTOR(OTC_U64, uint64_t, UINT64_MAX), VECTOR(OTC_U64, uint64_t, 0),
       "1.84e+19: at [0] expected 0, got 18446744073709551615"},
      {FLOATS(1), VECTOR(OTC_F64, double, 1), "expected type float64, got float32"},
      {FLOATS(1), FLOATS(1, 1), "expected shape [2], got [1]"},
  };
  for (size_t i = 0; i < OTC_COUNT(cases); i++) {
    otc_status status = otc_compare(&cases[i].actual, &cases[i].expected, 0.25, 1);
    cases[i].failure ? expect_failure(status, cases[i].failure) : expect_success(status);
  }
}

static void strided_views_are_read_in_row_major_order(void **state) {
  (void)state;
  float stored[] = {0, 1, 2, 3, 4, 5}, values[] = {1, 3, 5, 0, 2, 4};
  otc_tensor view = {OTC_F32, {2, {2, 3}}, {-1, 2}, stored + 1},
             dense = otc_tensor_dense(OTC_F32, &view.shape, values);
  DLTensor actual = otc_tensor_to_dlpack(&view), expected = otc_tensor_to_dlpack(&dense);
  expect_success(otc_tensor_compare(&actual, &expected, 0, 0));
  for (int i = 0; i < 6; i++) assert_true(otc_tensor_element(&actual, i) == values[i]);
  assert_true(isnan(otc_tensor_element(&actual, 6)));

  DLManagedTensor *read;
  const char *name;
  expect_success(otc_tensor_write("view.pb", "a view", &actual));
  expect_success(otc_tensor_read("view.pb", &read, &name));
  assert_string_equal(name, "a view");
  assert_memory_equal(read->dl_tensor.data, values, sizeof values);
  read->deleter(read);

  values[5] = 7;
  expect_failure(otc_tensor_compare(&actual, &expected, 0, 0), "at [1,2] expected 7, got 4");
  expect_failure(otc_tensor_write("view.txt", "", &actual), "view.txt: expected the extension .npy or .pb");
  expect_failure(otc_tensor_write("missing/view.npy", "", &actual),
                 "cannot write missing/view.npy: No such file");
}

static void floats_may_come_in_pieces(void **state) {
  (void)state;
  /* dims: 2, data_type: FLOAT, float_data: [1] packed, float_data: 2 unpacked */
  const char file[] = "\x08\x02\x10\x01\x22\x04\0\0\x80\x3f\x25\0\0\0\x40";
  write_bytes("pieces.pb", file, sizeof file - 1);
  DLManagedTensor *read;
  expect_success(otc_tensor_read("pieces.pb", &read, NULL));
  assert_memory_equal(read->dl_tensor.data, ((float[]){1, 2}), 2 * sizeof(float));
  read->deleter(read);
}

/* Writes the header and 4 bytes of data, and returns the file's size. */
static int write_npy(const char *header) {
  char file[256];
  int size = snprintf(file, sizeof file, "\x93NUMPY%c%c%c%c%s1234", 1, 0, (int)strlen(header), 0, header);
  write_bytes("made.npy", file, (size_t)size);
  return size;
}

static void damaged_npy_files_are_refused(void **state) {
  (void)state;
  const char *const cases[][2] = {
      {"{'descr':'<f4','fortran_order':False,'shape':(2,)}", "truncated: float32[2] needs 8 bytes, but 4"},
      {"{'descr':'<f4','fortran_order':False,'shape':(0,)}", "too long"},
      {"{'descr':'<f4','fortran_order':False,'shape':(-1,)}", "expected a size"},
      {"{'descr':'<f4','fortran_order':False,'shape':(99999999999999999999,)}", "more than 2^48"},
      {"{'descr':'<f4','fortran_order':0,'shape':()}", "True or False"},
      {"{'descr':'<f4','shape':()}", "'fortran_order'"},
      {"{'descr':'<f4','fortran_order':False,'shape':(),'scale':2}", "unknown key 'scale'"},
      {"{'descr':'<f4", "closing quote"},
  };
  DLManagedTensor *read;
  for (size_t i = 0; i < OTC_COUNT(cases); i++) {
    write_npy(cases[i][0]);
    expect_failure(otc_tensor_read("made.npy", &read, NULL), cases[i][1]);
  }
  int size = write_npy("{\"shape\": (2L, 1L), \"fortran_order\": False, \"descr\": \">u2\"}");
  expect_success(otc_tensor_read("made.npy", &read, NULL));
  assert_memory_equal(read->dl_tensor.data, "2143", 4);
  read->deleter(read);
  while (--size) {
    assert_int_equal(truncate("made.npy", size), 0);
    expect_failure(otc_tensor_read("made.npy", &read, NULL), size < 6 ? "not a .npy file" : "truncated");
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(comparison_says_where_and_by_how_much),
      cmocka_unit_test(strided_views_are_read_in_row_major_order),
      cmocka_unit_test(floats_may_come_in_pieces),
      cmocka_unit_test(damaged_npy_files_are_refused),
  };
  return cmocka_run_group_tests(tests, enter_scratch_folder, remove_scratch_folder);
}
