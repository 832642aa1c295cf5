/* Scalar expressions over the dimensions of a loop space, with subscript arithmetic in a normal form. */
#pragma once
#include "base/size.h"
#include "tc/scalar.h"

typedef enum {
  /* An index is always a sum. Its operands are the atoms below, each of which holds an index or a value. */
  OTC_TERM_SUM,     /* number + factors . args */
  OTC_TERM_DIM,     /* dimension `number` of the space */
  OTC_TERM_DIV,     /* args[0] / number; the dividend is not negative */
  OTC_TERM_MOD,     /* args[0] % number, likewise */
  OTC_TERM_GUARDED, /* args[0], which an enclosing condition keeps within this term's range */
  OTC_TERM_CHECKED, /* the integer value args[0], as an index below `number` */
  /* Values. */
  OTC_TERM_LITERAL,  /* `number` holds an otc_scalar's bits */
  OTC_TERM_SIZE,     /* `number`, which follows from shapes */
  OTC_TERM_LOAD,     /* the element of `store` at the offset args[0] */
  OTC_TERM_TILE,     /* the element of a tiled kernel's stage `number` at the subscripts in args */
  OTC_TERM_CALL,     /* the otc_fn `number` */
  OTC_TERM_CAST,     /* of a value or an index */
  OTC_TERM_BELOW,    /* the index args[0] < number */
  OTC_TERM_AT_LEAST, /* the index args[0] >= number */
  OTC_TERM_IF,       /* evaluates only the chosen side */
} otc_term_kind;

/* Interned, so equal terms are one pointer. */
typedef struct otc_term {
  otc_term_kind kind;
  otc_dtype dtype;
  otc_size number;
  struct otc_store *store;
  int count;
  const struct otc_term *const *args;
  const otc_size *factors;
  otc_size low, high; /* bounds of an index or atom, both included */
  uint32_t dims;      /* a bit for each dimension that it depends on */
  int id;             /* larger than its operands' */
} otc_term;

typedef const otc_term *otc_index;

/* Start from {0}, and release the arena. */
typedef struct {
  otc_arena arena;
  const otc_term **interned;
  int capacity;
  otc_index zero;
  OTC_LIST(const otc_term *) all;
  /* A division would vanish if dimension `dim` were two, the inner of this extent; 0 if none would. */
  struct {
    int dim;
    otc_size inner;
  } wanted_split;
} otc_terms;

const otc_term *otc_term_make(otc_terms *terms, otc_term term);
/* By id: whether one of `roots` contains the term. */
bool *otc_terms_reachable(otc_terms *terms, int count, const otc_term *const *roots);
/* About how many operations the roots take if every branch computes its own; it stops counting above `limit`.
 */
int otc_terms_spelled_out(otc_terms *terms, int count, const otc_term *const *roots, int limit);
/* `term` over other operands. */
const otc_term *otc_term_over(otc_terms *terms, const otc_term *term, const otc_term *const *args);

otc_index otc_index_constant(otc_terms *terms, otc_size value);
otc_index otc_index_dim(otc_terms *terms, int dim, otc_size extent);
/* a + factor * b, where b may be an atom. */
otc_index otc_index_add(otc_terms *terms, otc_index a, otc_size factor, const otc_term *b);
/* These round down. */
otc_index otc_index_div(otc_terms *terms, otc_index index, otc_size divisor);
otc_index otc_index_mod(otc_terms *terms, otc_index index, otc_size divisor);
/* The index where a condition keeps it in [0, extent). */
otc_index otc_index_guarded(otc_terms *terms, otc_index index, otc_size extent);
otc_index otc_index_checked(otc_terms *terms, const otc_term *value, otc_size extent);
/* The sum of subscripts times strides, with quotients and remainders joined up again where they can be. */
otc_index otc_index_flatten(otc_terms *terms, int rank, const otc_index *subscripts, const otc_size *strides);
/* Splits `index` into quotient * divisor + remainder; false unless that needs no division at run time. */
bool otc_index_separate(otc_terms *terms, otc_index index, otc_size divisor, otc_index *quotient,
                        otc_index *remainder);

/* Whether the index is proven to lie in [0, extent). */
bool otc_index_is_within(otc_index index, otc_size extent);

/* The factor of a dimension that is an operand of the sum itself, else 0. */
otc_size otc_index_factor(otc_index index, int dim);
/* About how far the index moves, either way, for one step along a dimension. */
double otc_index_slope(const otc_term *index, int dim);
