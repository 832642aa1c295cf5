/* What the drafts of stencils and contractions share, and the comprehension that comes of one. */
#include "lower/tiles/draft.h"

#include "lower/comprehension/writer.h"

static otc_arena *scratch_of(otc_tiled_draft *d) { return &d->inlined.terms.arena; }

static int add_index(otc_tiled_draft *d, otc_size extent) {
  d->has_failed |= d->extents.count == OTC_MAX_DIMS;
  if (d->extents.count < OTC_MAX_DIMS) OTC_PUSH(scratch_of(d), d->extents, extent);
  return d->extents.count - 1;
}

int otc_reserve_index(otc_tiled_draft *d, otc_size extent) {
  int index = add_index(d, extent);
  d->reserved |= 1U << index;
  return index;
}

int otc_extend_statement(otc_tiled_draft *d, otc_draft_statement *statement, otc_size extent) {
  uint32_t taken = d->reserved;
  for (int k = 0; k < statement->count; k++) taken |= 1U << statement->indices[k];
  int index = 0;
  while (index < d->extents.count && (d->extents.at[index] != extent || taken >> index & 1)) index++;
  if (index == d->extents.count) index = add_index(d, extent);
  d->has_failed |= statement->count == OTC_MAX_DIMS;
  if (statement->count < OTC_MAX_DIMS) statement->indices[statement->count++] = index;
  return index;
}

otc_index otc_index_term(otc_tiled_draft *d, int index) {
  otc_terms *terms = &d->inlined.terms;
  const otc_term *atom = otc_term_make(
      terms, (otc_term){OTC_TERM_DIM, OTC_INDEX, index, .high = otc_size_sub(d->extents.at[index], 1)});
  return otc_index_add(terms, otc_index_constant(terms, 0), 1, atom);
}

otc_draft_statement otc_start_statement(const otc_tiled_draft *d, otc_stage_kind kind, otc_dtype dtype,
                                        bool has_rows) {
  otc_draft_statement statement = {{kind, -1}, .dtype = dtype};
  if (d->stages.batch >= 0) statement.indices[statement.count++] = d->stages.batch;
  if (has_rows && d->stages.rows >= 0) statement.indices[statement.count++] = d->stages.rows;
  return statement;
}

int otc_add_draft_statement(otc_tiled_draft *d, const otc_draft_statement *statement) {
  OTC_PUSH(scratch_of(d), d->statements, *statement);
  return d->statements.count - 1;
}

const otc_term *otc_draft_call(otc_tiled_draft *d, otc_dtype dtype, otc_fn fn, const otc_term *a,
                               const otc_term *b, const otc_term *c) {
  return otc_term_make(&d->inlined.terms, (otc_term){OTC_TERM_CALL, dtype, fn, NULL, otc_fns[fn].arity,
                                                     (const otc_term *[]){a, b, c}});
}

const otc_term *otc_draft_number(otc_tiled_draft *d, double value) {
  return otc_term_make(&d->inlined.terms, (otc_term){OTC_TERM_LITERAL, OTC_F32, (otc_scalar){.f = value}.i});
}

const otc_term *otc_draft_cast(otc_tiled_draft *d, otc_dtype dtype, const otc_term *x) {
  return x->dtype == dtype
             ? x
             : otc_term_make(&d->inlined.terms, (otc_term){OTC_TERM_CAST, dtype, .count = 1, .args = &x});
}

/* At `offset` in the held store, or if that is NULL at its own indices. */
static const otc_term *tile_element(otc_tiled_draft *d, const otc_held_store *held, otc_index offset) {
  const otc_draft_statement *s = &d->statements.at[held->statement];
  otc_terms *terms = &d->inlined.terms;
  otc_index at[OTC_MAX_DIMS];
  int rank = s->count - s->reduced_count;
  for (int axis = 0; axis < rank; axis++) {
    int own = axis - (rank - held->own_count);
    at[axis] = own < 0 ? otc_index_term(d, s->indices[axis]) : otc_index_div(terms, offset, held->steps[own]);
    otc_size extent = d->extents.at[s->indices[axis]];
    if ((own >= 0 && axis) || extent == 1) at[axis] = otc_index_mod(terms, at[axis], extent);
  }
  return otc_term_make(terms, (otc_term){OTC_TERM_TILE, s->dtype, held->statement, NULL, rank, at});
}

const otc_term *otc_target_term(otc_tiled_draft *d, int statement) {
  return tile_element(d, &(otc_held_store){.statement = statement}, NULL);
}

static const otc_term *localised(otc_tiled_draft *d, const otc_term *term) {
  otc_terms *terms = &d->inlined.terms;
  const otc_term *known = term->count ? otc_table_get(&d->localised, otc_digest_of_pointer(term)) : term;
  if (known) return known;
  const otc_term **args = OTC_NEW(scratch_of(d), const otc_term *, term->count);
  for (int i = 0; i < term->count; i++) args[i] = localised(d, term->args[i]);
  const otc_held_store *held = d->held.at;
  while (held < OTC_END(d->held) && held->store != term->store) held++;
  bool is_held = held < OTC_END(d->held);
  known = is_held ? tile_element(d, held, args[0]) : otc_term_over(terms, term, args);
  if (is_held && held->factor)
    known = otc_term_make(terms, (otc_term){OTC_TERM_CALL, known->dtype, OTC_MUL, NULL, 2,
                                            (const otc_term *[]){known, held->factor}});
  d->has_failed |= !is_held && term->store && term->store->writer == d->step;
  otc_table_put(&d->localised, scratch_of(d), otc_digest_of_pointer(term), known);
  return known;
}

otc_point otc_local_point(otc_tiled_draft *d, const otc_store *store, otc_index position) {
  otc_point point = otc_inline_point(d->fusion, store, position, &d->inlined);
  d->localised = (otc_table){0}; /* more stores may be held by now */
  return (otc_point){localised(d, point.value), localised(d, point.offset)};
}

otc_group otc_natural_group(otc_tiled_draft *d, otc_store *store, otc_inlined *inlined) {
  otc_group group = otc_group_of(scratch_of(d), store);
  otc_inline_group(d->fusion, &group, false, inlined);
  return group;
}

/* ---- The comprehension ---- */

typedef struct {
  otc_writer base;
  int *tensors; /* by statement */
} stage_writer;

static const otc_tc_expr *convert(otc_writer *w, const otc_term *term) {
  if (term->kind != OTC_TERM_TILE) return otc_spell_term(w, term);
  const otc_tc_expr *subscripts[OTC_MAX_DIMS];
  for (int axis = 0; axis < term->count; axis++) subscripts[axis] = otc_convert_term(w, term->args[axis]);
  return otc_tc_read(w->tc, ((stage_writer *)w)->tensors[term->number], subscripts);
}

/* The statements that write one result are consecutive. */
static otc_declared declare_result(otc_writer *w, const otc_draft_statement *first,
                                   const otc_draft_statement *end, otc_stores *arguments) {
  OTC_LIST(otc_index) offsets = {0};
  for (const otc_draft_statement *s = first; s < end && s->result == first->result; s++)
    OTC_PUSH(&w->terms->arena, offsets, s->offset);
  OTC_PUSH(&w->tc->arena, *arguments, first->result);
  return otc_declare(w, first->result, OTC_TC_OUTPUT, offsets.count, offsets.at);
}

static void write_draft(otc_tiled_draft *d, otc_tc *tc, otc_stores *arguments) {
  stage_writer w = {{tc, &d->inlined.terms, convert, otc_mentions_symbols(&d->inlined.terms)},
                    OTC_NEW(scratch_of(d), int, d->statements.count)};
  OTC_LIST(const otc_term *) roots = {0};
  for (const otc_draft_statement *s = d->statements.at; s < OTC_END(d->statements); s++) {
    OTC_PUSH(scratch_of(d), roots, s->value);
    if (s->result) OTC_PUSH(scratch_of(d), roots, s->offset);
    w.base.is_flat |= s->result && otc_shape_is_symbolic(&s->result->value->shape);
  }
  for (int index = 0; index < d->extents.count; index++) otc_add_index(&w.base, d->extents.at[index]);
  otc_declare_inputs(&w.base, roots.count, roots.at, arguments);
  d->stages.at = OTC_NEW(&tc->arena, otc_stage, d->statements.count);
  otc_declared result = {0};
  for (int i = 0; i < d->statements.count; i++) {
    const otc_draft_statement *s = &d->statements.at[i];
    const otc_tc_expr *value = otc_as_type(&w.base, s->dtype, otc_convert_term(&w.base, s->value));
    if (s->result && (!i || s[-1].result != s->result))
      result = declare_result(&w.base, s, OTC_END(d->statements), arguments);
    const otc_tc_expr *target =
        s->result ? otc_element_at(&w.base, &result, s->offset)
                  : otc_add_temporary(&w.base, s->dtype, s->count - s->reduced_count, s->indices);
    w.tensors[i] = target->id;
    otc_write_statement(&w.base, s->update, target, value, s->count, s->indices);
    if (s->scans) tc->statements.at[i].scan = otc_tc_index_ref(tc, s->indices[1]);
    tc->statements.at[i].initialise &= !s->keeps_contents;
    d->stages.at[i] = s->stage;
    for (int k = 0; k < OTC_PACKED_READS; k++)
      if (s->packed_reads[k])
        d->stages.at[i].packing.reads[k] = otc_convert_term(&w.base, s->packed_reads[k]);
    for (int k = 0; k < 2; k++)
      if (s->strides[k]) d->stages.at[i].strides[k] = otc_signed_size(&w.base, s->strides[k]);
  }
}

bool otc_write_stages(otc_fusion *fusion, const otc_step *step, otc_tc *tc, otc_stores *arguments,
                      const otc_stages **out) {
  otc_tiled_draft d = {fusion, step, .stages = {.batch = -1, .rows = -1, .terms = -1, .softmax = -1}};
  (step->contraction          ? otc_draft_contraction
   : step->tiled->along_lines ? otc_draft_lines
                              : otc_draft_stencils)(&d);
  if (!d.has_failed) write_draft(&d, tc, arguments);
  *out = otc_arena_copy(&tc->arena, &d.stages, sizeof d.stages);
  otc_arena_release(scratch_of(&d));
  return !d.has_failed;
}
