/* Bytes are held in lanes of 32 bits, and float16 as floats. */
#include "kernels/emit/c_vectors.h"

#include <math.h>

static bool has_float_lanes(otc_dtype type) { return type == OTC_F32 || type == OTC_F16; }
static bool has_lanes(otc_dtype type) {
  return has_float_lanes(type) || type == OTC_I32 || otc_is_byte(type);
}

/* A format for the operands; NULL if vectors lack it. */
static const char *spelling_of(const otc_tc_expr *call) {
  if (otc_is_byte(call->dtype)) return call->id == OTC_BIT_XOR ? "%s ^ %s" : NULL;
  if (call->dtype == OTC_F16) return NULL;
  switch (call->id) {
  case OTC_ADD: return "%s + %s";
  case OTC_SUB: return "%s - %s";
  case OTC_MUL: return "%s * %s";
  default: break;
  }
  if (call->dtype != OTC_F32) return NULL;
  bool has_number =
      call->arg_count == 2 && call->args[1]->kind == OTC_TC_LITERAL && !isnan(call->args[1]->literal.f);
  return call->id == OTC_DIV                 ? "%s / %s"
         : call->id == OTC_ROUND             ? "otc_round_lanes(%s%s)"
         : call->id == OTC_MAX && has_number ? "otc_at_least(%s, %s)"
         : call->id == OTC_MIN && has_number ? "otc_at_most(%s, %s)"
                                             : NULL;
}

static bool is_contiguous(const otc_emitter *e, const otc_tc_expr *access) {
  otc_progress offset = otc_offset_progress(&e->lanes, access);
  return offset.known && offset.step == 1;
}

typedef struct {
  const otc_emitter *e;
  bool *seen, has_narrow, has_words;
} survey;

static bool is_supported(survey *s, const otc_tc_expr *expr) {
  if (s->seen[expr->serial]) return true;
  s->seen[expr->serial] = true;
  if (!has_lanes(expr->dtype)) return false;
  if (otc_is_uniform(&s->e->lanes, expr)) return true;
  s->has_narrow |= otc_dtypes[expr->dtype].size < 4;
  s->has_words |= otc_dtypes[expr->dtype].size == 4;
  if (expr->kind == OTC_TC_READ) return is_contiguous(s->e, expr);
  bool supported = expr->kind == OTC_TC_CAST || (expr->kind == OTC_TC_CALL && spelling_of(expr)) ||
                   (expr->kind == OTC_TC_IF && otc_is_uniform(&s->e->lanes, expr->args[0]));
  for (int i = expr->kind == OTC_TC_IF; supported && i < expr->arg_count; i++)
    supported = is_supported(s, expr->args[i]);
  return supported;
}

bool otc_suits_vectors(otc_emitter *e, const otc_tc_statement *statement) {
  survey s = {e, OTC_NEW(&e->arena, bool, e->tc->expr_count), statement->targets[0]->dtype == OTC_F16};
  return is_supported(&s, statement->values[0]) && s.has_narrow && s.has_words &&
         has_lanes(statement->targets[0]->dtype) && is_contiguous(e, statement->targets[0]) &&
         !otc_needs_check(e, statement);
}

/* Unsigned, so that sums wrap. */
static const char *vector_type(otc_dtype type) {
  return has_float_lanes(type) ? "otc_vector" : "otc_register";
}

static const char *converted(otc_emitter *e, otc_dtype from, otc_dtype to, const char *x) {
  if (to == OTC_F16) return OTC_TEXT(e, "otc_round_to_halves(%s)", converted(e, from, OTC_F32, x));
  if (to == OTC_F32) return has_float_lanes(from) ? x : OTC_TEXT(e, "otc_as_floats((otc_integers)%s)", x);
  if (has_float_lanes(from)) x = OTC_TEXT(e, "otc_truncate_lanes(%s)", x);
  return otc_is_byte(to)
             ? OTC_TEXT(e, "(otc_register)otc_field_of(%s, 0, 8, OTC_AS_%s)", x, otc_memory_type(to))
             : x;
}

static const char *vector_of(otc_emitter *e, const otc_tc_expr *expr);

static const char *computed(otc_emitter *e, const otc_tc_expr *expr) {
  if (expr->kind == OTC_TC_READ && expr->dtype == OTC_F16)
    return OTC_TEXT(e, "otc_load_halves(&%s, count)", otc_element_of(e, expr));
  if (expr->kind == OTC_TC_READ)
    return OTC_TEXT(e, "(%s)otc_load_lanes(&%s, OTC_AS_%s, count)", vector_type(expr->dtype),
                    otc_element_of(e, expr),
                    otc_is_byte(expr->dtype) ? otc_memory_type(expr->dtype) : "float");
  const char *x = vector_of(e, expr->args[0]);
  if (expr->kind == OTC_TC_CAST) return converted(e, expr->args[0]->dtype, expr->dtype, x);
  const char *y = expr->arg_count > 1 ? vector_of(e, expr->args[1]) : "";
  return OTC_TEXT(e, spelling_of(expr), x,
                  y); // NOLINT(clang-diagnostic-format-nonliteral): one of those above
}

static const char *vector_of(otc_emitter *e, const otc_tc_expr *expr) {
  const char *type = vector_type(expr->dtype);
  if (otc_is_uniform(&e->lanes, expr))
    return OTC_TEXT(e, has_float_lanes(expr->dtype) ? "otc_splat(%s)" : "((otc_register){0} + (uint32)%s)",
                    otc_spell_operand(&e->arena, otc_value_of(e, expr)));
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

void otc_store_vector(otc_emitter *e, const otc_tc_statement *statement) {
  const otc_tc_expr *target = statement->targets[0], *value = statement->values[0];
  /* The store rounds. */
  if (value->kind == OTC_TC_CAST && value->dtype == OTC_F16 && target->dtype == OTC_F16 &&
      value->args[0]->dtype == OTC_F32)
    value = value->args[0];
  const char *vector = vector_of(e, value);
  if (target->dtype == OTC_F16)
    otc_emit(e, "otc_store_halves(&%s, %s, count);", otc_element_of(e, target), vector);
  else
    otc_emit(e, "otc_store_lanes(&%s, (otc_register)%s, %d, count);", otc_element_of(e, target), vector,
             otc_dtypes[target->dtype].size);
}
