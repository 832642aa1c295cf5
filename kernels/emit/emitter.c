/* Lines, scopes and the walk over the nest. */
#include "kernels/emit/emitter.h"

#include <inttypes.h>
#include <string.h>

static void print_line(otc_emitter *e, const char *format, va_list args) {
  otc_text_printf(e->out, "%*s", *format == '#' ? 0 : 2 * e->depth, "");
  otc_text_vprintf(e->out, format, args);
  otc_text_append(e->out, "\n", 1);
}

void otc_emit(otc_emitter *e, const char *format, ...) {
  va_list args;
  va_start(args, format);
  print_line(e, format, args);
  va_end(args);
}

int otc_open(otc_emitter *e, const char *format, ...) {
  va_list args;
  va_start(args, format);
  print_line(e, format, args);
  va_end(args);
  e->depth++;
  return e->defined.count;
}

void otc_forget(otc_emitter *e, int scope) {
  while (e->defined.count > scope) e->values[e->defined.at[--e->defined.count]] = NULL;
}

void otc_close(otc_emitter *e, int scope) {
  otc_forget(e, scope);
  e->depth--;
  otc_emit(e, "}");
}

const char *otc_name_of_tensor(otc_emitter *e, int tensor) {
  const otc_tc_tensor *tensors = e->tc->tensors.at;
  int number = 0;
  for (int other = 0; other < tensor; other++) number += tensors[other].role == tensors[tensor].role;
  return otc_tensor_name(&e->arena, tensors[tensor].role, number);
}

/* A product of a number and dynamic sizes. */
typedef struct {
  int64_t number;
  const char *sizes;
} product;

static product times(otc_emitter *e, product a, product b) {
  return (product){a.number * b.number, a.sizes && b.sizes ? OTC_TEXT(e, "%s * %s", a.sizes, b.sizes)
                                        : a.sizes          ? a.sizes
                                                           : b.sizes};
}

static const char *spelled(otc_emitter *e, product p) {
  if (!p.sizes) return OTC_TEXT(e, "%" PRId64, p.number);
  return otc_spell_operand(&e->arena,
                           p.number == 1 ? p.sizes : OTC_TEXT(e, "%" PRId64 " * %s", p.number, p.sizes));
}

static bool is_one(product p) { return p.number == 1 && !p.sizes; }

/* Of the indices of an axis from `first` up to `end`. Its innermost counts in units of `width`. */
static product iterations_of(otc_emitter *e, const otc_axis *a, int first, int end, int width) {
  product iterations = {1};
  for (int k = first; k < end; k++) {
    int index = a->indices[k], unit = k == a->count - 1 ? width : 1;
    product own = {e->mapping->extents[index] / unit};
    if (otc_is_dynamic(e->mapping, index)) {
      const char *name = e->tc->sizes.at[index].name;
      own = (product){1, unit == 1 ? name : OTC_TEXT(e, "(%s / %d)", name, unit)};
    }
    iterations = times(e, iterations, own);
  }
  return iterations;
}

static const char *divided(otc_emitter *e, const char *dividend, product divisor, bool wants_remainder) {
  if (divisor.sizes && !otc_is_for_gpu(e->mapping))
    return OTC_TEXT(e, "otc_%s(%s, %s)", wants_remainder ? "index_remainder" : "index_quotient", dividend,
                    spelled(e, divisor));
  return OTC_TEXT(e, "%s %c %s", dividend, wants_remainder ? '%' : '/', spelled(e, divisor));
}

void otc_define_indices(otc_emitter *e, otc_axis_name axis, const char *coordinate, int width,
                        const char *innermost_suffix) {
  const otc_axis *a = &e->mapping->axes[axis];
  for (int k = 0; k < a->count; k++) {
    int index = a->indices[k];
    bool innermost = k == a->count - 1;
    const char *text = coordinate;
    /* Unsigned division takes fewer instructions. */
    if (a->count > 1) text = OTC_TEXT(e, "(position)%s", otc_spell_operand(&e->arena, coordinate));
    if (!innermost) text = divided(e, text, iterations_of(e, a, k + 1, a->count, width), false);
    if (k) text = divided(e, text, iterations_of(e, a, k, k + 1, width), true);
    if (innermost && width > 1) text = OTC_TEXT(e, "%d * %s", width, otc_spell_operand(&e->arena, text));
    e->indices[index] =
        OTC_TEXT(e, "%s%s", otc_index_name(&e->arena, index), innermost ? innermost_suffix : "");
    otc_emit(e, "const offset %s = %s;", e->indices[index], text);
  }
}

static product blocks_along(otc_emitter *e, otc_axis_name axis) {
  const otc_axis *a = &e->mapping->axes[axis];
  if (!a->dynamic || !a->per_block) return (product){otc_blocks_along(e->mapping, axis)};
  return (product){
      1, OTC_TEXT(e, "((n%c + %" PRId64 ") / %" PRId64 ")", "prx"[axis], a -> per_block - 1, a -> per_block)};
}

void otc_define_block(otc_emitter *e, const char *block) {
  const otc_mapping *m = e->mapping;
  for (otc_axis_name axis = 0; axis < OTC_AXES; axis++) {
    const otc_axis *a = &m->axes[axis];
    if (a->dynamic)
      otc_emit(e, "const offset n%c = %s;", "prx"[axis],
               spelled(e, iterations_of(e, a, 0, a->count, axis == OTC_X ? otc_vector_width(m) : 1)));
  }
  bool is_outermost = true;
  for (otc_axis_name axis = 0; axis < OTC_AXES; axis++) {
    product count = blocks_along(e, axis), below = {otc_cluster_size(m)};
    for (otc_axis_name inner = axis + 1; inner < OTC_AXES; inner++)
      below = times(e, below, blocks_along(e, inner));
    const char *value = is_one(below) ? block : OTC_TEXT(e, "%s / %s", block, spelled(e, below));
    if (!is_outermost) value = OTC_TEXT(e, "%s %% %s", value, spelled(e, count));
    otc_emit(e, "const offset b%c = %s;", "prx"[axis], is_one(count) ? "0" : value);
    is_outermost = is_outermost && is_one(count);
  }
}

static const char *tile_extent(otc_emitter *e, otc_axis_name axis) {
  const otc_axis *a = &e->mapping->axes[axis];
  int64_t size = a->per_block * (a->extent / a->iterations);
  if (a->dynamic)
    return OTC_TEXT(e, "otc_min(%" PRId64 ", %s - %s)", size, e->tc->sizes.at[a->indices[0]].name,
                    e->indices[a->indices[0]]);
  if (a->extent % size == 0) return OTC_TEXT(e, "%" PRId64, size);
  return OTC_TEXT(e, "otc_min(%" PRId64 ", %" PRId64 " - %s)", size, a->extent, e->indices[a->indices[0]]);
}

otc_tile_source otc_source_of_tile(otc_emitter *e, int tile) {
  const otc_tc_expr *read = e->mapping->staged[tile];
  otc_lanes along_x = otc_lanes_along(e->model, otc_lane_index(e->mapping), 0);
  const otc_tc_expr *stride = otc_dynamic_stride(&along_x, read);
  const char *offset = otc_offset_of(e, read);
  return (otc_tile_source){OTC_TEXT(e, "&%s[%s]", otc_name_of_tensor(e, read->id), offset),
                           tile_extent(e, OTC_X), tile_extent(e, OTC_R),
                           stride ? otc_value_of(e, stride)
                                  : OTC_TEXT(e, "%" PRId64, otc_offset_progress(&along_x, read).step)};
}

static void emit_stage(otc_emitter *e) {
  int scope = otc_open(e, "{");
  for (otc_axis_name axis = 0; axis < OTC_AXES; axis++)
    otc_define_indices(e, axis, e->instance->coordinates[axis],
                       axis == OTC_X ? otc_vector_width(e->mapping) : 1, "");
  e->dialect->stage(e);
  otc_close(e, scope);
}

static bool is_same_point(const otc_emitter *e, const otc_nest *a, const otc_nest *b) {
  if (b->kind != OTC_NEST_INSTANCE || a->role != b->role || a->region != b->region ||
      otc_is_full(e->mapping, otc_statement_of(e, a)) != otc_is_full(e->mapping, otc_statement_of(e, b)))
    return false;
  for (int axis = 0; axis < OTC_AXES; axis++)
    if (strcmp(a->coordinates[axis], b->coordinates[axis]) != 0) return false;
  return true;
}

otc_instances otc_run_from(const otc_emitter *e, const otc_nest *first) {
  otc_instances run = {first, first->next};
  while (run.end && is_same_point(e, first, run.end)) run.end = run.end->next;
  return run;
}

int otc_open_loop(otc_emitter *e, const otc_nest *loop) {
  return otc_open(e, "for (offset %s = %s; %s; %s += %s) {", loop->iterator, loop->start, loop->condition,
                  loop->iterator, loop->step);
}

static void emit_within(otc_emitter *e, int scope, const otc_nest *body) {
  otc_emit_nest(e, body);
  otc_close(e, scope);
}

/* Gives the node after those that it printed. */
static const otc_nest *emit_instances(otc_emitter *e, const otc_nest *first, bool alone) {
  e->instance = first;
  if (first->role == OTC_INIT) e->dialect->initialise(e, otc_statement_of(e, first));
  if (first->role == OTC_COMBINE) e->dialect->combine(e, otc_statement_of(e, first));
  if (first->role == OTC_STAGE) emit_stage(e);
  if (first->role != OTC_BODY) return first->next;
  otc_instances run = otc_run_from(e, first);
  bool needs_scope = !alone || run.end;
  int scope = needs_scope ? otc_open(e, "{") : 0;
  e->dialect->compute(e, run);
  if (needs_scope) otc_close(e, scope);
  return run.end;
}

void otc_emit_nest(otc_emitter *e, const otc_nest *nest) {
  for (const otc_nest *node = nest; node;) {
    if (node->kind == OTC_NEST_INSTANCE) {
      node = emit_instances(e, node, node == nest);
      continue;
    }
    if (node->kind == OTC_NEST_IF) {
      emit_within(e, otc_open(e, "if (%s) {", node->condition), node->body);
      if (node->otherwise) emit_within(e, otc_open(e, "else {"), node->otherwise);
    } else if (node->simd) {
      e->dialect->simd_loop(e, node);
    } else {
      emit_within(e, otc_open_loop(e, node), node->body);
    }
    node = node->next;
  }
}
