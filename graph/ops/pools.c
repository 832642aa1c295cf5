/* Pooling: a reduction over a window view. */
#include "graph/ir/layouts.h"
#include "graph/ops/layers.h"
#include "graph/ops/window.h"

static otc_window pool_window(otc_builder *b, otc_expr x) {
  otc_window window = otc_read_window(b, x, NULL);
  otc_place_window(b, &window, x);
  return window;
}

static otc_axes inner_axes(const otc_window *window) {
  return otc_axis_span(2 + window->rank, 2 + 2 * window->rank);
}

static int64_t taps_between(const otc_window *window, int first, int end) {
  int64_t taps = 1;
  for (int i = first; i < end; i++)
    taps = otc_min_i64(taps * otc_min_i64(window->axes[i].size, INT32_MAX), INT32_MAX);
  return taps;
}

/* The window along the axes from `first` up to `end` alone. */
static otc_window part_of(otc_window window, otc_expr x, int first, int end) {
  for (int i = 0; i < window.rank; i++)
    if (i < first || i >= end)
      window.axes[i] = (otc_window_axis){1, 1, 1, .span = 1, .positions = x->shape.dims[2 + i]};
  return window;
}

/* Passes save terms if windows overlap. Otherwise they only give vectors whole rows to run along. */
static bool gains_from_passes(const otc_window *window, bool is_channels_last) {
  for (int i = 0; i < window->rank; i++) {
    const otc_window_axis *axis = &window->axes[i];
    if (axis->positions != 1 && (axis->size > axis->stride || !is_channels_last)) return true;
  }
  return false;
}

/* Rows that fill little of a vector, or none once their ends are peeled, cost more than a transpose on either
 * side. */
static bool has_short_rows(const otc_window *window, otc_expr x) {
  enum { VECTOR = 16 };
  const otc_window_axis *row = &window->axes[window->rank - 1];
  otc_size channels = x->shape.dims[1], pixels = otc_count_along(x, ~otc_axis_span(0, 2));
  if (!otc_are_numbers(channels, pixels) || otc_is_symbolic(row->positions) || channels < VECTOR ||
      pixels < VECTOR)
    return false;
  if (row->before || row->after) return x->shape.dims[1 + window->rank] < VECTOR;
  return row->size > row->stride && row->positions > 1 && row->positions < VECTOR / 2;
}

/* Small outer axes share a pass, which then leaves less to store. */
static int end_of_pass(const otc_window *window, int first) {
  enum { MAX_DIRECT_TAPS = 16, MAX_OUTER_TAPS = 9 };
  if (taps_between(window, first, window->rank) <= MAX_DIRECT_TAPS) return window->rank;
  int end = first + 1;
  while (end + 1 < window->rank && taps_between(window, first, end + 1) <= MAX_OUTER_TAPS) end++;
  return end;
}

/* A large window takes several passes, so that 13 by 13 has 26 terms and not 169. Each is stored, since tiles
 * of such short rows cost more in copies than they save. */
static otc_expr reduce_windows(otc_builder *b, otc_window window, otc_fn fn, otc_expr x, otc_expr fill) {
  enum { MAX_PEELED_WIDTH = 5 };
  otc_axes inner = inner_axes(&window);
  bool is_turned = has_short_rows(&window, x) && !otc_is_channels_last(x);
  if (is_turned) x = otc_materialise_channels_last(b, x);
  bool is_channels_last = otc_is_channels_last(x), in_passes = gains_from_passes(&window, is_channels_last);
  otc_expr (*store)(otc_builder *, otc_expr) =
      is_channels_last ? otc_materialise_channels_last : otc_materialise;
  const otc_window_axis *row = &window.axes[window.rank - 1];
  if ((row->before || row->after) &&
      (is_channels_last ? row->size > MAX_PEELED_WIDTH
                        : otc_is_worth_padding(x->shape.dims[1 + window.rank], row->size, row->stride)))
    x = store(b, otc_pad_for_window(b, &window, x, fill));
  for (int first = 0, end; first < window.rank; first = end) {
    end = in_passes ? end_of_pass(&window, first) : window.rank;
    otc_window part = part_of(window, x, first, end);
    x = otc_squeeze(b, otc_reduce(b, fn, inner, otc_slide_window(b, &part, x, fill)), inner);
    if (end < window.rank || is_turned) x = store(b, x);
  }
  return x;
}

/* Turns a row-major position in x into one whose spatial axes run the other way. */
static otc_expr column_major(otc_builder *b, otc_expr x, otc_expr position) {
  otc_expr within = otc_number(b, OTC_I64, 0);
  for (int axis = x->shape.rank - 1; axis >= 2; axis--) {
    otc_size size = x->shape.dims[axis];
    within = otc_add(b, otc_with_size(b, OTC_MUL, within, size), otc_with_size(b, OTC_REM, position, size));
    position = otc_with_size(b, OTC_DIV, position, size);
  }
  return otc_add(b, otc_with_size(b, OTC_MUL, position, otc_count_along(x, ~otc_axis_span(0, 2))), within);
}

otc_expr otc_max_pool(otc_builder *b, otc_expr x) {
  otc_window window = pool_window(b, x);
  otc_axes inner = inner_axes(&window);
  otc_expr lowest = otc_literal(b, x->dtype, otc_lowest(x->dtype));
  bool transposed = otc_attr_flag(b, "storage_order", false);
  if (!otc_wants_output(b, 1)) return reduce_windows(b, window, OTC_MAX, x, lowest);
  otc_expr cells = otc_slide_window(b, &window, x, lowest), top = otc_reduce(b, OTC_MAX, inner, cells);
  otc_expr nowhere = otc_size_literal(b, OTC_I64, otc_count(x));
  otc_expr positions = otc_reshape(b, otc_iota(b, OTC_SHAPE(otc_count(x)), 0), &x->shape);
  positions =
      otc_select(b, otc_is_extreme(b, cells, top), otc_slide_window(b, &window, positions, nowhere), nowhere);
  otc_expr first = otc_squeeze(b, otc_reduce(b, OTC_MIN, inner, positions), inner);
  otc_set_output(b, 1, transposed ? column_major(b, x, first) : first);
  return otc_squeeze(b, top, inner);
}

static otc_expr max_pool(otc_builder *b) { return otc_max_pool(b, otc_input(b, 0)); }

/* How many of a window's cells lie below `limit`, for windows that begin at `start`. */
static otc_expr cells_below(otc_builder *b, const otc_window_axis *axis, otc_expr start, otc_size limit) {
  otc_expr cells = otc_sub(b, otc_size_literal(b, OTC_I64, otc_size_add(limit, axis->dilation - 1)), start);
  if (axis->dilation > 1) cells = otc_with(b, OTC_DIV, cells, (double)axis->dilation);
  return otc_clamp(b, cells, 0, (double)axis->size);
}

/* The cells that count in each window. */
static otc_expr average_divisor(otc_builder *b, const otc_window *window, otc_expr x,
                                bool overhang_is_padding) {
  bool with_padding = otc_attr_nonzero(b, "count_include_pad");
  bool all_count = with_padding && overhang_is_padding;
  otc_expr varying = NULL;
  int64_t fixed = 1;
  for (int i = 0; i < window->rank; i++) {
    const otc_window_axis *axis = &window->axes[i];
    otc_size low = with_padding ? 0 : axis->before, uncounted = with_padding ? 0 : axis->after;
    otc_size high =
        otc_size_add(otc_size_add(axis->before, x->shape.dims[2 + i]), with_padding ? axis->after : 0);
    bool ends_within =
        (!uncounted && !axis->may_overhang) || otc_proven_at_most(otc_window_reach(axis), high);
    if (all_count || (!low && ends_within)) {
      fixed *= axis->size;
      continue;
    }
    otc_expr start =
        otc_with(b, OTC_MUL, otc_positions(b, axis->positions, i, window->rank), (double)axis->stride);
    otc_expr cells = otc_sub(b, cells_below(b, axis, start, high), cells_below(b, axis, start, low));
    if (!otc_proven_at_most(axis->dilation, x->shape.dims[2 + i]))
      cells = otc_with(b, OTC_MAX, cells, 1); /* it may miss the input */
    varying = varying ? otc_mul(b, varying, cells) : cells;
  }
  if (!varying) return otc_size_literal(b, x->dtype, fixed);
  return otc_cast(b, fixed == 1 ? varying : otc_with_size(b, OTC_MUL, varying, fixed), x->dtype);
}

otc_expr otc_average_pool(otc_builder *b, otc_expr x, bool overhang_is_padding) {
  otc_window window = pool_window(b, x);
  otc_expr sum = reduce_windows(b, window, OTC_ADD, x, otc_number(b, x->dtype, 0));
  return otc_div(b, sum, average_divisor(b, &window, x, overhang_is_padding));
}

static otc_expr average_pool(otc_builder *b) {
  /* So ONNX Runtime divides a window that is larger than the padded input. What `ceil_mode` adds never
   * counts. */
  bool overhang_is_padding = otc_opset(b) < 19 && !otc_attr_flag(b, "ceil_mode", false);
  return otc_narrow(b, otc_average_pool(b, otc_float_input(b, 0), overhang_is_padding));
}

static int64_t norm_order(otc_builder *b) {
  return otc_expect_range(b, "p", otc_attr_int(b, "p", 2), 1, INT32_MAX);
}

static otc_expr lp_pool(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  otc_window window = pool_window(b, x);
  int64_t p = norm_order(b);
  otc_expr sum = reduce_windows(b, window, OTC_ADD, otc_lp_term(b, x, p), otc_number(b, x->dtype, 0));
  return otc_narrow(b, otc_lp_root(b, sum, p));
}

static otc_axes spatial_axes(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_expect_rank(b, "X", x, 2, OTC_MAX_RANK);
  return otc_axis_span(2, x->shape.rank);
}

static otc_expr global_average_pool(otc_builder *b) {
  return otc_narrow(b, otc_mean(b, spatial_axes(b), otc_float_input(b, 0)));
}

static otc_expr global_max_pool(otc_builder *b) {
  return otc_reduce(b, OTC_MAX, spatial_axes(b), otc_input(b, 0));
}

static otc_expr global_lp_pool(otc_builder *b) {
  return otc_narrow(b, otc_lp_norm(b, spatial_axes(b), otc_float_input(b, 0), norm_order(b)));
}

#define WINDOW "kernel_shape strides pads auto_pad"

const otc_op otc_pool_ops[] = {
    {"AveragePool", 7, average_pool, WINDOW " count_include_pad", 1, 1},
    {"AveragePool", 10, average_pool, WINDOW " count_include_pad ceil_mode", 1, 1},
    {"AveragePool", 19, average_pool, WINDOW " count_include_pad ceil_mode dilations", 1, 1},
    {"GlobalAveragePool", 1, global_average_pool, "", 1, 1},
    {"GlobalLpPool", 2, global_lp_pool, "p", 1, 1},
    {"GlobalMaxPool", 1, global_max_pool, "", 1, 1},
    {"LpPool", 2, lp_pool, WINDOW " p", 1, 1},
    {"LpPool", 18, lp_pool, WINDOW " p ceil_mode dilations", 1, 1},
    {"MaxPool", 1, max_pool, WINDOW, 1, 1},
    {"MaxPool", 8, max_pool, WINDOW " storage_order", 1, 1},
    {"MaxPool", 10, max_pool, WINDOW " storage_order ceil_mode dilations", 1, 1},
    {0},
};
