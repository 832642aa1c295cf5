/* The tokens of a comprehension's text. */
#pragma once
#include "base/status.h"

typedef enum {
  OTC_TC_END,
  OTC_TC_NAME,
  OTC_TC_INTEGER,
  OTC_TC_REAL,
  OTC_TC_SYMBOL, /* an operator, punctuation, or any character that has no meaning */
} otc_tc_token_kind;

/* It points into the source, unless it has an origin. */
typedef struct {
  otc_tc_token_kind kind;
  int length;
  const char *text;
  const char *origin; /* of a name that the parser has made up: the place that it stands for */
} otc_tc_token;

/* For "%.*s". */
#define OTC_TC_TEXT(token) (token).length, (token).text

typedef struct {
  const char *file; /* where line 1 starts */
  otc_tc_token token;
  struct otc_tc_generics *generics; /* of the definition that is being parsed, or NULL */
} otc_tc_lexer;

otc_tc_lexer otc_tc_lex(const char *file, const char *from);
/* Returns the current token and moves on. */
otc_tc_token otc_tc_take(otc_tc_lexer *lexer);
/* The token after the current one. */
otc_tc_token otc_tc_peek(otc_tc_lexer lexer);
static inline int otc_tc_place(const otc_tc_lexer *lexer, otc_tc_token token) {
  return (int)((token.origin ? token.origin : token.text) - lexer->file);
}
bool otc_tc_token_is(otc_tc_token token, const char *text);
/* Both take the current token if it is `text`. */
bool otc_tc_accept(otc_tc_lexer *lexer, const char *text);
otc_status otc_tc_expect(otc_tc_lexer *lexer, const char *text);

/* An error that starts with the token's line and column. */
__attribute__((returns_nonnull)) otc_status otc_tc_fail(const otc_tc_lexer *lexer, otc_tc_token at,
                                                        const char *format, ...) OTC_PRINTF(3, 4);
/* Says that the current token is not `what` was expected. */
__attribute__((returns_nonnull)) otc_status otc_tc_unexpected(const otc_tc_lexer *lexer, const char *what);
