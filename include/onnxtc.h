/* onnx-tc: compile and run ONNX models.
 *
 * Load a model, create a session on a device, bind the inputs, run, read the outputs. A session serves one
 * thread at a time; a model serves any number of sessions and threads, which share its weights. The library
 * allocates every struct here except otc_options, so fields may be appended. */
#ifndef ONNXTC_H
#define ONNXTC_H

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

const char *otc_version(void);

/* ---- Errors: NULL is success; the caller frees anything else. ---- */

typedef struct otc_error *otc_status;
#define OTC_OK ((otc_status)NULL)

const char *otc_status_message(otc_status status);
void otc_status_free(otc_status status);

/* ---- Dense tensors in host memory. Free a DLManagedTensor with its deleter. ---- */

/* "float32", "int64", ...; NULL for a type that onnx-tc lacks. */
const char *otc_type_name(DLDataType type);
/* Reads a .npy or TensorProto (.pb) file. `*name` is the stored name or "", and lives as long as `*out`. */
otc_status otc_tensor_read(const char *path, DLManagedTensor **out, const char **name);
/* The same for the bytes of a .npy file. */
otc_status otc_tensor_read_memory(const void *data, size_t size, DLManagedTensor **out);
/* Between floats, which round, or between integers. It fails if a value is beyond the type's range. */
otc_status otc_tensor_convert(const DLTensor *tensor, DLDataType type, DLManagedTensor **out);
/* Writes a .npy or .pb file, as the path's extension says. Only .pb stores the name. */
otc_status otc_tensor_write(const char *path, const char *name, const DLTensor *tensor);
/* A tensor of rank 0 from text such as "3", "-1.5e-3" or "true". */
otc_status otc_tensor_parse(DLDataType type, const char *text, DLManagedTensor **out);
/* The element at a row-major position. */
double otc_tensor_element(const DLTensor *tensor, int64_t position);
/* Fails, saying where, unless types and shapes match, integers are equal and floats are within
 * atol + rtol * |expected|. NaN equals NaN. */
otc_status otc_tensor_compare(const DLTensor *actual, const DLTensor *expected, double rtol, double atol);

/* ---- Models ---- */

typedef struct otc_model otc_model;

/* An input or output as the model declares it. */
typedef struct {
  const char *name;
  DLDataType type;              /* no bits when undeclared or unsupported */
  int rank;                     /* -1 when undeclared */
  const int64_t *shape;         /* -1 for a size that is not fixed */
  const char *const *dim_names; /* per axis: its symbolic name, or NULL */
  bool has_default;
} otc_port;

typedef struct {
  const char *node, *op_type, *reason;
} otc_unsupported;

/* The values that a size of the inputs may have: the axes of that name, or the unnamed axis "INPUT[AXIS]". */
typedef struct {
  const char *name;
  int64_t low, high; /* both included */
} otc_size_range;

/* A target and a set of input shapes that a bundle can run without compiling. */
typedef struct {
  const char *target;            /* "sm_90", or an instruction-set level such as "x86-64-v3" */
  const DLTensor *const *inputs; /* by input: its type and shape, or NULL for its default. One has data only
                                    if its values decide a shape */
  const otc_size_range *ranges;  /* of the sizes that may differ from those */
  size_t range_count;
} otc_exported;

/* Reads an ONNX file, a bundle, or a .tc file with one definition. A model with unsupported nodes loads, so
 * that they can be listed; no session accepts it. */
otc_status otc_model_load(const char *path, otc_model **out);
/* A bundle, or an ONNX model without external data. The bytes are not copied, and must outlive the model. If
 * they are aligned to 64, the CPU reads a bundle's weights in place. */
otc_status otc_model_load_memory(const void *data, size_t size, otc_model **out);
/* One definition of a .tc file, or of such a text. `name` may be NULL if there is only one. */
otc_status otc_model_load_definition(const char *path, const char *name, otc_model **out);
otc_status otc_model_define(const char *text, const char *name, otc_model **out);
/* The same for inputs of these types and ranks, which decide what `real` and `M...` mean in the definition.
 * An input with no bits, or of rank -1, leaves that to the others. No other field is read. */
otc_status otc_model_define_for(const char *text, const char *name, const otc_port *inputs, size_t count,
                                otc_model **out);
/* The text of a definition that computes that one's gradients; the caller frees it with free(). `tensors`
 * names the inputs whose gradients are wanted and the outputs whose gradients are given, and ends with NULL.
 * If it is NULL itself, all that hold floats take part. */
otc_status otc_derive_gradient(const char *text, const char *name, const otc_port *inputs, size_t count,
                               const char *const *tensors, char **out);
void otc_model_free(otc_model *model);
/* Each returns NULL past the last one. */
const otc_port *otc_model_input(const otc_model *model, size_t index);
const otc_port *otc_model_output(const otc_model *model, size_t index);
const otc_unsupported *otc_model_unsupported(const otc_model *model, size_t index);
const otc_exported *otc_model_exported(const otc_model *model, size_t index);
/* The input that an output is the next value of, by their names: "past_key_values.0.key" for "present.0.key".
 * NULL if there is none, or more than one. */
const otc_port *otc_model_past_of(const otc_model *model, size_t output);

/* What the file says about itself. A text that it lacks is "". */
typedef struct {
  const char *producer_name, *domain, *description, *graph_name, *graph_description;
  int64_t version;
  const char *const *keys, *const *values; /* ONNX's metadata_props */
  size_t count;
} otc_metadata;

/* It lives as long as the model. */
const otc_metadata *otc_model_metadata(const otc_model *model);

typedef struct {
  const otc_model *original;     /* lives as long as the quantised model */
  size_t matrices;               /* that were quantised; it may be 0 */
  int64_t original_bytes, bytes; /* of all stored tensors, in the original and here */
} otc_quantisation;

/* Makes a model whose MatMul and Gemm nodes read their float weights as "int8" or "int4", in blocks of 32
 * with a scale each. Either model may be freed first, but the bytes of otc_model_load_memory must outlive
 * both. A bundle is refused. */
otc_status otc_model_quantise(const otc_model *model, const char *weights, otc_model **out);
/* NULL unless the model comes from that function. */
const otc_quantisation *otc_model_quantisation(const otc_model *model);

/* ---- Sessions ---- */

typedef struct otc_session otc_session;

/* Start from OTC_OPTIONS_INIT; a zero field means the default, or for a bundle what it was exported with. */
typedef struct {
  size_t struct_size;
  const char *device;    /* "auto", "cuda", "cuda:N", "cpu" or "ref" */
  const char *target;    /* "sm_90", "cpu", "x86-64-v3", ...: plan for it without a device; cannot run */
  const char *precision; /* "fp32", "tf32", "fp16" or "bf16" */
  int threads;
  bool no_fuse;
  bool strict_nan; /* overrides finite_math, also that of a bundle */
  /* Told how many kernels are compiled, from 0 up to `total`, also if one fails. Calls come one at a time but
   * from any thread, and must not use the session. */
  void (*progress)(void *context, size_t done, size_t total);
  void *progress_context;
  uint64_t seed; /* of the Random operators, which draw other numbers in each run */
  /* Told what the user should know, such as that a bundle lacks a plan. It must not use the session. */
  void (*notice)(void *context, const char *text);
  void *notice_context;
  const char *mapping; /* kernels' options: JSON, the path of such a file, or a preset's name */
  const char *tuning;  /* the path of a file from otc_session_tune */
  bool finite_math;   /* promises that no NaN or infinity arises, so that a library's epilogue may lose one */
  bool exact_outputs; /* the caller goes on to round or compare the outputs, so no rewrite may change their
                         last bit */
  bool fixed_sizes;   /* compiles for each set of input shapes alone, with its sizes as constants */
  bool no_cuda_graphs; /* launches each step by itself, and so never begins a stream capture */
} otc_options;
#define OTC_OPTIONS_INIT                                                                                     \
  { .struct_size = sizeof(otc_options) }

/* One launch or library call. */
typedef struct {
  const char *kind;   /* "fused", "library" or "host" */
  const char *detail; /* the kernel's name, or the call and its epilogue */
  const char *const *nodes;
  size_t node_count;
  int64_t bytes;              /* its inputs and outputs, each counted once */
  const char *options_origin; /* of a kernel: "heuristic", "tuned" or "user"; else NULL */
  int64_t bytes_touched;      /* `bytes`, less those that a gather or slice cannot reach */
} otc_step_info;

/* The model must outlive the session. `options` may be NULL. */
otc_status otc_session_create(const otc_model *model, const otc_options *options, otc_session **out);
void otc_session_free(otc_session *session);
/* "cpu", "cuda:0", "ref", or the target. */
const char *otc_session_device(const otc_session *session);
/* What that device is and, under "auto", why it was chosen. */
const char *otc_session_device_detail(const otc_session *session);
const char *otc_session_precision(const otc_session *session);

/* Binds an input to a tensor on the host or on the session's GPU, with any strides. Each run reads its data
 * anew, which must stay valid until it is rebound. A tensor without data serves to plan. NULL unbinds. */
otc_status otc_session_bind(otc_session *session, const char *name, const DLTensor *tensor);
/* Likewise binds an output, which runs then write. It may share memory with an input, but with no other
 * output. */
otc_status otc_session_bind_output(otc_session *session, const char *name, const DLTensor *tensor);
/* Binds seeded random values that are valid wherever the model uses them as indices or masks. */
otc_status otc_session_bind_random(otc_session *session, const char *name, int rank, const int64_t *shape,
                                   uint64_t seed);

/* After each run, binds an output to an input without moving it from the device, as a decoder's cache needs.
 * One that only adds to that input, or scatters into it, is updated in place; asking otc_session_output for
 * it may then take a copy. On a GPU that gives device memory. An `input` of NULL ends the carrying. */
otc_status otc_session_carry(otc_session *session, const char *output, const char *input);
/* Binds an input again to what the last run that succeeded has carried to it, in place of any later binding.
 */
otc_status otc_session_resume(otc_session *session, const char *input);

/* Plans for the bound inputs. Steps and output shapes are then known. It compiles nothing, unless those
 * depend on values that the model computes: then it runs the model, for a target by the interpreter. */
otc_status otc_session_plan(otc_session *session);
/* The same, but it never runs the model. If it would have to, otc_session_output then gives NULL. */
otc_status otc_session_try_plan(otc_session *session);
/* As otc_session_plan, but where values that the model computes have a say, it lists every branch, with sizes
 * that suit it, instead of running. It runs only if a shape depends on computed numbers that are not
 * integers. */
otc_status otc_session_survey(otc_session *session);
/* Compiles now all that any request will need whose sizes lie in the ranges, and are otherwise those of the
 * bound inputs. Those need no data, unless it decides a shape. */
otc_status otc_session_compile(otc_session *session, const otc_size_range *ranges, size_t count);
/* Plans and compiles if need be, runs, and waits. */
otc_status otc_session_run(otc_session *session);
/* Runs on a CUstream of the GPU's primary context; NULL is the default stream. It does not wait, unless a
 * tensor comes from or goes to the host, or the model computes values that decide its steps. Elsewhere it
 * just runs. If the stream is being captured, the run goes into the caller's CUDA graph, provided that it
 * would not wait and that these shapes have run before. That graph uses the session's memory: the session
 * must outlive it, and a replay must not overlap with another replay or run. */
otc_status otc_session_enqueue(otc_session *session, void *stream);
/* An enqueued run uses its tensors until it has ended, even if they are rebound. This calls `release` once,
 * after the runs enqueued so far have ended: within this or a later hold, run, wait or free. With 16 holds
 * outstanding it first waits for the oldest. `release` must not use the session. */
otc_status otc_session_hold(otc_session *session, void (*release)(void *context), void *context);
/* Waits for the enqueued runs, and reports their failure, such as an index out of range. So does a later run.
 */
otc_status otc_session_wait(otc_session *session);
/* Valid until the next plan, run or verify; NULL past the last one. An output has data only after a run. */
const DLTensor *otc_session_output(const otc_session *session, size_t index);
/* Spares the copy of an output whose shape depended on the run's values: the caller gets its data, to free(),
 * and the output keeps only its shape. NULL if the session needs that memory, or it is not the host's. */
void *otc_session_take_output(otc_session *session, size_t index);
const otc_step_info *otc_session_step(const otc_session *session, size_t index);

/* The text of "graph", "guards", "passes", "fusion", "tc", "schedule" or "source" for the bound inputs. The
 * caller frees it. */
otc_status otc_session_stage(otc_session *session, const char *stage, char **text);
/* The same for one step's "tc", "schedule", "source" without the prelude, or "options" as JSON. Empty unless
 * it is fused. */
otc_status otc_session_step_stage(otc_session *session, size_t index, const char *stage, char **text);
/* Runs the bound inputs here and on `ref`, and fails, naming the first ONNX tensor that diverges. */
otc_status otc_session_verify(otc_session *session);
/* How many kernels this session compiled rather than found in the cache. */
int64_t otc_session_kernels_compiled(const otc_session *session);

/* ---- Cancelling. A call that plans, compiles, runs, verifies, profiles or exports can be stopped
 * between its steps. It then fails, the session stays usable, and carried state is as it was before. ---- */

/* Stops the session's present call; with none it does nothing. Any thread or signal handler may call it. */
void otc_session_cancel(otc_session *session);
/* Later calls ask `should_cancel` on their own thread, before their first step and then about every 10 ms,
 * and stop if it returns true. It must not use the session. NULL removes it. */
void otc_session_set_cancel_callback(otc_session *session, bool (*should_cancel)(void *context),
                                     void *context);
/* Whether the last such call was stopped in either way. */
bool otc_session_was_cancelled(const otc_session *session);

/* ---- Writing results ---- */

/* Fails if writing the `written` paths would replace a file of the session's model, mapping or tuning, one of
 * the `read` paths or a tensor's external data among them, or each other. Links and other spellings count. */
otc_status otc_session_check_writes(const otc_session *session, const char *const *written,
                                    size_t written_count, const char *const *read, size_t read_count);
/* As otc_tensor_write does, it replaces a file in one step, so that a kill or a full disk leaves the old one
 * whole. A pipe, a device or a descriptor such as /dev/stdout is written in place. */
otc_status otc_file_write(const char *path, const void *data, size_t size);

/* ---- Tuning ---- */

/* How the search for one kernel stands. For a matmul or an attention that a library can do too, the one
 * candidate is the other way, and the times are those of whole runs. */
typedef struct {
  const char *kernel;
  size_t position, count;      /* among those that are tuned, the slowest first */
  size_t candidates, rejected; /* that were run, and that gave other results */
  double heuristic_ms, best_ms;
  double seconds; /* since the tuning began */
  bool is_final;  /* the search is over, and its result confirmed and saved */
  bool improved;  /* it then has options that beat the heuristic */
} otc_tuning;

/* Searches options for the kernels of the bound inputs, for about `seconds` at most, and merges them into the
 * file at `path`, which need not exist. The session then uses that file. `report` may be NULL, and must not
 * use the session. If it returns false, or the call is cancelled, the best so far is saved and the call
 * succeeds. */
otc_status otc_session_tune(otc_session *session, const char *path, double seconds,
                            bool (*report)(void *context, const otc_tuning *progress), void *context);

/* ---- Writing a bundle ---- */

typedef struct otc_export otc_export;

/* The model must outlive it. Nothing at `path` changes before otc_export_finish succeeds. A file that the
 * model or a session reads is refused. */
otc_status otc_export_begin(const otc_model *model, const char *path, otc_export **out);
/* Adds the plan and kernels for the session's target or device, and its bound inputs. All sessions must have
 * the same precision, no_fuse and finite_math. After a failure the export can only be freed. */
otc_status otc_export_add(otc_export *bundle, otc_session *session);
/* The same for all sizes in the ranges, which are as for otc_session_compile. */
otc_status otc_export_add_ranges(otc_export *bundle, otc_session *session, const otc_size_range *ranges,
                                 size_t count);
otc_status otc_export_finish(otc_export *bundle);
void otc_export_free(otc_export *bundle);

/* ---- Profiling. Each array of times has an entry per iteration, by the device's clock. ---- */

typedef struct {
  const double *time_ms;
  int64_t flops;                    /* floating-point operations; a multiply-add is two */
  int64_t bytes_touched;            /* the step's bytes, less those that a gather or slice cannot reach */
  const DLTensor *inputs, *outputs; /* the types and shapes that it reads and writes, with no data */
  size_t input_count, output_count;
} otc_step_profile;

typedef struct {
  /* What was done once, whenever that was: opening the device, planning, compiling or loading kernels, and
   * placing weights. */
  double open_ms, plan_ms, compile_ms, weights_ms;
  const double *upload_ms, *run_ms, *download_ms; /* the three parts of otc_session_run */
  /* The plan's memory on the device: its weights, and its intermediates, workspaces, inputs and outputs. */
  int64_t weight_bytes, working_bytes;
  const otc_step_profile *const *steps; /* in the order of otc_session_step */
  size_t step_count;
} otc_profile;

/* Runs the bound inputs `warmup` times untimed and `iterations` times timed, each time whole and then step by
 * step. The result is valid until the session is profiled again or freed. */
otc_status otc_session_profile(otc_session *session, int warmup, int iterations, const otc_profile **out);
/* These measure the device's limits, with up to 1 GB of memory of their own, and give 0 for one that it does
 * not have. The first counts the bytes that a large copy reads and writes. The second times the library's
 * square matmul, at the session's precision. */
otc_status otc_session_measure_copy(otc_session *session, double *bytes_per_second);
/* The same for reading alone. On a GPU that is taken to be a copy's rate. */
otc_status otc_session_measure_read(otc_session *session, double *bytes_per_second);
otc_status otc_session_measure_matmul(otc_session *session, DLDataType type, double *flops_per_second);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
