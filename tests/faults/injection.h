/* Decides which call fails. The linker sends the library's own calls, and no other library's, through here.
 */
#pragma once
#include <stdbool.h>

typedef struct {
  const char *family; /* "memory", "gpu", or of that only "gpu nvrtc" */
  bool persists;      /* all later calls into that library fail too */
} fault_plan;

typedef struct {
  const char *function; /* NULL while nothing has failed */
  const char *cause;    /* what the error must say */
} fault;

/* Forgets which calls have been made to fail. */
void plan_faults(fault_plan plan);
/* The first call whose stack has not failed before will. */
void arm_fault(void);
/* The last one to fail will again. */
void rearm_fault(void);
void disarm_fault(void);
fault injected_fault(void);

/* For the wrappers. */
bool must_fail(const char *family, fault if_so);
