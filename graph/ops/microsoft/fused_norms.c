#include "graph/ops/microsoft/families.h"

const otc_op otc_fused_norm_ops[] = {{0}};
