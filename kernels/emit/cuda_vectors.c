#include "kernels/emit/cuda_vectors.h"

#include <inttypes.h>

int otc_open_lanes(otc_emitter *e) {
  e->lane = "lane";
  otc_emit(e, "#pragma unroll");
  return otc_open(e, "for (int lane = 0; lane < %d; lane++) {", e->mapping->gpu.vector);
}

/* Every tensor starts at a multiple of the widest access. */
static bool is_whole_vector(const otc_emitter *e, const otc_tc_expr *access) {
  if (access->kind != OTC_TC_READ || otc_is_temporary(e, access->id) || otc_tile_of(e, access) >= 0)
    return false;
  otc_progress offset = otc_offset_progress(&e->lanes, access);
  int64_t alignment = otc_min_i64(e->mapping->gpu.vector, OTC_WIDEST_ACCESS / otc_dtypes[access->dtype].size);
  return offset.known && offset.step == 1 && otc_is_aligned(&e->lanes, access, alignment);
}

/* Without a value, one that is loaded under a guard holds its registers from the start of the kernel. */
static const char *declare_vector(otc_emitter *e, otc_digest guards, const otc_tc_expr *access) {
  const char *value = otc_digest_equal(guards, (otc_digest){0}) ? "" : " = {}";
  const char *name = OTC_TEXT(e, "v%d", e->variable_count++);
  otc_emit(e, "%s %s[%d]%s;", otc_memory_type(access->dtype), name, e->mapping->gpu.vector, value);
  otc_table_put(&e->vectors, &e->arena, otc_vector_key(guards, access), name);
  return name;
}

static const char *address_of(otc_emitter *e, const otc_tc_expr *access) {
  int scope = e->defined.count;
  const char *offset = otc_offset_of(e, access);
  otc_forget(e, scope); /* they hold for the first lane only */
  return OTC_TEXT(e, "&%s[%s]", otc_name_of_tensor(e, access->id), offset);
}

/* The branches, taken by all lanes alike, that lead to an expression. */
typedef struct branch {
  const struct branch *outer;
  const otc_tc_expr *condition;
  int side;
  otc_digest key;
} branch;

static void open_branches(otc_emitter *e, const branch *b) {
  if (!b->outer) return;
  open_branches(e, b->outer);
  otc_open(e, b->side == 1 ? "if (%s) {" : "if (!%s) {", otc_value_of(e, b->condition));
}

static void load_vectors(otc_emitter *e, const otc_tc_expr *expr, const branch *b, otc_table *seen) {
  expr = otc_resolved(e, expr);
  if (otc_table_get(seen, otc_vector_key(b->key, expr)) || otc_is_uniform(&e->lanes, expr)) return;
  otc_table_put(seen, &e->arena, otc_vector_key(b->key, expr), expr);
  if (is_whole_vector(e, expr)) {
    if (otc_table_get(&e->vectors, otc_vector_key((otc_digest){0}, expr))) return;
    const char *name = declare_vector(e, b->key, expr);
    int scope = e->defined.count;
    open_branches(e, b);
    otc_emit(e, "otc_load(%s, %s);", name, address_of(e, expr));
    for (; b->outer; b = b->outer) otc_close(e, scope);
    return;
  }
  bool chooses = expr->kind == OTC_TC_IF;
  for (int i = 0; i < (chooses ? 1 : expr->arg_count); i++) load_vectors(e, expr->args[i], b, seen);
  for (int side = 1; chooses && side <= 2 && otc_is_uniform(&e->lanes, expr->args[0]); side++)
    load_vectors(e, expr->args[side],
                 &(branch){b, expr->args[0], side, otc_branch_key(b->key, expr->args[0], side)}, seen);
}

void otc_compute_vector(otc_emitter *e, otc_instances run) {
  otc_table seen = {0};
  otc_define_indices(e, OTC_X, run.first->coordinates[OTC_X], e->mapping->gpu.vector, "_first");
  otc_hoist_uniform(e, run);
  e->instance = run.first;
  for (const otc_nest *at = run.first; at != run.end; at = at->next) {
    const otc_tc_statement *s = otc_statement_of(e, at);
    load_vectors(e, s->values[0], &(branch){0}, &seen);
    if (is_whole_vector(e, s->targets[0])) declare_vector(e, (otc_digest){0}, s->targets[0]);
  }
  int index = otc_lane_index(e->mapping), scope = otc_open_lanes(e);
  const char *first = e->indices[index];
  e->indices[index] = otc_index_name(&e->arena, index);
  otc_emit(e, "const offset %s = %s + lane;", e->indices[index], first);
  otc_emit_statements(e, run);
  otc_close(e, scope);
  e->indices[index] = first;
  e->instance = run.first;
  for (const otc_nest *at = run.first; at != run.end; at = at->next) {
    const otc_tc_expr *target = otc_statement_of(e, at)->targets[0];
    const char *vector = otc_table_get(&e->vectors, otc_vector_key((otc_digest){0}, target));
    if (vector) otc_emit(e, "otc_store(%s, %s);", address_of(e, target), vector);
  }
  e->vectors = (otc_table){0};
}

static void load_dense(otc_emitter *e, const otc_tc_expr *expr, bool *seen) {
  if (seen[expr->serial]) return;
  seen[expr->serial] = true;
  if (expr->kind == OTC_TC_READ && !otc_is_temporary(e, expr->id) &&
      otc_is_dense_access(e->model, e->mapping, expr)) {
    const char *name = declare_vector(e, (otc_digest){0}, expr);
    otc_emit(e, "otc_load_ragged(%s, %s, row + first, (offset)%" PRId64 ");", name,
             otc_name_of_tensor(e, expr->id), otc_tensor_count(e->tc, expr->id));
  }
  for (int i = 0; i < expr->arg_count; i++) load_dense(e, expr->args[i], seen);
}

/* The mapping is ragged only where there are no guards. */
void otc_compute_ragged_vector(otc_emitter *e, otc_instances run) {
  const char *const *at = run.first->coordinates;
  int64_t length = e->mapping->axes[OTC_X].extent;
  bool *seen = OTC_NEW(&e->arena, bool, e->tc->expr_count);
  otc_emit(e, "const offset row = (offset)%" PRId64 " * (%s), first = %d * (%s) - row %% %d;", length,
           at[OTC_P], e->mapping->gpu.vector, at[OTC_X], e->mapping->gpu.vector);
  for (const otc_nest *instance = run.first; instance != run.end; instance = instance->next) {
    const otc_tc_expr *target = otc_statement_of(e, instance)->targets[0];
    load_dense(e, otc_statement_of(e, instance)->values[0], seen);
    if (!otc_is_temporary(e, target->id) && otc_is_dense_access(e->model, e->mapping, target))
      declare_vector(e, (otc_digest){0}, target);
  }
  int scope = otc_open_lanes(e);
  otc_emit(e, "if ((position)(first + lane) >= %" PRId64 ") continue;", length);
  otc_define_indices(e, OTC_X, "first + lane", 1, "");
  otc_emit_statements(e, run);
  otc_close(e, scope);
  for (const otc_nest *instance = run.first; instance != run.end; instance = instance->next) {
    const otc_tc_expr *target = otc_statement_of(e, instance)->targets[0];
    const char *vector = otc_table_get(&e->vectors, otc_vector_key((otc_digest){0}, target));
    if (vector)
      otc_emit(e, "otc_store_ragged(%s + row, first, (offset)%" PRId64 ", %s);",
               otc_name_of_tensor(e, target->id), length, vector);
  }
  e->vectors = (otc_table){0};
}
