/* The meaning of the primitives of graph/ir/lines.h. */
#pragma once
#include "graph/ir/primitives.h"

otc_status otc_line_reference(otc_expr value, const otc_tensor *operands, const otc_tensor *out);
