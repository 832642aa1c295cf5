/* Normalisations that take in the sum or the lookups before them. */
#include "graph/ops/layers.h"
#include "graph/ops/microsoft/families.h"
#include "graph/ops/quantization.h"

static otc_size last_size(otc_expr x) { return x->shape.dims[x->shape.rank - 1]; }
static otc_axes last_axis(otc_expr x) { return 1U << (x->shape.rank - 1); }
static double layer_epsilon(otc_builder *b) { return otc_attr_float(b, "epsilon", 1e-12F); }

/* A float for each element of the last axis of x, in the type of x. */
static otc_expr row_for(otc_builder *b, const char *name, otc_expr values, otc_expr x) {
  otc_expect_kind(b, name, values, "f");
  otc_expect_shape(b, name, values, OTC_SHAPE(last_size(x)));
  return otc_cast(b, values, x->dtype);
}

static otc_expr plus_optional_row(otc_builder *b, otc_expr x, int index, const char *name) {
  otc_expr values = otc_optional_input(b, index);
  return values ? otc_add(b, x, row_for(b, name, values, x)) : x;
}

/* ---- After a residual sum ---- */

enum { CENTRED, SIMPLIFIED };

static otc_expr skip_layer_norm(otc_builder *b) {
  enum { INPUT, SKIP, SCALE, SHIFT };
  enum { MEAN = 1, INVERSE_DEVIATION, SUM };
  bool simplified = otc_variant(b) == SIMPLIFIED;
  otc_expr x = otc_float_input(b, INPUT), skip = otc_float_input(b, SKIP);
  otc_expect_rank(b, "input", x, 2, 3);
  otc_expect_rank(b, "skip", skip, 2, x->shape.rank);
  otc_expect_count(b, "the last axis of skip", last_size(skip), last_size(x));
  x = plus_optional_row(b, x, simplified ? SHIFT : SHIFT + 1, "bias");
  x = otc_add(b, x, otc_broadcast(b, skip, &x->shape));
  if (otc_wants_output(b, SUM)) {
    otc_set_output(b, SUM, otc_narrow(b, x));
    x = otc_widen(b, otc_narrow(b, x)); /* so that a wider copy need not be stored too */
  }
  otc_normalised n = (simplified ? otc_rms_normalise : otc_standardise)(b, last_axis(x), x, layer_epsilon(b));
  otc_expr mean = n.mean ? n.mean : otc_broadcast(b, otc_number(b, OTC_F32, 0), &n.deviation->shape);
  otc_set_output(b, MEAN, otc_cast(b, mean, OTC_F32));
  otc_set_output(b, INVERSE_DEVIATION, otc_cast(b, otc_reciprocal(b, n.deviation), OTC_F32));
  otc_expr y = otc_mul(b, n.value, row_for(b, "gamma", otc_input(b, SCALE), x));
  return otc_narrow(b, simplified ? y : plus_optional_row(b, y, SHIFT, "beta"));
}

/* ---- After embeddings ---- */

enum { FLOAT_TABLES, QUANTISED_TABLES };
enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
/* How far after each quantised input its scale and zero point come. */
enum { TO_SCALE = 6, TO_ZERO = 11 };

/* `values` come from input `index`. Dequantising only those keeps a table small. */
static otc_expr as_floats(otc_builder *b, int index, const char *name, otc_expr values) {
  if (otc_variant(b) == FLOAT_TABLES) {
    otc_expect_kind(b, name, values, "f");
    return otc_widen(b, values);
  }
  otc_input(b, index + TO_SCALE); /* refuses an omitted one */
  otc_quantised q = {values, otc_scalar_input(b, index + TO_SCALE, "a scale"),
                     otc_scalar_input(b, index + TO_ZERO, "a zero point")};
  return otc_dequantize(b, &q, OTC_F32);
}

static otc_expr table_input(otc_builder *b, int index, const char *name) {
  otc_expr table = otc_input(b, index);
  otc_expect_rank(b, name, table, 2, 2);
  otc_expect_count(b, "the width of an embedding", last_size(table), last_size(otc_input(b, WORDS)));
  return table;
}

/* A negative id does not count from the end, as it would in Gather: it is an error when the model runs. */
static otc_expr look_up(otc_builder *b, int index, const char *name, otc_expr ids) {
  otc_expr table = table_input(b, index, name),
           beyond = otc_size_literal(b, ids->dtype, table->shape.dims[0]);
  ids = otc_select(b, otc_with(b, OTC_LT, ids, 0), beyond, ids);
  return as_floats(b, index, name, otc_take(b, table, 0, ids));
}

static otc_expr per_token(otc_builder *b, int index, const char *name, const otc_shape *shape) {
  otc_expr values = otc_input(b, index);
  otc_expect_kind(b, name, values, "i");
  otc_expect_shape(b, name, values, shape);
  return values;
}

static otc_expr embed_positions(otc_builder *b, const otc_shape *tokens) {
  otc_expr ids = otc_variant(b) == FLOAT_TABLES ? otc_optional_input(b, POSITION_IDS) : NULL;
  otc_size length = tokens->dims[1];
  if (ids) {
    const otc_shape *shape = ids->shape.rank && ids->shape.dims[0] == 1 ? OTC_SHAPE(1, length) : tokens;
    return look_up(b, POSITIONS, "position_embedding", per_token(b, POSITION_IDS, "position_ids", shape));
  }
  otc_expr table = table_input(b, POSITIONS, "position_embedding");
  otc_expect_size(b, "the sequence length", length, 0, table->shape.dims[0]);
  return as_floats(b, POSITIONS, "position_embedding", otc_slice(b, table, 0, 0, length, 1));
}

/* The ones in each row of the mask, or zeros if there is no mask. */
static otc_expr mask_index(otc_builder *b, const otc_shape *tokens) {
  otc_attr_flag(b, "mask_index_type", true); /* it only says whether the output is used */
  if (!otc_optional_input(b, MASK))
    return otc_broadcast(b, otc_number(b, OTC_I32, 0), OTC_SHAPE(tokens->dims[0]));
  otc_expr ones = otc_cast(b, otc_with(b, OTC_EQ, per_token(b, MASK, "mask", tokens), 1), OTC_I32);
  return otc_squeeze(b, otc_reduce(b, OTC_ADD, 1U << 1, ones), 1U << 1);
}

static otc_expr embedding_parameter(otc_builder *b, int index, const char *name, otc_expr x) {
  return row_for(b, name, as_floats(b, index, name, otc_input(b, index)), x);
}

static otc_expr embed_layer_norm(otc_builder *b) {
  otc_expect_rank(b, "input_ids", otc_input(b, WORD_IDS), 2, 2);
  const otc_shape *tokens = &otc_input(b, WORD_IDS)->shape;
  otc_expr x = look_up(b, WORDS, "word_embedding", per_token(b, WORD_IDS, "input_ids", tokens));
  x = otc_add(b, x, embed_positions(b, tokens));
  if (!otc_optional_input(b, SEGMENT_IDS) != !otc_optional_input(b, SEGMENTS))
    otc_refuse(b, "expected both 'segment_ids' and 'segment_embedding', or neither");
  if (otc_optional_input(b, SEGMENTS))
    x = otc_add(b, x,
                look_up(b, SEGMENTS, "segment_embedding", per_token(b, SEGMENT_IDS, "segment_ids", tokens)));
  otc_dtype type = otc_variant(b) == FLOAT_TABLES ? otc_input(b, WORDS)->dtype : OTC_F32;
  otc_set_output(b, 1, mask_index(b, tokens));
  if (otc_variant(b) == FLOAT_TABLES) otc_set_output(b, 2, otc_cast(b, x, type));
  otc_expr y = otc_standardise(b, last_axis(x), x, layer_epsilon(b)).value;
  y = otc_mul(b, y, embedding_parameter(b, GAMMA, "gamma", x));
  return otc_cast(b, otc_add(b, y, embedding_parameter(b, BETA, "beta", x)), type);
}

/* ---- Over groups of channels ---- */

static otc_expr per_channel(otc_builder *b, int index, const char *name, otc_expr x, int axis) {
  otc_expr values = otc_cast(b, otc_float_input(b, index), x->dtype);
  otc_expect_shape(b, name, values, OTC_SHAPE(x->shape.dims[axis]));
  return otc_align(b, values, axis, x->shape.rank);
}

/* The skip has the shape of x, or a value for each sample and channel. */
static otc_expr with_skip(otc_builder *b, otc_expr x, int axis) {
  enum { SKIP = 3, BIAS };
  otc_expr skip = otc_float_input(b, SKIP);
  if (skip->shape.rank == 2) {
    otc_expect_shape(b, "skip", skip, OTC_SHAPE(x->shape.dims[0], x->shape.dims[axis]));
    skip = otc_unsqueeze(b, skip, otc_axis_span(1, 4) & ~(1U << axis));
  }
  otc_expect_rank(b, "skip", skip, 4, 4);
  if (otc_optional_input(b, BIAS)) x = otc_add(b, x, per_channel(b, BIAS, "bias", x, axis));
  x = otc_add(b, x, otc_broadcast(b, skip, &x->shape));
  otc_set_output(b, 1, otc_narrow(b, x));
  return x;
}

static otc_expr group_norm(otc_builder *b) {
  otc_expr x = otc_float_input(b, 0);
  otc_expect_rank(b, "X", x, 4, 4);
  int axis = otc_attr_flag(b, "channels_last", true) ? 3 : 1;
  int64_t groups = otc_attr_positive(b, "groups");
  if (otc_optional_input(b, 3)) x = with_skip(b, x, axis);
  otc_expr y =
      otc_split_axis(b, x, axis, groups, otc_divide_evenly(b, "channels", x->shape.dims[axis], groups));
  y = otc_standardise(b, otc_axis_span(1, 5) & ~(1U << axis), y, otc_attr_float(b, "epsilon", 1e-5F)).value;
  y = otc_mul(b, otc_merge_axes(b, y, axis), per_channel(b, 1, "gamma", x, axis));
  y = otc_add(b, y, per_channel(b, 2, "beta", x, axis));
  otc_required_attr(b, "activation", OTC_ATTR_INT);
  return otc_narrow(b, otc_attr_flag(b, "activation", false) ? otc_swish(b, y, 1) : y);
}

#define GROUP_ATTRIBUTES "activation channels_last epsilon groups"

const otc_op otc_fused_norm_ops[] = {
    {"EmbedLayerNormalization", 1, embed_layer_norm, "epsilon mask_index_type", 1, 9, FLOAT_TABLES},
    {"GroupNorm", 1, group_norm, GROUP_ATTRIBUTES, 3, 3},
    {"QEmbedLayerNormalization", 1, embed_layer_norm, "epsilon", 1, 18, QUANTISED_TABLES},
    {"SkipGroupNorm", 1, group_norm, GROUP_ATTRIBUTES, 4, 5},
    {"SkipLayerNormalization", 1, skip_layer_norm, "epsilon", 3, 5, CENTRED},
    {"SkipSimplifiedLayerNormalization", 1, skip_layer_norm, "epsilon", 3, 4, SIMPLIFIED},
    {0},
};
