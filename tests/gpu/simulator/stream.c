/* Streams, and the events that time them. */
#include "tests/gpu/simulator/gpu.h"

#include <time.h>

#undef cuEventElapsedTime

enum { MAX_STREAMS = OTC_DOUBLE_STREAMS - 1 };

struct CUevent_st {
  otc_double_progress work, earlier; /* with the recording itself, and without */
  double milliseconds;
  bool is_recorded, is_untimed;
};

static struct CUstream_st streams[MAX_STREAMS], default_stream;

void otc_double_require_stream(const char *who, const void *stream) {
  otc_double_require_context(who);
  if (!stream && otc_double_captures_blocking_stream())
    otc_double_violation("%s: the default stream depends on a blocking stream that is being captured", who);
  if (!stream && default_stream.live) return;
  for (int i = 0; i < MAX_STREAMS; i++)
    if (stream == &streams[i] && streams[i].live) return;
  otc_double_violation("%s: %p is not a live stream from cuStreamCreate", who, stream);
}

CUstream gpu_stream(CUstream stream) { return stream ? stream : &default_stream; }

void gpu_require_uncaptured(const char *who, CUstream stream) {
  otc_double_require_stream(who, stream);
  if (gpu_stream(stream)->capture) otc_double_violation("%s: the stream is being captured", who);
}

bool otc_double_captures_blocking_stream(void) {
  for (int i = 0; i < MAX_STREAMS; i++)
    if (streams[i].live && streams[i].is_blocking && streams[i].capture) return true;
  return false;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  otc_double_require_context(__func__);
  if (flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  for (int i = 0; i < MAX_STREAMS; i++)
    if (!atomic_exchange(&streams[i].live, true)) {
      gpu_resources[GPU_STREAMS]++;
      streams[i].number = i + 1;
      streams[i].is_blocking = flags == CU_STREAM_DEFAULT;
      *stream = &streams[i];
      return CUDA_SUCCESS;
    }
  return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamSynchronize(CUstream stream) {
  gpu_require_uncaptured(__func__, stream);
  gpu_require_no_capture(__func__);
  gpu_stream(stream)->waits++;
  gpu_await(&gpu_stream(stream)->behind);
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
  for (int i = 0; i < MAX_STREAMS; i++)
    if (streams[i].live) cuStreamSynchronize(&streams[i]);
  return cuStreamSynchronize(NULL);
}

CUresult cuStreamDestroy(CUstream stream) {
  gpu_require_uncaptured(__func__, stream);
  stream->live = false;
  gpu_resources[GPU_STREAMS]--;
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  otc_double_require_context(__func__);
  if (flags & ~CU_EVENT_DISABLE_TIMING)
    otc_double_violation("%s: the flags %u are not simulated", __func__, flags);
  *event = gpu_host_memory(sizeof **event);
  (*event)->is_untimed = flags;
  gpu_resources[GPU_EVENTS]++;
  return CUDA_SUCCESS;
}

/* During capture a driver would take this as a fork, after which the event could not be queried or timed. */
CUresult cuEventRecord(CUevent event, CUstream stream) {
  gpu_require_uncaptured(__func__, stream);
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *event = (struct CUevent_st){.is_recorded = true, .is_untimed = event->is_untimed};
  gpu_join(&event->earlier, &gpu_stream(stream)->behind);
  gpu_begin_work(stream);
  gpu_end_work();
  gpu_join(&event->work, &gpu_stream(stream)->behind);
  event->milliseconds = 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  if (!stream) default_stream.live = true;
  otc_double_require_stream(__func__, stream);
  if (!event || flags) return CUDA_ERROR_INVALID_VALUE;
  if (gpu_stream(stream)->capture)
    otc_double_violation("%s: a stream that is being captured waits for work outside its capture", __func__);
  gpu_join(&gpu_stream(stream)->behind, &event->work);
  return CUDA_SUCCESS;
}

static bool is_complete(CUevent event) { return event->is_recorded && !gpu_is_in_flight(&event->work); }

CUresult cuEventSynchronize(CUevent event) {
  gpu_require_no_capture(__func__);
  gpu_await(&event->work);
  return CUDA_SUCCESS;
}

/* As late as a driver may be: work has ended only once the host has waited for it in some other way. */
CUresult cuEventQuery(CUevent event) {
  gpu_require_no_capture(__func__);
  if (gpu_is_in_flight(&event->earlier)) return CUDA_ERROR_NOT_READY;
  gpu_await(&event->work);
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent from, CUevent to) {
  otc_double_require_context(__func__);
  if (from->is_untimed || to->is_untimed) return CUDA_ERROR_INVALID_HANDLE;
  if (!is_complete(from) || !is_complete(to))
    otc_double_violation("%s: an event has not been recorded and awaited", __func__);
  *milliseconds = (float)(to->milliseconds - from->milliseconds);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  otc_double_require_context(__func__);
  free(event);
  gpu_resources[GPU_EVENTS]--;
  return CUDA_SUCCESS;
}

otc_double_stream_use otc_double_use_of(void *stream) {
  return (otc_double_stream_use){gpu_stream(stream)->enqueued, gpu_stream(stream)->waits};
}
