/* Gives a session the inputs that the command line, or a test's data set, asks for. */
#pragma once
#include "arguments.h"
#include <jansson.h>

typedef bool session_action(const otc_model *model, otc_session *session, const arguments *request,
                            void *context);

/* The caller frees the model. */
bool load_requested_model(const arguments *request, otc_model **out);
/* Calls `action` on a new session with the requested inputs, and random values for those that are missing. */
bool with_requested_inputs(const otc_model *model, const arguments *request, session_action *action,
                           void *context);
/* The same, but first it adds each bound input's name, type and shape to the array `described`. */
bool with_described_inputs(const otc_model *model, const arguments *request, json_t *described,
                           session_action *action, void *context);
/* As the first, on a session that exists. */
bool with_inputs_bound(const otc_model *model, otc_session *session, const arguments *request,
                       session_action *action, void *context);
bool carry_presents(const otc_model *model, otc_session *session);
/* Calls `action` while the folder's inputs are bound. The folder holds every input that has no default, but
 * with `carries` a past may stay as the last run left it. */
bool with_data_set(const otc_model *model, otc_session *session, const char *folder, bool carries,
                   bool (*action)(void *), void *context);
