/* Reads what write_segment.c wrote. */
#include "runtime/bundle/contents.h"

#include "graph/segments/steps.h"
#include "runtime/bundle/messages.h"
#include <string.h>

_Static_assert((int)OTCB__PROGRAM__INPUT__KIND__OPTIONAL == (int)OTC_OPTIONAL_VARIABLE &&
                   (int)OTCB__YIELD__KIND__OPTIONAL == (int)OTC_YIELD_OPTIONAL &&
                   (int)OTCB__EXIT__KIND__LOOP == (int)OTC_EXIT_LOOP,
               "the format numbers these kinds as the code does");

typedef struct {
  otc_segment *segment;
  const otc_model *model;
  otc_arena *arena;
  otc_size_reader sizes;
  size_t output_count;
} reader;

static otc_status type_in(const char *name, bool may_lack, otc_dtype *out) {
  *out = OTC_NO_DTYPE;
  return may_lack && !*name ? OTC_OK : otc_dtype_in(name, out);
}

static otc_status elements_in(const reader *r, const int64_t *encoded, size_t count, int64_t expected,
                              const otc_size **out) {
  OTC_EXPECT(!count || ((int64_t)count == expected && count <= OTC_MAX_SIZE_ELEMENTS), "list of sizes");
  otc_size *sizes = count ? OTC_NEW(r->arena, otc_size, count) : NULL;
  *out = sizes;
  return otc_sizes_in(r->sizes, encoded, count, sizes);
}

static bool are_bare(const otc_size *sizes, size_t count, bool or_negated) {
  for (size_t i = 0; i < count; i++)
    if (otc_is_symbolic(sizes[i]) && otc_symbol_of(sizes[i]) < 0 &&
        !(or_negated && otc_symbol_of(otc_size_sub(0, sizes[i])) >= 0))
      return false;
  return true;
}

static otc_status read_input(const reader *r, const Otcb__Program__Input *message, otc_segment_input *out) {
  OTC_EXPECT((unsigned)message->kind <= OTC_OPTIONAL_VARIABLE && message->slot < r->model->tensors.count &&
                 message->slot > INT32_MIN / 2 && message->count <= INT32_MAX &&
                 (int64_t)message->reader <= r->model->nodes.count,
             "input");
  *out = (otc_segment_input){message->slot, (otc_variable_kind)message->kind, (int)message->count,
                             .reader = (int)message->reader, message->is_channels_last};
  OTC_TRY(type_in(message->type, out->kind != OTC_TENSOR_VARIABLE, &out->dtype));
  OTC_TRY(otc_shape_in(r->sizes, message->shape, message->n_shape, &out->shape));
  otc_shape present = otc_shape_value(&out->shape);
  if (message->values.len || message->n_sizes) out->known_count = otc_shape_count(&present);
  OTC_TRY(elements_in(r, message->sizes, message->n_sizes, out->known_count, &out->sizes));
  if (message->values.len) out->values = message->values.data;
  OTC_EXPECT(
      are_bare(out->shape.dims, message->n_shape, false) && are_bare(out->sizes, message->n_sizes, true) &&
          (out->kind == OTC_TENSOR_VARIABLE ? !out->count : !message->n_shape && !out->known_count) &&
          (!out->values || (int64_t)message->values.len == out->known_count * otc_dtypes[out->dtype].size),
      "input");
  return OTC_OK;
}

static otc_status read_inputs(const reader *r, const Otcb__Program *message) {
  int64_t elements_due = 0;
  for (size_t i = 0; i < message->n_inputs; i++) {
    otc_segment_input input = {0};
    OTC_TRY(read_input(r, message->inputs[i], &input));
    elements_due += input.count - (elements_due > 0);
    OTC_PUSH(r->arena, r->segment->inputs, input);
  }
  OTC_EXPECT(!elements_due, "list of inputs");
  return OTC_OK;
}

/* A sequence may lie in an optional, and nothing is nested deeper. */
static otc_status read_yield(const reader *r, const Otcb__Yield *message, int depth, otc_yield *out) {
  OTC_EXPECT(message && (unsigned)message->kind <= OTC_YIELD_OPTIONAL && depth <= 2 &&
                 message->index <= INT32_MAX && message->row <= INT32_MAX,
             "result");
  *out = (otc_yield){(otc_yield_kind)message->kind, (int)message->index, .row = (int)message->row};
  bool is_collection = out->kind >= OTC_YIELD_SEQUENCE;
  OTC_TRY(type_in(message->type, is_collection || out->kind == OTC_YIELD_NOTHING, &out->dtype));
  OTC_TRY(otc_shape_in(r->sizes, message->shape, message->n_shape, &out->shape));
  otc_shape present = otc_shape_value(&out->shape);
  OTC_TRY(elements_in(r, message->sizes, message->n_sizes, otc_shape_count(&present), &out->sizes));
  if (out->kind == OTC_YIELD_LITERAL && !out->sizes)
    out->values = message->values.len ? (const void *)message->values.data : "";
  OTC_EXPECT(
      (!out->values ||
       (int64_t)message->values.len == otc_shape_count(&present) * otc_dtypes[out->dtype].size) &&
          (out->kind != OTC_YIELD_INPUT || (out->index < r->segment->inputs.count &&
                                            r->segment->inputs.at[out->index].kind == OTC_TENSOR_VARIABLE)) &&
          (out->kind != OTC_YIELD_OUTPUT || (size_t)out->index < r->output_count),
      "result");
  if (!is_collection) return OTC_OK;
  otc_yield *elements = OTC_NEW(r->arena, otc_yield, message->n_elements);
  out->elements = elements;
  out->index = (int)message->n_elements;
  for (size_t i = 0; i < message->n_elements; i++)
    OTC_TRY(read_yield(r, message->elements[i], depth + 1, &elements[i]));
  return OTC_OK;
}

static otc_status read_host_step(const reader *r, const Otcb__Exit *message, otc_exit *out) {
  out->host = otc_host_step_named(message->host_step);
  if (!out->host) return otc_fail("this release has no host step '%s'", message->host_step);
  OTC_EXPECT(out->operands.count > out->host->passes_on, "host step");
  for (size_t i = 0; i < message->n_results; i++) {
    const Otcb__Yield *result = message->results[i];
    OTC_EXPECT(result->n_shape <= OTC_MAX_RANK, "result");
    otc_yield added = {OTC_YIELD_SHAPE, .shape = {(int)result->n_shape}};
    OTC_TRY(otc_dtype_in(result->type, &added.dtype));
    OTC_TRY(otc_sizes_in(r->sizes, result->shape, result->n_shape, added.shape.dims));
    OTC_PUSH(r->arena, out->results, added);
  }
  return OTC_OK;
}

static bool has_its_operands(const reader *r, const Otcb__Exit *message) {
  int bodies = r->model->bodies.count;
  if (message->kind == OTCB__EXIT__KIND__BRANCH)
    return message->body >= 0 && message->body < bodies && message->other_body >= 0 &&
           message->other_body < bodies && message->n_operands;
  return message->kind != OTCB__EXIT__KIND__LOOP ||
         (message->body >= -1 && message->body < bodies && message->stacked <= INT32_MAX / 2 &&
          message->n_operands >= (size_t)OTC_LOOP_FIRST_CARRIED + message->carried + message->sliced);
}

static otc_status read_exit(const reader *r, const Otcb__Exit *message, otc_exit *out) {
  OTC_EXPECT(message && (unsigned)message->kind <= OTC_EXIT_LOOP && has_its_operands(r, message) &&
                 message->draws <= INT32_MAX &&
                 (message->kind <= OTCB__EXIT__KIND__NEXT || message->node < (uint32_t)r->model->nodes.count),
             "exit");
  *out = (otc_exit){(otc_exit_kind)message->kind,
                    (int)message->node,
                    (int)message->draws,
                    .bodies = {message->body, message->other_body},
                    .carried_count = (int)message->carried,
                    (int)message->sliced,
                    (int)message->stacked,
                    (int)message->choice,
                    message->has_counters};
  for (size_t i = 0; i < message->n_operands; i++) {
    otc_yield operand;
    OTC_TRY(read_yield(r, message->operands[i], 0, &operand));
    OTC_PUSH(r->arena, out->operands, operand);
  }
  OTC_TRY(otc_size_in(r->sizes, message->iterations, &out->iterations));
  return out->kind == OTC_EXIT_HOST ? read_host_step(r, message, out) : OTC_OK;
}

static otc_status read_assignments(const reader *r, const Otcb__Program *message) {
  for (size_t i = 0; i < message->n_assignments; i++) {
    OTC_EXPECT(message->assignments[i]->tensor < (uint32_t)r->model->tensors.count, "tensor number");
    otc_assignment added = {(int)message->assignments[i]->tensor};
    OTC_TRY(read_yield(r, message->assignments[i]->yield, 0, &added.yield));
    added.yield.is_channels_last = message->assignments[i]->is_channels_last;
    OTC_EXPECT(!added.yield.is_channels_last ||
                   (added.yield.shape.rank >= 3 && added.yield.kind < OTC_YIELD_SEQUENCE),
               "result");
    OTC_PUSH(r->arena, r->segment->assignments, added);
  }
  for (size_t i = 0; i < message->n_spent; i++)
    OTC_EXPECT(message->spent[i] >= 0 && message->spent[i] < r->model->tensors.count, "tensor number");
  r->segment->spent = (otc_tensor_list){message->spent, (int)message->n_spent};
  return OTC_OK;
}

otc_status otc_read_segment(const Otcb__Program *message, otc_program *program, otc_size_reader *sizes) {
  otc_segment *segment = &program->segment;
  const otc_model *model = program->model;
  for (size_t i = 0; i < message->n_features; i++)
    if (strcmp(message->features[i], "channels_last") != 0)
      return otc_fail("it needs '%s', which this release lacks", message->features[i]);
  OTC_EXPECT(message->plan && message->pinned_by <= (uint32_t)model->nodes.count, "program");
  for (size_t i = 0; i < message->n_guards; i++)
    OTC_EXPECT(message->guards[i]->cause <= (uint32_t)model->nodes.count, "guard");
  OTC_TRY(otc_read_symbols(message, &segment->sizes, sizes));
  reader r = {segment, model, otc_arena_of(program), *sizes, message->plan->n_outputs};
  program->mode = message->is_exact ? OTC_EXACT_SIZES : OTC_SYMBOLIC_SIZES;
  segment->pinned_by = (int)message->pinned_by;
  OTC_TRY(read_inputs(&r, message));
  for (size_t i = 0; i < message->n_updates; i++) {
    const Otcb__Update *update = message->updates[i];
    OTC_EXPECT(update->output < (uint32_t)model->outputs.count &&
                   update->input < (uint32_t)otc_min_i64(model->inputs.count, segment->inputs.count) &&
                   update->axis < (uint32_t)segment->inputs.at[update->input].shape.rank,
               "update");
    OTC_PUSH(r.arena, program->updates, {{(int)update->output, (int)update->input}, (int)update->axis});
  }
  OTC_TRY(read_assignments(&r, message));
  OTC_TRY(read_exit(&r, message->exit, &segment->exit));
  OTC_EXPECT(message->plan->n_inputs == message->n_inputs, "plan");
  OTC_EXPECT(!otc_is_whole_model(model, segment) || (segment->inputs.count == model->inputs.count + 1 &&
                                                     r.output_count == (size_t)model->outputs.count),
             "plan");
  return OTC_OK;
}
