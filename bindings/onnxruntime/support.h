/* What every file of the plugin uses: ONNX Runtime's API, its errors and log, and memory. */
#ifndef OTC_PLUGIN_SUPPORT_H
#define OTC_PLUGIN_SUPPORT_H

#include "onnxtc.h"
#include <obstack.h>
#include <onnxruntime_c_api.h>

/* The first with plugins. Nothing later is called, so one build serves every release. */
enum { OTC_EP_API_VERSION = 23 };
#define OTC_EP_NAME "OnnxTcExecutionProvider"

extern const OrtApi *ort;

#define TRY(call)                                                                                            \
  do {                                                                                                       \
    OrtStatus *failure_ = (call);                                                                            \
    if (failure_) return failure_;                                                                           \
  } while (0)

__attribute__((format(printf, 1, 2))) OrtStatus *otc_ep_format_status(const char *format, ...);
/* Inline, so that an analyser sees that a failure is never taken for success. */
static inline OrtStatus *otc_ep_failure(OrtStatus *status) {
  if (!status) abort();
  return status;
}
#define otc_ep_fail(...) otc_ep_failure(otc_ep_format_status(__VA_ARGS__))
/* Frees `status`. */
OrtStatus *otc_ep_status(otc_status status);
__attribute__((format(printf, 3, 4))) void otc_ep_log(const OrtLogger *logger, OrtLoggingLevel level,
                                                      const char *format, ...);

/* For small objects that are freed together, by obstack_free(arena, NULL). Running out of memory is fatal. */
typedef struct obstack otc_ep_arena;
void otc_ep_arena_init(otc_ep_arena *arena);
void *otc_ep_zeroed(otc_ep_arena *arena, size_t bytes);
char *otc_ep_text(otc_ep_arena *arena, const char *text);
__attribute__((format(printf, 2, 3))) char *otc_ep_printf(otc_ep_arena *arena, const char *format, ...);
void *otc_ep_grow(otc_ep_arena *arena, void *items, size_t count, size_t size);
#define NEW(arena, type, count) ((type *)otc_ep_zeroed(arena, (count) * sizeof(type)))
#define PUSH(arena, items, count, item)                                                                      \
  ((items) = otc_ep_grow(arena, items, count, sizeof *(items)), (items)[(count)++] = (item))

/* Objects by name. The names must outlive it. */
typedef struct {
  void *root;
} otc_ep_index;
void otc_ep_index_put(otc_ep_index *index, otc_ep_arena *arena, const char *name, void *object);
void *otc_ep_index_get(const otc_ep_index *index, const char *name);
void otc_ep_index_release(otc_ep_index *index);

#endif
