/* Pairs a decoder's outputs with the inputs that they are fed back to. */
#include "graph/onnx/model.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

static bool is_among(const char *word, size_t length, const char *const *words) {
  while (*words && (strlen(*words) != length || strncasecmp(*words, word, length) != 0)) words++;
  return *words;
}

/* Stands for the words of a name, without those that only say which side it is. 0 unless one is about state.
 */
static otc_digest subject_of(const char *name) {
  static const char *const sides[] = {"past", "present", "new",   "next",   "updated",
                                      "in",   "out",     "input", "output", NULL};
  static const char *const states[] = {"past", "present", "cache", "state", NULL};
  static const char both[] = "key_values";
  otc_digest subject = {1};
  bool is_state = false;
  for (size_t length; *name; name += length ? length : 1) {
    for (length = 0; isalnum((unsigned char)name[length]);) length++;
    is_state |= is_among(name, length, states);
    if (strncmp(name, both, strlen(both)) == 0)
      length = strlen(both);
    else if (length && !is_among(name, length, sides))
      subject = otc_digest_bytes(subject, name, length);
  }
  return is_state ? subject : (otc_digest){0};
}

const otc_port *otc_model_past_of(const otc_model *model, size_t output) {
  const otc_port *present = otc_model_output(model, output), *found = NULL, *input;
  otc_digest subject = present ? subject_of(present->name) : (otc_digest){0};
  for (size_t i = 0; !otc_digest_equal(subject, (otc_digest){0}) && (input = otc_model_input(model, i));
       i++) {
    if (!otc_digest_equal(subject, subject_of(input->name))) continue;
    if (found) return NULL;
    found = input;
  }
  return found;
}
