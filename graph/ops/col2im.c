/* Col2Im: each pixel sums what the blocks that cover it hold for it. The subscripts are arithmetic on
 * positions and stay inside a padded tensor, so kernels read by them without checks. */
#include "graph/ir/layouts.h"
#include "graph/ops/placement.h"
#include "graph/ops/window.h"

/* The columns are [images, taps, blocks, taps, blocks, ...], and the terms of the sums are
 * [images, pixels, terms, pixels, terms, ...]. */
typedef struct {
  otc_expr columns, subscripts[OTC_MAX_RANK];
  otc_shape terms;
  otc_expr exists; /* which terms count; NULL if all do */
} folding;

static otc_expr fit(otc_builder *b, otc_expr x, int axis, otc_size before, otc_size size) {
  return otc_pad_axis(b, x, axis, before, otc_size_sub(size, otc_size_add(before, x->shape.dims[axis])),
                      otc_number(b, x->dtype, 0));
}

/* Each pixel's quotient (`part` 0) or remainder (1) by the stride. Unlike a division, views cost fusion
 * nothing, so it keeps them in the subscripts. */
static otc_expr divide_pixels(otc_builder *b, const folding *f, int at, const otc_window_axis *axis,
                              int part) {
  otc_size pixels = f->terms.dims[at];
  otc_expr grid = otc_iota(
      b, OTC_SHAPE(otc_size_ceil_div(otc_size_add(axis->before, pixels), axis->stride), axis->stride), part);
  return otc_align(b, otc_slice(b, otc_merge_axes(b, grid, 0), 0, axis->before, pixels, 1), at,
                   f->terms.rank);
}

/* Term j is the jth block that covers the pixel, from the last. */
static void sum_over_blocks(otc_builder *b, folding *f, int at, const otc_window_axis *axis) {
  int64_t terms = f->terms.dims[at + 1] = otc_ceil_div(axis->size, axis->stride);
  otc_size blocks = otc_size_ceil_div(otc_size_add(axis->before, f->terms.dims[at]), axis->stride);
  otc_expr j = otc_positions(b, terms, at + 1, f->terms.rank);
  f->columns = fit(b, fit(b, f->columns, at, 0, terms * axis->stride), at + 1, terms - 1,
                   otc_size_add(blocks, terms - 1));
  f->subscripts[at] =
      otc_add(b, divide_pixels(b, f, at, axis, 1), otc_with(b, OTC_MUL, j, (double)axis->stride));
  f->subscripts[at + 1] =
      otc_sub(b, otc_with(b, OTC_ADD, divide_pixels(b, f, at, axis, 0), (double)(terms - 1)), j);
}

/* Term j is tap j of the block that starts the tap's distance before the pixel, if one does. */
static void sum_over_taps(otc_builder *b, folding *f, int at, const otc_window_axis *axis) {
  int64_t reach = axis->span - 1;
  otc_size pixels = f->terms.dims[at];
  f->terms.dims[at + 1] = axis->size;
  otc_expr j = f->subscripts[at] = otc_positions(b, axis->size, at + 1, f->terms.rank);
  f->columns = fit(b, f->columns, at + 1, otc_size_sub(reach, axis->before), otc_size_add(reach, pixels));
  otc_expr latest = otc_with(b, OTC_ADD, otc_positions(b, pixels, at, f->terms.rank), (double)reach);
  f->subscripts[at + 1] = otc_sub(b, latest, otc_with(b, OTC_MUL, j, (double)axis->dilation));
}

/* The same with a stride, where most taps have no such block. Those read another, and are then left out. */
static void sum_over_strided_taps(otc_builder *b, folding *f, int at, const otc_window_axis *axis) {
  f->terms.dims[at + 1] = axis->size;
  otc_expr j = f->subscripts[at] = otc_positions(b, axis->size, at + 1, f->terms.rank);
  otc_expr pixel =
      otc_with_size(b, OTC_ADD, otc_positions(b, f->terms.dims[at], at, f->terms.rank), axis->before);
  otc_expr start = otc_sub(b, pixel, otc_with(b, OTC_MUL, j, (double)axis->dilation));
  otc_expr block = otc_with(b, OTC_DIV, otc_with(b, OTC_MAX, start, 0), (double)axis->stride);
  block = f->subscripts[at + 1] =
      otc_materialise(b, otc_with_size(b, OTC_MIN, block, otc_size_sub(axis->positions, 1)));
  otc_expr exists = otc_binary(b, OTC_EQ, otc_with(b, OTC_MUL, block, (double)axis->stride), start);
  f->exists = f->exists ? otc_binary(b, OTC_AND, f->exists, exists) : exists;
}

static otc_window read_blocks(otc_builder *b, const otc_shape *image) {
  otc_ints sizes = otc_input_ints(b, 2, "block_shape");
  otc_window window = {
      (int)otc_expect_range(b, "the length of image_shape", image->rank, 1, OTC_MAX_SPATIAL)};
  otc_expect_count(b, "block_shape", sizes.count, window.rank);
  const int64_t *pads = otc_attr_per_axis(b, "pads", 2 * window.rank, 0),
                *strides = otc_attr_per_axis(b, "strides", window.rank, 1),
                *dilations = otc_attr_per_axis(b, "dilations", window.rank, 1);
  for (int i = 0; i < window.rank; i++) {
    int64_t size = otc_expect_range(b, "block_shape", sizes.at[i], 1, OTC_MAX_EXTENT);
    int64_t span = otc_extent_product(b, size - 1, dilations[i]) + 1;
    otc_size padded = otc_size_add(otc_expect_size(b, "image_shape", image->dims[i], 1, OTC_MAX_EXTENT),
                                   pads[i] + pads[window.rank + i]);
    if (otc_size_below(padded, span))
      otc_refuse(b, "a block spans %" PRId64 " elements, but image axis %d has %" PRId64 " with its padding",
                 span, i, padded);
    window.axes[i] = (otc_window_axis){size,
                                       strides[i],
                                       dilations[i],
                                       pads[i],
                                       pads[window.rank + i],
                                       span,
                                       otc_size_add(otc_size_div(otc_size_sub(padded, span), strides[i]), 1)};
  }
  return window;
}

/* [images, taps..., blocks...] in the axes that a folding has. */
static otc_expr pair_axes(otc_builder *b, otc_expr columns, int rank) {
  int order[OTC_MAX_RANK] = {0};
  for (int i = 0; i < rank; i++) {
    order[1 + 2 * i] = 1 + i;
    order[2 + 2 * i] = 1 + rank + i;
  }
  return otc_transpose(b, columns, order);
}

otc_expr otc_overlap_add(otc_builder *b, otc_expr columns, const otc_window *window,
                         const otc_shape *result) {
  otc_shape split = {1 + 2 * window->rank, {otc_size_mul(result->dims[0], result->dims[1])}};
  for (int i = 0; i < window->rank; i++) {
    split.dims[1 + i] = window->axes[i].size;
    split.dims[1 + window->rank + i] = window->axes[i].positions;
  }
  folding f = {pair_axes(b, otc_reshape(b, columns, &split), window->rank)};
  f.terms = f.columns->shape;
  f.subscripts[0] = otc_positions(b, f.terms.dims[0], 0, f.terms.rank);
  otc_axes summed = 0;
  for (int i = 0, at = 1; i < window->rank; i++, at += 2) {
    const otc_window_axis *axis = &window->axes[i];
    f.terms.dims[at] = result->dims[2 + i];
    (axis->dilation == 1 ? sum_over_blocks
     : axis->stride == 1 ? sum_over_taps
                         : sum_over_strided_taps)(b, &f, at, axis);
    summed |= 2U << at;
  }
  otc_expr terms = otc_gather(b, f.columns, &f.terms, f.subscripts);
  if (f.exists) terms = otc_select(b, f.exists, terms, otc_number(b, terms->dtype, 0));
  return otc_reshape(b, otc_reduce(b, columns->dtype == OTC_BOOL ? OTC_MAX : OTC_ADD, summed, terms), result);
}

otc_expr otc_col2im(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_expect_rank(b, "input", x, 3, 3);
  otc_shape image = otc_input_shape(b, 1, "image_shape");
  otc_window window = read_blocks(b, &image);
  otc_size taps = 1, blocks = 1;
  for (int i = 0; i < window.rank; i++) {
    taps = otc_extent_product(b, taps, window.axes[i].size);
    blocks = otc_extent_product(b, blocks, window.axes[i].positions);
  }
  otc_size channels = otc_divide_evenly(b, "axis 1 of 'input'", x->shape.dims[1], taps);
  otc_expect_shape(b, "input", x, OTC_SHAPE(x->shape.dims[0], x->shape.dims[1], blocks));
  otc_shape shape = otc_splice(b, OTC_SHAPE(x->shape.dims[0], channels, 1), 2, &image);
  return otc_overlap_add(b, x, &window, &shape);
}
