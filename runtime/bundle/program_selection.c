/* Chooses the bundle's programs for a device and inputs, or says why there is none. */
#include "runtime/bundle/contents.h"

#include "kernels/compile/isa_levels.h"
#include "runtime/bundle/errata.h"
#include "runtime/bundle/messages.h"
#include "runtime/profile/clock.h"
#include "runtime/program/compile.h"
#include "runtime/session/survey.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- Which cases fit ---- */

static bool has_options(const otc_engine *engine) {
  const Otcb__Manifest *manifest = engine->bundle->manifest;
  return !engine->mappings && (!engine->exact_outputs || manifest->exact_outputs) &&
         engine->no_fuse == manifest->no_fuse && (engine->target.finite_math || !manifest->finite_math) &&
         (!engine->target.gpu || strcmp(engine->precision, manifest->precision) == 0);
}

/* 0 if the target's code does not run there; otherwise the higher, the better it does. */
static int closeness(const otc_engine *engine, const Otcb__Target *target) {
  if (engine->interprets) return 0;
  int (*rank)(const char *) = engine->target.gpu ? otc_gpu_architecture : otc_level_named;
  int theirs = rank(target->name);
  return theirs >= 0 && theirs <= rank(engine->architecture) ? theirs + 1 : 0;
}

/* An older GPU's plan has neither the newer one's mappings nor its code, so it is the last resort. */
static bool is_second_best(otc_engine *engine, const Otcb__Target *target) {
  if (!engine->target.gpu || strcmp(target->name, engine->architecture) == 0) return false;
  return engine->plans_only || otc_can_compile(engine);
}

static bool has_shape(const otc_bundle_case *c, const otc_bindings *bindings, int input) {
  const otc_shape *held = &c->inputs[input].tensor.shape, *asked = &bindings->feeds[input].tensor.shape;
  for (int axis = 0; held->rank == asked->rank && axis < held->rank; axis++) {
    otc_size_bounds bounds;
    if (!otc_range_of(c->shown.ranges, c->shown.range_count, bindings->sources[input][axis].name, &bounds))
      bounds = (otc_size_bounds){held->dims[axis], held->dims[axis]};
    if (asked->dims[axis] < bounds.low || asked->dims[axis] > bounds.high) return false;
  }
  return held->rank == asked->rank;
}

static bool has_inputs(const otc_bundle_case *c, const otc_bindings *bindings) {
  for (int i = 0; i < bindings->model->inputs.count; i++) {
    const otc_tensor *held = &c->inputs[i].tensor, *asked = &bindings->feeds[i].tensor;
    if (held->dtype != asked->dtype || !has_shape(c, bindings, i)) return false;
    if (held->data && (!asked->data || otc_tensor_bytes(asked) != otc_tensor_bytes(held) ||
                       memcmp(held->data, asked->data, otc_tensor_bytes(held)) != 0))
      return false;
  }
  return true;
}

bool otc_bundle_should_serve(otc_engine *engine, const otc_bindings *bindings) {
  const otc_bundle *bundle = engine->bundle;
  for (int i = 0; bundle && has_options(engine) && i < bundle->cases.count; i++) {
    const otc_bundle_case *c = &bundle->cases.at[i];
    if ((c->message->segmented || c->shown.range_count) && closeness(engine, c->target) &&
        has_inputs(c, bindings))
      return true;
  }
  return false;
}

bool otc_bundle_has_gpu_code(const otc_bundle *bundle, int architecture) {
  for (size_t i = 0; bundle && i < bundle->manifest->n_targets; i++) {
    int theirs = otc_gpu_architecture(bundle->manifest->targets[i]->name);
    if (theirs >= 0 && theirs <= architecture) return true;
  }
  return false;
}

otc_image otc_bundle_strided_copy(otc_engine *engine) {
  const Otcb__Target *best = NULL;
  for (size_t i = 0; engine->bundle && i < engine->bundle->manifest->n_targets; i++) {
    const Otcb__Target *target = engine->bundle->manifest->targets[i];
    if (target->strided_copy && closeness(engine, target) > (best ? closeness(engine, best) : 0))
      best = target;
  }
  otc_stored_kernel kernel;
  if (!best || is_second_best(engine, best)) return (otc_image){0};
  otc_status damage = otc_kernel_in(engine, best, best->strided_copy, &kernel);
  otc_status_free(damage);
  return damage ? (otc_image){0} : kernel.image;
}

/* ---- Taking a program ---- */

static bool starts_at(const Otcb__Program *message, otc_site site) {
  return message->body == (uint32_t)site.body && message->node == (uint32_t)site.node &&
         message->steps_done == (uint32_t)site.steps_done && message->is_iteration == site.is_iteration &&
         message->choice == (uint32_t)site.choice;
}

static const otc_bundle_program *origin_of(const otc_stored_entry *entry) {
  return &entry->program->engine->bundle->programs.at[entry->position];
}

static int closest_first(const void *a, const void *b) {
  const otc_stored_entry *x = a, *y = b;
  int order = closeness(y->program->engine, origin_of(y)->target) -
              closeness(x->program->engine, origin_of(x)->target);
  return order ? order : x->position - y->position;
}

otc_stored_programs otc_programs_in_bundle(otc_engine *engine, const otc_model *model, otc_site site,
                                           otc_arena *arena) {
  const otc_bundle *bundle = engine->bundle;
  otc_stored_programs found = {0};
  if (bundle->outdated)
    engine->obstacle = otc_first_failure(engine->obstacle, otc_fail("%s", bundle->outdated));
  for (int i = 0; has_options(engine) && i < bundle->programs.count; i++) {
    const otc_bundle_program *stored = &bundle->programs.at[i];
    if (!starts_at(stored->message, site) || !closeness(engine, stored->target)) continue;
    otc_stored_entry entry = {otc_empty_program(engine, model, site), i};
    otc_status status = otc_read_segment(stored->message, entry.program, &entry.sizes);
    if (status)
      otc_program_release(entry.program);
    else
      OTC_PUSH(arena, found, entry);
    engine->obstacle = otc_first_failure(engine->obstacle, status);
  }
  if (found.count) qsort(found.at, (size_t)found.count, sizeof *found.at, closest_first);
  return found;
}

void otc_release_stored_programs(otc_stored_programs *programs) {
  while (programs->count) otc_program_release(programs->at[--programs->count].program);
}

bool otc_is_outdone(const otc_stored_entry *entry) {
  return is_second_best(entry->program->engine, origin_of(entry)->target);
}

static bool may_have_errata(const otc_engine *engine) {
  return engine->bundle->manifest->revision < OTC_BUNDLE_REVISION && !engine->plans_only;
}

/* With no compiler such a program is all that there is, so it runs with a notice. */
static otc_status require_no_errata(otc_engine *engine, const otc_graph *graph) {
  const otc_node *node = otc_corrected_node(graph);
  if (!node) return OTC_OK;
  if (otc_can_compile(engine))
    return otc_fail("it predates a correction to node '%s' (%s)", node->name, node->op_type);
  if (!engine->has_told_errata)
    otc_notify(engine,
               "the bundle predates a correction to node '%s' (%s), and there is no compiler to apply it; "
               "export the model again",
               node->name, node->op_type);
  engine->has_told_errata = true;
  return OTC_OK;
}

static otc_status check_for_errata(const otc_program *stored, const otc_arrival *arrival) {
  otc_program *anew = otc_empty_program(stored->engine, stored->model, arrival->site);
  bool is_refused;
  otc_status failure = otc_compile(anew, arrival, &(otc_compile_options){OTC_EXACT_SIZES, true}, &is_refused);
  otc_status status = failure ? OTC_OK : require_no_errata(stored->engine, &anew->compilation->graph);
  otc_status_free(failure);
  otc_program_release(anew);
  return status;
}

/* Its steps are checked at the values that it was written with. */
static otc_status read_steps(otc_stored_entry *entry) {
  const otc_bundle_program *from = origin_of(entry);
  otc_sizes *sizes = &entry->program->segment.sizes;
  int64_t *asked = OTC_NEW(&sizes->arena, int64_t, sizes->symbols.count);
  for (int i = 0; i < sizes->symbols.count; i++) {
    asked[i] = sizes->symbols.at[i].value;
    otc_set_symbol(sizes, i, from->message->symbols[i]->value);
  }
  otc_status status = otc_read_plan(from, entry->sizes, entry->program);
  for (int i = 0; i < sizes->symbols.count; i++) otc_set_symbol(sizes, i, asked[i]);
  return status;
}

otc_status otc_open_stored_program(otc_stored_entry *entry, const otc_arrival *arrival) {
  otc_program *program = entry->program;
  otc_engine *engine = program->engine;
  if (entry->obstacle) return otc_fail("%s", entry->obstacle);
  if (program->stored) return OTC_OK;
  double start = otc_now_ms();
  otc_status status = may_have_errata(engine) ? check_for_errata(program, arrival) : OTC_OK;
  if (!status) status = read_steps(entry);
  if (status) entry->obstacle = otc_arena_printf(otc_arena_of(program), "%s", otc_status_message(status));
  program->plan_ms = otc_now_ms() - start;
  const char *target = origin_of(entry)->target->name;
  if (!status && engine->target.gpu && strcmp(target, engine->architecture) != 0 &&
      otc_is_model_start(program->model, arrival->site))
    otc_notify(engine, "the bundle has no plan for %s, and there is no NVRTC, so its plan for %s runs",
               engine->architecture, target);
  return status;
}

/* ---- Saying what is missing ---- */

static void print_inputs(const otc_model *model, const otc_feed *inputs, const otc_feed *tied,
                         otc_text *out) {
  enum { MAX_SHOWN = 8 };
  otc_text_printf(out, "(");
  for (int i = 0, shown = 0; i < model->inputs.count && shown <= MAX_SHOWN; i++) {
    const otc_tensor *tensor = &inputs[i].tensor;
    if (!inputs[i].bound) continue;
    if (shown++ == MAX_SHOWN) {
      otc_text_printf(out, ", ...");
      break;
    }
    otc_text_printf(out, "%s%s: %s%s", shown > 1 ? ", " : "", model->inputs.at[i].port.name,
                    otc_dtypes[tensor->dtype].name, otc_shape_text(&tensor->shape).text);
    int64_t count = tied[i].tensor.data && tensor->data ? otc_shape_count(&tensor->shape) : 0;
    for (int64_t k = 0; k < count && k < MAX_SHOWN; k++)
      otc_text_printf(out, "%s %.17g", k ? "" : " =",
                      otc_cast_scalar(otc_tensor_get(tensor, k), tensor->dtype, OTC_F64).f);
  }
  otc_text_printf(out, ")");
}

static void print_options(const char *precision, bool no_fuse, bool finite_math, otc_text *out) {
  otc_text_printf(out, " in %s%s%s", precision, no_fuse ? ", unfused" : "",
                  finite_math ? ", with finite math" : "");
}

static void print_contrast(otc_engine *engine, const otc_bindings *bindings, otc_text *out) {
  const otc_bundle *bundle = engine->bundle;
  const Otcb__Manifest *manifest = bundle->manifest;
  otc_text_printf(out, "the bundle holds");
  for (const otc_bundle_case *c = bundle->cases.at; c < OTC_END(bundle->cases); c++) {
    otc_text_printf(out, "%s %s ", c == bundle->cases.at ? "" : " and", c->target->name);
    print_inputs(bindings->model, c->inputs, c->inputs, out);
    for (const otc_size_range *range = c->shown.ranges; range < c->shown.ranges + c->shown.range_count;
         range++)
      otc_text_printf(out, "%s %s=%" PRId64 ":%" PRId64, range == c->shown.ranges ? " with" : ",",
                      range->name, range->low, range->high);
  }
  if (!has_options(engine)) print_options(manifest->precision, manifest->no_fuse, manifest->finite_math, out);
  otc_text_printf(out, "; %s ", engine->architecture);
  print_inputs(bindings->model, bindings->feeds, bundle->cases.at[0].inputs, out);
  if (!has_options(engine))
    print_options(engine->precision, engine->no_fuse, engine->target.finite_math, out);
  otc_text_printf(out, "%s%s was asked for", engine->exact_outputs ? " with exact outputs" : "",
                  engine->mappings ? " with a mapping or tuning file" : "");
  if (engine->obstacle)
    otc_text_printf(out, ", but that plan does not work here (%s)", otc_status_message(engine->obstacle));
  else if (otc_bundle_should_serve(engine, bindings))
    otc_text_printf(out, ", with values that lead to other steps");
}

bool otc_bundle_has_chosen_options(const otc_bundle *bundle) {
  for (int i = 0; bundle && i < bundle->programs.count; i++) {
    const Otcb__Plan *plan = bundle->programs.at[i].message->plan;
    for (size_t s = 0; plan && s < plan->n_steps; s++)
      if (plan->steps[s]->launch &&
          strcmp(plan->steps[s]->launch->options_origin, OTC_HEURISTIC_OPTIONS) != 0)
        return true;
  }
  return false;
}

otc_status otc_announce_compiling(otc_engine *engine, const otc_bindings *bindings) {
  if (!engine->bundle || engine->interprets || engine->plans_only) return OTC_OK;
  otc_text contrast = {0};
  print_contrast(engine, bindings, &contrast);
  otc_status_free(engine->obstacle);
  engine->obstacle = OTC_OK;
  otc_status status = otc_require_compiler(engine);
  if (status)
    status = otc_context(status, "%s, and there is no compiler to recompile its graph", contrast.data);
  else
    otc_notify(engine, "%s, so it is recompiled from its graph", contrast.data);
  otc_text_release(&contrast);
  return status;
}
