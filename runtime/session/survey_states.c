/* Tells when paths of a survey meet again. Otherwise their number would multiply at each step whose size
 * depends on data. */
#include "runtime/session/survey_paths.h"

typedef struct {
  const otc_unknowns *unknowns;
  otc_path_bounds bounds;
  otc_arena scratch;
  otc_table numbers; /* of the sources, in the order that they are met */
  otc_digest digest;
} state;

static void add_number(state *s, int64_t number) { s->digest = otc_digest_int(s->digest, number); }

static void add_size(state *s, otc_size_source source, int64_t value) {
  otc_digest key = {source.id >> 1};
  if (!otc_table_get(&s->numbers, key))
    otc_table_put(&s->numbers, &s->scratch, key,
                  otc_arena_copy(&s->scratch, &s->numbers.count, sizeof(size_t)));
  add_number(s, source.id ? *(const int64_t *)otc_table_get(&s->numbers, key) : -1);
  int unknown = otc_unknown_of(s->unknowns, source);
  otc_size_bounds bounds =
      unknown < 0 ? (otc_size_bounds){value, value} : otc_bounds_on(s->unknowns, s->bounds, unknown);
  add_number(s, bounds.low);
  add_number(s, bounds.high);
}

static void add_elements(state *s, const otc_variable *variable) {
  const otc_tensor *tensor = &variable->feed.tensor;
  int64_t count = otc_shape_count(&tensor->shape);
  if (!tensor->data || count > OTC_MAX_SIZE_ELEMENTS) return;
  if (variable->is_constant)
    s->digest = otc_digest_bytes(s->digest, tensor->data, otc_tensor_bytes(tensor));
  else
    for (int64_t i = 0; i < count; i++)
      add_size(s, otc_source_of_element(variable, i), otc_tensor_get(tensor, i).i);
}

static void add_variable(state *s, const otc_variable *variable) {
  add_number(s, otc_kind_of(variable));
  if (!variable) return;
  const otc_tensor *tensor = &variable->feed.tensor;
  int64_t words[] = {variable->count, variable->is_constant, variable->is_channels_last, tensor->dtype,
                     tensor->shape.rank};
  s->digest = otc_digest_bytes(s->digest, words, sizeof words);
  for (int axis = 0; axis < tensor->shape.rank; axis++)
    add_size(s, variable->sources[axis], tensor->shape.dims[axis]);
  add_elements(s, variable);
  for (int i = 0; i < variable->count; i++) add_variable(s, variable->elements[i]);
}

/* A tensor that has no variable is built again from its node's operands, so those are live too. */
static void add_live_tensors(state *s, const otc_model *model, const otc_path *path) {
  bool *is_live = OTC_NEW(&s->scratch, bool, model->tensors.count);
  for (int tensor = 0; tensor < model->tensors.count; tensor++)
    is_live[tensor] = model->tensors.at[tensor].last_use >= path->site.node;
  for (int position = path->site.node - 1; position >= model->main.first_node; position--) {
    const otc_node *node = &model->nodes.at[position];
    bool is_built_again = false;
    for (const int *output = node->outputs; output < node->outputs + node->output_count; output++)
      is_built_again |= *output >= 0 && is_live[*output] && !path->frame.tensors[*output];
    for (int i = 0; is_built_again && i < node->needs.count; i++) is_live[node->needs.at[i]] = true;
  }
  for (int tensor = 0; tensor < model->tensors.count; tensor++) {
    if (!is_live[tensor] || !path->frame.tensors[tensor]) continue;
    add_number(s, tensor);
    add_variable(s, path->frame.tensors[tensor]);
  }
}

bool otc_is_new_state(otc_surveyor *s, const otc_path *path) {
  state here = {&s->unknowns, path->bounds, .digest = {otc_id_at(path->site, 0, 0)}};
  add_live_tensors(&here, s->model, path);
  for (int i = 0; i < path->frame.local_count; i++) add_variable(&here, path->frame.locals[i]);
  otc_arena_release(&here.scratch);
  if (otc_table_get(&s->known_states, here.digest)) return false;
  otc_table_put(&s->known_states, &s->unknowns.arena, here.digest, s);
  return true;
}
