/* The loops that isl generates for a mapped comprehension. Bounds and coordinates are C text. */
#pragma once
#include "lower/schedule/schedule.h"
#include "lower/schedule/tree.h"

typedef enum { OTC_NEST_LOOP, OTC_NEST_IF, OTC_NEST_INSTANCE } otc_nest_kind;

typedef struct otc_nest {
  otc_nest_kind kind;
  const char *iterator, *start, *step; /* of a loop */
  const char *last;                    /* the iterator's, if a simd loop says it plainly; else NULL */
  const char *condition;               /* of a loop or an if */
  bool simd;
  const struct otc_nest *body, *otherwise;
  otc_role role; /* of an instance, like the rest */
  int statement;
  const otc_region *region;
  const char *coordinates[OTC_COORDINATES];
  struct otc_nest *next;
} otc_nest;

/* The result lives in the tree's arena. `tree_text`, unless NULL, gets the schedule tree that it comes from.
 */
otc_status otc_build_nest(otc_tree *tree, const otc_nest **out, otc_text *tree_text);
