#include "runtime/session/program_cache.h"

#include "runtime/bundle/bundle.h"
#include "runtime/program/compile.h"
#include "runtime/tuning/mappings.h"
#include <stdlib.h>
#include <string.h>

enum { MAX_PROGRAMS_PER_SITE = 32, MAX_BYTES = 256 << 20 };

typedef struct entry {
  otc_program *program;
  /* Stands for the refusals by libraries that have led to it, each after the program before had been bound.
   * So which program serves some sizes follows from those sizes alone. */
  otc_digest refusals;
  size_t bytes; /* 0 if it is kept */
  int64_t last_use;
  struct entry *next;
} entry;

typedef struct otc_site_programs {
  entry *first; /* the most recently used */
  int count;    /* of those that may go */
  otc_stored_programs stored;
} site_programs;

static site_programs *programs_at(otc_program_cache *cache, otc_site site) {
  otc_digest key = {otc_id_at(site, 0, 0) >> 1};
  site_programs *found = otc_table_get(&cache->by_site, key);
  if (found) return found;
  found = OTC_NEW(&cache->arena, site_programs, 1);
  if (cache->bundle)
    found->stored = otc_programs_in_bundle(cache->engine, cache->bindings->model, site, &cache->arena);
  otc_table_put(&cache->by_site, &cache->arena, key, found);
  OTC_PUSH(&cache->arena, cache->sites, found);
  return found;
}

/* ---- Making room ---- */

static void keep(otc_program_cache *cache, site_programs *site, entry *e) {
  site->count -= e->bytes != 0;
  cache->bytes -= e->bytes;
  e->bytes = 0;
}

static void drop(otc_program_cache *cache, site_programs *site, entry **link) {
  entry *dropped = *link;
  *link = dropped->next;
  keep(cache, site, dropped);
  otc_drop_plans(&cache->plans, dropped->program);
  otc_program_release(dropped->program);
  free(dropped);
}

static entry **oldest_at(site_programs *site) {
  entry **oldest = NULL;
  for (entry **link = &site->first; *link; link = &(*link)->next)
    if ((*link)->bytes) oldest = link;
  return oldest;
}

static void make_room(otc_program_cache *cache, site_programs *site) {
  if (site->count == MAX_PROGRAMS_PER_SITE) drop(cache, site, oldest_at(site));
  while (cache->bytes > MAX_BYTES) {
    entry **oldest = NULL;
    for (site_programs **other = cache->sites.at; other < OTC_END(cache->sites); other++) {
      entry **link = oldest_at(*other);
      if (!link || (oldest && (*oldest)->last_use <= (*link)->last_use)) continue;
      oldest = link;
      site = *other;
    }
    if (!oldest) return;
    drop(cache, site, oldest);
  }
}

void otc_program_cache_release(otc_program_cache *cache) {
  otc_plan_cache_release(&cache->plans);
  for (site_programs **site = cache->sites.at; site < OTC_END(cache->sites); site++) {
    while ((*site)->first) drop(cache, *site, &(*site)->first);
    otc_release_stored_programs(&(*site)->stored);
  }
  otc_arena_release(&cache->arena);
  cache->by_site = (otc_table){0};
  cache->sites = (__typeof__(cache->sites)){0};
}

/* ---- Compiled programs ---- */

typedef struct {
  otc_program_cache *cache;
  site_programs *site;
  const otc_arrival *arrival;
  otc_program **refused;
  otc_compile_options options;
  otc_digest refusals;
} search;

static otc_status compile_as(const search *s, const otc_compile_options *options, otc_program **out,
                             bool *is_refused) {
  *out = otc_empty_program(s->cache->engine, s->cache->bindings->model, s->arrival->site);
  bool serves;
  otc_status status = otc_compile(*out, s->arrival, options, is_refused);
  /* It does, or for a refusal as far as it got. This finds its inputs. */
  return otc_first_failure(
      status, !status || *is_refused ? otc_match_program(*out, s->arrival, false, &serves) : OTC_OK);
}

/* A refusal is put with exact sizes in its message. If there is none then, only symbols were in the way. */
static otc_status compile(const search *s, otc_program **out) {
  otc_program *first;
  bool is_refused, is_refused_again;
  otc_status status = compile_as(s, &s->options, &first, &is_refused);
  *out = first;
  if (!status) return OTC_OK;
  if (is_refused && first->segment.sizes.symbols.count && !s->arrival->is_sample) {
    otc_compile_options exact = s->options;
    exact.mode = OTC_EXACT_SIZES;
    otc_status_free(status);
    status = compile_as(s, &exact, out, &is_refused_again);
    (*out)->segment.pinned_by = first->segment.sizes.cause;
    otc_program_release(status ? *out : first);
    if (!status) return OTC_OK;
  }
  if (is_refused && s->refused)
    *s->refused = first;
  else
    otc_program_release(first);
  return status;
}

static otc_status find_program(const search *s, otc_program **out) {
  otc_program_cache *cache = s->cache;
  otc_digest key = otc_digest_int(s->refusals, 2 * s->options.mode + s->options.interprets);
  key = otc_digest_bytes(key, s->options.carries.at, (size_t)s->options.carries.count * sizeof(otc_carry));
  entry **link = &s->site->first, *found;
  for (bool serves = false; *link; link = &(*link)->next) {
    if (otc_digest_equal((*link)->refusals, key))
      OTC_TRY(otc_match_program((*link)->program, s->arrival, true, &serves));
    if (serves) break;
  }
  if ((found = *link)) {
    *link = found->next;
  } else {
    OTC_TRY(compile(s, out));
    make_room(cache, s->site);
    found = otc_or_abort(malloc(sizeof *found));
    *found = (entry){*out, key, otc_program_footprint(*out) + sizeof **out};
    cache->bytes += found->bytes;
    s->site->count++;
  }
  found->last_use = cache->clock++;
  found->next = s->site->first;
  s->site->first = found;
  if (cache->keeps) keep(cache, s->site, found);
  *out = found->program;
  return OTC_OK;
}

static otc_status rule_out_refused_calls(search *s, const otc_plan *plan, otc_arena *arena) {
  int known = s->options.ruled_out.count;
  for (int i = 0; i < plan->steps.count; i++) {
    const otc_plan_step *step = &plan->steps.at[i];
    if (!otc_is_refused(step) || step->code->first_alike != i) continue;
    otc_digest call = otc_call_digest(step->call);
    for (int k = 0; k < known; k++)
      if (otc_digest_equal(s->options.ruled_out.at[k], call))
        return otc_fail("no library takes the %s of step %d", step->info.detail, i);
    OTC_PUSH(arena, s->options.ruled_out, call);
    s->refusals = otc_digest_int(s->refusals, i);
  }
  s->refusals = otc_digest_int(s->refusals, -1);
  return OTC_OK;
}

static otc_status find_accepted_plan(search s, otc_arena *arena, otc_plan **out) {
  for (;;) {
    otc_program *program;
    OTC_TRY(find_program(&s, &program));
    OTC_TRY(otc_plan_for(&s.cache->plans, program, s.cache->sites.count, out));
    if (!(*out)->is_refused) return OTC_OK;
    OTC_TRY(rule_out_refused_calls(&s, *out, arena));
  }
}

static otc_status find_compiled_plan(const search *s, otc_plan **out) {
  otc_arena scratch = {0};
  otc_status status = find_accepted_plan(*s, &scratch, out);
  otc_arena_release(&scratch);
  return status;
}

static bool has_chosen_options(const otc_program *program) {
  if (otc_has_tuned_contractions(program)) return true;
  for (const otc_program_step *step = program->steps.at; step < OTC_END(program->steps); step++)
    if (!step->call && strcmp(step->info.options_origin, OTC_HEURISTIC_OPTIONS) != 0) return true;
  return false;
}

/* Options for a kernel are for exact sizes. Where they concern none, the program with symbols serves after
 * all. */
static otc_status find_mapped_plan(search *s, otc_plan **out) {
  otc_plan *symbolic;
  OTC_TRY(find_compiled_plan(s, &symbolic));
  symbolic->holders++;
  s->options.mode = OTC_EXACT_SIZES;
  s->options.symbolic = symbolic->program;
  otc_status status = find_compiled_plan(s, out);
  if (!status && !has_chosen_options((*out)->program)) {
    s->options = (otc_compile_options){symbolic->program->mode, .carries = s->options.carries};
    status = find_compiled_plan(s, out);
  }
  otc_plan_release(symbolic);
  return status;
}

static otc_carries carries_for(const otc_program_cache *cache, const otc_arrival *arrival) {
  return cache->copies_state || !otc_is_model_start(cache->bindings->model, arrival->site) ? (otc_carries){0}
                                                                                           : cache->carries;
}

/* ---- Stored programs ---- */

static bool carries_all_updates(otc_carries carries, const otc_program *program) {
  int found = 0;
  for (const otc_program_update *update = program->updates.at; update < OTC_END(program->updates); update++)
    for (const otc_carry *carry = carries.at; carry < OTC_END(carries); carry++)
      found += carry->output == update->carry.output && carry->input == update->carry.input;
  return found == program->updates.count;
}

/* A failure is not the run's, since the graph may still be compiled. */
static otc_plan *try_stored_program(otc_program_cache *cache, otc_stored_entry *stored,
                                    const otc_arrival *arrival) {
  otc_engine *engine = cache->engine;
  otc_plan *plan = NULL;
  otc_status status = otc_open_stored_program(stored, arrival);
  if (!status) status = otc_plan_for(&cache->plans, stored->program, cache->sites.count, &plan);
  for (int i = 0; !status && plan->is_refused && i < plan->steps.count; i++)
    if (otc_is_refused(&plan->steps.at[i]))
      status = otc_fail("no library here takes its %s", plan->steps.at[i].info.detail);
  if (!status && !engine->plans_only) status = otc_plan_load(plan);
  otc_status_free(engine->obstacle);
  engine->obstacle = status;
  if (status && !otc_in_callers_graph(engine)) otc_drop_plans(&cache->plans, stored->program);
  return status ? NULL : plan;
}

/* First the one that a session of the model itself would take, so that the bundle gives that one's bits. */
static otc_status find_stored_plan(otc_program_cache *cache, const otc_stored_programs *stored,
                                   const otc_arrival *arrival, otc_plan **out) {
  otc_carries carries = carries_for(cache, arrival);
  for (int round = 0; round < 4; round++)
    for (otc_stored_entry *candidate = stored->at; candidate < OTC_END(*stored) && !*out; candidate++) {
      bool serves, strict = round % 2 == 0, updates = round < 2;
      if (updates != (candidate->program->updates.count > 0) ||
          !carries_all_updates(carries, candidate->program))
        continue;
      OTC_TRY(otc_match_program(candidate->program, arrival, strict, &serves));
      if (serves && !otc_is_outdone(candidate)) *out = try_stored_program(cache, candidate, arrival);
    }
  return OTC_OK;
}

/* Values decide a model's segments, so its bundle may lack some even for the shapes that it was exported for.
 */
static bool falls_back_on_interpreter(otc_program_cache *cache) {
  otc_engine *engine = cache->engine;
  if (!cache->bundle || engine->plans_only || !otc_bundle_should_serve(engine, cache->bindings) ||
      otc_can_compile(engine))
    return false;
  if (!cache->has_announced)
    otc_notify(engine, "some steps run on the slow interpreter, since there is no compiler and %s%s",
               engine->obstacle ? "a plan of the bundle does not work here: "
                                : "the inputs' values lead to steps that the bundle lacks",
               engine->obstacle ? otc_status_message(engine->obstacle) : "");
  cache->has_announced = true;
  otc_status_free(engine->obstacle);
  engine->obstacle = OTC_OK;
  return true;
}

/* ---- Either ---- */

otc_status otc_find_plan(otc_program_cache *cache, const otc_arrival *arrival, otc_plan **out,
                         otc_program **refused) {
  search s = {cache, programs_at(cache, arrival->site), arrival, refused};
  *out = NULL;
  /* Every run, segment and iteration starts here, and so does each program of a survey. */
  OTC_TRY(otc_check_cancellation(&cache->engine->cancellation));
  OTC_TRY(find_stored_plan(cache, &s.site->stored, arrival, out));
  if (*out) return OTC_OK;
  s.options.interprets = cache->interprets || falls_back_on_interpreter(cache);
  if (!s.options.interprets) s.options.carries = carries_for(cache, arrival);
  bool is_mapped = cache->engine->mappings && !s.options.interprets;
  bool is_fixed = cache->fixed_sizes && !cache->has_ranges;
  bool has_symbols = !is_fixed || !otc_is_model_start(cache->bindings->model, arrival->site);
  s.options.mode = s.options.interprets || cache->is_exact || (is_mapped && !has_symbols) ? OTC_EXACT_SIZES
                   : is_fixed                                                             ? OTC_FIXED_INPUTS
                              : OTC_SYMBOLIC_SIZES;
  return is_mapped && s.options.mode != OTC_EXACT_SIZES ? find_mapped_plan(&s, out)
                                                        : find_compiled_plan(&s, out);
}

otc_status otc_load_found_plan(otc_program_cache *cache, otc_plan *plan) {
  const otc_program *program = plan->program;
  if (plan->loaded) return OTC_OK;
  if (otc_in_callers_graph(cache->engine)) return otc_refuse_cold_capture();
  bool is_new =
      cache->bundle && !program->resources && !program->stored && !program->interprets && plan->outputs.count;
  otc_status status =
      is_new && !cache->has_announced ? otc_announce_compiling(cache->engine, cache->bindings) : OTC_OK;
  cache->has_announced |= is_new && !status;
  if (!status) status = otc_plan_load(plan);
  if (status) otc_drop_plans(&cache->plans, program);
  return status;
}
