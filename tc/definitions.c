/* Picks one definition out of a text that may hold several. */
#include "tc/lexer.h"
#include "tc/text.h"

#include <string.h>

typedef struct {
  int count;
  const char *chosen;
  otc_text names;
} survey;

/* Looks only at the names, so that a fault in one definition leaves the others usable. */
static otc_status find(const char *file, const char *name, survey *found) {
  otc_tc_lexer lexer = otc_tc_lex(file, file);
  if (!otc_tc_token_is(lexer.token, "def")) return otc_tc_unexpected(&lexer, "'def'");
  while (lexer.token.kind != OTC_TC_END) {
    /* All the rest is inside it, and each further one would be searched to the end again. */
    if (otc_tc_token_is(lexer.token, "/*") && found->chosen) break;
    if (otc_tc_token_is(lexer.token, "/*")) return otc_tc_unexpected(&lexer, "'def'");
    otc_tc_token token = otc_tc_take(&lexer);
    if (!otc_tc_token_is(token, "def")) continue;
    if (lexer.token.kind != OTC_TC_NAME) return otc_tc_unexpected(&lexer, "the comprehension's name");
    otc_text_printf(&found->names, "%s%.*s", found->count++ ? ", " : "", OTC_TC_TEXT(lexer.token));
    if (name && !otc_tc_token_is(lexer.token, name)) continue;
    if (name && found->chosen) return otc_tc_fail(&lexer, lexer.token, "'%s' is defined twice", name);
    found->chosen = token.text;
  }
  if (!found->chosen) return otc_fail("there is no definition '%s'; there is: %s", name, found->names.data);
  if (name || found->count == 1) return OTC_OK;
  return otc_fail("there are %d definitions, so one must be named: %s", found->count, found->names.data);
}

otc_status otc_tc_parse_named(const char *file, const char *name, otc_tc_reading reading, otc_tc *out) {
  *out = (otc_tc){0};
  if (strlen(file) > OTC_TC_MAX_TEXT_BYTES) return otc_fail("a comprehension's text has at most 1 MiB");
  survey found = {0};
  otc_status status = find(file, name, &found);
  otc_text_release(&found.names);
  if (status) return status;
  OTC_TRY(otc_tc_parse_as(file, &found.chosen, reading, out));
  otc_tc_lexer rest = otc_tc_lex(file, found.chosen);
  if (rest.token.kind == OTC_TC_END || otc_tc_token_is(rest.token, "def")) return OTC_OK;
  return otc_tc_unexpected(&rest, "another 'def' or the end");
}
