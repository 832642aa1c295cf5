#include "graph/ir/packed.h"

#include "graph/ir/interning.h"

/* Kernels take this many terms at a time, within one block, and round at most the second as one. */
enum { TERMS_AT_ONCE = 16, LONGEST_NARROWED_BLOCK = 256 };

/* ---- Codes ---- */

static otc_shape with_inner_axis(const otc_shape *shape, int axis, otc_size outer, otc_size inner) {
  otc_shape split = {shape->rank + 1};
  for (int k = 0; k < shape->rank; k++) split.dims[k + (k > axis)] = shape->dims[k];
  split.dims[axis] = outer;
  split.dims[axis + 1] = inner;
  return split;
}

/* Along `axis`, a b becomes a a b b. */
static otc_expr repeated(otc_builder *b, otc_expr x, int axis, otc_size times) {
  if (x->shape.rank == OTC_MAX_RANK)
    otc_refuse(b, "a packed tensor may have rank %d at most", OTC_MAX_RANK - 1);
  otc_shape whole = x->shape, one = with_inner_axis(&whole, axis, whole.dims[axis], 1), all = one;
  all.dims[axis + 1] = times;
  whole.dims[axis] = otc_size_mul(whole.dims[axis], times);
  return otc_reshape(b, otc_broadcast(b, otc_reshape(b, x, &one), &all), &whole);
}

otc_expr otc_unpack_codes(otc_builder *b, otc_expr bytes, int axis, int bits) {
  if (bits == 8) return bytes;
  otc_expr each = repeated(b, bytes, axis, 8 / bits);
  otc_shape places = with_inner_axis(&bytes->shape, axis, bytes->shape.dims[axis], 8 / bits),
            list = {places.rank - axis - 1};
  for (int k = 0; k < list.rank; k++) list.dims[k] = k ? 1 : 8 / bits;
  otc_expr shifts = otc_cast(b, otc_with(b, OTC_MUL, otc_iota(b, &list, 0), bits), OTC_U8);
  shifts = otc_reshape(b, otc_broadcast(b, shifts, &places), &each->shape);
  return otc_with(b, OTC_BIT_AND, otc_binary(b, OTC_SHR, each, shifts), (1 << bits) - 1);
}

otc_expr otc_pack_codes(otc_builder *b, otc_expr codes, int axis, int bits) {
  int each = 8 / bits;
  otc_size count = otc_size_div(codes->shape.dims[axis], each);
  otc_expr bytes = otc_slice(b, codes, axis, 0, count, each);
  for (int place = 1; place < each; place++)
    bytes = otc_binary(b, OTC_BIT_OR, bytes,
                       otc_with(b, OTC_SHL, otc_slice(b, codes, axis, place, count, each), place * bits));
  return bytes;
}

otc_expr otc_other_signedness(otc_builder *b, otc_expr bytes) {
  if (otc_is_view(bytes) && !bytes->constant)
    return otc_view_like(b, bytes, otc_other_signedness(b, bytes->operands[0]));
  if (bytes->dtype == OTC_U8) return otc_cast(b, otc_with(b, OTC_BIT_XOR, bytes, 128), OTC_I8);
  otc_scalar mask;
  otc_expr flipped = bytes->kind == OTC_CAST ? bytes->operands[0] : bytes;
  if (flipped->dtype == OTC_U8 && otc_is_map(flipped, OTC_BIT_XOR) && otc_may_absorb(b, flipped) &&
      otc_is_splat(flipped->operands[1], &mask) && mask.i == 128)
    return flipped->operands[0];
  return otc_with(b, OTC_BIT_XOR, otc_cast(b, bytes, OTC_U8), 128);
}

/* ---- Products with floats ---- */

static otc_size terms_of(const otc_packed_matrix *w) {
  return otc_size_mul(w->codes->shape.dims[0], 8 / w->bits);
}

static otc_expr dequantised(otc_builder *b, const otc_packed_matrix *w, otc_dtype type) {
  otc_dtype wide = otc_compute_type(type);
  otc_size block = otc_size_div(terms_of(w), w->scales->shape.dims[0]);
  otc_expr zeros = otc_broadcast(b, otc_cast(b, w->zeros, wide), &w->scales->shape);
  otc_expr levels =
      otc_sub(b, otc_cast(b, otc_unpack_codes(b, w->codes, 0, w->bits), wide), repeated(b, zeros, 0, block));
  return otc_cast(b, otc_mul(b, levels, repeated(b, otc_cast(b, w->scales, wide), 0, block)), type);
}

/* A weight with all elements of the broadcast. */
static otc_expr written_out(otc_builder *b, otc_expr x, const otc_shape *shape) {
  x = otc_broadcast(b, x, shape);
  return otc_is_weight(x) ? x : otc_constant(b, x->dtype, shape, otc_known(b, x).data);
}

static bool suits_kernels(otc_expr x, const otc_packed_matrix *w) {
  return !x->constant && otc_count(x) && otc_compute_type(x->dtype) == OTC_F32 &&
         otc_compute_type(w->scales->dtype) == OTC_F32 && otc_is_weight(w->codes) && w->scales->constant &&
         !w->scales->depends_on_sizes && w->zeros->constant && !w->zeros->depends_on_sizes &&
         w->zeros->dtype == w->codes->dtype && terms_of(w) / w->scales->shape.dims[0] % TERMS_AT_ONCE == 0;
}

static otc_expr with_terms(otc_builder *b, otc_expr x, otc_size terms) {
  int last = x->shape.rank - 1;
  if (last < 1 || !otc_size_equal(x->shape.dims[last], terms))
    otc_refuse(b, "cannot multiply shape %s by a matrix of %lld rows", otc_shape_text(&x->shape).text,
               (long long)otc_size_value(terms));
  return otc_specialise_axes(b, x, 1U << last);
}

static otc_expr product(otc_builder *b, otc_dtype type, int count, const otc_expr *operands, bool narrows) {
  otc_shape shape = operands[OTC_PACKED_LEFT]->shape;
  shape.dims[shape.rank - 1] = operands[OTC_PACKED_CODES]->shape.dims[1];
  return otc_intern(b, (otc_value){OTC_PACKED_MATMUL, type, shape, count, operands, .narrows = narrows});
}

otc_expr otc_packed_matmul(otc_builder *b, otc_expr x, const otc_packed_matrix *w) {
  if (!otc_count(w->codes))
    return otc_matmul(b, x, otc_cast(b, otc_unpack_codes(b, w->codes, 0, w->bits), x->dtype));
  if (!suits_kernels(x, w)) return otc_matmul(b, x, dequantised(b, w, x->dtype));
  const otc_shape *blocks = &w->scales->shape;
  otc_scalar zero;
  otc_expr operands[] = {with_terms(b, x, terms_of(w)), w->codes, written_out(b, w->scales, blocks),
                         otc_is_splat(w->zeros, &zero) ? otc_literal(b, w->zeros->dtype, zero)
                                                       : written_out(b, w->zeros, blocks)};
  int64_t block = terms_of(w) / blocks->dims[0];
  return product(b, x->dtype, OTC_PACKED_OPERANDS, operands,
                 w->narrows && w->bits >= 4 && w->codes->dtype == OTC_U8 &&
                     LONGEST_NARROWED_BLOCK % block == 0);
}

otc_packed_matrix otc_packed_matrix_of(otc_expr product) {
  const otc_expr *operands = product->operands;
  if (otc_is_integer_product(product)) return (otc_packed_matrix){8, operands[OTC_PACKED_CODES]};
  otc_size terms = operands[OTC_PACKED_LEFT]->shape.dims[product->shape.rank - 1];
  return (otc_packed_matrix){(int)(8 * operands[OTC_PACKED_CODES]->shape.dims[0] / terms),
                             operands[OTC_PACKED_CODES], operands[OTC_PACKED_SCALES],
                             operands[OTC_PACKED_ZEROS], product->narrows};
}

/* ---- Products of integers ---- */

static bool is_zero(otc_builder *b, otc_expr x) {
  if (!x->constant || x->depends_on_sizes) return false;
  otc_tensor known = otc_known(b, x);
  for (int64_t i = 0; i < otc_count(x); i++)
    if (otc_tensor_get(&known, i).i) return false;
  return true;
}

/* The sum of (x - p) (w - q) is that of x w, less p times that of w, less q times that of x - p. Processors
 * multiply unsigned bytes by signed ones, so x changes sides if it must. */
otc_expr otc_integer_matmul(otc_builder *b, otc_expr x, otc_expr x_zero, otc_expr w, otc_expr w_zero) {
  otc_size terms = w->shape.dims[0];
  x = with_terms(b, x, terms);
  if (x->dtype == w->dtype) {
    x_zero = otc_with(b, OTC_ADD, x_zero, x->dtype == OTC_I8 ? 128 : -128);
    x = otc_other_signedness(b, x);
  }
  otc_expr sums = product(b, OTC_I32, 2, (otc_expr[]){x, w}, false);
  otc_expr ones = otc_broadcast(b, otc_number(b, x->dtype, 1), &(otc_shape){2, {1, terms}});
  sums = otc_sub(b, sums, otc_mul(b, x_zero, product(b, OTC_I32, 2, (otc_expr[]){ones, w}, false)));
  if (is_zero(b, w_zero)) return sums;
  otc_expr rows = otc_reduce(b, OTC_ADD, 1U << (x->shape.rank - 1), otc_cast(b, x, OTC_I32));
  rows = otc_sub(b, rows, otc_mul(b, x_zero, otc_size_literal(b, OTC_I32, terms)));
  return otc_sub(b, sums, otc_mul(b, rows, w_zero));
}

otc_expr otc_spell_out_packed(otc_builder *b, otc_expr product) {
  otc_packed_matrix w = otc_packed_matrix_of(product);
  otc_expr x = product->operands[OTC_PACKED_LEFT];
  return otc_is_integer_product(product)
             ? otc_matmul(b, otc_cast(b, x, OTC_I32), otc_cast(b, w.codes, OTC_I32))
             : otc_matmul(b, x, dequantised(b, &w, x->dtype));
}
