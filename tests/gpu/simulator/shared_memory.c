/* A kernel has one set of __shared__ variables, which belongs to the block that runs. The other blocks of its
 * cluster have theirs set aside, and that is where distributed shared memory points. */
#include "tests/gpu/simulator/gpu.h"

#include <string.h>

#include <sanitizer/asan_interface.h>
#include <stdint.h>

/* simulate-gpu preloads them. */
#pragma weak __asan_poison_memory_region
#pragma weak __asan_unpoison_memory_region

/* Many kernels of one module may each have the 48 KB that static shared memory is limited to. */
enum { MAX_BYTES = 1 << 22, ALIGNMENT = 128 };

typedef enum { UNSTARTED, LIVE, ENDED } life;

static const otc_double_kernel *kernel;
static unsigned running;
static life lives[GPU_MAX_CLUSTER];
static _Alignas(ALIGNMENT) char set_aside[GPU_MAX_CLUSTER][ALIGNMENT + MAX_BYTES];

static gpu_span dynamic;

static size_t shared_bytes(void) { return (size_t)(kernel->shared_end - kernel->shared_begin); }
static char *copy_of(unsigned rank) { return set_aside[rank] + (uintptr_t)kernel->shared_begin % ALIGNMENT; }

/* Not memcpy or memset, which ASan would stop at the red zones between the variables. */
static void copy(volatile char *to, const char *from) {
  for (size_t i = 0, bytes = shared_bytes(); i < bytes; i++) to[i] = from[i];
}

static void clear(volatile char *to) {
  for (size_t i = 0, bytes = shared_bytes(); i < bytes; i++) to[i] = (char)GPU_UNWRITTEN;
}

void gpu_shared_begin_cluster(const otc_double_kernel *launched) {
  kernel = launched;
  if (shared_bytes() > MAX_BYTES) otc_double_violation("a module has too much shared memory to simulate");
  for (unsigned rank = 0; rank < GPU_MAX_CLUSTER; rank++) lives[rank] = UNSTARTED;
  for (unsigned rank = 0; rank < kernel->cluster_blocks; rank++)
    __asan_unpoison_memory_region(copy_of(rank), shared_bytes());
}

void gpu_shared_enter(unsigned rank) {
  if (lives[rank] == LIVE)
    copy(kernel->shared_begin, copy_of(rank));
  else
    clear(kernel->shared_begin);
  if (lives[rank] != LIVE && dynamic.bytes) memset(dynamic.memory, GPU_UNWRITTEN, dynamic.bytes);
  lives[running = rank] = LIVE;
}

void gpu_shared_leave(bool ended) {
  lives[running] = ended ? ENDED : LIVE;
  if (!ended) copy(copy_of(running), kernel->shared_begin);
  /* Another block may have mapped it earlier. */
  if (ended && kernel->cluster_blocks) __asan_poison_memory_region(copy_of(running), shared_bytes());
}

void gpu_set_dynamic_shared(size_t bytes) {
  free(dynamic.memory);
  dynamic = (gpu_span){NULL, bytes};
  if (bytes && posix_memalign((void **)&dynamic.memory, ALIGNMENT, bytes))
    otc_double_violation("the host is out of memory");
}

char *otc_double_shared_memory(void) {
  if (kernel->cluster_blocks) GPU_FAULT("dynamic shared memory is not simulated in a cluster");
  return dynamic.memory;
}

void gpu_require_shared_row(const char *who, const void *address) {
  size_t offset = (uintptr_t)address - (uintptr_t)dynamic.memory;
  if (offset >= dynamic.bytes || offset % GPU_WIDEST_ACCESS)
    GPU_FAULT("%s needs 16 aligned bytes of dynamic shared memory", who);
}

unsigned otc_double_cluster_rank(void) { return running; }

void *otc_double_cluster_map(const void *variable, unsigned rank) {
  size_t offset = (uintptr_t)variable - (uintptr_t)kernel->shared_begin;
  if (offset >= shared_bytes()) GPU_FAULT("only shared memory can be mapped to another block");
  if (rank >= gpu_cluster_blocks(kernel))
    GPU_FAULT("a cluster of %u blocks has no rank %u", gpu_cluster_blocks(kernel), rank);
  if (lives[rank] != LIVE)
    GPU_FAULT("the shared memory of rank %u is mapped, but that block has %s", rank,
              lives[rank] == ENDED ? "ended" : "not started");
  return (rank == running ? kernel->shared_begin : copy_of(rank)) + offset;
}
