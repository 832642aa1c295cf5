/* Writes what a program expects, and how it ends. read_segment.c is the reverse. */
#include "runtime/bundle/writer.h"

#include "graph/segments/steps.h"

static char *type_name(otc_dtype dtype) { return dtype ? (char *)otc_dtypes[dtype].name : ""; }

static ProtobufCBinaryData bytes_out(otc_size_writer *w, const void *values, otc_dtype dtype, int64_t count) {
  size_t bytes = values ? (size_t)(count * otc_dtypes[dtype].size) : 0;
  return (ProtobufCBinaryData){bytes, otc_arena_copy(w->arena, values, bytes)};
}

static void write_input(otc_size_writer *w, const otc_segment_input *input) {
  Otcb__Program__Input *out = OTC_ADD_MESSAGE(w->arena, w->out, inputs, program__input);
  out->slot = input->slot;
  out->kind = (Otcb__Program__Input__Kind)input->kind;
  out->count = (uint32_t)input->count;
  out->type = type_name(input->dtype);
  OTC_SET_SIZES(w, out, shape, input->shape.dims, input->shape.rank);
  out->values = bytes_out(w, input->values, input->dtype, input->known_count);
  OTC_SET_SIZES(w, out, sizes, input->sizes, input->sizes ? input->known_count : 0);
  out->reader = (uint32_t)input->reader;
  out->is_channels_last = input->is_channels_last;
}

static void write_yield(otc_size_writer *w, const otc_yield *yield, Otcb__Yield *out) {
  bool is_collection = yield->kind >= OTC_YIELD_SEQUENCE;
  int64_t count = yield->kind == OTC_YIELD_LITERAL ? otc_size_value(otc_shape_count(&yield->shape)) : 0;
  out->kind = (Otcb__Yield__Kind)yield->kind;
  out->index = is_collection ? 0 : (uint32_t)yield->index;
  out->row = (uint32_t)yield->row;
  out->type = type_name(yield->dtype);
  OTC_SET_SIZES(w, out, shape, yield->shape.dims, yield->shape.rank);
  out->values = bytes_out(w, yield->values, yield->dtype, count);
  OTC_SET_SIZES(w, out, sizes, yield->sizes, yield->sizes ? count : 0);
  for (int i = 0; is_collection && i < yield->index; i++)
    write_yield(w, &yield->elements[i], OTC_ADD_MESSAGE(w->arena, out, elements, yield));
}

static void write_exit(otc_size_writer *w, const otc_exit *exit) {
  Otcb__Exit *out = w->out->exit = OTC_MESSAGE(w->arena, exit);
  out->kind = (Otcb__Exit__Kind)exit->kind;
  out->node = (uint32_t)exit->node;
  out->choice = (uint32_t)exit->choice;
  out->draws = (uint32_t)exit->draws;
  for (int i = 0; i < exit->operands.count; i++)
    write_yield(w, &exit->operands.at[i], OTC_ADD_MESSAGE(w->arena, out, operands, yield));
  if (exit->host) out->host_step = (char *)exit->host->name;
  for (int i = 0; i < exit->results.count; i++)
    write_yield(w, &exit->results.at[i], OTC_ADD_MESSAGE(w->arena, out, results, yield));
  out->body = exit->bodies[0];
  out->other_body = exit->bodies[1];
  out->iterations = otc_size_out(w, exit->iterations);
  out->carried = (uint32_t)exit->carried_count;
  out->sliced = (uint32_t)exit->sliced_count;
  out->stacked = (uint32_t)exit->stacked_count;
  out->has_counters = exit->has_counters;
}

static bool has_channels_last(const otc_segment *segment) {
  for (int i = 0; i < segment->inputs.count; i++)
    if (segment->inputs.at[i].is_channels_last) return true;
  for (int i = 0; i < segment->assignments.count; i++)
    if (segment->assignments.at[i].yield.is_channels_last) return true;
  return false;
}

void otc_write_segment(otc_size_writer *w, const otc_segment *segment) {
  static char *features[] = {"channels_last"};
  Otcb__Program *out = w->out;
  out->features = features;
  out->n_features = has_channels_last(segment);
  out->body = (uint32_t)segment->site.body;
  out->node = (uint32_t)segment->site.node;
  out->choice = (uint32_t)segment->site.choice;
  out->steps_done = (uint32_t)segment->site.steps_done;
  out->is_iteration = segment->site.is_iteration;
  out->pinned_by = (uint32_t)segment->pinned_by;
  otc_write_symbols(w, &segment->sizes);
  for (int i = 0; i < segment->inputs.count; i++) write_input(w, &segment->inputs.at[i]);
  for (int i = 0; i < segment->assignments.count; i++) {
    Otcb__Program__Assignment *added = OTC_ADD_MESSAGE(w->arena, out, assignments, program__assignment);
    added->tensor = (uint32_t)segment->assignments.at[i].tensor;
    added->is_channels_last = segment->assignments.at[i].yield.is_channels_last;
    write_yield(w, &segment->assignments.at[i].yield, added->yield = OTC_MESSAGE(w->arena, yield));
  }
  OTC_SET_ARRAY(w->arena, out, spent, segment->spent.at, segment->spent.count);
  write_exit(w, &segment->exit);
}
