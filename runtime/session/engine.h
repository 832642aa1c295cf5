/* A session's device, with its options and all that its plans share. */
#pragma once
#include "base/stack.h"
#include "fusion/fusion.h"
#include "kernels/compile/build.h"
#include "runtime/memory/blocks.h"
#include "runtime/weights/shared.h"

typedef struct otc_mappings otc_mappings;

typedef struct {
  otc_arena arena;
  const char *name, *detail;
  const char *architecture; /* "sm_90" or an instruction-set level; NULL for ref */
  const char *precision;
  const otc_bundle *bundle; /* whose plans it takes, or NULL */
  otc_device *device;       /* NULL for ref, and for a GPU that is only a target */
  bool interprets;          /* it is ref */
  bool plans_only;          /* it is a target */
  bool no_fuse, exact_outputs, no_cuda_graphs;
  bool has_told_errata, has_told_lost_nan;        /* of its bundle */
  otc_target target;                              /* each compilation adds its own `accepts` */
  otc_mappings *mappings;                         /* NULL if the cost model decides everything */
  bool (*libraries_accept)(const otc_call *call); /* by their rules */
  otc_pool kernels, routines;
  otc_blocks blocks, host_blocks;
  otc_compiler *compiler; /* made on first use */
  otc_progress_report progress;
  otc_cancellation cancellation;
  void (*notice)(void *context, const char *text);
  void *notice_context;
  otc_status deferred; /* the failure of an enqueued run, which the next wait reports */
  otc_status obstacle; /* to the bundle's plan that was last tried */
  void *strided_copy;  /* a kernel, loaded on first use */
  int64_t kernels_compiled;
  void *scratch; /* the intermediates of whichever plan runs */
  size_t scratch_bytes;
  /* What the caller's CUDA graphs refer to, which stays until the end. */
  OTC_LIST(struct otc_plan *) captured_plans;
  OTC_LIST(void *) outgrown_scratch;
  bool is_scratch_captured;
} otc_engine;

/* The caller closes the engine, also after a failure, and outside enter and leave. */
otc_status otc_engine_open(otc_engine *engine, const otc_options *options, const otc_bundle *bundle);
void otc_engine_close(otc_engine *engine);
/* These bracket all other use of an engine and its plans. */
otc_status otc_engine_enter(otc_engine *engine);
void otc_engine_leave(otc_engine *engine);
/* Calls `work` between the two, with enough stack to compile. */
otc_status otc_engine_do(otc_engine *engine, otc_stack_work *work, void *context);
/* The same for work that the caller may cancel. */
otc_status otc_engine_do_cancellably(otc_engine *engine, otc_stack_work *work, void *context);
/* Moves the scratch memory if it must grow. */
otc_status otc_engine_reserve(otc_engine *engine, size_t scratch_bytes);

/* Both make the compiler if there is none yet. */
otc_status otc_require_compiler(otc_engine *engine);
bool otc_can_compile(otc_engine *engine);
void otc_notify(const otc_engine *engine, const char *format, ...) OTC_PRINTF(2, 3);
void otc_engine_defer(otc_engine *engine, otc_status status);
/* 90 for "sm_90"; -1 for any other kind of name. */
int otc_gpu_architecture(const char *name);

static inline bool otc_in_callers_graph(const otc_engine *engine) {
  return engine->device && engine->device->in_callers_graph;
}

static inline bool otc_uses_host_memory(const otc_engine *engine) {
  return !engine->device || engine->device->host_memory;
}
