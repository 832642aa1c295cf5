/* What the files of the libcuda double share. */
#pragma once
#include "tests/gpu/double.h"
#include "tests/gpu/simulator/kernel.h"
#include <cuda.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

enum { GPU_WARP = 32, GPU_MAX_THREADS = 1024, GPU_MAX_CLUSTER = 8 };
enum { GPU_MAX_ARGUMENTS = 4096 / sizeof(void *), GPU_WIDEST_ACCESS = 16 };
/* What memory holds before it is written: NaN in every floating-point type. */
enum { GPU_UNWRITTEN = 0xff };

/* How many of each are live. */
enum { GPU_ALLOCATIONS, GPU_MODULES, GPU_STREAMS, GPU_EVENTS, GPU_GRAPHS, GPU_RESOURCE_KINDS };
extern atomic_int gpu_resources[GPU_RESOURCE_KINDS];

struct CUstream_st {
  CUgraph capture;            /* NULL unless it is being captured */
  otc_double_progress behind; /* the work that its next comes after */
  long enqueued, waits;
  int number;
  atomic_bool live;
  bool is_blocking;
};

/* Work is done at once, but counts as in flight until the host has waited for it. */
void gpu_begin_work(CUstream stream);
void gpu_end_work(void);
/* Extends `progress` over all that `other` covers. */
void gpu_join(otc_double_progress *progress, const otc_double_progress *other);
void gpu_await(const otc_double_progress *work);
bool gpu_is_in_flight(const otc_double_progress *work);

/* NULL is the default stream. */
CUstream gpu_stream(CUstream stream);
/* For calls that cannot be captured: it is a violation unless the stream is live and not being captured. */
void gpu_require_uncaptured(const char *who, CUstream stream);
/* For the calls that CUDA names "potentially unsafe", which allocate, load or wait: it is a violation unless
 * the thread has a context, and its capture mode allows them beside the captures that are under way. */
void gpu_require_no_capture(const char *who);

/* Zeroed, for the caller to free. */
static inline void *gpu_host_memory(size_t bytes) {
  void *memory = calloc(1, bytes);
  if (!memory) otc_double_violation("the host is out of memory");
  return memory;
}

typedef struct {
  char *memory;
  size_t bytes;
} gpu_span;

/* The host memory of the whole allocation that a device pointer lies in or ends. */
gpu_span gpu_allocation(const char *who, const void *device_pointer);

/* Whether any kernel has been given that allocation to write. */
bool *gpu_has_kernel_writer(const char *who, const void *device_pointer);

/* Its module and each enqueued launch hold a reference, so that a graph can find its module gone. */
struct CUfunc_st {
  struct CUfunc_st *next;
  const otc_double_kernel *kernel;
  atomic_int references;
  unsigned shared_limit; /* of dynamic shared memory, if it has been raised */
  otc_double_progress uses;
  char name[];
};

/* It is a violation if the module has been unloaded. */
const otc_double_kernel *gpu_kernel_of(CUfunction function);
void gpu_release_function(CUfunction function);

typedef struct {
  const char *name;
  const otc_double_kernel *kernel;
  unsigned blocks, threads, shared_bytes;
  void *arguments[GPU_MAX_ARGUMENTS]; /* host pointers */
  gpu_span allocations[GPU_MAX_ARGUMENTS];
} gpu_launch;

/* Runs every thread of a launch, in ascending or descending order. One launch at a time. */
void gpu_run_grid(const gpu_launch *launch, bool descending);
/* Runs that many blocks, spread over the grid and rounded up to whole clusters, and returns how many ran. */
unsigned gpu_run_sample(const gpu_launch *launch, unsigned blocks);
/* Runs the first block's threads up to their wait for the previous kernel. */
void gpu_run_until_wait(const gpu_launch *launch);
/* Stops a thread until its whole warp is there. `operate` then gets what each lane has brought. */
void gpu_join_warp(int line, void *brought, void (*operate)(void *const lanes[GPU_WARP]));
/* If the calling thread is inside a kernel, says where on standard error. */
void gpu_print_position(void);
#define GPU_FAULT(...) (gpu_print_position(), otc_double_violation(__VA_ARGS__))

/* Runs a traced kernel, and reports the sectors that it requests. */
void gpu_count_sectors(const gpu_launch *launch);
/* How many blocks of each traced kernel run; 0 for all. */
unsigned gpu_sample_size(void);
/* Called when all lanes of a traced warp have come to the same stop. */
void gpu_trace_join_lanes(void);

/* otc_double_enqueue, for work that also runs when blocks are sampled. */
void gpu_enqueue(const char *who, CUstream stream, otc_double_work work);

/* The shared memory of a cluster's blocks, by rank. A kernel with no cluster has clusters of one block. */
void gpu_shared_begin_cluster(const otc_double_kernel *kernel);
/* Makes the kernel's __shared__ variables those of a block that starts or resumes. */
void gpu_shared_enter(unsigned rank);
void gpu_shared_leave(bool ended);

/* The dynamic shared memory of each block from now on. */
void gpu_set_dynamic_shared(size_t bytes);
/* It is a violation unless 16 aligned bytes of that are there. */
void gpu_require_shared_row(const char *who, const void *address);
/* Forgets a thread's asynchronous copies. */
void gpu_drop_copies(void);

static inline unsigned gpu_cluster_blocks(const otc_double_kernel *kernel) {
  return kernel->cluster_blocks ? kernel->cluster_blocks : 1;
}
