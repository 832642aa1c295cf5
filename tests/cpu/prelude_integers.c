/* Integer quotients, remainders and powers as C kernels spell them, against the host's table of functions. */
#include "kernels/emit/spelling.h"
#include "tests/cpu/loops.h"

#include <inttypes.h>
#include <stdlib.h>

enum { BATCH = 4096, ROUNDS = 16 };

static const otc_fn functions[] = {OTC_DIV, OTC_REM, OTC_MOD, OTC_POW};
static const otc_dtype types[] = {OTC_I8, OTC_U8, OTC_I16, OTC_I32, OTC_U32, OTC_I64, OTC_U64};
static const int64_t edges[] = {0,         1,         -1,        2,          -2,        3,
                                7,         127,       -128,      255,        512,       -32768,
                                1 << 20,   INT32_MAX, INT32_MIN, UINT32_MAX, 1LL << 53, (1LL << 53) + 1,
                                INT64_MAX, INT64_MIN};

/* A constant second operand takes another path. */
enum { CONSTANT = 7 };

static const char *name_of(otc_arena *arena, otc_fn fn, otc_dtype type, bool by_constant) {
  return otc_arena_printf(arena, "%s_%s_%d", otc_fns[fn].name, otc_memory_type(type), by_constant);
}

static void add_call(otc_text *source, otc_fn fn, otc_dtype type, bool by_constant) {
  otc_arena arena = {0};
  const char *operands[] = {"x[i]", by_constant ? otc_spell_literal(&arena, type, (otc_scalar){.i = CONSTANT})
                                                : "y[i]"};
  add_loop(source, name_of(&arena, fn, type, by_constant), otc_memory_type(type), otc_memory_type(type),
           otc_spell_call(&arena, fn, type, operands));
  otc_arena_release(&arena);
}

static int64_t random_integer(void) {
  return (int64_t)((uint64_t)mrand48() << 32 | (uint32_t)mrand48()) >> lrand48() % 64;
}

/* Every pair of edges; then random pairs, half of them beside a multiple, where a rounded quotient would
 * show. */
static void choose_operands(int i, otc_scalar *x, otc_scalar *y) {
  const int count = OTC_COUNT(edges);
  y->i = i < count * count ? edges[i % count] : random_integer();
  x->i = i < count * count ? edges[i / count] : random_integer();
  if (i >= count * count && i % 2 && y->i > 0)
    x->i = (int64_t)((uint64_t)(x->i / y->i * y->i) - (i % 4 == 1));
}

static void check_batch(loop_function loop, otc_fn fn, otc_dtype type, bool by_constant) {
  static otc_scalar x[BATCH], y[BATCH], out[BATCH];
  static int64_t stored[3][BATCH];
  for (int i = 0; i < BATCH; i++) choose_operands(i, &x[i], &y[i]);
  otc_store_scalars(type, stored[0], 0, BATCH, x);
  otc_store_scalars(type, stored[1], 0, BATCH, y);
  loop(stored[0], stored[1], stored[2], BATCH);
  otc_load_scalars(type, stored[0], 0, BATCH, x);
  otc_load_scalars(type, stored[1], 0, BATCH, y);
  otc_load_scalars(type, stored[2], 0, BATCH, out);
  for (int i = 0; i < BATCH; i++) {
    otc_scalar operands[] = {x[i], {.i = by_constant ? CONSTANT : y[i].i}};
    if (out[i].i != otc_cast_scalar(otc_fn_apply(fn, type, operands), OTC_I64, type).i)
      fail_msg("%s(%" PRId64 ", %" PRId64 ") in %s is not %" PRId64, otc_fns[fn].name, x[i].i, operands[1].i,
               otc_memory_type(type), out[i].i);
  }
}

static void results_are_the_hosts(void **state) {
  (void)state;
  otc_arena arena = {0};
  otc_text source = whole_prelude();
  for (size_t t = 0; t < OTC_COUNT(types); t++)
    for (size_t f = 0; f < 2 * OTC_COUNT(functions); f++)
      add_call(&source, functions[f / 2], types[t], f % 2);
  void *loops = compile_and_load(source.data);
  srand48(1);
  for (size_t t = 0; t < OTC_COUNT(types); t++)
    for (size_t f = 0; f < 2 * OTC_COUNT(functions); f++) {
      loop_function loop = find_loop(loops, name_of(&arena, functions[f / 2], types[t], f % 2), "");
      for (int round = 0; round < ROUNDS; round++) check_batch(loop, functions[f / 2], types[t], f % 2);
    }
  otc_text_release(&source);
  otc_arena_release(&arena);
}

static void loops_vectorise(void **state) {
  (void)state;
  if (!kernels_define("OTC_HAS_FMA")) skip(); /* an older processor need only be right */
  bool has_wide_vectors = kernels_define("__AVX512DQ__");
  otc_text source = whole_prelude();
  for (size_t t = 0; t < OTC_COUNT(types); t++)
    for (size_t f = 0; f < OTC_COUNT(functions); f++)
      if (otc_dtypes[types[t]].size < 8 || has_wide_vectors) add_call(&source, functions[f], types[t], false);
  assert_true(vectorises(source.data));
  otc_text_release(&source);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(results_are_the_hosts),
                                     cmocka_unit_test(loops_vectorise)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
