#include "lower/comprehension/flatten.h"

#include <stdlib.h>

typedef struct {
  otc_inlined *inlined;
  const otc_group *group;
  const otc_index *dims; /* what each dimension becomes; NULL to keep them */
  const otc_term **done; /* by id */
} substitution;

static const otc_term *substitute(substitution *s, const otc_term *term);

/* A kernel sees its own result as other kernels will: rounded, if it goes to memory. */
static const otc_term *own_result(substitution *s, int member) {
  otc_terms *terms = &s->inlined->terms;
  otc_store *store = s->group->members.at[member].store;
  otc_dtype type = store->value->dtype;
  const otc_term *value = otc_store_reduces(store)
                              ? otc_term_make(terms, (otc_term){OTC_TERM_LOAD, type, .store = store})
                              : substitute(s, s->inlined->values[member]);
  bool rounds = store->in_memory && otc_is_half(type) && !s->dims;
  return rounds ? otc_term_make(terms, (otc_term){OTC_TERM_CAST, type, .count = 1, .args = &value}) : value;
}

static bool is_within(otc_index index, const otc_term *range) {
  return otc_proven_at_most(range->low, index->low) && otc_proven_at_most(index->high, range->high);
}

static const otc_term *decided(otc_terms *terms, const otc_term *choice, const otc_term *const *args) {
  const otc_term *test = args[0];
  if (test->kind == OTC_TERM_BELOW && otc_proven_below(test->args[0]->high, test->number)) return args[1];
  if (test->kind == OTC_TERM_BELOW && otc_proven_at_most(test->number, test->args[0]->low)) return args[2];
  return otc_term_over(terms, choice, args);
}

static const otc_term *substitute(substitution *s, const otc_term *term) {
  otc_terms *terms = &s->inlined->terms;
  if (s->done[term->id]) return s->done[term->id];
  if (term->kind == OTC_TERM_DIM && s->dims) return s->dims[term->number];
  int member = term->kind == OTC_TERM_LOAD ? otc_find_member(s->group, term->store) : -1;
  if (member >= 0) return own_result(s, member);
  if (term->kind == OTC_TERM_GUARDED && is_within(substitute(s, term->args[0]), term))
    return substitute(s, term->args[0]);
  const otc_term **args = OTC_NEW(&terms->arena, const otc_term *, term->count);
  for (int i = 0; i < term->count; i++) args[i] = substitute(s, term->args[i]);
  return s->done[term->id] =
             term->kind == OTC_TERM_IF ? decided(terms, term, args) : otc_term_over(terms, term, args);
}

static void substitute_all(otc_inlined *inlined, const otc_group *group, const otc_index *dims) {
  otc_terms *terms = &inlined->terms;
  substitution s = {inlined, group, dims, OTC_NEW(&terms->arena, const otc_term *, terms->all.count)};
  const otc_term **values = OTC_NEW(&terms->arena, const otc_term *, group->members.count);
  for (int i = 0; i < group->members.count; i++) {
    values[i] = substitute(&s, inlined->values[i]);
    inlined->offsets[i] = group->members.at[i].store->in_memory ? substitute(&s, inlined->offsets[i])
                                                                : otc_index_constant(terms, 0);
  }
  inlined->values = values;
}

typedef struct {
  otc_index offset;
  int64_t bytes;
  int rank; /* among equals: writes come first */
} access;

typedef struct {
  OTC_LIST(otc_index) sums;
  OTC_LIST(access) accesses; /* largest first */
} survey;

static int largest_first(const void *a, const void *b) {
  const access *x = a, *y = b;
  return x->bytes != y->bytes ? (x->bytes < y->bytes ? 1 : -1) : x->rank - y->rank;
}

static survey take_survey(otc_inlined *inlined, const otc_group *group) {
  otc_terms *terms = &inlined->terms;
  survey s = {0};
  const bool *used = otc_terms_reachable(terms, group->members.count, inlined->values);
  const bool *in_offset = otc_terms_reachable(terms, group->members.count, inlined->offsets);
  for (int i = 0; i < group->members.count; i++)
    OTC_PUSH(&terms->arena, s.accesses,
             {inlined->offsets[i], otc_typical_bytes(group->members.at[i].store->value), i});
  for (int id = 0; id < terms->all.count; id++) {
    const otc_term *term = terms->all.at[id];
    if (term->kind == OTC_TERM_SUM && (used[id] || in_offset[id])) OTC_PUSH(&terms->arena, s.sums, term);
    if (term->kind == OTC_TERM_LOAD && used[id] && term->count)
      OTC_PUSH(&terms->arena, s.accesses,
               {term->args[0], otc_typical_bytes(term->store->value), s.accesses.count});
  }
  if (s.accesses.count) qsort(s.accesses.at, (size_t)s.accesses.count, sizeof(access), largest_first);
  return s;
}

static bool goes_outside(const survey *s, const otc_space *space, int a, int b) {
  if ((space->reduced >> a & 1) != (space->reduced >> b & 1)) return space->reduced >> b & 1;
  for (int i = 0; i < s->accesses.count; i++) {
    double of_a = otc_index_slope(s->accesses.at[i].offset, a),
           of_b = otc_index_slope(s->accesses.at[i].offset, b);
    if (of_a != 0 && of_b != 0 && of_a != of_b) return of_a > of_b;
  }
  return false;
}

static bool are_contiguous(const survey *s, const otc_space *space, int outer, int inner) {
  if ((space->reduced >> outer & 1) != (space->reduced >> inner & 1)) return false;
  for (int i = 0; i < s->sums.count; i++)
    if (otc_index_factor(s->sums.at[i], outer) !=
        otc_size_mul(otc_index_factor(s->sums.at[i], inner), space->extents[inner]))
      return false;
  return true;
}

otc_space otc_flatten_group(otc_fusion *fusion, otc_group *group, otc_inlined *inlined) {
  otc_inline_group(fusion, group, false, inlined);
  substitute_all(inlined, group, NULL);
  const otc_space *old = &group->space;
  survey s = take_survey(inlined, group);
  int order[OTC_MAX_DIMS] = {0};
  for (int dim = 0; dim < old->count; dim++) {
    int at = dim;
    for (; at > 0 && goes_outside(&s, old, dim, order[at - 1]); at--) order[at] = order[at - 1];
    order[at] = dim;
  }
  /* The innermost of a contiguous run stands for it all. */
  otc_space space = {0};
  otc_index dims[OTC_MAX_DIMS];
  otc_size extent = 1;
  for (int at = 0; at < old->count; at++) {
    int dim = order[at];
    extent = otc_size_mul(extent, old->extents[dim]);
    dims[dim] = otc_index_constant(&inlined->terms, 0);
    if (at + 1 < old->count && are_contiguous(&s, old, dim, order[at + 1])) continue;
    dims[dim] = otc_index_dim(&inlined->terms, space.count, extent);
    space.reduced |= (old->reduced >> dim & 1) << space.count;
    space.extents[space.count++] = extent;
    extent = 1;
  }
  substitute_all(inlined, group, dims);
  return space;
}

int otc_find_halved(otc_inlined *inlined, const otc_group *group, const otc_space *space) {
  enum { SHORTEST_HALF = 4 };
  const bool *used = otc_terms_reachable(&inlined->terms, group->members.count, inlined->values);
  for (int id = 0, count = inlined->terms.all.count; id < count; id++) {
    const otc_term *term = inlined->terms.all.at[id];
    if (!used[id] || term->kind != OTC_TERM_IF || term->args[0]->kind != OTC_TERM_BELOW ||
        otc_size_typical(term->args[0]->number) < SHORTEST_HALF)
      continue;
    otc_index position = term->args[0]->args[0];
    int dim = position->dims ? __builtin_ctz(position->dims) : 0;
    if (space->extents[dim] == otc_size_mul(2, term->args[0]->number) &&
        position == otc_index_dim(&inlined->terms, dim, space->extents[dim]))
      return dim;
  }
  return -1;
}

/* Has each point also compute those at multiples of the new extent along a dimension. */
static int fold(const otc_group *group, otc_space *space, otc_inlined *inlined, int folded, int copies) {
  otc_terms *terms = &inlined->terms;
  int members = group->members.count;
  otc_size extent = space->extents[folded] = otc_size_div(space->extents[folded], copies);
  otc_index dims[OTC_MAX_DIMS] = {0}, *offsets = OTC_NEW(&terms->arena, otc_index, copies * members);
  const otc_term **values = OTC_NEW(&terms->arena, const otc_term *, copies *members);
  dims[folded] = otc_index_constant(terms, 0);
  space->count -= extent == 1;
  for (int dim = 0; dim < space->count; dim++) dims[dim] = otc_index_dim(terms, dim, space->extents[dim]);
  for (int copy = 0; copy < copies; copy++) {
    substitution s = {inlined, group, dims, OTC_NEW(&terms->arena, const otc_term *, terms->all.count)};
    if (copy) dims[folded] = otc_index_add(terms, otc_index_constant(terms, extent), 1, dims[folded]);
    for (int i = 0; i < members; i++) {
      values[copies * i + copy] = substitute(&s, inlined->values[i]);
      offsets[copies * i + copy] = substitute(&s, inlined->offsets[i]);
    }
  }
  inlined->values = values;
  inlined->offsets = offsets;
  return copies;
}

static bool has_short_rows(otc_inlined *inlined, const otc_group *group, const otc_space *space) {
  enum { LONGEST_ROW = 4, FEWEST_ROWS = 8, MOST_TERMS = 400 };
  if (space->count < 2) return false;
  otc_size length = space->extents[space->count - 1];
  const bool *used = otc_terms_reachable(&inlined->terms, group->members.count, inlined->values);
  int64_t terms = 0;
  for (int id = 0; id < inlined->terms.all.count; id++) terms += used[id];
  return !otc_is_symbolic(length) && length > 1 && length <= LONGEST_ROW && length * terms <= MOST_TERMS &&
         otc_size_typical(space->extents[space->count - 2]) >= FEWEST_ROWS;
}

int otc_fold_points(const otc_group *group, bool gpu, otc_space *space, otc_inlined *inlined) {
  if (space->reduced) return 1;
  int last = space->count - 1;
  if (!gpu && has_short_rows(inlined, group, space))
    return fold(group, space, inlined, last, (int)space->extents[last]);
  int halved = otc_find_halved(inlined, group, space);
  return halved < 0 ? 1 : fold(group, space, inlined, halved, 2);
}
