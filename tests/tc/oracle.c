#include "tests/tc/oracle.h"

#include "base/apply.h"
#include "tc/arguments.h"
#include "tc/notation.h"
#include "tc/ranges.h"
#include "tests/tc/updates.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A dense tensor. Unlike an otc_tensor it can have all the axes that the IR allows. */
typedef struct {
  int64_t dims[2 * OTC_MAX_RANK], count;
  char *data;
} buffer;

typedef struct {
  int index;
  int64_t begin, end;
} loop;

typedef struct {
  const otc_tc *tc;
  otc_arena arena;
  int64_t *sizes, *indices;
  buffer *buffers;
  char
      *written[OTC_TC_MAX_TUPLE]; /* copies of the targets, so that a statement reads only the old elements */
  otc_scalar *values;             /* per expression, good while its entry in `stamps` equals `point` */
  int64_t *stamps, point;
  otc_status fault; /* the first one; evaluation goes on with zeros until the loop looks */
} machine;

#define FAULT(m, ...) ((m)->fault = (m)->fault ? (m)->fault : otc_fail(__VA_ARGS__))

static otc_scalar value_of(machine *m, const otc_tc_expr *expr);

static otc_dtype stored_type(otc_dtype type) { return type == OTC_INDEX ? OTC_I64 : type; }

/* The element that a read or target names, within `data`; NULL after a fault. */
static char *locate(machine *m, const otc_tc_expr *read, char *data) {
  const buffer *b = &m->buffers[read->id];
  int64_t position = 0;
  for (int axis = 0; axis < read->arg_count; axis++) {
    int64_t subscript = value_of(m, read->args[axis]).i;
    if (subscript < 0 || subscript >= b->dims[axis])
      FAULT(m, "subscript %" PRId64 " is outside axis %d of '%s', which has size %" PRId64, subscript, axis,
            m->tc->tensors.at[read->id].name, b->dims[axis]);
    if (m->fault) return NULL;
    position = position * b->dims[axis] + subscript;
  }
  return data + position * otc_dtypes[read->dtype].size;
}

static otc_scalar load(otc_dtype type, const char *element) {
  otc_scalar value = {0};
  if (element) otc_load_scalars(type, element, 0, 1, &value);
  return value;
}

static otc_scalar checked(machine *m, const otc_tc_expr *expr) {
  int64_t value = value_of(m, expr->args[0]).i, extent = value_of(m, expr->args[1]).i;
  bool huge = value < 0 && otc_is_unsigned(expr->args[0]->dtype);
  if (!huge && value < extent && (value >= 0 || (extent > 0 && value >= -extent)))
    return (otc_scalar){.i = value < 0 ? value + extent : value};
  FAULT(m, "index %s is out of range for size %" PRId64,
        otc_tc_literal_text(&m->arena, expr->args[0]->dtype, (otc_scalar){.i = value}), extent);
  return (otc_scalar){0};
}

static otc_scalar call(machine *m, const otc_tc_expr *expr) {
  otc_scalar operands[3];
  for (int i = 0; i < expr->arg_count; i++) operands[i] = value_of(m, expr->args[i]);
  otc_dtype type = otc_compute_type(expr->args[expr->arg_count - 1]->dtype);
  return otc_cast_scalar(otc_fn_apply((otc_fn)expr->id, type, operands), expr->dtype, expr->dtype);
}

static otc_scalar compute(machine *m, const otc_tc_expr *expr) {
  switch (expr->kind) {
  case OTC_TC_LITERAL: break;
  case OTC_TC_SIZE: return (otc_scalar){.i = m->sizes[expr->id]};
  case OTC_TC_INDEX: return (otc_scalar){.i = m->indices[expr->id]};
  case OTC_TC_READ: return load(expr->dtype, locate(m, expr, m->buffers[expr->id].data));
  case OTC_TC_CALL: return call(m, expr);
  case OTC_TC_CAST: return otc_cast_scalar(value_of(m, expr->args[0]), expr->args[0]->dtype, expr->dtype);
  case OTC_TC_IF: return value_of(m, expr->args[value_of(m, expr->args[0]).i ? 1 : 2]);
  case OTC_TC_CHECKED: return checked(m, expr);
  case OTC_TC_DRAW: FAULT(m, "%s", "random numbers need a session"); break;
  }
  return expr->literal;
}

static otc_scalar value_of(machine *m, const otc_tc_expr *expr) {
  if (m->stamps[expr->serial] != m->point) {
    m->values[expr->serial] = compute(m, expr);
    m->stamps[expr->serial] = m->point;
  }
  return m->values[expr->serial];
}

/* Moves to the first point of some nested loops; false if they have none. */
static bool first_point(machine *m, const loop *loops, int count) {
  m->point++;
  for (int i = 0; i < count; i++) {
    if (loops[i].begin >= loops[i].end) return false;
    m->indices[loops[i].index] = loops[i].begin;
  }
  return !m->fault;
}

static bool next_point(machine *m, const loop *loops, int count) {
  m->point++;
  for (int i = count - 1; i >= 0 && !m->fault; i--) {
    if (++m->indices[loops[i].index] < loops[i].end) return true;
    m->indices[loops[i].index] = loops[i].begin;
  }
  return false;
}

/* The targets' indices in the order that they appear, then the scan's, then the reduced ones. */
static loop *order_loops(machine *m, const otc_tc_statement *statement, int *kept) {
  otc_table seen = {0};
  otc_tc_exprs used = {0};
  if (statement->scan) otc_table_put(&seen, &m->arena, statement->scan->digest, statement->scan);
  for (int i = 0; i < statement->width; i++)
    otc_tc_find_indices(&m->arena, statement->targets[i], &seen, &used);
  if (statement->scan) OTC_PUSH(&m->arena, used, statement->scan);
  loop *loops = OTC_NEW(&m->arena, loop, statement->ranges.count);
  for (int r = 0, reduced = used.count; r < statement->ranges.count; r++) {
    const otc_tc_range *range = &statement->ranges.at[r];
    int place = 0;
    while (place < used.count && used.at[place]->id != range->index) place++;
    loops[place < used.count ? place : reduced++] =
        (loop){range->index, value_of(m, range->begin).i, value_of(m, range->end).i};
  }
  *kept = used.count;
  return loops;
}

static otc_tc_tuple values_at_point(machine *m, const otc_tc_statement *statement) {
  otc_tc_tuple tuple = {0};
  for (int i = 0; i < statement->width; i++) {
    const otc_tc_expr *value = statement->values[i];
    tuple.at[i] =
        otc_cast_scalar(value_of(m, value), value->dtype, otc_compute_type(statement->targets[i]->dtype));
  }
  return tuple;
}

static void update_targets(machine *m, const otc_tc_statement *statement, otc_tc_tuple result) {
  char *elements[OTC_TC_MAX_TUPLE];
  otc_tc_tuple old = {0};
  int width = statement->width;
  for (int i = 0; i < width; i++) {
    elements[i] = locate(m, statement->targets[i], m->written[i]);
    old.at[i] = load(statement->targets[i]->dtype, elements[i]);
  }
  result = combined(statement, old, result);
  for (int i = 0; i < width && !m->fault; i++)
    otc_store_scalars(statement->targets[i]->dtype, elements[i], 0, 1, &result.at[i]);
}

static void run_loops(machine *m, const otc_tc_statement *statement) {
  int kept;
  const loop *loops = order_loops(m, statement, &kept), *inner = loops + kept;
  int reduced = statement->ranges.count - kept;
  otc_tc_tuple identity = otc_tc_identity(statement), running = identity;
  if (!first_point(m, inner, reduced)) return;
  for (bool more = first_point(m, loops, kept); more; more = next_point(m, loops, kept)) {
    if (!statement->scan || m->indices[statement->scan->id] == loops[kept - 1].begin) running = identity;
    do running = combined(statement, running, values_at_point(m, statement));
    while (next_point(m, inner, reduced));
    update_targets(m, statement, running);
  }
}

static size_t bytes_of(const machine *m, int tensor) {
  return (size_t)(m->buffers[tensor].count * otc_dtypes[m->tc->tensors.at[tensor].dtype].size);
}

static otc_status run_statement(machine *m, const otc_tc_statement *statement) {
  otc_tc_tuple identity = otc_tc_identity(statement);
  for (int i = 0; i < statement->width; i++) {
    const otc_tc_expr *target = statement->targets[i];
    const buffer *b = &m->buffers[target->id];
    OTC_TRY(otc_host_alloc(bytes_of(m, target->id), (void **)&m->written[i]));
    memcpy(m->written[i], b->data, bytes_of(m, target->id));
    for (int64_t k = 0; statement->initialise && k < b->count; k++)
      otc_store_scalars(target->dtype, m->written[i] + k * otc_dtypes[target->dtype].size, 0, 1,
                        &identity.at[i]);
  }
  run_loops(m, statement);
  for (int i = 0; i < statement->width; i++) {
    buffer *b = &m->buffers[statement->targets[i]->id];
    free(b->data);
    b->data = m->written[i];
    m->written[i] = NULL;
  }
  return m->fault;
}

static otc_status bind_input(machine *m, const otc_tc_tensor *tensor, const otc_tensor *given) {
  if (given->dtype != stored_type(tensor->dtype) || given->shape.rank != tensor->rank)
    return otc_fail("expected %s of rank %d, given %s%s", otc_dtypes[stored_type(tensor->dtype)].name,
                    tensor->rank, otc_dtypes[given->dtype].name, otc_shape_text(&given->shape).text);
  for (int axis = 0; axis < tensor->rank; axis++) {
    const otc_tc_expr *dim = tensor->dims[axis];
    if (dim->kind == OTC_TC_SIZE && m->sizes[dim->id] < 0 && !m->tc->sizes.at[dim->id].argument)
      m->sizes[dim->id] = given->shape.dims[axis];
  }
  for (int s = 0; s < m->tc->sizes.count; s++) {
    if (m->tc->sizes.at[s].argument - 1 != tensor - m->tc->tensors.at) continue;
    otc_scalar value = load(given->dtype, given->data);
    OTC_TRY(otc_tc_check_argument(&m->tc->sizes.at[s], given->dtype, value));
    m->sizes[s] = value.i;
  }
  return OTC_OK;
}

static otc_status bind_sizes(machine *m, const otc_tensor *inputs) {
  const otc_tc *tc = m->tc;
  for (int s = 0; s < tc->sizes.count; s++) m->sizes[s] = tc->sizes.at[s].value;
  for (const otc_tc_tensor *t = tc->tensors.at; t < tc->tensors.at + tc->tensors.count; t++)
    if (t->role == OTC_TC_INPUT) OTC_TRY(bind_input(m, t, inputs++), "input '%s'", t->name);
  for (int s = 0; s < tc->sizes.count; s++)
    if (m->sizes[s] < 0 && !tc->sizes.at[s].argument)
      return otc_fail("size '%s' has no value", tc->sizes.at[s].name);
  return OTC_OK;
}

static otc_status allocate(machine *m, int id, const otc_tensor *given) {
  const otc_tc_tensor *tensor = &m->tc->tensors.at[id];
  buffer *b = &m->buffers[id];
  if (tensor->role == OTC_TC_OUTPUT && tensor->rank > OTC_MAX_RANK)
    return otc_fail("an output has at most %d axes", OTC_MAX_RANK);
  b->count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) {
    int64_t dim = b->dims[axis] = value_of(m, tensor->dims[axis]).i;
    if (given && given->shape.dims[axis] != dim)
      return otc_fail("expected size %" PRId64 " on axis %d, given %s", dim, axis,
                      otc_shape_text(&given->shape).text);
    if (dim < 0) return otc_fail("axis %d would have size %" PRId64, axis, dim);
    OTC_TRY(otc_shape_check(&(otc_shape){2, {b->count, dim}}));
    b->count *= dim;
  }
  OTC_TRY(otc_host_alloc(bytes_of(m, id), (void **)&b->data));
  memset(b->data, 0, bytes_of(m, id));
  if (!given) return OTC_OK;
  otc_tensor dense = otc_tensor_dense(given->dtype, &given->shape, b->data);
  otc_tensor_copy(&dense, given);
  return OTC_OK;
}

static otc_status run(machine *m, const otc_tensor *inputs, otc_tensor *outputs) {
  const otc_tc *tc = m->tc;
  OTC_TRY(bind_sizes(m, inputs));
  for (int t = 0; t < tc->tensors.count; t++)
    OTC_TRY(allocate(m, t, tc->tensors.at[t].role == OTC_TC_INPUT ? inputs++ : NULL), "tensor '%s'",
            tc->tensors.at[t].name);
  for (int s = 0; s < tc->statements.count; s++)
    OTC_TRY(run_statement(m, &tc->statements.at[s]), "statement %d", s + 1);
  for (int t = 0; t < tc->tensors.count; t++) {
    const otc_tc_tensor *tensor = &tc->tensors.at[t];
    if (tensor->role != OTC_TC_OUTPUT) continue;
    otc_shape shape = {.rank = tensor->rank};
    memcpy(shape.dims, m->buffers[t].dims, sizeof shape.dims);
    *outputs++ = otc_tensor_dense(stored_type(tensor->dtype), &shape, m->buffers[t].data);
    m->buffers[t].data = NULL;
  }
  return OTC_OK;
}

otc_status otc_tc_evaluate(const otc_tc *tc, const otc_tensor *inputs, otc_tensor *outputs) {
  machine m = {.tc = tc, .point = 1};
  m.sizes = OTC_NEW(&m.arena, int64_t, tc->sizes.count);
  m.indices = OTC_NEW(&m.arena, int64_t, tc->indices.count);
  m.buffers = OTC_NEW(&m.arena, buffer, tc->tensors.count);
  m.values = OTC_NEW(&m.arena, otc_scalar, tc->expr_count);
  m.stamps = OTC_NEW(&m.arena, int64_t, tc->expr_count);
  otc_status status = run(&m, inputs, outputs);
  for (int t = 0; t < tc->tensors.count; t++) free(m.buffers[t].data);
  for (int i = 0; i < OTC_TC_MAX_TUPLE; i++) free(m.written[i]);
  otc_arena_release(&m.arena);
  return status;
}
