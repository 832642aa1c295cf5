/* Measures the two limits that steps are held against. Each leaves the rate alone if the device lacks it. */
#pragma once
#include "runtime/session/engine.h"

/* Both are called outside enter and leave. */
otc_status otc_measure_copy(otc_engine *engine, bool only_reads, double *bytes_per_second);
otc_status otc_measure_matmul(otc_engine *engine, otc_dtype type, double *flops_per_second);
