/* Comprehensions as text. Printing and then parsing gives the same otc_tc_instance, but may renumber draws.
 */
#pragma once
#include "base/text.h"
#include "tc/generics.h"
#include "tc/ir.h"

enum { OTC_TC_MAX_TEXT_BYTES = 1 << 20 }; /* for otc_tc_parse_named */

/* {0} is the definition as a file has it. */
typedef struct {
  const otc_tc_argument *arguments; /* by input; they decide `real` and `...` */
  int argument_count;
  bool keeps_derived; /* calls of derived functions are not expanded, for differentiation */
} otc_tc_reading;

/* A temporary that has no type is left out. */
void otc_tc_print(const otc_tc *tc, otc_text *out);
/* Parses the definition at `*source` and moves `*source` to the next one, or to the final NUL. Errors give
 * line and column, counted from `file`. The caller releases `out`, also after a failure. */
otc_status otc_tc_parse_in(const char *file, const char **source, otc_tc *out);
otc_status otc_tc_parse_as(const char *file, const char **source, otc_tc_reading reading, otc_tc *out);
/* The definition called `name`, which may be NULL if the text has only one. */
otc_status otc_tc_parse_named(const char *file, const char *name, otc_tc_reading reading, otc_tc *out);
