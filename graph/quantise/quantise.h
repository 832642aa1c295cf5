/* Rewrites a model so that its matmuls read quantised weights. */
#pragma once
#include "graph/onnx/model.h"
#include "graph/onnx/storage.h"

/* Gives the new model's message, and counts the `matrices` that it has quantised. `storage` is the new
 * model's, and borrows from `original`, which is no bundle and has no unsupported node. `bits` is 4 or 8. */
otc_status otc_quantise_weights(const otc_model *original, int bits, otc_storage *storage, otc_file_span *out,
                                size_t *matrices);
