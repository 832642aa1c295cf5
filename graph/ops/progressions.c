/* Finds the structure of constant indices, so that a scatter by them fuses as a pad does. */
#include "graph/ops/placement.h"

enum { MAX_FOLLOWED_VIEWS = 64 };

static otc_axes varying_within(otc_expr x, int depth) {
  if (x->kind == OTC_CAST && depth) return varying_within(x->operands[0], depth - 1);
  otc_expr source = otc_is_view(x) && depth ? x->operands[0] : NULL;
  otc_axes inner = source ? varying_within(source, depth - 1) : 0, axes = 0;
  bool aligned = true; /* so far a reshape has only added and removed axes of size 1 */
  for (int axis = 0, from = 0; axis < x->shape.rank; axis++) {
    if (x->shape.dims[axis] == 1) continue;
    bool varies = true;
    if (source && x->kind == OTC_VIEW) {
      varies = x->view->step[axis] && otc_has_axis(inner, (int)x->view->axis[axis]);
    } else if (source && aligned) {
      while (source->shape.dims[from] == 1) from++;
      aligned = source->shape.dims[from] == x->shape.dims[axis];
      varies = !aligned || otc_has_axis(inner, from++);
    }
    axes |= (otc_axes)varies << axis;
  }
  return axes;
}

/* A file can make a chain of views that is longer than the stack allows. */
otc_axes otc_varying_axes(otc_expr x) { return varying_within(x, MAX_FOLLOWED_VIEWS); }

otc_expr otc_first_along(otc_builder *b, otc_expr x, otc_axes axes) {
  for (int axis = 0; axis < x->shape.rank; axis++)
    if (otc_has_axis(axes, axis)) x = otc_slice(b, x, axis, 0, 1, 1);
  return x;
}

static int64_t index_at(const otc_tensor *indices, int64_t position, int64_t extent) {
  int64_t index = indices->dtype == OTC_I64 ? ((const int64_t *)indices->data)[position]
                                            : otc_tensor_get(indices, position).i;
  return index < -extent || index >= extent ? -1 : index < 0 ? index + extent : index;
}

static bool find_in_elements(otc_tensor known, int64_t extent, otc_progression *p) {
  *p = (otc_progression){-1, index_at(&known, 0, extent)};
  int64_t run = 1, length = 1, count = otc_shape_count(&known.shape);
  for (int axis = 0; axis < known.shape.rank && !p->step; axis++) {
    if (known.shape.dims[axis] == 1) continue;
    run = known.strides[axis];
    length = known.shape.dims[axis];
    p->step = index_at(&known, run, extent) - p->start;
    if (p->step) p->axis = axis;
  }
  for (int64_t position = 0; position < count;)
    for (int64_t k = 0, expected = p->start; k < length; k++, expected += p->step)
      for (int64_t end = position + run; position < end; position++)
        if (expected < 0 || index_at(&known, position, extent) != expected) return false;
  return true;
}

/* ---- Indices that depend on sizes, and so are known by how they are made ---- */

/* Each element is `start` plus its position along each axis times that step. */
typedef struct {
  otc_size start;
  int64_t steps[OTC_MAX_RANK];
} affine;

static bool find_affine(otc_expr x, int depth, affine *out);

static bool find_affine_view(otc_expr x, int depth, affine *out) {
  otc_expr source = x->operands[0];
  affine inner;
  if (!find_affine(source, depth, &inner)) return false;
  out->start = inner.start;
  for (int axis = 0; x->kind == OTC_VIEW && axis < source->shape.rank; axis++)
    out->start = otc_size_add_product(out->start, x->view->start[axis], inner.steps[axis]);
  for (int axis = 0, from = 0; axis < x->shape.rank; axis++) {
    if (x->shape.dims[axis] == 1) continue;
    if (x->kind == OTC_VIEW) {
      out->steps[axis] = x->view->step[axis] ? x->view->step[axis] * inner.steps[x->view->axis[axis]] : 0;
      continue;
    }
    while (source->shape.dims[from] == 1) from++;
    if (source->shape.dims[from] != x->shape.dims[axis]) return false;
    out->steps[axis] = inner.steps[from++];
  }
  return true;
}

static bool find_affine(otc_expr x, int depth, affine *out) {
  otc_scalar number;
  *out = (affine){0};
  if (!depth || x->dtype != OTC_I64) return false;
  if (x->kind == OTC_IOTA) return (out->steps[0] = 1);
  if (x->kind == OTC_CONST && x->depends_on_sizes && otc_count(x) == 1)
    return (out->start = *(const otc_size *)x->data);
  if (otc_is_splat(x, &number))
    return (out->start = number.i) >= -OTC_MAX_EXTENT && number.i <= OTC_MAX_EXTENT;
  if (otc_is_view(x)) return find_affine_view(x, depth - 1, out);
  affine other;
  if (!otc_is_map(x, OTC_ADD) || !find_affine(x->operands[0], depth / 2, out) ||
      !find_affine(x->operands[1], depth / 2, &other))
    return false;
  out->start = otc_size_add(out->start, other.start);
  for (int axis = 0; axis < x->shape.rank; axis++) out->steps[axis] += other.steps[axis];
  return true;
}

static bool find_in_structure(otc_expr indices, otc_size extent, otc_progression *p) {
  affine found;
  if (!find_affine(indices, MAX_FOLLOWED_VIEWS, &found)) return false;
  *p = (otc_progression){-1, found.start};
  otc_size last = found.start;
  for (int axis = 0; axis < indices->shape.rank; axis++) {
    if (!found.steps[axis] || indices->shape.dims[axis] == 1) continue;
    if (p->step) return false;
    *p = (otc_progression){axis, found.start, found.steps[axis]};
    last = otc_size_add_product(last, otc_size_sub(indices->shape.dims[axis], 1), p->step);
  }
  return otc_size_at_most(0, p->step < 0 ? last : p->start) &&
         otc_size_below(p->step < 0 ? p->start : last, extent);
}

bool otc_find_progression(otc_builder *b, otc_expr indices, otc_size extent, otc_progression *p) {
  if (!indices->constant) return false;
  otc_expr varying = otc_first_along(b, indices, ~otc_varying_axes(indices));
  if (varying->depends_on_sizes) return find_in_structure(varying, extent, p);
  otc_tensor known = otc_known(b, varying);
  if (!otc_is_symbolic(extent)) return find_in_elements(known, extent, p);
  /* Any larger extent gives the same, unless an index counts from the end. */
  int64_t highest = 0;
  for (int64_t i = 0; i < otc_count(varying); i++) {
    if (otc_tensor_get(&known, i).i < 0 || otc_tensor_get(&known, i).i > OTC_MAX_EXTENT) return false;
    highest = otc_max_i64(highest, otc_tensor_get(&known, i).i);
  }
  return otc_size_below(highest, extent) && find_in_elements(known, highest + 1, p);
}
