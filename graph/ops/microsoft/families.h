/* The operators of ONNX Runtime's domain com.microsoft, which has only opset 1. */
#pragma once
#include "graph/ops/support.h"

#define OTC_MICROSOFT_DOMAIN "com.microsoft"

extern const otc_op otc_block_quantised_ops[];
