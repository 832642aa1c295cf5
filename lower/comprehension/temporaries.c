#include "lower/comprehension/temporaries.h"

/* Sets of members have a bit for each. */
typedef struct {
  bool is_surveyed, loads;
  uint32_t awaits; /* the reductions that must end first */
  uint32_t users;  /* that are sure to compute it */
  int guarded_in;  /* the last member that may, plus one */
} usage;

typedef struct {
  bool *is_temporary;
  const otc_inlined *inlined;
  const otc_group *group;
  usage *usage;
  uint32_t reduced;
  otc_keeping keeping;
} analysis;

bool otc_member_is_full(const otc_group *group, int member) {
  for (int dim = 0; dim < group->space.count; dim++)
    if (!group->members.at[member].steps[dim]) return false;
  return true;
}

static const usage *survey(analysis *a, const otc_term *term) {
  usage *u = &a->usage[term->id];
  if (u->is_surveyed) return u;
  *u = (usage){true, term->kind == OTC_TERM_LOAD};
  if (u->loads && !term->count) {
    int member = otc_find_member(a->group, term->store);
    u->awaits = 1U << member | survey(a, a->inlined->values[member])->awaits;
  }
  for (int i = 0; i < term->count; i++) {
    u->awaits |= survey(a, term->args[i])->awaits;
    u->loads |= a->usage[term->args[i]->id].loads;
  }
  return u;
}

/* On a CPU, a store and a load cost more than a read from the cache, or one simple operation on what is read
 * or kept. A store also stops GCC from holding the pass's sums in registers.
 */
static bool is_worth_keeping(const analysis *a, const otc_term *term) {
  if (a->keeping != OTC_KEEP_COSTLY) return a->keeping == OTC_KEEP_ALL;
  if (term->kind == OTC_TERM_LOAD) return otc_is_half(term->dtype);
  if (term->kind != OTC_TERM_CALL || otc_fns[term->number].cost > 1) return true;
  int varying = 0, loaded = 0;
  for (int i = 0; i < term->count; i++) {
    const otc_term *operand = term->args[i];
    if (!(operand->dims & a->reduced)) continue;
    varying++;
    loaded += operand->kind == OTC_TERM_LOAD && !otc_is_half(operand->dtype);
  }
  return varying > 1 && loaded < varying;
}

/* Whether one of `members` can be computed while `member` still waits for a reduction, or the reverse. */
static bool is_apart_from(analysis *a, int member, uint32_t members) {
  uint32_t awaits = survey(a, a->inlined->values[member])->awaits;
  for (; members; members &= members - 1)
    if (survey(a, a->inlined->values[__builtin_ctz(members)])->awaits != awaits) return true;
  return false;
}

/* A term that only a guard makes safe must stay under that guard. */
static void visit(analysis *a, const otc_term *term, int member, bool guarded) {
  usage *u = &a->usage[term->id];
  bool is_value = term->dtype != OTC_INDEX, *temporary = &a->is_temporary[term->id];
  if (!(term->dims & a->reduced) && is_value) {
    *temporary |= !guarded && term->count && u->awaits;
    return;
  }
  *temporary |= is_value && u->loads && is_apart_from(a, member, u->users) && is_worth_keeping(a, term);
  if (*temporary || u->users >> member & 1 || (guarded && u->guarded_in == member + 1)) return;
  if (guarded)
    u->guarded_in = member + 1;
  else
    u->users |= 1U << member;
  for (int i = 0; i < term->count; i++)
    visit(a, term->args[i], member, guarded || (term->kind == OTC_TERM_IF && i));
}

const bool *otc_find_temporaries(otc_inlined *inlined, const otc_group *group, uint32_t reduced,
                                 otc_keeping keeping) {
  otc_arena *arena = &inlined->terms.arena;
  int count = inlined->terms.all.count;
  analysis a = {OTC_NEW(arena, bool, count), inlined, group, OTC_NEW(arena, usage, count), reduced, keeping};
  for (int i = 0; reduced && i < group->members.count; i++) {
    const otc_store *store = group->members.at[i].store;
    survey(&a, inlined->values[i]);
    if ((store->in_memory || otc_store_reduces(store)) && otc_member_is_full(group, i))
      visit(&a, inlined->values[i], i, false);
  }
  return a.is_temporary;
}
