/* Tensors come in as DLPack capsules, and go out as NumPy arrays. */
#include "core.h"

enum { ALIGNMENT = 64 }; /* at which the library computes an output in place */

/* The library reads a byte for each element. */
static DLTensor *unless_packed(DLTensor *tensor, uint64_t flags) {
  if (tensor->dtype.bits >= 8 || flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) return tensor;
  PyErr_SetString(error_type, "a tensor of under 8 bits must have a byte for each element, not be packed");
  return NULL;
}

/* The capsule is not marked as used, so its own destructor releases the tensor. */
DLTensor *tensor_in(PyObject *capsule, bool for_writing) {
  if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
    return managed ? unless_packed(&managed->dl_tensor, 0) : NULL;
  }
  DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (managed->version.major != DLPACK_MAJOR_VERSION)
    PyErr_Format(error_type, "the tensor is of DLPack %u, not %d", managed->version.major,
                 DLPACK_MAJOR_VERSION);
  else if (for_writing && managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED))
    PyErr_SetString(error_type, "a tensor in `out` is read-only");
  else
    return unless_packed(&managed->dl_tensor, managed->flags);
  return NULL;
}

bool is_on_gpu(const DLTensor *tensor) {
  return tensor->device.device_type == kDLCUDA || tensor->device.device_type == kDLCUDAManaged;
}

PyObject *core_retype(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *capsule;
  unsigned char code, bits;
  DLManagedTensorVersioned *managed = PyArg_ParseTuple(arguments, "Obb", &capsule, &code, &bits)
                                          ? PyCapsule_GetPointer(capsule, "dltensor_versioned")
                                          : NULL;
  if (!managed) return NULL;
  managed->dl_tensor.dtype = (DLDataType){code, bits, 1};
  if (bits < 8) managed->flags |= DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
  return Py_NewRef(capsule);
}

static PyObject *shape_of(const DLTensor *tensor) {
  PyObject *shape = PyTuple_New(tensor->ndim);
  bool ok = shape;
  for (int axis = 0; ok && axis < tensor->ndim; axis++) {
    PyObject *size = PyLong_FromLongLong(tensor->shape[axis]);
    ok = size && PyTuple_SetItem(shape, axis, size) == 0;
  }
  return kept_if(ok, shape);
}

PyObject *describe_tensor(const DLTensor *tensor) {
  return Py_BuildValue("sN", otc_type_name(tensor->dtype), shape_of(tensor));
}

PyObject *core_mark_on_gpu(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *capsule;
  int ordinal;
  DLTensor *tensor = PyArg_ParseTuple(arguments, "Oi", &capsule, &ordinal) ? tensor_in(capsule, false) : NULL;
  if (!tensor) return NULL;
  tensor->device = (DLDevice){kDLCUDA, ordinal};
  return Py_NewRef(capsule);
}

static bool is_dense(const DLTensor *tensor) {
  int64_t stride = 1;
  bool matches = true;
  for (int axis = tensor->ndim - 1; tensor->strides && axis >= 0; stride *= tensor->shape[axis--])
    matches &= tensor->shape[axis] == 1 || tensor->strides[axis] == stride;
  return matches || !stride;
}

PyObject *core_locate(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *capsule;
  const DLTensor *tensor = PyArg_ParseTuple(arguments, "O", &capsule) ? tensor_in(capsule, false) : NULL;
  if (!tensor) return NULL;
  if (!is_dense(tensor) || !otc_type_name(tensor->dtype) ||
      !(is_on_gpu(tensor) || tensor->device.device_type == kDLCPU))
    return PyErr_Format(error_type,
                        "the tensor must be contiguous, of a supported type, and on the CPU or a CUDA GPU");
  return Py_BuildValue("NKN", describe_tensor(tensor),
                       (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
                       is_on_gpu(tensor) ? PyLong_FromLong(tensor->device.device_id) : Py_NewRef(Py_None));
}

size_t bytes_of(const DLTensor *tensor) {
  size_t bytes = (tensor->dtype.bits + 7) / 8;
  for (int axis = 0; axis < tensor->ndim; axis++) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

static void free_memory(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, NULL)); }

/* Python 3.10's stable ABI has no buffers that own memory, so NumPy's own protocol does it. */
PyObject *array_owning(const DLTensor *tensor, void *memory) {
  PyObject *owner = PyCapsule_New(memory, NULL, free_memory);
  if (!owner) free(memory);
  PyObject *module = owner ? PyImport_ImportModule("onnx_tc._tensors") : NULL;
  PyObject *bytes =
      module ? PyObject_CallMethod(module, "owned_bytes", "OKn", owner, (unsigned long long)(uintptr_t)memory,
                                   (Py_ssize_t)bytes_of(tensor))
             : NULL;
  Py_XDECREF(module);
  Py_XDECREF(owner);
  return bytes ? PyObject_CallFunction(ndarray_type, "NsN", shape_of(tensor), otc_type_name(tensor->dtype),
                                       bytes)
               : NULL;
}

/* NumPy's own memory is aligned only to 16 bytes. */
PyObject *new_array(DLTensor *tensor) {
  PyObject *memory = PyByteArray_FromStringAndSize(NULL, 0);
  if (!memory || PyByteArray_Resize(memory, (Py_ssize_t)bytes_of(tensor) + ALIGNMENT))
    return kept_if(false, memory);
  char *start = PyByteArray_AsString(memory);
  int offset = (int)(-(uintptr_t)start % ALIGNMENT);
  *tensor = (DLTensor){start + offset, {kDLCPU}, tensor->ndim, tensor->dtype, tensor->shape};
  return PyObject_CallFunction(ndarray_type, "NsNi", shape_of(tensor), otc_type_name(tensor->dtype), memory,
                               offset);
}
