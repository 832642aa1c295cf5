#include "base/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

otc_status otc_shape_check(const otc_shape *shape) {
  int64_t count = 1;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->dims[axis] < 0) return otc_fail("shape %s has a negative size", otc_shape_text(shape).text);
    if (__builtin_mul_overflow(count, otc_max_i64(shape->dims[axis], 1), &count) || count > OTC_MAX_ELEMENTS)
      return otc_fail("shape %s has more than 2^48 elements", otc_shape_text(shape).text);
  }
  return OTC_OK;
}

otc_size otc_shape_count(const otc_shape *shape) {
  otc_size count = 1;
  for (int axis = 0; axis < shape->rank; axis++) count = otc_size_mul(count, shape->dims[axis]);
  return count;
}

bool otc_shape_equal(const otc_shape *a, const otc_shape *b) {
  return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims);
}

void otc_row_major_strides(const otc_shape *shape, otc_size *strides) {
  otc_size stride = 1;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    strides[axis] = stride;
    stride = otc_size_mul(stride, shape->dims[axis]);
  }
}

void otc_growing_strides(const otc_shape *shape, int axis, otc_size *strides) {
  otc_shape slice = *shape;
  slice.dims[axis] = 1;
  otc_row_major_strides(&slice, strides);
  strides[axis] = otc_shape_count(&slice);
}

bool otc_shape_is_symbolic(const otc_shape *shape) {
  for (int axis = 0; axis < shape->rank; axis++)
    if (otc_is_symbolic(shape->dims[axis])) return true;
  return false;
}

otc_shape otc_shape_value(const otc_shape *shape) {
  otc_shape value = *shape;
  for (int axis = 0; axis < shape->rank; axis++) value.dims[axis] = otc_size_value(shape->dims[axis]);
  return value;
}

void otc_shape_print(const otc_shape *shape, otc_text *out) {
  otc_text_printf(out, "[");
  for (int axis = 0; axis < shape->rank; axis++) {
    otc_text_printf(out, "%s", axis ? "," : "");
    otc_size_print(shape->dims[axis], out);
  }
  otc_text_printf(out, "]");
}

bool otc_strides_equal(const otc_shape *shape, const otc_size *a, const otc_size *b) {
  for (int axis = 0; axis < shape->rank; axis++)
    if (shape->dims[axis] > 1 && a[axis] != b[axis]) return false;
  return true;
}

otc_shape_label otc_shape_text(const otc_shape *shape) {
  otc_shape_label label = {"["};
  size_t used = 1;
  for (int axis = 0; axis < shape->rank; axis++)
    used += (size_t)snprintf(label.text + used, sizeof label.text - used, "%s%" PRId64, axis ? "," : "",
                             shape->dims[axis]);
  label.text[used] = ']';
  return label;
}

otc_status otc_host_alloc(size_t bytes, void **out) {
  enum { HUGE_PAGE = 2 << 20 };
  if (posix_memalign(out, bytes >= HUGE_PAGE ? HUGE_PAGE : OTC_HOST_ALIGNMENT, bytes ? bytes : 1))
    return otc_no_memory(bytes);
  /* Huge pages spare the TLB and let prefetchers run on. Only whole ones, so that they cost no memory. */
  if (bytes >= HUGE_PAGE) madvise(*out, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
  return OTC_OK;
}

otc_tensor otc_tensor_dense(otc_dtype dtype, const otc_shape *shape, void *data) {
  otc_tensor tensor = {.dtype = dtype, .shape = *shape, .data = data};
  otc_row_major_strides(shape, tensor.strides);
  return tensor;
}

otc_status otc_tensor_alloc(otc_dtype dtype, const otc_shape *shape, otc_tensor *out) {
  *out = otc_tensor_dense(dtype, shape, NULL);
  return otc_host_alloc(otc_tensor_bytes(out), &out->data);
}

bool otc_tensor_is_dense(const otc_tensor *tensor) {
  int64_t dense[OTC_MAX_RANK];
  otc_row_major_strides(&tensor->shape, dense);
  return !otc_shape_count(&tensor->shape) || otc_strides_equal(&tensor->shape, tensor->strides, dense);
}

size_t otc_tensor_bytes(const otc_tensor *tensor) {
  return (size_t)(otc_shape_count(&tensor->shape) * otc_dtypes[tensor->dtype].size);
}

otc_scalar otc_tensor_get(const otc_tensor *tensor, int64_t position) {
  int64_t offset = 0;
  for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
    offset += position % tensor->shape.dims[axis] * tensor->strides[axis];
    position /= tensor->shape.dims[axis];
  }
  otc_scalar value;
  otc_load_scalars(tensor->dtype, (char *)tensor->data + offset * otc_dtypes[tensor->dtype].size, 0, 1,
                   &value);
  return value;
}

otc_status otc_tensor_from_dlpack(const DLTensor *tensor, otc_tensor *out) {
  if (!tensor) return otc_fail("the tensor is NULL");
  otc_dtype dtype = otc_dtype_from_dlpack(tensor->dtype);
  if (tensor->device.device_type != kDLCPU) return otc_fail("the tensor is not in host memory");
  if (!dtype)
    return otc_fail("DLPack type %d of %d bits is not supported", tensor->dtype.code, tensor->dtype.bits);
  if (tensor->ndim < 0 || tensor->ndim > OTC_MAX_RANK)
    return otc_fail("rank %d is outside 0 to %d", tensor->ndim, OTC_MAX_RANK);
  if (tensor->ndim && !tensor->shape) return otc_fail("the tensor has no shape");
  otc_shape shape = {.rank = tensor->ndim};
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = tensor->shape[axis];
  OTC_TRY(otc_shape_check(&shape));
  if (!tensor->data && otc_shape_count(&shape)) return otc_fail("the tensor has no data");
  *out = otc_tensor_dense(dtype, &shape, tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL);
  for (int axis = 0; tensor->strides && axis < shape.rank; axis++) out->strides[axis] = tensor->strides[axis];
  return OTC_OK;
}

DLTensor otc_tensor_to_dlpack(otc_tensor *tensor) {
  return (DLTensor){.data = tensor->data,
                    .device = {kDLCPU, 0},
                    .ndim = tensor->shape.rank,
                    .dtype = otc_dtype_to_dlpack(tensor->dtype),
                    .shape = tensor->shape.dims,
                    .strides = tensor->strides};
}
