#include "graph/onnx/import.h"

#include "graph/onnx/importer.h"
#include "graph/onnx/wire.h"

enum { FIRST_IR_WITH_OPSETS = 3 };

static void index_by_name(otc_arena *arena, otc_model_ports *ports) {
  for (int i = ports->count - 1; i >= 0; i--) {
    const char *name = ports->at[i].port.name;
    otc_table_put(&ports->by_name, arena, otc_digest_text((otc_digest){0}, name), &ports->at[i]);
  }
}

static const char *kept_text(otc_arena *arena, const char *text) {
  return otc_arena_printf(arena, "%s", text ? text : "");
}

static otc_metadata read_metadata(otc_arena *arena, const Onnx__ModelProto *proto) {
  size_t count = proto->n_metadata_props;
  const char **keys = OTC_NEW(arena, const char *, count), **values = OTC_NEW(arena, const char *, count);
  for (size_t i = 0; i < count; i++) {
    keys[i] = kept_text(arena, proto->metadata_props[i]->key);
    values[i] = kept_text(arena, proto->metadata_props[i]->value);
  }
  return (otc_metadata){.producer_name = kept_text(arena, proto->producer_name),
                        .domain = kept_text(arena, proto->domain),
                        .description = kept_text(arena, proto->doc_string),
                        .graph_name = kept_text(arena, proto->graph->name),
                        .graph_description = kept_text(arena, proto->graph->doc_string),
                        .version = proto->model_version,
                        .keys = keys,
                        .values = values,
                        .count = count};
}

static otc_status read_model(otc_importer *im, const Onnx__ModelProto *proto) {
  otc_model *model = im->model;
  if (!proto->graph) return otc_fail("this is not an ONNX model, or it is truncated: it has no graph");
  /* Writers put the imports after the graph, so a file can end cleanly just before them. */
  if (!proto->n_opset_import && proto->ir_version >= FIRST_IR_WITH_OPSETS)
    return otc_fail("the model imports no opset; the file may be truncated");
  model->metadata = read_metadata(&model->arena, proto);
  model->opset = !proto->n_opset_import;
  OTC_TRY(otc_read_opset(proto->opset_import, proto->n_opset_import, &model->opset));
  for (size_t i = 0; i < proto->n_functions; i++) otc_note_function(im, proto->functions[i]);
  otc_scope scope = {im, .prefix = "", .unnamed_prefix = "", .opset = model->opset};
  OTC_TRY(otc_read_graph(&scope, NULL, proto->graph, &model->main));
  OTC_TRY(otc_follow_small_types(model));
  model->inputs = model->main.inputs;
  model->outputs = model->main.outputs;
  index_by_name(&model->arena, &model->inputs);
  index_by_name(&model->arena, &model->outputs);
  otc_list_unsupported_ports(&scope);
  return OTC_OK;
}

otc_status otc_import_onnx(otc_file_span file, otc_model *model) {
  model->storage->message = file;
  ProtobufCMessage *message;
  OTC_TRY(otc_wire_unpack(&onnx__model_proto__descriptor, "an ONNX model", file, &message));
  otc_importer im = {model, .structure_bytes = protobuf_c_message_get_packed_size(message)};
  otc_status status = read_model(&im, (const Onnx__ModelProto *)message);
  otc_arena_release(&im.scratch);
  protobuf_c_message_free_unpacked(message, NULL);
  /* The system maps whole runs of pages around each field that was read, and those are mostly weights. */
  otc_model_drop_pages(model, file.data, file.size);
  return status;
}

void otc_model_release(otc_model *model) {
  if (model->storage) otc_storage_release(model->storage);
  otc_arena_release(&model->arena);
}
