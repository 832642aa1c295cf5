/* One run, into memory that the caller keeps. */
#include "core.h"

typedef struct {
  session_handle *handle;
  PyObject *feeds, *given, *allocate, *stream;
  PyObject *owners;  /* of the capsules */
  PyObject *wanted;  /* the positions of the carried outputs that the caller asks for, or None */
  PyObject *results; /* by output: what was made for it, else None */
  Py_ssize_t count;
  bool gives_host_memory;
} run;

/* Only the first output of a name can be bound. */
static Py_ssize_t first_namesake(const run *r, Py_ssize_t index) {
  PyObject *names = r->handle->output_names;
  return r->handle->repeats_outputs ? PySequence_Index(names, PyList_GetItem(names, index)) : index;
}

static bool bind_output(run *r, Py_ssize_t index, const DLTensor *tensor) {
  const char *name = PyUnicode_AsUTF8AndSize(PyList_GetItem(r->handle->output_names, index), NULL);
  r->gives_host_memory |= !tensor || !is_on_gpu(tensor);
  return name && succeeded(otc_session_bind_output(r->handle->session, name, tensor));
}

static bool bind_capsule(run *r, Py_ssize_t index, PyObject *capsule) {
  const DLTensor *tensor = tensor_in(capsule, true);
  return tensor && bind_output(r, index, tensor);
}

static PyObject *given_for(const run *r, Py_ssize_t index) {
  return r->given == Py_None ? NULL
                             : PyDict_GetItem(r->given, PyList_GetItem(r->handle->output_names, index));
}

/* A carried output stays in the session. */
static bool is_left(const run *r, Py_ssize_t index) {
  if (r->handle->carried_to[index] < 0 || given_for(r, index)) return false;
  for (Py_ssize_t i = 0; r->wanted != Py_None && i < PyList_Size(r->wanted); i++)
    if (PyLong_AsSsize_t(PyList_GetItem(r->wanted, i)) == index) return false;
  return true;
}

static bool leave_output(const run *r, Py_ssize_t index) {
  const char *name = PyUnicode_AsUTF8AndSize(PyList_GetItem(r->handle->output_names, index), NULL);
  return name && succeeded(otc_session_bind_output(r->handle->session, name, NULL));
}

static bool bind_new_tensor(run *r, Py_ssize_t index) {
  Py_ssize_t first = first_namesake(r, index);
  if (first < index) return set_item(r->results, index, Py_NewRef(PyList_GetItem(r->results, first)));
  DLTensor planned = *otc_session_output(r->handle->session, (size_t)index);
  if (r->allocate == Py_None)
    return set_item(r->results, index, new_array(&planned)) && bind_output(r, index, &planned);
  PyObject *pair = PyObject_CallFunction(r->allocate, "(N)", describe_tensor(&planned)), *tensor, *capsule;
  bool ok = pair && PyArg_ParseTuple(pair, "OO", &tensor, &capsule) &&
            set_item(r->results, index, Py_NewRef(tensor)) && bind_capsule(r, index, capsule);
  Py_XDECREF(pair);
  return ok;
}

static bool copy_out(run *r, Py_ssize_t index) {
  enum { LONGEST_COPY = 1 << 18 };
  const DLTensor *result = otc_session_output(r->handle->session, (size_t)index);
  DLTensor copy = *result;
  size_t bytes = bytes_of(result);
  if (is_on_gpu(result))
    return PyErr_Format(error_type,
                        "output '%S' is carried on the GPU, and its shape depends on the model's values; "
                        "give `out` a tensor for it",
                        PyList_GetItem(r->handle->output_names, index));
  void *taken = bytes > LONGEST_COPY ? otc_session_take_output(r->handle->session, (size_t)index) : NULL;
  if (taken) return set_item(r->results, index, array_owning(result, taken));
  if (!set_item(r->results, index, new_array(&copy))) return false;
  if (bytes) WITHOUT_GIL(memcpy(copy.data, (const char *)result->data + result->byte_offset, bytes));
  return true;
}

/* Tensors on a GPU are planned without their data, which their stream may not have written yet. That fails
 * for a model that needs the data. Any other failure returns in the run, which reports it. */
static bool plan(run *r, bool *knows_shapes) {
  if (!bind_feeds(r->handle, r->feeds, false)) return false;
  otc_session *session = r->handle->session;
  otc_status status;
  WITHOUT_GIL(status = otc_session_try_plan(session));
  if (otc_session_was_cancelled(session)) return succeeded(status);
  *knows_shapes = !status && otc_session_output(session, 0);
  otc_status_free(status);
  return true;
}

static void release_tensors(void *tensors) {
  PyGILState_STATE state = PyGILState_Ensure();
  Py_DECREF((PyObject *)tensors);
  PyGILState_Release(state);
}

/* Takes the reference to `held`. Even a run that fails may have enqueued some of its steps. */
static otc_status enqueue(otc_session *session, void *stream, PyObject *held) {
  otc_status status = otc_session_enqueue(session, stream);
  otc_status holding = otc_session_hold(session, release_tensors, held);
  if (status) otc_status_free(holding);
  return status ? status : holding;
}

static bool execute(const run *r) {
  otc_session *session = r->handle->session;
  bool has_stream = r->stream != Py_None;
  void *stream = has_stream ? PyLong_AsVoidPtr(r->stream) : NULL;
  if (PyErr_Occurred()) return false;
  PyObject *held = has_stream ? PyTuple_Pack(3, r->feeds, r->given, r->owners) : NULL;
  if (has_stream && !held) return false;
  otc_status status;
  WITHOUT_GIL({
    status = has_stream ? enqueue(session, stream, held) : otc_session_run(session);
    if (!status && has_stream && r->gives_host_memory) status = otc_session_wait(session);
  });
  return succeeded(status);
}

static bool perform(run *r) {
  bool all_given = true, knows_shapes = false;
  for (Py_ssize_t i = 0; i < r->count; i++) {
    PyList_SetItem(r->results, i, Py_NewRef(Py_None));
    all_given &= given_for(r, i) || is_left(r, i);
    if (is_left(r, i) && !leave_output(r, i)) return false;
  }
  if (!all_given && !r->handle->is_dynamic && !plan(r, &knows_shapes)) return false;
  if ((!knows_shapes || r->stream != Py_None) && !bind_feeds(r->handle, r->feeds, true)) return false;
  for (Py_ssize_t i = 0; i < r->count; i++) {
    PyObject *given = given_for(r, i);
    if (is_left(r, i)) continue;
    if (!(given ? bind_capsule(r, i, given) : knows_shapes ? bind_new_tensor(r, i) : bind_output(r, i, NULL)))
      return false;
  }
  if (!execute(r)) return false;
  for (Py_ssize_t i = 0; i < r->count; i++)
    if (r->handle->carried_to[i] >= 0) r->handle->is_carried[r->handle->carried_to[i]] = true;
  if (all_given || knows_shapes) return true;
  r->handle->is_dynamic = true; /* so that later calls do not try to plan */
  for (Py_ssize_t i = 0; i < r->count; i++)
    if (!given_for(r, i) && !is_left(r, i) && !copy_out(r, i)) return false;
  return true;
}

PyObject *core_run(PyObject *Py_UNUSED(module), PyObject *arguments) {
  run r = {.owners = Py_None, .wanted = Py_None};
  PyObject *terminate = Py_None;
  if (!PyArg_ParseTuple(arguments, "O&O!OOO|OOO", to_session, &r.handle, &PyDict_Type, &r.feeds, &r.given,
                        &r.allocate, &r.stream, &r.wanted, &r.owners, &terminate))
    return NULL;
  r.count = PyList_Size(r.handle->output_names);
  r.results = PyList_New(r.count);
  r.handle->terminate = PyByteArray_Check(terminate) ? PyByteArray_AsString(terminate) : NULL;
  bool ok = r.results && perform(&r);
  r.handle->terminate = NULL;
  return kept_if(ok, r.results);
}
