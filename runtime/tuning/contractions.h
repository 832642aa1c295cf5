/* Tries each contraction of a model both in a library and in a generated kernel. */
#pragma once
#include "runtime/session/session.h"

/* Times a few runs with exact sizes. The result is in the session's profiler. */
otc_status otc_time_for_tuning(otc_session *session);
/* The least time of a step of `session->executed`, after that. */
double otc_tuning_time_of(const otc_session *session, int step);

/* Keeps the faster way in the file at `path`, and in the session's mappings. */
otc_status otc_choose_contractions(otc_session *session, const char *path, double deadline_ms,
                                   bool (*goes_on)(void *context, const otc_tuning *progress), void *context);
