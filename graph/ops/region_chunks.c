/* Regions with 4, 4 and 100 samples in a bin would take 3 * 100 if each had the room of the largest. In
 * chunks of 8 they take (1 + 1 + 13) * 8, and then 3 * 13 reads to combine the chunks. */
#include "graph/ops/region_chunks.h"

#include <math.h>

/* Lengths of 1 would need programs of their own. */
enum { SHORTEST = 2 };
/* More would change no choice, and would leave the range of sizes that a bundle covers. */
enum { MANY_SAMPLES = 1 << 20 };

static int64_t checked_count(otc_builder *b, const otc_tensor *counts, int64_t region) {
  double count = otc_tensor_get(counts, region).f;
  if (!(count <= OTC_MAX_BIN_SAMPLES))
    otc_refuse(b, "'rois': a region needs %g samples across each bin; expected at most %d", count,
               OTC_MAX_BIN_SAMPLES);
  return (int64_t)fmax(count, 1);
}

typedef struct {
  int64_t length, chunks, most;
  double cost; /* in reads, for each bin and channel */
} division;

static division divide(const int64_t *samples, int64_t regions, int64_t length) {
  enum { SAMPLE_COST = 4, CHUNK_COST = 8 };
  division d = {length, .most = SHORTEST};
  for (int64_t region = 0; region < regions; region++) {
    int64_t chunks = otc_ceil_div(samples[region], length);
    d.chunks += chunks;
    d.most = otc_max_i64(d.most, chunks);
  }
  d.cost = (double)d.chunks * (double)(SAMPLE_COST * length + CHUNK_COST) + (double)regions * (double)d.most;
  return d;
}

static division cheapest_division(const int64_t *samples, int64_t regions) {
  int64_t largest = 0;
  for (int64_t region = 0; region < regions; region++) largest = otc_max_i64(largest, samples[region]);
  division best = divide(samples, regions, otc_max_i64(largest, SHORTEST));
  for (int64_t length = SHORTEST; length < largest; length += 1 + length / 8) {
    division other = divide(samples, regions, length);
    if (other.cost < best.cost) best = other;
  }
  return best;
}

enum { REGION, START, FIRST, LAST, SIZES, RESULTS };

static void find_chunks(otc_builder *b, const otc_tensor *counts, otc_tensor *results) {
  int64_t regions = counts[0].shape.dims[0], *samples = otc_scratch(b, regions, sizeof *samples);
  for (int64_t region = 0; region < regions; region++)
    samples[region] = checked_count(b, &counts[0], region) * checked_count(b, &counts[1], region);
  division d = cheapest_division(samples, regions);
  int64_t *owners = otc_size_result(b, &results[REGION], d.chunks),
          *starts = otc_size_result(b, &results[START], d.chunks);
  int64_t *firsts = results[FIRST].data, *lasts = results[LAST].data;
  for (int64_t region = 0, chunk = 0; region < regions; region++) {
    firsts[region] = chunk;
    for (int64_t start = 0; start < samples[region]; start += d.length, chunk++) {
      owners[chunk] = region;
      starts[chunk] = start;
    }
    lasts[region] = chunk - 1;
  }
  otc_size_result(b, &results[SIZES], d.length);
  otc_size_result(b, &results[SIZES], d.most);
  otc_size_result(b, &results[SIZES], otc_min_i64(d.chunks * d.length, MANY_SAMPLES));
}

const otc_host_step otc_region_chunks_step = {"RegionChunks", find_chunks};

otc_chunks otc_chunk_regions(otc_builder *b, const otc_expr counts[2]) {
  const otc_shape by_region = {1, {otc_count(counts[0])}}, by_chunk = {1, {OTC_FOUND_SIZE}};
  otc_expr vectors[] = {otc_reshape(b, counts[0], &by_region), otc_reshape(b, counts[1], &by_region)};
  otc_host_result results[RESULTS] = {
      {OTC_I64, by_chunk},
      {OTC_I64, by_chunk},
      {OTC_I64, by_region},
      {OTC_I64, by_region},
      {OTC_BOOL, {4, {OTC_OTHER_FOUND_SIZE, OTC_THIRD_FOUND_SIZE, OTC_FOURTH_FOUND_SIZE, 0}}}};
  otc_on_host(b, &otc_region_chunks_step, 2, vectors, RESULTS, results);
  const otc_size *sizes = results[SIZES].value->shape.dims;
  return (otc_chunks){results[REGION].value,
                      results[START].value,
                      results[FIRST].value,
                      results[LAST].value,
                      sizes[0],
                      sizes[1],
                      sizes[2]};
}

/* Older bundles give every bin the room of the fullest. The result has no elements, and the two numbers as
 * its sizes. */
static void read_sample_counts(otc_builder *b, const otc_tensor *counts, otc_tensor *result) {
  for (int i = 0; i < 2; i++) otc_size_result(b, result, checked_count(b, &counts[i], 0));
}

const otc_host_step otc_bin_samples_step = {"BinSamples", read_sample_counts};
