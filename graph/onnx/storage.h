/* The snapshots of files, and the buffers that stored tensors live in. */
#pragma once
#include "base/digest.h"
#include "base/snapshot.h"

typedef struct {
  const uint8_t *data; /* never NULL */
  size_t size;
} otc_file_span;

typedef struct {
  const char *path; /* absolute */
  otc_snapshot snapshot;
} otc_loaded_file;

/* Start from {0}. */
typedef struct otc_model_storage {
  otc_arena arena;
  const char *folder; /* the main file's, with its final slash; "" for the working folder, NULL for none */
  const char *path;   /* of the main file */
  const char *comprehension_path; /* if the model is a .tc file, for errors that point into it */
  otc_file_span message;          /* that the model was read from */
  bool is_mostly_evicted;         /* as an ONNX model is, whose weights are laid out anew */
  OTC_LIST(otc_loaded_file) files;
  bool borrows_files; /* from a storage that outlives it */
  otc_table span_by_path, path_by_location;
  const struct otc_model_storage *first_reader; /* of the same message, whose copies of files still hold */
  OTC_LIST(void *) buffers;
  otc_table plain_bools; /* with only 0 and 1, so that each call of a function need not look again */
  size_t buffer_bytes;
  size_t sparse_bytes; /* that sparse tensors take as dense ones */
  /* A bundle's tensors, by the digest of the external location that its model gives them: a file span each.
   */
  otc_table lent;
  otc_table deferred; /* by address: those of them that are an otc_deferred */
} otc_storage;

/* What these three give lives until the storage is released. The caller adds the path to an error. */
otc_status otc_storage_map_main(otc_storage *storage, const char *path, otc_file_span *out);
/* `location` comes from the main file, and must stay within its folder, also through links. */
otc_status otc_storage_map_external(otc_storage *storage, const char *location, otc_file_span *out);
otc_status otc_storage_alloc(otc_storage *storage, size_t bytes, void **out);

bool otc_storage_defers(const otc_storage *storage, const void *data);

void otc_storage_release(otc_storage *storage);
