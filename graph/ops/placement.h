/* Puts updates into a tensor. */
#pragma once
#include "graph/ir/lines.h"
#include "graph/ops/support.h"

/* ---- At evenly spaced positions (placement.c) ---- */

/* The number that `fn` leaves others unchanged by. */
otc_expr otc_identity(otc_builder *b, otc_fn fn, otc_dtype type);
/* otc_pad_or_crop along one axis. */
otc_expr otc_pad_axis(otc_builder *b, otc_expr x, int axis, otc_size before, otc_size after, otc_expr fill);

/* Positions inside a tensor. A step may be negative; 0 stands for 1. */
typedef struct {
  otc_size start[OTC_MAX_RANK];
  int64_t step[OTC_MAX_RANK];
} otc_target_box;
otc_expr otc_place_in_box(otc_builder *b, otc_fn fn, otc_expr data, const otc_target_box *box,
                          otc_expr updates);

/* ---- The structure of indices (progressions.c) ---- */

/* The axes along which x may vary: not those that it is only broadcast along. */
otc_axes otc_varying_axes(otc_expr x);
otc_expr otc_first_along(otc_builder *b, otc_expr x, otc_axes axes);

/* Indices that are `start` + `step` * (their position along `axis`), or all equal if `axis` is -1. */
typedef struct {
  int axis;
  otc_size start;
  int64_t step;
} otc_progression;
/* Whether `indices` are constant, in range and a progression. */
bool otc_find_progression(otc_builder *b, otc_expr indices, otc_size extent, otc_progression *p);

/* ---- At any positions (scattering.c) ---- */

/* `indices` as int64 from 0 to `extent` - 1. The run fails if one is out of range. */
otc_expr otc_checked_indices(otc_builder *b, otc_expr indices, otc_size extent);

/* `data` is [outer, targets, inner, shared] and `updates` is [outer, count, inner, shared]. An index has
 * a coordinate for each axis of `grid`, which has `targets` elements. */
typedef struct {
  otc_fn fn;
  otc_expr data, updates;
  otc_shape grid;
  otc_expr coordinates[OTC_MAX_RANK]; /* each has outer * count * inner elements */
} otc_scattering;
otc_expr otc_scatter(otc_builder *b, const otc_scattering *s);

/* ---- Where windows overlap (col2im.c) ---- */

otc_expr otc_col2im(otc_builder *b);
