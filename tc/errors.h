/* Errors that point into a comprehension's text. */
#pragma once
#include "base/text.h"

/* "line 3, column 7: message", then that line of `file`, and a caret under `at`. */
__attribute__((returns_nonnull)) otc_status otc_tc_error_at(const char *file, const char *at,
                                                            const char *format, va_list args)
    OTC_PRINTF(3, 0);
/* Takes any failed status, and puts `path` in front. A position becomes "path:3:7: ", which editors follow.
 */
__attribute__((returns_nonnull)) otc_status otc_tc_error_in(otc_status status, const char *path);

#define OTC_BYTE_ORDER_MARK "\xef\xbb\xbf"
static inline bool otc_continues_character(char c) { return (c & 0xc0) == 0x80; }
/* Takes any status, and gives it back with no caret, for a list. */
otc_status otc_tc_error_in_one_line(otc_status status);
