/* onnx-tc test */
#include "file_binding.h"
#include "inputs.h"
#include "report.h"
#include "tensor_files.h"
#include "weights.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  const arguments *request;
  json_t *cases, *first_error;
  size_t passed, failed;
  /* The last case's, kept until the next has a session: with none, a GPU would start its context anew. */
  otc_model *model;
  otc_session *session;
} test_suite;

typedef struct {
  test_suite *suite;
  const char *folder;
  double rtol, atol;
  otc_model *model;
  otc_session *session;
  const tensor_file **expected; /* of the current data set, by output */
  const char *failure;          /* what kind of failure one would be at this point */
} test_case;

static bool read_bound(const json_t *settings, const char *key, double *bound) {
  const json_t *value = json_object_get(settings, key);
  if (!value) return true;
  *bound = json_number_value(value);
  return (json_is_number(value) && *bound >= 0) || fail("'%s' must be a number, 0 or more", key);
}

static json_t *read_json(const char *path) {
  static const char byte_order_mark[] = "\xef\xbb\xbf";
  FILE *file = fopen(path, "re");
  if (!file) {
    fail("%s", strerror(errno));
    return NULL;
  }
  char start[sizeof byte_order_mark] = "";
  if (!fgets(start, sizeof start, file) || strcmp(start, byte_order_mark) != 0) rewind(file);
  json_error_t error;
  json_t *document = json_loadf(file, 0, &error);
  fclose(file);
  if (!document) fail("line %d, column %d: %s", error.line, error.column, error.text);
  return document;
}

static bool read_tolerance(test_case *c) {
  char *path = formatted("%s/data.json", c->folder);
  json_t *settings = access(path, F_OK) == 0 ? read_json(path) : json_object();
  free(path);
  if (!settings) return fail_within("data.json");
  bool ok = (json_is_object(settings) || fail("it must hold an object")) &&
            read_bound(settings, "rtol", &c->rtol) && read_bound(settings, "atol", &c->atol);
  json_decref(settings);
  return ok || fail_within("data.json");
}

/* A carried output would stay on a GPU, so each gets room on the host. */
static bool bind_carried_outputs(test_case *c, DLTensor *rooms) {
  const otc_port *port;
  for (size_t i = 0; c->suite->request->carries && (port = otc_model_output(c->model, i)); i++) {
    if (!otc_model_past_of(c->model, i)) continue;
    DLTensor *room = &rooms[i];
    *room = *otc_session_output(c->session, i);
    size_t count = 1;
    for (int axis = 0; axis < room->ndim; axis++) count *= (size_t)room->shape[axis];
    *room = (DLTensor){
        allocate(count, (room->dtype.bits + 7) / 8), {kDLCPU}, room->ndim, room->dtype, room->shape};
    if (!check(otc_session_bind_output(c->session, port->name, room))) return false;
  }
  return true;
}

static bool compare_outputs(test_case *c, const DLTensor *rooms) {
  const otc_port *port;
  for (size_t i = 0; (port = otc_model_output(c->model, i)); i++) {
    if (!c->expected[i]) return fail("there is no file for output '%s'", port->name);
    if (check(otc_tensor_compare(rooms[i].data ? &rooms[i] : otc_session_output(c->session, i),
                                 &c->expected[i]->tensor->dl_tensor, c->rtol, c->atol)))
      continue;
    c->failure = "mismatch";
    return fail_within("output '%s'", port->name);
  }
  return true;
}

static bool run_and_compare(void *context) {
  test_case *c = context;
  c->failure = "refused";
  if (!check(otc_session_plan(c->session))) return false;
  c->failure = "error";
  size_t count = 0;
  while (otc_model_output(c->model, count)) count++;
  DLTensor *rooms = allocate(count, sizeof *rooms);
  bool ok = bind_carried_outputs(c, rooms) && check(otc_session_run(c->session)) && compare_outputs(c, rooms);
  for (size_t i = 0; i < count; i++) {
    if (rooms[i].data)
      otc_status_free(otc_session_bind_output(c->session, otc_model_output(c->model, i)->name, NULL));
    free(rooms[i].data);
  }
  free(rooms);
  return ok;
}

static bool run_data_set(test_case *c, const char *folder) {
  tensor_files files;
  c->failure = "error";
  c->expected = read_tensor_files(folder, "output", &files)
                    ? bind_files(&files, c->model, otc_model_output, "output")
                    : NULL;
  bool ok = c->expected &&
            with_data_set(c->model, c->session, folder, c->suite->request->carries, run_and_compare, c);
  free(c->expected);
  free_tensor_files(&files);
  return ok;
}

static bool run_data_sets(test_case *c) {
  path_list sets;
  c->failure = "error";
  bool ok = list_folder(c->folder, "test_data_set_*", &sets) &&
            (sets.count || fail("it has no test_data_set_* folder"));
  for (size_t i = 0; ok && i < sets.count; i++)
    ok = run_data_set(c, sets.paths[i]) || fail_within("%s", basename(sets.paths[i]));
  free_paths(&sets);
  return ok;
}

static bool run_case(test_case *c) {
  c->failure = "error";
  if (!read_tolerance(c)) return false;
  c->failure = "refused";
  char *path = formatted("%s/model.onnx", c->folder);
  bool loaded = check(otc_model_load(path, &c->model)) && quantise_as_requested(c->suite->request, &c->model);
  free(path);
  if (!loaded || !check(otc_session_create(c->model, &c->suite->request->session, &c->session))) return false;
  if (!c->suite->session) report_device(c->session);
  return (!c->suite->request->carries || carry_presents(c->model, c->session)) && run_data_sets(c);
}

/* The folder's own name, however the path spells it. */
static char *case_name(const char *folder) {
  char *path = formatted("%s", folder);
  for (size_t end = strlen(path); end > 1 && path[end - 1] == '/'; end--) path[end - 1] = '\0';
  bool is_relative_name = strcmp(basename(path), ".") == 0 || strcmp(basename(path), "..") == 0;
  char *resolved = is_relative_name ? realpath(path, NULL) : NULL;
  char *name = formatted("%s", basename(resolved ? resolved : path));
  free(resolved);
  free(path);
  return name;
}

/* `failure` is NULL for a pass; otherwise the pending message says why. */
static void record(test_suite *suite, const char *folder, const otc_model *model, const char *failure,
                   int64_t kernels_compiled) {
  char *name = case_name(folder);
  json_t *entry = json_pack("{s:o, s:o, s:b, s:I}", "name", json_text(name), "path", json_text(folder),
                            "passed", !failure, "kernels_compiled", (json_int_t)kernels_compiled);
  if (failure) {
    char *label = formatted("FAIL %s: %s", name, failure);
    report_failure(label);
    free(label);
    if (otc_model_unsupported(model, 0)) json_object_set_new(entry, "unsupported", json_unsupported(model));
    json_object_set_new(entry, "failure", json_string(failure));
    json_object_set_new(entry, "error", json_text(failure_message()));
    if (suite->failed++ == 0) suite->first_error = json_text(failure_message());
  } else {
    report_line("ok   %s", name);
    suite->passed++;
  }
  json_array_append_new(suite->cases, entry);
  free(name);
}

static void keep_session(test_suite *suite, otc_model *model, otc_session *session) {
  if (suite->session) {
    otc_session_free(suite->session);
    otc_model_free(suite->model);
  }
  suite->model = model;
  suite->session = session;
}

static void test_directory(test_suite *suite, const char *folder) {
  test_case c = {.suite = suite, .folder = folder, .rtol = 1e-3, .atol = 1e-7};
  bool passed = run_case(&c);
  record(suite, folder, c.model, passed ? NULL : c.failure,
         c.session ? otc_session_kernels_compiled(c.session) : 0);
  if (c.session)
    keep_session(suite, c.model, c.session);
  else if (c.model)
    otc_model_free(c.model);
}

/* Data sets count too, so that a directory that lost its model fails instead of being passed over. */
static bool is_test_directory(const char *folder) {
  path_list found;
  list_folder(folder, "@(model.onnx|test_data_set_*)", &found);
  free_paths(&found);
  return found.count > 0;
}

/* Returns how many cases it found in the tree. */
static size_t test_tree(test_suite *suite, const char *folder, int depth) {
  enum { DEEPEST = 8 }; /* symbolic links can form a loop */
  if (is_test_directory(folder)) {
    test_directory(suite, folder);
    return 1;
  }
  size_t found = 0;
  path_list entries;
  list_folder(folder, "*", &entries);
  for (size_t i = 0; depth < DEEPEST && i < entries.count; i++)
    found += test_tree(suite, entries.paths[i], depth + 1);
  free_paths(&entries);
  return found;
}

static void test_argument(test_suite *suite, const char *folder) {
  path_list entries;
  bool ok = list_folder(folder, "*", &entries) &&
            (test_tree(suite, folder, 0) || fail("there is no model.onnx in or under %s", folder));
  free_paths(&entries);
  if (!ok) record(suite, folder, NULL, "error", 0);
}

bool test_command(const arguments *request) {
  test_suite suite = {.request = request, .cases = json_array()};
  for (size_t i = 0; i < request->paths.count; i++) test_argument(&suite, request->paths.items[i]);
  keep_session(&suite, NULL, NULL);
  report_key("cases", suite.cases);
  report_key("passed", json_integer((json_int_t)suite.passed));
  report_key("failed", json_integer((json_int_t)suite.failed));
  report_line("%zu passed, %zu failed", suite.passed, suite.failed);
  if (suite.first_error) report_key("error", suite.first_error);
  forget_failure(); /* each has been reported with its case, and the count stays the last line */
  return suite.failed == 0;
}
