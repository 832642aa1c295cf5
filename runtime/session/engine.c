#include "runtime/session/engine.h"

#include "kernels/compile/cache.h"
#include "kernels/compile/isa_levels.h"
#include "runtime/bundle/bundle.h"
#include "runtime/tuning/mappings.h"
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Kernels and prepared calls outlive their programs and plans, since other sizes will want them. */
enum { SPARE_KERNEL_BYTES = 16 << 20, SPARE_ROUTINE_BYTES = 64 << 20 };
enum { MAX_THREADS = 1024, OLDEST_ARCHITECTURE = 50 };

/* Round figures for a data-centre GPU and a few processor cores. They are not measured on the device at hand,
 * so that a model's steps, and with them its results, do not depend on the machine. */
static otc_target describe_gpu(int architecture) {
  enum { KEPT_BY_A_BLOCK = 1 << 15, FIRST_WITH_CLUSTERS = 90, PORTABLE_CLUSTER = 8 };
  int blocks = architecture >= FIRST_WITH_CLUSTERS ? PORTABLE_CLUSTER : 1;
  int64_t kept = (int64_t)KEPT_BY_A_BLOCK * blocks;
  return (otc_target){true,
                      architecture,
                      .launch_us = 3,
                      .bytes_per_us = 2e6,
                      .operations_per_us = 2e7,
                      .cluster_blocks = blocks,
                      .split = {kept + 1, .few_rows = 64, .kept_row = kept, .column_part = 256,
                                .large_columns = 1 << 19, .aligns_columns = true}};
}

static const otc_target cpu = {
    false,
    .launch_us = 1,
    .bytes_per_us = 2e4,
    .operations_per_us = 5e4,
    .cluster_blocks = 1,
    .split = {1 << 17, .few_rows = 8, .kept_row = 1 << 20, .column_part = 64, .large_columns = 1 << 21}};

/* The number that is all the text after `prefix`, or -1. */
static int number_after(const char *text, const char *prefix) {
  enum { MAX_DIGITS = 6 };
  if (strncmp(text, prefix, strlen(prefix)) != 0) return -1;
  text += strlen(prefix);
  size_t digits = strspn(text, "0123456789");
  return digits && digits <= MAX_DIGITS && !text[digits] ? (int)strtol(text, NULL, 10) : -1;
}

int otc_gpu_architecture(const char *name) { return number_after(name, "sm_"); }

/* NVRTC is asked for now, so that a caller can still choose another device. */
static otc_status open_gpu(otc_engine *engine, int ordinal) {
  OTC_TRY(otc_cuda_open(ordinal, &engine->device));
  if (otc_bundle_has_gpu_code(engine->bundle, otc_gpu_architecture(engine->device->target))) return OTC_OK;
  otc_status status = otc_require_compiler(engine);
  if (!status) return OTC_OK;
  if (engine->bundle)
    status = otc_context(status, "the bundle holds no code that runs on %s", engine->device->target);
  engine->device->ops->destroy(engine->device);
  engine->device = NULL;
  return status;
}

static otc_status open_automatically(otc_engine *engine, int threads) {
  otc_status no_gpu = open_gpu(engine, 0);
  if (!no_gpu) return OTC_OK;
  otc_status status = otc_cpu_open(threads, &engine->device);
  if (!status)
    engine->detail = otc_arena_printf(&engine->arena, "%s; not cuda: %s", engine->device->detail,
                                      otc_status_message(no_gpu));
  otc_status_free(no_gpu);
  return status;
}

static otc_status open_device(otc_engine *engine, const char *name, int threads) {
  int ordinal = strcmp(name, "cuda") == 0 ? 0 : number_after(name, "cuda:");
  if (ordinal >= 0) return open_gpu(engine, ordinal);
  if (strcmp(name, "cpu") == 0) return otc_cpu_open(threads, &engine->device);
  if (strcmp(name, "auto") == 0) return open_automatically(engine, threads);
  if (strcmp(name, "ref") != 0)
    return otc_fail("the device must be auto, cuda, cuda:N, cpu or ref, not '%s'", name);
  engine->interprets = true;
  engine->name = "ref";
  engine->detail = "the interpreter";
  return OTC_OK;
}

static otc_status open_target(otc_engine *engine, const char *name, int threads) {
  engine->plans_only = true;
  engine->name = otc_arena_printf(&engine->arena, "%s", name);
  engine->detail = "a target to plan for";
  if (strcmp(name, "cpu") != 0) engine->architecture = engine->name;
  if (strcmp(name, "cpu") == 0 || otc_level_named(name) >= 0) return otc_cpu_open(threads, &engine->device);
  if (otc_gpu_architecture(name) >= OLDEST_ARCHITECTURE) return OTC_OK;
  return otc_fail("the target must be cpu, a level from %s up, or a GPU architecture such as sm_90, not '%s'",
                  otc_level_name(0), name);
}

/* A child would wait for ever for OpenMP's threads, which a fork does not copy. They start again when needed.
 */
static void end_idle_threads(void) { omp_pause_resource_all(omp_pause_soft); }
static void prepare_for_forks(void) { pthread_atfork(end_idle_threads, NULL, NULL); }

otc_status otc_engine_open(otc_engine *engine, const otc_options *options, const otc_bundle *bundle) {
  *engine = (otc_engine){.bundle = bundle,
                         .kernels = {SPARE_KERNEL_BYTES},
                         .routines = {SPARE_ROUTINE_BYTES},
                         .no_fuse = options->no_fuse,
                         .no_cuda_graphs = options->no_cuda_graphs,
                         .progress = {options->progress, options->progress_context},
                         .notice = options->notice,
                         .notice_context = options->notice_context};
  engine->progress.cancellation = &engine->cancellation;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, prepare_for_forks);
  const char *precision = options->precision ? options->precision : "fp32";
  otc_dtype half = strcmp(precision, "fp16") == 0   ? OTC_F16
                   : strcmp(precision, "bf16") == 0 ? OTC_BF16
                                                    : OTC_NO_DTYPE;
  bool allow_tf32 = half || strcmp(precision, "tf32") == 0;
  if (!allow_tf32 && strcmp(precision, "fp32") != 0)
    return otc_fail("the precision must be fp32, tf32, fp16 or bf16, not '%s'", precision);
  if (options->threads < 0 || options->threads > MAX_THREADS)
    return otc_fail("the number of threads must be from 1 to %d, not %d", MAX_THREADS, options->threads);
  OTC_TRY(options->target
              ? open_target(engine, options->target, options->threads)
              : open_device(engine, options->device ? options->device : "auto", options->threads));
  if (!engine->name) engine->name = engine->device->name;
  if (!engine->detail) engine->detail = engine->device->detail;
  engine->precision = otc_arena_printf(&engine->arena, "%s", precision);
  if (!engine->architecture && engine->device)
    engine->architecture =
        engine->device->host_memory ? otc_level_name(otc_host_level()) : engine->device->target;
  int architecture = engine->architecture ? otc_gpu_architecture(engine->architecture) : -1;
  engine->target = architecture < 0 ? cpu : describe_gpu(architecture);
  engine->libraries_accept = !engine->target.gpu ? otc_cpu_library_accepts
                             : engine->device    ? otc_cuda_libraries_may_accept
                                                 : otc_cuda_libraries_accept;
  engine->exact_outputs = options->exact_outputs;
  engine->target.finite_math = options->finite_math && !options->strict_nan;
  /* The CPU's library has only float32, and a precision is a permission. */
  engine->target.allow_tf32 = allow_tf32 && engine->target.gpu;
  engine->target.half = engine->target.gpu ? half : OTC_NO_DTYPE;
  return engine->interprets ? OTC_OK : otc_read_mappings(engine, options->mapping, options->tuning);
}

void otc_engine_close(otc_engine *engine) {
  otc_device *device = engine->device;
  if (engine->compiler) engine->compiler->destroy(engine->compiler);
  if (engine->scratch || engine->outgrown_scratch.count || engine->strided_copy || engine->blocks.first ||
      engine->kernels.spare_bytes || engine->routines.spare_bytes) {
    otc_status lost = otc_engine_enter(engine);
    if (!lost && engine->strided_copy) device->ops->unload(device, engine->strided_copy);
    if (!lost) otc_pool_empty(&engine->kernels, device);
    if (!lost) otc_pool_empty(&engine->routines, device);
    if (!lost && engine->scratch) device->ops->free(device, engine->scratch);
    for (int i = 0; !lost && i < engine->outgrown_scratch.count; i++)
      device->ops->free(device, engine->outgrown_scratch.at[i]);
    if (!lost) otc_free_blocks(&engine->blocks, device);
    if (!lost) otc_engine_leave(engine);
    otc_status_free(lost);
  }
  if (device) device->ops->destroy(device);
  otc_free_blocks(&engine->host_blocks, NULL);
  otc_status_free(engine->deferred);
  otc_status_free(engine->obstacle);
  otc_free_mappings(engine->mappings);
  otc_arena_release(&engine->arena);
}

otc_status otc_engine_enter(otc_engine *engine) {
  return engine->device ? engine->device->ops->enter(engine->device) : OTC_OK;
}

void otc_engine_leave(otc_engine *engine) {
  if (engine->device) engine->device->ops->leave(engine->device);
}

typedef struct {
  otc_engine *engine;
  otc_stack_work *work;
  void *context;
} engine_work;

static otc_status do_on_device(void *context) {
  const engine_work *w = context;
  OTC_TRY(otc_engine_enter(w->engine));
  otc_status status = w->work(w->context);
  otc_engine_leave(w->engine);
  return status;
}

otc_status otc_engine_do(otc_engine *engine, otc_stack_work *work, void *context) {
  return otc_with_stack(OTC_COMPILER_STACK, do_on_device, &(engine_work){engine, work, context});
}

otc_status otc_engine_do_cancellably(otc_engine *engine, otc_stack_work *work, void *context) {
  otc_begin_cancellable(&engine->cancellation);
  otc_status status = otc_engine_do(engine, work, context);
  /* A survey takes a failure for an obstacle, and may have gone on without what it missed. */
  if (!status && engine->cancellation.has_stopped) status = otc_check_cancellation(&engine->cancellation);
  otc_end_cancellable(&engine->cancellation);
  return status;
}

otc_status otc_engine_reserve(otc_engine *engine, size_t scratch_bytes) {
  otc_device *device = engine->device;
  if (scratch_bytes <= engine->scratch_bytes) return OTC_OK;
  /* Sizes that have grown once tend to go on growing. */
  if (engine->scratch) scratch_bytes += scratch_bytes / 4;
  if (engine->is_scratch_captured)
    OTC_PUSH(&engine->arena, engine->outgrown_scratch, engine->scratch);
  else
    device->ops->free(device, engine->scratch);
  engine->is_scratch_captured = otc_in_callers_graph(engine);
  engine->scratch = NULL;
  engine->scratch_bytes = 0;
  void *grown;
  OTC_TRY(device->ops->alloc(device, scratch_bytes, &grown), "memory for intermediate results");
  engine->scratch = grown;
  engine->scratch_bytes = scratch_bytes;
  return OTC_OK;
}

otc_status otc_require_compiler(otc_engine *engine) {
  if (engine->compiler) return OTC_OK;
  OTC_TRY(engine->device->ops->create_compiler(engine->device, &engine->compiler));
  otc_status unusable = otc_cache_check();
  if (unusable)
    otc_notify(engine, "kernels are not cached, because %s; ONNX_TC_CACHE names another folder",
               otc_status_message(unusable));
  otc_status_free(unusable);
  return OTC_OK;
}

bool otc_can_compile(otc_engine *engine) {
  otc_status_free(otc_require_compiler(engine));
  return engine->compiler;
}

void otc_notify(const otc_engine *engine, const char *format, ...) {
  if (!engine->notice) return;
  otc_text text = {0};
  va_list args;
  va_start(args, format);
  otc_text_vprintf(&text, format, args);
  va_end(args);
  engine->notice(engine->notice_context, text.data);
  otc_text_release(&text);
}

void otc_engine_defer(otc_engine *engine, otc_status status) {
  engine->deferred = otc_first_failure(engine->deferred, status);
}
