/* The addresses that a library call is given, and the table in device memory from which some read more. */
#include "runtime/program/plan.h"

#include <string.h>

struct otc_address_table {
  void *pointers[OTC_CALL_SLOTS]; /* that it was filled for */
  void *staging;
};

void otc_call_pointers(const otc_plan *plan, const otc_plan_step *s, void *pointers[OTC_CALL_SLOTS]) {
  const otc_call *call = s->call;
  for (int slot = 0; slot < OTC_CALL_SLOTS; slot++) {
    int buffer = s->code->operands[slot];
    bool is_placed = buffer >= 0 && !(slot == OTC_CALL_W && s->packed_weights);
    pointers[slot] = is_placed ? (char *)otc_address(plan, plan->places[buffer]) +
                                     call->operands[slot].offset * otc_dtypes[call->dtype].size
                               : NULL;
  }
  if (s->packed_weights) pointers[OTC_CALL_W] = s->packed_weights;
  pointers[OTC_CALL_TABLE] = s->table ? s->table->pointers[OTC_CALL_TABLE] : NULL;
}

static otc_status refresh_table(otc_plan *plan, otc_plan_step *s) {
  if (!s->table) s->table = OTC_NEW(&plan->arena, struct otc_address_table, 1);
  void *pointers[OTC_CALL_SLOTS], **table = &s->table->pointers[OTC_CALL_TABLE];
  if (!*table) OTC_TRY(otc_plan_alloc(plan, s->routine->table_bytes, table));
  if (!s->table->staging)
    OTC_TRY(otc_arena_large(&plan->arena, NULL, s->routine->table_bytes, &s->table->staging));
  otc_call_pointers(plan, s, pointers);
  /* A replay of the caller's graph writes the table too. */
  if (!plan->is_captured && memcmp(pointers, s->table->pointers, sizeof pointers) == 0) return OTC_OK;
  s->routine->tabulate(s->routine, pointers, s->table->staging);
  OTC_TRY(otc_copy_bytes(plan->engine->device, OTC_TO_DEVICE, *table, s->table->staging,
                         s->routine->table_bytes));
  memcpy(s->table->pointers, pointers, sizeof pointers);
  return OTC_OK;
}

otc_status otc_refresh_tables(otc_plan *plan) {
  for (int i = 0; i < plan->steps.count; i++) {
    otc_plan_step *s = &plan->steps.at[i];
    if (s->routine && s->routine->table_bytes)
      OTC_TRY(refresh_table(plan, s), "step %d (%s)", i, s->info.detail);
  }
  return OTC_OK;
}
