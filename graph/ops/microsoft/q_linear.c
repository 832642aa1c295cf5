#include "graph/ops/microsoft/families.h"

const otc_op otc_q_linear_ops[] = {{0}};
