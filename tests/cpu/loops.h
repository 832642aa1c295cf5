/* Loops over the CPU prelude's functions, written and compiled as kernels are. */
#pragma once
#include "base/text.h"
#include "tests/cpu/kernel.h"

typedef void (*loop_function)(const void *x, const void *y, void *out, int count);

typedef struct {
  const char *name;
  long double (*exact)(long double);
} unary_function;
enum { UNARY_COUNT = 22 };
extern const unary_function unary_functions[UNARY_COUNT];

/* With every part that some function needs. The caller releases it. */
otc_text whole_prelude(void);
/* `value` is in terms of x[i] and y[i]. */
void add_loop(otc_text *source, const char *name, const char *from, const char *to, const char *value);
void add_unary_loops(otc_text *source, const char *suffix, const char *type);
loop_function find_loop(void *loops, const char *name, const char *suffix);
/* Whether the compiler or the prelude defines it. */
bool kernels_define(const char *macro);
/* Whether the compiler vectorises every loop. */
bool vectorises(const char *source);
