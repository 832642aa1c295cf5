/* Chooses the blocks that a processor's threads share, and the lanes within them. */
#include "lower/mapping/survey.h"

#include <inttypes.h>

enum {
  LANES = 32,            /* two AVX-512 or four AVX2 registers hide an addition's latency */
  VECTOR = 16,           /* the floats in the widest register */
  BLOCK_WORK = 1 << 16,  /* instructions; much less would not repay waking a thread */
  CACHE_BYTES = 4 << 20, /* that one thread can count on */
  ALL_CACHE_BYTES = 32 << 20,
  ROW_BYTES = 256 << 10, /* of kept rows, or of a tile, on a thread's stack */
};

static bool has_bytes(const otc_survey *s, otc_tc_role role) {
  for (int i = 0; i < s->accesses.count; i++)
    if (otc_dtypes[s->accesses.at[i]->dtype].size == 1 &&
        s->tc->tensors.at[s->accesses.at[i]->id].role == role)
      return true;
  return false;
}

/* GCC uses one width of register in a loop, so the lanes must fill it with the narrowest type. */
static int64_t lanes_for(const otc_survey *s) { return has_bytes(s, OTC_TC_INPUT) ? 2 * LANES : LANES; }

/* Equal tiles of whole vectors, of about `most` elements or fewer. */
static int64_t even_tile(int64_t extent, int64_t most) {
  int64_t unit = otc_min_i64(most, OTC_STREAMED_STRIP);
  int64_t even = otc_ceil_div(extent, otc_ceil_div(extent, most));
  return otc_min_i64(extent, otc_ceil_div(even, unit) * unit);
}

/* The user's tile; or one that makes so many blocks, where `blocks` is what the outer axes have left; or
 * ours. */
static int64_t choose_tile(const otc_survey *s, const otc_mapping *m, otc_axis_name axis, int64_t ours) {
  int64_t extent = m->axes[axis].extent, blocks = s->options->blocks;
  if (s->options->tile[axis]) return otc_min_i64(s->options->tile[axis], extent);
  if (blocks <= 1 || m->family == OTC_TRANSPOSE) return ours;
  if (axis == OTC_X) blocks /= otc_min_i64(blocks, m->axes[OTC_P].extent);
  return otc_ceil_div(extent, blocks);
}

static otc_status require_stack(int64_t bytes) {
  if (bytes <= ROW_BYTES) return OTC_OK;
  return otc_fail("its tile needs %" PRId64 " bytes of a thread's stack, but the limit is %d", bytes,
                  ROW_BYTES);
}

/* The prelude transposes bytes and 32-bit elements in registers. Others are read in place, a tile at a time.
 */
static otc_status map_transpose(const otc_survey *s, otc_mapping *m) {
  /* One cache line of the source. Memory wants long runs of the result, but otherwise it matters more that
   * the tile stays in the nearest cache. */
  enum { ACROSS = VECTOR, ALONG = 256, ALONG_IN_MEMORY = 2048 };
  int64_t along = s->largest > CACHE_BYTES ? ALONG_IN_MEMORY : ALONG;
  otc_axis *r = &m->axes[OTC_R], *x = &m->axes[OTC_X];
  m->axes[OTC_P].per_block = 1;
  r->per_block = choose_tile(s, m, OTC_R, even_tile(r->extent, ACROSS));
  m->lanes = x->per_block = choose_tile(s, m, OTC_X, even_tile(x->extent, along));
  m->cpu.streams &= x->per_block % OTC_STREAMED_STRIP == 0;
  int kept = 0;
  for (int i = 0; i < m->staged_count; i++)
    if (otc_dtypes[m->staged[i]->dtype].size == 4 || otc_dtypes[m->staged[i]->dtype].size == 1)
      m->staged[kept++] = m->staged[i];
  m->staged_count = kept;
  return require_stack((int64_t)sizeof(float) * kept * r->per_block * x->per_block);
}

static bool should_stream(const otc_survey *s, const otc_mapping *m) {
  int64_t written = 0;
  for (int i = 0; i < s->accesses.count; i++)
    if (s->tc->tensors.at[s->accesses.at[i]->id].role == OTC_TC_OUTPUT)
      written = otc_max_i64(written, otc_bytes_touched(s, s->accesses.at[i]));
  return written > ALL_CACHE_BYTES && !m->cpu.scalar && !otc_reduces_by_lane(m) && !s->guards &&
         !m->axes[OTC_X].dynamic && lanes_for(s) == OTC_STREAMED_STRIP && !has_bytes(s, OTC_TC_OUTPUT) &&
         m->axes[OTC_X].extent % OTC_STREAMED_STRIP == 0;
}

/* Of a column. Cheap terms would otherwise wait for their results to be loaded and stored. */
static int64_t terms_at_a_time(const otc_survey *s, int64_t depth) {
  enum { MOST_TERMS = 8, MOST_OPERATIONS = 12 };
  return s->guards || s->stores_terms || s->operations > MOST_OPERATIONS || depth < 2 * MOST_TERMS
             ? 1
             : MOST_TERMS;
}

/* As in a matmul: all rows read one matrix, and it is too large for the nearest cache. */
static bool rows_share_terms(otc_survey *s, const otc_mapping *m) {
  enum { NEAREST_CACHE_BYTES = 32 << 10 };
  const otc_axis *p = &m->axes[OTC_P];
  if (m->family != OTC_COLUMN || !p->count || s->guards || s->stores_terms || m->checks) return false;
  otc_lanes rows = otc_lanes_along(&s->model, p->indices[p->count - 1], 0),
            columns = otc_lanes_along(&s->model, otc_lane_index(m), 0);
  for (int i = 0; i < s->accesses.count; i++) {
    otc_progress down = otc_offset_progress(&rows, s->accesses.at[i]);
    if (down.known && !down.step && otc_offset_progress(&columns, s->accesses.at[i]).step == 1 &&
        otc_bytes_touched(s, s->accesses.at[i]) > NEAREST_CACHE_BYTES)
      return true;
  }
  return false;
}

static otc_status map_blocks(otc_survey *s, otc_mapping *m) {
  const otc_kernel_options *o = s->options;
  m->cpu.scalar = o->vector == 1;
  m->cpu.serial_points = o->blocks == 1 ? INT64_MAX : 0;
  m->cpu.has_vectors =
      m->family != OTC_TRANSPOSE && m->family != OTC_COLUMN && !m->cpu.scalar && s->suits_vectors;
  m->cpu.streams = should_stream(s, m);
  enum { MAX_COLUMNS = 1024, MIN_COLUMNS = 64, MIN_POINTS = 256, ENOUGH_ROWS = 16 };
  otc_axis *p = &m->axes[OTC_P], *x = &m->axes[OTC_X];
  enum { SHARING_ROWS = 8, SHARED_COLUMNS = 256 };
  bool shares_terms = rows_share_terms(s, m);
  /* A dynamic row may be too short to repay a block of its own. */
  enum { GROUPED_ROWS = 16 };
  bool groups_rows =
      x->dynamic && p->extent >= ENOUGH_ROWS && (m->family == OTC_POINTWISE || m->family == OTC_WINDOW);
  int64_t depth = m->axes[OTC_R].extent, width = x->extent;
  int64_t points = otc_max_i64(BLOCK_WORK / (s->operations + 2 * (int64_t)s->accesses.count + 1), MIN_POINTS);
  if (m->dynamic) m->cpu.serial_points = points;
  if (m->family == OTC_TRANSPOSE) return map_transpose(s, m);
  if (m->family == OTC_ROW) {
    /* A dynamic row's tail is a whole strip, so that is short. */
    m->lanes = x->dynamic ? VECTOR
                          : otc_min_i64(otc_chosen(o->vector, lanes_for(s)),
                                        otc_power_of_two_above(x->extent + 1) / 2);
    m->cpu.streams &= m->lanes == OTC_STREAMED_STRIP;
    m->unroll = otc_min_i64(otc_chosen(o->unroll, 1), x->extent / otc_max_i64(m->lanes, 1));
  } else {
    int64_t most = s->reduced ? otc_clamp(8 * points / depth, MIN_COLUMNS, MAX_COLUMNS) : points;
    /* Whole rows are contiguous in memory, so with enough of them to share X stays whole for longer. */
    if (p->extent >= ENOUGH_ROWS) most = s->reduced ? otc_min_i64(8 * most, MAX_COLUMNS) : 8 * most;
    if (groups_rows && !s->reduced) most /= GROUPED_ROWS;
    if (shares_terms) most = SHARED_COLUMNS;
    m->lanes = width = x->per_block = choose_tile(s, m, OTC_X, even_tile(x->extent, most));
    m->cpu.streams &= width % OTC_STREAMED_STRIP == 0;
    if (m->family == OTC_COLUMN && !m->axes[OTC_R].dynamic)
      m->unroll = otc_min_i64(otc_chosen(o->unroll, terms_at_a_time(s, depth)), depth);
    if (s->reduced && width > MAX_COLUMNS)
      OTC_TRY(require_stack((int64_t)sizeof(double) * width * s->tc->statements.count));
  }
  int64_t rows = otc_clamp(points / (depth * width), 1, p->extent);
  if (shares_terms) rows = otc_min_i64(SHARING_ROWS, p->extent);
  if (groups_rows) rows = GROUPED_ROWS;
  p->per_block = choose_tile(s, m, OTC_P, rows);
  /* A batch has all its rows' temporaries on the stack. */
  m->cpu.batched = (m->family == OTC_ROW || (shares_terms && width <= SHARED_COLUMNS)) && p->per_block > 1 &&
                   rows > 1 && p->per_block <= 2 * rows;
  m->cpu.prefetches =
      s->reduced && m->family != OTC_WINDOW && s->largest > CACHE_BYTES && p->count && width == x->extent;
  if (!s->reduced || x->dynamic || m->axes[OTC_R].dynamic) m->cpu.prefetches = m->cpu.streams && !s->reduced;
  m->cpu.prefetches &= !m->cpu.scalar && (m->family != OTC_COLUMN || (m->unroll <= 1 && !shares_terms));
  m->cells = s->kept_words ? depth * width : 0;
  m->rows_fit = 4 * m->cells * s->kept_words <= ROW_BYTES;
  return OTC_OK;
}

/* One block means one thread, however many tiles it takes in turn. */
otc_status otc_map_cpu(otc_survey *s, otc_mapping *m) {
  OTC_TRY(map_blocks(s, m));
  int64_t most = s->options->blocks;
  if (most <= 1 || otc_block_count(m) <= most) return OTC_OK;
  return otc_fail("its tiles need %" PRId64 " blocks, not %" PRId64, otc_block_count(m), most);
}

void otc_add_cpu_options(const otc_mapping *m, otc_kernel_options *options) {
  enum { ANY_VECTOR = 16 };
  options->vector = m->family == OTC_ROW ? m->lanes : m->cpu.scalar ? 1 : ANY_VECTOR;
}

otc_digest otc_cpu_mapping_digest(const otc_cpu_mapping *cpu) {
  bool choices[] = {cpu->batched, cpu->prefetches, cpu->streams, cpu->scalar};
  return otc_digest_of(choices, sizeof choices);
}
