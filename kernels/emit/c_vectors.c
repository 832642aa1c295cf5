/* Bytes are held in lanes of 32 bits, bools as masks, float16 as floats, and 64-bit integers as two words. */
#include "kernels/emit/c_vectors.h"

#include "kernels/emit/tiles.h"
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* ---- What vectors can do ---- */

static bool has_float_lanes(otc_dtype type) { return type == OTC_F32 || type == OTC_F16; }
static bool is_word(otc_dtype type) { return type == OTC_I32 || type == OTC_U32; }
static bool is_long(otc_dtype type) { return type == OTC_I64 || type == OTC_U64; }
static bool has_lanes(otc_dtype type) {
  return has_float_lanes(type) || is_word(type) || otc_is_byte(type) || type == OTC_BOOL;
}

static bool is_call(const otc_tc_expr *expr, otc_fn fn) {
  return expr->kind == OTC_TC_CALL && expr->id == (int)fn;
}
static bool is_comparison(const otc_tc_expr *expr) {
  return expr->kind == OTC_TC_CALL && expr->id >= OTC_EQ && expr->id <= OTC_GE;
}
static bool is_literal_below(const otc_tc_expr *expr, uint64_t limit) {
  return expr->kind == OTC_TC_LITERAL && (uint64_t)expr->literal.i < limit;
}

static const char *float_spelling(const otc_tc_expr *call) {
  bool has_number =
      call->arg_count == 2 && call->args[1]->kind == OTC_TC_LITERAL && !isnan(call->args[1]->literal.f);
  switch (call->id) {
  case OTC_NEG: return "-%s";
  case OTC_DIV: return "%s / %s";
  case OTC_ROUND: return "otc_round_lanes(%s)";
  case OTC_SIN: return "otc_trig_lanes(sin, %s)";
  case OTC_COS: return "otc_trig_lanes(cos, %s)";
  case OTC_MAX: return has_number ? "otc_at_least(%s, %s)" : NULL;
  case OTC_MIN: return has_number ? "otc_at_most(%s, %s)" : NULL;
  default: return NULL;
  }
}

static const char *integer_spelling(const otc_tc_expr *call) {
  switch (call->id) {
  case OTC_NOT: return "~%s";
  case OTC_AND:
  case OTC_BIT_AND: return "%s & %s";
  case OTC_OR:
  case OTC_BIT_OR: return "%s | %s";
  case OTC_BIT_XOR: return call->dtype == OTC_BOOL ? NULL : "%s ^ %s";
  case OTC_SHR: return call->dtype == OTC_U32 && is_literal_below(call->args[1], 32) ? "%s >> %s" : NULL;
  default: return NULL;
  }
}

/* A format for the operands; NULL if vectors lack it. */
static const char *spelling_of(const otc_tc_expr *call) {
  static const char *const comparisons[] = {"(otc_register)(%s == %s)", "(otc_register)(%s != %s)",
                                            "(otc_register)(%s < %s)",  "(otc_register)(%s <= %s)",
                                            "(otc_register)(%s > %s)",  "(otc_register)(%s >= %s)"};
  if (is_comparison(call))
    return has_float_lanes(call->args[0]->dtype) ? comparisons[call->id - OTC_EQ] : NULL;
  if (call->id == OTC_SELECT) return "otc_select_lanes(%s, %s, %s)";
  if (call->dtype == OTC_F16) return NULL;
  if (call->dtype == OTC_F32 || is_word(call->dtype)) switch (call->id) {
    case OTC_ADD: return "%s + %s";
    case OTC_SUB: return "%s - %s";
    case OTC_MUL: return "%s * %s";
    default: break;
    }
  return call->dtype == OTC_F32 ? float_spelling(call) : integer_spelling(call);
}

/* The compiler can vectorise the other functions of floats, except those that loop. */
static bool goes_by_lane(const otc_tc_expr *call) {
  bool loops = call->id == OTC_STANDARD_GAMMA || call->id == OTC_STANDARD_GAMMA_GRAD;
  return call->dtype == OTC_F32 && has_float_lanes(call->args[0]->dtype) && !loops;
}

static bool can_convert(otc_dtype from, otc_dtype to) {
  bool is_real = has_float_lanes(from) || has_float_lanes(to);
  return to != OTC_BOOL && !(is_real && (from == OTC_U32 || to == OTC_U32));
}

static bool has_step(const otc_emitter *e, const otc_tc_expr *access, int step) {
  bool is_temporary = otc_is_temporary(e, access->id);
  if (is_temporary && !e->tile) return false;
  otc_progress offset =
      is_temporary ? otc_progress_in_tile(e, access) : otc_offset_progress(&e->lanes, access);
  return offset.known && offset.step == step;
}

/* A window's loop has only whole vectors, and holds each temporary in one. */
static bool is_in_window(const otc_emitter *e, const otc_tc_expr *access) {
  return e->mapping->family == OTC_WINDOW && access->dtype == OTC_F32;
}
static bool is_in_register(const otc_emitter *e, const otc_tc_expr *access) {
  return is_in_window(e, access) && otc_is_temporary(e, access->id);
}
static bool skips_every_other(const otc_emitter *e, const otc_tc_expr *expr) {
  return expr->kind == OTC_TC_READ && is_in_window(e, expr) && has_step(e, expr, 2);
}
static bool is_accessible(const otc_emitter *e, const otc_tc_expr *access) {
  return has_step(e, access, 1) || is_in_register(e, access);
}

/* The subscript that a 64-bit integer is cast from, if that counts up from lane to lane; or NULL. */
static const otc_tc_expr *counter_under(const otc_emitter *e, const otc_tc_expr *expr) {
  while (expr->kind == OTC_TC_CAST && is_long(expr->dtype)) expr = expr->args[0];
  if (expr->dtype != OTC_INDEX) return NULL;
  otc_progress progress = otc_progress_of(&e->lanes, expr);
  return progress.known && progress.step == 1 ? expr : NULL;
}

static bool compares_counter(const otc_emitter *e, const otc_tc_expr *expr) {
  return is_comparison(expr) && expr->args[0]->dtype == OTC_I64 && counter_under(e, expr->args[0]) &&
         otc_is_uniform(&e->lanes, expr->args[1]);
}

static bool is_product_of_words(const otc_tc_expr *expr) {
  return is_call(expr, OTC_MUL) && expr->args[0]->kind == OTC_TC_CAST &&
         expr->args[0]->args[0]->dtype == OTC_U32 && is_literal_below(expr->args[1], UINT64_C(1) << 32);
}

static bool is_high_word(const otc_tc_expr *expr) {
  return is_call(expr, OTC_SHR) && expr->dtype == OTC_U64 && expr->args[1]->kind == OTC_TC_LITERAL &&
         expr->args[1]->literal.i == 32;
}

typedef struct {
  const otc_emitter *e;
  bool *seen, has_narrow, has_words, gains, skips;
} survey;

static bool is_supported(survey *s, const otc_tc_expr *expr);

/* Of a 64-bit integer. */
static bool has_words(survey *s, const otc_tc_expr *expr) {
  if (is_high_word(expr)) expr = expr->args[0];
  if (otc_is_uniform(&s->e->lanes, expr) || counter_under(s->e, expr)) return true;
  if (!is_product_of_words(expr)) return false;
  s->gains = true;
  return is_supported(s, expr->args[0]->args[0]);
}

static bool is_supported(survey *s, const otc_tc_expr *expr) {
  expr = otc_resolved(s->e, expr);
  if (s->seen[expr->serial]) return true;
  s->seen[expr->serial] = true;
  if (!has_lanes(expr->dtype)) return false;
  if (otc_is_uniform(&s->e->lanes, expr)) return true;
  s->has_narrow |= otc_dtypes[expr->dtype].size < 4 && expr->dtype != OTC_BOOL;
  s->has_words |= otc_dtypes[expr->dtype].size == 4;
  s->skips |= skips_every_other(s->e, expr);
  s->gains |= is_call(expr, OTC_SIN) || is_call(expr, OTC_COS) || compares_counter(s->e, expr);
  s->gains |= otc_is_clamp(expr) && !s->e->mapping->cpu.streams && !s->e->tile;
  if (expr->kind == OTC_TC_READ) return is_accessible(s->e, expr) || skips_every_other(s->e, expr);
  if (compares_counter(s->e, expr)) return true;
  if (expr->kind == OTC_TC_CAST && is_long(expr->args[0]->dtype))
    return is_word(expr->dtype) && has_words(s, expr->args[0]);
  bool supported = (expr->kind == OTC_TC_CAST && can_convert(expr->args[0]->dtype, expr->dtype)) ||
                   (expr->kind == OTC_TC_CALL && (spelling_of(expr) || goes_by_lane(expr))) ||
                   (expr->kind == OTC_TC_IF && otc_lanes_agree(s->e, expr->args[0]));
  for (int i = expr->kind == OTC_TC_IF; supported && i < expr->arg_count; i++)
    supported = is_supported(s, expr->args[i]);
  return supported;
}

otc_vector_use otc_vector_use_of(otc_emitter *e, const otc_tc_statement *statement) {
  const otc_tc_expr *target = statement->targets[0];
  survey s = {e, OTC_NEW(&e->arena, bool, e->tc->expr_count), target->dtype == OTC_F16};
  if (!has_lanes(target->dtype) || !is_accessible(e, target) || !is_supported(&s, statement->values[0]) ||
      otc_needs_check(e, statement))
    return OTC_LACKS_VECTORS;
  if (s.skips) return OTC_GAINS_BY_SWAPPED_PAIRS;
  return s.gains || otc_is_extreme_of_floats(statement) || (s.has_narrow && s.has_words)
             ? OTC_GAINS_BY_VECTORS
             : OTC_HAS_VECTORS;
}

/* ---- Printing ---- */

/* Unsigned, so that sums wrap. */
static const char *vector_type(otc_dtype type) {
  return has_float_lanes(type) ? "otc_vector" : "otc_register";
}

static const char *converted(otc_emitter *e, otc_dtype from, otc_dtype to, const char *x) {
  if (from == OTC_BOOL && has_float_lanes(to)) return OTC_TEXT(e, "(otc_vector)(%s & otc_bits(1))", x);
  if (from == OTC_BOOL) return converted(e, OTC_I32, to, OTC_TEXT(e, "(%s & 1)", x));
  if (to == OTC_F16) return OTC_TEXT(e, "otc_round_to_halves(%s)", converted(e, from, OTC_F32, x));
  if (to == OTC_F32) return has_float_lanes(from) ? x : OTC_TEXT(e, "otc_as_floats((otc_integers)%s)", x);
  if (has_float_lanes(from)) x = OTC_TEXT(e, "otc_truncate_lanes(%s)", x);
  return otc_is_byte(to)
             ? OTC_TEXT(e, "(otc_register)otc_field_of(%s, 0, 8, OTC_AS_%s)", x, otc_memory_type(to))
             : x;
}

static const char *vector_of(otc_emitter *e, const otc_tc_expr *expr);

static const char *scalar_of(otc_emitter *e, const otc_tc_expr *expr) {
  return otc_spell_operand(&e->arena, otc_value_of(e, expr));
}

/* From the order of memory to that of the loop's vectors, or back. */
static const char *reordered(otc_emitter *e, const char *vector) {
  return e->swaps_pairs ? OTC_TEXT(e, "otc_swap_pairs(%s)", vector) : vector;
}

/* One half of a 64-bit integer. */
static const char *word_of(otc_emitter *e, const otc_tc_expr *expr, bool is_high) {
  if (is_high_word(expr)) return is_high ? "(otc_register){0}" : word_of(e, expr->args[0], true);
  const char *half = is_high ? "high" : "low";
  if (otc_is_uniform(&e->lanes, expr))
    return OTC_TEXT(e, "otc_count_from(%s, 0).%s", scalar_of(e, expr), half);
  if (counter_under(e, expr))
    return reordered(e, OTC_TEXT(e, "otc_count_from(%s, 1).%s", scalar_of(e, counter_under(e, expr)), half));
  return OTC_TEXT(e, "otc_multiply_words(%s, %s).%s", vector_of(e, expr->args[0]->args[0]),
                  scalar_of(e, expr->args[1]), half);
}

const char *otc_register_of(otc_emitter *e, const otc_tc_expr *temporary) {
  return OTC_TEXT(e, "%s_vector", otc_name_of_tensor(e, temporary->id));
}

static const char *loaded(otc_emitter *e, const otc_tc_expr *read) {
  if (is_in_register(e, read)) return otc_register_of(e, read);
  const char *element = otc_element_of(e, read);
  if (skips_every_other(e, read)) return OTC_TEXT(e, "otc_load_every_other(&%s, count)", element);
  if (read->dtype == OTC_F16) return reordered(e, OTC_TEXT(e, "otc_load_halves(&%s, count)", element));
  const char *lanes = OTC_TEXT(e, "otc_load_lanes(&%s, OTC_AS_%s, count)", element,
                               otc_dtypes[read->dtype].size == 1 ? otc_memory_type(read->dtype) : "float");
  return OTC_TEXT(e, read->dtype == OTC_BOOL ? "(%s)(%s != 0)" : "(%s)%s", vector_type(read->dtype),
                  reordered(e, lanes));
}

static const char *by_lane(otc_emitter *e, const otc_tc_expr *call) {
  const char *operands[3] = {0};
  for (int i = 0; i < call->arg_count; i++)
    operands[i] = otc_is_uniform(&e->lanes, call->args[i])
                      ? scalar_of(e, call->args[i])
                      : OTC_TEXT(e, "%s[lane]", vector_of(e, call->args[i]));
  return OTC_TEXT(e, "OTC_BY_LANE(%s)", otc_spell_call(&e->arena, (otc_fn)call->id, OTC_F32, operands));
}

static const char *computed(otc_emitter *e, const otc_tc_expr *expr) {
  if (expr->kind == OTC_TC_READ) return loaded(e, expr);
  const otc_tc_expr *first = expr->args[0];
  if (compares_counter(e, expr)) {
    const char *start = scalar_of(e, counter_under(e, first));
    return OTC_TEXT(e, "(otc_register)(%s %s otc_lane_of(%s, %s))", reordered(e, "otc_lane_numbers()"),
                    otc_fns[expr->id].symbol, scalar_of(e, expr->args[1]), start);
  }
  if (expr->kind == OTC_TC_CAST)
    return is_long(first->dtype) ? word_of(e, first, false)
                                 : converted(e, first->dtype, expr->dtype, vector_of(e, first));
  if (!spelling_of(expr)) return by_lane(e, expr);
  const char *operands[3] = {0};
  for (int i = 0; i < expr->arg_count; i++) operands[i] = vector_of(e, expr->args[i]);
  // NOLINTNEXTLINE(clang-diagnostic-format-nonliteral): one of those above
  return OTC_TEXT(e, spelling_of(expr), operands[0], operands[1], operands[2]);
}

static const char *vector_of(otc_emitter *e, const otc_tc_expr *expr) {
  expr = otc_resolved(e, expr);
  const char *type = vector_type(expr->dtype);
  if (otc_is_uniform(&e->lanes, expr))
    return OTC_TEXT(e,
                    has_float_lanes(expr->dtype) ? "otc_splat(%s)"
                    : expr->dtype == OTC_BOOL    ? "((otc_register){0} - (uint32)%s)"
                                                 : "((otc_register){0} + (uint32)%s)",
                    scalar_of(e, expr));
  if (e->values[expr->serial]) return e->values[expr->serial];
  const char *first = expr->kind == OTC_TC_IF ? otc_value_of(e, expr->args[0]) : computed(e, expr),
             *name = OTC_TEXT(e, "v%d", e->variable_count++);
  otc_emit(e, expr->kind == OTC_TC_IF ? "%s %s;" : "const %s %s = %s;", type, name, first);
  for (int side = 1; expr->kind == OTC_TC_IF && side <= 2; side++) {
    int scope = side == 1 ? otc_open(e, "if (%s) {", first) : otc_open(e, "else {");
    otc_emit(e, "%s = %s;", name, vector_of(e, expr->args[side]));
    otc_close(e, scope);
  }
  OTC_PUSH(&e->arena, e->defined, expr->serial);
  return e->values[expr->serial] = name;
}

static bool has_whole_bound(const otc_tc_expr *expr, otc_fn fn) {
  return is_call(expr, fn) && expr->args[1]->kind == OTC_TC_LITERAL &&
         expr->args[1]->literal.f == rint(expr->args[1]->literal.f) &&
         fabs(expr->args[1]->literal.f) <= UINT8_MAX;
}

static bool is_clamped(const otc_tc_expr *x) {
  return has_whole_bound(x, OTC_MIN) && has_whole_bound(x->args[0], OTC_MAX);
}

/* A quantiser's conversion can do its rounding too, and the store its bound of 0. NaN and huge negative
 * numbers convert to 0 or the least integer. */
static void store_bytes(otc_emitter *e, const otc_tc_expr *target, const otc_tc_expr *x) {
  const char *element = otc_element_of(e, target);
  if (!is_clamped(x)) {
    otc_emit(e, "otc_store_lanes(&%s, otc_truncate_lanes(%s), 1, count);", element,
             reordered(e, vector_of(e, x)));
    return;
  }
  const otc_tc_expr *unbounded = x->args[0]->args[0], *least = x->args[0]->args[1], *most = x->args[1];
  bool rounds = is_call(unbounded, OTC_ROUND), saturates = least->literal.f == 0 && most->literal.f >= 0;
  const char *lanes = reordered(e, vector_of(e, rounds ? unbounded->args[0] : unbounded));
  if (!saturates) lanes = OTC_TEXT(e, "otc_at_least(%s, %s)", lanes, vector_of(e, least));
  lanes = OTC_TEXT(e, "otc_%s(otc_at_most(%s, %s))", rounds ? "nearest_integers" : "truncate_lanes", lanes,
                   vector_of(e, most));
  otc_emit(e, saturates ? "otc_store_saturated(&%s, %s, count);" : "otc_store_lanes(&%s, %s, 1, count);",
           element, lanes);
}

/* A minimum or maximum takes its terms in pairs, since one comparison finds a NaN in either. */
static void update_register(otc_emitter *e, const otc_tc_statement *statement) {
  const char *value = vector_of(e, statement->values[0]), *name = otc_register_of(e, statement->targets[0]);
  if (!otc_is_extreme_of_floats(statement)) {
    otc_emit(e, "%s %s= %s;", name,
             statement->update == OTC_TC_SUM       ? "+"
             : statement->update == OTC_TC_PRODUCT ? "*"
                                                   : "",
             value);
    return;
  }
  int64_t term = strtoll(e->instance->coordinates[OTC_R], NULL, 10);
  if (term % 2 == 0) otc_emit(e, "const otc_vector %s_%" PRId64 " = %s;", name, term, value);
  if (term % 2 || term + 1 == e->mapping->axes[OTC_R].extent)
    otc_emit(e, "%s = otc_%s_lanes(%s_%" PRId64 ", %s, %s);", name,
             statement->update == OTC_TC_MAX ? "maximum" : "minimum", name, term - term % 2, value, name);
}

void otc_store_vector(otc_emitter *e, const otc_tc_statement *statement) {
  const otc_tc_expr *target = statement->targets[0], *value = statement->values[0];
  if (is_in_register(e, target)) {
    update_register(e, statement);
    return;
  }
  /* The store rounds. */
  if (value->kind == OTC_TC_CAST && value->dtype == OTC_F16 && target->dtype == OTC_F16 &&
      value->args[0]->dtype == OTC_F32)
    value = value->args[0];
  if (otc_is_byte(target->dtype) && value->kind == OTC_TC_CAST && value->args[0]->dtype == OTC_F32) {
    store_bytes(e, target, value->args[0]);
    return;
  }
  const char *vector = reordered(e, vector_of(e, value));
  if (target->dtype == OTC_BOOL) vector = converted(e, OTC_BOOL, OTC_I32, vector);
  if (target->dtype == OTC_F16)
    otc_emit(e, "otc_store_halves(&%s, %s, count);", otc_element_of(e, target), vector);
  else
    otc_emit(e, "otc_store_lanes(&%s, (otc_register)%s, %d, count);", otc_element_of(e, target), vector,
             otc_dtypes[target->dtype].size);
}
