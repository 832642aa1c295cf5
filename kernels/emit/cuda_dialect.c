/* CUDA kernels: threads keep rows in registers, and combine results by shuffles. */
#include "kernels/emit/cuda_vectors.h"

#include <inttypes.h>

static const char *append_parameters(otc_emitter *e, otc_tc_role role, const char *list) {
  for (int tensor = 0; tensor < e->tc->tensors.count; tensor++)
    if (e->tc->tensors.at[tensor].role == role)
      list = OTC_TEXT(e, "%s%s\n    %s%s *%s%s", list, *list ? "," : "", role == OTC_TC_INPUT ? "const " : "",
                      otc_memory_type(e->tc->tensors.at[tensor].dtype),
                      e->mapping->gpu.starts_early ? "" : "__restrict__ ", otc_name_of_tensor(e, tensor));
  return list;
}

static void declare_temporary(otc_emitter *e, int tensor) {
  const otc_mapping *m = e->mapping;
  const char *cells = otc_is_kept_row(e, tensor) ? OTC_TEXT(e, "[%" PRId64 "]", m->cells) : "";
  const char *lanes = *cells || otc_reduces_by_lane(m) ? OTC_TEXT(e, "[%d]", m->gpu.vector) : "";
  otc_emit(e, "%s %s%s%s;", otc_register_type(e->tc->tensors.at[tensor].dtype), otc_name_of_tensor(e, tensor),
           cells, lanes);
}

/* A word of padding puts the elements of a column into different banks. */
static void declare_tile(otc_emitter *e, int tile) {
  otc_dtype type = e->mapping->staged[tile]->dtype;
  int64_t side = e->mapping->axes[OTC_R].per_block;
  otc_emit(e, "__shared__ %s tile%d[%" PRId64 "][%" PRId64 "];", otc_memory_type(type), tile, side,
           side + otc_ceil_div(4, otc_dtypes[type].size));
}

void otc_open_cuda_kernel(otc_emitter *e) {
  const otc_mapping *m = e->mapping;
  const char *parameters = append_parameters(e, OTC_TC_OUTPUT, append_parameters(e, OTC_TC_INPUT, ""));
  if (m->workspace_bytes) parameters = OTC_TEXT(e, "%s,\n    float *workspace", parameters);
  if (m->checks) parameters = OTC_TEXT(e, "%s,\n    int32 *fault", parameters);
  if (otc_splits_keys(m)) parameters = OTC_TEXT(e, "%s,\n    int32 *counters", parameters);
  if (m->gpu.reads_sizes) parameters = OTC_TEXT(e, "%s,\n    const int64 *sizes", parameters);
  for (int size = 0; !m->gpu.reads_sizes && size < e->tc->sizes.count; size++)
    if (otc_is_size_argument(e->tc, size))
      parameters = OTC_TEXT(e, "%s,\n    int64 given_%s", parameters, e->tc->sizes.at[size].name);
  const char *cluster = m->gpu.cluster > 1 ? OTC_TEXT(e, "__cluster_dims__(%d, 1, 1) ", m->gpu.cluster) : "";
  /* Without the second bound, ptxas spills registers to fit more blocks on a multiprocessor. */
  otc_open(e, "extern \"C\" __global__ void %s__launch_bounds__(%d, 1) %s(%s) {", cluster,
           otc_block_threads(m), e->tc->name, parameters);
  otc_emit(e, "typedef int%d offset;", m->gpu.wide_index ? 64 : 32);
  otc_emit(e, "typedef uint%d position;", m->gpu.wide_index ? 64 : 32);
  if (m->gpu.starts_early) otc_emit(e, "otc_let_next_start();");
  if (m->gpu.reads_sizes) otc_emit(e, "if (blockIdx.x >= sizes[0]) return;");
  for (int size = 0, position = 1; size < e->tc->sizes.count; size++) {
    const char *name = e->tc->sizes.at[size].name;
    if (otc_is_size_argument(e->tc, size))
      otc_emit(e, "const offset %s = %s;", name,
               m->gpu.reads_sizes ? OTC_TEXT(e, "sizes[%d]", position++) : OTC_TEXT(e, "given_%s", name));
  }
}

static void begin(otc_emitter *e) {
  const otc_mapping *m = e->mapping;
  otc_open_cuda_kernel(e);
  if (m->gpu.starts_early) otc_emit(e, "otc_wait_for_previous();");
  otc_define_block(e, "blockIdx.x");
  if (m->gpu.cluster > 1)
    otc_emit(e, "const offset ty = 0, tx = blockIdx.x %% %d * %d + threadIdx.x;", m->gpu.cluster,
             otc_block_threads(m));
  else
    otc_emit(e, "const offset ty = threadIdx.x / %d, tx = threadIdx.x %% %d;", m->axes[OTC_X].threads,
             m->axes[OTC_X].threads);
  for (int tile = 0; tile < m->staged_count; tile++) declare_tile(e, tile);
  for (int tensor = 0; tensor < e->tc->tensors.count; tensor++)
    if (otc_is_temporary(e, tensor)) declare_temporary(e, tensor);
}

static void end(otc_emitter *e) { otc_close(e, 0); }

static const char *temporary(otc_emitter *e, int tensor, bool partial) {
  (void)partial;
  const char *name = otc_name_of_tensor(e, tensor);
  if (otc_is_kept_row(e, tensor))
    return OTC_TEXT(e, "%s[%s][%s]", name, e->instance->coordinates[OTC_CELL], e->lane);
  return otc_reduces_by_lane(e->mapping) ? OTC_TEXT(e, "%s[%s]", name, e->lane) : name;
}

static void initialise(otc_emitter *e, const otc_tc_statement *reduction) {
  const otc_tc_expr *target = reduction->targets[0];
  bool by_lane = otc_reduces_by_lane(e->mapping);
  int scope = by_lane ? otc_open_lanes(e) : 0;
  otc_emit(e, "%s = %s;", temporary(e, target->id, true), otc_identity_of(e, reduction));
  if (by_lane) otc_close(e, scope);
}

const char *otc_cuda_combiner(otc_tc_update update) {
  static const char *const combiners[] = {[OTC_TC_SUM] = "otc_sum",
                                          [OTC_TC_PRODUCT] = "otc_product",
                                          [OTC_TC_MIN] = "otc_least",
                                          [OTC_TC_MAX] = "otc_greatest"};
  return combiners[update];
}

static void combine(otc_emitter *e, const otc_tc_statement *reduction) {
  const char *combiner = otc_cuda_combiner(reduction->update);
  int tensor = reduction->targets[0]->id, across = e->mapping->axes[OTC_X].threads;
  if (e->mapping->family == OTC_ROW) {
    const char *name = temporary(e, tensor, true);
    if (e->mapping->gpu.cluster > 1)
      otc_emit(e, "%s = otc_combine_cluster<%d, %d>(%s, %s());", name, e->mapping->gpu.cluster,
               otc_block_threads(e->mapping), name, combiner);
    else
      otc_emit(e, "%s = otc_combine_row<%d>(%s, %s());", name, across, name, combiner);
    return;
  }
  int scope = otc_open_lanes(e);
  const char *name = temporary(e, tensor, true);
  otc_emit(e, "%s = otc_combine_column<%d, %d>(%s, %s());", name, across, otc_block_threads(e->mapping), name,
           combiner);
  otc_close(e, scope);
}

static void stage(otc_emitter *e) {
  const otc_mapping *m = e->mapping;
  int across = m->axes[OTC_R].indices[0];
  int64_t unit = otc_is_dynamic(m, across) ? e->tc->sizes.at[across].dynamic_multiple : m->extents[across];
  for (int tile = 0; tile < m->staged_count; tile++) {
    int64_t vector = otc_gcd(OTC_WIDEST_ACCESS / otc_dtypes[m->staged[tile]->dtype].size, unit);
    otc_lanes along_r = otc_lanes_along(e->model, across, vector);
    while (!otc_is_aligned(&along_r, m->staged[tile], vector)) vector /= 2;
    otc_tile_source from = otc_source_of_tile(e, tile);
    otc_emit(e, "otc_stage<%" PRId64 ", %d>(tile%d, %s, (offset)%s, (offset)%s, (offset)%s);", vector,
             otc_block_threads(m), tile, from.start, from.stride, from.rows, from.columns);
  }
  otc_emit(e, "__syncthreads();");
}

static const char *staged(otc_emitter *e, int tile, const char *r, const char *x) {
  return OTC_TEXT(e, "tile%d[%s][%s]", tile, x, r);
}

/* In a whole tile, threads that write single elements turn along each row, so that a warp starts where a
 * sector does. */
static const char *coordinate_of(otc_emitter *e, const otc_nest *instance, otc_axis_name axis) {
  enum { SECTOR = 8 };
  const otc_mapping *m = e->mapping;
  const char *const *at = instance->coordinates;
  int64_t length = m->axes[OTC_X].extent, side = m->axes[OTC_X].per_block;
  if (axis != OTC_X || m->family != OTC_TRANSPOSE || m->gpu.vector > 1 || m->axes[OTC_X].dynamic ||
      m->axes[OTC_R].dynamic)
    return at[axis];
  otc_emit(e,
           "const position turn = bx < %" PRId64 " ? (%" PRId64 " * (position)(%s) + (%s)) * %" PRId64
           " %% %d : 0;",
           length / side, m->axes[OTC_R].extent, at[OTC_P], at[OTC_R], length, SECTOR);
  return OTC_TEXT(e, "%" PRId64 " * bx + (%s - turn) %% %" PRId64, side, at[OTC_X], side);
}

static void compute(otc_emitter *e, otc_instances run) {
  const otc_mapping *m = e->mapping;
  bool full = otc_is_full(m, otc_statement_of(e, run.first));
  bool by_vector = m->gpu.vector > 1 && (full || otc_reduces_by_lane(m));
  for (otc_axis_name axis = 0; axis < (by_vector ? OTC_X : OTC_AXES); axis++)
    if (full || !otc_axis_is_reduced(m, axis))
      otc_define_indices(e, axis, coordinate_of(e, run.first, axis), 1, "");
  e->lane = "0";
  (!by_vector ? otc_emit_statements : m->gpu.ragged ? otc_compute_ragged_vector : otc_compute_vector)(e, run);
}

const otc_dialect otc_cuda_dialect = {"fault",    "otc_checked", begin, end,    temporary,
                                      initialise, combine,       stage, staged, compute};
