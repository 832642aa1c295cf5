/* A tensor that a Loop only appends to. The body is shown an empty one, so that its result is just the new
 * part, and the parts are joined when the loop ends. Otherwise each iteration would copy all earlier ones. */
#pragma once
#include "runtime/session/iterations.h"

/* Start from {0}. */
typedef struct {
  otc_variable *start; /* what was carried until it began to collect, or NULL */
  int axis;
  otc_feed parts; /* one after the other */
  size_t bytes;
  otc_arena arena;
  OTC_LIST(int64_t) lengths; /* of the parts, along the axis */
} otc_growing_result;

/* Begins to collect those of `carried` that the loop only appends to, which become empty tensors. There is a
 * result for each. */
void otc_start_growing(otc_growing_result *results, const otc_loop_step *loop, const otc_engine *engine,
                       otc_variables *carried);
otc_status otc_add_part(otc_growing_result *result, otc_engine *engine, const otc_variable *part);
/* Makes `*carried` the whole tensor. */
otc_status otc_join_parts(const otc_growing_result *result, otc_engine *engine, otc_variable **carried);
void otc_release_growing_result(otc_growing_result *result);
