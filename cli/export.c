/* onnx-tc export */
#include "destinations.h"
#include "inputs.h"
#include "report.h"
#include "weights.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* ---- Sets of inputs: the nth value of a name belongs to the nth set, and a single one to all ---- */

/* A file's name may hold '=', so it ends at the first; that of a size or number at the last. */
static size_t name_length(const char *assignment, bool is_file) {
  return (size_t)((is_file ? strchr : strrchr)(assignment, '=') - assignment);
}

/* How many of the first `end` items have the name of item `at`. */
static size_t namesakes(const string_list *list, bool is_file, size_t at, size_t end) {
  size_t length = name_length(list->items[at], is_file), count = 0;
  for (size_t i = 0; i < end; i++)
    count += name_length(list->items[i], is_file) == length &&
             strncmp(list->items[i], list->items[at], length) == 0;
  return count;
}

static bool agree_on_count(size_t *sets, size_t values, const char *name, size_t length) {
  if (values > 1 && *sets > 1 && values != *sets)
    return fail(
        "'%.*s' is given %zu times, but another option %zu times; give each once, or once for each set",
        (int)length, name, values, *sets);
  if (values > 1) *sets = values;
  return true;
}

static bool count_sets(const arguments *request, size_t *sets) {
  const string_list *lists[] = {&request->files, &request->scalars, &request->shapes, &request->dims};
  *sets = request->input_folders.count > 1 ? request->input_folders.count : 1;
  for (size_t k = 0; k < sizeof lists / sizeof *lists; k++)
    for (size_t i = 0; i < lists[k]->count; i++)
      if (!agree_on_count(sets, namesakes(lists[k], k == 0, i, lists[k]->count), lists[k]->items[i],
                          name_length(lists[k]->items[i], k == 0)))
        return false;
  return true;
}

static string_list values_of_set(const string_list *all, bool is_file, size_t set) {
  string_list chosen = {allocate(all->count, sizeof *all->items)};
  for (size_t i = 0; i < all->count; i++)
    if (namesakes(all, is_file, i, all->count) == 1 || namesakes(all, is_file, i, i) == set)
      chosen.items[chosen.count++] = all->items[i];
  return chosen;
}

static arguments request_of_set(const arguments *request, size_t set) {
  const string_list *folders = &request->input_folders;
  return (arguments){
      .weights = request->weights,
      .session = request->session,
      .input_folders = {folders->count > 1 ? folders->items + set : folders->items, folders->count > 0},
      .files = values_of_set(&request->files, true, set),
      .scalars = values_of_set(&request->scalars, false, set),
      .shapes = values_of_set(&request->shapes, false, set),
      .dims = values_of_set(&request->dims, false, set),
      .seed = request->seed,
      .needs_only_shapes = true};
}

static void free_set(arguments *one) {
  one->input_folders = (string_list){0}; /* which is the whole request's */
  free_arguments(one);
}

/* ---- Exporting ---- */

static bool add_plan(const otc_model *model, otc_session *session, const arguments *request, void *bundle) {
  (void)model;
  otc_size_range *ranges = allocate(request->dims.count, sizeof *ranges), *end = ranges;
  for (size_t i = 0; i < request->dims.count; i++) {
    size_t length = parse_range(request->dims.items[i], &end->low, &end->high);
    if (length) end++->name = formatted("%.*s", (int)length, request->dims.items[i]);
  }
  bool ok = check(otc_export_add_ranges(bundle, session, ranges, (size_t)(end - ranges)));
  while (end > ranges) free((char *)(--end)->name);
  free(ranges);
  return ok;
}

static bool add_set(const otc_model *model, otc_session *session, const arguments *request, size_t set,
                    otc_export *bundle) {
  arguments one = request_of_set(request, set);
  bool ok = with_inputs_bound(model, session, &one, add_plan, bundle);
  free_set(&one);
  return ok;
}

static bool add_target(const otc_model *model, const arguments *request, const char *target,
                       otc_export *bundle, int64_t *compiled) {
  otc_options options = request->session;
  options.target = target;
  otc_session *session;
  size_t sets;
  if (!count_sets(request, &sets) || !check(otc_session_create(model, &options, &session))) return false;
  if (!target) report_device(session);
  bool ok = check_destinations(model, session, request);
  for (size_t set = 0; ok && set < sets; set++) ok = add_set(model, session, request, set, bundle);
  *compiled += otc_session_kernels_compiled(session);
  otc_session_free(session);
  return ok;
}

static bool write_bundle(const otc_model *model, const arguments *request) {
  otc_export *bundle;
  if (!check(otc_export_begin(model, request->bundle_file, &bundle))) return false;
  int64_t compiled = 0;
  bool ok = request->targets.count || add_target(model, request, NULL, bundle, &compiled);
  for (size_t i = 0; ok && i < request->targets.count; i++) {
    mute_notices(i > 0);
    ok = add_target(model, request, request->targets.items[i], bundle, &compiled);
  }
  ok = ok && check(otc_export_finish(bundle));
  otc_export_free(bundle);
  report_key("kernels_compiled", json_integer(compiled));
  return ok;
}

/* From the file, which is so known to open. */
static bool report_bundle(const char *path) {
  otc_model *written;
  struct stat file;
  if (!check(otc_model_load(path, &written))) return false;
  int64_t bytes = stat(path, &file) ? 0 : file.st_size;
  report_line("wrote %s, %" PRId64 " bytes", path, bytes);
  report_key("file", json_text(path));
  report_key("bytes", json_integer(bytes));
  report_exported(written);
  otc_model_free(written);
  return true;
}

bool export_command(const arguments *request) {
  otc_model *model;
  if (!load_requested_model(request, &model)) return false;
  bool ok = write_bundle(model, request) && report_bundle(request->bundle_file);
  if (ok) {
    arguments first = request_of_set(request, 0);
    report_weights(model, &first);
    free_set(&first);
  }
  otc_model_free(model);
  return ok;
}
