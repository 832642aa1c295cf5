#include "base/status.h"

#include "base/text.h"
#include <stdlib.h>

/* A status is its message: the struct is never defined. */

const char *otc_status_message(otc_status status) { return status ? (const char *)status : "success"; }

void otc_status_free(otc_status status) { free(status); }

otc_status otc_fail(const char *format, ...) {
  otc_text text = {0};
  va_list args;
  va_start(args, format);
  otc_text_vprintf(&text, format, args);
  va_end(args);
  return (otc_status)otc_text_take(&text);
}

otc_status otc_no_memory(size_t bytes) { return otc_fail("out of memory: cannot allocate %zu bytes", bytes); }

otc_status otc_context(otc_status status, const char *format, ...) {
  otc_text text = {0};
  va_list args;
  va_start(args, format);
  otc_text_vprintf(&text, format, args);
  va_end(args);
  otc_text_printf(&text, ": %s", otc_status_message(status));
  otc_status_free(status);
  return (otc_status)otc_text_take(&text);
}
