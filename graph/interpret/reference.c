#include "graph/interpret/reference.h"

#include "base/apply.h"
#include "graph/interpret/line_reference.h"
#include "graph/interpret/packed_reference.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void map_run(void *context, const otc_run *run) {
  otc_expr value = context;
  otc_scalar columns[3][OTC_CHUNK], results[OTC_CHUNK], operands[3] = {0};
  int arity = value->operand_count;
  for (int i = 0; i < arity; i++)
    otc_load_scalars(value->operands[i]->dtype, run->at[i + 1], run->step[i + 1], run->count, columns[i]);
  for (int64_t k = 0; k < run->count; k++) {
    for (int i = 0; i < arity; i++) operands[i] = columns[i][k];
    results[k] = otc_fn_apply(value->fn, value->operands[arity - 1]->dtype, operands);
  }
  otc_store_scalars(value->dtype, run->at[0], run->step[0], run->count, results);
}

/* Packed weights are taken apart and put together with these, and a model may have billions. */
static void byte_run(void *context, const otc_run *run) {
  uint8_t *to = (uint8_t *)run->at[0];
  const uint8_t *x = (uint8_t *)run->at[1], *y = (uint8_t *)run->at[2];
  const int64_t count = run->count, to_step = run->step[0], x_step = run->step[1], y_step = run->step[2];
#define EACH(fn, result)                                                                                     \
  case fn:                                                                                                   \
    for (int64_t k = 0; k < count; k++, to += to_step, x += x_step, y += y_step) *to = (uint8_t)(result);    \
    break;
  switch (((otc_expr)context)->fn) {
    EACH(OTC_ADD, *x + *y)
    EACH(OTC_SUB, *x - *y)
    EACH(OTC_BIT_AND, *x & *y)
    EACH(OTC_BIT_OR, *x | *y)
    EACH(OTC_BIT_XOR, *x ^ *y)
    EACH(OTC_SHL, *y < 8 ? *x << *y : 0)
    EACH(OTC_SHR, *y < 8 ? *x >> *y : 0)
  default: map_run(context, run);
  }
}

typedef struct {
  otc_expr value;
  const otc_tensor *data;
  otc_status status;
} gathering;

static void gather_run(void *context, const otc_run *run) {
  gathering *g = context;
  int64_t offsets[OTC_CHUNK] = {0}, size = otc_dtypes[g->data->dtype].size;
  otc_scalar indices[OTC_CHUNK];
  for (int axis = 0; axis < g->data->shape.rank; axis++) {
    otc_dtype type = g->value->operands[axis + 1]->dtype;
    int64_t extent = g->data->shape.dims[axis], least = otc_is_unsigned(type) ? 0 : -extent;
    otc_load_scalars(type, run->at[axis + 1], run->step[axis + 1], run->count, indices);
    for (int64_t k = 0; k < run->count && !g->status; k++) {
      int64_t index = indices[k].i;
      if (index < least || index >= extent)
        g->status = otc_fail("index %" PRId64 " is out of range for an axis of size %" PRId64, index, extent);
      else
        offsets[k] += (index < 0 ? index + extent : index) * g->data->strides[axis];
    }
  }
  for (int64_t k = 0; k < run->count; k++)
    memcpy(run->at[0] + k * run->step[0], (char *)g->data->data + offsets[k] * size, (size_t)size);
}

static otc_status gather(otc_expr value, const otc_tensor *operands, const otc_tensor *out) {
  otc_tensor tensors[OTC_MAX_OPERANDS] = {*out};
  for (int i = 1; i < value->operand_count; i++) tensors[i] = operands[i];
  gathering g = {value, operands};
  otc_apply(value->operand_count, tensors, gather_run, &g);
  return g.status;
}

/* Copies `part` to the place in `out` that starts at `corner`. */
static void paste(const otc_tensor *out, const int64_t *corner, const otc_tensor *part) {
  otc_tensor window = *out;
  window.shape = part->shape;
  for (int axis = 0; axis < out->shape.rank; axis++)
    window.data = (char *)window.data + corner[axis] * out->strides[axis] * otc_dtypes[out->dtype].size;
  otc_tensor_copy(&window, part);
}

static void reduce_run(void *context, const otc_run *run) {
  otc_expr value = context;
  otc_scalar elements[OTC_CHUNK];
  otc_load_scalars(value->dtype, run->at[1], run->step[1], run->count, elements);
  for (int64_t k = 0; k < run->count; k++) {
    otc_scalar *total = (otc_scalar *)(run->at[0] + k * run->step[0]);
    *total = otc_fn_apply(value->fn, value->dtype, (otc_scalar[]){*total, elements[k]});
  }
}

static void reduce(otc_expr value, const otc_tensor *x, const otc_tensor *totals) {
  otc_scalar identity = otc_fn_identity(value->fn, value->dtype);
  for (int64_t k = otc_count(value) - 1; k >= 0; k--) ((otc_scalar *)totals->data)[k] = identity;
  otc_tensor pair[] = {*totals, *x};
  pair[0].shape = x->shape;
  for (int axis = 0; axis < x->shape.rank; axis++)
    if (value->axes >> axis & 1) pair[0].strides[axis] = 0;
  otc_apply(2, pair, reduce_run, (void *)value);
}

static void add_scaled(otc_dtype type, otc_scalar *totals, otc_scalar factor, const otc_scalar *row,
                       int64_t count) {
  if (type == OTC_F64)
    for (int64_t k = 0; k < count; k++) totals[k].f += factor.f * row[k].f;
  else
    for (int64_t k = 0; k < count; k++)
      totals[k].i = (int64_t)((uint64_t)totals[k].i + (uint64_t)factor.i * (uint64_t)row[k].i);
}

/* The start of matrix number `batch` of the result, in an operand that may broadcast. */
static const otc_scalar *matrix_at(const otc_tensor *operand, const otc_shape *result, int64_t batch) {
  const otc_scalar *at = operand->data;
  for (int axis = result->rank - 3; axis >= 0; batch /= result->dims[axis--])
    at += batch % result->dims[axis] % operand->shape.dims[axis] * operand->strides[axis];
  return at;
}

static void matmul(const otc_tensor *wide, const otc_tensor *y, otc_cancellation *cancellation) {
  int rank = y->shape.rank;
  int64_t rows = y->shape.dims[rank - 2], columns = y->shape.dims[rank - 1],
          depth = wide->shape.dims[rank - 1];
  for (int64_t row = 0; row < otc_shape_count(&y->shape) / columns && !otc_is_cancelled(cancellation);
       row++) {
    const otc_scalar *x = matrix_at(&wide[0], &y->shape, row / rows) + row % rows * depth;
    const otc_scalar *w = matrix_at(&wide[1], &y->shape, row / rows);
    for (int64_t k = 0; k < depth; k++)
      add_scaled(y->dtype, (otc_scalar *)y->data + row * columns, x[k], w + k * columns, columns);
  }
}

/* The offset within a channel that an output position reads at one tap, or -1 in the padding. */
static int64_t tap_offset(otc_expr conv, const otc_tensor *x, int64_t position, int64_t tap) {
  int64_t offset = 0;
  for (int axis = conv->shape.rank - 1; axis >= 2; axis--) {
    int64_t size = conv->shape.dims[axis], taps = conv->operands[1]->shape.dims[axis];
    int64_t at = position % size * conv->conv->strides[axis - 2] +
                 tap % taps * conv->conv->dilations[axis - 2] - conv->conv->pad_before[axis - 2];
    if (at < 0 || at >= x->shape.dims[axis]) return -1;
    offset += at * x->strides[axis];
    position /= size;
    tap /= taps;
  }
  return offset;
}

/* `y` has axis 1 innermost, and the weights have axis 0 innermost. */
static void convolve_position(otc_expr conv, const otc_tensor *wide, int64_t image, int64_t position,
                              otc_scalar *y) {
  const otc_tensor *x = &wide[0], *w = &wide[1];
  int64_t filters = w->shape.dims[0], inputs = w->shape.dims[1], outputs = filters / conv->conv->groups;
  int64_t taps = otc_shape_count(&w->shape) / filters / inputs;
  if (conv->operand_count == 3) memcpy(y, wide[2].data, (size_t)filters * sizeof *y);
  for (int64_t tap = 0; tap < taps; tap++) {
    int64_t offset = tap_offset(conv, x, position, tap);
    for (int64_t channel = 0; offset >= 0 && channel < x->shape.dims[1]; channel++) {
      int64_t first = channel / inputs * outputs;
      otc_scalar element = ((otc_scalar *)x->data)[image * x->strides[0] + channel * x->strides[1] + offset];
      const otc_scalar *row = (otc_scalar *)w->data + (channel % inputs * taps + tap) * filters + first;
      add_scaled(OTC_F64, y + first, element, row, outputs);
    }
  }
}

static void convolve(otc_expr conv, const otc_tensor *wide, const otc_tensor *y,
                     otc_cancellation *cancellation) {
  int64_t filters = y->shape.dims[1], positions = y->strides[0] / filters;
  for (int64_t at = 0; at < y->shape.dims[0] * positions && !otc_is_cancelled(cancellation); at++)
    convolve_position(conv, wide, at / positions, at % positions, (otc_scalar *)y->data + at * filters);
}

static void make_innermost(otc_tensor *tensor, int axis) {
  for (int k = axis + 1; k < tensor->shape.rank; k++) tensor->strides[k] *= tensor->shape.dims[axis];
  tensor->strides[axis] = 1;
}

/* `wide` receives the operands, and last the result, as 64-bit numbers. The caller frees them. */
static otc_status contract_wide(otc_expr value, const otc_tensor *operands, otc_tensor wide[4],
                                otc_cancellation *cancellation) {
  otc_dtype type = otc_is_float(value->dtype) ? OTC_F64 : OTC_I64;
  OTC_TRY(otc_tensor_alloc(type, &value->shape, &wide[3]));
  memset(wide[3].data, 0, otc_tensor_bytes(&wide[3]));
  if (value->kind == OTC_REDUCE) {
    reduce(value, operands, &wide[3]);
    return OTC_OK;
  }
  for (int i = 0; i < value->operand_count; i++) {
    OTC_TRY(otc_tensor_alloc(type, &operands[i].shape, &wide[i]));
    if (value->kind == OTC_CONV && i == 1) make_innermost(&wide[i], 0);
    otc_tensor_copy(&wide[i], &operands[i]);
  }
  if (value->kind == OTC_CONV) make_innermost(&wide[3], 1);
  if (value->kind == OTC_CONV) convolve(value, wide, &wide[3], cancellation);
  if (value->kind == OTC_MATMUL) matmul(wide, &wide[3], cancellation);
  return otc_check_cancellation(cancellation);
}

static otc_status contract(otc_expr value, const otc_tensor *operands, const otc_tensor *out,
                           otc_cancellation *cancellation) {
  otc_tensor wide[4] = {0};
  otc_status status = contract_wide(value, operands, wide, cancellation);
  if (!status) otc_tensor_copy(out, &wide[3]);
  for (size_t i = 0; i < OTC_COUNT(wide); i++) free(wide[i].data);
  return status;
}

otc_status otc_reference(otc_expr value, const otc_tensor *operands, const otc_tensor *out,
                         otc_cancellation *cancellation) {
  otc_tensor tensors[4] = {*out};
  int64_t corner[OTC_MAX_RANK] = {0};
  switch (value->kind) {
  case OTC_IOTA:
    for (int64_t k = 0; k < value->shape.dims[0]; k++) ((int64_t *)out->data)[k] = k;
    return OTC_OK;
  case OTC_MAP:
    if (otc_fn_keeps_bits(value->fn) && !otc_is_half(operands->dtype)) {
      tensors[0].dtype = operands->dtype; /* by way of a double, a signalling NaN would change */
      otc_tensor_copy(tensors, operands);
      return OTC_OK;
    }
    memcpy(tensors + 1, operands, (size_t)value->operand_count * sizeof *operands);
    otc_apply(value->operand_count + 1, tensors,
              value->dtype == OTC_U8 && value->operand_count == 2 ? byte_run : map_run, (void *)value);
    return OTC_OK;
  case OTC_CAST:
  case OTC_RESHAPE:
    tensors[0] = otc_tensor_dense(out->dtype, &operands->shape, out->data);
    otc_tensor_copy(tensors, operands);
    return OTC_OK;
  case OTC_PAD:
    otc_tensor_copy(out, &(otc_tensor){.dtype = out->dtype, .shape = out->shape, .data = operands[1].data});
    paste(out, value->before, operands);
    return OTC_OK;
  case OTC_CONCAT:
    for (int i = 0; i < value->operand_count; corner[value->axis] += operands[i++].shape.dims[value->axis])
      paste(out, corner, &operands[i]);
    return OTC_OK;
  case OTC_GATHER: return gather(value, operands, out);
  case OTC_PACKED_MATMUL: return otc_packed_reference(value, operands, out, cancellation);
  default:
    return otc_is_line_primitive(value) ? otc_line_reference(value, operands, out)
                                        : contract(value, operands, out, cancellation);
  }
}
