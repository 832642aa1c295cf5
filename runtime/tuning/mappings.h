/* The options that a session's user and its tuning file give to kernels. */
#pragma once
#include "runtime/program/plan.h"
#include "runtime/tuning/presets.h"

typedef struct {
  const char *name; /* of a kernel or a node; NULL if it is for all */
  const otc_preset *preset;
  otc_kernel_options options;
  const char *source;
  bool is_used;
} otc_request;

struct otc_mappings {
  otc_arena arena;
  bool has_user_options, bars_libraries, asks_for_libraries, has_reported;
  otc_request for_all;
  OTC_LIST(otc_request) named;  /* each includes `for_all` */
  OTC_LIST(const char *) files; /* the absolute paths of all that were read */
  otc_table tuned;              /* by otc_tuning_key: an otc_kernel_options */
  otc_table generated;          /* likewise for the choices of contractions: see otc_contraction_choices */
};

/* Gives the engine its mappings, unless both are NULL. They are as in otc_options. */
otc_status otc_read_mappings(otc_engine *engine, const char *mapping, const char *tuning);
void otc_free_mappings(otc_mappings *mappings);

/* These two are for a program with exact sizes that is being compiled. A mapping may also call a kernel by
 * its name in `symbolic`, which may be NULL.
 *
 * The first forms the kernels anew where their options ask for another fusion. The result is by store: the
 * request that a kernel's parts inherit, or NULL. */
otc_request **otc_apply_outer_fusion(otc_program *program, const otc_program *symbolic);
/* Lowers a step, unless the choice is left to the cost model: `*options_origin` then stays NULL. */
otc_status otc_lower_as_asked(otc_program *program, const otc_program *symbolic, otc_step *step,
                              otc_request *const *inherited, otc_lowered *out, const char **options_origin);
/* For a tiled step. The options are those of loops, so the user who gives it any gets the kernels that have
 * loops. */
otc_status otc_has_loop_options(otc_program *program, const otc_program *symbolic, otc_step *step,
                                bool *has_options);
bool otc_has_tuned_contractions(const otc_program *program);
/* Once for a session, gives notice of what no kernel has matched. */
void otc_report_unused_mappings(otc_engine *engine, const otc_plan_step *const *steps, int count);
