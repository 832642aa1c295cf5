/* From a segment of a model to a program. It runs nothing and prepares no library call: which calls a library
 * takes follows from rules, and from the calls that the caller has ruled out. */
#pragma once
#include "runtime/program/program.h"

typedef OTC_LIST(otc_digest) otc_call_digests;

typedef struct {
  otc_size_mode mode;
  bool interprets;
  otc_call_digests ruled_out;  /* at the present sizes */
  const otc_program *symbolic; /* the same segment with symbols, whose kernels a mapping may name; or NULL */
  otc_carries carries;         /* of the whole model, which it may update in place */
} otc_compile_options;

/* Fills an empty program, whose symbols have the arrival's values afterwards. If the model is at fault, the
 * program still has the guards under which it is, and `*is_refused` is set. */
otc_status otc_compile(otc_program *program, const otc_arrival *arrival, const otc_compile_options *options,
                       bool *is_refused);
void otc_release_compilation(otc_compilation *compilation);

/* The nodes that an index out of range may belong to: a kernel has one word for all its gathers. */
const char *otc_name_gathers(const otc_model *model, const otc_step_origin *origin, otc_arena *arena);
/* For the present sizes. */
otc_launch otc_launch_of(const otc_lowered *kernel);
