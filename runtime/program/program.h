/* A segment, compiled for all variables that pass its guards. It is plain data, whose sizes are expressions:
 * a bundle holds the same. Binding it to the values of its symbols gives a plan. */
#pragma once
#include "graph/segments/segment.h"
#include "runtime/program/stored.h"
#include "runtime/session/engine.h"

typedef enum { OTC_UNUSED_BUFFER, OTC_INPUT_BUFFER, OTC_WEIGHT_BUFFER, OTC_COMPUTED_BUFFER } otc_buffer_kind;

/* A tensor in the device's memory, dense in some order of its axes. */
typedef struct {
  otc_buffer_kind kind;
  otc_dtype dtype;
  const otc_shape *shape;
  otc_size bytes;
  int input;
  bool in_panels;                  /* as for a store */
  const otc_stored_weight *stored; /* in a bundle; NULL also if calls only have it packed */
} otc_program_buffer;

#define OTC_HEURISTIC_OPTIONS "heuristic"
#define OTC_TUNED_OPTIONS "tuned"
#define OTC_USERS_OPTIONS "user"

typedef OTC_LIST(int) otc_buffer_list; /* positions in the program's buffers */

typedef struct {
  otc_step_info info;            /* whose bytes are an otc_size */
  otc_buffer_list reads, writes; /* each once */
  /* Of a kernel. */
  otc_digest kernel;
  otc_size blocks, points, flops, traffic;
  int64_t serial_points; /* up to so many are not worth sharing among a processor's threads */
  int threads, shared_bytes;
  bool starts_early;
  otc_buffer_list arguments;
  bool checks; /* indices, and takes the address of the word `fault` among the plan's */
  int fault;
  bool counts;              /* its blocks, and takes the address of the plan's counters */
  OTC_LIST(otc_size) sizes; /* the rest of its arguments */
  bool reads_sizes;         /* from the plan's table instead, after the number of blocks */
  /* Of a call. */
  const otc_call *call;
  int operands[OTC_CALL_SLOTS]; /* buffers, or -1 */
  int first_alike;              /* the first step that makes the same call */
} otc_program_step;

typedef struct {
  const char *name;
  int buffer;
  otc_dtype dtype;
  otc_shape shape;
} otc_program_output;

/* An output that is computed into its input's memory. */
typedef struct {
  otc_carry carry;
  int axis; /* that is outermost in both */
} otc_program_update;

/* Where a step's code comes from: the first two, or the third. Steps with one kernel share `lowered`. */
typedef struct {
  otc_step *step;
  otc_lowered *lowered;
  const otc_stored_step *stored;
} otc_step_origin;

/* What the compiler made on its way. It serves to compile kernels and compute weights, and to print, tune and
 * verify, but never to run. */
typedef struct {
  otc_graph graph;
  otc_expr *plain_tensors, *plain_outputs; /* the graph's, before any pass rewrote it */
  otc_target target;
  otc_contraction_choices choices;
  otc_fusion fusion; /* its stores are the buffers */
  OTC_LIST(otc_lowered *) kernels;
} otc_compilation;

typedef struct otc_program {
  otc_segment segment; /* whose arena holds the rest */
  const otc_model *model;
  otc_size_mode mode;
  bool interprets; /* its one step is the interpreter */
  OTC_LIST(otc_program_buffer) buffers;
  OTC_LIST(otc_program_step) steps;
  OTC_LIST(otc_program_output) outputs;
  OTC_LIST(otc_program_update) updates;
  int fault_count;
  bool has_counters, has_live_sizes; /* some step counts, or reads its sizes */
  /* Where it came from: one of the first two. */
  otc_compilation *compilation;
  const otc_stored_program *stored;
  otc_step_origin *origins; /* by step */
  double plan_ms;           /* what making it took */
  /* What a session adds. */
  otc_engine *engine;
  int holders;
  struct {
    otc_variable **inputs;    /* by input, */
    otc_size_source *sources; /* and by symbol, of the last match */
  } matched;
  struct otc_resources *resources; /* NULL until a plan of it is loaded */
} otc_program;

static inline otc_arena *otc_arena_of(otc_program *program) { return &program->segment.sizes.arena; }

/* The caller holds it. */
otc_program *otc_empty_program(otc_engine *engine, const otc_model *model, otc_site site);
/* Once it has its steps. */
void otc_complete_program(otc_program *program);
void otc_program_release(otc_program *program);
/* The host memory that it takes. */
size_t otc_program_footprint(const otc_program *program);

/* A site, with the variables that have reached it. */
typedef struct otc_arrival {
  otc_site site;
  otc_frame frame;
  /* Puts a variable's elements in host memory, since a program may depend on them. */
  otc_status (*fetch)(void *context, otc_variable *variable);
  void *context;
  bool is_sample; /* of many sizes, so that a refusal need not be put in exact ones */
} otc_arrival;

/* Gives the symbols the variables' sizes, and checks the guards. If it is `strict`, the sizes that can change
 * must also be those that the program has symbols for, so that which program serves them does not depend on
 * what came before. */
otc_status otc_match_program(otc_program *program, const otc_arrival *arrival, bool strict, bool *serves);
/* The shapes of its results, and each guard with the node that caused it. */
void otc_print_guards(const otc_program *program, otc_text *out);
