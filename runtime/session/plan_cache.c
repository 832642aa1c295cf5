#include "runtime/session/plan_cache.h"

#include <stdlib.h>
#include <string.h>

enum { PLANS = 16, PLANS_PER_FURTHER_SITE = 4, MAX_PLANS = 1024 };

static bool is_bound_to_present_values(const otc_plan *plan, const otc_program *program) {
  const otc_sizes *sizes = &program->segment.sizes;
  if (plan->program != program) return false;
  for (int i = 0; i < sizes->symbols.count; i++)
    if (plan->symbol_values[i] != sizes->symbols.at[i].value) return false;
  return true;
}

static bool serves(otc_plan *plan, const otc_program *program) {
  return is_bound_to_present_values(plan, program) ||
         (plan->program == program && plan->live && otc_rebind_plan(plan));
}

static otc_plan *take_out(otc_plan_cache *cache, int position) {
  otc_plan *taken = cache->at[position];
  memmove(cache->at + position, cache->at + position + 1,
          (size_t)(--cache->count - position) * sizeof(otc_plan *));
  return taken;
}

otc_status otc_plan_for(otc_plan_cache *cache, otc_program *program, int sites, otc_plan **out) {
  int position = cache->count - 1;
  while (position >= 0 && !serves(cache->at[position], program)) position--;
  if (position >= 0)
    *out = take_out(cache, position);
  else if (otc_in_callers_graph(program->engine))
    return otc_refuse_cold_capture(); /* preparing a library call may wait for the stream */
  else
    OTC_TRY(otc_bind_program(program, out));
  if (!cache->at) cache->at = otc_or_abort(calloc(MAX_PLANS, sizeof(otc_plan *)));
  if (cache->count >= otc_min_i64(PLANS + PLANS_PER_FURTHER_SITE * (int64_t)(sites - 1), MAX_PLANS))
    otc_plan_release(take_out(cache, 0));
  cache->at[cache->count++] = *out;
  return OTC_OK;
}

void otc_drop_plans(otc_plan_cache *cache, const otc_program *program) {
  for (int position = cache->count - 1; position >= 0; position--)
    if (!program || cache->at[position]->program == program) otc_plan_release(take_out(cache, position));
}

void otc_plan_cache_release(otc_plan_cache *cache) {
  otc_drop_plans(cache, NULL);
  free(cache->at);
  cache->at = NULL;
}
