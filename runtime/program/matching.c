/* Says whether a program serves the variables that have reached its site. */
#include "runtime/program/program.h"

#include <string.h>

typedef struct {
  otc_program *program;
  bool strict;
  int next_input;
  bool *is_bound; /* by symbol */
} matcher;

/* Another symbol that has this source and size would have been this one. */
static bool is_new_symbol(const matcher *m, otc_size_source source, int64_t size) {
  const otc_sizes *sizes = &m->program->segment.sizes;
  for (int other = 0; other < sizes->symbols.count; other++)
    if (m->is_bound[other] && m->program->matched.sources[other].id == source.id &&
        sizes->symbols.at[other].value == size)
      return false;
  return source.id;
}

static bool bind_symbol(matcher *m, int symbol, otc_size_source source, int64_t size) {
  m->is_bound[symbol] = true;
  m->program->matched.sources[symbol] = source;
  otc_set_symbol(&m->program->segment.sizes, symbol, size);
  return true;
}

static bool matches_size(matcher *m, otc_size expected, otc_size_source source, int64_t size) {
  int symbol = otc_symbol_of(expected);
  if (symbol < 0) return expected == size && !(m->strict && source.id);
  if (!m->is_bound[symbol])
    return (!m->strict || is_new_symbol(m, source, size)) && bind_symbol(m, symbol, source, size);
  return m->program->segment.sizes.symbols.at[symbol].value == size &&
         (!m->strict || m->program->matched.sources[symbol].id == source.id);
}

static bool matches_variable(matcher *m, otc_variable *variable) {
  const otc_segment_input *input = &m->program->segment.inputs.at[m->next_input];
  m->program->matched.inputs[m->next_input++] = variable;
  if (!variable) return input->kind == OTC_NO_VARIABLE;
  const otc_tensor *tensor = &variable->feed.tensor;
  if (input->kind != otc_kind_of(variable) || input->count != variable->count ||
      input->dtype != tensor->dtype || input->shape.rank != tensor->shape.rank ||
      input->is_channels_last != variable->is_channels_last)
    return false;
  for (int axis = 0; axis < tensor->shape.rank; axis++)
    if (!matches_size(m, input->shape.dims[axis], variable->sources[axis], tensor->shape.dims[axis]))
      return false;
  for (int i = 0; i < variable->count; i++)
    if (!matches_variable(m, variable->elements[i])) return false;
  return true;
}

static bool matches_contents(matcher *m, const otc_segment_input *input, const otc_variable *variable) {
  const otc_tensor *tensor = &variable->feed.tensor;
  if (input->values) return memcmp(input->values, tensor->data, otc_tensor_bytes(tensor)) == 0;
  for (int64_t i = 0; i < otc_shape_count(&tensor->shape); i++) {
    otc_size expected = input->sizes[i];
    int64_t value = otc_tensor_get(tensor, i).i;
    if (!otc_is_symbolic(expected) || value < -OTC_MAX_ELEMENTS) {
      if (expected != value) return false;
      continue;
    }
    otc_size_source source = otc_source_of_element(variable, i);
    source.is_negated = otc_symbol_of(expected) < 0;
    bind_symbol(m, otc_symbol_of(source.is_negated ? otc_size_sub(0, expected) : expected), source,
                source.is_negated ? -value : value);
  }
  return true;
}

/* The shape of an input with known contents is guarded, but the guards are checked last. */
static bool has_room_for_contents(const otc_segment_input *input, const otc_variable *variable) {
  return otc_shape_count(&variable->feed.tensor.shape) == input->known_count && !variable->is_random;
}

static void make_room(otc_program *program) {
  if (program->matched.inputs) return;
  program->matched.inputs = OTC_NEW(otc_arena_of(program), otc_variable *, program->segment.inputs.count);
  program->matched.sources =
      OTC_NEW(otc_arena_of(program), otc_size_source, program->segment.sizes.symbols.count);
}

otc_status otc_match_program(otc_program *program, const otc_arrival *arrival, bool strict, bool *serves) {
  const otc_segment *segment = &program->segment;
  bool is_bound[segment->sizes.symbols.count + 1];
  memset(is_bound, 0, sizeof is_bound);
  make_room(program);
  matcher m = {program, strict && program->mode != OTC_EXACT_SIZES, 0, is_bound};
  *serves = false;
  while (m.next_input < segment->inputs.count)
    if (!matches_variable(&m, otc_variable_in(&arrival->frame, segment->inputs.at[m.next_input].slot)))
      return OTC_OK;
  for (int i = 0; i < segment->inputs.count; i++) {
    const otc_segment_input *input = &segment->inputs.at[i];
    otc_variable *variable = program->matched.inputs[i];
    if (!input->values && !input->sizes) continue;
    if (!has_room_for_contents(input, variable)) return OTC_OK;
    if (!variable->feed.tensor.data) OTC_TRY(arrival->fetch(arrival->context, variable));
    if (!matches_contents(&m, input, variable)) return OTC_OK;
  }
  *serves = otc_guards_hold(&program->segment.sizes);
  return OTC_OK;
}
