/* Prints the operator table of the domain that is named, or else of ONNX's own, an entry on each line, for
 * scripts/operator_table.py. */
#include "graph/ops/operator.h"
#include <stdio.h>

static const char *way_of(const otc_op *op) {
  if (!op->build) return "removed";
  switch (op->runs) {
  case OTC_RUNS_FUSED: return "fused";
  case OTC_RUNS_IN_LIBRARY: return "library call";
  case OTC_RUNS_ON_HOST: return "host step";
  case OTC_RUNS_WITH_COUNT: return "fused, with a count";
  case OTC_RUNS_WHILE_PLANNING: return "planning";
  case OTC_RUNS_SUBGRAPHS: return "subgraphs";
  }
  return NULL;
}

int main(int argc, char **argv) {
  const char *domain = argc > 1 ? argv[1] : "";
  printf("%d\n", *domain ? 1 : OTC_LAST_OPSET);
  const otc_op *op;
  for (size_t i = 0; (op = otc_op_at(domain, i)); i++)
    printf("%s,%d,%s,%s,%d,%d\n", op->name, op->since, way_of(op), op->attributes ? op->attributes : "",
           op->min_inputs, op->max_inputs);
  return 0;
}
