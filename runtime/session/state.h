/* The memory of carried tensors that programs update in place, such as a decoder's cache.
 *
 * The axis that grows is outermost, so a longer tensor starts with the shorter one, and no kernel needs to
 * know the capacity. What a run adds lies beyond what is bound as its input, so one that fails leaves that as
 * it was. */
#pragma once
#include "runtime/session/outputs.h"

/* Gives each output that the plan updates a block with its input's elements, and room for its own. */
otc_status otc_direct_updates(otc_outputs *outputs, otc_plan *plan, otc_bindings *bindings);
/* Gives a dense copy to the inputs that are state, but that `program` does not update. It may be NULL. */
otc_status otc_gather_state(otc_bindings *bindings, otc_engine *engine, const otc_program *program);
/* `state` has the tensor's shape and its block. */
void otc_bind_state(otc_bindings *bindings, const otc_engine *engine, int input, const otc_feed *state,
                    int growing_axis);
/* Makes an output's view that of a dense tensor, as callers expect. */
otc_status otc_show_state(otc_engine *engine, otc_output *output);
/* Binds the input again as the last otc_bind_state did. */
otc_status otc_resume_state(otc_bindings *bindings, const otc_engine *engine, const char *name);
