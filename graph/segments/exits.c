/* Ends a segment: finds what later ones need of it, and makes that the graph's outputs. */
#include "graph/segments/draft.h"

#include "graph/ir/conv_forms.h"
#include "graph/ir/layouts.h"
#include "graph/ops/operator.h"
#include <string.h>

typedef struct {
  otc_builder *b;
  otc_draft_segment *d;
  otc_arena *arena;
  otc_table outputs; /* by value: a position in the graph's */
  int literal_count;
} ending;

/* A node that was built for exact sizes does not say which of its results' sizes follow from them. One that
 * it was given as a fixed size is taken to be fixed. */
static otc_size loosened(const ending *e, otc_size size) {
  const otc_segment *segment = e->d->segment;
  for (const otc_symbol_size *s = segment->sizes.symbols.at; s < OTC_END(segment->sizes.symbols); s++)
    if (s->value == size) return s->size;
  for (const otc_segment_input *input = segment->inputs.at; input < OTC_END(segment->inputs); input++)
    for (int axis = 0; axis < input->shape.rank; axis++)
      if (input->shape.dims[axis] == size) return size;
  const otc_symbol_size *first = segment->sizes.symbols.at;
  return first && size > 1 ? otc_size_add(first->size, size - first->value) : size;
}

static otc_yield described(const ending *e, otc_yield_kind kind, otc_expr value) {
  otc_yield yield = {kind, .dtype = value->dtype, .shape = value->shape};
  for (int axis = 0; e->d->notes->isolates && axis < value->shape.rank; axis++)
    yield.shape.dims[axis] = loosened(e, value->shape.dims[axis]);
  return yield;
}

static int output_for(ending *e, otc_expr value, const char *name) {
  otc_graph *graph = e->b->graph;
  const int *known = otc_table_get(&e->outputs, otc_digest_of_pointer(value));
  if (known) return *known;
  otc_table_put(&e->outputs, &graph->arena, otc_digest_of_pointer(value),
                otc_arena_copy(&graph->arena, &graph->outputs.count, sizeof(int)));
  otc_add_output(graph, name, value);
  return graph->outputs.count - 1;
}

static bool is_literal(otc_expr value) {
  if (!otc_count(value)) return true;
  return value->constant && otc_count(value) <= OTC_MAX_SIZE_ELEMENTS &&
         (!value->depends_on_sizes || value->kind == OTC_CONST);
}

static otc_expr unreshaped(otc_expr value) { return value->kind == OTC_RESHAPE ? value->operands[0] : value; }

/* Whether `slice` is `first`, moved by `distance` along one axis of what they view. */
static bool is_moved(otc_expr slice, otc_expr first, int axis, int64_t distance) {
  otc_view_map map = *first->view;
  map.start[axis] += distance;
  return slice->kind == OTC_VIEW && slice->operands[0] == first->operands[0] &&
         otc_shape_equal(&slice->shape, &first->shape) && memcmp(slice->view, &map, sizeof map) == 0;
}

/* The leading elements that are evenly spaced slices of one tensor, as rows of one view; else NULL. Each
 * would otherwise take a kernel of its own. */
static otc_expr stacked_slices(otc_builder *b, otc_expr sequence) {
  if (sequence->operand_count < 2) return NULL;
  otc_expr first = unreshaped(sequence->operands[0]), second = unreshaped(sequence->operands[1]);
  if (first->kind != OTC_VIEW || second->kind != OTC_VIEW || first->constant ||
      first->shape.rank == OTC_MAX_RANK)
    return NULL;
  int axis = 0, count = 1;
  while (axis < OTC_MAX_RANK - 1 && first->view->start[axis] == second->view->start[axis]) axis++;
  if (!otc_are_numbers(first->view->start[axis], second->view->start[axis])) return NULL;
  int64_t gap = second->view->start[axis] - first->view->start[axis];
  while (gap && count < sequence->operand_count &&
         is_moved(unreshaped(sequence->operands[count]), first, axis, count * gap))
    count++;
  if (count == 1) return NULL;
  otc_shape shape = {first->shape.rank + 1, {count}};
  otc_view_map map = {{axis}, {gap}};
  memcpy(map.start, first->view->start, sizeof map.start);
  for (int k = 0; k < first->shape.rank; k++) {
    shape.dims[k + 1] = first->shape.dims[k];
    map.axis[k + 1] = first->view->axis[k];
    map.step[k + 1] = first->view->step[k];
  }
  return otc_inherit(b, otc_view(b, first->operands[0], &shape, &map), first);
}

static otc_yield yield_of(ending *e, otc_expr value, const char *name) {
  if (!value) return (otc_yield){OTC_YIELD_NOTHING};
  if (otc_is_collection(value)) {
    otc_yield *elements = OTC_NEW(e->arena, otc_yield, value->operand_count);
    otc_expr stack = stacked_slices(e->b, value);
    int rows = stack ? (int)stack->shape.dims[0] : 0;
    for (int i = 0; i < rows; i++) {
      elements[i] = described(e, OTC_YIELD_OUTPUT, value->operands[i]);
      elements[i].index = output_for(e, stack, name);
      elements[i].row = i;
    }
    for (int i = rows; i < value->operand_count; i++) elements[i] = yield_of(e, value->operands[i], name);
    return (otc_yield){value->kind == OTC_SEQUENCE ? OTC_YIELD_SEQUENCE : OTC_YIELD_OPTIONAL,
                       value->operand_count, value->dtype, .elements = elements};
  }
  otc_expr flat = unreshaped(value);
  otc_yield yield = described(e,
                              is_literal(value)         ? OTC_YIELD_LITERAL
                              : flat->kind == OTC_INPUT ? OTC_YIELD_INPUT
                                                        : OTC_YIELD_OUTPUT,
                              value);
  size_t bytes = yield.kind == OTC_YIELD_LITERAL ? (size_t)otc_bytes(value) : 0;
  yield.index = e->literal_count++;
  if (yield.kind != OTC_YIELD_LITERAL)
    yield.index = yield.kind == OTC_YIELD_INPUT ? flat->input : output_for(e, flat, name);
  else if (value->depends_on_sizes && bytes)
    yield.sizes = otc_arena_copy(e->arena, value->data, bytes);
  else
    yield.values = otc_arena_copy(e->arena, bytes ? otc_evaluate_dense(e->b, value).data : "", bytes);
  return yield;
}

/* ---- The tensors that outlive the segment ---- */

typedef enum { UNNEEDED, SHAPE_NEEDED, NEEDED } need;

static bool is_forced(const otc_draft_segment *d, int tensor) {
  return otc_table_get(&d->notes->forced, otc_digest_int((otc_digest){0}, tensor));
}

/* A feature map keeps its layout, or else the segments on both sides would have to transpose it. */
static bool stays_channels_last(const ending *e, int tensor, otc_expr value) {
  if (otc_is_collection(value) || value->constant || value->shape.rank < 3 || is_forced(e->d, tensor))
    return false;
  otc_size channels = value->shape.dims[1];
  return !e->b->graph->keep_nodes_apart && otc_is_float(value->dtype) && !otc_is_symbolic(channels) &&
         channels >= OTC_FEWEST_CHANNEL_LANES &&
         otc_count(value) != otc_size_mul(value->shape.dims[0], channels) && otc_is_channels_last(value);
}

static void assign(ending *e, int tensor, need how) {
  otc_expr value = otc_tensor_value(e->b, tensor);
  bool is_channels_last = how == NEEDED && stays_channels_last(e, tensor, value);
  if (is_channels_last) value = otc_inherit(e->b, otc_channels_last(e->b, value), value);
  otc_yield yield = how == NEEDED ? yield_of(e, value, e->b->graph->model->tensors.at[tensor].name)
                                  : described(e, OTC_YIELD_SHAPE, value);
  yield.is_channels_last = is_channels_last;
  OTC_PUSH(e->arena, e->d->segment->assignments, {tensor, yield});
}

/* What can be built again stays out of memory, and its node's operands are needed in its place. */
static void assign_live_tensors(ending *e, int stop) {
  const otc_model *model = e->b->graph->model;
  const otc_draft_segment *d = e->d;
  need *needs = otc_scratch(e->b, model->tensors.count, sizeof *needs);
  for (int position = stop - 1; position >= d->segment->site.node; position--) {
    const otc_node *node = &model->nodes.at[position];
    need of_operands = UNNEEDED;
    for (int i = 0; i < node->output_count; i++) {
      int tensor = node->outputs[i];
      need how = tensor < 0 ? UNNEEDED : model->tensors.at[tensor].last_use >= stop ? NEEDED : needs[tensor];
      if (!how) continue;
      if (d->is_derivable[tensor] && !is_forced(d, tensor) && !d->notes->isolates)
        of_operands = node->op->reads_only_shapes ? SHAPE_NEEDED : NEEDED;
      else
        assign(e, tensor, how);
    }
    for (int i = 0; i < node->needs.count; i++)
      if (needs[node->needs.at[i]] < of_operands) needs[node->needs.at[i]] = of_operands;
  }
}

static bool is_defined_here(const otc_draft_segment *d, int tensor) {
  int producer = d->request->model->tensors.at[tensor].producer;
  return producer >= d->segment->site.node && producer < d->body->end_node;
}

static void assign_forced_tensors(ending *e) {
  for (int tensor = 0; e->d->notes->forced.count && tensor < e->b->graph->model->tensors.count; tensor++)
    if (is_forced(e->d, tensor) && !is_defined_here(e->d, tensor)) assign(e, tensor, NEEDED);
}

static void list_spent_tensors(const ending *e, int stop) {
  const otc_model *model = e->b->graph->model;
  for (int position = e->d->segment->site.node; position < stop; position++) {
    const otc_tensor_list *needs = &model->nodes.at[position].needs;
    for (const int *tensor = needs->at; tensor < OTC_END(*needs); tensor++) {
      const otc_model_tensor *declared = &model->tensors.at[*tensor];
      if (declared->last_use == position && !declared->initializer && !is_defined_here(e->d, *tensor))
        OTC_PUSH(e->arena, e->d->segment->spent, *tensor);
    }
  }
}

/* ---- Ending ---- */

_Noreturn static void finish(otc_builder *b) {
  otc_graph *graph = b->graph;
  for (int tensor = 0; tensor < graph->model->tensors.count; tensor++)
    if (graph->tensors[tensor] && otc_is_collection(graph->tensors[tensor])) graph->tensors[tensor] = NULL;
  otc_interrupt(b);
}

void otc_end_segment(otc_builder *b, otc_exit_kind kind, int count, const otc_expr *operands) {
  otc_draft_segment *d = b->graph->draft;
  otc_exit *exit = &d->segment->exit;
  ending e = {b, d, &d->segment->sizes.arena};
  bool returns = kind == OTC_EXIT_RETURN, has_ports = returns && !d->segment->site.is_iteration;
  exit->kind = kind;
  exit->node = d->node;
  exit->choice = kind > OTC_EXIT_NEXT ? d->choice : 0;
  exit->draws = returns ? b->graph->draws : d->draws;
  for (int i = 0; i < count; i++)
    OTC_PUSH(e.arena, exit->operands,
             yield_of(&e, operands[i], has_ports ? d->body->outputs.at[i].port.name : b->node->name));
  if (!returns) {
    assign_live_tensors(&e, d->node);
    assign_forced_tensors(&e);
    list_spent_tensors(&e, d->node);
  }
  b->graph->has_unknown_readers = !has_ports || d->body != &b->graph->model->main;
  finish(b);
}

void otc_end_whole_model(otc_builder *b) {
  const otc_model_ports *outputs = &b->graph->model->outputs;
  for (const otc_model_port *output = outputs->at; output < OTC_END(*outputs); output++)
    otc_add_output(b->graph, output->port.name, otc_tensor_value(b, output->tensor));
  b->graph->draft->segment->exit = (otc_exit){OTC_EXIT_RETURN, b->graph->draft->node};
  finish(b);
}
