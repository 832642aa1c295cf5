#include "fusion/tiles/region.h"

void otc_start_region(otc_value_region *region, const otc_uses *uses, otc_expr first) {
  region->uses = uses;
  region->count = 0;
  region->last_offered = first->id;
  otc_admit(region, first);
}

otc_expr otc_next_user(otc_value_region *region) {
  enum { MOST_USERS = 64 }; /* so that a wide fan takes no quadratic time */
  otc_expr next = NULL;
  for (int i = 0; i < region->count && region->count < OTC_MAX_REGION; i++) {
    const otc_uses *uses = &region->uses[region->values[i]->id];
    for (int k = 0; region->outside_uses[i] && uses->users.count <= MOST_USERS && k < uses->users.count;
         k++) {
      otc_expr user = uses->users.at[k];
      if (user->id > region->last_offered && (!next || user->id < next->id)) next = user;
    }
  }
  if (next) region->last_offered = next->id;
  return next;
}

int otc_position_in(const otc_value_region *region, otc_expr value) {
  int position = region->count - 1;
  while (position >= 0 && region->values[position] != value) position--;
  return position;
}

void otc_admit(otc_value_region *region, otc_expr value) {
  for (int i = 0; i < value->operand_count; i++) {
    int position = otc_position_in(region, value->operands[i]);
    if (position >= 0) region->outside_uses[position]--;
  }
  const otc_uses *uses = &region->uses[value->id];
  region->outside_uses[region->count] = uses->users.count + uses->output;
  region->values[region->count++] = value;
}

int otc_live_count(const otc_value_region *region) {
  int count = 0;
  for (int i = 0; i < region->count; i++) count += region->outside_uses[i] > 0;
  return count;
}
