/* Prints a loop nest and its statements. A dialect supplies what differs between C and CUDA. */
#pragma once
#include "kernels/emit/spelling.h"
#include "lower/mapping/access_analysis.h"
#include "lower/polyhedral/lanes.h"
#include "lower/schedule/nest.h"
#include "lower/tiles/tiling.h"

typedef struct otc_emitter otc_emitter;

/* Consecutive instances at one point, which share their subexpressions. */
typedef struct {
  const otc_nest *first, *end;
} otc_instances;

typedef struct {
  const char *fault; /* the address that otc_checked gets */
  const char *check; /* what stands for that function, except before a simd loop */
  /* Everything up to the loops, and after them. */
  void (*begin)(otc_emitter *e);
  void (*end)(otc_emitter *e);
  /* The variable that holds a temporary's element or, with `partial`, collects a reduction. */
  const char *(*temporary)(otc_emitter *e, int tensor, bool partial);
  void (*initialise)(otc_emitter *e, const otc_tc_statement *reduction);
  void (*combine)(otc_emitter *e, const otc_tc_statement *reduction);
  /* Fills a transpose kernel's tiles, and gives the element of one at a position within the block. */
  void (*stage)(otc_emitter *e);
  const char *(*staged)(otc_emitter *e, int tile, const char *r, const char *x);
  void (*compute)(otc_emitter *e, otc_instances run);
  void (*simd_loop)(otc_emitter *e, const otc_nest *loop); /* NULL if the mapping has none */
} otc_dialect;
extern const otc_dialect otc_c_dialect, otc_cuda_dialect;
/* Each opens the kernel's function, and names its arguments. */
void otc_open_c_kernel(otc_emitter *e);
void otc_open_cuda_kernel(otc_emitter *e);
/* The prelude's type for an update. */
const char *otc_cuda_combiner(otc_tc_update update);

struct otc_emitter {
  const otc_dialect *dialect;
  const otc_tc *tc;
  const otc_mapping *mapping;
  otc_text *out;
  otc_arena arena;
  int depth, variable_count;
  otc_polyhedral_model *model;
  const otc_part_tiling *part; /* of a tiled kernel, which has tiles in place of instances */
  const otc_tile *tile;
  const otc_nest *instance;          /* being printed */
  const char *indices[OTC_MAX_DIMS]; /* the variables that hold them */
  const char **values;               /* by serial: the variable in scope that holds it, or NULL */
  OTC_LIST(int) defined;             /* those serials, oldest first */
  otc_lanes lanes;
  otc_verdict *assumed; /* by serial, of the conditions that are tested outside the present loop */
  const char *lane;     /* the position in a vector or strip */
  bool is_hoisting;
  bool is_in_stretch; /* of a loop that a guard has divided */
  bool swaps_pairs;   /* explicit vectors hold their lanes in the order that otc_load_every_other gives */
  otc_digest guards;  /* stands for the branches that enclose the current line */
  otc_table vectors;  /* by otc_vector_key, the array that stands in for an access */
};

void otc_emit(otc_emitter *e, const char *format, ...) OTC_PRINTF(2, 3);
/* A line that ends in a brace opens a scope; the result is what closes it. */
int otc_open(otc_emitter *e, const char *format, ...) OTC_PRINTF(2, 3);
void otc_close(otc_emitter *e, int scope);
/* Forgets the values that were defined since `e->defined.count` was `scope`. */
void otc_forget(otc_emitter *e, int scope);
#define OTC_TEXT(e, ...) otc_arena_printf(&(e)->arena, __VA_ARGS__)

const char *otc_name_of_tensor(otc_emitter *e, int tensor);
/* Defines an axis's indices from a coordinate, which counts its innermost index in units of `width`. */
void otc_define_indices(otc_emitter *e, otc_axis_name axis, const char *coordinate, int width,
                        const char *innermost_suffix);

/* Defines the iterations of dynamic axes, and bp, br and bx from a block's number. */
void otc_define_block(otc_emitter *e, const char *block);

/* Where a staged read's tile lies. Its rows run along X, and are contiguous along R. */
typedef struct {
  const char *start, *rows, *columns, *stride;
} otc_tile_source;
otc_tile_source otc_source_of_tile(otc_emitter *e, int tile);

/* The side of a guard that the current region always takes, or else the expression itself. */
const otc_tc_expr *otc_resolved(const otc_emitter *e, const otc_tc_expr *expr);
/* Whether all lanes take the same side of a guard within the current region. */
bool otc_lanes_agree(const otc_emitter *e, const otc_tc_expr *condition);
/* Which of the mapping's staged reads it is, or -1. */
int otc_tile_of(const otc_emitter *e, const otc_tc_expr *read);
/* Prints what computing it needs, and gives a variable, a literal, or for a subscript a sum. */
const char *otc_value_of(otc_emitter *e, const otc_tc_expr *expr);
const char *otc_offset_of(otc_emitter *e, const otc_tc_expr *access);
/* In memory or in a tile. */
const char *otc_element_of(otc_emitter *e, const otc_tc_expr *access);
const char *otc_identity_of(otc_emitter *e, const otc_tc_statement *reduction);
/* Defines the unguarded values of these statements that all lanes share. */
void otc_hoist_uniform(otc_emitter *e, otc_instances run);
void otc_hoist_from_statement(otc_emitter *e, const otc_tc_statement *s);
void otc_emit_statement(otc_emitter *e, const otc_tc_statement *s);
/* Whether computing it in the present scope would check an index. */
bool otc_needs_check(otc_emitter *e, const otc_tc_statement *s);
void otc_emit_statements(otc_emitter *e, otc_instances run);
/* The longest run that starts at an instance. */
otc_instances otc_run_from(const otc_emitter *e, const otc_nest *first);
void otc_emit_nest(otc_emitter *e, const otc_nest *nest);
int otc_open_loop(otc_emitter *e, const otc_nest *loop);

static inline const otc_tc_statement *otc_statement_of(const otc_emitter *e, const otc_nest *instance) {
  return &e->tc->statements.at[instance->statement];
}
static inline bool otc_is_temporary(const otc_emitter *e, int tensor) {
  return e->tc->tensors.at[tensor].role == OTC_TC_TEMPORARY;
}
/* A temporary with an element for each point, not one for each row. */
static inline bool otc_is_kept_row(const otc_emitter *e, int tensor) {
  return e->tc->tensors.at[tensor].rank == e->mapping->index_count;
}
static inline otc_digest otc_branch_key(otc_digest guards, const otc_tc_expr *condition, int side) {
  return otc_digest_int(otc_digest_join(guards, condition->digest), side);
}
static inline otc_digest otc_vector_key(otc_digest guards, const otc_tc_expr *access) {
  return otc_digest_join(guards, access->digest);
}
