/* Splits a reduction into parts and a second pass over their results, in a fixed order. A variance or a
 * softmax's sum normally waits for the mean or maximum, and reads the data again. Here each part uses its
 * own, and the second pass corrects for that: these are the parallel forms of Welford's method and online
 * softmax.
 *
 * Take a softmax of [1, 3, 2, 5] in two parts. Their maxima are 3 and 5, and their sums are e^-2 + 1 and
 * e^-3 + 1. The second pass finds the maximum 5, and multiplies the first sum by e^(3 - 5) before it adds
 * them. That gives e^-4 + e^-2 + e^-3 + 1, as the unsplit sum would. */
#include "graph/passes/exactness.h"
#include "graph/passes/rewrite.h"

#include <math.h>

enum { ROW_PART = 8192, FEW_COLUMNS = 1 << 14, SECTOR_BYTES = 32 };

/* LogSoftmax counts the elements that equal the maximum, and sums the exponentials of the others. */
typedef enum { ALL_TERMS, TIES, BELOW_MAXIMUM } summed_terms;

/* The sum of exp(y - centre) or of (y - centre)^2. */
typedef struct {
  otc_expr y, centre; /* NULL if the reduction is neither */
  bool exponential;
  summed_terms terms;
} centred_sum;

static otc_expr uncast(otc_expr value) {
  while (value->kind == OTC_CAST && otc_is_float(value->operands[0]->dtype)) value = value->operands[0];
  return value;
}

static bool is_square(otc_expr term) {
  otc_scalar exponent;
  if (term->fn == OTC_MUL) return term->operands[0] == term->operands[1];
  return term->fn == OTC_POW && otc_is_splat(term->operands[1], &exponent) && exponent.f == 2;
}

static bool is_all(otc_expr value, double wanted) {
  otc_scalar number;
  return otc_is_float(value->dtype) && otc_is_splat(value, &number) && number.f == wanted;
}

static bool tests_for_zero(otc_expr value) {
  return otc_is_map(value, OTC_EQ) && is_all(value->operands[1], 0);
}

/* Whether `term` is d == 0 ? 1 : 0. */
static bool counts_ties(otc_expr term) {
  return otc_is_map(term, OTC_SELECT) && tests_for_zero(term->operands[0]) && is_all(term->operands[1], 1) &&
         is_all(term->operands[2], 0);
}

/* Whether `term` is d == 0 ? 0 : exp(d). */
static bool skips_ties(otc_expr term) {
  return otc_is_map(term, OTC_SELECT) && tests_for_zero(term->operands[0]) && is_all(term->operands[1], 0) &&
         otc_is_map(term->operands[2], OTC_EXP) &&
         term->operands[2]->operands[0] == term->operands[0]->operands[0];
}

static centred_sum as_centred_sum(otc_expr value) {
  if (value->kind != OTC_REDUCE || value->fn != OTC_ADD || !otc_is_float(value->dtype))
    return (centred_sum){0};
  otc_expr term = uncast(value->operands[0]);
  summed_terms terms = ALL_TERMS;
  if (counts_ties(term)) terms = TIES;
  if (skips_ties(term)) terms = BELOW_MAXIMUM;
  if (terms != ALL_TERMS) term = term->operands[0];
  bool exponential = terms != ALL_TERMS || otc_is_map(term, OTC_EXP);
  if (!exponential && (term->kind != OTC_MAP || !is_square(term))) return (centred_sum){0};
  otc_expr difference = uncast(term->operands[0]);
  if (difference->kind != OTC_MAP || difference->fn != OTC_SUB || !otc_is_expansion(difference->operands[1]))
    return (centred_sum){0};
  otc_expr spread = difference->operands[1], centre = spread->operands[0];
  if (!otc_shape_equal(&centre->shape, &value->shape)) return (centred_sum){0};
  for (int axis = 0; axis < value->shape.rank; axis++)
    if (value->shape.dims[axis] > 1 && (spread->view->axis[axis] != axis || spread->view->step[axis] != 1))
      return (centred_sum){0};
  return (centred_sum){difference->operands[0], centre, exponential, terms};
}

/* The maximum or sum of y that the centre comes from, or NULL. */
static otc_expr leader_of(otc_expr value) {
  centred_sum sum = as_centred_sum(value);
  if (!sum.y) return NULL;
  otc_expr source = uncast(sum.centre);
  if (!sum.exponential && source->kind == OTC_MAP && (source->fn == OTC_DIV || source->fn == OTC_MUL))
    source = uncast(source->operands[0]);
  bool leads = source->kind == OTC_REDUCE && source->axes == value->axes &&
               source->fn == (sum.exponential ? OTC_MAX : OTC_ADD);
  return leads && uncast(source->operands[0]) == uncast(sum.y) ? source : NULL;
}

/* The split axis becomes [parts, length, ways]: a part takes every `ways`th element of its stretch. */
typedef struct {
  otc_shape whole, flat; /* the operand's shape, and the one in which the axis is chosen */
  otc_axes axes;
  int axis;
  otc_size parts;
  int64_t length, ways;
} split;

static otc_axes within_parts(const split *s) {
  otc_axes outer = s->axes & ((1U << s->axis) - 1), inner = s->axes >> (s->axis + 1);
  return outer | 1U << (s->axis + 1) | inner << (s->axis + 3);
}

static otc_size padding(const split *s) {
  return otc_size_sub(otc_size_mul(s->parts, s->length * s->ways), s->flat.dims[s->axis]);
}

static otc_shape with_split_axis(const split *s, const otc_shape *shape, otc_size parts, int64_t length,
                                 int64_t ways) {
  otc_shape result = {shape->rank + 2};
  for (int k = 0; k < shape->rank; k++) result.dims[k + (k > s->axis ? 2 : 0)] = shape->dims[k];
  result.dims[s->axis] = parts;
  result.dims[s->axis + 1] = length;
  result.dims[s->axis + 2] = ways;
  return result;
}

static otc_expr in_parts(otc_builder *b, const split *s, otc_expr x, otc_scalar fill) {
  otc_size before[OTC_MAX_RANK] = {0}, after[OTC_MAX_RANK] = {0};
  after[s->axis] = padding(s);
  otc_shape shape = with_split_axis(s, &s->flat, s->parts, s->length, s->ways);
  return otc_reshape(
      b, otc_pad(b, otc_reshape(b, x, &s->flat), before, after, otc_literal(b, x->dtype, fill)), &shape);
}

/* Sums and products are collected in float32. A minimum or maximum is exact in any type. */
static otc_expr partial(otc_builder *b, const split *s, otc_fn fn, otc_expr x) {
  if (fn == OTC_ADD || fn == OTC_MUL) x = otc_cast(b, x, otc_compute_type(x->dtype));
  return otc_reduce(b, fn, within_parts(s), in_parts(b, s, x, otc_fn_identity(fn, x->dtype)));
}

static otc_expr beside_parts(otc_builder *b, const split *s, otc_expr result) {
  otc_shape reduced = s->flat;
  for (int k = 0; k < reduced.rank; k++) reduced.dims[k] = s->axes >> k & 1 ? 1 : reduced.dims[k];
  otc_shape shape = with_split_axis(s, &reduced, 1, 1, 1);
  return otc_widen(b, otc_reshape(b, result, &shape));
}

static otc_expr partial_exponentials(otc_builder *b, const split *s, centred_sum sum) {
  otc_expr top = otc_widen(b, partial(b, s, OTC_MAX, sum.y)), nothing = otc_number(b, top->dtype, -INFINITY);
  otc_expr shift = otc_select(b, otc_binary(b, OTC_EQ, top, nothing), otc_number(b, top->dtype, 0), top);
  otc_expr d = otc_sub(b, otc_widen(b, in_parts(b, s, sum.y, otc_lowest(sum.y->dtype))), shift);
  otc_expr gap = otc_sub(b, top, beside_parts(b, s, sum.centre)), terms = otc_unary(b, OTC_EXP, d);
  if (sum.terms == ALL_TERMS)
    return otc_mul(b, otc_reduce(b, OTC_ADD, within_parts(s), terms), otc_unary(b, OTC_EXP, gap));
  otc_expr zero = otc_number(b, d->dtype, 0), is_tie = otc_with(b, OTC_EQ, d, 0),
           leads = otc_with(b, OTC_EQ, gap, 0);
  otc_expr ties =
      otc_reduce(b, OTC_ADD, within_parts(s), otc_select(b, is_tie, otc_number(b, d->dtype, 1), zero));
  if (sum.terms == TIES) return otc_select(b, leads, ties, zero);
  otc_expr others = otc_reduce(b, OTC_ADD, within_parts(s), otc_select(b, is_tie, zero, terms));
  return otc_select(b, leads, others, otc_mul(b, otc_add(b, others, ties), otc_unary(b, OTC_EXP, gap)));
}

static otc_expr part_sizes(otc_builder *b, const split *s, otc_dtype type) {
  otc_size others = 1;
  otc_shape ones = {s->flat.rank};
  for (int k = 0; k < ones.rank; k++) {
    ones.dims[k] = 1;
    if (s->axes >> k & 1 && k != s->axis) others = otc_size_mul(others, s->flat.dims[k]);
  }
  if (!padding(s)) return otc_size_literal(b, type, otc_size_mul(others, s->length));
  otc_shape shape = with_split_axis(s, &ones, s->parts, 1, s->ways);
  otc_expr first =
      otc_add(b, otc_with(b, OTC_MUL, otc_iota(b, &shape, s->axis), (double)(s->length * s->ways)),
              otc_iota(b, &shape, s->axis + 2));
  otc_expr left =
      otc_sub(b, otc_size_literal(b, OTC_I64, otc_size_add(s->flat.dims[s->axis], s->ways - 1)), first);
  otc_expr taken = otc_with(b, OTC_MIN, otc_with(b, OTC_DIV, left, (double)s->ways), (double)s->length);
  return otc_cast(b, otc_mul(b, taken, otc_size_literal(b, OTC_I64, others)), type);
}

/* With d = y - own and e = own - centre, the squares sum to sum(d^2) + e * (2 * sum(d) + n * e). The sum of d
 * would be 0 but for the rounding of `own`, which matters when the mean is large and the spread small. */
static otc_expr partial_squares(otc_builder *b, const split *s, centred_sum sum) {
  otc_expr y = otc_widen(b, sum.y), n = part_sizes(b, s, y->dtype), zero = otc_number(b, y->dtype, 0);
  otc_expr own = otc_div(b, partial(b, s, OTC_ADD, y), otc_binary(b, OTC_MAX, n, otc_number(b, y->dtype, 1)));
  otc_expr d = otc_sub(b, in_parts(b, s, y, (otc_scalar){0}), own),
           e = otc_sub(b, own, beside_parts(b, s, sum.centre));
  otc_expr everywhere = otc_broadcast(b, otc_number(b, OTC_BOOL, 1), &s->whole);
  if (padding(s)) d = otc_select(b, in_parts(b, s, everywhere, (otc_scalar){0}), d, zero);
  otc_expr drift = otc_reduce(b, OTC_ADD, within_parts(s), d);
  otc_expr correction = otc_mul(b, e, otc_add(b, otc_add(b, drift, drift), otc_mul(b, n, e)));
  return otc_add(b, otc_reduce(b, OTC_ADD, within_parts(s), otc_mul(b, d, d)), correction);
}

typedef struct {
  const otc_split_limits *limits;
  bool *in_pair; /* by id: a centred sum or its leader */
} splitting;

static bool is_along_rows(otc_expr value) {
  int last = value->shape.rank - 1;
  while (value->operands[0]->shape.dims[last] == 1) last--;
  return value->axes >> last & 1;
}

static otc_size reduced_length(otc_expr value) {
  otc_size length = 1;
  for (int axis = 0; axis < value->shape.rank; axis++)
    if (value->axes >> axis & 1) length = otc_size_mul(length, value->operands[0]->shape.dims[axis]);
  return length;
}

/* A bucket is too wide to say whether a row can be kept, so lengths and counts are guarded and the rest is
 * typical. */
static bool needs_split(const otc_split_limits *limits, otc_expr value, bool in_pair) {
  int64_t results = otc_typical_count(value);
  otc_size length = reduced_length(value);
  if (is_along_rows(value))
    return (results <= limits->few_rows && otc_size_at_most(limits->long_row, length)) ||
           (in_pair && otc_size_below(limits->kept_row, length));
  return otc_typical_count(value->operands[0]) >= limits->large_columns &&
         (in_pair || results <= FEW_COLUMNS) && otc_size_typical(length) > 2 * limits->column_part &&
         otc_size_at_most(limits->large_columns, otc_count(value->operands[0]));
}

/* Prefers a length that needs no padding and keeps vectors whole. */
static int64_t choose_length(otc_size extent, int64_t most, int64_t inner) {
  for (int64_t length = most; 2 * length > most; length--)
    if (otc_size_multiple(extent) % length == 0 && length * inner % 8 == 0) return length;
  return most;
}

static split choose_split(const otc_split_limits *limits, otc_expr value) {
  otc_expr x = value->operands[0];
  split s = {x->shape, x->shape, value->axes, __builtin_ctz(value->axes), .ways = 1};
  if (otc_count(value) == 1) s = (split){x->shape, {1, {otc_count(x)}}, 1, 0, .ways = 1};
  for (int axis = s.axis; axis < s.flat.rank; axis++)
    if (s.axes >> axis & 1 && otc_size_typical(s.flat.dims[axis]) > otc_size_typical(s.flat.dims[s.axis]))
      s.axis = axis;
  int64_t others = 1, inner = 1;
  for (int axis = 0; axis < s.flat.rank; axis++) {
    if (axis != s.axis && s.axes >> axis & 1) others *= otc_size_typical(s.flat.dims[axis]);
    if (axis > s.axis) inner *= otc_size_multiple(s.flat.dims[axis]);
  }
  bool rows = is_along_rows(value);
  /* Interleaved, the rows of a part all start alike within a sector. */
  int64_t per_sector = SECTOR_BYTES / otc_dtypes[otc_is_half(uncast(x)->dtype) ? OTC_F16 : OTC_F32].size;
  if (!rows && limits->aligns_columns) s.ways = per_sector / otc_gcd(per_sector, inner);
  otc_size stretches = otc_size_ceil_div(s.flat.dims[s.axis], s.ways);
  int64_t most = otc_max_i64((rows ? ROW_PART : limits->column_part) / others, 1);
  s.length = choose_length(stretches, otc_min_i64(most, otc_size_typical(stretches)), rows ? inner : 8);
  s.parts = otc_size_ceil_div(stretches, s.length);
  return s;
}

static otc_expr split_rule(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                           const void *context) {
  (void)uses;
  const splitting *pass = context;
  if (value->kind != OTC_REDUCE || value->shape.rank > OTC_MAX_RANK - 2 ||
      !needs_split(pass->limits, value, pass->in_pair[old->id]))
    return value;
  split s = choose_split(pass->limits, value);
  centred_sum sum = pass->in_pair[old->id] && leader_of(old) ? as_centred_sum(value) : (centred_sum){0};
  otc_expr parts = !sum.y ? partial(b, &s, value->fn, value->operands[0])
                          : (sum.exponential ? partial_exponentials : partial_squares)(b, &s, sum);
  otc_expr total = otc_reduce(b, value->fn, 1U << s.axis | 1U << (s.axis + 2), parts);
  return otc_cast(b, otc_reshape(b, total, &value->shape), value->dtype);
}

otc_status otc_split_long_reductions(otc_graph *graph, const otc_split_limits *limits) {
  otc_arena scratch = {0};
  splitting pass = {limits, OTC_NEW(&scratch, bool, graph->values.count)};
  const otc_uses *uses = otc_graph_uses(graph, &scratch);
  const bool *exact = otc_find_exact_values(graph, uses, &scratch);
  for (int id = 0; id < graph->values.count; id++) {
    otc_expr leader = uses[id].live && !exact[id] ? leader_of(graph->values.at[id]) : NULL;
    if (leader) pass.in_pair[id] = pass.in_pair[leader->id] = true;
  }
  otc_status status = otc_rewrite(graph, split_rule, &pass);
  otc_arena_release(&scratch);
  return status;
}
