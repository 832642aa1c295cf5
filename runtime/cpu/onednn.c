/* oneDNN as a library for float32 conv and matmul. */
#include "runtime/cpu/onednn.h"

#include <oneapi/dnnl/dnnl_debug.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum { COPY_CHUNK_BYTES = 1 << 16 };

typedef struct {
  otc_library base;
  char name[48];
  dnnl_engine_t engine;
  dnnl_stream_t stream;
  LIST_HEAD(, routine) packers; /* the routines with constant, packed weights */
  LIST_HEAD(, primitive) convs;
  bool has_retired_convs;
} library;

/* The residual reaches oneDNN inside y, which frees its slot for the scratchpad. */
enum { SCRATCHPAD = OTC_CALL_RESIDUAL };
static const struct {
  int argument;
  dnnl_query_t query;
  int index;
} slots[OTC_CALL_SLOTS] = {
    [OTC_CALL_X] = {DNNL_ARG_SRC, dnnl_query_src_md, 0},
    [OTC_CALL_W] = {DNNL_ARG_WEIGHTS, dnnl_query_weights_md, 0},
    [OTC_CALL_BIAS] = {DNNL_ARG_BIAS, dnnl_query_weights_md, 1},
    [SCRATCHPAD] = {DNNL_ARG_SCRATCHPAD, dnnl_query_scratchpad_md, 0},
    [OTC_CALL_Y] = {DNNL_ARG_DST, dnnl_query_dst_md, 0},
};

/* Convs of one shape share one, as do the slices of all lengths. */
typedef struct primitive {
  otc_onednn_choice choice; /* for the first of its routines */
  dnnl_primitive_t code;    /* made by the first run, since the planner only tries most calls */
  int holders;
  bool is_conv;
  otc_digest key;
  LIST_ENTRY(primitive) link;
} primitive;

typedef struct routine {
  otc_routine base;
  otc_onednn_choice choice; /* for one slice, if there are slices */
  otc_onednn_slicing slicing;
  otc_onednn_winograd winograd;   /* it runs in place of the primitive, in the same workspace */
  otc_onednn_depthwise depthwise; /* so does this, and needs none */
  otc_digest weights;             /* equal for routines that may be given the same constant weights */
  LIST_ENTRY(routine) link;
  /* Weights that change, or are kept in another layout than the primitive's, are packed in every run, into
   * the start of the workspace. The slices' staging memory and the scratchpad follow. */
  otc_tensor changing_weights;
  otc_onednn_repacking repacking;
  size_t run_time_weight_bytes;
  void *scratchpad; /* of the present run */
  otc_arena arena;
  library *library;
  primitive *primitive;
  dnnl_memory_t memories[OTC_CALL_SLOTS]; /* NULL where there is no such argument */
} routine;

otc_status otc_onednn_check(dnnl_status_t status, const char *action) {
  return status ? otc_fail("oneDNN failed to %s: %s", action, dnnl_status2str(status)) : OTC_OK;
}

/* oneDNN's own reorder is not used: it takes neither every stride nor data that is not aligned. */
static otc_blocking blocking_for(const otc_onednn_problem *problem, const otc_blocked_layout *layout,
                                 const otc_tensor *weights) {
  otc_blocking result = {{OTC_F32, problem->call.operands[OTC_CALL_W].shape}, *layout};
  for (int axis = 0; axis < result.plain.shape.rank; axis++)
    result.plain.strides[axis] =
        weights->strides[problem->weight_origin[axis].axis] * problem->weight_origin[axis].step;
  return result;
}

static otc_blocking blocking(const otc_routine *base, const otc_tensor *weights) {
  const otc_onednn_choice *c = &((const routine *)base)->choice;
  return blocking_for(&c->problem, &c->stored, weights);
}

static otc_status pack(const otc_routine *base, const otc_tensor *weights, void *packed) {
  otc_blocking stored = blocking(base, weights);
  otc_pack_blocks(&stored, weights->data, packed);
  return OTC_OK;
}

static void pack_for_this_run(const routine *r, void *weights, void *packed) {
  if (r->repacking.to) {
    otc_onednn_repack(&r->repacking, weights, packed);
    return;
  }
  otc_blocking read = blocking_for(&r->choice.problem, &r->choice.layout, &r->changing_weights);
  otc_pack_blocks(&read, weights, packed);
}

static void copy_in_parallel(char *to, const char *from, int64_t bytes) {
#pragma omp parallel for if (bytes > COPY_CHUNK_BYTES)
  for (int64_t at = 0; at < bytes; at += COPY_CHUNK_BYTES)
    memcpy(to + at, from + at, (size_t)otc_min_i64(COPY_CHUNK_BYTES, bytes - at));
}

static otc_status run_primitive(void *context, void *const pointers[OTC_CALL_SLOTS]) {
  routine *r = context;
  const otc_call *call = &r->choice.problem.call;
  const otc_operand *residual = &call->operands[OTC_CALL_RESIDUAL];
  if (residual->present && pointers[OTC_CALL_RESIDUAL] != pointers[OTC_CALL_Y])
    copy_in_parallel(pointers[OTC_CALL_Y], pointers[OTC_CALL_RESIDUAL],
                     otc_shape_count(&residual->shape) * (int64_t)sizeof(float));
  dnnl_exec_arg_t arguments[OTC_CALL_SLOTS];
  int count = 0;
  for (int slot = 0; slot < OTC_CALL_SLOTS; slot++) {
    if (!r->memories[slot]) continue;
    void *data = slot == SCRATCHPAD ? r->scratchpad : pointers[slot];
    OTC_TRY(otc_onednn_check(dnnl_memory_set_data_handle(r->memories[slot], data), "bind an operand"));
    arguments[count++] = (dnnl_exec_arg_t){slots[slot].argument, r->memories[slot]};
  }
  OTC_TRY(otc_onednn_execute(r->primitive->code, r->library->stream, count, arguments));
  if (call->activation && !call->finite_math) otc_onednn_activate(call, pointers[OTC_CALL_Y]);
  return OTC_OK;
}

static otc_status run(const otc_routine *base, void *const pointers[OTC_CALL_SLOTS], void *workspace) {
  routine *r = (routine *)base;
  if (r->depthwise.run) return r->depthwise.run(&r->depthwise, pointers);
  if (r->winograd.workspace_bytes && otc_onednn_allows_winograd(&r->winograd, pointers, base->packed_bytes))
    return otc_onednn_run_winograd(&r->winograd, pointers, workspace);
  dnnl_primitive_t *code = &r->primitive->code;
  if (!*code) OTC_TRY(otc_onednn_check(dnnl_primitive_create(code, r->choice.description), "generate code"));
  void *data[OTC_CALL_SLOTS];
  memcpy(data, pointers, sizeof data);
  if (r->run_time_weight_bytes) {
    pack_for_this_run(r, pointers[OTC_CALL_W], workspace);
    data[OTC_CALL_W] = workspace;
  }
  char *staging = workspace ? (char *)workspace + r->run_time_weight_bytes : NULL;
  r->scratchpad = staging ? staging + r->slicing.staging_bytes : NULL;
  if (!r->slicing.staging_bytes) return run_primitive(r, data);
  return otc_onednn_run_slices(&r->slicing, data, staging, run_primitive, r);
}

/* oneDNN keeps the process's latest 1,024 primitives for good, whatever their size. Those in use live on
 * without it. */
static void empty_primitive_cache(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  int capacity;
  if (!dnnl_get_primitive_cache_capacity(&capacity) && !dnnl_set_primitive_cache_capacity(0))
    dnnl_set_primitive_cache_capacity(capacity);
  pthread_mutex_unlock(&lock);
}

static void release_primitive(library *l, primitive *p) {
  if (!p || --p->holders) return;
  if (p->link.le_prev) LIST_REMOVE(p, link);
  l->has_retired_convs |= p->is_conv && p->code;
  dnnl_primitive_destroy(p->code);
  dnnl_primitive_desc_destroy(p->choice.description);
  free(p);
}

static otc_status hold_primitive(library *l, const otc_onednn_problem *problem,
                                 const otc_onednn_choice *earlier, primitive **out) {
  otc_call shape = problem->call;
  shape.weights = (otc_digest){0};
  primitive wanted = {.holders = 1, .is_conv = shape.kind == OTC_CONV, .key = otc_call_digest(&shape)};
  for (*out = wanted.is_conv ? LIST_FIRST(&l->convs) : NULL; *out; *out = LIST_NEXT(*out, link))
    if (otc_digest_equal((*out)->key, wanted.key)) {
      (*out)->holders++;
      return OTC_OK;
    }
  *out = malloc(sizeof wanted);
  if (!*out) return otc_fail("out of memory");
  **out = wanted;
  OTC_TRY(otc_onednn_choose(l->engine, problem, earlier, &(*out)->choice));
  if (wanted.is_conv) LIST_INSERT_HEAD(&l->convs, *out, link);
  return OTC_OK;
}

static void destroy_routine(otc_routine *base) {
  routine *r = (routine *)base;
  for (int slot = 0; slot < OTC_CALL_SLOTS; slot++) dnnl_memory_destroy(r->memories[slot]);
  release_primitive(r->library, r->primitive);
  if (base->packed_bytes) LIST_REMOVE(r, link);
  otc_arena_release(&r->arena);
  free(r);
}

static otc_digest weight_form(const otc_onednn_problem *problem) {
  const otc_call *call = &problem->call;
  const otc_shape *shape = &call->operands[OTC_CALL_W].shape;
  otc_digest kind = otc_digest_int(otc_digest_int((otc_digest){0}, call->kind), call->conv.groups);
  return otc_digest_bytes(kind, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
}

static const otc_onednn_choice *choice_for_weights(const library *l, otc_digest weights) {
  for (const routine *r = LIST_FIRST(&l->packers); r; r = LIST_NEXT(r, link))
    if (otc_digest_equal(r->weights, weights)) return &r->choice;
  return NULL;
}

static otc_status arrange_packing(library *l, routine *r, const otc_call *call) {
  const otc_onednn_choice *c = &r->choice;
  if (call->constant_weights) {
    LIST_INSERT_HEAD(&l->packers, r, link);
    r->base.packed_bytes = (size_t)c->stored.bytes;
    r->base.packing = otc_digest_bytes(weight_form(&c->problem), &c->stored, sizeof c->stored);
    if (!otc_onednn_repacks(c)) return OTC_OK;
    OTC_TRY(otc_onednn_plan_repacking(&r->arena, &c->problem.call.operands[OTC_CALL_W].shape, &c->stored,
                                      &c->layout, &r->repacking));
  } else {
    const otc_operand *w = &call->operands[OTC_CALL_W];
    r->changing_weights = (otc_tensor){OTC_F32, w->shape};
    memcpy(r->changing_weights.strides, w->strides, sizeof w->strides);
  }
  r->run_time_weight_bytes = (size_t)otc_ceil_div(c->layout.bytes, OTC_HOST_ALIGNMENT) * OTC_HOST_ALIGNMENT;
  return OTC_OK;
}

static otc_status make_operands(const library *l, routine *r) {
  r->base.workspace_bytes = r->run_time_weight_bytes + r->slicing.staging_bytes;
  for (int slot = 0; slot < OTC_CALL_SLOTS; slot++) {
    __auto_type memory =
        dnnl_primitive_desc_query_md(r->choice.description, slots[slot].query, slots[slot].index);
    size_t bytes = dnnl_memory_desc_get_size(memory);
    if (!bytes) continue;
    if (slot == SCRATCHPAD) r->base.workspace_bytes += bytes;
    OTC_TRY(otc_onednn_check(dnnl_memory_create(&r->memories[slot], memory, l->engine, DNNL_MEMORY_NONE),
                             "make an operand"));
  }
  return OTC_OK;
}

static otc_status prepare(otc_library *base, const otc_call *call, otc_routine **out) {
  library *l = (library *)base;
  *out = NULL;
  if (l->has_retired_convs) empty_primitive_cache();
  l->has_retired_convs = false;
  otc_onednn_problem problem;
  if (!otc_onednn_restate(call, &problem)) return OTC_OK;
  if (otc_onednn_suits_sgemm(&problem)) return otc_onednn_prepare_sgemm(&problem, out);
  routine *r = malloc(sizeof *r);
  if (!r) return otc_fail("out of memory");
  *r = (routine){.base = {.pack = pack, .blocking = blocking, .run = run, .destroy = destroy_routine},
                 .library = l};
  r->slicing = otc_onednn_slice(&problem);
  r->weights = otc_digest_join(weight_form(&problem), call->weights);
  const otc_onednn_choice *earlier = call->constant_weights ? choice_for_weights(l, r->weights) : NULL;
  otc_status status = hold_primitive(l, &problem, earlier, &r->primitive);
  if (!status) r->choice = r->primitive->choice;
  /* A conv's kernels take only the layout that they choose, which follows from the image's size. So the first
   * size decides how the weights are kept, and a model that stays at that size never repacks. */
  if (call->kind == OTC_CONV) r->choice.stored = earlier ? earlier->stored : r->choice.layout;
  if (!status && r->choice.description) {
    if (problem.packs) status = arrange_packing(l, r, call);
    if (!status) status = make_operands(l, r);
    if (!status) status = otc_onednn_plan_depthwise(&r->arena, call, &r->choice, &r->depthwise);
    if (!status && otc_onednn_suits_winograd(call))
      status = otc_onednn_plan_winograd(&r->arena, call, &r->choice.stored, &r->winograd);
    if (r->winograd.workspace_bytes > r->base.workspace_bytes)
      r->base.workspace_bytes = r->winograd.workspace_bytes;
  }
  if (!status && r->choice.description)
    *out = &r->base;
  else
    destroy_routine(&r->base);
  return status;
}

static void destroy_library(otc_library *base) {
  library *l = (library *)base;
  dnnl_stream_destroy(l->stream);
  dnnl_engine_destroy(l->engine);
  empty_primitive_cache();
  free(l);
}

otc_status otc_onednn_open(otc_library **out) {
  library *l = calloc(1, sizeof *l);
  if (!l) return otc_fail("out of memory");
  const dnnl_version_t *version = dnnl_version();
  snprintf(l->name, sizeof l->name, "oneDNN %d.%d.%d", version->major, version->minor, version->patch);
  l->base = (otc_library){.name = l->name, .prepare = prepare, .destroy = destroy_library};
  dnnl_status_t status = dnnl_engine_create(&l->engine, dnnl_cpu, 0);
  if (!status) status = dnnl_stream_create(&l->stream, l->engine, dnnl_stream_default_flags);
  if (status)
    destroy_library(&l->base);
  else
    *out = &l->base;
  return otc_onednn_check(status, "start");
}
