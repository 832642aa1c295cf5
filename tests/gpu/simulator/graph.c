/* Enqueuing work, which runs at once or is captured into a graph, and replaying graphs. */
#include "tests/gpu/simulator/gpu.h"

#include <string.h>

typedef struct node {
  struct node *next;
  otc_double_work work;
  max_align_t arguments[];
} node;

/* An executable graph shares the nodes of the graph that it was made from, and may outlive it. */
struct CUgraph_st {
  node *first, **end;
  int references;
  CUstreamCaptureMode mode;
  const void *thread; /* that began its capture */
};

struct CUgraphExec_st {
  CUgraph graph;
};

/* The rules are those that cuda.h gives for cuThreadExchangeStreamCaptureMode. */
static _Thread_local struct {
  CUstreamCaptureMode mode; /* global at first */
  int strict_captures;      /* that it has begun in a mode other than relaxed */
} this_thread;
static atomic_int global_captures;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  if (*mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
  CUstreamCaptureMode previous = this_thread.mode;
  this_thread.mode = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}

void gpu_require_no_capture(const char *who) {
  otc_double_require_context(who);
  if (this_thread.mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  if (this_thread.strict_captures) otc_double_violation("%s: the thread is capturing a stream", who);
  if (this_thread.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && global_captures)
    otc_double_violation("%s: another thread is capturing a stream in the global mode", who);
}

static void count_capture(const struct CUgraph_st *graph, int change) {
  if (graph->mode != CU_STREAM_CAPTURE_MODE_RELAXED) this_thread.strict_captures += change;
  if (graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL) global_captures += change;
}

static atomic_int captures_begun;

int otc_double_captures_begun(void) { return captures_begun; }

void gpu_enqueue(const char *who, CUstream stream, otc_double_work work) {
  otc_double_require_stream(who, stream);
  CUgraph graph = gpu_stream(stream)->capture;
  if (!graph) {
    gpu_stream(stream)->enqueued += !work.is_transfer;
    gpu_begin_work(stream);
    work.run(work.arguments);
    gpu_end_work();
    if (work.release) work.release(work.arguments);
    return;
  }
  node *added = gpu_host_memory(sizeof *added + work.bytes);
  added->work = work;
  added->work.arguments = memcpy(added->arguments, work.arguments, work.bytes);
  *graph->end = added;
  graph->end = &added->next;
}

static void skip(const void *arguments) { (void)arguments; }

/* A sampled run computes no results anyway, and a library's plain loops would take most of its time. */
void otc_double_enqueue(const char *who, void *stream, otc_double_work work) {
  if (gpu_sample_size() && !work.steers) work.run = skip;
  gpu_enqueue(who, stream, work);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  gpu_require_uncaptured(__func__, stream);
  if (!stream) otc_double_violation("%s: the default stream cannot be captured", __func__);
  if (mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
  CUgraph graph = gpu_host_memory(sizeof *graph);
  *graph = (struct CUgraph_st){.end = &graph->first, .references = 1, .mode = mode, .thread = &this_thread};
  stream->capture = graph;
  count_capture(graph, 1);
  captures_begun++;
  gpu_resources[GPU_GRAPHS]++;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  otc_double_require_context(__func__);
  if (stream) otc_double_require_stream(__func__, stream);
  if (!stream && otc_double_captures_blocking_stream()) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  *status = gpu_stream(stream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  otc_double_require_stream(__func__, stream);
  *graph = gpu_stream(stream)->capture;
  if (!*graph || ((*graph)->mode != CU_STREAM_CAPTURE_MODE_RELAXED && (*graph)->thread != &this_thread))
    otc_double_violation("%s: this thread is not capturing the stream", __func__);
  stream->capture = NULL;
  count_capture(*graph, -1);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  otc_double_require_context(__func__);
  gpu_resources[GPU_GRAPHS]--;
  if (--graph->references) return CUDA_SUCCESS;
  for (node *at = graph->first, *next; at; at = next) {
    next = at->next;
    if (at->work.release) at->work.release(at->work.arguments);
    free(at);
  }
  free(graph);
  return CUDA_SUCCESS;
}

static atomic_int graphs_made;

int otc_double_graphs_made(void) { return graphs_made; }

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  gpu_require_no_capture(__func__);
  if (flags) otc_double_violation("%s: no flags are simulated", __func__);
  *executable = gpu_host_memory(sizeof **executable);
  (*executable)->graph = graph;
  graph->references++;
  graphs_made++;
  gpu_resources[GPU_GRAPHS]++;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  gpu_require_uncaptured(__func__, stream);
  gpu_stream(stream)->enqueued++;
  gpu_begin_work(stream);
  for (const node *at = executable->graph->first; at; at = at->next) at->work.run(at->work.arguments);
  gpu_end_work();
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  CUgraph graph = executable->graph;
  free(executable);
  return cuGraphDestroy(graph);
}
