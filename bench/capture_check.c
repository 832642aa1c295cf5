/* onnx-tc-capture-check DIR...: captures each test directory's model into a CUDA graph as PyTorch would, and
 * checks that replays give the bytes of an ordinary run. gpu-check runs it. */
#include "base/arena.h"
#include "runtime/cuda/driver.h"
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { REPLAYS = 2, UNWRITTEN = 0xff };

typedef struct {
  CUdeviceptr memory;
  size_t bytes;
  void *contents; /* on the host: an input's, or what an ordinary run has left in an output */
} buffer;

typedef struct {
  otc_arena arena;
  otc_model *model;
  otc_session *session;
  OTC_LIST(buffer) buffers; /* the inputs, and then the outputs */
  int input_count;
  CUgraph graph;
  CUgraphExec executable;
  otc_status refusal;
} trial;

static otc_cuda_driver driver;
static CUstream stream;

#define CUDA(...) OTC_TRY(OTC_CUDA(&driver, __VA_ARGS__))

/* Makes `tensor` describe device memory of its size. */
static otc_status add_buffer(trial *t, DLTensor *tensor) {
  buffer added = {.bytes = (tensor->dtype.bits + 7) / 8};
  for (int axis = 0; axis < tensor->ndim; axis++) added.bytes *= (size_t)tensor->shape[axis];
  OTC_TRY(otc_arena_large(&t->arena, tensor->data, added.bytes, &added.contents));
  CUDA(cuMemAlloc, &added.memory, added.bytes + !added.bytes);
  OTC_PUSH(&t->arena, t->buffers, added);
  *tensor = (DLTensor){(void *)added.memory, {kDLCUDA}, tensor->ndim, tensor->dtype, tensor->shape};
  return OTC_OK;
}

static otc_status bind_input(trial *t, const char *path, const char *fallback_name) {
  DLManagedTensor *read;
  const char *name;
  OTC_TRY(otc_tensor_read(path, &read, &name));
  DLTensor tensor = read->dl_tensor;
  otc_status status = add_buffer(t, &tensor);
  if (!status) status = otc_session_bind(t->session, *name ? name : fallback_name, &tensor);
  read->deleter(read);
  return status;
}

static otc_status upload_inputs(const trial *t) {
  for (const buffer *b = t->buffers.at; b < t->buffers.at + t->input_count; b++)
    CUDA(cuMemcpyHtoDAsync, b->memory, b->contents, b->bytes, stream);
  return OTC_CUDA(&driver, cuStreamSynchronize, stream);
}

static otc_status spoil_from(const trial *t, int first) {
  for (const buffer *b = t->buffers.at + first; b < OTC_END(t->buffers); b++)
    CUDA(cuMemsetD8Async, b->memory, UNWRITTEN, b->bytes, stream);
  return OTC_CUDA(&driver, cuStreamSynchronize, stream);
}

/* The outputs then get memory that the session has not seen, as they do in PyTorch's graphs. */
static otc_status run_once(trial *t, const char *folder) {
  OTC_TRY(otc_model_load(otc_arena_printf(&t->arena, "%s/model.onnx", folder), &t->model));
  OTC_TRY(otc_session_create(t->model, &(otc_options){sizeof(otc_options), "cuda"}, &t->session));
  const otc_port *port;
  for (; (port = otc_model_input(t->model, (size_t)t->input_count)); t->input_count++) {
    const char *path = otc_arena_printf(&t->arena, "%s/test_data_set_0/input_%d.pb", folder, t->input_count);
    if (access(path, F_OK)) break;
    OTC_TRY(bind_input(t, path, port->name));
  }
  OTC_TRY(upload_inputs(t));
  OTC_TRY(otc_session_run(t->session));
  for (size_t i = 0; (port = otc_model_output(t->model, i)); i++) {
    DLTensor output = *otc_session_output(t->session, i);
    OTC_TRY(add_buffer(t, &output));
    OTC_TRY(otc_session_bind_output(t->session, port->name, &output));
  }
  return OTC_OK;
}

/* The inputs hold rubbish meanwhile, so that a graph which does not read them anew is found out. */
static otc_status capture(trial *t) {
  OTC_TRY(spoil_from(t, 0));
  CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  t->refusal = otc_session_enqueue(t->session, stream);
  CUDA(cuStreamEndCapture, stream, &t->graph);
  if (t->refusal) return OTC_OK;
  CUDA(cuGraphInstantiate, &t->executable, t->graph, 0);
  return upload_inputs(t);
}

static otc_status replay_and_compare(trial *t) {
  OTC_TRY(spoil_from(t, t->input_count));
  CUDA(cuGraphLaunch, t->executable, stream);
  for (int i = t->input_count; i < t->buffers.count; i++) {
    const buffer *b = &t->buffers.at[i];
    void *result;
    OTC_TRY(otc_arena_large(&t->arena, NULL, b->bytes, &result));
    CUDA(cuMemcpyDtoHAsync, result, b->memory, b->bytes, stream);
    CUDA(cuStreamSynchronize, stream);
    if (memcmp(result, b->contents, b->bytes) != 0)
      return otc_fail("output %d of a replay differs from the run's", i - t->input_count);
  }
  return otc_session_wait(t->session);
}

static otc_status check(trial *t, const char *folder) {
  OTC_TRY(run_once(t, folder));
  OTC_TRY(capture(t));
  for (int i = 0; !t->refusal && i < REPLAYS; i++) OTC_TRY(replay_and_compare(t));
  return OTC_OK;
}

static void release(trial *t) {
  driver.cuStreamSynchronize(stream);
  if (t->executable) driver.cuGraphExecDestroy(t->executable);
  if (t->graph) driver.cuGraphDestroy(t->graph);
  otc_session_free(t->session);
  otc_model_free(t->model);
  for (int i = 0; i < t->buffers.count; i++) driver.cuMemFree(t->buffers.at[i].memory);
  otc_status_free(t->refusal);
  otc_arena_release(&t->arena);
}

/* Only a model that needs the host between its steps, or random numbers, may be refused. */
static bool is_fair(otc_status refusal) {
  const char *message = otc_status_message(refusal);
  return strstr(message, "the host must read a value") || strstr(message, "draws random numbers");
}

static otc_status open_stream(void) {
  CUdevice device;
  CUcontext context;
  OTC_TRY(otc_cuda_driver_load(&driver));
  CUDA(cuDeviceGet, &device, 0);
  CUDA(cuDevicePrimaryCtxRetain, &context, device);
  CUDA(cuCtxPushCurrent, context);
  return OTC_CUDA(&driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
}

int main(int count, char **folders) {
  otc_status no_gpu = open_stream();
  if (no_gpu) {
    fprintf(stderr, "%s\n", otc_status_message(no_gpu));
    otc_status_free(no_gpu);
    return 1;
  }
  int replayed = 0, refused = 0, failed = 0;
  for (int i = 1; i < count; i++) {
    trial t = {0};
    otc_status status = check(&t, folders[i]), shown = status ? status : t.refusal;
    bool is_refused = !status && t.refusal && is_fair(t.refusal);
    ++*(is_refused ? &refused : shown ? &failed : &replayed);
    printf("%-7s %s%s%s\n",
           is_refused ? "refused"
           : shown    ? "FAILED"
                      : "ok",
           basename(folders[i]), shown ? ": " : "", shown ? otc_status_message(shown) : "");
    fflush(stdout);
    otc_status_free(status);
    release(&t);
  }
  printf("%d replayed, %d refused, %d failed\n", replayed, refused, failed);
  return failed || !replayed;
}
