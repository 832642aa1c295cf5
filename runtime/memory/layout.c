/* Decides where each computed tensor lies. Intermediates that never live together share memory.
 *
 * The blocks are packed once, at the program's typical sizes, and what is kept is which lies on which. At any
 * other sizes each block then starts where the highest of those below it ends. */
#include "runtime/program/plan.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256 };

typedef struct block {
  otc_size bytes;  /* of a tensor */
  int step;        /* whose workspace it is instead, or -1 */
  int first, last; /* steps, both included */
  size_t typical_bytes, typical_offset;
  int position;        /* in the order of their offsets */
  OTC_LIST(int) below; /* those that live at some of the same steps */
} block;

typedef struct otc_memory_order {
  OTC_LIST(block *) blocks;
  block **of_buffer;
  bool *adds_in_place; /* by step */
} memory_order;

typedef struct {
  const otc_plan *plan;
  otc_arena *arena;
  memory_order *order;
  int *last_read;  /* by buffer, like the next */
  bool *is_output; /* and so placed by each run */
} layout;

static size_t aligned(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

/* ---- Once for a program ---- */

static block *add_block(layout *l, block added) {
  block *copy = otc_arena_copy(l->arena, &added, sizeof added);
  OTC_PUSH(l->arena, l->order->blocks, copy);
  return copy;
}

/* A library adds to the residual in place if nothing else needs it. */
static block *spent_residual(const layout *l, int position) {
  const otc_plan_step *step = &l->plan->steps.at[position];
  const int *operands = step->code->operands;
  int residual = step->call ? operands[OTC_CALL_RESIDUAL] : -1;
  if (residual < 0 || step->routine->separate_residual || l->last_read[residual] != position) return NULL;
  for (int slot = 0; slot < OTC_CALL_RESIDUAL; slot++)
    if (operands[slot] == residual) return NULL;
  l->order->adds_in_place[position] = true;
  return l->order->of_buffer[residual];
}

static void find_blocks(layout *l) {
  const otc_program *program = l->plan->program;
  for (int s = 0; s < program->steps.count; s++)
    for (int i = 0; i < program->steps.at[s].reads.count; i++)
      l->last_read[program->steps.at[s].reads.at[i]] = s;
  for (int s = 0; s < program->steps.count; s++) {
    const otc_plan_step *step = &l->plan->steps.at[s];
    if (step->routine) add_block(l, (block){0, s, s, s, step->routine->workspace_bytes});
    for (int i = 0; i < step->code->writes.count; i++) {
      int id = step->code->writes.at[i];
      if (l->is_output[id]) continue;
      if (l->order->of_buffer[id]) continue; /* a scatter updates it */
      otc_size bytes = program->buffers.at[id].bytes;
      block *reused = spent_residual(l, s);
      l->order->of_buffer[id] =
          reused ? reused : add_block(l, (block){bytes, -1, s, s, (size_t)otc_size_typical(bytes)});
      l->order->of_buffer[id]->last = (int)otc_max_i64(l->last_read[id], s);
    }
  }
}

static int largest_first(const void *a, const void *b) {
  const block *x = *(block *const *)a, *y = *(block *const *)b;
  return x->typical_bytes != y->typical_bytes ? (x->typical_bytes < y->typical_bytes ? 1 : -1)
                                              : x->first - y->first;
}

static bool live_together(const block *a, const block *b) {
  return a->first <= b->last && b->first <= a->last;
}

/* Each block takes the lowest gap that is free throughout its life. Placed blocks are kept by offset. */
static void pack(block **blocks, int count) {
  if (count) qsort(blocks, (size_t)count, sizeof(block *), largest_first);
  for (int placed = 0; placed < count; placed++) {
    block *b = blocks[placed];
    size_t *offset = &b->typical_offset;
    for (int i = 0;
         i < placed && blocks[i]->typical_offset <= *offset + b->typical_bytes - (b->typical_bytes > 0);
         i++) {
      size_t end = aligned(blocks[i]->typical_offset + blocks[i]->typical_bytes);
      if (live_together(blocks[i], b) && end > *offset) *offset = end;
    }
    int at = placed;
    for (; at > 0 && blocks[at - 1]->typical_offset > *offset; at--) blocks[at] = blocks[at - 1];
    blocks[at] = b;
  }
}

static memory_order *find_order(const otc_plan *plan, otc_arena *arena) {
  const otc_program *program = plan->program;
  otc_arena scratch = {0};
  memory_order *order = OTC_NEW(arena, memory_order, 1);
  order->of_buffer = OTC_NEW(arena, block *, program->buffers.count);
  order->adds_in_place = OTC_NEW(arena, bool, program->steps.count);
  layout l = {plan, arena, order, OTC_NEW(&scratch, int, program->buffers.count),
              OTC_NEW(&scratch, bool, program->buffers.count)};
  for (int i = 0; i < program->outputs.count; i++) l.is_output[program->outputs.at[i].buffer] = true;
  find_blocks(&l);
  otc_arena_release(&scratch);
  pack(order->blocks.at, order->blocks.count);
  for (int i = 0; i < order->blocks.count; i++) {
    block *b = order->blocks.at[i];
    b->position = i;
    for (int k = 0; k < i; k++)
      if (live_together(order->blocks.at[k], b)) OTC_PUSH(arena, b->below, k);
  }
  return order;
}

/* ---- For each plan ---- */

static bool suits(const memory_order *order, const otc_plan *plan) {
  for (int s = 0; s < plan->steps.count; s++)
    if (order->adds_in_place[s] && plan->steps.at[s].routine->separate_residual) return false;
  return true;
}

static otc_status place_blocks(otc_plan *plan, const memory_order *order, otc_place *places, size_t *ends) {
  /* Memory checkers cannot see one tensor overrun into the next within an allocation. */
  const char *setting = getenv("ONNX_TC_SEPARATE_BUFFERS");
  bool separate = setting && strcmp(setting, "1") == 0;
  for (int i = 0; i < order->blocks.count; i++) {
    const block *b = order->blocks.at[i];
    size_t bytes =
        b->step < 0 ? (size_t)otc_size_value(b->bytes) : plan->steps.at[b->step].routine->workspace_bytes;
    if (separate && (bytes || b->step < 0)) OTC_TRY(otc_plan_alloc(plan, bytes, &places[i].start));
    for (int k = 0; !separate && k < b->below.count; k++)
      if (ends[b->below.at[k]] > places[i].offset) places[i].offset = ends[b->below.at[k]];
    if (!separate && __builtin_add_overflow(places[i].offset, aligned(bytes), &ends[i]))
      return otc_no_memory(bytes);
    if (ends[i] > plan->scratch_bytes) plan->scratch_bytes = ends[i];
    if (b->step >= 0) plan->steps.at[b->step].workspace = places[i];
  }
  for (int id = 0; id < plan->program->buffers.count; id++)
    if (order->of_buffer[id]) plan->places[id] = places[order->of_buffer[id]->position];
  return OTC_OK;
}

otc_status otc_lay_out_memory(otc_plan *plan) {
  otc_resources *shared = plan->program->resources;
  otc_arena scratch = {0};
  if (!shared->order) shared->order = find_order(plan, otc_arena_of(plan->program));
  const memory_order *order = suits(shared->order, plan) ? shared->order : find_order(plan, &scratch);
  otc_status status = place_blocks(plan, order, OTC_NEW(&scratch, otc_place, order->blocks.count),
                                   OTC_NEW(&scratch, size_t, order->blocks.count));
  otc_arena_release(&scratch);
  return status;
}
