#include "runtime/profile/peaks.h"

#include "runtime/profile/work.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A problem grows until it is as large as this, or one run takes so long that the device must be slow. */
enum { MIN_COPY_BYTES = 1 << 20, MAX_COPY_BYTES = 256 << 20, MIN_MATMUL_SIZE = 128, MAX_MATMUL_SIZE = 4096 };
enum { SLOW_COPY_MS = 100, SLOW_MATMUL_MS = 10, REPEATS = 5 };

/* One problem on the device. */
typedef struct probe {
  otc_device *device;
  otc_status (*run)(struct probe *probe);
  void *operands[OTC_CALL_SLOTS], *workspace; /* a copy is from x to y */
  void *kernel;                               /* of a copy, like the next */
  otc_launch launch;
  otc_routine *routine; /* of a matmul */
} probe;

static void free_memory(probe *p) {
  for (int slot = 0; slot < OTC_CALL_SLOTS; slot++) p->device->ops->free(p->device, p->operands[slot]);
  p->device->ops->free(p->device, p->workspace);
}

/* An untimed run goes before each, so that a GPU is busy while the timed one is enqueued. */
static otc_status best_time(probe *p, double *best_ms) {
  otc_device *device = p->device;
  *best_ms = INFINITY;
  for (int i = 0; i < REPEATS; i++) {
    double ms;
    OTC_TRY(p->run(p));
    OTC_TRY(device->ops->mark(device, 0));
    OTC_TRY(p->run(p));
    OTC_TRY(device->ops->mark(device, 1));
    OTC_TRY(device->ops->elapsed(device, 0, 1, &ms));
    *best_ms = fmin(*best_ms, ms);
  }
  return OTC_OK;
}

static double per_second(double amount, double ms) { return ms > 0 ? amount / ms * 1e3 : 0; }

/* Not zeros: the system maps untouched pages to one page, and a GPU multiplies zeros at a higher clock. */
static otc_status make_noise(otc_dtype type, size_t bytes, void **out) {
  enum { PERIOD = 1021 };
  otc_scalar values[PERIOD];
  for (int i = 0; i < PERIOD; i++) values[i].f = sin((double)i * i);
  OTC_TRY(otc_host_alloc(bytes, out));
  int64_t size = otc_dtypes[type].size, count = (int64_t)bytes / size;
  otc_store_scalars(type, *out, size, otc_min_i64(PERIOD, count), values);
  for (size_t done = (size_t)(PERIOD * size); done < bytes; done += done)
    memcpy((char *)*out + done, *out, done < bytes - done ? done : bytes - done);
  return OTC_OK;
}

/* ---- Copy ---- */

/* Written out, so that the generator's kernels are not measured against themselves. */
static const struct copy_kernel {
  const char *source;
  int threads;
  int64_t block_bytes;
  int passes; /* over its bytes */
} gpu_copy = {"extern \"C\" __global__ void __launch_bounds__(256) copy_probe(const float *x, float *y) {\n"
              "  int64 at = (int64)blockIdx.x * 4096 + threadIdx.x * 4;\n"
              "  float part[4][4];\n"
              "#pragma unroll\n"
              "  for (int i = 0; i < 4; i++) otc_load(part[i], x + at + i * 1024);\n"
              "#pragma unroll\n"
              "  for (int i = 0; i < 4; i++) otc_store(y + at + i * 1024, part[i]);\n"
              "}\n",
              256, 4096 * sizeof(float), 2},
  cpu_copy = {"void copy_probe(void *const *arguments, long long block) {\n"
              "  long long at = block * 262144;\n"
              "  __builtin_memcpy((char *)arguments[1] + at, (char *)arguments[0] + at, 262144);\n"
              "}\n",
              1, 262144, 2},
  cpu_read = {"void copy_probe(void *const *arguments, long long block) {\n"
              "  const otc_register *x = (const otc_register *)((char *)arguments[0] + block * 262144);\n"
              "  enum { QUARTER = 65536 / sizeof *x };\n"
              "  otc_register all = {0};\n"
              "  for (int i = 0; i < QUARTER; i++)\n"
              "    for (int part = 0; part < 4; part++) all |= x[part * QUARTER + i];\n"
              "  ((otc_register *)arguments[1])[block] = all;\n"
              "}\n",
              1, 262144, 1};

static otc_status load_copy_kernel(otc_engine *engine, const struct copy_kernel *copy, void **kernel) {
  otc_device *device = engine->device;
  otc_image image;
  OTC_TRY(otc_build_written(engine->compiler, engine->target.gpu, copy->source, &image));
  otc_status status = device->ops->load(device, &image, "copy_probe", kernel);
  free(image.data);
  return status;
}

static otc_status run_copy(probe *p) {
  void *arguments[] = {p->operands[OTC_CALL_X], p->operands[OTC_CALL_Y]};
  return p->device->ops->launch(p->device, p->kernel, &p->launch, arguments);
}

static otc_status time_copy(probe *p, const void *noise, size_t bytes, double *ms) {
  otc_device *device = p->device;
  OTC_TRY(device->ops->alloc(device, bytes, &p->operands[OTC_CALL_X]));
  OTC_TRY(device->ops->alloc(device, bytes, &p->operands[OTC_CALL_Y]));
  for (size_t at = 0; at < bytes; at += MIN_COPY_BYTES)
    OTC_TRY(device->ops->upload(device, (char *)p->operands[OTC_CALL_X] + at, noise, MIN_COPY_BYTES));
  return best_time(p, ms);
}

/* The last size counts, not the best: the smaller ones fit in caches. */
static otc_status measure_copy(otc_engine *engine, bool only_reads, double *rate) {
  const struct copy_kernel *copy = engine->target.gpu ? &gpu_copy : only_reads ? &cpu_read : &cpu_copy;
  void *kernel, *noise = NULL;
  OTC_TRY(load_copy_kernel(engine, copy, &kernel));
  otc_status status = make_noise(OTC_F32, MIN_COPY_BYTES, &noise);
  double ms = 0;
  for (int64_t bytes = MIN_COPY_BYTES; !status && bytes <= MAX_COPY_BYTES && ms < SLOW_COPY_MS; bytes *= 4) {
    probe p = {engine->device, run_copy, .kernel = kernel,
               .launch = {bytes / copy->block_bytes, copy->threads, 2}};
    status = time_copy(&p, noise, (size_t)bytes, &ms);
    if (!status) *rate = per_second(copy->passes * (double)bytes, ms);
    free_memory(&p);
  }
  free(noise);
  engine->device->ops->unload(engine->device, kernel);
  return status;
}

/* ---- Matmul ---- */

static otc_status run_matmul(probe *p) { return p->routine->run(p->routine, p->operands, p->workspace); }

static otc_status place(otc_device *device, const void *data, size_t bytes, void **out) {
  OTC_TRY(device->ops->alloc(device, bytes, out));
  return device->ops->upload(device, *out, data, bytes);
}

static otc_status place_weights(probe *p, const otc_tensor *weights) {
  size_t packed_bytes = p->routine->packed_bytes;
  if (!packed_bytes)
    return place(p->device, weights->data, otc_tensor_bytes(weights), &p->operands[OTC_CALL_W]);
  void *packed;
  OTC_TRY(otc_host_alloc(packed_bytes, &packed));
  otc_status status = p->routine->pack(p->routine, weights, packed);
  if (!status) status = place(p->device, packed, packed_bytes, &p->operands[OTC_CALL_W]);
  free(packed);
  return status;
}

static otc_status time_matmul(probe *p, const otc_call *call, double *ms) {
  otc_device *device = p->device;
  otc_tensor matrix = otc_tensor_dense(call->dtype, &call->operands[OTC_CALL_X].shape, NULL);
  size_t bytes = otc_tensor_bytes(&matrix);
  OTC_TRY(device->ops->alloc(device, bytes, &p->operands[OTC_CALL_Y]));
  if (p->routine->workspace_bytes)
    OTC_TRY(device->ops->alloc(device, p->routine->workspace_bytes, &p->workspace));
  OTC_TRY(make_noise(call->dtype, bytes, &matrix.data));
  otc_status status = place(device, matrix.data, bytes, &p->operands[OTC_CALL_X]);
  if (!status) status = place_weights(p, &matrix);
  free(matrix.data);
  return status ? status : best_time(p, ms);
}

static otc_call square_matmul(const otc_engine *engine, otc_dtype type, int64_t size) {
  otc_call call = {OTC_MATMUL, type, .constant_weights = true, .allow_tf32 = engine->target.allow_tf32};
  call.operands[OTC_CALL_X] = call.operands[OTC_CALL_W] = call.operands[OTC_CALL_Y] =
      (otc_operand){true, {2, {size, size}}, {size, 1}};
  return call;
}

static otc_status measure_matmul(otc_engine *engine, otc_dtype type, double *rate) {
  otc_device *device = engine->device;
  double ms = 0;
  for (int64_t size = MIN_MATMUL_SIZE; size <= MAX_MATMUL_SIZE && ms < SLOW_MATMUL_MS; size *= 2) {
    otc_call call = square_matmul(engine, type, size);
    probe p = {device, run_matmul};
    otc_library *library;
    OTC_TRY(device->ops->library(device, &call, &library));
    if (library) OTC_TRY(library->prepare(library, &call, &p.routine));
    if (!p.routine) break;
    otc_status status = time_matmul(&p, &call, &ms);
    free_memory(&p);
    p.routine->destroy(p.routine);
    OTC_TRY(status);
    *rate = fmax(*rate, per_second((double)otc_call_flops(&call), ms));
  }
  return OTC_OK;
}

typedef struct {
  otc_engine *engine;
  otc_dtype type; /* of a matmul; none for a copy */
  double *rate;
  bool only_reads;
} measurement;

static otc_status measure(void *context) {
  const measurement *m = context;
  if (m->type) return measure_matmul(m->engine, m->type, m->rate);
  return otc_can_compile(m->engine) ? measure_copy(m->engine, m->only_reads, m->rate) : OTC_OK;
}

otc_status otc_measure_copy(otc_engine *engine, bool only_reads, double *bytes_per_second) {
  if (!engine->device) return OTC_OK;
  return otc_engine_do(engine, measure, &(measurement){engine, .rate = bytes_per_second, only_reads});
}

otc_status otc_measure_matmul(otc_engine *engine, otc_dtype type, double *flops_per_second) {
  if (!engine->device || !otc_is_float(type)) return OTC_OK;
  return otc_engine_do(engine, measure, &(measurement){engine, type, flops_per_second});
}
