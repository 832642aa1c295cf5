/* How the loader treats files: damaged ones, stored weights and external data. */
#include "tests/import/files.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define HOLDING(tensor) MODEL(GRAPH(INITIALIZERS(tensor)))
#define ENTRY(k, v) MESSAGE(StringStringEntryProto, string_string_entry_proto, .key = (k), .value = (v))
#define EXTERNAL(...)                                                                                        \
  OPTIONAL(data_location, ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL),                                      \
      REPEATED(external_data, Onnx__StringStringEntryProto *, __VA_ARGS__)
#define THREE_BYTES_AT(location, ...)                                                                        \
  TENSOR("y", INT8, DIMS(3), EXTERNAL(ENTRY("location", location), __VA_ARGS__))

static const otc_tensor *output_weights(const otc_model *model) {
  return model->tensors.at[model->outputs.at[0].tensor].initializer;
}

static void other_files_are_named_for_what_they_are(void **state) {
  (void)state;
  const char *const cases[][2] = {
      {"", "the file is empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387606\n", "Git LFS pointer"},
      {"<!DOCTYPE html>\n", "not an ONNX model"},
      {"{\"error\": \"not found\"}", "not an ONNX model"},
      {"Bad gateway", "not an ONNX model"},
      {"PK\x03\x04 a PyTorch checkpoint", "not an ONNX model"},
      {"\x08\x02\x10\x01", "not an ONNX model"}, /* a TensorProto */
  };
  for (size_t i = 0; i < OTC_COUNT(cases); i++) {
    write_bytes("other", cases[i][0], strlen(cases[i][0]));
    expect_file_refused("other", cases[i][1]);
  }
  expect_file_refused("missing.onnx", "No such file");
  expect_file_refused(".", "directory");
  assert_int_equal(mkfifo("pipe", 0600), 0);
  expect_file_refused("pipe", "pipe or a device");
  write_bytes("nul", "\x12\x03x\0y", 5);
  expect_file_refused("nul", "NUL");
}

static void every_truncation_is_noticed(void **state) {
  (void)state;
  size_t size = write_message(
      "cut.onnx", MODEL(GRAPH(INITIALIZERS(SCALAR("w")), NODES(NODE("y", "Add", FROM("x", "w"))))));
  while (--size) {
    assert_int_equal(truncate("cut.onnx", (off_t)size), 0);
    expect_file_refused("cut.onnx", size > 1 ? "truncated" : "not an ONNX model");
  }
}

static void deep_nesting_is_refused(void **state) {
  (void)state;
  otc_arena arena = {0};
  Onnx__TypeProto *type = NULL;
  for (int depth = 0; depth < 60; depth++) {
    Onnx__TypeProto__Sequence *sequence = otc_arena_copy(
        &arena, MESSAGE(TypeProto__Sequence, type_proto__sequence, .elem_type = type), sizeof *sequence);
    type = otc_arena_copy(&arena,
                          MESSAGE(TypeProto, type_proto, .value_case = ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE,
                                  .sequence_type = sequence),
                          sizeof *type);
  }
  expect_refused(MODEL(BARE_GRAPH(INPUTS(VALUE("y", .type = type)))), "nested more than 100 deep");
  otc_arena_release(&arena);
}

static void a_small_file_cannot_take_much_memory(void **state) {
  (void)state;
  enum { COUNT = 500000 };
  Onnx__TensorProto empty = ONNX__TENSOR_PROTO__INIT, **tensors = malloc(COUNT * sizeof *tensors);
  for (int i = 0; i < COUNT; i++) tensors[i] = &empty;
  expect_refused(MODEL(GRAPH(.n_initializer = COUNT, .initializer = tensors)), "MB allowed for its size");
  free(tensors);
}

static void weights_that_contradict_their_shape_are_refused(void **state) {
  (void)state;
  write_bytes("data", "abcdefgh", 8);
  const struct {
    const char *expected;
    Onnx__TensorProto *tensor;
  } cases[] = {
      {"initializer 'y': float32[2] needs 8 bytes, but 7", TENSOR("y", FLOAT, DIMS(2), RAW("1234567"))},
      {"float32[] needs 4 bytes, but 8", TENSOR("y", FLOAT, REPEATED(float_data, float, 1, 2))},
      {"int64[3] needs 3 values, but 1", TENSOR("y", INT64, DIMS(3), REPEATED(int64_data, int64_t, 1))},
      {"int64[] needs 1 values, but 0", TENSOR("y", INT64)},
      {"the values are stored as float32", TENSOR("y", INT64, REPEATED(float_data, float, 1, 2))},
      {"value 1 does not fit in int8", TENSOR("y", INT8, DIMS(2), REPEATED(int32_data, int32_t, -128, -129))},
      {"negative size", TENSOR("y", INT8, DIMS(-1, -1), RAW("1"))},
      {"more than 2^48", TENSOR("y", INT8, DIMS(INT64_C(1) << 32, INT64_C(1) << 32), RAW(""))},
      {"has no location", TENSOR("y", INT8, EXTERNAL(ENTRY("offset", "0")))},
      {"external data 'missing': cannot open", THREE_BYTES_AT("missing")},
      {"relative to the model's folder", THREE_BYTES_AT("/data")},
      {"without '..'", THREE_BYTES_AT("../data")},
      {"without '..'", THREE_BYTES_AT("folder/../data")},
      {"3 bytes at offset 6, but the file has only 8", THREE_BYTES_AT("data", ENTRY("offset", "6"))},
      {"but the file has only 8", THREE_BYTES_AT("data", ENTRY("offset", "18446744073709551615"))},
      {"as its offset, got '-1'", THREE_BYTES_AT("data", ENTRY("offset", "-1"))},
      {"needs 3 bytes, but 4", THREE_BYTES_AT("data", ENTRY("length", "4"))},
  };
  for (size_t i = 0; i < OTC_COUNT(cases); i++) expect_refused(HOLDING(cases[i].tensor), cases[i].expected);
}

/* A Hugging Face cache keeps contents under blobs/, and their names as links in a snapshot. */
static void external_data_is_found_beside_a_link(void **state) {
  (void)state;
  assert_false(mkdir("blobs", 0700) || mkdir("snapshot", 0700));
  write_bytes("blobs/1", "abcdefgh", 8);
  write_message("blobs/2",
                HOLDING(THREE_BYTES_AT("model..data", ENTRY("offset", "5"), ENTRY("length", "3"))));
  assert_false(symlink("../blobs/1", "snapshot/model..data") || symlink("../blobs/2", "snapshot/model.onnx"));
  otc_model *model;
  expect_success(otc_model_load("snapshot/model.onnx", &model));
  assert_memory_equal(output_weights(model)->data, "fgh", 3);
  otc_model_free(model);
}

static void make_folders(const char *const *paths) {
  for (; *paths; paths++) assert_int_equal(mkdir(*paths, 0700), 0);
}

static void expect_data_through(const char *path, const char *location) {
  write_message(path, HOLDING(THREE_BYTES_AT((char *)location)));
  otc_model *model;
  expect_success(otc_model_load(path, &model));
  assert_memory_equal(output_weights(model)->data, "abc", 3);
  otc_model_free(model);
}

/* Newer caches move a blob into a store for all repositories, and leave a second link. */
static void external_data_is_found_in_a_shared_store(void **state) {
  (void)state;
  make_folders((const char *[]){"hub", "hub/blobs", "hub/blobs/0f", "hub/models--a", "hub/models--a/blobs",
                                "hub/models--a/snapshots", "hub/models--a/snapshots/1",
                                "hub/models--a/snapshots/1/onnx", NULL});
  write_bytes("hub/blobs/0f/0f1", "abc", 3);
  write_bytes("hub/models--a/blobs/own", "abc", 3);
  assert_false(symlink("../../blobs/0f/0f1", "hub/models--a/blobs/moved") ||
               symlink("../../../blobs/moved", "hub/models--a/snapshots/1/onnx/moved") ||
               symlink("../../../blobs/own", "hub/models--a/snapshots/1/onnx/own"));
  expect_data_through("hub/models--a/snapshots/1/onnx/model.onnx", "moved");
  expect_data_through("hub/models--a/snapshots/1/onnx/model.onnx", "own");
  assert_false(rename("hub/models--a", "hub/download"));
  expect_file_refused("hub/download/snapshots/1/onnx/model.onnx", "leaves the model's folder");
}

static void links_stay_inside_the_folder(void **state) {
  (void)state;
  make_folders((const char *[]){"in", "in/sub", "in2", "in/snapshots", "in/snapshots/1", NULL});
  write_bytes("in/sub/data", "abc", 3);
  write_bytes("in2/data", "abc", 3);
  char *absolute = realpath("in2/data", NULL), descriptor[32];
  int in_memory = memfd_create("data", 0);
  assert_int_equal(write(in_memory, "abc", 3), 3);
  snprintf(descriptor, sizeof descriptor, "/proc/self/fd/%d", in_memory);
  assert_false(symlink("sub/data", "in/near") || symlink("in", "alias") || symlink("../in2/data", "in/far") ||
               symlink(absolute, "in/absolute") || symlink("../in2", "in/folder") ||
               symlink("far", "in/twice") || symlink("../in2", "in/blobs") ||
               symlink("../../blobs/data", "in/snapshots/1/data") || symlink(descriptor, "in/descriptor"));
  expect_data_through("in/model.onnx", "near");
  expect_data_through("alias/model.onnx", "./sub/data");
  const char *const cases[][3] = {
      {"in/model.onnx", "far", "leaves the model's folder"},
      {"in/model.onnx", "absolute", "leaves the model's folder"},
      {"in/model.onnx", "folder/data", "leaves the model's folder"},
      {"in/model.onnx", "twice", "leaves the model's folder"},
      {"in/snapshots/1/model.onnx", "data", "leaves the model's folder"},
      {"in/model.onnx", absolute, "relative to the model's folder"},
      {"in/model.onnx", "descriptor", "cannot open"},
  };
  for (size_t i = 0; i < OTC_COUNT(cases); i++) {
    write_message(cases[i][0], HOLDING(THREE_BYTES_AT((char *)cases[i][1])));
    expect_file_refused(cases[i][0], cases[i][2]);
  }
  close(in_memory);
  free(absolute);
}

static long resident_bytes(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  assert_int_equal(fscanf(file, "%*d %ld", &pages), 1);
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE);
}

static void expect_paged_on_demand(const Onnx__ModelProto *proto, const float *values, long bytes) {
  otc_model *model;
  write_message("large.onnx", proto);
  long before = resident_bytes();
  expect_success(otc_model_load("large.onnx", &model));
  assert_true(resident_bytes() - before < bytes / 2);
  const void *data = output_weights(model)->data;
  for (int round = 0; round < 2; round++) {
    assert_int_equal(memcmp(data, values, (size_t)bytes), 0);
    long touched = resident_bytes();
    otc_model_drop_pages(model, data, (size_t)bytes);
    assert_true(touched - resident_bytes() > bytes / 2);
    otc_model_drop_pages(model, values, (size_t)bytes); /* not the model's: dropping these would zero them */
  }
  otc_model_free(model);
}

static void weights_stay_in_the_file(void **state) {
  (void)state;
  enum { COUNT = 4 << 20, BYTES = COUNT * sizeof(float) };
  float *values = aligned_alloc((size_t)sysconf(_SC_PAGESIZE), BYTES);
  for (int i = 0; i < COUNT; i++) values[i] = (float)i;
  expect_paged_on_demand(
      HOLDING(TENSOR("y", FLOAT, DIMS(COUNT), .has_raw_data = true, .raw_data = {BYTES, (uint8_t *)values})),
      values, BYTES);
  expect_paged_on_demand(
      HOLDING(TENSOR("y", FLOAT, DIMS(COUNT), .n_float_data = COUNT, .float_data = values)), values, BYTES);
  free(values);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(other_files_are_named_for_what_they_are),
      cmocka_unit_test(every_truncation_is_noticed),
      cmocka_unit_test(deep_nesting_is_refused),
      cmocka_unit_test(a_small_file_cannot_take_much_memory),
      cmocka_unit_test(weights_that_contradict_their_shape_are_refused),
      cmocka_unit_test(external_data_is_found_beside_a_link),
      cmocka_unit_test(external_data_is_found_in_a_shared_store),
      cmocka_unit_test(links_stay_inside_the_folder),
      cmocka_unit_test(weights_stay_in_the_file),
  };
  return cmocka_run_group_tests(tests, enter_scratch_folder, remove_scratch_folder);
}
