/* Where a product finds its weights, and how it dequantises packed ones. */
#include "graph/ir/packed.h"
#include "lower/tiles/draft.h"

static const otc_term *load(otc_tiled_draft *d, otc_store *store, otc_index row, otc_index column) {
  otc_terms *terms = &d->inlined.terms;
  otc_size rows = otc_size_from_end(store->value, 2);
  otc_index offset = otc_index_add(terms, row, rows, column);
  if (store->in_panels) {
    int64_t depth = otc_dtypes[store->value->dtype].size == 1 ? OTC_BYTES_IN_WORD : 1;
    offset = otc_index_add(terms, otc_index_mod(terms, row, depth), depth,
                           otc_index_mod(terms, column, OTC_PANEL));
    offset = otc_index_add(terms, offset, depth * OTC_PANEL, otc_index_div(terms, row, depth));
    offset = otc_index_add(terms, offset, otc_ceil_div(rows, depth) * depth * OTC_PANEL,
                           otc_index_div(terms, column, OTC_PANEL));
  }
  return otc_term_make(terms, (otc_term){OTC_TERM_LOAD, store->value->dtype, 0, store, 1, &offset});
}

static const otc_term *code_in(otc_tiled_draft *d, const otc_term *byte, otc_index term, int bits) {
  otc_terms *terms = &d->inlined.terms;
  if (bits == 8) return byte;
  otc_index shift =
      otc_index_add(terms, otc_index_constant(terms, 0), bits, otc_index_mod(terms, term, 8 / bits));
  const otc_term *mask = otc_term_make(terms, (otc_term){OTC_TERM_LITERAL, OTC_U8, (1 << bits) - 1});
  return otc_draft_call(d, OTC_U8, OTC_BIT_AND,
                        otc_draft_call(d, OTC_U8, OTC_SHR, byte, otc_draft_cast(d, OTC_U8, shift), NULL),
                        mask, NULL);
}

const otc_term *otc_weight_at(otc_tiled_draft *d, otc_index term, otc_index column,
                              otc_draft_statement *user) {
  const otc_tiled_group *tiled = d->step->tiled;
  if (!tiled->scales) return load(d, tiled->weights, term, column);
  otc_terms *terms = &d->inlined.terms;
  otc_packed_matrix w = otc_packed_matrix_of(d->step->contraction);
  otc_scalar zero = {0};
  otc_is_splat(w.zeros, &zero);
  int64_t length = w.codes->shape.dims[0] * (8 / w.bits) / w.scales->shape.dims[0];
  otc_index block = otc_index_div(terms, term, length);
  const otc_term **reads = user->packed_reads;
  user->stage.packing = (otc_packing){w.bits, (int)zero.i, length, w.narrows && !d->fusion->target->gpu};
  reads[OTC_CODES_READ] = load(d, tiled->weights, otc_index_div(terms, term, 8 / w.bits), column);
  reads[OTC_SCALES_READ] = load(d, tiled->scales, block, column);
  reads[OTC_ZEROS_READ] = tiled->zeros ? load(d, tiled->zeros, block, column) : NULL;
  const otc_term *level = otc_draft_call(
      d, OTC_F32, OTC_SUB, otc_draft_cast(d, OTC_F32, code_in(d, reads[OTC_CODES_READ], term, w.bits)),
      tiled->zeros ? otc_draft_cast(d, OTC_F32, reads[OTC_ZEROS_READ]) : otc_draft_number(d, (double)zero.i),
      NULL);
  return otc_draft_call(d, OTC_F32, OTC_MUL, level, otc_draft_cast(d, OTC_F32, reads[OTC_SCALES_READ]), NULL);
}
