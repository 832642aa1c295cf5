/* The rules for stream capture, graphs, events and work in flight. */
#include "runtime/cuda/driver.h"
#include "tests/gpu/reports.h"
#include "tests/gpu/support.h"

#include <pthread.h>
#include <stdlib.h>

static otc_cuda_driver driver;
static otc_image image;
static void *kernel, *counter, *cuda_graph;

static void acquire(void) {
  expect_ok(gpu->ops->load(gpu, &image, "count", &kernel));
  expect_ok(gpu->ops->alloc(gpu, sizeof(int), &counter));
  expect_ok(gpu->ops->upload(gpu, counter, &(int){0}, sizeof(int)));
}

static void release(void) {
  gpu->ops->free(gpu, counter);
  gpu->ops->unload(gpu, kernel);
}

/* It spoils its argument afterwards, which a graph must have copied. */
static otc_status count(void *context) {
  static void *argument;
  (void)context;
  argument = counter;
  otc_status status = gpu->ops->launch(gpu, kernel, &(otc_launch){1, 32, 1}, &argument);
  argument = NULL;
  return status;
}

static void expect_count(int expected) {
  int value;
  expect_ok(gpu->ops->download(gpu, &value, counter, sizeof value));
  assert_int_equal(value, expected);
}

static void captured_work_runs_only_in_replays(void **state) {
  (void)state;
  acquire();
  expect_ok(gpu->ops->record(gpu, count, NULL, &cuda_graph));
  expect_count(0);
  for (int i = 0; i < 2; i++) expect_ok(gpu->ops->replay(gpu, cuda_graph));
  expect_count(2);
  gpu->ops->discard(gpu, cuda_graph);
  release();
}

typedef enum {
  NONE,
  ALLOCATE,
  FREE,
  UPLOAD,
  DOWNLOAD,
  SYNCHRONISE,
  LOAD,
  MARK,
  NEST,
  REPLAY_FREED,
  REPLAY_UNLOADED,
  LEAK_GRAPH,
  LEAK_EVENT,
  EARLY_TIME
} misuse;

static const char *const reports[] = {
    [NONE] = NULL,
    [ALLOCATE] = "cuMemAlloc_v2: the thread is capturing",
    [FREE] = "cuMemFree_v2: the thread is capturing",
    [UPLOAD] = "cuMemcpyHtoDAsync_v2: the stream is being captured",
    [DOWNLOAD] = "cuMemcpyDtoHAsync_v2: the stream is being captured",
    [SYNCHRONISE] = "cuStreamSynchronize: the stream is being captured",
    [LOAD] = "cuModuleLoadData: the thread is capturing",
    [MARK] = "cuEventRecord: the stream is being captured",
    [NEST] = "cuStreamBeginCapture_v2: the stream is being captured",
    [REPLAY_FREED] = "not in a live device allocation",
    [REPLAY_UNLOADED] = "kernel count: its module has been unloaded",
    [LEAK_GRAPH] = "1 graphs outlive their context",
    [LEAK_EVENT] = "1 events outlive their context",
    [EARLY_TIME] = "has not been recorded and awaited",
};

static void allocate_in(CUstreamCaptureMode mode) {
  CUdeviceptr memory;
  driver.cuThreadExchangeStreamCaptureMode(&mode);
  assert_int_equal(driver.cuMemAlloc(&memory, 1), CUDA_SUCCESS);
  driver.cuMemFree(memory);
  driver.cuThreadExchangeStreamCaptureMode(&mode);
}

static void *enter_and_allocate(void *mode) {
  expect_ok(gpu->ops->enter(gpu));
  allocate_in(*(CUstreamCaptureMode *)mode);
  gpu->ops->leave(gpu);
  return NULL;
}

static void allocate_on_another_thread(CUstreamCaptureMode mode) {
  pthread_t other;
  pthread_create(&other, NULL, enter_and_allocate, &mode);
  pthread_join(other, NULL);
}

static otc_status misuse_in_capture(void *context) {
  int value = 0;
  void *made;
  /* What this thread may not do, another may. */
  allocate_on_another_thread(CU_STREAM_CAPTURE_MODE_GLOBAL);
  switch (*(misuse *)context) {
  case ALLOCATE: return gpu->ops->alloc(gpu, 1, &made);
  case FREE: return OTC_CUDA(&driver, cuMemFree, (CUdeviceptr)counter);
  case UPLOAD: return gpu->ops->upload(gpu, counter, &value, sizeof value);
  case DOWNLOAD: return gpu->ops->download(gpu, &value, counter, sizeof value);
  case SYNCHRONISE: return gpu->ops->download(gpu, NULL, counter, 0);
  case LOAD: return gpu->ops->load(gpu, &image, "count", &made);
  case MARK: return gpu->ops->mark(gpu, 0);
  case NEST: return gpu->ops->record(gpu, count, NULL, &made);
  default: return count(NULL);
  }
}

static void use_a_stream_directly(misuse m) {
  CUstream stream;
  CUevent event;
  float milliseconds;
  driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  driver.cuEventCreate(&event, CU_EVENT_DEFAULT);
  driver.cuEventRecord(event, stream);
  if (m != EARLY_TIME) driver.cuEventSynchronize(event);
  driver.cuEventElapsedTime(&milliseconds, event, event);
  if (m != LEAK_EVENT) driver.cuEventDestroy(event);
  driver.cuStreamDestroy(stream);
}

static void record_and_replay(const void *argument) {
  misuse m = *(const misuse *)argument;
  acquire();
  expect_ok(gpu->ops->record(gpu, misuse_in_capture, &m, &cuda_graph));
  if (m == REPLAY_FREED) {
    gpu->ops->free(gpu, counter);
    expect_ok(gpu->ops->alloc(gpu, sizeof(int), &counter));
  }
  if (m == REPLAY_UNLOADED) gpu->ops->unload(gpu, kernel);
  expect_ok(gpu->ops->replay(gpu, cuda_graph));
  if (m != LEAK_GRAPH) gpu->ops->discard(gpu, cuda_graph);
  use_a_stream_directly(m);
  release();
  close_gpu(NULL);
}

static void each_misuse_is_reported(void **state) {
  (void)state;
  for (misuse m = 0; m < OTC_COUNT(reports); m++) expect_report(record_and_replay, &m, reports[m]);
}

#define MODE(name) CU_STREAM_CAPTURE_MODE_##name

typedef struct {
  CUstreamCaptureMode of_capture, of_thread;
  bool on_another_thread;
  const char *report;
} mode_case;

static void allocate_beside_a_capture(const void *argument) {
  const mode_case *c = argument;
  CUstream stream;
  driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  driver.cuStreamBeginCapture(stream, c->of_capture);
  (c->on_another_thread ? allocate_on_another_thread : allocate_in)(c->of_thread);
}

/* As cuda.h says of cuThreadExchangeStreamCaptureMode. */
static void the_modes_decide_who_may_allocate(void **state) {
  (void)state;
  static const mode_case cases[] = {
      {MODE(GLOBAL), MODE(GLOBAL), false, "the thread is capturing"},
      {MODE(GLOBAL), MODE(THREAD_LOCAL), false, "the thread is capturing"},
      {MODE(GLOBAL), MODE(RELAXED), false},
      {MODE(RELAXED), MODE(GLOBAL), false},
      {MODE(GLOBAL), MODE(GLOBAL), true, "another thread is capturing"},
      {MODE(GLOBAL), MODE(THREAD_LOCAL), true},
      {MODE(THREAD_LOCAL), MODE(GLOBAL), true},
  };
  for (size_t i = 0; i < OTC_COUNT(cases); i++)
    expect_report(allocate_beside_a_capture, &cases[i], cases[i].report);
}

typedef enum { WAIT_FOR_EVENT, USE_DEFAULT_STREAM, LAUNCH_GRAPH } crossing;

static void cross_a_capture(const void *argument) {
  crossing how = *(const crossing *)argument;
  CUstream stream;
  CUevent event;
  acquire();
  expect_ok(gpu->ops->record(gpu, count, NULL, &cuda_graph));
  driver.cuStreamCreate(&stream, CU_STREAM_DEFAULT);
  driver.cuEventCreate(&event, CU_EVENT_DEFAULT);
  driver.cuEventRecord(event, stream);
  driver.cuStreamBeginCapture(stream, MODE(RELAXED));
  if (how == LAUNCH_GRAPH) driver.cuGraphLaunch(cuda_graph, stream);
  driver.cuStreamWaitEvent(how == WAIT_FOR_EVENT ? stream : NULL, event, 0);
}

static void no_dependency_crosses_a_capture(void **state) {
  (void)state;
  expect_report(cross_a_capture, &(crossing){WAIT_FOR_EVENT}, "waits for work outside its capture");
  expect_report(cross_a_capture, &(crossing){USE_DEFAULT_STREAM}, "the default stream depends on a blocking");
  expect_report(cross_a_capture, &(crossing){LAUNCH_GRAPH}, "cuGraphLaunch: the stream is being captured");
}

typedef enum { AFTER_RETURN, WITHOUT_WAITING, AFTER_ANOTHER_STREAM } release_time;

static void release_after_a_launch(const void *argument) {
  release_time when = *(const release_time *)argument;
  CUstream borrowed, other;
  acquire();
  driver.cuStreamCreate(&borrowed, CU_STREAM_NON_BLOCKING);
  driver.cuStreamCreate(&other, CU_STREAM_NON_BLOCKING);
  expect_ok(gpu->ops->borrow_stream(gpu, borrowed));
  expect_ok(count(NULL));
  expect_ok(gpu->ops->return_stream(gpu));
  if (when == WITHOUT_WAITING) driver.cuMemFree((CUdeviceptr)counter);
  if (when == AFTER_ANOTHER_STREAM) {
    driver.cuStreamSynchronize(other);
    driver.cuModuleUnload(*(CUmodule *)kernel);
  }
  release();
}

static void nothing_in_flight_may_be_released(void **state) {
  (void)state;
  expect_report(release_after_a_launch, &(release_time){AFTER_RETURN}, NULL);
  expect_report(release_after_a_launch, &(release_time){WITHOUT_WAITING}, "cuMemFree_v2: work that uses it");
  expect_report(release_after_a_launch, &(release_time){AFTER_ANOTHER_STREAM},
                "cuModuleUnload: work that uses it");
}

static int set_up(void **state) {
  open_gpu(state);
  expect_ok(otc_cuda_driver_load(&driver));
  image = compile_source(KERNEL(32) "count(int *N) { if (!threadIdx.x) ++*N; }");
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(captured_work_runs_only_in_replays), cmocka_unit_test(each_misuse_is_reported),
      cmocka_unit_test(the_modes_decide_who_may_allocate), cmocka_unit_test(no_dependency_crosses_a_capture),
      cmocka_unit_test(nothing_in_flight_may_be_released)};
  int failed = cmocka_run_group_tests(tests, set_up, close_gpu);
  free(image.data);
  return failed;
}
