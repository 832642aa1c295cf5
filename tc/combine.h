/* What each update of a statement starts from, on host scalars. */
#pragma once
#include "tc/ir.h"

typedef struct {
  otc_scalar at[OTC_TC_MAX_TUPLE];
} otc_tc_tuple;

/* Tuples are in the types of the statement's targets, but results are not yet rounded or wrapped to them. */
otc_tc_tuple otc_tc_identity(const otc_tc_statement *statement);
