/* Reads the steps that write_plan.c wrote. */
#include "runtime/bundle/contents.h"

#include "runtime/bundle/messages.h"

enum { MAX_ARGUMENTS = 4096 };

typedef struct {
  const otc_bundle *bundle;
  const Otcb__Target *target;
  otc_program *program;
  otc_arena *arena;
  otc_size_reader sizes;
  int64_t *buffer_bytes; /* for the symbols' present values */
} reader;

/* A cubin runs on later GPUs of its major version only. For others the driver compiles the PTX. */
otc_status otc_kernel_in(const otc_engine *engine, const Otcb__Target *target, const Otcb__Kernel *kernel,
                         otc_stored_kernel *out) {
  *out = (otc_stored_kernel){kernel->name, kernel->comprehension, kernel->schedule, kernel->source};
  bool takes_ptx = otc_gpu_architecture(engine->architecture) / 10 != otc_gpu_architecture(target->name) / 10;
  OTC_TRY(
      otc_section_in(engine->bundle, takes_ptx ? kernel->ptx : kernel->binary, &out->image, &out->checksum));
  OTC_EXPECT(out->image.size && (!takes_ptx || !((const char *)out->image.data)[out->image.size - 1]),
             "kernel");
  return OTC_OK;
}

static otc_status weight_in(const reader *r, int32_t position, int buffer, const otc_stored_weight **out) {
  if (position < 0) return OTC_OK;
  OTC_EXPECT((size_t)position < r->bundle->manifest->n_weights, "weight number");
  *out = &r->bundle->weights[position];
  OTC_EXPECT((*out)->plain_bytes >= (size_t)r->buffer_bytes[buffer], "weight");
  return OTC_OK;
}

static otc_status read_buffer(const reader *r, const Otcb__Buffer *message, int id) {
  static const otc_buffer_kind kinds[] = {[OTCB__BUFFER__KIND__UNUSED] = OTC_UNUSED_BUFFER,
                                          [OTCB__BUFFER__KIND__INPUT] = OTC_INPUT_BUFFER,
                                          [OTCB__BUFFER__KIND__WEIGHT] = OTC_WEIGHT_BUFFER,
                                          [OTCB__BUFFER__KIND__COMPUTED] = OTC_COMPUTED_BUFFER};
  const otc_segment *segment = &r->program->segment;
  OTC_EXPECT((size_t)message->kind < OTC_COUNT(kinds) && (message->kind != OTCB__BUFFER__KIND__INPUT ||
                                                          message->input < (uint32_t)segment->inputs.count),
             "buffer");
  otc_shape *shape = OTC_NEW(r->arena, otc_shape, 1);
  otc_program_buffer buffer = {kinds[message->kind], .shape = shape, .input = (int)message->input,
                               .in_panels = message->in_panels};
  OTC_EXPECT(buffer.kind != OTC_INPUT_BUFFER || segment->inputs.at[buffer.input].kind == OTC_TENSOR_VARIABLE,
             "buffer");
  OTC_TRY(otc_dtype_in(message->type, &buffer.dtype));
  OTC_TRY(otc_shape_in(r->sizes, message->shape, message->n_shape, shape));
  OTC_EXPECT(!buffer.in_panels ||
                 (buffer.kind == OTC_WEIGHT_BUFFER && !r->program->engine->target.gpu && shape->rank >= 2 &&
                  !otc_shape_is_symbolic(shape) && otc_shape_count(shape) &&
                  otc_shape_count(shape) == shape->dims[shape->rank - 2] * shape->dims[shape->rank - 1]),
             "buffer");
  buffer.bytes = otc_size_mul(otc_shape_count(shape), otc_dtypes[buffer.dtype].size);
  r->buffer_bytes[id] = otc_size_value(buffer.bytes);
  OTC_TRY(weight_in(r, message->weight, id, &buffer.stored));
  OTC_PUSH(r->arena, r->program->buffers, buffer);
  return OTC_OK;
}

static bool is_readable(const otc_program *program, int64_t buffer) {
  if (buffer < 0 || buffer >= program->buffers.count) return false;
  return program->buffers.at[buffer].kind != OTC_WEIGHT_BUFFER || program->buffers.at[buffer].stored;
}

static otc_status buffers_in(const otc_program *program, int32_t *buffers, size_t count,
                             otc_buffer_list *out) {
  for (size_t i = 0; i < count; i++)
    OTC_EXPECT(buffers[i] >= 0 && buffers[i] < program->buffers.count, "buffer number");
  *out = (otc_buffer_list){buffers, (int)count};
  return OTC_OK;
}

static otc_status read_launch(const reader *r, const Otcb__Launch *launch, otc_program_step *s,
                              otc_stored_step *stored) {
  otc_program *program = r->program;
  size_t argument_count = launch->n_buffers + (launch->checks != 0) + (launch->counts != 0) + launch->n_sizes;
  OTC_EXPECT(launch->kernel < r->target->n_kernels && launch->n_buffers && argument_count <= MAX_ARGUMENTS,
             "launch");
  *stored = (otc_stored_step){.gathers = launch->gathers, launch->options};
  s->info.options_origin = launch->options_origin;
  OTC_TRY(otc_kernel_in(program->engine, r->target, r->target->kernels[launch->kernel], &stored->kernel));
  OTC_TRY(buffers_in(program, launch->buffers, launch->n_buffers, &s->arguments));
  for (int i = 0; i < s->arguments.count; i++) OTC_EXPECT(is_readable(program, s->arguments.at[i]), "launch");
  s->kernel = stored->kernel.checksum;
  s->threads = launch->threads;
  s->serial_points = launch->serial_points;
  s->checks = launch->checks;
  s->counts = launch->counts;
  s->reads_sizes = launch->reads_sizes;
  s->starts_early = launch->starts_early;
  s->shared_bytes = launch->shared_bytes;
  if (s->checks) s->fault = program->fault_count++;
  OTC_TRY(otc_size_in(r->sizes, launch->blocks, &s->blocks));
  OTC_TRY(otc_size_in(r->sizes, launch->points, &s->points));
  OTC_TRY(otc_size_in(r->sizes, launch->flops, &s->flops));
  OTC_TRY(otc_size_in(r->sizes, launch->bytes_touched, &s->traffic));
  s->sizes.at = OTC_NEW(r->arena, otc_size, launch->n_sizes);
  s->sizes.count = (int)launch->n_sizes;
  return otc_sizes_in(r->sizes, launch->sizes, launch->n_sizes, s->sizes.at);
}

static otc_status read_call(const reader *r, const Otcb__Call *message, otc_program_step *s,
                            otc_stored_step *stored) {
  const otc_program *program = r->program;
  otc_call *call = OTC_NEW(r->arena, otc_call, 1);
  s->call = call;
  OTC_TRY(otc_call_in(r->sizes, message, r->buffer_bytes, (size_t)program->buffers.count, call, s->operands));
  OTC_TRY(weight_in(r, message->packed_weights, s->operands[OTC_CALL_W], &stored->packed_weights));
  for (int slot = 0; slot < OTC_CALL_Y; slot++)
    OTC_EXPECT(s->operands[slot] < 0 || is_readable(program, s->operands[slot]) ||
                   (slot == OTC_CALL_W && stored->packed_weights),
               "call");
  OTC_EXPECT(!call->constant_weights || stored->packed_weights ||
                 program->buffers.at[s->operands[OTC_CALL_W]].stored,
             "call");
  call->finite_math = call->activation && program->engine->target.finite_math;
  return OTC_OK;
}

static otc_status read_nodes(const reader *r, const Otcb__Step *message, otc_step_info *out) {
  const otc_model *model = r->program->model;
  const char **names = OTC_NEW(r->arena, const char *, message->n_node_positions);
  for (size_t i = 0; i < message->n_node_positions; i++) {
    OTC_EXPECT(message->node_positions[i] < (uint32_t)model->nodes.count, "step");
    names[i] = model->nodes.at[message->node_positions[i]].name;
  }
  out->nodes = names;
  out->node_count = message->n_node_positions;
  return OTC_OK;
}

static otc_status read_step(const reader *r, const Otcb__Step *message) {
  otc_program *program = r->program;
  OTC_EXPECT(!message->launch != !message->call, "step");
  otc_stored_step *stored = OTC_NEW(r->arena, otc_stored_step, 1);
  otc_program_step step = {{message->call ? "library" : "fused", message->detail,
                            (const char *const *)message->nodes, message->n_nodes}};
  if (message->n_node_positions) OTC_TRY(read_nodes(r, message, &step.info));
  OTC_TRY(otc_size_in(r->sizes, message->bytes, &step.info.bytes));
  OTC_TRY(buffers_in(program, message->reads, message->n_reads, &step.reads));
  OTC_TRY(buffers_in(program, message->writes, message->n_writes, &step.writes));
  OTC_TRY(message->call ? read_call(r, message->call, &step, stored)
                        : read_launch(r, message->launch, &step, stored));
  program->origins[program->steps.count].stored = stored;
  OTC_PUSH(r->arena, program->steps, step);
  return OTC_OK;
}

static otc_status read_output(const reader *r, const Otcb__Plan__Output *message) {
  OTC_EXPECT(is_readable(r->program, message->buffer), "output");
  otc_program_output output = {message->name, (int)message->buffer,
                               r->program->buffers.at[message->buffer].dtype};
  OTC_TRY(otc_shape_in(r->sizes, message->shape, message->n_shape, &output.shape));
  otc_shape present = otc_shape_value(&output.shape);
  OTC_EXPECT(otc_shape_count(&present) * otc_dtypes[output.dtype].size <= r->buffer_bytes[message->buffer],
             "output");
  OTC_PUSH(r->arena, r->program->outputs, output);
  return OTC_OK;
}

static bool is_whole_update(const otc_program *program, const otc_program_update *update) {
  if (update->carry.output >= program->outputs.count) return false;
  const otc_program_output *output = &program->outputs.at[update->carry.output];
  const otc_segment_input *input = &program->segment.inputs.at[update->carry.input];
  bool fits = program->buffers.at[output->buffer].kind == OTC_COMPUTED_BUFFER &&
              output->dtype == input->dtype && output->shape.rank == input->shape.rank;
  for (int axis = 0; fits && axis < input->shape.rank; axis++) {
    int64_t past = otc_size_value(input->shape.dims[axis]),
            present = otc_size_value(output->shape.dims[axis]);
    fits = past == present || (axis == update->axis && past < present);
  }
  return fits;
}

otc_status otc_read_plan(const otc_bundle_program *from, otc_size_reader sizes, otc_program *program) {
  const Otcb__Plan *message = from->message->plan;
  otc_arena *arena = otc_arena_of(program);
  reader r = {program->engine->bundle,
              from->target,
              program,
              arena,
              sizes,
              OTC_NEW(arena, int64_t, message->n_buffers)};
  otc_size *limits = OTC_NEW(arena, otc_size, message->n_inputs);
  program->origins = OTC_NEW(arena, otc_step_origin, message->n_steps);
  for (size_t i = 0; i < message->n_inputs; i++)
    OTC_TRY(otc_size_in(sizes, message->inputs[i]->integer_limit, &limits[i]));
  for (size_t id = 0; id < message->n_buffers; id++) OTC_TRY(read_buffer(&r, message->buffers[id], (int)id));
  for (size_t i = 0; i < message->n_outputs; i++) OTC_TRY(read_output(&r, message->outputs[i]));
  for (size_t i = 0; i < message->n_steps; i++) OTC_TRY(read_step(&r, message->steps[i]));
  for (const otc_program_update *u = program->updates.at; u < OTC_END(program->updates); u++)
    OTC_EXPECT(is_whole_update(program, u), "update");
  otc_complete_program(program);
  otc_stored_program stored = {message->graph, message->fusion, from->target->prelude, limits};
  program->stored = otc_arena_copy(arena, &stored, sizeof stored);
  return OTC_OK;
}
