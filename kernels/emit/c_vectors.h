/* Prints statements in explicit vectors where a compiler's own are poor. Left to itself, it takes 64 bytes at
 * a time and shorter rows one by one, converts float16 in software, repacks lanes around each 64-bit number,
 * and cannot skip a function's rare cases. */
#pragma once
#include "kernels/emit/emitter.h"

typedef enum {
  OTC_LACKS_VECTORS,
  OTC_HAS_VECTORS,
  OTC_GAINS_BY_VECTORS,
  OTC_GAINS_BY_SWAPPED_PAIRS
} otc_vector_use;

/* Along `e->lanes`. */
otc_vector_use otc_vector_use_of(otc_emitter *e, const otc_tc_statement *statement);
/* Prints one vector of it, in a loop where `count` elements are left. */
void otc_store_vector(otc_emitter *e, const otc_tc_statement *statement);
/* The variable in which a window's loop must hold a temporary. */
const char *otc_register_of(otc_emitter *e, const otc_tc_expr *temporary);
