/* The public functions on sessions. */
#include "runtime/session/session.h"
#include "runtime/session/state.h"

#include "runtime/api/unsupported.h"
#include "runtime/bundle/bundle.h"
#include "runtime/profile/clock.h"
#include "runtime/profile/peaks.h"
#include "runtime/session/capture.h"
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  otc_session *session;
  const otc_options *options;
} opening;

static otc_status open_engine(void *context) {
  const opening *o = context;
  return otc_engine_open(&o->session->engine, o->options, o->session->bindings.model->shared->bundle);
}

otc_status otc_session_create(const otc_model *model, const otc_options *options, otc_session **out) {
  OTC_REQUIRE(model && out);
  *out = NULL;
  /* A program that was built against an earlier header has fewer fields. */
  otc_options known = {0};
  if (options && (options->struct_size < sizeof options->struct_size || options->struct_size > sizeof known))
    return otc_fail("the options did not start from this version's OTC_OPTIONS_INIT");
  if (options) memcpy(&known, options, options->struct_size);
  OTC_TRY(otc_require_support(model));
  OTC_TRY(otc_inherit_options(model->shared->bundle, &known));
  otc_session *session = calloc(1, sizeof *session);
  if (!session) return otc_fail("out of memory");
  session->bindings = otc_bindings_for(model);
  otc_seed_runs(&session->bindings, known.seed);
  double start = otc_now_ms();
  otc_status status = otc_with_stack(OTC_COMPILER_STACK, open_engine, &(opening){session, &known});
  session->open_ms = otc_now_ms() - start;
  session->outputs = otc_outputs_for(&session->engine, model, &session->bindings.arena);
  session->programs = (otc_program_cache){&session->engine, &session->bindings, session->engine.bundle,
                                          known.fixed_sizes, session->engine.interprets};
  session->runner = (otc_runner){&session->engine, &session->bindings, &session->programs};
  if (status)
    otc_session_free(session);
  else
    *out = session;
  return status;
}

void otc_session_free(otc_session *session) {
  if (!session) return;
  otc_status lost = otc_engine_enter(&session->engine);
  otc_release_captured_plans(&session->engine);
  otc_forget_programs(session);
  if (!lost) otc_engine_leave(&session->engine);
  otc_status_free(lost);
  otc_outputs_release(&session->outputs);
  otc_bindings_release(&session->bindings);
  otc_engine_close(&session->engine);
  otc_release_holds(&session->holds);
  otc_profiler_release(&session->profiler);
  free(session);
  malloc_trim(0); /* or the heap keeps all that lies below its last block in use */
}

const char *otc_session_device(const otc_session *session) { return session ? session->engine.name : NULL; }

const char *otc_session_device_detail(const otc_session *session) {
  return session ? session->engine.detail : NULL;
}

const char *otc_session_precision(const otc_session *session) {
  return session ? session->engine.precision : NULL;
}

int64_t otc_session_kernels_compiled(const otc_session *session) {
  return session ? session->engine.kernels_compiled : 0;
}

otc_status otc_session_bind(otc_session *session, const char *name, const DLTensor *tensor) {
  OTC_REQUIRE(session && name);
  return otc_bind(&session->bindings, &session->engine, name, tensor);
}

otc_status otc_session_bind_random(otc_session *session, const char *name, int rank, const int64_t *shape,
                                   uint64_t seed) {
  OTC_REQUIRE(session && name && (shape || !rank));
  return otc_bind_random(&session->bindings, name, rank, shape, seed);
}

static void list_carries(otc_session *session) {
  otc_carries *carries = &session->programs.carries;
  if (!carries->at) carries->at = OTC_NEW(&session->bindings.arena, otc_carry, session->outputs.count);
  otc_list_carries(&session->outputs, carries);
}

otc_status otc_session_bind_output(otc_session *session, const char *name, const DLTensor *tensor) {
  OTC_REQUIRE(session && name);
  OTC_TRY(otc_bind_output(&session->outputs, session->bindings.model, name, tensor));
  list_carries(session);
  return OTC_OK;
}

otc_status otc_session_carry(otc_session *session, const char *output, const char *input) {
  OTC_REQUIRE(session && output);
  OTC_TRY(otc_carry_output(&session->outputs, session->bindings.model, output, input));
  list_carries(session);
  return OTC_OK;
}

otc_status otc_session_resume(otc_session *session, const char *input) {
  OTC_REQUIRE(session && input);
  return otc_resume_state(&session->bindings, &session->engine, input);
}

static otc_status require_device(const otc_engine *engine) {
  if (!engine->plans_only) return OTC_OK;
  return otc_fail("the session only plans for the target %s; to run, name a device instead", engine->name);
}

/* Also reports what went wrong in runs that were enqueued. */
static otc_status wait(void *context) {
  otc_session *session = context;
  otc_engine *engine = &session->engine;
  const otc_plan_cache *plans = &session->programs.plans;
  for (int i = 0; i < plans->count; i++)
    if (plans->at[i]->unchecked) otc_engine_defer(engine, otc_plan_check(plans->at[i]));
  if (session->plan && session->plan->unchecked) otc_engine_defer(engine, otc_plan_check(session->plan));
  otc_check_replays(engine);
  otc_status deferred = engine->deferred;
  engine->deferred = OTC_OK;
  return otc_first_failure(deferred, otc_uses_host_memory(engine) ? OTC_OK : otc_device_wait(engine->device));
}

static otc_status enqueue(otc_session *session, void *stream) {
  otc_device *device = session->engine.device;
  if (otc_uses_host_memory(&session->engine)) return otc_session_act(session, OTC_ENQUEUE);
  bool is_captured;
  OTC_TRY(device->ops->is_capturing(device, stream, &is_captured));
  if (is_captured) {
    /* Nothing in the graph can wait for earlier runs. */
    otc_engine_defer(&session->engine, wait(session));
    OTC_TRY(otc_capture_run(session, stream), "the run cannot be captured into a CUDA graph");
    return OTC_OK;
  }
  otc_status status = device->ops->borrow_stream(device, stream);
  if (!status) status = otc_session_act(session, OTC_ENQUEUE);
  return otc_first_failure(status, device->ops->return_stream(device));
}

typedef struct {
  otc_session *session;
  otc_action action;
  void *stream;
  bool has_waited;
} request;

static otc_status serve(void *context) {
  request *r = context;
  otc_session *session = r->session;
  otc_action action = r->action;
  otc_engine *engine = &session->engine;
  otc_status status = action == OTC_ENQUEUE ? enqueue(session, r->stream) : otc_session_act(session, action);
  /* Planning alone gives the device no work, and must not hold up runs that are enqueued. */
  r->has_waited = action != OTC_ENQUEUE && !session->is_idle;
  if (r->has_waited) status = otc_first_failure(status, wait(session));
  otc_trim_blocks(&engine->blocks, engine->device);
  otc_trim_blocks(&engine->host_blocks, NULL);
  return status;
}

static otc_status on_device(otc_session *session, otc_action action, void *stream) {
  if (action > OTC_PLAN) OTC_TRY(require_device(&session->engine));
  request r = {session, action, stream};
  otc_status status = otc_engine_do_cancellably(&session->engine, serve, &r);
  if (r.has_waited) otc_release_holds(&session->holds);
  return status;
}

otc_status otc_session_plan(otc_session *session) {
  OTC_REQUIRE(session);
  return on_device(session, OTC_PLAN, NULL);
}

otc_status otc_session_try_plan(otc_session *session) {
  OTC_REQUIRE(session);
  return on_device(session, OTC_TRY_PLAN, NULL);
}

otc_status otc_session_survey(otc_session *session) {
  OTC_REQUIRE(session);
  return on_device(session, OTC_SURVEY, NULL);
}

typedef struct {
  otc_session *session;
  const otc_size_range *ranges;
  size_t count;
} compilation;

static otc_status compile_ahead(void *context) {
  const compilation *c = context;
  return otc_compile_ahead(c->session, c->ranges, c->count);
}

otc_status otc_session_compile(otc_session *session, const otc_size_range *ranges, size_t count) {
  OTC_REQUIRE(session && (ranges || !count));
  OTC_TRY(require_device(&session->engine));
  return otc_engine_do_cancellably(&session->engine, compile_ahead, &(compilation){session, ranges, count});
}

otc_status otc_session_verify(otc_session *session) {
  OTC_REQUIRE(session);
  return on_device(session, OTC_VERIFY, NULL);
}

otc_status otc_session_run(otc_session *session) {
  OTC_REQUIRE(session);
  return on_device(session, OTC_RUN, NULL);
}

otc_status otc_session_enqueue(otc_session *session, void *stream) {
  OTC_REQUIRE(session);
  return on_device(session, OTC_ENQUEUE, stream);
}

otc_status otc_session_wait(otc_session *session) {
  OTC_REQUIRE(session);
  otc_status status = otc_engine_do(&session->engine, wait, session);
  otc_release_holds(&session->holds);
  return status;
}

otc_status otc_session_hold(otc_session *session, void (*release)(void *context), void *context) {
  OTC_REQUIRE(session && release);
  return otc_hold_for_work(&session->holds, &session->engine, (otc_held){release, context});
}

typedef struct {
  otc_engine *engine;
  otc_output *output;
} shown_state;

static otc_status show_state(void *context) {
  const shown_state *state = context;
  return otc_show_state(state->engine, state->output);
}

/* A failure leaves the output without data, and the next run or wait reports it. */
static void copy_state_densely(otc_engine *engine, otc_output *output) {
  otc_status status = otc_engine_do(engine, show_state, &(shown_state){engine, output});
  if (status) output->view.data = NULL;
  output->needs_dense_copy = false;
  otc_engine_defer(engine, status);
}

const DLTensor *otc_session_output(const otc_session *session, size_t index) {
  bool exists = session && session->executed && index < (size_t)session->outputs.count;
  if (exists && session->outputs.at[index].needs_dense_copy)
    copy_state_densely(session->outputs.engine, &session->outputs.at[index]);
  return exists ? &session->outputs.at[index].view : NULL;
}

void *otc_session_take_output(otc_session *session, size_t index) {
  return otc_session_output(session, index) ? otc_detach_output(&session->outputs, (int)index) : NULL;
}

const otc_step_info *otc_session_step(const otc_session *session, size_t index) {
  const otc_executed_steps *executed = session ? session->executed : NULL;
  return executed && index < (size_t)executed->steps.count ? &executed->steps.at[index]->info : NULL;
}

typedef struct {
  otc_session *session;
  const otc_plan_step *step; /* NULL for all */
  const char *stage;
  char **text;
} printing;

static bool is_current(const otc_session *session) {
  return session->executed && session->planned_version == session->bindings.version;
}

static otc_status print_stage(void *context) {
  const printing *p = context;
  otc_text printed = {0};
  otc_status status = p->step
                          ? otc_print_step(p->step, p->stage, &printed)
                          : otc_print_stage(p->session->executed, &p->session->engine, p->stage, &printed);
  if (!status) *p->text = otc_text_take(&printed);
  otc_text_release(&printed);
  return status;
}

otc_status otc_session_stage(otc_session *session, const char *stage, char **text) {
  OTC_REQUIRE(session && stage && text);
  *text = NULL;
  if (!session->is_surveyed || !is_current(session)) OTC_TRY(otc_session_plan(session));
  return otc_with_stack(OTC_COMPILER_STACK, print_stage, &(printing){session, NULL, stage, text});
}

otc_status otc_session_step_stage(otc_session *session, size_t index, const char *stage, char **text) {
  OTC_REQUIRE(session && stage && text);
  *text = NULL;
  /* Planning again would cost a dynamic model a run. */
  if (!is_current(session)) OTC_TRY(otc_session_plan(session));
  const otc_executed_steps *executed = session->executed;
  if (index >= (size_t)executed->steps.count)
    return otc_fail("there is no step %zu: the plan has %d", index, executed->steps.count);
  return otc_with_stack(OTC_COMPILER_STACK, print_stage,
                        &(printing){session, executed->steps.at[index], stage, text});
}

otc_status otc_session_profile(otc_session *session, int warmup, int iterations, const otc_profile **out) {
  OTC_REQUIRE(session && out);
  *out = NULL;
  if (warmup < 0 || iterations < 1)
    return otc_fail("a profile needs 0 or more warm-up runs and 1 or more iterations, not %d and %d", warmup,
                    iterations);
  otc_profiler_release(&session->profiler);
  session->profiler = (otc_profiler){warmup, iterations, .result.open_ms = session->open_ms};
  OTC_TRY(on_device(session, OTC_PROFILE, NULL));
  *out = &session->profiler.result;
  return OTC_OK;
}

static otc_status measure_bandwidth(otc_session *session, bool only_reads, double *bytes_per_second) {
  *bytes_per_second = 0;
  OTC_TRY(require_device(&session->engine));
  OTC_TRY(otc_measure_copy(&session->engine, only_reads, bytes_per_second), "measuring the %s bandwidth",
          only_reads ? "read" : "copy");
  return OTC_OK;
}

otc_status otc_session_measure_copy(otc_session *session, double *bytes_per_second) {
  OTC_REQUIRE(session && bytes_per_second);
  return measure_bandwidth(session, false, bytes_per_second);
}

otc_status otc_session_measure_read(otc_session *session, double *bytes_per_second) {
  OTC_REQUIRE(session && bytes_per_second);
  return measure_bandwidth(session, true, bytes_per_second);
}

otc_status otc_session_measure_matmul(otc_session *session, DLDataType type, double *flops_per_second) {
  OTC_REQUIRE(session && flops_per_second);
  *flops_per_second = 0;
  OTC_TRY(require_device(&session->engine));
  OTC_TRY(otc_measure_matmul(&session->engine, otc_dtype_from_dlpack(type), flops_per_second),
          "measuring the matmul rate");
  return OTC_OK;
}
