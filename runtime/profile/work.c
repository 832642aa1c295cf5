#include "runtime/profile/work.h"

#include "lower/mapping/access_analysis.h"
#include <string.h>

static int64_t last_size(const otc_operand *operand) { return operand->shape.dims[operand->shape.rank - 1]; }

/* The two matmuls, over the pairs of a query and a key that it sees. */
static int64_t attention_flops(const otc_call *call) {
  const int64_t *x = call->operands[OTC_CALL_X].shape.dims, *w = call->operands[OTC_CALL_W].shape.dims;
  int64_t pairs = x[0] * x[1] * (call->causal ? x[2] * (x[2] + 1) / 2 : x[2] * w[2]);
  return 2 * pairs * (x[3] + last_size(&call->operands[OTC_CALL_VALUES]));
}

int64_t otc_call_flops(const otc_call *call) {
  if (call->kind == OTC_ATTENTION) return attention_flops(call);
  const otc_operand *operands = call->operands;
  const otc_shape *w = &operands[OTC_CALL_W].shape;
  int64_t results = otc_shape_count(&operands[OTC_CALL_Y].shape);
  if (!results) return 0;
  int64_t terms = call->kind == OTC_CONV ? otc_shape_count(w) / w->dims[0] : last_size(&operands[OTC_CALL_X]);
  int epilogue = operands[OTC_CALL_BIAS].present + operands[OTC_CALL_RESIDUAL].present +
                 (call->activation != OTC_NO_ACTIVATION);
  return results * (2 * terms + epilogue);
}

/* A shared subexpression counts once. */
static int64_t operations_in(const otc_tc_expr *expr, bool *seen) {
  if (seen[expr->serial]) return 0;
  seen[expr->serial] = true;
  int64_t count = expr->kind == OTC_TC_CALL && otc_is_float(expr->dtype) && expr->id != OTC_SELECT;
  for (int i = 0; i < expr->arg_count; i++) count += operations_in(expr->args[i], seen);
  return count;
}

static otc_size size_in(const otc_tc *tc, const otc_tc_expr *size) {
  return size->kind == OTC_TC_SIZE ? otc_expression_of(&tc->sizes.at[size->id]) : otc_size_of(tc, size);
}

static otc_size count_of(const otc_tc *tc, const otc_tc_tensor *tensor) {
  otc_size count = 1;
  for (int axis = 0; axis < tensor->rank; axis++)
    count = otc_size_mul(count, size_in(tc, tensor->dims[axis]));
  return count;
}

/* A lowered statement's ranges start at 0. */
static otc_size points_of(const otc_tc *tc, const otc_tc_statement *statement) {
  otc_size points = 1;
  for (const otc_tc_range *range = statement->ranges.at; range < OTC_END(statement->ranges); range++)
    points = otc_size_mul(points, size_in(tc, range->end));
  return points;
}

otc_size otc_kernel_flops(const otc_tc *tc) {
  otc_arena scratch = {0};
  bool *seen = OTC_NEW(&scratch, bool, tc->expr_count);
  otc_size flops = 0;
  for (int s = 0; s < tc->statements.count; s++) {
    const otc_tc_statement *statement = &tc->statements.at[s];
    memset(seen, 0, (size_t)tc->expr_count * sizeof *seen);
    int64_t per_point = 0;
    for (int i = 0; i < statement->width; i++) {
      per_point += statement->update != OTC_TC_ASSIGN && otc_is_float(statement->targets[i]->dtype);
      if (statement->values[i]) per_point += operations_in(statement->values[i], seen);
    }
    flops = otc_size_add_product(flops, per_point, points_of(tc, statement));
  }
  otc_arena_release(&scratch);
  return flops;
}

int64_t otc_call_traffic(const otc_call *call) {
  int64_t elements = 0;
  for (const otc_operand *operand = call->operands; operand < call->operands + OTC_CALL_SLOTS; operand++) {
    int64_t count = operand->present;
    for (int axis = 0; axis < operand->shape.rank; axis++)
      if (operand->strides[axis]) count *= operand->shape.dims[axis];
    elements += count;
  }
  return elements * otc_dtypes[call->dtype].size;
}

/* Adds the statement's points to `accesses`, which is by tensor, for each distinct access. */
static void count_accesses(const otc_tc_expr *expr, otc_size points, bool *seen, otc_size *accesses) {
  if (!expr || seen[expr->serial]) return;
  seen[expr->serial] = true;
  if (expr->kind == OTC_TC_READ) accesses[expr->id] = otc_size_add(accesses[expr->id], points);
  for (int i = 0; i < expr->arg_count; i++) count_accesses(expr->args[i], points, seen, accesses);
}

otc_size otc_kernel_traffic(const otc_tc *tc) {
  otc_arena scratch = {0};
  bool *seen = OTC_NEW(&scratch, bool, tc->expr_count);
  otc_size *accesses = OTC_NEW(&scratch, otc_size, tc->tensors.count), bytes = 0;
  for (int s = 0; s < tc->statements.count; s++) {
    const otc_tc_statement *statement = &tc->statements.at[s];
    memset(seen, 0, (size_t)tc->expr_count * sizeof *seen);
    for (int i = 0; i < statement->width; i++) {
      count_accesses(statement->targets[i], points_of(tc, statement), seen, accesses);
      count_accesses(statement->values[i], points_of(tc, statement), seen, accesses);
    }
  }
  for (int id = 0; id < tc->tensors.count; id++) {
    const otc_tc_tensor *tensor = &tc->tensors.at[id];
    if (tensor->role == OTC_TC_TEMPORARY) continue;
    otc_size whole = count_of(tc, tensor),
             fewer = otc_size_typical(accesses[id]) < otc_size_typical(whole) ? accesses[id] : whole;
    bytes = otc_size_add_product(bytes, fewer, otc_dtypes[tensor->dtype].size);
  }
  otc_arena_release(&scratch);
  return bytes;
}

int64_t otc_step_flops(const otc_plan_step *s) {
  otc_restore_symbols(s->plan);
  return s->call ? otc_call_flops(s->call) : otc_size_value(s->code->flops);
}
