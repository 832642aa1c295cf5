/* What a session shows as its outputs, and those of them that go to the caller's memory or to inputs. */
#pragma once
#include "runtime/program/variables.h"
#include "runtime/session/bindings.h"

typedef struct {
  otc_feed contents; /* a holder of its block */
  otc_feed next;     /* what a run that is under way makes of it */
  void *copy;        /* its own host memory, or NULL */
  DLTensor view;
  otc_dtype small_type; /* whose codes the contents are, or OTC_NO_DTYPE */
  int carried_to;       /* an input, or -1 */
  otc_block *turns[2];  /* that it is then computed into */
  bool is_state;        /* its contents were updated in place, and have `growing_axis` outermost */
  int growing_axis;
  bool needs_dense_copy; /* for `view` */
  bool is_bound;
  otc_strided bound;
  otc_block *staging, *host_staging; /* on its way there */
} otc_output;

typedef struct {
  otc_engine *engine;
  int count;
  otc_output *at;
} otc_outputs;

otc_outputs otc_outputs_for(otc_engine *engine, const otc_model *model, otc_arena *arena);
void otc_outputs_release(otc_outputs *outputs);
/* `input` is NULL to stop. */
otc_status otc_carry_output(otc_outputs *outputs, const otc_model *model, const char *output,
                            const char *input);

/* Those that may be updated in place. `carries` has room for all. */
void otc_list_carries(const otc_outputs *outputs, otc_carries *carries);
/* `tensor` is NULL to stop. */
otc_status otc_bind_output(otc_outputs *outputs, const otc_model *model, const char *name,
                           const DLTensor *tensor);

/* Before a run with `inputs`, gives each bound or carried output device memory to be computed into. Before
 * anything else `inputs` is NULL, and it gives none. */
otc_status otc_direct_outputs(otc_outputs *outputs, otc_plan *plan, const otc_bindings *inputs);
void otc_show_plan_outputs(otc_outputs *outputs, const otc_plan *plan);
/* These two are for a model in several segments. The outputs outlive its results. */
void otc_show_shapes(otc_outputs *outputs, const otc_variables *results);
otc_status otc_take_outputs(otc_outputs *outputs, const otc_variables *results);
/* After a run, brings the bound outputs that are not there yet into the caller's memory. */
otc_status otc_deliver_outputs(otc_outputs *outputs, const otc_model *model);
/* Binds the inputs that outputs are carried to: all, or after a failure none. */
otc_status otc_bind_carried(const otc_outputs *outputs, otc_bindings *bindings);
/* As otc_session_take_output. */
void *otc_detach_output(otc_outputs *outputs, int index);
