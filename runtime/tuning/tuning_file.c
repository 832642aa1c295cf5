#include "runtime/tuning/tuning_file.h"

#include "base/descriptors.h"
#include "base/paths.h"
#include "base/replacement.h"
#include "runtime/tuning/options_json.h"
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { FORMAT = 1, KEY_DIGITS = 32 };

otc_place_label otc_tuning_place(const otc_engine *engine) {
  otc_place_label label;
  int threads = engine->target.gpu ? 0 : engine->device->threads;
  snprintf(label.text, sizeof label.text, threads ? "%s with %d thread%s" : "%s", engine->architecture,
           threads, threads == 1 ? "" : "s");
  return label;
}

/* Unlike the kernel cache's, it leaves out the compiler and our version, which options outlast. */
otc_digest otc_tuning_key(const otc_engine *engine, const otc_lowered *plain) {
  return otc_digest_text(plain->instance, otc_tuning_place(engine).text);
}

static otc_status read_key(const char *name, otc_arena *arena, otc_digest *out) {
  if (strlen(name) != KEY_DIGITS || strspn(name, "0123456789abcdef") != KEY_DIGITS)
    return otc_fail("expected %d hexadecimal digits as its key", KEY_DIGITS);
  *out = (otc_digest){strtoull(name + KEY_DIGITS / 2, NULL, 16),
                      strtoull(otc_arena_printf(arena, "%.*s", KEY_DIGITS / 2, name), NULL, 16)};
  return OTC_OK;
}

static otc_status read_kernel(const char *name, const json_t *entry, otc_arena *arena, otc_table *tuned) {
  otc_digest key = {0};
  OTC_TRY(read_key(name, arena, &key));
  otc_kernel_options *options = OTC_NEW(arena, otc_kernel_options, 1);
  OTC_TRY(otc_options_from_json(json_object_get(entry, "options"), (const char *[]){NULL}, options));
  otc_table_put(tuned, arena, key, options);
  return OTC_OK;
}

static otc_status read_contraction(const char *name, const json_t *entry, otc_arena *arena,
                                   otc_table *generated) {
  otc_digest key = {0};
  OTC_TRY(read_key(name, arena, &key));
  const json_t *choice = json_object_get(entry, "generated");
  if (!json_is_boolean(choice)) return otc_fail("generated: expected true or false");
  otc_table_put(generated, arena, key, otc_arena_copy(arena, &(bool){json_is_true(choice)}, sizeof(bool)));
  return OTC_OK;
}

static otc_status read_document(const json_t *document, otc_arena *arena, otc_table *tuned,
                                otc_table *generated) {
  json_int_t format = json_integer_value(json_object_get(document, "onnx-tc-tuning"));
  if (format > FORMAT)
    return otc_fail("the tuning file has the newer format %lld; this release reads formats up to %d", format,
                    FORMAT);
  json_t *kernels = json_object_get(document, "kernels"),
         *contractions = json_object_get(document, "contractions"), *entry;
  if (format < 1 || !json_is_object(kernels))
    return otc_fail("this is not a tuning file: it needs the keys \"onnx-tc-tuning\" and \"kernels\"");
  if (contractions && !json_is_object(contractions)) return otc_fail("contractions: expected an object");
  const char *name;
  json_object_foreach (kernels, name, entry)
    OTC_TRY(read_kernel(name, entry, arena, tuned), "kernel '%s'", name);
  json_object_foreach (contractions, name, entry)
    OTC_TRY(read_contraction(name, entry, arena, generated), "contraction '%s'", name);
  return OTC_OK;
}

otc_status otc_read_tuning(const char *path, otc_arena *arena, otc_table *tuned, otc_table *generated) {
  json_t *document;
  OTC_TRY(otc_read_json(path, &document));
  otc_status status = read_document(document, arena, tuned, generated);
  json_decref(document);
  return status;
}

typedef struct {
  const char *section; /* NULL for no change */
  otc_digest key;
  json_t *entry; /* NULL to remove it */
} change;

static void apply(json_t *document, change c) {
  char name[KEY_DIGITS + 1];
  snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64, c.key.high, c.key.low);
  if (!json_object_get(document, c.section)) json_object_set_new(document, c.section, json_object());
  if (c.entry)
    json_object_set(json_object_get(document, c.section), name, c.entry);
  else
    json_object_del(json_object_get(document, c.section), name);
}

static otc_status write_document(const char *path, const json_t *document) {
  otc_replacement file = {0};
  otc_status status = otc_begin_replacement(&file, path);
  if (!status) {
    json_dumpf(document, file.stream, JSON_INDENT(2) | JSON_REAL_PRECISION(4));
    fputc('\n', file.stream);
    status = otc_commit_replacement(&file);
  }
  otc_end_replacement(&file);
  return status;
}

static otc_status update(const char *path, change c, otc_arena *scratch) {
  json_t *document = NULL;
  if (access(path, F_OK) == 0)
    OTC_TRY(otc_read_json(path, &document), "%s", path);
  else
    document = json_pack("{s:i, s:{}}", "onnx-tc-tuning", FORMAT, "kernels");
  otc_status status = read_document(document, scratch, &(otc_table){0}, &(otc_table){0});
  if (status) status = otc_context(status, "%s", path);
  if (!status && c.section) apply(document, c);
  if (!status) status = write_document(path, document);
  json_decref(document);
  return status;
}

/* The lock is the folder's, since the file is replaced. Where there are no locks, the last writer wins. */
static otc_status update_alone(const char *path, change c) {
  otc_arena scratch = {0};
  int folder =
      otc_open_file(otc_folder_of(&scratch, otc_follow_links(&scratch, path)), O_RDONLY | O_DIRECTORY, 0);
  while (folder >= 0 && flock(folder, LOCK_EX) && errno == EINTR) continue;
  otc_status status = update(path, c, &scratch);
  json_decref(c.entry);
  if (folder >= 0) close(folder);
  otc_arena_release(&scratch);
  return status;
}

otc_status otc_update_tuning(const char *path, const otc_engine *engine, const otc_tuning_entry *entry) {
  if (!entry) return update_alone(path, (change){0});
  change c = {"kernels", otc_tuning_key(engine, entry->plain)};
  if (entry->options)
    c.entry = json_pack("{s:s, s:s, s:o, s:f, s:f}", "kernel", entry->plain->tc.name, "target",
                        otc_tuning_place(engine).text, "options", otc_options_to_json(entry->options),
                        "heuristic_ms", entry->heuristic_ms, "tuned_ms", entry->tuned_ms);
  return update_alone(path, c);
}

otc_status otc_store_contraction(const char *path, const otc_engine *engine,
                                 const otc_contraction_entry *entry) {
  return update_alone(path,
                      (change){"contractions", entry->key,
                               json_pack("{s:s, s:s, s:b, s:f, s:f}", "contraction", entry->label, "target",
                                         otc_tuning_place(engine).text, "generated", entry->is_generated,
                                         "before_ms", entry->before_ms, "tuned_ms", entry->tuned_ms)});
}
