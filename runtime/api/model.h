/* What the functions that make models share. */
#pragma once
#include "graph/onnx/model.h"

/* A model with an empty storage and no graph yet, for otc_model_free; NULL if memory runs out. */
otc_model *otc_empty_model(void);
