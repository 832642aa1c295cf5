#include "tests/faults/injection.h"

#include "tests/faults/workload.h"
#include <execinfo.h>
#include <string.h>

enum { MAX_FAULTS = 1 << 16, MAX_FRAMES = 64 };

static fault_plan plan;
static fault injected;
static bool is_armed;
static uint64_t tried[MAX_FAULTS];
static int tried_count;

void plan_faults(fault_plan wanted) {
  plan = wanted;
  tried_count = 0;
  backtrace((void *[1]){0}, 1); /* the first one loads the unwinder for good */
}

void arm_fault(void) {
  injected = (fault){0};
  is_armed = true;
}

void rearm_fault(void) {
  tried_count--;
  arm_fault();
}

void disarm_fault(void) { is_armed = false; }
fault injected_fault(void) { return injected; }

static uint64_t hash_call_stack(void) {
  void *frames[MAX_FRAMES];
  uint64_t hash = 0;
  for (int i = backtrace(frames, MAX_FRAMES) - 1; i >= 0; i--) hash = hash * 1000003 + (uintptr_t)frames[i];
  return hash;
}

bool must_fail(const char *family, fault if_so) {
  if (!is_armed || strncmp(family, plan.family, strlen(plan.family)) != 0) return false;
  if (injected.function) return plan.persists && strcmp(if_so.cause, injected.cause) == 0;
  uint64_t call = hash_call_stack();
  for (int i = 0; i < tried_count; i++)
    if (tried[i] == call) return false;
  if (tried_count == MAX_FAULTS) give_up("there are too many calls to fail each");
  tried[tried_count++] = call;
  injected = if_so;
  return true;
}
