#include "lower/schedule/loops.h"

#include "lower/schedule/schedule.h"
#include <inttypes.h>

/* ---- Links ---- */

static otc_handle **link_to(otc_handle *parent, const otc_handle *child) {
  otc_handle **link = &parent->first;
  while (*link != child) link = &(*link)->next;
  return link;
}

static otc_handle *append(otc_tree *tree, otc_handle *parent, otc_handle node) {
  node.parent = parent;
  return *link_to(parent, NULL) = otc_arena_copy(tree->arena, &node, sizeof node);
}

/* Makes the siblings from `first` to `last` the body of `loop`, which takes their place. */
static void wrap(otc_handle *loop, otc_handle *first, otc_handle *last) {
  *link_to(first->parent, first) = loop;
  loop->parent = first->parent;
  loop->next = last->next;
  loop->first = first;
  last->next = NULL;
  for (otc_handle *child = first; child; child = child->next) child->parent = loop;
}

/* The reverse. It gives the last of the body. */
static otc_handle *unwrap(otc_handle *loop) {
  otc_handle *last = loop->first;
  *link_to(loop->parent, loop) = loop->first;
  for (; last->parent = loop->parent, last->next;) last = last->next;
  last->next = loop->next;
  return last;
}

otc_handle *otc_add_loop(otc_tree *tree, otc_handle *parent, otc_axis_name axis) {
  return append(tree, parent, (otc_handle){.is_loop = true, axis, 1});
}

otc_handle *otc_add_statement(otc_tree *tree, otc_handle *parent, otc_role role, int statement, int region) {
  return append(tree, parent, (otc_handle){.role = role, statement, region});
}

/* ---- Finding ---- */

/* With OTC_AXES, statements. */
static void collect(otc_tree *tree, otc_handle *node, otc_axis_name axis, otc_handles *found) {
  if (axis == OTC_AXES ? !node->first : node->is_loop && node->axis == axis)
    OTC_PUSH(tree->arena, *found, node);
  else
    for (otc_handle *child = node->first; child; child = child->next) collect(tree, child, axis, found);
}

otc_handles otc_loops_along(otc_tree *tree, otc_handle *node, otc_axis_name axis) {
  otc_handles found = {0};
  collect(tree, node, axis, &found);
  return found;
}

otc_handles otc_statements_in(otc_tree *tree, otc_handle *node) {
  return otc_loops_along(tree, node, OTC_AXES);
}

otc_handles otc_writers(otc_tree *tree, int tensor) {
  otc_handles all = otc_statements_in(tree, &tree->root), found = {0};
  for (int i = 0; i < all.count; i++)
    if (all.at[i]->role == OTC_BODY && tree->tc->statements.at[all.at[i]->statement].targets[0]->id == tensor)
      OTC_PUSH(tree->arena, found, all.at[i]);
  return found;
}

otc_handle *otc_parent_loop(const otc_handle *node) { return node->parent->is_loop ? node->parent : NULL; }

otc_handle *otc_enclosing_nest(const otc_handle *node) {
  while (otc_parent_loop(node)) node = node->parent;
  return node->is_loop ? (otc_handle *)node : NULL;
}

static otc_handles around_writers(otc_tree *tree, int tensor, otc_handle *(*loop_of)(const otc_handle *)) {
  otc_handles writers = otc_writers(tree, tensor), found = {0};
  for (int i = 0; i < writers.count; i++) {
    otc_handle *loop = loop_of(writers.at[i]);
    if (loop && (!found.count || found.at[found.count - 1] != loop)) OTC_PUSH(tree->arena, found, loop);
  }
  return found;
}

otc_handles otc_innermost_loops(otc_tree *tree, int tensor) {
  return around_writers(tree, tensor, otc_parent_loop);
}
otc_handles otc_loop_nests(otc_tree *tree, int tensor) {
  return around_writers(tree, tensor, otc_enclosing_nest);
}

otc_region *otc_region_in(otc_tree *tree, const otc_handle *node) {
  while (node->first) node = node->first;
  return &tree->regions.all.at[node->region];
}

/* ---- Peeling ---- */

/* Gives the statements within `node` regions of their own, which are then the last of all. Statements that
 * shared one still do, so that they go on sharing subexpressions. */
static void renew_regions(otc_tree *tree, otc_handle *node) {
  int *renewed = OTC_NEW(tree->arena, int, tree->regions.all.count);
  otc_handles statements = otc_statements_in(tree, node);
  for (int i = 0; i < statements.count; i++) {
    int *region = &statements.at[i]->region;
    if (!renewed[*region]) {
      renewed[*region] = tree->regions.all.count;
      OTC_PUSH(tree->arena, tree->regions.all, tree->regions.all.at[*region]);
    }
    *region = renewed[*region];
  }
}

static otc_handle *copy_of(otc_tree *tree, const otc_handle *node, otc_handle *parent) {
  otc_handle *copy = otc_arena_copy(tree->arena, node, sizeof *node), **link = &copy->first;
  copy->parent = parent;
  for (const otc_handle *child = node->first; child; child = child->next, link = &(*link)->next)
    *link = copy_of(tree, child, copy);
  return copy;
}

/* Of an index or, if that is -1, of the axis's iterations. */
typedef struct {
  otc_axis_name axis;
  int index;
} dimension;

static int64_t *bound(otc_region *region, dimension d, bool end) {
  if (d.index >= 0) return end ? &region->box.end[d.index] : &region->box.begin[d.index];
  return end ? &region->end[d.axis] : &region->begin[d.axis];
}

static void set_bound(otc_tree *tree, otc_handle *loop, dimension d, bool end, int64_t value) {
  int first = tree->regions.all.count;
  renew_regions(tree, loop);
  for (otc_region *region = tree->regions.all.at + first; region < OTC_END(tree->regions.all); region++) {
    *bound(region, d, end) = value;
    if (d.axis != OTC_X || otc_is_for_gpu(tree->m)) continue;
    /* On the CPU, X is one index. */
    if (d.index >= 0) *bound(region, (dimension){OTC_X, -1}, end) = value;
    if (!end) region->fresh = value;
  }
}

static otc_handle *cut(otc_tree *tree, otc_handle *loop, dimension d, int64_t at, bool copy_is_tail) {
  otc_handle *copy = copy_of(tree, loop, loop->parent);
  otc_handle **link = copy_is_tail ? &loop->next : link_to(loop->parent, loop);
  copy->next = *link;
  *link = copy;
  set_bound(tree, copy_is_tail ? loop : copy, d, true, at);
  set_bound(tree, copy_is_tail ? copy : loop, d, false, at);
  return copy;
}

static otc_status require_plain(otc_tree *tree, const otc_handle *loop) {
  if (!loop->is_loop || loop->step != 1 || loop->count)
    return otc_fail("only a loop that is not split can be cut");
  return tree->m->axes[loop->axis].dynamic ? otc_fail("a loop whose extent is dynamic cannot be cut")
                                           : OTC_OK;
}

static otc_status peel(otc_tree *tree, otc_handle *loop, int index, int64_t count, bool tail,
                       otc_handle **out) {
  OTC_TRY(require_plain(tree, loop));
  const otc_axis *axis = &tree->m->axes[loop->axis];
  int position = 0;
  while (position < axis->count && axis->indices[position] != index) position++;
  if (position == axis->count)
    return otc_fail("the loop does not run over the index %s", tree->tc->indices.at[index]);
  if (!otc_iterations_below(tree->m, loop->axis, position))
    return otc_fail("an index within a vector cannot be peeled");
  const otc_box *box = &otc_region_in(tree, loop)->box;
  int64_t begin = box->begin[index], end = box->end[index];
  if (count < 1 || count >= end - begin)
    return otc_fail("%" PRId64 " values cannot be peeled from the %" PRId64 " of %s", count, end - begin,
                    tree->tc->indices.at[index]);
  *out = cut(tree, loop, (dimension){loop->axis, index}, tail ? end - count : begin + count, tail);
  return OTC_OK;
}

otc_status otc_peel_head(otc_tree *tree, otc_handle *loop, int index, int64_t count, otc_handle **head) {
  return peel(tree, loop, index, count, false, head);
}

otc_status otc_peel_tail(otc_tree *tree, otc_handle *loop, int index, int64_t count, otc_handle **tail) {
  return peel(tree, loop, index, count, true, tail);
}

/* ---- Splitting, reordering and unrolling ---- */

otc_handle *otc_split(otc_tree *tree, otc_handle *loop, int64_t factor) {
  otc_handle *inner = otc_arena_copy(tree->arena, loop, sizeof *loop), *last = loop->first;
  while (last->next) last = last->next;
  wrap(inner, loop->first, last);
  inner->count = factor;
  inner->unrolled = false;
  loop->simd = false;
  loop->step *= factor;
  loop->count = otc_ceil_div(loop->count, factor);
  return inner;
}

otc_status otc_split_with_tail(otc_tree *tree, otc_handle *loop, int64_t factor, otc_handle **inner,
                               otc_handle **tail) {
  OTC_TRY(require_plain(tree, loop));
  const otc_region *region = otc_region_in(tree, loop);
  int64_t end = region->end[loop->axis], length = end - region->begin[loop->axis];
  if (factor < 1 || factor > length)
    return otc_fail("a loop of %" PRId64 " iterations cannot be split by %" PRId64, length, factor);
  *tail = length % factor ? cut(tree, loop, (dimension){loop->axis, -1}, end - length % factor, true) : NULL;
  if (inner) *inner = otc_split(tree, loop, factor);
  return OTC_OK;
}

otc_status otc_reorder(otc_tree *tree, otc_handle *outer, otc_handle *inner) {
  const otc_handle *around = inner->is_loop ? otc_parent_loop(inner) : NULL;
  while (around && around != outer) around = otc_parent_loop(around);
  if (!around) return otc_fail("only a loop within another can be moved outside it");
  otc_handle *first = inner->first, *last = unwrap(inner);
  wrap(inner, outer, outer);
  otc_status broken = otc_check_dependences(tree, inner);
  if (!broken) return OTC_OK;
  unwrap(inner);
  wrap(inner, first, last);
  return broken;
}

void otc_unroll(otc_handle *loop) { loop->unrolled = true; }
