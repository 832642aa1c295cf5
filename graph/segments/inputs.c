/* Makes a segment's inputs of the variables that it reads, with a symbol for each size that can change. */
#include "graph/segments/draft.h"

#include "graph/ir/conv_forms.h"
#include <inttypes.h>

static otc_arena *arena_of(const otc_draft_segment *d) { return &d->segment->sizes.arena; }

const char *otc_name_of_slot(const otc_model *model, otc_site site, int slot) {
  if (slot >= 0) return model->tensors.at[slot].name;
  return slot == OTC_RANDOM_SLOT ? "the random state" : model->nodes.at[site.node].name;
}

static const char *name_of_slot(const otc_builder *b, int slot) {
  return otc_name_of_slot(b->graph->model, b->graph->draft->segment->site, slot);
}

/* ---- What the segment expects ---- */

static otc_size new_symbol(otc_builder *b, const char *name, int64_t value) {
  otc_draft_segment *d = b->graph->draft;
  otc_sizes *sizes = &d->segment->sizes;
  int cause = sizes->cause;
  sizes->cause = 0;
  otc_size symbol = otc_add_symbol(sizes, name, value);
  sizes->cause = cause;
  if (d->notes->pins) otc_size_specialise(symbol);
  return symbol;
}

static otc_size size_of_axis(otc_builder *b, const otc_variable *variable, int slot, int axis) {
  otc_draft_segment *d = b->graph->draft;
  otc_size_source source = variable->sources[axis];
  int64_t value = variable->feed.tensor.shape.dims[axis];
  if (!source.id || d->request->mode == OTC_EXACT_SIZES) return value;
  otc_digest key = otc_digest_int((otc_digest){source.id}, value);
  const otc_size *known = otc_table_get(&d->notes->symbols, key);
  if (known) return *known;
  const char *name =
      source.name ? source.name : otc_arena_printf(&b->graph->arena, "%s[%d]", name_of_slot(b, slot), axis);
  otc_size symbol = new_symbol(b, name, value);
  otc_table_put(&d->notes->symbols, arena_of(d), key, otc_arena_copy(arena_of(d), &symbol, sizeof symbol));
  return symbol;
}

static void expect(otc_builder *b, int slot, otc_variable *variable) {
  otc_draft_segment *d = b->graph->draft;
  otc_segment_input input = {slot};
  if (variable) {
    input.kind = otc_kind_of(variable);
    input.count = variable->count;
    input.is_channels_last = variable->is_channels_last;
    input.dtype = variable->feed.tensor.dtype;
    input.shape.rank = variable->feed.tensor.shape.rank;
  }
  for (int axis = 0; axis < input.shape.rank; axis++)
    input.shape.dims[axis] = size_of_axis(b, variable, slot, axis);
  OTC_PUSH(arena_of(d), d->segment->inputs, input);
  OTC_PUSH(arena_of(d), d->notes->variables, variable);
  OTC_PUSH(arena_of(d), d->notes->is_known, variable && variable->is_constant);
  for (int i = 0; i < input.count; i++) expect(b, slot, variable->elements[i]);
}

static bool is_model_input(const otc_model *model, int slot) {
  for (int i = 0; i < model->inputs.count; i++)
    if (model->inputs.at[i].tensor == slot) return true;
  return false;
}

static bool takes_symbols(const otc_builder *b, const otc_segment_input *input,
                          const otc_variable *variable) {
  const otc_tensor *tensor = &variable->feed.tensor;
  otc_size_mode mode = b->graph->draft->request->mode;
  if (mode == OTC_EXACT_SIZES || (mode == OTC_FIXED_INPUTS && is_model_input(b->graph->model, input->slot)))
    return false;
  int64_t count = otc_shape_count(&tensor->shape);
  if (variable->is_constant || (tensor->dtype != OTC_I64 && tensor->dtype != OTC_I32) ||
      count > OTC_MAX_SIZE_ELEMENTS)
    return false;
  for (int64_t i = 0; i < count; i++)
    if (otc_tensor_get(tensor, i).i > OTC_MAX_ELEMENTS) return false;
  return true;
}

/* Integers become symbols, so that one segment serves their other values. */
static void expect_contents(otc_builder *b, otc_segment_input *input, otc_variable *variable) {
  otc_draft_segment *d = b->graph->draft;
  const otc_tensor *tensor = &variable->feed.tensor;
  const char *name = name_of_slot(b, input->slot);
  if (variable->is_random)
    otc_refuse(b, "the values of input '%s' decide a shape, so they must be given and cannot be random",
               name);
  if (!tensor->data) {
    d->request->wanted = variable;
    otc_interrupt(b);
  }
  for (int axis = 0; axis < input->shape.rank; axis++) otc_size_specialise(input->shape.dims[axis]);
  input->reader = b->node ? (int)(b->node - b->graph->model->nodes.at) : d->segment->site.node;
  input->known_count = otc_shape_count(&tensor->shape);
  if (!takes_symbols(b, input, variable)) {
    otc_require(
        b, otc_arena_large(arena_of(d), tensor->data, otc_tensor_bytes(tensor), (void **)&input->values));
    return;
  }
  int64_t count = otc_shape_count(&tensor->shape);
  otc_size *sizes = OTC_NEW(arena_of(d), otc_size, count);
  for (int64_t i = 0; i < count; i++) {
    int64_t value = otc_tensor_get(tensor, i).i;
    const char *own = count == 1 ? name : otc_arena_printf(&b->graph->arena, "%s(%" PRId64 ")", name, i);
    if (value < -OTC_MAX_ELEMENTS)
      sizes[i] = value;
    else /* no symbol is negative */
      sizes[i] =
          value < 0 ? otc_size_sub(0, new_symbol(b, otc_arena_printf(&b->graph->arena, "(-%s)", own), -value))
                    : new_symbol(b, own, value);
  }
  input->sizes = sizes;
}

void otc_require_contents(otc_builder *b, int input) {
  otc_draft_segment *d = b->graph->draft;
  otc_segment_input *expected = &d->segment->inputs.at[input];
  d->notes->is_known.at[input] = true;
  if (!expected->values && !expected->sizes) expect_contents(b, expected, d->notes->variables.at[input]);
}

/* ---- Its values ---- */

static otc_size resolved(otc_builder *b, otc_size size) {
  size = otc_size_resolved(size);
  if (otc_is_symbolic(size)) b->graph->sizes = &b->graph->draft->segment->sizes;
  return size;
}

static otc_expr tensor_value(otc_builder *b, int position) {
  otc_draft_segment *d = b->graph->draft;
  const otc_segment_input *input = &d->segment->inputs.at[position];
  bool is_known = d->notes->is_known.at[position] &&
                  otc_shape_count(&d->notes->variables.at[position]->feed.tensor.shape);
  if (is_known) otc_require_contents(b, position);
  otc_shape shape = is_known ? otc_shape_value(&input->shape) : input->shape;
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = resolved(b, shape.dims[axis]);
  if (!is_known) return otc_input_value(b, position, input->dtype, &shape);
  if (input->values) return otc_constant(b, input->dtype, &shape, input->values);
  otc_size *sizes = otc_scratch(b, otc_shape_count(&shape), sizeof *sizes);
  for (int64_t i = 0; i < otc_shape_count(&shape); i++) sizes[i] = resolved(b, input->sizes[i]);
  return otc_cast(b, otc_size_tensor(b, &shape, sizes), input->dtype);
}

/* Of the first input that the graph lacks. No node computes it. */
static otc_expr define_next(otc_builder *b) {
  otc_graph *graph = b->graph;
  int position = graph->inputs.count;
  otc_segment_input input = graph->draft->segment->inputs.at[position];
  OTC_PUSH(&graph->arena, graph->inputs, {name_of_slot(b, input.slot)});
  const otc_origin *origin = b->origin;
  b->origin = NULL;
  otc_expr value = input.kind == OTC_TENSOR_VARIABLE ? tensor_value(b, position) : NULL;
  b->origin = origin;
  if (input.kind > OTC_TENSOR_VARIABLE) {
    otc_expr *elements = otc_scratch(b, input.count, sizeof(otc_expr));
    for (int i = 0; i < input.count; i++) elements[i] = define_next(b);
    value = otc_collection(b, input.kind == OTC_SEQUENCE_VARIABLE ? OTC_SEQUENCE : OTC_OPTIONAL, input.dtype,
                           input.count, elements);
  }
  return graph->inputs.at[position].value = value;
}

void otc_define_known_inputs(otc_builder *b) {
  while (b->graph->inputs.count < b->graph->draft->segment->inputs.count) define_next(b);
}

static int position_of_slot(otc_builder *b, int slot) {
  otc_draft_segment *d = b->graph->draft;
  otc_digest key = otc_digest_int((otc_digest){0}, slot);
  const int *known = otc_table_get(&d->notes->by_slot, key);
  if (known) return *known;
  int position = d->segment->inputs.count;
  otc_table_put(&d->notes->by_slot, arena_of(d), key,
                otc_arena_copy(arena_of(d), &position, sizeof position));
  expect(b, slot, otc_variable_in(d->request->frame, slot));
  define_next(b);
  return position;
}

otc_expr otc_read_slot(otc_builder *b, int slot) {
  int position = position_of_slot(b, slot);
  otc_expr value = b->graph->inputs.at[position].value;
  return b->graph->draft->segment->inputs.at[position].is_channels_last ? otc_channels_first(b, value)
                                                                        : value;
}
