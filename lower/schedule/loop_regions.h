/* Finds where a kernel's guards change, so that its largest regions have none. */
#pragma once
#include "lower/mapping/mapping.h"
#include "lower/polyhedral/guards.h"

/* How a region lies along X. If that is dynamic, it is all of it or, in a CPU's row, one of three parts. */
typedef enum { OTC_FIXED_SPAN, OTC_DYNAMIC_SPAN, OTC_WHOLE_STRIPS, OTC_LAST_STRIP, OTC_SHORT_ROW } otc_span;

typedef struct {
  otc_box box;
  bool is_border;                         /* it is not all of the box, but what lies outside the interior */
  int64_t begin[OTC_AXES], end[OTC_AXES]; /* in iterations */
  bool cuts_lanes;                        /* its loop along X is worth peeling */
  /* A tail that would be part of a vector starts earlier instead, and computes some points again. Only those
   * from here on count in a reduction. */
  int64_t fresh;
  otc_span span; /* unless it is fixed, the numbers along X are 0 */
} otc_region;

typedef struct {
  otc_box interior;
  OTC_LIST(const otc_tc_expr *) comparisons; /* that guards are made of */
  /* The first is all points, for statements that are not peeled. At first, the others divide the points among
   * them. */
  OTC_LIST(otc_region) all;
} otc_regions;

otc_regions otc_find_regions(otc_polyhedral_model *model, const otc_mapping *mapping, otc_arena *arena);

/* Each region is a copy of the loop's body. */
enum { OTC_MAX_CUTS = 8 };

/* Ascending, from 0 to the extent. */
typedef struct {
  int count;
  int64_t at[OTC_MAX_CUTS + 2];
} otc_cuts;

/* Along the lane index, within a box; none if they would be too many. */
otc_cuts otc_lane_cuts(otc_polyhedral_model *model, const otc_mapping *mapping, const otc_regions *regions,
                       const otc_box *box);
/* The axis whose indices decide the region. */
static inline otc_axis_name otc_region_axis(const otc_mapping *mapping) {
  return otc_is_for_gpu(mapping) && mapping->family == OTC_WINDOW ? OTC_X : OTC_P;
}
/* The iterations of its axis for which an index keeps one value. */
int64_t otc_iterations_below(const otc_mapping *mapping, otc_axis_name axis, int position);
