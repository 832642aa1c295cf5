/* What the mappers of both devices know of a comprehension. */
#pragma once
#include "lower/mapping/access_analysis.h"
#include "lower/mapping/mapping.h"
#include "lower/polyhedral/lanes.h"

typedef struct {
  const otc_tc *tc;
  const otc_kernel_options *options;
  otc_arena arena;
  otc_polyhedral_model model;
  OTC_LIST(const otc_tc_expr *) accesses; /* of memory */
  const bool *unguarded;                  /* by serial */
  int64_t largest;                        /* bytes, of the tensors that they touch */
  uint32_t reduced;
  int guards;
  bool has_symbolic_sizes;
  bool stores_terms;  /* a statement assigns an element for each reduced point */
  bool suits_vectors; /* it has something that C compilers vectorise poorly */
  /* Words of 32 bits in one element of the kept rows: of all of them, and of the most that live at once. */
  int kept_words, live_words;
  int64_t operations;
} otc_survey;

otc_status otc_map_gpu(otc_survey *s, const otc_target *target, otc_mapping *m);
otc_status otc_map_cpu(otc_survey *s, otc_mapping *m);
/* Their parts of otc_options_of and otc_mapping_digest. */
void otc_add_gpu_options(const otc_mapping *m, otc_kernel_options *options);
void otc_add_cpu_options(const otc_mapping *m, otc_kernel_options *options);
otc_digest otc_gpu_mapping_digest(const otc_gpu_mapping *gpu);
otc_digest otc_cpu_mapping_digest(const otc_cpu_mapping *cpu);

static inline int64_t otc_bytes_touched(const otc_survey *s, const otc_tc_expr *access) {
  return otc_tensor_count(s->tc, access->id) * otc_dtypes[access->dtype].size;
}
static inline int64_t otc_clamp(int64_t value, int64_t low, int64_t high) {
  return otc_max_i64(low, otc_min_i64(value, high));
}
static inline int64_t otc_power_of_two_above(int64_t value) {
  return value <= 1 ? 1 : INT64_C(1) << (64 - __builtin_clzll((uint64_t)value - 1));
}
