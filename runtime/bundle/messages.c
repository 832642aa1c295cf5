#include "runtime/bundle/messages.h"

#include <string.h>

void *otc_new_message(otc_arena *arena, const ProtobufCMessageDescriptor *type) {
  void *message = otc_arena_alloc(arena, type->sizeof_message);
  protobuf_c_message_init(type, message);
  return message;
}

char *otc_text_out(otc_arena *arena, const char *text) {
  return text ? otc_arena_copy(arena, text, strlen(text) + 1) : otc_arena_alloc(arena, 1);
}

ProtobufCBinaryData otc_digest_out(otc_arena *arena, otc_digest digest) {
  return (ProtobufCBinaryData){sizeof digest, otc_arena_copy(arena, &digest, sizeof digest)};
}

otc_digest otc_digest_in(ProtobufCBinaryData bytes) {
  otc_digest digest = {0};
  if (bytes.len == sizeof digest) memcpy(&digest, bytes.data, sizeof digest);
  return digest;
}

otc_status otc_dtype_in(const char *name, otc_dtype *out) {
  for (*out = OTC_BOOL; *out < OTC_INDEX && strcmp(otc_dtypes[*out].name, name) != 0;) ++*out;
  OTC_EXPECT(*out < OTC_INDEX, "type");
  return OTC_OK;
}

/* ---- Views ---- */

#define MAX_STRIDE (INT64_C(1) << 48)

Otcb__View *otc_view_out(otc_arena *arena, const otc_operand *view) {
  Otcb__View *out = OTC_MESSAGE(arena, view);
  OTC_SET_ARRAY(arena, out, shape, view->shape.dims, view->shape.rank);
  OTC_SET_ARRAY(arena, out, strides, view->strides, view->shape.rank);
  out->offset = view->offset;
  return out;
}

/* That of a single element reaches nothing, but is still multiplied. */
static bool is_stride(int64_t stride) { return stride >= -MAX_STRIDE && stride <= MAX_STRIDE; }

/* Moves `*last` by count - 1 strides; false unless it stays below `elements`. */
static bool reaches(int64_t *last, int64_t count, int64_t stride, int64_t elements) {
  int64_t distance;
  if (count <= 1) return *last < elements;
  return stride >= 0 && !__builtin_mul_overflow(count - 1, stride, &distance) &&
         !__builtin_add_overflow(*last, distance, last) && *last < elements;
}

static otc_status symbolic_view_in(otc_size_reader sizes, const Otcb__View *view, int64_t elements,
                                   otc_operand *out) {
  OTC_EXPECT(view && view->n_strides == view->n_shape, "view");
  *out = (otc_operand){true};
  OTC_TRY(otc_shape_in(sizes, view->shape, view->n_shape, &out->shape));
  OTC_TRY(otc_sizes_in(sizes, view->strides, view->n_shape, out->strides));
  OTC_TRY(otc_size_in(sizes, view->offset, &out->offset));
  int64_t last = otc_size_value(out->offset);
  OTC_EXPECT(last >= 0 && last < elements, "view");
  for (int axis = 0; axis < out->shape.rank; axis++) {
    int64_t count = otc_size_value(out->shape.dims[axis]), stride = otc_size_value(out->strides[axis]);
    OTC_EXPECT(is_stride(stride) && count && reaches(&last, count, stride, elements), "view");
  }
  return OTC_OK;
}

otc_status otc_view_in(const Otcb__View *view, int64_t elements, otc_operand *out) {
  return symbolic_view_in((otc_size_reader){0}, view, elements, out);
}

Otcb__Blocking *otc_blocking_out(otc_arena *arena, const otc_blocking *blocking, int64_t offset) {
  Otcb__Blocking *out = OTC_MESSAGE(arena, blocking);
  otc_operand plain = {true, blocking->plain.shape, .offset = offset};
  memcpy(plain.strides, blocking->plain.strides, sizeof plain.strides);
  out->plain = otc_view_out(arena, &plain);
  if (blocking->plain.dtype != OTC_F32) out->type = (char *)otc_dtypes[blocking->plain.dtype].name;
  for (int i = 0; i < blocking->layout.loop_count; i++) {
    otc_blocking_loop loop = blocking->layout.loops[i];
    Otcb__Blocking__Loop *added = OTC_ADD_MESSAGE(arena, out, loops, blocking__loop);
    *added = (Otcb__Blocking__Loop){added->base, loop.axis, loop.count, loop.step, loop.stride};
  }
  return out;
}

otc_status otc_blocking_in(const Otcb__Blocking *blocking, size_t plain_bytes, size_t packed_bytes,
                           otc_blocking *out, int64_t *offset) {
  otc_operand plain = {0};
  otc_dtype type = OTC_F32;
  if (*blocking->type) OTC_TRY(otc_dtype_in(blocking->type, &type));
  OTC_TRY(otc_view_in(blocking->plain, (int64_t)plain_bytes / otc_dtypes[type].size, &plain));
  OTC_EXPECT(blocking->n_loops && blocking->n_loops <= OTC_MAX_BLOCKING_LOOPS, "blocking");
  *out = (otc_blocking){{type, plain.shape}, {(int64_t)blocking->n_loops, (int64_t)packed_bytes}};
  for (int axis = 0; axis < plain.shape.rank; axis++)
    out->plain.strides[axis] = plain.shape.dims[axis] > 1 ? plain.strides[axis] : 0;
  *offset = plain.offset;
  int64_t last = 0, elements = (int64_t)packed_bytes / otc_dtypes[type].size, points = 1;
  for (size_t i = 0; i < blocking->n_loops; i++) {
    const Otcb__Blocking__Loop *loop = blocking->loops[i];
    OTC_EXPECT(loop->axis >= 0 && loop->axis < plain.shape.rank && loop->count > 0 && loop->step > 0 &&
                   loop->step <= elements / loop->count && loop->count <= elements / points &&
                   is_stride(loop->stride) && reaches(&last, loop->count, loop->stride, elements),
               "blocking");
    points *= loop->count;
    out->layout.loops[i] = (otc_blocking_loop){loop->axis, loop->count, loop->step, loop->stride};
  }
  return OTC_OK;
}

/* ---- Calls ---- */

static const otc_primitive call_kinds[] = {[OTCB__CALL__KIND__MATMUL] = OTC_MATMUL,
                                           [OTCB__CALL__KIND__CONV] = OTC_CONV,
                                           [OTCB__CALL__KIND__ATTENTION] = OTC_ATTENTION};
static const otc_activation activations[] = {[OTCB__CALL__ACTIVATION__NONE] = OTC_NO_ACTIVATION,
                                             [OTCB__CALL__ACTIVATION__RELU] = OTC_RELU,
                                             [OTCB__CALL__ACTIVATION__CLIP] = OTC_CLIP};

static Otcb__Call__Operand **operand_field(const Otcb__Call *message, int slot) {
  Otcb__Call *call = (Otcb__Call *)message;
  Otcb__Call__Operand **fields[OTC_CALL_SLOTS] = {
      [OTC_CALL_X] = &call->x,           [OTC_CALL_W] = &call->w,
      [OTC_CALL_BIAS] = &call->bias,     [OTC_CALL_RESIDUAL] = &call->residual,
      [OTC_CALL_VALUES] = &call->values, [OTC_CALL_Y] = &call->y};
  return fields[slot];
}

Otcb__Call *otc_call_out(otc_size_writer *w, const otc_call *call, const int *operands) {
  otc_arena *arena = w->arena;
  Otcb__Call *out = OTC_MESSAGE(arena, call);
  while (call_kinds[out->kind] != call->kind) out->kind++;
  while (activations[out->activation] != call->activation) out->activation++;
  out->type = (char *)otc_dtypes[call->dtype].name;
  for (int slot = 0; slot <= OTC_CALL_Y; slot++) {
    if (!call->operands[slot].present) continue;
    Otcb__Call__Operand *operand = *operand_field(out, slot) = OTC_MESSAGE(arena, call__operand);
    operand->buffer = (uint32_t)operands[slot];
    Otcb__View *view = operand->view = otc_view_out(arena, &call->operands[slot]);
    otc_sizes_out(w, view->shape, view->n_shape);
    otc_sizes_out(w, view->strides, view->n_strides);
    view->offset = otc_size_out(w, view->offset);
  }
  int spatial = call->kind == OTC_CONV ? call->operands[OTC_CALL_X].shape.rank - 2 : 0;
  out->groups = call->conv.groups;
  OTC_SET_ARRAY(arena, out, strides, call->conv.strides, spatial);
  OTC_SET_ARRAY(arena, out, dilations, call->conv.dilations, spatial);
  OTC_SET_ARRAY(arena, out, pad_before, call->conv.pad_before, spatial);
  OTC_SET_ARRAY(arena, out, pad_after, call->conv.pad_after, spatial);
  otc_sizes_out(w, out->pad_before, out->n_pad_before);
  otc_sizes_out(w, out->pad_after, out->n_pad_after);
  out->low = call->low;
  out->high = call->high;
  out->scale = call->scale;
  out->causal = call->causal;
  out->constant_weights = call->constant_weights;
  out->trained_weights = call->trained_weights;
  out->allow_tf32 = call->allow_tf32;
  out->weights_key = otc_digest_out(arena, call->weights);
  return out;
}

static otc_status geometry_in(otc_size_reader sizes, const Otcb__Call *call, otc_call *out) {
  size_t rank = (size_t)out->operands[OTC_CALL_X].shape.rank, spatial = out->kind == OTC_CONV ? rank - 2 : 0;
  OTC_EXPECT(rank >= 2 && spatial <= OTC_MAX_SPATIAL && call->n_strides == spatial &&
                 call->n_dilations == spatial && call->n_pad_before == spatial &&
                 call->n_pad_after == spatial && (call->groups > 0 || out->kind != OTC_CONV),
             "call");
  out->conv.groups = call->groups;
  for (size_t axis = 0; axis < spatial; axis++) {
    out->conv.strides[axis] = call->strides[axis];
    out->conv.dilations[axis] = call->dilations[axis];
  }
  OTC_TRY(otc_sizes_in(sizes, call->pad_before, spatial, out->conv.pad_before));
  return otc_sizes_in(sizes, call->pad_after, spatial, out->conv.pad_after);
}

otc_status otc_call_in(otc_size_reader sizes, const Otcb__Call *call, const int64_t *buffer_bytes,
                       size_t buffer_count, otc_call *out, int *operands) {
  OTC_EXPECT((size_t)call->kind < OTC_COUNT(call_kinds) &&
                 (size_t)call->activation < OTC_COUNT(activations) && call->x && call->w && call->y,
             "call");
  *out = (otc_call){call_kinds[call->kind],
                    .activation = activations[call->activation],
                    .low = call->low,
                    .high = call->high,
                    .weights = otc_digest_in(call->weights_key),
                    .scale = call->scale,
                    .causal = call->causal,
                    .constant_weights = call->constant_weights,
                    .allow_tf32 = call->allow_tf32,
                    .trained_weights = call->trained_weights};
  OTC_TRY(otc_dtype_in(call->type, &out->dtype));
  for (int slot = 0; slot < OTC_CALL_SLOTS; slot++) {
    const Otcb__Call__Operand *operand = slot <= OTC_CALL_Y ? *operand_field(call, slot) : NULL;
    operands[slot] = operand ? (int)operand->buffer : -1;
    if (!operand) continue;
    OTC_EXPECT(operand->buffer < buffer_count, "operand");
    OTC_TRY(symbolic_view_in(sizes, operand->view,
                             buffer_bytes[operand->buffer] / otc_dtypes[out->dtype].size,
                             &out->operands[slot]));
  }
  return geometry_in(sizes, call, out);
}
