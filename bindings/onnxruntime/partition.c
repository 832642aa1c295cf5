#include "partition.h"

#include <pthread.h>
#include <sys/random.h>

enum { MAX_RANK = 64 };

/* A session serves one thread, so there are as many as there have been runs at once. */
typedef struct worker {
  struct worker *next;
  otc_session *session;
  otc_ep_positions positions;
  bool plans_by_running;
} worker;

typedef struct {
  OrtNodeComputeInfo base;
  otc_model *model;
  otc_ep_positions positions;
  const otc_options *options;
  pthread_mutex_t lock;
  worker *idle;
  otc_ep_runs *runs;
} partition;

/* ---- Tensors ---- */

static int64_t element_count(const DLTensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) count *= tensor->shape[axis];
  return count;
}

static OrtStatus *read_shape(const OrtTensorTypeAndShapeInfo *info, DLTensor *tensor) {
  size_t rank;
  TRY(ort->GetDimensionsCount(info, &rank));
  if (rank > MAX_RANK) return otc_ep_fail("onnx-tc: an input has %zu axes, which is too many", rank);
  tensor->ndim = (int)rank;
  return ort->GetDimensions(info, tensor->shape, rank);
}

/* ONNX Runtime has checked its type, which is the port's unless an EPContext node has another's bundle. */
static OrtStatus *bind_input(otc_session *session, const otc_port *port, const OrtValue *value) {
  int64_t shape[MAX_RANK];
  DLTensor tensor = {.device = {kDLCPU}, .dtype = port->type, .shape = shape};
  OrtTensorTypeAndShapeInfo *info;
  TRY(ort->GetTensorTypeAndShape(value, &info));
  OrtStatus *status = read_shape(info, &tensor);
  ort->ReleaseTensorTypeAndShapeInfo(info);
  TRY(status);
  TRY(ort->GetTensorData(value, (const void **)&tensor.data));
  size_t bytes;
  TRY(ort->GetTensorSizeInBytes(value, &bytes));
  if (bytes != (size_t)element_count(&tensor) * port->type.bits / 8)
    return otc_ep_fail("onnx-tc: input '%s' is not %s", port->name, otc_type_name(port->type));
  return otc_ep_status(otc_session_bind(session, port->name, &tensor));
}

/* Gives `*tensor`, which has the session's type and shape for an output, ONNX Runtime's memory. */
static OrtStatus *allocate_output(OrtKernelContext *context, size_t index, const otc_port *port,
                                  DLTensor *tensor) {
  if (memcmp(&tensor->dtype, &port->type, sizeof port->type) != 0)
    return otc_ep_fail("onnx-tc: output '%s' is %s, but ONNX Runtime expects %s", port->name,
                       otc_type_name(tensor->dtype), otc_type_name(port->type));
  OrtValue *value;
  TRY(ort->KernelContext_GetOutput(context, index, tensor->shape, (size_t)tensor->ndim, &value));
  *tensor =
      (DLTensor){.device = {kDLCPU}, .ndim = tensor->ndim, .dtype = tensor->dtype, .shape = tensor->shape};
  return ort->GetTensorMutableData(value, &tensor->data);
}

/* ---- A run ---- */

/* The session has planned, so the steps can write to ONNX Runtime's tensors. */
static OrtStatus *run_in_place(const otc_model *model, otc_session *session, const size_t *positions,
                               OrtKernelContext *context) {
  const otc_port *port;
  for (size_t i = 0; (port = otc_model_output(model, i)); i++) {
    DLTensor output = *otc_session_output(session, i);
    TRY(allocate_output(context, positions[i], port, &output));
    TRY(otc_ep_status(otc_session_bind_output(session, port->name, &output)));
  }
  return otc_ep_status(otc_session_run(session));
}

static OrtStatus *run_and_copy(const otc_model *model, otc_session *session, const size_t *positions,
                               OrtKernelContext *context) {
  const otc_port *port;
  for (size_t i = 0; (port = otc_model_output(model, i)); i++)
    TRY(otc_ep_status(otc_session_bind_output(session, port->name, NULL)));
  TRY(otc_ep_status(otc_session_run(session)));
  for (size_t i = 0; (port = otc_model_output(model, i)); i++) {
    const DLTensor *result = otc_session_output(session, i);
    DLTensor output = *result;
    TRY(allocate_output(context, positions[i], port, &output));
    size_t bytes = (size_t)element_count(result) * result->dtype.bits / 8;
    if (bytes) memcpy(output.data, (char *)result->data + result->byte_offset, bytes);
  }
  return NULL;
}

static OrtStatus *run(const otc_model *model, worker *w, OrtKernelContext *context) {
  const otc_port *port;
  for (size_t i = 0; (port = otc_model_input(model, i)); i++) {
    const OrtValue *value;
    TRY(ort->KernelContext_GetInput(context, w->positions.inputs[i], &value));
    TRY(bind_input(w->session, port, value));
  }
  if (!w->plans_by_running) {
    TRY(otc_ep_status(otc_session_try_plan(w->session)));
    w->plans_by_running = !otc_session_output(w->session, 0);
  }
  return (w->plans_by_running ? run_and_copy : run_in_place)(model, w->session, w->positions.outputs,
                                                             context);
}

/* ---- Workers ---- */

static OrtStatus *create_worker(const partition *p, worker **out) {
  /* With one seed, every partition and worker would draw the same numbers. */
  otc_options options = *p->options;
  if (getentropy(&options.seed, sizeof options.seed)) return otc_ep_fail("onnx-tc: cannot draw a seed: %m");
  otc_session *session;
  TRY(otc_ep_status(otc_session_create(p->model, &options, &session)));
  *out = malloc(sizeof **out);
  if (!*out) {
    otc_session_free(session);
    return otc_ep_fail("onnx-tc: out of memory");
  }
  **out = (worker){.session = session, .positions = p->positions};
  return NULL;
}

static OrtStatus *compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *context) {
  (void)state;
  partition *p = (partition *)info;
  pthread_mutex_lock(&p->lock);
  worker *w = p->idle;
  if (w) p->idle = w->next;
  pthread_mutex_unlock(&p->lock);
  if (!w) TRY(create_worker(p, &w));
  otc_session_set_cancel_callback(w->session, otc_ep_is_terminated, p->runs);
  OrtStatus *status = run(p->model, w, context);
  pthread_mutex_lock(&p->lock);
  w->next = p->idle;
  p->idle = w;
  pthread_mutex_unlock(&p->lock);
  return status;
}

static OrtStatus *create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context, void **state) {
  (void)context;
  *state = info;
  return NULL;
}

static void release_state(OrtNodeComputeInfo *info, void *state) { (void)info, (void)state; }

OrtStatus *otc_ep_partition_create(otc_model *model, otc_ep_positions positions, const otc_options *options,
                                   const OrtLogger *logger, OrtNodeComputeInfo **out) {
  partition *p = malloc(sizeof *p);
  if (!p) {
    otc_model_free(model);
    return otc_ep_fail("onnx-tc: out of memory");
  }
  *p = (partition){{OTC_EP_API_VERSION, create_state, compute, release_state},
                   model,
                   positions,
                   options,
                   .lock = PTHREAD_MUTEX_INITIALIZER};
  /* Now, so that a missing device stops the session from being created. */
  OrtStatus *status = create_worker(p, &p->idle);
  if (status) {
    otc_ep_partition_free(&p->base);
    return status;
  }
  otc_ep_log(logger, ORT_LOGGING_LEVEL_INFO, "runs a partition on %s (%s) in %s",
             otc_session_device(p->idle->session), otc_session_device_detail(p->idle->session),
             otc_session_precision(p->idle->session));
  *out = &p->base;
  return NULL;
}

void otc_ep_partition_follow(OrtNodeComputeInfo *info, otc_ep_runs *runs) {
  ((partition *)info)->runs = runs;
}

void otc_ep_partition_free(OrtNodeComputeInfo *info) {
  partition *p = (partition *)info;
  if (!p) return;
  for (worker *w = p->idle, *next; w; w = next) {
    next = w->next;
    otc_session_free(w->session);
    free(w);
  }
  otc_model_free(p->model);
  pthread_mutex_destroy(&p->lock);
  free(p);
}
