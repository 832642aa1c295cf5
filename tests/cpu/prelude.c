/* The CPU prelude, compiled as kernels are, against long double libm. An argument replaces the distance
 * between the float32 bit patterns that are tried: 1 tries them all. */
#include "kernels/emit/cpu_math.h"
#include "kernels/emit/source.h"
#include "kernels/emit/spelling.h"
#include "tests/cpu/loops.h"

#include <dlfcn.h>
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 4096, MAX_ULP = 3 };

static uint64_t sweep_step = 20011;

/* With their negatives and neighbours. The last two are among the closest floats to multiples of pi / 2. */
// clang-format off
static const float edges[] = {
    0, FLT_TRUE_MIN, FLT_MIN, 1e-20f, 0x1p-25f, 0x1p-14f, 0.34657359f, 0.5f, 0.70710678f, 1, 1.5707964f, 2, 2.5f,
    3, 3.1415927f, 4, 9.1f, 10, 20, 87.33655f, 88.72284f, 89, 89.41599f, 90, 103.97208f, 104, 1e4f, 65504, 65520, 0x1p23f, 0x1p24f,
    1e9f, 0x1p30f, 0x1p54f, 0x1p84f, 0x1p114f, FLT_MAX, INFINITY, NAN, 0x1.f9cbe2p7f, 0x1.f37c8ap95f,
};

static const struct {
  const char *name, *from, *to, *value;
} other_loops[] = {
    {"powf", "float", "float", "otc_powf(x[i], y[i])"},
    {"fmodf", "float", "float", "otc_fmodf(x[i], y[i])"},
    {"square", "float", "float", "otc_powf(x[i], 2)"},
    {"cube", "float", "float", "otc_powf(x[i], 3)"},
    {"minimumf", "float", "float", "otc_minimumf(x[i], y[i])"},
    {"maximumf", "float", "float", "otc_maximumf(x[i], y[i])"},
    {"from_float16", "float16", "float", "otc_from_float16(x[i])"},
    {"to_float16", "float", "float16", "otc_to_float16(x[i])"},
    {"from_bfloat16", "bfloat16", "float", "otc_from_bfloat16(x[i])"},
    {"to_bfloat16", "float", "bfloat16", "otc_to_bfloat16(x[i])"},
    {"nonpositive_expf", "float", "float", "otc_nonpositive_expf(x[i])"},
    {"one_plus_expf", "float", "float", "otc_one_plus_expf(x[i])"},
    {"near_sinf", "float", "float", "otc_near_sinf(x[i])"},
    {"near_cosf", "float", "float", "otc_near_cosf(x[i])"},
    {"sigmoid", "float", "float", "1 / otc_one_plus_expf(-x[i])"},
    {"gelu", "float16", "float16", "otc_to_float16(0.5f * otc_from_float16(x[i]) * (1 + otc_erff(otc_from_float16(y[i]))))"},
};
// clang-format on
enum { EDGE_COUNT = 6 * OTC_COUNT(edges) };

/* The preludes and every loop that must vectorise. */
static otc_text vector_source(void) {
  otc_text source = whole_prelude();
  add_unary_loops(&source, "f", "float");
  for (size_t i = 0; i < OTC_COUNT(other_loops); i++)
    add_loop(&source, other_loops[i].name, other_loops[i].from, other_loops[i].to, other_loops[i].value);
  return source;
}

static void *loops;

static int compile_loops(void **state) {
  (void)state;
  otc_text source = vector_source();
  otc_text_printf(&source,
                  "int64 checked(int64 v, int64 n, int32 *fault) { return otc_checked(v, n, fault); }");
  loops = compile_and_load(source.data);
  otc_text_release(&source);
  return 0;
}

static float from_bits(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

static float edge(int index) {
  float x = edges[index / 6] * (index % 2 ? -1.0f : 1.0f);
  return index % 6 < 2 ? x : nextafterf(x, index % 6 < 4 ? INFINITY : -INFINITY);
}

/* In float32's last places. A wrong sign, NaN, infinity or exact zero is infinitely wrong. */
static double ulp_error(float actual, long double exact) {
  if (isnan(exact) || isnan(actual)) return isnan(exact) && isnan(actual) ? 0 : INFINITY;
  if (!signbit(actual) != !signbit(exact)) return INFINITY;
  if (isinf((float)exact) || exact == 0) return actual == (float)exact ? 0 : INFINITY;
  return (double)scalbnl(fabsl(actual - exact), 23 - ilogbl(fmaxl(fabsl(exact), FLT_MIN)));
}

static double worst_error(size_t function, const float *x, int count) {
  float out[BATCH];
  find_loop(loops, unary_functions[function].name, "f")(x, x, out, count);
  double worst = 0;
  for (int i = 0; i < count; i++) {
    long double exact = unary_functions[function].exact(x[i]);
    worst = fmax(worst, ulp_error(out[i], exact));
    if (worst > MAX_ULP)
      fail_msg("%s(%a) is %a, not %La: %.2f ulp", unary_functions[function].name, x[i], out[i], exact, worst);
  }
  return worst;
}

static void float_functions_are_accurate_everywhere(void **state) {
  (void)state;
  for (size_t function = 0; function < UNARY_COUNT; function++) {
    float x[BATCH];
    for (int i = 0; i < EDGE_COUNT; i++) x[i] = edge(i);
    double worst = worst_error(function, x, EDGE_COUNT);
    for (uint64_t bits = 0; bits <= UINT32_MAX;) {
      for (int i = 0; i < BATCH; i++, bits += sweep_step) x[i] = from_bits((uint32_t)bits);
      worst = fmax(worst, worst_error(function, x, BATCH));
    }
    print_message("%-6s %.2f ulp\n", unary_functions[function].name, worst);
  }
}

static void check_pairs(const char *name, long double (*exact)(long double, long double), const float *x,
                        const float *y, int count) {
  float out[BATCH];
  find_loop(loops, name, "")(x, y, out, count);
  for (int i = 0; i < count; i++)
    if (ulp_error(out[i], exact(x[i], y[i])) > MAX_ULP)
      fail_msg("%s(%a, %a) is %a, not %La", name, x[i], y[i], out[i], exact(x[i], y[i]));
}

static long double square(long double x, long double unused) { return (void)unused, x * x; }
static long double cube(long double x, long double unused) { return (void)unused, x * x * x; }
static long double minimum(long double x, long double y) { return isunordered(x, y) ? NAN : x < y ? x : y; }
static long double maximum(long double x, long double y) { return isunordered(x, y) ? NAN : x > y ? x : y; }

static long double sine(long double x, long double unused) { return (void)unused, sinl(x); }
static long double cosine(long double x, long double unused) { return (void)unused, cosl(x); }

/* The floats beside multiples of pi / 2 are the hardest. */
static void small_angles_need_only_floats(void **state) {
  (void)state;
  if (!kernels_define("OTC_HAS_FMA")) skip();
  const float largest = 0x1p16F;
  float x[BATCH];
  for (uint64_t bits = 0, quarter_turns = 0; bits <= UINT32_MAX;) {
    for (int i = 0; i < BATCH; i++, bits += sweep_step) {
      x[i] = from_bits((uint32_t)bits);
      if (fabsf(x[i]) > largest) x[i] = (float)fmod((double)quarter_turns++ * M_PI_2, 41721 * M_PI_2);
    }
    check_pairs("near_sinf", sine, x, x, BATCH);
    check_pairs("near_cosf", cosine, x, x, BATCH);
  }
}

static void binary_functions_handle_every_pair_of_edges(void **state) {
  (void)state;
  float x[EDGE_COUNT], y[EDGE_COUNT];
  for (int shift = 0; shift < EDGE_COUNT; shift++) {
    for (int i = 0; i < EDGE_COUNT; i++) x[i] = edge(i), y[i] = edge((i + shift) % EDGE_COUNT);
    check_pairs("powf", powl, x, y, EDGE_COUNT);
    check_pairs("minimumf", minimum, x, y, EDGE_COUNT);
    check_pairs("maximumf", maximum, x, y, EDGE_COUNT);
  }
  check_pairs("square", square, x, x, EDGE_COUNT);
  check_pairs("cube", cube, x, x, EDGE_COUNT);
}

static void pow_is_accurate_from_underflow_to_overflow(void **state) {
  (void)state;
  float x[BATCH], y[BATCH];
  srand48(1);
  for (int round = 0; round < 32; round++) {
    for (int i = 0; i < BATCH; i++) {
      x[i] = exp2f((float)ldexp(drand48() * 276 - 149, -round));
      y[i] = (float)(drand48() * 290 - 155) / log2f(x[i]);
    }
    check_pairs("powf", powl, x, y, BATCH);
  }
}

static void remainders_are_exact(void **state) {
  (void)state;
  float x[BATCH], y[BATCH], out[BATCH];
  srand48(1);
  for (int round = 0; round < EDGE_COUNT; round++) {
    for (int i = 0; i < BATCH / 4; i++) {
      x[i] = i < EDGE_COUNT ? edge(i) : from_bits((uint32_t)mrand48());
      y[i] = i < 2 * EDGE_COUNT ? edge(round) : from_bits((uint32_t)mrand48());
    }
    find_loop(loops, "fmodf", "")(x, y, out, BATCH / 4);
    for (int i = 0; i < BATCH / 4; i++)
      if (ulp_error(out[i], fmodl(x[i], y[i])) > 0) fail_msg("fmod(%a, %a) is not %a", x[i], y[i], out[i]);
  }
}

static void the_divisor_of_a_sigmoid_is_accurate_up_to_overflow(void **state) {
  (void)state;
  float x[BATCH], out[BATCH];
  for (uint64_t bits = 0; bits <= UINT32_MAX;) {
    for (int i = 0; i < BATCH; i++, bits += sweep_step) x[i] = from_bits((uint32_t)bits);
    find_loop(loops, "one_plus_expf", "")(x, x, out, BATCH);
    for (int i = 0; i < BATCH; i++)
      if (ulp_error(out[i], 1 + expl(x[i])) > MAX_ULP) fail_msg("1 + exp(%a) is not %a", x[i], out[i]);
  }
}

static void the_exponential_of_a_softmax_is_accurate_down_to_the_denormals(void **state) {
  (void)state;
  float x[BATCH], out[BATCH];
  for (uint64_t bits = 0x80000000; bits <= UINT32_MAX;) {
    for (int i = 0; i < BATCH; i++, bits += sweep_step) x[i] = -fabsf(from_bits((uint32_t)bits));
    find_loop(loops, "nonpositive_expf", "")(x, x, out, BATCH);
    for (int i = 0; i < BATCH; i++)
      if (ulp_error(out[i], expl(x[i])) > MAX_ULP) fail_msg("exp(%a) is not %a", x[i], out[i]);
  }
}

/* An underflow is what sends a processor down its slow path. */
static void mask_values_cause_no_underflow(void **state) {
  (void)state;
  static const float masks[] = {-FLT_MAX, -3.4e38f, -1e9f, -65504, -1e4f, -300, -105, -INFINITY};
  static const struct {
    const char *name;
    float result;
  } cases[] = {{"expf", 0},  {"nonpositive_expf", 0}, {"expm1f", -1}, {"tanhf", -1},
               {"erff", -1}, {"sigmoid", 0}};
  float x[100], out[OTC_COUNT(x)];
  for (size_t i = 0; i < OTC_COUNT(x); i++) x[i] = masks[i % OTC_COUNT(masks)];
  for (size_t c = 0; c < OTC_COUNT(cases); c++) {
    feclearexcept(FE_ALL_EXCEPT);
    find_loop(loops, cases[c].name, "")(x, x, out, OTC_COUNT(x));
    if (fetestexcept(FE_UNDERFLOW)) fail_msg("%s underflows", cases[c].name);
    for (size_t i = 0; i < OTC_COUNT(x); i++) assert_true(out[i] == cases[c].result);
  }
}

typedef struct {
  const char *name;
  int fraction_bits, bias;
} half_format;

/* By the format's definition. The pattern of infinity gives the power of two that it stands in for. */
static double half_value(half_format format, int bits) {
  int exponent = bits >> format.fraction_bits, fraction = bits & ((1 << format.fraction_bits) - 1);
  if (exponent) fraction += 1 << format.fraction_bits;
  return ldexp(fraction, (exponent ? exponent : 1) - format.bias - format.fraction_bits);
}

static void check_half_format(half_format format) {
  loop_function widen = find_loop(loops, "from_", format.name), narrow = find_loop(loops, "to_", format.name);
  int infinity = (2 * format.bias + 1) << format.fraction_bits;
  for (int bits = 0; bits <= UINT16_MAX; bits++) {
    int magnitude = bits & 0x7fff;
    float sign = bits & 0x8000 ? -1 : 1, wide;
    uint16_t half = (uint16_t)bits, rounded[4];
    widen(&half, &half, &wide, 1);
    double value = magnitude < infinity   ? half_value(format, magnitude)
                   : magnitude > infinity ? NAN
                                          : INFINITY;
    assert_true(ulp_error(wide, sign * value) == 0);
    if (magnitude >= infinity) {
      float beyond[] = {magnitude > infinity ? from_bits(0x7f800000U + (uint32_t)bits) : sign * FLT_MAX,
                        wide};
      narrow(beyond, beyond, rounded, 2);
      for (int i = 0; i < 2; i++)
        assert_true(isnan(wide) ? (rounded[i] & 0x7fff) > infinity : rounded[i] == half);
      continue;
    }
    float tie = sign * (float)((value + half_value(format, magnitude + 1)) / 2);
    float x[] = {wide, nextafterf(tie, 0), tie, nextafterf(tie, sign * INFINITY)};
    uint16_t expected[] = {half, half, half + (half & 1), half + 1};
    narrow(x, x, rounded, 4);
    assert_memory_equal(rounded, expected, sizeof expected);
  }
}

static void halves_convert_exactly_and_round_to_even(void **state) {
  (void)state;
  check_half_format((half_format){"float16", 10, 15});
  check_half_format((half_format){"bfloat16", 7, 127});
}

static void indices_are_checked(void **state) {
  (void)state;
  static const struct {
    long long index, extent, position;
    int fault;
  } cases[] = {{0, 5, 0, 0},  {4, 5, 4, 0}, {-1, 5, 4, 0},        {-5, 5, 0, 0},       {5, 5, 0, 1},
               {-6, 5, 0, 1}, {0, 0, 0, 1}, {INT64_MAX, 5, 0, 1}, {INT64_MIN, 5, 0, 1}};
  long long (*checked)(long long, long long, int *) = dlsym(loops, "checked");
  for (size_t i = 0; i < OTC_COUNT(cases); i++)
    for (int earlier = 0; earlier < 2; earlier++) {
      int fault = earlier;
      assert_int_equal(checked(cases[i].index, cases[i].extent, &fault), cases[i].position);
      assert_int_equal(fault, earlier | cases[i].fault);
    }
}

/* Every float function that asks for exactly these parts. Nothing calls them, so no code is generated. */
static void add_callers(otc_text *source, otc_math_parts parts, otc_dtype type) {
  static const char *const operands[] = {"x", "x", "x"};
  otc_arena arena = {0};
  for (otc_fn fn = 0; fn < OTC_FN_COUNT; fn++)
    if (otc_fns[fn].spelling.real && otc_math_parts_for(fn, type) == parts)
      otc_text_printf(source, "OTC_INLINE double call%d(%s x) { return %s; }\n", fn, otc_memory_type(type),
                      otc_spell_call(&arena, fn, type, operands));
  otc_arena_release(&arena);
}

static void each_function_asks_for_the_parts_that_it_needs(void **state) {
  (void)state;
  for (int i = 0; i < 2 * OTC_FN_COUNT; i++) {
    otc_dtype type = i % 2 ? OTC_F64 : OTC_F32;
    otc_math_parts parts = otc_math_parts_for((otc_fn)(i / 2), type);
    otc_fn first = 0;
    while (otc_math_parts_for(first, type) != parts) first++;
    if (first != (otc_fn)(i / 2)) continue;
    otc_text source = {0};
    otc_print_prelude(false, false, &source);
    otc_print_math_parts(parts, &source);
    add_callers(&source, parts, type);
    compile_and_load(source.data);
    otc_text_release(&source);
  }
}

static void loops_vectorise(void **state) {
  (void)state;
  if (!kernels_define("OTC_HAS_FMA")) skip(); /* an older processor need only be right */
  otc_text source = vector_source();
  assert_true(vectorises(source.data));
  otc_text_release(&source);
  /* The check can fail. */
  source = whole_prelude();
  otc_text_printf(&source, "float opaque(float);\n");
  add_loop(&source, "scalar", "float", "float", "opaque(x[i])");
  assert_false(vectorises(source.data));
  otc_text_release(&source);
}

int main(int argc, char **argv) {
  if (argc > 1) sweep_step = strtoull(argv[1], NULL, 10);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(float_functions_are_accurate_everywhere),
      cmocka_unit_test(remainders_are_exact),
      cmocka_unit_test(small_angles_need_only_floats),
      cmocka_unit_test(binary_functions_handle_every_pair_of_edges),
      cmocka_unit_test(pow_is_accurate_from_underflow_to_overflow),
      cmocka_unit_test(the_divisor_of_a_sigmoid_is_accurate_up_to_overflow),
      cmocka_unit_test(the_exponential_of_a_softmax_is_accurate_down_to_the_denormals),
      cmocka_unit_test(mask_values_cause_no_underflow),
      cmocka_unit_test(halves_convert_exactly_and_round_to_even),
      cmocka_unit_test(indices_are_checked),
      cmocka_unit_test(each_function_asks_for_the_parts_that_it_needs),
      cmocka_unit_test(loops_vectorise),
  };
  return cmocka_run_group_tests(tests, compile_loops, NULL);
}
