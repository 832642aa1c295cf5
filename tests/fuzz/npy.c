/* Files of tensors: .npy, TensorProto and .npz. */
#include "targets.h"

#include "cli/archives.h"
#include "cli/report.h"
#include <assert.h>
#include <string.h>

/* Reads every element. */
static void look_at(const DLManagedTensor *tensor) {
  assert(succeeded(otc_tensor_compare(&tensor->dl_tensor, &tensor->dl_tensor, 0, 0)));
}

static void read_npz(const uint8_t *data, size_t size) {
  tensor_files arrays;
  read_archive(as_file(data, size), &arrays);
  for (size_t i = 0; i < arrays.count; i++) look_at(arrays.files[i].tensor);
  free_tensor_files(&arrays);
  forget_failure();
}

void fuzz_npy(const uint8_t *data, size_t size) {
  DLManagedTensor *tensor = NULL;
  /* From memory where possible, since AddressSanitizer does not see a read past the end of a mapping. */
  if (size >= 2 && memcmp(data, "PK", 2) == 0)
    read_npz(data, size);
  else if (size && *data == 0x93)
    succeeded(otc_tensor_read_memory(data, size, &tensor));
  else
    succeeded(otc_tensor_read(as_file(data, size), &tensor, NULL));
  if (tensor) look_at(tensor);
  free_tensor(tensor);
}
