/* Opening a session, binding its inputs, and what it does other than run. */
#include "core.h"

enum { MAX_RANK = 64 }; /* beyond the library's, which gives the refusal */

static const char SESSION[] = "onnx_tc.session";

int to_session(PyObject *capsule, void *handle) {
  return (*(session_handle **)handle = PyCapsule_GetPointer(capsule, SESSION)) != NULL;
}

/* Otherwise a run that was only enqueued could fail unseen. */
static void report_last_failure(otc_session *session) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  otc_status status;
  WITHOUT_GIL(status = otc_session_wait(session));
  if (!succeeded(status)) PyErr_WriteUnraisable(NULL);
  PyErr_Restore(type, value, traceback);
}

static void close_handle(session_handle *handle) {
  if (handle->session) report_last_failure(handle->session);
  otc_session_free(handle->session);
  Py_XDECREF(handle->model);
  Py_XDECREF(handle->notices);
  Py_XDECREF(handle->input_names);
  Py_XDECREF(handle->output_names);
  free(handle->carried_to);
  free(handle->is_carried);
  free(handle);
}

static void free_session(PyObject *capsule) { close_handle(PyCapsule_GetPointer(capsule, SESSION)); }

/* A warning may be set to raise, so Python issues it once the library has returned. */
static void keep_notice(void *notices, const char *text) {
  PyGILState_STATE state = PyGILState_Ensure();
  if (!append_item(notices, text_of(text))) PyErr_WriteUnraisable(notices);
  PyGILState_Release(state);
}

static PyObject *port_names(const otc_model *model, const otc_port *(*port_at)(const otc_model *, size_t)) {
  PyObject *names = PyList_New(0);
  bool ok = names;
  for (size_t i = 0; ok && port_at(model, i); i++)
    ok = append_item(names, PyUnicode_FromString(port_at(model, i)->name));
  return kept_if(ok, names);
}

static bool open_handle(session_handle *handle, const otc_options *options) {
  otc_model *model;
  if (!to_model(handle->model, &model) || !(handle->input_names = port_names(model, otc_model_input)) ||
      !(handle->output_names = port_names(model, otc_model_output)))
    return false;
  size_t outputs = (size_t)PyList_Size(handle->output_names);
  handle->carried_to = malloc((outputs + 1) * sizeof(int));
  handle->is_carried = calloc((size_t)PyList_Size(handle->input_names) + 1, sizeof(bool));
  if (!handle->carried_to || !handle->is_carried) return PyErr_NoMemory();
  for (size_t i = 0; i < outputs; i++) handle->carried_to[i] = -1;
  PyObject *distinct = PySet_New(handle->output_names);
  if (!distinct) return false;
  handle->repeats_outputs = PySet_Size(distinct) < PyList_Size(handle->output_names);
  Py_DECREF(distinct);
  otc_status status;
  WITHOUT_GIL(status = otc_session_create(model, options, &handle->session));
  otc_session_set_cancel_callback(handle->session, should_cancel, handle);
  return succeeded(status);
}

static int to_optional_bytes(PyObject *value, void *text) {
  return value == Py_None || PyArg_Parse(value, "y", text);
}

PyObject *core_open(PyObject *Py_UNUSED(module), PyObject *arguments) {
  otc_options options = OTC_OPTIONS_INIT;
  PyObject *model, *notices;
  int no_fuse, strict_nan, finite_math, fixed_sizes, no_cuda_graphs;
  unsigned long long seed;
  if (!PyArg_ParseTuple(arguments, "OO!zzzippppKpO&O&:Session", &model, &PyList_Type, &notices,
                        &options.device, &options.target, &options.precision, &options.threads, &no_fuse,
                        &strict_nan, &finite_math, &fixed_sizes, &seed, &no_cuda_graphs, to_optional_bytes,
                        &options.mapping, to_optional_bytes, &options.tuning))
    return NULL;
  options.no_fuse = no_fuse;
  options.strict_nan = strict_nan;
  options.finite_math = finite_math;
  options.fixed_sizes = fixed_sizes;
  options.seed = seed;
  options.no_cuda_graphs = no_cuda_graphs;
  options.notice = keep_notice;
  options.notice_context = notices;
  session_handle *handle = calloc(1, sizeof *handle);
  if (!handle) return PyErr_NoMemory();
  handle->model = Py_NewRef(model);
  handle->notices = Py_NewRef(notices);
  PyObject *capsule = open_handle(handle, &options) ? PyCapsule_New(handle, SESSION, free_session) : NULL;
  if (!capsule) close_handle(handle);
  return capsule;
}

PyObject *core_describe(PyObject *Py_UNUSED(module), PyObject *arguments) {
  session_handle *handle;
  if (!PyArg_ParseTuple(arguments, "O&", to_session, &handle)) return NULL;
  const otc_session *session = handle->session;
  return Py_BuildValue("sNsL", otc_session_device(session), text_of(otc_session_device_detail(session)),
                       otc_session_precision(session), (long long)otc_session_kernels_compiled(session));
}

static bool bind_random(otc_session *session, const char *name, PyObject *sizes, uint64_t seed) {
  int64_t shape[MAX_RANK];
  int rank = (int)Py_MIN(PyTuple_Size(sizes), MAX_RANK);
  for (int axis = 0; axis < rank; axis++)
    if ((shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(sizes, axis))) == -1 && PyErr_Occurred())
      return false;
  return succeeded(otc_session_bind_random(session, name, rank, shape, seed));
}

static bool bind_feed(otc_session *session, const char *name, PyObject *feed, bool with_gpu_data,
                      uint64_t seed) {
  if (!feed) return succeeded(otc_session_bind(session, name, NULL));
  if (PyTuple_Check(feed)) return bind_random(session, name, feed, seed);
  const DLTensor *given = tensor_in(feed, false);
  if (!given) return false;
  DLTensor tensor = *given;
  if (is_on_gpu(given) && !with_gpu_data) tensor.data = NULL;
  return succeeded(otc_session_bind(session, name, &tensor));
}

/* In the library's words, which list the inputs. */
static bool refuse_unknown_name(session_handle *handle, PyObject *feeds) {
  PyObject *key;
  const char *name;
  for (Py_ssize_t at = 0; PyDict_Next(feeds, &at, &key, NULL);)
    if (!PyArg_Parse(key, "s;the name of an input must be a str", &name) ||
        !succeeded(otc_session_bind(handle->session, name, NULL)))
      return false;
  PyErr_SetString(error_type, "an input is given twice");
  return false;
}

bool bind_feeds(session_handle *handle, PyObject *feeds, bool with_gpu_data) {
  Py_ssize_t known = 0;
  for (Py_ssize_t i = 0; i < PyList_Size(handle->input_names); i++) {
    PyObject *key = PyList_GetItem(handle->input_names, i), *feed = PyDict_GetItem(feeds, key);
    const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
    if (!name || !(!feed && handle->is_carried[i]
                       ? succeeded(otc_session_resume(handle->session, name))
                       : bind_feed(handle->session, name, feed, with_gpu_data, (uint64_t)i)))
      return false;
    known += feed != NULL;
  }
  return known == PyDict_Size(feeds) || refuse_unknown_name(handle, feeds);
}

PyObject *core_bind(PyObject *Py_UNUSED(module), PyObject *arguments) {
  session_handle *handle;
  PyObject *feeds;
  if (!PyArg_ParseTuple(arguments, "O&O!", to_session, &handle, &PyDict_Type, &feeds)) return NULL;
  bool ok = bind_feeds(handle, feeds, true);
  /* The last run's outputs may have been freed. */
  for (Py_ssize_t i = 0; ok && i < PyList_Size(handle->output_names); i++) {
    const char *name = PyUnicode_AsUTF8AndSize(PyList_GetItem(handle->output_names, i), NULL);
    ok = name && succeeded(otc_session_bind_output(handle->session, name, NULL));
  }
  return ok ? Py_NewRef(Py_None) : NULL;
}

PyObject *core_plan(PyObject *Py_UNUSED(module), PyObject *arguments) {
  session_handle *handle;
  if (!PyArg_ParseTuple(arguments, "O&", to_session, &handle)) return NULL;
  otc_status status;
  WITHOUT_GIL(status = otc_session_plan(handle->session));
  PyObject *outputs = succeeded(status) ? PyList_New(0) : NULL;
  bool ok = outputs;
  for (size_t i = 0; ok && otc_session_output(handle->session, i); i++)
    ok = append_item(outputs, describe_tensor(otc_session_output(handle->session, i)));
  return kept_if(ok, outputs);
}

PyObject *core_wait(PyObject *Py_UNUSED(module), PyObject *arguments) {
  session_handle *handle;
  if (!PyArg_ParseTuple(arguments, "O&", to_session, &handle)) return NULL;
  otc_status status;
  WITHOUT_GIL(status = otc_session_wait(handle->session));
  return none_unless_failed(status);
}

PyObject *core_carry(PyObject *Py_UNUSED(module), PyObject *arguments) {
  session_handle *handle;
  PyObject *output, *input;
  if (!PyArg_ParseTuple(arguments, "O&UO:carry", to_session, &handle, &output, &input)) return NULL;
  const char *from = PyUnicode_AsUTF8AndSize(output, NULL),
             *to = input == Py_None ? NULL : PyUnicode_AsUTF8AndSize(input, NULL);
  if (PyErr_Occurred() || !succeeded(otc_session_carry(handle->session, from, to))) return NULL;
  int *carried_to = &handle->carried_to[PySequence_Index(handle->output_names, output)];
  int position = to ? (int)PySequence_Index(handle->input_names, input) : -1;
  if (*carried_to >= 0 && *carried_to != position) handle->is_carried[*carried_to] = false;
  *carried_to = position;
  Py_RETURN_NONE;
}
