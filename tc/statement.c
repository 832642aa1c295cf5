#include "tc/statement.h"

#include "tc/notation.h"
#include "tc/ranges.h"

typedef OTC_LIST(const otc_tc_node *) nodes;

typedef struct {
  otc_tc_token index;
  const otc_tc_node *begin, *end;
} written_range;

/* A statement as written, and what it has become so far. */
typedef struct {
  otc_tc_scope *scope;
  nodes targets, values, exists;
  otc_tc_token update, scan;
  bool restarts; /* it has a `!` */
  OTC_LIST(written_range) ranges;
  otc_tc_statement ir;
  int tensors[OTC_TC_MAX_TUPLE];
} draft;

/* Inference passes over a statement once for each. */
enum { MAX_INDICES = 64 };

#define FAIL(d, ...) otc_tc_fail(&(d)->scope->lexer, __VA_ARGS__)

bool otc_tc_is_written(const otc_tc *tc, int tensor) {
  for (int s = 0; s < tc->statements.count; s++)
    for (int i = 0; i < tc->statements.at[s].width; i++)
      if (tc->statements.at[s].targets[i]->id == tensor) return true;
  return false;
}

static otc_status read_expression(draft *d, const otc_tc_node **out) {
  return otc_tc_parse_expression(&d->scope->lexer, &d->scope->arena, out);
}

static otc_status read_element(draft *d, nodes *list) {
  otc_tc_lexer *lexer = &d->scope->lexer;
  const otc_tc_node *node = NULL;
  if (lexer->token.kind != OTC_TC_NAME || otc_tc_is_keyword(lexer->token))
    return otc_tc_unexpected(lexer, "a tensor");
  OTC_TRY(otc_tc_parse_primary(lexer, &d->scope->arena, &node));
  if (node->form == OTC_TC_DIMENSION) return FAIL(d, node->token, "expected an element, found a dimension");
  OTC_PUSH(&d->scope->arena, *list, node);
  return OTC_OK;
}

static otc_status read_update(draft *d) {
  otc_tc_lexer *lexer = &d->scope->lexer;
  d->update = lexer->token;
  if (otc_tc_accept(lexer, "=")) return OTC_OK;
  bool symbol = otc_tc_token_is(d->update, "+=") || otc_tc_token_is(d->update, "*=");
  otc_tc_token prefix = {d->update.kind, d->update.length - symbol, d->update.text};
  for (d->ir.update = OTC_TC_SUM; !otc_tc_token_is(prefix, otc_tc_update_forms[d->ir.update].prefix);)
    if (d->ir.update++ == OTC_TC_SOFTMAX) return otc_tc_unexpected(lexer, "'=' or a reduction such as '+=!'");
  if (!symbol) otc_tc_take(lexer);
  const char *after = lexer->token.text + lexer->token.length;
  OTC_TRY(otc_tc_expect(lexer, !symbol ? "=" : d->ir.update == OTC_TC_SUM ? "+=" : "*="));
  d->restarts = d->ir.initialise =
      lexer->token.text == after && otc_tc_accept(lexer, "!"); /* `max= !x` negates x */
  return OTC_OK;
}

static otc_status read_name(draft *d, otc_tc_token *name) {
  if (d->scope->lexer.token.kind != OTC_TC_NAME) return otc_tc_unexpected(&d->scope->lexer, "a name");
  *name = otc_tc_take(&d->scope->lexer);
  return OTC_OK;
}

static otc_status read_clause(draft *d) {
  otc_tc_lexer *lexer = &d->scope->lexer;
  if (otc_tc_accept(lexer, "exists")) return read_element(d, &d->exists);
  written_range range = {0};
  OTC_TRY(read_name(d, &range.index));
  if (otc_tc_accept(lexer, "=")) {
    OTC_TRY(read_expression(d, &range.begin));
    return otc_tc_define(d->scope, range.index, range.begin);
  }
  if (!otc_tc_accept(lexer, "in")) return otc_tc_unexpected(lexer, "'in' or '='");
  OTC_TRY(read_expression(d, &range.begin));
  OTC_TRY(otc_tc_expect(lexer, ":"));
  OTC_TRY(read_expression(d, &range.end));
  OTC_PUSH(&d->scope->arena, d->ranges, range);
  return OTC_OK;
}

static otc_status read_statement(draft *d) {
  otc_tc_lexer *lexer = &d->scope->lexer;
  do OTC_TRY(read_element(d, &d->targets));
  while (otc_tc_accept(lexer, ","));
  OTC_TRY(read_update(d));
  do {
    const otc_tc_node *value = NULL;
    OTC_TRY(read_expression(d, &value));
    OTC_PUSH(&d->scope->arena, d->values, value);
  } while (otc_tc_accept(lexer, ","));
  /* The original language lets a statement name an equivalent, which changes nothing. */
  if (otc_tc_accept(lexer, "<=>")) OTC_TRY(read_element(d, &(nodes){0}));
  if (otc_tc_peek(*lexer).kind == OTC_TC_NAME && otc_tc_accept(lexer, "scan"))
    OTC_TRY(read_name(d, &d->scan));
  for (bool more = otc_tc_accept(lexer, "where"); more; more = otc_tc_accept(lexer, ","))
    OTC_TRY(read_clause(d));
  int width = d->ir.width = otc_tc_update_forms[d->ir.update].width;
  if (d->targets.count == width && d->values.count == width) return OTC_OK;
  return FAIL(d, d->update, "'%s=' takes %d on each side, not %d and %d",
              otc_tc_update_forms[d->ir.update].prefix, width, d->targets.count, d->values.count);
}

static otc_status resolve_ranges(draft *d) {
  for (int r = 0; r < d->ranges.count; r++) {
    const written_range *written = &d->ranges.at[r];
    const otc_tc_expr *index = NULL;
    OTC_TRY(otc_tc_resolve_index(d->scope, written->index, &index));
    if (otc_tc_range_of(&d->ir, index))
      return FAIL(d, written->index, "'%.*s' has two ranges", OTC_TC_TEXT(written->index));
    otc_tc_range range = {.index = index->id};
    OTC_TRY(otc_tc_resolve_extent(d->scope, written->begin, &range.begin));
    OTC_TRY(otc_tc_resolve_extent(d->scope, written->end, &range.end));
    OTC_PUSH(&d->scope->tc->arena, d->ir.ranges, range);
  }
  return OTC_OK;
}

static bool accepts(otc_tc_update update, int part, otc_dtype type) {
  switch (update) {
  case OTC_TC_SUM:
  case OTC_TC_PRODUCT: return type != OTC_BOOL;
  case OTC_TC_ARGMIN:
  case OTC_TC_ARGMAX: return part == 0 || (type != OTC_BOOL && !otc_is_float(type));
  case OTC_TC_WELFORD: return part == 0 ? type != OTC_BOOL : otc_is_float(type);
  case OTC_TC_SOFTMAX: return otc_is_float(type);
  default: return true;
  }
}

static otc_status resolve_value(draft *d, int i) {
  int id = d->tensors[i] = otc_tc_tensor_named(d->scope->tc, d->targets.at[i]->token);
  otc_dtype target = id < 0 ? OTC_NO_DTYPE : d->scope->tc->tensors.at[id].dtype;
  OTC_TRY(otc_tc_resolve(d->scope, d->values.at[i], target, &d->ir.values[i]));
  bool counts = d->ir.update == OTC_TC_SUM || d->ir.update == OTC_TC_PRODUCT;
  if (counts && !target && d->ir.values[i]->dtype == OTC_BOOL) /* C promotes it to int */
    d->ir.values[i] = otc_tc_cast(d->scope->tc, OTC_I32, d->ir.values[i]);
  otc_dtype type = d->ir.values[i]->dtype;
  otc_tc_token at = d->values.at[i]->token;
  if (target && type != target && (target == OTC_BOOL || (otc_is_float(type) && !otc_is_float(target))))
    return FAIL(d, at, "'%s' holds %s, so this %s needs a cast", d->scope->tc->tensors.at[id].name,
                otc_dtypes[target].tc_name, otc_dtypes[type].tc_name);
  if (target) type = target;
  if (accepts(d->ir.update, i, type)) return OTC_OK;
  return FAIL(d, at, "'%s=' does not take %s here", otc_tc_update_forms[d->ir.update].prefix,
              otc_dtypes[type].tc_name);
}

/* If `real` has 16 bits, only the outputs are rounded to it. */
static otc_dtype implied_type(const draft *d, otc_tc_role role, otc_dtype of_value) {
  otc_dtype real = d->scope->generics.real;
  if (!otc_is_half(real) || otc_compute_type(of_value) != OTC_F32) return of_value;
  return role == OTC_TC_OUTPUT ? real : OTC_F32;
}

/* The target in a tensor's first statement. The tensor's type and dims wait for the ranges. */
static otc_status introduce(draft *d, int i) {
  const otc_tc_node *node = d->targets.at[i];
  otc_tc *tc = d->scope->tc;
  if (d->tensors[i] < 0) {
    OTC_TRY(otc_tc_check_tensor_name(d->scope, node->token));
    d->tensors[i] =
        otc_tc_add_tensor(tc, &(otc_tc_tensor){otc_tc_copy_name(d->scope, node->token), OTC_TC_TEMPORARY,
                                               .place = otc_tc_place(&d->scope->lexer, node->token)});
  }
  otc_tc_tensor *tensor = &tc->tensors.at[d->tensors[i]];
  const otc_tc_expr *subscripts[OTC_COUNT(tensor->dims)];
  if (node->args.count > (int)OTC_COUNT(subscripts))
    return FAIL(d, node->token, "a tensor has at most %zu axes", OTC_COUNT(subscripts));
  for (int axis = 0; axis < node->args.count; axis++) {
    OTC_TRY(otc_tc_resolve(d->scope, node->args.at[axis], OTC_INDEX, &subscripts[axis]));
    if (subscripts[axis]->kind != OTC_TC_INDEX)
      return FAIL(
          d, node->args.at[axis]->token,
          "this subscript is not a plain index, so '%s' must be declared with its type and dimensions",
          tensor->name);
  }
  tensor->dtype = implied_type(d, tensor->role, d->ir.values[i]->dtype);
  tensor->rank = node->args.count;
  d->ir.targets[i] = otc_tc_read(tc, d->tensors[i], subscripts);
  tensor->dtype = OTC_NO_DTYPE; /* so that the rest of this statement cannot read it */
  return OTC_OK;
}

/* A bare name could also mean a size or a let, but here it is a tensor's. */
static otc_status resolve_element(draft *d, const otc_tc_node *node, const otc_tc_expr **out) {
  otc_tc_node element = *node;
  element.form = OTC_TC_APPLY;
  OTC_TRY(otc_tc_resolve(d->scope, &element, OTC_NO_DTYPE, out));
  if ((*out)->kind == OTC_TC_READ) return OTC_OK;
  return FAIL(d, node->token, "'%.*s' is not a tensor", OTC_TC_TEXT(node->token));
}

static otc_status resolve_target(draft *d, int i, const bool *shaped) {
  const otc_tc *tc = d->scope->tc;
  otc_tc_token name = d->targets.at[i]->token;
  int id = d->tensors[i];
  for (int earlier = 0; earlier < i; earlier++)
    if (otc_tc_token_is(name, tc->tensors.at[d->tensors[earlier]].name))
      return FAIL(d, name, "'%.*s' is a target twice", OTC_TC_TEXT(name));
  if (id >= 0 && tc->tensors.at[id].role == OTC_TC_INPUT)
    return FAIL(d, name, "'%.*s' is an input, so it cannot be written", OTC_TC_TEXT(name));
  bool starts = d->ir.update != OTC_TC_ASSIGN && !otc_tc_is_written(tc, id);
  if (i == 0) d->ir.initialise |= starts;
  if (i && !d->restarts && starts != d->ir.initialise)
    return FAIL(d, name, "only some of the targets have a value to update; start them all with '%s=!'",
                otc_tc_update_forms[d->ir.update].prefix);
  return id >= 0 && shaped[id] ? resolve_element(d, d->targets.at[i], &d->ir.targets[i]) : introduce(d, i);
}

static bool contains(otc_tc_exprs list, int count, const otc_tc_expr *expr) {
  for (int i = 0; i < count; i++)
    if (list.at[i] == expr) return true;
  return false;
}

/* Adds an open range for each index that has none, and checks how the indices are used. */
static otc_status collect_indices(draft *d, otc_tc_exprs exists) {
  otc_tc *tc = d->scope->tc;
  otc_arena *arena = &d->scope->arena;
  otc_table seen = {0};
  otc_tc_exprs used = {0};
  for (int i = 0; i < d->ir.width; i++) otc_tc_find_indices(arena, d->ir.targets[i], &seen, &used);
  int kept = used.count;
  for (int i = 0; i < d->ir.width; i++) otc_tc_find_indices(arena, d->ir.values[i], &seen, &used);
  if (d->ir.update == OTC_TC_ASSIGN && used.count > kept)
    return FAIL(d, d->update, "'%s' is not an index of the target, so this needs a reduction such as '+=!'",
                tc->indices.at[used.at[kept]->id]);
  if (d->scan.text) {
    OTC_TRY(otc_tc_resolve_index(d->scope, d->scan, &d->ir.scan));
    if (d->ir.update == OTC_TC_ASSIGN || !contains(used, kept, d->ir.scan))
      return FAIL(d, d->scan, "a scan needs a reduction, and an index of its target");
  }
  for (int i = 0; i < used.count; i++)
    if (!otc_tc_range_of(&d->ir, used.at[i])) OTC_PUSH(&tc->arena, d->ir.ranges, {.index = used.at[i]->id});
  for (int i = 0; i < exists.count; i++) {
    int known = used.count;
    otc_tc_find_indices(arena, exists.at[i], &seen, &used);
    if (used.count > known && !otc_tc_range_of(&d->ir, used.at[known]))
      return FAIL(d, d->exists.at[i]->token, "the statement does not use '%s'",
                  tc->indices.at[used.at[known]->id]);
  }
  return OTC_OK;
}

static otc_status complete_ranges(draft *d, const bool *shaped) {
  otc_tc *tc = d->scope->tc;
  otc_tc_exprs exists = {OTC_NEW(&d->scope->arena, const otc_tc_expr *, d->exists.count), d->exists.count};
  for (int i = 0; i < exists.count; i++) OTC_TRY(resolve_element(d, d->exists.at[i], &exists.at[i]));
  OTC_TRY(collect_indices(d, exists));
  if (d->ir.ranges.count > MAX_INDICES) return FAIL(d, d->update, "the statement has too many indices");
  otc_tc_infer_ranges(tc, &d->ir, shaped, exists);
  for (int r = 0; r < d->ir.ranges.count; r++) {
    const char *name = tc->indices.at[d->ir.ranges.at[r].index];
    OTC_TRY(otc_tc_check_limits(d->scope, d->update, d->ir.ranges.at[r].begin));
    OTC_TRY(otc_tc_check_limits(d->scope, d->update, d->ir.ranges.at[r].end));
    if (!d->ir.ranges.at[r].end)
      return FAIL(d, d->targets.at[0]->token, "nothing gives the range of '%s'; add 'where %s in BEGIN:END'",
                  name, name);
  }
  return OTC_OK;
}

otc_status otc_tc_parse_statement(otc_tc_scope *scope) {
  otc_tc *tc = scope->tc;
  draft d = {.scope = scope, .ir.place = otc_tc_place(&scope->lexer, scope->lexer.token)};
  scope->accesses.at = NULL, scope->accesses.count = 0;
  bool *shaped = OTC_NEW(&scope->arena, bool, tc->tensors.count + OTC_TC_MAX_TUPLE);
  for (int t = 0; t < tc->tensors.count; t++) shaped[t] = tc->tensors.at[t].dtype != OTC_NO_DTYPE;
  OTC_TRY(read_statement(&d));
  OTC_TRY(resolve_ranges(&d));
  for (int i = 0; i < d.ir.width; i++) OTC_TRY(resolve_value(&d, i));
  for (int i = 0; i < d.ir.width; i++) OTC_TRY(resolve_target(&d, i, shaped));
  OTC_TRY(complete_ranges(&d, shaped));
  for (int i = 0; i < d.ir.width; i++) {
    const otc_tc_expr *target = d.ir.targets[i];
    otc_tc_tensor *tensor = &tc->tensors.at[target->id];
    tensor->dtype = target->dtype;
    for (int axis = 0; !shaped[target->id] && axis < tensor->rank; axis++)
      tensor->dims[axis] = otc_tc_range_of(&d.ir, target->args[axis])->end;
  }
  d.ir.accesses.at = scope->accesses.at, d.ir.accesses.count = scope->accesses.count;
  OTC_PUSH(&tc->arena, tc->statements, d.ir);
  scope->lets = scope->indices = (otc_table){0};
  return otc_tc_check_limits(scope, d.update, NULL);
}
