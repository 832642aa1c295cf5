/* The layers of linear-attention and state-space models, which pass a state of fixed size from call to call.
 */
#include "graph/ops/layers.h"
#include "graph/ops/placement.h"
#include <math.h>

/* ---- CausalConvWithState ---- */

otc_expr otc_causal_conv(otc_builder *b) {
  enum { INPUT, WEIGHT, BIAS, PAST };
  otc_expr x = otc_input(b, INPUT), weight = otc_specialise_axes(b, otc_float_input(b, WEIGHT), ~0U),
           past = otc_optional_input(b, PAST);
  otc_expect_rank(b, "input", x, 3, 3);
  otc_expect_rank(b, "weight", weight, 3, 3);
  otc_size batch = x->shape.dims[0], channels = x->shape.dims[1], length = x->shape.dims[2];
  int64_t taps = otc_expect_range(b, "the kernel's size", weight->shape.dims[2], 1, OTC_MAX_EXTENT);
  int64_t dilation = otc_expect_range(b, "dilation", otc_attr_int(b, "dilation", 1), 1, INT64_MAX);
  int64_t history = otc_extent_product(b, taps - 1, dilation);
  otc_expect_shape(b, "weight", weight, OTC_SHAPE(channels, 1, taps));
  if (past) otc_expect_shape(b, "past_state", past, OTC_SHAPE(batch, channels, history));
  otc_expr samples = past ? otc_concat(b, 2, (otc_expr[]){past, x}, 2)
                          : otc_pad_axis(b, x, 2, history, 0, otc_number(b, x->dtype, 0));
  otc_set_output(b, 1, otc_slice(b, samples, 2, length, history, 1));
  otc_expr windows =
      otc_view(b, otc_widen(b, samples), OTC_SHAPE(batch, channels, length, taps),
               &(otc_view_map){.axis = {0, 1, 2, 2}, .step = {1, 1, 1, history ? dilation : 1}});
  otc_expr y = otc_squeeze(b, otc_reduce(b, OTC_ADD, 1U << 3, otc_mul(b, windows, weight)), 1U << 3);
  if (otc_optional_input(b, BIAS)) {
    otc_expect_shape(b, "bias", otc_input(b, BIAS), OTC_SHAPE(channels));
    y = otc_add(b, y, otc_align(b, otc_float_input(b, BIAS), 1, 3));
  }
  return otc_narrow(b, otc_attr_choice(b, "activation", "none silu swish") ? otc_swish(b, y, 1) : y);
}

/* ---- LinearAttention: a loop over the tokens ---- */

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA };

/* All tensors of one token have these axes. The queries of a group share a head's state. */
enum { BATCH, HEADS, GROUP, KEY_SIZE, VALUE_SIZE };

/* Which of the loop's slices hold the decay and the update rate; 0 if the rule has none. */
typedef struct {
  int decay, beta;
  bool stacks_states;
} update_rule;

static otc_expr read_state(otc_builder *b, otc_expr state, otc_expr key) {
  return otc_reduce(b, OTC_ADD, 1U << KEY_SIZE, otc_mul(b, state, key));
}

static void take_token(otc_builder *b, const void *context, otc_iteration *iteration) {
  const update_rule *rule = context;
  const otc_expr *token = iteration->slices;
  otc_expr state = iteration->carried[0], update = token[VALUE];
  if (rule->decay) state = otc_mul(b, state, token[rule->decay]);
  if (rule->beta)
    update = otc_mul(b, token[rule->beta], otc_sub(b, update, read_state(b, state, token[KEY])));
  state = iteration->next[0] = otc_add(b, state, otc_mul(b, token[KEY], update));
  iteration->stacked[0] = read_state(b, state, token[QUERY]);
  if (rule->stacks_states) iteration->stacked[1] = state;
}

/* An input of [batch, tokens, ...] as [tokens, batch, `inner`]. */
static otc_expr by_token(otc_builder *b, int index, const char *name, const otc_shape *inner) {
  const int64_t *dims = otc_input(b, QUERY)->shape.dims;
  otc_expr x = otc_float_input(b, index);
  otc_expect_shape(b, name, x, OTC_SHAPE(dims[0], dims[1], otc_shape_count(inner)));
  otc_shape shape = otc_splice(b, &x->shape, 2, inner);
  return otc_swap_axes(b, otc_reshape(b, x, &shape), 0, 1);
}

static int64_t packed_size(otc_builder *b, int index, const char *name) {
  otc_expect_rank(b, name, otc_input(b, index), 3, 3);
  return otc_expect_range(b, name, otc_size_specialise(otc_input(b, index)->shape.dims[2]), 1,
                          OTC_MAX_EXTENT);
}

/* Sets the loop's first three slices, and returns the shape of the state. */
static otc_shape read_heads(otc_builder *b, otc_head_counts heads, otc_expr *sliced) {
  int64_t shared = heads.queries < heads.values ? heads.queries : heads.values;
  int64_t group = otc_divide_evenly(b, "'q_num_heads'", heads.queries, shared);
  int64_t key_size = otc_divide_evenly(b, "the query's size", packed_size(b, QUERY, "query"), heads.queries);
  int64_t value_size = otc_divide_evenly(b, "the value's size", packed_size(b, VALUE, "value"), heads.values);
  otc_extent_product(b, heads.values, key_size);
  sliced[QUERY] = by_token(b, QUERY, "query", OTC_SHAPE(shared, group, key_size, 1));
  sliced[KEY] = by_token(b, KEY, "key", OTC_SHAPE(heads.keys, 1, key_size, 1));
  sliced[VALUE] = by_token(b, VALUE, "value", OTC_SHAPE(heads.values, 1, 1, value_size));
  for (int i = QUERY; i <= KEY; i++)
    sliced[i] = otc_repeat_each(
        b, sliced[i], 1 + HEADS,
        otc_divide_evenly(b, "the value's heads", heads.values, i == QUERY ? shared : heads.keys));
  return *OTC_SHAPE(otc_input(b, QUERY)->shape.dims[0], heads.values, key_size, value_size);
}

static bool has_gate(otc_builder *b, int index, const char *name, bool needed) {
  if (!otc_optional_input(b, index) == needed)
    otc_refuse(b, "this 'update_rule' %s '%s'", needed ? "needs the input" : "takes no input", name);
  return needed;
}

/* Adds the decay and the update rate to the loop's slices. */
static update_rule *read_gates(otc_builder *b, int64_t heads, int64_t key_size, otc_expr *sliced,
                               int *count) {
  enum { GATED_DELTA, GATED, DELTA, LINEAR };
  int kind = otc_attr_choice(b, "update_rule", "gated_delta gated delta linear");
  update_rule *rule = otc_scratch(b, 1, sizeof *rule);
  if (has_gate(b, DECAY, "decay", kind == GATED_DELTA || kind == GATED)) {
    int64_t rows = packed_size(b, DECAY, "decay") == heads ? 1 : key_size;
    rule->decay = (*count)++;
    sliced[rule->decay] = otc_unary(b, OTC_EXP, by_token(b, DECAY, "decay", OTC_SHAPE(heads, 1, rows, 1)));
  }
  if (has_gate(b, BETA, "beta", kind == GATED_DELTA || kind == DELTA)) {
    rule->beta = (*count)++;
    sliced[rule->beta] =
        by_token(b, BETA, "beta", OTC_SHAPE(packed_size(b, BETA, "beta") == 1 ? 1 : heads, 1, 1, 1));
  }
  return rule;
}

/* Rows that were stacked by token, in `shape`, which starts with the batch and the tokens. */
static otc_expr by_batch(otc_builder *b, otc_expr stacked, otc_dtype type, const otc_shape *shape) {
  if (!stacked) return otc_constant(b, type, shape, "");
  return otc_cast(b, otc_reshape(b, otc_swap_axes(b, stacked, 0, 1), shape), type);
}

otc_expr otc_linear_attention(otc_builder *b, otc_head_counts counts) {
  otc_expr query = otc_input(b, QUERY), past = otc_optional_input(b, PAST_STATE), sliced[5];
  otc_shape shape = read_heads(b, counts, sliced);
  int64_t batch = shape.dims[0], heads = shape.dims[1], key_size = shape.dims[2], value_size = shape.dims[3];
  int64_t tokens = query->shape.dims[1], group = sliced[QUERY]->shape.dims[1 + GROUP];
  otc_attr_int(b, "chunk_size", 0); /* a hint that changes no result */
  if (past) otc_expect_shape(b, "past_state", past, &shape);
  otc_expr first =
      past ? otc_float_input(b, PAST_STATE) : otc_broadcast(b, otc_number(b, sliced[KEY]->dtype, 0), &shape);
  first = otc_unsqueeze(b, first, 1U << GROUP);
  otc_loop loop = {tokens,           .carried_count = 1, .sliced_count = 3, .carried = &first,
                   .sliced = sliced, .body = take_token};
  update_rule *rule = read_gates(b, heads, key_size, sliced, &loop.sliced_count);
  rule->stacks_states = otc_wants_output(b, 2);
  loop.stacked_count = 1 + rule->stacks_states;
  loop.context = rule;
  otc_expr last, stacked[2] = {0};
  otc_iterate(b, &loop, &last, stacked);

  otc_dtype state_type = (past ? past : query)->dtype;
  otc_set_output(b, 1, otc_cast(b, otc_reshape(b, last, &shape), state_type));
  if (rule->stacks_states)
    otc_set_output(
        b, 2, by_batch(b, stacked[1], state_type, OTC_SHAPE(batch, tokens, heads, key_size, value_size)));
  double scale = otc_attr_float(b, "scale", 0);
  otc_expr y = by_batch(b, stacked[0], first->dtype,
                        OTC_SHAPE(batch, tokens, otc_extent_product(b, heads * group, value_size)));
  return otc_narrow(b, otc_with(b, OTC_MUL, y, scale != 0 ? scale : 1 / sqrt((double)key_size)));
}

static otc_expr linear_attention(otc_builder *b) {
  int64_t queries = otc_attr_positive(b, "q_num_heads"), keys = otc_attr_positive(b, "kv_num_heads");
  int64_t values = otc_expect_range(b, "v_num_heads", otc_attr_int(b, "v_num_heads", 0), 0, OTC_MAX_EXTENT);
  if (values && queries != keys)
    otc_refuse(
        b, "with 'v_num_heads', expected 'q_num_heads' to equal 'kv_num_heads', got %" PRId64 " and %" PRId64,
        queries, keys);
  if (!values) values = keys;
  otc_divide_evenly(b, "'q_num_heads'", queries, keys);
  otc_divide_evenly(b, "'v_num_heads'", values, keys);
  return otc_linear_attention(b, (otc_head_counts){queries, keys, values});
}

#define LINEAR_ATTENTION "q_num_heads kv_num_heads update_rule scale chunk_size"

const otc_op otc_stateful_ops[] = {
    {"CausalConvWithState", 27, otc_causal_conv, "activation", 2, 4},
    {"CausalConvWithState", 29, otc_causal_conv, "activation dilation", 2, 4},
    {"LinearAttention", 27, linear_attention, LINEAR_ATTENTION, 3, 6},
    {"LinearAttention", 29, linear_attention, LINEAR_ATTENTION " v_num_heads", 3, 6},
    {0},
};
