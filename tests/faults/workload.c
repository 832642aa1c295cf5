#include "tests/faults/workload.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void give_up(const char *format, ...) {
  va_list args;
  va_start(args, format);
  vfprintf(stderr, format, args);
  va_end(args);
  fputc('\n', stderr);
  fflush(NULL);
  _exit(EXIT_FAILURE);
}

void require_success(otc_status status) {
  if (status) give_up("unexpected failure: %s", otc_status_message(status));
}

static int read_tensors(const char *model, int set, const char *kind, DLManagedTensor **out) {
  int folder_length = (int)(strrchr(model, '/') - model), count = 0;
  for (; count < MAX_PORTS - 1; count++) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/%d/%s_%d.npy", folder_length, model, set, kind, count);
    if (access(path, F_OK)) break;
    require_success(otc_tensor_read(path, &out[count], NULL));
  }
  return count;
}

void read_workload(const char *device, const char *path, workload *out) {
  /* The simulator's sanitizers would slow every compiler down. */
  unsetenv("LD_PRELOAD");
  *out = (workload){path, {sizeof(otc_options), device, .threads = 1}};
  for (data_set *set = out->sets; set < out->sets + MAX_DATA_SETS; set++, out->set_count++) {
    if (!read_tensors(path, out->set_count, "output", set->outputs)) break;
    read_tensors(path, out->set_count, "input", set->inputs);
  }
  if (!out->set_count) give_up("%s has no data sets", path);
}

otc_status bind_inputs(const otc_model *model, otc_session *session, const data_set *set) {
  otc_status status = OTC_OK;
  for (size_t i = 0; !status && set->inputs[i]; i++)
    status = otc_session_bind(session, otc_model_input(model, i)->name, &set->inputs[i]->dl_tensor);
  return status;
}

void require_right_outputs(const otc_session *session, const data_set *set) {
  for (size_t i = 0; set->outputs[i]; i++) {
    otc_status wrong =
        otc_tensor_compare(otc_session_output(session, i), &set->outputs[i]->dl_tensor, 1e-4, 1e-5);
    if (wrong) give_up("output %zu is wrong: %s", i, otc_status_message(wrong));
  }
}

otc_status run_data_set(const otc_model *model, otc_session *session, const data_set *set) {
  otc_status status = bind_inputs(model, session, set);
  if (!status) status = otc_session_run(session);
  if (!status) require_right_outputs(session, set);
  return status;
}
