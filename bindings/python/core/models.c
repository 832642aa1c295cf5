/* Loading models, and listing their ports. */
#include "core.h"

static const char MODEL[] = "onnx_tc.model";

int to_model(PyObject *capsule, void *model) {
  return (*(otc_model **)model = PyCapsule_GetPointer(capsule, MODEL)) != NULL;
}

static void free_model(PyObject *capsule) {
  otc_model_free(PyCapsule_GetPointer(capsule, MODEL));
  Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

/* `bytes` is NULL, or what the model reads in place. */
static PyObject *wrap(otc_status status, otc_model *model, PyObject *bytes) {
  PyObject *capsule = succeeded(status) ? PyCapsule_New(model, MODEL, free_model) : NULL;
  if (capsule)
    PyCapsule_SetContext(capsule, Py_XNewRef(bytes));
  else
    otc_model_free(model);
  return capsule;
}

PyObject *core_load(PyObject *Py_UNUSED(module), PyObject *arguments) {
  const char *path, *name;
  if (!PyArg_ParseTuple(arguments, "yz", &path, &name)) return NULL;
  otc_model *model = NULL;
  otc_status status;
  WITHOUT_GIL(status = name ? otc_model_load_definition(path, name, &model) : otc_model_load(path, &model));
  return wrap(status, model, NULL);
}

PyObject *core_load_bytes(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *bytes;
  if (!PyArg_ParseTuple(arguments, "S", &bytes)) return NULL;
  const char *data = PyBytes_AsString(bytes);
  size_t size = (size_t)PyBytes_Size(bytes);
  otc_model *model = NULL;
  otc_status status;
  WITHOUT_GIL(status = otc_model_load_memory(data, size, &model));
  return wrap(status, model, bytes);
}

PyObject *core_define(PyObject *Py_UNUSED(module), PyObject *arguments) {
  const char *text, *name;
  if (!PyArg_ParseTuple(arguments, "sz", &text, &name)) return NULL;
  otc_model *model = NULL;
  otc_status status;
  WITHOUT_GIL(status = otc_model_define(text, name, &model));
  return wrap(status, model, NULL);
}

PyObject *core_quantise(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *capsule;
  const char *weights;
  otc_model *original, *model = NULL;
  if (!PyArg_ParseTuple(arguments, "Os", &capsule, &weights) || !to_model(capsule, &original)) return NULL;
  otc_status status;
  WITHOUT_GIL(status = otc_model_quantise(original, weights, &model));
  size_t matrices = model ? otc_model_quantisation(model)->matrices : 0;
  return Py_BuildValue("Nn", wrap(status, model, PyCapsule_GetContext(capsule)), (Py_ssize_t)matrices);
}

static PyObject *declared_shape(const otc_port *port) {
  if (port->rank < 0) return Py_NewRef(Py_None);
  PyObject *shape = PyList_New(port->rank);
  bool ok = shape;
  for (int axis = 0; ok && axis < port->rank; axis++)
    ok = set_item(shape, axis,
                  port->shape[axis] < 0 ? text_of(port->dim_names[axis])
                                        : PyLong_FromLongLong(port->shape[axis]));
  return kept_if(ok, shape);
}

static PyObject *list_ports(const otc_model *model, const otc_port *(*port_at)(const otc_model *, size_t)) {
  PyObject *ports = PyList_New(0);
  bool ok = ports;
  const otc_port *port;
  for (size_t i = 0; ok && (port = port_at(model, i)); i++)
    ok = append_item(ports, Py_BuildValue("NzNN", text_of(port->name), otc_type_name(port->type),
                                          declared_shape(port), PyBool_FromLong(port->has_default)));
  return kept_if(ok, ports);
}

PyObject *core_ports(PyObject *Py_UNUSED(module), PyObject *arguments) {
  otc_model *model;
  if (!PyArg_ParseTuple(arguments, "O&", to_model, &model)) return NULL;
  return Py_BuildValue("NN", list_ports(model, otc_model_input), list_ports(model, otc_model_output));
}

PyObject *core_metadata(PyObject *Py_UNUSED(module), PyObject *arguments) {
  otc_model *model;
  if (!PyArg_ParseTuple(arguments, "O&", to_model, &model)) return NULL;
  const otc_metadata *m = otc_model_metadata(model);
  PyObject *pairs = PyList_New(0);
  bool ok = pairs;
  for (size_t i = 0; ok && i < m->count; i++)
    ok = append_item(pairs, Py_BuildValue("NN", text_of(m->keys[i]), text_of(m->values[i])));
  return Py_BuildValue("(NNNNNL)N", text_of(m->producer_name), text_of(m->domain), text_of(m->description),
                       text_of(m->graph_name), text_of(m->graph_description), (long long)m->version,
                       kept_if(ok, pairs));
}

PyObject *core_is_bundle(PyObject *Py_UNUSED(module), PyObject *arguments) {
  otc_model *model;
  if (!PyArg_ParseTuple(arguments, "O&", to_model, &model)) return NULL;
  return PyBool_FromLong(otc_model_exported(model, 0) != NULL);
}

PyObject *core_pasts(PyObject *Py_UNUSED(module), PyObject *arguments) {
  otc_model *model;
  if (!PyArg_ParseTuple(arguments, "O&", to_model, &model)) return NULL;
  PyObject *names = PyList_New(0);
  bool ok = names;
  for (size_t i = 0; ok && otc_model_output(model, i); i++) {
    const otc_port *past = otc_model_past_of(model, i);
    ok = append_item(names, text_of(past ? past->name : NULL));
  }
  return kept_if(ok, names);
}
