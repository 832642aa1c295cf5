/* Builds primitives, checking types and shapes, and folding small constants.
 *
 * A failed check leaves through longjmp, so a definition reads as maths and never sees a bad value. In return
 * it may hold no resource: take scratch memory from otc_scratch. Axes here are never negative. */
#pragma once
#include "graph/ir/primitives.h"

typedef struct otc_builder otc_builder;

_Noreturn void otc_refuse(otc_builder *b, const char *format, ...) OTC_PRINTF(2, 3);
/* Zeroed memory that lives as long as the graph. Refuses a size that only a hostile model asks for. */
void *otc_scratch(otc_builder *b, int64_t count, size_t size);

/* For code that cannot work with symbolic sizes. If the graph has any, its build starts again without. */
void otc_pin_sizes(otc_builder *b);

/* ---- Leaves ---- */

/* `data` is dense and lives as long as the graph. */
otc_expr otc_constant(otc_builder *b, otc_dtype dtype, const otc_shape *shape, const void *data);
/* These three have rank 0. */
otc_expr otc_literal(otc_builder *b, otc_dtype dtype, otc_scalar value);
otc_expr otc_number(otc_builder *b, otc_dtype dtype, double value);
/* A number that follows from shapes, such as a mean's divisor, so that kernels can be shared across sizes. */
otc_expr otc_size_literal(otc_builder *b, otc_dtype dtype, otc_size value);
/* The same constant of one element, which kernels then take as an argument. */
otc_expr otc_as_argument(otc_builder *b, otc_expr x);
/* The same value. If it is a constant, it is computed once, although it is larger than what it is made from.
 */
otc_expr otc_as_weight(otc_builder *b, otc_expr x);
/* int64, with a size for each element. `sizes` lives as long as the graph. */
otc_expr otc_size_tensor(otc_builder *b, const otc_shape *shape, const otc_size *sizes);
/* int64 of the given shape: each element is its own index along `axis`. */
otc_expr otc_iota(otc_builder *b, const otc_shape *shape, int axis);

/* The contents of a value that decides a shape: dense and aligned. Unless it is a constant, the build starts
 * again so that it is one. */
otc_tensor otc_known(otc_builder *b, otc_expr value);
/* The elements of a small integer tensor, which may be symbolic. Huge numbers may come back as other huge
 * ones. */
const otc_size *otc_known_sizes(otc_builder *b, otc_expr value);

/* A sequence, or an optional of 0 or 1 elements. `elements` lives as long as the graph. No other function
 * here takes one. */
otc_expr otc_collection(otc_builder *b, otc_primitive kind, otc_dtype dtype, int count,
                        const otc_expr *elements);
/* "float32[2,3]" or "a sequence", for messages. */
const char *otc_type_text(otc_builder *b, otc_expr value);

/* ---- Scalar maps: operands have one type, and broadcast as in NumPy ---- */

otc_expr otc_unary(otc_builder *b, otc_fn fn, otc_expr x);
otc_expr otc_binary(otc_builder *b, otc_fn fn, otc_expr x, otc_expr y);
otc_expr otc_select(otc_builder *b, otc_expr condition, otc_expr x, otc_expr y);
otc_expr otc_cast(otc_builder *b, otc_expr x, otc_dtype dtype);

static inline otc_expr otc_add(otc_builder *b, otc_expr x, otc_expr y) {
  return otc_binary(b, OTC_ADD, x, y);
}
static inline otc_expr otc_sub(otc_builder *b, otc_expr x, otc_expr y) {
  return otc_binary(b, OTC_SUB, x, y);
}
static inline otc_expr otc_mul(otc_builder *b, otc_expr x, otc_expr y) {
  return otc_binary(b, OTC_MUL, x, y);
}
static inline otc_expr otc_div(otc_builder *b, otc_expr x, otc_expr y) {
  return otc_binary(b, OTC_DIV, x, y);
}
/* fn(x, number), with the number in the type of x. */
static inline otc_expr otc_with(otc_builder *b, otc_fn fn, otc_expr x, double number) {
  return otc_binary(b, fn, x, otc_number(b, x->dtype, number));
}
static inline otc_expr otc_widen(otc_builder *b, otc_expr x) {
  return otc_cast(b, x, otc_compute_type(x->dtype));
}

/* ---- Views ---- */

otc_shape otc_broadcast_shapes(otc_builder *b, const otc_shape *x, const otc_shape *y);
/* Aligns the last axes and repeats those of size 1. */
otc_expr otc_broadcast(otc_builder *b, otc_expr x, const otc_shape *shape);
/* x with numbers as the sizes of these axes, which should take few values, as channels do. */
otc_expr otc_specialise_axes(otc_builder *b, otc_expr x, otc_axes axes);
/* Whether the sizes are equal, although they may be written differently. */
bool otc_shapes_agree(const otc_shape *x, const otc_shape *y);
otc_expr otc_reshape(otc_builder *b, otc_expr x, const otc_shape *shape);
/* Result axis k is axis `order[k]` of x. */
otc_expr otc_transpose(otc_builder *b, otc_expr x, const int *order);
/* `count` elements along `axis`, from `start`, in steps that may be negative. */
otc_expr otc_slice(otc_builder *b, otc_expr x, int axis, otc_size start, otc_size count, int64_t step);
/* The general form of the last three, and of sliding windows. It must stay inside x. */
otc_expr otc_view(otc_builder *b, otc_expr x, const otc_shape *shape, const otc_view_map *map);
/* The view or reshape `like`, of another operand with the same shape. */
otc_expr otc_view_like(otc_builder *b, otc_expr like, otc_expr x);
/* Amounts are per axis and not negative; `fill` has one element. */
otc_expr otc_pad(otc_builder *b, otc_expr x, const otc_size *before, const otc_size *after, otc_expr fill);
otc_expr otc_concat(otc_builder *b, int count, const otc_expr *parts, int axis);

/* ---- The rest ---- */

/* result[i] = data[indices[0][i], indices[1][i], ...], with an integer tensor per axis of `data`, each
 * broadcast to `shape`. An axis that is only passed through takes an otc_iota, which costs nothing. Negative
 * indices count from the end, and one that is out of range is an error when the model runs. */
otc_expr otc_gather(otc_builder *b, otc_expr data, const otc_shape *shape, const otc_expr *indices);
/* `x`, which is an input, with `elements` at `positions` along `axis`, where it then has `length`. */
otc_expr otc_update(otc_builder *b, otc_expr x, int axis, otc_size length, otc_expr elements,
                    otc_expr positions);
/* Notes that `whole` may be computed as `update`. */
void otc_offer_update(otc_builder *b, otc_expr update, otc_expr whole);
/* By OTC_ADD, OTC_MUL, OTC_MIN or OTC_MAX. Reduced axes stay, with size 1. 16-bit floats accumulate in
 * float32. */
otc_expr otc_reduce(otc_builder *b, otc_fn fn, otc_axes axes, otc_expr x);
/* Both have rank 2 or more; batch axes broadcast. */
otc_expr otc_matmul(otc_builder *b, otc_expr x, otc_expr y);
/* `bias` may be NULL. */
otc_expr otc_conv(otc_builder *b, otc_expr x, otc_expr weights, otc_expr bias,
                  const otc_conv_geometry *geometry);
