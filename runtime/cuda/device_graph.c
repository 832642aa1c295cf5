#include "runtime/cuda/device_graph.h"

otc_status otc_cuda_capture(const otc_cuda_driver *driver, CUstream stream, otc_device_work *work,
                            void *context, CUgraphExec *out) {
  /* In the global mode, no other thread of the process could allocate or synchronise meanwhile. */
  OTC_TRY(OTC_CUDA(driver, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  /* A library that allocates or waits in `work` must fail the capture, since a replay would leave that out.
   */
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  driver->cuThreadExchangeStreamCaptureMode(&mode);
  otc_status status = work(context);
  driver->cuThreadExchangeStreamCaptureMode(&mode);
  /* Only this takes the stream out of capture, also when the capture has been invalidated. */
  CUgraph graph = NULL;
  CUresult ended = driver->cuStreamEndCapture(stream, &graph);
  if (!status) status = otc_cuda_status(driver, "cuStreamEndCapture", ended);
  if (!status) status = OTC_CUDA(driver, cuGraphInstantiate, out, graph, 0);
  if (graph) driver->cuGraphDestroy(graph);
  return status;
}
