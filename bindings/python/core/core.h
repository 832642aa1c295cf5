/* onnx_tc._core: onnxtc.h for Python. Its objects are capsules, and _core.pyi describes its functions.
 * Nothing here locks: the Python side gives a session to one thread at a time. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <onnxtc.h>

extern PyObject *error_type, *ndarray_type;

/* Frees a failure, and raises it, unless a signal's handler raises something else. */
bool succeeded(otc_status status);
PyObject *none_unless_failed(otc_status status);
/* Text from a model need not be UTF-8. NULL gives None. */
PyObject *text_of(const char *text);
/* These take the item's reference, and fail if it is NULL. */
bool append_item(PyObject *list, PyObject *item);
bool set_item(PyObject *list, Py_ssize_t index, PyObject *item);
/* Releases the result of a call that failed half way. */
PyObject *kept_if(bool ok, PyObject *result);

/* A statement, which must not touch a Python object. */
#define WITHOUT_GIL(statement)                                                                               \
  do {                                                                                                       \
    PyThreadState *saved = PyEval_SaveThread();                                                              \
    statement;                                                                                               \
    PyEval_RestoreThread(saved);                                                                             \
  } while (0)

typedef struct {
  otc_session *session;
  PyObject *model, *notices;
  PyObject *input_names, *output_names; /* lists, in the model's order */
  int *carried_to;                      /* by output: an input, or -1 */
  bool *is_carried;                     /* by input: the last run has left it bound to an output */
  bool repeats_outputs;                 /* a name is listed twice */
  bool is_dynamic;                      /* it has had to run to find its shapes */
  const volatile char *terminate;       /* the flag of the present run's options, or NULL */
  int64_t next_signal_check_ms;
} session_handle;

/* Converters for "O&". */
int to_model(PyObject *capsule, void *model);
int to_session(PyObject *capsule, void *handle);

/* ---- tensors.c ---- */

/* The tensor in a DLPack capsule, which stays the capsule's. */
DLTensor *tensor_in(PyObject *capsule, bool for_writing);
bool is_on_gpu(const DLTensor *tensor);
/* The tuple (type's name, shape). */
PyObject *describe_tensor(const DLTensor *tensor);
/* An empty NumPy array of the tensor's type and shape, to whose memory it points the tensor. */
size_t bytes_of(const DLTensor *tensor);
PyObject *new_array(DLTensor *tensor);
/* An array of the tensor's type and shape, which frees `memory`. */
PyObject *array_owning(const DLTensor *tensor, void *memory);

/* ---- cancellation.c ---- */

/* The cancel callback of a session_handle. */
bool should_cancel(void *context);

/* ---- sessions.c ---- */

/* Binds the inputs in a dict, and unbinds the others that are not carried. */
bool bind_feeds(session_handle *handle, PyObject *feeds, bool with_gpu_data);

/* clang-format off */
#define CORE_FUNCTIONS(X)                                                           \
  X(metadata) X(locate) X(mark_on_gpu)                                              \
  X(version) X(load) X(load_bytes) X(define) X(quantise) X(ports) X(is_bundle)      \
  X(retype) X(open) X(describe) X(bind) X(plan) X(run) X(wait)                      \
  X(carry) X(pasts) X(gradient)                                                     \
  X(compile) X(profile) X(tune) X(export_begin) X(export_add) X(export_finish)
/* clang-format on */
#define DECLARE(name) PyObject *core_##name(PyObject *module, PyObject *arguments);
CORE_FUNCTIONS(DECLARE)
