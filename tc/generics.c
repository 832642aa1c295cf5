#include "tc/generics.h"

#include "base/tensor.h"
#include <string.h>

/* An input as it is written. */
typedef struct {
  otc_tc_token name;
  bool is_real, is_scalar;
  int dimensions, packs; /* the first counts the second */
} declaration;

/* It only counts. The parser comes after it, and finds the mistakes. */
static declaration skim(otc_tc_lexer *lexer) {
  declaration input = {.is_real = otc_tc_token_is(otc_tc_take(lexer), "real")};
  input.is_scalar = !otc_tc_accept(lexer, "(");
  input.dimensions = !input.is_scalar && !otc_tc_token_is(lexer->token, ")");
  for (int depth = !input.is_scalar; depth && lexer->token.kind != OTC_TC_END;) {
    otc_tc_token token = otc_tc_take(lexer);
    depth += otc_tc_token_is(token, "(") - otc_tc_token_is(token, ")");
    input.dimensions += depth == 1 && otc_tc_token_is(token, ",");
    input.packs += depth == 1 && otc_tc_token_is(token, "...");
  }
  input.name = otc_tc_take(lexer);
  return input;
}

static otc_status count_axes(const otc_tc_lexer *lexer, const declaration *input, int rank, int *count) {
  int fixed = input->dimensions - input->packs;
  if (rank < fixed || rank > OTC_MAX_RANK)
    return otc_tc_fail(lexer, input->name, "'%.*s' must have a rank from %d to %d, not %d",
                       OTC_TC_TEXT(input->name), fixed, OTC_MAX_RANK, rank);
  *count = (rank - fixed) / input->packs;
  return OTC_OK;
}

otc_status otc_tc_bind_generics(otc_tc_lexer lexer, otc_tc_generics *generics) {
  otc_dtype of_tensor = OTC_NO_DTYPE, otherwise = OTC_NO_DTYPE;
  int count = -1;
  for (int i = 0; otc_tc_accept(&lexer, i ? "," : "("); i++) {
    declaration input = skim(&lexer);
    otc_tc_argument given = i < generics->argument_count ? generics->arguments[i] : (otc_tc_argument){0, -1};
    if (input.packs && count < 0 && given.rank >= 0) OTC_TRY(count_axes(&lexer, &input, given.rank, &count));
    if (!input.is_real) continue;
    if (given.dtype && (!otc_is_float(given.dtype) || otc_is_small(given.dtype)))
      return otc_tc_fail(&lexer, input.name, "'%.*s' must be float16, bfloat16, float32 or float64, not %s",
                         OTC_TC_TEXT(input.name), otc_dtypes[given.dtype].name);
    if (!of_tensor && !input.is_scalar) of_tensor = given.dtype;
    if (!otherwise || given.dtype) otherwise = given.dtype ? given.dtype : OTC_F32;
  }
  generics->real = of_tensor ? of_tensor : otherwise;
  generics->axis_count = count < 0 ? 1 : count;
  return OTC_OK;
}

otc_tc_token otc_tc_pack_member(const otc_tc_lexer *lexer, otc_arena *arena, otc_tc_token pack,
                                int position) {
  const char *name = otc_arena_printf(arena, "%.*s", OTC_TC_TEXT(pack));
  if (lexer->generics->axis_count != 1) {
    name = otc_arena_printf(arena, "%s_%d", name, position);
    while (strstr(lexer->file, name)) name = otc_arena_printf(arena, "%s_", name);
  }
  return (otc_tc_token){OTC_TC_NAME, (int)strlen(name), name, pack.text};
}
