/* Handles on the loops and statements of a mapped comprehension, and the transformations that mappers apply.
 *
 * A handle stays valid, and stands for the same loop, through every transformation. What is split or peeled
 * off gets new handles. A transformation that is refused changes nothing. */
#pragma once
#include "lower/schedule/loop_regions.h"
#include "lower/schedule/ordering.h"

/* Statements are named by a role, a statement's number and a region, as in "S2_1" or "combine2_0". A
 * reduction's combine is a statement of its own because every thread must reach it, also one that has no row.
 * So is the staging of a transpose kernel's tiles, which stands at the block's first point. */
typedef enum { OTC_BODY, OTC_INIT, OTC_COMBINE, OTC_STAGE, OTC_ROLES } otc_role;
extern const char *const otc_role_names[OTC_ROLES];

typedef struct otc_handle {
  struct otc_handle *parent, *first, *next;
  bool is_loop;
  /* A loop counts floor(position / step) mod count along its axis; with a count of 0, without the mod. */
  otc_axis_name axis;
  int64_t step, count;
  bool simd, unrolled;
  /* A statement. */
  otc_role role;
  int statement, region;
} otc_handle;

typedef OTC_LIST(otc_handle *) otc_handles;

typedef struct {
  otc_polyhedral_model model;
  otc_arena *arena;
  const otc_tc *tc;
  const otc_mapping *m;
  otc_ordering ordering;
  otc_regions regions;
  otc_handle root; /* neither a loop nor a statement */
} otc_tree;

/* ---- Building: each appends to `parent` ---- */

otc_handle *otc_add_loop(otc_tree *tree, otc_handle *parent, otc_axis_name axis);
otc_handle *otc_add_statement(otc_tree *tree, otc_handle *parent, otc_role role, int statement, int region);

/* ---- Finding; lists are in the order of the code ---- */

otc_handles otc_statements_in(otc_tree *tree, otc_handle *node);
/* The loops along an axis that are `node` or within it, without those within another such. */
otc_handles otc_loops_along(otc_tree *tree, otc_handle *node, otc_axis_name axis);
/* The statements that compute a tensor's elements; the loops directly around those; and the outermost. */
otc_handles otc_writers(otc_tree *tree, int tensor);
otc_handles otc_innermost_loops(otc_tree *tree, int tensor);
otc_handles otc_loop_nests(otc_tree *tree, int tensor);
otc_handle *otc_parent_loop(const otc_handle *node);    /* or NULL */
otc_handle *otc_enclosing_nest(const otc_handle *node); /* its outermost loop, or NULL */

/* ---- Transforming ---- */

/* `loop` then counts tiles of `factor` iterations, and the result counts within one. */
otc_handle *otc_split(otc_tree *tree, otc_handle *loop, int64_t factor);
/* These three take a loop that is not split, along an axis whose extent is not dynamic. The first leaves
 * `loop` a multiple of `factor` iterations, with the rest in `*tail`, which is NULL if there are none.
 * Without `inner` it does not split them. */
otc_status otc_split_with_tail(otc_tree *tree, otc_handle *loop, int64_t factor, otc_handle **inner,
                               otc_handle **tail);
/* These move the first or last `count` values of one of the axis's indices into a copy of the loop, before or
 * after it. Guards that then always go one way disappear. */
otc_status otc_peel_head(otc_tree *tree, otc_handle *loop, int index, int64_t count, otc_handle **head);
otc_status otc_peel_tail(otc_tree *tree, otc_handle *loop, int index, int64_t count, otc_handle **tail);
/* Moves `inner` to just outside `outer`, unless that breaks a dependence. */
otc_status otc_reorder(otc_tree *tree, otc_handle *outer, otc_handle *inner);
void otc_unroll(otc_handle *loop);

/* The region of the first statement within. All of them share its range along the loops that enclose them. */
otc_region *otc_region_in(otc_tree *tree, const otc_handle *node);
