#include "graph/interpret/line_reference.h"

#include "base/apply.h"
#include "graph/ir/lines.h"
#include <inttypes.h>
#include <stdlib.h>

typedef struct {
  otc_dtype dtype;
  char *first;
  int64_t length, step; /* in bytes */
} line;

static line line_of(const otc_tensor *x, int64_t outer, int64_t inner) {
  int64_t size = otc_dtypes[x->dtype].size;
  return (line){x->dtype, (char *)x->data + (outer * x->strides[0] + inner * x->strides[2]) * size,
                x->shape.dims[1], x->strides[1] * size};
}

static otc_scalar get(line x, int64_t at) {
  otc_scalar value;
  otc_load_scalars(x.dtype, x.first + at * x.step, 0, 1, &value);
  return value;
}

static void put(line x, int64_t at, otc_scalar value) {
  otc_store_scalars(x.dtype, x.first + at * x.step, 0, 1, &value);
}

/* A sum stays in float64, so that small terms are not lost. */
static void scan(otc_expr value, line x, line out) {
  otc_scalar pair[2] = {otc_fn_identity(value->fn, x.dtype)};
  for (int64_t k = 0; k < x.length; k++) {
    int64_t at = value->is_reversed ? x.length - 1 - k : k;
    pair[1] = get(x, at);
    put(out, at, pair[0] = k ? otc_fn_apply(value->fn, x.dtype, pair) : pair[1]);
    if (value->fn != OTC_ADD) pair[0] = get(out, at);
  }
}

static otc_status scatter(otc_expr value, line positions, line updates, line out) {
  for (int64_t k = 0; k < positions.length; k++) {
    int64_t at = get(positions, k).i;
    if (at < -out.length || at >= out.length)
      return otc_fail("index %" PRId64 " is out of range for an axis of size %" PRId64, at, out.length);
    at += at < 0 ? out.length : 0;
    otc_scalar pair[] = {get(out, at), get(updates, k)};
    put(out, at, value->fn == OTC_REPLACE ? pair[1] : otc_fn_apply(value->fn, out.dtype, pair));
  }
  return OTC_OK;
}

static void permute(line ranks, line values, line out) {
  for (int64_t k = 0; k < ranks.length; k++)
    if (get(ranks, k).i < out.length) put(out, get(ranks, k).i, get(values, k));
}

typedef struct {
  uint64_t key;
  int64_t position;
} entry;

static int largest_first(const void *a, const void *b) {
  const entry *x = a, *y = b;
  return x->key != y->key ? (x->key < y->key ? 1 : -1) : x->position < y->position ? -1 : 1;
}

static void sort(line keys, entry *order) {
  for (int64_t k = 0; k < keys.length; k++) order[k] = (entry){(uint64_t)get(keys, k).i, k};
  qsort(order, (size_t)keys.length, sizeof *order, largest_first);
}

static bool overlap(const line *operands, int64_t kept, int64_t other) {
  float a[OTC_BOX_FIELDS], b[OTC_BOX_FIELDS], sides[2];
  for (int f = 0; f < OTC_BOX_FIELDS; f++) {
    a[f] = (float)get(operands[OTC_SUPPRESS_BOXES + f], kept).f;
    b[f] = (float)get(operands[OTC_SUPPRESS_BOXES + f], other).f;
  }
  for (int axis = 0; axis < 2; axis++)
    sides[axis] =
        (a[2 + axis] < b[2 + axis] ? a[2 + axis] : b[2 + axis]) - (a[axis] > b[axis] ? a[axis] : b[axis]);
  float shared = sides[0] * sides[1];
  return sides[0] > 0 && sides[1] > 0 &&
         shared / (a[4] + b[4] - shared) > get(operands[OTC_SUPPRESS_THRESHOLD], 0).f;
}

static void suppress(const line *operands, const entry *order, line out) {
  int64_t taken = 0, limit = otc_min_i64(out.length, get(operands[OTC_SUPPRESS_LIMIT], 0).i);
  for (int64_t k = 0; k < operands->length && order[k].key && taken < limit; k++) {
    bool is_free = true;
    for (int64_t i = 0; is_free && i < taken; i++)
      is_free = !overlap(operands, get(out, i).i, order[k].position);
    if (is_free) put(out, taken++, (otc_scalar){.i = order[k].position});
  }
  while (taken < out.length) put(out, taken++, (otc_scalar){.i = -1});
}

static otc_status along_line(otc_expr value, const line *operands, entry *order, line out) {
  if (order) sort(operands[0], order);
  switch (value->kind) {
  case OTC_SCATTER:
    return scatter(value, operands[OTC_SCATTER_POSITIONS], operands[OTC_SCATTER_UPDATES], out);
  case OTC_SCAN: scan(value, operands[0], out); break;
  case OTC_PERMUTE: permute(operands[0], operands[1], out); break;
  case OTC_SUPPRESS: suppress(operands, order, out); break;
  default:
    for (int64_t k = 0; order && k < out.length; k++) put(out, k, (otc_scalar){.i = order[k].position});
  }
  return OTC_OK;
}

otc_status otc_line_reference(otc_expr value, const otc_tensor *operands, const otc_tensor *out) {
  entry *order = NULL;
  if (value->kind == OTC_SCATTER) otc_tensor_copy(out, &operands[OTC_SCATTER_DATA]);
  if (value->kind == OTC_SORT || value->kind == OTC_SUPPRESS)
    OTC_TRY(otc_host_alloc((size_t)operands->shape.dims[1] * sizeof *order, (void **)&order));
  otc_status status = OTC_OK;
  for (int64_t k = 0, inner = out->shape.dims[2]; !status && k < out->shape.dims[0] * inner; k++) {
    line lines[OTC_SUPPRESS_OPERANDS] = {0};
    for (int i = 0; i < value->operand_count; i++) lines[i] = line_of(&operands[i], k / inner, k % inner);
    status = along_line(value, lines, order, line_of(out, k / inner, k % inner));
  }
  free(order);
  return status;
}
