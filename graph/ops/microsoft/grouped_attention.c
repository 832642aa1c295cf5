#include "graph/ops/microsoft/families.h"

const otc_op otc_grouped_attention_ops[] = {{0}};
