/* Unique, a host step. */
#include "graph/ops/ranking.h"

#include <stdlib.h>
#include <string.h>

/* A tensor seen as [outer, length, inner] around one axis. */
typedef struct {
  int64_t outer, length, inner;
} lanes;

static lanes lanes_of(const otc_tensor *x, int axis) {
  lanes along = {1, x->shape.dims[axis], 1};
  for (int k = 0; k < x->shape.rank; k++)
    if (k != axis) *(k < axis ? &along.outer : &along.inner) *= x->shape.dims[k];
  return along;
}

static void copy_elements(void *to, int64_t at, const otc_tensor *from, int64_t position, int64_t count) {
  int64_t size = otc_dtypes[from->dtype].size;
  memcpy((char *)to + at * size, (const char *)from->data + position * size, (size_t)(count * size));
}

/* The keys of each slice along an axis, which lie one after another. */
typedef struct {
  int64_t width;
  const uint64_t *keys;
} slices;

static int compare_slices(const void *a, const void *b, void *context) {
  const slices *all = context;
  const uint64_t *x = all->keys + *(const int64_t *)a * all->width,
                 *y = all->keys + *(const int64_t *)b * all->width;
  for (int64_t i = 0; i < all->width; i++)
    if (x[i] != y[i]) return x[i] < y[i] ? -1 : 1;
  return 0;
}

static uint64_t hash_slice(slices all, int64_t slice) {
  uint64_t hash = 0;
  for (int64_t i = 0; i < all.width; i++) {
    hash ^= all.keys[slice * all.width + i];
    hash = (hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15);
  }
  return hash;
}

/* Gives each slice the position of the first that equals it. Lists those firsts, and returns how many there
 * are. */
static int64_t find_firsts(otc_builder *b, slices all, int64_t length, int64_t *first_of, int64_t *firsts) {
  int bits = 65 - __builtin_clzll((uint64_t)length | 1);
  int64_t count = 0, *table = otc_scratch(b, INT64_C(1) << bits, sizeof *table); /* a position plus 1 */
  for (int64_t i = 0; i < length; i++) {
    uint64_t at = hash_slice(all, i) >> (64 - bits);
    while (table[at] && compare_slices(&(int64_t){table[at] - 1}, &i, &all))
      at = (at + 1) % (UINT64_C(1) << bits);
    if (!table[at]) table[at] = (firsts[count++] = i) + 1;
    first_of[i] = table[at] - 1;
  }
  return count;
}

enum { VALUES, FIRSTS, NUMBERS, COUNTS, UNIQUE_RESULTS };

/* The operands are the tensor, and its slices' keys. */
static void find_unique(otc_builder *b, const otc_tensor *x, otc_tensor *results) {
  lanes along = lanes_of(x, otc_attr_axis(b, 0, x->shape.rank));
  slices all = {along.outer * along.inner, x[1].data};
  int64_t *numbers = results[NUMBERS].data, *order = otc_scratch(b, along.length, sizeof *order),
          *number_of_first = otc_scratch(b, along.length, sizeof *number_of_first);
  int64_t count = find_firsts(b, all, along.length, numbers, order);
  if (otc_attr_flag(b, "sorted", true)) qsort_r(order, (size_t)count, sizeof *order, compare_slices, &all);
  int64_t *firsts = otc_size_result(b, &results[FIRSTS], count),
          *counts = otc_size_result(b, &results[COUNTS], count);
  for (int64_t number = 0; number < count; number++) number_of_first[firsts[number] = order[number]] = number;
  for (int64_t i = 0; i < along.length; i++) counts[numbers[i] = number_of_first[numbers[i]]]++;
  void *values = otc_size_result(b, &results[VALUES], count);
  for (int64_t run = 0; along.inner && run < along.outer * count; run++)
    copy_elements(values, run * along.inner, x,
                  (run / count * along.length + firsts[run % count]) * along.inner, along.inner);
}

const otc_host_step otc_unique_step = {"Unique", find_unique, .selects = true};

static otc_expr unique(otc_builder *b) {
  int axis;
  otc_expr x = otc_input_along_axis(b, &axis);
  otc_attr_flag(b, "sorted", true);
  otc_host_result results[] = {[VALUES] = {x->dtype, x->shape},
                               [FIRSTS] = {OTC_I64, {1, {OTC_FOUND_SIZE}}},
                               [NUMBERS] = {OTC_I64, {1, {x->shape.dims[axis]}}},
                               [COUNTS] = {OTC_I64, {1, {OTC_FOUND_SIZE}}}};
  results[VALUES].shape.dims[axis] = OTC_FOUND_SIZE;
  otc_expr keys = otc_swap_axes(b, otc_as_lines(b, otc_sort_keys(b, x), axis), 0, 1);
  otc_on_host(b, &otc_unique_step, 2, (otc_expr[]){x, otc_cast(b, keys, OTC_U64)}, UNIQUE_RESULTS, results);
  for (int i = FIRSTS; i < UNIQUE_RESULTS; i++) otc_set_output(b, i, results[i].value);
  return results[VALUES].value;
}

const otc_op otc_unique_ops[] = {
    {"Unique", 11, unique, "axis sorted", 1, 1, .runs = OTC_RUNS_ON_HOST},
    {0},
};
