/* How expressions change from one lane of a vector to the next. In doubt, each answer is the one that
 * promises nothing. */
#pragma once
#include "lower/polyhedral/model.h"

/* `width` consecutive values of one index, from a multiple of `width`. It lives as long as its model. */
typedef struct {
  otc_polyhedral_model *model;
  int index;     /* -1 for none */
  int64_t width; /* 0 for all of the index's values */
  struct otc_lane_facts *facts;
} otc_lanes;

typedef struct {
  bool known; /* each lane's value is the previous one's plus `step` */
  int64_t step;
} otc_progress;

otc_lanes otc_lanes_along(otc_polyhedral_model *model, int index, int64_t width);
/* The step is known only for a subscript, or for what is uniform. */
otc_progress otc_progress_of(const otc_lanes *lanes, const otc_tc_expr *expr);
bool otc_is_uniform(const otc_lanes *lanes, const otc_tc_expr *expr);
/* These three are of the offset in memory that a read or target has. */
otc_progress otc_offset_progress(const otc_lanes *lanes, const otc_tc_expr *access);
/* The dynamic size by which it grows from lane to lane, or NULL. */
const otc_tc_expr *otc_dynamic_stride(const otc_lanes *lanes, const otc_tc_expr *access);
/* Whether the first lane's is a multiple of `unit`. */
bool otc_is_aligned(const otc_lanes *lanes, const otc_tc_expr *access, int64_t unit);
