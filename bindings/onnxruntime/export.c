#include "export.h"

#include "writer.h"
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

/* ---- Sizes ---- */

static bool parse_size(char **text, int64_t *out) {
  if (!isdigit((unsigned char)**text)) return false;
  errno = 0;
  *out = strtoll(*text, text, 10);
  return !errno;
}

static bool parse_range(char *item, otc_size_range *out) {
  char *rest = strrchr(item, '=');
  if (!rest || rest == item) return false;
  *rest++ = 0;
  out->name = item;
  if (!parse_size(&rest, &out->low)) return false;
  out->high = out->low;
  if (*rest == ':' && !(rest++, parse_size(&rest, &out->high))) return false;
  return !*rest && out->low <= out->high;
}

static const otc_size_range *range_named(const otc_ep_dims *dims, const char *name) {
  for (size_t i = 0; i < dims->count; i++)
    if (strcmp(dims->at[i].name, name) == 0) return &dims->at[i];
  return NULL;
}

OrtStatus *otc_ep_parse_dims(otc_ep_arena *arena, const char *text, otc_ep_dims *out) {
  for (char *rest = *text ? otc_ep_text(arena, text) : NULL; rest;) {
    char *item = strsep(&rest, ",");
    otc_size_range range;
    if (!parse_range(item + strspn(item, " "), &range) || range_named(out, range.name))
      return otc_ep_fail("onnx-tc: the option dims takes NAME=SIZE or NAME=LOW:HIGH once for each name, with "
                         "commas between, not '%s'",
                         text);
    PUSH(arena, out->at, out->count, range);
  }
  return NULL;
}

/* ---- Bundles ---- */

typedef struct {
  otc_ep_arena arena;
  const OrtGraph *source;
  const otc_ep_graph *part;
  const otc_ep_dims *dims;
  const OrtLogger *logger;
  otc_ep_dims sizes; /* the dynamic ones that the partition's inputs have */
  otc_ep_file weights;
  otc_model *model;
  otc_session *session;
} exporter;

static int64_t lowest_size(exporter *e, const char *name) {
  const otc_size_range *known = range_named(&e->sizes, name), *given = range_named(e->dims, name);
  if (known) return known->low;
  if (!given)
    otc_ep_log(e->logger, ORT_LOGGING_LEVEL_WARNING,
               "the option dims gives no range for '%s', so the EPContext node is compiled only for 1", name);
  return PUSH(&e->arena, e->sizes.at, e->sizes.count, given ? *given : ((otc_size_range){name, 1, 1})).low;
}

/* A tensor without data is enough to compile for. */
static OrtStatus *bind_shape(exporter *e, const otc_port *port, const otc_ep_value *input) {
  otc_ep_shape declared;
  TRY(otc_ep_read_shape(&e->arena, input, &declared));
  for (size_t axis = 0; axis < declared.rank; axis++)
    if (declared.sizes[axis] < 0)
      declared.sizes[axis] =
          lowest_size(e, *declared.names[axis] ? declared.names[axis]
                                               : otc_ep_printf(&e->arena, "%s[%zu]", port->name, axis));
  DLTensor tensor = {NULL, {kDLCPU}, (int)declared.rank, port->type, declared.sizes};
  return otc_ep_status(otc_session_bind(e->session, port->name, &tensor));
}

static OrtStatus *write_bundle(exporter *e, const char *path) {
  otc_ep_dims ranges = {0};
  for (size_t i = 0; i < e->sizes.count; i++)
    if (e->sizes.at[i].low < e->sizes.at[i].high) PUSH(&e->arena, ranges.at, ranges.count, e->sizes.at[i]);
  otc_export *bundle;
  TRY(otc_ep_status(otc_export_begin(e->model, path, &bundle)));
  otc_status status = otc_export_add_ranges(bundle, e->session, ranges.at, ranges.count);
  if (!status) status = otc_export_finish(bundle);
  otc_export_free(bundle);
  return otc_ep_status(status);
}

/* `*obstacle` says why there is no bundle, if that is the partition's doing. */
static OrtStatus *make_bundle(exporter *e, otc_ep_bytes *out, OrtStatus **obstacle) {
  for (size_t i = 0; i < e->part->inputs.count; i++)
    TRY(bind_shape(e, otc_model_input(e->model, i), &e->part->inputs.at[i]));
  const char *temporary = getenv("TMPDIR");
  char *folder =
      otc_ep_printf(&e->arena, "%s/onnx-tc-XXXXXX", temporary && *temporary ? temporary : P_tmpdir);
  if (!mkdtemp(folder)) return otc_ep_fail("onnx-tc: cannot create the folder %s: %m", folder);
  const char *path = otc_ep_printf(&e->arena, "%s/partition.otc", folder);
  *obstacle = write_bundle(e, path);
  OrtStatus *status = *obstacle ? NULL : otc_ep_read_file(path, out);
  unlink(path);
  rmdir(folder);
  return status;
}

static OrtStatus *write_model(exporter *e, bool is_self_contained, Onnx__ModelProto **out) {
  otc_ep_writer writer = {&e->arena, &e->weights, &(otc_ep_index){0}, is_self_contained,
                          .names_sizes = !is_self_contained};
  TRY(otc_ep_write_model(&writer, e->source, e->part, out));
  if ((*out)->graph->n_input == e->part->inputs.count) return NULL;
  return otc_ep_fail("onnx-tc: ONNX Runtime gives a partition a constant or an input twice");
}

static OrtStatus *export_or_pack(exporter *e, const otc_options *options, otc_ep_bytes *out) {
  Onnx__ModelProto *proto;
  TRY(write_model(e, false, &proto));
  TRY(otc_ep_load(proto, &e->model));
  TRY(otc_ep_status(otc_session_create(e->model, options, &e->session)));
  OrtStatus *obstacle = NULL;
  TRY(make_bundle(e, out, &obstacle));
  if (!obstacle) return NULL;
  otc_ep_log(e->logger, ORT_LOGGING_LEVEL_WARNING,
             "an EPContext node holds no compiled code, and will need a compiler when it runs: %s",
             ort->GetErrorMessage(obstacle));
  ort->ReleaseStatus(obstacle);
  TRY(write_model(e, true, &proto));
  return otc_ep_pack(proto, out);
}

OrtStatus *otc_ep_export(const OrtGraph *source, const otc_ep_graph *part, const otc_options *options,
                         const otc_ep_dims *dims, const OrtLogger *logger, otc_ep_bytes *out) {
  exporter e = {.source = source, .part = part, .dims = dims, .logger = logger};
  TRY(otc_ep_file_open(&e.weights));
  otc_ep_arena_init(&e.arena);
  OrtStatus *status = export_or_pack(&e, options, out);
  otc_session_free(e.session);
  otc_model_free(e.model);
  otc_ep_file_close(&e.weights);
  obstack_free(&e.arena, NULL);
  return status;
}
