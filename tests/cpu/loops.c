#include "tests/cpu/loops.h"

#include "kernels/emit/cpu_math.h"
#include "kernels/emit/source.h"
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const unary_function unary_functions[UNARY_COUNT] = {
    {"exp", expl},     {"expm1", expm1l}, {"log", logl},   {"log1p", log1pl}, {"erf", erfl},
    {"tanh", tanhl},   {"sin", sinl},     {"cos", cosl},   {"tan", tanl},     {"fabs", fabsl},
    {"floor", floorl}, {"ceil", ceill},   {"rint", rintl}, {"sqrt", sqrtl},   {"asin", asinl},
    {"acos", acosl},   {"atan", atanl},   {"sinh", sinhl}, {"cosh", coshl},   {"asinh", asinhl},
    {"acosh", acoshl}, {"atanh", atanhl},
};

otc_text whole_prelude(void) {
  otc_text source = {0};
  otc_print_prelude(false, false, &source);
  /* Parts recur, as in a file of several kernels. */
  for (otc_fn fn = OTC_FN_COUNT; fn-- > 0;) {
    otc_print_math_parts(otc_math_parts_for(fn, OTC_F64), &source);
    otc_print_math_parts(otc_math_parts_for(fn, OTC_F32) | otc_math_parts_for(fn, OTC_I32), &source);
  }
  return source;
}

void add_loop(otc_text *source, const char *name, const char *from, const char *to, const char *value) {
  otc_text_printf(source,
                  "void loop_%s(const %s *x, const %s *y, %s *out, int count) {\n"
                  "#pragma omp simd\n"
                  "  for (int i = 0; i < count; i++) out[i] = %s;\n"
                  "}\n",
                  name, from, from, to, value);
}

void add_unary_loops(otc_text *source, const char *suffix, const char *type) {
  for (int i = 0; i < UNARY_COUNT; i++) {
    char name[32], value[64];
    snprintf(name, sizeof name, "%s%s", unary_functions[i].name, suffix);
    snprintf(value, sizeof value, "otc_%s(x[i])", name);
    add_loop(source, name, type, type, value);
  }
}

loop_function find_loop(void *loops, const char *name, const char *suffix) {
  char symbol[48];
  snprintf(symbol, sizeof symbol, "loop_%s%s", name, suffix);
  loop_function loop = dlsym(loops, symbol);
  if (!loop) abort();
  return loop;
}

bool kernels_define(const char *macro) {
  otc_text source = {0};
  otc_print_prelude(false, false, &source);
  otc_text_printf(&source, "#ifdef %s\nint is_defined;\n#endif\n", macro);
  bool defined = dlsym(compile_and_load(source.data), "is_defined");
  otc_text_release(&source);
  return defined;
}

/* Compiles with the remarks on missed loops turned into a failure (clang) or written to a file (gcc). */
bool vectorises(const char *source) {
  bool clang = kernels_define("__clang__");
  const char *named = getenv("CC");
  char *before = strdup(named ? named : "cc"), command[512], file[32];
  snprintf(file, sizeof file, "missed-loops-%d", getpid()); /* tests run side by side */
  snprintf(command, sizeof command, "%s %s%s", before,
           clang ? "-Werror=pass-failed" : "-fopt-info-vec-missed=", clang ? "" : file);
  setenv("CC", command, 1);
  otc_compiler *compiler = NULL;
  expect_ok(otc_c_compiler_create(&compiler));
  setenv("CC", before, 1);
  free(before);
  otc_image image = {0};
  otc_status status = compiler->compile(compiler, source, &image);
  bool missed = status;
  compiler->destroy(compiler);
  otc_status_free(status);
  free(image.data);
  FILE *remarks = clang ? NULL : fopen(file, "r");
  if (!remarks) return !missed;
  for (char line[512]; fgets(line, sizeof line, remarks);)
    missed |= !!strstr(line, "couldn't vectorize loop");
  fclose(remarks);
  remove(file);
  return !missed;
}
