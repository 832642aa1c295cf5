#include "base/status.h"

#include "base/text.h"
#include <stdlib.h>
#include <string.h>

/* More than any path. Each level of a nested model adds a name, which may be of any length. */
enum { MAX_CONTEXT_BYTES = 8192 };

/* A status is its message: the struct is never defined. */

const char *otc_status_message(otc_status status) { return status ? (const char *)status : "success"; }

void otc_status_free(otc_status status) { free(status); }

static otc_text shown(const char *format, va_list args) {
  otc_text raw = {0}, text = {0};
  otc_text_vprintf(&raw, format, args);
  const char *breaks = strchr(format, '\n') ? "\n" : "";
  for (const char *line = raw.data;; line++) {
    size_t length = strcspn(line, breaks);
    otc_text_show(&text, line, length);
    line += length;
    if (!*line) break;
    otc_text_append(&text, line, 1);
  }
  otc_text_release(&raw);
  return text;
}

otc_status otc_fail(const char *format, ...) {
  va_list args;
  va_start(args, format);
  otc_text text = shown(format, args);
  va_end(args);
  return (otc_status)otc_text_take(&text);
}

otc_status otc_no_memory(size_t bytes) { return otc_fail("out of memory: cannot allocate %zu bytes", bytes); }

otc_status otc_context(otc_status status, const char *format, ...) {
  va_list args;
  va_start(args, format);
  otc_text text = shown(format, args);
  va_end(args);
  if (text.size > MAX_CONTEXT_BYTES) {
    text.size = MAX_CONTEXT_BYTES;
    while ((text.data[text.size] & 0xC0) == 0x80 && text.size) text.size--; /* to the start of a character */
    otc_text_printf(&text, "...");
  }
  otc_text_printf(&text, ": %s", otc_status_message(status));
  otc_status_free(status);
  return (otc_status)otc_text_take(&text);
}
