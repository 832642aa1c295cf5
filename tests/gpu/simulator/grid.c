/* Running a kernel's threads as fibers. Each warp runs as far as it can, up to its next barrier, before the
 * next warp starts: warps in lock-step would hide a write that overtakes another warp's read. The blocks
 * of a cluster take turns in the same way, from one cluster barrier to the next. */
#include "tests/gpu/simulator/fiber.h"
#include "tests/gpu/simulator/gpu.h"

#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

/* Room for a sanitizer's report. The odd size spreads the stacks' tops over the cache. */
enum { STACK_BYTES = (1 << 18) + 832 };

typedef enum { AT_SHUFFLE, AT_WARP_OPERATION, AT_BARRIER, AT_CLUSTER_BARRIER, FINISHED } stop;
static const char *const stop_names[] = {[AT_SHUFFLE] = "a shuffle",
                                         [AT_WARP_OPERATION] = "an ldmatrix or mma",
                                         [AT_BARRIER] = "a barrier",
                                         [AT_CLUSTER_BARRIER] = "a cluster barrier",
                                         [FINISHED] = "the end"};

typedef struct {
  stop stop;
  int line, lane_xor;
  bool arrived; /* at a cluster barrier, for which it has yet to wait */
  uint64_t sent, received;
  void *brought;
  void (*operate)(void *const lanes[GPU_WARP]);
  fiber fiber;
} thread;

otc_double_index otc_double_thread, otc_double_block;

static struct {
  const char *name;
  const otc_double_kernel *kernel;
  void *const *arguments;
  unsigned warps;
  bool descending;
} launch;
static thread *threads_by_rank[GPU_MAX_CLUSTER];
static thread *threads; /* of the block that runs */
static fiber scheduler;
static thread *current; /* NULL for a thread that runs on the scheduler's stack */
static _Thread_local bool in_kernel;
static jmp_buf *early_start; /* NULL unless the previous kernel may still be running */

void gpu_print_position(void) {
  if (in_kernel)
    dprintf(2, "simulated GPU: in kernel %s, block %u, thread %u%s\n", launch.name, otc_double_block.x,
            otc_double_thread.x, early_start ? ", before its wait for the previous kernel" : "");
}

static void wait_at(stop where, int line) {
  if (!current)
    GPU_FAULT("threads diverge: this one is at %s on line %d, after a lane of its warp ended",
              stop_names[where], line);
  current->stop = where;
  current->line = line;
  fiber_switch(&current->fiber, &scheduler);
}

void otc_double_barrier(int line) { wait_at(AT_BARRIER, line); }

/* A cluster barrier takes effect anywhere between its halves, so each order of threads tries one end. */
static void pass_cluster_half(bool arriving, int line) {
  thread *self = &threads[otc_double_thread.x];
  if (!launch.kernel->cluster_blocks)
    GPU_FAULT("a cluster barrier on line %d, in a kernel with no cluster", line);
  if (self->arrived == arriving)
    GPU_FAULT("a cluster barrier's arrive and wait do not alternate on line %d", line);
  self->arrived = arriving;
  if (arriving != launch.descending) wait_at(AT_CLUSTER_BARRIER, line);
}

void otc_double_cluster_arrive(int line) { pass_cluster_half(true, line); }
void otc_double_cluster_wait(int line) { pass_cluster_half(false, line); }

unsigned long long otc_double_shuffle(int line, unsigned mask, unsigned long long bits, int lane_xor) {
  if (mask != UINT32_MAX || lane_xor < 0 || lane_xor >= GPU_WARP)
    GPU_FAULT("a shuffle on line %d has mask %#x and distance %d; it must span one whole warp", line, mask,
              lane_xor);
  thread *self = &threads[otc_double_thread.x];
  self->sent = bits;
  self->lane_xor = lane_xor;
  wait_at(AT_SHUFFLE, line);
  return self->received;
}

void gpu_join_warp(int line, void *brought, void (*operate)(void *const lanes[GPU_WARP])) {
  threads[otc_double_thread.x].brought = brought;
  threads[otc_double_thread.x].operate = operate;
  wait_at(AT_WARP_OPERATION, line);
}

void otc_double_wait_for_previous(void) {
  if (early_start) longjmp(*early_start, 1);
}

void otc_double_misaligned(const void *address, unsigned long alignment) {
  GPU_FAULT("misaligned vector access: the address is %lu past a multiple of %lu",
            (uintptr_t)address % alignment, alignment);
}

static void run_thread(void) {
  threads[otc_double_thread.x].arrived = false;
  gpu_drop_copies();
  launch.kernel->run(launch.arguments);
}

/* A fiber serves its thread in one block after another. */
static void serve_thread(void) {
  for (;;) {
    run_thread();
    wait_at(FINISHED, 0);
  }
}

static thread *create_threads(void) {
  thread *created = gpu_host_memory(GPU_MAX_THREADS * sizeof *created);
  char *stacks = mmap(NULL, (size_t)GPU_MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stacks == MAP_FAILED) otc_double_violation("cannot map the threads' stacks: %m");
  for (size_t i = 0; i < GPU_MAX_THREADS; i++)
    fiber_prepare(&created[i].fiber, stacks + i * STACK_BYTES, STACK_BYTES, serve_thread);
  return created;
}

static unsigned nth(unsigned i, unsigned count) { return launch.descending ? count - 1 - i : i; }

static void resume(thread *t) {
  otc_double_thread.x = (unsigned)(t - threads);
  current = t;
  fiber_switch(&scheduler, &t->fiber);
  current = NULL;
}

static void require_together(const thread *a, const thread *b) {
  if (a->stop != b->stop || a->line != b->line)
    GPU_FAULT("threads diverge: %td is at %s (line %d) and %td at %s (line %d)", a - threads,
              stop_names[a->stop], a->line, b - threads, stop_names[b->stop], b->line);
}

/* Runs a warp to its next barrier or its end, and returns one of its lanes. */
static const thread *run_warp(thread *warp, bool starting) {
  thread *first = &warp[nth(0, GPU_WARP)];
  resume(first);
  if (starting && first->stop == FINISHED) {
    /* One lane never waited, so no lane may, and the others need no fibers. */
    for (unsigned lane = 1; lane < GPU_WARP; lane++) {
      otc_double_thread.x = (unsigned)(warp - threads) + nth(lane, GPU_WARP);
      run_thread();
    }
    if (launch.kernel->traced) gpu_trace_join_lanes();
    return first;
  }
  for (;;) {
    for (unsigned lane = 1; lane < GPU_WARP; lane++) {
      resume(&warp[nth(lane, GPU_WARP)]);
      require_together(first, &warp[nth(lane, GPU_WARP)]);
    }
    if (launch.kernel->traced) gpu_trace_join_lanes();
    if (first->stop > AT_WARP_OPERATION) return first;
    void *lanes[GPU_WARP];
    for (int lane = 0; lane < GPU_WARP; lane++) {
      warp[lane].received = warp[lane ^ warp[lane].lane_xor].sent;
      lanes[lane] = warp[lane].brought;
    }
    if (first->stop == AT_WARP_OPERATION) first->operate(lanes);
    resume(first);
  }
}

/* Runs a block to its next cluster barrier or its end, and returns one of its threads. */
static const thread *run_block(bool starting) {
  for (;; starting = false) {
    const thread *first = run_warp(&threads[GPU_WARP * nth(0, launch.warps)], starting);
    for (unsigned warp = 1; warp < launch.warps; warp++)
      require_together(first, run_warp(&threads[GPU_WARP * nth(warp, launch.warps)], starting));
    if (first->stop != AT_BARRIER) return first;
  }
}

static const thread *take_turn(unsigned first_block, unsigned rank, bool starting) {
  if (!threads_by_rank[rank]) threads_by_rank[rank] = create_threads();
  threads = threads_by_rank[rank];
  otc_double_block.x = first_block + rank;
  gpu_shared_enter(rank);
  const thread *stopped = run_block(starting);
  gpu_shared_leave(stopped->stop == FINISHED);
  return stopped;
}

static void run_cluster(unsigned first_block, unsigned size) {
  gpu_shared_begin_cluster(launch.kernel);
  for (bool starting = true;; starting = false) {
    const thread *first = take_turn(first_block, nth(0, size), starting);
    for (unsigned i = 1; i < size; i++) {
      const thread *other = take_turn(first_block, nth(i, size), starting);
      if (other->stop != first->stop || other->line != first->line)
        GPU_FAULT("blocks diverge: this one is at %s (line %d) and another at %s (line %d)",
                  stop_names[other->stop], other->line, stop_names[first->stop], first->line);
    }
    if (first->stop == FINISHED) return;
  }
}

static void run_clusters(const gpu_launch *l, bool descending, unsigned count, uint64_t stride) {
  launch = (__typeof__(launch)){l->name, l->kernel, l->arguments, l->threads / GPU_WARP, descending};
  unsigned size = gpu_cluster_blocks(l->kernel), clusters = l->blocks / size;
  gpu_set_dynamic_shared(l->shared_bytes);
  in_kernel = true;
  for (unsigned i = 0; i < count; i++)
    run_cluster((unsigned)(nth(i, count) * stride % clusters) * size, size);
  in_kernel = false;
}

void gpu_run_grid(const gpu_launch *l, bool descending) {
  run_clusters(l, descending, l->blocks / gpu_cluster_blocks(l->kernel), 1);
}

static void run_thread_until_wait(void) {
  jmp_buf at_wait;
  early_start = &at_wait;
  if (!setjmp(at_wait)) {
    run_thread();
    GPU_FAULT("it was launched to start early, but ends without a wait");
  }
  early_start = NULL;
}

void gpu_run_until_wait(const gpu_launch *l) {
  run_clusters(l, false, 0, 1);
  if (!threads_by_rank[0]) threads_by_rank[0] = create_threads();
  threads = threads_by_rank[0];
  gpu_shared_begin_cluster(l->kernel);
  gpu_shared_enter(otc_double_block.x = 0);
  in_kernel = true;
  for (otc_double_thread.x = 0; otc_double_thread.x < l->threads; otc_double_thread.x++)
    run_thread_until_wait();
  in_kernel = false;
}

static unsigned common_divisor(unsigned a, unsigned b) { return b ? common_divisor(b, a % b) : a; }

/* A stride near the golden section spreads a sample evenly. Having no factor of the grid, it repeats no block
 * and takes edge tiles as often as they occur. */
unsigned gpu_run_sample(const gpu_launch *l, unsigned blocks) {
  unsigned size = gpu_cluster_blocks(l->kernel), clusters = l->blocks / size;
  unsigned count = blocks < l->blocks ? (blocks + size - 1) / size : clusters;
  unsigned stride = count < clusters ? (unsigned)(0.618034 * clusters) : 1;
  while (common_divisor(stride, clusters) != 1) stride++;
  run_clusters(l, false, count, stride);
  return count * size;
}
