/* The libcuda double's one device and its primary context. */
#include "tests/gpu/simulator/gpu.h"

#include <dlfcn.h>
#include <stdio.h>

enum { MAX_NESTING = 16, MPS_ENABLED = 133 };

atomic_int gpu_resources[GPU_RESOURCE_KINDS];
static atomic_bool initialised;
static struct CUctx_st { atomic_int retained; } primary;
/* There is one context, so a thread's stack of them is only a depth. */
static _Thread_local int nesting;

static void require_device(const char *who, CUdevice device) {
  if (!initialised) otc_double_violation("%s before cuInit", who);
  if (device != 0) otc_double_violation("%s: %d is not a device", who, device);
}

void otc_double_require_context(const char *who) {
  if (!nesting || !primary.retained) otc_double_violation("%s: the thread has no current context", who);
}

long otc_double_setting(const char *name, long fallback) {
  char variable[64];
  snprintf(variable, sizeof variable, "OTC_SIMULATED_%s", name);
  const char *text = getenv(variable);
  return text ? strtol(text, NULL, 10) : fallback;
}

/* Each of the two runtimes has its own copy of the hook. */
static void add_position_to_reports(const char *runtime) {
  void *library = dlopen(runtime, RTLD_NOW | RTLD_NOLOAD);
  if (!library) otc_double_violation("%s is not preloaded: run the command through simulate-gpu", runtime);
  void (*set_callback)(void (*)(void)) = dlsym(library, "__sanitizer_set_death_callback");
  set_callback(gpu_print_position);
}

CUresult cuInit(unsigned flags) {
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  add_position_to_reports(OTC_ASAN);
  add_position_to_reports(OTC_UBSAN);
  initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

/* The errors that a correct caller can meet. Any other mistake is a violation. */
#define ERROR(code, meaning)                                                                                 \
  {                                                                                                          \
    code, { #code, meaning }                                                                                 \
  }
static const struct {
  CUresult code;
  const char *text[2];
} errors[] = {
    ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid"),
    ERROR(CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image is available for execution on the device"),
    ERROR(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the default stream would depend on a stream under capture"),
};

static CUresult describe(CUresult code, int which, const char **text) {
  *text = NULL;
  for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
    if (errors[i].code == code) *text = errors[i].text[which];
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **text) { return describe(code, 0, text); }
CUresult cuGetErrorString(CUresult code, const char **text) { return describe(code, 1, text); }

CUresult cuDeviceGetCount(int *count) {
  require_device(__func__, 0);
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  require_device(__func__, 0);
  *device = 0;
  return ordinal ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  require_device(__func__, device);
  snprintf(name, (size_t)size, "simulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  require_device(__func__, device);
  switch ((int)attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    *value = otc_double_architecture() / 10;
    return CUDA_SUCCESS;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    *value = otc_double_architecture() % 10;
    return CUDA_SUCCESS;
  case MPS_ENABLED: *value = (int)otc_double_setting("MPS", 0); return CUDA_SUCCESS;
  default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  require_device(__func__, device);
  primary.retained++;
  *context = &primary;
  return CUDA_SUCCESS;
}

/* A driver would free these, but not while another library in the process holds the context. */
static void require_all_released(void) {
  static const char *const names[] = {[GPU_ALLOCATIONS] = "allocations",
                                      [GPU_MODULES] = "modules",
                                      [GPU_STREAMS] = "streams",
                                      [GPU_EVENTS] = "events",
                                      [GPU_GRAPHS] = "graphs"};
  for (int kind = 0; kind < GPU_RESOURCE_KINDS; kind++)
    if (gpu_resources[kind])
      otc_double_violation("%d %s outlive their context", gpu_resources[kind], names[kind]);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  require_device(__func__, device);
  int retained = --primary.retained;
  if (retained < 0) otc_double_violation("the primary context was released more often than retained");
  if (!retained) require_all_released();
  if (!retained && nesting) otc_double_violation("the primary context was released while it is current");
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context != &primary || !primary.retained) otc_double_violation("%s: not a live context", __func__);
  if (++nesting > MAX_NESTING) otc_double_violation("contexts are pushed and never popped");
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  otc_double_require_context(__func__);
  nesting--;
  if (context) *context = &primary;
  return CUDA_SUCCESS;
}
