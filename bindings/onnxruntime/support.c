#include "support.h"

#include <search.h>
#include <stdarg.h>
#include <stdio.h>

const OrtApi *ort;

static char *format_text(const char *format, va_list arguments) {
  char *text;
  if (vasprintf(&text, format, arguments) < 0) abort();
  return text;
}

OrtStatus *otc_ep_format_status(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_text(format, arguments);
  va_end(arguments);
  /* Python would answer ORT_EP_FAIL by moving the model to another provider. */
  OrtStatus *status = ort->CreateStatus(ORT_FAIL, text);
  free(text);
  return status;
}

OrtStatus *otc_ep_status(otc_status status) {
  if (!status) return NULL;
  OrtStatus *converted = otc_ep_fail("onnx-tc: %s", otc_status_message(status));
  otc_status_free(status);
  return converted;
}

void otc_ep_log(const OrtLogger *logger, OrtLoggingLevel level, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_text(format, arguments);
  va_end(arguments);
  ort->ReleaseStatus(ort->Logger_LogMessage(logger, level, text, "onnx-tc", 0, OTC_EP_NAME));
  free(text);
}

void otc_ep_arena_init(otc_ep_arena *arena) { obstack_specify_allocation(arena, 0, 0, malloc, free); }

void *otc_ep_zeroed(otc_ep_arena *arena, size_t bytes) {
  if (bytes > INT32_MAX / 2) abort(); /* an obstack counts in int */
  return memset(obstack_alloc(arena, (int)bytes), 0, bytes);
}

char *otc_ep_text(otc_ep_arena *arena, const char *text) {
  size_t bytes = strlen(text) + 1;
  return memcpy(otc_ep_zeroed(arena, bytes), text, bytes);
}

char *otc_ep_printf(otc_ep_arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_text(format, arguments), *kept = otc_ep_text(arena, text);
  va_end(arguments);
  free(text);
  return kept;
}

void *otc_ep_grow(otc_ep_arena *arena, void *items, size_t count, size_t size) {
  if (!count) return otc_ep_zeroed(arena, size);
  if (count & (count - 1)) return items; /* capacities are powers of two */
  return memcpy(otc_ep_zeroed(arena, 2 * count * size), items, count * size);
}

typedef struct {
  const char *name;
  void *object;
} entry;

static int by_name(const void *a, const void *b) {
  return strcmp(((const entry *)a)->name, ((const entry *)b)->name);
}

void otc_ep_index_put(otc_ep_index *index, otc_ep_arena *arena, const char *name, void *object) {
  entry *added = NEW(arena, entry, 1);
  *added = (entry){name, object};
  if (!tsearch(added, &index->root, by_name)) abort();
}

void *otc_ep_index_get(const otc_ep_index *index, const char *name) {
  entry **found = tfind(&(entry){name}, &index->root, by_name);
  return found ? (*found)->object : NULL;
}

static void leave_to_arena(void *object) { (void)object; }

void otc_ep_index_release(otc_ep_index *index) {
  tdestroy(index->root, leave_to_arena);
  index->root = NULL;
}
