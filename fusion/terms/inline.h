/* Writes a group's members as terms, inlining every value that has no store. */
#pragma once
#include "fusion/fusion.h"
#include "fusion/terms/term.h"

/* The caller releases `terms.arena`. */
typedef struct {
  otc_terms terms;
  const otc_term **values;          /* by member: what it stores or, for a reduction, accumulates */
  otc_index *offsets;               /* by member: where in its store */
  OTC_LIST(const otc_term *) loads; /* also those of members */
  OTC_LIST(otc_expr) visited;       /* a value appears once for each place that it is computed at */
  bool too_large;                   /* for one kernel; the terms are then incomplete */
} otc_inlined;

/* The group of one store. */
otc_group otc_group_of(otc_arena *arena, otc_store *store);
/* Splits dimensions of the group where that removes a division. With `limited`, it may end as too large. */
void otc_inline_group(otc_fusion *fusion, otc_group *group, bool limited, otc_inlined *inlined);
/* One point of a store's own group, among the terms that `inlined` has. `position` counts those in row-major
 * order. */
typedef struct {
  const otc_term *value;
  otc_index offset;
} otc_point;
otc_point otc_inline_point(otc_fusion *fusion, const otc_store *store, otc_index position,
                           otc_inlined *inlined);
/* Stands for the value as others read it. It is none of the fusion's stores. */
otc_store otc_dense_copy_of(otc_expr value);

/* The member's position in the group, or -1. */
int otc_find_member(const otc_group *group, const otc_store *store);
