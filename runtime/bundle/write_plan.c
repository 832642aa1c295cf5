/* Writes a program's steps, so that it runs without its graph. read_plan.c is the reverse. */
#include "runtime/bundle/writer.h"

#include "runtime/program/compile.h"
#include "runtime/session/executed_steps.h"
#include "runtime/session/random_inputs.h"

static char *take_text(otc_arena *arena, otc_text *text) {
  char *copy = otc_text_out(arena, text->data);
  otc_text_release(text);
  return copy;
}

static void write_ports(otc_size_writer *w, const otc_program *program, Otcb__Plan *out) {
  const otc_graph *graph = &program->compilation->graph;
  otc_arena scratch = {0};
  const otc_size *integer_limits = otc_integer_limits(&scratch, graph);
  for (int i = 0; i < graph->inputs.count; i++) {
    Otcb__Plan__Input *input = OTC_ADD_MESSAGE(w->arena, out, inputs, plan__input);
    input->name = otc_text_out(w->arena, graph->inputs.at[i].name);
    input->integer_limit = otc_size_out(w, integer_limits[i]);
  }
  otc_arena_release(&scratch);
  for (const otc_program_output *from = program->outputs.at; from < OTC_END(program->outputs); from++) {
    Otcb__Plan__Output *output = OTC_ADD_MESSAGE(w->arena, out, outputs, plan__output);
    output->name = otc_text_out(w->arena, from->name);
    output->buffer = (uint32_t)from->buffer;
    OTC_SET_SIZES(w, output, shape, from->shape.dims, from->shape.rank);
  }
}

static void write_buffer(otc_size_writer *w, const otc_program_buffer *from, Otcb__Buffer *out) {
  static const Otcb__Buffer__Kind kinds[] = {[OTC_UNUSED_BUFFER] = OTCB__BUFFER__KIND__UNUSED,
                                             [OTC_INPUT_BUFFER] = OTCB__BUFFER__KIND__INPUT,
                                             [OTC_WEIGHT_BUFFER] = OTCB__BUFFER__KIND__WEIGHT,
                                             [OTC_COMPUTED_BUFFER] = OTCB__BUFFER__KIND__COMPUTED};
  out->kind = kinds[from->kind];
  out->type = (char *)otc_dtypes[from->dtype].name;
  OTC_SET_SIZES(w, out, shape, from->shape->dims, from->shape->rank);
  out->input = (uint32_t)from->input;
  out->weight = -1;
  out->in_panels = from->in_panels;
}

static Otcb__Launch *launch_of(otc_size_writer *w, const otc_plan_step *s, uint32_t kernel) {
  otc_arena *arena = w->arena;
  const otc_program_step *code = s->code;
  Otcb__Launch *out = OTC_MESSAGE(arena, launch);
  out->kernel = kernel;
  out->blocks = otc_size_out(w, code->blocks);
  out->threads = code->threads;
  out->points = otc_size_out(w, code->points);
  out->serial_points = code->serial_points;
  OTC_SET_ARRAY(arena, out, buffers, code->arguments.at, code->arguments.count);
  out->checks = code->checks;
  out->counts = code->counts;
  out->reads_sizes = code->reads_sizes;
  out->starts_early = code->starts_early;
  out->shared_bytes = code->shared_bytes;
  OTC_SET_SIZES(w, out, sizes, code->sizes.at, code->sizes.count);
  if (code->checks) out->gathers = (char *)otc_name_gathers(s->plan->program->model, otc_origin_of(s), arena);
  otc_text options = {0};
  otc_status_free(otc_print_step(s, "options", &options));
  out->options = take_text(arena, &options);
  out->options_origin = (char *)s->info.options_origin;
  out->flops = otc_size_out(w, code->flops);
  out->bytes_touched = otc_size_out(w, code->traffic);
  return out;
}

static void write_nodes(otc_export *e, const otc_step_info *info, Otcb__Step *out) {
  const otc_node *first = e->model->nodes.at;
  for (const otc_node *node = e->nodes.count ? OTC_END(e->model->nodes) : first;
       node < OTC_END(e->model->nodes); node++)
    otc_table_put(&e->nodes, &e->arena, otc_digest_of_pointer(node->name), node);
  out->n_node_positions = info->node_count;
  out->node_positions = OTC_NEW(&e->arena, uint32_t, info->node_count);
  for (size_t i = 0; i < info->node_count; i++)
    out->node_positions[i] =
        (uint32_t)((const otc_node *)otc_table_get(&e->nodes, otc_digest_of_pointer(info->nodes[i])) - first);
}

/* A decoder has a megabyte of these in each of dozens of programs. */
static void write_texts(otc_export *e, const otc_compilation *compilation, int first_step, Otcb__Plan *out) {
  enum { MOST_BYTES = 16 << 20 };
  if (e->text_bytes >= MOST_BYTES) return;
  otc_text graph = {0}, fusion = {0};
  otc_graph_print(&compilation->graph, &graph);
  otc_fusion_print(&compilation->fusion, first_step, &fusion);
  e->text_bytes += graph.size + fusion.size;
  out->graph = take_text(&e->arena, &graph);
  out->fusion = take_text(&e->arena, &fusion);
}

static void write_step(otc_export *e, otc_size_writer *w, const otc_plan_step *s, uint32_t kernel,
                       Otcb__Step *out) {
  const otc_program_step *code = s->code;
  out->detail = otc_text_out(w->arena, s->info.detail);
  write_nodes(e, &s->info, out);
  out->bytes = otc_size_out(w, code->info.bytes);
  OTC_SET_ARRAY(w->arena, out, reads, code->reads.at, code->reads.count);
  OTC_SET_ARRAY(w->arena, out, writes, code->writes.at, code->writes.count);
  if (!code->call) {
    out->launch = launch_of(w, s, kernel);
    return;
  }
  out->call = otc_call_out(w, code->call, code->operands);
  out->call->packed_weights = -1;
}

/* Those that are the model's own bytes come first, so that the others can refer to them. */
static otc_status write_weights(otc_export *e, otc_plan *plan, Otcb__Plan *out) {
  otc_weight_requests list = otc_list_weights(plan, &plan->arena);
  for (int later = 0; later < 2; later++)
    for (otc_weight_request *r = list.at; r < OTC_END(list); r++) {
      if (later != (r->step || !otc_stored_as_laid_out(r->store))) continue;
      int32_t *plain = &out->buffers[r->buffer]->weight;
      OTC_TRY(otc_refer_to_written(e, r, plain));
      if (*plain >= 0) continue;
      if (r->step && !r->step->routine->blocking) r->step = NULL;
      OTC_TRY(otc_write_weight(
          e, plan, *r, r->step ? &out->steps[r->step - plan->steps.at]->call->packed_weights : plain));
    }
  return OTC_OK;
}

otc_status otc_write_program(otc_export *e, otc_plan *plan, int first_step, Otcb__Target *target,
                             Otcb__Program *message) {
  const otc_program *program = plan->program;
  otc_arena *arena = &e->arena;
  otc_size_writer w = {arena, message};
  uint32_t *kernels = OTC_NEW(&plan->arena, uint32_t, plan->steps.count);
  otc_restore_symbols(plan);
  OTC_TRY(otc_write_kernels(e, plan, target, kernels));
  otc_write_segment(&w, &program->segment);
  message->is_exact = program->mode == OTC_EXACT_SIZES;
  Otcb__Plan *out = message->plan = OTC_MESSAGE(arena, plan);
  write_ports(&w, program, out);
  for (const otc_program_update *from = program->updates.at; from < OTC_END(program->updates); from++) {
    Otcb__Update *update = OTC_ADD_MESSAGE(arena, message, updates, update);
    *update = (Otcb__Update){update->base, (uint32_t)from->carry.output, (uint32_t)from->carry.input,
                             (uint32_t)from->axis};
  }
  for (int i = 0; i < program->buffers.count; i++)
    write_buffer(&w, &program->buffers.at[i], OTC_ADD_MESSAGE(arena, out, buffers, buffer));
  for (int i = 0; i < plan->steps.count; i++)
    write_step(e, &w, &plan->steps.at[i], kernels[i], OTC_ADD_MESSAGE(arena, out, steps, step));
  write_texts(e, program->compilation, first_step, out);
  return write_weights(e, plan, out);
}
