#include "tc/notation.h"
#include "tc/phrase.h"
#include "tc/ranges.h"
#include "tc/text.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { COLUMNS = 100, BODY = 2, CLAUSE = 4, CONTINUATION = 6, WHERE_ITEM = CLAUSE + sizeof "where" };

typedef struct {
  otc_tc tc; /* a shallow copy with its own arena, in which range inference may build expressions */
  otc_text *out;
  size_t line_start;
  bool *shaped; /* per tensor: whether the text so far has given its dims */
} printer;

#define FORMAT(p, ...) otc_arena_printf(&(p)->tc.arena, __VA_ARGS__)

static void start_line(printer *p, int indent, const char *text) {
  p->line_start = p->out->size + 1;
  otc_text_printf(p->out, "\n%*s%s", indent, "", text);
}

static bool fits(const printer *p, size_t length) { return p->out->size - p->line_start + length < COLUMNS; }

/* Writes `text` after a space, or on a new line if this one is full. */
static void put(printer *p, int indent, const char *text) {
  if (fits(p, strlen(text) + 1))
    otc_text_printf(p->out, " %s", text);
  else
    start_line(p, indent, text);
}

/* The next item of a list; the first one brings the list's opening along. */
static void put_item(printer *p, int indent, const char *opening, int position, const char *text) {
  if (position) otc_text_printf(p->out, ",");
  put(p, indent, position ? text : FORMAT(p, "%s%s", opening, text));
}

static bool same(const otc_tc_expr *a, const otc_tc_expr *b) {
  return a && otc_digest_equal(a->digest, b->digest);
}

/* Whether the first statement that writes a tensor implies its type and dims. */
static bool is_implied(const otc_tc *tc, int id) {
  const otc_tc_tensor *tensor = &tc->tensors.at[id];
  for (int s = 0; s < tc->statements.count; s++) {
    const otc_tc_statement *statement = &tc->statements.at[s];
    for (int i = 0; i < statement->width; i++) {
      if (statement->targets[i]->id != id) continue;
      for (int axis = 0; axis < tensor->rank; axis++) {
        const otc_tc_range *range = otc_tc_range_of(statement, statement->targets[i]->args[axis]);
        if (!range || !same(range->end, tensor->dims[axis])) return false;
      }
      return statement->values[i]->dtype == tensor->dtype;
    }
  }
  return false;
}

/* The tensor's name, after its type and dims unless they are implied. */
static const char *declaration(printer *p, int id) {
  const otc_tc_tensor *tensor = &p->tc.tensors.at[id];
  if (!p->shaped[id]) return tensor->name;
  otc_tc_phrases phrases = {.tc = &p->tc, .arena = &p->tc.arena};
  const char *text = otc_dtypes[tensor->dtype].tc_name;
  for (int axis = 0; axis < tensor->rank; axis++)
    text =
        FORMAT(p, "%s%s%s", text, axis ? ", " : "(", otc_tc_phrase(&phrases, tensor->dims[axis], OTC_INDEX));
  return FORMAT(p, "%s%s %s", text, tensor->rank ? ")" : "", tensor->name);
}

static void print_tensors(printer *p, otc_tc_role role) {
  int count = 0;
  if (role == OTC_TC_INPUT) otc_text_printf(p->out, "(");
  for (int t = 0; t < p->tc.tensors.count; t++) {
    if (p->tc.tensors.at[t].role != role) continue;
    if (role == OTC_TC_INPUT && !count)
      otc_text_printf(p->out, "%s", declaration(p, t));
    else
      put_item(p, CLAUSE, "-> (", count, declaration(p, t));
    count++;
  }
  if (role == OTC_TC_OUTPUT && !count) put(p, CLAUSE, "-> (");
  otc_text_printf(p->out, ")");
}

static bool is_input_dim(const otc_tc *tc, int size) {
  for (int t = 0; t < tc->tensors.count; t++)
    for (int axis = 0; tc->tensors.at[t].role == OTC_TC_INPUT && axis < tc->tensors.at[t].rank; axis++) {
      const otc_tc_expr *dim = tc->tensors.at[t].dims[axis];
      if (dim->kind == OTC_TC_SIZE && dim->id == size) return true;
    }
  return false;
}

static int by_name(const void *a, const void *b, void *sizes) {
  return strverscmp(((otc_tc_size *)sizes)[*(const int *)a].name,
                    ((otc_tc_size *)sizes)[*(const int *)b].name);
}

/* By name, because parsing numbers them in another order. */
static void print_sizes(printer *p) {
  int *order = OTC_NEW(&p->tc.arena, int, p->tc.sizes.count);
  for (int s = 0; s < p->tc.sizes.count; s++) order[s] = s;
  qsort_r(order, (size_t)p->tc.sizes.count, sizeof *order, by_name, p->tc.sizes.at);
  for (int k = 0, count = 0; k < p->tc.sizes.count; k++) {
    int s = order[k];
    const otc_tc_size *size = &p->tc.sizes.at[s];
    if (size->argument) continue;
    if (size->value == -1 && is_input_dim(&p->tc, s)) continue;
    const char *text = size->value == -1 ? size->name : FORMAT(p, "%s = %" PRId64, size->name, size->value);
    if (!count) start_line(p, CLAUSE, "with");
    put_item(p, CLAUSE + sizeof "with", "", count++, text);
  }
}

/* Marks the ranges to write out. One that is written changes what is inferred for the rest, so it repeats. */
static bool *explicit_ranges(printer *p, const otc_tc_statement *statement) {
  const otc_tc_range *ranges = statement->ranges.at;
  otc_tc_statement trial = *statement;
  trial.ranges.at = OTC_NEW(&p->tc.arena, otc_tc_range, trial.ranges.count);
  bool *written = OTC_NEW(&p->tc.arena, bool, trial.ranges.count);
  for (bool changed = true; changed;) {
    for (int r = 0; r < trial.ranges.count; r++)
      trial.ranges.at[r] = written[r] ? ranges[r] : (otc_tc_range){.index = ranges[r].index};
    otc_tc_infer_ranges(&p->tc, &trial, p->shaped, (otc_tc_exprs){0});
    changed = false;
    for (int r = 0; r < trial.ranges.count; r++)
      if (!same(trial.ranges.at[r].begin, ranges[r].begin) || !same(trial.ranges.at[r].end, ranges[r].end))
        written[r] = changed = true;
  }
  return written;
}

static void print_where(printer *p, otc_tc_phrases *phrases, const otc_tc_statement *statement,
                        const bool *written) {
  OTC_LIST(const char *) ranges = {0};
  size_t length = sizeof "where";
  for (int r = 0; r < statement->ranges.count; r++) {
    const otc_tc_range *range = &statement->ranges.at[r];
    if (!written[r]) continue;
    const char *begin = otc_tc_phrase(phrases, range->begin, OTC_INDEX);
    const char *end = otc_tc_phrase(phrases, range->end, OTC_INDEX);
    OTC_PUSH(&p->tc.arena, ranges, FORMAT(p, "%s in %s:%s", p->tc.indices.at[range->index], begin, end));
    length += strlen(ranges.at[ranges.count - 1]) + 2;
  }
  if (phrases->lets.count || (ranges.count && !fits(p, length)))
    start_line(p, CLAUSE, "where");
  else if (ranges.count)
    put(p, CLAUSE, "where");
  for (int r = 0; r < ranges.count; r++) put_item(p, WHERE_ITEM, "", r, ranges.at[r]);
  for (int i = 0; i < phrases->lets.count; i++) {
    if (i || ranges.count) {
      otc_text_printf(p->out, ",");
      start_line(p, WHERE_ITEM - 1, "");
    }
    otc_text_printf(p->out, " %s", phrases->lets.at[i]);
  }
}

static void announce_uses(otc_tc_phrases *phrases, const otc_tc_statement *statement, const bool *written) {
  for (int i = 0; i < statement->width; i++) {
    for (int axis = 0; axis < statement->targets[i]->arg_count; axis++)
      otc_tc_phrase_use(phrases, statement->targets[i]->args[axis]);
    otc_tc_phrase_use(phrases, statement->values[i]);
  }
  for (int r = 0; r < statement->ranges.count; r++) {
    if (!written[r]) continue;
    otc_tc_phrase_use(phrases, statement->ranges.at[r].begin);
    otc_tc_phrase_use(phrases, statement->ranges.at[r].end);
  }
}

static void print_statement(printer *p, const otc_tc_statement *statement) {
  otc_tc_phrases phrases = {.tc = &p->tc, .arena = &p->tc.arena};
  const bool *written = explicit_ranges(p, statement);
  announce_uses(&phrases, statement, written);
  start_line(p, BODY, otc_tc_target_phrase(&phrases, statement->targets[0]));
  for (int i = 1; i < statement->width; i++)
    put_item(p, CONTINUATION, "", i, otc_tc_target_phrase(&phrases, statement->targets[i]));
  put(p, CONTINUATION,
      FORMAT(p, "%s=%s", otc_tc_update_forms[statement->update].prefix, statement->initialise ? "!" : ""));
  for (int i = 0; i < statement->width; i++) {
    otc_dtype type = statement->targets[i]->dtype;
    if (!p->shaped[statement->targets[i]->id]) type = otc_is_float(type) ? OTC_F32 : OTC_INDEX;
    put_item(p, CONTINUATION, "", i, otc_tc_phrase(&phrases, statement->values[i], type));
  }
  if (statement->scan) put(p, CLAUSE, FORMAT(p, "scan %s", p->tc.indices.at[statement->scan->id]));
  print_where(p, &phrases, statement, written);
  for (int i = 0; i < statement->width; i++) p->shaped[statement->targets[i]->id] = true;
}

void otc_tc_print(const otc_tc *tc, otc_text *out) {
  printer p = {.tc = *tc, .out = out, .line_start = out->size};
  p.tc.arena = (otc_arena){0};
  p.tc.interned = (otc_table){0};
  p.shaped = OTC_NEW(&p.tc.arena, bool, tc->tensors.count);
  for (int t = 0; t < tc->tensors.count; t++) p.shaped[t] = !is_implied(tc, t);
  otc_text_printf(out, "def %s", tc->name ? tc->name : "unnamed");
  print_tensors(&p, OTC_TC_INPUT);
  print_tensors(&p, OTC_TC_OUTPUT);
  print_sizes(&p);
  otc_text_printf(out, " {");
  for (int t = 0; t < tc->tensors.count; t++)
    if (tc->tensors.at[t].role == OTC_TC_TEMPORARY && tc->tensors.at[t].dtype && p.shaped[t])
      start_line(&p, BODY, declaration(&p, t));
  for (int s = 0; s < tc->statements.count; s++) print_statement(&p, &tc->statements.at[s]);
  otc_text_printf(out, "\n}\n");
  otc_arena_release(&p.tc.arena);
}
