/* Finds shapes and values for the inputs that a command line leaves out. */
#pragma once
#include "arguments.h"
#include "tensor_files.h"

typedef struct {
  const otc_port *port;
  DLTensor given; /* what is bound, if `is_given` */
  bool is_given, is_carried;
  DLManagedTensor *owned; /* from --input or --set */
  int64_t *random_shape;  /* from --shape, or settled last */
  int random_rank;
} model_input;

typedef struct {
  otc_session *session;
  model_input *items;
  size_t count;
  tensor_files folder;
} bound_inputs;

bool is_missing(const model_input *input);
/* Binds each input that is not given: as a bundle was exported, or else at random. */
bool bind_missing(bound_inputs *inputs, const otc_model *model, const arguments *request);
