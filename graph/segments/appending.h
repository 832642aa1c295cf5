/* Recognises what a Loop's body carries only to add to its end. Such a body need not see the rest. */
#pragma once
#include "graph/onnx/model.h"

/* `input` and `output` are the positions of one carried value among the body's. */
bool otc_appends_to_sequence(const otc_model *model, const otc_body *body, int input, int output);
/* The axis along which it appends to a tensor of that rank, or -1. */
int otc_appended_axis(const otc_model *model, const otc_body *body, int input, int output, int rank);
