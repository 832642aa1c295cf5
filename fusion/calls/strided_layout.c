/* Follows views as runs of (size, stride), which a reshape leaves unchanged.
 *
 * A dense [2, 3, 4] is the one run (24, 1). Swapping its first two axes gives (3, 4), (2, 12), (4, 1),
 * outermost first. Reshaped to [3, 2, 2, 2], the last run divides between two axes, and a library can read
 * the view with the strides 4, 12, 2, 1. Reshaped to [6, 4], the first axis spans two runs and has no one
 * stride, so the caller is told to split it into 3 by 2. */
#include "fusion/calls/strided_layout.h"

#include <string.h>

static bool append(otc_strided_layout *layout, otc_size size, otc_size stride) {
  int last = layout->count - 1;
  if (size == 1) return true;
  if (last >= 0 && stride == otc_size_mul(layout->strides[last], layout->sizes[last])) {
    layout->sizes[last] = otc_size_mul(layout->sizes[last], size);
    return true;
  }
  if (layout->count == OTC_COUNT(layout->sizes)) return false;
  layout->sizes[layout->count] = size;
  layout->strides[layout->count++] = stride;
  return true;
}

otc_strided_layout otc_layout_of(const otc_shape *shape, const otc_size *strides) {
  otc_strided_layout layout = {0};
  for (int axis = shape->rank - 1; axis >= 0; axis--) append(&layout, shape->dims[axis], strides[axis]);
  return layout;
}

/* Hands the runs out to the axes. */
static bool distribute(otc_strided_layout layout, const otc_shape *shape, otc_strided_layout *axes) {
  int next = 0;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    memset(&axes[axis], 0, sizeof *axes);
    for (otc_size left = shape->dims[axis]; left > 1;) {
      if (next == layout.count) return false;
      otc_size *run = &layout.sizes[next], taken = otc_size_divides(*run, left, NULL) ? *run : left;
      if (!otc_size_divides(taken, *run, run)) return false;
      append(&axes[axis], taken, layout.strides[next]);
      left = otc_size_div(left, taken);
      layout.strides[next] = otc_size_mul(layout.strides[next], taken);
      next += layout.sizes[next] == 1;
    }
  }
  return true;
}

/* An axis of several runs can only be taken whole. */
static bool apply_view(otc_expr view, otc_strided_layout *layout) {
  const otc_shape *from = &view->operands[0]->shape;
  const otc_view_map *map = view->view;
  otc_strided_layout axes[OTC_MAX_RANK] = {0};
  if (!distribute(*layout, from, axes)) return false;
  layout->count = 0;
  for (int axis = 0; axis < from->rank; axis++) {
    if (map->start[axis] && axes[axis].count > 1) return false;
    layout->offset = otc_size_add_product(layout->offset, map->start[axis], axes[axis].strides[0]);
  }
  for (int k = view->shape.rank - 1; k >= 0; k--) {
    const otc_strided_layout *along = &axes[map->axis[k]];
    bool several = map->step[k] && along->count > 1;
    if (several ? view->shape.dims[k] != from->dims[map->axis[k]]
                : !append(layout, view->shape.dims[k], otc_size_mul(map->step[k], along->strides[0])))
      return false;
    for (int i = 0; several && i < along->count; i++)
      if (!append(layout, along->sizes[i], along->strides[i])) return false;
  }
  return true;
}

bool otc_follow_views(otc_expr value, otc_expr base, otc_strided_layout *layout) {
  if (value == base) return true;
  return otc_follow_views(value->operands[0], base, layout) &&
         (value->kind == OTC_RESHAPE || apply_view(value, layout));
}

bool otc_layout_as_operand(otc_strided_layout layout, const otc_shape *shape, otc_operand *out,
                           otc_axis_split *split) {
  otc_strided_layout axes[OTC_MAX_RANK];
  *out = (otc_operand){true, *shape, .offset = layout.offset};
  *split = (otc_axis_split){0};
  if (!distribute(layout, shape, axes)) return false;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    if (axes[axis].count > 1) {
      *split = (otc_axis_split){axis, axes[axis].sizes[0], axes[axis].strides[0]};
      return false;
    }
    out->strides[axis] = axes[axis].strides[0];
  }
  return true;
}
