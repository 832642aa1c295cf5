#include "runtime/session/growing_results.h"

#include "graph/segments/appending.h"
#include <string.h>

/* A row is all that lies at one position of the axes before the growing one. */
static size_t count_rows(const otc_shape *shape, int axis) {
  size_t rows = 1;
  while (axis--) rows *= (size_t)shape->dims[axis];
  return rows;
}

/* -1 unless the loop only appends to what it carries there. */
static int growing_axis(const otc_loop_step *loop, const otc_engine *engine, const otc_variables *carried,
                        int index) {
  enum { MOST_ROWS_ON_GPU = 64 }; /* each is a call of the driver for each part */
  const otc_variable *variable = carried->at[index];
  const otc_shape *shape = &variable->feed.tensor.shape;
  if (!loop->exit->has_counters || variable->kind != OTC_INPUT || !otc_shape_count(shape)) return -1;
  int axis = otc_appended_axis(loop->model, loop->model->bodies.at[loop->exit->bodies[0]],
                               OTC_LOOP_FIRST_CARRIED + index, 1 + index, shape->rank);
  /* Without a source the length is a constant of the programs that follow. */
  if (axis < 0 || !variable->sources[axis].id) return -1;
  return otc_uses_host_memory(engine) || count_rows(shape, axis) <= MOST_ROWS_ON_GPU ? axis : -1;
}

/* Lengths of one source are one symbol of a bundle's programs, so all become 0 or none does. */
static bool is_shared_with_others(const otc_variables *carried, const int *axes, uint64_t source) {
  for (int i = 0; i < carried->count; i++)
    for (int axis = 0; axis < carried->at[i]->feed.tensor.shape.rank; axis++)
      if (carried->at[i]->sources[axis].id == source && axis != axes[i]) return true;
  return false;
}

void otc_start_growing(otc_growing_result *results, const otc_loop_step *loop, const otc_engine *engine,
                       otc_variables *carried) {
  int axes[carried->count + 1];
  for (int i = 0; i < carried->count; i++) axes[i] = growing_axis(loop, engine, carried, i);
  for (int i = 0; i < carried->count; i++) {
    otc_variable *start = carried->at[i];
    if (axes[i] < 0 || is_shared_with_others(carried, axes, start->sources[axes[i]].id)) continue;
    results[i] = (otc_growing_result){start, axes[i]};
    otc_shape shape = start->feed.tensor.shape;
    shape.dims[axes[i]] = 0;
    carried->at[i] = otc_view_of_variable(start, &shape, 0);
    memcpy(carried->at[i]->sources, start->sources, sizeof start->sources);
  }
}

static otc_status copy_from(otc_engine *engine, void *to, const otc_feed *from, size_t offset, size_t bytes) {
  return otc_copy_bytes(engine->device, from->resident ? OTC_WITHIN_DEVICE : OTC_TO_DEVICE, to,
                        (const char *)(from->resident ? from->resident : from->tensor.data) + offset, bytes);
}

static otc_status make_room(otc_growing_result *result, otc_engine *engine, size_t bytes) {
  otc_feed old = result->parts;
  if (old.block && old.block->bytes >= bytes) return OTC_OK;
  OTC_TRY(otc_take_block(&engine->blocks, engine->device, 2 * bytes, &result->parts.block));
  result->parts.resident = result->parts.block->memory;
  otc_release_feed(&old); /* nothing takes it before the copy */
  return old.resident ? copy_from(engine, result->parts.resident, &old, 0, result->bytes) : OTC_OK;
}

otc_status otc_add_part(otc_growing_result *result, otc_engine *engine, const otc_variable *part) {
  const otc_tensor *added = &part->feed.tensor;
  size_t bytes = otc_tensor_bytes(added);
  if (!bytes && (added->shape.rank <= result->axis || !added->shape.dims[result->axis])) return OTC_OK;
  otc_shape expected = result->start->feed.tensor.shape;
  expected.dims[result->axis] = added->shape.dims[result->axis];
  if (!otc_shape_equal(&added->shape, &expected))
    return otc_fail("Concat: expected a part of shape %s, got %s", otc_shape_text(&expected).text,
                    otc_shape_text(&added->shape).text);
  OTC_TRY(make_room(result, engine, result->bytes + bytes));
  OTC_TRY(copy_from(engine, (char *)result->parts.resident + result->bytes, &part->feed, 0, bytes));
  result->bytes += bytes;
  OTC_PUSH(&result->arena, result->lengths, expected.dims[result->axis]);
  return OTC_OK;
}

static otc_status fill_rows(const otc_growing_result *result, otc_engine *engine, const otc_feed *whole) {
  const otc_feed *start = &result->start->feed;
  size_t rows = count_rows(&whole->tensor.shape, result->axis);
  size_t first_bytes = otc_tensor_bytes(&start->tensor) / rows,
         step_bytes = first_bytes / (size_t)start->tensor.shape.dims[result->axis];
  char *to = whole->resident;
  for (size_t row = 0; row < rows; row++) {
    OTC_TRY(copy_from(engine, to, start, row * first_bytes, first_bytes));
    to += first_bytes;
    if (rows == 1 && result->bytes) return copy_from(engine, to, &result->parts, 0, result->bytes);
    for (size_t i = 0, offset = 0; i < (size_t)result->lengths.count; i++) {
      size_t bytes = (size_t)result->lengths.at[i] * step_bytes;
      OTC_TRY(copy_from(engine, to, &result->parts, offset + row * bytes, bytes));
      to += bytes;
      offset += rows * bytes;
    }
  }
  return OTC_OK;
}

otc_status otc_join_parts(const otc_growing_result *result, otc_engine *engine, otc_variable **carried) {
  const otc_variable *start = result->start;
  otc_shape shape = start->feed.tensor.shape;
  for (int i = 0; i < result->lengths.count; i++) shape.dims[result->axis] += result->lengths.at[i];
  otc_feed whole = {true, otc_tensor_dense(start->feed.tensor.dtype, &shape, NULL)};
  OTC_TRY(otc_take_block(&engine->blocks, engine->device, otc_tensor_bytes(&whole.tensor), &whole.block));
  whole.resident = whole.block->memory;
  whole.tensor.data = otc_uses_host_memory(engine) ? whole.resident : NULL;
  otc_release_variable(*carried);
  *carried = otc_new_variable(whole, start->id);
  memcpy((*carried)->sources, start->sources, sizeof start->sources);
  return fill_rows(result, engine, &whole);
}

void otc_release_growing_result(otc_growing_result *result) {
  otc_release_variable(result->start);
  otc_release_feed(&result->parts);
  otc_arena_release(&result->arena);
}
