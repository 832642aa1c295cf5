/* Dense tensors from SparseTensorProto. */
#include "graph/onnx/tensor_proto.h"

#include <inttypes.h>
#include <string.h>

/* For all of a model's together. A few bytes of the file can ask for any amount. */
#define MAX_DENSE_BYTES (UINT64_C(1) << 31)

/* An index is a row-major position, or a coordinate per axis. */
static otc_status position_of(const otc_tensor *indices, int64_t entry, const otc_shape *shape,
                              int64_t *out) {
  otc_shape limits = indices->shape.rank == 1 ? (otc_shape){1, {otc_shape_count(shape)}} : *shape;
  *out = 0;
  for (int axis = 0; axis < limits.rank; axis++) {
    int64_t index = otc_tensor_get(indices, entry * limits.rank + axis).i;
    if (index < 0 || index >= limits.dims[axis])
      return otc_fail("index %" PRId64 " is outside shape %s", index, otc_shape_text(shape).text);
    *out = *out * limits.dims[axis] + index;
  }
  return OTC_OK;
}

otc_status otc_proto_read_sparse(otc_storage *storage, const Onnx__SparseTensorProto *proto,
                                 otc_tensor *out) {
  otc_shape shape = {(int)proto->n_dims};
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = proto->dims[axis];
  OTC_TRY(otc_shape_check(&shape));
  otc_tensor values, indices = {OTC_I64, {1}};
  OTC_TRY(otc_proto_read_tensor(storage, proto->values, &values));
  if (otc_is_small(values.dtype))
    return otc_fail("a sparse tensor of type %s is not supported", otc_dtypes[values.dtype].name);
  if (proto->indices) OTC_TRY(otc_proto_read_tensor(storage, proto->indices, &indices), "indices");
  int64_t count = otc_shape_count(&values.shape), size = otc_dtypes[values.dtype].size;
  if (otc_dtypes[indices.dtype].kind != 'i' || otc_is_small(indices.dtype) ||
      (!otc_shape_equal(&indices.shape, &(otc_shape){1, {count}}) &&
       !otc_shape_equal(&indices.shape, &(otc_shape){2, {count, shape.rank}})))
    return otc_fail("expected signed integer indices for %" PRId64 " values, got %s%s", count,
                    otc_dtypes[indices.dtype].name, otc_shape_text(&indices.shape).text);
  *out = otc_tensor_dense(values.dtype, &shape, NULL);
  if (otc_storage_defers(storage, values.data)) return otc_fail("the bundle is damaged: it lacks the values");
  storage->sparse_bytes += otc_tensor_bytes(out);
  if (storage->sparse_bytes > MAX_DENSE_BYTES)
    return otc_fail("the model's sparse tensors would take more than 2 GiB as dense ones");
  OTC_TRY(otc_storage_alloc(storage, otc_tensor_bytes(out), &out->data));
  memset(out->data, 0, otc_tensor_bytes(out));
  for (int64_t i = 0, position; i < count; i++) {
    OTC_TRY(position_of(&indices, i, &shape, &position));
    memcpy((char *)out->data + position * size, (char *)values.data + i * size, (size_t)size);
  }
  return OTC_OK;
}
