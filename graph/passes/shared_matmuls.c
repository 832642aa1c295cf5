/* Merges the matmuls of one input with several weights, such as attention's Q, K and V, into one. */
#include "graph/ir/interning.h"
#include "graph/ir/packed.h"
#include "graph/passes/rewrite.h"

/* More would be the layers of a decoder, whose results are not needed at one time. */
enum { MAX_MERGED = 4 };

typedef struct {
  int count;
  otc_expr products[MAX_MERGED];
  otc_expr sums[MAX_MERGED], biases[MAX_MERGED]; /* NULL where no bias follows */
} siblings;

static bool are_packed_alike(otc_expr a, otc_expr b) {
  bool alike = a->operand_count == b->operand_count && a->narrows == b->narrows;
  for (int i = OTC_PACKED_CODES; alike && i < a->operand_count; i++) {
    otc_expr x = a->operands[i], y = b->operands[i];
    alike = x->shape.rank && y->shape.rank ? x->dtype == y->dtype && x->shape.dims[0] == y->shape.dims[0]
                                           : x == y;
  }
  return alike;
}

static bool is_mergeable(otc_expr value, otc_expr first, const otc_uses *uses) {
  if (value->kind != first->kind || value->operands[0] != first->operands[0] || value->constant ||
      uses[value->id].output)
    return false;
  if (value->kind != OTC_MATMUL) return value->kind == OTC_PACKED_MATMUL && are_packed_alike(value, first);
  otc_expr w = value->operands[1];
  return otc_is_weight(w) &&
         otc_count(w) == w->shape.dims[w->shape.rank - 2] * w->shape.dims[w->shape.rank - 1];
}

static otc_expr bias_of(otc_expr product, otc_expr sum) {
  if (!sum || sum->kind != OTC_MAP || sum->fn != OTC_ADD) return NULL;
  otc_expr bias = sum->operands[sum->operands[0] == product];
  return otc_repeats_fixed_vector(bias, bias->shape.rank - 1) ? bias : NULL;
}

/* With a count of 0 unless `product` has some. */
static siblings find_siblings(otc_expr product, const otc_uses *uses) {
  siblings found = {0};
  if (!otc_is_contraction(product) || !is_mergeable(product, product, uses)) return found;
  const otc_uses *of_x = &uses[product->operands[0]->id];
  for (int i = of_x->users.count - 1; i >= 0; i--) {
    otc_expr user = of_x->users.at[i], sum = otc_sole_user(&uses[user->id]);
    if (!is_mergeable(user, product, uses)) continue;
    if (found.count == MAX_MERGED) return (siblings){0};
    found.biases[found.count] = bias_of(user, sum);
    found.sums[found.count] = found.biases[found.count] ? sum : NULL;
    found.products[found.count++] = user;
  }
  return found.count > 1 ? found : (siblings){0};
}

static otc_expr bias_vector(otc_builder *b, otc_expr product, otc_expr bias) {
  int last = product->shape.rank - 1;
  otc_shape columns = {1, {product->shape.dims[last]}};
  if (bias) {
    otc_expr vector = otc_view(b, bias, &columns, &(otc_view_map){.axis = {last}, .step = {1}});
    if (otc_is_weight(vector)) return vector;
    return otc_constant(b, vector->dtype, &columns, otc_known(b, vector).data);
  }
  return otc_constant(b, product->dtype, &columns,
                      otc_scratch(b, columns.dims[0], (size_t)otc_dtypes[product->dtype].size));
}

static otc_expr merged_product(otc_builder *b, otc_expr x, const siblings *s) {
  otc_value merged = *s->products[0];
  otc_expr operands[OTC_PACKED_OPERANDS] = {x}, parts[MAX_MERGED] = {0};
  for (int k = 1; k < merged.operand_count; k++) {
    for (int i = 0; i < s->count; i++) parts[i] = s->products[i]->operands[k];
    int rank = merged.operands[k]->shape.rank;
    operands[k] = rank ? otc_concat(b, s->count, parts, rank - 1) : parts[0];
  }
  for (int i = 1; i < s->count; i++)
    merged.shape.dims[x->shape.rank - 1] += s->products[i]->shape.dims[x->shape.rank - 1];
  merged.operands = operands;
  return otc_intern(b, merged);
}

/* Every sibling builds the same merged value, which interning makes one. */
static otc_expr part_of_merged(otc_builder *b, otc_expr x, const siblings *s, int part) {
  int last = x->shape.rank - 1;
  otc_expr biases[MAX_MERGED] = {0};
  int64_t start = 0;
  bool biased = false;
  for (int i = 0; i < s->count; i++) {
    biases[i] = bias_vector(b, s->products[i], s->biases[i]);
    biased = biased || s->biases[i];
    start += i < part ? s->products[i]->shape.dims[last] : 0;
  }
  const otc_origin *origin = b->origin;
  b->origin = s->products[part]->origin;
  otc_expr merged = merged_product(b, x, s);
  b->origin = origin;
  if (biased) merged = otc_add(b, merged, otc_concat(b, s->count, biases, 0));
  return otc_slice(b, merged, last, start, s->products[part]->shape.dims[last], 1);
}

/* A product with a bias is replaced together with it, when the rule reaches their sum. */
static otc_expr merge_rule(otc_builder *b, otc_expr value, otc_expr old, const otc_uses *uses,
                           const void *context) {
  (void)context;
  siblings s = find_siblings(old, uses);
  for (int i = 0; i < s.count; i++)
    if (s.products[i] == old && !s.sums[i]) return part_of_merged(b, value->operands[0], &s, i);
  for (int side = 0; old->kind == OTC_MAP && side < old->operand_count; side++) {
    s = find_siblings(old->operands[side], uses);
    for (int i = 0; i < s.count; i++)
      if (s.sums[i] == old && s.products[i] == old->operands[side])
        return part_of_merged(b, value->operands[side]->operands[0], &s, i);
  }
  return value;
}

otc_status otc_merge_shared_matmuls(otc_graph *graph) {
  return graph->keep_nodes_apart ? OTC_OK : otc_rewrite_inexact(graph, merge_rule, NULL);
}
