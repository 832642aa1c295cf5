/* What the parts of the oneDNN library share. */
#pragma once
#include "runtime/library.h"

#include <math.h>
#include <oneapi/dnnl/dnnl.h>

otc_status otc_onednn_check(dnnl_status_t status, const char *action);

/* A call restated as oneDNN wants it: conv weights have an axis for the group, a broadcast axis has size 1,
 * and a matmul's bias has y's rank. */
typedef struct {
  otc_call call;
  bool packs; /* oneDNN chooses w's layout */
  /* One step along an axis of this w is `step` steps along `axis` of the caller's. */
  struct {
    int axis;
    int64_t step;
  } weight_origin[OTC_MAX_RANK];
} otc_onednn_problem;

/* False for a call that oneDNN cannot be asked for. */
bool otc_onednn_restate(const otc_call *call, otc_onednn_problem *out);
void otc_onednn_make_channels_last(otc_operand *operand);
/* A matmul as a conv with a 1x1 window; false if its layout is not a conv's. */
bool otc_onednn_matmul_as_conv(const otc_onednn_problem *matmul, otc_onednn_problem *out);

/* oneDNN's first choice of implementation, which the caller destroys. Unless `weights_like` is NULL, packed
 * weights are laid out as it has them. */
dnnl_status_t otc_onednn_describe(dnnl_engine_t engine, const otc_onednn_problem *problem,
                                  const_dnnl_primitive_desc_t weights_like, dnnl_primitive_desc_t *out);

/* False if the weights' layout is an opaque one. Loops of one iteration are left out, unless there is no
 * other. */
bool otc_onednn_weight_layout(const_dnnl_primitive_desc_t description, otc_blocked_layout *out);

typedef struct {
  otc_shape shape;
  const otc_blocked_layout *to;
  int64_t piece;                  /* elements that are adjacent in both layouts */
  int64_t *offsets[OTC_MAX_RANK]; /* in the source, of each position along each axis */
} otc_onednn_repacking;

/* The result refers to `arena` and `to`. */
otc_status otc_onednn_plan_repacking(otc_arena *arena, const otc_shape *shape, const otc_blocked_layout *from,
                                     const otc_blocked_layout *to, otc_onednn_repacking *out);
void otc_onednn_repack(const otc_onednn_repacking *repacking, const float *from, float *to);

typedef struct {
  otc_onednn_problem problem;
  dnnl_primitive_desc_t description; /* the caller's; NULL if no implementation is worth using */
  otc_blocked_layout layout, stored; /* of packed weights: as it reads them, and as they are to be kept */
  bool over_gemm;                    /* it calls sgemm, which copies the weights into panels in every run */
} otc_onednn_choice;

/* Whether its weights are kept in another layout than it reads. */
bool otc_onednn_repacks(const otc_onednn_choice *choice);
/* `earlier` is a choice for the same constant weights, or NULL. */
otc_status otc_onednn_choose(dnnl_engine_t engine, const otc_onednn_problem *problem,
                             const otc_onednn_choice *earlier, otc_onednn_choice *out);

/* Runs a primitive on all the threads that it was made for, and waits. */
otc_status otc_onednn_execute(const_dnnl_primitive_t primitive, dnnl_stream_t stream, int count,
                              const dnnl_exec_arg_t *arguments);

/* The bounds that the call's activation clips to; infinite if it has none. */
static inline float otc_onednn_low(const otc_call *call) {
  return call->activation == OTC_CLIP ? call->low : call->activation == OTC_RELU ? 0 : -INFINITY;
}
static inline float otc_onednn_high(const otc_call *call) {
  return call->activation == OTC_CLIP ? call->high : INFINITY;
}

/* Applies the call's activation to its result, which oneDNN has computed without one. */
void otc_onednn_activate(const otc_call *call, float *y);

/* How a conv runs as slices of one size along one axis. Lengths count positions along that axis. */
typedef struct {
  int64_t images, stride, pad_before;
  struct otc_sliced_operand {
    int64_t step, length, slice_length; /* a position has `step` elements */
  } x, y;
  bool has_residual;
  size_t staging_bytes; /* 0 if the conv runs whole */
} otc_onednn_slicing;

typedef otc_status otc_onednn_slice_runner(void *context, void *const pointers[OTC_CALL_SLOTS]);

/* If the problem is worth slicing, makes it that of one slice. */
otc_onednn_slicing otc_onednn_slice(otc_onednn_problem *problem);
otc_status otc_onednn_run_slices(const otc_onednn_slicing *slicing, void *const pointers[OTC_CALL_SLOTS],
                                 void *staging, otc_onednn_slice_runner *run, void *context);

/* Whether it should do without a primitive. */
bool otc_onednn_suits_sgemm(const otc_onednn_problem *problem);
otc_status otc_onednn_prepare_sgemm(const otc_onednn_problem *problem, otc_routine **out);

/* How a 3×3 conv runs on tiles of 2×2 results. */
typedef struct {
  otc_call call;
  int64_t channels, filters;
  int64_t tiles[2], tile_count; /* along each axis of an image, and in all */
  int64_t block;                /* the tiles that a thread takes at a time */
  int threads;
  otc_onednn_repacking weights; /* only says where they are */
  size_t workspace_bytes;       /* 0 if the conv does not run so */
} otc_onednn_winograd;

bool otc_onednn_suits_winograd(const otc_call *call);
/* The weights stay as `stored` for the primitive. The result refers to `arena`. */
otc_status otc_onednn_plan_winograd(otc_arena *arena, const otc_call *call, const otc_blocked_layout *stored,
                                    otc_onednn_winograd *out);
/* False for operands that are huge or not finite: the transforms would make a NaN of an infinity. */
bool otc_onednn_allows_winograd(const otc_onednn_winograd *winograd, void *const pointers[OTC_CALL_SLOTS],
                                size_t weight_bytes);
otc_status otc_onednn_run_winograd(const otc_onednn_winograd *winograd, void *const pointers[OTC_CALL_SLOTS],
                                   float *workspace);

/* How a depthwise conv runs on strips of results. */
typedef struct otc_onednn_depthwise {
  otc_call call;
  otc_onednn_repacking weights; /* only says where they are */
  /* NULL if the conv does not run so. */
  otc_status (*run)(const struct otc_onednn_depthwise *depthwise, void *const pointers[OTC_CALL_SLOTS]);
} otc_onednn_depthwise;

/* The weights stay as they are stored for the primitive. The result refers to `arena` and `choice`. */
otc_status otc_onednn_plan_depthwise(otc_arena *arena, const otc_call *call, const otc_onednn_choice *choice,
                                     otc_onednn_depthwise *out);
