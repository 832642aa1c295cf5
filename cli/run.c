/* onnx-tc run */
#include "destinations.h"
#include "inputs.h"
#include "report.h"
#include "weights.h"
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { VALUES_SHOWN = 6 };

typedef struct {
  int64_t count, finite, nans;
  double min, max, mean; /* of the finite elements */
} summary;

static summary summarise(const DLTensor *tensor) {
  summary s = {.count = 1, .min = INFINITY, .max = -INFINITY};
  for (int axis = 0; axis < tensor->ndim; axis++) s.count *= tensor->shape[axis];
  /* Outputs are dense, and a language model's have millions of elements. */
  const float *floats = tensor->dtype.code == kDLFloat && tensor->dtype.bits == 32 ? tensor->data : NULL;
  long double sum = 0; /* a sum of doubles can overflow a double */
  for (int64_t i = 0; i < s.count; i++) {
    double value = floats ? floats[i] : otc_tensor_element(tensor, i);
    s.nans += isnan(value) != 0;
    if (!isfinite(value)) continue;
    s.finite++;
    s.min = fmin(s.min, value);
    s.max = fmax(s.max, value);
    sum += value;
  }
  if (s.finite) s.mean = (double)(sum / s.finite);
  return s;
}

/* A double cannot hold every 64-bit integer, so those are read in place. */
static char *element_text(const DLTensor *tensor, int64_t position) {
  DLDataType type = tensor->dtype;
  if (type.bits == 64 && (type.code == kDLInt || type.code == kDLUInt)) {
    uint64_t bits;
    memcpy(&bits, (const char *)tensor->data + tensor->byte_offset + position * sizeof bits, sizeof bits);
    return type.code == kDLInt ? formatted("%" PRId64, (int64_t)bits) : formatted("%" PRIu64, bits);
  }
  double value = otc_tensor_element(tensor, position);
  if (type.code == kDLBool) return formatted("%s", value != 0 ? "true" : "false");
  if (isnan(value)) return formatted("nan");
  return formatted(type.code == kDLInt || type.code == kDLUInt ? "%.0f" : "%g", value);
}

static void print_output(const char *name, const DLTensor *tensor, const summary *s) {
  char *described = describe_tensor(tensor->dtype, tensor->ndim, tensor->shape, NULL);
  report_line("%s: %s", name, described);
  free(described);
  char *values = formatted("%s", s->count ? "" : "(empty)");
  for (int64_t i = 0; i < s->count && i < VALUES_SHOWN; i++) {
    char *value = element_text(tensor, i);
    append(&values, " ", value);
    free(value);
  }
  report_line("  %s%s", values, s->count > VALUES_SHOWN ? " ..." : "");
  free(values);
  if (s->count <= VALUES_SHOWN) return;
  if (s->finite) report_line("  min %g, max %g, mean %g", s->min, s->max, s->mean);
  if (s->finite < s->count)
    report_line("  not finite: %" PRId64 " NaN, %" PRId64 " infinite", s->nans,
                s->count - s->finite - s->nans);
}

static json_t *json_output(const char *name, const DLTensor *tensor, const summary *s) {
  json_t *entry = json_tensor(name, tensor->dtype, tensor->ndim, tensor->shape, NULL);
  json_object_set_new(entry, "min", s->finite ? json_real(s->min) : json_null());
  json_object_set_new(entry, "max", s->finite ? json_real(s->max) : json_null());
  json_object_set_new(entry, "mean", s->finite ? json_real(s->mean) : json_null());
  json_object_set_new(entry, "nan_count", json_integer(s->nans));
  json_object_set_new(entry, "infinite_count", json_integer(s->count - s->finite - s->nans));
  return entry;
}

static void report_outputs(const otc_model *model, const otc_session *session) {
  json_t *entries = json_array();
  const otc_port *port;
  for (size_t i = 0; (port = otc_model_output(model, i)); i++) {
    const DLTensor *tensor = otc_session_output(session, i);
    summary s = summarise(tensor);
    print_output(port->name, tensor, &s);
    json_array_append_new(entries, json_output(port->name, tensor, &s));
  }
  report_key("outputs", entries);
}

/* With its parents. */
static bool make_folder(const char *folder) {
  bool ok = true;
  for (size_t end = 1; ok && end <= strlen(folder); end++) {
    if (folder[end] != '/' && folder[end] != '\0') continue;
    char *part = formatted("%.*s", (int)end, folder);
    if (mkdir(part, 0777) != 0 && errno != EEXIST) ok = fail("cannot create %s: %s", part, strerror(errno));
    free(part);
  }
  return ok;
}

static bool write_outputs(const otc_model *model, const otc_session *session, const arguments *request) {
  /* A path such as new/.. leads somewhere only once its folders are made. */
  bool ok = make_folder(request->output_folder) && check_destinations(model, session, request);
  const otc_port *port;
  for (size_t i = 0; ok && (port = otc_model_output(model, i)); i++) {
    char *path = output_path(request, i);
    ok = check(otc_tensor_write(path, port->name, otc_session_output(session, i))) ||
         fail_within("output '%s'", port->name);
    free(path);
  }
  return ok;
}

static bool verify(otc_session *session) {
  bool agrees = check(otc_session_verify(session));
  report_key("verified", json_boolean(agrees));
  if (agrees) report_line("verified: agrees with the ref device");
  return agrees;
}

static bool run(const otc_model *model, otc_session *session, const arguments *request, void *context) {
  (void)context;
  report_device(session);
  if (!check(otc_session_run(session))) return false;
  report_outputs(model, session);
  bool ok = (!request->output_folder || write_outputs(model, session, request)) &&
            (!request->verify || verify(session));
  report_key("kernels_compiled", json_integer(otc_session_kernels_compiled(session)));
  return ok;
}

bool run_command(const arguments *request) {
  otc_model *model;
  if (!load_requested_model(request, &model)) return false;
  bool ok = with_requested_inputs(model, request, run, NULL);
  if (ok) report_weights(model, request);
  otc_model_free(model);
  return ok;
}
