#include "lower/comprehension/writer.h"

#include "lower/mapping/access_analysis.h"

/* Larger numbers in subscripts follow from sizes, so they become size symbols. */
enum { MAX_LITERAL_SUBSCRIPT = 3 };

typedef const otc_tc_expr *expr;

static void add_size(otc_writer *w, const char *name, otc_size value) {
  enum { WIDEST_VECTOR = 16 };
  int size = otc_tc_add_size(w->tc, name, otc_size_typical(value));
  if (!otc_is_symbolic(value)) return;
  w->tc->sizes.at[size].expression = value;
  int64_t multiple = otc_gcd(otc_size_multiple(value), WIDEST_VECTOR);
  if (w->aligned && otc_size_divides(w->aligned, value, NULL)) multiple *= OTC_ALIGNED_LENGTH;
  w->tc->sizes.at[size].dynamic_multiple = (int)otc_gcd(multiple, WIDEST_VECTOR);
}

static expr new_size_symbol(otc_writer *w, otc_size value) {
  int size = w->tc->sizes.count;
  add_size(w, otc_arena_printf(&w->terms->arena, "S%d", size - w->tc->indices.count), value);
  return otc_tc_size_ref(w->tc, size);
}

static expr size_symbol(otc_writer *w, otc_size value) {
  for (int size = w->tc->indices.count; size < w->tc->sizes.count; size++)
    if (otc_expression_of(&w->tc->sizes.at[size]) == value &&
        (!otc_is_symbolic(value) || otc_is_size_argument(w->tc, size)))
      return otc_tc_size_ref(w->tc, size);
  return new_size_symbol(w, value);
}

/* A size symbol is never negative. */
expr otc_signed_size(otc_writer *w, otc_size value) {
  if (otc_size_at_most(0, value)) return size_symbol(w, value);
  return otc_tc_binary(w->tc, OTC_SUB, otc_tc_int(w->tc, 0), size_symbol(w, otc_size_sub(0, value)));
}

static expr number(otc_writer *w, otc_size value) {
  return value <= MAX_LITERAL_SUBSCRIPT ? otc_tc_int(w->tc, value) : size_symbol(w, value);
}

static expr accumulate(otc_writer *w, expr sum, int64_t sign, expr addend) {
  if (!sum && sign > 0) return addend;
  return otc_tc_binary(w->tc, sign > 0 ? OTC_ADD : OTC_SUB, sum ? sum : otc_tc_int(w->tc, 0), addend);
}

static int64_t sign_of(otc_size size) { return otc_size_at_most(0, size) ? 1 : -1; }

/* What is added comes before what is subtracted, so that nothing starts with a minus. */
static expr convert_sum(otc_writer *w, otc_index index) {
  expr sum = NULL;
  for (int64_t sign = 1; sign >= -1; sign -= 2) {
    for (int i = 0; i < index->count; i++) {
      otc_size factor = otc_size_mul(sign, index->factors[i]);
      if (sign_of(index->factors[i]) != sign) continue;
      expr atom = otc_convert_term(w, index->args[i]);
      sum = accumulate(w, sum, sign,
                       factor == 1 ? atom : otc_tc_binary(w->tc, OTC_MUL, number(w, factor), atom));
    }
    if (index->number && sign_of(index->number) == sign)
      sum = accumulate(w, sum, sign, number(w, otc_size_mul(sign, index->number)));
  }
  return sum ? sum : otc_tc_int(w->tc, 0);
}

static int add_tensor(otc_writer *w, otc_tc_tensor tensor) {
  tensor.name = otc_tensor_name(&w->terms->arena, tensor.role, w->counts[tensor.role]++);
  return otc_tc_add_tensor(w->tc, &tensor);
}

otc_declared otc_declare(otc_writer *w, const otc_store *store, otc_tc_role role, int count,
                         const otc_index *offsets) {
  if (w->is_flat) {
    otc_tc_tensor flat = {.role = role,
                          .dtype = store->value->dtype,
                          .rank = 1,
                          .dims = {new_size_symbol(w, otc_store_count(store))}};
    return (otc_declared){add_tensor(w, flat)};
  }
  otc_declared d = {.shape = otc_recover_shape(w->terms, otc_store_count(store), count, offsets)};
  otc_tc_tensor tensor = {.role = role, .dtype = store->value->dtype, .rank = d.shape.rank};
  otc_index at[OTC_MAX_DIMS];
  otc_subscripts(w->terms, &d.shape, offsets[0], at);
  for (int axis = 0; axis < tensor.rank; axis++) {
    int dim = at[axis]->dims ? __builtin_ctz(at[axis]->dims) : -1;
    bool spanned = dim >= 0 && at[axis] == otc_index_dim(w->terms, dim, d.shape.dims[axis]);
    tensor.dims[axis] = spanned ? otc_tc_size_ref(w->tc, dim) : size_symbol(w, d.shape.dims[axis]);
  }
  d.tensor = add_tensor(w, tensor);
  return d;
}

expr otc_element_at(otc_writer *w, const otc_declared *d, otc_index offset) {
  if (w->is_flat) return otc_tc_read(w->tc, d->tensor, (expr[]){convert_sum(w, offset)});
  otc_index at[OTC_MAX_DIMS];
  expr subscripts[OTC_MAX_DIMS];
  otc_subscripts(w->terms, &d->shape, offset, at);
  for (int axis = 0; axis < d->shape.rank; axis++) subscripts[axis] = convert_sum(w, at[axis]);
  return otc_tc_read(w->tc, d->tensor, subscripts);
}

expr otc_as_type(otc_writer *w, otc_dtype dtype, expr value) {
  return value->dtype == dtype ? value : otc_tc_cast(w->tc, dtype, value);
}

static expr convert_operation(otc_writer *w, const otc_term *term) {
  otc_tc *tc = w->tc;
  expr args[3] = {0};
  for (int i = 0; i < term->count; i++) args[i] = otc_convert_term(w, term->args[i]);
  otc_dtype type = otc_compute_type(term->dtype);
  switch (term->kind) {
  case OTC_TERM_DIM: return otc_tc_index_ref(tc, (int)term->number);
  case OTC_TERM_DIV: return otc_tc_binary(tc, OTC_DIV, args[0], number(w, term->number));
  case OTC_TERM_MOD: return otc_tc_binary(tc, OTC_REM, args[0], number(w, term->number));
  case OTC_TERM_BELOW: return otc_tc_binary(tc, OTC_LT, args[0], number(w, term->number));
  case OTC_TERM_AT_LEAST: return otc_tc_binary(tc, OTC_GE, args[0], number(w, term->number));
  case OTC_TERM_CHECKED: return otc_tc_checked(tc, args[0], size_symbol(w, term->number));
  case OTC_TERM_LITERAL: return otc_tc_literal(tc, type, (otc_scalar){.i = term->number});
  case OTC_TERM_SIZE: return otc_tc_cast(tc, type, otc_signed_size(w, term->number));
  case OTC_TERM_CALL: return otc_tc_call(tc, (otc_fn)term->number, args);
  case OTC_TERM_CAST: return otc_as_type(w, term->dtype, otc_convert_term(w, term->args[0]));
  case OTC_TERM_IF: return otc_tc_if(tc, args[0], args[1], args[2]);
  default: return otc_convert_term(w, term->args[0]);
  }
}

otc_tc_update otc_update_by(otc_fn fn) {
  otc_tc_update update = OTC_TC_SUM;
  while (otc_tc_update_fn(update) != fn) update++;
  return update;
}

expr otc_spell_term(otc_writer *w, const otc_term *term) {
  if (term->kind == OTC_TERM_SUM) return convert_sum(w, term);
  if (term->kind != OTC_TERM_LOAD) return convert_operation(w, term);
  return otc_element_at(w, otc_table_get(&w->inputs, otc_digest_of_pointer(term->store)), term->args[0]);
}

expr otc_convert_term(otc_writer *w, const otc_term *term) {
  expr known = otc_table_get(&w->converted, otc_digest_of_pointer(term));
  if (known) return known;
  known = w->convert(w, term);
  otc_table_put(&w->converted, &w->terms->arena, otc_digest_of_pointer(term), known);
  return known;
}

bool otc_mentions_symbols(const otc_terms *terms) {
  bool found = false;
  for (int id = 0; id < terms->all.count; id++) {
    const otc_term *term = terms->all.at[id];
    found |= term->kind != OTC_TERM_LITERAL && otc_is_symbolic(term->number);
    found |= otc_is_symbolic(term->low) || otc_is_symbolic(term->high);
    found |= term->store && otc_shape_is_symbolic(&term->store->value->shape);
  }
  return found;
}

void otc_add_index(otc_writer *w, otc_size extent) {
  char *name = otc_index_name(&w->terms->arena, w->tc->indices.count);
  otc_tc_add_index(w->tc, name);
  *name = (char)(*name - 'a' + 'A');
  add_size(w, name, extent);
}

expr otc_add_temporary(otc_writer *w, otc_dtype dtype, int rank, const int *indices) {
  otc_tc_tensor tensor = {.role = OTC_TC_TEMPORARY, .dtype = dtype, .rank = rank};
  expr subscripts[OTC_MAX_DIMS];
  for (int axis = 0; axis < rank; axis++) {
    tensor.dims[axis] = otc_tc_size_ref(w->tc, indices[axis]);
    subscripts[axis] = otc_tc_index_ref(w->tc, indices[axis]);
  }
  return otc_tc_read(w->tc, add_tensor(w, tensor), subscripts);
}

void otc_declare_inputs(otc_writer *w, int count, const otc_term *const *roots, otc_stores *arguments) {
  otc_arena *scratch = &w->terms->arena;
  const bool *used = otc_terms_reachable(w->terms, count, roots);
  OTC_LIST(const otc_term *) loads = {0};
  for (int id = 0; id < w->terms->all.count; id++) {
    const otc_term *term = w->terms->all.at[id];
    if (!used[id] || term->kind != OTC_TERM_LOAD || !term->count) continue;
    OTC_PUSH(scratch, loads, term);
    otc_add_store(&w->tc->arena, arguments, term->store);
  }
  for (int i = 0; i < arguments->count; i++) {
    otc_index *offsets = OTC_NEW(scratch, otc_index, loads.count);
    int found = 0;
    for (int k = 0; k < loads.count; k++)
      if (loads.at[k]->store == arguments->at[i]) offsets[found++] = loads.at[k]->args[0];
    otc_declared d = otc_declare(w, arguments->at[i], OTC_TC_INPUT, found, offsets);
    otc_table_put(&w->inputs, scratch, otc_digest_of_pointer(arguments->at[i]),
                  otc_arena_copy(scratch, &d, sizeof d));
  }
}

void otc_write_statement(otc_writer *w, otc_tc_update update, expr target, expr value, int count,
                         const int *indices) {
  otc_tc_statement statement = {update, update != OTC_TC_ASSIGN, 1, {target}, {value}};
  for (int k = 0; k < count; k++)
    OTC_PUSH(&w->tc->arena, statement.ranges,
             {indices[k], otc_tc_int(w->tc, 0), otc_tc_size_ref(w->tc, indices[k])});
  OTC_PUSH(&w->tc->arena, w->tc->statements, statement);
}
