/* Writes terms as a comprehension's expressions, and declares the sizes and tensors that they need. */
#pragma once
#include "fusion/fusion.h"
#include "fusion/terms/term.h"
#include "lower/comprehension/subscripts.h"
#include "tc/ir.h"

enum { OTC_ALIGNED_LENGTH = 8 };

typedef struct {
  int tensor;
  otc_seen_shape shape;
} otc_declared;

/* Start from the first five fields, and add all indices first. Its memory is the terms'. */
typedef struct otc_writer {
  otc_tc *tc;
  otc_terms *terms;
  /* Gives a term that is new to the writer, mostly by otc_spell_term. */
  const otc_tc_expr *(*convert)(struct otc_writer *w, const otc_term *term);
  bool is_flat;     /* tensors have one axis, whatever their shapes */
  otc_size aligned; /* a symbol that is guarded to a multiple of OTC_ALIGNED_LENGTH; or 0 */
  otc_table inputs, converted;
  int counts[OTC_TC_TEMPORARY + 1];
} otc_writer;

/* Whether a size in any term is symbolic, or one of a tensor that it reads. */
bool otc_mentions_symbols(const otc_terms *terms);

/* Its extent is the size of the same number. */
void otc_add_index(otc_writer *w, otc_size extent);
/* A new temporary with an axis for each of the indices, at those. */
const otc_tc_expr *otc_add_temporary(otc_writer *w, otc_dtype dtype, int rank, const int *indices);
/* In a shape that suits the offsets at which it is used. */
otc_declared otc_declare(otc_writer *w, const otc_store *store, otc_tc_role role, int count,
                         const otc_index *offsets);
/* What the roots load, which becomes `arguments`. */
void otc_declare_inputs(otc_writer *w, int count, const otc_term *const *roots, otc_stores *arguments);
/* Over the whole extent of each index. */
void otc_write_statement(otc_writer *w, otc_tc_update update, const otc_tc_expr *target,
                         const otc_tc_expr *value, int count, const int *indices);

const otc_tc_expr *otc_convert_term(otc_writer *w, const otc_term *term);
const otc_tc_expr *otc_spell_term(otc_writer *w, const otc_term *term);
const otc_tc_expr *otc_element_at(otc_writer *w, const otc_declared *d, otc_index offset);
const otc_tc_expr *otc_signed_size(otc_writer *w, otc_size value);
const otc_tc_expr *otc_as_type(otc_writer *w, otc_dtype dtype, const otc_tc_expr *value);
otc_tc_update otc_update_by(otc_fn fn);
