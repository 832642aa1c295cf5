/* Folders, and the numbered tensor files in them. */
#pragma once
#include <onnxtc.h>

typedef struct {
  char **paths;
  size_t count;
} path_list;

/* The entries whose names match a shell pattern, with input_2 before input_10. Free the list even on failure.
 */
bool list_folder(const char *folder, const char *pattern, path_list *out);
void free_paths(path_list *list);

typedef struct {
  DLManagedTensor *tensor;
  const char *name; /* as stored in the file, or "" */
  char *owned_name;
  char *stem; /* of a file in a folder, such as "input_ids" */
} tensor_file;

typedef struct {
  tensor_file *files;
  size_t count;
} tensor_files;

/* Reads every STEM_*.pb and STEM_*.npy, in order. Free the result even on failure. */
bool read_tensor_files(const char *folder, const char *stem, tensor_files *out);
void free_tensor_files(tensor_files *list);
/* Accepts NULL. */
void free_tensor(DLManagedTensor *tensor);
