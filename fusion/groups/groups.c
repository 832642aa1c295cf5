/* Merges kernels greedily, in dependency order, keeping the steps acyclic. */
#include "fusion/groups/merge.h"
#include "fusion/stages.h"
#include "fusion/terms/inline.h"

#include <stdlib.h>

enum { MAX_SIBLINGS = 4 }; /* among a store's latest readers, so that a widely shared input stays linear */

/* Steps come and go as they merge, so each is known here by a store that it writes. */
typedef struct {
  otc_fusion *fusion;
  otc_arena scratch;
  otc_stores *readers; /* by store: those placed so far */
  int *marks, mark;    /* by store, for searches */
} grouping;

static int result_count(const otc_step *step) {
  return step->call ? 1 : step->tiled ? step->tiled->results.count : step->group.members.count;
}

static otc_store *result_at(const otc_step *step, int i) {
  if (step->tiled) return step->tiled->results.at[i];
  return step->call ? step->operands[OTC_CALL_Y] : step->group.members.at[i].store;
}

static otc_store *key_of(const otc_step *step) { return result_at(step, 0); }

static bool visit(grouping *g, const otc_step *step) {
  bool first_time = g->marks[key_of(step)->id] != g->mark;
  g->marks[key_of(step)->id] = g->mark;
  return first_time;
}

static void set_group(otc_fusion *fusion, otc_step *step, otc_group group) {
  otc_inlined inlined;
  otc_inline_group(fusion, &group, false, &inlined);
  *step = (otc_step){.group = group};
  for (int i = 0; i < group.members.count; i++) group.members.at[i].store->writer = step;
  for (int i = 0; i < inlined.loads.count; i++)
    if (inlined.loads.at[i]->store->writer != step)
      otc_add_store(&fusion->arena, &step->reads, inlined.loads.at[i]->store);
  step->values.at =
      otc_arena_copy(&fusion->arena, inlined.visited.at, (size_t)inlined.visited.count * sizeof(otc_expr));
  step->values.count = inlined.visited.count;
  otc_arena_release(&inlined.terms.arena);
}

/* Whether `to` needs a result of `from` by way of a third step. */
static bool has_detour(grouping *g, otc_step *from, const otc_step *to) {
  OTC_LIST(otc_step *) pending = {0};
  OTC_PUSH(&g->scratch, pending, from);
  g->mark++;
  while (pending.count) {
    const otc_step *step = pending.at[--pending.count];
    for (int i = 0; i < result_count(step); i++) {
      const otc_stores *readers = &g->readers[result_at(step, i)->id];
      for (int k = 0; k < readers->count; k++) {
        otc_step *next = readers->at[k]->writer;
        if (next == to && step != from) return true;
        if (next != to && next != from && visit(g, next)) OTC_PUSH(&g->scratch, pending, next);
      }
    }
  }
  return false;
}

/* Every merge saves a launch, so the bytes that are no longer read, and perhaps no longer written, decide
 * between them. */
static int64_t bytes_saved(const otc_step *a, const otc_step *b) {
  int64_t saved = 0;
  for (int i = 0; i < a->reads.count; i++) {
    bool produced = a->reads.at[i]->writer == b, shared = produced;
    for (int k = 0; k < b->reads.count; k++) shared = shared || a->reads.at[i] == b->reads.at[k];
    if (shared) saved += (1 + produced) * otc_typical_bytes(a->reads.at[i]->value);
  }
  return saved;
}

typedef struct {
  otc_step *step;
  int64_t saved;
} candidate;
typedef OTC_LIST(candidate) candidates;

static void consider(grouping *g, const otc_step *step, otc_step *other, candidates *list) {
  if (!other || !otc_has_group(other) || other == step || !visit(g, other)) return;
  const otc_origin *ours = key_of(step)->value->origin, *theirs = key_of(other)->value->origin;
  if (g->fusion->graph->keep_nodes_apart && (!ours || !theirs || ours->node != theirs->node)) return;
  OTC_PUSH(&g->scratch, *list, {other, bytes_saved(step, other)});
}

static int most_saved_first(const void *a, const void *b) {
  const candidate *x = a, *y = b;
  return x->saved != y->saved ? (x->saved < y->saved ? 1 : -1) : key_of(y->step)->id - key_of(x->step)->id;
}

/* Producers of what the step reads, and other readers of it. */
static candidates find_candidates(grouping *g, const otc_step *step) {
  candidates list = {0};
  g->mark++;
  for (int i = 0; i < step->reads.count; i++) {
    const otc_store *store = step->reads.at[i];
    const otc_stores *readers = &g->readers[store->id];
    consider(g, step, store->writer, &list);
    for (int k = 1; store->kind != OTC_STORE_WEIGHT && k <= readers->count && k <= MAX_SIBLINGS; k++)
      consider(g, step, readers->at[readers->count - k]->writer, &list);
  }
  if (list.count) qsort(list.at, (size_t)list.count, sizeof(candidate), most_saved_first);
  return list;
}

static const char *against_strategy(const otc_step *a, const otc_step *b) {
  otc_fusion_strategy first = key_of(a)->strategy, second = key_of(b)->strategy;
  if (first == OTC_FUSE_MIN || second == OTC_FUSE_MIN) return "outer_fusion is min";
  bool preserves = first == OTC_PRESERVE_PARALLELISM || second == OTC_PRESERVE_PARALLELISM;
  return preserves && !a->group.space.reduced != !b->group.space.reduced
             ? "outer_fusion preserves parallelism"
             : NULL;
}

static bool merge_best(grouping *g, otc_step *step) {
  candidates list = find_candidates(g, step);
  for (int i = 0; i < list.count; i++) {
    otc_step *other = list.at[i].step;
    otc_group merged;
    const char *reason = against_strategy(other, step);
    if (!reason && (has_detour(g, other, step) || has_detour(g, step, other)))
      reason = "another step must run between them";
    if (!reason) reason = otc_merge_groups(g->fusion, &other->group, &step->group, &merged);
    if (!reason) {
      set_group(g->fusion, step, merged);
      return true;
    }
    OTC_PUSH(&g->fusion->arena, g->fusion->refusals, {key_of(other), key_of(step), reason});
  }
  return false;
}

/* Kernels of one size that feed a tiled one share a launch: the copies of keys and values, or sines and
 * cosines. */
static void merge_producers(grouping *g, const otc_step *reader) {
  for (int i = 1; !g->fusion->graph->keep_nodes_apart && i < reader->reads.count; i++)
    for (int k = 0; k < i; k++) {
      otc_step *a = reader->reads.at[k]->writer, *b = reader->reads.at[i]->writer;
      otc_group merged;
      if (a && b && a != b && otc_has_group(a) && otc_has_group(b) && !against_strategy(a, b) &&
          otc_merge_alike_groups(g->fusion, &a->group, &b->group, &merged) && !has_detour(g, a, b) &&
          !has_detour(g, b, a))
        set_group(g->fusion, b, merged);
    }
}

static int by_value(const void *a, const void *b) {
  const otc_store *x = *(otc_store *const *)a, *y = *(otc_store *const *)b;
  return x->value != y->value ? x->value->id - y->value->id : x->id - y->id;
}

/* Gives each computed store that the outputs need a step of its own, and lists what steps write, in order. */
static otc_stores find_needed(grouping *g) {
  otc_fusion *fusion = g->fusion;
  otc_stores pending = {0}, needed = {0};
  otc_table seen = {0};
  for (int i = 0; i < fusion->graph->outputs.count; i++) OTC_PUSH(&g->scratch, pending, fusion->outputs[i]);
  while (pending.count) {
    otc_store *store = pending.at[--pending.count];
    if (store->kind < OTC_STORE_CALLED || otc_table_get(&seen, otc_digest_of_pointer(store))) continue;
    otc_table_put(&seen, &g->scratch, otc_digest_of_pointer(store), store);
    OTC_PUSH(&g->scratch, needed, store);
    if (!store->writer)
      set_group(fusion, OTC_NEW(&fusion->arena, otc_step, 1), otc_group_of(&fusion->arena, store));
    for (int i = 0; i < store->writer->reads.count; i++)
      OTC_PUSH(&g->scratch, pending, store->writer->reads.at[i]);
  }
  if (needed.count) qsort(needed.at, (size_t)needed.count, sizeof(otc_store *), by_value);
  return needed;
}

/* Keeps to the order of the values as far as the merged steps' dependences allow. */
static void order_steps(grouping *g, otc_stores needed) {
  otc_fusion *fusion = g->fusion;
  OTC_LIST(otc_step *) pending = {0};
  fusion->steps = (__typeof__(fusion->steps)){0};
  g->mark++;
  for (int i = 0; i < needed.count; i++) {
    otc_step *step = needed.at[i]->writer;
    if (needed.at[i] == result_at(step, result_count(step) - 1) && visit(g, step))
      OTC_PUSH(&g->scratch, pending, step);
    while (pending.count) {
      otc_step *top = pending.at[pending.count - 1], *first = NULL;
      for (int k = 0; !first && k < top->reads.count; k++)
        if (top->reads.at[k]->writer && visit(g, top->reads.at[k]->writer)) first = top->reads.at[k]->writer;
      if (first)
        OTC_PUSH(&g->scratch, pending, first);
      else
        OTC_PUSH(&fusion->arena, fusion->steps, pending.at[--pending.count]);
    }
  }
}

static void find_writes(otc_fusion *fusion) {
  for (int i = 0; i < fusion->graph->outputs.count; i++) fusion->outputs[i]->in_memory = true;
  int kept = fusion->steps.count;
  for (int s = fusion->steps.count - 1; s >= 0; s--) {
    otc_step *step = fusion->steps.at[s];
    for (int i = 0; i < result_count(step); i++)
      if (result_at(step, i)->in_memory) OTC_PUSH(&fusion->arena, step->writes, result_at(step, i));
    /* A merge can show that a guarded read never happens. */
    if (!step->writes.count) continue;
    for (int i = 0; i < step->reads.count; i++) step->reads.at[i]->in_memory = true;
    fusion->steps.at[--kept] = step;
  }
  if (kept) fusion->steps.at += kept;
  fusion->steps.count -= kept;
}

void otc_form_groups(otc_fusion *fusion) {
  grouping g = {fusion};
  otc_stores needed = find_needed(&g);
  g.readers = OTC_NEW(&g.scratch, otc_stores, fusion->stores.count);
  g.marks = OTC_NEW(&g.scratch, int, fusion->stores.count);
  order_steps(&g, needed);
  otc_stores keys = {0};
  for (int i = 0; i < fusion->steps.count; i++) OTC_PUSH(&g.scratch, keys, key_of(fusion->steps.at[i]));
  for (int i = 0; i < keys.count; i++) {
    otc_step *step = keys.at[i]->writer;
    for (int k = 0; k < step->reads.count; k++)
      OTC_PUSH(&g.scratch, g.readers[step->reads.at[k]->id], keys.at[i]);
    while (otc_has_group(step) && merge_best(&g, step)) continue;
  }
  for (int i = 0; i < keys.count; i++)
    if (keys.at[i]->writer->tiled) merge_producers(&g, keys.at[i]->writer);
  order_steps(&g, needed);
  find_writes(fusion);
  otc_arena_release(&g.scratch);
}

void otc_regroup(otc_fusion *fusion) {
  for (int id = 0; id < fusion->stores.count; id++) {
    otc_store *store = fusion->stores.at[id];
    store->in_memory = false;
    if (store->writer) store->writer->writes.count = 0;
    if (store->writer && otc_has_group(store->writer)) store->writer = NULL;
  }
  fusion->refusals.count = 0;
  otc_form_groups(fusion);
}
