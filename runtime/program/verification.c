/* Compares a plan's results with the interpreter's on the graph as the model wrote it. */
#include "runtime/program/plan.h"

#include "base/compare.h"
#include "graph/interpret/interpreter.h"
#include <math.h>
#include <stdlib.h>

typedef struct {
  otc_plan *plan;
  const otc_feed *feeds;
  const otc_compilation *compilation;
  otc_graph at_present_sizes;
  otc_arena scratch;
  otc_feed *host_feeds;    /* for the interpreter */
  OTC_LIST(void *) copies; /* of device memory */
  double tolerance;
  OTC_LIST(otc_expr) wanted; /* the outputs, then the suspects */
  OTC_LIST(int) suspects;    /* the model's tensors that the plan has in memory */
  otc_result *expected;      /* for `wanted` */
  otc_table orders; /* by the digest of a sort: the device's result, which the interpreter takes over */
} verifier;

/* Rounding anywhere in a model reaches all that follows, so the coarsest arithmetic in it decides. */
double otc_tolerance_of(const otc_program *program) {
  const otc_graph *graph = &program->compilation->graph;
  double tolerance = otc_tolerance_for(program->engine->target.allow_tf32 ? OTC_F16 : OTC_F32);
  for (int id = 0; id < graph->values.count; id++) {
    otc_expr value = graph->values.at[id];
    /* Activations of 8 bits are as coarse as bfloat16. */
    bool has_bytes = value->kind == OTC_PACKED_MATMUL && (value->narrows || !otc_is_float(value->dtype));
    tolerance = fmax(tolerance, otc_tolerance_for(has_bytes ? OTC_BF16 : value->dtype));
  }
  return tolerance;
}

static const otc_store *store_of_tensor(const verifier *v, int tensor) {
  otc_expr value = v->compilation->graph.tensors[tensor];
  const otc_store *store = value ? v->compilation->fusion.stored[value->id] : NULL;
  return store && store->in_memory && store->writer ? store : NULL;
}

static otc_status compare_store(const verifier *v, const otc_store *store, const otc_tensor *expected) {
  otc_device *device = v->plan->engine->device;
  otc_tensor actual;
  otc_shape shape = otc_shape_value(&store->value->shape);
  OTC_TRY(otc_tensor_alloc(store->value->dtype, &shape, &actual));
  for (int axis = 0; axis < actual.shape.rank; axis++)
    actual.strides[axis] = otc_size_value(store->strides[axis]);
  otc_status status =
      device->ops->download(device, actual.data, otc_address(v->plan, v->plan->places[otc_buffer_of(store)]),
                            otc_tensor_bytes(&actual));
  if (!status) status = otc_compare_to_scale(&actual, expected, v->tolerance);
  free(actual.data);
  return status;
}

/* Runs again, looking at each tensor before a later step takes its memory. */
static otc_status find_first_divergence(const verifier *v) {
  otc_plan *plan = v->plan;
  const otc_model *model = plan->program->model;
  OTC_TRY(otc_plan_begin(plan, v->feeds));
  for (int s = 0; s < plan->steps.count; s++) {
    OTC_TRY(otc_plan_run_step(plan, &plan->steps.at[s]));
    for (int i = 0; i < v->suspects.count; i++) {
      const otc_store *store = store_of_tensor(v, v->suspects.at[i]);
      if (store->writer == plan->program->origins[s].step)
        OTC_TRY(compare_store(v, store, &v->expected[plan->outputs.count + i].tensor),
                "tensor '%s', from step %d (%s), differs from the ref device's",
                model->tensors.at[v->suspects.at[i]].name, s, plan->steps.at[s].info.detail);
    }
  }
  return OTC_OK;
}

static otc_status evaluate(verifier *v) {
  v->expected = OTC_NEW(&v->scratch, otc_result, v->wanted.count);
  otc_expr *wanted = otc_arena_copy(&v->scratch, v->wanted.at, (size_t)v->wanted.count * sizeof(otc_expr));
  OTC_TRY(otc_copy_at_present_sizes(&v->compilation->graph, v->wanted.count, wanted, &v->at_present_sizes));
  return otc_evaluate_given(v->plan->program->model, v->host_feeds, &v->orders,
                            &v->plan->engine->cancellation, v->wanted.count, wanted, v->expected);
}

static void release_expected(verifier *v) {
  for (int i = 0; v->expected && i < v->wanted.count; i++) otc_result_release(&v->expected[i]);
  v->expected = NULL;
  otc_graph_release(&v->at_present_sizes);
}

static otc_status trace_back(verifier *v) {
  release_expected(v);
  for (int tensor = 0; tensor < v->plan->program->model->tensors.count; tensor++) {
    if (!store_of_tensor(v, tensor) || !v->compilation->plain_tensors[tensor]) continue;
    OTC_PUSH(&v->scratch, v->suspects, tensor);
    OTC_PUSH(&v->scratch, v->wanted, v->compilation->plain_tensors[tensor]);
  }
  OTC_TRY(evaluate(v));
  return find_first_divergence(v);
}

/* A copy, since on the host a run may overwrite an input that was its last output. */
static otc_status copy_to_host(verifier *v, otc_tensor *tensor, const void *resident) {
  const void *from = resident ? resident : tensor->data;
  OTC_TRY(otc_host_alloc(otc_tensor_bytes(tensor), &tensor->data));
  OTC_PUSH(&v->scratch, v->copies, tensor->data);
  return otc_copy_bytes(resident ? v->plan->engine->device : NULL, OTC_TO_HOST, tensor->data, from,
                        otc_tensor_bytes(tensor));
}

/* ---- Near ties. Devices may order such keys differently, and all that follows then differs too. ---- */

static otc_expr below_views(otc_expr value) {
  while (value && otc_is_view(value)) value = value->operands[0];
  return value;
}

/* The node's outputs are values and their indices. Takes over the device's order if the values agree. */
static otc_status adopt_order(verifier *v, const otc_node *node, const otc_store *store) {
  enum { VALUES, SORT };
  otc_expr wanted[] = {v->compilation->plain_tensors[node->outputs[VALUES]],
                       below_views(v->compilation->plain_tensors[node->outputs[SORT]])};
  otc_graph_release(&v->at_present_sizes);
  OTC_TRY(otc_copy_at_present_sizes(&v->compilation->graph, 2, wanted, &v->at_present_sizes));
  otc_tensor *order = OTC_NEW(&v->scratch, otc_tensor, 1);
  *order = otc_tensor_dense(OTC_I64, &wanted[SORT]->shape, NULL);
  OTC_TRY(copy_to_host(v, order, otc_address(v->plan, v->plan->places[otc_buffer_of(store)])));
  if (store->value->shape.dims[2] != order->shape.dims[2] &&
      order->shape.dims[2] > 1) { /* a GPU sorts rows */
    order->strides[1] = 1;
    order->strides[2] = order->shape.dims[1];
  }
  otc_result values[2] = {0};
  otc_status status = otc_evaluate_given(v->plan->program->model, v->host_feeds, &v->orders,
                                         &v->plan->engine->cancellation, 1, wanted, &values[0]);
  otc_table_put(&v->orders, &v->scratch, wanted[SORT]->digest, order);
  if (!status)
    status = otc_evaluate_given(v->plan->program->model, v->host_feeds, &v->orders,
                                &v->plan->engine->cancellation, 1, wanted, &values[1]);
  if (!status) status = otc_compare_to_scale(&values[1].tensor, &values[0].tensor, v->tolerance);
  for (int i = 0; i < 2; i++) otc_result_release(&values[i]);
  OTC_TRY(status, "what node '%s' (%s) selects differs from the ref device's", node->name, node->op_type);
  return OTC_OK;
}

/* The store of the node's sort, or NULL. */
static const otc_store *order_of(const verifier *v, const otc_node *node) {
  if (node->output_count < 2 || node->outputs[0] < 0 || node->outputs[1] < 0) return NULL;
  otc_expr plain = below_views(v->compilation->plain_tensors[node->outputs[1]]),
           order = below_views(v->compilation->graph.tensors[node->outputs[1]]);
  return plain && order && plain->kind == OTC_SORT && v->compilation->plain_tensors[node->outputs[0]]
             ? v->compilation->fusion.stored[order->id]
             : NULL;
}

static otc_status run_adopting_orders(verifier *v) {
  otc_plan *plan = v->plan;
  const otc_model *model = plan->program->model;
  OTC_TRY(otc_plan_begin(plan, v->feeds));
  for (int s = 0; s < plan->steps.count; s++) {
    const otc_step *step = plan->program->origins[s].step;
    OTC_TRY(otc_plan_run_step(plan, &plan->steps.at[s]));
    for (const otc_node *node = model->nodes.at;
         step->tiled && step->tiled->along_lines && node < OTC_END(model->nodes); node++)
      if (order_of(v, node) == step->tiled->results.at[0]) OTC_TRY(adopt_order(v, node, order_of(v, node)));
  }
  return otc_plan_finish(plan);
}

static bool has_sorts(const verifier *v) {
  const otc_graph *graph = &v->compilation->graph;
  for (int id = 0; !v->plan->program->interprets && id < graph->values.count; id++)
    if (graph->values.at[id]->kind == OTC_SORT) return v->plan->steps.count > 0;
  return false;
}

/* Only outputs decide: an intermediate may be all rounding error, and harmless. */
static otc_status verify(verifier *v) {
  otc_plan *plan = v->plan;
  const otc_graph *graph = &v->compilation->graph;
  v->host_feeds = otc_arena_copy(&v->scratch, v->feeds, (size_t)graph->inputs.count * sizeof(otc_feed));
  for (otc_feed *feed = v->host_feeds; feed < v->host_feeds + graph->inputs.count; feed++)
    if (feed->resident || feed->tensor.data) OTC_TRY(copy_to_host(v, &feed->tensor, feed->resident));
  OTC_TRY(has_sorts(v) ? run_adopting_orders(v) : otc_plan_run(plan, v->feeds));
  otc_graph_release(&v->at_present_sizes);
  for (int i = 0; i < graph->outputs.count; i++)
    OTC_PUSH(&v->scratch, v->wanted, v->compilation->plain_outputs[i]);
  OTC_TRY(evaluate(v));
  for (int i = 0; i < graph->outputs.count; i++) {
    otc_tensor actual = plan->outputs.at[i].tensor;
    if (plan->outputs.at[i].destination) OTC_TRY(copy_to_host(v, &actual, plan->outputs.at[i].destination));
    otc_status difference = otc_compare_to_scale(&actual, &v->expected[i].tensor, v->tolerance);
    if (!difference) continue;
    otc_status earlier = plan->program->interprets ? OTC_OK : trace_back(v);
    if (!earlier)
      return otc_context(difference, "output '%s' differs from the ref device's", graph->output_names.at[i]);
    otc_status_free(difference);
    return earlier;
  }
  return OTC_OK;
}

otc_status otc_plan_verify(otc_plan *plan, const otc_feed *feeds) {
  otc_restore_symbols(plan);
  verifier v = {plan, feeds, plan->program->compilation, .tolerance = otc_tolerance_of(plan->program)};
  otc_status status = verify(&v);
  release_expected(&v);
  for (int i = 0; i < v.copies.count; i++) free(v.copies.at[i]);
  otc_arena_release(&v.scratch);
  return status;
}
