/* Writes attention as a matmul, any function of its scores, and a softmax_matmul, which one kernel computes.
 */
#include "fusion/calls/attention_pattern.h"
#include "fusion/calls/strided_layout.h"
#include "fusion/tiles/region.h"
#include "fusion/tiles/tiles.h"
#include "graph/ir/interning.h"

#include <math.h>

enum { BATCH, ROWS, COLUMNS, RANK, MAX_HEAD_SIZE = 512, MAX_DEPTH = 24 };

static bool is_elementwise(otc_expr value) {
  return value->kind == OTC_MAP || value->kind == OTC_CAST ||
         (value->kind == OTC_RESHAPE && value->shape.rank && value->operands[0]->shape.rank &&
          otc_size_from_end(value, 1) == otc_size_from_end(value->operands[0], 1));
}

static bool leads_only_to(otc_expr product, otc_expr scores, const otc_uses *uses) {
  otc_value_region region;
  otc_start_region(&region, uses, product);
  for (otc_expr next; region.values[region.count - 1] != scores; otc_admit(&region, next))
    if (!(next = otc_next_user(&region)) || !is_elementwise(next)) return false;
  return otc_live_count(&region) == 1;
}

/* The latest, since what a bias is computed from comes before it. */
static otc_expr latest_matmul(otc_expr value, int *budget) {
  if (value->kind == OTC_MATMUL) return value->constant ? NULL : value;
  otc_expr latest = NULL;
  for (int i = 0; is_elementwise(value) && i < value->operand_count && --*budget > 0; i++) {
    otc_expr found = latest_matmul(value->operands[i], budget);
    if (found && (!latest || found->id > latest->id)) latest = found;
  }
  return latest;
}

static otc_expr product_under(otc_expr scores) { return latest_matmul(scores, &(int){16 * OTC_MAX_REGION}); }

otc_expr otc_scores_of(otc_expr scores, const otc_uses *uses) {
  otc_expr product = product_under(scores);
  return product && leads_only_to(product, scores, uses) ? product : NULL;
}

/* ---- Heads that share their keys and values ---- */

static otc_expr as_matrices(otc_builder *b, otc_expr x, otc_expr result) {
  otc_shape shape = result->shape;
  for (int k = 1; k <= 2; k++) shape.dims[shape.rank - k] = otc_size_from_end(x, k);
  otc_size size = otc_size_mul(otc_size_from_end(x, 2), otc_size_from_end(x, 1));
  return otc_reshape(b, otc_broadcast(b, x, &shape),
                     &(otc_shape){RANK,
                                  {otc_size_div(otc_shape_count(&shape), size), otc_size_from_end(x, 2),
                                   otc_size_from_end(x, 1)}});
}

/* How many consecutive matrices are the same one. */
static otc_size repeats_of(otc_expr matrices) {
  otc_expr base = matrices;
  for (int depth = 0; depth < MAX_DEPTH && otc_is_view(base); depth++) base = base->operands[0];
  otc_size dense[OTC_MAX_RANK];
  otc_row_major_strides(&base->shape, dense);
  otc_strided_layout layout = otc_layout_of(&base->shape, dense);
  if (!otc_follow_views(matrices, base, &layout)) return 1;
  otc_size inner = 1, size = otc_size_mul(matrices->shape.dims[ROWS], matrices->shape.dims[COLUMNS]);
  for (int run = 0; run < layout.count; inner = otc_size_mul(inner, layout.sizes[run++]))
    if (inner == size) return layout.strides[run] ? 1 : layout.sizes[run];
  return 1;
}

static otc_expr one_of_each(otc_builder *b, otc_expr x, otc_size repeats) {
  const otc_size *dims = x->shape.dims;
  otc_size count = otc_size_div(dims[BATCH], repeats);
  x = otc_reshape(b, x, &(otc_shape){RANK + 1, {count, repeats, dims[ROWS], dims[COLUMNS]}});
  return otc_reshape(b, otc_slice(b, x, 1, 0, 1, 1), &(otc_shape){RANK, {count, dims[ROWS], dims[COLUMNS]}});
}

/* ---- The rewrite ---- */

typedef struct {
  otc_expr old, new;
  otc_table done;
} replacement;

static otc_expr replaced(otc_builder *b, replacement *r, otc_expr value) {
  if (value == r->old) return r->new;
  if (value->id < r->old->id || !is_elementwise(value)) return value;
  otc_expr known = otc_table_get(&r->done, value->digest), operands[3];
  if (known) return known;
  otc_value copy = *value;
  for (int i = 0; i < value->operand_count; i++) operands[i] = replaced(b, r, value->operands[i]);
  copy.operands = operands;
  known = otc_inherit(b, otc_intern(b, copy), value);
  otc_table_put(&r->done, &b->graph->arena, value->digest, known);
  return known;
}

/* The kernel sums in float32. There the unscaled product overflows sooner by the factor, as in
 * otc_hoist_scales. */
static otc_expr without_scale(otc_builder *b, otc_expr operand, otc_scale *scale) {
  otc_scale more = *scale;
  otc_expr unscaled = otc_unscaled(b, operand, &more);
  if (fabs(log2(more.factor)) > 5) return operand;
  *scale = more;
  return unscaled;
}

static void inherit_weights(otc_builder *b, otc_expr heir, otc_expr value, otc_expr scores, int depth) {
  if (!depth || value->id <= scores->id || value->constant) return;
  otc_inherit(b, heir, value);
  for (int i = 0; i < value->operand_count; i++)
    inherit_weights(b, heir, value->operands[i], scores, depth - 1);
}

/* With few queries, the heads of a group are rows of one product, which reads their keys once. */
static otc_expr as_streamed(otc_builder *b, otc_expr result, const otc_softmax_pattern *p, otc_expr product) {
  otc_scale scale = {1};
  otc_expr keys = as_matrices(b, without_scale(b, product->operands[1], &scale), product);
  otc_expr queries = as_matrices(b, without_scale(b, product->operands[0], &scale), product);
  otc_expr values = as_matrices(b, result->operands[1], result);
  otc_size length = queries->shape.dims[ROWS], repeats = repeats_of(keys);
  if (values->shape.dims[BATCH] != keys->shape.dims[BATCH] || otc_size_from_end(result, 2) != length)
    return result;
  if (otc_are_few_rows(length) && repeats != 1 && repeats == repeats_of(values) &&
      !otc_is_symbolic(repeats)) {
    keys = one_of_each(b, keys, repeats);
    values = one_of_each(b, values, repeats);
    length = otc_size_mul(length, repeats);
  }
  otc_size batch = keys->shape.dims[BATCH];
  otc_expr raw = otc_matmul(
      b, otc_reshape(b, queries, &(otc_shape){RANK, {batch, length, queries->shape.dims[COLUMNS]}}), keys);
  raw = otc_inherit(b, otc_inherit(b, raw, product), &(otc_value){.origin = scale.origin});
  if (raw->kind != OTC_MATMUL) return result;
  raw = otc_reshape(b, raw, &product->shape);
  otc_expr scores =
      replaced(b, &(replacement){product, scale.factor == 1 ? raw : otc_with(b, OTC_MUL, raw, scale.factor)},
               p->scores);
  otc_shape rows = {RANK, {batch, length, 1}}, all = {RANK, {batch, length, values->shape.dims[ROWS]}};
  otc_expr guard = otc_broadcast(b, otc_number(b, OTC_BOOL, p->guarded), &rows);
  scores = otc_reshape(b, otc_cast(b, scores, OTC_F32), &all);
  if (p->zeroed_rows) {
    guard = otc_reshape(b, p->zeroed_rows, &rows);
    scores = otc_select(b, guard, otc_number(b, OTC_F32, -INFINITY), scores);
  }
  rows.dims[COLUMNS] = values->shape.dims[COLUMNS];
  otc_expr y = otc_intern(
      b, (otc_value){OTC_SOFTMAX_MATMUL, result->dtype, rows, 3, (otc_expr[]){scores, values, guard}});
  inherit_weights(b, y, result->operands[0], p->scores, 8);
  return otc_reshape(b, y, &result->shape);
}

static bool has_small_heads(otc_expr product, otc_expr result) {
  otc_size sizes[] = {otc_size_from_end(product->operands[0], 1), otc_size_from_end(result, 1)};
  return otc_are_numbers(sizes[0], sizes[1]) && sizes[0] <= MAX_HEAD_SIZE && sizes[1] <= MAX_HEAD_SIZE &&
         otc_compute_type(product->dtype) == OTC_F32 && otc_compute_type(result->dtype) == OTC_F32;
}

/* What something else needs, such as the weights as an output, is computed anyway. */
static bool is_all_private(otc_expr product, otc_expr result, const otc_softmax_pattern *p,
                           const otc_uses *uses) {
  enum { ADDED_BY_THE_REWRITE = 8 };
  otc_value_region region;
  otc_start_region(&region, uses, product);
  for (otc_expr next; region.values[region.count - 1] != result; otc_admit(&region, next))
    if (!(next = otc_next_user(&region)) || next->id > result->id) return false;
  return otc_live_count(&region) == 1 && region.count < OTC_MAX_REGION - ADDED_BY_THE_REWRITE &&
         otc_position_in(&region, result->operands[1]) < 0 &&
         !(p->zeroed_rows && otc_position_in(&region, p->zeroing) >= 0);
}

static otc_expr stream_rule(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                            const void *target) {
  otc_softmax_pattern p;
  if (value->constant || otc_tile_limit_of(target, old) == OTC_TILES_NONE || !otc_find_softmax(b, old, &p))
    return value;
  otc_expr product = otc_scores_of(p.scores, uses);
  if (!product || !has_small_heads(product, old) || !is_all_private(product, old, &p, uses)) return value;
  if (!otc_find_softmax(b, value, &p) || !(product = product_under(p.scores))) return value;
  return as_streamed(b, value, &p, product);
}

otc_status otc_stream_attention(otc_graph *graph, const otc_target *target) {
  return graph->keep_nodes_apart ? OTC_OK : otc_rewrite_inexact(graph, stream_rule, target);
}
