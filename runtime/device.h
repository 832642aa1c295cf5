/* What a plan needs from the machine that runs it. */
#pragma once
#include "kernels/compile/compiler.h"
#include "runtime/library.h"

/* A kernel's entry point takes a pointer per argument, or for a size an int64 in its place.
 * CUDA: extern "C" __global__ void NAME(pointers...), launched in one dimension.
 * C: void NAME(void *const *arguments, long long block), called once per block, from any thread. */
typedef struct {
  int64_t blocks;
  int threads;
  int argument_count;
  bool serial;       /* CPU: too little work to share */
  int shared_bytes;  /* GPU: of dynamic shared memory */
  bool starts_early; /* GPU: it waits for the kernel before it by itself */
} otc_launch;

enum { OTC_FENCES = 16 };

typedef struct otc_device otc_device;
typedef otc_status otc_device_work(void *context);

/* Work is ordered. `launch`, `replay`, `upload`, `copy` and routines may return before it is done; `download`
 * waits for it. */
typedef struct {
  /* Brackets every use of the device, its libraries included, on the calling thread. */
  otc_status (*enter)(otc_device *device);
  void (*leave)(otc_device *device);
  otc_status (*alloc)(otc_device *device, size_t bytes, void **out); /* `bytes` may be 0 */
  void (*free)(otc_device *device, void *memory);
  /* `from` may be reused as soon as it returns. */
  otc_status (*upload)(otc_device *device, void *to, const void *from, size_t bytes);
  otc_status (*download)(otc_device *device, void *to, const void *from, size_t bytes);
  otc_status (*copy)(otc_device *device, void *to, const void *from, size_t bytes); /* within the device */
  otc_status (*create_compiler)(otc_device *device, otc_compiler **out);
  otc_status (*load)(otc_device *device, const otc_image *image, const char *name, void **kernel);
  void (*unload)(otc_device *device, void *kernel);
  otc_status (*launch)(otc_device *device, void *kernel, const otc_launch *launch, void *const *arguments);
  /* These three are NULL if the device has no CUDA graphs. `record` runs nothing: it keeps the launches and
   * routine calls that `work` makes, with their addresses, and `work` uses the device in no other way. After
   * a failure the device is as before. A CUDA graph is discarded before its kernels and routines go. */
  otc_status (*record)(otc_device *device, otc_device_work *work, void *context, void **cuda_graph);
  otc_status (*replay)(otc_device *device, void *cuda_graph);
  void (*discard)(otc_device *device, void *cuda_graph);
  /* NULL unless it is a GPU. Whether the caller is capturing that CUstream into a CUDA graph. */
  otc_status (*is_capturing)(otc_device *device, void *stream, bool *out);
  /* Likewise. Between the two, work goes on the caller's CUstream, after all earlier work. Later work comes
   * after that. */
  otc_status (*borrow_stream)(otc_device *device, void *stream);
  otc_status (*return_stream)(otc_device *device);
  /* Likewise. A fence, numbered below OTC_FENCES, is passed once the work before it has ended. */
  otc_status (*set_fence)(otc_device *device, int number);
  otc_status (*has_passed)(otc_device *device, int number, bool wait, bool *passed);
  /* Notes the time at which the work so far will be done. Marks are numbered from 0, and may be set again. */
  otc_status (*mark)(otc_device *device, int number);
  /* Waits for the mark `to`. */
  otc_status (*elapsed)(otc_device *device, int from, int to, double *milliseconds);
  /* The library for such a call, opened on first use and owned by the device; NULL if there is none. */
  otc_status (*library)(otc_device *device, const otc_call *call, otc_library **out);
  void (*destroy)(otc_device *device); /* called outside enter and leave */
} otc_device_ops;

struct otc_device {
  const otc_device_ops *ops;
  char name[16];    /* "cuda:0" */
  char detail[256]; /* "NVIDIA H100, sm_90" */
  char target[16];  /* "sm_90" or "cpu" */
  int ordinal;      /* of a GPU */
  int threads;      /* of the CPU */
  bool host_memory; /* its pointers are the host's */
  /* Set while a stream that is being captured is borrowed. Work then goes into the caller's graph, unordered
   * with any other: each replay repeats an upload with the bytes that it has now, and a download fails. */
  bool in_callers_graph;
};

/* What kernels and libraries on a GPU rely on. */
enum { OTC_GPU_ALIGNMENT = 256 };

static inline otc_status otc_device_wait(otc_device *device) {
  return device->ops->download(device, NULL, NULL, 0);
}

/* Fails, saying why, unless the GPU is there, and so are a cuDNN and a cuBLASLt that support it. */
otc_status otc_cuda_open(int ordinal, otc_device **out);
otc_status otc_cpu_open(int threads, otc_device **out); /* 0 threads: one per core */
