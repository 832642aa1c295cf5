/* The meaning of OTC_PACKED_MATMUL. It never rounds the left operand. */
#pragma once
#include "base/cancellation.h"
#include "graph/ir/primitives.h"

/* `out` is dense. */
otc_status otc_packed_reference(otc_expr value, const otc_tensor *operands, const otc_tensor *out,
                                otc_cancellation *cancellation);
