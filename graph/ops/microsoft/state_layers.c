/* The layers that models such as LFM2 and Qwen3.5 have in place of attention, and their gates. */
#include "graph/ops/layers.h"
#include "graph/ops/microsoft/families.h"
#include "graph/ops/microsoft/heads.h"

static void expect_attribute(otc_builder *b, const char *name, int64_t value) {
  if (otc_attr_int(b, name, value) != value)
    otc_refuse(b, "attribute '%s': only %" PRId64 " is supported", name, value);
}

static otc_expr causal_conv(otc_builder *b) {
  expect_attribute(b, "ndim", 1);
  expect_attribute(b, "channels_last", 0);
  expect_attribute(b, "state_window", 0);
  return otc_causal_conv(b);
}

/* 'kv_num_heads' counts the values' heads. The keys may have fewer, of the queries' size. */
static otc_expr linear_attention(otc_builder *b) {
  enum { QUERY, KEY };
  expect_attribute(b, "state_window", 0);
  otc_head_counts heads = {.queries = otc_head_count(b, "q_num_heads"),
                           .values = otc_head_count(b, "kv_num_heads")};
  int64_t size = otc_divide_evenly(b, "the query's size", otc_token_input(b, QUERY, "query")->shape.dims[2],
                                   heads.queries);
  heads.keys = otc_divide_evenly(b, "the key's size", otc_token_input(b, KEY, "key")->shape.dims[2], size);
  return otc_linear_attention(b, heads);
}

static otc_expr linear_attention_gate(otc_builder *b) {
  enum { DECAY, BIAS, SCALE, RATE };
  otc_expr x = otc_float_input(b, DECAY), bias = otc_float_input(b, BIAS), scale = otc_float_input(b, SCALE);
  otc_expect_rank(b, "a", x, 1, OTC_MAX_RANK);
  otc_size heads = x->shape.dims[x->shape.rank - 1];
  otc_expect_like(b, "dt_bias", bias, x->dtype, OTC_SHAPE(heads));
  otc_expect_like(b, "decay_scale", scale, x->dtype, OTC_SHAPE(heads));
  if (otc_wants_output(b, 1)) {
    otc_expect_like(b, "b", otc_input(b, RATE), otc_input(b, DECAY)->dtype, &x->shape);
    otc_set_output(b, 1, otc_narrow(b, otc_logistic(b, otc_float_input(b, RATE))));
  }
  return otc_narrow(b, otc_mul(b, scale, otc_softplus(b, otc_add(b, x, bias))));
}

/* Normalises each group of as many elements as the scale has. */
static otc_expr gated_rms_norm(otc_builder *b) {
  enum { INPUT, SCALE, GATE };
  enum { SILU, SWISH, SIGMOID };
  otc_expr x = otc_float_input(b, INPUT), scale = otc_float_input(b, SCALE), gate = otc_float_input(b, GATE);
  otc_expect_rank(b, "X", x, 1, OTC_MAX_RANK - 1);
  otc_expect_rank(b, "scale", scale, 1, 1);
  otc_expect_shape(b, "gate", gate, &x->shape);
  int last = x->shape.rank - 1;
  int64_t size =
      otc_expect_range(b, "the size of 'scale'", otc_size_specialise(scale->shape.dims[0]), 1, INT32_MAX);
  int64_t groups =
      otc_divide_evenly(b, "the last axis of 'X'", otc_size_specialise(x->shape.dims[last]), size);
  otc_expr y = otc_rms_normalise(b, 2U << last, otc_split_axis(b, x, last, groups, size),
                                 otc_attr_float(b, "epsilon", 1e-5F))
                   .value;
  gate = otc_attr_choice(b, "activation", "silu swish sigmoid") == SIGMOID ? otc_logistic(b, gate)
                                                                           : otc_swish(b, gate, 1);
  return otc_narrow(b, otc_mul(b, otc_reshape(b, otc_mul(b, y, scale), &x->shape), gate));
}

const otc_op otc_state_layer_ops[] = {
    {"CausalConvWithState", 1, causal_conv, "activation dilation ndim channels_last state_window", 2, 4},
    {"GatedRMSNorm", 1, gated_rms_norm, "activation epsilon", 3, 3},
    {"LinearAttention", 1, linear_attention,
     "q_num_heads kv_num_heads update_rule scale chunk_size state_window", 3, 6},
    {"LinearAttentionGate", 1, linear_attention_gate, "", 3, 4},
    {0},
};
