/* The public functions that write a bundle. */
#include "runtime/bundle/writer.h"

#include "runtime/api/destinations.h"
#include "runtime/bundle/contents.h"
#include "runtime/bundle/errata.h"
#include "runtime/session/session.h"
#include "runtime/session/survey.h"
#include "runtime/tuning/mappings.h"
#include <stdlib.h>
#include <string.h>

otc_status otc_export_begin(const otc_model *model, const char *path, otc_export **out) {
  OTC_REQUIRE(model && path && out);
  *out = NULL;
  OTC_TRY(otc_require_not_model_file(model, path));
  otc_export *e = calloc(1, sizeof *e);
  if (!e) return otc_fail("out of memory");
  e->model = model;
  e->manifest = OTC_MESSAGE(&e->arena, manifest);
  e->manifest->format = OTC_BUNDLE_FORMAT;
  e->manifest->revision = OTC_BUNDLE_REVISION;
  e->manifest->producer = "onnx-tc " OTC_VERSION;
  e->manifest->planner = (char *)otc_planner_version;
  e->manifest->rounded = model->shared->bundle && model->shared->bundle->manifest->rounded;
  e->container = (otc_container){&e->arena, e->manifest};
  otc_status status = otc_create_container(&e->container, path);
  if (status)
    otc_export_free(e);
  else
    *out = e;
  return status;
}

void otc_export_free(otc_export *bundle) {
  if (!bundle) return;
  otc_end_replacement(&bundle->container.file);
  otc_arena_release(&bundle->arena);
  free(bundle);
}

static otc_status agree_on_options(otc_export *e, const otc_engine *engine) {
  Otcb__Manifest *manifest = e->manifest;
  if (!manifest->n_targets) {
    manifest->precision = otc_text_out(&e->arena, engine->precision);
    manifest->no_fuse = engine->no_fuse;
    manifest->finite_math = engine->target.finite_math;
  }
  manifest->exact_outputs = engine->exact_outputs && (!manifest->n_targets || manifest->exact_outputs);
  if (strcmp(manifest->precision, engine->precision) == 0 && manifest->no_fuse == engine->no_fuse &&
      manifest->finite_math == engine->target.finite_math)
    return OTC_OK;
  return otc_fail("the sessions of one bundle must have the same precision, no_fuse and finite_math");
}

static Otcb__Target *target_named(otc_export *e, const char *name) {
  for (size_t i = 0; i < e->manifest->n_targets; i++)
    if (strcmp(e->manifest->targets[i]->name, name) == 0) return e->manifest->targets[i];
  Otcb__Target *target = OTC_ADD_MESSAGE(&e->arena, e->manifest, targets, target);
  target->name = otc_text_out(&e->arena, name);
  return target;
}

typedef struct {
  otc_export *bundle;
  otc_session *session;
  const otc_size_range *ranges;
  size_t range_count;
} addition;

/* The first program holds for the values of the inputs that it is tied to. */
static otc_status describe_case(const addition *a, const otc_program *first, Otcb__Case *out) {
  otc_arena *arena = &a->bundle->arena;
  const otc_bindings *bindings = &a->session->bindings;
  for (int i = 0; i < bindings->model->inputs.count; i++) {
    Otcb__Case__Input *input = OTC_ADD_MESSAGE(arena, out, inputs, case__input);
    const otc_tensor *tensor = &bindings->feeds[i].tensor;
    const void *values = first->segment.inputs.at[i].values;
    if (!bindings->feeds[i].bound) continue;
    input->type = (char *)otc_dtypes[tensor->dtype].name;
    OTC_SET_ARRAY(arena, input, shape, tensor->shape.dims, tensor->shape.rank);
    input->values.len = values ? otc_tensor_bytes(tensor) : 0;
    OTC_TRY(otc_arena_large(arena, values, input->values.len, (void **)&input->values.data));
  }
  for (const otc_size_range *range = a->ranges; a->range_count && range < a->ranges + a->range_count;
       range++) {
    Otcb__Case__Range *added = OTC_ADD_MESSAGE(arena, out, ranges, case__range);
    *added = (Otcb__Case__Range){added->base, otc_text_out(arena, range->name), range->low, range->high};
  }
  out->segmented = !otc_is_whole_model(first->model, &first->segment);
  return OTC_OK;
}

static bool is_new_message(otc_export *e, const Otcb__Target *target, const ProtobufCMessage *message) {
  uint8_t *packed = otc_or_abort(malloc(protobuf_c_message_get_packed_size(message) + 1));
  otc_digest key =
      otc_digest_text(otc_digest_of(packed, protobuf_c_message_pack(message, packed)), target->name);
  free(packed);
  if (otc_table_get(&e->messages, key)) return false;
  otc_table_put(&e->messages, &e->arena, key, message);
  return true;
}

static otc_status write_case(const addition *a, const otc_executed_steps *executed) {
  otc_export *e = a->bundle;
  otc_report_unused_mappings(&a->session->engine, executed->steps.at, executed->steps.count);
  Otcb__Target *target = target_named(e, a->session->engine.architecture);
  Otcb__Case *added = OTC_ADD_MESSAGE(&e->arena, target, cases, case);
  OTC_TRY(describe_case(a, executed->plans.at[0]->program, added));
  target->n_cases -= !is_new_message(e, target, &added->base);
  for (int i = 0; i < executed->plans.count; i++) {
    otc_plan *plan = executed->plans.at[i];
    Otcb__Program *program = OTC_ADD_MESSAGE(&e->arena, target, programs, program);
    OTC_TRY(otc_write_program(e, plan, otc_first_step_of(executed, plan), target, program));
    target->n_programs -= !is_new_message(e, target, &program->base);
  }
  return OTC_OK;
}

/* The CPU runs the model itself for any level: the interpreter would take far longer. */
static otc_status write_one_run(const addition *a, otc_runner *runner, otc_status obstacle) {
  otc_engine *engine = runner->engine;
  if (a->range_count) return otc_fail("the ranges cannot be exported: %s", otc_status_message(obstacle));
  otc_notify(engine, "the bundle holds only the steps that these inputs' values lead to, since %s",
             otc_status_message(obstacle));
  otc_variables outputs = {0};
  bool plans_only = engine->plans_only;
  engine->plans_only = !engine->device;
  otc_renew_random_inputs(runner->bindings);
  otc_prepare_random_inputs(runner);
  otc_status status = otc_run_model(runner, OTC_JUST_RUN, &outputs);
  otc_release_variables(&outputs);
  otc_hide_random_inputs(runner->bindings);
  engine->plans_only = plans_only;
  return status ? status : write_case(a, &runner->executed);
}

/* Compiles as a new session with fixed_sizes would, but with a symbol for each size that has a range. */
static otc_status add_afresh(void *context) {
  enum { MOST_FOR_ONE_SHAPE = 256 };
  const addition *a = context;
  otc_engine *engine = &a->session->engine;
  otc_bindings *bindings = &a->session->bindings;
  otc_program_cache programs = {engine, bindings, .fixed_sizes = true, .keeps = true,
                                .has_ranges = a->range_count};
  otc_runner runner = {engine, bindings, &programs};
  otc_survey_request survey = {OTC_SURVEY_ALL_SIZES, a->ranges, a->range_count,
                               a->range_count ? OTC_MAX_EXECUTED_PLANS - 1 : MOST_FOR_ONE_SHAPE};
  otc_status status = otc_gather_inputs(bindings, engine, false);
  if (!status) status = otc_gather_inputs(bindings, engine, true);
  if (!status) status = otc_survey(&runner, &survey);
  if (!status)
    status = survey.obstacle ? write_one_run(a, &runner, survey.obstacle) : write_case(a, &survey.steps);
  if (engine->device) status = otc_first_failure(status, otc_device_wait(engine->device));
  otc_end_survey(&survey);
  otc_runner_release(&runner);
  otc_program_cache_release(&programs);
  return status;
}

static otc_status add(addition *a) {
  otc_export *e = a->bundle;
  otc_session *session = a->session;
  if (session->bindings.model != e->model) return otc_fail("the session is of another model than the export");
  OTC_TRY(otc_session_check_writes(session, &e->container.file.path, 1, NULL, 0));
  if (session->engine.interprets) return otc_fail("the ref device has no kernels to export");
  if (!e->manifest->n_targets && !session->engine.mappings &&
      otc_bundle_has_chosen_options(session->engine.bundle))
    otc_notify(&session->engine,
               "the bundle's kernels have tuned or user's options, which a new one gets only "
               "from the same mapping and tuning file");
  OTC_TRY(agree_on_options(e, &session->engine));
  OTC_TRY(otc_require_all_bound(&session->bindings));
  OTC_TRY(otc_check_ranges(&session->bindings, a->ranges, a->range_count));
  return otc_engine_do_cancellably(&session->engine, add_afresh, a);
}

static otc_status require_open(const otc_export *e) {
  return e->is_over ? otc_fail("the export has already failed or finished") : OTC_OK;
}

otc_status otc_export_add(otc_export *bundle, otc_session *session) {
  return otc_export_add_ranges(bundle, session, NULL, 0);
}

otc_status otc_export_add_ranges(otc_export *bundle, otc_session *session, const otc_size_range *ranges,
                                 size_t count) {
  OTC_REQUIRE(bundle && session && (ranges || !count));
  OTC_TRY(require_open(bundle));
  otc_status status = add(&(addition){bundle, session, ranges, count});
  bundle->is_over = status != OTC_OK;
  return status;
}

static otc_status write_model(void *bundle) { return otc_write_model(bundle); }

otc_status otc_export_finish(otc_export *bundle) {
  OTC_REQUIRE(bundle);
  OTC_TRY(require_open(bundle));
  if (!bundle->manifest->n_targets) return otc_fail("nothing has been added to the export");
  bundle->is_over = true;
  OTC_TRY(otc_with_stack(OTC_COMPILER_STACK, write_model, bundle));
  return otc_commit_container(&bundle->container);
}
