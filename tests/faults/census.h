/* What the process holds, whichever library took it. */
#pragma once
#include <stdbool.h>

typedef struct {
  long heap_bytes, descriptors, file_mappings;
  long gpu_objects; /* allocations, modules, streams, events and graphs on the simulated GPU */
} census;

census take_census(void);
/* Prints both if the process now holds more of anything. Planning with no device, the real cuDNN makes a
 * cuBLASLt handle that it never destroys, which is one byte in the double: so many of those are allowed for.
 */
bool has_grown_since(census before, long conv_plans);
