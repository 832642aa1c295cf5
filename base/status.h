/* Errors as values that gain context on the way up. */
#pragma once
#include "onnxtc.h"

#define OTC_PRINTF(text, first) __attribute__((format(printf, text, first)))
#define OTC_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Messages quote files, so control characters are spelled \xNN. Line breaks stay only if the format has one.
 */
__attribute__((returns_nonnull)) otc_status otc_fail(const char *format, ...) OTC_PRINTF(1, 2);
__attribute__((returns_nonnull)) otc_status otc_no_memory(size_t bytes);
/* Takes a failed status and gives it back with "context: " in front. */
__attribute__((returns_nonnull)) otc_status otc_context(otc_status status, const char *format, ...)
    OTC_PRINTF(2, 3);

/* Takes both. */
static inline otc_status otc_first_failure(otc_status first, otc_status second) {
  if (first) otc_status_free(second);
  return first ? first : second;
}

/* Returns early on failure, adding the optional printf-style context. */
#define OTC_TRY(call, ...)                                                                                   \
  do {                                                                                                       \
    otc_status failure_ = (call);                                                                            \
    if (failure_) return __VA_OPT__(otc_context)(failure_ __VA_OPT__(, ) __VA_ARGS__);                       \
  } while (0)

/* For a public function's pointers: OTC_REQUIRE(path && out). */
#define OTC_REQUIRE(pointers)                                                                                \
  do {                                                                                                       \
    if (!(pointers)) return otc_fail("%s: an argument is NULL; it needs %s", __func__, #pointers);           \
  } while (0)
