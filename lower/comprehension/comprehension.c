#include "lower/comprehension/comprehension.h"

#include "lower/comprehension/flatten.h"
#include "lower/comprehension/temporaries.h"
#include "lower/comprehension/writer.h"

typedef const otc_tc_expr *expr;

struct otc_draft_comprehension {
  const otc_group *group;
  otc_inlined inlined;
  otc_space space;
  int copies; /* the statements that write each output; 1 if anything is reduced */
  bool gpu;
  bool is_symbolic;
};

typedef struct {
  otc_writer base;
  const otc_draft_comprehension *draft;
  const bool *is_temporary; /* by term */
  expr *reductions;         /* by member */
  int indices[OTC_MAX_DIMS];
} group_writer;

/* A GPU moves whole vectors only along rows that it knows to be aligned. Short ones are not worth a program.
 */
static otc_size aligned_row_length(otc_size length) {
  enum { SHORT_ROW = 16 };
  return otc_symbol_of(length) >= 0 && otc_size_typical(length) > SHORT_ROW &&
                 otc_size_at_most(otc_size_mod(length, OTC_ALIGNED_LENGTH), 0)
             ? length
             : 0;
}

static int rank_of(const group_writer *w, bool full) {
  return w->draft->space.count - (full ? 0 : __builtin_popcount(w->draft->space.reduced));
}

static expr convert(otc_writer *base, const otc_term *term) {
  group_writer *w = (group_writer *)base;
  if (term->kind == OTC_TERM_LOAD && !term->count)
    return w->reductions[otc_find_member(w->draft->group, term->store)];
  expr value = otc_spell_term(base, term);
  if (term->dtype == OTC_INDEX || !w->is_temporary[term->id]) return value;
  int rank = rank_of(w, term->dims & w->draft->space.reduced);
  expr temporary = otc_add_temporary(base, value->dtype, rank, w->indices);
  otc_write_statement(base, OTC_TC_ASSIGN, temporary, value, rank, w->indices);
  return temporary;
}

static expr write_reduction(group_writer *w, int member) {
  expr value = otc_convert_term(&w->base, w->draft->inlined.values[member]);
  value = otc_as_type(&w->base, otc_compute_type(value->dtype), value);
  w->reductions[member] = otc_add_temporary(&w->base, value->dtype, rank_of(w, false), w->indices);
  otc_write_statement(&w->base, otc_update_by(w->draft->group->members.at[member].store->value->fn),
                      w->reductions[member], value, rank_of(w, true), w->indices);
  return w->reductions[member];
}

static void write_member(group_writer *w, int member, otc_stores *arguments) {
  const otc_draft_comprehension *draft = w->draft;
  otc_store *store = draft->group->members.at[member].store;
  expr reduction = otc_store_reduces(store) ? write_reduction(w, member) : NULL;
  if (!store->in_memory) return;
  int first = draft->copies * member;
  otc_declared output =
      otc_declare(&w->base, store, OTC_TC_OUTPUT, draft->copies, &draft->inlined.offsets[first]);
  OTC_PUSH(&w->base.tc->arena, *arguments, store);
  for (int copy = first; copy < first + draft->copies; copy++) {
    expr value = otc_as_type(&w->base, store->value->dtype,
                             reduction ? reduction : otc_convert_term(&w->base, draft->inlined.values[copy]));
    otc_write_statement(&w->base, OTC_TC_ASSIGN,
                        otc_element_at(&w->base, &output, draft->inlined.offsets[copy]), value,
                        rank_of(w, !reduction && otc_member_is_full(draft->group, member)), w->indices);
  }
}

static bool has_symbolic_sizes(const otc_draft_comprehension *draft) {
  bool found = otc_mentions_symbols(&draft->inlined.terms);
  for (int dim = 0; dim < draft->space.count; dim++) found |= otc_is_symbolic(draft->space.extents[dim]);
  for (int i = 0; i < draft->group->members.count; i++)
    found |= otc_shape_is_symbolic(&draft->group->members.at[i].store->value->shape);
  return found;
}

otc_draft_comprehension *otc_start_comprehension(otc_fusion *fusion, otc_group *group) {
  otc_draft_comprehension *draft = OTC_NEW(&fusion->arena, otc_draft_comprehension, 1);
  draft->group = group;
  draft->space = otc_flatten_group(fusion, group, &draft->inlined);
  draft->copies = otc_fold_points(group, fusion->target->gpu, &draft->space, &draft->inlined);
  draft->gpu = fusion->target->gpu;
  draft->is_symbolic = fusion->graph->sizes && has_symbolic_sizes(draft);
  return draft;
}

void otc_end_comprehension(otc_draft_comprehension *draft) { otc_arena_release(&draft->inlined.terms.arena); }

/* Statements follow what they read. Which of them share a pass over a row is for the scheduler to say. */
void otc_write_comprehension(otc_draft_comprehension *draft, bool keep_rows, otc_tc *tc,
                             otc_stores *arguments) {
  *tc = (otc_tc){0};
  *arguments = (otc_stores){0};
  const otc_group *group = draft->group;
  const otc_space *space = &draft->space;
  otc_keeping keeping = !keep_rows ? OTC_KEEP_NOTHING : draft->gpu ? OTC_KEEP_ALL : OTC_KEEP_COSTLY;
  group_writer w = {{tc, &draft->inlined.terms, convert, draft->is_symbolic},
                    draft,
                    otc_find_temporaries(&draft->inlined, group, space->reduced, keeping),
                    OTC_NEW(&draft->inlined.terms.arena, expr, group->members.count)};
  if (draft->gpu && space->count) w.base.aligned = aligned_row_length(space->extents[space->count - 1]);
  for (int dim = 0; dim < space->count; dim++) otc_add_index(&w.base, space->extents[w.indices[dim] = dim]);
  OTC_LIST(const otc_term *) roots = {0};
  for (int i = 0; i < draft->copies * group->members.count; i++) {
    OTC_PUSH(&w.base.terms->arena, roots, draft->inlined.values[i]);
    OTC_PUSH(&w.base.terms->arena, roots, draft->inlined.offsets[i]); /* an update reads where it writes */
  }
  otc_declare_inputs(&w.base, roots.count, roots.at, arguments);
  for (int member = 0; member < group->members.count; member++) write_member(&w, member, arguments);
}
