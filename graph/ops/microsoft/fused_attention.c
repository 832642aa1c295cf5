/* The attention that ONNX Runtime's optimiser writes: MultiHeadAttention, and Attention and QAttention, which
 * include the projections. */
#include "graph/ops/microsoft/families.h"
#include "graph/ops/microsoft/heads.h"
#include "graph/ops/placement.h"
#include "graph/ops/quantization.h"
#include <float.h>

enum { QUERY, KEY, VALUE, PARTS };

typedef struct {
  otc_expr heads[PARTS]; /* the keys and values include the past */
  otc_size past;         /* its length */
  otc_expr mask;         /* as the node has it, or NULL */
  const char *mask_name;
  otc_expr bias; /* widened, or NULL */
} attention;

/* ---- Masks ---- */

/* A list has each sample's end, and then perhaps its start. The longest form ends with offsets into packed
 * tokens, which say nothing new. */
static otc_expr keys_in_range(otc_builder *b, const attention *a, otc_size batch, otc_size keys) {
  otc_size count = otc_count(a->mask);
  bool has_starts = false;
  if (!otc_size_equal(count, batch)) {
    has_starts = otc_size_equal(count, otc_size_mul(batch, 2));
    if (!has_starts && !otc_size_equal(count, otc_size_add_product(2, batch, 3)))
      otc_refuse(b, "'%s': expected batch, 2 * batch or 3 * batch + 2 elements, got %s", a->mask_name,
                 otc_type_text(b, a->mask));
  }
  otc_expr limits = otc_align(b, otc_cast(b, a->mask, OTC_I64), BATCH, RANK);
  otc_expr positions = otc_positions(b, keys, SIZE, RANK);
  otc_expr inside = otc_binary(b, OTC_LT, positions, otc_slice(b, limits, BATCH, 0, batch, 1));
  if (!has_starts) return inside;
  return otc_binary(b, OTC_AND, inside,
                    otc_binary(b, OTC_GE, positions, otc_slice(b, limits, BATCH, batch, batch, 1)));
}

/* NULL for all. */
static otc_expr unmasked_keys(otc_builder *b, const attention *a, const otc_size *scores) {
  otc_expr mask = a->mask;
  if (!mask) return NULL;
  otc_expect_kind(b, a->mask_name, mask, "i");
  otc_expect_rank(b, a->mask_name, mask, 1, 3);
  if (mask->shape.rank == 1) return keys_in_range(b, a, scores[BATCH], scores[SIZE]);
  if (mask->shape.rank == 3) {
    otc_expect_shape(b, a->mask_name, mask, OTC_SHAPE(scores[BATCH], scores[SEQUENCE], scores[SIZE]));
    return otc_with(b, OTC_GT, otc_unsqueeze(b, mask, 1U << HEADS), 0);
  }
  /* One column adds the same to every score of a row. */
  if (otc_size_equal(mask->shape.dims[1], 1) && !otc_size_equal(scores[SIZE], 1)) return NULL;
  otc_expect_shape(b, a->mask_name, mask, OTC_SHAPE(scores[BATCH], scores[SIZE]));
  return otc_with(b, OTC_GT, otc_unsqueeze(b, mask, 1U << HEADS | 1U << SEQUENCE), 0);
}

/* As in ONNX Runtime, the last query sees all keys, even if there are more new ones than queries. */
static otc_expr earlier_keys(otc_builder *b, const attention *a, const otc_size *scores) {
  otc_expr queries = otc_positions(b, scores[SEQUENCE], SEQUENCE, RANK);
  otc_expr earlier = otc_binary(b, OTC_LE, otc_positions(b, scores[SIZE], SIZE, RANK),
                                otc_with_size(b, OTC_ADD, queries, a->past));
  if (otc_size_at_most(scores[SIZE], otc_size_add(a->past, scores[SEQUENCE]))) return earlier;
  return otc_binary(b, OTC_OR, earlier, otc_with_size(b, OTC_EQ, queries, otc_size_sub(scores[SEQUENCE], 1)));
}

/* All that is added to the scores; NULL for nothing. A later key gets far less than a masked one, so that a
 * row that is masked throughout still cannot see ahead. */
static otc_expr score_offsets(otc_builder *b, const attention *a, otc_expr scores) {
  const otc_size *dims = scores->shape.dims;
  otc_expr unmasked = unmasked_keys(b, a, dims), zero = otc_number(b, scores->dtype, 0), offsets = NULL;
  double filter = otc_attr_float(b, "mask_filter_value", -10000);
  if (unmasked) offsets = otc_select(b, unmasked, zero, otc_number(b, scores->dtype, filter));
  if (otc_attr_flag(b, "unidirectional", false) && !otc_size_equal(dims[SEQUENCE], 1))
    offsets = otc_select(b, earlier_keys(b, a, dims), offsets ? offsets : zero,
                         otc_number(b, scores->dtype, -FLT_MAX));
  return offsets && a->bias ? otc_add(b, offsets, a->bias) : offsets ? offsets : a->bias;
}

static otc_expr masked_scores(otc_builder *b, const attention *a) {
  otc_expr scores = otc_head_scores(b, a->heads[QUERY], a->heads[KEY]), offsets = score_offsets(b, a, scores);
  return offsets ? otc_add(b, scores, offsets) : scores;
}

static otc_expr weigh_values(otc_builder *b, const attention *a, otc_expr scores) {
  otc_expr weights = otc_cast(b, otc_softmax(b, 1U << SIZE, scores), a->heads[VALUE]->dtype);
  return otc_merge_heads(b, otc_matmul(b, weights, a->heads[VALUE]));
}

/* ---- MultiHeadAttention ---- */

enum { BIASES = PARTS, PADDING_MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, BEAMS, INPUT_COUNT };

static otc_expr with_bias(otc_builder *b, otc_expr x, int64_t first) {
  otc_expr biases = otc_optional_input(b, BIASES);
  return biases ? otc_add(b, x, otc_slice(b, biases, 0, first, x->shape.dims[2], 1)) : x;
}

/* Keys and values that are already in heads come from an earlier call, and have their bias. */
static void read_heads(otc_builder *b, otc_expr *heads) {
  static const char *const names[] = {"query", "key", "value"};
  if (!otc_optional_input(b, KEY) || !otc_optional_input(b, VALUE))
    otc_refuse(b, "expected the inputs 'key' and 'value': packed ones are not supported");
  int64_t count = otc_head_count(b, "num_heads");
  otc_expr query = otc_token_input(b, QUERY, "query"), parts[PARTS] = {query};
  otc_expect_kind(b, "query", query, "f");
  bool are_heads = otc_input(b, KEY)->shape.rank == RANK;
  for (int i = KEY; i <= VALUE; i++) {
    if (are_heads) otc_expect_rank(b, names[i], otc_input(b, i), RANK, RANK);
    parts[i] = are_heads ? otc_specialise_axes(b, otc_input(b, i), 1U << HEADS | 1U << SIZE)
                         : otc_token_input(b, i, names[i]);
  }
  int64_t hidden = query->shape.dims[2], size = otc_divide_evenly(b, "the hidden size", hidden, count);
  int64_t value_hidden =
      are_heads ? otc_extent_product(b, count, parts[VALUE]->shape.dims[SIZE]) : parts[VALUE]->shape.dims[2];
  otc_size batch = query->shape.dims[0], keys = parts[KEY]->shape.dims[are_heads ? SEQUENCE : 1];
  if (otc_optional_input(b, BIASES))
    otc_expect_like(b, "bias", otc_input(b, BIASES), query->dtype, OTC_SHAPE(2 * hidden + value_hidden));
  heads[QUERY] = otc_split_heads(b, with_bias(b, query, 0), count);
  for (int i = KEY; i <= VALUE; i++) {
    otc_expect_like(b, names[i], parts[i], query->dtype,
                    are_heads ? OTC_SHAPE(batch, count, keys, i == KEY ? size : value_hidden / count)
                              : OTC_SHAPE(batch, keys, i == KEY ? hidden : value_hidden));
    heads[i] = are_heads ? parts[i] : otc_split_heads(b, with_bias(b, parts[i], i * hidden), count);
  }
}

/* In a beam search, each of the first `past` rows is that of the beam that the sample descends from. */
static otc_expr follow_beams(otc_builder *b, otc_expr x, otc_size past, otc_size capacity) {
  otc_expr beams = otc_input(b, BEAMS), subscripts[RANK];
  otc_expect_kind(b, "cache_indirection", beams, "i");
  otc_expect_rank(b, "cache_indirection", beams, 3, 3);
  otc_size batch = x->shape.dims[BATCH], rows = x->shape.dims[SEQUENCE];
  int64_t width =
      otc_expect_range(b, "the beam width", otc_size_specialise(beams->shape.dims[1]), 1, INT32_MAX);
  otc_expect_shape(b, "cache_indirection", beams,
                   OTC_SHAPE(otc_divide_evenly(b, "the batch", batch, width), width, capacity));
  beams =
      otc_reshape(b, otc_cast(b, otc_slice(b, beams, 2, 0, rows, 1), OTC_I64), OTC_SHAPE(batch, 1, rows, 1));
  otc_expr sample = otc_positions(b, batch, BATCH, RANK), own = otc_with_size(b, OTC_MOD, sample, width);
  beams = otc_select(b, otc_with(b, OTC_LT, beams, 0), otc_size_literal(b, OTC_I64, width), beams);
  beams = otc_select(b, otc_with_size(b, OTC_LT, otc_positions(b, rows, SEQUENCE, RANK), past), beams, own);
  for (int axis = HEADS; axis < RANK; axis++) subscripts[axis] = otc_iota(b, &x->shape, axis);
  subscripts[BATCH] = otc_add(b, otc_sub(b, sample, own), otc_checked_indices(b, beams, width));
  return otc_gather(b, x, &x->shape, subscripts);
}

/* A past of fixed length with `added` after its first `used` rows. */
static otc_expr fill_buffer(otc_builder *b, otc_expr past, otc_expr added, otc_size used) {
  if (!otc_count(added)) return past;
  otc_expr rows = otc_with_size(b, OTC_ADD, otc_iota(b, &added->shape, SEQUENCE), used);
  otc_expr update =
      past->kind == OTC_INPUT ? otc_update(b, past, SEQUENCE, past->shape.dims[SEQUENCE], added, rows) : NULL;
  otc_expr whole = otc_place_in_box(b, OTC_REPLACE, past, &(otc_target_box){.start[SEQUENCE] = used}, added);
  if (update) otc_offer_update(b, update, whole);
  return whole;
}

static void add_past(otc_builder *b, attention *a) {
  if (otc_input(b, KEY)->shape.rank == RANK) otc_refuse(b, "expected no past, since 'key' has 4 axes");
  otc_expect_rank(b, "past_key", otc_input(b, PAST_KEY), RANK, RANK);
  bool is_buffer = otc_optional_input(b, PAST_LENGTH), has_beams = otc_optional_input(b, BEAMS);
  if (has_beams && !is_buffer) otc_refuse(b, "the input 'cache_indirection' needs 'past_sequence_length'");
  otc_size capacity = otc_input(b, PAST_KEY)->shape.dims[SEQUENCE];
  a->past = is_buffer ? otc_length_input(b, PAST_LENGTH, "past_sequence_length", 0) : capacity;
  otc_size total = otc_size_add(a->past, a->heads[KEY]->shape.dims[SEQUENCE]);
  if (is_buffer) otc_expect_size(b, "'past_sequence_length' with the new keys", total, 0, capacity);
  for (int i = KEY; i <= VALUE; i++) {
    otc_expr past = otc_input(b, i - KEY + PAST_KEY), added = a->heads[i];
    otc_shape shape = added->shape;
    shape.dims[SEQUENCE] = capacity;
    otc_expect_like(b, i == KEY ? "past_key" : "past_value", past, added->dtype, &shape);
    otc_expr present = is_buffer ? fill_buffer(b, past, added, a->past)
                                 : otc_concat(b, 2, (otc_expr[]){past, added}, SEQUENCE);
    otc_set_output(b, i, present);
    a->heads[i] = otc_slice(b, present, SEQUENCE, 0, total, 1);
    if (has_beams) a->heads[i] = follow_beams(b, a->heads[i], a->past, capacity);
  }
}

static otc_expr multi_head_attention(otc_builder *b) {
  enum { SCORES_OUTPUT = 3 };
  attention a = {.mask = otc_optional_input(b, PADDING_MASK), .mask_name = "key_padding_mask"};
  read_heads(b, a.heads);
  if (otc_has_both(b, PAST_KEY, "past_key", "past_value"))
    add_past(b, &a);
  else /* the inputs that describe a past then have nothing to say */
    for (int i = KEY; i <= VALUE; i++) otc_set_output(b, i, a.heads[i]);
  a.bias = otc_attention_bias(b, SCORE_BIAS, a.heads[QUERY], a.heads[KEY]->shape.dims[SEQUENCE]);
  otc_expr scores = masked_scores(b, &a);
  if (otc_wants_output(b, SCORES_OUTPUT)) otc_set_output(b, SCORES_OUTPUT, otc_narrow(b, scores));
  return weigh_values(b, &a, scores);
}

/* ---- Attention and QAttention ---- */

enum { INPUT, WEIGHTS, PROJECTION_BIAS };

static void refuse_gpu_attributes(otc_builder *b) {
  if (otc_attr_nonzero(b, "do_rotary")) otc_refuse(b, "attribute 'do_rotary': only 0 is supported");
  if (otc_attr_nonzero(b, "past_present_share_buffer"))
    otc_refuse(b, "attribute 'past_present_share_buffer': only 0 is supported");
}

static otc_expr projection_weights(otc_builder *b, otc_expr x) {
  otc_expect_rank(b, "weights", otc_input(b, WEIGHTS), 2, 2);
  otc_expr weights = otc_specialise_axes(b, otc_input(b, WEIGHTS), 3);
  otc_expect_count(b, "the rows of 'weights'", weights->shape.dims[0], x->shape.dims[2]);
  return weights;
}

static void split_projections(otc_builder *b, otc_expr all, otc_expr *heads) {
  int64_t columns = all->shape.dims[2], count = otc_head_count(b, "num_heads"), sizes[PARTS];
  otc_expr bias = otc_optional_input(b, PROJECTION_BIAS);
  if (bias) {
    otc_expect_like(b, "bias", bias, all->dtype, OTC_SHAPE(columns));
    all = otc_add(b, all, bias);
  }
  otc_ints stated = otc_attr_ints(b, "qkv_hidden_sizes");
  if (stated.count) otc_expect_count(b, "qkv_hidden_sizes", stated.count, PARTS);
  for (int i = 0; i < PARTS; i++)
    sizes[i] = otc_expect_range(
        b, "a hidden size",
        stated.count ? stated.at[i] : otc_divide_evenly(b, "the columns of 'weights'", columns, PARTS), 1,
        columns);
  otc_expect_count(b, "the keys' hidden size", sizes[KEY], sizes[QUERY]);
  otc_expect_count(b, "the columns of 'weights'", columns, 2 * sizes[QUERY] + sizes[VALUE]);
  for (int i = 0; i < PARTS; i++)
    heads[i] = otc_split_heads(b, otc_slice(b, all, 2, i * sizes[QUERY], sizes[i], 1), count);
}

/* The past and the present have the keys and the values along a first axis. */
static void add_stacked_past(otc_builder *b, attention *a, otc_expr past) {
  if (!past && !otc_wants_output(b, 1)) return;
  otc_expect_count(b, "with a past or a present, the size of a value", a->heads[VALUE]->shape.dims[SIZE],
                   a->heads[KEY]->shape.dims[SIZE]);
  otc_expr present = otc_concat(
      b, 2, (otc_expr[]){otc_unsqueeze(b, a->heads[KEY], 1), otc_unsqueeze(b, a->heads[VALUE], 1)}, 0);
  if (past) {
    otc_expect_rank(b, "past", past, 1 + RANK, 1 + RANK);
    otc_shape shape = present->shape;
    a->past = shape.dims[1 + SEQUENCE] = past->shape.dims[1 + SEQUENCE];
    otc_expect_like(b, "past", past, present->dtype, &shape);
    present = otc_concat(b, 2, (otc_expr[]){past, present}, 1 + SEQUENCE);
    for (int i = KEY; i <= VALUE; i++)
      a->heads[i] = otc_squeeze(b, otc_slice(b, present, 0, i - KEY, 1, 1), 1);
  }
  otc_set_output(b, 1, present);
}

static otc_expr projected_attention(otc_builder *b) {
  enum { MASK = PROJECTION_BIAS + 1, PAST, BIAS, USED_LENGTH };
  refuse_gpu_attributes(b);
  otc_refuse_input(b, USED_LENGTH, "past_sequence_length");
  otc_expr x = otc_token_input(b, INPUT, "input"), weights = projection_weights(b, x);
  otc_expect_kind(b, "input", x, "f");
  otc_expect_like(b, "weights", weights, x->dtype, &weights->shape);
  attention a = {.mask = otc_optional_input(b, MASK), .mask_name = "mask_index"};
  split_projections(b, otc_numpy_matmul(b, x, weights), a.heads);
  add_stacked_past(b, &a, otc_optional_input(b, PAST));
  a.bias = otc_attention_bias(b, BIAS, a.heads[QUERY], a.heads[KEY]->shape.dims[SEQUENCE]);
  return weigh_values(b, &a, masked_scores(b, &a));
}

/* One number, or else one for each of `columns`; NULL for an omitted input. */
static otc_expr quantisation_input(otc_builder *b, otc_expr x, const char *name, int64_t columns) {
  if (!x) return NULL;
  if (otc_size_equal(otc_count(x), 1))
    return otc_quantisation_parameter(b, otc_reshape(b, x, &(otc_shape){0}));
  otc_expect_shape(b, name, x, OTC_SHAPE(columns));
  return x;
}

static otc_expr quantised_attention(otc_builder *b) {
  enum { INPUT_SCALE = PROJECTION_BIAS + 1, WEIGHT_SCALE, MASK, INPUT_ZERO, WEIGHT_ZERO, PAST };
  refuse_gpu_attributes(b);
  otc_expr x = otc_token_input(b, INPUT, "input"), weights = projection_weights(b, x);
  int64_t columns = weights->shape.dims[1];
  otc_expr sums = otc_matmul_of_integers(
      b, x, quantisation_input(b, otc_optional_input(b, INPUT_ZERO), "input_zero_point", 1), weights,
      quantisation_input(b, otc_optional_input(b, WEIGHT_ZERO), "weight_zero_point", columns));
  otc_expr scale = otc_mul(b, quantisation_input(b, otc_float_input(b, INPUT_SCALE), "input_scale", 1),
                           quantisation_input(b, otc_float_input(b, WEIGHT_SCALE), "weight_scale", columns));
  otc_expr all = otc_mul(b, otc_cast(b, sums, scale->dtype), scale);
  attention a = {.mask = otc_optional_input(b, MASK), .mask_name = "mask_index"};
  split_projections(b, otc_cast(b, all, otc_input(b, INPUT_SCALE)->dtype), a.heads);
  add_stacked_past(b, &a, otc_optional_input(b, PAST));
  return weigh_values(b, &a, masked_scores(b, &a));
}

#define MULTI_HEAD "num_heads scale mask_filter_value unidirectional"
#define PROJECTED MULTI_HEAD " do_rotary past_present_share_buffer"

const otc_op otc_fused_attention_ops[] = {
    /* rotary_embedding_dim concerns only do_rotary, which is refused. */
    {"Attention", 1, projected_attention, PROJECTED " qkv_hidden_sizes rotary_embedding_dim", 2, 7,
     .runs = OTC_RUNS_IN_LIBRARY},
    {"MultiHeadAttention", 1, multi_head_attention, MULTI_HEAD, 1, INPUT_COUNT, .runs = OTC_RUNS_IN_LIBRARY},
    {"QAttention", 1, quantised_attention, PROJECTED, 5, 9, .runs = OTC_RUNS_IN_LIBRARY},
    {0},
};
