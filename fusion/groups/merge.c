/* Finds loops that two groups can share, by numbering the points of each after a tensor that both touch.
 *
 * A group over [6, 4] steps through that tensor by 4 and 1, and one over [2, 12] by 12 and 1. With the
 * total, these strides form the chain 24, 12, 4, 1, in which each divides the one before. Its quotients
 * are the common loops, [2, 3, 4]. For [6, 4] and [4, 6] there is no chain, since 4 does not divide 6. */
#include "fusion/groups/merge.h"

#include "fusion/terms/inline.h"
#include "graph/ir/layouts.h"
#include <stdlib.h>

enum { MAX_MEMBERS = 24 };

/* A space read as the digits of one number. The low digits are the offset in a tensor that both groups touch,
 * and the dimensions that do not move through it follow. */
typedef struct {
  const otc_group *group;
  otc_size weights[OTC_MAX_DIMS];
  otc_size linked, total; /* how many values the low digits, and all digits, take */
} numbering;

/* False unless `offset` visits a run of elements once each. */
static bool number_by(const otc_group *group, otc_index offset, numbering *n) {
  const otc_space *space = &group->space;
  *n = (numbering){group, .linked = 1};
  for (int found = 0; found < offset->count; found++) {
    int dim = 0;
    while (dim < space->count && otc_index_factor(offset, dim) != n->linked) dim++;
    if (dim == space->count) return false;
    n->weights[dim] = n->linked;
    n->linked = otc_size_mul(n->linked, space->extents[dim]);
  }
  n->total = n->linked;
  for (int dim = space->count - 1; dim >= 0; dim--) {
    if (n->weights[dim]) continue;
    n->weights[dim] = n->total;
    n->total = otc_size_mul(n->total, space->extents[dim]);
  }
  return true;
}

static bool is_proper_divisor(otc_size a, otc_size b) { return a != b && otc_size_divides(a, b, NULL); }

/* The dimension that holds the digit of this weight, or -1 above them all. */
static int holder(const numbering *n, otc_size weight) {
  for (int dim = 0; dim < n->group->space.count; dim++)
    if (otc_size_divides(n->weights[dim], weight, NULL) &&
        is_proper_divisor(weight, otc_size_mul(n->weights[dim], n->group->space.extents[dim])))
      return dim;
  return -1;
}

/* Distinct sizes, each a multiple of the next. */
typedef struct {
  int count;
  otc_size at[OTC_MAX_DIMS + 1];
} chain;

static bool add_to_chain(chain *c, otc_size size) {
  int at = 0;
  while (at < c->count && is_proper_divisor(size, c->at[at])) at++;
  if (at < c->count && c->at[at] == size) return true;
  if (c->count == OTC_COUNT(c->at) || (at < c->count && !otc_size_divides(c->at[at], size, NULL)))
    return false;
  for (int k = c->count++; k > at; k--) c->at[k] = c->at[k - 1];
  c->at[at] = size;
  return true;
}

/* The coarsest digits that refine both numberings, most significant first. */
static bool common_digits(const numbering sides[2], otc_space *space, otc_size *weights) {
  chain edges = {0};
  for (const numbering *side = sides; side < sides + 2; side++)
    for (int dim = -1; dim < side->group->space.count; dim++)
      if (!add_to_chain(&edges, dim < 0 ? side->total : side->weights[dim])) return false;
  *space = (otc_space){edges.count - 1};
  for (int dim = 0; dim < space->count; dim++) {
    weights[dim] = edges.at[dim + 1];
    space->extents[dim] = otc_size_div(edges.at[dim], weights[dim]);
  }
  return true;
}

static uint32_t add_side(otc_arena *arena, const numbering *side, const otc_size *weights, otc_group *out) {
  uint32_t reduced = 0;
  int first = out->members.count;
  for (int i = 0; i < side->group->members.count; i++)
    OTC_PUSH(arena, out->members, {side->group->members.at[i].store});
  for (int dim = 0; dim < out->space.count; dim++) {
    int old = holder(side, weights[dim]);
    if (old < 0) continue;
    reduced |= (side->group->space.reduced >> old & 1) << dim;
    for (int i = 0; i < side->group->members.count; i++)
      out->members.at[first + i].steps[dim] =
          otc_size_mul(side->group->members.at[i].steps[old], otc_size_div(weights[dim], side->weights[old]));
  }
  return reduced;
}

static int producers_first(const void *a, const void *b) {
  const otc_store *x = ((const otc_member *)a)->store, *y = ((const otc_member *)b)->store;
  return x->value != y->value ? x->value->id - y->value->id : x->id - y->id;
}

static const char *unify(otc_arena *arena, const numbering sides[2], otc_group *out) {
  otc_size weights[OTC_MAX_DIMS];
  *out = (otc_group){0};
  if (!common_digits(sides, &out->space, weights)) return "their shapes have no common refinement";
  uint32_t first = add_side(arena, &sides[0], weights, out),
           second = add_side(arena, &sides[1], weights, out);
  if (first && second && first != second) return "they reduce over different axes";
  out->space.reduced = first | second;
  if (!out->space.reduced && (sides[0].total != sides[0].linked || sides[1].total != sides[1].linked))
    return "what they share is broadcast";
  for (int i = 0; i < out->members.count; i++) {
    uint32_t skipped = 0;
    for (int dim = 0; dim < out->space.count; dim++)
      skipped |= (uint32_t)!out->members.at[i].steps[dim] << dim;
    if (skipped && skipped != out->space.reduced) return "their loops have different sizes";
  }
  qsort(out->members.at, (size_t)out->members.count, sizeof(otc_member), producers_first);
  return NULL;
}

/* A value is materialised so that vectors run along its last axis, which a later member must not cross. */
static bool crosses_materialised(const otc_group *group, const otc_inlined *inlined) {
  for (int i = 0; i < group->members.count; i++)
    for (int dim = 0; otc_is_materialised(group->members.at[i].store->value) && dim < group->space.count;
         dim++)
      for (int later = i + 1; otc_index_factor(inlined->offsets[i], dim) == 1 && later < group->members.count;
           later++)
        if (otc_index_factor(inlined->offsets[later], dim) != 1) return true;
  return false;
}

/* A thread holds only the elements that it computed itself. */
static const char *check_locality(otc_fusion *fusion, otc_group *group) {
  otc_inlined inlined;
  otc_inline_group(fusion, group, true, &inlined);
  const char *reason = inlined.too_large ? "the kernel would be too large" : NULL;
  if (!reason && !fusion->target->gpu && crosses_materialised(group, &inlined))
    reason = "they are contiguous along different axes";
  for (int i = 0; !reason && i < inlined.loads.count; i++) {
    int member = otc_find_member(group, inlined.loads.at[i]->store);
    if (member >= 0 && (inlined.loads.at[i]->args[0] != inlined.offsets[member] ||
                        inlined.loads.at[i]->store->value->kind == OTC_UPDATE))
      reason = "one needs elements that another thread computes";
  }
  otc_arena_release(&inlined.terms.arena);
  return reason;
}

/* Access `i` of a group: its loads, then its members. */
static otc_index access_at(const otc_group *group, const otc_inlined *inlined, int i,
                           const otc_store **store) {
  if (i < inlined->loads.count) {
    *store = inlined->loads.at[i]->store;
    return inlined->loads.at[i]->args[0];
  }
  *store = group->members.at[i - inlined->loads.count].store;
  return inlined->offsets[i - inlined->loads.count];
}

/* Numbers both spaces by the widest access that they have in common. */
static bool find_link(otc_group *const groups[2], const otc_inlined inlined[2], numbering best[2]) {
  best[0].linked = 0;
  for (int i = 0; i < inlined[0].loads.count + groups[0]->members.count; i++)
    for (int k = 0; k < inlined[1].loads.count + groups[1]->members.count; k++) {
      const otc_store *stores[2];
      otc_index offsets[] = {access_at(groups[0], &inlined[0], i, &stores[0]),
                             access_at(groups[1], &inlined[1], k, &stores[1])};
      bool produced = i >= inlined[0].loads.count || k >= inlined[1].loads.count; /* it wins a tie */
      numbering sides[2];
      if (stores[0] != stores[1] || offsets[0]->number != offsets[1]->number ||
          !number_by(groups[0], offsets[0], &sides[0]) || !number_by(groups[1], offsets[1], &sides[1]) ||
          sides[0].linked != sides[1].linked ||
          otc_size_typical(sides[0].linked) + produced <= otc_size_typical(best[0].linked))
        continue;
      best[0] = sides[0];
      best[1] = sides[1];
    }
  return best[0].linked > 0;
}

const char *otc_merge_groups(otc_fusion *fusion, otc_group *first, otc_group *second, otc_group *out) {
  if (first->members.count + second->members.count > MAX_MEMBERS) return "the kernel would be too large";
  otc_group *groups[] = {first, second};
  otc_inlined inlined[2];
  numbering sides[2];
  for (int i = 0; i < 2; i++) otc_inline_group(fusion, groups[i], false, &inlined[i]);
  bool linked = find_link(groups, inlined, sides);
  for (int i = 0; i < 2; i++) otc_arena_release(&inlined[i].terms.arena);
  if (!linked) return "they do not visit the same elements of any tensor";
  const char *reason = unify(&fusion->arena, sides, out);
  return reason ? reason : check_locality(fusion, out);
}

bool otc_merge_alike_groups(otc_fusion *fusion, const otc_group *first, const otc_group *second,
                            otc_group *out) {
  const otc_space *a = &first->space, *b = &second->space;
  bool alike = !a->reduced && !b->reduced && a->count == b->count &&
               first->members.count + second->members.count <= MAX_MEMBERS;
  for (int dim = 0; alike && dim < a->count; dim++) alike = a->extents[dim] == b->extents[dim];
  if (!alike) return false;
  *out = (otc_group){*a};
  for (int i = 0; i < first->members.count; i++) OTC_PUSH(&fusion->arena, out->members, first->members.at[i]);
  for (int i = 0; i < second->members.count; i++)
    OTC_PUSH(&fusion->arena, out->members, second->members.at[i]);
  qsort(out->members.at, (size_t)out->members.count, sizeof(otc_member), producers_first);
  return !check_locality(fusion, out);
}
