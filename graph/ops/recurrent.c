/* Recurrent layers: one matmul projects the inputs of all steps, and a loop runs each direction. */
#include "graph/ops/layers.h"
#include <math.h>

enum {
  IN_X,
  IN_W,
  IN_R,
  IN_BIAS,
  IN_LENGTHS,
  IN_STATES,
  IN_PEEPHOLES = IN_STATES + 2,
  IN_W_SCALE,
  IN_R_SCALE = IN_W_SCALE + 2
};

/* ---- Activations ---- */

/* Those of all directions. Only a function that has an alpha or a beta takes the next from its list. */
static const otc_activation *read_activations(otc_builder *b, int per_direction, int directions) {
  const otc_attr *names = otc_find_attr(b, "activations", OTC_ATTR_STRINGS);
  const otc_attr *lists[] = {otc_find_attr(b, "activation_alpha", OTC_ATTR_FLOATS),
                             otc_find_attr(b, "activation_beta", OTC_ATTR_FLOATS)};
  int count = per_direction * directions, given = names ? names->count : 0, taken[2] = {0};
  bool schema_default = otc_variant(b) == OTC_RNN && given == 2; /* it names two, whatever the direction */
  if (given && !schema_default) otc_expect_count(b, "activations", given, count);
  otc_activation *all = otc_scratch(b, count, sizeof *all);
  for (int i = 0; i < count; i++) {
    bool opens_gates = otc_variant(b) != OTC_RNN && i % per_direction == 0;
    const char *name = given ? names->strings[i] : opens_gates ? "Sigmoid" : "Tanh";
    if (!otc_find_activation(name, OTC_IN_RECURRENCE, &all[i]))
      otc_refuse(b, "attribute 'activations': '%s' is not an activation of a recurrent layer", name);
    for (int p = 0; p < 2 && p < all[i].parameter_count; p++)
      if (lists[p] && taken[p] < lists[p]->count) all[i].parameters[p] = lists[p]->floats[taken[p]++];
  }
  return all;
}

/* ---- One step ---- */

/* The places of a loop's carried, sliced and fixed values. */
enum { HIDDEN, MEMORY, MAX_STATES };
enum { PROJECTED, ACTIVE };
enum {
  RECURRENCE,
  RECURRENCE_SCALES,
  RECURRENCE_ZEROS,
  CANDIDATE_RECURRENCE,
  CANDIDATE_BIAS,
  PEEPHOLES,
  FIXED_COUNT
};

typedef struct {
  int64_t width;
  const otc_activation *functions; /* the specification's f, g and h */
  double clip;
  bool input_forget, linear_before_reset, has_lengths;
} cell;

/* `count` gates' columns, from gate `first`. */
static otc_expr gates_of(otc_builder *b, const cell *c, otc_expr x, int first, int count) {
  return otc_slice(b, x, x->shape.rank - 1, first * c->width, count * c->width, 1);
}

static otc_expr open_gate(otc_builder *b, const cell *c, int function, otc_expr x) {
  return otc_activate(b, &c->functions[function], isinf(c->clip) ? x : otc_clamp(b, x, -c->clip, c->clip));
}

static otc_expr complement(otc_builder *b, otc_expr x) { return otc_sub(b, otc_number(b, x->dtype, 1), x); }

static otc_expr zero_unless(otc_builder *b, otc_expr condition, otc_expr x) {
  return otc_select(b, condition, x, otc_number(b, x->dtype, 0));
}

static otc_expr recur(otc_builder *b, const cell *c, const otc_iteration *it) {
  otc_expr hidden = it->carried[HIDDEN];
  if (!it->fixed[RECURRENCE_SCALES]) return otc_matmul(b, hidden, it->fixed[RECURRENCE]);
  if (c->has_lengths)
    hidden = zero_unless(b, it->slices[ACTIVE], hidden); /* idle rows must not widen the range */
  return otc_dynamic_matmul(b, hidden, it->fixed[RECURRENCE], it->fixed[RECURRENCE_SCALES],
                            it->fixed[RECURRENCE_ZEROS]);
}

/* Adding after slicing leaves no sum of all gates that a kernel of its own might store. */
static otc_expr gate_sum(otc_builder *b, const cell *c, const otc_iteration *it, int gate) {
  return otc_add(b, gates_of(b, c, recur(b, c, it), gate, 1), gates_of(b, c, it->slices[PROJECTED], gate, 1));
}

static void rnn_step(otc_builder *b, const cell *c, otc_iteration *it) {
  it->next[HIDDEN] = open_gate(b, c, 0, gate_sum(b, c, it, 0));
}

static void gru_step(otc_builder *b, const cell *c, otc_iteration *it) {
  enum { UPDATE, RESET, CANDIDATE };
  otc_expr update = open_gate(b, c, 0, gate_sum(b, c, it, UPDATE));
  otc_expr reset = open_gate(b, c, 0, gate_sum(b, c, it, RESET)), hidden = it->carried[HIDDEN], recalled;
  if (c->linear_before_reset) {
    recalled = gates_of(b, c, recur(b, c, it), CANDIDATE, 1);
    if (it->fixed[CANDIDATE_BIAS]) recalled = otc_add(b, recalled, it->fixed[CANDIDATE_BIAS]);
    recalled = otc_mul(b, reset, recalled);
  } else {
    recalled = otc_matmul(b, otc_mul(b, reset, hidden), it->fixed[CANDIDATE_RECURRENCE]);
  }
  otc_expr candidate =
      open_gate(b, c, 1, otc_add(b, recalled, gates_of(b, c, it->slices[PROJECTED], CANDIDATE, 1)));
  it->next[HIDDEN] = otc_add(b, otc_mul(b, complement(b, update), candidate), otc_mul(b, update, hidden));
}

static otc_expr lstm_gate(otc_builder *b, const cell *c, const otc_iteration *it, int gate, otc_expr memory) {
  otc_expr sum = gate_sum(b, c, it, gate), peepholes = it->fixed[PEEPHOLES];
  if (peepholes) sum = otc_add(b, sum, otc_mul(b, gates_of(b, c, peepholes, gate, 1), memory));
  return open_gate(b, c, 0, sum);
}

static void lstm_step(otc_builder *b, const cell *c, otc_iteration *it) {
  enum { INPUT, OUTPUT, FORGET, CANDIDATE };
  otc_expr memory = it->carried[MEMORY], input = lstm_gate(b, c, it, INPUT, memory);
  otc_expr forget = c->input_forget ? complement(b, input) : lstm_gate(b, c, it, FORGET, memory);
  otc_expr candidate = open_gate(b, c, 1, gate_sum(b, c, it, CANDIDATE));
  it->next[MEMORY] = memory = otc_add(b, otc_mul(b, forget, memory), otc_mul(b, input, candidate));
  it->next[HIDDEN] =
      otc_mul(b, lstm_gate(b, c, it, OUTPUT, memory), otc_activate(b, &c->functions[2], memory));
}

static const struct {
  int gates, functions, states;
  void (*step)(otc_builder *b, const cell *c, otc_iteration *it);
} cell_kinds[] = {
    [OTC_RNN] = {1, 1, 1, rnn_step}, [OTC_GRU] = {3, 2, 1, gru_step}, [OTC_LSTM] = {4, 3, 2, lstm_step}};

/* Past its end a sequence keeps its states, so in reverse it starts at its own last step. */
static void step(otc_builder *b, const void *context, otc_iteration *it) {
  const cell *c = context;
  cell_kinds[otc_variant(b)].step(b, c, it);
  if (otc_wants_output(b, 0))
    it->stacked[0] = c->has_lengths ? zero_unless(b, it->slices[ACTIVE], it->next[HIDDEN]) : it->next[HIDDEN];
  for (int k = 0; c->has_lengths && k < cell_kinds[otc_variant(b)].states; k++)
    it->next[k] = otc_select(b, it->slices[ACTIVE], it->next[k], it->carried[k]);
}

/* ---- The layer ---- */

/* As [directions, terms, gates' columns]. Floats have no scales or zero points. */
typedef struct {
  otc_expr values, scales, zeros;
} matrices;

/* Time comes first in x, and the direction in what follows `lengths`. Optional inputs may be NULL. */
typedef struct {
  int directions;
  bool reverse, batch_first;
  cell cell; /* with the first direction's functions */
  matrices weights, recurrence;
  otc_expr x, lengths, bias, peepholes, states[MAX_STATES];
} layer;

static otc_expr shaped_input(otc_builder *b, int index, const char *name, const otc_shape *shape) {
  otc_expr input = otc_optional_input(b, index);
  if (!input) return NULL;
  otc_dtype expected = otc_input(b, IN_X)->dtype;
  if (input->dtype != expected)
    otc_refuse(b, "'%s': expected %s, got %s", name, otc_dtypes[expected].name,
               otc_dtypes[input->dtype].name);
  otc_expect_shape(b, name, input, shape);
  return otc_widen(b, input);
}

static matrices float_matrices(otc_builder *b, int index, const char *name, const otc_shape *shape) {
  const otc_size *dims = shape->dims;
  return (matrices){
      otc_swap_axes(b, shaped_input(b, index, name, OTC_SHAPE(dims[0], dims[2], dims[1])), 1, 2)};
}

/* Scales and zero points are for each direction, or for each of its columns. */
static matrices integer_matrices(otc_builder *b, int index, const char *name, const otc_shape *shape) {
  int first = index == IN_W ? IN_W_SCALE : IN_R_SCALE;
  matrices m = {otc_input(b, index), otc_input(b, first), otc_input(b, first + 1)};
  otc_expect_shape(b, name, m.values, shape);
  otc_shape each = {m.scales->shape.rank == 2 ? 2 : 1, {shape->dims[0], shape->dims[2]}};
  otc_expect_shape(b, index == IN_W ? "W_scale" : "R_scale", m.scales, &each);
  otc_expect_shape(b, index == IN_W ? "W_zero_point" : "R_zero_point", m.zeros, &each);
  return m;
}

/* As a column. Looking each length up among the valid ones makes any other an error when the model runs. */
static otc_expr read_lengths(otc_builder *b, otc_size steps, otc_size batch) {
  otc_expr given = otc_optional_input(b, IN_LENGTHS);
  if (!given) return NULL;
  otc_expect_kind(b, "sequence_lens", given, "i");
  otc_expect_shape(b, "sequence_lens", given, OTC_SHAPE(batch));
  otc_expr lengths = otc_align(b, otc_cast(b, given, OTC_I64), 0, 2);
  if (lengths->kind == OTC_CONST || (lengths->constant && !lengths->depends_on_sizes)) {
    const otc_size *known = otc_known_sizes(b, lengths);
    bool all_whole = true;
    for (int64_t i = 0; i < otc_count(lengths); i++)
      all_whole &= otc_expect_size(b, "sequence_lens", known[i], 0, steps) == steps;
    return all_whole && steps ? NULL : lengths;
  }
  lengths = otc_select(b, otc_with(b, OTC_LT, lengths, 0),
                       otc_size_literal(b, OTC_I64, otc_size_add(steps, 1)), lengths);
  return otc_take(b, otc_positions(b, otc_size_add(steps, 1), 0, 1), 0, lengths);
}

static otc_expr read_state(otc_builder *b, const layer *l, int state) {
  otc_size batch = l->x->shape.dims[1], width = l->cell.width;
  otc_shape shape = {3, {l->directions, batch, width}}, swapped = {3, {batch, l->directions, width}};
  otc_expr given = shaped_input(b, IN_STATES + state, state == HIDDEN ? "initial_h" : "initial_c",
                                l->batch_first ? &swapped : &shape);
  if (!given) return otc_broadcast(b, otc_number(b, l->x->dtype, 0), &shape);
  return l->batch_first ? otc_swap_axes(b, given, 0, 1) : given;
}

static cell read_cell(otc_builder *b, int directions, bool quantised) {
  otc_expr recurrence = otc_input(b, IN_R);
  otc_expect_rank(b, "R", recurrence, 3, 3);
  int64_t width =
      otc_attr_int(b, "hidden_size", otc_size_specialise(recurrence->shape.dims[quantised ? 1 : 2]));
  double clip = otc_attr_float(b, "clip", INFINITY);
  if (clip == -1 && otc_variant(b) == OTC_RNN) clip = INFINITY; /* ONNX Runtime's way to say none */
  if (!(clip > 0)) otc_refuse(b, "attribute 'clip': expected a positive number, got %g", clip);
  return (cell){otc_expect_range(b, "hidden_size", width, 1, OTC_MAX_EXTENT),
                read_activations(b, cell_kinds[otc_variant(b)].functions, directions), clip,
                otc_attr_nonzero(b, "input_forget"), otc_attr_nonzero(b, "linear_before_reset")};
}

static layer read_layer(otc_builder *b, bool quantised) {
  enum { FORWARD, REVERSE, BOTH };
  int direction = otc_attr_choice(b, "direction", "forward reverse bidirectional");
  layer l = {direction == BOTH ? 2 : 1, direction == REVERSE, otc_attr_flag(b, "layout", false)};
  l.cell = read_cell(b, l.directions, quantised);
  l.x = otc_float_input(b, IN_X);
  otc_expect_rank(b, "X", l.x, 3, 3);
  if (l.batch_first) l.x = otc_swap_axes(b, l.x, 0, 1);
  int64_t width = l.cell.width, columns = cell_kinds[otc_variant(b)].gates * width;
  l.lengths = read_lengths(b, l.x->shape.dims[0], l.x->shape.dims[1]);
  l.cell.has_lengths = l.lengths != NULL;
  __typeof__(float_matrices) *read = quantised ? integer_matrices : float_matrices;
  l.weights = read(b, IN_W, "W", OTC_SHAPE(l.directions, l.x->shape.dims[2], columns));
  l.recurrence = read(b, IN_R, "R", OTC_SHAPE(l.directions, width, columns));
  l.bias = shaped_input(b, IN_BIAS, "B", OTC_SHAPE(l.directions, 2 * columns));
  l.peepholes = shaped_input(b, IN_PEEPHOLES, "P", OTC_SHAPE(l.directions, 3 * width));
  for (int k = 0; k < cell_kinds[otc_variant(b)].states; k++) l.states[k] = read_state(b, &l, k);
  return l;
}

static otc_expr of_direction(otc_builder *b, otc_expr x, int direction) {
  return x ? otc_squeeze(b, otc_slice(b, x, 0, direction, 1, 1), 1U << 0) : NULL;
}

static otc_expr in_order(otc_builder *b, otc_expr sequence, bool reverse) {
  otc_size steps = sequence->shape.dims[0];
  return reverse ? otc_slice(b, sequence, 0, otc_size_sub(steps, 1), steps, -1) : sequence;
}

static otc_expr times_weights(otc_builder *b, const layer *l, int direction, bool reverse) {
  otc_expr x = l->x, weights = of_direction(b, l->weights.values, direction);
  if (!l->weights.scales) return otc_matmul(b, otc_merge_axes(b, in_order(b, x, reverse), 0), weights);
  if (l->lengths) { /* as in ONNX Runtime, the range is that of the longest sequence's steps */
    otc_expr longest = otc_reduce(b, OTC_MAX, 1U << 0, l->lengths);
    x = zero_unless(b, otc_binary(b, OTC_LT, otc_positions(b, x->shape.dims[0], 0, 3), longest), x);
  }
  return otc_dynamic_matmul(b, otc_merge_axes(b, in_order(b, x, reverse), 0), weights,
                            of_direction(b, l->weights.scales, direction),
                            of_direction(b, l->weights.zeros, direction));
}

/* What the gates get from x at every step, with all biases that no reset gate scales. */
static otc_expr project(otc_builder *b, const layer *l, int direction, bool reverse) {
  const cell *c = &l->cell;
  otc_expr rows = times_weights(b, l, direction, reverse), bias = of_direction(b, l->bias, direction);
  if (bias) {
    int gates = cell_kinds[otc_variant(b)].gates, summed = gates - c->linear_before_reset;
    otc_expr parts[] = {otc_add(b, gates_of(b, c, bias, 0, summed), gates_of(b, c, bias, gates, summed)),
                        gates_of(b, c, bias, summed, gates - summed)};
    rows = otc_add(b, rows, otc_concat(b, 2, parts, 0));
  }
  return otc_split_axis(b, rows, 0, l->x->shape.dims[0], l->x->shape.dims[1]);
}

static void fix_weights(otc_builder *b, const layer *l, int direction, otc_expr *fixed) {
  otc_expr recurrence = of_direction(b, l->recurrence.values, direction);
  fixed[RECURRENCE] = recurrence;
  fixed[RECURRENCE_SCALES] = of_direction(b, l->recurrence.scales, direction);
  fixed[RECURRENCE_ZEROS] = of_direction(b, l->recurrence.zeros, direction);
  fixed[PEEPHOLES] = of_direction(b, l->peepholes, direction);
  if (l->cell.linear_before_reset) {
    if (l->bias) fixed[CANDIDATE_BIAS] = gates_of(b, &l->cell, of_direction(b, l->bias, direction), 5, 1);
  } else if (otc_variant(b) == OTC_GRU) {
    fixed[RECURRENCE] = gates_of(b, &l->cell, recurrence, 0, 2);
    fixed[CANDIDATE_RECURRENCE] = gates_of(b, &l->cell, recurrence, 2, 1);
  }
}

/* Sets the last states, and returns the hidden state of every step, or NULL if the node does not want it. */
static otc_expr run_direction(otc_builder *b, const layer *l, int direction, otc_expr *last) {
  bool reverse = l->reverse || direction == 1;
  otc_size steps = l->x->shape.dims[0];
  int states = cell_kinds[otc_variant(b)].states;
  cell *c = otc_scratch(b, 1, sizeof *c);
  *c = l->cell;
  c->functions += direction * cell_kinds[otc_variant(b)].functions;
  otc_expr first[MAX_STATES], sliced[2] = {project(b, l, direction, reverse)}, fixed[FIXED_COUNT] = {0};
  for (int k = 0; k < states; k++) first[k] = of_direction(b, l->states[k], direction);
  if (l->lengths)
    sliced[ACTIVE] = otc_binary(b, OTC_LT, in_order(b, otc_positions(b, steps, 0, 3), reverse), l->lengths);
  fix_weights(b, l, direction, fixed);
  otc_loop loop = {.iterations = steps,
                   .carried_count = states,
                   .sliced_count = 1 + c->has_lengths,
                   .fixed_count = FIXED_COUNT,
                   .stacked_count = otc_wants_output(b, 0),
                   .carried = first,
                   .sliced = sliced,
                   .fixed = fixed,
                   .body = step,
                   .context = c};
  otc_expr all = NULL;
  otc_iterate(b, &loop, last, &all);
  for (int k = 0; l->lengths && k < states; k++) /* an empty sequence has no last output */
    last[k] = zero_unless(b, otc_with(b, OTC_GT, l->lengths, 0), last[k]);
  if (!steps) return otc_constant(b, l->x->dtype, OTC_SHAPE(0, l->x->shape.dims[1], c->width), "");
  return all ? in_order(b, all, reverse) : NULL;
}

/* The directions become a new `axis`. */
static otc_expr join_directions(otc_builder *b, const layer *l, otc_expr *parts, int axis) {
  for (int d = 0; d < l->directions; d++) parts[d] = otc_unsqueeze(b, otc_narrow(b, parts[d]), 1U << axis);
  return otc_concat(b, l->directions, parts, axis);
}

static otc_expr run_layer(otc_builder *b, bool quantised) {
  layer l = read_layer(b, quantised);
  otc_expr all[2] = {0}, last[2][MAX_STATES] = {0};
  for (int d = 0; d < l.directions; d++) {
    all[d] = run_direction(b, &l, d, last[d]);
    if (all[d] && l.batch_first) all[d] = otc_swap_axes(b, all[d], 0, 1);
  }
  for (int k = 0; k < cell_kinds[otc_variant(b)].states; k++)
    otc_set_output(b, 1 + k, join_directions(b, &l, (otc_expr[]){last[0][k], last[1][k]}, l.batch_first));
  return all[0] ? join_directions(b, &l, all, 1 + l.batch_first) : NULL;
}

static otc_expr recurrent(otc_builder *b) { return run_layer(b, false); }
otc_expr otc_quantised_lstm(otc_builder *b) { return run_layer(b, true); }

#define SHARED OTC_RECURRENT_ATTRIBUTES

const otc_op otc_recurrent_ops[] = {
    {"GRU", 7, recurrent, SHARED " linear_before_reset", 3, 6, OTC_GRU, OTC_RUNS_IN_LIBRARY},
    {"GRU", 14, recurrent, SHARED " linear_before_reset layout", 3, 6, OTC_GRU, OTC_RUNS_IN_LIBRARY},
    {"LSTM", 7, recurrent, SHARED " input_forget", 3, 8, OTC_LSTM, OTC_RUNS_IN_LIBRARY},
    {"LSTM", 14, recurrent, SHARED " input_forget layout", 3, 8, OTC_LSTM, OTC_RUNS_IN_LIBRARY},
    {"RNN", 7, recurrent, SHARED, 3, 6, OTC_RNN, OTC_RUNS_IN_LIBRARY},
    {"RNN", 14, recurrent, SHARED " layout", 3, 6, OTC_RNN, OTC_RUNS_IN_LIBRARY},
    {0},
};
