/* What a decoder is given at each step. An input's part follows from its name. */
#pragma once
#include "../arguments.h"

typedef struct {
  const otc_model *model;
  int64_t batch, prompt, past; /* the last two in tokens, at the first step */
  arguments request;           /* the user's, with every size that a decoder needs */
  struct step_input *inputs;
  size_t count;
} decoder_inputs;

/* The caller releases `out`, also after a failure. */
bool find_decoder_inputs(const otc_model *model, const arguments *request, decoder_inputs *out);
void release_decoder_inputs(decoder_inputs *inputs);
/* For a step that adds `count` tokens to `past`. The first also starts the cache anew. */
bool bind_step(decoder_inputs *inputs, otc_session *session, int64_t past, int64_t count, bool is_first);
