/* Device memory. Each allocation is a mapping between wide unmapped gaps, with the rest of its pages poisoned
 * for ASan, so that both a near and a far overrun are reported. */
#include "tests/gpu/simulator/gpu.h"

#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <search.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* simulate-gpu preloads them. */
#pragma weak __asan_poison_memory_region
#pragma weak __asan_unpoison_memory_region

/* A device pointer is the host's plus this, which no process can dereference. */
#define DEVICE_OFFSET (UINT64_C(1) << 54)
#define CAPACITY (UINT64_C(8) << 30)
/* Allocations have the alignment that cuMemAlloc promises, and no more. */
enum { ALIGNMENT = 256, PAGE = 1 << 16, GAP = 1 << 26 };

typedef struct {
  gpu_span span;
  otc_double_progress uses;
  bool has_kernel_writer;
} allocation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *allocations; /* a search tree */
static atomic_size_t allocated;

static int compare_spans(const void *left, const void *right) {
  const gpu_span *a = left, *b = right;
  return a->memory + a->bytes < b->memory ? -1 : b->memory + b->bytes < a->memory;
}

static size_t mapped_bytes(size_t bytes) { return (ALIGNMENT + bytes + PAGE) / PAGE * PAGE; }
static char *host_address(const void *device_pointer) {
  return (char *)((uintptr_t)device_pointer - DEVICE_OFFSET);
}

static gpu_span *find(const char *who, const void *device_pointer) {
  gpu_span point = {host_address(device_pointer), 0};
  pthread_mutex_lock(&lock);
  gpu_span **node = tfind(&point, &allocations, compare_spans), *span = node ? *node : NULL;
  pthread_mutex_unlock(&lock);
  if (!span) otc_double_violation("%s: %p is not in a live device allocation", who, device_pointer);
  otc_double_note_use(&((allocation *)span)->uses);
  return span;
}

gpu_span gpu_allocation(const char *who, const void *device_pointer) { return *find(who, device_pointer); }

bool *gpu_has_kernel_writer(const char *who, const void *device_pointer) {
  return &((allocation *)find(who, device_pointer))->has_kernel_writer;
}

void *otc_double_memory(const char *who, const void *device_pointer, size_t bytes) {
  const gpu_span *span = find(who, device_pointer);
  size_t offset = (size_t)(host_address(device_pointer) - span->memory);
  if (bytes > span->bytes - offset)
    otc_double_violation("%s: %zu bytes at offset %zu overrun an allocation of %zu", who, bytes, offset,
                         span->bytes);
  return span->memory + offset;
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes) {
  gpu_require_no_capture(__func__);
  if (!bytes) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > CAPACITY || allocated + bytes > CAPACITY) return CUDA_ERROR_OUT_OF_MEMORY;
  size_t mapped = mapped_bytes(bytes);
  char *region = mmap(NULL, GAP + mapped + GAP, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  gpu_span *span = gpu_host_memory(sizeof(allocation));
  if (region == MAP_FAILED || mprotect(region + GAP, mapped, PROT_READ | PROT_WRITE))
    otc_double_violation("the host has no room for an allocation of %zu bytes", bytes);
  *span = (gpu_span){region + GAP + ALIGNMENT, bytes};
  memset(span->memory, GPU_UNWRITTEN, bytes);
  __asan_poison_memory_region(region + GAP, ALIGNMENT);
  __asan_poison_memory_region(span->memory + bytes, mapped - ALIGNMENT - bytes);
  *pointer = (uintptr_t)span->memory + DEVICE_OFFSET;
  pthread_mutex_lock(&lock);
  tsearch(span, &allocations, compare_spans);
  pthread_mutex_unlock(&lock);
  allocated += bytes;
  gpu_resources[GPU_ALLOCATIONS]++;
  return CUDA_SUCCESS;
}

/* The latest freed addresses are not handed out again, so that a stale pointer to them is seen as one. */
static void retire(gpu_span region) {
  static gpu_span retired[1024];
  static size_t count;
  if (mmap(region.memory, region.bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
      MAP_FAILED)
    otc_double_violation("cannot release an allocation's pages: %m");
  pthread_mutex_lock(&lock);
  gpu_span *oldest = &retired[count++ % (sizeof retired / sizeof *retired)];
  if (oldest->memory) munmap(oldest->memory, oldest->bytes);
  *oldest = region;
  pthread_mutex_unlock(&lock);
}

CUresult cuMemFree(CUdeviceptr pointer) {
  gpu_require_no_capture(__func__);
  gpu_span *span = find(__func__, (void *)pointer);
  if (span->memory != host_address((void *)pointer))
    otc_double_violation("%s: %p is not the start of its allocation", __func__, (void *)pointer);
  otc_double_require_idle(__func__, &((allocation *)span)->uses); /* a driver does not promise to wait */
  pthread_mutex_lock(&lock);
  tdelete(span, &allocations, compare_spans);
  pthread_mutex_unlock(&lock);
  char *pages = span->memory - ALIGNMENT;
  size_t mapped = mapped_bytes(span->bytes);
  __asan_unpoison_memory_region(pages, ALIGNMENT);
  __asan_unpoison_memory_region(span->memory + span->bytes, mapped - ALIGNMENT - span->bytes);
  retire((gpu_span){pages - GAP, GAP + mapped + GAP});
  allocated -= span->bytes;
  gpu_resources[GPU_ALLOCATIONS]--;
  free(span);
  return CUDA_SUCCESS;
}

/* All host memory is pageable here, so neither copy may be captured. */

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  gpu_require_uncaptured(__func__, stream);
  gpu_begin_work(stream);
  memcpy(otc_double_memory(__func__, (void *)to, bytes), from, bytes);
  gpu_end_work();
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  gpu_require_uncaptured(__func__, stream);
  gpu_begin_work(stream);
  memcpy(to, otc_double_memory(__func__, (void *)from, bytes), bytes);
  gpu_end_work();
  return CUDA_SUCCESS;
}

/* These two can be. */
typedef struct {
  const char *who;
  CUdeviceptr to, from; /* the second is 0 for a fill */
  size_t bytes;
  unsigned char value;
} transfer;

static void run_transfer(const void *enqueued) {
  const transfer *t = enqueued;
  void *to = otc_double_memory(t->who, (void *)t->to, t->bytes);
  if (t->from)
    memcpy(to, otc_double_memory(t->who, (void *)t->from, t->bytes), t->bytes);
  else
    memset(to, t->value, t->bytes);
}

static CUresult enqueue_transfer(CUstream stream, transfer t) {
  gpu_enqueue(t.who, stream, (otc_double_work){run_transfer, &t, sizeof t, .is_transfer = true});
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return from ? enqueue_transfer(stream, (transfer){__func__, to, from, bytes}) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return enqueue_transfer(stream, (transfer){__func__, to, 0, bytes, value});
}
