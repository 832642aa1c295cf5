/* The module's table, and what its files share. */
#include "core.h"

PyObject *error_type, *ndarray_type;

PyObject *text_of(const char *text) {
  return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace") : Py_NewRef(Py_None);
}

bool succeeded(otc_status status) {
  if (!status) return true;
  /* Ctrl-C also ends the C compiler, which makes a call fail. */
  bool is_interrupted = PyErr_Occurred() || PyErr_CheckSignals() < 0;
  PyObject *message = is_interrupted ? NULL : text_of(otc_status_message(status));
  if (message) PyErr_SetObject(error_type, message);
  Py_XDECREF(message);
  otc_status_free(status);
  return false;
}

PyObject *none_unless_failed(otc_status status) { return succeeded(status) ? Py_NewRef(Py_None) : NULL; }

bool append_item(PyObject *list, PyObject *item) {
  bool ok = item && PyList_Append(list, item) == 0;
  Py_XDECREF(item);
  return ok;
}

bool set_item(PyObject *list, Py_ssize_t index, PyObject *item) {
  return item && PyList_SetItem(list, index, item) == 0;
}

PyObject *kept_if(bool ok, PyObject *result) {
  if (ok) return result;
  Py_XDECREF(result);
  return NULL;
}

PyObject *core_version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  return text_of(otc_version());
}

#define ENTRY(name) {#name, core_##name, METH_VARARGS},
static PyMethodDef functions[] = {CORE_FUNCTIONS(ENTRY){NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "onnx_tc._core", NULL, -1, functions};

PyMODINIT_FUNC PyInit__core(void) { /* NOLINT(bugprone-reserved-identifier): Python chooses the name */
  PyObject *numpy = PyImport_ImportModule("numpy");
  ndarray_type = numpy ? PyObject_GetAttrString(numpy, "ndarray") : NULL;
  Py_XDECREF(numpy);
  if (!ndarray_type) return NULL;
  error_type = PyErr_NewExceptionWithDoc("onnx_tc.Error", "A model, an input or an option was refused.",
                                         PyExc_RuntimeError, NULL);
  PyObject *module = error_type ? PyModule_Create(&definition) : NULL;
  return kept_if(module && PyModule_AddObjectRef(module, "Error", error_type) == 0, module);
}
