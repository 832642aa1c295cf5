#include "targets.h"

#include "base/arena.h"
#include "base/tensor.h"
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OPEN_SIZE = 3, MAX_FILLED_ELEMENTS = 1 << 14 };

bool succeeded(otc_status status) {
  assert(*otc_status_message(status));
  if (status && getenv("FUZZ_SHOW_ERRORS")) fprintf(stderr, "refused: %s\n", otc_status_message(status));
  otc_status_free(status);
  return !status;
}

const char *as_file(const uint8_t *data, size_t size) {
  static int descriptor = -1;
  static char path[32];
  if (descriptor < 0) descriptor = memfd_create("input", 0);
  if (ftruncate(descriptor, 0) || pwrite(descriptor, data, size, 0) != (ssize_t)size) abort();
  snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  return path;
}

/* Small numbers, which are often valid as indices, axes and sizes. */
static void fill(otc_arena *arena, otc_tensor *tensor) {
  tensor->data = otc_arena_alloc(arena, otc_tensor_bytes(tensor));
  for (int64_t i = 0; i < otc_shape_count(&tensor->shape); i++) {
    otc_scalar value = otc_cast_scalar((otc_scalar){.i = (i + 1) % 3}, OTC_I64, tensor->dtype);
    otc_store_scalars(tensor->dtype, (char *)tensor->data + i * otc_dtypes[tensor->dtype].size, 0, 1, &value);
  }
}

/* Whether it could be given data. */
static bool bind(otc_session *session, const otc_port *port, otc_arena *arena) {
  otc_shape shape = {port->rank < 0 ? 1 : port->rank};
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = port->rank < 0 || port->shape[axis] < 0 ? OPEN_SIZE : port->shape[axis];
  otc_tensor tensor = {port->type.bits ? otc_dtype_from_dlpack(port->type) : OTC_F32, shape};
  bool is_valid = succeeded(otc_shape_check(&shape));
  if (is_valid) otc_row_major_strides(&shape, tensor.strides);
  if (is_valid && otc_shape_count(&shape) <= MAX_FILLED_ELEMENTS) fill(arena, &tensor);
  DLTensor view = otc_tensor_to_dlpack(&tensor);
  return succeeded(otc_session_bind(session, port->name, &view)) && tensor.data;
}

void interpret(const otc_model *model) {
  otc_options options = OTC_OPTIONS_INIT;
  options.device = "ref";
  otc_session *session;
  if (!succeeded(otc_session_create(model, &options, &session))) return;
  otc_arena arena = {0};
  bool has_data = true;
  const otc_port *port;
  for (size_t i = 0; (port = otc_model_input(model, i)); i++)
    if (!port->has_default) has_data &= bind(session, port, &arena);
  succeeded(has_data ? otc_session_run(session) : otc_session_plan(session));
  otc_session_free(session);
  otc_arena_release(&arena);
}
