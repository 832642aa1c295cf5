#include "base/apply.h"

#include <string.h>

/* Axes from the innermost outwards, with steps in bytes. */
typedef struct {
  int rank;
  int64_t extent[OTC_MAX_RANK];
  int64_t step[OTC_MAX_RANK][OTC_MAX_OPERANDS];
} loops;

static loops merge_axes(int count, const otc_tensor *tensors) {
  loops l = {.extent = {1}};
  for (int axis = tensors->shape.rank - 1; axis >= 0; axis--) {
    int64_t extent = tensors->shape.dims[axis];
    if (extent == 1) continue;
    bool continues = l.rank > 0;
    for (int t = 0; t < count; t++) {
      l.step[l.rank][t] = tensors[t].strides[axis] * otc_dtypes[tensors[t].dtype].size;
      continues = continues && l.step[l.rank][t] == l.step[l.rank - 1][t] * l.extent[l.rank - 1];
    }
    if (continues)
      l.extent[l.rank - 1] *= extent;
    else
      l.extent[l.rank++] = extent;
  }
  return l;
}

void otc_apply(int count, const otc_tensor *tensors, void (*visit)(void *context, const otc_run *run),
               void *context) {
  if (!otc_shape_count(&tensors->shape)) return;
  loops l = merge_axes(count, tensors);
  int64_t position[OTC_MAX_RANK] = {0}, offset[OTC_MAX_OPERANDS] = {0};
  otc_run run;
  memcpy(run.step, l.step[0], sizeof run.step);
  for (;;) {
    for (int64_t done = 0; done < l.extent[0]; done += OTC_CHUNK) {
      run.count = otc_min_i64(OTC_CHUNK, l.extent[0] - done);
      for (int t = 0; t < count; t++) run.at[t] = (char *)tensors[t].data + offset[t] + done * run.step[t];
      visit(context, &run);
    }
    int axis = 1;
    for (; axis < l.rank && ++position[axis] == l.extent[axis]; axis++) {
      position[axis] = 0;
      for (int t = 0; t < count; t++) offset[t] -= (l.extent[axis] - 1) * l.step[axis][t];
    }
    if (axis >= l.rank) return;
    for (int t = 0; t < count; t++) offset[t] += l.step[axis][t];
  }
}

static inline void copy_elements(const otc_run *run, size_t size) {
  for (int64_t k = 0; k < run->count; k++)
    memcpy(run->at[0] + k * run->step[0], run->at[1] + k * run->step[1], size);
}

static void copy_run(void *context, const otc_run *run) {
  int size = otc_dtypes[((const otc_tensor *)context)->dtype].size;
  if (run->step[0] == size && run->step[1] == size)
    memcpy(run->at[0], run->at[1], (size_t)(run->count * size));
  else if (size == 4) /* a constant size makes the common case plain moves */
    copy_elements(run, 4);
  else if (size == 1)
    copy_elements(run, 1);
  else
    copy_elements(run, (size_t)size);
}

static void cast_run(void *context, const otc_run *run) {
  const otc_tensor *pair = context;
  otc_dtype to = pair[0].dtype, from = pair[1].dtype;
  otc_scalar values[OTC_CHUNK];
  otc_load_scalars(from, run->at[1], run->step[1], run->count, values);
  if (otc_is_float(from) != otc_is_float(to))
    for (int64_t k = 0; k < run->count; k++) values[k] = otc_cast_scalar(values[k], from, to);
  otc_store_scalars(to, run->at[0], run->step[0], run->count, values);
}

void otc_tensor_copy(const otc_tensor *to, const otc_tensor *from) {
  otc_tensor pair[] = {*to, *from};
  bool are_bytes = otc_is_byte(to->dtype) && (otc_is_byte(from->dtype) || from->dtype == OTC_BOOL);
  otc_apply(2, pair, to->dtype == from->dtype || are_bytes ? copy_run : cast_run, pair);
}
