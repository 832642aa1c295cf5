/* GatherBlockQuantized: rows of a quantised table. Only the rows that are asked for are dequantised. */
#include "graph/ops/microsoft/families.h"
#include "graph/ops/quantization.h"

enum { DATA, INDICES, SCALES, ZEROS };

typedef struct {
  int gather_axis, quantize_axis, bits;
  int64_t block;
  otc_shape shape;  /* of the table, in elements */
  otc_expr indices; /* all in range */
} lookup;

static int64_t block_size_of(otc_builder *b) {
  int64_t block = otc_expect_range(b, "block_size", otc_attr_int(b, "block_size", 128), 16, 1 << 30);
  if (block & (block - 1))
    otc_refuse(b, "attribute 'block_size': expected a power of 2, got %" PRId64, block);
  return block;
}

static otc_expr rows_of(otc_builder *b, const lookup *l, otc_expr x) {
  return otc_take(b, x, l->gather_axis, l->indices);
}

/* The first `count` codes of the last axis. */
static otc_expr unpacked(otc_builder *b, otc_expr bytes, int bits, otc_size count) {
  int last = bytes->shape.rank - 1;
  return otc_slice(b, otc_unpack_codes(b, bytes, last, bits), last, 0, count, 1);
}

/* Bytes hold the codes, and the zero points, of each row along the last axis. */
static otc_quantised rows_of_bytes(otc_builder *b, lookup *l) {
  otc_expr data = otc_input(b, DATA), scales = otc_input(b, SCALES), zeros = otc_optional_input(b, ZEROS);
  int last = l->shape.rank - 1, each = 8 / l->bits;
  if (l->gather_axis != 0 || l->quantize_axis != last || !last)
    otc_refuse(b, "uint8 data is gathered along its first axis and quantised along its last, not %d and %d",
               l->gather_axis, l->quantize_axis);
  otc_shape blocks = l->shape;
  otc_size width = otc_size_mul(l->shape.dims[last], each), count = otc_size_ceil_div(width, l->block);
  blocks.dims[last] = count;
  otc_expect_shape(b, "scales", scales, &blocks);
  blocks.dims[last] = otc_size_ceil_div(count, each);
  if (zeros) otc_expect_shape(b, "zero_points", zeros, &blocks);
  if (zeros && zeros->dtype != OTC_U8)
    otc_refuse(b, "'zero_points': expected uint8, got %s", otc_dtypes[zeros->dtype].name);
  scales = rows_of(b, l, scales);
  return (otc_quantised){unpacked(b, rows_of(b, l, data), l->bits, width), scales,
                         zeros ? unpacked(b, rows_of(b, l, zeros), l->bits, count)
                               : otc_broadcast(b, otc_number(b, OTC_U8, 1 << (l->bits - 1)), &scales->shape),
                         -1, l->block};
}

static otc_expr gather_block_quantized(otc_builder *b) {
  otc_expr data = otc_input(b, DATA), indices = otc_input(b, INDICES);
  otc_expect_rank(b, "data", data, 1, OTC_MAX_RANK);
  otc_expect_kind(b, "indices", indices, "i");
  int64_t bits = otc_attr_int(b, "bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    otc_refuse(b, "attribute 'bits': expected 2, 4 or 8, got %" PRId64, bits);
  if (data->dtype != OTC_U8) otc_refuse(b, "'data': expected uint8, got %s", otc_dtypes[data->dtype].name);
  lookup l = {otc_axis(b, otc_attr_int(b, "gather_axis", 0), data->shape.rank),
              otc_axis(b, otc_attr_int(b, "quantize_axis", 1), data->shape.rank), (int)bits, block_size_of(b),
              data->shape};
  /* Unlike Gather, it gives zeros for an index that is out of range. */
  indices = otc_cast(b, indices, OTC_I64);
  otc_expr size = otc_size_literal(b, OTC_I64, l.shape.dims[l.gather_axis]);
  otc_expr is_inside = otc_binary(b, OTC_AND, otc_binary(b, OTC_LT, indices, size),
                                  otc_binary(b, OTC_LE, otc_unary(b, OTC_NEG, size), indices));
  l.indices = otc_select(b, is_inside, indices, otc_number(b, OTC_I64, 0));
  otc_quantised rows = rows_of_bytes(b, &l);
  otc_expr y = otc_dequantize(b, &rows, rows.scales->dtype);
  return otc_select(b, otc_align(b, is_inside, l.gather_axis, y->shape.rank), y, otc_number(b, y->dtype, 0));
}

const otc_op otc_quantised_gather_ops[] = {
    {"GatherBlockQuantized", 1, gather_block_quantized, "bits block_size gather_axis quantize_axis", 3, 4},
    {0},
};
