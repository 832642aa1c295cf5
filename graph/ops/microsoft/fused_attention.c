#include "graph/ops/microsoft/families.h"

const otc_op otc_fused_attention_ops[] = {{0}};
