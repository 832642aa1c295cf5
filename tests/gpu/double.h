/* What the libcuda double (the CMake target cuda_double, built as libcuda.so.1) offers the other doubles.
 * `who` names the caller in a violation's message. All of it may be called from any thread. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* The exit status after a violation or a sanitizer's report. The product never exits with it. */
#define OTC_DOUBLE_VIOLATION 70

/* Prints "simulated GPU: MESSAGE" on standard error and ends the process. */
__attribute__((noreturn, format(printf, 1, 2))) void otc_double_violation(const char *format, ...);
/* The host memory behind a device pointer. A range that is not inside one live allocation is a violation. */
void *otc_double_memory(const char *who, const void *device_pointer, size_t bytes);
/* It is a violation if the calling thread has no current context. */
void otc_double_require_context(const char *who);
/* The same, and also if `stream` is not a live stream from cuStreamCreate. The default stream is refused
 * until it has waited for an event, because nothing else orders it with a non-blocking one. */
void otc_double_require_stream(const char *who, const void *stream);

/* The number in the variable OTC_SIMULATED_`name`, by which a test asks for another card or library. */
long otc_double_setting(const char *name, long fallback);
static inline int otc_double_architecture(void) { return (int)otc_double_setting("ARCHITECTURE", 90); }
/* Whether a stream that synchronises with the default one is being captured. */
bool otc_double_captures_blocking_stream(void);

/* `arguments` holds by value all that `run` needs, with device pointers that only `run` looks up. */
typedef struct {
  void (*run)(const void *arguments);
  const void *arguments;
  size_t bytes;
  void (*release)(const void *arguments); /* may be NULL; called once, after the last run */
  bool steers;      /* the host reads its result to plan, so it runs even when blocks are only sampled */
  bool is_transfer; /* otc_double_use_of does not count it */
} otc_double_work;

/* Runs the work now or, if the stream is being captured, on a copy of its arguments in every replay. */
void otc_double_enqueue(const char *who, void *stream, otc_double_work work);

/* A position in the work of each stream, the default one included. */
enum { OTC_DOUBLE_STREAMS = 257 };
typedef struct {
  long of[OTC_DOUBLE_STREAMS];
} otc_double_progress;

/* Notes in `uses` that the work which this thread is running needs something. */
void otc_double_note_use(otc_double_progress *uses);
/* Before releasing it: it is a violation unless the host has waited for all of that work. */
void otc_double_require_idle(const char *who, const otc_double_progress *uses);

/* For tests: how many launches, calls and graphs a stream has been given, and how often the host waited for
 * it. */
typedef struct {
  long enqueued, waits;
} otc_double_stream_use;
otc_double_stream_use otc_double_use_of(void *stream);
/* For tests: how many captures the process has begun, and how many CUDA graphs it has instantiated. */
int otc_double_captures_begun(void);
int otc_double_graphs_made(void);
