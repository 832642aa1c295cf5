/* Reads the user's mapping. */
#include "runtime/tuning/mappings.h"

#include "graph/onnx/storage.h"
#include "runtime/tuning/options_json.h"
#include "runtime/tuning/tuning_file.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  otc_mappings *mappings;
  const otc_target *target;
  const char *folder; /* of the mapping's file, with its slash */
} reader;

static void note_file(otc_mappings *m, const char *path) {
  char *absolute = realpath(path, NULL);
  if (absolute) OTC_PUSH(&m->arena, m->files, otc_arena_printf(&m->arena, "%s", absolute));
  free(absolute);
}

static otc_status read_source_file(const reader *r, const char *name, otc_request *out) {
  otc_arena *arena = &r->mappings->arena;
  const char *path = otc_arena_printf(arena, "%s%s", *name == '/' ? "" : r->folder, name);
  note_file(r->mappings, path);
  otc_storage storage = {0};
  otc_file_span file;
  otc_status status = otc_storage_map_main(&storage, path, &file);
  if (!status)
    out->source = otc_arena_printf(arena, "%.*s", (int)otc_min_i64((int64_t)file.size, INT32_MAX), file.data);
  otc_storage_release(&storage);
  OTC_TRY(status, "%s", path);
  return OTC_OK;
}

static otc_status read_request(const reader *r, const json_t *object, const char *const *other_keys,
                               otc_request *out) {
  OTC_TRY(otc_options_from_json(object, other_keys, &out->options));
  const json_t *preset = json_object_get(object, "preset"), *source = json_object_get(object, "source");
  if (preset) out->preset = json_is_string(preset) ? otc_preset_named(json_string_value(preset)) : NULL;
  if (preset && !out->preset) return otc_fail("preset: expected one of " OTC_PRESET_NAMES);
  if (source && !json_is_string(source)) return otc_fail("source: expected the name of a file");
  if (source) OTC_TRY(read_source_file(r, json_string_value(source), out), "source");
  return otc_check_options(&out->options, r->target);
}

static otc_status read_document(const reader *r, const json_t *document) {
  otc_mappings *m = r->mappings;
  OTC_TRY(read_request(r, document, (const char *[]){"preset", "library", "kernels", NULL}, &m->for_all));
  json_t *library = json_object_get(document, "library"), *kernels = json_object_get(document, "kernels"),
         *entry;
  if (library && !json_is_boolean(library)) return otc_fail("library: expected true or false");
  if (kernels && !json_is_object(kernels))
    return otc_fail("kernels: expected an object, by name of kernel or node");
  m->bars_libraries =
      library ? json_is_false(library) : m->for_all.preset && !m->for_all.preset->uses_libraries;
  m->asks_for_libraries = json_is_true(library);
  const char *name;
  json_object_foreach (kernels, name, entry) {
    otc_request request = m->for_all;
    request.name = otc_arena_printf(&m->arena, "%s", name);
    OTC_TRY(read_request(r, entry, (const char *[]){"preset", "source", NULL}, &request), "'%s'", name);
    OTC_PUSH(&m->arena, m->named, request);
  }
  return OTC_OK;
}

static otc_status read_mapping(reader r, const char *mapping) {
  const char *start = mapping + strspn(mapping, " \t\r\n"), *slash = strrchr(mapping, '/');
  json_t *document = NULL;
  if (*start == '{') {
    OTC_TRY(otc_parse_json(mapping, strlen(mapping), &document));
  } else if (otc_preset_named(mapping)) {
    document = json_pack("{s:s}", "preset", mapping);
  } else {
    if (access(mapping, F_OK))
      return otc_fail("'%s' is no file, nor one of the presets " OTC_PRESET_NAMES, mapping);
    OTC_TRY(otc_read_json(mapping, &document), "%s", mapping);
    note_file(r.mappings, mapping);
    r.folder = otc_arena_printf(&r.mappings->arena, "%.*s", slash ? (int)(slash + 1 - mapping) : 0, mapping);
  }
  otc_status status = read_document(&r, document);
  json_decref(document);
  return status;
}

otc_status otc_read_mappings(otc_engine *engine, const char *mapping, const char *tuning) {
  if (!mapping && !tuning) return OTC_OK;
  if (!engine->mappings) engine->mappings = OTC_NEW(&engine->arena, otc_mappings, 1);
  otc_mappings *m = engine->mappings;
  m->has_user_options |= mapping != NULL;
  if (mapping) OTC_TRY(read_mapping((reader){m, &engine->target, ""}, mapping), "the mapping");
  if (tuning) note_file(m, tuning);
  if (tuning) OTC_TRY(otc_read_tuning(tuning, &m->arena, &m->tuned, &m->generated), "%s", tuning);
  return OTC_OK;
}

void otc_free_mappings(otc_mappings *mappings) {
  if (mappings) otc_arena_release(&mappings->arena);
}
