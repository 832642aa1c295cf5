/* ONNX Runtime's C API can set the flag `terminate` but not read it, and the layout of OrtRunOptions is
 * private. So a long run asks ONNX Runtime itself: it runs a model of one node with the same options, which
 * fails if the flag is set. */
#include "termination.h"

#include "onnx.pb-c.h"
#include <time.h>

/* Shorter runs never ask, and longer ones spend under a thousandth of their time on it. */
enum { PROBE_INTERVAL_MS = 50 };

typedef struct otc_ep_run {
  struct otc_ep_run *next;
  pthread_t thread;
  const OrtRunOptions *options;
  int64_t next_probe_ms;
  bool is_terminated;
} run;

static int64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* ---- The probe ---- */

enum { PROBE_IR_VERSION = 8, PROBE_OPSET = 17, MAX_PROBE_BYTES = 128 };

/* y = Not(x) */
static size_t write_probe(uint8_t bytes[MAX_PROBE_BYTES]) {
  Onnx__TypeProto__Tensor tensor = ONNX__TYPE_PROTO__TENSOR__INIT;
  tensor.has_elem_type = true;
  tensor.elem_type = ONNX__TENSOR_PROTO__DATA_TYPE__BOOL;
  Onnx__TypeProto type = ONNX__TYPE_PROTO__INIT;
  type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
  type.tensor_type = &tensor;
  Onnx__ValueInfoProto x = {PROTOBUF_C_MESSAGE_INIT(&onnx__value_info_proto__descriptor), "x", &type}, y = x;
  y.name = "y";
  Onnx__NodeProto node = {PROTOBUF_C_MESSAGE_INIT(&onnx__node_proto__descriptor),
                          .n_input = 1,
                          .input = &x.name,
                          .n_output = 1,
                          .output = &y.name,
                          .op_type = "Not"};
  Onnx__GraphProto graph = {PROTOBUF_C_MESSAGE_INIT(&onnx__graph_proto__descriptor),
                            .name = "probe",
                            .n_node = 1,
                            .node = (Onnx__NodeProto *[]){&node},
                            .n_input = 1,
                            .input = (Onnx__ValueInfoProto *[]){&x},
                            .n_output = 1,
                            .output = (Onnx__ValueInfoProto *[]){&y}};
  Onnx__OperatorSetIdProto opset = {PROTOBUF_C_MESSAGE_INIT(&onnx__operator_set_id_proto__descriptor),
                                    .has_version = true, .version = PROBE_OPSET};
  Onnx__ModelProto model = {PROTOBUF_C_MESSAGE_INIT(&onnx__model_proto__descriptor),
                            .has_ir_version = true,
                            .ir_version = PROBE_IR_VERSION,
                            .n_opset_import = 1,
                            .opset_import = (Onnx__OperatorSetIdProto *[]){&opset},
                            .graph = &graph};
  return onnx__model_proto__pack(&model, bytes);
}

static OrtStatus *create_probe_with(OrtSessionOptions *options, OrtSession **out) {
  TRY(ort->SetIntraOpNumThreads(options, 1));
  TRY(ort->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
  /* A process has one environment, and the session that is running keeps it alive. */
  OrtEnv *environment;
  TRY(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "onnx-tc", &environment));
  uint8_t bytes[MAX_PROBE_BYTES];
  OrtStatus *status = ort->CreateSessionFromArray(environment, bytes, write_probe(bytes), options, out);
  ort->ReleaseEnv(environment);
  return status;
}

static OrtStatus *create_probe(OrtSession **out) {
  OrtSessionOptions *options;
  TRY(ort->CreateSessionOptions(&options));
  OrtStatus *status = create_probe_with(options, out);
  ort->ReleaseSessionOptions(options);
  return status;
}

static OrtStatus *create_probe_input(OrtValue **out) {
  OrtAllocator *allocator;
  bool *element;
  TRY(ort->GetAllocatorWithDefaultOptions(&allocator));
  TRY(ort->CreateTensorAsOrtValue(allocator, NULL, 0, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, out));
  TRY(ort->GetTensorMutableData(*out, (void **)&element));
  *element = false;
  return NULL;
}

static OrtStatus *run_probe(otc_ep_runs *runs, const OrtRunOptions *options) {
  if (!runs->probe) TRY(create_probe(&runs->probe));
  if (!runs->probe_input) TRY(create_probe_input(&runs->probe_input));
  OrtValue *output = NULL;
  OrtStatus *status = ort->Run(runs->probe, options, (const char *[]){"x"},
                               (const OrtValue *[]){runs->probe_input}, 1, (const char *[]){"y"}, 1, &output);
  ort->ReleaseValue(output);
  return status;
}

/* Termination has no error code of its own. A probe that fails otherwise is no reason to stop the run. */
static bool is_terminated(otc_ep_runs *runs, run *r) {
  if (r->is_terminated || now_ms() < r->next_probe_ms) return r->is_terminated;
  OrtStatus *status = run_probe(runs, r->options);
  r->is_terminated = status && strstr(ort->GetErrorMessage(status), "terminate flag");
  ort->ReleaseStatus(status);
  r->next_probe_ms = now_ms() + PROBE_INTERVAL_MS;
  return r->is_terminated;
}

/* ---- The runs in progress ---- */

/* The link to this thread's run, or else the last. */
static run **own_link(otc_ep_runs *runs) {
  run **link = &runs->first;
  while (*link && !pthread_equal((*link)->thread, pthread_self())) link = &(*link)->next;
  return link;
}

OrtStatus *otc_ep_run_started(otc_ep_runs *runs, const OrtRunOptions *options) {
  pthread_mutex_lock(&runs->lock);
  run **link = own_link(runs);
  if (!*link) *link = calloc(1, sizeof **link);
  run *r = *link;
  if (r) *r = (run){r->next, pthread_self(), options, now_ms() + PROBE_INTERVAL_MS};
  pthread_mutex_unlock(&runs->lock);
  return r ? NULL : otc_ep_fail("onnx-tc: out of memory");
}

void otc_ep_run_ended(otc_ep_runs *runs) {
  pthread_mutex_lock(&runs->lock);
  run **link = own_link(runs), *ended = *link;
  if (ended) *link = ended->next;
  pthread_mutex_unlock(&runs->lock);
  free(ended);
}

/* Under ORT_PARALLEL a node runs on a thread of a pool, and so may belong to any of the runs. */
static bool are_all_terminated(otc_ep_runs *runs) {
  bool all = runs->first;
  for (run *r = runs->first; all && r; r = r->next) all = is_terminated(runs, r);
  return all;
}

bool otc_ep_is_terminated(void *context) {
  otc_ep_runs *runs = context;
  pthread_mutex_lock(&runs->lock);
  run *own = *own_link(runs);
  bool answer = own ? is_terminated(runs, own) : are_all_terminated(runs);
  pthread_mutex_unlock(&runs->lock);
  return answer;
}

void otc_ep_runs_release(otc_ep_runs *runs) {
  for (run *r = runs->first, *next; r; r = next) {
    next = r->next;
    free(r);
  }
  ort->ReleaseValue(runs->probe_input);
  ort->ReleaseSession(runs->probe);
  pthread_mutex_destroy(&runs->lock);
}
