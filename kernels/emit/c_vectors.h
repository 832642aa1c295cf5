/* Prints statements that mix bytes with wider numbers in explicit vectors. Left to itself, a
 * compiler takes 64 such elements at a time, and shorter rows one by one. */
#pragma once
#include "kernels/emit/emitter.h"

/* Along `e->lanes`. */
bool otc_suits_vectors(otc_emitter *e, const otc_tc_statement *statement);
/* In a loop where `count` elements are left, prints what computing it needs, and gives its vector. */
const char *otc_vector_of(otc_emitter *e, const otc_tc_expr *expr);
void otc_store_vector(otc_emitter *e, const otc_tc_expr *target, const char *vector);
