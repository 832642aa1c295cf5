/* Surveys a comprehension and chooses its family and axes. */
#include "lower/mapping/survey.h"

#include <math.h>
#include <stdlib.h>

const char *const otc_family_names[] = {"pointwise", "transpose", "row",  "column",  "window", "stencil",
                                        "product",   "attention", "scan", "scatter", "sort",   "suppress"};

enum { FULL_RUN = 16, MAX_WINDOW = 32, MAX_CPU_GUARDS = 96, MAX_GPU_GUARDS = 40 };

static bool is_temporary(const otc_tc *tc, const otc_tc_expr *read) {
  return tc->tensors.at[read->id].role == OTC_TC_TEMPORARY;
}

static int kept_words_of(const otc_survey *s, const otc_mapping *m, const otc_tc_expr *target) {
  if (!is_temporary(s->tc, target) || target->arg_count != m->index_count) return 0;
  return otc_dtypes[target->dtype].size == 8 ? 2 : 1;
}

static void mark_reached(const otc_tc_expr *expr, bool into_branches, bool *reached) {
  if (reached[expr->serial]) return;
  reached[expr->serial] = true;
  for (int i = 0; i < (expr->kind == OTC_TC_IF && !into_branches ? 1 : expr->arg_count); i++)
    mark_reached(expr->args[i], into_branches, reached);
}

/* Going backwards, what lives across a reduction is what was written before it and is read after it. */
static void survey_statements(otc_survey *s, otc_mapping *m) {
  const otc_tc_statement *first = s->tc->statements.at;
  bool *read_later = OTC_NEW(&s->arena, bool, s->tc->expr_count),
       *unguarded = OTC_NEW(&s->arena, bool, s->tc->expr_count);
  for (int position = s->tc->statements.count - 1; position >= 0; position--) {
    const otc_tc_statement *st = &first[position];
    const otc_tc_expr *target = st->targets[0];
    uint32_t indices = 0;
    for (int i = 0; i < st->ranges.count; i++) {
      m->extents[st->ranges.at[i].index] = otc_size_of(s->tc, st->ranges.at[i].end);
      indices |= 1U << st->ranges.at[i].index;
      int64_t fixed;
      if (!otc_tc_constant(s->tc, st->ranges.at[i].end, &fixed)) m->dynamic |= 1U << st->ranges.at[i].index;
    }
    s->kept_words += kept_words_of(s, m, target);
    if (st->update != OTC_TC_ASSIGN) {
      int live = 0;
      for (int i = 0; i < target->arg_count; i++) indices &= ~(1U << target->args[i]->id);
      for (int i = 0; i < position; i++)
        live += read_later[first[i].targets[0]->serial] ? kept_words_of(s, m, first[i].targets[0]) : 0;
      s->reduced |= indices;
      s->live_words = (int)otc_max_i64(s->live_words, live);
    }
    mark_reached(st->values[0], true, read_later);
    mark_reached(st->values[0], false, unguarded);
  }
  s->unguarded = unguarded;
  for (const otc_tc_statement *st = first; st < OTC_END(s->tc->statements); st++)
    s->stores_terms |= st->update == OTC_TC_ASSIGN && st->ranges.count == m->index_count;
}

static bool suits_vectors(const otc_tc_expr *expr) {
  if (expr->kind == OTC_TC_CAST)
    return expr->args[0]->dtype == OTC_INDEX && expr->args[0]->kind != OTC_TC_SIZE;
  if (expr->kind == OTC_TC_CALL) return expr->id == OTC_SIN || expr->id == OTC_COS || otc_is_clamp(expr);
  return expr->kind == OTC_TC_READ && (otc_is_byte(expr->dtype) || expr->dtype == OTC_F16);
}

static void survey_expressions(otc_survey *s, otc_mapping *m) {
  const otc_tc_expr **used = otc_used_expressions(s->tc, &s->arena);
  for (int serial = 0; serial < s->tc->expr_count; serial++) {
    const otc_tc_expr *expr = used[serial];
    if (!expr) continue;
    if (expr->kind == OTC_TC_READ && !is_temporary(s->tc, expr)) {
      OTC_PUSH(&s->arena, s->accesses, expr);
      s->largest = otc_max_i64(s->largest, otc_bytes_touched(s, expr));
    }
    m->checks |= expr->kind == OTC_TC_CHECKED;
    s->suits_vectors |= suits_vectors(expr);
    s->guards += expr->kind == OTC_TC_IF;
    s->operations += expr->kind == OTC_TC_CALL && expr->dtype != OTC_INDEX ? otc_fns[expr->id].cost : 0;
  }
}

static otc_progress along(otc_survey *s, int index, const otc_tc_expr *access) {
  otc_lanes lanes = otc_lanes_along(&s->model, index, 0);
  return otc_offset_progress(&lanes, access);
}

static int64_t run_along(const otc_mapping *m, int index) {
  return otc_is_dynamic(m, index) ? FULL_RUN : otc_min_i64(m->extents[index], FULL_RUN);
}

static bool has_long_stride(otc_survey *s, int index, const otc_tc_expr *access) {
  otc_lanes lanes = otc_lanes_along(&s->model, index, 0);
  otc_progress stride = otc_offset_progress(&lanes, access);
  return stride.known ? llabs(stride.step) >= FULL_RUN : otc_dynamic_stride(&lanes, access) != NULL;
}

/* A CPU would combine its lanes after a few elements of each row of a small window. */
static bool is_side_of_window(const otc_survey *s, const otc_mapping *m, int index) {
  if (otc_is_for_gpu(m) || !(s->reduced >> index & 1) || __builtin_popcount(s->reduced) == 1 ||
      s->reduced & m->dynamic)
    return false;
  int64_t terms = 1;
  for (int k = 0; k < m->index_count; k++) terms *= s->reduced >> k & 1 ? m->extents[k] : 1;
  return terms <= MAX_WINDOW && m->extents[index] < FULL_RUN / 2;
}

/* The index along which most bytes are contiguous. A scattered write costs more than a scattered read, which
 * a tile can put right if nothing is reduced, and a short run fills only part of a vector. */
static int choose_lane_index(otc_survey *s, const otc_mapping *m) {
  int best = m->index_count - 1;
  double best_score = 0, write_weight = s->reduced ? 1.5 : 1.5 + OTC_MAX_STAGED;
  for (int index = m->index_count - 1; index >= 0; index--) {
    otc_lanes lanes = otc_lanes_along(&s->model, index, 0);
    double score = 0;
    for (int i = 0; i < s->accesses.count; i++) {
      const otc_tc_expr *access = s->accesses.at[i];
      otc_progress offset = otc_offset_progress(&lanes, access);
      double weight = s->tc->tensors.at[access->id].role == OTC_TC_OUTPUT ? write_weight : 1;
      if (offset.known && llabs(offset.step) == 1) score += weight * (double)otc_bytes_touched(s, access);
    }
    if (!is_side_of_window(s, m, index)) score *= (double)run_along(m, index);
    if (score > best_score) best_score = score, best = index;
  }
  return best;
}

/* Notes the large reads that stride along the lane index, and gives the one index that they are contiguous
 * along; -1 if there is none. */
static int find_staged_reads(otc_survey *s, otc_mapping *m, int lane_index) {
  int cross = -1;
  if (s->options->shared_memory == OTC_OFF || s->reduced || lane_index < 0 ||
      run_along(m, lane_index) < FULL_RUN)
    return cross;
  for (int i = 0; i < s->accesses.count && m->staged_count < OTC_MAX_STAGED; i++) {
    const otc_tc_expr *read = s->accesses.at[i];
    if (!s->unguarded[read->serial] || 4 * otc_bytes_touched(s, read) < s->largest) continue;
    if (!has_long_stride(s, lane_index, read)) continue;
    for (int index = 0; index < m->index_count; index++) {
      otc_progress run = along(s, index, read);
      if (!run.known || run.step != 1 || run_along(m, index) < FULL_RUN || (cross >= 0 && index != cross))
        continue;
      cross = index;
      m->staged[m->staged_count++] = read;
      break;
    }
  }
  return cross;
}

/* A C compiler takes minutes to vectorise a loop with hundreds of branches, and ptxas starts guarded loads
 * together, even if it must spill them. */
static bool can_unroll(const otc_survey *s, const otc_mapping *m) {
  const otc_axis *terms = &m->axes[OTC_R];
  return terms->extent <= MAX_WINDOW && !terms->dynamic && !s->kept_words &&
         terms->extent * s->guards <= (otc_is_for_gpu(m) ? MAX_GPU_GUARDS : MAX_CPU_GUARDS);
}

static void assign_axes(otc_survey *s, otc_mapping *m) {
  int lane_index = choose_lane_index(s, m), cross = find_staged_reads(s, m, lane_index);
  bool lane_reduced = lane_index >= 0 && s->reduced >> lane_index & 1;
  for (int axis = 0; axis < OTC_AXES; axis++)
    m->axes[axis] = (otc_axis){.extent = 1, .iterations = 1, .threads = 1};
  for (int k = 0; lane_index >= 0 && k < m->index_count; k++) {
    int index = k == m->index_count - 1 ? lane_index : k + (k >= lane_index);
    bool reduced = s->reduced >> index & 1;
    bool joins_x = index == lane_index || (otc_is_for_gpu(m) && cross < 0 && reduced == lane_reduced);
    otc_axis *axis = &m->axes[joins_x ? OTC_X : reduced || index == cross ? OTC_R : OTC_P];
    axis->indices[axis->count++] = index;
    axis->iterations = axis->extent *= m->extents[index];
    axis->dynamic |= otc_is_dynamic(m, index);
  }
  if (!s->reduced)
    m->family = cross < 0 ? OTC_POINTWISE : OTC_TRANSPOSE;
  else if (lane_reduced)
    m->family = OTC_ROW;
  else
    m->family = can_unroll(s, m) ? OTC_WINDOW : OTC_COLUMN;
}

/* Few and wide classes of sizes, since each is a kernel. */
static void stand_in_for_dynamic_axes(const otc_tc *tc, otc_mapping *m) {
  enum { ROWS = 256, COLUMNS = 1 << 16, SHORTEST_BOUND = 512, GPU_GROWTH = 4, CPU_GROWTH = 16 };
  for (otc_axis_name name = 0; name < OTC_AXES; name++) {
    otc_axis *axis = &m->axes[name];
    axis->actual_iterations = axis->extent;
    if (!axis->dynamic) continue;
    axis->actual_iterations = 1;
    for (int k = 0; k < axis->count; k++)
      axis->actual_iterations =
          otc_size_mul(axis->actual_iterations, otc_expression_of(&tc->sizes.at[axis->indices[k]]));
    int64_t bound = SHORTEST_BOUND;
    while (otc_axis_is_reduced(m, name) && otc_size_below(bound, axis->actual_iterations))
      bound *= otc_is_for_gpu(m) ? GPU_GROWTH : CPU_GROWTH;
    axis->iterations = axis->extent = otc_axis_is_reduced(m, name) ? bound : name == OTC_X ? COLUMNS : ROWS;
  }
}

static bool window_suits_vectors(otc_survey *s, const otc_mapping *m) {
  for (const otc_tc_statement *st = s->tc->statements.at; st < OTC_END(s->tc->statements); st++)
    if (otc_is_extreme_of_floats(st)) return true;
  otc_lanes lanes = otc_lanes_along(&s->model, otc_lane_index(m), 0);
  for (int i = 0; i < s->accesses.count; i++)
    if (otc_offset_progress(&lanes, s->accesses.at[i]).step == 2) return true;
  return false;
}

static otc_status survey_and_map(otc_survey *s, const otc_target *target, otc_mapping *m) {
  survey_statements(s, m);
  survey_expressions(s, m);
  assign_axes(s, m);
  stand_in_for_dynamic_axes(s->tc, m);
  if (m->family == OTC_WINDOW) s->suits_vectors = window_suits_vectors(s, m);
  return target->gpu ? otc_map_gpu(s, target, m) : otc_map_cpu(s, m);
}

otc_status otc_map(const otc_tc *tc, const otc_target *target, const otc_kernel_options *options,
                   otc_mapping *out) {
  otc_mapping m = {.processor = target->gpu ? OTC_FOR_GPU : OTC_FOR_CPU,
                   .index_count = tc->indices.count,
                   .lanes = 1,
                   .rows_fit = true,
                   .unpeeled = options->peel == OTC_OFF,
                   .inner_fusion = otc_chosen(options->inner_fusion, OTC_FUSE_MAX)};
  otc_survey s = {tc, options};
  for (int size = 0; size < tc->sizes.count; size++) {
    s.has_symbolic_sizes |= tc->sizes.at[size].expression != 0;
  }
  otc_status status = otc_open_model(&s.model, tc);
  if (!status) status = survey_and_map(&s, target, &m);
  otc_close_model(&s.model);
  otc_arena_release(&s.arena);
  *out = m;
  return status;
}

otc_kernel_options otc_options_of(const otc_mapping *m) {
  otc_kernel_options o = {.blocks = otc_is_serial(m) && !m->dynamic ? 1 : otc_block_count(m),
                          .unroll = m->unroll,
                          .shared_memory = m->family == OTC_TRANSPOSE   ? OTC_ON
                                           : m->family == OTC_POINTWISE ? OTC_OFF
                                                                        : 0,
                          .registers = m->cells               ? OTC_ON
                                       : m->family >= OTC_ROW ? OTC_OFF
                                                              : 0,
                          .peel = m->unpeeled ? OTC_OFF : OTC_ON,
                          .inner_fusion = m->inner_fusion};
  for (otc_axis_name axis = 0; axis < OTC_AXES; axis++) {
    const otc_axis *a = &m->axes[axis];
    if (!a->count) continue;
    o.tile[axis] = a->per_block * (axis == OTC_X ? otc_vector_width(m) : 1);
  }
  (otc_is_for_gpu(m) ? otc_add_gpu_options : otc_add_cpu_options)(m, &o);
  return o;
}

otc_digest otc_mapping_digest(const otc_mapping *m) {
  int64_t choices[] = {m->family,   m->lanes,  m->cells,       m->staged_count,
                       m->unpeeled, m->unroll, m->inner_fusion};
  otc_digest digest = otc_is_for_gpu(m) ? otc_gpu_mapping_digest(&m->gpu) : otc_cpu_mapping_digest(&m->cpu);
  digest = otc_digest_bytes(digest, choices, sizeof choices);
  for (int i = 0; i < m->staged_count; i++) digest = otc_digest_join(digest, m->staged[i]->digest);
  for (const otc_axis *a = m->axes; a < m->axes + OTC_AXES; a++) {
    int64_t sizes[] = {a->extent, a->iterations, a->per_block, a->threads};
    digest = otc_digest_bytes(digest, sizes, sizeof sizes);
    digest = otc_digest_bytes(digest, a->indices, (size_t)a->count * sizeof *a->indices);
  }
  return digest;
}

/* With the right steps, only an offset of 0 keeps a tensor of the points' size in bounds. */
bool otc_is_dense_access(otc_polyhedral_model *model, const otc_mapping *mapping, const otc_tc_expr *access) {
  int64_t stride = 1;
  bool dense = true;
  for (int axis = OTC_X; axis >= 0; axis--)
    for (int k = mapping->axes[axis].count - 1; dense && k >= 0; k--) {
      otc_lanes lanes = otc_lanes_along(model, mapping->axes[axis].indices[k], 0);
      otc_progress offset = otc_offset_progress(&lanes, access);
      dense = offset.known && offset.step == stride;
      stride *= mapping->extents[lanes.index];
    }
  return dense && stride == otc_tensor_count(model->tc, access->id);
}

void otc_start_staged_mapping(const otc_target *target, const otc_tc *tc, otc_mapping *m) {
  m->processor = target->gpu ? OTC_FOR_GPU : OTC_FOR_CPU;
  otc_arena scratch = {0};
  const otc_tc_expr **used = otc_used_expressions(tc, &scratch);
  for (int serial = 0; serial < tc->expr_count; serial++)
    m->checks |= used[serial] && used[serial]->kind == OTC_TC_CHECKED;
  otc_arena_release(&scratch);
  bool has_size_arguments = false;
  for (int size = 0; size < tc->sizes.count; size++) has_size_arguments |= otc_is_size_argument(tc, size);
  if (target->gpu)
    m->gpu = (otc_gpu_mapping){1, 1, .wide_index = otc_needs_wide_index(tc, false),
                               otc_can_start_early(target), target->has_live_sizes && has_size_arguments};
}
