#include "tc/lexer.h"

#include "tc/errors.h"
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

static bool starts_with(const char *text, const char *prefix) {
  return !strncmp(text, prefix, strlen(prefix));
}
static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

static const char *skip_space(const char *at) {
  for (;;) {
    at += strspn(at, " \t\r\n\f\v");
    const char *close = starts_with(at, "/*") ? strstr(at + 2, "*/") : NULL;
    if (close)
      at = close + 2;
    else if (*at == '#' || starts_with(at, "//"))
      at += strcspn(at, "\r\n");
    else if (starts_with(at, OTC_BYTE_ORDER_MARK))
      at += strlen(OTC_BYTE_ORDER_MARK);
    else
      return at;
  }
}

static otc_tc_token number(const char *at) {
  const char *digits_end = at + strspn(at, DIGITS), *end = digits_end;
  if (*end == '.') end += 1 + strspn(end + 1, DIGITS);
  if (is_one_of(*end, "eE")) {
    const char *exponent = end + 1 + is_one_of(end[1], "+-");
    if (is_one_of(*exponent, DIGITS)) end = exponent + strspn(exponent, DIGITS);
  }
  end += end > digits_end && *end == 'f';
  /* "2x" and "0x10" are single tokens that mean nothing. */
  size_t excess = strspn(end, LETTERS DIGITS ".");
  otc_tc_token_kind kind = excess ? OTC_TC_SYMBOL : end > digits_end ? OTC_TC_REAL : OTC_TC_INTEGER;
  return (otc_tc_token){kind, (int)(end + excess - at), at};
}

static otc_tc_token scan(const char *at, bool after_name) {
  static const char *const pairs[] = {"->", "+=", "*=", "==", "!=", "<=", ">=", "<<", ">>", "&&", "||", "/*"};
  if (!*at) return (otc_tc_token){OTC_TC_END, 0, at};
  if (is_one_of(*at, LETTERS)) return (otc_tc_token){OTC_TC_NAME, (int)strspn(at, LETTERS DIGITS), at};
  if (is_one_of(at[*at == '.' && !after_name], DIGITS)) return number(at); /* but A.0 is a dimension */
  if (starts_with(at, "...")) return (otc_tc_token){OTC_TC_SYMBOL, 3, at};
  int length = 1 + starts_with(at, "<=>");
  for (size_t i = 0; i < OTC_COUNT(pairs); i++) length += starts_with(at, pairs[i]);
  while (otc_continues_character(at[length])) length++;
  return (otc_tc_token){OTC_TC_SYMBOL, length, at};
}

otc_tc_lexer otc_tc_lex(const char *file, const char *from) {
  return (otc_tc_lexer){file, scan(skip_space(from), false)};
}

otc_tc_token otc_tc_take(otc_tc_lexer *lexer) {
  otc_tc_token token = lexer->token;
  const char *end = token.text + token.length, *next = skip_space(end);
  lexer->token = scan(next, token.kind == OTC_TC_NAME && next == end);
  return token;
}

otc_tc_token otc_tc_peek(otc_tc_lexer lexer) {
  otc_tc_take(&lexer);
  return lexer.token;
}

bool otc_tc_token_is(otc_tc_token token, const char *text) {
  return strlen(text) == (size_t)token.length && starts_with(token.text, text);
}

bool otc_tc_accept(otc_tc_lexer *lexer, const char *text) {
  if (!otc_tc_token_is(lexer->token, text)) return false;
  otc_tc_take(lexer);
  return true;
}

otc_status otc_tc_expect(otc_tc_lexer *lexer, const char *text) {
  if (otc_tc_accept(lexer, text)) return OTC_OK;
  char quoted[16];
  snprintf(quoted, sizeof quoted, "'%s'", text);
  return otc_tc_unexpected(lexer, quoted);
}

otc_status otc_tc_fail(const otc_tc_lexer *lexer, otc_tc_token at, const char *format, ...) {
  va_list args;
  va_start(args, format);
  otc_status status = otc_tc_error_at(lexer->file, at.origin ? at.origin : at.text, format, args);
  va_end(args);
  return status;
}

otc_status otc_tc_unexpected(const otc_tc_lexer *lexer, const char *what) {
  otc_tc_token token = lexer->token;
  if (token.kind == OTC_TC_END) return otc_tc_fail(lexer, token, "expected %s, but the text ends", what);
  if (otc_tc_token_is(token, "/*")) return otc_tc_fail(lexer, token, "this comment is never closed");
  if ((unsigned char)*token.text < ' ')
    return otc_tc_fail(lexer, token, "expected %s, found the byte 0x%02x", what, (unsigned)*token.text);
  return otc_tc_fail(lexer, token, "expected %s, found '%.*s'", what, OTC_TC_TEXT(token));
}
