/* What each update of a statement means, on host scalars. */
#pragma once
#include "tc/combine.h"

otc_tc_tuple combined(const otc_tc_statement *statement, otc_tc_tuple earlier, otc_tc_tuple later);
