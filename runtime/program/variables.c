#include "runtime/program/variables.h"

#include <stdlib.h>
#include <string.h>

/* ---- Lifetimes ---- */

otc_variable *otc_new_variable(otc_feed feed, uint64_t id) {
  otc_variable *variable = otc_or_abort(malloc(sizeof *variable));
  *variable = (otc_variable){OTC_INPUT, feed, .id = id, .holders = 1};
  return variable;
}

otc_status otc_host_variable(const otc_tensor *tensor, uint64_t id, otc_variable **out) {
  otc_tensor copy;
  OTC_TRY(otc_tensor_alloc(tensor->dtype, &tensor->shape, &copy));
  if (otc_tensor_bytes(tensor)) memcpy(copy.data, tensor->data, otc_tensor_bytes(tensor));
  *out = otc_new_variable((otc_feed){true, copy}, id);
  (*out)->host_copy = copy.data;
  return OTC_OK;
}

otc_variable *otc_collection_variable(otc_primitive kind, otc_dtype dtype, otc_variables elements) {
  otc_variable *collection = otc_new_variable((otc_feed){true, {dtype}}, 0);
  collection->kind = kind;
  collection->elements = elements.at;
  collection->count = elements.count;
  return collection;
}

static void *moved(void *memory, size_t offset) { return memory ? (char *)memory + offset : NULL; }

otc_variable *otc_view_of_variable(otc_variable *base, const otc_shape *shape, size_t offset) {
  const otc_feed *whole = &base->feed;
  otc_feed part = {true, otc_tensor_dense(whole->tensor.dtype, shape, moved(whole->tensor.data, offset)),
                   moved(whole->resident, offset), whole->block};
  otc_variable *view = otc_new_variable(otc_hold(part), base->id);
  view->is_random = base->is_random;
  /* Only what owns the host's copy is held, so that no chain of views grows. */
  view->base = otc_hold_variable(base->host_copy ? base : base->base);
  return view;
}

otc_variable *otc_hold_variable(otc_variable *variable) {
  if (variable) variable->holders++;
  return variable;
}

void otc_release_variable(otc_variable *variable) {
  if (!variable || --variable->holders) return;
  otc_release_variables(&(otc_variables){variable->elements, variable->count});
  otc_release_variable(variable->base);
  otc_release_feed(&variable->feed);
  free(variable->host_copy);
  if (!variable->is_borrowed) free(variable);
}

/* The capacity is the next power of two. */
void otc_add_variable(otc_variables *list, otc_variable *variable) {
  enum { LEAST = 8 };
  if (!list->count || (list->count >= LEAST && !(list->count & (list->count - 1))))
    list->at = otc_or_abort(
        reallocarray(list->at, list->count ? 2 * (size_t)list->count : LEAST, sizeof(otc_variable *)));
  list->at[list->count++] = variable;
}

void otc_release_variables(otc_variables *list) {
  for (int i = 0; i < list->count; i++) otc_release_variable(list->at[i]);
  free(list->at);
  *list = (otc_variables){0};
}

/* ---- Elements ---- */

otc_status otc_fetch_variable(otc_engine *engine, otc_variable *variable) {
  otc_feed *feed = &variable->feed;
  const void *given = feed->tensor.data;
  size_t bytes = otc_tensor_bytes(&feed->tensor);
  if (given && (uintptr_t)given % (size_t)otc_dtypes[feed->tensor.dtype].size == 0) return OTC_OK;
  if (bytes && !given && !feed->resident) return otc_fail("a tensor that decides a shape has no data");
  OTC_TRY(otc_host_alloc(bytes, &variable->host_copy));
  OTC_TRY(otc_copy_bytes(given ? NULL : engine->device, OTC_TO_HOST, variable->host_copy,
                         given ? given : feed->resident, bytes));
  feed->tensor.data = variable->host_copy;
  return OTC_OK;
}

otc_status otc_make_resident(otc_engine *engine, otc_variable *variable) {
  otc_feed *feed = &variable->feed;
  size_t bytes = otc_tensor_bytes(&feed->tensor);
  if (feed->resident || !bytes || otc_uses_host_memory(engine)) return OTC_OK;
  OTC_TRY(otc_take_block(&engine->blocks, engine->device, bytes, &feed->block));
  feed->resident = feed->block->memory;
  return otc_copy_bytes(engine->device, OTC_TO_DEVICE, feed->resident, feed->tensor.data, bytes);
}

/* ---- Sources ---- */

uint64_t otc_id_at(otc_site site, char kind, int64_t number) {
  int64_t words[] = {site.body, site.node, site.steps_done, site.is_iteration, site.choice, kind, number};
  return otc_digest_of(words, sizeof words).low | 1;
}

bool otc_has_given_source(const otc_program *program, otc_size size) {
  int symbol = otc_symbol_of(size);
  return symbol >= 0 && !program->matched.sources[symbol].is_negated;
}

otc_size_source otc_source_of(const otc_program *program, otc_size size) {
  if (!otc_is_symbolic(size)) return (otc_size_source){0};
  return otc_has_given_source(program, size)
             ? program->matched.sources[otc_symbol_of(size)]
             : (otc_size_source){otc_id_at(program->segment.site, 'e', otc_size_number(size))};
}

void otc_set_result_sources(const otc_program *program, int result, otc_variable *variable) {
  const otc_segment *segment = &program->segment;
  const otc_shape *shape = &segment->exit.results.at[result].shape;
  otc_site step = otc_site_of_exit(segment);
  for (int axis = 0; axis < shape->rank; axis++)
    variable->sources[axis] = shape->dims[axis] < 0
                                  ? (otc_size_source){otc_id_at(step, 'f', shape->dims[axis])}
                                  : otc_source_of(program, shape->dims[axis]);
}

static otc_variable *copy_of(otc_variable *variable) {
  otc_variable *copy = otc_view_of_variable(variable, &variable->feed.tensor.shape, 0);
  memcpy(copy->sources, variable->sources, sizeof copy->sources);
  return copy;
}

otc_variable *otc_carry_variable(otc_site loop, const otc_variable *previous, otc_variable *next) {
  if (next->kind != OTC_INPUT) return otc_hold_variable(next);
  const otc_shape *shape = &next->feed.tensor.shape;
  bool compares = previous && previous->kind == OTC_INPUT && previous->feed.tensor.shape.rank == shape->rank;
  otc_variable *carried = next->is_constant ? copy_of(next) : NULL;
  for (int axis = 0; compares && axis < shape->rank; axis++) {
    int64_t before = previous->feed.tensor.shape.dims[axis];
    if (next->sources[axis].id || before == shape->dims[axis]) continue;
    if (!carried) carried = copy_of(next);
    /* Sizes that change alike, as those of keys and values do, share a source. */
    carried->sources[axis].id = otc_id_at(loop, 'c', shape->dims[axis] - before);
  }
  return carried ? carried : otc_hold_variable(next);
}

/* ---- What a program yields ---- */

int otc_operand_count(const otc_program *program) {
  return otc_is_whole_model(program->model, &program->segment) ? program->outputs.count
                                                               : program->segment.exit.operands.count;
}

otc_yield otc_operand_yield(const otc_program *program, int position) {
  if (!otc_is_whole_model(program->model, &program->segment))
    return program->segment.exit.operands.at[position];
  const otc_program_output *output = &program->outputs.at[position];
  return (otc_yield){OTC_YIELD_OUTPUT, position, output->dtype, output->shape};
}

int64_t otc_operand_bytes(const otc_program *program, const otc_variables *operands, int count) {
  int64_t bytes = 0;
  for (int i = 0; i < count; i++)
    if (program->segment.exit.operands.at[i].kind != OTC_YIELD_LITERAL)
      bytes += (int64_t)otc_tensor_bytes(&operands->at[i]->feed.tensor);
  return bytes;
}

static otc_status literal_variable(const otc_yield *yield, const otc_shape *shape, uint64_t id,
                                   otc_variable **out) {
  int64_t numbers[OTC_MAX_SIZE_ELEMENTS];
  for (int64_t i = 0; yield->sizes && i < otc_shape_count(shape); i++)
    numbers[i] = otc_size_value(yield->sizes[i]);
  otc_tensor tensor = otc_tensor_dense(yield->dtype, shape, yield->sizes ? numbers : (void *)yield->values);
  OTC_TRY(otc_host_variable(&tensor, id, out));
  (*out)->is_constant = !yield->sizes;
  return OTC_OK;
}

static otc_status collection_variable(const otc_program *program, const otc_yield *yield,
                                      const otc_feed *outputs, otc_variable **out) {
  otc_variables elements = {0};
  otc_status status = OTC_OK;
  for (int i = 0; !status && i < yield->index; i++) {
    otc_add_variable(&elements, NULL);
    status = otc_yield_variable(program, &yield->elements[i], outputs, &elements.at[i]);
  }
  *out = otc_collection_variable(yield->kind == OTC_YIELD_SEQUENCE ? OTC_SEQUENCE : OTC_OPTIONAL,
                                 yield->dtype, elements);
  return status;
}

otc_status otc_yield_variable(const otc_program *program, const otc_yield *yield, const otc_feed *outputs,
                              otc_variable **out) {
  *out = NULL;
  if (yield->kind == OTC_YIELD_NOTHING) return OTC_OK;
  if (yield->kind >= OTC_YIELD_SEQUENCE) return collection_variable(program, yield, outputs, out);
  if (yield->kind == OTC_YIELD_INPUT &&
      yield->is_channels_last == program->segment.inputs.at[yield->index].is_channels_last &&
      otc_shape_equal(&yield->shape, &program->segment.inputs.at[yield->index].shape)) {
    *out = otc_hold_variable(program->matched.inputs[yield->index]);
    return OTC_OK;
  }
  otc_shape shape = otc_shape_value(&yield->shape);
  /* The programs of one site can have outputs of different types at one position. */
  int64_t place[] = {yield->index, yield->row, yield->dtype};
  uint64_t id =
      otc_id_at(program->segment.site, (char)yield->kind, (int64_t)otc_digest_of(place, sizeof place).low);
  otc_feed feed = yield->kind == OTC_YIELD_OUTPUT && outputs ? outputs[yield->index] : (otc_feed){true};
  size_t offset = (size_t)(yield->row * otc_shape_count(&shape) * otc_dtypes[yield->dtype].size);
  feed.tensor = otc_tensor_dense(yield->dtype, &shape, moved(feed.tensor.data, offset));
  feed.resident = moved(feed.resident, offset);
  if (yield->kind == OTC_YIELD_LITERAL)
    OTC_TRY(literal_variable(yield, &shape, id, out));
  else
    *out = yield->kind == OTC_YIELD_INPUT
               ? otc_view_of_variable(program->matched.inputs[yield->index], &shape, 0)
               : otc_new_variable(otc_hold(feed), id);
  (*out)->is_channels_last = yield->is_channels_last;
  for (int axis = 0; axis < shape.rank; axis++)
    (*out)->sources[axis] = otc_source_of(program, yield->shape.dims[axis]);
  return OTC_OK;
}
