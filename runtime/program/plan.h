/* A program bound to the values of its symbols, with all that changes from run to run: addresses, prepared
 * calls and CUDA graphs. */
#pragma once
#include "runtime/program/program.h"

/* Device memory: an allocation, or if `start` is NULL an offset in the engine's scratch memory. */
typedef struct {
  void *start;
  size_t offset;
} otc_place;

typedef struct {
  otc_step_info info;
  struct otc_plan *plan; /* NULL for a host step, like the next */
  const otc_program_step *code;
  /* Of a kernel. */
  otc_launch launch;
  const int64_t *sizes;
  /* Of a call. */
  const otc_call *call;
  otc_routine *routine; /* NULL for a GPU that is only a target */
  void *packed_weights; /* NULL if the routine reads w's buffer */
  otc_place workspace;
  struct otc_address_table *table; /* if the routine has one */
} otc_plan_step;

typedef struct {
  otc_tensor tensor; /* in host memory, from the first run that has no destination */
  void *destination; /* device memory where runs leave it instead; or NULL */
  size_t room;       /* the bytes that it may grow to; or 0 */
} otc_plan_output;

/* Enough for inputs and outputs that each take turns between two addresses. */
enum { OTC_MAX_CUDA_GRAPHS = 4 };

typedef struct {
  bool warm; /* the steps have run once */
  struct otc_cuda_graph {
    void *handle;      /* the device's, of all steps */
    otc_place *places; /* that it was recorded with */
  } graphs[OTC_MAX_CUDA_GRAPHS];
  int count;
  void *scratch; /* that they were recorded with, like the next */
  size_t scratch_bytes;
  int failures; /* to record, in a row */
  const char *last_failure;
} otc_replay;

/* For a plan that is a loop's body: see runtime/session/steady_loops.c. */
typedef struct {
  void *memory;
  size_t bytes;
  void *graph;    /* of a batch of iterations, or NULL */
  otc_digest key; /* of the addresses that it was recorded with */
} otc_loop_batch;

typedef struct otc_plan {
  otc_arena arena;
  otc_engine *engine;
  otc_program *program; /* that it holds */
  int holders;
  int64_t *symbol_values;
  struct otc_live_sizes *live; /* NULL unless its kernels read their sizes */
  OTC_LIST(otc_plan_step) steps;
  OTC_LIST(otc_plan_output) outputs;
  bool is_refused; /* a library declines one of its calls, so it cannot be loaded */
  otc_holdings routines,
      weights; /* in the engine's pool, and in the model's if it cannot use the program's */
  double plan_ms;
  struct otc_executed_steps *listed; /* see otc_steps_of */
  /* The rest is set by otc_plan_load. */
  bool loaded;
  otc_place *places; /* by buffer, like the next two */
  void **slots;      /* of its own, for an input or output that cannot be used in place */
  bool *is_staged;   /* it goes through its slot, since its address changes too often for a CUDA graph */
  OTC_LIST(void *) allocations; /* on the device */
  size_t allocated_bytes;       /* their sum */
  size_t scratch_bytes;
  int32_t *faults, *fault_copy; /* on the device, where the counters follow them, and on the host */
  bool defers_check;            /* a run leaves the fault words to otc_plan_check */
  bool unchecked;               /* and one has */
  bool is_captured;             /* by the caller, whose replays may come at any time */
  otc_replay replay;
  otc_loop_batch loop_batch;
} otc_plan;

/* What the plans of a program share. */
typedef struct otc_resources {
  otc_shared **kernels; /* by step */
  otc_holdings held_kernels, held_routines, weights;
  /* As the first plan has them. Its routines stay, since a conv's first size decides how its weights are
   * kept. */
  otc_place *places;
  struct otc_packed_weights {
    const otc_routine *routine;
    void *memory;
  } * packed; /* by step */
  struct otc_memory_order *order;
  double compile_ms, weights_ms;
} otc_resources;

/* For the symbols' present values. The caller holds the plan. */
otc_status otc_bind_program(otc_program *program, otc_plan **out);
void otc_plan_release(otc_plan *plan);
/* Makes the values that the plan was bound to the present ones again. */
void otc_restore_symbols(const otc_plan *plan);
/* A plan whose kernels read their sizes serves other lengths too, with the same launches and addresses. */
typedef struct otc_live_sizes {
  int64_t *symbol_values; /* that its grids and memory are for */
  size_t *room;           /* by buffer */
  int64_t *table;         /* the steps' `sizes` point into it, each after the step's number of blocks */
  size_t table_bytes;
  void *device_table;
  bool is_uploaded;
} otc_live_sizes;

/* The positions that carried state of that length gets room for. */
int64_t otc_capacity_for(int64_t length, int64_t bytes_of_each);
void otc_reserve_for_growth(otc_plan *plan);
/* Binds it to the symbols' present values, if it has room for those. */
bool otc_rebind_plan(otc_plan *plan);
/* It is part of otc_plan_begin. */
otc_status otc_upload_live_sizes(otc_plan *plan);
void otc_set_symbols(otc_program *program, const int64_t *values);
/* The update whose input or output the buffer is, or NULL. */
const otc_program_update *otc_update_of(const otc_program *program, int buffer);

/* Whether no library takes the step's call. */
bool otc_is_refused(const otc_plan_step *step);

/* Compiles the kernels, places the weights and lays out the memory, as far as the program has not yet. */
otc_status otc_plan_load(otc_plan *plan);
void otc_release_resources(otc_program *program);
otc_status otc_load_weights(otc_plan *plan);
void otc_release_weights(const otc_program *program, const otc_holdings *weights);
otc_status otc_lay_out_memory(otc_plan *plan);
/* Device memory that lives as long as the plan. */
otc_status otc_plan_alloc(otc_plan *plan, size_t bytes, void **out);

/* Of a loaded plan, with a feed for each of the segment's inputs. It is begin, run_steps and finish, and
 * returns when the outputs without a destination are in host memory. For a target it interprets. */
otc_status otc_plan_run(otc_plan *plan, const otc_feed *feeds);
otc_status otc_plan_interpret(otc_plan *plan, const otc_feed *feeds);
otc_status otc_make_room(otc_plan_output *output); /* in host memory, unless it has a destination */
otc_status otc_plan_begin(otc_plan *plan, const otc_feed *feeds);
/* Enqueues every step, with no transfer. From the second call on, a device that can record replays them. */
otc_status otc_plan_run_steps(otc_plan *plan);
/* Enqueues `work`, which runs the steps many times from the present places: as a CUDA graph where it can. */
otc_status otc_run_loop_batch(otc_plan *plan, otc_device_work *work, void *context);
/* Called before a plan's work is enqueued. If that goes into the caller's CUDA graph, it fails unless a
 * replay can repeat the work, and keeps the plan until the session ends. */
otc_status otc_admit_to_capture(otc_plan *plan);
/* The error for a plan that a capture finds missing or cold. */
otc_status otc_refuse_cold_capture(void);
otc_status otc_place_input(otc_plan *plan, int buffer, const otc_feed *feed);
otc_status otc_plan_run_step(otc_plan *plan, const otc_plan_step *step);
/* Fails if the session's call is cancelled, and leaves the plan ready for another run. */
otc_status otc_stop_if_cancelled(otc_plan *plan);
otc_status otc_plan_finish(otc_plan *plan);
/* Waits, and fails if a run since the last check had an index out of range. */
otc_status otc_plan_check(otc_plan *plan);
/* A run, in the plan's order, with a time for each step. */
otc_status otc_plan_time_steps(otc_plan *plan, const otc_feed *feeds, double *milliseconds);
void otc_discard_cuda_graphs(otc_plan *plan);
/* What a call's routine is given, by otc_call_slot. */
void otc_call_pointers(const otc_plan *plan, const otc_plan_step *step, void *pointers[OTC_CALL_SLOTS]);
/* Uploads the table of each call whose pointers have changed. It is part of otc_plan_begin. */
otc_status otc_refresh_tables(otc_plan *plan);
/* Runs a loaded plan that has a compilation, and compares its results with the interpreter's. */
otc_status otc_plan_verify(otc_plan *plan, const otc_feed *feeds);
/* Of a tensor's largest magnitude, for the results of a program that has a compilation. */
double otc_tolerance_of(const otc_program *program);

static inline bool otc_is_kernel(const otc_plan_step *step) {
  return step->code && step->code->arguments.count;
}

static inline const otc_step_origin *otc_origin_of(const otc_plan_step *step) {
  return &step->plan->program->origins[step - step->plan->steps.at];
}

static inline void *otc_address(const otc_plan *plan, otc_place place) {
  return (char *)(place.start ? place.start : plan->engine->scratch) + place.offset;
}
