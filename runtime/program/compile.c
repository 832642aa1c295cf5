#include "runtime/program/compile.h"

#include "graph/ops/operator.h"
#include "lower/tiles/tiling.h"
#include "runtime/profile/clock.h"
#include "runtime/profile/work.h"
#include "runtime/tuning/mappings.h"
#include "runtime/tuning/tuning_file.h"

typedef struct {
  otc_program *program;
  otc_compilation *compilation;
  otc_arena *arena;
  const otc_compile_options *options;
  otc_tile_limit *tile_limits; /* by node; they last from one attempt to the next */
  bool has_lowered_limits;
  otc_request **requests; /* by store; NULL if the cost model decides everything */
  otc_table kernels;      /* by instance */
} compiler;

/* The rules are asked about typical sizes, so that the answer does not depend on which request came first. */
static otc_status accepts(void *context, const otc_call *call, bool *accepted) {
  const compiler *c = context;
  const otc_engine *engine = c->program->engine;
  otc_call typical = otc_typical_call(call), present = otc_call_value(call);
  otc_digest key = otc_call_digest(&present);
  *accepted = !(engine->mappings && engine->mappings->bars_libraries) && engine->libraries_accept(&typical);
  for (int i = 0; i < c->options->ruled_out.count; i++)
    *accepted &= !otc_digest_equal(c->options->ruled_out.at[i], key);
  return OTC_OK;
}

/* ---- Steps ---- */

static otc_buffer_list buffers_of(const compiler *c, const otc_stores *stores) {
  otc_buffer_list list = {0};
  for (int i = 0; i < stores->count; i++) OTC_PUSH(c->arena, list, otc_buffer_of(stores->at[i]));
  return list;
}

static otc_program_step start_step(const compiler *c, const otc_step *step, const char *kind) {
  int count;
  const int *nodes = otc_step_nodes(&c->compilation->fusion, step, &c->compilation->fusion.arena, &count);
  const char **names = OTC_NEW(c->arena, const char *, count);
  for (int i = 0; i < count; i++) names[i] = c->program->model->nodes.at[nodes[i]].name;
  return (otc_program_step){{kind, NULL, names, (size_t)count, otc_step_bytes(step)},
                            buffers_of(c, &step->reads),
                            buffers_of(c, &step->writes)};
}

static void describe_call(const compiler *c, const otc_step *step, otc_program_step *out) {
  out->info.detail = otc_arena_printf(c->arena, "%s", otc_call_label(step->call).text);
  out->call = otc_arena_copy(c->arena, step->call, sizeof *step->call);
  for (int slot = 0; slot < OTC_CALL_SLOTS; slot++)
    out->operands[slot] = step->operands[slot] ? otc_buffer_of(step->operands[slot]) : -1;
}

static bool starts_early(const otc_lowered *kernel) {
  return otc_is_for_gpu(&kernel->mapping) && kernel->mapping.gpu.starts_early && !kernel->source;
}

/* Only the step itself reads it. */
static void add_workspace(const compiler *c, otc_size bytes, otc_program_step *step) {
  otc_shape shape = {1, {otc_size_div(bytes, sizeof(float))}};
  OTC_PUSH(c->arena, step->arguments, c->program->buffers.count);
  OTC_PUSH(c->arena, step->writes, c->program->buffers.count);
  OTC_PUSH(c->arena, c->program->buffers,
           {OTC_COMPUTED_BUFFER, OTC_F32, otc_arena_copy(c->arena, &shape, sizeof shape), bytes});
}

otc_launch otc_launch_of(const otc_lowered *kernel) {
  const otc_mapping *m = &kernel->mapping;
  return (otc_launch){otc_chosen(kernel->blocks, otc_block_count(m)),
                      (int)otc_chosen(kernel->threads, otc_block_threads(m)),
                      kernel->arguments.count + m->checks + kernel->sizes.count, otc_is_serial(m),
                      .starts_early = starts_early(kernel)};
}

static void describe_kernel(const compiler *c, const otc_lowered *kernel, otc_program_step *out) {
  const otc_mapping *m = &kernel->mapping;
  out->info.detail = otc_arena_printf(c->arena, "%s", kernel->tc.name);
  out->kernel = kernel->instance;
  out->blocks = otc_chosen(kernel->blocks, otc_symbolic_block_count(m));
  out->threads = (int)otc_chosen(kernel->threads, otc_block_threads(m));
  out->points = otc_point_count(m);
  out->serial_points = otc_serial_points(m);
  out->arguments = buffers_of(c, &kernel->arguments);
  out->sizes.at = otc_arena_copy(c->arena, kernel->sizes.at, (size_t)kernel->sizes.count * sizeof(otc_size));
  out->sizes.count = kernel->sizes.count;
  out->checks = m->checks;
  out->starts_early = starts_early(kernel);
  out->reads_sizes = otc_is_for_gpu(m) && m->gpu.reads_sizes;
  out->shared_bytes = otc_is_for_gpu(m) && m->tiling ? (int)m->tiling->bytes : 0;
  out->counts = otc_splits_keys(m);
  if (m->workspace_bytes) add_workspace(c, m->workspace_bytes, out);
  if (out->checks) out->fault = c->program->fault_count++;
  bool had_overflowed = c->program->segment.sizes.has_overflowed; /* these two are only reported */
  out->flops = otc_kernel_flops(&kernel->tc);
  out->traffic = otc_kernel_traffic(&kernel->tc);
  c->program->segment.sizes.has_overflowed = had_overflowed;
}

/* Takes the kernel. */
static otc_lowered *shared_form(compiler *c, otc_lowered *kernel) {
  otc_lowered *known = otc_table_get(&c->kernels, kernel->instance);
  if (known) {
    otc_tc_release(&kernel->tc);
    return known;
  }
  known = otc_arena_copy(c->arena, kernel, sizeof *kernel);
  otc_table_put(&c->kernels, c->arena, known->instance, known);
  OTC_PUSH(c->arena, c->compilation->kernels, known);
  return known;
}

static void limit_nodes_of(compiler *c, otc_expr value, otc_tile_limit limit) {
  for (const otc_origin *origin = value->origin; origin; origin = origin->next) {
    c->has_lowered_limits |= c->tile_limits[origin->node] < limit;
    if (c->tile_limits[origin->node] < limit) c->tile_limits[origin->node] = limit;
  }
}

/* The next attempt fuses less into the step, or has other steps in its place. */
static otc_status give_up_tiles(compiler *c, const otc_step *step, bool wholly) {
  if (step->contraction)
    limit_nodes_of(c, step->contraction,
                   wholly || otc_tile_limit_of(&c->compilation->target, step->contraction) ? OTC_TILES_NONE
                                                                                           : OTC_TILES_BARE);
  for (int i = 0; !step->contraction && i < step->tiled->before.count; i++)
    limit_nodes_of(c, step->tiled->before.at[i], OTC_TILES_NONE);
  return c->has_lowered_limits
             ? OTC_OK
             : otc_fail("a fault of onnx-tc: a tiled kernel has neither tiles nor a simpler form");
}

static otc_status add_step(compiler *c, otc_step *step, otc_step_origin *origin) {
  otc_program_step added = start_step(c, step, step->call ? "library" : "fused");
  origin->step = step;
  if (step->call) {
    describe_call(c, step, &added);
  } else {
    otc_lowered kernel = {0};
    bool is_untiled = false;
    if (c->requests && step->tiled && !step->tiled->along_lines)
      OTC_TRY(otc_has_loop_options(c->program, c->options->symbolic, step, &is_untiled));
    if (c->requests && !step->tiled)
      OTC_TRY(otc_lower_as_asked(c->program, c->options->symbolic, step, c->requests, &kernel,
                                 &added.info.options_origin));
    if (!added.info.options_origin) {
      added.info.options_origin = OTC_HEURISTIC_OPTIONS;
      if (is_untiled || !otc_lower(&c->compilation->fusion, step, &kernel))
        return give_up_tiles(c, step, is_untiled);
    }
    describe_kernel(c, &kernel, &added);
    origin->lowered = shared_form(c, &kernel);
  }
  OTC_PUSH(c->arena, c->program->steps, added);
  return OTC_OK;
}

const char *otc_name_gathers(const otc_model *model, const otc_step_origin *origin, otc_arena *arena) {
  if (origin->stored) return origin->stored->gathers;
  bool *named = OTC_NEW(arena, bool, model->nodes.count);
  const char *suspects = "";
  for (int i = 0; i < origin->step->values.count; i++) {
    otc_expr value = origin->step->values.at[i];
    if ((value->kind != OTC_GATHER && value->kind != OTC_SCATTER) || !value->origin ||
        named[value->origin->node])
      continue;
    named[value->origin->node] = true;
    const otc_node *node = &model->nodes.at[value->origin->node];
    suspects = otc_arena_printf(arena, "%s%snode '%s' (%s)", suspects, *suspects ? " or " : "", node->name,
                                node->op_type);
    if (node->op && node->op->indices)
      suspects = otc_arena_printf(arena, "%s: %s", suspects, node->op->indices);
  }
  return suspects;
}

static void add_interpretation(const compiler *c) {
  const otc_graph *graph = &c->compilation->graph;
  const otc_uses *uses = otc_graph_uses(graph, c->arena);
  bool *involved = OTC_NEW(c->arena, bool, graph->model->nodes.count);
  otc_size bytes = 0;
  for (int id = 0; id < graph->values.count; id++) {
    otc_expr value = graph->values.at[id];
    if (uses[id].output || (uses[id].live && value->kind <= OTC_CONST))
      bytes = otc_size_add(bytes, otc_bytes(value));
    for (const otc_origin *origin = value->origin; origin && uses[id].live; origin = origin->next)
      involved[origin->node] = true;
  }
  OTC_LIST(const char *) names = {0};
  for (int i = 0; i < graph->model->nodes.count; i++)
    if (involved[i]) OTC_PUSH(c->arena, names, graph->model->nodes.at[i].name);
  OTC_PUSH(c->arena, c->program->steps,
           {.info = {"host", "interpreter", names.at, (size_t)names.count, bytes}});
  c->program->origins = OTC_NEW(c->arena, otc_step_origin, 1);
}

static void add_buffers(const compiler *c) {
  const otc_fusion *fusion = &c->compilation->fusion;
  for (int id = 0; id < fusion->stores.count; id++) {
    const otc_store *store = fusion->stores.at[id];
    otc_program_buffer buffer = {OTC_UNUSED_BUFFER, store->value->dtype,
                                 otc_arena_copy(c->arena, &store->value->shape, sizeof(otc_shape)),
                                 otc_size_mul(otc_store_count(store), otc_dtypes[store->value->dtype].size),
                                 .in_panels = store->in_panels};
    if (store->kind == OTC_STORE_WEIGHT) buffer.kind = OTC_WEIGHT_BUFFER;
    if (store->writer && !store->overwritten_by) buffer.kind = OTC_COMPUTED_BUFFER;
    if (store->kind == OTC_STORE_INPUT && store->in_memory) {
      buffer.kind = OTC_INPUT_BUFFER;
      buffer.input = store->value->input;
    }
    OTC_PUSH(c->arena, c->program->buffers, buffer);
  }
  for (int i = 0; i < c->program->outputs.count; i++)
    c->program->outputs.at[i].buffer = fusion->outputs[i]->id;
}

/* The carries are the session's, and may change. */
static void add_updates(const compiler *c) {
  otc_graph *graph = &c->compilation->graph;
  for (const otc_carry *carry = graph->carries.at; carry < OTC_END(graph->carries); carry++) {
    if (!otc_is_updated(graph, carry)) continue;
    otc_expr update = graph->outputs.at[carry->output];
    OTC_PUSH(c->arena, c->program->updates, {*carry, otc_growing_axis(update)});
    c->compilation->target.has_live_sizes |=
        c->compilation->target.gpu && otc_count(update) != otc_count(update->operands[0]);
  }
  graph->carries = (otc_carries){0};
}

static otc_status add_steps(compiler *c) {
  otc_compilation *compilation = c->compilation;
  const otc_engine *engine = c->program->engine;
  compilation->graph.has_unknown_readers |= engine->exact_outputs;
  compilation->target = engine->target;
  compilation->target.accepts = accepts;
  compilation->target.waits_for_engines = engine->mappings && engine->mappings->asks_for_libraries;
  compilation->target.context = c;
  compilation->target.tile_limits = c->tile_limits;
  compilation->choices =
      (otc_contraction_choices){c->arena, engine->mappings ? &engine->mappings->generated : NULL};
  if (engine->mappings)
    compilation->choices.place = otc_digest_text((otc_digest){0}, otc_tuning_place(engine).text);
  compilation->target.choices = &compilation->choices;
  if (otc_is_whole_model(c->program->model, &c->program->segment))
    compilation->graph.carries = c->options->carries;
  OTC_TRY(otc_fuse(&compilation->fusion, &compilation->graph, &compilation->target));
  add_updates(c);
  if (engine->mappings && c->program->mode == OTC_EXACT_SIZES)
    c->requests = otc_apply_outer_fusion(c->program, c->options->symbolic);
  add_buffers(c);
  c->program->origins = OTC_NEW(c->arena, otc_step_origin, compilation->fusion.steps.count);
  for (int i = 0; i < compilation->fusion.steps.count; i++)
    OTC_TRY(add_step(c, compilation->fusion.steps.at[i], &c->program->origins[i]));
  otc_complete_program(c->program);
  return OTC_OK;
}

/* ---- The whole ---- */

static otc_status compile_graph(compiler *c) {
  const otc_graph *graph = &c->compilation->graph;
  c->compilation->plain_tensors =
      otc_arena_copy(c->arena, graph->tensors, (size_t)graph->model->tensors.count * sizeof(otc_expr));
  c->compilation->plain_outputs =
      otc_arena_copy(c->arena, graph->outputs.at, (size_t)graph->outputs.count * sizeof(otc_expr));
  for (int i = 0; i < graph->outputs.count; i++)
    OTC_PUSH(c->arena, c->program->outputs,
             {graph->output_names.at[i], 0, graph->outputs.at[i]->dtype, graph->outputs.at[i]->shape});
  if (!graph->outputs.count) return OTC_OK;
  if (!c->program->interprets) return add_steps(c);
  add_interpretation(c);
  return OTC_OK;
}

static otc_status build_graph(const compiler *c, const otc_arrival *arrival, bool *is_refused) {
  otc_program *program = c->program;
  otc_segment_request request = {program->model, &arrival->frame, program->mode, program->engine->no_fuse};
  for (;; otc_graph_release(&c->compilation->graph)) {
    *is_refused = true;
    OTC_TRY(otc_build_segment(&program->segment, &request, &c->compilation->graph));
    *is_refused = false;
    if (!request.wanted) return OTC_OK;
    OTC_TRY(arrival->fetch(arrival->context, request.wanted));
  }
}

void otc_release_compilation(otc_compilation *compilation) {
  for (int i = 0; i < compilation->kernels.count; i++) otc_tc_release(&compilation->kernels.at[i]->tc);
  otc_arena_release(&compilation->fusion.arena);
  otc_graph_release(&compilation->graph);
  *compilation = (otc_compilation){0};
}

static void start_over(otc_program *program) {
  otc_release_compilation(program->compilation);
  program->buffers = (__typeof__(program->buffers)){0};
  program->steps = (__typeof__(program->steps)){0};
  program->outputs = (__typeof__(program->outputs)){0};
  program->updates = (__typeof__(program->updates)){0};
  program->fault_count = 0;
  program->has_counters = program->has_live_sizes = false;
}

otc_status otc_compile(otc_program *program, const otc_arrival *arrival, const otc_compile_options *options,
                       bool *is_refused) {
  double start = otc_now_ms();
  program->mode = options->mode;
  program->interprets = options->interprets;
  program->compilation = OTC_NEW(otc_arena_of(program), otc_compilation, 1);
  otc_tile_limit *tile_limits = OTC_NEW(otc_arena_of(program), otc_tile_limit, program->model->nodes.count);
  for (;; start_over(program)) {
    compiler c = {program, program->compilation, otc_arena_of(program), options, tile_limits};
    OTC_TRY(build_graph(&c, arrival, is_refused));
    otc_status status = compile_graph(&c);
    program->plan_ms = otc_now_ms() - start;
    *is_refused = status != OTC_OK;
    if (!status && c.has_lowered_limits) continue;
    if (!program->segment.sizes.has_overflowed || !otc_pin_segment(&program->segment)) return status;
    otc_status_free(status);
  }
}
