/* onnx-tc inspect */
#include "inputs.h"
#include "report.h"
#include "weights.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void report_ports(const char *title, const otc_model *model,
                         const otc_port *(*port_at)(const otc_model *, size_t)) {
  report_line("%s:", title);
  json_t *entries = json_array();
  const otc_port *port;
  for (size_t i = 0; (port = port_at(model, i)); i++) {
    char *described = describe_tensor(port->type, port->rank, port->shape, port->dim_names);
    report_line("  %s: %s%s", port->name, described, port->has_default ? " (has a default)" : "");
    free(described);
    json_t *entry = json_tensor(port->name, port->type, port->rank, port->shape, port->dim_names);
    if (port->has_default) json_object_set_new(entry, "has_default", json_true());
    json_array_append_new(entries, entry);
  }
  report_key(title, entries);
}

/* The session's refusal that follows is the error; this is the whole list. */
static void report_unsupported(const otc_model *model) {
  const otc_unsupported *node;
  for (size_t i = 0; (node = otc_model_unsupported(model, i)); i++) {
    if (i == 0) report_line("unsupported:");
    report_line("  node '%s' (%s): %s", node->node, node->op_type, node->reason);
  }
  report_key("unsupported", json_unsupported(model));
}

static void report_step(size_t index, const otc_step_info *step) {
  char *names = join(step->nodes, step->node_count);
  const char *origin = step->options_origin;
  report_line("%5zu  %-7s  %s, %" PRId64 " bytes%s%s", index, step->kind, step->detail, step->bytes,
              origin ? ", options: " : "", origin ? origin : "");
  if (step->node_count) report_line("%16s%s", "", names);
  free(names);
}

/* Only values that the user has given are worth running on. */
static bool plan(otc_session *session, const arguments *request) {
  bool has_values = request->files.count || request->input_folders.count;
  return check((has_values ? otc_session_plan : otc_session_survey)(session));
}

static bool report_plan(const otc_model *model, otc_session *session, const arguments *request,
                        void *context) {
  (void)model;
  (void)context;
  report_device(session);
  if (!plan(session, request)) return false;
  report_line("plan:");
  json_t *entries = json_array();
  size_t count = 0, fused = 0, library = 0;
  int64_t bytes = 0;
  for (const otc_step_info *step; (step = otc_session_step(session, count)); count++) {
    report_step(count, step);
    json_array_append_new(entries, json_step(session, count));
    fused += strcmp(step->kind, "fused") == 0;
    library += strcmp(step->kind, "library") == 0;
    bytes += step->bytes;
  }
  report_key("steps", entries);
  report_line("steps: %zu (%zu fused, %zu library, %zu host), %" PRId64 " bytes", count, fused, library,
              count - fused - library, bytes);
  const char *target = request->session.target;
  if (library && target && strncmp(target, "sm_", strlen("sm_")) == 0) {
    const char *note = "The library calls follow onnx-tc's capability rules; no library has confirmed them.";
    report_line("%s", note);
    report_key("note", json_string(note));
  }
  return true;
}

/* Nothing else goes to standard output, so that the text can be saved, and parsed or compiled. */
static bool report_stage(const otc_model *model, otc_session *session, const arguments *request,
                         void *context) {
  (void)model;
  (void)context;
  char *text;
  if (!plan(session, request) || !check(otc_session_stage(session, request->stage, &text))) return false;
  report_text(text);
  report_key("device", json_text(otc_session_device(session)));
  report_key("device_detail", json_text(otc_session_device_detail(session)));
  report_key("stage", json_string(request->stage));
  report_key("text", json_text(text));
  free(text);
  return true;
}

/* ---- Symbolic sizes ---- */

static bool report_guards(const otc_model *model, otc_session *session, const arguments *request,
                          void *context) {
  (void)model;
  (void)request;
  (void)context;
  char *text;
  if (!check(otc_session_survey(session)) || !check(otc_session_stage(session, "guards", &text)))
    return false;
  report_line("with symbolic sizes, as a session of the library compiles it:");
  report_key("guards", json_text(text));
  for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
    if (*line) report_line("  %s", line);
  free(text);
  return true;
}

static bool has_symbolic_sizes(const otc_model *model) {
  const otc_port *input;
  for (size_t i = 0; (input = otc_model_input(model, i)); i++)
    for (int axis = 0; axis < input->rank; axis++)
      if (input->shape[axis] < 0) return true;
  return false;
}

/* A size that is not set takes the first of these that suits the model. */
static bool with_symbolic_sizes(const otc_model *model, const arguments *request, session_action *action) {
  static const int64_t candidates[] = {8, 128, 2048};
  arguments symbolic = *request;
  symbolic.session.fixed_sizes = false;
  bool ok = false;
  mute_notices(true);
  for (size_t i = 0; !ok && i < sizeof candidates / sizeof *candidates; i++) {
    symbolic.unset_size = candidates[i];
    ok = with_requested_inputs(model, &symbolic, action, NULL);
  }
  mute_notices(false);
  return ok;
}

static bool report_all(const otc_model *model, const arguments *request) {
  if (request->stage && strcmp(request->stage, "guards") == 0)
    return with_symbolic_sizes(model, request, report_stage);
  if (!with_requested_inputs(model, request, request->stage ? report_stage : report_plan, NULL)) return false;
  /* The plan stands without them. */
  if (!request->stage && has_symbolic_sizes(model) && !otc_model_exported(model, 0) &&
      !request->session.mapping && !request->session.tuning &&
      !with_symbolic_sizes(model, request, report_guards))
    forget_failure();
  return true;
}

bool inspect_command(const arguments *request) {
  otc_model *model;
  if (!load_requested_model(request, &model)) return false;
  if (!request->stage) {
    report_ports("inputs", model, otc_model_input);
    report_ports("outputs", model, otc_model_output);
    report_exported(model);
  }
  if (!request->stage || otc_model_unsupported(model, 0)) report_unsupported(model);
  bool ok = report_all(model, request);
  if (ok && !request->stage) report_weights(model, request);
  otc_model_free(model);
  return ok;
}
