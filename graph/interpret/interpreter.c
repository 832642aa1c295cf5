#include "graph/interpret/interpreter.h"

#include "base/apply.h"
#include "graph/interpret/reference.h"
#include "graph/ops/operator.h"
#include <assert.h>
#include <stdlib.h>

struct otc_buffer {
  void *data;
  int holders;
};

void otc_result_release(otc_result *result) {
  if (result->buffer && --result->buffer->holders == 0) {
    free(result->buffer->data);
    free(result->buffer);
  }
  result->buffer = NULL;
}

static otc_result share(const otc_result *result) {
  if (result->buffer) result->buffer->holders++;
  return *result;
}

otc_expr *otc_dependencies(otc_arena *arena, int count, const otc_expr *values, int *found) {
  OTC_LIST(otc_expr) list = {0};
  otc_table seen = {0};
  for (int next = 0;; next++) {
    for (int i = 0; i < count; i++) {
      if (otc_table_get(&seen, values[i]->digest)) continue;
      otc_table_put(&seen, arena, values[i]->digest, values[i]);
      OTC_PUSH(arena, list, values[i]);
    }
    if (next == list.count) break;
    count = list.at[next]->operand_count;
    values = list.at[next]->operands;
  }
  if (list.count) qsort(list.at, (size_t)list.count, sizeof(otc_expr), otc_by_id);
  *found = list.count;
  return list.at;
}

/* Hands out the operand's contiguous runs of axes to the result's axes, from the innermost. */
static bool reshape_strides(const otc_shape *from, const int64_t *old, const otc_shape *to,
                            int64_t *strides) {
  int axis = from->rank;
  int64_t left = 1, stride = 1;
  for (int k = to->rank - 1; k >= 0; k--) {
    while (left % to->dims[k]) {
      if (from->dims[--axis] == 1) continue;
      if (left == 1) stride = old[axis];
      if (old[axis] != stride * left) return false;
      left *= from->dims[axis];
    }
    strides[k] = stride;
    stride *= to->dims[k];
    left /= to->dims[k];
  }
  return true;
}

bool otc_strided_view(otc_expr view, const int64_t *operand_strides, int64_t *strides, int64_t *offset) {
  const otc_shape *from = &view->operands[0]->shape;
  if (view->kind == OTC_RESHAPE) return reshape_strides(from, operand_strides, &view->shape, strides);
  for (int axis = 0; axis < from->rank; axis++) *offset += view->view->start[axis] * operand_strides[axis];
  for (int k = 0; k < view->shape.rank; k++)
    strides[k] = view->view->step[k] ? view->view->step[k] * operand_strides[view->view->axis[k]] : 0;
  return true;
}

static bool view_in_place(otc_expr value, const otc_result *operand, otc_result *out) {
  otc_tensor view = {.dtype = value->dtype, .shape = value->shape};
  int64_t offset = 0;
  if (!otc_strided_view(value, operand->tensor.strides, view.strides, &offset)) return false;
  view.data = (char *)operand->tensor.data + offset * otc_dtypes[value->dtype].size;
  *out = share(operand);
  out->tensor = view;
  return true;
}

typedef struct {
  otc_result result;
  int uses_left;
} slot;

typedef struct {
  otc_arena arena;
  otc_table slots;
  const otc_feed *feeds;
  const otc_table *given;
  otc_cancellation *cancellation;
} evaluation;

static slot *slot_of(const evaluation *e, otc_expr value) { return otc_table_get(&e->slots, value->digest); }

static otc_status compute(evaluation *e, otc_expr value, otc_result *out) {
  assert(!value->depends_on_sizes);
  OTC_TRY(otc_check_cancellation(e->cancellation));
  const otc_tensor *given = otc_table_get(e->given, value->digest);
  if (given) {
    out->tensor = *given;
    return OTC_OK;
  }
  if (value->kind == OTC_INPUT || (value->kind == OTC_CONST && !value->deferred)) {
    void *data = value->kind == OTC_INPUT ? e->feeds[value->input].tensor.data : (void *)value->data;
    out->tensor = otc_tensor_dense(value->dtype, &value->shape, data);
    return OTC_OK;
  }
  if (otc_is_view(value) && view_in_place(value, &slot_of(e, value->operands[0])->result, out)) return OTC_OK;
  otc_tensor *operands = OTC_NEW(&e->arena, otc_tensor, value->operand_count);
  for (int i = 0; i < value->operand_count; i++) operands[i] = slot_of(e, value->operands[i])->result.tensor;
  OTC_TRY(otc_host_alloc(sizeof *out->buffer, (void **)&out->buffer));
  *out->buffer = (struct otc_buffer){.holders = 1};
  OTC_TRY(otc_tensor_alloc(value->dtype, &value->shape, &out->tensor));
  out->buffer->data = out->tensor.data;
  if (value->kind != OTC_CONST) return otc_reference(value, operands, &out->tensor, e->cancellation);
  const otc_deferred *deferred = value->data;
  return deferred->restore(deferred, &out->tensor);
}

static otc_status compute_all(evaluation *e, const otc_model *model, const otc_expr *order, int count) {
  for (int i = 0; i < count; i++) {
    otc_expr value = order[i];
    otc_status status = compute(e, value, &slot_of(e, value)->result);
    if (status && model && value->origin) {
      const otc_node *node = &model->nodes.at[value->origin->node];
      if (value->kind == OTC_GATHER && node->op && node->op->indices)
        status = otc_context(status, "%s", node->op->indices);
      return otc_context(status, "node '%s' (%s)", node->name, node->op_type);
    }
    if (status) return status;
    for (int k = 0; k < value->operand_count; k++) {
      slot *operand = slot_of(e, value->operands[k]);
      if (--operand->uses_left == 0) otc_result_release(&operand->result);
    }
  }
  return OTC_OK;
}

otc_status otc_evaluate(const otc_model *model, const otc_feed *feeds, int count, const otc_expr *values,
                        otc_result *results) {
  return otc_evaluate_given(model, feeds, &(otc_table){0}, NULL, count, values, results);
}

otc_status otc_evaluate_given(const otc_model *model, const otc_feed *feeds, const otc_table *given,
                              otc_cancellation *cancellation, int count, const otc_expr *values,
                              otc_result *results) {
  evaluation e = {.feeds = feeds, .given = given, .cancellation = cancellation};
  int needed;
  const otc_expr *order = otc_dependencies(&e.arena, count, values, &needed);
  for (int i = 0; i < needed; i++) {
    otc_table_put(&e.slots, &e.arena, order[i]->digest, OTC_NEW(&e.arena, slot, 1));
    for (int k = 0; k < order[i]->operand_count; k++) slot_of(&e, order[i]->operands[k])->uses_left++;
  }
  for (int i = 0; i < count; i++) slot_of(&e, values[i])->uses_left++;
  otc_status status = compute_all(&e, model, order, needed);
  for (int i = 0; !status && i < count; i++) results[i] = share(&slot_of(&e, values[i])->result);
  for (int i = 0; i < needed; i++) otc_result_release(&slot_of(&e, order[i])->result);
  otc_arena_release(&e.arena);
  return status;
}
