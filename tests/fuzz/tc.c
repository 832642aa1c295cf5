/* Comprehensions: the parser, range inference, differentiation and the translation into primitives. */
#include "targets.h"

#include "tc/text.h"
#include <stdlib.h>
#include <string.h>

void fuzz_tc(const uint8_t *data, size_t size) {
  renew_budget();
  char *text = strndup((const char *)data, size);
  const char *rest = text;
  otc_tc first;
  otc_model *model;
  if (succeeded(otc_tc_parse_in(rest, &rest, &first))) {
    if (succeeded(otc_model_define(text, first.name, &model))) interpret(model);
    otc_model_free(model);
    char *gradient = NULL;
    succeeded(otc_derive_gradient(text, first.name, NULL, 0, NULL, &gradient));
    free(gradient);
  }
  otc_tc_release(&first);
  free(text);
}
