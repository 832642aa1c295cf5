/* Prints statements that mix bytes or float16 with wider numbers in explicit vectors. Left to itself, a
 * compiler takes 64 bytes at a time and shorter rows one by one, and converts float16 in software. */
#pragma once
#include "kernels/emit/emitter.h"

/* Along `e->lanes`. */
bool otc_suits_vectors(otc_emitter *e, const otc_tc_statement *statement);
/* Prints one vector of it, in a loop where `count` elements are left. */
void otc_store_vector(otc_emitter *e, const otc_tc_statement *statement);
