/* The parts of ONNX's layers from which other domains' operators are made. */
#pragma once
#include "graph/ops/support.h"

/* ---- norms.c ---- */

typedef struct {
  otc_expr value;           /* (x - mean) / deviation */
  otc_expr mean, deviation; /* with size 1 along the axes */
} otc_normalised;

otc_normalised otc_standardise(otc_builder *b, otc_axes axes, otc_expr x, double epsilon);
/* By the root mean square. The mean is NULL. */
otc_normalised otc_rms_normalise(otc_builder *b, otc_axes axes, otc_expr x, double epsilon);

/* ---- activations.c ---- */

otc_expr otc_logistic(otc_builder *b, otc_expr x);
otc_expr otc_erf_gelu(otc_builder *b, otc_expr x);
otc_expr otc_tanh_gelu(otc_builder *b, otc_expr x);

/* A function that an attribute of a layer names. */
typedef struct {
  int kind;
  int parameter_count;
  float parameters[2]; /* in the order of ONNX's operator, such as alpha and beta */
} otc_activation;

typedef enum { OTC_IN_RECURRENCE = 1, OTC_AFTER_PRODUCT = 2 } otc_activation_place;

/* With its default parameters. False if no function of that name may be used in `place`. */
bool otc_find_activation(const char *name, otc_activation_place place, otc_activation *out);
otc_expr otc_activate(otc_builder *b, const otc_activation *f, otc_expr x);

/* ---- matmuls.c ---- */

/* Gemm of the current node. */
otc_expr otc_gemm(otc_builder *b);
/* Integer sums of products as floats. The scales broadcast to the sums. */
otc_expr otc_rescale_sums(otc_builder *b, otc_expr sums, otc_expr x_scales, otc_expr w_scales);
/* Quantises x as DynamicQuantizeLinear does, and multiplies it by (w - zeros) * scales. `zeros` may be NULL.
 */
otc_expr otc_dynamic_matmul(otc_builder *b, otc_expr x, otc_expr w, otc_expr scales, otc_expr zeros);

/* ---- pools.c: with the current node's attributes ---- */

otc_expr otc_max_pool(otc_builder *b, otc_expr x);
/* `count_include_pad` also counts the cells beyond the padding if `overhang_is_padding`. */
otc_expr otc_average_pool(otc_builder *b, otc_expr x, bool overhang_is_padding);

/* ---- recurrent.c ---- */

/* The variant of a recurrent layer's entry. */
enum { OTC_RNN, OTC_GRU, OTC_LSTM };
#define OTC_RECURRENT_ATTRIBUTES "activations activation_alpha activation_beta clip direction hidden_size"
/* An LSTM whose W and R are transposed integers, with their scales and zero points after the other inputs. */
otc_expr otc_quantised_lstm(otc_builder *b);

/* ---- stateful.c: of the current node ---- */

typedef struct {
  int64_t queries, keys, values;
} otc_head_counts;

otc_expr otc_causal_conv(otc_builder *b);
/* Each head of the values has a state. It may share a head of the keys or queries with its neighbours. */
otc_expr otc_linear_attention(otc_builder *b, otc_head_counts counts);
