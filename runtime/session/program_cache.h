/* Finds the plan for the variables that have reached a site: from the bundle's programs, from those that the
 * session has compiled, or from a new one. */
#pragma once
#include "runtime/session/bindings.h"
#include "runtime/session/plan_cache.h"

/* Start from the first fields, and release it. */
typedef struct {
  otc_engine *engine;
  const otc_bindings *bindings;
  const otc_bundle *bundle; /* whose programs come first, or NULL */
  bool fixed_sizes;         /* of the model's inputs */
  bool interprets;          /* every program is left to the interpreter */
  bool has_ranges;          /* but some of them have symbols all the same */
  bool is_exact;            /* no program has symbols */
  bool keeps;               /* the programs that it finds stay, however many they are */
  bool has_announced;       /* in this run, that the bundle lacks a program */
  otc_arena arena;
  otc_table by_site;
  OTC_LIST(struct otc_site_programs *) sites;
  size_t bytes;  /* of the programs that may go */
  int64_t clock; /* counts the searches */
  otc_plan_cache plans;
  otc_carries carries; /* the outputs that may be updated in place, */
  bool copies_state;   /* unless the present action must leave the inputs as they are */
} otc_program_cache;

/* The plan is valid until the next call, and its program has just been matched. If the model is refused and
 * `refused` is not NULL, the caller gets a program with the guards under which it is, and releases that. */
otc_status otc_find_plan(otc_program_cache *cache, const otc_arrival *arrival, otc_plan **out,
                         otc_program **refused);
/* As otc_plan_load, with a notice if the bundle lacks it. After a failure the plan has left the cache. */
otc_status otc_load_found_plan(otc_program_cache *cache, otc_plan *plan);
void otc_program_cache_release(otc_program_cache *cache);
