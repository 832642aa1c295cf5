/* What each primitive means, in plain loops that share nothing with the generated kernels. */
#pragma once
#include "base/cancellation.h"
#include "graph/ir/primitives.h"

/* Fills the dense tensor `out`. Sums are taken in double and rounded once. */
otc_status otc_reference(otc_expr value, const otc_tensor *operands, const otc_tensor *out,
                         otc_cancellation *cancellation);
