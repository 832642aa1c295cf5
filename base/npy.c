/* A file is the magic, two version bytes, the header's length, the header and the elements. The header is a
 * Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "base/npy.h"

#include "base/apply.h"
#include "base/text.h"
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof MAGIC - 1, LENGTH_OFFSET = MAGIC_BYTES + 2, HEADER_ALIGNMENT = 64 };

typedef struct {
  otc_dtype dtype;
  bool big_endian, fortran_order, has_order, has_shape;
  otc_shape shape;
} npy_header;

static void skip_spaces(const char **at) { *at += strspn(*at, " \t\r\n"); }

static bool accept_token(const char **at, const char *token) {
  skip_spaces(at);
  if (strncmp(*at, token, strlen(token)) != 0) return false;
  *at += strlen(token);
  return true;
}

static otc_status malformed(const char *expected) {
  return otc_fail("the .npy header is malformed: expected %s", expected);
}

typedef struct {
  char text[32];
} short_string;

static otc_status parse_string(const char **at, short_string *out) {
  if (!accept_token(at, "'") && !accept_token(at, "\"")) return malformed("a string");
  const char *end = strchr(*at, (*at)[-1]);
  if (!end) return malformed("a closing quote");
  snprintf(out->text, sizeof out->text, "%.*s", (int)otc_min_i64(end - *at, sizeof out->text - 1), *at);
  *at = end + 1;
  return OTC_OK;
}

static otc_status parse_type(const char **at, npy_header *header) {
  if (accept_token(at, "[")) return otc_fail("structured NumPy types are not supported");
  short_string descr = {0};
  OTC_TRY(parse_string(at, &descr));
  header->big_endian = *descr.text == '>';
  const char *code = descr.text + (*descr.text && strchr("<>|=", *descr.text));
  for (otc_dtype dtype = OTC_BOOL; dtype < OTC_INDEX; dtype++) {
    const char ours[] = {otc_dtypes[dtype].kind, (char)('0' + otc_dtypes[dtype].size), 0};
    if (dtype == OTC_BF16 || strcmp(code, ours) != 0) continue;
    header->dtype = dtype;
    return OTC_OK;
  }
  return otc_fail("NumPy type '%s' is not supported; expected bool, an integer, or float16, 32 or 64",
                  descr.text);
}

static otc_status parse_order(const char **at, npy_header *header) {
  header->has_order = true;
  header->fortran_order = accept_token(at, "True");
  return header->fortran_order || accept_token(at, "False") ? OTC_OK : malformed("True or False");
}

static otc_status parse_shape(const char **at, npy_header *header) {
  otc_shape shape = {0};
  if (!accept_token(at, "(")) return malformed("a tuple as the shape");
  while (!accept_token(at, ")")) {
    if (!isdigit((unsigned char)**at)) return malformed("a size");
    if (shape.rank == OTC_MAX_RANK) return otc_fail("ranks above %d are not supported", OTC_MAX_RANK);
    shape.dims[shape.rank++] = strtoll(*at, (char **)at, 10);
    accept_token(at, "L"); /* Python 2's long integers */
    if (!accept_token(at, ",") && **at != ')') return malformed("',' or ')'");
  }
  header->has_shape = true;
  header->shape = shape;
  return otc_shape_check(&shape);
}

static otc_status parse_entry(const char **at, npy_header *header) {
  short_string key = {0};
  OTC_TRY(parse_string(at, &key));
  if (!accept_token(at, ":")) return malformed("':'");
  if (strcmp(key.text, "descr") == 0) return parse_type(at, header);
  if (strcmp(key.text, "fortran_order") == 0) return parse_order(at, header);
  if (strcmp(key.text, "shape") == 0) return parse_shape(at, header);
  return otc_fail("the .npy header has the unknown key '%s'", key.text);
}

static otc_status parse_header(const char *at, npy_header *header) {
  if (!accept_token(&at, "{")) return malformed("'{'");
  while (!accept_token(&at, "}")) {
    OTC_TRY(parse_entry(&at, header));
    if (!accept_token(&at, ",") && *at != '}') return malformed("',' or '}'");
  }
  if (!header->dtype || !header->has_order || !header->has_shape)
    return malformed("'descr', 'fortran_order' and 'shape'");
  return OTC_OK;
}

static otc_status read_header(const uint8_t *file, size_t size, npy_header *header, size_t *end) {
  if (size < LENGTH_OFFSET + sizeof(uint32_t)) return otc_fail("the file is truncated within its header");
  int major = file[MAGIC_BYTES], minor = file[MAGIC_BYTES + 1];
  if (major < 1 || major > 3 || minor)
    return otc_fail(".npy version %d.%d is not supported; expected 1.0, 2.0 or 3.0", major, minor);
  size_t length_bytes = major == 1 ? 2 : 4, start = LENGTH_OFFSET + length_bytes, length = 0;
  for (size_t i = 0; i < length_bytes; i++) length |= (size_t)file[LENGTH_OFFSET + i] << 8 * i;
  if (length > size - start) return otc_fail("the file is truncated within its header");
  *end = start + length;
  char *text = strndup((const char *)file + start, length);
  if (!text) return otc_fail("out of memory");
  otc_status status = parse_header(text, header);
  free(text);
  return status;
}

static void swap_bytes(const otc_tensor *tensor) {
  size_t size = (size_t)otc_dtypes[tensor->dtype].size;
  uint8_t *end = (uint8_t *)tensor->data + otc_tensor_bytes(tensor);
  for (uint8_t *element = tensor->data; element < end; element += size) {
    for (size_t i = 0; i < size / 2; i++) {
      uint8_t low = element[i];
      element[i] = element[size - 1 - i];
      element[size - 1 - i] = low;
    }
  }
}

bool otc_is_npy(const void *file, size_t size) {
  return size >= MAGIC_BYTES && memcmp(file, MAGIC, MAGIC_BYTES) == 0;
}

otc_status otc_npy_read(const void *file, size_t size, otc_tensor *out) {
  if (!otc_is_npy(file, size))
    return otc_fail("this is not a .npy file: it does not start with NumPy's magic");
  npy_header header = {0};
  size_t start = 0;
  OTC_TRY(read_header(file, size, &header, &start));
  otc_tensor stored = otc_tensor_dense(header.dtype, &header.shape, (char *)file + start);
  size_t bytes = otc_tensor_bytes(&stored);
  if (size - start != bytes)
    return otc_fail("the file is %s: %s%s needs %zu bytes, but %zu follow the header",
                    size - start < bytes ? "truncated" : "too long", otc_dtypes[header.dtype].name,
                    otc_shape_text(&header.shape).text, bytes, size - start);
  for (int axis = 0; header.fortran_order && axis < header.shape.rank; axis++)
    stored.strides[axis] = axis ? stored.strides[axis - 1] * header.shape.dims[axis - 1] : 1;
  OTC_TRY(otc_tensor_alloc(header.dtype, &header.shape, out));
  otc_tensor_copy(out, &stored);
  if (header.big_endian) swap_bytes(out);
  /* Any byte but 0 means true to NumPy, while kernels rely on 1. */
  uint8_t *bools = header.dtype == OTC_BOOL ? out->data : NULL;
  for (size_t i = 0; bools && i < bytes; i++) bools[i] = bools[i] != 0;
  return OTC_OK;
}

otc_status otc_npy_check_writable(const otc_tensor *tensor) {
  if (tensor->dtype != OTC_BF16 && !otc_is_small(tensor->dtype)) return OTC_OK;
  return otc_fail("the .npy format has no %s; use .pb", otc_dtypes[tensor->dtype].name);
}

void otc_npy_write(FILE *file, const otc_tensor *tensor) {
  const otc_dtype_info *type = &otc_dtypes[tensor->dtype];
  otc_text header = {0};
  otc_text_printf(&header, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
                  type->size > 1 ? '<' : '|', type->kind, type->size);
  for (int axis = 0; axis < tensor->shape.rank; axis++)
    otc_text_printf(&header, "%s%" PRId64, axis ? ", " : "", tensor->shape.dims[axis]);
  otc_text_printf(&header, "%s), }", tensor->shape.rank == 1 ? "," : "");
  int start = LENGTH_OFFSET + sizeof(uint16_t);
  int length = (int)otc_ceil_div(start + (int)header.size + 1, HEADER_ALIGNMENT) * HEADER_ALIGNMENT - start;
  fprintf(file, "%s%c%c%c%c%-*s\n", MAGIC, 1, 0, length & 0xff, length >> 8, length - 1, header.data);
  otc_text_release(&header);
  if (otc_tensor_bytes(tensor)) fwrite(tensor->data, 1, otc_tensor_bytes(tensor), file);
}
