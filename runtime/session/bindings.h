/* The tensors that a session's inputs are bound to. */
#pragma once
#include "runtime/memory/strided.h"
#include "runtime/program/variables.h"
#include "runtime/session/executed_steps.h"

typedef struct {
  void *data; /* NULL unless the input is random */
  uint64_t seed;
  bool filled;
  bool stands_in; /* for a tensor that was bound without data */
} otc_random_input;

typedef struct {
  bool is_strided;
  otc_strided given;
  bool is_state; /* the feed's block is the session's, and has the tensor with `growing_axis` outermost */
  int growing_axis;
  otc_block *staging[2]; /* its dense copy, on the host and on a GPU; they outlast a binding */
} otc_strided_input;

/* What the last run that succeeded has carried to an input. */
typedef struct {
  otc_feed feed;     /* a holder of its block */
  int growing_axis;  /* -1 unless it was updated in place */
  bool is_displaced; /* by a later binding */
} otc_carried_state;

typedef struct {
  otc_arena arena;
  const otc_model *model;
  /* By input, and then the random state. A random input has data only between the fill and the hide below. */
  otc_feed *feeds;
  otc_random_input *random; /* by input, like the next */
  otc_strided_input *strided;
  otc_carried_state *carried;
  otc_size_source (*sources)[OTC_MAX_RANK];
  int64_t runs;
  int64_t version; /* changes with any binding */
} otc_bindings;

otc_bindings otc_bindings_for(const otc_model *model);
void otc_bindings_release(otc_bindings *bindings);
/* A failure leaves the input as it was. */
otc_status otc_bind(otc_bindings *bindings, const otc_engine *engine, const char *name,
                    const DLTensor *tensor);
otc_status otc_bind_random(otc_bindings *bindings, const char *name, int rank, const int64_t *shape,
                           uint64_t seed);
/* Takes the feed's hold. */
void otc_bind_feed(otc_bindings *bindings, int input, otc_feed feed);
otc_status otc_require_all_bound(const otc_bindings *bindings);
otc_status otc_require_data(const otc_bindings *bindings);
/* Gives their present elements to the feeds of the strided inputs on a GPU, or of those on the host. */
otc_status otc_gather_inputs(otc_bindings *bindings, otc_engine *engine, bool on_gpu);
/* The same for one input, which may be state. That is left to those who need it dense. */
otc_status otc_gather_input(otc_bindings *bindings, otc_engine *engine, int input);
bool otc_has_ungathered_inputs(const otc_bindings *bindings);
otc_status otc_require_fit(const otc_port *port, const otc_tensor *tensor);
/* `kind` is "input" or "output". */
otc_status otc_find_port(const otc_model_ports *ports, const char *kind, const char *name, int *position);

/* These set the random state, so that each run draws other numbers. */
void otc_seed_runs(otc_bindings *bindings, uint64_t seed);
void otc_count_run(otc_bindings *bindings);

/* Which random values are valid follows from the steps, so those must not follow from them. */
bool otc_lacks_random_values(const otc_bindings *bindings);
void otc_fill_random_inputs(otc_bindings *bindings, const otc_executed_steps *steps);
void otc_hide_random_inputs(otc_bindings *bindings);
void otc_renew_random_inputs(otc_bindings *bindings); /* for other steps */
