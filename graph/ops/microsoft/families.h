/* The operators of ONNX Runtime's domain com.microsoft, which has only opset 1. */
#pragma once
#include "graph/ops/support.h"

#define OTC_MICROSOFT_DOMAIN "com.microsoft"

extern const otc_op otc_block_quantised_ops[], otc_quantised_gather_ops[], otc_fused_attention_ops[],
    otc_grouped_attention_ops[], otc_fused_layer_ops[], otc_fused_norm_ops[], otc_q_linear_ops[],
    otc_state_layer_ops[];
