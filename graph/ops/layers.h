/* The parts of ONNX's layers from which other domains' operators are made. */
#pragma once
#include "graph/ops/support.h"

/* ---- norms.c ---- */

typedef struct {
  otc_expr value;           /* (x - mean) / deviation */
  otc_expr mean, deviation; /* with size 1 along the axes */
} otc_normalised;

otc_normalised otc_standardise(otc_builder *b, otc_axes axes, otc_expr x, double epsilon);
/* By the root mean square. The mean is NULL. */
otc_normalised otc_rms_normalise(otc_builder *b, otc_axes axes, otc_expr x, double epsilon);
