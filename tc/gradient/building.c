/* Makes the tensors, expressions and statements of a gradient. */
#include "tc/gradient/differentiator.h"

#include "tc/notation.h"
#include "tc/resolve.h"
#include <string.h>

expr otc_formula_of(otc_differentiator *d, const char *text, const expr operands[4]) {
  return otc_tc_formula(d->tc, text, "abcd", operands);
}

expr otc_number_like(otc_differentiator *d, expr e, double value) {
  otc_dtype type = otc_compute_type(e->dtype);
  return otc_tc_literal(d->tc, type, otc_cast_scalar((otc_scalar){.f = value}, OTC_F64, type));
}

expr otc_converted(otc_differentiator *d, expr e, otc_dtype type) {
  type = otc_compute_type(type);
  return otc_compute_type(e->dtype) == type ? e : otc_tc_cast(d->tc, type, e);
}

static bool is_free(otc_differentiator *d, const char *name) {
  otc_tc_scope scope = {.tc = d->tc, .lexer = otc_tc_lex(name, name)};
  otc_status taken = otc_tc_check_tensor_name(&scope, scope.lexer.token);
  bool is_unused = !taken && otc_tc_size_named(d->tc, scope.lexer.token) < 0;
  otc_status_free(taken);
  for (int i = 0; is_unused && i < d->tc->indices.count; i++)
    is_unused = strcmp(d->tc->indices.at[i], name) != 0;
  return is_unused;
}

const char *otc_fresh_name(otc_differentiator *d, const char *stem) {
  if (is_free(d, stem)) return stem;
  /* Counting on from the last keeps a tensor that is written a thousand times from costing a million tries.
   */
  otc_digest key = otc_digest_text((otc_digest){0}, stem);
  int *last = otc_table_get(&d->suffixes, key);
  if (!last) otc_table_put(&d->suffixes, d->arena, key, last = OTC_NEW(d->arena, int, 1));
  const char *name;
  do name = otc_arena_printf(d->arena, "%s_%d", stem, ++*last + 1);
  while (!is_free(d, name));
  return name;
}

expr otc_fresh_index(otc_differentiator *d, const char *stem) {
  return otc_tc_index_ref(d->tc, otc_tc_add_index(d->tc, otc_fresh_name(d, stem)));
}

expr otc_element_like(otc_differentiator *d, expr element, const char *format, otc_dtype type) {
  otc_tc_tensor tensor = d->tc->tensors.at[element->id];
  tensor.name = otc_fresh_name(d, otc_arena_printf(d->arena, format, tensor.name));
  tensor.role = OTC_TC_TEMPORARY;
  tensor.dtype = type;
  return otc_tc_read(d->tc, otc_tc_add_tensor(d->tc, &tensor), element->args);
}

expr otc_first_element(otc_differentiator *d, int tensor) {
  expr zeros[2 * OTC_MAX_RANK];
  for (size_t axis = 0; axis < OTC_COUNT(zeros); axis++) zeros[axis] = otc_tc_int(d->tc, 0);
  return otc_tc_read(d->tc, tensor, zeros);
}

/* Any index of the definition that the statement does not have yet, or else a new one. */
static expr spare_index(otc_differentiator *d, const otc_tc_statement *statement, expr element) {
  for (int id = 0; id < d->tc->indices.count; id++) {
    expr index = otc_tc_index_ref(d->tc, id);
    bool is_taken = otc_tc_range_of(statement, index);
    for (int axis = 0; axis < element->arg_count; axis++) is_taken |= element->args[axis] == index;
    if (!is_taken) return index;
  }
  return otc_fresh_index(d, "i");
}

otc_tc_statement otc_over_whole(otc_differentiator *d, expr element) {
  otc_tc_statement whole = {.width = 1, .place = d->place};
  expr subscripts[2 * OTC_MAX_RANK];
  for (int axis = 0; axis < element->arg_count; axis++) {
    expr index = element->args[axis];
    if (index->kind != OTC_TC_INDEX || otc_tc_range_of(&whole, index))
      index = spare_index(d, &whole, element);
    subscripts[axis] = index;
    OTC_PUSH(d->arena, whole.ranges,
             {index->id, otc_tc_int(d->tc, 0), d->tc->tensors.at[element->id].dims[axis]});
  }
  whole.targets[0] = otc_tc_read(d->tc, element->id, subscripts);
  return whole;
}

otc_tc_range *otc_range_to_change(otc_tc_statement *statement, expr index) {
  return &statement->ranges.at[otc_tc_range_of(statement, index) - statement->ranges.at];
}

otc_tc_exprs otc_indices_in(otc_differentiator *d, expr e) {
  otc_tc_exprs found = {0};
  otc_tc_find_indices(d->arena, e, &(otc_table){0}, &found);
  return found;
}

bool otc_uses_index(expr e, expr index) {
  otc_arena scratch = {0};
  otc_table seen = {0};
  otc_tc_find_indices(&scratch, e, &seen, &(otc_tc_exprs){0});
  bool uses = otc_table_get(&seen, index->digest);
  otc_arena_release(&scratch);
  return uses;
}

bool otc_is_whole(const otc_differentiator *d, const otc_tc_statement *over, expr element) {
  for (int axis = 0; axis < element->arg_count; axis++) {
    const otc_tc_range *range = otc_tc_range_of(over, element->args[axis]);
    if (!range || range->end != d->tc->tensors.at[element->id].dims[axis]) return false;
    for (int earlier = 0; earlier < axis; earlier++)
      if (element->args[earlier] == element->args[axis]) return false;
  }
  return true;
}

bool otc_reduces_nothing(otc_differentiator *d, const otc_tc_statement *statement) {
  return otc_indices_in(d, statement->targets[0]).count == statement->ranges.count;
}

expr otc_append(otc_differentiator *d, const otc_tc_statement *over, otc_tc_update update, expr target,
                expr value) {
  otc_tc_statement statement = {
      update, .width = 1, .targets = {target}, .values = {value}, .scan = over->scan, .place = d->place};
  for (const otc_tc_range *range = over->ranges.at; range != OTC_END(over->ranges); range++)
    if (update != OTC_TC_ASSIGN || otc_uses_index(target, otc_tc_index_ref(d->tc, range->index)))
      OTC_PUSH(d->arena, statement.ranges, *range);
  if (!over->scan && otc_is_whole(d, over, target) && otc_reduces_nothing(d, &statement))
    statement.update = OTC_TC_ASSIGN;
  statement.initialise = statement.update != OTC_TC_ASSIGN;
  OTC_PUSH(d->arena, d->statements, statement);
  return target;
}

void otc_replace(otc_differentiator *d, otc_substitution *s, expr old, expr replacement) {
  otc_table_put(&s->results, d->arena, old->digest, replacement);
}

expr otc_substitute(otc_differentiator *d, otc_substitution *s, expr e) {
  expr result = otc_table_get(&s->results, e->digest);
  if (result) return result;
  expr *args = OTC_NEW(d->arena, expr, e->arg_count);
  for (int i = 0; i < e->arg_count; i++) args[i] = otc_substitute(d, s, e->args[i]);
  if (e->kind != OTC_TC_READ || !s->versions)
    result = otc_tc_with_operands(d->tc, e, args);
  else if (s->versions[e->id] < 0)
    result = otc_tc_literal(d->tc, e->dtype, (otc_scalar){0});
  else
    result = otc_tc_read(d->tc, s->versions[e->id], args);
  /* With `versions` it may be a target, which must keep every index that it has, also in `i - i`. */
  if (result != e && result->dtype == OTC_INDEX && !s->versions) result = otc_collected(d, result);
  otc_replace(d, s, e, result);
  return result;
}

expr otc_moved(otc_differentiator *d, expr e, expr from, expr to) {
  otc_substitution s = {0};
  for (int axis = 0; axis < from->arg_count; axis++) otc_replace(d, &s, from->args[axis], to->args[axis]);
  return otc_substitute(d, &s, e);
}
