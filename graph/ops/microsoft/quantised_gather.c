/* GatherBlockQuantized: rows of a quantised table. Only the rows that are asked for are unpacked. */
#include "graph/ops/microsoft/families.h"
#include "graph/ops/quantization.h"
#include "graph/ops/small_types.h"

enum { DATA, INDICES, SCALES, ZEROS };

typedef struct {
  otc_dtype type; /* of the data */
  int gather_axis, quantize_axis;
  int bits;        /* of the codes that uint8 data holds along its last axis; 8 for other data */
  otc_shape shape; /* of the table, in elements */
  int64_t block;
  otc_expr indices; /* counted from the front, and all in range */
} lookup;

/* ---- The node ---- */

static int bits_of(otc_builder *b, otc_dtype type) {
  int64_t bits = otc_attr_int(b, "bits", 4);
  if (type == OTC_U8 ? bits != 2 && bits != 4 && bits != 8 : !otc_is_float(type) && bits != 4)
    otc_refuse(b, "attribute 'bits': expected %s for %s data, got %" PRId64,
               type == OTC_U8 ? "2, 4 or 8" : "4", otc_dtypes[type].name, bits);
  return type == OTC_U8 ? (int)bits : 8;
}

static int64_t block_size_of(otc_builder *b, const lookup *l) {
  int64_t block = otc_attr_int(b, "block_size", 128);
  if (!block && otc_is_float(l->type))
    return otc_max_i64(otc_size_specialise(l->shape.dims[l->quantize_axis]), 1);
  otc_expect_range(b, "block_size", block, 16, 1 << 30);
  if (block & (block - 1))
    otc_refuse(b, "attribute 'block_size': expected a power of 2, got %" PRId64, block);
  return block;
}

static lookup read_node(otc_builder *b) {
  otc_expr data = otc_input(b, DATA);
  otc_expect_rank(b, "data", data, 1, OTC_MAX_RANK);
  int last = data->shape.rank - 1;
  lookup l = {otc_input_type(b, DATA), otc_axis(b, otc_attr_int(b, "gather_axis", 0), last + 1),
              otc_axis(b, otc_attr_int(b, "quantize_axis", 1), last + 1), .shape = data->shape};
  if (l.type != OTC_U8 && (!otc_is_small(l.type) || l.type == OTC_F8E8M0 || otc_dtype_bits(l.type) < 4))
    otc_refuse(b, "'data': expected uint8, a type of 4 bits or an 8-bit float, got %s",
               otc_dtypes[l.type].name);
  if (l.type == OTC_U8 && (l.gather_axis != 0 || l.quantize_axis != last || !last))
    otc_refuse(b, "uint8 data is gathered along its first axis and quantised along its last, not %d and %d",
               l.gather_axis, l.quantize_axis);
  l.bits = bits_of(b, l.type);
  l.shape.dims[last] = otc_size_mul(l.shape.dims[last], 8 / l.bits);
  l.block = block_size_of(b, &l);
  return l;
}

static void check_parameters(otc_builder *b, const lookup *l) {
  otc_expr scales = otc_input(b, SCALES), zeros = otc_optional_input(b, ZEROS);
  otc_expect_kind(b, "scales", scales, "f");
  otc_expect_rank(b, "scales", scales, l->shape.rank, l->shape.rank);
  otc_shape blocks = l->shape;
  for (int axis = 0; axis < blocks.rank; axis++)
    if (otc_is_float(l->type) && scales->shape.dims[axis] == 1) blocks.dims[axis] = 1;
  otc_size count = otc_size_ceil_div(l->shape.dims[l->quantize_axis], l->block);
  blocks.dims[l->quantize_axis] = count;
  otc_expect_shape(b, "scales", scales, &blocks);
  if (!zeros) return;
  if (otc_is_float(l->type)) otc_refuse(b, "'zero_points': %s data has none", otc_dtypes[l->type].name);
  if (otc_input_type(b, ZEROS) != l->type)
    otc_refuse(b, "'zero_points': expected %s, got %s", otc_dtypes[l->type].name,
               otc_dtypes[otc_input_type(b, ZEROS)].name);
  blocks.dims[l->quantize_axis] = otc_size_ceil_div(count, 8 / l->bits);
  otc_expect_shape(b, "zero_points", zeros, &blocks);
}

/* ---- Rows ---- */

/* Gather, of 4-bit codes in `shape`. A row may start within a byte, so each element finds its own. */
static otc_expr take_nibbles(otc_builder *b, otc_expr bytes, const otc_shape *shape, int axis,
                             otc_expr indices) {
  otc_size outer = 1, inner = 1;
  for (int k = 0; k < axis; k++) outer = otc_size_mul(outer, shape->dims[k]);
  for (int k = axis + 1; k < shape->rank; k++) inner = otc_size_mul(inner, shape->dims[k]);
  otc_expr rows = otc_add(b, otc_with_size(b, OTC_MUL, otc_positions(b, outer, 0, 3), shape->dims[axis]),
                          otc_reshape(b, indices, OTC_SHAPE(otc_count(indices), 1)));
  otc_expr places = otc_add(b, otc_with_size(b, OTC_MUL, rows, inner), otc_positions(b, inner, 0, 1));
  otc_expr pairs =
      otc_take(b, otc_reshape(b, bytes, OTC_SHAPE(otc_count(bytes))), 0, otc_with(b, OTC_DIV, places, 2));
  otc_expr shifts = otc_cast(b, otc_with(b, OTC_MUL, otc_with(b, OTC_BIT_AND, places, 1), 4), OTC_U8);
  otc_shape result = otc_splice(b, shape, axis, &indices->shape);
  return otc_reshape(b, otc_binary(b, OTC_SHR, pairs, shifts), &result);
}

/* Of the data or the zero points, as numbers. */
static otc_expr take_levels(otc_builder *b, const lookup *l, int input, otc_expr indices) {
  otc_expr x = otc_input(b, input), bytes = otc_packed_input(b, input);
  x = bytes ? take_nibbles(b, bytes, &x->shape, l->gather_axis, indices)
            : otc_take(b, x, l->gather_axis, indices);
  x = otc_from_codes(b, otc_unpack_codes(b, x, x->shape.rank - 1, l->bits), l->type);
  return otc_cast(b, x, OTC_F32);
}

/* Where the scales and zero points of the rows are. */
static otc_expr block_indices(otc_builder *b, const lookup *l) {
  if (otc_input(b, SCALES)->shape.dims[l->gather_axis] == 1)
    return otc_broadcast(b, otc_number(b, OTC_I64, 0), &l->indices->shape);
  return l->gather_axis == l->quantize_axis ? otc_with_size(b, OTC_DIV, l->indices, l->block) : l->indices;
}

/* From one for each block of the rows to one for each element. */
static otc_expr spread(otc_builder *b, const lookup *l, otc_expr x) {
  if (l->gather_axis == l->quantize_axis) return x;
  int axis = l->quantize_axis + (l->quantize_axis > l->gather_axis ? l->indices->shape.rank - 1 : 0);
  return otc_slice(b, otc_repeat_each(b, x, axis, l->block), axis, 0, l->shape.dims[l->quantize_axis], 1);
}

static otc_expr dequantised_rows(otc_builder *b, const lookup *l) {
  otc_expr blocks = block_indices(b, l), levels = take_levels(b, l, DATA, l->indices);
  otc_expr scales = otc_take(b, otc_input(b, SCALES), l->gather_axis, blocks);
  if (otc_optional_input(b, ZEROS))
    levels = otc_sub(b, levels, spread(b, l, take_levels(b, l, ZEROS, blocks)));
  else if (l->type == OTC_U8)
    levels = otc_with(b, OTC_SUB, levels, 1 << (l->bits - 1));
  otc_expr wide = spread(b, l, otc_widen(b, scales));
  return otc_cast(b, otc_mul(b, otc_cast(b, levels, wide->dtype), wide), scales->dtype);
}

/* Unlike Gather, it gives zeros for an index that is out of range. */
static otc_expr gather_block_quantized(otc_builder *b) {
  lookup l = read_node(b);
  check_parameters(b, &l);
  otc_expect_kind(b, "indices", otc_input(b, INDICES), "i");
  otc_expr indices = otc_cast(b, otc_input(b, INDICES), OTC_I64), zero = otc_number(b, OTC_I64, 0),
           size = otc_size_literal(b, OTC_I64, l.shape.dims[l.gather_axis]);
  indices = otc_add(b, indices, otc_select(b, otc_binary(b, OTC_LT, indices, zero), size, zero));
  otc_expr is_inside =
      otc_binary(b, OTC_AND, otc_binary(b, OTC_GE, indices, zero), otc_binary(b, OTC_LT, indices, size));
  l.indices = otc_select(b, is_inside, indices, zero);
  otc_expr y = dequantised_rows(b, &l);
  return otc_select(b, otc_align(b, is_inside, l.gather_axis, y->shape.rank), y, otc_number(b, y->dtype, 0));
}

const otc_op otc_quantised_gather_ops[] = {
    {"GatherBlockQuantized", 1, gather_block_quantized, "bits block_size gather_axis quantize_axis", 3, 4},
    {0},
};
