/* Evaluates small integer tensors whose elements are sizes, such as what exporters compute from Shape. An
 * element is an otc_size, so the interpreter moves it like any int64, and only arithmetic is done here. */
#include "base/apply.h"
#include "graph/interpret/interpreter.h"
#include "graph/interpret/reference.h"
#include "graph/ir/interning.h"

typedef struct {
  otc_builder *b;
  bool may_guard;
  bool is_stuck;
} evaluation;

static bool at_most(evaluation *e, otc_size a, otc_size b) {
  e->is_stuck |= !e->may_guard && !otc_proven_at_most(a, b) && !otc_proven_below(b, a);
  return !e->is_stuck && otc_size_at_most(a, b);
}

static bool equal(evaluation *e, otc_size a, otc_size b) {
  return e->may_guard ? otc_size_equal(a, b) : at_most(e, a, b) && at_most(e, b, a);
}

static bool is_moderate(otc_size size) {
  return otc_is_symbolic(size) || (size >= -OTC_MAX_ELEMENTS && size <= OTC_MAX_ELEMENTS);
}

/* Div and Rem round toward zero, and Mod down. */
static otc_size quotient(evaluation *e, otc_fn fn, otc_size a, otc_size b) {
  if (!at_most(e, 1, b)) {
    e->is_stuck = true;
    return 0;
  }
  if (fn == OTC_MOD || at_most(e, 0, a)) return otc_size_div(a, b);
  return otc_size_sub(0, otc_size_div(otc_size_sub(0, a), b));
}

static otc_size apply(evaluation *e, otc_fn fn, otc_dtype type, const otc_size *x) {
  if (fn == OTC_SELECT) return x[0] ? x[1] : x[2];
  if (otc_are_numbers(x[0], x[1])) {
    otc_scalar result = otc_fn_apply(fn, type, (otc_scalar[]){{.i = x[0]}, {.i = x[1]}});
    e->is_stuck |= !is_moderate(result.i) || otc_is_symbolic(result.i);
    return result.i;
  }
  e->is_stuck |= !is_moderate(x[0]) || !is_moderate(x[1]);
  switch (e->is_stuck ? OTC_FN_COUNT : fn) {
  case OTC_NEG: return otc_size_sub(0, x[0]);
  case OTC_ABS: return at_most(e, 0, x[0]) ? x[0] : otc_size_sub(0, x[0]);
  case OTC_ADD: return otc_size_add(x[0], x[1]);
  case OTC_SUB: return otc_size_sub(x[0], x[1]);
  case OTC_MUL: return otc_size_mul(x[0], x[1]);
  case OTC_DIV: return quotient(e, fn, x[0], x[1]);
  case OTC_REM:
  case OTC_MOD: return otc_size_sub(x[0], otc_size_mul(quotient(e, fn, x[0], x[1]), x[1]));
  case OTC_MIN: return x[!at_most(e, x[0], x[1])];
  case OTC_MAX: return x[!at_most(e, x[1], x[0])];
  case OTC_EQ: return equal(e, x[0], x[1]);
  case OTC_NE: return !equal(e, x[0], x[1]);
  case OTC_LT: return !at_most(e, x[1], x[0]);
  case OTC_LE: return at_most(e, x[0], x[1]);
  case OTC_GT: return !at_most(e, x[0], x[1]);
  case OTC_GE: return at_most(e, x[1], x[0]);
  default: e->is_stuck = true; return 0;
  }
}

/* A value that would wrap is left to kernels. */
static otc_size as_type(evaluation *e, otc_size size, otc_dtype type) {
  if (type == OTC_BOOL) return !equal(e, size, 0);
  int64_t limit = type == OTC_I32 ? INT32_MAX : OTC_LARGEST_SIZE / 4;
  e->is_stuck |= (type == OTC_I32 || otc_is_symbolic(size)) &&
                 !(otc_size_at_most(-limit, size) && otc_size_at_most(size, limit));
  return size;
}

static void move(evaluation *e, otc_expr value, const otc_tensor *operands, const otc_tensor *out) {
  for (int i = 1; value->kind == OTC_GATHER && i < value->operand_count; i++)
    for (int64_t k = 0; k < otc_count(value); k++)
      e->is_stuck |= otc_is_symbolic(otc_tensor_get(&operands[i], k).i);
  for (int axis = 0; axis < OTC_MAX_RANK; axis++)
    e->is_stuck |= (value->kind == OTC_VIEW && otc_is_symbolic(value->view->start[axis])) ||
                   (value->kind == OTC_PAD && otc_is_symbolic(value->before[axis]));
  if (e->is_stuck) return;
  if (value->kind == OTC_VIEW) {
    otc_tensor view = *out;
    int64_t offset = 0;
    otc_strided_view(value, operands[0].strides, view.strides, &offset);
    view.data = (otc_size *)operands[0].data + offset;
    otc_tensor_copy(out, &view);
    return;
  }
  otc_value wide = *value;
  const otc_value any_int64 = {.dtype = OTC_I64}; /* all that a move asks of an operand */
  otc_expr typed[OTC_MAX_RANK + 1];
  for (int i = 0; i <= OTC_MAX_RANK; i++) typed[i] = &any_int64;
  wide.dtype = OTC_I64;
  wide.operands = typed;
  otc_require(e->b, otc_reference(&wide, operands, out, NULL));
}

/* `operands` are dense int64. */
static otc_size *compute(evaluation *e, otc_expr value, const otc_tensor *operands) {
  int64_t count = otc_count(value);
  otc_size *out = otc_scratch(e->b, count, sizeof *out);
  const otc_size *first = operands[0].data;
  if (value->kind == OTC_MAP || value->kind == OTC_CAST) {
    for (int64_t i = 0; i < count; i++) {
      otc_size x[3] = {0};
      for (int k = 0; k < value->operand_count; k++) x[k] = ((const otc_size *)operands[k].data)[i];
      out[i] = value->kind == OTC_CAST
                   ? *x
                   : apply(e, value->fn, value->operands[value->operand_count - 1]->dtype, x);
      out[i] = as_type(e, out[i], value->dtype);
    }
  } else if (value->kind == OTC_REDUCE && count == 1 && first) {
    *out = *first;
    for (int64_t i = 1; i < otc_count(value->operands[0]); i++)
      *out = as_type(e, apply(e, value->fn, value->dtype, (otc_size[]){*out, first[i]}), value->dtype);
  } else if (value->kind < OTC_REDUCE) {
    otc_tensor result = otc_tensor_dense(OTC_I64, &value->shape, out);
    move(e, value, operands, &result);
  } else {
    e->is_stuck = true;
  }
  return out;
}

/* Of a tensor of sizes, or of any constant that does not depend on them. */
static const otc_size *leaf(evaluation *e, otc_expr value) {
  if (value->depends_on_sizes) return value->data;
  otc_tensor known = otc_evaluate_dense(e->b, value);
  otc_size *sizes = otc_scratch(e->b, otc_count(value), sizeof *sizes);
  for (int64_t i = 0; i < otc_count(value); i++) {
    sizes[i] = otc_tensor_get(&known, i).i;
    e->is_stuck |= otc_is_symbolic(sizes[i]); /* a number that only looks like a handle */
  }
  return sizes;
}

static bool is_leaf(otc_expr value) { return !value->depends_on_sizes || value->kind == OTC_CONST; }

/* `known` has the elements of the operands that are not leaves, by digest. */
static const otc_size *evaluate(evaluation *e, otc_expr value, const otc_table *known) {
  e->is_stuck |= !otc_may_hold_sizes(value) || value->operand_count > OTC_MAX_RANK + 1;
  for (int i = 0; i < value->operand_count; i++) e->is_stuck |= !otc_may_hold_sizes(value->operands[i]);
  if (e->is_stuck) return NULL;
  otc_tensor operands[OTC_MAX_RANK + 1] = {0};
  for (int i = 0; i < value->operand_count; i++) {
    otc_expr operand = value->operands[i];
    const otc_size *sizes = is_leaf(operand) ? leaf(e, operand) : otc_table_get(known, operand->digest);
    if (!sizes || e->is_stuck) return NULL;
    operands[i] = otc_tensor_dense(OTC_I64, &operand->shape, (void *)sizes);
  }
  const otc_size *result = value->operand_count ? compute(e, value, operands) : value->data;
  return e->is_stuck ? NULL : result;
}

otc_expr otc_fold_sizes(otc_builder *b, otc_expr value) {
  const otc_size *sizes = evaluate(&(evaluation){b}, value, &(otc_table){0});
  otc_expr folded = sizes ? otc_size_tensor(b, &value->shape, sizes) : NULL;
  if (!folded || value->dtype == OTC_I64) return folded;
  /* Only int64 holds symbolic sizes. */
  return folded->depends_on_sizes ? NULL : otc_cast(b, folded, value->dtype);
}

const otc_size *otc_evaluate_sizes(otc_builder *b, otc_expr value) {
  evaluation e = {b, .may_guard = true};
  otc_arena *arena = &b->graph->arena;
  otc_table known = {0};
  int count;
  const otc_expr *work = otc_dependencies(arena, 1, &value, &count);
  const otc_size *sizes = NULL;
  for (int i = 0; i < count; i++) {
    if (!work[i]->depends_on_sizes) continue;
    if (!(sizes = evaluate(&e, work[i], &known))) return NULL;
    otc_table_put(&known, arena, work[i]->digest, sizes);
  }
  return sizes;
}
