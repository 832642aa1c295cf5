#include "weights.h"

#include "inputs.h"
#include "report.h"
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { OUTPUTS_SHOWN = 4 };

bool quantise_as_requested(const arguments *request, otc_model **model) {
  /* The command goes on to list the unsupported nodes. */
  if (!request->weights || otc_model_unsupported(*model, 0)) return true;
  otc_model *original = *model;
  bool ok = check(otc_model_quantise(original, request->weights, model));
  otc_model_free(original);
  if (ok && !otc_model_quantisation(*model)->matrices)
    notice("--weights changes nothing: no MatMul or Gemm has a large, finite float matrix as its right "
           "operand that is stored in the model and is not an input");
  return ok;
}

/* ---- Measuring ---- */

typedef struct {
  DLTensor original; /* owns its shape and data */
  bool has_same_shape;
  int64_t changed;
  double largest, relative; /* of the differences; not finite if only one of two elements is */
} movement;

static int64_t count_of(const DLTensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) count *= tensor->shape[axis];
  return count;
}

static bool copy_tensor(const DLTensor *from, DLTensor *to) {
  size_t bytes = (size_t)count_of(from) * (from->dtype.bits / 8);
  *to = (DLTensor){malloc(bytes + 1), from->device, from->ndim, from->dtype,
                   allocate(from->ndim, sizeof *to->shape)};
  if (!to->data) return fail("out of memory");
  for (int axis = 0; axis < from->ndim; axis++) to->shape[axis] = from->shape[axis];
  if (bytes) memcpy(to->data, (const char *)from->data + from->byte_offset, bytes);
  return true;
}

/* Outputs are dense, and a language model's have millions of elements. */
static double element(const DLTensor *tensor, int64_t position) {
  bool is_float32 = tensor->dtype.code == kDLFloat && tensor->dtype.bits == 32 && !tensor->byte_offset;
  return is_float32 ? ((const float *)tensor->data)[position] : otc_tensor_element(tensor, position);
}

static void compare(const DLTensor *moved, movement *m) {
  const DLTensor *original = &m->original;
  m->has_same_shape = moved->ndim == original->ndim;
  for (int axis = 0; m->has_same_shape && axis < moved->ndim; axis++)
    m->has_same_shape = moved->shape[axis] == original->shape[axis];
  if (!m->has_same_shape) {
    m->largest = m->relative = INFINITY;
    return;
  }
  double error = 0, norm = 0;
  for (int64_t i = 0, count = count_of(moved); i < count; i++) {
    double before = element(original, i), after = element(moved, i);
    if (isfinite(before)) norm += before * before;
    if (before == after || (isnan(before) && isnan(after))) continue;
    double difference = isnan(after - before) ? INFINITY : fabs(after - before);
    m->changed++;
    m->largest = fmax(m->largest, difference);
    error += difference * difference;
  }
  m->relative = m->changed ? sqrt(error / norm) : 0;
}

static bool keep_outputs(const otc_model *model, otc_session *session, const arguments *request,
                         void *movements) {
  (void)request;
  bool ok = check(otc_session_run(session));
  for (size_t i = 0; ok && otc_model_output(model, i); i++)
    ok = copy_tensor(otc_session_output(session, i), &((movement *)movements)[i].original);
  return ok;
}

static bool compare_outputs(const otc_model *model, otc_session *session, const arguments *request,
                            void *movements) {
  (void)request;
  if (!check(otc_session_run(session))) return false;
  for (size_t i = 0; otc_model_output(model, i); i++)
    compare(otc_session_output(session, i), &((movement *)movements)[i]);
  return true;
}

/* The sessions come one after the other, so the device never holds both sets of weights. */
static bool measure(const otc_model *model, const arguments *request, movement *movements) {
  arguments plain = *request;
  if (plain.session.target) plain.session.device = "cpu";
  plain.session.target = plain.session.mapping = plain.session.tuning = NULL;
  plain.carries = plain.needs_only_shapes = false;
  mute_notices(!request->needs_only_shapes); /* only then has nothing said yet which inputs are random */
  bool ok = with_requested_inputs(otc_model_quantisation(model)->original, &plain, keep_outputs, movements);
  mute_notices(true);
  ok = ok && with_requested_inputs(model, &plain, compare_outputs, movements);
  mute_notices(false);
  return ok;
}

/* ---- Reporting ---- */

static void print_movement(const char *name, const movement *m) {
  DLDataType type = m->original.dtype;
  if (!m->has_same_shape)
    report_line("  %s changed its shape", name);
  else if (type.code == kDLFloat || type.code == kDLBfloat)
    report_line("  %s moved by %.3g %% of its norm, and by at most %.3g", name, 100 * m->relative,
                m->largest);
  else
    report_line("  %s changed in %" PRId64 " of %" PRId64 " elements", name, m->changed,
                count_of(&m->original));
}

/* A decoder has dozens of outputs. */
static void print_movements(const otc_model *model, const movement *movements, size_t count) {
  size_t worst = OUTPUTS_SHOWN;
  for (size_t i = 0; i < count; i++)
    if (i < OUTPUTS_SHOWN)
      print_movement(otc_model_output(model, i)->name, &movements[i]);
    else if (movements[i].relative > movements[worst].relative)
      worst = i;
  if (count > OUTPUTS_SHOWN + 1)
    report_line("  and the most of the other %zu outputs:", count - OUTPUTS_SHOWN);
  if (count > OUTPUTS_SHOWN) print_movement(otc_model_output(model, worst)->name, &movements[worst]);
}

static json_t *json_finite(double value) { return isfinite(value) ? json_real(value) : json_null(); }

static json_t *json_movements(const otc_model *model, const movement *movements, size_t count) {
  json_t *entries = json_array();
  for (size_t i = 0; i < count; i++)
    json_array_append_new(entries,
                          json_pack("{s:o, s:o, s:o}", "name", json_text(otc_model_output(model, i)->name),
                                    "relative_error", json_finite(movements[i].relative), "max_abs_error",
                                    json_finite(movements[i].largest)));
  return entries;
}

static json_t *report_movements(const otc_model *model, const arguments *request) {
  size_t count = 0;
  while (otc_model_output(model, count)) count++;
  movement *movements = allocate(count, sizeof *movements);
  json_t *entries = json_null();
  if (!otc_model_quantisation(model)->matrices) {
    entries = json_movements(model, movements, count);
  } else if (measure(model, request, movements)) {
    print_movements(model, movements, count);
    entries = json_movements(model, movements, count);
  } else {
    notice("how far the outputs moved is not measured: %s", failure_message());
    forget_failure();
  }
  for (size_t i = 0; i < count; i++) {
    free(movements[i].original.data);
    free(movements[i].original.shape);
  }
  free(movements);
  return entries;
}

void report_weights(const otc_model *model, const arguments *request) {
  const otc_quantisation *q = otc_model_quantisation(model);
  if (!q) return;
  int64_t saved = q->original_bytes - q->bytes;
  report_line("weights: %zu %s in %s; the stored tensors went from %" PRId64 " to %" PRId64
              " bytes, %.1f %% %s",
              q->matrices, q->matrices == 1 ? "matrix" : "matrices", request->weights, q->original_bytes,
              q->bytes, saved ? 100 * fabs((double)saved) / (double)q->original_bytes : 0,
              saved < 0 ? "more, since other nodes read the float ones" : "saved");
  report_key("weights", json_pack("{s:s, s:I, s:I, s:I, s:I, s:o}", "type", request->weights, "matrices",
                                  (json_int_t)q->matrices, "original_bytes", (json_int_t)q->original_bytes,
                                  "bytes", (json_int_t)q->bytes, "bytes_saved", (json_int_t)saved, "outputs",
                                  report_movements(model, request)));
}
