/* Launching a kernel: the limits that a driver enforces, and the search for races. */
#include "tests/gpu/simulator/gpu.h"

#include <pthread.h>
#include <string.h>

/* What is enqueued. The driver copies a kernel's parameters when it is launched or captured. */
typedef struct {
  CUfunction function;
  unsigned blocks, threads, shared_bytes;
  bool starts_early;
  void *pointers[GPU_MAX_ARGUMENTS]; /* the device's */
} request;

/* An allocation that a launch may write: what it held before, and after the first run. */
typedef struct {
  int argument;
  gpu_span span;
  char *before, *after;
} output;

static char *snapshot(gpu_span span) { return memcpy(gpu_host_memory(span.bytes), span.memory, span.bytes); }

static void require_same_result(const char *name, const output *out) {
  if (memcmp(out->after, out->span.memory, out->span.bytes) == 0) return;
  size_t at = 0;
  while (out->after[at] == out->span.memory[at]) at++;
  otc_double_violation(
      "kernel %s has a race: byte %zu of argument %d's allocation depends on the order of threads", name, at,
      out->argument);
}

/* A GPU may run threads in any order, so the two opposite ones must leave the same bytes. */
static void run_both_ways(const gpu_launch *launch) {
  output outputs[GPU_MAX_ARGUMENTS], *end = outputs;
  for (int i = 0; i < launch->kernel->argument_count; i++)
    if (launch->arguments[i] && launch->kernel->kinds[i] == OTC_DOUBLE_WRITABLE)
      *end++ = (output){i, launch->allocations[i], snapshot(launch->allocations[i])};
  gpu_run_grid(launch, false);
  for (output *out = outputs; out < end; out++) out->after = snapshot(out->span);
  for (output *out = outputs; out < end; out++) memcpy(out->span.memory, out->before, out->span.bytes);
  gpu_run_grid(launch, true);
  for (output *out = outputs; out < end; out++) {
    require_same_result(launch->name, out);
    free(out->before);
    free(out->after);
  }
}

/* Until its wait, what any kernel writes is out of reach: the device's own addresses are not mapped on the
 * host. */
static void start_early(const request *r, gpu_launch launch) {
  for (int i = 0; i < launch.kernel->argument_count; i++)
    if (launch.allocations[i].memory && *gpu_has_kernel_writer(launch.name, r->pointers[i]))
      launch.arguments[i] = r->pointers[i];
  gpu_run_until_wait(&launch);
}

static void run_request(const void *enqueued) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  const request *r = enqueued;
  gpu_launch launch = {r->function->name, gpu_kernel_of(r->function), r->blocks, r->threads, r->shared_bytes};
  for (int i = 0; i < launch.kernel->argument_count; i++) {
    launch.arguments[i] = r->pointers[i];
    if (!r->pointers[i] || launch.kernel->kinds[i] == OTC_DOUBLE_NUMBER) continue;
    launch.arguments[i] = otc_double_memory(launch.name, r->pointers[i], 0);
    launch.allocations[i] = gpu_allocation(launch.name, r->pointers[i]);
    *gpu_has_kernel_writer(launch.name, r->pointers[i]) |= launch.kernel->kinds[i] == OTC_DOUBLE_WRITABLE;
  }
  pthread_mutex_lock(&lock);
  if (r->starts_early && !launch.kernel->traced) start_early(r, launch);
  (launch.kernel->traced ? gpu_count_sectors : run_both_ways)(&launch);
  pthread_mutex_unlock(&lock);
}

static void release_request(const void *enqueued) {
  gpu_release_function(((const request *)enqueued)->function);
}

/* The larger is what every card from sm_80 on has. */
enum { USUAL_SHARED_BYTES = 48 << 10, MOST_SHARED_BYTES = 99 << 10 };

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  otc_double_require_context(__func__);
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
    otc_double_violation("%s: attribute %d is not simulated", __func__, attribute);
  if (value > MOST_SHARED_BYTES) return CUDA_ERROR_INVALID_VALUE;
  function->shared_limit = (unsigned)value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
  const char *name = function->name;
  const otc_double_kernel *kernel = gpu_kernel_of(function);
  unsigned blocks = config->gridDimX, threads = config->blockDimX;
  if (config->gridDimY != 1 || config->gridDimZ != 1 || config->blockDimY != 1 || config->blockDimZ != 1 ||
      extra)
    otc_double_violation("kernel %s: only one dimension is simulated", name);
  if (config->sharedMemBytes > (function->shared_limit ? function->shared_limit : USUAL_SHARED_BYTES))
    otc_double_violation("kernel %s: %u bytes of shared memory are more than it has been allowed", name,
                         config->sharedMemBytes);
  if (blocks < 1 || blocks > INT32_MAX) otc_double_violation("kernel %s: a grid of %u blocks", name, blocks);
  if (kernel->cluster_blocks > GPU_MAX_CLUSTER)
    otc_double_violation("kernel %s: a cluster of %u blocks is not portable", name, kernel->cluster_blocks);
  if (blocks % gpu_cluster_blocks(kernel))
    otc_double_violation("kernel %s: %u blocks are not whole clusters of %u", name, blocks,
                         kernel->cluster_blocks);
  unsigned limit =
      kernel->max_threads && kernel->max_threads < GPU_MAX_THREADS ? kernel->max_threads : GPU_MAX_THREADS;
  if (threads < 1 || threads > limit)
    otc_double_violation("kernel %s: a block of %u threads, where the limit is %u", name, threads, limit);
  if (threads % GPU_WARP) otc_double_violation("kernel %s: %u threads are not whole warps", name, threads);
  if (kernel->argument_count > GPU_MAX_ARGUMENTS)
    otc_double_violation("kernel %s: over 4 KB of parameters", name);
  request r = {function, blocks, threads, config->sharedMemBytes};
  for (unsigned i = 0; i < config->numAttrs; i++) {
    if (config->attrs[i].id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      otc_double_violation("kernel %s: launch attribute %d is not simulated", name, config->attrs[i].id);
    r.starts_early = config->attrs[i].value.programmaticStreamSerializationAllowed;
  }
  for (int i = 0; i < kernel->argument_count; i++) r.pointers[i] = *(void **)parameters[i];
  function->references++;
  gpu_enqueue(__func__, config->hStream, (otc_double_work){run_request, &r, sizeof r, release_request});
  return CUDA_SUCCESS;
}
