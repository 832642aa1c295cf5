/* Makes an ONNX model of a comprehension, so that all else treats a .tc file as it treats any model. */
#pragma once
#include "graph/onnx/storage.h"
#include "tc/errors.h"
#include "tc/text.h"

/* `out` is a serialised ModelProto that lives in `storage`. `definition` may be NULL if the text has only
 * one. The caller names the file in an error with otc_tc_error_in. */
otc_status otc_model_of_comprehension(otc_storage *storage, otc_file_span text, const char *definition,
                                      otc_tc_reading reading, otc_file_span *out);
