#include "graph/ir/interning.h"

#include "base/apply.h"
#include "graph/interpret/interpreter.h"
#include <math.h>

enum { MAX_FOLDED_ELEMENTS = 64, MAX_VALUES = 1 << 22 };

/* A value that more nodes share names only the first, or a wide fan would take quadratic time. */
enum { MAX_ORIGINS = 256 };

static void add_origins(otc_builder *b, otc_expr value, const otc_origin *more) {
  /* One literal may serve thousands of nodes, and no step lists it. */
  if (value->constant && value->origin) return;
  for (; more; more = more->next) {
    const otc_origin *known = value->origin;
    int count = 0;
    for (; known && known->node != more->node; known = known->next) count++;
    if (count >= MAX_ORIGINS) return;
    if (known) continue;
    otc_origin added = {more->node, value->origin};
    ((otc_value *)value)->origin = otc_arena_copy(&b->graph->arena, &added, sizeof added);
  }
}

otc_expr otc_inherit(otc_builder *b, otc_expr value, otc_expr source) {
  if (value->operand_count) add_origins(b, value, source->origin);
  return value;
}

bool otc_may_absorb(const otc_builder *b, otc_expr operand) {
  return !b->graph->keep_nodes_apart || operand->constant ||
         (operand->origin && b->origin && operand->origin->node == b->origin->node);
}

static otc_digest digest_parameters(otc_digest digest, const otc_value *value) {
  switch (value->kind) {
  case OTC_INPUT: return otc_digest_int(digest, value->input);
  case OTC_CONST:
    return otc_digest_int(otc_digest_join(digest, value->digest), value->is_size + 2 * value->is_argument);
  case OTC_RESHAPE: return value->is_kept ? otc_digest_int(digest, 1) : digest;
  case OTC_PACKED_MATMUL: return otc_digest_int(digest, value->narrows);
  case OTC_MAP:
  case OTC_REDUCE: return otc_digest_int(digest, (int64_t)value->axes * OTC_FN_COUNT + value->fn);
  case OTC_SCAN:
  case OTC_SCATTER: return otc_digest_int(digest, 2 * value->fn + (value->is_reversed || value->is_grouped));
  case OTC_VIEW: return otc_digest_bytes(digest, value->view, sizeof *value->view);
  case OTC_PAD: return otc_digest_bytes(digest, value->before, sizeof value->before);
  case OTC_UPDATE:
  case OTC_CONCAT: return otc_digest_int(digest, value->axis);
  case OTC_CONV: return otc_digest_bytes(digest, value->conv, sizeof *value->conv);
  case OTC_ATTENTION:
    return otc_digest_bytes(otc_digest_int(digest, value->causal), &value->scale, sizeof value->scale);
  default: return digest;
  }
}

static float own_work(const otc_value *value) {
  float count = (float)otc_count(value);
  switch (value->kind) {
  case OTC_CONST:
  case OTC_VIEW: return 0;
  case OTC_SORT:
  case OTC_SCATTER:
  case OTC_REDUCE: return (float)otc_count(value->operands[0]);
  case OTC_SUPPRESS: return count * (float)value->operands[0]->shape.dims[1];
  case OTC_PACKED_MATMUL:
  case OTC_MATMUL: return count * (float)value->operands[0]->shape.dims[value->shape.rank - 1];
  case OTC_CONV: return count * (float)otc_count(value->operands[1]) / (float)value->shape.dims[1];
  default: return count;
  }
}

/* A small constant can take any amount of work, as the sum of a huge broadcast does. Then kernels compute it.
 */
static void weigh_folding(otc_value *value) {
  enum { FREE_WORK = 1 << 30, WORK_PER_STORED_ELEMENT = 256 };
  value->folding_work = 0;
  for (int i = 0; i < value->operand_count; i++)
    value->folding_work = fmaxf(value->folding_work, value->operands[i]->folding_work);
  value->folding_work += own_work(value);
  if ((otc_is_weight(value) || otc_count(value) == 1) &&
      value->folding_work > FREE_WORK + WORK_PER_STORED_ELEMENT * (float)value->stored_elements)
    value->constant = false;
}

static bool mentions_sizes(const otc_value *value) {
  bool found = otc_shape_is_symbolic(&value->shape);
  for (int axis = 0; axis < OTC_MAX_RANK; axis++) {
    found |= value->kind == OTC_VIEW && otc_is_symbolic(value->view->start[axis]);
    found |= value->kind == OTC_PAD && otc_is_symbolic(value->before[axis]);
    found |=
        value->kind == OTC_CONV && axis < OTC_MAX_SPATIAL && otc_is_symbolic(value->conv->pad_before[axis]);
  }
  return found;
}

/* Small ones are not worth computing in each run. */
static bool widens_quantised_weights(const otc_value *value) {
  enum { LARGE = 1 << 16 };
  otc_dtype from = value->kind == OTC_CAST ? value->operands[0]->dtype : OTC_NO_DTYPE;
  return otc_is_byte(from) && otc_dtypes[value->dtype].size > 1 && value->stored_elements >= LARGE;
}

static void derive_facts(const otc_builder *b, otc_value *value) {
  otc_digest digest = otc_digest_int((otc_digest){0}, (int64_t)value->kind * OTC_DTYPE_COUNT + value->dtype);
  digest = otc_digest_bytes(digest, value->shape.dims, (size_t)value->shape.rank * sizeof(int64_t));
  digest = digest_parameters(digest, value);
  value->constant = value->kind != OTC_INPUT;
  if (value->kind != OTC_CONST) value->depends_on_sizes = mentions_sizes(value), value->is_argument = false;
  value->stored_elements = value->kind == OTC_CONST ? otc_count(value) : 0;
  for (int i = 0; i < value->operand_count; i++) {
    otc_expr operand = value->operands[i];
    digest = otc_digest_join(digest, operand->digest);
    value->constant = value->constant && operand->constant;
    value->depends_on_sizes |= operand->depends_on_sizes;
    value->is_argument |= operand->is_argument;
    value->stored_elements =
        value->kind == OTC_CONCAT
            ? otc_min_i64(value->stored_elements + operand->stored_elements, INT64_MAX / 2)
            : otc_max_i64(value->stored_elements, operand->stored_elements);
  }
  if (widens_quantised_weights(value)) value->stored_elements /= otc_dtypes[value->dtype].size;
  if (value->is_kept) value->stored_elements = otc_count(value);
  value->is_argument &= value->constant;
  value->depends_on_sizes &= value->constant;
  if (value->constant && !value->depends_on_sizes) weigh_folding(value);
  if (b->graph->keep_nodes_apart && !value->constant && b->origin)
    digest = otc_digest_int(digest, b->origin->node);
  value->digest = digest;
}

/* Shape arithmetic becomes literals at once. Anything larger waits until a device needs it. */
static bool folds_now(otc_expr value) {
  if (!value->constant || value->depends_on_sizes || value->kind == OTC_CONST) return false;
  if (otc_count(value) == 1) return true;
  for (int i = 0; i < value->operand_count; i++)
    if (value->operands[i]->kind != OTC_CONST) return false;
  return otc_is_weight(value) && otc_count(value) <= MAX_FOLDED_ELEMENTS;
}

otc_tensor otc_evaluate_dense(otc_builder *b, otc_expr value) {
  void *data = otc_scratch(b, otc_count(value), (size_t)otc_dtypes[value->dtype].size);
  otc_tensor dense = otc_tensor_dense(value->dtype, &value->shape, data);
  otc_result result;
  otc_require(b, otc_evaluate(b->node ? NULL : b->graph->model, NULL, 1, &value, &result));
  otc_tensor_copy(&dense, &result.tensor);
  otc_result_release(&result);
  return dense;
}

static otc_expr add_value(otc_builder *b, otc_value *value) {
  otc_graph *graph = b->graph;
  if (graph->values.count == MAX_VALUES) otc_refuse(b, "the graph has more than %d primitives", MAX_VALUES);
  value->id = graph->values.count;
  value->operands =
      otc_arena_copy(&graph->arena, value->operands, (size_t)value->operand_count * sizeof(otc_expr));
  otc_expr added = otc_arena_copy(&graph->arena, value, sizeof *value);
  OTC_PUSH(&graph->arena, graph->values, added);
  return added;
}

/* A size stays one in any shape, so that an axis of 1 leaves a kernel as it is. */
static otc_expr folded(otc_builder *b, otc_expr value) {
  if (!otc_is_view(value) || value->operands[0]->kind != OTC_CONST || !value->operands[0]->is_size) {
    otc_expr known = otc_constant(b, value->dtype, &value->shape, otc_evaluate_dense(b, value).data);
    return value->is_argument ? otc_as_argument(b, known) : known;
  }
  otc_value size = *value->operands[0];
  size.shape = value->shape;
  return otc_intern(b, size);
}

otc_expr otc_intern(otc_builder *b, otc_value value) {
  otc_graph *graph = b->graph;
  value.shape = otc_checked_shape(b, &value.shape);
  if (!otc_count(&value) && value.kind != OTC_CONST) return otc_constant(b, value.dtype, &value.shape, "");
  derive_facts(b, &value);
  otc_expr known = otc_table_get(&graph->interned, value.digest);
  if (known) {
    add_origins(b, known, b->origin);
    return known;
  }
  value.id = graph->values.count;
  value.origin = b->origin;
  if (value.depends_on_sizes && value.kind != OTC_CONST) known = otc_fold_sizes(b, &value);
  if (!known) known = folds_now(&value) ? folded(b, &value) : add_value(b, &value);
  otc_table_put(&graph->interned, &graph->arena, value.digest, known);
  return known;
}

otc_expr otc_as_argument(otc_builder *b, otc_expr x) {
  if (x->kind != OTC_CONST || otc_count(x) != 1 || x->is_argument || x->is_size || x->depends_on_sizes)
    return x;
  otc_value argument = *x;
  argument.is_argument = true;
  return otc_intern(b, argument);
}

otc_expr otc_as_weight(otc_builder *b, otc_expr x) {
  if (!x->constant || x->depends_on_sizes || otc_is_weight(x) || x->stored_elements == 1) return x;
  return otc_intern(b, (otc_value){OTC_RESHAPE, x->dtype, x->shape, 1, &x, .is_kept = true});
}
