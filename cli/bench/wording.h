/* Figures and lists as people read them. */
#pragma once
#include "results.h"

/* For printf("%s", duration(ms).text). Each is "-" for NaN. */
typedef struct {
  char text[48];
} label;

label duration(double ms);
label byte_size(double bytes);
label billions(double value); /* for GB/s and GFLOP/s */
label percentage(double fraction);
/* "63% copy": the limit that the step comes closer to. */
label nearest_limit(const json_t *step);

/* The caller frees these. */
char *joined(const json_t *strings);
char *tensor_list(const json_t *tensors); /* "float32[2,3], int64[]", each after its name if it has one */
char *step_shapes(const json_t *step);    /* of what it reads, an arrow, and of what it writes */

/* The lines of the summary, which the table and the page share: an object of texts by their titles. */
json_t *summary_lines(const json_t *results);
