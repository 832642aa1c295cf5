/* A set of values that grows forwards from one, in the order of their ids. */
#pragma once
#include "fusion/fusion.h"

enum { OTC_MAX_REGION = 96 };

typedef struct {
  const otc_uses *uses;
  int count, last_offered;
  otc_expr values[OTC_MAX_REGION];
  int outside_uses[OTC_MAX_REGION]; /* a value that has any is live */
} otc_value_region;

void otc_start_region(otc_value_region *region, const otc_uses *uses, otc_expr first);
/* The next user of its values, each once; NULL after the last, or when it is full. */
otc_expr otc_next_user(otc_value_region *region);
void otc_admit(otc_value_region *region, otc_expr value);
/* The position of a value, or -1. */
int otc_position_in(const otc_value_region *region, otc_expr value);
int otc_live_count(const otc_value_region *region);
