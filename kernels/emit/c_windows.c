/* What a term's lanes share goes before the loop, since a compiler does not vectorise around the bounds
 * checks and checked indices among it. */
#include "kernels/emit/c_windows.h"

#include "kernels/emit/c_vectors.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST_STRIP = 16, NARROWEST_STRIP = 4 };

typedef struct {
  int serial;
  const char *variable;
} hoisted_value;

/* The instances at one term of the window, or those before or after all terms. */
typedef struct {
  otc_instances run;
  OTC_LIST(hoisted_value) hoisted;
  bool has_checks_left, has_shared_guard;
} term;

typedef struct {
  const term *first, *end;
} terms;

static bool is_unrolled(const otc_nest *loop) {
  for (const otc_nest *at = loop->body; at; at = at->next) {
    if (at->kind != OTC_NEST_INSTANCE) return false;
    const char *position = at->coordinates[OTC_R];
    if (position[strspn(position, "0123456789")] ||
        strcmp(at->coordinates[OTC_P], loop->body->coordinates[OTC_P]) != 0 ||
        strcmp(at->coordinates[OTC_X], loop->body->coordinates[OTC_X]) != 0)
      return false;
  }
  return true;
}

/* The term's indices are numbers, so they need no scope of their own. */
static void enter_term(otc_emitter *e, const term *t) {
  const otc_axis *r = &e->mapping->axes[OTC_R];
  int64_t position = strtoll(t->run.first->coordinates[OTC_R], NULL, 10);
  for (int k = r->count - 1; k >= 0; k--) {
    int index = r->indices[k];
    e->indices[index] = OTC_TEXT(e, "%" PRId64, position % e->mapping->extents[index]);
    position /= e->mapping->extents[index];
  }
  for (const hoisted_value *value = t->hoisted.at; value < OTC_END(t->hoisted); value++) {
    OTC_PUSH(&e->arena, e->defined, value->serial);
    e->values[value->serial] = value->variable;
  }
}

/* Whether all lanes take the same side of a guard, and the loop does not yet know which. */
static bool has_shared_guard(const otc_emitter *e, const otc_tc_expr *expr, bool *seen) {
  expr = otc_resolved(e, expr);
  if (seen[expr->serial] || e->values[expr->serial]) return false;
  seen[expr->serial] = true;
  if (expr->kind == OTC_TC_IF && otc_lanes_agree(e, expr->args[0])) return true;
  for (int i = 0; i < expr->arg_count; i++)
    if (has_shared_guard(e, expr->args[i], seen)) return true;
  return false;
}

static void hoist_term(otc_emitter *e, term *t) {
  int scope = e->defined.count;
  enter_term(e, t);
  otc_hoist_uniform(e, t->run);
  for (int i = scope; i < e->defined.count; i++)
    OTC_PUSH(&e->arena, t->hoisted, {e->defined.at[i], e->values[e->defined.at[i]]});
  bool *seen = OTC_NEW(&e->arena, bool, e->tc->expr_count);
  for (e->instance = t->run.first; e->instance != t->run.end; e->instance = e->instance->next) {
    const otc_tc_statement *s = otc_statement_of(e, e->instance);
    t->has_checks_left |= otc_needs_check(e, s);
    t->has_shared_guard |= has_shared_guard(e, s->values[0], seen);
  }
  otc_forget(e, scope);
}

static void emit_lanes(otc_emitter *e, terms some, const otc_nest *bounds, bool simd) {
  for (const term *t = some.first; t < some.end; t++) simd &= !t->has_checks_left;
  if (simd) otc_emit(e, "#pragma omp simd");
  int lanes = otc_open_loop(e, bounds);
  otc_define_indices(e, OTC_X, bounds->body->coordinates[OTC_X], 1, "");
  for (const term *t = some.first; t < some.end; t++) {
    int scope = e->defined.count;
    enter_term(e, t);
    if (t->run.first->role == OTC_BODY) otc_emit_statements(e, t->run);
    for (e->instance = t->run.first; e->instance != t->run.end && e->instance->role == OTC_INIT;
         e->instance = e->instance->next)
      e->dialect->initialise(e, otc_statement_of(e, e->instance));
    otc_forget(e, scope);
  }
  otc_close(e, lanes);
}

/* GCC has no mask for a guard that the lanes share, but it moves one such guard out of a small loop. */
static void emit_guarded_terms_apart(otc_emitter *e, terms all, const otc_nest *loop) {
  for (terms some = {all.first, all.first}; some.end < all.end; some.first = some.end) {
    do some.end++;
    while (some.end < all.end && !some.first->has_shared_guard && !some.end->has_shared_guard);
    emit_lanes(e, some, loop, true);
  }
}

/* A compiler would finish each row with scalar code. Here the last strip overlaps the one before instead. */
static void emit_dynamic_row(otc_emitter *e, terms all, const otc_nest *loop) {
  otc_nest strip = *loop;
  strip.start = "from";
  otc_emit(e, "const offset first = %s, count = (%s) - first + 1;", loop->start, loop->last);
  for (int width = WIDEST_STRIP; width >= NARROWEST_STRIP; width /= 2) {
    int choice = otc_open(e, "%sif (count >= %d) {", width < WIDEST_STRIP ? "else " : "", width);
    int strips = otc_open(e, "for (offset done = 0; done < count; done += %d) {", width);
    otc_emit(e, "const offset from = first + otc_min(done, count - %d);", width);
    strip.condition = OTC_TEXT(e, "%s < from + %d", strip.iterator, width);
    emit_lanes(e, all, &strip, true);
    otc_close(e, strips);
    otc_close(e, choice);
  }
  int choice = otc_open(e, "else {");
  emit_lanes(e, all, loop, false);
  otc_close(e, choice);
}

static otc_vector_use vector_use_of(otc_emitter *e, terms all) {
  otc_vector_use most = OTC_HAS_VECTORS;
  bool lacks = false;
  for (const term *t = all.first; t < all.end; t++) {
    int scope = e->defined.count;
    enter_term(e, t);
    for (e->instance = t->run.first; e->instance != t->run.end && e->instance->role == OTC_BODY;
         e->instance = e->instance->next) {
      otc_vector_use use = otc_vector_use_of(e, otc_statement_of(e, e->instance));
      lacks |= use == OTC_LACKS_VECTORS;
      if (use > most) most = use;
    }
    otc_forget(e, scope);
  }
  return lacks ? OTC_LACKS_VECTORS : most;
}

static void emit_vector_of_term(otc_emitter *e, const term *t) {
  int scope = e->defined.count;
  enter_term(e, t);
  for (e->instance = t->run.first; e->instance != t->run.end; e->instance = e->instance->next) {
    const otc_tc_statement *s = otc_statement_of(e, e->instance);
    if (e->instance->role == OTC_INIT)
      otc_emit(e, "%s = otc_splat(%s);", otc_register_of(e, s->targets[0]), otc_identity_of(e, s));
    else
      otc_store_vector(e, s);
  }
  otc_forget(e, scope);
}

/* Under AVX-512 a compiler reads every other float well, so only sparing it many tests for NaN pays. */
static bool gains_under_avx512(const otc_emitter *e, otc_vector_use use) {
  enum { FEW_TERMS = 4 };
  for (const otc_tc_statement *s = e->tc->statements.at; s < OTC_END(e->tc->statements); s++)
    if (otc_is_extreme_of_floats(s))
      return use != OTC_GAINS_BY_SWAPPED_PAIRS || e->mapping->axes[OTC_R].extent > FEW_TERMS;
  return false;
}

/* A compiler takes five shuffles to read every other float under AVX2, and tests each term for NaN. AVX-512
 * masks a row that is shorter than a vector. Leaves the scope for the other cases open. */
static int emit_in_vectors(otc_emitter *e, terms all, const otc_nest *loop, otc_vector_use use) {
  otc_emit(e, "const offset past = (%s) + 1, row = past - (%s);", loop->last, loop->start);
  int choice = otc_open(e, "if (%s(OTC_SIDE == 8 && row >= 8)) {",
                        gains_under_avx512(e, use) ? "OTC_SIDE == 16 || " : "");
  otc_emit(e, "const offset count = otc_min(row, OTC_SIDE);");
  int vectors = otc_open(e, "for (offset done = %s; done < past; done += OTC_SIDE) {", loop->start);
  otc_emit(e, "const offset %s = otc_min(done, past - count);", loop->iterator);
  otc_define_indices(e, OTC_X, loop->body->coordinates[OTC_X], 1, "");
  for (const otc_tc_statement *s = e->tc->statements.at; s < OTC_END(e->tc->statements); s++)
    if (otc_is_temporary(e, s->targets[0]->id))
      otc_emit(e, "otc_vector %s;", otc_register_of(e, s->targets[0]));
  e->swaps_pairs = use == OTC_GAINS_BY_SWAPPED_PAIRS;
  for (const term *t = all.first; t < all.end; t++) emit_vector_of_term(e, t);
  e->swaps_pairs = false;
  otc_close(e, vectors);
  otc_close(e, choice);
  return otc_open(e, "else {");
}

static void emit_row(otc_emitter *e, const otc_nest *loop) {
  OTC_LIST(term) found = {0};
  bool has_bytes = otc_dtypes[otc_statement_of(e, loop->body)->targets[0]->dtype].size == 1;
  bool is_whole = loop->last && loop->body->role == OTC_INIT;
  bool has_shared_guards = false;
  for (const otc_nest *at = loop->body; at;) {
    term t = {otc_run_from(e, at)};
    if (at->role == OTC_BODY) hoist_term(e, &t);
    OTC_PUSH(&e->arena, found, t);
    has_shared_guards |= t.has_shared_guard;
    at = t.run.end;
  }
  terms all = {found.at, OTC_END(found)};
  otc_vector_use use = is_whole && e->mapping->cpu.has_vectors ? vector_use_of(e, all) : OTC_LACKS_VECTORS;
  bool has_vectors = use >= OTC_GAINS_BY_VECTORS;
  int otherwise = has_vectors ? emit_in_vectors(e, all, loop, use) : 0;
  if (e->mapping->axes[OTC_X].dynamic && is_whole && !has_bytes && !has_shared_guards)
    emit_dynamic_row(e, all, loop);
  else
    emit_guarded_terms_apart(e, all, loop);
  if (has_vectors) otc_close(e, otherwise);
}

/* Such a comparison reads no data, so it can be made outside the branches around it. */
static bool is_affine(otc_emitter *e, const otc_tc_expr *comparison) {
  isl_set *holds = otc_affine_condition(e->model, comparison);
  isl_set_free(holds);
  return holds != NULL;
}

/* Notes the comparisons of subscripts that all lanes share, and extends their conjunction, at first NULL. */
static const char *with_shared_tests(otc_emitter *e, const otc_tc_expr *expr, const char *all, bool *seen,
                                     bool *is_tested) {
  if (seen[expr->serial]) return all;
  seen[expr->serial] = true;
  if (expr->kind == OTC_TC_CALL && expr->dtype == OTC_BOOL && expr->args[0]->dtype == OTC_INDEX &&
      otc_is_uniform(&e->lanes, expr) && is_affine(e, expr)) {
    is_tested[expr->serial] = true;
    return all ? OTC_TEXT(e, "%s & %s", all, otc_value_of(e, expr)) : otc_value_of(e, expr);
  }
  for (int i = 0; i < expr->arg_count; i++) all = with_shared_tests(e, expr->args[i], all, seen, is_tested);
  return all;
}

/* The borders along a dynamic axis are not peeled, so the rows between them get a version without guards. */
static void emit_inner_rows_apart(otc_emitter *e, const otc_nest *loop) {
  bool *is_tested = OTC_NEW(&e->arena, bool, e->tc->expr_count);
  const char *all = NULL;
  const otc_nest *at = loop->body;
  do {
    term t = {otc_run_from(e, at)};
    int scope = e->defined.count;
    enter_term(e, &t);
    bool *seen = OTC_NEW(&e->arena, bool, e->tc->expr_count);
    for (e->instance = at; at->role == OTC_BODY && e->instance != t.run.end; e->instance = e->instance->next)
      all = with_shared_tests(e, otc_statement_of(e, e->instance)->values[0], all, seen, is_tested);
    otc_forget(e, scope);
    at = t.run.end;
  } while (at);
  for (int side = !all; side < 2; side++) {
    int scope = !side ? otc_open(e, "if (%s) {", all) : otc_open(e, all ? "else {" : "{");
    for (int serial = 0; serial < e->tc->expr_count; serial++)
      if (is_tested[serial]) e->assumed[serial] = side ? OTC_SOMETIMES : OTC_ALWAYS;
    emit_row(e, loop);
    otc_close(e, scope);
  }
}

bool otc_emit_window_loop(otc_emitter *e, const otc_nest *loop) {
  if (e->mapping->family != OTC_WINDOW || !is_unrolled(loop)) return false;
  int scope = otc_open(e, "{");
  otc_define_indices(e, OTC_P, loop->body->coordinates[OTC_P], 1, "");
  (e->mapping->axes[OTC_P].dynamic ? emit_inner_rows_apart : emit_row)(e, loop);
  otc_close(e, scope);
  return true;
}
