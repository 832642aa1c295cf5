/* The public functions on host tensors. */
#include "base/apply.h"
#include "base/compare.h"
#include "base/npy.h"
#include "base/replacement.h"
#include "base/small_types.h"
#include "graph/onnx/tensor_proto.h"
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *otc_type_name(DLDataType type) {
  otc_dtype dtype = otc_dtype_from_dlpack(type);
  return dtype ? otc_dtypes[dtype].name : NULL;
}

/* ---- Tensors that the caller owns ---- */

typedef struct {
  DLManagedTensor managed;
  otc_tensor tensor;
  char name[];
} owned_tensor;

static void delete_owned(DLManagedTensor *managed) {
  owned_tensor *owned = managed->manager_ctx;
  free(owned->tensor.data);
  free(owned);
}

/* Takes the tensor's data, even if it fails. */
static otc_status hand_over(const otc_tensor *tensor, const char *name, DLManagedTensor **out) {
  size_t name_bytes = strlen(name) + 1;
  owned_tensor *owned = malloc(sizeof *owned + name_bytes);
  if (!owned) {
    free(tensor->data);
    return otc_fail("out of memory");
  }
  owned->tensor = *tensor;
  owned->managed = (DLManagedTensor){otc_tensor_to_dlpack(&owned->tensor), owned, delete_owned};
  memcpy(owned->name, name, name_bytes);
  *out = &owned->managed;
  return OTC_OK;
}

static otc_status dense_copy(const otc_tensor *tensor, otc_tensor *out) {
  OTC_TRY(otc_tensor_alloc(tensor->dtype, &tensor->shape, out));
  otc_tensor_copy(out, tensor);
  return OTC_OK;
}

/* ---- Files ---- */

static bool has_extension(const char *path, const char *extension) {
  const char *dot = strrchr(path, '.');
  return dot && strcasecmp(dot, extension) == 0;
}

static otc_status read_file(otc_storage *storage, const char *path, DLManagedTensor **out) {
  otc_file_span file;
  otc_tensor tensor;
  const char *name = "";
  OTC_TRY(otc_storage_map_main(storage, path, &file));
  if (otc_is_npy(file.data, file.size) || has_extension(path, ".npy")) {
    OTC_TRY(otc_npy_read(file.data, file.size, &tensor));
  } else {
    otc_tensor stored;
    OTC_TRY(otc_proto_read_file(storage, file, &stored, &name));
    OTC_TRY(dense_copy(&stored, &tensor));
  }
  return hand_over(&tensor, name, out);
}

otc_status otc_tensor_read(const char *path, DLManagedTensor **out, const char **name) {
  OTC_REQUIRE(path && out);
  *out = NULL;
  otc_storage storage = {0};
  otc_status status = read_file(&storage, path, out);
  otc_storage_release(&storage);
  if (name) *name = *out ? ((owned_tensor *)(*out)->manager_ctx)->name : "";
  return status ? otc_context(status, "%s", path) : OTC_OK;
}

otc_status otc_tensor_read_memory(const void *data, size_t size, DLManagedTensor **out) {
  OTC_REQUIRE(data && out);
  *out = NULL;
  otc_tensor tensor;
  OTC_TRY(otc_npy_read(data, size, &tensor));
  return hand_over(&tensor, "", out);
}

static otc_status print_tensor(FILE *file, const char *path, const char *name, const otc_tensor *tensor) {
  if (!has_extension(path, ".npy")) return otc_proto_write_file(file, name, tensor);
  otc_npy_write(file, tensor);
  return OTC_OK;
}

static otc_status write_dense(const char *path, const char *name, const otc_tensor *tensor) {
  otc_replacement file = {0};
  otc_status status = otc_begin_output(&file, path);
  if (!status) status = print_tensor(file.stream, path, name, tensor);
  if (!status) status = otc_commit_replacement(&file);
  otc_end_replacement(&file);
  return status;
}

static otc_status check_writable(const char *path, const DLTensor *tensor, otc_tensor *view) {
  OTC_TRY(otc_tensor_from_dlpack(tensor, view));
  if (has_extension(path, ".npy")) return otc_npy_check_writable(view);
  if (has_extension(path, ".pb")) return otc_proto_check_writable(view);
  return otc_fail("expected the extension .npy or .pb");
}

otc_status otc_tensor_write(const char *path, const char *name, const DLTensor *tensor) {
  OTC_REQUIRE(path);
  otc_tensor view, copy;
  OTC_TRY(check_writable(path, tensor, &view), "%s", path);
  if (otc_tensor_is_dense(&view)) return write_dense(path, name, &view);
  OTC_TRY(dense_copy(&view, &copy), "%s", path);
  otc_status status = write_dense(path, name, &copy);
  free(copy.data);
  return status;
}

/* ---- Scalars from text ---- */

static otc_status parse_bool(const char *text, otc_scalar *value) {
  value->i = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
  if (value->i || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0) return OTC_OK;
  return otc_fail("expected true, false, 1 or 0, got '%s'", text);
}

static otc_status parse_integer(otc_dtype dtype, const char *text, otc_scalar *value) {
  bool negative = *text == '-';
  const char *digits = text + (negative || *text == '+');
  if (!*digits || digits[strspn(digits, "0123456789")])
    return otc_fail("expected an integer, got '%s'", text);
  errno = 0;
  uint64_t magnitude = strtoull(digits, NULL, 10), highest = (uint64_t)otc_highest(dtype).i;
  int64_t lowest = otc_lowest(dtype).i;
  if (errno || magnitude > (negative ? -(uint64_t)lowest : highest))
    return otc_fail("%s is outside the range of %s, %" PRId64 " to %" PRIu64, text, otc_dtypes[dtype].name,
                    lowest, highest);
  value->i = (int64_t)(negative ? -magnitude : magnitude);
  return OTC_OK;
}

static otc_status parse_float(otc_dtype dtype, const char *text, otc_scalar *value) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); /* the caller's may have a decimal comma */
  if (!plain) return otc_fail("out of memory");
  char *end;
  errno = 0;
  value->f = strtod_l(text, &end, plain);
  bool written_as_infinity = isinf(value->f) && !errno;
  freelocale(plain);
  if (end == text || *end || isspace((unsigned char)*text))
    return otc_fail("expected a number, got '%s'", text);
  if (otc_is_small(dtype) ? !otc_small_float_spans(dtype, value->f)
                          : isinf(otc_cast_scalar(*value, OTC_F64, dtype).f) && !written_as_infinity)
    return otc_fail("%s is outside the range of %s", text, otc_dtypes[dtype].name);
  return OTC_OK;
}

otc_status otc_tensor_parse(DLDataType type, const char *text, DLManagedTensor **out) {
  OTC_REQUIRE(text && out);
  *out = NULL;
  otc_dtype dtype = otc_dtype_from_dlpack(type);
  if (!dtype) return otc_fail("DLPack type %d of %d bits is not supported", type.code, type.bits);
  otc_scalar value;
  OTC_TRY(dtype == OTC_BOOL     ? parse_bool(text, &value)
          : otc_is_float(dtype) ? parse_float(dtype, text, &value)
                                : parse_integer(dtype, text, &value));
  otc_tensor tensor;
  OTC_TRY(otc_tensor_alloc(dtype, &(otc_shape){0}, &tensor));
  otc_store_scalars(dtype, tensor.data, 0, 1, &value);
  return hand_over(&tensor, "", out);
}

/* ---- Other types ---- */

static bool survives(otc_scalar value, otc_dtype from, otc_dtype to) {
  otc_scalar converted = otc_cast_scalar(value, from, to);
  if (otc_is_float(from) && otc_is_small(to)) return otc_small_float_spans(to, value.f);
  if (otc_is_float(from)) return !isinf(converted.f) || isinf(value.f);
  return converted.i == value.i && (value.i >= 0 || otc_is_unsigned(from) == otc_is_unsigned(to));
}

otc_status otc_tensor_convert(const DLTensor *tensor, DLDataType type, DLManagedTensor **out) {
  OTC_REQUIRE(out);
  *out = NULL;
  otc_tensor from, to;
  otc_dtype dtype = otc_dtype_from_dlpack(type);
  OTC_TRY(otc_tensor_from_dlpack(tensor, &from));
  if (!dtype || dtype == OTC_BOOL || from.dtype == OTC_BOOL ||
      otc_is_float(dtype) != otc_is_float(from.dtype))
    return otc_fail("%s can be converted only to another type of its kind", otc_dtypes[from.dtype].name);
  for (int64_t i = 0, count = otc_shape_count(&from.shape); i < count; i++)
    if (!survives(otc_tensor_get(&from, i), from.dtype, dtype))
      return otc_fail("element %" PRId64 " is %.17g, which does not fit in %s", i,
                      otc_cast_scalar(otc_tensor_get(&from, i), from.dtype, OTC_F64).f,
                      otc_dtypes[dtype].name);
  OTC_TRY(otc_tensor_alloc(dtype, &from.shape, &to));
  otc_tensor_copy(&to, &from);
  return hand_over(&to, "", out);
}

/* ---- Elements ---- */

double otc_tensor_element(const DLTensor *tensor, int64_t position) {
  otc_tensor view;
  otc_status status = otc_tensor_from_dlpack(tensor, &view);
  bool readable = !status && position >= 0 && position < otc_shape_count(&view.shape);
  otc_status_free(status);
  return readable ? otc_cast_scalar(otc_tensor_get(&view, position), view.dtype, OTC_F64).f : NAN;
}

otc_status otc_tensor_compare(const DLTensor *actual, const DLTensor *expected, double rtol, double atol) {
  otc_tensor actual_view, expected_view;
  OTC_TRY(otc_tensor_from_dlpack(actual, &actual_view), "the actual tensor");
  OTC_TRY(otc_tensor_from_dlpack(expected, &expected_view), "the expected tensor");
  return otc_compare(&actual_view, &expected_view, rtol, atol);
}
