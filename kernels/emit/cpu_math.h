/* The parts of the C prelude that a kernel gets only if it calls them, since parsing them takes time. */
#pragma once
#include "base/text.h"
#include "tc/scalar.h"

typedef unsigned otc_math_parts; /* a set, joined by | */

/* What a call that gives `type` needs, with what that needs in turn. */
otc_math_parts otc_math_parts_for(otc_fn fn, otc_dtype type);
/* The text follows the prelude. Each part is guarded, so that several kernels may share a file. */
void otc_print_math_parts(otc_math_parts parts, otc_text *out);
