/* The loop along X of a C window kernel, which has all terms unrolled inside it. */
#pragma once
#include "kernels/emit/emitter.h"

/* False, with nothing printed, if the loop is not of that kind. */
bool otc_emit_window_loop(otc_emitter *e, const otc_nest *loop);
