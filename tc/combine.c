#include "tc/combine.h"

otc_tc_tuple otc_tc_identity(const otc_tc_statement *statement) {
  otc_dtype type = statement->targets[0]->dtype;
  switch (statement->update) {
  case OTC_TC_ASSIGN:
  case OTC_TC_WELFORD: return (otc_tc_tuple){0};
  case OTC_TC_SOFTMAX: return (otc_tc_tuple){{otc_lowest(type)}};
  case OTC_TC_ARGMIN: return (otc_tc_tuple){{otc_highest(type), otc_highest(statement->targets[1]->dtype)}};
  case OTC_TC_ARGMAX: return (otc_tc_tuple){{otc_lowest(type), otc_highest(statement->targets[1]->dtype)}};
  default: return (otc_tc_tuple){{otc_fn_identity(otc_tc_update_fn(statement->update), type)}};
  }
}
