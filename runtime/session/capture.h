/* Puts a run into a CUDA graph that the caller is capturing. A replay repeats the device's work without the
 * host, so the run must follow from its shapes alone, and all memory that it uses must stay. */
#pragma once
#include "runtime/session/session.h"

/* Earlier runs have ended. A failure leaves the capture valid, though it may hold a part of the run. */
otc_status otc_capture_run(otc_session *session, void *stream);
/* Of the bound inputs and outputs. `first` is the program that they have just matched. */
otc_status otc_require_capturable_tensors(const otc_session *session, const otc_program *first);
/* Defers the failure of any replay that has ended, such as an index out of range. */
void otc_check_replays(otc_engine *engine);
void otc_release_captured_plans(otc_engine *engine);
