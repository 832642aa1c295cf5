/* Counts n-grams of integer tokens, as a host step. */
#include "graph/ops/support.h"

typedef struct {
  int32_t start, length; /* of its tokens in the pool */
} ngram;

/* A hash table with linear probing, at most half full. */
typedef struct {
  const int64_t *pool;
  ngram *ngrams; /* in the pool's order */
  int count;
  int32_t *slots; /* a place among the n-grams plus 1, or 0 */
  int slot_bits;
  int64_t shortest, longest, most_skipped;
} vocabulary;

static bool matches(const vocabulary *v, ngram known, const int64_t *tokens, int64_t length, int64_t step) {
  if (known.length != length) return false;
  for (int64_t i = 0; i < length; i++)
    if (v->pool[known.start + i] != tokens[i * step]) return false;
  return true;
}

/* The slot that holds the n-gram, or else the empty one that would. */
static inline int32_t *slot_of(const vocabulary *v, const int64_t *tokens, int64_t length, int64_t step) {
  const uint64_t golden_ratio = 0x9e3779b97f4a7c15, mask = (UINT64_C(1) << v->slot_bits) - 1;
  uint64_t hash = (uint64_t)length * golden_ratio;
  for (int64_t i = 0; i < length; i++)
    hash = ((hash ^ hash >> 32) + (uint64_t)tokens[i * step]) * golden_ratio;
  uint64_t at = hash >> (64 - v->slot_bits);
  while (v->slots[at] && !matches(v, v->ngrams[v->slots[at] - 1], tokens, length, step)) at = (at + 1) & mask;
  return &v->slots[at];
}

static void add_ngram(otc_builder *b, vocabulary *v, ngram added) {
  int32_t *slot = slot_of(v, v->pool + added.start, added.length, 1);
  if (*slot) otc_refuse(b, "'pool_int64s': n-grams %d and %d are the same", *slot - 1, v->count);
  v->ngrams[v->count++] = added;
  *slot = v->count;
}

static vocabulary read_vocabulary(otc_builder *b) {
  const otc_attr *pool = otc_required_attr(b, "pool_int64s", OTC_ATTR_INTS);
  const otc_attr *starts = otc_required_attr(b, "ngram_counts", OTC_ATTR_INTS);
  vocabulary v = {pool->ints, otc_scratch(b, pool->count, sizeof(ngram)), .slot_bits = 1,
                  .shortest = otc_attr_positive(b, "min_gram_length")};
  while (INT64_C(1) << v.slot_bits < 2 * (int64_t)pool->count) v.slot_bits++;
  v.slots = otc_scratch(b, INT64_C(1) << v.slot_bits, sizeof *v.slots);
  v.longest = otc_expect_range(b, "max_gram_length", otc_attr_positive(b, "max_gram_length"), v.shortest,
                               starts->count);
  v.most_skipped = otc_expect_range(
      b, "max_skip_count", otc_required_attr(b, "max_skip_count", OTC_ATTR_INT)->ints[0], 0, INT64_MAX);
  for (int length = 1; length <= starts->count; length++) {
    int64_t at = otc_expect_range(b, "ngram_counts", starts->ints[length - 1], 0, pool->count);
    int64_t end = length < starts->count ? starts->ints[length] : pool->count;
    otc_expect_range(b, "ngram_counts", end, at, pool->count);
    otc_divide_evenly(b, "the tokens of the n-grams of one length", end - at, length);
    for (; at < end; at += length) add_ngram(b, &v, (ngram){(int32_t)at, length});
  }
  return v;
}

/* Of one row. */
typedef struct {
  int64_t *counts; /* by n-gram */
  int32_t *seen;   /* those with a count */
  int seen_count;
} tally;

static void count_ngrams(const vocabulary *v, const int64_t *tokens, int64_t token_count, tally *t) {
  for (int64_t length = v->shortest; length <= v->longest; length++) {
    int64_t most_skipped = length == 1 ? 0 : otc_min_i64(v->most_skipped, token_count);
    for (int64_t step = 1; step <= most_skipped + 1; step++) {
      for (int64_t first = 0; first + (length - 1) * step < token_count; first++) {
        int32_t found = *slot_of(v, tokens + first, length, step) - 1;
        if (found < 0) continue;
        t->seen[t->seen_count] = found; /* with no branch, which would often be mispredicted */
        t->seen_count += !t->counts[found]++;
      }
    }
  }
}

enum { TF, IDF, TFIDF };

static void vectorise(otc_builder *b, const otc_tensor *tokens, otc_tensor *result) {
  int mode = otc_attr_choice(b, "mode", "TF IDF TFIDF"), last = tokens->shape.rank - 1;
  vocabulary v = read_vocabulary(b);
  const otc_attr *columns = otc_required_attr(b, "ngram_indexes", OTC_ATTR_INTS);
  const otc_attr *weights = otc_find_attr(b, "weights", OTC_ATTR_FLOATS);
  int64_t width = result->shape.dims[last], rows = last ? tokens->shape.dims[0] : 1,
          token_count = tokens->shape.dims[last];
  tally t = {otc_scratch(b, v.count, sizeof *t.counts), otc_scratch(b, 1 + (int64_t)v.count, sizeof *t.seen)};
  float *sums = result->data;
  for (int64_t row = 0; width && row < rows; row++) {
    t.seen_count = 0;
    count_ngrams(&v, (const int64_t *)tokens->data + row * token_count, token_count, &t);
    for (int k = 0; k < t.seen_count; k++) {
      int32_t i = t.seen[k];
      float count = mode == IDF ? 1 : (float)t.counts[i];
      sums[row * width + columns->ints[i]] += mode != TF && weights ? count * weights->floats[i] : count;
      t.counts[i] = 0;
    }
  }
}

const otc_host_step otc_ngram_step = {"TfIdfVectorizer", vectorise};

static otc_expr tf_idf_vectorizer(otc_builder *b) {
  otc_expr x = otc_input(b, 0);
  otc_expect_kind(b, "X", x, "i");
  otc_expect_rank(b, "X", x, 0, 2);
  if (!x->shape.rank) x = otc_reshape(b, x, OTC_SHAPE(1));
  if (otc_find_attr(b, "pool_strings", OTC_ATTR_STRINGS)) otc_refuse(b, "a pool of strings is not supported");
  otc_required_attr(b, "mode", OTC_ATTR_STRING);
  otc_attr_choice(b, "mode", "TF IDF TFIDF");
  vocabulary v = read_vocabulary(b);
  const otc_attr *columns = otc_required_attr(b, "ngram_indexes", OTC_ATTR_INTS);
  const otc_attr *weights = otc_find_attr(b, "weights", OTC_ATTR_FLOATS);
  if (columns->count < v.count) otc_expect_count(b, "ngram_indexes", columns->count, v.count);
  if (weights) otc_expect_count(b, "weights", weights->count, columns->count);
  int64_t width = 0;
  for (int i = 0; i < columns->count; i++)
    width = otc_max_i64(width, otc_expect_range(b, "ngram_indexes", columns->ints[i], 0, OTC_MAX_EXTENT) + 1);
  otc_host_result result = {OTC_F32, x->shape};
  result.shape.dims[x->shape.rank - 1] = width;
  otc_on_host(b, &otc_ngram_step, 1, (otc_expr[]){otc_cast(b, x, OTC_I64)}, 1, &result);
  return result.value;
}

const otc_op otc_ngram_ops[] = {
    {"TfIdfVectorizer", 9, tf_idf_vectorizer,
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
     "pool_strings "
     "weights",
     1, 1, .runs = OTC_RUNS_ON_HOST},
    {0},
};
