/* Surveys a loop. Its body is followed for each kind of what it carries, until no new kind comes out. A size
 * that an iteration changes may be anything. */
#include "runtime/session/survey_paths.h"

#include "runtime/session/iterations.h"

enum { MAX_KINDS = 1024 };

typedef struct {
  otc_surveyor *s;
  otc_path path;
  otc_loop_step step;
  otc_size_bounds count; /* of its iterations */
  bool is_counted;
  otc_table entering;   /* the sources of what it starts with */
  otc_outcomes carried; /* the kinds so far */
  int64_t number;       /* of the first iteration that gets the kinds being followed */
  otc_table known_kinds, known_results;
} loop_survey;

static otc_arena *arena_of(const loop_survey *l) { return &l->s->unknowns.arena; }

static otc_digest with_kind_of(const loop_survey *l, otc_digest digest, const otc_variable *variable,
                               otc_path_bounds path) {
  const otc_tensor *tensor = &variable->feed.tensor;
  int64_t words[] = {variable->kind, variable->count, tensor->dtype, tensor->shape.rank};
  digest = otc_digest_bytes(digest, words, sizeof words);
  for (int axis = 0; axis < tensor->shape.rank; axis++) {
    int unknown = otc_unknown_of(&l->s->unknowns, variable->sources[axis]);
    otc_size_bounds bounds = unknown < 0 ? (otc_size_bounds){tensor->shape.dims[axis]}
                                         : otc_bounds_on(&l->s->unknowns, path, unknown);
    digest =
        otc_digest_bytes(otc_digest_int(digest, (int64_t)variable->sources[axis].id), &bounds, sizeof bounds);
  }
  for (int i = 0; i < variable->count; i++) digest = with_kind_of(l, digest, variable->elements[i], path);
  return digest;
}

static bool is_new(const loop_survey *l, otc_table *known, const otc_outcome *outcome) {
  otc_digest digest = {0};
  for (int i = 0; i < outcome->results.count; i++)
    digest = outcome->results.at[i] ? with_kind_of(l, digest, outcome->results.at[i], outcome->bounds)
                                    : otc_digest_int(digest, -1);
  if (otc_table_get(known, digest)) return false;
  otc_table_put(known, arena_of(l), digest, l);
  return true;
}

static void note_sources(loop_survey *l, const otc_variable *variable) {
  for (int axis = 0; axis < variable->feed.tensor.shape.rank; axis++)
    otc_table_put(&l->entering, arena_of(l),
                  otc_digest_int((otc_digest){0}, (int64_t)variable->sources[axis].id), l);
}

/* What is carried has other elements in each iteration, even if the first one's are known. */
static otc_variable *without_elements(otc_variable *carried) {
  if (carried->kind != OTC_INPUT) return carried;
  const otc_tensor *tensor = &carried->feed.tensor;
  otc_variable *blank = otc_new_variable(
      (otc_feed){true, otc_tensor_dense(tensor->dtype, &tensor->shape, NULL)}, carried->id + 2);
  for (int axis = 0; axis < tensor->shape.rank; axis++) blank->sources[axis] = carried->sources[axis];
  otc_release_variable(carried);
  return blank;
}

static otc_status carry(loop_survey *l, otc_variable *const *previous, otc_variable *const *next,
                        otc_outcome *out) {
  otc_surveyor *s = l->s;
  for (int i = 0; i < l->step.exit->carried_count; i++) {
    otc_variable *carried =
        without_elements(otc_next_carried(&l->step, i, previous ? previous[i] : NULL, next[i]));
    const otc_shape *shape = &carried->feed.tensor.shape;
    if (!previous) note_sources(l, carried);
    bool changes =
        previous && (carried->kind != OTC_INPUT || !otc_shape_equal(shape, &previous[i]->feed.tensor.shape));
    for (int axis = 0; s->request->depth != OTC_SURVEY_CERTAIN && axis < shape->rank; axis++) {
      otc_size_source source = carried->sources[axis];
      if (!source.id || otc_table_get(&l->entering, otc_digest_int((otc_digest){0}, (int64_t)source.id)))
        continue;
      otc_bound_source(&s->unknowns, &out->bounds, source, (otc_size_bounds){0, OTC_LARGEST_FOUND_SIZE});
      s->unknowns.all.at[otc_unknown_of(&s->unknowns, source)].value = shape->dims[axis];
    }
    out->results.at[i] = otc_adopt(s, carried);
    if (changes) OTC_TRY(otc_allow_guess(s));
  }
  return OTC_OK;
}

static otc_outcome new_outcome(const loop_survey *l, int count, otc_path_bounds bounds) {
  return (otc_outcome){{OTC_NEW(arena_of(l), otc_variable *, count), count}, bounds};
}

/* `rows` is NULL for a loop without an iteration. */
static otc_status add_result(loop_survey *l, const otc_outcome *carried, otc_variable *const *rows,
                             bool is_counted, otc_outcomes *outcomes) {
  const otc_exit *exit = l->step.exit;
  otc_outcome result = new_outcome(l, exit->carried_count + exit->stacked_count, carried->bounds);
  for (int i = 0; i < exit->carried_count; i++) result.results.at[i] = carried->results.at[i];
  for (int i = 0; rows && i < exit->stacked_count; i++) {
    if (!is_counted) OTC_TRY(otc_allow_guess(l->s));
    int64_t most = otc_min_i64(l->count.high, OTC_LARGEST_FOUND_SIZE);
    otc_variable *stacked =
        otc_stacked_variable(&l->step, i, rows[i], otc_min_i64(l->step.iterations, most), is_counted);
    if (!is_counted)
      otc_bound_source(&l->s->unknowns, &result.bounds, stacked->sources[0], (otc_size_bounds){1, most});
    result.results.at[exit->carried_count + i] = otc_adopt(l->s, stacked);
  }
  if (is_new(l, &l->known_results, &result)) OTC_PUSH(arena_of(l), *outcomes, result);
  return OTC_OK;
}

static otc_status survey_body(loop_survey *l, const otc_outcome *carried, otc_outcomes *ends) {
  otc_variables inputs = {0};
  otc_status status = otc_iteration_inputs(&l->step, 0, carried->results.at, &inputs);
  otc_variables kept = {otc_arena_copy(arena_of(l), inputs.at, (size_t)inputs.count * sizeof(otc_variable *)),
                        inputs.count};
  int body = l->step.exit->bodies[0];
  for (int i = 0; i < kept.count; i++) {
    bool differs =
        kept.at[i] && kept.at[i]->holders == 1 && !kept.at[i]->is_constant; /* the number, or a slice */
    kept.at[i] = otc_adopt(l->s, differs ? without_elements(kept.at[i]) : kept.at[i]);
  }
  otc_release_variables(&(otc_variables){inputs.at});
  OTC_TRY(status);
  otc_path path = l->path;
  path.bounds = carried->bounds;
  if (body >= 0) return otc_survey_subgraph(l->s, path, body, &kept, ends);
  path.site.is_iteration = true;
  path.frame.locals = kept.at;
  path.frame.local_count = kept.count;
  return otc_survey_from(l->s, path, ends);
}

static otc_status take_end(loop_survey *l, const otc_outcome *before, const otc_outcome *end,
                           otc_outcomes *outcomes) {
  const otc_exit *exit = l->step.exit;
  OTC_TRY(otc_check_iteration(&l->step, &end->results), "node '%s'", l->s->model->nodes.at[exit->node].name);
  otc_variable *const *next = end->results.at + otc_first_carried_result(exit),
                      *proceed = next > end->results.at ? end->results.at[0] : NULL;
  int64_t proceeds = !proceed;
  if (proceed && proceed->is_constant) otc_peek_number(l->s, proceed, &proceeds);
  if (proceed && !proceed->is_constant)
    otc_add_executed_host_step(&l->s->request->steps, &l->s->model->nodes.at[exit->node], 1);
  otc_outcome carried = new_outcome(l, exit->carried_count, end->bounds);
  OTC_TRY(carry(l, before->results.at, next, &carried));
  OTC_TRY(add_result(l, &carried, next + exit->carried_count, l->is_counted && proceeds, outcomes));
  if (l->s->request->depth == OTC_SURVEY_ALL_SIZES && l->number + 1 < l->count.high &&
      is_new(l, &l->known_kinds, &carried))
    OTC_PUSH(arena_of(l), l->carried, carried);
  return OTC_OK;
}

static otc_status bound_count(loop_survey *l, const otc_program *program) {
  otc_variable *limit = l->step.operands->at[OTC_LOOP_LIMIT],
               *condition = l->step.operands->at[OTC_LOOP_CONDITION];
  int64_t most = INT64_MAX, starts = true;
  l->count = otc_bounds_in(&l->s->unknowns, l->path.bounds, program, l->step.exit->iterations);
  bool is_known = (!limit || otc_peek_number(l->s, limit, &most)) &&
                  (!condition || otc_peek_number(l->s, condition, &starts));
  l->is_counted = !limit || limit->is_constant;
  int unknown = limit ? otc_unknown_of(&l->s->unknowns, otc_source_of_element(limit, 0)) : -1;
  if (unknown >= 0) most = otc_bounds_on(&l->s->unknowns, l->path.bounds, unknown).high;
  most = starts ? otc_max_i64(most, 0) : 0;
  l->count = (otc_size_bounds){is_known ? otc_max_i64(otc_min_i64(l->count.low, most), 0) : 0,
                               otc_min_i64(l->count.high, most)};
  l->step.iterations = otc_min_i64(l->step.iterations, most);
  if (otc_is_symbolic(l->step.exit->iterations) && l->s->unknowns.all.count &&
      !otc_has_given_source(program, l->step.exit->iterations))
    otc_bound_source(&l->s->unknowns, &l->path.bounds, l->step.source, l->count);
  return is_known ? OTC_OK : otc_allow_guess(l->s);
}

otc_status otc_survey_loop(otc_surveyor *s, otc_path path, const otc_program *program,
                           const otc_variables *operands, otc_outcomes *outcomes) {
  otc_variables locals = {path.frame.locals, path.frame.local_count};
  loop_survey l = {s, path, otc_loop_step_of(program, operands, &locals)};
  l.step.is_surveyed = true;
  OTC_TRY(bound_count(&l, program));
  otc_outcome first = new_outcome(&l, l.step.exit->carried_count, l.path.bounds);
  OTC_TRY(carry(&l, NULL, operands->at + OTC_LOOP_FIRST_CARRIED, &first));
  is_new(&l, &l.known_kinds, &first);
  if (l.count.high) OTC_PUSH(arena_of(&l), l.carried, first);
  for (int kind = 0, end = l.carried.count; kind < l.carried.count; kind++) {
    if (kind == end) l.number++, end = l.carried.count;
    if (kind == MAX_KINDS)
      return otc_give_up(s, otc_fail("node '%s' can carry over %d sets of shapes or sequence lengths",
                                     s->model->nodes.at[l.step.exit->node].name, MAX_KINDS));
    otc_outcome before = l.carried.at[kind];
    otc_outcomes ends = {0};
    OTC_TRY(survey_body(&l, &before, &ends));
    for (int i = 0; i < ends.count; i++) OTC_TRY(take_end(&l, &before, &ends.at[i], outcomes));
  }
  return l.count.low ? OTC_OK : add_result(&l, &first, NULL, true, outcomes);
}
