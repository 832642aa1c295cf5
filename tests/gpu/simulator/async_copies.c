/* cp.async at its weakest: the destination is spoilt at once, and has the data only after the wait for its
 * group. */
#include "tests/gpu/simulator/gpu.h"

#include <string.h>

enum { MAX_PENDING = 256 };

typedef struct {
  int count, open_group;
  struct pending_copy {
    void *to;
    int group;
    char bytes[GPU_WIDEST_ACCESS];
  } copies[MAX_PENDING];
} queue;

static queue queues[GPU_MAX_THREADS];

void gpu_drop_copies(void) { queues[otc_double_thread.x].count = queues[otc_double_thread.x].open_group = 0; }

void otc_double_start_copy(void *to, const void *bytes) {
  queue *q = &queues[otc_double_thread.x];
  gpu_require_shared_row("cp.async", to);
  if (q->count == MAX_PENDING)
    GPU_FAULT("a thread has over %d copies that it has not waited for", MAX_PENDING);
  q->copies[q->count] = (struct pending_copy){to, q->open_group};
  memcpy(q->copies[q->count++].bytes, bytes, GPU_WIDEST_ACCESS);
  memset(to, GPU_UNWRITTEN, GPU_WIDEST_ACCESS);
}

void otc_double_end_copy_group(void) { queues[otc_double_thread.x].open_group++; }

void otc_double_wait_for_copies(int pending) {
  queue *q = &queues[otc_double_thread.x];
  int landed = 0;
  for (; landed < q->count && q->copies[landed].group < q->open_group - pending; landed++)
    memcpy(q->copies[landed].to, q->copies[landed].bytes, GPU_WIDEST_ACCESS);
  memmove(q->copies, q->copies + landed, (size_t)(q->count -= landed) * sizeof *q->copies);
}
