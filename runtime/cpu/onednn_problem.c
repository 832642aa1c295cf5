/* Restates a call in the shapes that oneDNN takes. */
#include "runtime/cpu/onednn.h"

#include <math.h>
#include <string.h>

static void remove_axis(otc_operand *operand, int axis) {
  size_t bytes = (size_t)(--operand->shape.rank - axis) * sizeof(int64_t);
  memmove(operand->shape.dims + axis, operand->shape.dims + axis + 1, bytes);
  memmove(operand->strides + axis, operand->strides + axis + 1, bytes);
}

/* An axis of size 1 may have come with any stride, and oneDNN recognises layouts by their strides. */
void otc_onednn_make_channels_last(otc_operand *operand) {
  int64_t stride = operand->shape.dims[1];
  operand->strides[1] = 1;
  for (int axis = operand->shape.rank - 1; axis > 1; axis--) {
    operand->strides[axis] = stride;
    stride *= operand->shape.dims[axis];
  }
  operand->strides[0] = stride;
}

/* oneDNN's kernels unroll along the last axis, so they are slow if that has one element. Filters of one
 * tap are not, and keep the packing that serves every size. */
static void drop_unit_width(otc_call *call) {
  otc_shape *x = &call->operands[OTC_CALL_X].shape, *w = &call->operands[OTC_CALL_W].shape,
            *y = &call->operands[OTC_CALL_Y].shape;
  for (int last = x->rank - 1; last > 2 && w->dims[2] > 1; last--) {
    if (x->dims[last] != 1 || call->conv.pad_before[last - 2] || call->conv.pad_after[last - 2]) return;
    x->rank = w->rank = y->rank = last;
  }
}

static void restate_conv(otc_onednn_problem *problem) {
  otc_operand *operands = problem->call.operands;
  drop_unit_width(&problem->call);
  otc_onednn_make_channels_last(&operands[OTC_CALL_X]);
  otc_onednn_make_channels_last(&operands[OTC_CALL_Y]);
  operands[OTC_CALL_BIAS].shape = (otc_shape){1, {operands[OTC_CALL_Y].shape.dims[1]}};
  operands[OTC_CALL_BIAS].strides[0] = 1;
  problem->packs = true; /* only the reference implementation takes weights as they come */
  int64_t groups = problem->call.conv.groups;
  if (groups == 1) return;
  otc_shape *w = &operands[OTC_CALL_W].shape;
  for (int axis = w->rank++; axis > 0; axis--) {
    w->dims[axis] = w->dims[axis - 1];
    problem->weight_origin[axis] = problem->weight_origin[axis - 1];
  }
  w->dims[0] = groups;
  w->dims[1] /= groups;
  problem->weight_origin[0].step = w->dims[1];
}

static bool has_window_of_padding(const otc_call *call) {
  const otc_conv_geometry *conv = &call->conv;
  const otc_shape *x = &call->operands[OTC_CALL_X].shape;
  for (int axis = 2; axis < x->rank; axis++) {
    int64_t dilation = conv->dilations[axis - 2], taps = call->operands[OTC_CALL_W].shape.dims[axis];
    for (int64_t i = 0; i < call->operands[OTC_CALL_Y].shape.dims[axis]; i++) {
      int64_t start = i * conv->strides[axis - 2] - conv->pad_before[axis - 2];
      int64_t first_tap = start < 0 ? otc_ceil_div(-start, dilation) : 0;
      if (first_tap >= taps || start + first_tap * dilation >= x->dims[axis]) return true;
    }
  }
  return false;
}

/* Whether the rows of each matrix carry on from those of the one before it on the last batch axis. */
static bool rows_continue(const otc_operand *operand) {
  int row = operand->shape.rank - 2;
  int64_t rows = operand->shape.dims[row], batch_stride = operand->strides[row - 1];
  int64_t row_stride = rows == 1 ? batch_stride : operand->strides[row];
  return operand->strides[row + 1] == 1 && batch_stride == rows * row_stride &&
         row_stride >= operand->shape.dims[row + 1];
}

static void join_rows(otc_operand *operand) {
  int row = operand->shape.rank - 2;
  operand->strides[row] = operand->strides[row - 1] / operand->shape.dims[row];
  operand->shape.dims[row] *= operand->shape.dims[row - 1];
  remove_axis(operand, row - 1);
}

/* Batches that share their weights and follow each other in x and y are more rows of one product. */
static bool fold_batch_into_rows(otc_onednn_problem *problem) {
  otc_operand *operands = problem->call.operands, *x = &operands[OTC_CALL_X], *y = &operands[OTC_CALL_Y];
  int batch = x->shape.rank - 3, row = batch + 1;
  if (batch < 0 || operands[OTC_CALL_W].strides[batch] || !rows_continue(x) || !rows_continue(y))
    return false;
  join_rows(x);
  join_rows(y);
  remove_axis(&operands[OTC_CALL_W], batch);
  memmove(problem->weight_origin + batch, problem->weight_origin + row, 2 * sizeof *problem->weight_origin);
  return true;
}

/* A broadcast axis gets size 1, and the stride that it would have outside all later axes. */
static bool restate_batches(otc_operand *operand) {
  int64_t span = 1;
  for (int axis = operand->shape.rank - 1; axis >= 0; axis--) {
    if (operand->strides[axis] < 0) return false;
    if (axis < operand->shape.rank - 2 && !operand->strides[axis]) {
      operand->shape.dims[axis] = 1;
      operand->strides[axis] = span;
    }
    span = otc_max_i64(span, operand->shape.dims[axis] * operand->strides[axis]);
  }
  return true;
}

static bool restate_matmul(otc_onednn_problem *problem) {
  otc_operand *operands = problem->call.operands, *y = &operands[OTC_CALL_Y],
              *bias = &operands[OTC_CALL_BIAS];
  /* An axis of size 1 may have come with any stride. */
  int column = y->shape.rank - 1;
  if (y->shape.dims[column] == 1) y->strides[column] = 1;
  if (y->shape.dims[column - 1] == 1) y->strides[column - 1] = y->shape.dims[column];
  while (fold_batch_into_rows(problem)) continue;
  bias->shape = y->shape;
  for (int axis = 0; axis < y->shape.rank - 1; axis++) bias->shape.dims[axis] = 1;
  otc_row_major_strides(&bias->shape, bias->strides);
  otc_operand *w = &operands[OTC_CALL_W];
  if (!restate_batches(&operands[OTC_CALL_X]) || !restate_batches(w)) return false;
  /* Only a lone matrix has one packed layout for every batch. If the batch did not become rows, it will in a
   * dense copy of x, which costs less than a second copy of the weights. */
  const int64_t *matrix = &w->shape.dims[w->shape.rank - 2];
  problem->packs = problem->call.constant_weights && otc_shape_count(&w->shape) == matrix[0] * matrix[1];
  return !problem->packs || w->shape.rank == 2;
}

/* Generated code reaches the rows of a tile, and the taps of a window, by 32-bit counts of bytes. Beyond that
 * oneDNN still takes a call, and answers wrongly. */
static const double reach = (double)INT32_MAX / sizeof(float);

static bool image_is_in_reach(const otc_shape *image, const otc_conv_geometry *conv) {
  double elements = (double)image->dims[1];
  for (int i = 0; i < image->rank - 2; i++) {
    double padded = (double)image->dims[i + 2] + (double)conv->pad_before[i] + (double)conv->pad_after[i];
    elements *= fmax(padded, (double)otc_max_i64(conv->strides[i], conv->dilations[i]));
  }
  return elements <= reach;
}

static bool conv_is_in_reach(const otc_call *call) {
  return image_is_in_reach(&call->operands[OTC_CALL_X].shape, &call->conv) &&
         image_is_in_reach(&call->operands[OTC_CALL_Y].shape, &(otc_conv_geometry){0}) &&
         otc_shape_count(&call->operands[OTC_CALL_W].shape) <= INT32_MAX;
}

static bool matrix_is_in_reach(const otc_operand *operand, bool packed) {
  enum { LARGEST_TILE = 1024 };
  const int64_t *dims = &operand->shape.dims[operand->shape.rank - 2];
  const int64_t *strides = &operand->strides[operand->shape.rank - 2];
  for (int i = 0; i < 2 && !packed; i++)
    if (dims[i] > 1 && (double)otc_min_i64(dims[i], LARGEST_TILE) * (double)strides[i] > reach) return false;
  return dims[0] * dims[1] <= INT32_MAX;
}

static bool matmul_is_in_reach(const otc_onednn_problem *problem) {
  const otc_operand *operands = problem->call.operands;
  return matrix_is_in_reach(&operands[OTC_CALL_X], false) &&
         matrix_is_in_reach(&operands[OTC_CALL_W], problem->packs) &&
         matrix_is_in_reach(&operands[OTC_CALL_Y], false);
}

bool otc_onednn_restate(const otc_call *call, otc_onednn_problem *out) {
  const otc_shape *x = &call->operands[OTC_CALL_X].shape, *y = &call->operands[OTC_CALL_Y].shape;
  if (call->kind == OTC_ATTENTION || call->dtype != OTC_F32 || !otc_shape_count(x) || !otc_shape_count(y))
    return false;
  *out = (otc_onednn_problem){.call = *call};
  for (int axis = 0; axis < OTC_MAX_RANK; axis++) {
    out->weight_origin[axis].axis = axis;
    out->weight_origin[axis].step = 1;
  }
  if (call->kind == OTC_MATMUL) return restate_matmul(out) && matmul_is_in_reach(out);
  if (x->rank < 3 || x->rank > 5 || !conv_is_in_reach(call)) return false;
  /* Version 2.6 with AVX-512 crashes or answers wrongly when it adds a residual to a window of padding alone.
   */
  if (call->operands[OTC_CALL_RESIDUAL].present && has_window_of_padding(call)) return false;
  restate_conv(out);
  return true;
}

bool otc_onednn_accepts(const otc_call *call) {
  otc_onednn_problem problem;
  return otc_onednn_restate(call, &problem);
}

bool otc_onednn_matmul_as_conv(const otc_onednn_problem *matmul, otc_onednn_problem *out) {
  const otc_operand *x = &matmul->call.operands[OTC_CALL_X];
  int64_t rows = x->shape.dims[0], depth = x->shape.dims[1];
  int64_t columns = matmul->call.operands[OTC_CALL_Y].shape.dims[1];
  if (!otc_strides_equal(&x->shape, x->strides, (int64_t[]){depth, 1})) return false;
  *out = *matmul;
  out->call.kind = OTC_CONV;
  out->call.conv = (otc_conv_geometry){.groups = 1, .strides = {1}, .dilations = {1}};
  out->call.operands[OTC_CALL_X].shape = (otc_shape){3, {1, depth, rows}};
  out->call.operands[OTC_CALL_W].shape = (otc_shape){3, {columns, depth, 1}};
  out->call.operands[OTC_CALL_Y].shape = (otc_shape){3, {1, columns, rows}};
  out->weight_origin[0] = matmul->weight_origin[1];
  out->weight_origin[1] = out->weight_origin[2] = matmul->weight_origin[0];
  restate_conv(out);
  return true;
}
