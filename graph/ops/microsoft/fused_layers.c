#include "graph/ops/microsoft/families.h"

const otc_op otc_fused_layer_ops[] = {{0}};
