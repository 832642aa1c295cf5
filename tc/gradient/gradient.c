/* Reverse-mode differentiation of a comprehension. For
 *
 *   def f(float(M, K) X, float(K) W) -> (Y) {
 *     Y(m) +=! X(m, k) * W(k)
 *     Y(m) = sin(Y(m))
 *   }
 *
 * 1. single_assignment.c gives each value its own tensor, so the first Y becomes Y_old.
 * 2. The statements are visited from the last to the first. By then, all that read a statement's target have
 *    given their parts of its gradient, which sums.c adds up.
 * 3. updates.c shares that gradient among the statement's terms: in a sum each gets all of it. chain_rule.c
 *    takes it down to each read, so W(k) gets dY_old(m) * X(m, k).
 * 4. reads.c turns the read into the target of a sum over the same ranges. The indices that the read lacks
 *    are then reduced, which is why a broadcast becomes a sum and a sum a broadcast.
 * 5. Statements that no gradient needs are dropped. A temporary is computed again, and an output is taken as
 *    an input.
 *
 *   def f_grad(float(M, K) X, float(K) W, float(M) dY) -> (dX, dW) {
 *     Y_old(m) +=! X(m, k) * W(k)
 *     dY_old(m) = dY(m) * cos(Y_old(m))
 *     dX(m, k) = dY_old(m) * W(k)
 *     dW(k) +=! dY_old(m) * X(m, k)
 *   }
 */
#include "tc/gradient/gradient.h"

#include "base/stack.h"
#include "tc/errors.h"
#include "tc/gradient/differentiator.h"
#include <string.h>

void otc_cannot_differentiate(otc_differentiator *d, const char *format, ...) {
  if (d->failure) return;
  va_list args;
  va_start(args, format);
  const char *message = otc_arena_printf(d->arena, "this statement cannot be differentiated: %s", format);
  d->failure = otc_tc_error_at(d->file, d->file + d->place, message, args);
  va_end(args);
}

otc_tensor_notes *otc_notes_on(otc_differentiator *d, int tensor) {
  otc_digest key = otc_digest_int((otc_digest){0}, tensor);
  otc_tensor_notes *notes = otc_table_get(&d->notes, key);
  if (!notes) otc_table_put(&d->notes, d->arena, key, notes = OTC_NEW(d->arena, otc_tensor_notes, 1));
  return notes;
}

/* The definition's inputs and outputs, which are its first tensors. */
typedef struct {
  int count;
  int *gradients; /* by tensor: that of its gradient, or 0 if it takes no part */
} signature;

static otc_status choose(const otc_tc *tc, const char *const *names, int count, bool *chosen) {
  for (int t = 0; !names && t < count; t++) chosen[t] = otc_is_float(tc->tensors.at[t].dtype);
  for (; names && *names; names++) {
    int t = 0;
    while (t < count && strcmp(tc->tensors.at[t].name, *names) != 0) t++;
    if (t == count) return otc_fail("'%s' has no input or output '%s'", tc->name, *names);
    if (!otc_is_float(tc->tensors.at[t].dtype))
      return otc_fail("'%s' holds no floats, so it has no gradient", *names);
    chosen[t] = true;
  }
  for (otc_tc_role role = OTC_TC_INPUT; role <= OTC_TC_OUTPUT; role++) {
    bool any = false;
    for (int t = 0; t < count; t++) any |= chosen[t] && tc->tensors.at[t].role == role;
    if (!any)
      return otc_fail("'%s' cannot be differentiated: that takes an %s that holds floats", tc->name,
                      role == OTC_TC_INPUT ? "input" : "output");
  }
  return OTC_OK;
}

static otc_status declare_gradients(otc_differentiator *d, const char *const *names, signature *ports) {
  otc_tc *tc = d->tc;
  while (ports->count < tc->tensors.count && tc->tensors.at[ports->count].role != OTC_TC_TEMPORARY)
    ports->count++;
  bool *chosen = OTC_NEW(d->arena, bool, ports->count);
  OTC_TRY(choose(tc, names, ports->count, chosen));
  ports->gradients = OTC_NEW(d->arena, int, ports->count);
  for (int t = 0; t < ports->count; t++)
    if (chosen[t])
      ports->gradients[t] = otc_element_like(d, otc_first_element(d, t), "d%s", tc->tensors.at[t].dtype)->id;
  return OTC_OK;
}

static void prepare_forward(otc_differentiator *d, const signature *ports) {
  for (int t = 0; t < ports->count; t++) {
    if (!ports->gradients[t]) continue;
    if (d->tc->tensors.at[t].role == OTC_TC_INPUT) {
      otc_notes_on(d, t)->varies = true;
      continue;
    }
    otc_tc_statement given = otc_over_whole(d, otc_first_element(d, t));
    given.values[0] = otc_tc_read(d->tc, ports->gradients[t], given.targets[0]->args);
    OTC_PUSH(d->arena, otc_notes_on(d, t)->parts, given);
  }
  for (const otc_tc_statement *s = d->statements.at; s != OTC_END(d->statements); s++) {
    expr target = s->targets[0], value = s->values[0];
    for (int i = 0; i < s->width; i++) otc_notes_on(d, s->targets[i]->id)->varies = otc_varies(d, value);
    if (d->tc->tensors.at[target->id].role == OTC_TC_OUTPUT && s->update == OTC_TC_ASSIGN &&
        otc_is_call_of(value, OTC_DIV) && value->dtype == target->dtype && otc_is_float(value->dtype) &&
        otc_is_whole(d, s, target))
      OTC_PUSH(d->arena, d->quotients, *s);
  }
}

static void append_backward(otc_differentiator *d, const signature *ports) {
  for (int k = d->statements.count - 1; k >= 0 && !d->failure; k--) {
    otc_tc_statement s = d->statements.at[k];
    if (!otc_notes_on(d, s.targets[0]->id)->varies) continue;
    d->place = s.place;
    /* A library reads the operands of a matmul or conv from memory. */
    bool may_be_contraction = s.update == OTC_TC_SUM && otc_is_call_of(s.values[0], OTC_MUL);
    expr gradient = otc_gradient_at(d, s.targets[0], !may_be_contraction);
    d->place = s.place;
    if (gradient) otc_differentiate_statement(d, &s, gradient);
  }
  for (int t = 0; t < ports->count && !d->failure; t++)
    if (ports->gradients[t] && d->tc->tensors.at[t].role == OTC_TC_INPUT)
      otc_store_gradient(d, t, ports->gradients[t]);
}

static void refuse_sample(otc_differentiator *d, expr sample) {
  otc_table seen = {0};
  for (const otc_tc_statement *s = d->statements.at; !otc_table_get(&seen, sample->digest); s++) {
    d->place = s->place;
    for (int i = 0; i < s->width; i++) {
      otc_tc_find_indices(d->arena, s->targets[i], &seen, &(otc_tc_exprs){0});
      otc_tc_find_indices(d->arena, s->values[i], &seen, &(otc_tc_exprs){0});
    }
  }
  otc_cannot_differentiate(d, "the gradient needs its sample, which cannot be drawn again; store the sample "
                              "in an output, by a statement of its own");
}

static void mark_reads(otc_differentiator *d, expr e, otc_table *seen, bool *is_needed) {
  if (otc_table_get(seen, e->digest)) return;
  otc_table_put(seen, d->arena, e->digest, e);
  if (e->kind == OTC_TC_READ) is_needed[e->id] = true;
  if (e->kind == OTC_TC_DRAW && !d->failure) refuse_sample(d, e);
  for (int i = 0; i < e->arg_count; i++) mark_reads(d, e->args[i], seen, is_needed);
}

/* Leaves the definition with the statements that the needed tensors depend on. */
static void keep_needed_statements(otc_differentiator *d, bool *is_needed) {
  bool *is_kept = OTC_NEW(d->arena, bool, d->statements.count);
  otc_table seen = {0};
  for (int k = d->statements.count - 1; k >= 0; k--) {
    const otc_tc_statement *s = &d->statements.at[k];
    if (d->tc->tensors.at[s->targets[0]->id].role == OTC_TC_OUTPUT) continue;
    for (int i = 0; i < s->width; i++) is_kept[k] |= is_needed[s->targets[i]->id];
    for (int i = 0; i < s->width && is_kept[k]; i++) {
      mark_reads(d, s->targets[i], &seen, is_needed);
      mark_reads(d, s->values[i], &seen, is_needed);
    }
  }
  d->tc->statements.at = NULL, d->tc->statements.count = 0;
  for (int k = 0; k < d->statements.count; k++)
    if (is_kept[k]) OTC_PUSH(d->arena, d->tc->statements, d->statements.at[k]);
}

static bool gives_size(const otc_tc_tensor *tensor, expr size) {
  bool gives = false;
  for (int axis = 0; axis < tensor->rank; axis++)
    gives |= tensor->role == OTC_TC_INPUT && tensor->dims[axis] == size;
  return gives;
}

/* An input that is not read is taken only if it is a size, or if nothing else has one of its sizes. */
static void keep_sources_of_sizes(otc_tc *tc, bool *is_needed) {
  for (int s = 0; s < tc->sizes.count; s++) {
    int source = tc->sizes.at[s].argument - 1;
    for (int t = 0; t < tc->tensors.count && !tc->sizes.at[s].argument && tc->sizes.at[s].value < 0; t++)
      if (gives_size(&tc->tensors.at[t], otc_tc_size_ref(tc, s)) && (source < 0 || is_needed[t])) source = t;
    if (source >= 0) is_needed[source] = true;
  }
}

/* Turns the definition into its gradient. */
static void finish(otc_differentiator *d, const signature *ports) {
  otc_tc *tc = d->tc;
  bool *is_needed = OTC_NEW(d->arena, bool, tc->tensors.count);
  for (int t = 0; t < ports->count; t++)
    if (ports->gradients[t]) is_needed[ports->gradients[t]] = true;
  keep_needed_statements(d, is_needed);
  for (int t = 0; t < ports->count; t++) {
    otc_tc_tensor *tensor = &tc->tensors.at[t];
    if (ports->gradients[t])
      tc->tensors.at[ports->gradients[t]].role = tensor->role == OTC_TC_INPUT ? OTC_TC_OUTPUT : OTC_TC_INPUT;
    tensor->role = OTC_TC_INPUT;
  }
  keep_sources_of_sizes(tc, is_needed);
  for (int t = 0; t < tc->tensors.count; t++)
    if (!is_needed[t]) tc->tensors.at[t].role = OTC_TC_TEMPORARY, tc->tensors.at[t].dtype = OTC_NO_DTYPE;
  tc->name = otc_arena_printf(d->arena, "%s_grad", tc->name);
}

typedef struct {
  const char *file, *name;
  otc_tc_reading reading;
  const char *const *tensors;
  otc_tc forward, gradient;
  otc_text text;
} request;

static otc_status differentiate(void *context) {
  request *r = context;
  OTC_TRY(otc_tc_parse_named(r->file, r->name, r->reading, &r->forward));
  otc_differentiator d = {&r->forward, &r->forward.arena, r->file};
  signature ports = {0};
  OTC_TRY(declare_gradients(&d, r->tensors, &ports));
  otc_make_single_assignments(&d);
  prepare_forward(&d, &ports);
  append_backward(&d, &ports);
  if (!d.failure) finish(&d, &ports);
  if (d.failure) return d.failure;
  otc_tc_print(d.tc, &r->text);
  /* It may be past a limit of the language, or a tensor may hide a function that it calls. */
  OTC_TRY(otc_tc_parse_named(r->text.data, NULL, (otc_tc_reading){0}, &r->gradient), "the derived '%s'",
          d.tc->name);
  return OTC_OK;
}

otc_status otc_tc_gradient(const char *file, const char *name, otc_tc_reading reading,
                           const char *const *tensors, char **out) {
  reading.keeps_derived = true;
  request r = {file, name, reading, tensors};
  otc_status status = otc_with_stack(OTC_COMPILER_STACK, differentiate, &r);
  *out = status ? NULL : otc_text_take(&r.text);
  otc_text_release(&r.text);
  otc_tc_release(&r.forward);
  otc_tc_release(&r.gradient);
  return status;
}
