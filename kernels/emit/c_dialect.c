/* C kernels: one call for each block, with OpenMP's simd loops inside. */
#include "kernels/emit/c_memory.h"

#include "kernels/emit/c_guards.h"
#include "kernels/emit/c_vectors.h"
#include "kernels/emit/c_windows.h"
#include <inttypes.h>

enum { LINE = OTC_LINE_BYTES / sizeof(float) };

static int64_t padded(int64_t elements) { return otc_ceil_div(elements, LINE) * LINE; }

static bool collects_in_lanes(const otc_emitter *e, const otc_tc_statement *s) {
  return e->mapping->family == OTC_ROW && s->update != OTC_TC_ASSIGN;
}

static void declare_temporary(otc_emitter *e, const otc_tc_statement *writer) {
  const otc_mapping *m = e->mapping;
  int tensor = writer->targets[0]->id;
  const char *type = otc_register_type(writer->targets[0]->dtype), *name = otc_name_of_tensor(e, tensor);
  const char *rows = m->cpu.batched ? OTC_TEXT(e, "[%" PRId64 "]", m->axes[OTC_P].per_block) : "";
  if (otc_is_kept_row(e, tensor) || otc_reduces_by_lane(m))
    otc_emit(e, "_Alignas(64) %s %s%s[%" PRId64 "];", type, name, rows,
             otc_is_kept_row(e, tensor) ? padded(m->cells) : m->lanes);
  else
    otc_emit(e, "%s %s%s;", type, name, rows);
  if (collects_in_lanes(e, writer))
    otc_emit(e, "_Alignas(64) %s %s_lanes[%" PRId64 "];", type, name, m->lanes);
}

static int declare_arguments(otc_emitter *e, otc_tc_role role, int position) {
  for (int tensor = 0; tensor < e->tc->tensors.count; tensor++)
    if (e->tc->tensors.at[tensor].role == role)
      otc_emit(e, "%s%s *restrict %s = arguments[%d];", role == OTC_TC_INPUT ? "const " : "",
               otc_memory_type(e->tc->tensors.at[tensor].dtype), otc_name_of_tensor(e, tensor), position++);
  return position;
}

/* An odd number of cache lines, so that a column of the tile falls into different sets. */
static int64_t tile_pitch(const otc_emitter *e) { return padded(e->mapping->axes[OTC_X].per_block) | LINE; }

void otc_open_c_kernel(otc_emitter *e) {
  otc_open(e, "void %s(void *const *arguments, int64 block) {", e->tc->name);
  otc_emit(e, "typedef int64 offset;");
  otc_emit(e, "typedef uint64 position;");
  int count = declare_arguments(e, OTC_TC_OUTPUT, declare_arguments(e, OTC_TC_INPUT, 0));
  if (e->mapping->workspace_bytes) otc_emit(e, "float *workspace = arguments[%d];", count++);
  if (e->mapping->checks) otc_emit(e, "int32 fault = 0, *report = arguments[%d];", count++);
  if (otc_splits_keys(e->mapping)) otc_emit(e, "int32 *counters = arguments[%d];", count++);
  for (int size = 0; size < e->tc->sizes.count; size++)
    if (otc_is_size_argument(e->tc, size))
      otc_emit(e, "const offset %s = (offset)arguments[%d];", e->tc->sizes.at[size].name, count++);
}

static void begin(otc_emitter *e) {
  otc_open_c_kernel(e);
  otc_define_block(e, "block");
  for (int tile = 0; tile < e->mapping->staged_count; tile++)
    otc_emit(e, "_Alignas(64) %s tile%d[%" PRId64 "][%" PRId64 "];",
             otc_memory_type(e->mapping->staged[tile]->dtype), tile, e->mapping->axes[OTC_R].per_block,
             tile_pitch(e));
  for (int s = 0; s < e->tc->statements.count; s++)
    if (otc_is_temporary(e, e->tc->statements.at[s].targets[0]->id))
      declare_temporary(e, &e->tc->statements.at[s]);
}

static void end(otc_emitter *e) {
  if (e->mapping->checks) otc_emit(e, "if (fault) __atomic_store_n(report, 1, __ATOMIC_RELAXED);");
  otc_close(e, 0);
}

static const char *lanes_of(otc_emitter *e, int tensor) {
  return OTC_TEXT(e, "%s_lanes", otc_name_of_tensor(e, tensor));
}

/* A temporary for the current row. */
static const char *of_row(otc_emitter *e, int tensor) {
  const char *name = otc_name_of_tensor(e, tensor);
  if (!e->mapping->cpu.batched) return name;
  return OTC_TEXT(e, "%s[%s - %" PRId64 " * bp]", name, e->instance->coordinates[OTC_P],
                  e->mapping->axes[OTC_P].per_block);
}

static const char *temporary(otc_emitter *e, int tensor, bool partial) {
  const char *name = of_row(e, tensor), *const *at = e->instance->coordinates;
  if (otc_is_kept_row(e, tensor)) return OTC_TEXT(e, "%s[%s]", name, at[OTC_CELL]);
  if (otc_reduces_by_lane(e->mapping)) return OTC_TEXT(e, "%s[%s]", name, at[OTC_LANE]);
  return partial ? OTC_TEXT(e, "%s[%s]", lanes_of(e, tensor), at[OTC_LANE]) : name;
}

static void initialise(otc_emitter *e, const otc_tc_statement *reduction) {
  int tensor = reduction->targets[0]->id;
  if (collects_in_lanes(e, reduction))
    otc_emit(e, "for (int lane = 0; lane < %" PRId64 "; lane++) %s[lane] = %s;", e->mapping->lanes,
             lanes_of(e, tensor), otc_identity_of(e, reduction));
  else
    otc_emit(e, "%s = %s;", temporary(e, tensor, true), otc_identity_of(e, reduction));
}

static void combine(otc_emitter *e, const otc_tc_statement *reduction) {
  const otc_tc_expr *target = reduction->targets[0];
  const char *lanes = lanes_of(e, target->id);
  for (int64_t half = e->mapping->lanes / 2; half; half /= 2) {
    const char *operands[] = {OTC_TEXT(e, "%s[lane]", lanes),
                              OTC_TEXT(e, "%s[lane + %" PRId64 "]", lanes, half)};
    otc_emit(e, "#pragma omp simd");
    otc_emit(e, "for (int lane = 0; lane < %" PRId64 "; lane++) %s = %s;", half, operands[0],
             otc_spell_call(&e->arena, otc_tc_update_fn(reduction->update), target->dtype, operands));
  }
  otc_emit(e, "%s = %s[0];", of_row(e, target->id), lanes);
}

static void stage(otc_emitter *e) {
  for (int tile = 0; tile < e->mapping->staged_count; tile++) {
    otc_tile_source from = otc_source_of_tile(e, tile);
    otc_emit(e, "otc_stage%s(tile%d, %" PRId64 ", %s, %s, %s, %s);",
             otc_dtypes[e->mapping->staged[tile]->dtype].size == 1 ? "_bytes" : "", tile, tile_pitch(e),
             from.start, from.stride, from.rows, from.columns);
  }
}

static const char *staged(otc_emitter *e, int tile, const char *r, const char *x) {
  return OTC_TEXT(e, "tile%d[%s][%s]", tile, r, x);
}

static void define_axis(otc_emitter *e, const otc_nest *instance, otc_axis_name axis) {
  if (otc_is_full(e->mapping, otc_statement_of(e, instance)) || !otc_axis_is_reduced(e->mapping, axis))
    otc_define_indices(e, axis, instance->coordinates[axis], 1, "");
}

static void compute(otc_emitter *e, otc_instances run) {
  for (otc_axis_name axis = 0; axis < OTC_AXES; axis++) define_axis(e, run.first, axis);
  otc_emit_statements(e, run);
}

static bool has_checks_left(otc_emitter *e, otc_instances run) {
  for (e->instance = run.first; e->instance != run.end; e->instance = e->instance->next)
    if (otc_needs_check(e, otc_statement_of(e, e->instance))) return true;
  return false;
}

static void simd_loop(otc_emitter *e, const otc_nest *loop);

static int count_branches(otc_emitter *e, const otc_tc_expr *value) {
  value = otc_resolved(e, value);
  if (value->kind != OTC_TC_IF || !otc_is_uniform(&e->lanes, value->args[0])) return 1;
  return count_branches(e, value->args[1]) + count_branches(e, value->args[2]);
}

static bool can_unswitch(otc_emitter *e, const otc_nest *instance) {
  enum { MOST_BRANCHES = 64 };
  e->instance = instance;
  int branches = count_branches(e, otc_statement_of(e, instance)->values[0]);
  return branches > 1 && branches <= MOST_BRANCHES;
}

/* Whether it needs a read that varies along the loop, and that another statement has claimed. */
static bool shares_reads(otc_emitter *e, const otc_tc_expr *expr, const otc_nest *instance,
                         const otc_nest **claims) {
  if (claims[expr->serial] == instance || otc_is_uniform(&e->lanes, expr)) return false;
  if (expr->kind == OTC_TC_READ && claims[expr->serial]) return true;
  claims[expr->serial] = instance;
  for (int i = 0; i < expr->arg_count; i++)
    if (shares_reads(e, expr->args[i], instance, claims)) return true;
  return false;
}

static bool interleaves(const otc_emitter *e, const otc_tc_expr *target) {
  return otc_offset_progress(&e->lanes, target).step != 1;
}

/* Statements that share nothing, as the parts of a concat, each get their own loop and so their own vectors.
 */
static bool distribute(otc_emitter *e, const otc_nest *loop) {
  if (!loop->body->next || e->mapping->cpu.streams) return false;
  const otc_nest **claims = OTC_NEW(&e->arena, const otc_nest *, e->tc->expr_count);
  for (const otc_nest *at = loop->body; at; at = at->next) {
    const otc_tc_statement *s = otc_statement_of(e, at);
    if (otc_is_temporary(e, s->targets[0]->id) || shares_reads(e, s->values[0], at, claims) ||
        interleaves(e, s->targets[0]))
      return false;
  }
  for (const otc_nest *at = loop->body; at; at = at->next) {
    otc_nest *instance = otc_arena_copy(&e->arena, at, sizeof *at), alone = *loop;
    instance->next = NULL;
    alone.body = instance;
    simd_loop(e, &alone);
  }
  return true;
}

/* Gives each part of a concat its own loop. A compiler does so only for a few, and else uses no vectors. */
static bool unswitch(otc_emitter *e, const otc_nest *loop) {
  if (loop->body->next || !can_unswitch(e, loop->body)) return false;
  const otc_tc_expr *value = otc_resolved(e, otc_statement_of(e, loop->body)->values[0]);
  const char *condition = otc_value_of(e, value->args[0]);
  for (int side = 0; side < 2; side++) {
    int scope = side ? otc_open(e, "else {") : otc_open(e, "if (%s) {", condition);
    e->assumed[value->args[0]->serial] = side ? OTC_NEVER : OTC_ALWAYS;
    simd_loop(e, loop);
    otc_close(e, scope);
  }
  e->assumed[value->args[0]->serial] = OTC_SOMETIMES;
  return true;
}

/* Prints it as several simpler loops, if it has any. */
static bool divide(otc_emitter *e, const otc_nest *loop) {
  const otc_mapping *m = e->mapping;
  if (m->family == OTC_POINTWISE && (distribute(e, loop) || unswitch(e, loop))) return true;
  if (m->family == OTC_ROW) return otc_version_by_guard(e, loop);
  /* Streaming stores and prefetches count on whole strips. */
  return !m->cpu.streams && !m->cpu.prefetches && otc_split_at_guard(e, loop);
}

static bool gains_by_vectors(otc_emitter *e, const otc_nest *loop) {
  bool gains = false;
  for (e->instance = loop->body; e->instance; e->instance = e->instance->next) {
    otc_vector_use use = otc_vector_use_of(e, otc_statement_of(e, e->instance));
    if (use == OTC_LACKS_VECTORS) return false;
    gains |= use == OTC_GAINS_BY_VECTORS;
  }
  return gains;
}

static bool write_in_vectors(otc_emitter *e, const otc_nest *loop) {
  bool gains = e->mapping->cpu.has_vectors && e->mapping->family != OTC_WINDOW && loop->last &&
               gains_by_vectors(e, loop);
  e->instance = loop->body;
  if (!gains) return false;
  otc_open(e, "for (offset %s = %s; %s; %s += OTC_SIDE) {", loop->iterator, loop->start, loop->condition,
           loop->iterator);
  int scope = e->defined.count;
  otc_emit(e, "const offset count = (%s) + 1 - %s;", loop->last, loop->iterator);
  define_axis(e, loop->body, OTC_X);
  for (; e->instance; e->instance = e->instance->next) otc_store_vector(e, otc_statement_of(e, e->instance));
  otc_close(e, scope);
  return true;
}

/* A compiler would widen each byte of a strip before it adds any. */
static bool sum_bytes(otc_emitter *e, const otc_nest *loop) {
  enum { WIDEST_REGISTER = 64 };
  const otc_tc_statement *s = otc_statement_of(e, loop->body);
  const otc_tc_expr *read = s->values[0]->kind == OTC_TC_CAST ? s->values[0]->args[0] : NULL;
  const otc_region *region = loop->body->region;
  if (!e->mapping->cpu.has_vectors || !collects_in_lanes(e, s) || s->update != OTC_TC_SUM ||
      s->targets[0]->dtype != OTC_I32 || loop->body->next || !read || read->kind != OTC_TC_READ ||
      !otc_is_byte(read->dtype) || otc_is_temporary(e, read->id) ||
      otc_offset_progress(&e->lanes, read).step != 1 || region->span != OTC_FIXED_SPAN ||
      region->fresh != region->begin[OTC_X] || e->mapping->lanes % WIDEST_REGISTER ||
      (region->end[OTC_X] - region->begin[OTC_X]) % e->mapping->lanes)
    return false;
  e->instance = loop->body;
  otc_emit(e, "const offset %s = %s;", loop->iterator, loop->start);
  define_axis(e, loop->body, OTC_X);
  otc_emit(e, "otc_add_bytes(%s, &%s, %" PRId64 ", OTC_AS_%s);", lanes_of(e, s->targets[0]->id),
           otc_element_of(e, read), e->mapping->lanes, otc_memory_type(read->dtype));
  return true;
}

/* What does not change along the loop goes before it: a compiler would not move a check or a guarded read. */
static void simd_loop(otc_emitter *e, const otc_nest *loop) {
  if (otc_emit_window_loop(e, loop)) return;
  const otc_nest *body = loop->body;
  bool one_run = body->kind == OTC_NEST_INSTANCE && body->role == OTC_BODY && !otc_run_from(e, body).end;
  int outer = otc_open(e, "{");
  if (one_run) {
    define_axis(e, body, OTC_P);
    define_axis(e, body, OTC_R);
    if (divide(e, loop)) {
      otc_close(e, outer);
      return;
    }
    otc_hoist_uniform(e, otc_run_from(e, body));
    if (write_in_vectors(e, loop) || sum_bytes(e, loop)) {
      otc_close(e, outer);
      return;
    }
    if (e->mapping->cpu.prefetches && otc_is_full(e->mapping, otc_statement_of(e, body)))
      otc_prefetch(e, loop);
    if (e->mapping->cpu.streams) otc_declare_strips(e, loop);
    if (body->region->span == OTC_WHOLE_STRIPS || body->region->span == OTC_LAST_STRIP)
      otc_widen_masks(e, loop);
  }
  /* Checks share one flag, and GCC 12 miscompiles `reduction(| : fault)` in a loop that it splits. */
  if (!e->mapping->checks || (one_run && !has_checks_left(e, otc_run_from(e, body))))
    otc_emit(e, "#pragma omp simd");
  int inner = otc_open_loop(e, loop);
  if (one_run) {
    define_axis(e, body, OTC_X);
    otc_emit_statements(e, otc_run_from(e, body));
  } else {
    otc_emit_nest(e, body);
  }
  otc_close(e, inner);
  otc_stream_strips(e, loop);
  otc_close(e, outer);
}

const otc_dialect otc_c_dialect = {
    "&fault", "otc_checked_by_branch", begin, end, temporary, initialise, combine, stage, staged, compute,
    simd_loop};
