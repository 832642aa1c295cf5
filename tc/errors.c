#include "tc/errors.h"

#include <stdio.h>
#include <string.h>

enum { SHOWN_BYTES = 120 }; /* on each side of the caret */

/* A tab becomes a space. */
static void show_part(otc_text *out, const char *start, const char *end) {
  for (const char *tab; (tab = memchr(start, '\t', (size_t)(end - start))); start = tab + 1) {
    otc_text_show(out, start, (size_t)(tab - start));
    otc_text_append(out, " ", 1);
  }
  otc_text_show(out, start, (size_t)(end - start));
}

/* The line, and a caret under it. `out` is empty. */
static void show_line(otc_text *out, const char *start, const char *at) {
  const char *end = at + strcspn(at, "\r\n");
  if (at - start > SHOWN_BYTES) start = at - SHOWN_BYTES;
  if (end - at > SHOWN_BYTES) end = at + SHOWN_BYTES;
  while (start < at && otc_continues_character(*start)) start++;
  while (end > at && otc_continues_character(*end)) end--;
  show_part(out, start, at);
  int column = 0;
  for (size_t i = 0; i < out->size; i++) column += !otc_continues_character(out->data[i]);
  show_part(out, at, end);
  otc_text_printf(out, "\n%*s^", column, "");
}

otc_status otc_tc_error_at(const char *file, const char *at, const char *format, va_list args) {
  size_t mark = strlen(OTC_BYTE_ORDER_MARK);
  const char *start = file + (at > file && strncmp(file, OTC_BYTE_ORDER_MARK, mark) == 0 ? mark : 0);
  int line = 1, column = 1;
  for (const char *c = start; c < at; c++) {
    column += !otc_continues_character(*c);
    if (*c == '\n' || (*c == '\r' && c[1] != '\n')) line++, column = 1, start = c + 1;
  }
  otc_text message = {0}, excerpt = {0};
  otc_text_vprintf(&message, format, args);
  if (start < at || *at) show_line(&excerpt, start, at);
  otc_status status =
      excerpt.data ? otc_fail("%s\n%s", message.data, excerpt.data) : otc_fail("%s", message.data);
  status = otc_context(status, "line %d, column %d", line, column);
  otc_text_release(&excerpt);
  otc_text_release(&message);
  return status;
}

otc_status otc_tc_error_in(otc_status status, const char *path) {
  const char *message = otc_status_message(status);
  char line[12], column[12];
  int length = 0;
  if (sscanf(message, "line %11[0-9], column %11[0-9]:%n", line, column, &length) != 2 || !length)
    return otc_context(status, "%s", path);
  /* otc_context puts the ": " back. */
  const char *rest = message + length + (message[length] == ' ');
  memmove((char *)message, rest, strlen(rest) + 1);
  return otc_context(status, "%s:%s:%s", path, line, column);
}

otc_status otc_tc_error_in_one_line(otc_status status) {
  const char *message = otc_status_message(status), *excerpt = strchr(message, '\n');
  if (!excerpt) return status;
  int length = (int)(excerpt - message);
  excerpt += 1 + strspn(excerpt + 1, " ");
  otc_status joined = otc_fail("%.*s, in: %.*s", length, message, (int)strcspn(excerpt, "\n"), excerpt);
  otc_status_free(status);
  return joined;
}
