#include "base/text.h"

#include "base/arena.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void reserve(otc_text *text, size_t extra) {
  if (text->data && text->size + extra < text->capacity) return;
  text->capacity = 2 * (text->size + extra) + 64;
  text->data = otc_or_abort(realloc(text->data, text->capacity));
}

void otc_text_append(otc_text *text, const char *bytes, size_t size) {
  reserve(text, size);
  memcpy(text->data + text->size, bytes, size);
  text->size += size;
  text->data[text->size] = '\0';
}

void otc_text_show(otc_text *text, const char *bytes, size_t size) {
  const unsigned char *c = (const unsigned char *)bytes;
  size_t done = 0;
  for (size_t i = 0; i < size; i++) {
    bool is_c1 = c[i] == 0xC2 && i + 1 < size && c[i + 1] >= 0x80 && c[i + 1] < 0xA0;
    if (!is_c1 && c[i] >= 0x20 && c[i] != 0x7F) continue;
    otc_text_append(text, bytes + done, i - done);
    otc_text_printf(text, "%s\\x%02x", is_c1 ? "\\xc2" : "", c[i + is_c1]);
    i += is_c1;
    done = i + 1;
  }
  otc_text_append(text, bytes + done, size - done);
}

void otc_text_vprintf(otc_text *text, const char *format, va_list args) {
  char *piece = NULL;
  int size = vasprintf(&piece, format, args);
  otc_text_append(text, otc_or_abort(size < 0 ? NULL : piece), (size_t)size);
  free(piece);
}

void otc_text_printf(otc_text *text, const char *format, ...) {
  va_list args;
  va_start(args, format);
  otc_text_vprintf(text, format, args);
  va_end(args);
}

char *otc_text_take(otc_text *text) {
  otc_text_append(text, "", 0);
  char *data = text->data;
  *text = (otc_text){0};
  return data;
}

void otc_text_release(otc_text *text) {
  free(text->data);
  *text = (otc_text){0};
}
