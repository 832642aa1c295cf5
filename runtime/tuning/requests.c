/* Finds the options for each of a program's kernels, and lowers it with them. */
#include "runtime/tuning/mappings.h"

#include "runtime/tuning/tuning_file.h"
#include <string.h>

static otc_request *request_named(otc_mappings *m, const char *name) {
  for (otc_request *request = m->named.at; request < OTC_END(m->named); request++)
    if (strcmp(request->name, name) == 0) return request;
  return NULL;
}

/* The user's code has the arguments of one kernel, and so fits no other. */
static otc_request *request_by_symbolic_name(otc_mappings *m, const otc_program *symbolic,
                                             const char *first_node) {
  for (int i = 0; symbolic && i < symbolic->steps.count; i++) {
    const otc_step_info *info = &symbolic->steps.at[i].info;
    otc_request *request =
        info->node_count && info->nodes[0] == first_node ? request_named(m, info->detail) : NULL;
    if (request && !request->source) return request;
  }
  return NULL;
}

static otc_request *find_request(otc_program *program, const otc_program *symbolic, const otc_step *step,
                                 const char *kernel, otc_request *inherited) {
  otc_mappings *m = program->engine->mappings;
  otc_fusion *fusion = &program->compilation->fusion;
  otc_request *request = request_named(m, kernel);
  int count;
  const int *nodes = otc_step_nodes(fusion, step, &fusion->arena, &count);
  if (!request && count)
    request = request_by_symbolic_name(m, symbolic, program->model->nodes.at[nodes[0]].name);
  for (int i = 0; !request && i < count; i++)
    request = request_named(m, program->model->nodes.at[nodes[i]].name);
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

otc_request **otc_apply_outer_fusion(otc_program *program, const otc_program *symbolic) {
  otc_fusion *fusion = &program->compilation->fusion;
  otc_request **inherited = OTC_NEW(otc_arena_of(program), otc_request *, fusion->stores.count);
  bool regroups = false;
  for (int s = 0; program->engine->mappings->has_user_options && s < fusion->steps.count; s++) {
    otc_step *step = fusion->steps.at[s];
    if (!otc_has_group(step)) continue;
    otc_lowered plain = {0};
    otc_lower(fusion, step, &plain);
    otc_request *request = find_request(program, symbolic, step, plain.tc.name, NULL);
    otc_tc_release(&plain.tc);
    otc_fusion_strategy strategy =
        request && !request->source ? options_of(request, &program->compilation->target, 0).outer_fusion : 0;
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

static otc_status lower_for_user(otc_program *program, otc_step *step, const otc_lowered *plain,
                                 const otc_request *request, otc_lowered *out) {
  otc_status status = OTC_OK;
  for (int geometry = 0; geometry < (request->preset ? OTC_PRESET_GEOMETRIES : 1); geometry++) {
    otc_status_free(status);
    otc_kernel_options options = options_of(request, &program->compilation->target, geometry);
    status = otc_lower_with(&program->compilation->fusion, step, plain, &options, out);
    if (!status) return OTC_OK;
  }
  return otc_context(status, "the options of kernel %s", plain->tc.name);
}

/* The user's code has the generated kernel's arguments, and its launch unless the options give another. */
static void replace_code(otc_lowered *kernel, const otc_request *request) {
  kernel->source = request->source;
  kernel->blocks = request->options.blocks;
  kernel->threads = request->options.threads[OTC_X];
  kernel->instance = otc_digest_int(
      otc_digest_int(otc_digest_text(kernel->instance, request->source), kernel->blocks), kernel->threads);
}

/* A release may refuse what an earlier one found. */
static bool lower_as_tuned(otc_program *program, otc_step *step, const otc_lowered *plain, otc_lowered *out) {
  otc_engine *engine = program->engine;
  const otc_kernel_options *tuned = otc_table_get(&engine->mappings->tuned, otc_tuning_key(engine, plain));
  otc_status refusal =
      tuned ? otc_lower_with(&program->compilation->fusion, step, plain, tuned, out) : OTC_OK;
  if (refusal)
    otc_notify(engine, "the tuned options of kernel %s are left out: %s", plain->tc.name,
               otc_status_message(refusal));
  otc_status_free(refusal);
  return tuned && !refusal;
}

otc_status otc_lower_as_asked(otc_program *program, const otc_program *symbolic, otc_step *step,
                              otc_request *const *inherited, otc_lowered *out, const char **options_origin) {
  otc_lowered plain = {0};
  otc_lower(&program->compilation->fusion, step, &plain);
  const otc_request *request =
      find_request(program, symbolic, step, plain.tc.name, inherited[step->group.members.at[0].store->id]);
  if (request && request->source) {
    *out = plain;
    *options_origin = OTC_USERS_OPTIONS;
    replace_code(out, request);
    return OTC_OK;
  }
  otc_status status = request ? lower_for_user(program, step, &plain, request, out) : OTC_OK;
  if (request ? !status : lower_as_tuned(program, step, &plain, out))
    *options_origin = request ? OTC_USERS_OPTIONS : OTC_TUNED_OPTIONS;
  else
    *out = (otc_lowered){0};
  otc_tc_release(&plain.tc);
  return status;
}

otc_status otc_has_loop_options(otc_program *program, const otc_program *symbolic, otc_step *step,
                                bool *has_options) {
  otc_lowered plain = {0};
  if (!program->engine->mappings->has_user_options || !otc_lower(&program->compilation->fusion, step, &plain))
    return OTC_OK;
  *has_options = find_request(program, symbolic, step, plain.tc.name, NULL);
  otc_status status = request_named(program->engine->mappings, plain.tc.name)
                          ? otc_fail("kernel %s is tiled, and takes no options or source; name one of its "
                                     "nodes to get kernels that do",
                                     plain.tc.name)
                          : OTC_OK;
  otc_tc_release(&plain.tc);
  return status;
}

bool otc_has_tuned_contractions(const otc_program *program) {
  bool is_tuned = false;
  for (int i = 0; program->compilation && i < program->compilation->choices.made.count; i++)
    is_tuned |= program->compilation->choices.made.at[i].is_tuned;
  return is_tuned;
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
    any_is_tuned |=
        (steps[i]->plan && otc_has_tuned_contractions(steps[i]->plan->program)) ||
        (otc_is_kernel(steps[i]) && strcmp(steps[i]->info.options_origin, OTC_TUNED_OPTIONS) == 0);
  if ((m->tuned.count || m->generated.count) && !any_is_tuned)
    otc_notify(engine, "the tuning file has nothing for these kernels and shapes on %s",
               otc_tuning_place(engine).text);
}
