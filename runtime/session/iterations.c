#include "runtime/session/iterations.h"

#include "graph/segments/appending.h"
#include <string.h>

otc_loop_step otc_loop_step_of(const otc_program *program, const otc_variables *operands,
                               const otc_variables *locals) {
  const otc_exit *exit = &program->segment.exit;
  return (otc_loop_step){program->model,
                         exit,
                         otc_site_of_exit(&program->segment),
                         operands,
                         locals,
                         otc_size_value(exit->iterations),
                         otc_source_of(program, exit->iterations)};
}

/* `port` is the position among the subgraph's inputs, which may declare a rank of 1. */
static otc_status add_scalar(const otc_loop_step *loop, int port, otc_dtype dtype, void *data,
                             otc_variables *out) {
  int body = loop->exit->bodies[0];
  otc_shape shape = {body >= 0 && loop->model->bodies.at[body]->inputs.at[port].port.rank == 1, {1}};
  otc_tensor scalar = otc_tensor_dense(dtype, &shape, data);
  otc_add_variable(out, NULL);
  return otc_host_variable(&scalar, otc_id_at(loop->site, 'n', port), &out->at[out->count - 1]);
}

static otc_variable *slice_of(otc_variable *whole, int64_t number) {
  const otc_tensor *tensor = &whole->feed.tensor;
  otc_shape shape = {tensor->shape.rank - 1};
  memcpy(shape.dims, tensor->shape.dims + 1, (size_t)shape.rank * sizeof *shape.dims);
  otc_variable *slice = otc_view_of_variable(
      whole, &shape, (size_t)(number * otc_shape_count(&shape) * otc_dtypes[tensor->dtype].size));
  memcpy(slice->sources, whole->sources + 1, (size_t)shape.rank * sizeof *slice->sources);
  return slice;
}

/* ---- Sequences that only grow. The body sees one element, so that one program serves every length. ---- */

static bool is_only_appended_to(const otc_loop_step *loop, int index, const otc_variable *carried) {
  return carried->kind == OTC_SEQUENCE && carried->count >= 2 && loop->exit->has_counters &&
         otc_appends_to_sequence(loop->model, loop->model->bodies.at[loop->exit->bodies[0]],
                                 OTC_LOOP_FIRST_CARRIED + index, 1 + index);
}

/* The first `count` elements of a sequence, and then `added` unless that is NULL. */
static otc_variable *new_sequence(const otc_variable *from, int count, otc_variable *added) {
  otc_variables elements = {0};
  for (int i = 0; i < count; i++) otc_add_variable(&elements, otc_hold_variable(from->elements[i]));
  if (added) otc_add_variable(&elements, otc_hold_variable(added));
  return otc_collection_variable(OTC_SEQUENCE, from->feed.tensor.dtype, elements);
}

otc_variable *otc_next_carried(const otc_loop_step *loop, int index, otc_variable *previous,
                               otc_variable *result) {
  if (!previous || !is_only_appended_to(loop, index, previous) || result->count != 2)
    return otc_carry_variable(loop->site, previous, result);
  if (previous->holders > 1 || loop->is_surveyed)
    return new_sequence(previous, previous->count, result->elements[1]);
  /* Nothing else can see it change. */
  otc_variables elements = {previous->elements, previous->count};
  otc_add_variable(&elements, otc_hold_variable(result->elements[1]));
  previous->elements = elements.at;
  previous->count = elements.count;
  return otc_hold_variable(previous);
}

/* ---- Iterations ---- */

otc_status otc_iteration_inputs(const otc_loop_step *loop, int64_t number, otc_variable *const *carried,
                                otc_variables *out) {
  const otc_exit *exit = loop->exit;
  bool is_subgraph = exit->bodies[0] >= 0;
  for (int i = 0; !is_subgraph && i < loop->locals->count; i++)
    otc_add_variable(out, otc_hold_variable(loop->locals->at[i]));
  if (!is_subgraph || exit->has_counters) OTC_TRY(add_scalar(loop, 0, OTC_I64, &number, out));
  if (exit->has_counters) {
    OTC_TRY(add_scalar(loop, 1, OTC_BOOL, &(uint8_t){1}, out));
    out->at[out->count - 1]->is_constant = true;
  }
  for (int i = 0; i < exit->carried_count; i++)
    otc_add_variable(out, is_only_appended_to(loop, i, carried[i]) ? new_sequence(carried[i], 1, NULL)
                                                                   : otc_hold_variable(carried[i]));
  int first_sliced = OTC_LOOP_FIRST_CARRIED + exit->carried_count;
  for (int i = first_sliced; i < loop->operands->count; i++)
    otc_add_variable(out, i < first_sliced + exit->sliced_count ? slice_of(loop->operands->at[i], number)
                                                                : otc_hold_variable(loop->operands->at[i]));
  return OTC_OK;
}

static const char *collection_text(const otc_variable *variable) {
  return variable->kind == OTC_SEQUENCE ? "a sequence" : "an optional";
}

otc_status otc_check_iteration(const otc_loop_step *loop, const otc_variables *results) {
  int first = otc_first_carried_result(loop->exit);
  const otc_variable *proceed = first ? results->at[0] : NULL;
  if (proceed && proceed->kind != OTC_INPUT)
    return otc_fail("expected one bool as the condition, got %s", collection_text(proceed));
  if (proceed &&
      (proceed->feed.tensor.dtype != OTC_BOOL || otc_shape_count(&proceed->feed.tensor.shape) != 1))
    return otc_fail("expected one bool as the condition, got %s%s",
                    otc_dtypes[proceed->feed.tensor.dtype].name,
                    otc_shape_text(&proceed->feed.tensor.shape).text);
  for (int i = 0; i < loop->exit->stacked_count; i++) {
    const otc_variable *row = results->at[first + loop->exit->carried_count + i];
    if (row->kind != OTC_INPUT)
      return otc_fail("scan output %d: expected a tensor, got %s", i, collection_text(row));
    if (row->feed.tensor.shape.rank == OTC_MAX_RANK)
      return otc_fail("it needs a tensor of more than %d axes", OTC_MAX_RANK);
  }
  return OTC_OK;
}

otc_variable *otc_stacked_variable(const otc_loop_step *loop, int index, const otc_variable *row,
                                   int64_t count, bool is_counted) {
  const otc_tensor *tensor = &row->feed.tensor;
  otc_shape shape = {tensor->shape.rank + 1, {count}};
  memcpy(shape.dims + 1, tensor->shape.dims, (size_t)tensor->shape.rank * sizeof *shape.dims);
  otc_variable *rows = otc_new_variable((otc_feed){true, otc_tensor_dense(tensor->dtype, &shape, NULL)},
                                        otc_id_at(loop->site, 's', index));
  rows->sources[0] = is_counted ? loop->source : (otc_size_source){otc_id_at(loop->site, 't', 0)};
  memcpy(rows->sources + 1, row->sources, (size_t)tensor->shape.rank * sizeof *rows->sources);
  return rows;
}
