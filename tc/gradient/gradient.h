/* Reverse-mode differentiation, from one comprehension's text to another's. */
#pragma once
#include "tc/text.h"

/* The gradient of the definition `name`, as otc_derive_gradient describes it. It takes those of the inputs
 * and outputs that it needs, by their names, and then the outputs' gradients in order. It gives the inputs'
 * gradients in order. */
otc_status otc_tc_gradient(const char *file, const char *name, otc_tc_reading reading,
                           const char *const *tensors, char **out);
