#include "graph/ir/layouts.h"

#include "graph/ir/conv_forms.h"
#include "graph/ir/interning.h"

otc_expr otc_materialise(otc_builder *b, otc_expr x) {
  if (x->constant || x->kind == OTC_INPUT || x->is_kept) return x;
  return otc_intern(b, (otc_value){OTC_RESHAPE, x->dtype, x->shape, 1, &x, .is_kept = true});
}

otc_expr otc_materialise_channels_last(otc_builder *b, otc_expr x) {
  return otc_channels_first(b, otc_materialise(b, otc_channels_last(b, x)));
}

bool otc_is_worth_padding(otc_size length, int64_t taps, int64_t stride) {
  enum { MOST_PEELED_TAPS = 4, LONG_ROW = 128 };
  return taps > MOST_PEELED_TAPS || otc_is_symbolic(length) || (stride == 1 && length < LONG_ROW);
}

static otc_size count_inside(otc_expr x, int axis) {
  otc_size count = 1;
  for (int k = axis + 1; k < x->shape.rank; k++) count = otc_size_mul(count, x->shape.dims[k]);
  return count;
}

/* The axis of a reshape's operand that moves with the result's `axis`, or -1. */
static int axis_before_reshape(otc_expr reshape, int axis) {
  otc_expr operand = reshape->operands[0];
  for (int k = 0; k < operand->shape.rank; k++)
    if (operand->shape.dims[k] != 1 && count_inside(operand, k) == count_inside(reshape, axis)) return k;
  return -1;
}

/* A kernel lays its result out as this operand is. */
static otc_expr leading_operand(otc_expr x) {
  for (int i = 0; x->kind == OTC_MAP && i < x->operand_count; i++)
    if (!x->operands[i]->constant && !otc_is_expansion(x->operands[i])) return x->operands[i];
  return x->operands[0];
}

/* Follows the channels' axis back to a value whose layout is certain. */
bool otc_is_channels_last(otc_expr x) {
  enum { MAX_DEPTH = 256 };
  for (int axis = 1, depth = 0; axis >= 0 && depth < MAX_DEPTH; depth++) {
    if (x->kind == OTC_CONV) return axis == 1;
    if (!x->operand_count || x->is_kept || otc_is_contraction(x)) return count_inside(x, axis) == 1;
    otc_expr operand = leading_operand(x);
    if (x->kind == OTC_RESHAPE)
      axis = axis_before_reshape(x, axis);
    else if (x->kind == OTC_VIEW)
      axis = x->view->step[axis] ? (int)x->view->axis[axis] : -1;
    else if (operand->shape.rank != x->shape.rank)
      axis = -1;
    x = operand;
  }
  return false;
}

otc_expr otc_with_channels_last(otc_builder *b, otc_expr x) {
  return otc_is_channels_last(x) ? x : otc_materialise_channels_last(b, x);
}

bool otc_samples_along_channels(otc_expr x, otc_size count, double samples_each) {
  enum { TRANSPOSED_PER_SAMPLE = 16 }; /* elements that move in the time of a sample's scattered reads */
  int64_t channels = otc_size_typical(x->shape.dims[1]),
          pixels = otc_typical_count(x) / otc_max_i64(channels, 1);
  if (channels < OTC_FEWEST_CHANNEL_LANES) return false;
  return otc_is_channels_last(x) ||
         otc_size_below((int64_t)((double)pixels / TRANSPOSED_PER_SAMPLE / samples_each), count);
}
