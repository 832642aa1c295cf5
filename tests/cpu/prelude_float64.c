/* The CPU prelude's float64 functions, against long double libm. An argument replaces the number of random
 * batches. */
#include "tests/cpu/loops.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 1024, MAX_ULP = 3 };

static long rounds = 32;
static void *loops;

/* With their negatives and neighbours. The last three are among the closest doubles to multiples of pi / 2.
 */
// clang-format off
static const double edges[] = {
    0, DBL_TRUE_MIN, DBL_MIN, 1e-200, 0x1p-54, 0x1p-30, 0x1p-27, M_LN2 / 2, 0.5, M_SQRT1_2, M_PI_4, 1, M_PI_2, 2, 2.5,
    3, M_PI, 6, 20, 40, 708.3964185322641, 709.782712893384, 710, 710.4758600739439, 711, 745.1332191019411, 746,
    0x1p30, 0x1p32, 0x1p52, 0x1p53, 0x1p64, 1e22, 1e200, 0x1p992, DBL_MAX, INFINITY, NAN,
    0x1.6c6cbc45dc8dep5, 0x1.b951f1572eba5p23, 0x1.6ac5b262ca1ffp849,
};
// clang-format on
enum { EDGE_COUNT = 6 * OTC_COUNT(edges) };

static double edge(int index) {
  double x = edges[index / 6] * (index % 2 ? -1 : 1);
  return index % 6 < 2 ? x : nextafter(x, index % 6 < 4 ? INFINITY : -INFINITY);
}

static double random_bits(void) {
  uint64_t bits = (uint64_t)mrand48() << 32 | (uint32_t)mrand48();
  double x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

/* From -1 to 1, with a full mantissa. */
static double random_fraction(void) { return 2 * drand48() - 1 + 0x1p-48 * drand48(); }

/* Random bits are nearly always tiny or huge, so most come from the ranges in which the functions change. */
static double random_argument(int kind) {
  switch (kind % 8) {
  case 0: return random_bits();
  case 1: return ldexp(random_fraction(), (int)(lrand48() % 128) - 64);
  case 2: return 1 + ldexp(random_fraction(), -(int)(lrand48() % 53));
  case 3: return M_PI_2 * (double)(lrand48() >> lrand48() % 31);
  case 4: return 750 * random_fraction();
  case 5: return 7 * random_fraction();
  default: return random_fraction();
  }
}

static otc_text vector_source(void) {
  otc_text source = whole_prelude();
  add_unary_loops(&source, "", "double");
  add_loop(&source, "pow", "double", "double", "otc_pow(x[i], y[i])");
  add_loop(&source, "fmod", "double", "double", "otc_fmod(x[i], y[i])");
  return source;
}

static int compile_loops(void **state) {
  (void)state;
  otc_text source = vector_source();
  loops = compile_and_load(source.data);
  otc_text_release(&source);
  srand48(1);
  return 0;
}

/* In float64's last places. A wrong sign, NaN, infinity or exact zero is infinitely wrong. */
static double ulp_error(double actual, long double exact) {
  if (isnan(exact) || isnan(actual)) return isnan(exact) && isnan(actual) ? 0 : INFINITY;
  if (!signbit(actual) != !signbit(exact)) return INFINITY;
  if (isinf((double)exact) || exact == 0) return actual == (double)exact ? 0 : INFINITY;
  return (double)scalbnl(fabsl(actual - exact), 52 - ilogbl(fmaxl(fabsl(exact), DBL_MIN)));
}

static double worst_error(const unary_function *function, const double *x, int count) {
  double out[BATCH], worst = 0;
  find_loop(loops, function->name, "")(x, x, out, count);
  for (int i = 0; i < count; i++) {
    long double exact = function->exact(x[i]);
    worst = fmax(worst, ulp_error(out[i], exact));
    if (worst > MAX_ULP)
      fail_msg("%s(%a) is %a, not %La: %.2f ulp", function->name, x[i], out[i], exact, worst);
  }
  return worst;
}

static void functions_are_accurate_everywhere(void **state) {
  (void)state;
  for (const unary_function *function = unary_functions; function < unary_functions + UNARY_COUNT;
       function++) {
    double x[BATCH];
    for (int i = 0; i < EDGE_COUNT; i++) x[i] = edge(i);
    double worst = worst_error(function, x, EDGE_COUNT);
    for (long round = 0; round < rounds; round++) {
      for (int i = 0; i < BATCH; i++) x[i] = random_argument(i);
      worst = fmax(worst, worst_error(function, x, BATCH));
    }
    print_message("%-6s %.2f ulp\n", function->name, worst);
  }
}

static double check_pairs(const char *name, long double (*exact)(long double, long double), double allowed,
                          const double *x, const double *y, int count) {
  double out[BATCH], worst = 0;
  find_loop(loops, name, "")(x, y, out, count);
  for (int i = 0; i < count; i++) {
    worst = fmax(worst, ulp_error(out[i], exact(x[i], y[i])));
    if (worst > allowed) fail_msg("%s(%a, %a) is %a, not %La", name, x[i], y[i], out[i], exact(x[i], y[i]));
  }
  return worst;
}

static void binary_functions_handle_every_pair_of_edges(void **state) {
  (void)state;
  double x[EDGE_COUNT], y[EDGE_COUNT];
  for (int shift = 0; shift < EDGE_COUNT; shift++) {
    for (int i = 0; i < EDGE_COUNT; i++) x[i] = edge(i), y[i] = edge((i + shift) % EDGE_COUNT);
    check_pairs("pow", powl, MAX_ULP, x, y, EDGE_COUNT);
    check_pairs("fmod", fmodl, 0, x, y, EDGE_COUNT);
  }
}

static void pow_is_accurate_from_underflow_to_overflow(void **state) {
  (void)state;
  double x[BATCH], y[BATCH], worst = 0;
  for (long round = 0; round < 2 * rounds; round++) {
    for (int i = 0; i < BATCH; i++) {
      x[i] = fabs(random_argument(i));
      y[i] = (1055 * random_fraction() - 25) / log2(x[i]);
    }
    worst = fmax(worst, check_pairs("pow", powl, MAX_ULP, x, y, BATCH));
  }
  print_message("pow    %.2f ulp\n", worst);
}

/* A power of an integer and a float is computed in float64, and then truncated. */
static void whole_powers_and_roots_are_exact(void **state) {
  (void)state;
  double x[BATCH], y[BATCH];
  for (int exponent = 1; exponent <= 53; exponent++) {
    int count = 0;
    for (; count < BATCH && powl(count + 1, exponent) <= 0x1p53; count++)
      x[count] = count + 1, y[count] = exponent;
    check_pairs("pow", powl, 0, x, y, count);
  }
  for (long round = 0; round < rounds; round++) {
    for (int i = 0; i < BATCH; i++) x[i] = pow((double)(lrand48() >> 5), 2), y[i] = 0.5;
    check_pairs("pow", powl, 0.01, x, y, BATCH);
  }
}

static void remainders_are_exact(void **state) {
  (void)state;
  double x[BATCH], y[BATCH];
  for (long round = 0; round < 4 * rounds; round++) {
    for (int i = 0; i < BATCH; i++) {
      x[i] = i % 2 ? random_bits() : random_argument(i / 2);
      /* The largest mantissas leave the least room. */
      y[i] =
          round % 2 ? random_argument((int)lrand48()) : 1 - 0x1p-53 * (double)(lrand48() >> lrand48() % 31);
    }
    check_pairs("fmod", fmodl, 0, x, y, BATCH);
  }
}

static void loops_vectorise(void **state) {
  (void)state;
  if (!kernels_define("OTC_HAS_FMA")) skip(); /* an older processor need only be right */
  otc_text source = vector_source();
  assert_true(vectorises(source.data));
  otc_text_release(&source);
}

int main(int argc, char **argv) {
  if (argc > 1) rounds = strtol(argv[1], NULL, 10);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(functions_are_accurate_everywhere),
      cmocka_unit_test(binary_functions_handle_every_pair_of_edges),
      cmocka_unit_test(pow_is_accurate_from_underflow_to_overflow),
      cmocka_unit_test(whole_powers_and_roots_are_exact),
      cmocka_unit_test(remainders_are_exact),
      cmocka_unit_test(loops_vectorise),
  };
  return cmocka_run_group_tests(tests, compile_loops, NULL);
}
