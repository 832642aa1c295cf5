/* The file of tuned options. docs/tuning.md gives its format. */
#pragma once
#include "lower/lower.h"
#include "runtime/session/engine.h"

/* "sm_90", or "x86-64-v4 with 2 threads". */
typedef struct {
  char text[64];
} otc_place_label;
otc_place_label otc_tuning_place(const otc_engine *engine);
/* `plain` is the cost model's kernel, with exact sizes. */
otc_digest otc_tuning_key(const otc_engine *engine, const otc_lowered *plain);

/* Adds the file's otc_kernel_options to one table, and its choices for contractions to the other. The caller
 * adds the path to an error. */
otc_status otc_read_tuning(const char *path, otc_arena *arena, otc_table *tuned, otc_table *generated);

typedef struct {
  const otc_lowered *plain;
  const otc_kernel_options *options; /* NULL if the cost model's have won */
  double heuristic_ms, tuned_ms;
} otc_tuning_entry;

/* Changes one entry, or with NULL none, and keeps all others, whoever wrote them. It makes the file if need
 * be. */
otc_status otc_update_tuning(const char *path, const otc_engine *engine, const otc_tuning_entry *entry);

typedef struct {
  otc_digest key;
  const char *label;
  bool is_generated;
  double before_ms, tuned_ms; /* of a whole run */
} otc_contraction_entry;

/* The same for a contraction. */
otc_status otc_store_contraction(const char *path, const otc_engine *engine,
                                 const otc_contraction_entry *entry);
