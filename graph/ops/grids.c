/* Sampling at positions that a tensor gives. */
#include "graph/ir/layouts.h"
#include "graph/ops/support.h"

typedef enum { LINEAR, NEAREST, CUBIC } filter;
typedef enum { ZEROS, BORDER, REFLECTION } padding;
enum { MAX_TAPS = 4, MAX_GRID_RANK = 3 };

typedef struct {
  filter filter;
  padding padding;
  bool corners;
} method;

/* One of the elements that a sample reads along one axis. `weight` and `inside` may be NULL. */
typedef struct {
  otc_expr index, weight, inside;
} tap;

typedef struct {
  int count;
  tap at[MAX_TAPS];
} taps;

/* Mirrors a position about the ends of the axis until it lies between them. */
static otc_expr reflect(otc_builder *b, const method *how, otc_expr position, otc_size size) {
  double low = how->corners ? 0 : -0.5;
  otc_size span = otc_size_sub(size, how->corners);
  if (otc_size_equal(span, 0)) return position;
  otc_expr phase = otc_with_size(b, OTC_REM, otc_unary(b, OTC_ABS, otc_with(b, OTC_SUB, position, low)),
                                 otc_size_mul(2, span));
  return otc_sub(b, otc_with(b, OTC_ADD, otc_size_literal(b, position->dtype, span), low),
                 otc_unary(b, OTC_ABS, otc_with_size(b, OTC_SUB, phase, span)));
}

/* `position` is whole, but may be far outside the axis, or NaN. */
static tap tap_at(otc_builder *b, const method *how, otc_expr position, otc_size size, otc_expr weight) {
  if (how->padding == REFLECTION) position = reflect(b, how, position, size);
  otc_expr first = otc_number(b, position->dtype, 0),
           last = otc_size_literal(b, position->dtype, otc_size_sub(size, 1));
  otc_expr clamped =
      otc_select(b, otc_binary(b, OTC_GT, position, first), otc_binary(b, OTC_MIN, position, last), first);
  return (tap){otc_cast(b, clamped, otc_index_type_for(size)), weight,
               how->padding == ZEROS ? otc_binary(b, OTC_EQ, clamped, position) : NULL};
}

static otc_expr polynomial(otc_builder *b, otc_expr x, const double coefficients[4]) {
  otc_expr sum = otc_number(b, x->dtype, coefficients[0]);
  for (int i = 1; i < 4; i++) sum = otc_with(b, OTC_ADD, otc_mul(b, sum, x), coefficients[i]);
  return sum;
}

/* `coordinate` runs from -1 to 1 over the axis. */
static taps taps_along(otc_builder *b, const method *how, otc_expr coordinate, otc_size size) {
  /* Each tap's weight under Keys' cubic with a = -0.75, by falling powers of the position's fraction. */
  static const double cubic[MAX_TAPS][4] = {
      {-0.75, 1.5, -0.75, 0}, {1.25, -2.25, 0, 1}, {-1.25, 1.5, 0.75, 0}, {0.75, -0.75, 0, 0}};
  otc_expr position =
      otc_with_size(b, OTC_MUL, otc_with(b, OTC_ADD, coordinate, 1), otc_size_sub(size, how->corners));
  position = otc_with(b, OTC_MUL, how->corners ? position : otc_with(b, OTC_SUB, position, 1), 0.5);
  /* Farther out every tap reads the same, and an infinite position would have no weights. */
  if (how->padding != REFLECTION)
    position = otc_binary(b, OTC_MIN, otc_with(b, OTC_MAX, position, -2.5),
                          otc_with(b, OTC_ADD, otc_size_literal(b, position->dtype, size), 1.5));
  if (how->filter == NEAREST)
    return (taps){1, {tap_at(b, how, otc_unary(b, OTC_ROUND, position), size, NULL)}};
  otc_expr whole = otc_unary(b, OTC_FLOOR, position), fraction = otc_sub(b, position, whole);
  taps all = {how->filter == LINEAR ? 2 : MAX_TAPS};
  for (int t = 0; t < all.count; t++) {
    otc_expr weight = how->filter == CUBIC ? polynomial(b, fraction, cubic[t])
                      : t                  ? fraction
                                           : otc_sub(b, otc_number(b, fraction->dtype, 1), fraction);
    int offset = t + 1 - all.count / 2;
    all.at[t] = tap_at(b, how, offset ? otc_with(b, OTC_ADD, whole, offset) : whole, size, weight);
  }
  return all;
}

/* The weighted sum over the taps of `axis` and those after it, with the subscripts before it settled. */
static otc_expr sample(otc_builder *b, otc_expr x, const otc_shape *shape, const taps *all,
                       otc_expr *subscripts, int axis) {
  if (axis == x->shape.rank) return otc_gather(b, x, shape, subscripts);
  otc_expr sum = NULL;
  for (int t = 0; t < all[axis].count; t++) {
    const tap *here = &all[axis].at[t];
    subscripts[axis] = here->index;
    otc_expr term = sample(b, x, shape, all, subscripts, axis + 1);
    if (here->inside) term = otc_select(b, here->inside, term, otc_number(b, x->dtype, 0));
    if (here->weight) term = otc_mul(b, term, otc_cast(b, here->weight, x->dtype));
    sum = sum ? otc_add(b, sum, term) : term;
  }
  return sum;
}

static otc_expr grid_sample(otc_builder *b) {
  method how = {
      otc_attr_choice(b, "mode", otc_opset(b) < 20 ? "bilinear nearest bicubic" : "linear nearest cubic"),
      otc_attr_choice(b, "padding_mode", "zeros border reflection"), otc_attr_nonzero(b, "align_corners")};
  otc_expr x = how.filter == NEAREST ? otc_input(b, 0) : otc_float_input(b, 0), grid = otc_float_input(b, 1);
  otc_expect_rank(b, "X", x, 3, 2 + MAX_GRID_RANK);
  int rank = x->shape.rank, last = rank - 1;
  otc_expect_rank(b, "grid", grid, rank, rank);
  otc_shape expected = grid->shape, shape = {rank, {x->shape.dims[0], x->shape.dims[1]}};
  expected.dims[0] = x->shape.dims[0];
  expected.dims[last] = rank - 2;
  otc_expect_shape(b, "grid", grid, &expected);
  taps all[2 + MAX_GRID_RANK] = {0};
  for (int axis = 2; axis < rank; axis++) { /* the grid lists the innermost coordinate first */
    otc_expr coordinate = otc_squeeze(b, otc_slice(b, grid, last, last - axis, 1, 1), 1U << last);
    all[axis] = taps_along(b, &how, otc_unsqueeze(b, coordinate, 1U << 1), x->shape.dims[axis]);
    shape.dims[axis] = grid->shape.dims[axis - 1];
  }
  otc_expr subscripts[OTC_MAX_RANK] = {otc_iota(b, &shape, 0), otc_iota(b, &shape, 1)};
  bool along_channels = otc_samples_along_channels(x, otc_typical_count(grid) / (rank - 2), 1);
  otc_expr y = sample(b, along_channels ? otc_with_channels_last(b, x) : x, &shape, all, subscripts, 2);
  return otc_narrow(b, along_channels ? otc_materialise_channels_last(b, y) : y);
}

static otc_expr affine_grid(otc_builder *b) {
  otc_expr theta = otc_float_input(b, 0);
  otc_ints size = otc_input_sizes(b, 1, "size");
  int spatial = (int)otc_expect_range(b, "the length of size", size.count, 4, 5) - 2, rank = spatial + 2;
  bool corners = otc_attr_nonzero(b, "align_corners");
  otc_expect_shape(b, "theta", theta, OTC_SHAPE(size.at[0], spatial, spatial + 1));
  theta = otc_unsqueeze(b, theta, otc_axis_span(1, 1 + spatial));
  otc_expr grid = otc_squeeze(b, otc_slice(b, theta, rank, spatial, 1, 1), 1U << rank);
  otc_shape row = {0}; /* whole rows of the terms are stored, as a point is too short for a vector */
  for (int column = 0; column < spatial; column++) {
    otc_size count = otc_expect_size(b, "size", size.at[size.count - 1 - column], 1, OTC_MAX_EXTENT);
    otc_expr step =
        otc_with_size(b, OTC_DIV, otc_number(b, OTC_F64, 2), otc_size_max(otc_size_sub(count, corners), 1));
    otc_expr first = otc_with(b, OTC_SUB, otc_with(b, OTC_MUL, step, corners ? 0 : 0.5), 1);
    otc_expr coordinate = otc_cast(b, otc_positions(b, count, spatial - column, rank), theta->dtype);
    coordinate =
        otc_add(b, otc_mul(b, coordinate, otc_cast(b, step, theta->dtype)), otc_cast(b, first, theta->dtype));
    otc_expr slope = otc_squeeze(b, otc_slice(b, theta, rank, column, 1, 1), 1U << rank);
    if (column) slope = otc_materialise(b, otc_broadcast(b, slope, &row));
    grid = otc_add(b, grid, otc_mul(b, coordinate, slope));
    if (!column) grid = otc_materialise(b, grid), row = grid->shape;
  }
  return otc_narrow(b, grid);
}

const otc_op otc_grid_ops[] = {
    {"AffineGrid", 20, affine_grid, "align_corners", 2, 2},
    {"GridSample", 16, grid_sample, "mode padding_mode align_corners", 2, 2},
    {0},
};
