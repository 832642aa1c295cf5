/* A growing string. Start from {0}. */
#pragma once
#include "base/status.h"
#include <stdarg.h>

typedef struct {
  char *data; /* NUL-terminated, or NULL while nothing was written */
  size_t size, capacity;
} otc_text;

void otc_text_append(otc_text *text, const char *bytes, size_t size);
void otc_text_printf(otc_text *text, const char *format, ...) OTC_PRINTF(2, 3);
void otc_text_vprintf(otc_text *text, const char *format, va_list args) OTC_PRINTF(2, 0);
/* Appends a file's text with its control characters (C0, DEL and C1) spelled \xNN, so that a terminal shows
 * it. */
void otc_text_show(otc_text *text, const char *bytes, size_t size);
/* Hands the string to the caller, who frees it, and leaves the text empty. */
__attribute__((returns_nonnull)) char *otc_text_take(otc_text *text);
void otc_text_release(otc_text *text);
