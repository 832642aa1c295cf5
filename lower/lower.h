/* From a step of fusion to a mapped comprehension. */
#pragma once
#include "lower/comprehension/comprehension.h"
#include "lower/mapping/mapping.h"

typedef struct {
  otc_tc tc; /* the caller releases it */
  otc_mapping mapping;
  otc_stores arguments;     /* the inputs, then the outputs */
  OTC_LIST(otc_size) sizes; /* those that are arguments; they come last */
  otc_digest instance;      /* stands for the kernel, before any isl or compiler work */
  const char *source;       /* a user's, which takes the generated code's place; or NULL */
  int64_t blocks, threads;  /* that it is launched with; 0 for the mapping's */
} otc_lowered;

/* As the cost model chooses. Symbolic sizes become arguments. False, with nothing to release, for a tiled
 * step that has no tiling. */
bool otc_lower(otc_fusion *fusion, otc_step *step, otc_lowered *out);
/* With exact sizes, and the name of `plain`, which is the cost model's. After a failure there is nothing to
 * release. */
otc_status otc_lower_with(otc_fusion *fusion, otc_step *step, const otc_lowered *plain,
                          const otc_kernel_options *options, otc_lowered *out);
