#include "runtime/bundle/derivations.h"

#include "base/apply.h"
#include "graph/interpret/interpreter.h"
#include "runtime/bundle/messages.h"
#include <stdlib.h>
#include <string.h>

/* Factors are kept as doubles, so they must be few beside the weights. */
enum { MAX_SCALINGS = 8, WEIGHTS_PER_FACTOR = 8, MAX_DEPTH = 64 };

/* ---- Finding ---- */

/* Where each element of a value lies: in the weight's buffer, and then among each scaling's factors. */
typedef struct {
  int count, depth;
  otc_operand views[1 + MAX_SCALINGS];
  Otcb__Derivation__Scaling scalings[1 + MAX_SCALINGS];
} trail;

typedef struct {
  otc_dtype stored_type;
  otc_arena *arena;
  otc_candidates *found;
} search;

static void add_candidate(const search *s, otc_expr original, const trail *t) {
  Otcb__Derivation *d = OTC_MESSAGE(s->arena, derivation);
  d->type = (char *)otc_dtypes[s->stored_type].name;
  d->view = otc_view_out(s->arena, &t->views[0]);
  for (int i = 1; i < t->count; i++) {
    Otcb__Derivation__Scaling *scaling = OTC_ADD_MESSAGE(s->arena, d, scalings, derivation__scaling);
    *scaling = t->scalings[i];
    scaling->view = otc_view_out(s->arena, &t->views[i]);
  }
  OTC_PUSH(s->arena, *s->found, {original, d});
}

static bool undo_transpose(otc_expr value, otc_operand *view) {
  otc_operand before = {true, value->operands[0]->shape, .offset = view->offset};
  for (int k = 0; k < value->shape.rank; k++) {
    int64_t axis = value->view->axis[k], size = value->shape.dims[k];
    if (size == 1) continue;
    if (value->view->step[k] != 1 || before.shape.dims[axis] != size) return false;
    before.strides[axis] = view->strides[k];
  }
  *view = before;
  return otc_count(value) == otc_shape_count(&before.shape);
}

static bool undo_reshape(otc_expr value, otc_operand *view) {
  otc_operand after = *view;
  view->shape = value->operands[0]->shape;
  otc_value backwards = {OTC_RESHAPE, .shape = view->shape, .operands = &value};
  return otc_strided_view(&backwards, after.strides, view->strides, &view->offset);
}

static otc_status add_scaling(const search *s, otc_expr value, otc_expr factor, trail *t, bool *added) {
  otc_result result;
  OTC_TRY(otc_evaluate(NULL, NULL, 1, &factor, &result));
  otc_tensor *distinct = &result.tensor;
  for (int axis = 0; axis < distinct->shape.rank; axis++)
    if (!distinct->strides[axis]) distinct->shape.dims[axis] = 1;
  int64_t count = otc_shape_count(&distinct->shape);
  *added = count * WEIGHTS_PER_FACTOR <= otc_count(value) && t->count <= MAX_SCALINGS;
  if (*added) {
    otc_tensor factors = otc_tensor_dense(OTC_F64, &distinct->shape, OTC_NEW(s->arena, double, count));
    otc_tensor_copy(&factors, distinct);
    otc_operand *view = &t->views[t->count];
    *view = (otc_operand){true, value->shape};
    for (int axis = 0; axis < value->shape.rank; axis++)
      view->strides[axis] = factors.shape.dims[axis] > 1 ? factors.strides[axis] : 0;
    t->scalings[t->count++] =
        (Otcb__Derivation__Scaling){PROTOBUF_C_MESSAGE_INIT(&otcb__derivation__scaling__descriptor),
                                    value->fn == OTC_DIV, (size_t)count, factors.data};
  }
  otc_result_release(&result);
  return OTC_OK;
}

static otc_status follow(const search *s, otc_expr value, trail t);

static otc_status follow_parts(const search *s, otc_expr concat, trail t) {
  int axis = concat->axis;
  for (int part = 0; part < concat->operand_count; part++) {
    const otc_shape *shape = &concat->operands[part]->shape;
    for (int i = 0; i < t.count; i++) t.views[i].shape = *shape;
    OTC_TRY(follow(s, concat->operands[part], t));
    for (int i = 0; i < t.count; i++) t.views[i].offset += shape->dims[axis] * t.views[i].strides[axis];
  }
  return OTC_OK;
}

static otc_status follow(const search *s, otc_expr value, trail t) {
  if (!(otc_is_float(s->stored_type) ? otc_is_float(value->dtype)
                                     : otc_is_byte(value->dtype) && value->dtype == s->stored_type))
    return OTC_OK;
  if (!otc_count(value) || ++t.depth > MAX_DEPTH) return OTC_OK;
  otc_expr whole = value->kind == OTC_RESHAPE ? value->operands[0] : value; /* in the same order */
  if (whole->kind == OTC_CONST && whole->is_stored) add_candidate(s, whole, &t);
  if (whole->kind == OTC_CONST) return OTC_OK;
  if (value->kind == OTC_CONCAT) return follow_parts(s, value, t);
  bool goes_on = value->kind == OTC_CAST || otc_is_view(value);
  for (int i = 0; goes_on && otc_is_view(value) && i < t.count; i++)
    goes_on = (value->kind == OTC_VIEW ? undo_transpose : undo_reshape)(value, &t.views[i]);
  int side = 0;
  if (otc_is_float(value->dtype) && value->kind == OTC_MAP &&
      (value->fn == OTC_MUL || value->fn == OTC_DIV)) {
    side = value->fn == OTC_MUL && otc_is_expansion(value->operands[0]);
    otc_expr factor = value->operands[1 - side];
    if (otc_is_expansion(factor)) OTC_TRY(add_scaling(s, value, factor, &t, &goes_on));
  }
  return goes_on ? follow(s, value->operands[side], t) : OTC_OK;
}

otc_status otc_find_derivations(const otc_store *store, otc_arena *arena, otc_candidates *out) {
  trail t = {1, .views = {{true, store->value->shape}}};
  memcpy(t.views[0].strides, store->strides, sizeof store->strides);
  return follow(&(search){store->value->dtype, arena, out}, store->value, t);
}

/* ---- Restoring ---- */

typedef struct {
  const Otcb__Derivation *derivation;
  otc_tensor tensors[2 + MAX_SCALINGS]; /* the result, the weight, and each scaling's factors */
} restoration;

static void unscale(void *context, const otc_run *run) {
  const restoration *r = context;
  otc_scalar values[OTC_CHUNK], factors[OTC_CHUNK];
  otc_load_scalars(r->tensors[1].dtype, run->at[1], run->step[1], run->count, values);
  for (size_t i = 0; i < r->derivation->n_scalings; i++) {
    otc_load_scalars(OTC_F64, run->at[2 + i], run->step[2 + i], run->count, factors);
    bool divided = r->derivation->scalings[i]->divided;
    for (int k = 0; k < run->count; k++)
      values[k].f = divided ? values[k].f * factors[k].f : values[k].f / factors[k].f;
  }
  otc_store_scalars(r->tensors[0].dtype, run->at[0], run->step[0], run->count, values);
}

static otc_status tensor_in(const Otcb__View *message, otc_dtype type, const void *data, size_t bytes,
                            otc_tensor *out) {
  otc_operand view;
  int64_t size = otc_dtypes[type].size;
  OTC_TRY(otc_view_in(message, (int64_t)bytes / size, &view));
  *out = (otc_tensor){type, view.shape, .data = (char *)data + view.offset * size};
  memcpy(out->strides, view.strides, sizeof view.strides);
  return OTC_OK;
}

static otc_status derive_from(const Otcb__Derivation *d, const void *plain, size_t bytes,
                              const otc_tensor *to) {
  restoration r = {d};
  otc_dtype type;
  OTC_TRY(otc_dtype_in(d->type, &type));
  OTC_TRY(tensor_in(d->view, type, plain, bytes, &r.tensors[1]));
  const otc_shape *shape = &r.tensors[1].shape;
  bool are_codes = otc_is_byte(type) && type == to->dtype && !d->n_scalings;
  OTC_EXPECT((are_codes || (otc_is_float(type) && otc_is_float(to->dtype))) &&
                 d->n_scalings <= MAX_SCALINGS && otc_shape_count(shape) == otc_shape_count(&to->shape),
             "derivation");
  r.tensors[0] = otc_tensor_dense(to->dtype, shape, to->data);
  for (size_t i = 0; i < d->n_scalings; i++) {
    const Otcb__Derivation__Scaling *scaling = d->scalings[i];
    OTC_TRY(tensor_in(scaling->view, OTC_F64, scaling->factors, scaling->n_factors * sizeof(double),
                      &r.tensors[2 + i]));
    OTC_EXPECT(otc_shape_equal(&r.tensors[2 + i].shape, shape), "scaling");
  }
  if (d->n_scalings)
    otc_apply(2 + (int)d->n_scalings, r.tensors, unscale, &r);
  else
    otc_tensor_copy(&r.tensors[0], &r.tensors[1]);
  return OTC_OK;
}

/* ---- Corrections. Floats of one sign are ordered as their bits are. ---- */

static uint64_t bits_at(const otc_tensor *dense, int64_t position) {
  uint64_t bits = 0;
  size_t size = (size_t)otc_dtypes[dense->dtype].size;
  memcpy(&bits, (const char *)dense->data + (size_t)position * size, size);
  return bits;
}

static size_t correction_bytes(int64_t count, unsigned width) {
  return (size_t)otc_ceil_div(count * width, 8);
}

bool otc_find_corrections(const otc_tensor *derived, const otc_tensor *original, otc_arena *arena,
                          Otcb__Derivation *derivation, otc_image *out) {
  int64_t count = otc_shape_count(&original->shape);
  unsigned width = 2;
  for (int64_t i = 0; i < count; i++) {
    int64_t step = (int64_t)(bits_at(original, i) - bits_at(derived, i));
    if (step < -8 || step > 7) return false;
    if (step < -2 || step > 1) width = 4;
  }
  uint8_t *packed = otc_arena_alloc(arena, correction_bytes(count, width));
  for (int64_t i = 0; i < count; i++)
    packed[i * width / 8] |=
        (uint8_t)(((bits_at(original, i) - bits_at(derived, i)) & ((1U << width) - 1)) << i * width % 8);
  derivation->correction_bits = width;
  *out = (otc_image){packed, correction_bytes(count, width)};
  return true;
}

static otc_status correct(unsigned width, otc_image corrections, const otc_tensor *to) {
  int64_t count = otc_shape_count(&to->shape), size = otc_dtypes[to->dtype].size;
  OTC_EXPECT((width == 2 || width == 4) && corrections.size == correction_bytes(count, width),
             "list of corrections");
  for (int64_t i = 0; i < count; i++) {
    uint64_t field =
        ((const uint8_t *)corrections.data)[i * width / 8] >> i * width % 8 & ((1U << width) - 1);
    if (!field) continue;
    uint64_t bits = bits_at(to, i) + field - (field >> (width - 1) << width);
    memcpy((char *)to->data + i * size, &bits, (size_t)size);
  }
  return OTC_OK;
}

otc_status otc_derive(const Otcb__Derivation *derivation, const otc_stored_weight *weight,
                      otc_image corrections, const otc_tensor *to) {
  void *unpacked = NULL;
  if (weight->blocking) OTC_TRY(otc_unpack_weight(weight, &unpacked));
  otc_status status =
      derive_from(derivation, unpacked ? unpacked : weight->contents.data, weight->plain_bytes, to);
  free(unpacked);
  return status || !derivation->correction_bits ? status
                                                : correct(derivation->correction_bits, corrections, to);
}
