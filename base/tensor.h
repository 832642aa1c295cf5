/* Shapes, and strided tensors in host memory. */
#pragma once
#include "base/dtype.h"
#include "base/size.h"

enum { OTC_MAX_RANK = 12, OTC_HOST_ALIGNMENT = 64 };

/* Only a graph's shapes and strides can be symbolic, never a tensor's. */
typedef struct {
  int rank;
  otc_size dims[OTC_MAX_RANK];
} otc_shape;

/* A view: it does not own `data`. Strides count elements, and may be zero or negative. */
typedef struct {
  otc_dtype dtype;
  otc_shape shape;
  int64_t strides[OTC_MAX_RANK];
  void *data;
} otc_tensor;

static inline int64_t otc_min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t otc_max_i64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t otc_gcd(int64_t a, int64_t b) { return b ? otc_gcd(b, a % b) : a < 0 ? -a : a; }
static inline int64_t otc_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

static inline bool otc_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
  return a && b && (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

#define OTC_MAX_ELEMENTS (INT64_C(1) << 48)

/* Fails on a negative size or one so large that index arithmetic could overflow, and so on a symbolic one.
 * The other functions expect shapes that have passed. */
otc_status otc_shape_check(const otc_shape *shape);
otc_size otc_shape_count(const otc_shape *shape);
bool otc_shape_equal(const otc_shape *a, const otc_shape *b);
void otc_row_major_strides(const otc_shape *shape, otc_size *strides);
/* The same, but with `axis` outermost. */
void otc_growing_strides(const otc_shape *shape, int axis, otc_size *strides);
bool otc_shape_is_symbolic(const otc_shape *shape);
/* With the present value of each size. */
otc_shape otc_shape_value(const otc_shape *shape);
/* Whether two sets of strides place every element alike: axes of size 1 do not matter. */
bool otc_strides_equal(const otc_shape *shape, const otc_size *a, const otc_size *b);

/* "[2,3]", for messages: printf("%s", otc_shape_text(&shape).text). */
typedef struct {
  char text[21 * OTC_MAX_RANK + 3];
} otc_shape_label;
otc_shape_label otc_shape_text(const otc_shape *shape);
/* The same, but symbolic sizes as expressions rather than values. */
void otc_shape_print(const otc_shape *shape, otc_text *out);

/* Aligned to OTC_HOST_ALIGNMENT and never NULL on success; release it with free(). */
otc_status otc_host_alloc(size_t bytes, void **out);

otc_tensor otc_tensor_dense(otc_dtype dtype, const otc_shape *shape, void *data);
/* A dense tensor whose data the caller frees. */
otc_status otc_tensor_alloc(otc_dtype dtype, const otc_shape *shape, otc_tensor *out);
bool otc_tensor_is_dense(const otc_tensor *tensor);
size_t otc_tensor_bytes(const otc_tensor *tensor);
/* The element at a row-major position. */
otc_scalar otc_tensor_get(const otc_tensor *tensor, int64_t position);

/* Views a caller's tensor, refusing what is not in host memory or has a type or rank that we lack. */
otc_status otc_tensor_from_dlpack(const DLTensor *tensor, otc_tensor *out);
/* The result points into `tensor`. */
DLTensor otc_tensor_to_dlpack(otc_tensor *tensor);
