/* Matches each conv and matmul, with what follows it, to a library call. */
#include "fusion/stages.h"
#include "graph/passes/trained_weights.h"

#include <math.h>

/* One way to extend a contraction: the values of its bias, residual and result, by slot. */
typedef struct {
  otc_expr slots[OTC_CALL_SLOTS];
  otc_activation activation;
  float low, high;
} match;

enum { MAX_MATCHES = 5 }; /* plain, bias, residual, lower bound, upper bound */

static otc_expr other_operand(otc_expr user, otc_expr value) {
  return user->operands[user->operands[0] == value];
}

/* The vector that `addend` repeats along the result's channels, if it is in memory anyway. */
static otc_expr bias_vector(otc_expr contraction, otc_expr addend) {
  int axis = contraction->kind == OTC_CONV ? 1 : addend->shape.rank - 1;
  if (!otc_varies_only_along(addend, axis)) return NULL;
  if (otc_is_expansion(addend)) {
    if (addend->view->step[axis] != 1 || otc_count(addend->operands[0]) != addend->shape.dims[axis])
      return NULL;
    addend = addend->operands[0];
  }
  while (addend->kind == OTC_RESHAPE) addend = addend->operands[0];
  return otc_is_weight(addend) || addend->kind == OTC_INPUT ? addend : NULL;
}

static bool extend_by_sum(match *m, otc_expr contraction, otc_expr addend) {
  if (m->activation || m->slots[OTC_CALL_RESIDUAL]) return false;
  otc_expr bias = m->slots[OTC_CALL_BIAS] ? NULL : bias_vector(contraction, addend);
  if (bias) m->slots[OTC_CALL_BIAS] = bias;
  if (!bias && !otc_is_expansion(addend)) m->slots[OTC_CALL_RESIDUAL] = addend;
  return bias || m->slots[OTC_CALL_RESIDUAL];
}

static bool extend_by_bound(match *m, otc_fn fn, otc_expr bound) {
  otc_scalar number;
  if (!otc_is_float(bound->dtype) || !otc_is_splat(bound, &number) || (float)number.f != number.f)
    return false;
  if (fn == OTC_MAX && !m->activation)
    m->low = (float)number.f;
  else if (fn == OTC_MIN && m->activation && isinf(m->high) && number.f >= m->low)
    m->high = (float)number.f;
  else
    return false;
  if (fn == OTC_MAX) m->high = INFINITY;
  m->activation = m->low == 0 && isinf(m->high) ? OTC_RELU : OTC_CLIP;
  return true;
}

static bool extend(const otc_fusion *fusion, otc_expr contraction, const bool *taken, match *m) {
  otc_expr result = m->slots[OTC_CALL_Y], user = otc_sole_user(&fusion->uses[result->id]);
  if (!user || user->kind != OTC_MAP || user->operand_count != 2 || taken[user->id]) return false;
  if (fusion->graph->keep_nodes_apart && user->origin->node != contraction->origin->node) return false;
  m->slots[OTC_CALL_Y] = user;
  /* A library may start its sum from the addend. */
  if (user->fn == OTC_ADD)
    return !fusion->exact[user->id] && extend_by_sum(m, contraction, other_operand(user, result));
  return extend_by_bound(m, user->fn, other_operand(user, result));
}

/* Whether the value must be in memory whatever the kernels do. */
static bool is_needed_whole(const otc_fusion *fusion, otc_expr value, int depth) {
  const otc_uses *uses = &fusion->uses[value->id];
  for (int i = 0; i < uses->users.count; i++) {
    otc_expr user = uses->users.at[i];
    if (otc_is_contraction(user)) return true;
    if (otc_is_view(user) && depth > 0 && is_needed_whole(fusion, user, depth - 1)) return true;
  }
  return uses->output;
}

static otc_call call_for(const otc_fusion *fusion, otc_expr contraction, const match *m) {
  otc_call call = {.kind = contraction->kind,
                   .dtype = contraction->dtype,
                   .activation = m->activation,
                   .low = m->low,
                   .high = m->high,
                   .constant_weights = otc_is_weight(contraction->operands[1]),
                   .allow_tf32 = fusion->target->allow_tf32,
                   .finite_math = m->activation && fusion->target->finite_math};
  if (call.kind == OTC_CONV) call.conv = *contraction->conv;
  if (call.kind == OTC_CONV && call.constant_weights && !fusion->target->gpu) {
    call.weights = contraction->operands[1]->digest;
    call.trained_weights = !fusion->graph->keep_nodes_apart && otc_is_trained_product(contraction);
  }
  otc_expr bias = m->slots[OTC_CALL_BIAS];
  if (bias) call.operands[OTC_CALL_BIAS] = (otc_operand){true, {1, {otc_count(bias)}}, {1}};
  call.operands[OTC_CALL_RESIDUAL].present = m->slots[OTC_CALL_RESIDUAL] != NULL;
  otc_operand placed[OTC_PLACED];
  otc_dense_operands(contraction, placed);
  otc_describe_operands(&call, placed);
  return call;
}

static void add_step(otc_fusion *fusion, otc_expr contraction, const match *m, const otc_call *call,
                     bool *taken) {
  otc_step *step = OTC_NEW(&fusion->arena, otc_step, 1);
  step->call = otc_arena_copy(&fusion->arena, call, sizeof *call);
  step->contraction = contraction;
  step->bias = m->slots[OTC_CALL_BIAS];
  step->residual = m->slots[OTC_CALL_RESIDUAL];
  otc_expr result = m->slots[OTC_CALL_Y];
  for (otc_expr value = contraction;; value = otc_sole_user(&fusion->uses[value->id])) {
    OTC_PUSH(&fusion->arena, step->values, value);
    taken[value->id] = true;
    if (value == result) break;
  }
  otc_size strides[OTC_MAX_RANK];
  otc_library_strides(call->kind, &result->shape, strides);
  otc_store *store = step->operands[OTC_CALL_Y] = otc_store_as(fusion, result, strides);
  store->kind = OTC_STORE_CALLED;
  store->writer = step;
  OTC_PUSH(&fusion->arena, fusion->steps, step);
}

static otc_status match_call(otc_fusion *fusion, otc_expr contraction, bool *taken) {
  enum { MAX_VIEWS = 8 };
  match matches[MAX_MATCHES + 1] = {{.slots = {[OTC_CALL_Y] = contraction}}};
  if (contraction->operand_count == 3) matches[0].slots[OTC_CALL_BIAS] = contraction->operands[2];
  int count = 0;
  do matches[count + 1] = matches[count];
  while (++count < MAX_MATCHES && extend(fusion, contraction, taken, &matches[count]));
  while (count--) {
    const match *m = &matches[count];
    /* If a kernel follows a matmul anyway, it does the epilogue's work at no cost. */
    bool saves_kernel = contraction->kind == OTC_CONV || fusion->graph->keep_nodes_apart ||
                        is_needed_whole(fusion, m->slots[OTC_CALL_Y], MAX_VIEWS);
    if (count && !saves_kernel) continue;
    otc_call call = call_for(fusion, contraction, m);
    bool accepted;
    OTC_TRY(fusion->target->accepts(fusion->target->context, &call, &accepted));
    if (!accepted) continue;
    add_step(fusion, contraction, m, &call, taken);
    break;
  }
  return OTC_OK;
}

/* Attention is in the graph only because the library takes it. */
otc_status otc_match_call(otc_fusion *fusion, otc_expr contraction, bool *taken) {
  if (contraction->kind != OTC_ATTENTION) return match_call(fusion, contraction, taken);
  otc_call call = otc_attention_call(contraction);
  match m = {{[OTC_CALL_BIAS] = contraction->operand_count == 4 ? contraction->operands[3] : NULL,
              [OTC_CALL_Y] = contraction}};
  add_step(fusion, contraction, &m, &call, taken);
  return OTC_OK;
}
