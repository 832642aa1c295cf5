/* The math functions of C and CUDA that have no entry in the scalar table, in terms of those that have. */
#pragma once
#include <stdbool.h>

enum { OTC_TC_MAX_DERIVED_ARITY = 4 };

typedef struct {
  const char *name; /* one that starts with '_' serves only the others, and gradients */
  int arity;
  bool in_double;         /* float would lose digits on the way */
  const char *definition; /* an expression of a, b, c and d */
} otc_tc_derived;

/* It ends with an entry that has no name. */
extern const otc_tc_derived otc_tc_derived_functions[];
