/* Inlines a value by asking for one element, and passing the subscripts back to materialised values.
 *
 * Take y = Pad(Transpose(x)), with x of [4, 6] and one row added before. For y(i, j), the pad asks the
 * transpose for (i - 1, j), which asks x for (j, i - 1). The term is `i >= 1 ? x[6 * j + i - 1] : fill`.
 * A reshape divides its subscripts: position p of [24] is (p / 6, p % 6) in [4, 6]. If splitting a loop
 * removes the division, as p into 4 by 6 does, the group is inlined again over the new loops. */
#include "fusion/terms/inline.h"

#include "fusion/stages.h"
#include <assert.h>
#include <string.h>

/* These bound a kernel's compile time, registers and arguments. */
enum { MAX_VISITS = 600, MAX_LOADS = 48, MAX_LINES = 2000 };

typedef struct {
  otc_fusion *fusion;
  otc_inlined *inlined;
  otc_terms *terms;
  otc_table known;
  bool limited;
} inliner;

static const otc_term *element(inliner *t, otc_expr value, const otc_index *at);

static const otc_term *make(inliner *t, otc_term_kind kind, otc_dtype dtype, otc_size number, int count,
                            const otc_term *const *args) {
  return otc_term_make(t->terms, (otc_term){kind, dtype, number, NULL, count, args});
}

static otc_index shifted(inliner *t, otc_index index, otc_size by) {
  return otc_index_add(t->terms, index, 1, otc_index_constant(t->terms, by));
}

static bool fits_int32(otc_size low, otc_size high) {
  return otc_size_at_most(INT32_MIN, low) && otc_size_at_most(high, INT32_MAX);
}

static bool is_never_above(otc_index a, otc_index b) { return otc_proven_at_most(a->high, b->low); }

/* An integer that follows from the position alone, as an index; else NULL. */
static otc_index as_index(inliner *t, const otc_term *value) {
  if (value->dtype != OTC_I64 && value->dtype != OTC_I32) return NULL;
  if (value->kind == OTC_TERM_LITERAL && value->number != (int32_t)value->number) return NULL;
  if (value->kind == OTC_TERM_LITERAL || value->kind == OTC_TERM_SIZE)
    return fits_int32(value->number, value->number) ? otc_index_constant(t->terms, value->number) : NULL;
  if (value->kind != OTC_TERM_CAST) return NULL;
  otc_index index = value->args[0];
  if (index->kind != OTC_TERM_SUM) return as_index(t, index);
  return fits_int32(index->low, index->high) ? index : NULL;
}

/* Arithmetic on positions stays in normal form, so that a gather by it is a plain read. */
static otc_index index_arithmetic(inliner *t, otc_fn fn, otc_index a, otc_index b) {
  otc_index zero = otc_index_constant(t->terms, 0);
  bool divides = !b->count && otc_proven_below(0, b->number) && otc_proven_at_most(0, a->low);
  switch (fn) {
  case OTC_ADD:
  case OTC_SUB: return otc_index_add(t->terms, a, fn == OTC_ADD ? 1 : -1, b);
  case OTC_MUL:
    if (a->count && b->count) return NULL;
    return a->count ? otc_index_add(t->terms, zero, b->number, a)
                    : otc_index_add(t->terms, zero, a->number, b);
  case OTC_DIV: return divides ? otc_index_div(t->terms, a, b->number) : NULL;
  case OTC_REM:
  case OTC_MOD: return divides ? otc_index_mod(t->terms, a, b->number) : NULL;
  case OTC_MIN: return is_never_above(a, b) ? a : is_never_above(b, a) ? b : NULL;
  case OTC_MAX: return is_never_above(a, b) ? b : is_never_above(b, a) ? a : NULL;
  default: return NULL;
  }
}

static const otc_term *map(inliner *t, otc_expr value, const otc_index *at) {
  const otc_term *args[3] = {0};
  for (int i = 0; i < value->operand_count; i++) args[i] = element(t, value->operands[i], at);
  otc_index a = value->operand_count == 2 ? as_index(t, args[0]) : NULL, b = a ? as_index(t, args[1]) : NULL;
  otc_index index = b ? index_arithmetic(t, value->fn, a, b) : NULL;
  if (index) return make(t, OTC_TERM_CAST, value->dtype, 0, 1, &index);
  return make(t, OTC_TERM_CALL, value->dtype, value->fn, value->operand_count, args);
}

static void unravel(inliner *t, otc_index position, const otc_shape *shape, otc_index *at) {
  otc_size strides[OTC_MAX_RANK];
  otc_row_major_strides(shape, strides);
  for (int axis = 0; axis < shape->rank; axis++)
    at[axis] =
        shape->dims[axis] == 1
            ? otc_index_constant(t->terms, 0)
            : otc_index_mod(t->terms, otc_index_div(t->terms, position, strides[axis]), shape->dims[axis]);
}

static otc_index position_in(inliner *t, otc_expr value, const otc_index *at) {
  otc_size strides[OTC_MAX_RANK];
  otc_row_major_strides(&value->shape, strides);
  return otc_index_flatten(t->terms, value->shape.rank, at, strides);
}

static const otc_term *view(inliner *t, otc_expr value, const otc_index *at) {
  otc_expr operand = value->operands[0];
  otc_index inner[OTC_MAX_RANK] = {0};
  if (value->kind == OTC_RESHAPE) {
    unravel(t, position_in(t, value, at), &operand->shape, inner);
    return element(t, operand, inner);
  }
  for (int axis = 0; axis < operand->shape.rank; axis++)
    inner[axis] = otc_index_constant(t->terms, value->view->start[axis]);
  for (int k = 0; k < value->shape.rank; k++) {
    int64_t axis = value->view->axis[k];
    if (value->view->step[k]) inner[axis] = otc_index_add(t->terms, inner[axis], value->view->step[k], at[k]);
  }
  return element(t, operand, inner);
}

static const otc_term *both(inliner *t, const otc_term *condition, otc_term_kind kind, otc_index index,
                            otc_size bound) {
  const otc_term *test = make(t, kind, OTC_BOOL, bound, 1, &index);
  return condition ? make(t, OTC_TERM_CALL, OTC_BOOL, OTC_AND, 2, (const otc_term *[]){condition, test})
                   : test;
}

static const otc_term *pad(inliner *t, otc_expr value, const otc_index *at) {
  const otc_term *inside = NULL, *fill = element(t, value->operands[1], at);
  otc_index inner[OTC_MAX_RANK] = {0};
  for (int axis = 0; axis < value->shape.rank; axis++) {
    assert(at[axis]);
    otc_size begin = value->before[axis], size = value->operands[0]->shape.dims[axis],
             end = otc_size_add(begin, size);
    if (size == value->shape.dims[axis]) {
      inner[axis] = at[axis];
      continue;
    }
    if (otc_proven_below(at[axis]->high, begin) || otc_proven_at_most(end, at[axis]->low)) return fill;
    if (begin && !otc_proven_at_most(begin, at[axis]->low))
      inside = both(t, inside, OTC_TERM_AT_LEAST, at[axis], begin);
    if (!otc_proven_below(at[axis]->high, end)) inside = both(t, inside, OTC_TERM_BELOW, at[axis], end);
    inner[axis] = otc_index_guarded(t->terms, shifted(t, at[axis], otc_size_sub(0, begin)), size);
  }
  const otc_term *inner_element = element(t, value->operands[0], inner);
  if (!inside) return inner_element;
  return make(t, OTC_TERM_IF, value->dtype, 0, 3, (const otc_term *[]){inside, inner_element, fill});
}

/* The element among the parts from number `part` on, the first of which starts at `begin`. */
static const otc_term *concat(inliner *t, otc_expr value, const otc_index *at, int part, otc_size begin) {
  otc_index along = at[value->axis], inner[OTC_MAX_RANK];
  otc_size size = value->operands[part]->shape.dims[value->axis], end = otc_size_add(begin, size);
  bool last = part == value->operand_count - 1;
  if (otc_proven_at_most(end, along->low) && !last) return concat(t, value, at, part + 1, end);
  memcpy(inner, at, (size_t)value->shape.rank * sizeof(otc_index));
  inner[value->axis] = otc_index_guarded(t->terms, shifted(t, along, otc_size_sub(0, begin)), size);
  const otc_term *here = element(t, value->operands[part], inner);
  if (otc_proven_below(along->high, end) || last) return here;
  const otc_term *test = both(t, NULL, OTC_TERM_BELOW, along, end),
                 *later = concat(t, value, at, part + 1, end);
  return make(t, OTC_TERM_IF, value->dtype, 0, 3, (const otc_term *[]){test, here, later});
}

static otc_index subscript(inliner *t, const otc_term *value, otc_size extent) {
  otc_index index = as_index(t, value);
  if (index && otc_proven_below(index->high, 0)) index = shifted(t, index, extent);
  return index && otc_index_is_within(index, extent) ? index : otc_index_checked(t->terms, value, extent);
}

static const otc_term *gather(inliner *t, otc_expr value, const otc_index *at) {
  otc_expr data = value->operands[0];
  otc_index inner[OTC_MAX_RANK] = {0};
  for (int axis = 0; axis < data->shape.rank; axis++)
    inner[axis] = subscript(t, element(t, value->operands[axis + 1], at), data->shape.dims[axis]);
  return element(t, data, inner);
}

static const otc_term *load(inliner *t, otc_store *store, const otc_index *at) {
  otc_index offset = otc_index_flatten(t->terms, store->value->shape.rank, at, store->strides);
  int before = t->terms->all.count;
  const otc_term *term =
      otc_term_make(t->terms, (otc_term){OTC_TERM_LOAD, store->value->dtype, 0, store, 1, &offset});
  if (term->id == before) OTC_PUSH(&t->terms->arena, t->inlined->loads, term);
  return term;
}

/* Of a tensor of sizes, whose elements from `first` on remain to choose from. */
static const otc_term *size_at(inliner *t, otc_expr value, otc_index position, int64_t first) {
  otc_size size = ((const otc_size *)value->data)[first];
  bool is_size = otc_is_symbolic(size);
  const otc_term *here = make(t, is_size ? OTC_TERM_SIZE : OTC_TERM_LITERAL, OTC_I64, size, 0, NULL);
  if (first + 1 == otc_count(value) || otc_proven_at_most(position->high, first)) return here;
  const otc_term *later = size_at(t, value, position, first + 1);
  if (otc_proven_below(first, position->low)) return later;
  return make(t, OTC_TERM_IF, OTC_I64, 0, 3,
              (const otc_term *[]){both(t, NULL, OTC_TERM_BELOW, position, first + 1), here, later});
}

static const otc_term *compute(inliner *t, otc_expr value, const otc_index *at) {
  OTC_PUSH(&t->terms->arena, t->inlined->visited, value);
  if (otc_is_line_primitive(value)) return load(t, otc_find_store(t->fusion, value), at);
  switch (value->kind) {
  case OTC_CONST: return size_at(t, value, position_in(t, value, at), 0);
  case OTC_IOTA: return make(t, OTC_TERM_CAST, OTC_I64, 0, 1, at);
  case OTC_MAP: return map(t, value, at);
  case OTC_CAST:
    return make(t, OTC_TERM_CAST, value->dtype, 0, 1,
                (const otc_term *[]){element(t, value->operands[0], at)});
  case OTC_PAD: return pad(t, value, at);
  case OTC_CONCAT: return concat(t, value, at, 0, 0);
  case OTC_GATHER: return gather(t, value, at);
  case OTC_REDUCE: return element(t, value->operands[0], at);
  case OTC_UPDATE: return element(t, value->operands[1], at);
  case OTC_MATMUL:
  case OTC_PACKED_MATMUL:
  case OTC_SOFTMAX_MATMUL: return load(t, otc_find_store(t->fusion, value), at); /* from its tile */
  default: return view(t, value, at);
  }
}

static const otc_term *literal(inliner *t, otc_expr splat, otc_scalar number) {
  while (otc_is_view(splat)) splat = splat->operands[0];
  if (!splat->is_size) return make(t, OTC_TERM_LITERAL, splat->dtype, number.i, 0, NULL);
  return make(t, OTC_TERM_SIZE, splat->dtype, otc_cast_scalar(number, splat->dtype, OTC_I64).i, 0, NULL);
}

static const otc_term *unrounded_element(inliner *t, otc_expr value, const otc_index *at) {
  otc_inlined *inlined = t->inlined;
  otc_scalar number = {0};
  if (otc_is_splat(value, &number)) return literal(t, value, number);
  otc_store *store = otc_find_store(t->fusion, value);
  if (store) return load(t, store, at);
  otc_digest key = otc_digest_bytes(value->digest, at, (size_t)value->shape.rank * sizeof(otc_index));
  const otc_term *term = otc_table_get(&t->known, key);
  if (term) return term;
  if (t->limited && inlined->visited.count > MAX_VISITS)
    return make(t, OTC_TERM_LITERAL, value->dtype, 0, 0, NULL);
  term = compute(t, value, at);
  otc_table_put(&t->known, &t->terms->arena, key, term);
  return term;
}

static bool is_in_tile(const inliner *t, otc_expr value) {
  const otc_store *store = otc_is_contraction(value) ? t->fusion->stored[value->id] : NULL;
  return store && store->writer && store->writer->tiled;
}

static const otc_term *element(inliner *t, otc_expr value, const otc_index *at) {
  const otc_term *term = unrounded_element(t, value, at);
  bool computes = value->kind == OTC_MAP || value->kind == OTC_REDUCE || is_in_tile(t, value);
  return computes && t->fusion->rounded[value->id] ? make(t, OTC_TERM_CAST, value->dtype, 0, 1, &term) : term;
}

static const otc_shape *domain_of(const otc_store *store) {
  if (store->is_copy) return &store->value->shape;
  return &(otc_store_reduces(store) ? store->value->operands[0] : otc_written_part(store->value))->shape;
}

static otc_point inline_point(inliner *t, const otc_store *store, otc_index position) {
  otc_expr value = store->value;
  otc_blame_guards_on(t->fusion->graph, value->origin);
  otc_index at[OTC_MAX_RANK] = {0};
  unravel(t, position, domain_of(store), at);
  otc_point point = {store->is_copy ? element(t, value, at) : compute(t, value, at)};
  if (value->kind == OTC_UPDATE && !store->is_copy)
    at[value->axis] = subscript(t, element(t, value->operands[2], at), value->shape.dims[value->axis]);
  for (int axis = 0; otc_store_reduces(store) && axis < value->shape.rank; axis++)
    if (value->shape.dims[axis] == 1) at[axis] = otc_index_constant(t->terms, 0);
  point.offset = otc_index_flatten(t->terms, value->shape.rank, at, store->strides);
  return point;
}

otc_point otc_inline_point(otc_fusion *fusion, const otc_store *store, otc_index position,
                           otc_inlined *inlined) {
  return inline_point(&(inliner){fusion, inlined, &inlined->terms}, store, position);
}

otc_store otc_dense_copy_of(otc_expr value) {
  otc_store copy = {.id = -1, OTC_STORE_COMPUTED, value, .has_layout = true, .is_copy = true};
  otc_row_major_strides(&value->shape, copy.strides);
  return copy;
}

static void inline_member(inliner *t, const otc_group *group, int position) {
  const otc_member *member = &group->members.at[position];
  otc_index flat = otc_index_constant(t->terms, 0);
  for (int dim = 0; dim < group->space.count; dim++)
    flat = otc_index_add(t->terms, flat, member->steps[dim],
                         otc_index_dim(t->terms, dim, group->space.extents[dim]));
  otc_point point = inline_point(t, member->store, flat);
  t->inlined->values[position] = point.value;
  t->inlined->offsets[position] = point.offset;
}

static void split_dim(otc_group *group, int dim, otc_size inner) {
  otc_space *space = &group->space;
  size_t moved = (size_t)(space->count++ - dim) * sizeof(int64_t);
  memmove(&space->extents[dim + 1], &space->extents[dim], moved);
  space->extents[dim] = otc_size_div(space->extents[dim], inner);
  space->extents[dim + 1] = inner;
  space->reduced = (space->reduced & ((2U << dim) - 1)) | (space->reduced >> dim << (dim + 1));
  for (int i = 0; i < group->members.count; i++) {
    otc_size *steps = group->members.at[i].steps;
    memmove(&steps[dim + 1], &steps[dim], moved);
    steps[dim] = otc_size_mul(steps[dim], inner);
  }
}

void otc_inline_group(otc_fusion *fusion, otc_group *group, bool limited, otc_inlined *inlined) {
  for (;;) {
    *inlined = (otc_inlined){0};
    inliner t = {fusion, inlined, &inlined->terms, .limited = limited};
    inlined->values = OTC_NEW(&inlined->terms.arena, const otc_term *, group->members.count);
    inlined->offsets = OTC_NEW(&inlined->terms.arena, otc_index, group->members.count);
    for (int i = 0; i < group->members.count; i++) inline_member(&t, group, i);
    inlined->too_large =
        limited && (inlined->visited.count > MAX_VISITS || inlined->loads.count > MAX_LOADS ||
                    otc_terms_spelled_out(&inlined->terms, group->members.count, inlined->values, MAX_LINES) >
                        MAX_LINES);
    if (inlined->too_large || !inlined->terms.wanted_split.inner || group->space.count == OTC_MAX_DIMS)
      return;
    split_dim(group, inlined->terms.wanted_split.dim, inlined->terms.wanted_split.inner);
    otc_arena_release(&inlined->terms.arena);
  }
}

otc_group otc_group_of(otc_arena *arena, otc_store *store) {
  const otc_shape *domain = domain_of(store);
  otc_group group = {0};
  otc_member member = {store};
  otc_size strides[OTC_MAX_RANK];
  otc_row_major_strides(domain, strides);
  for (int axis = 0; axis < domain->rank; axis++) {
    if (domain->dims[axis] == 1) continue;
    int dim = group.space.count++;
    group.space.extents[dim] = domain->dims[axis];
    group.space.reduced |= (uint32_t)(store->value->shape.dims[axis] == 1) << dim;
    member.steps[dim] = strides[axis];
  }
  OTC_PUSH(arena, group.members, member);
  return group;
}

int otc_find_member(const otc_group *group, const otc_store *store) {
  for (int i = 0; i < group->members.count; i++)
    if (group->members.at[i].store == store) return i;
  return -1;
}
