/* GroupQueryAttention, whose samples each have a cache of their own length, and the rotary embeddings. */
#include "graph/ir/packed.h"
#include "graph/ops/layers.h"
#include "graph/ops/microsoft/families.h"
#include "graph/ops/microsoft/heads.h"
#include "graph/ops/placement.h"
#include <math.h>

/* ---- Rotation ---- */

/* The inputs at `index` and after it are the cosines and sines. */
static int64_t angle_count(otc_builder *b, int index) {
  otc_expr cosines = otc_input(b, index);
  otc_expect_rank(b, "cos_cache", cosines, 2, 2);
  otc_expect_like(b, "cos_cache", cosines, otc_input(b, 0)->dtype, &cosines->shape);
  otc_expect_like(b, "sin_cache", otc_input(b, index + 1), cosines->dtype, &cosines->shape);
  return otc_expect_range(b, "the width of 'cos_cache'", otc_size_specialise(cosines->shape.dims[1]), 1,
                          INT32_MAX);
}

/* `positions` broadcast to [batch, 1, sequence, pairs]. */
static otc_expr rotate(otc_builder *b, otc_expr x, int index, otc_expr positions, int64_t pairs,
                       bool interleaved) {
  otc_shape shape = otc_broadcast_shapes(b, &positions->shape, OTC_SHAPE(1, 1, 1, pairs));
  otc_expr subscripts[] = {positions, otc_iota(b, &shape, SIZE)};
  otc_expr cosine = otc_widen(b, otc_gather(b, otc_input(b, index), &shape, subscripts)),
           sine = otc_widen(b, otc_gather(b, otc_input(b, index + 1), &shape, subscripts));
  return otc_narrow(b, otc_rotate_pairs(b, otc_widen(b, x), cosine, sine, interleaved));
}

/* One for each token, or else counted from the first element. */
static otc_expr given_positions(otc_builder *b, otc_expr ids, otc_expr x, bool is_offset) {
  otc_size batch = x->shape.dims[BATCH], tokens = x->shape.dims[SEQUENCE];
  otc_expect_kind(b, "position_ids", ids, "i");
  ids = otc_cast(b, ids, OTC_I64);
  /* A negative one does not count from the end, so it is moved out of range. */
  ids = otc_select(b, otc_with(b, OTC_LT, ids, 0), otc_number(b, OTC_I64, (double)OTC_MAX_EXTENT), ids);
  if (is_offset) {
    otc_expect_size(b, "the size of 'position_ids'", otc_count(ids), 1, OTC_MAX_EXTENT);
    otc_expr first = otc_slice(b, otc_reshape(b, ids, OTC_SHAPE(otc_count(ids))), 0, 0, 1, 1);
    return otc_add(b, otc_positions(b, tokens, SEQUENCE, RANK), first);
  }
  otc_expect_shape(b, "position_ids", ids, OTC_SHAPE(batch, tokens));
  return otc_reshape(b, ids, OTC_SHAPE(batch, 1, tokens, 1));
}

/* A token has a time, a row and a column, and each pair turns by one of them. Sections of 3, 2 and 1 pairs
 * are laid out as t t t r r c, or interleaved as t r c t r t. */
static otc_expr multimodal_positions(otc_builder *b, otc_expr ids, otc_expr x, int64_t pairs) {
  enum { STREAMS = 3 };
  otc_size batch = x->shape.dims[BATCH], tokens = x->shape.dims[SEQUENCE];
  otc_expect_shape(b, "position_ids", ids, OTC_SHAPE(STREAMS, batch, tokens));
  otc_ints sections = otc_attr_ints(b, "mrope_section");
  otc_expect_count(b, "mrope_section", sections.count, STREAMS);
  bool is_interleaved = otc_attr_flag(b, "mrope_layout", false);
  otc_expr pair = otc_positions(b, pairs, SIZE, RANK), positions = NULL;
  int64_t first = 0;
  for (int i = 0; i < STREAMS; i++) {
    int64_t count = otc_expect_range(b, "mrope_section", sections.at[i], 0, pairs);
    otc_expr stream = given_positions(b, otc_squeeze(b, otc_slice(b, ids, 0, i, 1, 1), 1), x, false);
    otc_expr is_used =
        is_interleaved
            ? otc_binary(b, OTC_AND, otc_with(b, OTC_EQ, otc_with_size(b, OTC_MOD, pair, STREAMS), i),
                         otc_with_size(b, OTC_LT, pair, STREAMS * count))
            : otc_with_size(b, OTC_GE, pair, first);
    positions = positions ? otc_select(b, is_used, stream, positions) : stream;
    first += count;
  }
  otc_expect_count(b, "the sum of 'mrope_section'", first, pairs);
  return positions;
}

enum { ONE_POSITION, MULTIMODAL };

static otc_expr rotary_embedding(otc_builder *b) {
  enum { INPUT, IDS, TABLES };
  otc_expr x = otc_input(b, INPUT), ids = otc_input(b, IDS);
  otc_expect_kind(b, "input", x, "f");
  otc_expect_rank(b, "input", x, RANK - 1, RANK);
  if (otc_attr_float(b, "scale", 1) != 1) otc_refuse(b, "attribute 'scale': only 1 is supported");
  if (otc_attr_nonzero(b, "is_packed_batching"))
    otc_refuse(b, "attribute 'is_packed_batching': only 0 is supported");
  int64_t angles = angle_count(b, TABLES),
          heads = otc_expect_range(b, "num_heads", otc_attr_int(b, "num_heads", 0), 0, INT32_MAX),
          rotated = otc_attr_int(b, "rotary_embedding_dim", 0);
  bool is_packed = x->shape.rank != RANK;
  if (is_packed) {
    x = otc_token_input(b, INPUT, "input");
    if (rotated && !heads) otc_refuse(b, "attribute 'rotary_embedding_dim' needs 'num_heads'");
    x = otc_split_heads(
        b, x, heads ? heads : otc_divide_evenly(b, "the hidden size", x->shape.dims[2], 2 * angles));
  }
  x = otc_specialise_axes(b, x, 1U << SIZE);
  int64_t size = x->shape.dims[SIZE];
  if (!otc_expect_range(b, "rotary_embedding_dim", rotated, 0, size)) rotated = size;
  int64_t pairs = otc_divide_evenly(b, "the rotated size", rotated, 2);
  otc_expect_count(b, "the width of 'cos_cache'", angles, pairs);
  bool is_offset = ids->shape.rank < 2 && otc_size_equal(otc_count(ids), 1);
  otc_expr positions = otc_variant(b) == MULTIMODAL ? multimodal_positions(b, ids, x, pairs)
                                                    : given_positions(b, ids, x, is_offset);
  x = rotate(b, x, TABLES, positions, pairs, otc_attr_flag(b, "interleaved", false));
  return is_packed ? otc_merge_heads(b, x) : x;
}

/* ---- GroupQueryAttention ---- */

enum {
  QUERY,
  KEY,
  VALUE,
  PAST_KEY,
  PAST_VALUE,
  LAST_POSITIONS,
  TOTAL,
  COSINES,
  SINES,
  POSITIONS,
  BIAS,
  SINKS
};
enum { KEY_SCALE = SINKS + 1, VALUE_SCALE, QUERY_NORM, KEY_NORM, QUERY_COUNTS, INPUT_COUNT };

typedef struct {
  otc_expr heads[3]; /* of the queries, and of the new keys and values */
  otc_size total;    /* no sample has more tokens */
  otc_size kept;     /* the past's rows */
  otc_size length;   /* the present's */
  int64_t window;    /* 0 for none */
  bool is_causal, evicts;
  bool is_prompt; /* there is no past, and the samples may be padded on the right */
  /* For each sample, as [batch, 1, 1, 1]: */
  otc_row_range tokens; /* the positions of its queries that are not padding */
  otc_expr origin;      /* the position in the first row of a cache that evicts */
  otc_expr is_valid;    /* if not, the run fails */
} grouped;

static void read_heads(otc_builder *b, otc_expr *heads) {
  static const char *const names[] = {"query", "key", "value"};
  int64_t queries = otc_head_count(b, "num_heads"), keys = otc_head_count(b, "kv_num_heads");
  otc_divide_evenly(b, "'num_heads'", queries, keys);
  otc_expr query = otc_token_input(b, QUERY, "query");
  otc_expect_kind(b, "query", query, "f");
  const otc_size *dims = query->shape.dims;
  otc_expect_size(b, "the query's length", dims[1], 1, OTC_MAX_EXTENT);
  bool is_packed = !otc_has_both(b, KEY, "key", "value");
  int64_t size = otc_divide_evenly(b, "the hidden size", dims[2], is_packed ? queries + 2 * keys : queries);
  /* A layer that shares another's cache adds no keys to it. */
  bool adds = is_packed || otc_count(otc_input(b, KEY)) || !otc_optional_input(b, PAST_KEY);
  for (int64_t i = QUERY, first = 0; i <= VALUE; i++) {
    int64_t count = i == QUERY ? queries : keys;
    otc_expr x =
        is_packed ? otc_slice(b, query, 2, first, count * size, 1) : otc_token_input(b, (int)i, names[i]);
    otc_expect_like(b, names[i], x, query->dtype,
                    OTC_SHAPE(dims[0], adds || i == QUERY ? dims[1] : 0, count * size));
    heads[i] = otc_split_heads(b, x, count);
    first += count * size;
  }
}

static void read_window(otc_builder *b, grouped *g) {
  int64_t window = otc_attr_int(b, "local_window_size", -1);
  g->window = window == -1 ? 0 : otc_expect_range(b, "local_window_size", window, 1, INT32_MAX);
  g->is_causal = otc_attr_flag(b, "causal", true);
  g->evicts = otc_attr_flag(b, "sliding_window_cache", false);
  if (g->window && !g->is_causal) otc_refuse(b, "attribute 'local_window_size' needs 'causal'");
  if (g->evicts && (!g->window || !otc_optional_input(b, PAST_KEY) || !otc_count(g->heads[KEY])))
    otc_refuse(b, "attribute 'sliding_window_cache' needs 'local_window_size', a past and new keys");
}

static void read_sizes(otc_builder *b, grouped *g) {
  otc_size tokens = g->heads[QUERY]->shape.dims[SEQUENCE];
  if (otc_has_both(b, PAST_KEY, "past_key", "past_value")) {
    otc_expect_rank(b, "past_key", otc_input(b, PAST_KEY), RANK, RANK);
    g->kept = otc_input(b, PAST_KEY)->shape.dims[SEQUENCE];
  }
  g->total = otc_length_input(b, TOTAL, "total_sequence_length", tokens);
  if (g->evicts) otc_expect_size(b, "the length of 'past_key'", g->kept, g->window, OTC_MAX_EXTENT);
  if (!otc_count(g->heads[KEY])) otc_expect_size(b, "total_sequence_length", g->total, 0, g->kept);
  g->length = g->evicts ? g->kept : otc_size_max(g->kept, g->total);
  g->is_prompt = !otc_optional_input(b, QUERY_COUNTS) && otc_size_equal(g->total, tokens);
}

static otc_expr per_sample(otc_builder *b, const grouped *g, int index, const char *name) {
  otc_expr x = otc_input(b, index);
  otc_size batch = g->heads[QUERY]->shape.dims[BATCH];
  otc_expect_kind(b, name, x, "i");
  otc_expect_count(b, name, otc_count(x), batch);
  return otc_cast(b, otc_reshape(b, x, OTC_SHAPE(batch, 1, 1, 1)), OTC_I64);
}

static otc_expr is_between(otc_builder *b, otc_expr x, otc_size low, otc_size high) {
  return otc_binary(b, OTC_AND, otc_with_size(b, OTC_GE, x, low), otc_with_size(b, OTC_LE, x, high));
}

/* Lengths that do not fit the cache fail the run. Until it ends, such a sample starts at 0. */
static void read_lengths(otc_builder *b, grouped *g) {
  otc_size tokens = g->heads[QUERY]->shape.dims[SEQUENCE], added = g->heads[KEY]->shape.dims[SEQUENCE];
  otc_expr end = otc_with(b, OTC_ADD, per_sample(b, g, LAST_POSITIONS, "seqlens_k"), 1);
  otc_expr count = g->is_prompt ? end : otc_size_literal(b, OTC_I64, tokens),
           fits = is_between(b, end, 1, g->total);
  if (otc_optional_input(b, QUERY_COUNTS)) {
    if (!g->is_causal || !added) otc_refuse(b, "the input 'query_seqlens' needs 'causal' and new keys");
    count = per_sample(b, g, QUERY_COUNTS, "query_seqlens");
    fits = otc_binary(b, OTC_AND, fits, is_between(b, count, 0, tokens));
  }
  otc_expr start = otc_sub(b, end, count);
  fits = otc_binary(b, OTC_AND, fits, is_between(b, start, 0, g->evicts ? g->total : g->kept));
  if (!g->evicts)
    fits = otc_binary(b, OTC_AND, fits, otc_with_size(b, OTC_LE, start, otc_size_sub(g->length, added)));
  otc_size choices = otc_size_add(g->total, 1);
  start = otc_checked_indices(b, otc_select(b, fits, start, otc_size_literal(b, OTC_I64, choices)), choices);
  g->tokens = (otc_row_range){start, otc_add(b, start, count)};
  g->is_valid = fits;
}

static void normalise_heads(otc_builder *b, grouped *g) {
  static const char *const weights[] = {"q_norm_weight", "k_norm_weight"}, *const epsilons[] = {
                                                                               "q_norm_epsilon",
                                                                               "k_norm_epsilon"};
  for (int i = QUERY; i <= KEY; i++) {
    otc_expr x = g->heads[i], weight = otc_input(b, QUERY_NORM + i);
    otc_expect_like(b, weights[i], weight, x->dtype, OTC_SHAPE(x->shape.dims[SIZE]));
    double epsilon = otc_attr_float(b, epsilons[i], otc_attr_float(b, "qk_norm_epsilon", 1e-6F));
    x = otc_rms_normalise(b, 1U << SIZE, otc_widen(b, x), epsilon).value;
    g->heads[i] = otc_narrow(b, otc_mul(b, x, otc_widen(b, weight)));
  }
}

static void rotate_heads(otc_builder *b, grouped *g) {
  otc_expr query = g->heads[QUERY], ids = otc_optional_input(b, POSITIONS);
  if (!otc_has_both(b, COSINES, "cos_cache", "sin_cache"))
    otc_refuse(b, "attribute 'do_rotary' needs the inputs 'cos_cache' and 'sin_cache'");
  int64_t pairs = otc_expect_range(b, "the width of 'cos_cache'", angle_count(b, COSINES), 1,
                                   query->shape.dims[SIZE] / 2);
  otc_expr positions = otc_positions(b, query->shape.dims[SEQUENCE], SEQUENCE, RANK);
  if (ids)
    positions = given_positions(b, ids, query, g->is_prompt);
  else if (!g->is_prompt)
    positions = otc_add(b, positions, g->tokens.start);
  if (!ids && otc_optional_input(b, QUERY_COUNTS)) /* padding may lie beyond the tables */
    positions = otc_binary(b, OTC_MIN, positions, otc_with(b, OTC_SUB, g->tokens.end, 1));
  for (int i = QUERY; i <= KEY && otc_count(g->heads[i]); i++)
    g->heads[i] =
        rotate(b, g->heads[i], COSINES, positions, pairs, otc_attr_flag(b, "rotary_interleaved", false));
}

/* -- A cache of signed bytes, or of 4-bit codes that are 8 too large -- */

typedef struct {
  otc_expr scales; /* NULL for a cache of floats */
  int bits;
} cache_format;

static cache_format format_of(otc_builder *b, int index, otc_expr heads) {
  enum { NONE, PER_TENSOR, PER_CHANNEL };
  const char *attribute = index == KEY ? "k_quant_type" : "v_quant_type",
             *name = index == KEY ? "k_scale" : "v_scale";
  int kind = otc_attr_choice(b, attribute, "NONE PER_TENSOR PER_CHANNEL");
  int64_t bits = otc_attr_int(b, "kv_cache_bit_width", 0);
  otc_expr scales = otc_optional_input(b, index - KEY + KEY_SCALE);
  if (!scales != (kind == NONE))
    otc_refuse(b, "expected both '%s' and '%s' or neither, got one", attribute, name);
  if (scales ? bits != 4 && bits != 8 : bits != 0)
    otc_refuse(b, "attribute 'kv_cache_bit_width': expected %s, got %" PRId64,
               scales ? "4 or 8" : "0 for a cache of floats", bits);
  if (!scales) return (cache_format){0};
  const otc_shape *shape =
      kind == PER_TENSOR ? OTC_SHAPE(1) : OTC_SHAPE(heads->shape.dims[HEADS], 1, heads->shape.dims[SIZE]);
  otc_expect_kind(b, name, scales, "f");
  otc_expect_count(b, name, otc_count(scales), otc_shape_count(shape));
  return (cache_format){otc_cast(b, otc_reshape(b, scales, shape), OTC_F32), (int)bits};
}

static otc_expr encode(otc_builder *b, cache_format format, otc_expr x) {
  if (!format.scales) return x;
  double most = format.bits == 8 ? 127 : 7;
  x = otc_unary(b, OTC_ROUND, otc_div(b, otc_cast(b, x, OTC_F32), format.scales));
  x = otc_clamp(b, x, -most - 1, most);
  if (format.bits == 8) return otc_cast(b, x, OTC_I8);
  int64_t bytes = otc_divide_evenly(b, "the size of a head", x->shape.dims[SIZE], 2);
  x = otc_with(b, OTC_ADD, x, 8);
  otc_expr low = otc_slice(b, x, SIZE, 0, bytes, 2), high = otc_slice(b, x, SIZE, 1, bytes, 2);
  return otc_cast(b, otc_add(b, low, otc_with(b, OTC_MUL, high, 16)), OTC_U8);
}

static otc_expr decode(otc_builder *b, cache_format format, otc_expr x) {
  if (!format.scales) return x;
  x = format.bits == 8 ? otc_cast(b, x, OTC_F32)
                       : otc_with(b, OTC_SUB, otc_cast(b, otc_unpack_codes(b, x, SIZE, 4), OTC_F32), 8);
  return otc_narrow(b, otc_mul(b, x, format.scales));
}

/* -- The cache -- */

/* How many of so many tokens are gone. A full cache drops at once all that the next window does not need. */
static otc_expr evicted(otc_builder *b, const grouped *g, otc_expr tokens) {
  otc_expr excess = otc_with(b, OTC_MAX, otc_with(b, OTC_SUB, tokens, (double)g->window), 0);
  return otc_sub(b, excess, otc_with_size(b, OTC_MOD, excess, otc_size_sub(g->length, g->window - 1)));
}

/* Returns the past and the new rows, since the first queries may need some that the present has dropped. */
static otc_expr slide_cache(otc_builder *b, const grouped *g, int index, otc_expr past, otc_expr added) {
  otc_row_range range = {otc_sub(b, g->tokens.start, g->origin), otc_sub(b, g->tokens.end, g->origin)};
  otc_expr all = otc_place_rows(b, past, added, range, otc_size_add(g->length, added->shape.dims[SEQUENCE]));
  otc_expr rows = otc_add(b, otc_positions(b, g->length, SEQUENCE, RANK),
                          otc_sub(b, evicted(b, g, g->tokens.end), g->origin));
  otc_set_output(b, index, otc_take_rows(b, all, g->length, rows));
  return all;
}

static otc_expr extend_cache(otc_builder *b, const grouped *g, int index, otc_expr past, otc_expr added) {
  otc_size count = added->shape.dims[SEQUENCE];
  otc_row_range range = g->tokens;
  if (g->is_prompt) range.end = otc_size_literal(b, OTC_I64, count); /* its padding is stored too */
  otc_expr present = !count ? past
                     : g->is_prompt && !g->kept
                         ? added
                         : otc_write_rows(b, past, added, range, g->length, g->is_valid);
  otc_set_output(b, index, present);
  return otc_slice(b, present, SEQUENCE, 0, g->total, 1);
}

/* Sets the present, and returns the keys or values that the queries may see. */
static otc_expr cached(otc_builder *b, const grouped *g, int index) {
  cache_format format = format_of(b, index, g->heads[index]);
  otc_expr added = encode(b, format, g->heads[index]), past = otc_optional_input(b, index - KEY + PAST_KEY);
  otc_shape shape = added->shape;
  shape.dims[SEQUENCE] = g->kept;
  if (past) otc_expect_like(b, index == KEY ? "past_key" : "past_value", past, added->dtype, &shape);
  return decode(b, format, (g->evicts ? slide_cache : extend_cache)(b, g, index, past, added));
}

/* -- The weights -- */

/* A query that is padding sees what the last real one does, so no row is masked throughout. */
static otc_expr visible_keys(otc_builder *b, const grouped *g, otc_expr keys) {
  otc_expr last = otc_with(b, OTC_SUB, g->tokens.end, 1);
  otc_size tokens = g->heads[QUERY]->shape.dims[SEQUENCE];
  if (g->is_causal && tokens != 1)
    last =
        otc_binary(b, OTC_MIN, last, otc_add(b, otc_positions(b, tokens, SEQUENCE, RANK), g->tokens.start));
  otc_expr visible = otc_binary(b, OTC_LE, keys, last);
  if (!g->window) return visible;
  return otc_binary(b, OTC_AND, visible,
                    otc_binary(b, OTC_GT, keys, otc_with(b, OTC_SUB, last, (double)g->window)));
}

/* With a column for each of the `columns` of the scores, which are at the positions `keys`. */
static otc_expr bias_of(otc_builder *b, const grouped *g, otc_expr keys, otc_size columns) {
  otc_expr bias = otc_attention_bias(b, BIAS, g->heads[QUERY], g->total);
  if (!bias) return NULL;
  if (!g->evicts)
    return otc_pad_axis(b, bias, SIZE, 0, otc_size_sub(columns, g->total), otc_number(b, bias->dtype, 0));
  otc_shape shape = bias->shape;
  shape.dims[BATCH] = keys->shape.dims[BATCH];
  bias = otc_broadcast(b, bias, &shape);
  shape.dims[SIZE] = columns;
  return otc_take_elements(
      b, bias, SIZE, otc_broadcast(b, otc_with_size(b, OTC_MIN, keys, otc_size_sub(g->total, 1)), &shape));
}

/* Each head's score for a further key, whose value is 0; NULL if there is none. */
static otc_expr sink_scores(otc_builder *b, otc_expr query) {
  otc_expr sinks = otc_optional_input(b, SINKS);
  bool is_smooth = otc_attr_int(b, "smooth_softmax", -1) == 1;
  if (!sinks) return is_smooth ? otc_number(b, otc_compute_type(query->dtype), 0) : NULL;
  otc_expect_like(b, "head_sink", sinks, query->dtype, OTC_SHAPE(query->shape.dims[HEADS]));
  return otc_align(b, otc_widen(b, sinks), HEADS, RANK);
}

static void show_scores(otc_builder *b, const grouped *g, otc_expr scores, otc_expr visible,
                        otc_expr weights) {
  enum { OUTPUT = 3, NONE = 0, SCORES, WEIGHTS };
  int64_t shown = otc_expect_range(b, "qk_output", otc_attr_int(b, "qk_output", NONE), NONE, WEIGHTS);
  if (!otc_wants_output(b, OUTPUT)) return;
  if (shown == NONE) otc_refuse(b, "the output 'output_qk' needs the attribute 'qk_output'");
  if (g->evicts) otc_refuse(b, "the output 'output_qk' is not supported with 'sliding_window_cache'");
  otc_expr all = shown == SCORES ? otc_select(b, visible, scores, otc_number(b, scores->dtype, 0)) : weights;
  otc_set_output(b, OUTPUT, otc_narrow(b, otc_slice(b, all, SIZE, 0, g->total, 1)));
}

static otc_expr attend(otc_builder *b, const grouped *g, otc_expr key, otc_expr value) {
  otc_expr query = g->heads[QUERY], sinks = sink_scores(b, query), zero = otc_number(b, query->dtype, 0);
  otc_size rows = key->shape.dims[SEQUENCE], columns = otc_size_add(rows, sinks != NULL);
  key = otc_share_heads(b, otc_pad_axis(b, key, SEQUENCE, 0, sinks != NULL, zero), query);
  value = otc_share_heads(b, otc_pad_axis(b, value, SEQUENCE, 0, sinks != NULL, zero), query);
  otc_expr column = otc_positions(b, columns, SIZE, RANK),
           keys = g->evicts ? otc_add(b, column, g->origin) : column;
  otc_expr visible = visible_keys(b, g, keys), bias = bias_of(b, g, keys, columns);
  otc_expr hidden = otc_number(b, otc_compute_type(query->dtype), -INFINITY);
  if (sinks) hidden = otc_select(b, otc_with_size(b, OTC_EQ, column, rows), sinks, hidden);
  otc_expr scores = otc_head_scores(b, query, key);
  double cap = otc_attr_float(b, "softcap", 0);
  if (cap > 0) scores = otc_soft_cap(b, scores, cap);
  if (bias) scores = otc_add(b, scores, bias);
  otc_expr weights = otc_softmax(b, 1U << SIZE, otc_select(b, visible, scores, hidden));
  show_scores(b, g, scores, visible, weights);
  return otc_merge_heads(b, otc_matmul(b, otc_narrow(b, weights), value));
}

static otc_expr group_query_attention(otc_builder *b) {
  grouped g = {0};
  read_heads(b, g.heads);
  read_window(b, &g);
  read_sizes(b, &g);
  read_lengths(b, &g);
  if (g.evicts) g.origin = evicted(b, &g, g.tokens.start);
  if (otc_has_both(b, QUERY_NORM, "q_norm_weight", "k_norm_weight")) normalise_heads(b, &g);
  if (otc_attr_flag(b, "do_rotary", false)) rotate_heads(b, &g);
  otc_expr key = cached(b, &g, KEY), value = cached(b, &g, VALUE);
  return attend(b, &g, key, value);
}

#define ROTARY "interleaved num_heads rotary_embedding_dim scale is_packed_batching"
#define GROUPED                                                                                              \
  "num_heads kv_num_heads scale softcap causal local_window_size sliding_window_cache do_rotary "            \
  "rotary_interleaved smooth_softmax qk_output k_quant_type v_quant_type kv_cache_bit_width "                \
  "qk_norm_epsilon q_norm_epsilon k_norm_epsilon"

const otc_op otc_grouped_attention_ops[] = {
    {"GroupQueryAttention", 1, group_query_attention, GROUPED, 1, INPUT_COUNT, .runs = OTC_RUNS_IN_LIBRARY,
     .indices = "'seqlens_k' or a position"},
    {"RotaryEmbedding", 1, rotary_embedding, ROTARY, 4, 4, ONE_POSITION},
    {"MRotaryEmbedding", 1, rotary_embedding, ROTARY " mrope_section mrope_layout", 4, 4, MULTIMODAL},
    {0},
};
