#include "graph/ops/microsoft/families.h"

const otc_op otc_quantised_gather_ops[] = {{0}};
