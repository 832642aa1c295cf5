/* Rewrites statements so that each writes a tensor of its own, and starts from nothing:
 *
 *   Y(m) +=! A(m, k)          Y_old(m) +=! A(m, k)
 *   Y(m) max= B(m, k)    ->   Y_new(m) max=! B(m, k)
 *                             Y(m) = max(Y_old(m), Y_new(m))
 *
 * Every value then stays readable for the backward statements. Also, every range comes to start at 0, a scan
 * only reads and writes whole tensors, and of the tuple updates only argmin and argmax remain. */
#include "tc/gradient/differentiator.h"

#include "tc/combine.h"
#include "tc/notation.h"
#include <assert.h>

typedef struct {
  otc_differentiator *d;
  int *versions;  /* by tensor of the definition: the one that holds its value so far, or -1 */
  int *remaining; /* likewise: how many statements will still write it */
} rewriter;

/* The last version is the tensor itself. */
static expr next_version(rewriter *r, expr target) {
  if (--r->remaining[target->id]) target = otc_element_like(r->d, target, "%s_old", target->dtype);
  return target;
}

/* Appends `target update= value` for a plain update. Its old value is in the tensor `old`, unless that is -1.
 */
static void update_target(rewriter *r, const otc_tc_statement *s, otc_tc_update update, expr target,
                          expr value, int old) {
  otc_differentiator *d = r->d;
  expr result = next_version(r, target);
  r->versions[target->id] = result->id;
  if (old < 0 || (update == OTC_TC_ASSIGN && otc_is_whole(d, s, target))) {
    otc_append(d, s, update, result, value);
    return;
  }
  otc_tc_statement whole = otc_over_whole(d, result);
  const expr *all = whole.targets[0]->args;
  expr before = otc_tc_read(d->tc, old, all), fresh = otc_converted(d, value, target->dtype);
  if (!otc_is_whole(d, s, target) || s->ranges.count != target->arg_count) {
    fresh = otc_append(d, s, update, otc_element_like(d, target, "%s_new", otc_compute_type(target->dtype)),
                       value);
    fresh = otc_tc_read(d->tc, fresh->id, all);
  }
  if (update == OTC_TC_ASSIGN) {
    expr mark = otc_element_like(d, target, "%s_written", OTC_I32);
    otc_append(d, s, OTC_TC_ASSIGN, mark, otc_number_like(d, mark, 1));
    value = OTC_FORMULA(d, "select(a != 0, b, c)", otc_tc_read(d->tc, mark->id, all), fresh, before);
  } else {
    value = otc_tc_binary(d->tc, otc_tc_update_fn(update), before, fresh);
  }
  otc_append(d, &whole, OTC_TC_ASSIGN, whole.targets[0], value);
}

/* The statement's ranges, without those that it reduces. */
static otc_tc_statement kept_ranges(otc_differentiator *d, const otc_tc_statement *s) {
  otc_tc_statement kept = {0};
  otc_tc_exprs indices = {0};
  otc_table seen = {0};
  for (int i = 0; i < s->width; i++) otc_tc_find_indices(d->arena, s->targets[i], &seen, &indices);
  for (int i = 0; i < indices.count; i++) OTC_PUSH(d->arena, kept.ranges, *otc_tc_range_of(s, indices.at[i]));
  return kept;
}

/* A temporary like the target, but with an axis for each of the ranges. */
static expr element_over(otc_differentiator *d, const otc_tc_statement *kept, expr target,
                         const char *format) {
  const char *stem = otc_arena_printf(d->arena, format, d->tc->tensors.at[target->id].name);
  otc_tc_tensor tensor = {otc_fresh_name(d, stem), OTC_TC_TEMPORARY, otc_compute_type(target->dtype)};
  expr indices[OTC_MAX_RANK];
  for (; tensor.rank < kept->ranges.count; tensor.rank++) {
    tensor.dims[tensor.rank] = kept->ranges.at[tensor.rank].end;
    indices[tensor.rank] = otc_tc_index_ref(d->tc, kept->ranges.at[tensor.rank].index);
  }
  return otc_tc_read(d->tc, otc_tc_add_tensor(d->tc, &tensor), indices);
}

static void rewrite_plain(rewriter *r, otc_tc_statement s) {
  otc_differentiator *d = r->d;
  expr target = s.targets[0], value = s.values[0], scan = s.scan;
  if (scan) {
    otc_tc_statement kept = kept_ranges(d, &s);
    s.scan = NULL;
    value = otc_append(d, &s, s.update, element_over(d, &kept, target, "%s_term"), value);
    kept.scan = scan;
    value = otc_append(d, &kept, s.update, element_over(d, &kept, target, "%s_running"), value);
    s.ranges = kept.ranges;
  }
  update_target(r, &s, s.update, target, value, s.initialise ? -1 : r->versions[target->id]);
}

/* Appends a tuple's reduction, whose targets are whole. */
static void reduce_tuple(otc_differentiator *d, otc_tc_statement s) {
  const expr *to = s.targets, *of = s.values;
  assert(to[1]);
  if (s.update == OTC_TC_SOFTMAX) {
    otc_append(d, &s, OTC_TC_MAX, to[0], of[0]);
    otc_append(d, &s, OTC_TC_SUM, to[1],
               OTC_FORMULA(d, "a == -inf ? 0 : b * exp(a - c)", of[0], of[1], to[0]));
  } else if (s.update == OTC_TC_WELFORD) {
    otc_append(d, &s, OTC_TC_SUM, to[0], of[0]);
    expr total = otc_element_like(d, to[1], "%s_total", to[1]->dtype);
    otc_append(d, &s, OTC_TC_SUM, total,
               OTC_FORMULA(d, "a == 0 && !(abs(b) < inf) ? 0 : a * b", of[0], of[1]));
    otc_append(d, &s, OTC_TC_ASSIGN, to[1], OTC_FORMULA(d, "a == 0 ? 0 : b / a", to[0], total));
    otc_append(d, &s, OTC_TC_SUM, to[2],
               OTC_FORMULA(d, "(a == 0 ? 0 : c) + (a == 0 && !(abs(b) < inf) ? 0 : a * ((b - d) * (b - d)))",
                           of[0], of[1], of[2], to[1]));
  } else {
    s.initialise = true;
    OTC_PUSH(d->arena, d->statements, s);
  }
}

/* Each result of the scan becomes a reduction over the terms up to it. */
static void unfold_scan(otc_differentiator *d, otc_tc_statement *s) {
  expr earlier = otc_fresh_index(d, d->tc->indices.at[s->scan->id]);
  otc_substitution renaming = {0};
  otc_replace(d, &renaming, s->scan, earlier);
  otc_tc_tuple identity = otc_tc_identity(s);
  for (int i = 0; i < s->width; i++)
    s->values[i] =
        OTC_FORMULA(d, "a <= b ? c : d", earlier, s->scan, otc_substitute(d, &renaming, s->values[i]),
                    otc_tc_literal(d->tc, s->targets[i]->dtype, identity.at[i]));
  OTC_PUSH(d->arena, s->ranges, {earlier->id, otc_tc_int(d->tc, 0), otc_tc_range_of(s, s->scan)->end});
  s->scan = NULL;
}

/* The old values of the targets and the new ones are the two terms of another reduction. */
static otc_tc_statement with_old_values(rewriter *r, const otc_tc_statement *s, const expr *fresh) {
  otc_differentiator *d = r->d;
  otc_tc_statement kept = kept_ranges(d, s), both = kept_ranges(d, s);
  expr side = otc_fresh_index(d, "side");
  OTC_PUSH(d->arena, both.ranges, {side->id, otc_tc_int(d->tc, 0), otc_tc_int(d->tc, 2)});
  both.update = s->update, both.width = s->width, both.place = s->place;
  for (int i = 0; i < s->width; i++) {
    expr old = otc_tc_read(d->tc, r->versions[s->targets[i]->id], s->targets[i]->args);
    both.targets[i] = element_over(d, &kept, s->targets[i], "%s_both");
    both.values[i] = OTC_FORMULA(d, "select(a == 0, b, c)", side, old, fresh[i]);
  }
  return both;
}

static int filled_with(otc_differentiator *d, expr target, otc_scalar value) {
  otc_tc_statement whole = otc_over_whole(d, otc_element_like(d, target, "%s_start", target->dtype));
  return otc_append(d, &whole, OTC_TC_ASSIGN, whole.targets[0], otc_tc_literal(d->tc, target->dtype, value))
      ->id;
}

static void rewrite_tuple(rewriter *r, otc_tc_statement s) {
  otc_differentiator *d = r->d;
  otc_tc_statement kept = kept_ranges(d, &s), reduction = s;
  for (int i = 0; i < s.width; i++) {
    reduction.targets[i] = element_over(d, &kept, s.targets[i], "%s_new");
    reduction.values[i] = otc_converted(d, s.values[i], s.targets[i]->dtype);
  }
  if (s.scan) unfold_scan(d, &reduction);
  reduce_tuple(d, reduction);
  if (!s.initialise) reduce_tuple(d, reduction = with_old_values(r, &s, reduction.targets));
  for (int i = 0; i < s.width; i++) {
    int old = r->versions[s.targets[i]->id];
    if (s.initialise) old = filled_with(d, s.targets[i], otc_tc_identity(&s).at[i]);
    update_target(r, &kept, OTC_TC_ASSIGN, s.targets[i], reduction.targets[i], old);
  }
}

/* The statement with ranges from 0, which reads the present versions. */
static otc_tc_statement restated(rewriter *r, const otc_tc_statement *written) {
  otc_differentiator *d = r->d;
  otc_tc_statement s = *written;
  otc_substitution substitution = {.versions = r->versions};
  s.ranges.at = NULL, s.ranges.count = 0;
  for (int k = 0; k < written->ranges.count; k++) {
    otc_tc_range range = written->ranges.at[k];
    expr index = otc_tc_index_ref(d->tc, range.index), zero = otc_tc_int(d->tc, 0);
    if (range.begin != zero) {
      otc_replace(d, &substitution, index, otc_collected(d, OTC_FORMULA(d, "a + b", index, range.begin)));
      range.end =
          OTC_FORMULA(d, "max(a, 0)", otc_collected(d, OTC_FORMULA(d, "a - b", range.end, range.begin)));
    }
    OTC_PUSH(d->arena, s.ranges, {range.index, zero, range.end});
  }
  for (int i = 0; i < s.width; i++) {
    expr subscripts[2 * OTC_MAX_RANK];
    for (int axis = 0; axis < s.targets[i]->arg_count; axis++)
      subscripts[axis] = otc_substitute(d, &substitution, s.targets[i]->args[axis]);
    s.targets[i] = otc_tc_read(d->tc, s.targets[i]->id, subscripts);
    s.values[i] = otc_substitute(d, &substitution, s.values[i]);
  }
  return s;
}

void otc_make_single_assignments(otc_differentiator *d) {
  const otc_tc *tc = d->tc;
  rewriter r = {d, OTC_NEW(d->arena, int, tc->tensors.count), OTC_NEW(d->arena, int, tc->tensors.count)};
  for (int t = 0; t < tc->tensors.count; t++) r.versions[t] = tc->tensors.at[t].role == OTC_TC_INPUT ? t : -1;
  for (const otc_tc_statement *s = tc->statements.at; s != OTC_END(tc->statements); s++)
    for (int i = 0; i < s->width; i++) r.remaining[s->targets[i]->id]++;
  for (const otc_tc_statement *s = tc->statements.at; s != OTC_END(tc->statements) && !d->failure; s++) {
    d->place = s->place;
    if (s->ranges.count > OTC_MAX_RANK)
      otc_cannot_differentiate(d, "a statement has at most %d indices", OTC_MAX_RANK);
    else
      (s->width == 1 ? rewrite_plain : rewrite_tuple)(&r, restated(&r, s));
  }
}
