/* Weighs computing a value once against computing it inside each user, and lays out what is stored.
 *
 * Costs go from operands to users, and then demand goes back. Say that two kernels use t, and that all
 * tensors have one size. If t is stored, the first kernel writes it and the second reads it. For t = -a,
 * inlining takes two passes over memory and storing three, so t is inlined. For t = a + b + c, inlining takes
 * six and storing five, so t is stored. */
#include "fusion/stages.h"
#include "fusion/terms/inline.h"

#include <math.h>
#include <stdlib.h>

/* A kernel at the memory limit has time for about this many more instructions per element. */
enum { SPARE_OPERATIONS = 16, MAX_COUNTED_USERS = 4 };

/* What inlining a value costs. Shared operands count more than once, which errs towards storing. */
typedef struct {
  double operations;                        /* per element */
  double bytes, elements;                   /* read for the whole value */
  double evaluations;                       /* of its elements by the most demanding user */
  int user_count, users[MAX_COUNTED_USERS]; /* the materialised values that would inline it */
} demand;

static void estimate_cost(otc_fusion *fusion, otc_expr value, demand *demands) {
  demand *d = &demands[value->id];
  d->operations = value->kind == OTC_MAP ? otc_fns[value->fn].cost : !otc_is_view(value);
  for (int i = 0; i < value->operand_count; i++) {
    otc_expr operand = value->operands[i];
    if (i && operand == value->operands[i - 1]) continue;
    bool stored = otc_find_store(fusion, operand);
    double share = fmin(1, (double)otc_typical_count(value) / (double)otc_typical_count(operand));
    double operations = stored ? 0 : demands[operand->id].operations;
    d->bytes += share * (stored ? (double)otc_typical_bytes(operand) : demands[operand->id].bytes);
    d->elements += share * (stored ? (double)otc_typical_count(operand) : demands[operand->id].elements);
    d->operations += value->kind == OTC_CONCAT ? operations / value->operand_count : operations;
  }
  d->bytes = fmin(d->bytes, 1e30);
  d->elements = fmin(d->elements, 1e30);
  d->operations = fmin(d->operations, 1e6);
}

static bool is_worth_storing(const otc_target *target, otc_expr value, const demand *d) {
  if (otc_is_view(value) || value->kind <= OTC_IOTA) return false;
  double count = (double)otc_typical_count(value),
         pass_us = (double)otc_typical_bytes(value) / target->bytes_per_us;
  double compute_us = d->operations * count / target->operations_per_us;
  double repeats = d->evaluations / count - 1;
  if (d->operations > SPARE_OPERATIONS && repeats * compute_us > target->launch_us + 2 * pass_us) return true;
  /* Its checked subscripts would keep each user's loop from being vectorised. */
  if (value->kind == OTC_GATHER && repeats >= 1 && d->user_count > 1) return true;
  /* Storing a cheap value that is spread from fewer elements, such as a mask, could pay only at the smallest
   * sizes, which would then need kernels of their own. */
  if (d->operations <= SPARE_OPERATIONS && d->elements < count) return false;
  double inline_us = d->bytes / target->bytes_per_us + (d->operations > SPARE_OPERATIONS ? compute_us : 0);
  return d->user_count > 1 && (d->user_count - 1) * inline_us >= d->user_count * pass_us;
}

static void add_user(demand *d, int user) {
  for (int i = 0; i < d->user_count; i++)
    if (d->users[i] == user) return;
  if (d->user_count < MAX_COUNTED_USERS) d->users[d->user_count++] = user;
}

static void pass_demand_on(otc_expr value, const demand *d, demand *demands) {
  for (int i = 0; i < value->operand_count; i++) {
    demand *operand = &demands[value->operands[i]->id];
    bool partial = value->kind == OTC_CONCAT || value->kind == OTC_UPDATE || value->kind == OTC_PAD ||
                   value->kind == OTC_REDUCE || otc_is_line_primitive(value);
    double share =
        partial ? (double)otc_typical_count(value->operands[i]) / (double)otc_typical_count(value) : 1;
    operand->evaluations = fmax(operand->evaluations, d->evaluations * share);
    for (int k = 0; k < d->user_count; k++) add_user(operand, d->users[k]);
  }
}

static void store_costly_values(otc_fusion *fusion, otc_arena *scratch) {
  const otc_graph *graph = fusion->graph;
  demand *demands = OTC_NEW(scratch, demand, graph->values.count);
  for (int id = 0; id < graph->values.count; id++) {
    otc_expr value = graph->values.at[id];
    if (!fusion->uses[id].live || otc_is_weight(value)) continue;
    if (value->kind == OTC_REDUCE || value->kind == OTC_UPDATE) otc_store_of(fusion, value);
    estimate_cost(fusion, value, demands);
  }
  for (int id = graph->values.count - 1; id >= 0; id--) {
    otc_expr value = graph->values.at[id];
    demand *d = &demands[id];
    if (d->user_count && !fusion->inlined[id] && is_worth_storing(fusion->target, value, d))
      otc_store_of(fusion, value);
    const otc_store *store = d->user_count ? otc_find_store(fusion, value) : fusion->stored[id];
    if (store && store->kind != OTC_STORE_COMPUTED) continue;
    if (store) *d = (demand){.evaluations = (double)otc_typical_count(value), .user_count = 1, .users = {id}};
    if (d->user_count) pass_demand_on(value, d, demands);
  }
}

/* The largest load that moves with every axis of the store, or NULL. */
static const otc_term *leading_load(const otc_inlined *inlined, const otc_group *group) {
  uint32_t parallel = ((1U << group->space.count) - 1) & ~group->space.reduced;
  const otc_term *leader = NULL;
  for (int i = 0; i < inlined->loads.count; i++) {
    const otc_term *load = inlined->loads.at[i];
    if ((load->dims & parallel) != parallel || load->store->kind == OTC_STORE_WEIGHT) continue;
    if (!leader || otc_typical_bytes(load->store->value) > otc_typical_bytes(leader->store->value))
      leader = load;
  }
  return leader;
}

/* Orders the axes as the main operand has them, so that channels-last passes through. */
static void choose_layout(otc_store *store, const otc_group *group, const otc_inlined *inlined) {
  const otc_shape *shape = &store->value->shape;
  const otc_term *leader = leading_load(inlined, group);
  double slopes[OTC_MAX_RANK] = {0};
  otc_size domain_strides[OTC_MAX_RANK];
  otc_row_major_strides(otc_store_reduces(store) ? &store->value->operands[0]->shape : shape, domain_strides);
  for (int axis = 0; leader && axis < shape->rank; axis++)
    for (int dim = 0; dim < group->space.count; dim++)
      if (group->members.at[0].steps[dim] == domain_strides[axis])
        slopes[axis] = otc_index_slope(leader->args[0], dim);
  for (int axis = 0; axis < shape->rank; axis++) {
    store->strides[axis] = 1;
    for (int inner = 0; inner < shape->rank; inner++)
      if (slopes[inner] < slopes[axis] || (slopes[inner] == slopes[axis] && inner > axis))
        store->strides[axis] = otc_size_mul(store->strides[axis], shape->dims[inner]);
  }
  store->has_layout = true;
}

/* A concat of many parts is a tree of halves. This gives the largest that the kernel inlines, or NULL. */
static otc_expr largest_half(otc_fusion *fusion, const otc_inlined *inlined) {
  otc_expr largest = NULL;
  for (int i = 0; i < inlined->visited.count; i++) {
    otc_expr value = inlined->visited.at[i];
    if (value->kind != OTC_CONCAT || value->operand_count != 2) continue;
    const otc_expr *halves = value->operands;
    if (halves[0]->kind != OTC_CONCAT || halves[1]->kind != OTC_CONCAT) continue;
    for (int k = 0; k < 2; k++)
      if (!otc_find_store(fusion, halves[k]) &&
          (!largest || otc_typical_count(halves[k]) > otc_typical_count(largest)))
        largest = halves[k];
  }
  return largest;
}

/* A value near the middle of an overgrown kernel, or NULL if it inlines nothing that can be stored. */
static otc_expr choose_cut(otc_fusion *fusion, const otc_store *store, otc_inlined *inlined) {
  otc_expr half = largest_half(fusion, inlined);
  if (half) return half;
  int count = 0;
  for (int i = 0; i < inlined->visited.count; i++) {
    otc_expr value = inlined->visited.at[i];
    if (value != store->value && !otc_is_expansion(value)) inlined->visited.at[count++] = value;
  }
  if (!count) return NULL;
  qsort(inlined->visited.at, (size_t)count, sizeof(otc_expr), otc_by_id);
  return inlined->visited.at[count / 2];
}

/* Lays the store out, unless its kernel would be too large: then it gives a value to store first. */
static otc_expr settle(otc_fusion *fusion, otc_store *store, otc_arena *scratch) {
  otc_group group = otc_group_of(scratch, store);
  otc_inlined inlined;
  otc_inline_group(fusion, &group, true, &inlined);
  otc_expr cut = inlined.too_large ? choose_cut(fusion, store, &inlined) : NULL;
  if (!cut && !store->has_layout) choose_layout(store, &group, &inlined);
  otc_arena_release(&inlined.terms.arena);
  return cut;
}

/* Also each value that it has to be cut at. */
static void settle_all(otc_fusion *fusion, otc_store *store, otc_arena *scratch) {
  otc_stores pending = {0};
  OTC_PUSH(scratch, pending, store);
  while (pending.count) {
    otc_expr cut = settle(fusion, pending.at[pending.count - 1], scratch);
    if (cut) OTC_PUSH(scratch, pending, otc_store_of(fusion, cut));
    pending.count -= !cut;
  }
}

void otc_choose_stores(otc_fusion *fusion) {
  otc_arena scratch = {0};
  store_costly_values(fusion, &scratch);
  for (int id = 0; id < fusion->graph->values.count; id++) {
    otc_store *store = fusion->stored[id];
    if (!store || store->kind != OTC_STORE_COMPUTED) continue;
    for (int i = 0; otc_is_line_primitive(store->value) && i < store->value->operand_count; i++) {
      otc_store operand = otc_dense_copy_of(store->value->operands[i]);
      settle_all(fusion, &operand, &scratch);
    }
    settle_all(fusion, store, &scratch);
  }
  otc_arena_release(&scratch);
}
