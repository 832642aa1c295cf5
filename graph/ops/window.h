/* The sliding window that convolutions and pools share. */
#pragma once
#include "graph/ops/support.h"

typedef enum { OTC_PADS_GIVEN, OTC_PADS_SAME_UPPER, OTC_PADS_SAME_LOWER, OTC_PADS_VALID } otc_auto_pad;

typedef struct {
  int64_t size, stride, dilation;
  otc_size before, after;
  int64_t span;       /* from the window's first element to its last */
  otc_size positions; /* the result's size */
  bool may_overhang;  /* the last window may end beyond the padding, by less than a stride */
} otc_window_axis;

typedef struct {
  int rank; /* spatial axes, which follow the batch and channel axes */
  otc_auto_pad auto_pad;
  otc_window_axis axes[OTC_MAX_SPATIAL];
  bool is_pool;
} otc_window;

/* What the node's attributes say. `weights` gives the size, or is NULL for a pool. A convolution's pads may
 * be negative, as in ONNX Runtime. */
otc_window otc_read_window(otc_builder *b, otc_expr x, otc_expr weights);
/* Settles automatic padding and the positions. */
void otc_place_window(otc_builder *b, otc_window *window, otc_expr x);
/* Shares out `total` padding: the odd element goes last only for SAME_UPPER. */
void otc_share_padding(otc_window_axis *axis, otc_auto_pad mode, otc_size total);
/* From the first window's start to the last one's end. */
otc_size otc_window_reach(const otc_window_axis *axis);
/* x with the padding that the window needs, which then has none of its own. */
otc_expr otc_pad_for_window(otc_builder *b, otc_window *window, otc_expr x, otc_expr fill);
/* x as [N, C, positions..., sizes...], with `fill` outside it. */
otc_expr otc_slide_window(otc_builder *b, const otc_window *window, otc_expr x, otc_expr fill);
/* Its adjoint (col2im.c): `columns` has the elements of [N, C, sizes..., positions...], and each element of
 * `result`, which is [N, C, ...], sums those that lie on it. */
otc_expr otc_overlap_add(otc_builder *b, otc_expr columns, const otc_window *window, const otc_shape *result);
/* A list of one number per spatial axis, each at least `least`, which is also the default. */
const int64_t *otc_attr_per_axis(otc_builder *b, const char *name, int count, int64_t least);

/* ---- Of convolutions (convs.c, conv_transpose.c) ---- */

int64_t otc_group_count(otc_builder *b);
/* Some exporters give a bias the shape that it is broadcast in, such as [1, M, 1, 1]. NULL if it is
 * NULL or empty. */
otc_expr otc_bias_vector(otc_builder *b, otc_expr bias);
otc_expr otc_conv_transpose(otc_builder *b);
