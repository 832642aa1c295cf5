#include "lower/mapping/access_analysis.h"

char *otc_index_name(otc_arena *arena, int index) {
  enum { LETTERS = 'o' - 'i' };
  return index < LETTERS ? otc_arena_printf(arena, "%c", 'i' + index) : otc_arena_printf(arena, "i%d", index);
}

char *otc_tensor_name(otc_arena *arena, otc_tc_role role, int number) {
  static const char letters[] = {[OTC_TC_INPUT] = 'X', [OTC_TC_OUTPUT] = 'Y', [OTC_TC_TEMPORARY] = 'T'};
  return otc_arena_printf(arena, "%c%d", letters[role], number);
}

bool otc_is_size_argument(const otc_tc *tc, int size) {
  for (const otc_tc_tensor *tensor = tc->tensors.at; tensor < OTC_END(tc->tensors); tensor++)
    if (size >= tc->indices.count && tensor->rank && tensor->dims[0]->id == size) return false;
  return tc->sizes.at[size].dynamic_multiple;
}

int64_t otc_tensor_count(const otc_tc *tc, int tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tc->tensors.at[tensor].rank; axis++)
    count *= otc_size_of(tc, tc->tensors.at[tensor].dims[axis]);
  return count;
}

const otc_tc_expr **otc_used_expressions(const otc_tc *tc, otc_arena *arena) {
  const otc_tc_expr **used = OTC_NEW(arena, const otc_tc_expr *, tc->expr_count);
  for (const otc_tc_statement *s = tc->statements.at; s < OTC_END(tc->statements); s++)
    for (int i = 0; i < s->width; i++) {
      used[s->targets[i]->serial] = s->targets[i];
      used[s->values[i]->serial] = s->values[i];
    }
  for (int serial = tc->expr_count - 1; serial >= 0; serial--)
    for (int i = 0; used[serial] && i < used[serial]->arg_count; i++)
      used[used[serial]->args[i]->serial] = used[serial]->args[i];
  return used;
}

static bool is_bound_by(const otc_tc_expr *expr, otc_fn fn) {
  return expr->kind == OTC_TC_CALL && expr->id == (int)fn && expr->args[1]->kind == OTC_TC_LITERAL;
}

bool otc_is_clamp(const otc_tc_expr *expr) {
  return expr->dtype == OTC_F32 && is_bound_by(expr, OTC_MIN) && is_bound_by(expr->args[0], OTC_MAX);
}
