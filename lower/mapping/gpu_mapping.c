/* Chooses vectors, threads and blocks for a GPU. */
#include "lower/mapping/survey.h"

#include <inttypes.h>

enum {
  WARP = 32,
  VECTOR_BYTES = 16,
  BLOCK = 256,
  MOST_BYTES_STARTED_EARLY = 8 << 20,
  MAX_CELLS = 16, /* each is a copy of the loop's body */
};

/* A gather of one element for each row is not, whatever the size of its tensor. */
static bool is_large(otc_survey *s, const otc_mapping *m, const otc_tc_expr *access) {
  otc_lanes lanes = otc_lanes_along(&s->model, otc_lane_index(m), 0);
  return 2 * otc_bytes_touched(s, access) >= s->largest && !otc_is_uniform(&lanes, access);
}

/* ptxas may start all the loads of an unrolled window together, even if it must spill them. */
static int64_t window_bytes_per_lane(const otc_survey *s, const otc_mapping *m) {
  int64_t bytes = 0;
  for (int i = 0; m->family == OTC_WINDOW && i < s->accesses.count; i++)
    if (s->tc->tensors.at[s->accesses.at[i]->id].role != OTC_TC_OUTPUT)
      bytes += m->axes[OTC_R].extent * otc_dtypes[s->accesses.at[i]->dtype].size;
  return bytes;
}

/* As many elements as make 16 bytes of the narrowest among the large tensors. */
static int64_t wanted_vector(otc_survey *s, const otc_mapping *m) {
  enum { MAX_LOADED_ELEMENTS = 96, MAX_WINDOW_BYTES = 640 };
  int64_t narrowest = 8;
  for (int i = 0; i < s->accesses.count; i++)
    if (is_large(s, m, s->accesses.at[i]))
      narrowest = otc_min_i64(narrowest, otc_dtypes[s->accesses.at[i]->dtype].size);
  int64_t vector = VECTOR_BYTES / narrowest;
  while (vector > 1 && vector * s->accesses.count > MAX_LOADED_ELEMENTS) vector /= 2;
  while (vector > 1 && vector * window_bytes_per_lane(s, m) > MAX_WINDOW_BYTES) vector /= 2;
  return otc_min_i64(vector, otc_chosen(s->options->vector, vector));
}

static bool gains_from_ragged_vectors(otc_survey *s, const otc_mapping *m, int64_t vector) {
  if ((m->family != OTC_POINTWISE && m->family != OTC_ROW) || s->guards || s->has_symbolic_sizes ||
      m->axes[OTC_X].extent < 8 * vector)
    return false;
  for (int i = 0; i < s->accesses.count; i++)
    if (is_large(s, m, s->accesses.at[i]) && !otc_is_dense_access(&s->model, m, s->accesses.at[i]))
      return false;
  return true;
}

/* Threads that are a vector apart and move single elements touch each sector several times. That is the price
 * of a strided operand, but not one to pay for a contiguous one, or for windows. */
static bool moves_whole_vectors(otc_survey *s, const otc_mapping *m, int64_t vector) {
  otc_lanes lanes = otc_lanes_along(&s->model, otc_lane_index(m), vector);
  for (int i = 0; i < s->accesses.count; i++) {
    otc_progress offset = otc_offset_progress(&lanes, s->accesses.at[i]);
    bool contiguous = offset.known && offset.step == 1;
    if (is_large(s, m, s->accesses.at[i]) &&
        (contiguous ? !otc_is_aligned(&lanes, s->accesses.at[i], vector) : m->family == OTC_WINDOW))
      return false;
  }
  return true;
}

/* A comprehension with dynamic sizes has the extents as its first. */
static void choose_vector(otc_survey *s, otc_mapping *m) {
  if (otc_lane_index(m) < 0) return;
  otc_axis *x = &m->axes[OTC_X];
  int index = otc_lane_index(m);
  int64_t wanted = wanted_vector(s, m);
  int64_t whole =
      otc_gcd(wanted, otc_is_dynamic(m, index) ? s->tc->sizes.at[index].dynamic_multiple : m->extents[index]);
  while (whole > 1 && !moves_whole_vectors(s, m, whole)) whole /= 2;
  m->gpu.ragged = whole < wanted && gains_from_ragged_vectors(s, m, wanted);
  m->gpu.vector = (int)(m->gpu.ragged ? wanted : whole);
  int64_t largest_skew = m->axes[OTC_P].count ? m->gpu.vector - otc_gcd(m->gpu.vector, x->extent) : 0;
  x->iterations = otc_ceil_div(x->extent + largest_skew, m->gpu.vector);
  x->actual_iterations = x->dynamic ? otc_size_div(x->actual_iterations, m->gpu.vector) : x->iterations;
}

static otc_status map_pointwise(const otc_survey *s, otc_mapping *m) {
  enum { BLOCKS_TO_FILL = 1024, MAX_REPEATS = 4, MAX_IN_FLIGHT = 48 };
  const otc_kernel_options *o = s->options;
  otc_axis *x = &m->axes[OTC_X];
  int64_t iterations = o->tile[OTC_X] ? otc_ceil_div(o->tile[OTC_X], m->gpu.vector)
                       : o->blocks    ? otc_ceil_div(x->iterations, o->blocks)
                                      : 0;
  iterations = otc_min_i64(iterations, x->iterations);
  x->threads =
      (int)otc_chosen(o->threads[OTC_X],
                      otc_clamp(otc_power_of_two_above(otc_chosen(iterations, x->iterations)), WARP, BLOCK));
  int64_t repeats = otc_min_i64(x->iterations / BLOCK / BLOCKS_TO_FILL,
                                MAX_IN_FLIGHT / (m->gpu.vector * otc_max_i64(s->accesses.count, 1)));
  x->per_block =
      x->threads * (iterations ? otc_ceil_div(iterations, x->threads) : otc_clamp(repeats, 1, MAX_REPEATS));
  return OTC_OK;
}

static otc_status map_transpose(const otc_survey *s, otc_mapping *m) {
  enum {
    LARGE_TILE = 64,
    SMALL_TILE = 32,
    MAX_TILE_ELEMENT_BYTES = 8,
    TILES_TO_FILL = 256,
    SHARED_BYTES = 48 << 10
  };
  const otc_kernel_options *o = s->options;
  otc_axis *p = &m->axes[OTC_P], *r = &m->axes[OTC_R], *x = &m->axes[OTC_X];
  int bytes = 0;
  for (int i = 0; i < m->staged_count; i++) bytes += otc_dtypes[m->staged[i]->dtype].size;
  bool large = bytes <= MAX_TILE_ELEMENT_BYTES && otc_min_i64(r->extent, x->extent) > SMALL_TILE &&
               (m->gpu.vector == 1 ||
                p->extent * r->extent * x->extent >= (int64_t)TILES_TO_FILL * LARGE_TILE * LARGE_TILE);
  int64_t side = otc_chosen(o->tile[OTC_X], otc_chosen(o->tile[OTC_R], large ? LARGE_TILE : SMALL_TILE));
  if (side < SMALL_TILE || side & (side - 1) || side != otc_chosen(o->tile[OTC_R], side))
    return otc_fail("a transpose's tile must be a square whose side is a power of two from %d", SMALL_TILE);
  double shared = (double)side * ((double)side * bytes + 8.0 * m->staged_count);
  if (shared > SHARED_BYTES)
    return otc_fail("its tile needs %.0f bytes of shared memory, but the limit is %d", shared, SHARED_BYTES);
  p->per_block = 1;
  r->per_block = side;
  x->per_block = x->threads = (int)(side / m->gpu.vector);
  r->threads = (int)otc_min_i64(otc_chosen(o->threads[OTC_R], BLOCK / x->threads), side);
  return OTC_OK;
}

/* A cluster keeps a longer row in registers, and spreads few rows over more multiprocessors. */
static void spread_over_cluster(const otc_survey *s, const otc_target *target, otc_mapping *m) {
  enum { ELEMENTS = 32, BLOCKS_TO_FILL = 128 };
  otc_axis *x = &m->axes[OTC_X];
  while (m->gpu.cluster < target->cluster_blocks) {
    int64_t cells = otc_ceil_div(x->iterations, x->threads);
    bool crowded = s->kept_words && (cells * m->gpu.vector * s->live_words > ELEMENTS || cells > MAX_CELLS);
    if (!crowded &&
        (m->axes[OTC_P].extent * m->gpu.cluster >= BLOCKS_TO_FILL || cells * m->gpu.vector < ELEMENTS))
      return;
    m->gpu.cluster *= 2;
    x->threads *= 2;
  }
}

static int64_t map_row(const otc_survey *s, const otc_target *target, otc_mapping *m) {
  enum { SMALL_BLOCK = 128, MAX_THREADS = 512, MANY_ROWS = 2048 };
  otc_axis *x = &m->axes[OTC_X], *p = &m->axes[OTC_P];
  int64_t elements = p->extent >= MANY_ROWS && s->live_words <= 1 ? 32 : 16;
  int64_t wanted =
      otc_power_of_two_above(otc_ceil_div(x->iterations, otc_clamp(elements / m->gpu.vector, 1, 8)));
  x->threads = (int)otc_clamp(wanted, otc_min_i64(otc_power_of_two_above(x->iterations), WARP), MAX_THREADS);
  const otc_kernel_options *o = s->options;
  x->threads = (int)otc_chosen(o->threads[OTC_X], x->threads);
  int64_t rows = otc_chosen(o->threads[OTC_P],
                            otc_power_of_two_above(otc_min_i64(o->tile[OTC_P], OTC_MAX_BLOCK_THREADS)));
  bool has_rows = o->threads[OTC_P] || o->tile[OTC_P];
  p->per_block = p->threads = (int)(has_rows                                ? rows
                                    : x->threads <= WARP && o->cluster <= 1 ? SMALL_BLOCK / x->threads
                                                                            : 1);
  if (o->cluster) {
    m->gpu.cluster = (int)o->cluster;
    x->threads *= m->gpu.cluster;
  } else if (x->threads == MAX_THREADS) {
    spread_over_cluster(s, target, m);
  }
  return otc_ceil_div(x->iterations, x->threads);
}

static int64_t map_column(const otc_survey *s, otc_mapping *m) {
  enum { SHORT = 16, MANY_COLUMNS = 1 << 16, FEW_COLUMNS = 2048, LINE_BYTES = 128, KEPT_ELEMENTS = 64 };
  otc_axis *x = &m->axes[OTC_X], *r = &m->axes[OTC_R];
  int64_t most_cells = s->kept_words ? otc_min_i64(MAX_CELLS, KEPT_ELEMENTS / m->gpu.vector) : r->extent;
  int64_t sharers = otc_power_of_two_above(otc_ceil_div(r->extent, most_cells));
  if (m->family == OTC_WINDOW || (sharers == 1 && (r->extent <= SHORT || x->iterations >= MANY_COLUMNS))) {
    x->threads = (int)otc_clamp(otc_power_of_two_above(x->iterations), WARP, BLOCK);
  } else {
    int64_t narrowest = LINE_BYTES / VECTOR_BYTES;
    int64_t across = x->iterations < FEW_COLUMNS ? narrowest : otc_clamp(BLOCK / sharers, narrowest, WARP);
    x->threads = (int)otc_min_i64(otc_power_of_two_above(x->iterations), across);
    r->threads = (int)otc_clamp(otc_power_of_two_above(r->extent / 2), WARP / x->threads, BLOCK / x->threads);
  }
  const otc_kernel_options *o = s->options;
  int64_t across = otc_min_i64(otc_ceil_div(o->tile[OTC_X], m->gpu.vector), OTC_MAX_BLOCK_THREADS);
  across = otc_chosen(o->threads[OTC_X], across ? otc_power_of_two_above(across) : 0);
  if (across) r->threads = (int)otc_clamp(BLOCK / across, 1, otc_max_i64(r->threads, WARP / across));
  x->per_block = x->threads = (int)otc_chosen(across, x->threads);
  r->threads = m->family == OTC_WINDOW ? 1 : (int)otc_chosen(o->threads[OTC_R], r->threads);
  m->lanes = m->gpu.vector;
  return otc_ceil_div(r->extent, r->threads);
}

static void map_reduction(const otc_survey *s, const otc_target *target, otc_mapping *m) {
  int64_t cells = m->family == OTC_ROW ? map_row(s, target, m) : map_column(s, m);
  m->cells = s->kept_words ? cells : 0;
  /* A block of more threads leaves each fewer registers. */
  m->rows_fit = m->cells <= MAX_CELLS &&
                m->cells * m->gpu.vector * s->live_words <= (otc_block_threads(m) <= BLOCK ? 96 : 64);
}

static otc_status check_launch(const otc_mapping *m, const otc_kernel_options *o) {
  int threads = otc_block_threads(m);
  if (threads % WARP || threads > OTC_MAX_BLOCK_THREADS)
    return otc_fail("its blocks would have %d threads, but must have whole warps of %d, up to %d", threads,
                    WARP, OTC_MAX_BLOCK_THREADS);
  if (m->family == OTC_ROW && m->axes[OTC_P].threads > 1 &&
      (m->axes[OTC_X].threads > WARP || m->gpu.cluster > 1))
    return otc_fail("a block has only one row if a cluster or more than %d threads share it", WARP);
  if (o->blocks && otc_block_count(m) > o->blocks)
    return otc_fail("its tiles and threads need %" PRId64 " blocks, not %" PRId64, otc_block_count(m),
                    o->blocks);
  return OTC_OK;
}

otc_status otc_map_gpu(otc_survey *s, const otc_target *target, otc_mapping *m) {
  m->gpu = (otc_gpu_mapping){.vector = 1, .cluster = 1, .wide_index = otc_needs_wide_index(s->tc, true)};
  /* A kernel that starts early cannot promise the compiler read-only inputs, which matters more to a long
   * one. */
  m->gpu.starts_early =
      otc_can_start_early(target) && (s->has_symbolic_sizes || s->largest <= MOST_BYTES_STARTED_EARLY);
  m->gpu.reads_sizes = target->has_live_sizes && s->has_symbolic_sizes;
  choose_vector(s, m);
  m->unroll = s->options->unroll;
  if (s->reduced)
    map_reduction(s, target, m);
  else
    OTC_TRY((m->family == OTC_POINTWISE ? map_pointwise : map_transpose)(s, m));
  return check_launch(m, s->options);
}

void otc_add_gpu_options(const otc_mapping *m, otc_kernel_options *options) {
  options->vector = m->gpu.vector;
  options->cluster = m->gpu.cluster > 1 ? m->gpu.cluster : 0;
  for (otc_axis_name axis = 0; axis < OTC_AXES; axis++)
    if (m->axes[axis].count)
      options->threads[axis] = m->axes[axis].threads / (axis == OTC_X ? m->gpu.cluster : 1);
}

otc_digest otc_gpu_mapping_digest(const otc_gpu_mapping *gpu) {
  int64_t choices[] = {gpu->vector,     gpu->cluster,      gpu->ragged,
                       gpu->wide_index, gpu->starts_early, gpu->reads_sizes};
  return otc_digest_of(choices, sizeof choices);
}
