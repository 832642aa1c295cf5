/* Attention, FlexAttention and RotaryEmbedding. They work on [batch, heads, sequence, size]. The first and
 * last also take the heads packed into the last axis of [batch, sequence, heads * size]. */
#include "graph/ops/attention.h"
#include "graph/ops/placement.h"
#include <math.h>

otc_expr otc_split_heads(otc_builder *b, otc_expr x, int64_t heads) {
  x = otc_split_axis(b, x, 2, heads, otc_divide_evenly(b, "the hidden size", x->shape.dims[2], heads));
  return otc_swap_axes(b, x, HEADS, SEQUENCE);
}

otc_expr otc_merge_heads(otc_builder *b, otc_expr x) {
  return otc_merge_axes(b, otc_swap_axes(b, x, HEADS, SEQUENCE), 2);
}

static otc_expr unpack_heads(otc_builder *b, otc_expr x, const char *name, const char *head_count) {
  otc_expect_rank(b, name, x, RANK - 1, RANK);
  x = otc_specialise_axes(b, x, x->shape.rank == RANK ? 1U << HEADS | 1U << SIZE : 1U << 2);
  if (x->shape.rank == RANK) {
    int64_t stated = otc_attr_int(b, head_count, 0);
    if (stated && stated != x->shape.dims[HEADS])
      otc_refuse(b, "attribute '%s': expected %" PRId64 ", as in '%s', got %" PRId64, head_count,
                 x->shape.dims[HEADS], name, stated);
    return x;
  }
  return otc_split_heads(b, x, otc_attr_positive(b, head_count));
}

/* Gives a result the form of input 0. */
static otc_expr repack_heads(otc_builder *b, otc_expr y) {
  return otc_input(b, 0)->shape.rank == RANK ? y : otc_merge_heads(b, y);
}

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, VALID_LENGTHS };

otc_expr otc_share_heads(otc_builder *b, otc_expr x, otc_expr query) {
  return otc_repeat_each(
      b, x, HEADS, otc_divide_evenly(b, "the query's heads", query->shape.dims[HEADS], x->shape.dims[HEADS]));
}

/* Keys or values after their past. */
static otc_expr cached_heads(otc_builder *b, int index, const char *name, otc_expr query) {
  otc_expr x = unpack_heads(b, otc_input(b, index), name, "kv_num_heads");
  otc_expr past = otc_optional_input(b, index - KEY + PAST_KEY);
  if (past) x = otc_concat(b, 2, (otc_expr[]){past, x}, SEQUENCE);
  otc_set_output(b, index, x);
  return otc_share_heads(b, x, query);
}

otc_expr otc_scaled_scores(otc_builder *b, otc_expr query, otc_expr key, double scale) {
  key = otc_swap_axes(b, key, SEQUENCE, SIZE);
  if (query->dtype != OTC_F16) return otc_with(b, OTC_MUL, otc_widen(b, otc_matmul(b, query, key)), scale);
  /* The unscaled product could overflow float16. */
  return otc_widen(b, otc_matmul(b, otc_narrow(b, otc_with(b, OTC_MUL, otc_widen(b, query), scale)), key));
}

static otc_expr scaled_scores(otc_builder *b, otc_expr query, otc_expr key) {
  bool stated = otc_find_attr(b, "scale", OTC_ATTR_FLOAT);
  double scale = stated ? otc_attr_float(b, "scale", 1) : 1 / sqrt((double)query->shape.dims[SIZE]);
  return otc_scaled_scores(b, query, key, scale);
}

otc_expr otc_soft_cap(otc_builder *b, otc_expr scores, double cap) {
  return otc_with(b, OTC_MUL, otc_unary(b, OTC_TANH, otc_with(b, OTC_DIV, scores, cap)), cap);
}

/* A mask that is shorter than the keys excludes the rest. NULL if there is none. */
static otc_expr given_mask(otc_builder *b, otc_expr scores) {
  otc_expr mask = otc_optional_input(b, MASK);
  if (!mask) return NULL;
  otc_expect_rank(b, "attn_mask", mask, 0, RANK);
  mask = otc_unsqueeze(b, mask, otc_axis_span(0, RANK - mask->shape.rank));
  bool logical = mask->dtype == OTC_BOOL;
  if (!logical) mask = otc_cast(b, mask, scores->dtype);
  otc_size length = mask->shape.dims[SIZE];
  if ((otc_opset(b) < 24 || !otc_input(b, MASK)->shape.rank) && otc_size_equal(length, 1)) return mask;
  if (otc_size_equal(length, scores->shape.dims[SIZE])) return mask;
  return otc_pad_axis(b, mask, SIZE, 0, otc_size_max(otc_size_sub(scores->shape.dims[SIZE], length), 0),
                      otc_number(b, mask->dtype, logical ? 0 : -INFINITY));
}

/* `x` may be NULL, for true. */
static otc_expr both(otc_builder *b, otc_expr x, otc_expr y) { return x ? otc_binary(b, OTC_AND, x, y) : y; }

/* -1 is no bound. */
static int64_t window_size(otc_builder *b, const char *name) {
  return otc_min_i64(otc_expect_range(b, name, otc_attr_int(b, name, -1), -1, INT64_MAX), OTC_MAX_EXTENT);
}

/* The keys that causality, the window and the lengths leave to each query; NULL for all. */
static otc_expr visible_keys(otc_builder *b, otc_expr scores) {
  const otc_size *dims = scores->shape.dims;
  otc_expr past = otc_optional_input(b, PAST_KEY), lengths = otc_optional_input(b, VALID_LENGTHS);
  otc_expr keys = otc_positions(b, dims[SIZE], SIZE, RANK), visible = NULL;
  otc_expr queries = otc_positions(b, dims[SEQUENCE], SEQUENCE, RANK);
  if (lengths) {
    otc_expect_shape(b, "nonpad_kv_seqlen", lengths, OTC_SHAPE(dims[BATCH]));
    lengths = otc_align(b, lengths, BATCH, RANK);
    visible = otc_binary(b, OTC_LT, keys, lengths);
  }
  /* The queries follow the past, or end where the valid keys do. */
  if (past)
    queries = otc_with_size(b, OTC_ADD, queries, past->shape.dims[SEQUENCE]);
  else if (lengths)
    queries = otc_add(b, queries, otc_with_size(b, OTC_SUB, lengths, dims[SEQUENCE]));
  int64_t left = window_size(b, "left_window_size"), right = window_size(b, "right_window_size");
  if (otc_attr_flag(b, "is_causal", false)) right = 0;
  if (right >= 0) {
    otc_expr last = right ? otc_with_size(b, OTC_ADD, queries, right) : queries;
    visible = both(b, visible, otc_binary(b, OTC_LE, keys, last));
  }
  if (left < 0) return visible;
  return both(b, visible, otc_binary(b, OTC_GE, keys, otc_with_size(b, OTC_SUB, queries, left)));
}

/* All masks as one term to add to the scores, no larger than it must be; NULL if there is none. */
static otc_expr mask_bias(otc_builder *b, otc_expr scores) {
  otc_expr mask = given_mask(b, scores), visible = visible_keys(b, scores);
  if (mask && mask->dtype == OTC_BOOL) {
    visible = both(b, visible, mask);
    mask = NULL;
  }
  if (!visible) return mask;
  return otc_select(b, visible, mask ? mask : otc_number(b, scores->dtype, 0),
                    otc_number(b, scores->dtype, -INFINITY));
}

/* The bias decides which rows are fully masked, not the scores, so that a NaN in another row stays. */
static otc_expr zero_masked_rows(otc_builder *b, otc_expr weights, otc_expr bias) {
  bool sees_first_key = !otc_optional_input(b, MASK) && !otc_optional_input(b, VALID_LENGTHS) &&
                        window_size(b, "left_window_size") < 0;
  if (!bias || sees_first_key) return weights;
  bias = otc_unsqueeze(b, bias, otc_axis_span(0, RANK - bias->shape.rank));
  otc_expr masked = otc_with(b, OTC_EQ, otc_reduce(b, OTC_MAX, 1U << SIZE, bias), -INFINITY);
  return otc_select(b, masked, otc_number(b, weights->dtype, 0), weights);
}

static otc_dtype softmax_precision(otc_builder *b, otc_expr scores) {
  otc_dtype precision = otc_attr_dtype(b, "softmax_precision", scores->dtype);
  if (!otc_is_float(precision))
    otc_refuse(b, "attribute 'softmax_precision': expected a float type, got %s", otc_dtypes[precision].name);
  return precision;
}

static otc_expr attention_weights(otc_builder *b, otc_expr scores, otc_dtype precision) {
  return otc_softmax(b, 1U << SIZE, otc_widen(b, otc_cast(b, scores, precision)));
}

static otc_expr weigh_values(otc_builder *b, otc_expr weights, otc_expr value) {
  return otc_narrow(b, otc_matmul(b, otc_cast(b, weights, value->dtype), value));
}

static otc_expr attention(otc_builder *b) {
  otc_expect_kind(b, "Q", otc_input(b, QUERY), "f");
  if (!otc_optional_input(b, PAST_KEY) != !otc_optional_input(b, PAST_VALUE))
    otc_refuse(b, "expected both 'past_key' and 'past_value' or neither, got one");
  otc_expr query = unpack_heads(b, otc_input(b, QUERY), "Q", "q_num_heads");
  otc_expr key = cached_heads(b, KEY, "K", query), value = cached_heads(b, VALUE, "V", query);
  otc_expr scores = scaled_scores(b, query, key), capped = scores, bias = mask_bias(b, scores);
  double cap = otc_attr_float(b, "softcap", 0);
  if (cap != 0) capped = otc_soft_cap(b, scores, cap);
  otc_expr masked = bias ? otc_add(b, capped, otc_broadcast(b, bias, &scores->shape)) : capped;
  otc_expr weights = zero_masked_rows(b, attention_weights(b, masked, softmax_precision(b, scores)), bias);
  otc_expr stages[] = {scores, capped, masked, weights};
  if (otc_wants_output(b, 3)) {
    int64_t shown = otc_attr_int(b, "qk_matmul_output_mode", 0);
    otc_set_output(b, 3, otc_narrow(b, stages[otc_expect_range(b, "qk_matmul_output_mode", shown, 0, 3)]));
  }
  return repack_heads(b, weigh_values(b, weights, value));
}

/* What the subgraph `name` makes of x, which it takes as `type`; x if the node has no such subgraph. */
static otc_expr modify(otc_builder *b, const char *name, otc_expr x, otc_dtype type) {
  const otc_attr *attr = otc_find_attr(b, name, OTC_ATTR_GRAPH);
  if (!attr) return x;
  if (attr->graph->inputs.count != 1 || attr->graph->outputs.count != 1)
    otc_refuse(b, "'%s': expected 1 input and 1 output, got %d and %d", name, attr->graph->inputs.count,
               attr->graph->outputs.count);
  otc_expr given = otc_cast(b, x, type), result;
  otc_call_body(b, attr->graph, &given, &result);
  if (otc_is_collection(result) || result->dtype != type || !otc_shape_equal(&result->shape, &x->shape))
    otc_refuse(b, "'%s': expected a result of %s, got %s", name, otc_type_text(b, given),
               otc_type_text(b, result));
  return result;
}

static otc_expr flex_attention(otc_builder *b) {
  otc_expr query = otc_input(b, QUERY), key = otc_input(b, KEY), value = otc_input(b, VALUE);
  otc_expect_kind(b, "Q", query, "f");
  otc_expect_rank(b, "Q", query, RANK, RANK);
  otc_expect_rank(b, "K", key, RANK, RANK);
  otc_expect_rank(b, "V", value, RANK, RANK);
  otc_expr scores = scaled_scores(b, query, otc_share_heads(b, key, query));
  otc_dtype precision = softmax_precision(b, scores);
  otc_expr weights = attention_weights(b, modify(b, "score_mod", scores, precision), precision);
  return weigh_values(b, modify(b, "prob_mod", weights, precision), otc_share_heads(b, value, query));
}

otc_expr otc_rotate_pairs(otc_builder *b, otc_expr x, otc_expr cosine, otc_expr sine, bool interleaved) {
  int64_t size = x->shape.dims[SIZE], pairs = cosine->shape.dims[SIZE], rotated = 2 * pairs;
  otc_expr real = otc_slice(b, x, SIZE, 0, pairs, interleaved ? 2 : 1);
  otc_expr imaginary = otc_slice(b, x, SIZE, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  otc_expr halves[] = {otc_sub(b, otc_mul(b, cosine, real), otc_mul(b, sine, imaginary)),
                       otc_add(b, otc_mul(b, sine, real), otc_mul(b, cosine, imaginary))};
  for (int i = 0; interleaved && i < 2; i++) halves[i] = otc_unsqueeze(b, halves[i], 1U << RANK);
  otc_expr y =
      interleaved ? otc_merge_axes(b, otc_concat(b, 2, halves, RANK), SIZE) : otc_concat(b, 2, halves, SIZE);
  if (rotated < size)
    y = otc_concat(b, 2, (otc_expr[]){y, otc_slice(b, x, SIZE, rotated, size - rotated, 1)}, SIZE);
  return y;
}

/* The cosines or sines, as [batch, 1, sequence, pairs]. */
static otc_expr rotation_table(otc_builder *b, int index, const char *name, otc_expr x, int64_t pairs) {
  otc_expr table = otc_input(b, index), positions = otc_optional_input(b, 3);
  if (positions) {
    otc_expect_rank(b, name, table, 2, 2);
    otc_expect_rank(b, "position_ids", positions, 2, 2);
    table = otc_take(b, table, 0, positions);
  }
  otc_size batch = table->shape.rank && otc_size_equal(table->shape.dims[0], 1) ? 1 : x->shape.dims[BATCH];
  otc_expect_shape(b, name, table, OTC_SHAPE(batch, x->shape.dims[SEQUENCE], pairs));
  return otc_unsqueeze(b, otc_widen(b, table), 1U << HEADS);
}

static otc_expr rotary_embedding(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  if (x->shape.rank != RANK) x = unpack_heads(b, x, "X", "num_heads"); /* else the attribute has no say */
  x = otc_specialise_axes(b, x, 1U << SIZE);
  int64_t size = x->shape.dims[SIZE];
  int64_t rotated =
      otc_expect_range(b, "rotary_embedding_dim", otc_attr_int(b, "rotary_embedding_dim", 0), 0, size);
  if (!rotated) rotated = size;
  int64_t pairs = otc_divide_evenly(b, "the rotated size", rotated, 2);
  otc_expr cosine = rotation_table(b, 1, "cos_cache", x, pairs),
           sine = rotation_table(b, 2, "sin_cache", x, pairs);
  otc_expr y = otc_rotate_pairs(b, x, cosine, sine, otc_attr_flag(b, "interleaved", false));
  return otc_narrow(b, repack_heads(b, y));
}

#define ATTENTION "is_causal q_num_heads kv_num_heads scale softcap softmax_precision qk_matmul_output_mode"

const otc_op otc_attention_ops[] = {
    {"Attention", 23, attention, ATTENTION, 3, 6, .runs = OTC_RUNS_IN_LIBRARY},
    {"Attention", 24, attention, ATTENTION, 3, 7, .runs = OTC_RUNS_IN_LIBRARY},
    {"Attention", 25, attention, ATTENTION " left_window_size right_window_size", 3, 7,
     .runs = OTC_RUNS_IN_LIBRARY},
    {"RotaryEmbedding", 23, rotary_embedding, "interleaved num_heads rotary_embedding_dim", 3, 4},
    {0},
};

const otc_op otc_flex_attention_op = {"FlexAttention",
                                      1,
                                      flex_attention,
                                      "scale softmax_precision score_mod prob_mod",
                                      3,
                                      3,
                                      .runs = OTC_RUNS_IN_LIBRARY};
