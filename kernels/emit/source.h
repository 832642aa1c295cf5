/* A mapped comprehension as C or CUDA. */
#pragma once
#include "base/text.h"
#include "lower/lower.h"
#include "lower/schedule/tree.h"

/* What every kernel's source starts with and, with `has_tiles`, what those that need it go on with. */
void otc_print_prelude(bool gpu, bool has_tiles, otc_text *out);
bool otc_needs_tile_prelude(const otc_mapping *mapping);
/* The function, which has the comprehension's name. */
otc_status otc_print_kernel(const otc_tc *tc, const otc_mapping *mapping, otc_text *out);
/* The same, with loops that have been transformed further. */
otc_status otc_print_tree(otc_tree *tree, otc_text *out);
/* The generated function, or else the user's code, which has no prelude before it. */
otc_status otc_print_code(const otc_lowered *kernel, otc_text *out);
