/* The cuda device: one stream in a GPU's primary context, which other CUDA users in the process share. */
#include "runtime/device.h"

#include "runtime/cuda/device_graph.h"
#include "runtime/cuda/device_timer.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/libraries.h"
#include "runtime/cuda/versions.h"
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  otc_device base;
  otc_cuda_driver driver;
  CUdevice handle;
  char model[128];
  otc_cuda_card card;
  CUcontext context;
  CUstream own_stream, stream; /* the second is the one in use */
  CUevent borrowed_work;       /* the end of the last work on a caller's stream */
  CUevent fences[OTC_FENCES];
  otc_cuda_timer timer;
  bool overlaps_kernels;
  otc_library *cudnn, *cublaslt;
  otc_arena arena;
  OTC_LIST(void *) captured_uploads; /* the bytes that the caller's graphs copy in each replay */
} cuda_device;

typedef struct {
  CUmodule module;
  CUfunction function;
  int shared_bytes; /* that it has been allowed */
} cuda_kernel;

static cuda_device *gpu_of(otc_device *device) { return (cuda_device *)device; }

/* In CUDA's default mode, allocating or waiting would spoil a capture that any thread has under way, and
 * PyTorch's are of that kind. Nothing that we do outside a graph is needed again when it replays. */
static _Thread_local struct {
  int depth;
  CUstreamCaptureMode callers_mode;
} entered;

static otc_status enter(otc_device *device) {
  cuda_device *gpu = gpu_of(device);
  OTC_TRY(OTC_CUDA(&gpu->driver, cuCtxPushCurrent, gpu->context));
  if (entered.depth++) return OTC_OK;
  entered.callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  gpu->driver.cuThreadExchangeStreamCaptureMode(&entered.callers_mode);
  return OTC_OK;
}

static void leave(otc_device *device) {
  cuda_device *gpu = gpu_of(device);
  CUcontext popped;
  if (!--entered.depth) gpu->driver.cuThreadExchangeStreamCaptureMode(&entered.callers_mode);
  gpu->driver.cuCtxPopCurrent(&popped);
}

/* A stream that is being captured runs nothing, and must not be waited for. */
static CUstream running_stream(const cuda_device *gpu) {
  return gpu->base.in_callers_graph ? gpu->own_stream : gpu->stream;
}

/* Before releasing what queued work may use. A kernel's fault is sticky, so the next call reports it. */
static void drain(cuda_device *gpu) { gpu->driver.cuStreamSynchronize(running_stream(gpu)); }

static otc_status alloc(otc_device *device, size_t bytes, void **out) {
  CUdeviceptr memory;
  OTC_TRY(OTC_CUDA(&gpu_of(device)->driver, cuMemAlloc, &memory, bytes ? bytes : 1),
          "allocating %zu bytes on %s", bytes, device->name);
  *out = (void *)memory;
  return OTC_OK;
}

static void release(otc_device *device, void *memory) {
  if (!memory) return;
  cuda_device *gpu = gpu_of(device);
  drain(gpu);
  gpu->driver.cuMemFree((CUdeviceptr)memory);
}

static otc_status copy(otc_device *device, void *to, const void *from, size_t bytes) {
  cuda_device *gpu = gpu_of(device);
  if (!bytes) return OTC_OK;
  return OTC_CUDA(&gpu->driver, cuMemcpyDtoDAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, gpu->stream);
}

static otc_status upload_now(cuda_device *gpu, void *to, const void *from, size_t bytes) {
  OTC_TRY(OTC_CUDA(&gpu->driver, cuMemcpyHtoDAsync, (CUdeviceptr)to, from, bytes, running_stream(gpu)));
  /* The caller may reuse `from` at once, and if it is page-locked the copy has not read it yet. */
  return OTC_CUDA(&gpu->driver, cuStreamSynchronize, running_stream(gpu));
}

static otc_status upload(otc_device *device, void *to, const void *from, size_t bytes) {
  cuda_device *gpu = gpu_of(device);
  if (!bytes) return OTC_OK;
  if (!device->in_callers_graph) return upload_now(gpu, to, from, bytes);
  /* A captured upload would read `from` in each replay, long after it has gone. */
  void *kept = NULL;
  OTC_TRY(alloc(device, bytes, &kept));
  OTC_PUSH(&gpu->arena, gpu->captured_uploads, kept);
  OTC_TRY(upload_now(gpu, kept, from, bytes));
  return copy(device, to, kept, bytes);
}

static otc_status download(otc_device *device, void *to, const void *from, size_t bytes) {
  cuda_device *gpu = gpu_of(device);
  if (bytes && device->in_callers_graph)
    return otc_fail("the host must read a value from the GPU, for a shape, a branch, a loop's end or an "
                    "operator such as TopK");
  if (bytes) OTC_TRY(OTC_CUDA(&gpu->driver, cuMemcpyDtoHAsync, to, (CUdeviceptr)from, bytes, gpu->stream));
  return OTC_CUDA(&gpu->driver, cuStreamSynchronize, running_stream(gpu));
}

static otc_status create_compiler(otc_device *device, otc_compiler **out) {
  cuda_device *gpu = gpu_of(device);
  OTC_TRY(otc_nvrtc_create(gpu->card.architecture, out), "%s (%s)", device->name, gpu->model);
  return OTC_OK;
}

static void unload(otc_device *device, void *loaded) {
  cuda_device *gpu = gpu_of(device);
  cuda_kernel *kernel = loaded;
  if (kernel && kernel->module) {
    drain(gpu);
    gpu->driver.cuModuleUnload(kernel->module);
  }
  free(kernel);
}

static otc_status load_into(cuda_device *gpu, const otc_image *image, const char *name, cuda_kernel *kernel) {
  CUmodule module;
  OTC_TRY(OTC_CUDA(&gpu->driver, cuModuleLoadData, &module, image->data));
  kernel->module = module;
  return OTC_CUDA(&gpu->driver, cuModuleGetFunction, &kernel->function, module, name);
}

static otc_status load(otc_device *device, const otc_image *image, const char *name, void **out) {
  cuda_kernel *kernel = calloc(1, sizeof *kernel);
  if (!kernel) return otc_fail("out of memory");
  otc_status status = load_into(gpu_of(device), image, name, kernel);
  if (status) {
    unload(device, kernel);
    return otc_context(status, "loading kernel %s", name);
  }
  *out = kernel;
  return OTC_OK;
}

static otc_status launch(otc_device *device, void *loaded, const otc_launch *shape, void *const *arguments) {
  cuda_device *gpu = gpu_of(device);
  cuda_kernel *kernel = loaded;
  if (shape->blocks == 0) return OTC_OK;
  if (shape->blocks < 0 || shape->blocks > INT32_MAX)
    return otc_fail("a kernel needs %lld blocks, but CUDA allows %d", (long long)shape->blocks, INT32_MAX);
  void *addresses[shape->argument_count + 1];
  for (int i = 0; i < shape->argument_count; i++) addresses[i] = (void *)&arguments[i];
  if (shape->shared_bytes > kernel->shared_bytes)
    OTC_TRY(OTC_CUDA(&gpu->driver, cuFuncSetAttribute, kernel->function,
                     CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shape->shared_bytes));
  kernel->shared_bytes = (int)otc_max_i64(kernel->shared_bytes, shape->shared_bytes);
  CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                             .value.programmaticStreamSerializationAllowed = 1};
  CUlaunchConfig config = {(unsigned)shape->blocks,
                           1,
                           1,
                           (unsigned)shape->threads,
                           1,
                           1,
                           (unsigned)shape->shared_bytes,
                           gpu->stream,
                           &early,
                           shape->starts_early && gpu->overlaps_kernels};
  return OTC_CUDA(&gpu->driver, cuLaunchKernelEx, &config, kernel->function, addresses, NULL);
}

static otc_status use_stream(cuda_device *gpu, CUstream stream) {
  if (stream == gpu->stream) return OTC_OK;
  gpu->stream = stream;
  if (gpu->cublaslt) OTC_TRY(gpu->cublaslt->use_stream(gpu->cublaslt, stream));
  return gpu->cudnn ? gpu->cudnn->use_stream(gpu->cudnn, stream) : OTC_OK;
}

static otc_status is_capturing(otc_device *device, void *stream, bool *out) {
  CUstreamCaptureStatus capture;
  OTC_TRY(OTC_CUDA(&gpu_of(device)->driver, cuStreamIsCapturing, stream, &capture));
  if (capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    return otc_fail("the stream is being captured, and an earlier error has invalidated that capture");
  *out = capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return OTC_OK;
}

/* Work on our own stream has always been waited for. No event may cross the boundary of a capture. */
static otc_status borrow_stream(otc_device *device, void *stream) {
  cuda_device *gpu = gpu_of(device);
  if (device->in_callers_graph) return use_stream(gpu, stream);
  if (!gpu->borrowed_work)
    OTC_TRY(OTC_CUDA(&gpu->driver, cuEventCreate, &gpu->borrowed_work, CU_EVENT_DISABLE_TIMING));
  OTC_TRY(OTC_CUDA(&gpu->driver, cuStreamWaitEvent, stream, gpu->borrowed_work, 0));
  return use_stream(gpu, stream);
}

static otc_status follow(cuda_device *gpu, CUstream borrowed) {
  OTC_TRY(OTC_CUDA(&gpu->driver, cuEventRecord, gpu->borrowed_work, borrowed));
  return OTC_CUDA(&gpu->driver, cuStreamWaitEvent, gpu->own_stream, gpu->borrowed_work, 0);
}

/* Nothing refers to the caller's stream afterwards, so the caller may destroy it. */
static otc_status return_stream(otc_device *device) {
  cuda_device *gpu = gpu_of(device);
  CUstream borrowed = gpu->stream;
  if (borrowed == gpu->own_stream) return OTC_OK;
  otc_status status = device->in_callers_graph ? OTC_OK : follow(gpu, borrowed);
  if (status) drain(gpu); /* nothing else would order later work, or a release, after this run */
  return otc_first_failure(status, use_stream(gpu, gpu->own_stream));
}

/* Our own stream follows all work on borrowed ones. */
static otc_status set_fence(otc_device *device, int number) {
  cuda_device *gpu = gpu_of(device);
  CUevent *fence = &gpu->fences[number];
  if (!*fence) OTC_TRY(OTC_CUDA(&gpu->driver, cuEventCreate, fence, CU_EVENT_DISABLE_TIMING));
  return OTC_CUDA(&gpu->driver, cuEventRecord, *fence, gpu->own_stream);
}

static otc_status has_passed(otc_device *device, int number, bool wait, bool *passed) {
  cuda_device *gpu = gpu_of(device);
  *passed = true;
  if (wait) return OTC_CUDA(&gpu->driver, cuEventSynchronize, gpu->fences[number]);
  CUresult result = gpu->driver.cuEventQuery(gpu->fences[number]);
  *passed = result != CUDA_ERROR_NOT_READY;
  return *passed ? otc_cuda_status(&gpu->driver, "cuEventQuery", result) : OTC_OK;
}

/* On our own stream: the default one cannot be captured, and other threads may be using the caller's. */
static otc_status record(otc_device *device, otc_device_work *work, void *context, void **cuda_graph) {
  cuda_device *gpu = gpu_of(device);
  CUstream in_use = gpu->stream;
  CUgraphExec graph = NULL;
  otc_status status = use_stream(gpu, gpu->own_stream);
  if (!status) status = otc_cuda_capture(&gpu->driver, gpu->own_stream, work, context, &graph);
  status = otc_first_failure(status, use_stream(gpu, in_use));
  if (!status)
    *cuda_graph = graph;
  else if (graph)
    gpu->driver.cuGraphExecDestroy(graph);
  return status;
}

static otc_status replay(otc_device *device, void *cuda_graph) {
  cuda_device *gpu = gpu_of(device);
  return OTC_CUDA(&gpu->driver, cuGraphLaunch, cuda_graph, gpu->stream);
}

/* The driver lets a graph that is in flight finish. */
static void discard(otc_device *device, void *cuda_graph) {
  gpu_of(device)->driver.cuGraphExecDestroy(cuda_graph);
}

static otc_status mark(otc_device *device, int number) {
  cuda_device *gpu = gpu_of(device);
  return otc_cuda_timer_mark(&gpu->timer, number, gpu->stream);
}

static otc_status elapsed(otc_device *device, int from, int to, double *milliseconds) {
  return otc_cuda_timer_elapsed(&gpu_of(device)->timer, from, to, milliseconds);
}

static otc_status library(otc_device *device, const otc_call *call, otc_library **out) {
  cuda_device *gpu = gpu_of(device);
  bool in_cudnn = call->kind != OTC_MATMUL;
  otc_library **slot = in_cudnn ? &gpu->cudnn : &gpu->cublaslt;
  if (!*slot) OTC_TRY((in_cudnn ? otc_cudnn_open : otc_cublaslt_open)(&gpu->card, gpu->stream, slot));
  *out = *slot;
  return OTC_OK;
}

static void destroy(otc_device *device) {
  cuda_device *gpu = gpu_of(device);
  otc_status lost = gpu->own_stream ? enter(device) : OTC_OK;
  if (gpu->own_stream && !lost) {
    drain(gpu);
    for (int i = 0; i < gpu->captured_uploads.count; i++)
      gpu->driver.cuMemFree((CUdeviceptr)gpu->captured_uploads.at[i]);
    if (gpu->cudnn) gpu->cudnn->destroy(gpu->cudnn);
    if (gpu->cublaslt) gpu->cublaslt->destroy(gpu->cublaslt);
    otc_cuda_timer_release(&gpu->timer);
    if (gpu->borrowed_work) gpu->driver.cuEventDestroy(gpu->borrowed_work);
    for (int i = 0; i < OTC_FENCES; i++)
      if (gpu->fences[i]) gpu->driver.cuEventDestroy(gpu->fences[i]);
    gpu->driver.cuStreamDestroy(gpu->own_stream);
    leave(device);
  }
  otc_status_free(lost);
  if (gpu->context) gpu->driver.cuDevicePrimaryCtxRelease(gpu->handle);
  otc_arena_release(&gpu->arena);
  free(gpu);
}

static const otc_device_ops ops = {
    .enter = enter,
    .leave = leave,
    .alloc = alloc,
    .free = release,
    .upload = upload,
    .download = download,
    .copy = copy,
    .create_compiler = create_compiler,
    .load = load,
    .unload = unload,
    .launch = launch,
    .record = record,
    .replay = replay,
    .discard = discard,
    .is_capturing = is_capturing,
    .borrow_stream = borrow_stream,
    .return_stream = return_stream,
    .set_fence = set_fence,
    .has_passed = has_passed,
    .mark = mark,
    .elapsed = elapsed,
    .library = library,
    .destroy = destroy,
};

static otc_status identify(cuda_device *gpu, int ordinal) {
  int count, major, minor;
  OTC_TRY(OTC_CUDA(&gpu->driver, cuDeviceGetCount, &count));
  if (ordinal < 0 || ordinal >= count)
    return otc_fail("there is no device cuda:%d: the driver finds %d GPU%s", ordinal, count,
                    count == 1 ? "" : "s");
  OTC_TRY(OTC_CUDA(&gpu->driver, cuDeviceGet, &gpu->handle, ordinal));
  OTC_TRY(OTC_CUDA(&gpu->driver, cuDeviceGetName, gpu->model, sizeof gpu->model, gpu->handle));
  OTC_TRY(OTC_CUDA(&gpu->driver, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                   gpu->handle));
  OTC_TRY(OTC_CUDA(&gpu->driver, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                   gpu->handle));
  gpu->card.architecture = 10 * major + minor;
  otc_device *device = &gpu->base;
  snprintf(device->name, sizeof device->name, "cuda:%d", ordinal);
  device->ordinal = ordinal;
  snprintf(device->target, sizeof device->target, "sm_%d", gpu->card.architecture);
  char versions[96];
  otc_cuda_library_versions(versions, sizeof versions);
  snprintf(device->detail, sizeof device->detail, "%s, sm_%d; %s", gpu->model, gpu->card.architecture,
           versions);
  return OTC_OK;
}

/* Drivers and headers before CUDA 12.3 lack the attribute. */
static otc_status detect_mps(cuda_device *gpu) {
  enum { MPS_ENABLED = 133 };
  int enabled = 1;
  CUresult result = gpu->driver.cuDeviceGetAttribute(&enabled, (CUdevice_attribute)MPS_ENABLED, gpu->handle);
  gpu->card.may_use_mps = enabled;
  return result == CUDA_ERROR_INVALID_VALUE ? OTC_OK
                                            : otc_cuda_status(&gpu->driver, "cuDeviceGetAttribute", result);
}

/* A graph can hold programmatic dependencies only from CUDA 12.3 on. */
static otc_status detect_overlap(cuda_device *gpu) {
  int version;
  OTC_TRY(OTC_CUDA(&gpu->driver, cuDriverGetVersion, &version));
  gpu->overlaps_kernels = version >= 12030;
  return OTC_OK;
}

static otc_status open_into(cuda_device *gpu, int ordinal) {
  OTC_TRY(otc_cuda_driver_load(&gpu->driver));
  OTC_TRY(identify(gpu, ordinal));
  OTC_TRY(detect_mps(gpu));
  OTC_TRY(detect_overlap(gpu));
  /* Asked now, so that a caller can still choose another device. */
  OTC_TRY(otc_cuda_require_libraries(gpu->card.architecture), "%s (%s)", gpu->base.name, gpu->model);
  OTC_TRY(OTC_CUDA(&gpu->driver, cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle), "opening %s",
          gpu->base.name);
  OTC_TRY(enter(&gpu->base));
  otc_status status = OTC_CUDA(&gpu->driver, cuStreamCreate, &gpu->own_stream, CU_STREAM_NON_BLOCKING);
  gpu->stream = gpu->own_stream;
  leave(&gpu->base);
  return status;
}

otc_status otc_cuda_open(int ordinal, otc_device **out) {
  *out = NULL;
  cuda_device *gpu = calloc(1, sizeof *gpu);
  if (!gpu) return otc_fail("out of memory");
  gpu->base.ops = &ops;
  gpu->card.driver = gpu->timer.driver = &gpu->driver;
  otc_status status = open_into(gpu, ordinal);
  if (status)
    destroy(&gpu->base);
  else
    *out = &gpu->base;
  return status;
}
