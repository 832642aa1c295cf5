/* What the operator definitions share. */
#pragma once
#include "graph/ops/operator.h"
#include "graph/segments/steps.h"
#include <inttypes.h>

/* Each family's entries end with one that has no name. An entry with no `build` removes its operator. */
extern const otc_op otc_activation_ops[], otc_attention_ops[], otc_constant_ops[], otc_conv_ops[],
    otc_einsum_ops[], otc_elementwise_ops[], otc_gather_ops[], otc_grid_ops[], otc_loss_ops[],
    otc_matmul_ops[], otc_norm_ops[], otc_pad_ops[], otc_pool_ops[], otc_quantization_ops[],
    otc_reduction_ops[], otc_resize_ops[], otc_slice_ops[], otc_view_ops[], otc_control_ops[],
    otc_sequence_ops[], otc_cumulative_ops[], otc_scatter_ops[], otc_random_ops[], otc_recurrent_ops[],
    otc_selection_ops[], otc_unique_ops[], otc_suppression_ops[], otc_ngram_ops[], otc_signal_ops[],
    otc_region_ops[], otc_determinant_ops[], otc_experimental_ops[];
extern const otc_op otc_gated_unit_ops[], otc_stateful_ops[], otc_packing_ops[], otc_block_format_ops[],
    otc_grouped_matmul_ops[], otc_quantised_product_ops[];
extern const otc_host_step otc_bin_samples_step, otc_count_step, otc_determinant_step, otc_ngram_step,
    otc_ragged_concat_step, otc_region_chunks_step, otc_resize_table_step, otc_threshold_step,
    otc_tiling_step, otc_unique_step;
/* The one operator of the domain ai.onnx.preview. */
extern const otc_op otc_flex_attention_op;

/* The position of `word` among space-separated `words`, or -1. */
int otc_find_word(const char *words, const char *word);

static inline int otc_variant(const otc_builder *b) { return otc_current_node(b)->op->variant; }

/* ---- Reading a node (arguments.c). Each refuses a value of the wrong kind. ---- */

typedef struct {
  int count;
  const int64_t *at; /* NULL if the list is absent, but not if it is empty */
} otc_ints;

/* NULL if the node lacks it. */
const otc_attr *otc_find_attr(otc_builder *b, const char *name, otc_attr_kind kind);
const otc_attr *otc_required_attr(otc_builder *b, const char *name, otc_attr_kind kind);
int64_t otc_attr_int(otc_builder *b, const char *name, int64_t fallback);
/* A required integer of at least 1. */
int64_t otc_attr_positive(otc_builder *b, const char *name);
bool otc_attr_flag(otc_builder *b, const char *name, bool fallback);
/* For a flag that ONNX Runtime takes as set by any number but 0. */
bool otc_attr_nonzero(otc_builder *b, const char *name);
double otc_attr_float(otc_builder *b, const char *name, float fallback);
/* The position of a string among space-separated `choices`, of which the first is the default. */
int otc_attr_choice(otc_builder *b, const char *name, const char *choices);
/* The attribute is required if `fallback` is OTC_NO_DTYPE. */
otc_dtype otc_attr_dtype(otc_builder *b, const char *name, otc_dtype fallback);
/* The same, but it may be a small type. */
otc_dtype otc_attr_any_dtype(otc_builder *b, const char *name, otc_dtype fallback);
otc_ints otc_attr_ints(otc_builder *b, const char *name);
/* The attribute "axis", counted from the front. */
int otc_attr_axis(otc_builder *b, int64_t fallback, int rank);

/* The contents of an input that decides a shape. */
otc_ints otc_input_ints(otc_builder *b, int index, const char *name);
/* The same, for a list that older opsets give as an attribute. */
otc_ints otc_attr_or_input_ints(otc_builder *b, const char *name, int index);
/* Like the last two, but the elements are sizes, and may be symbolic. */
otc_ints otc_input_sizes(otc_builder *b, int index, const char *name);
otc_ints otc_attr_or_input_sizes(otc_builder *b, const char *name, int index);
otc_shape otc_input_shape(otc_builder *b, int index, const char *name);
/* An input with one element, at rank 0; NULL for an omitted one. */
otc_expr otc_scalar_input(otc_builder *b, int index, const char *name);
/* A float input in its compute type. otc_narrow rounds a result back to the type of input 0. */
otc_expr otc_float_input(otc_builder *b, int index);
otc_expr otc_narrow(otc_builder *b, otc_expr result);

/* ---- Checks (arguments.c) ---- */

/* No tensor has a longer axis, and a few such sizes can be added without overflow. */
#define OTC_MAX_EXTENT (INT64_C(1) << 48)

int64_t otc_expect_range(otc_builder *b, const char *name, int64_t value, int64_t low, int64_t high);
otc_size otc_expect_size(otc_builder *b, const char *name, otc_size size, otc_size low, otc_size high);
void otc_expect_count(otc_builder *b, const char *name, otc_size count, otc_size expected);
void otc_expect_rank(otc_builder *b, const char *name, otc_expr x, int low, int high);
void otc_expect_shape(otc_builder *b, const char *name, otc_expr x, const otc_shape *shape);
/* `kinds` holds letters of otc_dtype_info.kind. */
void otc_expect_kind(otc_builder *b, const char *name, otc_expr x, const char *kinds);
otc_size otc_extent_product(otc_builder *b, otc_size x, otc_size y);
/* `total` / `parts`, which must be whole. */
otc_size otc_divide_evenly(otc_builder *b, const char *name, otc_size total, otc_size parts);
/* Counts a negative axis from the end. */
int otc_axis(otc_builder *b, int64_t axis, int rank);
/* The same for distinct axes, in their order. An absent list is 0, 1, ..., `rank` - 1. */
otc_ints otc_axis_list(otc_builder *b, otc_ints axes, int rank);
/* Here an axis may be given twice. */
otc_axes otc_axis_set(otc_builder *b, otc_ints axes, int rank);

/* ---- Small compositions of primitives (compose.c) ---- */

#define OTC_SHAPE(...) (&(otc_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

/* The axes from `first` up to, but not including, `end`. */
static inline otc_axes otc_axis_span(int first, int end) { return (1U << end) - (1U << first); }
static inline bool otc_has_axis(otc_axes axes, int axis) { return axes >> axis & 1; }
/* For positions that are computed as floats. A CPU converts to int32 in vectors. */
static inline otc_dtype otc_index_type_for(otc_size extent) {
  return otc_size_at_most(extent, 1 << 30) ? OTC_I32 : OTC_I64;
}
otc_size otc_count_along(otc_expr x, otc_axes axes);
void otc_append_dim(otc_builder *b, otc_shape *shape, otc_size size);
/* `shape` with `axis` replaced by all axes of `inner`. */
otc_shape otc_splice(otc_builder *b, const otc_shape *shape, int axis, const otc_shape *inner);

/* fn(x, size), for a number that follows from shapes. */
otc_expr otc_with_size(otc_builder *b, otc_fn fn, otc_expr x, otc_size size);
/* Widens a float, and makes an integer a float that holds it. */
otc_expr otc_as_real(otc_builder *b, otc_expr x);
otc_expr otc_reciprocal(otc_builder *b, otc_expr x);
otc_expr otc_power(otc_builder *b, otc_expr x, double exponent);
otc_expr otc_clamp(otc_builder *b, otc_expr x, double low, double high);
/* Whole floats as integers of `type`, held to its range. */
otc_expr otc_saturate(otc_builder *b, otc_expr x, otc_dtype type);

/* Drop or add axes of size 1. `axes` count in the longer shape. */
otc_expr otc_squeeze(otc_builder *b, otc_expr x, otc_axes axes);
otc_expr otc_unsqueeze(otc_builder *b, otc_expr x, otc_axes axes);
/* Adds trailing axes of size 1, so that broadcasting to `rank` puts the first axis of x at `axis`. */
otc_expr otc_align(otc_builder *b, otc_expr x, int axis, int rank);
otc_expr otc_split_axis(otc_builder *b, otc_expr x, int axis, otc_size outer, otc_size inner);
/* Joins `axis` and the next. */
otc_expr otc_merge_axes(otc_builder *b, otc_expr x, int axis);
otc_expr otc_swap_axes(otc_builder *b, otc_expr x, int first, int second);
/* Along `axis`, a b becomes a a b b, or a b a b. */
otc_expr otc_repeat_each(otc_builder *b, otc_expr x, int axis, otc_size times);
otc_expr otc_repeat_whole(otc_builder *b, otc_expr x, int axis, otc_size times);
/* otc_pad, but a negative amount removes elements. */
otc_expr otc_pad_or_crop(otc_builder *b, otc_expr x, const otc_size *before, const otc_size *after,
                         otc_expr fill);
/* 0, 1, ..., `count` - 1, aligned with `axis` of a tensor of `rank`. */
otc_expr otc_positions(otc_builder *b, otc_size count, int axis, int rank);

/* ---- Operators that others are made from ---- */

/* Checks the elements' types. */
otc_expr otc_sequence(otc_builder *b, otc_dtype dtype, int count, const otc_expr *elements);
otc_expr otc_sequence_input(otc_builder *b, int index);
/* Input 0 and the attribute "axis", without which the input is flattened. */
otc_expr otc_input_along_axis(otc_builder *b, int *axis);
/* ONNX's Gather and GatherElements. */
otc_expr otc_take(otc_builder *b, otc_expr data, int axis, otc_expr indices);
otc_expr otc_take_elements(otc_builder *b, otc_expr data, int axis, otc_expr indices);
/* These keep the reduced axes, with size 1. */
otc_expr otc_mean(otc_builder *b, otc_axes axes, otc_expr x);
otc_expr otc_lp_norm(otc_builder *b, otc_axes axes, otc_expr x, int64_t p);
otc_expr otc_log_sum_exp(otc_builder *b, otc_axes axes, otc_expr x);
otc_expr otc_softmax(otc_builder *b, otc_axes axes, otc_expr x);
otc_expr otc_log_softmax(otc_builder *b, otc_axes axes, otc_expr x);
/* What an Lp norm sums, and what it makes of the sum. */
otc_expr otc_lp_term(otc_builder *b, otc_expr x, int64_t p);
otc_expr otc_lp_root(otc_builder *b, otc_expr sum, int64_t p);
/* log(1 + exp(x)), in a form that cannot overflow. */
otc_expr otc_softplus(otc_builder *b, otc_expr x);
/* ONNX's Concat, in which an empty part that adds nothing to `axis` may have any other sizes. */
otc_expr otc_join(otc_builder *b, int count, const otc_expr *parts, int64_t axis);
/* otc_concat, which may take a host step. */
otc_expr otc_concat_many(otc_builder *b, int count, const otc_expr *parts, int axis);
/* Whether each element is the one that a reduction by OTC_MIN or OTC_MAX gave, be it NaN. */
otc_expr otc_is_extreme(otc_builder *b, otc_expr x, otc_expr extreme);
/* x * sigmoid(alpha * x), and Gelu with the current node's attribute. */
otc_expr otc_swish(otc_builder *b, otc_expr x, double alpha);
otc_expr otc_gelu(otc_builder *b, otc_expr x);
/* The float16 or bfloat16 with the low 16 bits of an integer, as a float32. */
otc_expr otc_half_from_bits(otc_builder *b, otc_expr x, otc_dtype type);
/* ONNX's MatMul, which also takes vectors. */
otc_expr otc_numpy_matmul(otc_builder *b, otc_expr x, otc_expr y);
/* Conv with the current node's attributes. */
otc_expr otc_convolve(otc_builder *b, otc_expr x, otc_expr weights, otc_expr bias);
#define OTC_CONV_ATTRIBUTES "kernel_shape strides dilations pads auto_pad group"
