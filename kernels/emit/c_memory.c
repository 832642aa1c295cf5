#include "kernels/emit/c_memory.h"

#include <inttypes.h>

static int reductions_before(const otc_emitter *e, int statement) {
  int count = 0;
  for (int s = 0; s < statement; s++) count += e->tc->statements.at[s].update != OTC_TC_ASSIGN;
  return count;
}

/* The first pass over a row fetches where the last will write, and the second what the next block will read.
 * A kernel of one pass reads a little ahead of itself. */
void otc_prefetch(otc_emitter *e, const otc_nest *loop) {
  enum { POINTWISE_LEAD = 1024 };
  const otc_mapping *m = e->mapping;
  const char *const *at = loop->body->coordinates;
  int pass = reductions_before(e, loop->body->statement);
  bool reads = pass == 1 || m->family == OTC_POINTWISE;
  if (!reads && (pass || m->cpu.streams)) return;
  int64_t length = m->axes[OTC_X].extent, row = m->axes[OTC_R].extent * length;
  int64_t lead = m->family == OTC_POINTWISE ? POINTWISE_LEAD : pass * m->axes[OTC_P].per_block * row;
  const otc_tc_expr **used = otc_used_expressions(e->tc, &e->arena);
  int scope = otc_open(e, "{");
  otc_emit(e, "const offset %s = %s, at = %" PRId64 " * (%s) + %" PRId64 " * (%s) + %s;", loop->iterator,
           loop->start, row, at[OTC_P], length, at[OTC_R], at[OTC_X]);
  for (int serial = 0; serial < e->tc->expr_count; serial++) {
    const otc_tc_expr *access = used[serial];
    if (!access || access->kind != OTC_TC_READ ||
        e->tc->tensors.at[access->id].role != (reads ? OTC_TC_INPUT : OTC_TC_OUTPUT) ||
        !otc_is_dense_access(e->model, m, access))
      continue;
    for (int64_t lane = 0; lane < otc_strip_length(m);
         lane += OTC_LINE_BYTES / otc_dtypes[access->dtype].size)
      otc_emit(e, "__builtin_prefetch(%s + at + %" PRId64 ", %d, 2);", otc_name_of_tensor(e, access->id),
               lead + lane, !reads);
  }
  otc_close(e, scope);
}

void otc_declare_strips(otc_emitter *e, const otc_nest *loop) {
  otc_lanes strip = otc_lanes_along(e->model, otc_lane_index(e->mapping), OTC_STREAMED_STRIP);
  e->lane = loop->iterator;
  for (const otc_nest *at = loop->body; at; at = at->next) {
    const otc_tc_expr *target = otc_statement_of(e, at)->targets[0];
    otc_progress offset = otc_offset_progress(&strip, target);
    if (otc_is_temporary(e, target->id) || !offset.known || offset.step != 1 ||
        !otc_is_aligned(&strip, target, OTC_STREAMED_STRIP))
      continue;
    const char *name = OTC_TEXT(e, "v%d", e->variable_count++);
    otc_emit(e, "_Alignas(%d) %s %s[%d];", OTC_LINE_BYTES, otc_memory_type(target->dtype), name,
             OTC_STREAMED_STRIP);
    otc_table_put(&e->vectors, &e->arena, otc_vector_key((otc_digest){0}, target), name);
  }
}

void otc_stream_strips(otc_emitter *e, const otc_nest *loop) {
  if (!e->vectors.count || !e->mapping->cpu.streams) {
    e->vectors = (otc_table){0};
    return;
  }
  e->instance = loop->body;
  otc_emit(e, "const offset %s = %s;", loop->iterator, loop->start);
  otc_define_indices(e, OTC_X, loop->body->coordinates[OTC_X], 1, "");
  for (const otc_nest *at = loop->body; at; at = at->next) {
    const otc_tc_expr *target = otc_statement_of(e, at)->targets[0];
    const char *name = otc_table_get(&e->vectors, otc_vector_key((otc_digest){0}, target));
    if (name)
      otc_emit(e, "otc_stream(&%s[%s], %s, sizeof %s);", otc_name_of_tensor(e, target->id),
               otc_offset_of(e, target), name, name);
  }
  e->vectors = (otc_table){0};
}

static void widen_masks(otc_emitter *e, const otc_nest *loop, const otc_tc_expr *expr, bool *seen) {
  expr = otc_resolved(e, expr);
  if (seen[expr->serial] || e->values[expr->serial]) return;
  seen[expr->serial] = true;
  bool is_mask = expr->kind == OTC_TC_READ && expr->dtype == OTC_BOOL && !otc_is_temporary(e, expr->id);
  otc_progress offset = is_mask ? otc_offset_progress(&e->lanes, expr) : (otc_progress){0};
  if (!offset.known || offset.step != 1) {
    for (int i = 0; i < (expr->kind == OTC_TC_IF ? 1 : expr->arg_count); i++)
      widen_masks(e, loop, expr->args[i], seen);
    return;
  }
  const char *name = OTC_TEXT(e, "v%d", e->variable_count++);
  otc_emit(e, "_Alignas(%d) int32 %s[%" PRId64 "];", OTC_LINE_BYTES, name, e->mapping->lanes);
  int scope = otc_open(e, "{");
  otc_emit(e, "const offset %s = %s;", loop->iterator, loop->start);
  otc_define_indices(e, OTC_X, loop->body->coordinates[OTC_X], 1, "");
  otc_emit(e, "otc_widen_strip(%s, &%s[%s]);", name, otc_name_of_tensor(e, expr->id), otc_offset_of(e, expr));
  otc_close(e, scope);
  otc_table_put(&e->vectors, &e->arena, otc_vector_key((otc_digest){0}, expr), name);
}

void otc_widen_masks(otc_emitter *e, const otc_nest *loop) {
  bool *seen = OTC_NEW(&e->arena, bool, e->tc->expr_count);
  e->lane = OTC_TEXT(e, "%s - (%s)", loop->iterator, loop->start);
  for (e->instance = loop->body; e->instance; e->instance = e->instance->next)
    widen_masks(e, loop, otc_statement_of(e, e->instance)->values[0], seen);
  e->instance = loop->body;
}
