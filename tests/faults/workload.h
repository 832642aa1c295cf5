/* A model with its inputs and right outputs, used through the public API alone. */
#pragma once
#include "onnxtc.h"

enum { MAX_PORTS = 16, MAX_DATA_SETS = 64 };

typedef struct {
  DLManagedTensor *inputs[MAX_PORTS], *outputs[MAX_PORTS];
} data_set;

typedef struct {
  const char *path;
  otc_options options;
  int set_count;
  data_set sets[MAX_DATA_SETS];
} workload;

/* Prints the message and ends the process with status 1. */
__attribute__((noreturn, format(printf, 1, 2))) void give_up(const char *format, ...);
void require_success(otc_status status);

/* The data sets are the folders 0, 1, ... beside the model, with input_N.npy and output_N.npy. */
void read_workload(const char *device, const char *path, workload *out);
otc_status bind_inputs(const otc_model *model, otc_session *session, const data_set *set);
void require_right_outputs(const otc_session *session, const data_set *set);
/* Binds and runs. A wrong result ends the process. */
otc_status run_data_set(const otc_model *model, otc_session *session, const data_set *set);
