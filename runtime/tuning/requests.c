/* Finds the options for each of a plan's kernels, and lowers it with them. */
#include "runtime/tuning/mappings.h"

#include "runtime/tuning/tuning_file.h"
#include <string.h>

static otc_request *request_named(otc_mappings *m, const char *name) {
  for (otc_request *request = m->named.at; request < OTC_END(m->named); request++)
    if (strcmp(request->name, name) == 0) return request;
  return NULL;
}

static otc_request *find_request(otc_plan *plan, const otc_step *step, const char *kernel,
                                 otc_request *inherited) {
  otc_mappings *m = plan->engine->mappings;
  otc_request *request = request_named(m, kernel);
  int count;
  const int *nodes = otc_step_nodes(&plan->fusion, step, &plan->arena, &count);
  for (int i = 0; !request && i < count; i++)
    request = request_named(m, plan->model->nodes.at[nodes[i]].name);
  if (!request) request = inherited;
  if (request) request->is_used = true;
  bool has_defaults = m->for_all.preset ||
                      memcmp(&m->for_all.options, &(otc_kernel_options){0}, sizeof(otc_kernel_options)) != 0;
  return request ? request : has_defaults ? &m->for_all : NULL;
}

static otc_kernel_options options_of(const otc_request *request, const otc_target *target, int geometry) {
  const otc_preset *preset = request->preset;
  if (!preset) return request->options;
  return otc_overlay_options(otc_overlay_options(preset->common, &preset->geometries[target->gpu][geometry]),
                             &request->options);
}

otc_request **otc_apply_outer_fusion(otc_plan *plan) {
  otc_fusion *fusion = &plan->fusion;
  otc_request **inherited = OTC_NEW(&plan->arena, otc_request *, fusion->stores.count);
  bool regroups = false;
  for (int s = 0; plan->engine->mappings->has_user_options && s < fusion->steps.count; s++) {
    otc_step *step = fusion->steps.at[s];
    if (step->call) continue;
    otc_lowered plain = {0};
    otc_lower(fusion, step, (otc_site){0}, &plain);
    otc_request *request = find_request(plan, step, plain.tc.name, NULL);
    otc_tc_release(&plain.tc);
    otc_fusion_strategy strategy =
        request && !request->source ? options_of(request, &plan->target, 0).outer_fusion : 0;
    for (int i = 0; strategy > OTC_FUSE_MAX && i < step->group.members.count; i++) {
      otc_store *store = step->group.members.at[i].store;
      store->strategy = strategy;
      inherited[store->id] = request;
      regroups = true;
    }
  }
  if (regroups) otc_regroup(fusion);
  return inherited;
}

static otc_status lower_for_user(otc_plan *plan, otc_step *step, const otc_lowered *plain,
                                 const otc_request *request, otc_lowered *out) {
  otc_status status = OTC_OK;
  for (int geometry = 0; geometry < (request->preset ? OTC_PRESET_GEOMETRIES : 1); geometry++) {
    otc_status_free(status);
    otc_kernel_options options = options_of(request, &plan->target, geometry);
    status = otc_lower_with(&plan->fusion, step, plain, &options, out);
    if (!status) return OTC_OK;
  }
  return otc_context(status, "the options of kernel %s", plain->tc.name);
}

/* The user's code has the generated kernel's arguments, and its launch unless the options give another. */
static void replace_code(otc_plan_step *s, const otc_request *request) {
  otc_lowered *kernel = s->lowered;
  kernel->source = request->source;
  kernel->blocks = request->options.blocks;
  kernel->threads = request->options.threads[OTC_X];
  kernel->instance = otc_digest_int(
      otc_digest_int(otc_digest_text(kernel->instance, request->source), kernel->blocks), kernel->threads);
}

/* A release may refuse what an earlier one found. */
static bool lower_as_tuned(otc_plan *plan, otc_step *step, const otc_lowered *plain, otc_lowered *out) {
  otc_engine *engine = plan->engine;
  const otc_kernel_options *tuned = otc_table_get(&engine->mappings->tuned, otc_tuning_key(engine, plain));
  otc_status refusal = tuned ? otc_lower_with(&plan->fusion, step, plain, tuned, out) : OTC_OK;
  if (refusal)
    otc_notify(engine, "the tuned options of kernel %s are left out: %s", plain->tc.name,
               otc_status_message(refusal));
  otc_status_free(refusal);
  return tuned && !refusal;
}

otc_status otc_lower_as_asked(otc_plan *plan, otc_plan_step *s, otc_request *const *inherited) {
  otc_lowered plain = {0}, chosen = {0};
  otc_lower(&plan->fusion, s->step, (otc_site){0}, &plain);
  const otc_request *request =
      find_request(plan, s->step, plain.tc.name, inherited[s->step->group.members.at[0].store->id]);
  if (request && request->source) {
    s->lowered = otc_arena_copy(&plan->arena, &plain, sizeof plain);
    s->info.options_origin = OTC_USERS_OPTIONS;
    replace_code(s, request);
    return OTC_OK;
  }
  otc_status status = request ? lower_for_user(plan, s->step, &plain, request, &chosen) : OTC_OK;
  if (request ? !status : lower_as_tuned(plan, s->step, &plain, &chosen)) {
    s->lowered = otc_arena_copy(&plan->arena, &chosen, sizeof chosen);
    s->info.options_origin = request ? OTC_USERS_OPTIONS : OTC_TUNED_OPTIONS;
  }
  otc_tc_release(&plain.tc);
  return status;
}

void otc_report_unused_mappings(otc_engine *engine, const otc_plan_step *const *steps, int count) {
  otc_mappings *m = engine->mappings;
  if (!m || m->has_reported || engine->interprets) return;
  m->has_reported = true;
  for (const otc_request *request = m->named.at; request < OTC_END(m->named); request++)
    if (!request->is_used)
      otc_notify(engine, "the mapping names '%s', but no kernel has that name or that node", request->name);
  bool any_is_tuned = false;
  for (int i = 0; i < count; i++)
    any_is_tuned |= steps[i]->kernel && strcmp(steps[i]->info.options_origin, OTC_TUNED_OPTIONS) == 0;
  if (m->tuned.count && !any_is_tuned)
    otc_notify(engine, "the tuning file has nothing for these kernels and shapes on %s",
               otc_tuning_place(engine).text);
}
