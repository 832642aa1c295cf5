/* The CUDA Driver API, loaded at run time. */
#pragma once
#include "base/status.h"
#include <cuda.h>
#include <stdbool.h>

/* Headers from 12.8 on rename it to a version that earlier drivers of the same major release lack. */
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
CUresult CUDAAPI cuEventElapsedTime(float *milliseconds, CUevent from, CUevent to);
#endif

// clang-format off
#define OTC_CUDA_API(X)                                                                                      \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString)                                      \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute)                              \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent)            \
  X(cuStreamCreate) X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuStreamDestroy)                           \
  X(cuEventCreate) X(cuEventRecord) X(cuEventSynchronize) X(cuEventElapsedTime) X(cuEventDestroy)            \
  X(cuEventQuery) X(cuMemsetD8Async) X(cuThreadExchangeStreamCaptureMode)                                    \
  X(cuStreamBeginCapture) X(cuStreamIsCapturing) X(cuStreamEndCapture) X(cuGraphDestroy)                     \
  X(cuGraphInstantiate) X(cuGraphLaunch) X(cuGraphExecDestroy)                                               \
  X(cuMemAlloc) X(cuMemFree) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync)                  \
  X(cuModuleLoadData) X(cuModuleGetFunction) X(cuModuleUnload)                                            \
  X(cuLaunchKernelEx) X(cuFuncSetAttribute)
// clang-format on

#define OTC_CUDA_FIELD(function) __typeof__(function) *function; // NOLINT(bugprone-macro-parentheses)
typedef struct {
  OTC_CUDA_API(OTC_CUDA_FIELD)
} otc_cuda_driver;

/* What the libraries need to know of their device, which outlives them. */
typedef struct otc_cuda_card {
  const otc_cuda_driver *driver;
  int architecture; /* 90 for sm_90 */
  bool may_use_mps; /* the process is a client of the Multi-Process Service, or the driver cannot say */
} otc_cuda_card;

/* Loads and initialises the driver. It fails if the driver is too old for this build's NVRTC. */
otc_status otc_cuda_driver_load(otc_cuda_driver *driver);

otc_status otc_cuda_status(const otc_cuda_driver *driver, const char *function, CUresult result);
/* Calls a driver function and gives its result as a status. */
#define OTC_CUDA(driver, function, ...) otc_cuda_status(driver, #function, (driver)->function(__VA_ARGS__))
