/* The statements of a tiled kernel while they are still terms. */
#pragma once
#include "fusion/terms/inline.h"
#include "lower/tiles/stages.h"

typedef struct {
  otc_stage stage;
  otc_tc_update update;
  otc_dtype dtype;
  int count, reduced_count, indices[OTC_MAX_DIMS];
  const otc_term *value;
  otc_size strides[2]; /* as in the stage, or 0 */
  const otc_term *packed_reads[OTC_PACKED_READS];
  otc_store *result; /* that it writes at `offset`; NULL for a temporary */
  otc_index offset;
  bool scans, keeps_contents; /* along its second index; of its result, as a scatter does */
} otc_draft_statement;

/* Where a store's elements are in a temporary. Its last axes are found from an offset in the store, by their
 * steps, and the others are the batch and the rows. */
typedef struct {
  const otc_store *store;
  int statement, own_count;
  otc_size steps[OTC_MAX_DIMS];
  const otc_term *factor; /* that each element is multiplied by; or NULL */
} otc_held_store;

typedef struct {
  otc_fusion *fusion;
  const otc_step *step;
  otc_inlined inlined;
  otc_stages stages;
  OTC_LIST(otc_size) extents; /* by index */
  uint32_t reserved;          /* the indices that have one meaning throughout */
  OTC_LIST(otc_draft_statement) statements;
  OTC_LIST(otc_held_store) held;
  otc_table localised;
  bool has_failed;
} otc_tiled_draft;

/* A new one that is reserved; or else one of that extent which the statement does not have yet, and now gets.
 */
int otc_reserve_index(otc_tiled_draft *d, otc_size extent);
int otc_extend_statement(otc_tiled_draft *d, otc_draft_statement *statement, otc_size extent);
/* It is not simplified away if its extent is 1. */
otc_index otc_index_term(otc_tiled_draft *d, int index);
/* Gives its position. */
int otc_add_draft_statement(otc_tiled_draft *d, const otc_draft_statement *statement);
/* The element of a temporary at the indices that write it. */
const otc_term *otc_target_term(otc_tiled_draft *d, int statement);
/* A point of the store's own group, which reads the held stores from their temporaries. */
otc_point otc_local_point(otc_tiled_draft *d, const otc_store *store, otc_index position);
/* The store's own group, split where that removes a division. The caller releases `inlined.terms.arena`. */
otc_group otc_natural_group(otc_tiled_draft *d, otc_store *store, otc_inlined *inlined);

const otc_term *otc_draft_call(otc_tiled_draft *d, otc_dtype dtype, otc_fn fn, const otc_term *a,
                               const otc_term *b, const otc_term *c);
const otc_term *otc_draft_cast(otc_tiled_draft *d, otc_dtype dtype, const otc_term *x);
const otc_term *otc_draft_number(otc_tiled_draft *d, double value);
/* An element of the step's weights. For packed ones it fills in what `user`, their product, must know of
 * them. */
const otc_term *otc_weight_at(otc_tiled_draft *d, otc_index term, otc_index column,
                              otc_draft_statement *user);

void otc_draft_lines(otc_tiled_draft *d);
void otc_draft_stencils(otc_tiled_draft *d);
void otc_draft_contraction(otc_tiled_draft *d);
/* The part of a contraction's kernel that writes one result. `row` numbers the batch and the rows together.
 */
void otc_draft_result(otc_tiled_draft *d, otc_store *result, otc_index row);
/* A statement that has the batch and, if `has_rows`, the rows. */
otc_draft_statement otc_start_statement(const otc_tiled_draft *d, otc_stage_kind kind, otc_dtype dtype,
                                        bool has_rows);
